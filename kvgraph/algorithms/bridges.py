"""The edges that lie on no cycle, by Tarjan's test on a spanning forest (1974).

A breadth-first search from one vertex of each component gives the forest. Its vertices are numbered in
preorder, so that each subtree has a range of numbers. The edge above a subtree is a bridge if no other edge
leads out of that range. Sums along the forest double their reach in each round, so they take as many rounds
as the logarithm of its depth.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.connecting import connect
from kvgraph.algorithms.pointer_jumping import jumped

#: In place of a vertex's parent: the search has not reached it.
_UNSEEN = -2
#: The least and the greatest number that a vertex or its edges have, but for one edge to its parent; and the
#: position of that edge among its own.
_SCAN = np.dtype([("low", np.int32), ("high", np.int32), ("position", np.int32)])
_BRIDGE = np.dtype([("end", np.int32), ("position", np.int32), ("smaller_side", np.int64)])


@kg.algorithm
def bridges(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Graph:
    """Return the graph with only the edges whose removal would split a component.

    Each has the attribute "smaller_side": the number of vertices in the smaller of the two parts. Direction
    is ignored, so an edge with a repeat either way is no bridge. All vertices and attributes stay.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b"), ("a", "b"), ("b", "c")])
    >>> bridges(graph).edges().read_all().to_pylist()
    [{'source': 'b', 'target': 'c', 'smaller_side': 1}]
    """
    with kg.Job(graph, "bridges", version=1, **options) as job:
        both = kg.undirected(job, graph, traced=True)
        (roots,) = connect(job, both)
        parents = job.run(both, _search, initial=roots)
        if not job.converged:
            parents = job.column(np.int32, kg.NO_VERTEX)
        ancestors = _ancestors(job, parents)
        sizes = _over_subtrees(job, ancestors, job.column(np.int32, 1), np.add, 0)
        numbers = _preorder(job, parents, ancestors, sizes)
        scans = job.map(_SCAN, _scan, parents, numbers, job.neighborhoods(both, numbers))
        lows = job.map(np.int32, lambda scan: scan["low"], scans)
        lows = _over_subtrees(job, ancestors, lows, np.minimum, graph.num_vertices)
        highs = job.map(np.int32, lambda scan: scan["high"], scans)
        highs = _over_subtrees(job, ancestors, highs, np.maximum, 0)
        is_bridge = job.map(bool, _is_below_a_bridge, parents, numbers, sizes, lows, highs)
        chosen = job.map(_BRIDGE, _choices, job.indexes, is_bridge, scans, sizes, job.gather(sizes, roots))
        return job.result_graph(kg.select_edges(job, both, chosen))


def _scan(parents: np.ndarray, numbers: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> np.ndarray:
    scans = np.zeros(len(numbers), _SCAN)
    scans["low"] = numbers
    scans["high"] = numbers
    for near in batches:
        _scan_edges(near, parents, scans)
    return scans


def _is_below_a_bridge(
    parents: np.ndarray, numbers: np.ndarray, sizes: np.ndarray, lows: np.ndarray, highs: np.ndarray
) -> np.ndarray:
    """Mark the vertices with a parent whose subtree's other edges all stay within its range of numbers."""
    return (parents >= 0) & (lows >= numbers) & (highs < numbers + sizes)


def _choices(
    own: np.ndarray, is_bridge: np.ndarray, scans: np.ndarray, sizes: np.ndarray, tree_sizes: np.ndarray
) -> np.ndarray:
    """Return the records by which `select_edges` takes the marked vertices' edges to their parents."""
    rows = np.empty(len(own), _BRIDGE)
    rows["end"] = np.where(is_bridge, own, kg.NO_VERTEX)
    rows["position"] = scans["position"]
    rows["smaller_side"] = np.minimum(sizes, tree_sizes - sizes)
    return rows


@kg.program(value="int32", message="int32", combiner="min")
def _search(v: kg.Vertex, messages: np.ndarray) -> None:
    """A vertex starts with the root of its component, and ends with its parent."""
    if v.superstep == 0:
        v.value = kg.NO_VERTEX if v.value == v.index else _UNSEEN
        if v.value == kg.NO_VERTEX:
            v.send_to_neighbors(v.index)
    elif v.value == _UNSEEN:
        v.value = messages[0]
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _ancestors(job: kg.Job, parents: kg.VertexColumn) -> list[kg.VertexColumn]:
    """Return the ancestors 1, 2, 4... edges up, as far as any vertex has one."""
    found = []
    above = parents
    while any(job.collect(lambda up: up.max() >= 0, above)):
        found.append(above)
        above = jumped(job, above)
    return found


def _over_subtrees(
    job: kg.Job, ancestors: list[kg.VertexColumn], values: kg.VertexColumn, merge: np.ufunc, identity: int
) -> kg.VertexColumn:
    """Return for each vertex the merged values of its subtree."""
    for above in ancestors:
        values = job.map(np.int32, merge, values, job.group_by(above, values, merge, identity))
    return values


def _preorder(
    job: kg.Job, parents: kg.VertexColumn, ancestors: list[kg.VertexColumn], sizes: kg.VertexColumn
) -> kg.VertexColumn:
    """Return each vertex's number in its tree: its parent's, plus one, plus its elder siblings' subtrees."""

    def ask(own: np.ndarray, up: np.ndarray, size: np.ndarray) -> list[Any]:
        return [(up[up >= 0], np.stack([own, size], axis=1)[up >= 0])]

    def allot(own: np.ndarray, received: Iterable[Any]) -> Iterator[Any]:
        used = np.ones(len(own), np.int32)
        for local, rows in received:
            yield rows[:, 0].copy(), _allot(local, rows, used)

    def place(own: np.ndarray, received: Iterable[Any]) -> np.ndarray:
        steps = np.zeros(len(own), np.int32)
        for local, step in received:
            steps[local] = step
        return steps

    children = job.shuffle((np.int32, 2), ask, job.indexes, parents, sizes, ascending=False)
    allotted = job.shuffle(np.int32, allot, job.indexes, children, ascending=False)
    numbers = job.map(np.int32, place, job.indexes, allotted)
    for above in ancestors:
        numbers = job.map(np.int32, np.add, numbers, job.gather(numbers, above))
    return numbers


@kg.kernel
def _allot(parents: np.ndarray, children: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return how many numbers each child comes after its parent. A child is an index and a size."""
    steps = np.empty(len(parents), np.int32)
    for item in range(len(parents)):
        steps[item] = used[parents[item]]
        used[parents[item]] += children[item, 1]
    return steps


@kg.kernel
def _scan_edges(near: kg.Neighborhoods, parents: np.ndarray, scans: np.ndarray) -> None:
    """Find each vertex's first edge to its parent, and the range of the numbers that its others reach."""
    local, offsets, targets, _, numbers = near
    for item in range(len(local)):
        scan = scans[local[item]]
        parent = parents[local[item]]
        low = scan.low
        high = scan.high
        position = -1
        for edge in range(np.uint64(offsets[item]), np.uint64(offsets[item + 1])):
            if targets[edge] == parent and position < 0:
                position = np.int64(edge) - offsets[item]
            else:
                low = min(low, numbers[edge])
                high = max(high, numbers[edge])
        scan.low = low
        scan.high = high
        scan.position = position
