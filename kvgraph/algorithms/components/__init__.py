"""Connected components, and what turns scored pairs of records into clusters. `connecting` has the method."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.components.connecting import connect
from kvgraph.algorithms.inputs import check_weights, real_number, require_weights, weight_range


@kg.algorithm
def components(
    graph: kg.Graph, *, threshold: float | Iterable[float] | None = None, **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Label each vertex with the smallest id that a path joins it to, whatever the edges' directions.

    With a `threshold`, only edges of at least that weight count. Weights that came as float32 or float16 are
    compared in that precision. A threshold above every weight gives a warning. A list of thresholds gives a
    column for each, such as `value_0.9`, and `value` is that of the first.

    >>> graph = kg.Graph.from_edge_tuples([("p", "q", 0.97), ("q", "r", 0.6), ("r", "s", 0.9)])
    >>> components(graph, threshold=0.9).to_dict()
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 'r'}
    >>> components(graph, threshold=[0.9, 0.95]).to_dict("value_0.95")
    {'p': 'p', 'q': 'p', 'r': 'r', 's': 's'}
    """
    thresholds = _by_column(threshold)
    with kg.Job(graph, "components", version=2, **options) as job:
        least = _least_weights(job, thresholds)
        levels = sorted(set(least.values()))
        labels = [job.ids_at(indexes) for indexes in connect(job, graph, levels)]
        columns = {name: labels[levels.index(weight)] for name, weight in least.items()} or {
            "value": labels[0]
        }
        return job.result(next(iter(columns.values())), columns)


def _by_column(threshold: Any) -> dict[str, float]:
    """Return the thresholds by the names of their columns."""
    if threshold is None:
        return {}
    if isinstance(threshold, str) or not isinstance(threshold, Iterable):
        return {"value": real_number(threshold, "threshold")}
    if not (numbers := [real_number(each, "a threshold") for each in threshold]):
        raise kg.InputError("threshold is an empty list: give at least one, or None for all edges")
    return {f"value_{number!r}".removesuffix(".0"): number for number in numbers}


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
        if unmet := [thresholds[name] for name in least if least[name] > high >= low]:
            first, last = (
                str(precision(end)) if float(precision(end)) == end else end for end in (low, high)
            )
            job.warn(
                f"no edge meets the threshold {min(unmet)}: the weights range from {first} to {last}, "
                "so it joins no vertices"
            )
    return least
