"""The union of graphs."""

from __future__ import annotations

from typing import Unpack

from kvgraph.errors import InputError
from kvgraph.graph.deriving import derived
from kvgraph.graph.graph import Graph
from kvgraph.graph.union.agreement import NamedGraph
from kvgraph.graph.union.assembly import union_context, unite
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered


@clustered
def union(graph: Graph, *more: Graph, **options: Unpack[RunOptions]) -> Graph:
    """Return the graph that reading the inputs of all these graphs in turn would give.

    Vertices are matched by id. Every edge is kept, so one that two graphs have is there twice. A vertex has
    each attribute from whichever graph gives it a value, and a null if none does.

    >>> union(Graph.from_edges([1, 2], [2, 3]), Graph.from_edges([3], [4]))
    <Graph: directed, 4 vertices, 3 edges>

    Raises:
        InputError: The graphs differ in direction, in id type, in their edge attributes or in an
            attribute's type, or two of them give a vertex different values.
    """
    inputs = []
    for number, each in enumerate((graph, *more), 1):
        if not isinstance(each, Graph):
            raise InputError(
                f"union takes each graph as an argument, and argument {number} is a {type(each).__name__}. "
                "Make a graph with kg.read, and give a list of graphs as kg.union(*graphs)."
            )
        inputs.append(NamedGraph(f"graph {number}", each.contents))
    with union_context(inputs, graph.options.updated(**options)) as ctx:
        return derived(graph, ctx, unite(ctx, inputs))
