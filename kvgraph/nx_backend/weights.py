"""Edge attributes as weights. kvgraph holds them as floats, and declines what that would change."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import kvgraph as kg
from kvgraph.algorithms.inputs import MAX_WEIGHT, is_summable

#: The types that a weight may have.
NUMBERS = (int, float, np.integer, np.floating)


class Weighted(NamedTuple):
    """A graph whose weights, if it has any, are those that a call names."""

    graph: kg.Graph
    #: Whether they were all integers, as their sums then are in NetworkX.
    whole: bool = True

    def checked(self) -> Weighted:
        """Return itself, or decline weights that are negative, NaN or too large."""
        require(self.graph, is_summable, f"weights from 0 to {MAX_WEIGHT}")
        return self


def require(graph: kg.Graph, allowed: Callable[[np.ndarray], np.ndarray], what: str) -> None:
    """Decline a graph that has a weight which is not allowed."""
    if not all(allowed(weights).all() for weights in _batches(graph)):
        raise NotImplementedError(f"kvgraph needs {what}")


def is_weighted(graph: kg.Graph) -> bool:
    return "weight" in graph.edge_attributes


def from_networkx(network: Any, weight: Any) -> tuple[np.ndarray, bool]:
    """Return a NetworkX graph's weights in the order of its edges, and whether all are integers."""
    given = [data.get(weight, 1) for _, _, data in network.edges(data=True)]
    kinds = set(map(type, given))
    for kind in kinds:
        if not issubclass(kind, NUMBERS):
            raise NotImplementedError(f"kvgraph's weights are floats, and some here are {kind.__name__}")
    integers = {kind for kind in kinds if issubclass(kind, int | np.integer)}
    _require_exact(sum(abs(int(each)) for each in given if type(each) in integers))
    return np.array(given, np.float64), integers == kinds


def from_attribute(graph: kg.Graph, weight: Any, aliases: dict[str, str]) -> Weighted:
    """Return a kvgraph graph with an attribute as its weights, or with none. A null weighs 1.

    Where the weights change, `aliases` are further columns for `kg.map_edges` to add.
    """
    if weight is None and "unused_numbers" in graph.details:
        # Without weights, an algorithm would ask about the input's other numbers.
        return Weighted(kg.map_edges(graph, {"weight": 1} | aliases))
    if weight is None and is_weighted(graph):
        return Weighted(kg.map_edges(graph, {"weight": None} | aliases))
    if weight is None:
        return Weighted(graph)
    if weight == "weight":
        return Weighted(graph, whole=not is_weighted(graph))
    if weight not in graph.edge_attributes:
        raise kg.InputError(
            f"the graph has no edge attribute {weight!r}; it has {graph.edge_attributes}. The column that "
            'it was read with as weight= is named "weight"'
        )
    kind = graph.edges().schema.field(weight).type
    whole = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if not (whole or pa.types.is_floating(kind)):
        raise kg.InputError(f"the edge attribute {weight!r} does not hold numbers")

    def filled(edges: Any) -> np.ndarray:
        if pa.types.is_boolean(kind):
            return edges.attribute(weight, fill=True).astype(np.float64)
        given = edges[weight].astype(np.float64)
        return np.where(np.isnan(given), 1, given)

    graph = kg.map_edges(graph, {"weight": filled} | aliases)
    if whole:
        _require_exact(sum(np.abs(weights).sum() for weights in _batches(graph)))
    return Weighted(graph, whole)


def _batches(graph: kg.Graph) -> Iterator[np.ndarray]:
    """Yield a graph's weights, if it has any."""
    if is_weighted(graph):
        for rows in graph.edges(indexes=True):
            yield rows["weight"].to_numpy()


def _require_exact(total: float) -> None:
    """Decline integer weights whose absolute values add up to a `total` of 2**53 or more.

    That covers each single weight that float64 would change, since it is at least 2**53 even once rounded.
    """
    if total >= 2**53:
        raise NotImplementedError("kvgraph's weights are floats, which could round sums of these integers")
