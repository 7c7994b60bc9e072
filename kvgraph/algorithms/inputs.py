"""Checks of what several algorithms are given: vertices by id, and weights."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kvgraph as kg


def real_number(value: Any, name: str) -> float:
    """Return an argument that has to be a number, as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise kg.InputError(f"{name} must be a number, not {value!r}")
    return float(value)


def tolerance_of(given: Any) -> float:
    if not (tolerance := real_number(given, "tolerance")) > 0:
        raise kg.InputError(f"tolerance must be above 0, not {tolerance}")
    return tolerance


def id_list(given: Any, name: str) -> list[Any]:
    """Return one id or several as a list of Python's own values."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", None) == 0:
        given = [given]
    ids = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if not ids:
        raise kg.InputError(f"{name} is empty: it needs at least one id")
    return [vertex.tolist() if isinstance(vertex, np.generic | np.ndarray) else vertex for vertex in ids]


def is_among(ascending: np.ndarray, index: int) -> bool:
    """For programs: is an index one of some ascending ones?"""
    return bool(
        ascending[0] <= index <= ascending[-1] and ascending[np.searchsorted(ascending, index)] == index
    )


def require_weights(graph: kg.Graph, argument: str) -> None:
    """Refuse an argument that asks for weights where there are none."""
    if "weight" not in graph.edge_attributes and graph.num_edges:
        raise kg.InputError(
            f"{argument} needs weights, and this graph has none: name their column with weight= "
            "(--weight-column)"
        )


def refuse_unused_numbers(graph: kg.Graph) -> None:
    """Refuse to count hops on a graph whose input had numbers that may have been meant as weights."""
    if "weight" not in graph.edge_attributes and (unused := graph.details.get("unused_numbers")):
        raise kg.InputError(
            f"the graph has no weights, but its input has numbers in {', '.join(map(repr, unused))}. Read it "
            "with weight= (--weight-column) to name the lengths, or with weight=False (--no-weight) to "
            "count hops."
        )


def weight_range(job: kg.Job) -> tuple[float, float]:
    """Return the least and the greatest weight. Both are NaN if any weight is."""

    found = np.concatenate([np.empty(0), *job.collect(_extremes, job.graph)])
    return float(found.min(initial=math.inf)), float(found.max(initial=-math.inf))


def _extremes(edges: kg.EdgePartition) -> np.ndarray:
    return np.array(edges.summaries("weight", _block_extremes) if edges.count else []).ravel()


def _block_extremes(weights: np.ndarray) -> tuple[float, float, float]:
    """Return the least weight, the greatest, and the greatest but for inf."""
    least, greatest = float(weights.min()), float(weights.max())
    return (
        least,
        greatest,
        greatest if greatest < math.inf else weights.max(where=weights < math.inf, initial=least),
    )


def check_weights(job: kg.Job, allowed: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise an error that names the first edge whose weight is not allowed, if there is one.

    The allowed weights must be a range, and perhaps inf.
    """

    def first_fault(indexes: np.ndarray, edges: kg.EdgePartition) -> tuple[int, int, float] | None:
        for number in () if allowed(_extremes(edges)).all() else range(edges.blocks):
            weights = edges.block("weight", number)
            if not (good := allowed(weights)).all():
                place = int(good.argmin())
                local = np.searchsorted(edges.offsets, (number << edges.edge_bits) + place, "right") - 1
                return int(indexes[local]), int(edges.block("target", number)[place]), float(weights[place])
        return None

    if "weight" in job.graph.edge_attributes:
        for source, target, weight in filter(None, job.collect(first_fault, job.indexes, job.graph)):
            raise kg.InputError(f"{edge_name(job, source, target)} has the weight {weight}: {rule}")


def check_strengths(job: kg.Job) -> None:
    """Refuse weights that cannot stand for the strength of a tie."""
    check_weights(
        job,
        lambda weights: (weights >= 0) & (weights <= 1e280),
        "communities need weights from 0 to 1e280, or none",
    )


def clusters_of(job: kg.Job, labels: Any) -> tuple[kg.Dataflow, kg.VertexColumn]:
    """Return `kg.group_vertices` of labels that every vertex must have."""
    clusters, members = kg.group_vertices(job, labels)
    for missing in job.collect(lambda own, found: own[found < 0][:1].tolist(), job.indexes, members):
        if missing:
            raise kg.InputError(
                f"the vertex {job.id_at(missing[0])!r} has no label: give it one, or drop it with kg.subgraph"
            )
    return clusters, members


def require_finished(job: kg.Job) -> None:
    """Raise if a stage has stopped at the cap, for an answer that cannot say that it is a partial one."""
    if not job.converged:
        raise kg.KvgraphError(
            "stopped at the cap on supersteps before the answer was known: raise max_supersteps "
            "(--max-supersteps)"
        )


def edge_name(job: kg.Job, source: int, target: int) -> str:
    """Return how an error names the edge between two indexes."""
    return f"the edge from {job.id_at(source)!r} to {job.id_at(target)!r}"
