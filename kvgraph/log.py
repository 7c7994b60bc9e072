"""Says what a call is doing, to the logger "kvgraph". Nothing shows until someone turns that on."""

from __future__ import annotations

import logging

from kvgraph.options import Options, format_size
from kvgraph.progress import FORWARDER
from kvgraph.terminal import printable

LOGGER = logging.getLogger("kvgraph")


def log(text: str, level: int = logging.INFO) -> None:
    """Log one line. A cluster's worker hands it to the client, whose settings decide what shows."""
    if forwarder := FORWARDER.get():
        forwarder.log(text)
    elif LOGGER.isEnabledFor(level):
        LOGGER.log(level, printable(text), stacklevel=2)


def budget_split(options: Options) -> str:
    """Return a line on how the budget is shared out."""
    store = getattr(options.store, "__name__", options.store)
    return (
        f"budget of {format_size(options.memory)}: {format_size(options.memory - options.pool)} of working "
        f"buffers for {counted(options.workers, 'thread')}, and a pool of {format_size(options.pool)} "
        f"with up to {format_size(options.message_limit)} for messages; {store} backend"
    )


def spill(messages: int, graph: int) -> str:
    """Return a phrase for the bytes of messages and of the graph that were spilled.

    >>> spill(0, 0), spill(2500, 0)
    ('spilled nothing', 'spilled 2.5kB of messages')
    """
    sizes = {"messages": messages, "edges, ids and values": graph}
    parts = [f"{format_size(size)} of {what}" for what, size in sizes.items() if size]
    if not parts:
        return "spilled nothing"
    return "spilled " + " and ".join(parts)


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 thread" or "1,200 edges"."""
    ending = "" if count == 1 else "s"
    return f"{count:,} {noun}{ending}"
