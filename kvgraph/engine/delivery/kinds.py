"""The kinds of broadcast: along out-edges or in-edges, and with each edge's weight applied or not."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.graph.edges import TARGET, WEIGHT, EdgePartition

#: What `weighted=` may be. A broadcast's *kind* is its place here, plus IN_EDGES if it goes along those.
WEIGHTINGS = (None, "multiply", "add")
PLAIN, MULTIPLY, ADD = range(3)
IN_EDGES = len(WEIGHTINGS)
KINDS = range(2 * IN_EDGES)
_WEIGHTED_BYTES = 1 << 19


def kind_of(message: ItemType, incoming: bool, weighted: Any) -> int:
    """Return the kind of a broadcast. Raise ValueError if messages of this type cannot be so weighted."""
    if weighted not in WEIGHTINGS:
        raise ValueError(f'weighted is "multiply", "add" or None, not {weighted!r}')
    if weighted and (message.varying or weighted_part(message.zeros(0)).dtype.char not in "fd"):
        raise ValueError(
            "a weighted message is a float, a vector of floats or a record that starts with one, "
            f"not {message}"
        )
    return incoming * IN_EDGES + WEIGHTINGS.index(weighted)


def apply_weights(messages: np.ndarray, weights: Any, kind: int) -> None:
    """Change each message by its edge's weight, in place. The arithmetic is in float64."""
    numbers, operation = weighted_part(messages).T, np.multiply if kind % IN_EDGES == MULTIPLY else np.add
    with np.errstate(all="ignore"):
        operation(numbers, weights, out=numbers, dtype=np.float64)


def along_edges(
    edges: EdgePartition, senders: np.ndarray, messages: Column, kind: int
) -> Iterator[tuple[np.ndarray, Column, np.ndarray]]:
    """Yield the broadcasts of some local senders edge by edge: target `i` gets `messages[which[i]]`."""
    weighted = kind % IN_EDGES != PLAIN
    names = (TARGET, WEIGHT) if weighted and WEIGHT in edges.columns else (TARGET,)
    for which, found in edges.expand(senders, names):
        if not weighted:
            yield found[TARGET], messages, which
            continue
        step = max(_WEIGHTED_BYTES // messages[:1].nbytes, 1)
        for start in range(0, len(which), step):
            span = slice(start, start + step)
            weighed = messages.take(which[span], axis=0)
            apply_weights(weighed, found[WEIGHT][span] if WEIGHT in found else 1.0, kind)
            yield found[TARGET][span], weighed, which[:0]


def weighted_part(messages: np.ndarray) -> np.ndarray:
    """Return a view of what a weight changes in each message."""
    return messages[messages.dtype.names[0]] if messages.dtype.names else messages
