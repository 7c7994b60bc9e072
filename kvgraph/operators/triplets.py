"""Triplets: edges together with what is known of their two ends."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.cutting import edge_spans
from kvgraph.errors import InputError
from kvgraph.graph.columns import (
    VertexColumn,
    items,
    no_items,
    record_type,
    records,
    row_type,
    row_width,
    spans,
)
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, make_column
from kvgraph.graph.edge_types import CLOCKS, clock_of, readable, stored_to_arrow
from kvgraph.graph.edges import TARGET
from kvgraph.graph.gather import NARROW_BYTES, gather_targets, request_targets
from kvgraph.graph.graph import Graph
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.views import edge_batches
from kvgraph.operators.expressions import Rows, evaluate, widening_bytes, without_nulls
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext

SOURCE, WEIGHT = "source", "weight"
#: For each name under which an edge sees its ends: which end, and its column. None stands for the index.
EndColumns = dict[str, tuple[str, VertexColumn | None]]


def triplets(graph: Graph, *, both_ways: bool = False, **options: Unpack[RunOptions]) -> Any:
    """Stream the edges with both ends' attributes as an Arrow reader, ascending by source.

    The columns are source, target, the edge attributes, and `source_x` and `target_x` for each vertex
    attribute `x`. An undirected edge comes once, from its smaller end, unless `both_ways` is set.

    >>> import kvgraph as kg
    >>> graph = kg.join(Graph.from_edge_tuples([("a", "b")]), {"a": 31, "b": 45}, "age")
    >>> triplets(graph).read_all().to_pylist()
    [{'source': 'a', 'target': 'b', 'source_age': 31, 'target_age': 45}]
    """
    with context_for(graph, options):
        contents = graph.contents
        end_columns(contents)
    return edge_batches(contents, partial(graph.context, **options), both_ways, False, vertex_attributes=True)


def end_columns(graph: Contents) -> EndColumns:
    """Return the names under which an edge sees its ends. An edge attribute hides an id or an index."""
    named: EndColumns = {}
    for end in (SOURCE, TARGET):
        attributes = {f"{end}_{name}": (end, column) for name, column in graph.attributes.items()}
        if clash := attributes.keys() & graph.edges.attributes.keys():
            raise InputError(
                f"{clash.pop()!r} is an edge attribute and also stands for an attribute of the edge's {end}: "
                "rename one with kg.map_edges or kg.map_vertices"
            )
        named |= {end: (end, graph.ids), f"{end}_index": (end, None), **attributes}
    return {name: found for name, found in named.items() if name not in graph.edges.attributes}


def filled_edges(stored: np.ndarray, clock: str | None, fill: Any) -> np.ndarray:
    """Return an attribute of some edges for NumPy, with `fill` in place of its nulls."""
    if stored.dtype.kind == "f":
        return np.where(np.isnan(stored), fill, stored)
    return without_nulls(stored_to_arrow(stored, clock), fill)


def refuse_filling(name: str) -> None:
    """Raise the error for `fill=` on a vertex's attribute, in a function that is not of vertices."""
    raise InputError(
        f"fill= takes an edge's own attribute, and {name!r} is a vertex's: "
        "fill its nulls with kg.map_vertices"
    )


def _narrow_and_wide(
    columns: dict[str, VertexColumn],
) -> tuple[dict[str, VertexColumn], dict[str, VertexColumn]]:
    """Return the columns that together make a record of up to NARROW_BYTES, and the others."""
    narrow: dict[str, VertexColumn] = {}
    wide: dict[str, VertexColumn] = {}
    for name, column in columns.items():
        if no_items(column).dtype.hasobject or row_width([*narrow.values(), column]) > NARROW_BYTES:
            wide[name] = column
        else:
            narrow[name] = column
    return narrow, wide


def _key(name: str, end: str) -> str:
    """Return a name for a vertex column that is the same for both ends of an edge, and on all workers."""
    return "vertex" + name.removeprefix(end)


class EdgeRows:
    """Spans of edges for NumPy functions, with those of their ends' columns that the functions read.

    To learn which, it calls them on no edges first. Both copies of an undirected edge are shown from the
    smaller end, so that a function cannot tell them apart.
    """

    def __init__(
        self,
        ctx: ExecutionContext,
        graph: Contents,
        functions: Iterable[Callable[[Rows], Any]],
        stored: bool = False,
        weight_type: Any = np.float64,
    ) -> None:
        """`stored` says that what the functions return will be stored beside the edges."""
        self._weight_type = weight_type
        find_nulls(ctx, graph.attributes)
        self._graph = graph
        self._ends = end_columns(graph)
        self._names = list(dict.fromkeys([*self._ends, *graph.edges.attributes, WEIGHT]))
        #: The columns that are read of an edge's own vertex and of the other, by `_key`.
        self._near: dict[str, VertexColumn] = {}
        self._far: dict[str, VertexColumn] = {}
        self._clocks = dict(graph.details.get(CLOCKS, {}))
        for name, (_, column) in self._ends.items():
            if column and not column.is_plain:
                self._clocks[name] = clock_of(column.kind)
        #: For each column that is read: the bytes an edge that widening its integers takes.
        self._widening: dict[str, int] = {}
        #: What each function gives for no edges.
        self.empty = [evaluate(function, self._rows(0, self._note)) for function in functions]
        made = [row_type(found) for found in self.empty if stored and isinstance(found, np.ndarray)]
        #: The edges that `blocks` goes through: the graph's, in blocks with room for what is stored.
        self.edges = graph.edges.with_room_for(ctx, made)
        self._graph = graph = replace(graph, edges=self.edges)
        # The far columns that fit in a narrow record travel as one. The others need not fit in memory.
        narrow, wide = _narrow_and_wide(self._far)
        self._narrow_at_targets = None
        if narrow:
            packed = make_column(ctx, graph.partitioning, record_type(narrow), partial(records, narrow))
            self._narrow_at_targets = gather_targets(ctx, graph, packed)
        self._wide_at_targets = request_targets(ctx, graph, wide) if wide else None
        #: The bytes that an edge of a span takes, beside the wide columns.
        self._width = row_width([*self._near.values(), *narrow.values()])
        self._width += sum(self._widening.values())

    def blocks(self, partition: int) -> Iterator[Iterator[Rows]]:
        """Yield, for each block of edges, its rows in spans."""
        near_spans = spans(self._near.values(), partition, self._graph.partitioning.size(partition))

        @lru_cache(len(self._near))
        def near_items(key: str, start: int, stop: int) -> np.ndarray:
            return items(self._near[key], partition, slice(start, stop))

        def rows_of(number: int, sources: np.ndarray, narrow: Any, wide: dict[str, Any]) -> Iterator[Rows]:
            def at(rows: slice, vertices: slice, end: str, key: str) -> Any:
                if end == SOURCE:
                    return near_items(key, vertices.start, vertices.stop)[sources[rows] - vertices.start]
                return items(wide[key], 0, rows) if key in wide else narrow[key][rows]

            far_spans = spans(wide.values(), 0, len(sources), self._width)
            for rows, vertices in edge_spans(sources, near_spans, far_spans):
                items_at = partial(at, rows, vertices)
                fetch = partial(self._fetch, partition, number, rows, sources[rows], items_at)
                yield self._rows(rows.stop - rows.start, fetch)

        edges = self.edges.partitions[partition]
        narrow_blocks: Iterator[Any] = itertools.repeat(None, edges.blocks)
        if self._narrow_at_targets:
            narrow_blocks = self._narrow_at_targets(partition)
        wide_blocks: Iterator[dict[str, VertexColumn]] = itertools.repeat({}, edges.blocks)
        if self._wide_at_targets:
            wide_blocks = self._wide_at_targets.columns(partition)
        blocks = zip(edges.batches([]), narrow_blocks, wide_blocks, strict=True)
        for number, ((sources, _), narrow, wide) in enumerate(blocks):
            yield rows_of(number, sources, narrow, wide)

    def _rows(self, count: int, fetch: Callable[[str], np.ndarray]) -> Rows:
        """Return edges as a function gets them. `fetch(name)` gives an edge attribute as it is stored."""

        def shown(name: str) -> np.ndarray:
            return fetch(name) if name in self._ends else readable(name, fetch(name))

        def filled(name: str, fill: Any) -> np.ndarray:
            if name in self._ends:
                refuse_filling(name)
            return filled_edges(fetch(name), self._clocks.get(name), fill)

        return Rows("edges", self._names, count, shown, self._clocks, filled)

    def _note(self, name: str) -> np.ndarray:
        """Note that a function reads a column, and return none of its items."""
        if name not in self._ends:
            dtype = self._weight_type if name == WEIGHT else self._graph.edges.attributes[name]
            self._widening[name] = widening_bytes(np.dtype(dtype))
            return np.empty(0, dtype)
        end, column = self._ends[name]
        if column is None:
            return np.empty(0, np.int64)
        if end == TARGET or not self._graph.directed:
            self._far[_key(name, end)] = column
        if end == SOURCE or not self._graph.directed:
            self._near[_key(name, end)] = column
        self._widening[name] = widening_bytes(row_type(no_items(column)))
        return no_items(column)

    def _fetch(
        self,
        partition: int,
        number: int,
        rows: slice,
        sources: np.ndarray,
        items_at: Callable[[str, str], np.ndarray],
        name: str,
    ) -> np.ndarray:
        """Return a column for some `rows` of an edge block. `items_at(end, key)` has the ends' columns."""
        graph = self._graph
        edges = graph.edges.partitions[partition]
        if name not in self._ends:
            found = edges.block(name, number)[rows] if name in edges.columns else np.ones(len(sources))
            return found.astype(self._weight_type, copy=False) if name == WEIGHT else found
        end, column = self._ends[name]
        key = _key(name, end)
        indexes = {
            SOURCE: sources + graph.partitioning.start(partition),
            TARGET: edges.block(TARGET, number)[rows],
        }

        def at(end: str) -> np.ndarray:
            if column is None:
                return indexes[end].astype(np.int64)
            if key in (self._near if end == SOURCE else self._far):
                return items_at(end, key)
            if end == SOURCE:  # the function did not read this column when it was given no edges
                first, last = int(sources[0]), int(sources[-1])
                return items(column, partition, slice(first, last + 1))[sources - first]
            raise InputError(f"the function must always read the same columns, but read {name!r} only later")

        if graph.directed:
            return at(end)
        values = at(end).copy()
        turned = indexes[SOURCE] > indexes[TARGET]
        values[turned] = at(TARGET if end == SOURCE else SOURCE)[turned]
        return values
