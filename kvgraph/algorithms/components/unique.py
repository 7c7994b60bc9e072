"""The edges that Kruskal's algorithm takes if no cluster may hold two vertices with the same value.

Whether an edge is taken depends on all heavier edges of its connected component, and on no others. So each
component gets a *home*, a partition chosen by a hash. A home holds the vertices of its components, and their
edges stream past in order.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.connecting import connect
from kvgraph.algorithms.inputs import check_weights, refuse_unused_strengths
from kvgraph.algorithms.priorities import priority

_EDGE = np.dtype([("low", np.int32), ("high", np.int32), ("weight", np.float64)])
#: The words that a home takes for each vertex: six columns of `_Clusters`, and three slots of its table.
_COLUMNS, _SLOTS = 6, 3


class _Clusters(NamedTuple):
    """A home's vertices, which go by their positions here. A cluster is named after one of its members."""

    indexes: np.ndarray
    #: The number of each vertex's value, or -1 for a null.
    values: np.ndarray
    cluster: np.ndarray
    #: The members of a cluster form a ring.
    following: np.ndarray
    #: Of a cluster: how many members it has, and the last one that was in the way of an edge.
    size: np.ndarray
    obstacle: np.ndarray
    #: A hash table of the vertices by cluster and value. Its last item counts the slots in use.
    table: np.ndarray


def unique_forest(job: kg.Job, attribute: str, threshold: Sequence[float]) -> kg.Graph:
    """Return the graph of the edges that are taken, among those that meet the threshold if there is one."""
    if not isinstance(attribute, str):
        raise kg.InputError(f"unique_by must be the name of a vertex attribute, not {attribute!r}")
    refuse_unused_strengths(job.graph, "take the edges in order of their ids")
    check_weights(job, lambda weights: weights == weights, "unique_by cannot tell when to take it")
    _, values = kg.group_vertices(job, attribute, f"unique_by={attribute!r}")
    (leaders,) = connect(job, job.graph, threshold)
    count, least = job.graph.num_vertices, threshold[0] if threshold else -np.inf
    homes = job.map(np.int32, lambda leader: priority(leader.astype(np.int64), 0) * count >> 31, leaders)
    loads = job.group_by(homes, job.column(np.int32, 1))
    job.limit_threads(4 * (_COLUMNS + _SLOTS) * int(max(job.collect(np.sum, loads), default=0)))

    def by_ids(own: np.ndarray, edges: kg.EdgePartition) -> Iterator[Any]:
        names = {"target", "weight"} & set(edges.columns)
        for local, columns in edges.batches(names) if job.converged else ():
            rows, sources, targets = np.empty(len(local), _EDGE), own[local], columns["target"]
            rows["low"], rows["high"] = np.minimum(sources, targets), np.maximum(sources, targets)
            rows["weight"] = columns.get("weight", 1.0)
            rows = rows[(rows["weight"] >= least) & (job.graph.directed | (sources < targets))]
            yield rows["low"], rows["low"].astype(np.int64) << 31 | rows["high"], rows

    def by_weight(own: np.ndarray, home: np.ndarray, received: Iterable[Any]) -> Iterator[Any]:
        for _, rows in received:
            yield home[rows["low"] - own[0]], _heaviest_first(rows["weight"]), rows

    def members(own: np.ndarray, home: np.ndarray, value: np.ndarray) -> list[Any]:
        return [(home, own, np.stack([own, value], axis=1).astype(np.int32))]

    def kruskal(load: np.ndarray, vertices: Any, edges: Any) -> Iterator[Any]:
        clusters = _apart(job, vertices, int(load.sum()))
        for _, rows in edges:
            taken = rows[_take_edges(clusters, rows.copy())]
            yield taken["low"], taken

    def as_edges(received: Iterable[Any]) -> Iterator[Any]:
        return ((local, {"target": rows["high"], "weight": rows["weight"]}) for local, rows in received)

    edges = job.sort(_EDGE, by_weight, job.indexes, homes, job.sort(_EDGE, by_ids, job.indexes, job.graph))
    vertices = job.sort((np.int32, 2), members, job.indexes, homes, values)
    taken = job.shuffle(_EDGE, kruskal, loads, vertices, edges)
    return job.with_edges(as_edges, taken, attributes={"weight": np.float64})


def _heaviest_first(weights: np.ndarray) -> np.ndarray:
    """Return int64s that ascend as the weights descend. Adding zero makes -0.0 the same as 0.0."""
    bits = (weights + 0.0).view(np.int64)
    return ~(bits ^ (bits >> 63 & np.iinfo(np.int64).max))


def _apart(job: kg.Job, vertices: Iterable[Any], count: int) -> _Clusters:
    """Return a cluster for each of so many vertices."""
    what = f"for unique_by, the {count:,} vertices of a few connected components"
    words = job.allocate((_COLUMNS + _SLOTS) * count + 2, np.int32, what)
    columns = words[: _COLUMNS * count].reshape(_COLUMNS, count)
    clusters, done = _Clusters._make([*columns, words[columns.size :]]), 0
    for _, rows in vertices:
        span, done = slice(done, done + len(rows)), done + len(rows)
        clusters.indexes[span], clusters.values[span] = rows.T
        clusters.cluster[span] = clusters.following[span] = clusters.obstacle[span] = np.arange(
            span.start, done
        )
    clusters.size[:], clusters.table[-1] = 1, len(clusters.table) - 1  # the table is filled on first use
    return clusters


def _slot(clusters: _Clusters, cluster: int, value: int) -> int:
    """Return the slot of the cluster's vertex with this value, or else an empty one.

    A vertex that has moved leaves a stale slot behind, which is harmless: it is compared as it is now.
    """
    table, slots = clusters.table, len(clusters.table) - 1
    slot = priority(priority(cluster, 0), value) * slots >> 31
    while table[slot] >= 0 and (clusters.cluster[table[slot]], clusters.values[table[slot]]) != (
        cluster,
        value,
    ):
        slot = slot + 1 if slot + 1 < slots else 0
    return slot


def _enter(clusters: _Clusters, vertex: int) -> None:
    if clusters.values[vertex] >= 0:
        clusters.table[_slot(clusters, clusters.cluster[vertex], clusters.values[vertex])] = vertex
        clusters.table[-1] += 1


@kg.kernel
def _take_edges(home: _Clusters, edges: np.ndarray) -> np.ndarray:
    """Join the ends of each edge that may be taken, the smaller cluster to the larger. Return which were."""
    clusters, taken = kg.borrowed(home), np.zeros(len(edges), np.bool_)
    indexes, values, cluster, following, size, obstacle, table = clusters
    for edge in range(len(edges)):
        if table[-1] > 2 * len(indexes):  # an edge enters at most half of the vertices
            table[:-1], table[-1] = -1, 0
            for vertex in range(len(indexes)):
                _enter(clusters, vertex)
        small = cluster[np.searchsorted(indexes, edges[edge].low)]
        large = cluster[np.searchsorted(indexes, edges[edge].high)]
        if size[small] > size[large]:
            small, large = large, small
        vertex, left = obstacle[small], size[small] * (small != large)
        while left and (values[vertex] < 0 or table[_slot(clusters, large, values[vertex])] < 0):
            vertex, left = following[vertex], left - 1
        obstacle[small], taken[edge] = vertex, small != large and not left
        if taken[edge]:
            for _ in range(size[small]):
                cluster[vertex] = large
                _enter(clusters, vertex)
                vertex = following[vertex]
            following[small], following[large] = following[large], following[small]
            size[large] += size[small]
    return taken
