"""Figures that judge a clustering: its modularity, and a row for each cluster."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_strengths, clusters_of, real_number, refuse_unused_strengths

#: What NumPy's temporaries take for each edge that is folded.
_FOLDING_BYTES = 32
#: The greatest resolution, as errors write it.
_MAX_RESOLUTION = "1e20"
_METRICS = np.dtype(
    [
        ("size", "int64"),
        ("edges", "int64"),
        *((name, "float64") for name in ("density", "least_weight", "mean_weight")),
    ]
)


@kg.algorithm
def modularity(
    graph: kg.Graph,
    labels: Any,
    *,
    resolution: float = 1.0,
    weighted: bool = True,
    **options: Unpack[kg.RunOptions],
) -> float:
    """Return the share of the edges' weight that lies within clusters, less what chance would put there.

    `labels` is a result, a vertex attribute's name or an array by index. Direction is ignored, parallel edges
    add up, and a loop counts at both its ends. It is NaN if the edges weigh nothing.

    >>> modularity(kg.Graph.from_edges([1, 3], [2, 4]), [0, 0, 1, 1])
    0.5
    """
    resolution = resolution_of(resolution)
    with kg.Job(graph, "modularity", version=1, **options) as job:
        if weighted:
            refuse_unused_strengths(graph)
            check_strengths(job)
        clusters, members = clusters_of(job, labels)
        return modularity_of(job, kg.undirected(job, graph, weights=weighted), clusters, members, resolution)


@kg.algorithm
def cluster_metrics(graph: kg.Graph, labels: Any, **options: Unpack[kg.RunOptions]) -> kg.Result:
    """Return a row for each label: its size, edges, density, least_weight and mean_weight.

    `labels` is a result, a vertex attribute's name or an array by index. `edges` counts the pairs of members
    that an edge joins, and `density` is their share of all pairs. The weights are those of all edges between
    two members. A figure is NaN where there is nothing to take it of.

    >>> graph = kg.Graph.from_edges([1, 2], [2, 3], [0.5, 1.0])
    >>> cluster_metrics(graph, kg.components(graph)).to_dict()
    {1: (3, 2, 0.6666666666666666, 0.5, 0.75)}
    """
    with kg.Job(graph, "cluster_metrics", version=1, **options) as job:
        refuse_unused_strengths(graph)
        clusters, members = clusters_of(job, labels)

        def total(column: kg.VertexColumn, merge: np.ufunc = np.add, initial: float = 0) -> kg.VertexColumn:
            return job.group_by(members, column, merge, initial, to=clusters)

        def inner(
            edges: kg.Graph, term: Any, merge: np.ufunc = np.add, initial: float = 0
        ) -> kg.VertexColumn:
            """Return for each cluster the merged `term(weight)` of the edges between two of its members."""

            def terms(weights: np.ndarray, inside: np.ndarray, loop: np.ndarray) -> np.ndarray:
                return np.where(inside & ~loop, term(weights), initial)

            return total(fold_edges(job, edges, members, terms, merge, initial), merge, initial)

        both = kg.undirected(job, graph)
        sizes = total(job.column(np.int64, 1))
        distinct_ends = inner(job.simplify(both), np.ones_like)
        least_weights = inner(both, np.asarray, np.minimum, math.inf)
        weights = inner(both, np.asarray)
        all_ends = inner(both, np.ones_like)
        rows = clusters.map(_METRICS, _rows, sizes, distinct_ends, least_weights, weights, all_ends)
        return job.result(rows, of=clusters)


def _rows(
    size: np.ndarray, ends: np.ndarray, least: np.ndarray, weight: np.ndarray, count: np.ndarray
) -> Any:
    """Return the metrics, from sums in which each edge has counted at both its ends."""
    rows = np.empty(len(size), _METRICS)
    rows["size"] = size
    rows["edges"] = ends // 2
    rows["least_weight"] = np.where(count, least, np.nan)
    with np.errstate(invalid="ignore"):
        rows["density"] = ends / (size * (size - 1))
        rows["mean_weight"] = weight / count
    return rows


def resolution_of(given: Any) -> float:
    """Return the argument `resolution`, checked."""
    resolution = real_number(given, "resolution")
    if not 0 <= resolution <= float(_MAX_RESOLUTION):
        raise kg.InputError(f"resolution must be from 0 to {_MAX_RESOLUTION}, not {given!r}")
    return resolution


def fold_edges(
    steps: kg.Dataflow,
    graph: kg.Graph,
    members: kg.VertexColumn,
    terms: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray],
    merge: np.ufunc = np.add,
    initial: float = 0,
) -> kg.VertexColumn:
    """Return for each vertex its edges' `terms(weights, is inside its cluster, is a loop)`, merged."""

    def fold(own: np.ndarray, member: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> np.ndarray:
        folded = np.full(len(own), initial, np.float64)
        for local, offsets, targets, weights, theirs in batches:
            degrees = np.diff(offsets)
            inside = theirs == member[local].repeat(degrees)
            loop = targets == own[local].repeat(degrees)
            with np.errstate(invalid="ignore", over="ignore"):
                folded[local] = merge.reduceat(terms(weights, inside, loop), offsets[:-1])
        return folded

    return steps.map(
        np.float64, fold, steps.indexes, members, steps.neighborhoods(graph, members, extra=_FOLDING_BYTES)
    )


def strengths(steps: kg.Dataflow, graph: kg.Graph) -> kg.VertexColumn:
    """Return the weight of each vertex's edges in an undirected graph. A loop counts twice."""

    def add(own: np.ndarray, edges: kg.EdgePartition) -> np.ndarray:
        sums = np.zeros(len(own))
        for local, columns in edges.batches():
            is_loop = columns["target"] - local == own[0]
            ends = np.where(is_loop, 2.0, 1.0)
            sums += np.bincount(local, ends * columns["weight"] if "weight" in columns else ends, len(own))
        return sums

    return steps.map(np.float64, add, steps.indexes, graph)


def total_of(steps: kg.Dataflow, column: kg.VertexColumn, term: Any = np.asarray) -> float:
    """Return the sum of `term(items)` over a whole column."""
    return math.fsum(steps.collect(lambda items: term(items).sum(), column))


def modularity_of(
    steps: kg.Dataflow, graph: kg.Graph, clusters: kg.Dataflow, members: kg.VertexColumn, resolution: float
) -> float:
    """Return the modularity of an undirected graph, in which each vertex is a member of one of `clusters`."""
    volumes = steps.group_by(members, strengths(steps, graph), to=clusters)
    total = total_of(clusters, volumes)
    if total == 0:
        return math.nan
    cut = total_of(steps, fold_edges(steps, graph, members, lambda weights, inside, _: weights * ~inside))
    return 1 - cut / total - resolution * total_of(clusters, volumes, lambda volume: (volume / total) ** 2)
