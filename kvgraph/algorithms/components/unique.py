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
from kvgraph.algorithms.priorities import INDEX_BITS, below, priority

_EDGE = np.dtype([("low", np.int32), ("high", np.int32), ("weight", np.float64)])
#: The arrays of `_Clusters` that have an int32 for each vertex.
_COLUMNS = 6
#: The buckets of its table for each vertex.
_BUCKETS = 3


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
    #: A hash table of the vertices by cluster and value. It stores no keys, so it is smaller than a tally.
    table: np.ndarray
    #: One item: the number of buckets that have been filled.
    used: np.ndarray


def unique_forest(job: kg.Job, attribute: str, threshold: Sequence[float]) -> kg.Graph:
    """Return the graph of the edges that are taken, among those that meet the threshold if there is one."""
    if not isinstance(attribute, str):
        raise kg.InputError(f"unique_by must be the name of a vertex attribute, not {attribute!r}")
    refuse_unused_strengths(job.graph, "take the edges in order of their ids")
    check_weights(job, lambda weights: weights == weights, "unique_by cannot tell when to take it")
    _, values = kg.group_vertices(job, attribute, f"unique_by={attribute!r}")
    (leaders,) = connect(job, job.graph, threshold)
    count = job.graph.num_vertices
    least = threshold[0] if threshold else -np.inf
    homes = job.map(np.int32, lambda leader: below(priority(leader.astype(np.int64), 0), count), leaders)
    loads = job.group_by(homes, job.column(np.int32, 1))
    job.limit_threads(4 * (_COLUMNS + _BUCKETS) * int(max(job.collect(np.sum, loads), default=0)))

    def by_ids(own: np.ndarray, edges: kg.EdgePartition) -> Iterator[Any]:
        if not job.converged:
            return
        for local, columns in edges.batches({"target", "weight"} & set(edges.columns)):
            sources = own[local]
            targets = columns["target"]
            rows = np.empty(len(local), _EDGE)
            rows["low"] = np.minimum(sources, targets)
            rows["high"] = np.maximum(sources, targets)
            rows["weight"] = columns.get("weight", 1.0)
            kept = rows["weight"] >= least
            if not job.graph.directed:
                kept &= sources < targets  # it comes from its other end too
            rows = rows[kept]
            yield rows["low"], rows["low"].astype(np.int64) << INDEX_BITS | rows["high"], rows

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
    """Return a cluster for each of `count` vertices, which come as batches of their indexes and values."""
    what = f"for unique_by, the {count:,} vertices of a few connected components"
    words = job.allocate((_COLUMNS + _BUCKETS) * count + 1, np.int32, what)
    columns = words[: _COLUMNS * count].reshape(_COLUMNS, count)
    table = words[columns.size :]
    used = np.array([len(table)])  # as if it were full, so that it is built on first use
    clusters = _Clusters._make([*columns, table, used])
    start = 0
    for _, rows in vertices:
        stop = start + len(rows)
        clusters.indexes[start:stop] = rows[:, 0]
        clusters.values[start:stop] = rows[:, 1]
        for column in (clusters.cluster, clusters.following, clusters.obstacle):
            column[start:stop] = np.arange(start, stop)
        start = stop
    clusters.size[:] = 1
    return clusters


def _bucket(clusters: _Clusters, cluster: int, value: int) -> int:
    """Return the bucket of the cluster's vertex with this value, or else an empty one.

    A vertex that has moved leaves a stale bucket behind, which is harmless: it is compared as it is now.
    """
    table = clusters.table
    bucket = below(priority(priority(cluster, 0), value), len(table))
    while table[bucket] >= 0:
        vertex = table[bucket]
        if clusters.cluster[vertex] == cluster and clusters.values[vertex] == value:
            break
        bucket = bucket + 1 if bucket + 1 < len(table) else 0
    return bucket


def _enter(clusters: _Clusters, vertex: int) -> None:
    if clusters.values[vertex] >= 0:
        clusters.table[_bucket(clusters, clusters.cluster[vertex], clusters.values[vertex])] = vertex
        clusters.used[0] += 1


def _rebuild_table(clusters: _Clusters) -> None:
    clusters.table[:] = -1
    clusters.used[0] = 0
    for vertex in range(len(clusters.indexes)):
        _enter(clusters, vertex)


@kg.kernel
def _take_edges(home: _Clusters, edges: np.ndarray) -> np.ndarray:
    """Join the ends of each edge that may be taken, the smaller cluster to the larger. Return which were."""
    clusters = kg.borrowed(home)
    taken = np.zeros(len(edges), np.bool_)
    for edge in range(len(edges)):
        if clusters.used[0] > 2 * len(clusters.indexes):  # an edge enters at most half of the vertices
            _rebuild_table(clusters)
        small = clusters.cluster[np.searchsorted(clusters.indexes, edges[edge].low)]
        large = clusters.cluster[np.searchsorted(clusters.indexes, edges[edge].high)]
        if clusters.size[small] > clusters.size[large]:
            small, large = large, small
        if small != large and not _share_a_value(clusters, small, large):
            _merge(clusters, small, large)
            taken[edge] = True
    return taken


def _share_a_value(clusters: _Clusters, small: int, large: int) -> bool:
    """Look up each of the small cluster's values in the large one, starting with its last obstacle."""
    vertex = clusters.obstacle[small]
    for _ in range(clusters.size[small]):
        value = clusters.values[vertex]
        if value >= 0 and clusters.table[_bucket(clusters, large, value)] >= 0:
            clusters.obstacle[small] = vertex
            return True
        vertex = clusters.following[vertex]
    return False


def _merge(clusters: _Clusters, small: int, large: int) -> None:
    following = clusters.following
    vertex = small
    for _ in range(clusters.size[small]):
        clusters.cluster[vertex] = large
        _enter(clusters, vertex)
        vertex = following[vertex]
    following[small], following[large] = following[large], following[small]  # this joins the two rings
    clusters.size[large] += clusters.size[small]
