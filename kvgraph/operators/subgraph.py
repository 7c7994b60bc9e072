"""Subgraphs, by a condition on the vertices, on the edges, or both."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.cutting import joined
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, derived, filter_edges, with_an_edge, with_edges
from kvgraph.graph.edge_types import NULLABLE_BOOLEAN
from kvgraph.graph.graph import Graph
from kvgraph.graph.relabel import induced
from kvgraph.graph.weights import exact_weight_type
from kvgraph.io.conditions import parse_conditions
from kvgraph.io.graph_filters import edges_meeting
from kvgraph.operators.expressions import as_mask, evaluate, vertex_mask
from kvgraph.operators.triplets import EdgeRows
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered


@clustered
def subgraph(
    graph: Graph,
    *,
    vertices: Any = None,
    edges: Any = None,
    where: Any = None,
    drop_isolated: bool = False,
    **options: Unpack[RunOptions],
) -> Graph:
    """Keep the vertices that meet one condition, and of the edges between them those that meet another.

    `vertices` is a NumPy function of many vertices, a set of ids, or booleans: an attribute's name, a
    result or an array by index. `edges` is a function of many edges as for `kg.map_edges`, or a boolean
    attribute's name. `where` takes the conditions of `kg.read`, such as "time>=2024-01-01", which the edges
    must meet as well. A vertex without edges stays, unless `drop_isolated`. Ids stay too, and indexes are
    given afresh.

    >>> graph = Graph.from_edges([1, 2, 3], [2, 3, 4], [0.9, 0.2, 0.8])
    >>> subgraph(graph, vertices=lambda v: v.id < 4, edges=lambda e: e.weight > 0.5)
    <Graph: directed, 3 vertices, 1 edges>
    >>> subgraph(graph, where="weight>0.85", drop_isolated=True).ids.tolist()
    [1, 2]
    """
    if not (edges is None or isinstance(edges, str) or callable(edges)):
        raise InputError(f"edges must be a function or an attribute's name, not {type(edges).__name__}")
    if drop_isolated not in (True, False):
        raise InputError(f"drop_isolated must be True or False, not {drop_isolated!r}")
    if callable(where):
        raise InputError('where takes conditions such as "weight>1". Give a function as edges= or vertices=')
    conditions = parse_conditions(where)
    with context_for(graph, options) as ctx:
        contents = graph.contents
        keep = None if vertices is None else vertex_mask(ctx, contents, vertices, "vertices")
        if conditions:
            contents = edges_meeting(ctx, contents, conditions)
        if edges is not None:
            condition = _is_true(contents, edges) if isinstance(edges, str) else edges
            contents = _edges_where(ctx, contents, condition)
        if keep is not None:
            contents = induced(ctx, contents, keep)
        if drop_isolated:
            contents = induced(ctx, contents, with_an_edge(ctx, contents))
        return derived(graph, ctx, contents)


def _is_true(graph: Contents, name: str) -> Callable[[Any], Any]:
    """Return the condition that a boolean column is true, which a null is not."""
    if name in graph.edges.attributes and graph.edges.attributes[name] == NULLABLE_BOOLEAN:
        return lambda edges: edges.attribute(name, fill=False)
    return itemgetter(name)


def _edges_where(ctx: ExecutionContext, graph: Contents, condition: Callable[[Any], Any]) -> Contents:
    # In the weights' own type, `e.weight >= 0.9` holds for a float32 0.9.
    rows = EdgeRows(ctx, graph, [condition], weight_type=exact_weight_type(ctx, graph))

    def masks(partition: int) -> Iterator[np.ndarray]:
        for block in rows.blocks(partition):
            yield joined([as_mask(evaluate(condition, edges), "edges") for edges in block])

    return with_edges(ctx, graph, filter_edges(ctx, rows.edges, masks), graph.directed)
