"""A worker's union-find, which its threads share without locks. Each threshold has one, its *tier*.

It covers as many of the first indexes as the budget has room for. In front of it is a bit for each vertex,
set once that is known to be connected to one chosen hub. Most edges of a real graph lie in the hub's
component, and the bits stay in a core's cache where the union-find does not.

Sets that are *complete* have room for all vertices and are given all edges, so they come to hold the answer.
Any others are a filter: each union that is new to them is sent on as a message.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import INDEX_BITS, INDEX_MASK, priority

#: Memory is prefetched for the vertex or edge that comes this many after the current one.
_AHEAD = 12
#: In place of the number of each vertex's edges to unite.
ALL_EDGES = 1 << 40
#: In place of a block of weights and of a table of them, and read-only as those are.
_NO_WEIGHTS = np.frombuffer(b"")
_NO_TABLE = np.frombuffer(b"", np.int64).reshape(0, 0)


class DisjointSets(NamedTuple):
    #: For each tier, the parent of each vertex that is covered.
    parents: np.ndarray
    #: For each tier, a bit for each vertex that is known to be connected to the hub.
    marks: np.ndarray
    #: The least weight of an edge in each tier, ascending.
    thresholds: np.ndarray
    hub: int
    complete: bool


class _Edges(NamedTuple):
    """A block of a partition's edges."""

    #: The index of the partition's first vertex.
    start: int
    targets: kg.BlockOfEdges
    #: Empty, if every edge counts.
    weights: np.ndarray
    directed: bool


class _Candidates(NamedTuple):
    """Edges that may tell something new: the index of each one's source, and its position in the block."""

    sources: np.ndarray
    positions: np.ndarray


def union_message(tier: Any, index: Any) -> Any:
    """Return the message "in this tier, you are connected to the vertex with this index"."""
    return tier << INDEX_BITS | index


def tier_of(message: int) -> int:
    return message >> INDEX_BITS


def index_of(message: int) -> int:
    return message & INDEX_MASK


def worker_sets(part: kg.Part, thresholds: tuple[float, ...]) -> DisjointSets:
    """Return the sets that this worker's threads share. After a resume they know no connection again."""

    def make() -> DisjointSets:
        tiers = max(len(thresholds), 1)
        tier_bytes = part.spare // tiers
        mark_bytes = min((part.num_vertices + 7) // 8, tier_bytes // 2)
        covered = min(part.num_vertices, (tier_bytes - mark_bytes) // 4)
        marks = part.allocate(tiers * mark_bytes, np.uint8).reshape(tiers, mark_bytes)
        parents = part.allocate(tiers * covered, np.int32).reshape(tiers, covered)
        hub = part.start + int(np.diff(part.edges.offsets).argmax())
        _set_apart(parents, marks, hub)
        complete = covered == part.num_vertices and part.workers == 1 and part.superstep == 0
        return DisjointSets(parents, marks, np.array(thresholds or [0.0]), hub, complete)

    return part.cached("disjoint sets", make)


def unite_edges(part: kg.Part, sets: DisjointSets, weighted: bool, directed: bool, most: int) -> None:
    """Unite the ends of up to `most` of each vertex's edges in each block."""
    weights = part.edge_tables("weight") if weighted else itertools.repeat(_NO_TABLE)
    with part.outbox() as outbox:
        for tables in zip(part.edge_tables(), weights, strict=False):
            _unite_blocks(sets, tables, directed, most, outbox)


@kg.kernel
def _set_apart(parents: np.ndarray, marks: np.ndarray, hub: int) -> None:
    """Make each vertex a set of its own."""
    for tier in range(len(parents)):
        for index in range(parents.shape[1]):
            parents[tier, index] = index
        marks[tier] = 0
        _mark(marks[tier], hub)


def _find(parents: np.ndarray, index: int) -> int:
    """Return a vertex's root, with path halving. Indexes past the end of `parents` are roots."""
    while index < len(parents):
        parent = parents[np.uint64(index)]
        if parent >= len(parents):
            return parent
        grandparent = parents[np.uint64(parent)]
        if grandparent == parent:
            return parent
        parents[np.uint64(index)] = grandparent
        index = grandparent
    return index


def _link(parents: np.ndarray, one: int, other: int, scrambled: bool) -> tuple[int, int]:
    """Put the later of two vertices' roots under the earlier, and return those. They may be the same."""
    later, earlier = one, other
    while True:
        later = _find(parents, later)
        earlier = _find(parents, earlier)
        if _comes_before(later, earlier, scrambled):
            later, earlier = earlier, later
        if later == earlier or later >= len(parents):
            return later, earlier
        # This fails if another thread has just given the root a parent.
        if kg.compare_and_swap(parents, later, later, earlier):
            return later, earlier


def _comes_before(one: int, other: int, scrambled: bool) -> bool:
    if scrambled:
        return priority(one, 0) < priority(other, 0)
    return one < other


def _is_marked(marks: np.ndarray, index: int) -> bool:
    byte = index >> 3
    return byte < len(marks) and (marks[np.uint64(byte)] >> (index & 7)) & 1 == 1


def _mark(marks: np.ndarray, index: int) -> None:
    byte = index >> 3
    if byte < len(marks):
        marks[np.uint64(byte)] |= 1 << (index & 7)


@kg.kernel
def _unite_blocks(
    sets: DisjointSets,
    tables: tuple[np.ndarray, np.ndarray],
    directed: bool,
    most: int,
    outbox: kg.KernelOutbox,
) -> None:
    """Unite the edges in a table of targets. A second table has their weights, unless it is empty."""
    targets, weights = tables
    for row in range(len(targets)):
        block = kg.block_at(targets, row, np.int32)
        its_weights = kg.block_at(weights, row, np.float64).items if len(weights) else _NO_WEIGHTS
        edges = _Edges(kg.first_index_at(targets, row), block, its_weights, directed)
        _unite_block(kg.borrowed(sets), edges, most, outbox)


def _unite_block(sets: DisjointSets, edges: _Edges, most: int, outbox: kg.KernelOutbox) -> None:
    """Choose a block's edges, and unite their ends in each tier whose threshold they meet.

    Choosing them first lets the second loop prefetch the parents that it is going to need.
    """
    size = len(edges.targets.items)
    candidates = _Candidates(np.empty(size, np.int32), np.empty(size, np.int32))
    count = _choose(sets, edges, most, candidates)
    for tier in range(len(sets.parents)):
        if tier > 0:
            count = _keep_heavy(candidates, count, edges.weights, sets.thresholds[tier])
        _unite_candidates(sets, tier, edges, candidates, count, outbox)


def _choose(sets: DisjointSets, edges: _Edges, most: int, candidates: _Candidates) -> int:
    """Fill in the candidates, and return their number."""
    block = edges.targets
    tiers = len(sets.parents)
    marks = sets.marks[tiers - 1]  # what is connected in the last tier is so in all
    # An undirected edge comes from both ends. So those in the hub's set can leave theirs to the other end.
    skips_hub_set = sets.complete and not edges.directed and most == ALL_EDGES
    count = 0
    for vertex in kg.vertices_in(block):
        source = edges.start + vertex
        tier = _first_tier_without_hub(sets, source) if skips_hub_set else 0
        if tier == tiers:
            continue
        coming = block.offsets[np.uint64(min(vertex + _AHEAD, len(block.offsets) - 1))]
        kg.prefetch_item(block.items, coming - block.start)
        least_weight = sets.thresholds[tier]
        is_source_marked = _is_marked(marks, source)
        own = kg.edges_in(block, vertex)
        for edge in range(own.start, min(own.stop, own.start + most)):
            is_heavy = len(edges.weights) == 0 or edges.weights[np.uint64(edge)] >= least_weight
            is_known = is_source_marked and _is_marked(marks, block.items[np.uint64(edge)])
            # Every edge is written, and one that is not wanted is overwritten: that saves a branch.
            candidates.sources[np.uint64(count)] = source
            candidates.positions[np.uint64(count)] = edge
            count += is_heavy & (not is_known)
    return count


def _first_tier_without_hub(sets: DisjointSets, index: int) -> int:
    """Return the first tier in which a vertex is not in the hub's set, or else the number of tiers."""
    for tier in range(len(sets.parents)):
        if _is_marked(sets.marks[tier], index):
            continue
        if _find(sets.parents[tier], index) != _find(sets.parents[tier], sets.hub):
            return tier
    return len(sets.parents)


def _keep_heavy(candidates: _Candidates, count: int, weights: np.ndarray, least_weight: float) -> int:
    """Drop the candidates that are too light, without a branch. Return how many are left."""
    kept = 0
    for item in range(count):
        edge = candidates.positions[item]
        candidates.sources[np.uint64(kept)] = candidates.sources[item]
        candidates.positions[np.uint64(kept)] = edge
        kept += weights[np.uint64(edge)] >= least_weight
    return kept


def _unite_candidates(
    sets: DisjointSets, tier: int, edges: _Edges, candidates: _Candidates, count: int, outbox: kg.KernelOutbox
) -> None:
    """Unite the ends of the first `count` candidates in one tier."""
    parents = sets.parents[tier]
    marks = sets.marks[tier]
    targets = edges.targets.items
    for item in range(count):
        coming = candidates.positions[np.uint64(min(item + _AHEAD, count - 1))]
        kg.prefetch_item(parents, targets[np.uint64(coming)])
        source = candidates.sources[item]
        target = targets[np.uint64(candidates.positions[item])]
        is_source_marked = _is_marked(marks, source)
        is_target_marked = _is_marked(marks, target)
        if is_source_marked & is_target_marked:
            continue
        # An edge that comes again from its other end is left to that, where more of it is covered.
        if not edges.directed and target > source and target >= len(parents):
            continue
        if sets.complete and is_target_marked:  # the hub stands in for it, and is in the cache
            _link(parents, source, sets.hub, False)
            _mark(marks, source)
            continue
        later, earlier = _link(parents, source, target, not sets.complete)
        if later != earlier and not sets.complete:
            kg.send(outbox, later, union_message(tier, earlier))
        if is_source_marked or is_target_marked or earlier == _find(parents, sets.hub):
            _mark(marks, source)
            _mark(marks, target)


@kg.kernel
def read_roots(sets: DisjointSets, start: int, roots: np.ndarray) -> None:
    """Give some consecutive vertices, in each tier, the earliest that they are known to be connected to.

    From complete sets that is final, and they get its complement.
    """
    parents = kg.borrowed(sets.parents)
    for tier in range(len(parents)):
        for local in range(len(roots)):
            root = _find(parents[tier], start + local)
            roots[local, tier] = ~root if sets.complete else root
