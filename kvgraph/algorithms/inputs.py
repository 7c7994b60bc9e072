"""Checks of what several algorithms are given: vertices by id, and weights."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import kvgraph as kg

#: The greatest weight that most algorithms take, as errors write it. No sum of such weights overflows.
MAX_WEIGHT_TEXT = "1e280"
MAX_WEIGHT = float(MAX_WEIGHT_TEXT)
#: A column with one of these words in its name may say how strong a tie is. A length or a cost does not.
_STRENGTH = re.compile(
    "(weight|wt|value|val|count|cnt|num|score|strength|intensity|affinity|similarity|correlation|"
    "probability|prob|confidence|rating|frequency|freq|amount|quantity|total|volume|flow|capacity)s?"
)
#: A word of a name in snake case or in camel case.
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")


def real_number(value: Any, name: str) -> float:
    """Return an argument that has to be a number, as a float."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise kg.InputError(f"{name} must be a number, not {value!r}")
    if isinstance(value, numbers.Integral) and float(value) != int(value):
        raise kg.InputError(f"{name} is the integer {value}, which float64 would change")
    return float(value)


def tolerance_of(given: Any) -> float:
    """Return an argument that has to be a number above 0."""
    tolerance = real_number(given, "tolerance")
    if tolerance <= 0:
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
    if index < ascending[0] or index > ascending[-1]:
        return False
    return bool(ascending[np.searchsorted(ascending, index)] == index)


def stored_edges(graph: kg.Graph) -> int:
    """Return the number of edges, with an undirected one counted from both its ends."""
    return graph.num_edges if graph.directed else 2 * graph.num_edges


def greatest_degree(job: kg.Job, graph: kg.Graph) -> int:
    """Return the most out-edges that one vertex has."""
    return max(job.collect(lambda edges: edges.most_edges, graph), default=0)


def require_weights(graph: kg.Graph, argument: str) -> None:
    """Refuse an argument that asks for weights where there are none."""
    if "weight" in graph.edge_attributes or not graph.num_edges:
        return
    message = (
        f"{argument} needs weights, and this graph has none: name their column with weight= (--weight-column)"
    )
    if unused := _unused_numbers(graph):
        message += f". Its input has numbers in {_listed(unused)}"
    raise kg.InputError(message)


def refuse_unused_numbers(graph: kg.Graph, otherwise: str = "count hops") -> None:
    """Refuse a graph without weights whose input had numbers, for an answer that the weights decide.

    `otherwise` says what the algorithm does without weights.
    """
    _ask_for_weights(_unused_numbers(graph), otherwise)


def refuse_unused_strengths(graph: kg.Graph, otherwise: str = "count each edge as 1") -> None:
    """Refuse a graph without weights whose input had a column that is named like the strength of a tie.

    This is for algorithms that are commonly run without weights, which a time or a year should not hold up.
    """
    _ask_for_weights([column for column in _unused_numbers(graph) if _names_a_strength(column)], otherwise)


def _unused_numbers(graph: kg.Graph) -> list[str | int]:
    """Return the names or positions of the input's columns of numbers, if the edges have no weights."""
    if "weight" in graph.edge_attributes or not graph.num_edges:
        return []
    return list(graph.details.get("unused_numbers", ()))


def _names_a_strength(column: str | int) -> bool:
    words = [word.lower() for word in _WORD.findall(str(column))]
    if not words or words[-1] == "id":
        return False
    return words in (["n"], ["w"]) or any(_STRENGTH.fullmatch(word) for word in words)


def _ask_for_weights(columns: list[str | int], otherwise: str) -> None:
    if columns:
        raise kg.InputError(
            f"the graph has no weights, but its input has numbers in {_listed(columns)}. Read it with "
            f"weight= (--weight-column) to name the weights, or with weight=False (--no-weight) to "
            f"{otherwise}."
        )


def _listed(columns: list[str | int]) -> str:
    return ", ".join(map(repr, columns))


def weight_range(job: kg.Job) -> tuple[float, float]:
    """Return the least and the greatest weight. Both are NaN if any weight is."""
    found = np.concatenate([np.empty(0), *job.collect(_extremes, job.graph)])
    return float(found.min(initial=math.inf)), float(found.max(initial=-math.inf))


def _extremes(edges: kg.EdgePartition) -> np.ndarray:
    """Return the `_block_extremes` of all of a partition's blocks, in one array."""
    if not edges.count:
        return np.empty(0)
    return np.array(edges.summaries("weight", _block_extremes)).ravel()


def _block_extremes(weights: np.ndarray) -> tuple[float, float, float]:
    """Return the least weight, the greatest, and the greatest but for inf."""
    least = float(weights.min())
    greatest = float(weights.max())
    if greatest < math.inf:
        return least, greatest, greatest
    return least, greatest, weights.max(where=weights < math.inf, initial=least)


def check_weights(job: kg.Job, allowed: Callable[[np.ndarray], np.ndarray], rule: str) -> None:
    """Raise an error that names the first edge whose weight is not allowed, if there is one.

    The allowed weights must be a range, and perhaps inf.
    """

    def first_fault(indexes: np.ndarray, edges: kg.EdgePartition) -> tuple[int, int, float] | None:
        if allowed(_extremes(edges)).all():
            return None
        for local, columns in edges.batches(["target", "weight"]):
            good = allowed(columns["weight"])
            if not good.all():
                edge = int(good.argmin())
                return int(indexes[local[edge]]), int(columns["target"][edge]), float(columns["weight"][edge])
        return None

    if "weight" not in job.graph.edge_attributes:
        return
    for fault in job.collect(first_fault, job.indexes, job.graph):
        if fault is not None:
            source, target, weight = fault
            raise kg.InputError(f"{edge_name(job, source, target)} has the weight {weight}: {rule}")


def is_summable(weights: Any) -> Any:
    """Return whether a weight, or each in an array, is from 0 to MAX_WEIGHT."""
    return (weights >= 0) & (weights <= MAX_WEIGHT)


def check_strengths(job: kg.Job) -> None:
    """Refuse weights that cannot stand for the strength of a tie."""
    check_weights(job, is_summable, f"communities need weights from 0 to {MAX_WEIGHT_TEXT}, or none")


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
