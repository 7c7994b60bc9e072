"""Checks of what several algorithms are given: vertices by id, and weights."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from kvgraph.engine.runner import WEIGHT
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.runtime.context import ExecutionContext


def real_number(value: Any, name: str) -> float:
    """Check an argument that has to be a number."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or value != value:
        raise InputError(f"{name} must be a number, not {value!r}")
    return float(value)


def id_list(given: Any, name: str) -> list[Any]:
    """One id or several, as a list of Python's own values."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable) or getattr(given, "ndim", None) == 0:
        given = [given]
    ids = given.to_pylist() if hasattr(given, "to_pylist") else list(given)
    if not ids:
        raise InputError(f"{name} is empty: it needs at least one id")
    return [vertex.tolist() if isinstance(vertex, np.generic | np.ndarray) else vertex for vertex in ids]


def require_weights(graph: Contents, argument: str) -> None:
    """Refuse an argument that asks for weights where there are none."""
    if WEIGHT not in graph.edges.attributes and graph.num_edges:
        raise InputError(
            f"{argument} needs weights, and this graph has none: name their column with weight= (--weight)"
        )


def weight_range(ctx: ExecutionContext, graph: Contents) -> tuple[float, float]:
    """Return the least and the greatest weight, on every worker. Both are NaN if any weight is."""

    def ends(partition: int) -> list[float]:
        edges = graph.edges.partitions[partition]
        blocks = (edges.block(WEIGHT, number) for number in range(edges.blocks))
        return [float(end) for weights in blocks for end in (weights.min(), weights.max())]

    searches = ctx.comm.all_gather(ctx.threads.each(sorted(graph.edges.partitions), ends))
    found = np.array([end for worker in searches for own in worker for end in own])
    return float(found.min(initial=math.inf)), float(found.max(initial=-math.inf))


def check_weights(
    ctx: ExecutionContext, graph: Contents, allowed: Callable[[np.ndarray], np.ndarray], rule: str
) -> None:
    """Name the first edge whose weight is not allowed, on every worker."""
    if WEIGHT not in graph.edges.attributes:
        return

    def first_fault(partition: int) -> tuple[int, int, float] | None:
        edges = graph.edges.partitions[partition]
        for number in range(edges.blocks):
            weights = edges.block(WEIGHT, number)
            if not (good := allowed(weights)).all():
                place = int(good.argmin())
                local = int(np.searchsorted(edges.offsets, (number << edges.edge_bits) + place, "right")) - 1
                target = int(edges.block(TARGET, number)[place])
                return graph.partitioning.start(partition) + local, target, float(weights[place])
        return None

    searches = ctx.comm.all_gather(ctx.threads.each(sorted(graph.edges.partitions), first_fault))
    if faults := [fault for worker in searches for fault in worker if fault]:
        source, target, weight = min(faults)
        raise InputError(f"{edge_name(ctx, graph, source, target)} has the weight {weight}: {rule}")


def edge_name(ctx: ExecutionContext, graph: Contents, source: int, target: int) -> str:
    """Return how an error names the edge between two indexes. Every worker must ask."""
    return f"the edge from {_id_of(ctx, graph, source)!r} to {_id_of(ctx, graph, target)!r}"


def _id_of(ctx: ExecutionContext, graph: Contents, index: int) -> Any:
    owner = graph.partitioning.owner(index >> graph.partitioning.bits)
    return ctx.comm.all_gather(graph.id_at(index) if owner == ctx.comm.rank else None)[owner]
