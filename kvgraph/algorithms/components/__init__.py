"""Connected components, and what turns scored pairs of records into clusters. `connecting` has the method."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.connecting import connect
from kvgraph.algorithms.components.previous import check_clusters, column_at, with_previous
from kvgraph.algorithms.components.unique import unique_forest
from kvgraph.algorithms.inputs import check_weights, real_number, require_weights, weight_range


@kg.algorithm(tables=["previous"])
def components(
    graph: kg.Graph,
    *,
    threshold: float | Iterable[float] | None = None,
    unique_by: str | None = None,
    previous: Any = None,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Label each vertex with the smallest id that a path joins it to, whatever the edges' directions.

    With a `threshold`, only edges of at least that weight count. Weights that came as float32 or float16 are
    compared in that precision. A threshold above every weight gives a warning. A list of thresholds gives a
    column for each, such as `value_0.9`, and `value` is that of the first.

    `unique_by` names a vertex attribute of which no cluster may hold a value twice. Edges are then taken
    heaviest first, ties by their ids, and those are left out that would break the rule.

    `previous` is an earlier result at the same thresholds, or a file or a table of one. The graph then needs
    only the new edges, and the result is that of all edges, old and new. A result of another algorithm or
    threshold is an error. So is a table that does not say what made it, unless it is a clustering.

    >>> graph = kg.Graph.from_edge_tuples([("p", "q", 0.97), ("q", "r", 0.6), ("r", "s", 0.9)])
    >>> components(graph, threshold=0.9).to_dict()
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 'r'}
    >>> components(graph, threshold=[0.9, 0.95]).to_dict("value_0.95")
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 's'}
    """
    thresholds = _by_column(threshold)
    if previous is not None and unique_by is not None:
        raise kg.InputError(
            "unique_by= (--unique-by) cannot go with previous= (--previous): a new edge may outweigh an "
            "old one, so it needs all edges"
        )
    with kg.Job(graph, **options) as job:  # the earlier clusters' links must not pass for scores
        least = _least_weights(job, thresholds)
    if previous is not None:
        graph, earlier_columns = with_previous(graph, previous, thresholds, least, options)
    with kg.Job(graph, "components", version=2, **options) as job:
        if previous is not None:
            check_clusters(job, earlier_columns)
        tiers = sorted(set(least.values()))
        edges = graph if unique_by is None else unique_forest(job, unique_by, tiers[:1])
        labels = [job.ids_at(indexes) for indexes in connect(job, edges, tiers)]
        columns = {name: labels[tiers.index(weight)] for name, weight in least.items()}
        result = job.result(next(iter(columns.values()), labels[0]), columns, labels=True)
        result.arguments = {"thresholds": list(thresholds.values()), "unique_by": unique_by}
        return result


@kg.algorithm
def largest_component(graph: kg.Graph, **options: Unpack[kg.RunOptions]) -> kg.Graph:
    """Return the connected component with the most vertices, or among equals that with the smallest id.

    Direction is ignored in finding it. Its edges keep theirs, and all attributes are kept.

    >>> largest_component(kg.Graph.from_edges([1, 3, 5], [2, 4, 4])).ids.tolist()
    [3, 4, 5]
    """
    with kg.Job(graph, "largest_component", version=1, **options) as job:
        (leaders,) = connect(job, graph)
        sizes = job.group_by(leaders, job.column(np.int32, 1))
        tops = job.collect(lambda own, size: (-int(size.max()), int(own[size.argmax()])), job.indexes, sizes)
        _, largest = min(tops, default=(0, 0))
        return job.result_graph(job.subgraph(job.map(bool, lambda leader: leader == largest, leaders)))


def _by_column(threshold: Any) -> dict[str, float]:
    """Return the thresholds by the names of their columns."""
    if threshold is None:
        return {}
    if isinstance(threshold, str) or not isinstance(threshold, Iterable):
        return {"value": real_number(threshold, "threshold")}
    numbers = [real_number(each, "a threshold") for each in threshold]
    if not numbers:
        raise kg.InputError("threshold is an empty list: give at least one, or None for all edges")
    return {column_at(number): number for number in numbers}


def _least_weights(job: kg.Job, thresholds: dict[str, float]) -> dict[str, float]:
    """Return the least float64 weight that meets each threshold, having checked them against the weights."""
    if not thresholds:
        return {}
    require_weights(job.graph, "threshold= (--threshold)")
    low, high = weight_range(job)
    if math.isnan(high):
        check_weights(job, lambda weights: weights == weights, "a threshold cannot judge that")
    precision = np.dtype(job.graph.details.get("weight_type", "float64")).type
    # As float32, 0.9 is 0.89999998. Where rounding goes up instead, no float32 lies in between, and a
    # weight that was computed since is judged by the threshold itself.
    with np.errstate(over="ignore"):
        least = {name: min(number, float(precision(number))) for name, number in thresholds.items()}
        unmet = [thresholds[name] for name in least if least[name] > high]
        if unmet and low <= high:  # a graph without edges has no range
            job.warn(
                f"no edge meets the threshold {min(unmet)}: the weights range from "
                f"{_written(low, precision)} to {_written(high, precision)}, so it joins no vertices"
            )
    return least


def _written(weight: float, precision: Any) -> str:
    """Return a weight with the few digits of the float type that it came in, if it is still of that type."""
    if float(precision(weight)) == weight:
        return str(precision(weight))
    return str(weight)
