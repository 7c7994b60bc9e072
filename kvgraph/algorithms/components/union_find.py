"""A worker's union-find, which its threads share without locks. There is one for each threshold, or *level*.

It covers as many of the first indexes as the budget has room for. In front of it is a bit for each vertex,
set once that is known to be connected to one chosen hub. Most edges of a real graph lie in the hub's
component, and the bits stay in a core's cache where the union-find does not.

Sets that are *complete* have room for all vertices and are given all edges, so they come to hold the answer.
Any others are a filter: each union that is new to them is sent on as a message.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import priority

#: A message is a level, shifted by so much, and an index.
LEVEL_SHIFT = 31
_AHEAD = 12


class DisjointSets(NamedTuple):
    #: For each level, the parents, and a bit for each vertex that is connected to the hub.
    parents: np.ndarray
    marks: np.ndarray
    #: The least weight of an edge at each level, ascending.
    thresholds: np.ndarray
    hub: int
    complete: bool


class EdgeBlock(NamedTuple):
    """Vertex `start + i` has the edges from `offsets[i]` to `offsets[i + 1]`, as far as they are here."""

    start: int
    offsets: np.ndarray
    targets: np.ndarray
    #: Empty, if every edge counts.
    weights: np.ndarray
    directed: bool


def worker_sets(part: kg.Part, thresholds: tuple[float, ...]) -> DisjointSets:
    """Return the sets that this worker's threads share. After a resume they know no connection again."""

    def make() -> DisjointSets:
        levels, count = max(len(thresholds), 1), part.num_vertices
        spare, hub = part.spare // levels, part.start + int(np.diff(part.edges.offsets).argmax())
        width = min(-(-count // 8), spare // 2)
        reach = min(count, (spare - width) // 4)
        marks = part.allocate(levels * width, np.uint8).reshape(levels, width)
        parents = part.allocate(levels * reach, np.int32).reshape(levels, reach)
        marks[:] = 0
        marks[:, hub >> 3 : (hub >> 3) + 1] = 1 << (hub & 7)
        _make_roots(parents)
        complete = reach == count and part.workers == 1 and part.superstep == 0
        return DisjointSets(parents, marks, np.array(thresholds or [0.0]), hub, complete)

    return part.cached("disjoint sets", make)


def unite_edges(part: kg.Part, sets: DisjointSets, weighted: bool, directed: bool, most: int) -> None:
    """Unite the ends of up to `most` of each vertex's edges in each block."""
    edges, offsets, no_weights = part.edges, part.edges.offsets, np.frombuffer(b"")
    firsts = offsets.searchsorted(np.arange(edges.blocks + 1) << edges.edge_bits, "right").tolist()
    with part.outbox() as outbox:
        for number in range(edges.blocks):
            first = firsts[number] - 1
            bounds = offsets[first : firsts[number + 1] + 1] - (number << edges.edge_bits)
            weights = edges.block("weight", number) if weighted else no_weights
            block = EdgeBlock(part.start + first, bounds, edges.block("target", number), weights, directed)
            _unite(sets, block, most, outbox)


@kg.kernel
def _make_roots(parents: np.ndarray) -> None:
    for level in range(len(parents)):
        for index in range(parents.shape[1]):
            parents[level, index] = index


def _find(parents: np.ndarray, index: int) -> int:
    """Return a vertex's root, with path halving. Indexes past the end of `parents` are roots."""
    while index < len(parents):
        child, parent = index, parents[np.uint64(index)]
        if parent >= len(parents) or parents[np.uint64(parent)] == parent:
            return parent
        index = parents[np.uint64(child)] = parents[np.uint64(parent)]
    return index


def _link(parents: np.ndarray, one: int, other: int, scrambled: bool) -> tuple[int, int]:
    """Put the later of two vertices' roots under the earlier, and return those. They may be the same."""
    while True:
        one, other = _find(parents, one), _find(parents, other)
        if (priority(one, 0) < priority(other, 0)) if scrambled else one < other:
            one, other = other, one
        if one == other or one >= len(parents) or kg.compare_and_swap(parents, one, one, other):
            return one, other


def _is_marked(marks: np.ndarray, index: int) -> bool:
    return index >> 3 < len(marks) and marks[np.uint64(index >> 3)] >> (index & 7) & 1 == 1


def _mark(marks: np.ndarray, index: int) -> None:
    if index >> 3 < len(marks):
        marks[np.uint64(index >> 3)] |= 1 << (index & 7)


def _choose(sets: DisjointSets, block: EdgeBlock, most: int, chosen: np.ndarray) -> int:
    """List the source and the position of each edge that may tell something new. Return how many."""
    parents, marks, thresholds, hub, complete = sets
    start, offsets, targets, weights, directed = block
    # An undirected edge comes from both ends. So those in the hub's set can leave theirs to the other end.
    skipping = complete and not directed and most > len(targets)
    count, top = 0, len(parents) - 1
    for vertex in range(len(offsets) - 1):
        source, first, level = start + vertex, max(offsets[vertex], 0), 0
        while skipping and level <= top and _find(parents[level], source) == _find(parents[level], hub):
            level += 1
        if level > top:
            continue
        kg.prefetch(np.int64(targets.ctypes.data) + 4 * offsets[min(vertex + _AHEAD, len(offsets) - 1)])
        least, marked = thresholds[level], _is_marked(marks[top], source)
        for edge in range(first, min(offsets[vertex + 1], first + most, len(targets))):
            chosen[np.uint64(count), 0], chosen[np.uint64(count), 1] = source, edge
            strong = not len(weights) or weights[np.uint64(edge)] >= least
            count += strong & (not (marked and _is_marked(marks[top], targets[np.uint64(edge)])))
    return count


@kg.kernel
def _unite(sets: DisjointSets, block: EdgeBlock, most: int, outbox: kg.KernelOutbox) -> None:
    chosen = np.empty((len(block.targets), 2), np.int32)
    count = _choose(kg.borrowed(sets), kg.borrowed(block), most, chosen)
    _, _, targets, weights, directed = kg.borrowed(block)
    for level in range(len(sets.parents)):
        parents, marks, kept = kg.borrowed(sets.parents)[level], kg.borrowed(sets.marks)[level], 0
        for item in range(count):
            ahead = targets[np.uint64(chosen[min(item + _AHEAD, count - 1), 1])]
            kg.prefetch(np.int64(parents.ctypes.data) + 4 * ahead)
            source, edge = chosen[item, 0], chosen[item, 1]
            target = targets[np.uint64(edge)]
            if level + 1 < len(sets.thresholds):
                chosen[np.uint64(kept), 0], chosen[np.uint64(kept), 1] = source, edge
                kept += weights[np.uint64(edge)] >= sets.thresholds[level + 1]
            marked = _is_marked(marks, source) + _is_marked(marks, target)
            # An edge that comes again from its other end is left to that, where more of it is within reach.
            if marked == 2 or (not directed and target > source and target >= len(parents)):
                continue
            later, earlier = _link(parents, source, target, not sets.complete)
            if later != earlier and not sets.complete:
                kg.send(outbox, later, level << LEVEL_SHIFT | earlier)
            if marked:
                _mark(marks, source)
                _mark(marks, target)
        count = kept


@kg.kernel
def read_roots(sets: DisjointSets, start: int, roots: np.ndarray) -> None:
    """Give some consecutive vertices, at each level, the earliest that they are known to be connected to.

    From complete sets that is final, and they get its complement.
    """
    parents = kg.borrowed(sets.parents)
    for level in range(len(parents)):
        for local in range(len(roots)):
            root = _find(parents[level], start + local)
            roots[local, level] = ~root if sets.complete else root
