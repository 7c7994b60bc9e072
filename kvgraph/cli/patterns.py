"""The command that finds a pattern."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import kvgraph as kg
from kvgraph.cli.computation import Computation, attribute_of
from kvgraph.cli.flags import argument, flag
from kvgraph.errors import InputError


def find(
    task: Computation,
    pattern: str = argument(..., metavar="PATTERN", help="Such as '(a)-[x]->(b); !(b)-[]->(a)'."),
    increasing: str | None = flag(
        None, metavar="COLUMN", help="Each named edge must have a greater value than the one before it."
    ),
    distinct: bool = flag(False, "--distinct", help="No two of the pattern's vertices may match the same."),
    limit: int | None = flag(None, min=0, metavar="N", help="Stop at N matches."),
    count: bool = flag(False, "--count", help="Print only how many there are."),
) -> None:
    """List the matches of a pattern of vertices and edges.

    Example: kvgraph find payments.csv '(a)-[x]->(b); (b)-[y]->(a)' --increasing time
    """
    from kvgraph.algorithms.patterns.language import parse

    parsed = parse(pattern, directed=False)  # before the graph is loaded, which may take long
    edges = [name for name in parsed.names if name not in parsed.vertices]
    if increasing is not None:
        if len(edges) < 2:
            raise InputError(
                "--increasing compares the pattern's named edges: name two or more, as in -[x]->"
            )
        task.read_times(increasing)

    def search(function: Callable[..., Any], graph: kg.Graph, **options: Any) -> Any:
        task.warn_if_reoriented(graph)
        where = [] if increasing is None else _in_order(graph, edges, attribute_of(graph, increasing))
        return function(graph, pattern, where=where, distinct=distinct, limit=limit, **options)

    if count:
        task.measure("matches", partial(search, kg.count))
    else:
        task.tabulate("matches", partial(search, kg.find))


def _in_order(graph: kg.Graph, edges: list[str], column: str) -> list[Callable[[Any], Any]]:
    """Return the conditions that a column's value rises from each edge to the next."""
    from kvgraph.io.time_formats import TIME_ADVICE

    if column not in graph.edge_attributes:
        raise InputError(
            f"--increasing names {column!r}, and the edge attributes are {graph.edge_attributes}"
        )
    if graph.edges().schema.field(column).type == "string":
        raise InputError(f"--increasing names {column!r}, which is text. {TIME_ADVICE}")
    return [
        partial(_rises, f"{one}_{column}", f"{other}_{column}") for one, other in itertools.pairwise(edges)
    ]


def _rises(earlier: str, later: str, matches: Any) -> Any:
    return matches[earlier] < matches[later]
