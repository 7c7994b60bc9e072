"""The kinds of broadcast: along out-edges or in-edges, and with each edge's weight applied or not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.graph.edges import TARGET, WEIGHT, EdgePartition

#: What `weighted=` may be.
Weighting = Literal["multiply", "add"] | None
#: The most bytes of weighted copies that are made at a time.
_WEIGHTED_BYTES = 1 << 19


class BroadcastKind(NamedTuple):
    #: Its place in KINDS. Checkpoints hold this number, and a vertex gets the kinds in its order.
    number: int
    #: Whether it goes back along the in-edges.
    incoming: bool
    weighting: Weighting


KINDS = (
    BroadcastKind(0, incoming=False, weighting=None),
    BroadcastKind(1, incoming=False, weighting="multiply"),
    BroadcastKind(2, incoming=False, weighting="add"),
    BroadcastKind(3, incoming=True, weighting=None),
    BroadcastKind(4, incoming=True, weighting="multiply"),
    BroadcastKind(5, incoming=True, weighting="add"),
)
#: Along the out-edges, without weights.
PLAIN = KINDS[0]


def kind_of(message: ItemType, incoming: bool, weighted: Any) -> BroadcastKind:
    """Return the kind of a broadcast. Raise ValueError if messages of this type cannot be so weighted."""
    for kind in KINDS:
        if kind.incoming == incoming and kind.weighting == weighted:
            break
    else:
        raise ValueError(f'weighted is "multiply", "add" or None, not {weighted!r}')
    if weighted and (message.varying or weighted_part(message.zeros(0)).dtype.char not in "fd"):
        raise ValueError(
            "a weighted message is a float, a vector of floats or a record that starts with one, "
            f"not {message}"
        )
    return kind


def weighted_part(messages: np.ndarray) -> np.ndarray:
    """Return a view of what a weight changes in each message."""
    return messages[messages.dtype.names[0]] if messages.dtype.names else messages


def apply_weights(messages: np.ndarray, weights: Any, weighting: Weighting) -> None:
    """Change each message by its edge's weight, in place. The arithmetic is in float64."""
    numbers = weighted_part(messages).T
    operation = np.multiply if weighting == "multiply" else np.add
    with np.errstate(all="ignore"):
        operation(numbers, weights, out=numbers, dtype=np.float64)


def as_direct_sends(
    edges: EdgePartition, senders: np.ndarray, messages: Column, weighting: Weighting
) -> Iterator[tuple[np.ndarray, Column, np.ndarray]]:
    """Yield the broadcasts of some local senders as `(targets, messages, which)`, a send for each edge.

    Target `i` gets `messages[which[i]]`, or `messages[i]` if `which` is empty.
    """
    names = (TARGET, WEIGHT) if weighting and WEIGHT in edges.columns else (TARGET,)
    for which, columns in edges.expand(senders, names):
        if not weighting:
            yield columns[TARGET], messages, which
            continue
        step = max(_WEIGHTED_BYTES // messages[:1].nbytes, 1)
        for start in range(0, len(which), step):
            span = slice(start, start + step)
            copies = messages.take(which[span], axis=0)
            weights = columns[WEIGHT][span] if WEIGHT in columns else 1.0
            apply_weights(copies, weights, weighting)
            yield columns[TARGET][span], copies, which[:0]
