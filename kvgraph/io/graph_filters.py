"""`where=` on a graph that is already built: its edges are the rows, and `RowFilter` tests them."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.cells import Notation
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import filter_edges, make_column, with_an_edge, with_edges
from kvgraph.graph.edge_types import CLOCKS, stored_to_arrow
from kvgraph.graph.edges import TARGET, WEIGHT
from kvgraph.graph.gather import request_targets
from kvgraph.graph.id_parts import ID_PARTS
from kvgraph.graph.relabel import induced
from kvgraph.graph.views import EdgesWithEnds, edge_schema, with_sources
from kvgraph.graph.weights import exact_weight_type
from kvgraph.io.checks import LISTED_VERTICES
from kvgraph.io.conditions import WHERE, Condition, spelled
from kvgraph.io.filters import RowFilter
from kvgraph.io.heading import Heading
from kvgraph.runtime.context import ExecutionContext

_ENDS = ("source", TARGET)


def edges_meeting(
    ctx: ExecutionContext, graph: Contents, conditions: Sequence[Any], place: str = "the graph"
) -> Contents:
    """Return the graph with only the edges that meet every condition. Errors call it `place`."""
    types = _column_types(ctx, graph)
    row_filter = _row_filter(graph, types, conditions, place)
    columns = list(_column_names(graph).values())
    tested = {columns[position] for position in row_filter.columns}
    ids = {"id": graph.ids} if tested.intersection(_ENDS) else {}
    target_ids = request_targets(ctx, graph, ids) if ids else None
    clocks = graph.details.get(CLOCKS, {})

    def mask(rows: EdgesWithEnds) -> np.ndarray:
        def column_at(position: int) -> Any:
            name = columns[position]
            if name in _ENDS:
                return (rows.at_targets if name == TARGET else rows.at_sources)["id"]
            stored = rows.edges[name]
            if stored.dtype.kind == "f" and stored.ndim == 1:  # a null among numbers is held as NaN
                return to_arrow(stored.astype(f"f{types[name].byte_width}"), ~np.isnan(stored))
            return stored_to_arrow(stored, clocks.get(name))

        def fail(row: int, cause: str) -> InputError:
            return InputError(f"{place}, an edge of {graph.id_at(int(rows.sources[row]))!r}: {cause}")

        return row_filter.mask(column_at, len(rows.sources), fail)

    def masks(partition: int) -> Iterator[np.ndarray]:
        blocks = graph.edges.partitions[partition].batches(tested.difference(_ENDS))
        answers = target_ids.columns(partition) if target_ids else itertools.repeat({})
        for block in zip(answers, blocks, strict=False):
            yield np.concatenate([mask(rows) for rows in with_sources(graph, partition, ids, [block])])

    return with_edges(ctx, graph, filter_edges(ctx, graph.edges, masks), graph.directed)


def _row_filter(graph: Contents, types: dict[str, Any], conditions: Sequence[Any], place: str) -> RowFilter:
    """Return a filter on the columns of `_column_names`. Refuse conditions that the graph cannot answer."""
    names = _column_names(graph)
    columns = list(names.values())
    heading = Heading(place, list(names), types=[types[column] for column in columns])
    row_filter = RowFilter([_by_position(each, heading) for each in conditions], heading, Notation())
    if not graph.directed and any(columns[position] in _ENDS for position in row_filter.columns):
        raise InputError(
            f"{place} is undirected, so where= (--where) cannot tell an edge's source from its target. "
            "Choose vertices with kg.subgraph(graph, vertices=...)."
        )
    return row_filter


def _column_types(ctx: ExecutionContext, graph: Contents) -> dict[str, Any]:
    """Return the Arrow type in which each of the edges' columns is tested."""
    types = {field.name: field.type for field in edge_schema(graph, indexes=False)}
    if WEIGHT in types:  # in the weights' own type, weight>=0.9 holds for a float32 0.9
        types[WEIGHT] = pa.from_numpy_dtype(exact_weight_type(ctx, graph))
    return types


def _column_names(graph: Contents) -> dict[str, str]:
    """Return the edges' columns by their own names, and by the names or positions that the input had."""
    names = {name: name for name in (*_ENDS, *graph.edges.attributes)}
    own = set(names)
    if ID_PARTS in graph.details:  # the input's columns held parts of the ids
        own.difference_update(_ENDS)
    for name, in_input in graph.details.get("columns", {}).items():
        if name in own:
            names.setdefault(str(in_input), name)
    return names


def _by_position(condition: Any, heading: Heading) -> Any:
    """Return a condition with its column's position in the heading. A number that it had was the input's."""
    if not isinstance(condition, Condition):
        return condition
    found = heading.lookup(str(condition.column))
    if not found:
        raise InputError(
            f"{heading.place} has no column {condition.column!r} for where= (--where); its edges have "
            f"{', '.join(map(repr, heading.names))}. To keep another when the graph is read, name it with "
            "edge_attributes= (--edge-attribute), or give the condition then."
        )
    return condition._replace(column=found[0])


def as_if_read_with(
    ctx: ExecutionContext, graph: Contents, conditions: Sequence[Any], place: str
) -> Contents:
    """Return the edges that meet every condition, and the vertices that reading with those would give.

    Those are the edges' ends, and the vertices that the input listed. If it listed only some, those are known
    by having no edge, or an attribute that is no part of their id.
    """
    untested = [each for each in conditions if not _is_settled(ctx, graph, each)]
    graph = replace(graph, details=graph.details | {WHERE: sorted(map(spelled, conditions))})
    if not untested:
        return graph
    filtered = edges_meeting(ctx, graph, untested, place)
    parts = graph.details.get(ID_PARTS, ())
    attributes = [column for name, column in graph.attributes.items() if name not in parts]
    are_all_listed = graph.details.get(LISTED_VERTICES, 0) >= graph.partitioning.num_vertices
    if are_all_listed or any(column.is_plain for column in attributes):  # such a column has no nulls
        return filtered
    had_edge = with_an_edge(ctx, graph)
    has_edge = with_an_edge(ctx, filtered)

    def stays(partition: int) -> np.ndarray:
        marks = has_edge.get(partition) | ~had_edge.get(partition)
        for column in attributes:
            for rows, chunk in column.placed_chunks(partition):
                marks[rows] |= to_numpy(chunk.is_valid())
        return marks

    return induced(ctx, filtered, make_column(ctx, graph.partitioning, bool, stays))


def _is_settled(ctx: ExecutionContext, graph: Contents, condition: Any) -> bool:
    """Whether the graph was read with a condition, and has not kept the columns to test it again.

    Columns that it has kept may have changed since.
    """
    if spelled(condition) not in graph.details.get(WHERE, ()):
        return False
    try:
        _row_filter(graph, _column_types(ctx, graph), [condition], "")
    except InputError:
        return True
    return False
