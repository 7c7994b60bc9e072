"""Filters out the edges whose ends a worker already knows to be connected.

It is an ordinary union-find, over as many of the first indexes as the budget has room for. In front of
it is a bit for each vertex, set once it is known to be connected to one chosen hub. Most edges of a real
graph lie in the hub's component, as Afforest also assumes (Sutton et al., IPDPS 2018), and the bits stay
in a core's cache where the union-find does not.

Threads share the sets without locks. All they ever hold are connections that were let through, each to an
earlier vertex, so a lost write costs a message more and nothing else.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import priority


class DisjointSets(NamedTuple):
    parents: np.ndarray
    #: A bit for each vertex that is connected to the hub.
    marks: np.ndarray


def worker_sets(part: kg.Part) -> DisjointSets:
    """Return the sets that this worker's threads share. After a resume they know no connection again."""

    def make() -> DisjointSets:
        spare, hub = part.spare, part.start + int(np.diff(part.edges.offsets).argmax())
        marks = part.allocate(min(-(-part.num_vertices // 8), spare // 2), np.uint8)
        parents = part.allocate(min(part.num_vertices, (spare - len(marks)) // 4), np.int32)
        marks[:] = 0
        marks[hub >> 3 : (hub >> 3) + 1] = 1 << (hub & 7)
        _make_roots(parents)
        return DisjointSets(parents, marks)

    return part.cached("disjoint sets", make)


@kg.kernel
def _make_roots(parents: np.ndarray) -> None:
    for index in range(len(parents)):
        parents[index] = index


def _find(parents: np.ndarray, index: int) -> int:
    """Return a vertex's root, with path halving. Indexes past the end of `parents` are roots."""
    while index < len(parents) and parents[index] != index:
        parent = parents[index]
        if parent < len(parents):
            parent = parents[index] = parents[parent]
        index = parent
    return index


@kg.kernel
def unite(sets: DisjointSets, start: int, sources: np.ndarray, targets: np.ndarray, directed: bool) -> Any:
    """Unite the ends of each edge. Return the later and the earlier root of each union that was new."""
    pairs = np.empty((2, len(targets)), np.int32)
    parents, bits = kg.borrowed(sets)

    def is_marked(index: int) -> bool:
        return index >> 3 < len(bits) and bits[np.uint64(index >> 3)] >> (index & 7) & 1 == 1

    def mark(index: int) -> None:
        if index >> 3 < len(bits):
            bits[index >> 3] |= 1 << (index & 7)

    count, last, root = 0, -1, 0
    for edge in range(len(targets)):
        source, target = start + sources[edge], targets[edge]
        if is_marked(source) and is_marked(target):
            continue
        if not directed and target > source and target >= len(parents):
            continue  # it comes again from its other end, where more of it is within reach
        root, other = _find(parents, root if source == last else source), _find(parents, target)
        last = source
        if root != other:
            if priority(other, 0) < priority(root, 0):
                root, other = other, root
            if other < len(parents):
                parents[other] = root
            pairs[0, count], pairs[1, count] = other, root
            count += 1
        if is_marked(source) or is_marked(target):
            mark(source)
            mark(target)
    return pairs[0, :count], pairs[1, :count]


@kg.kernel
def roots_of(sets: DisjointSets, start: int, size: int) -> np.ndarray:
    """Return for some consecutive vertices the earliest that each is known to be connected to."""
    roots, parents = np.empty(size, np.int32), kg.borrowed(sets.parents)
    for local in range(size):
        roots[local] = _find(parents, start + local)
    return roots
