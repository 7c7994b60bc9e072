"""The fewest hops from a start to every vertex, by breadth-first search (Moore, 1959).

A vertex broadcasts once, when it is first reached. Its value then holds its hops and its predecessor.

A large graph with many edges for each vertex is likely to be wide, and `bitmaps` takes its first hops, which
are usually all. That is for undirected graphs, since finding a directed one's in-edges costs more than the
search.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.bfs.bitmaps import UNREACHED, BitmapSearch
from kvgraph.algorithms.inputs import id_list, is_among

#: A value's high half is the hops, and its low half is the predecessor's index as an int32. In the value
#: UNREACHED, both read as -1.
_HALF_BITS = 32
_NO_PREDECESSOR = (1 << _HALF_BITS) - 1
#: Bitmaps are tried on a graph with at least this many edges.
_MIN_EDGES = 1 << 18
#: They also need this many edges for each vertex.
_MIN_DEGREE = 4
#: The most vertices for bitmaps, since every worker holds a few bits for each.
_MAX_VERTICES = 1 << 26


@kg.algorithm
def bfs(
    graph: kg.Graph,
    source: Any,
    *,
    predecessors: bool = False,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Count the out-edges on a shortest path from `source`, an id or several. Weights are ignored.

    An unreached vertex has a null: -1 in NumPy, None in a dict. `predecessors` adds the column
    "predecessor": the smallest id one hop nearer the start, or null.
    `skip_unknown` leaves out the ids that the graph lacks, with a warning.

    >>> graph = kg.Graph.from_edge_tuples([("a", "b"), ("b", "c"), ("d", "a")])
    >>> result = bfs(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0, 'b': 1, 'c': 2, 'd': None}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with kg.Job(graph, "bfs", version=3, **options) as job:
        starts = np.unique(job.indexes_of(id_list(source, "source"), skip_unknown))
        if not _may_be_wide(graph):
            found = job.run(graph, _top_down, {"starts": starts, "level": 0}, UNREACHED, last=True)
            return _result(job, found, predecessors)
        search = BitmapSearch(job, starts)
        hops = search.run()
        if predecessors:
            found = job.map(np.int64, _with_predecessors, hops, graph, job.gather_targets(graph, hops))
        elif search.is_over:
            return job.result(job.map(np.int64, lambda own: own.astype(np.int64), hops), null_value=UNREACHED)
        else:
            found = job.map(np.int64, _without_predecessors, hops)
        if job.converged and not search.is_over:
            found = job.run(graph, _top_down, {"starts": starts, "level": search.hops}, found, last=True)
        return _result(job, found, predecessors)


def _result(job: kg.Job, found: kg.VertexColumn, predecessors: bool) -> kg.Result:
    extras = {}
    if predecessors:
        extras["predecessor"] = job.ids_at(job.map(np.int32, _predecessors_of, found))
    return job.result(job.map(np.int64, _hops_of, found), extras, null_value=UNREACHED)


def _may_be_wide(graph: kg.Graph) -> bool:
    if graph.directed or graph.num_vertices > _MAX_VERTICES:
        return False
    return graph.num_edges >= max(_MIN_EDGES, _MIN_DEGREE * graph.num_vertices)


def _value_of(hops: int, predecessor: int) -> int:
    """Return a value. Of two with the same hops, that with the smaller predecessor is the smaller."""
    return hops << _HALF_BITS | predecessor


def _hops_of(value: Any) -> Any:
    return value >> _HALF_BITS


def _predecessors_of(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32)


@kg.program(value="int64", message="int32", combiner="min")
def _top_down(v: kg.Vertex, messages: np.ndarray, starts: np.ndarray, level: int) -> None:
    hops = level + v.superstep
    if v.value == UNREACHED:
        if len(messages):
            v.value = _value_of(hops, messages[0])
        elif is_among(starts, v.index):
            v.value = _value_of(hops, _NO_PREDECESSOR)
    if _hops_of(v.value) == hops:
        v.send_to_neighbors(v.index)
    v.vote_to_halt()


def _without_predecessors(hops: np.ndarray) -> np.ndarray:
    """Return the values of vertices with these hops."""
    return hops.astype(np.int64) << _HALF_BITS | _NO_PREDECESSOR


def _with_predecessors(hops: np.ndarray, edges: kg.EdgePartition, nearby: Iterable[np.ndarray]) -> np.ndarray:
    """Return the values of a partition's vertices, given the hops of each block's targets."""
    values = _without_predecessors(hops)
    for block, target_hops in zip(kg.edge_blocks(edges), nearby, strict=True):
        _take_least_predecessors(values, block, target_hops)
    return values


@kg.kernel
def _take_least_predecessors(values: np.ndarray, block: kg.BlockOfEdges, target_hops: np.ndarray) -> None:
    for vertex in kg.vertices_in(block):
        hops = _hops_of(values[vertex])
        if hops <= 0:
            continue
        least = values[vertex] & _NO_PREDECESSOR
        for edge in kg.edges_in(block, vertex):
            is_nearer = target_hops[np.uint64(edge)] == hops - 1
            least = min(least, block.items[np.uint64(edge)] if is_nearer else _NO_PREDECESSOR)
        values[vertex] = _value_of(hops, least)
