"""Triplets: edges together with what is known of their two ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.cutting import edge_spans
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, spans
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for
from kvgraph.graph.edges import TARGET
from kvgraph.graph.gather import Lookup
from kvgraph.graph.graph import Graph
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.replication import NARROW_BYTES, ReplicatedVertexView
from kvgraph.graph.views import edge_batches
from kvgraph.operators.expressions import Rows, evaluate, items, no_items, row_type
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext

SOURCE, WEIGHT = "source", "weight"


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


def end_columns(graph: Contents) -> dict[str, tuple[str, VertexColumn | None]]:
    """The names under which an edge sees its ends: the end, and its column. None stands for the index."""
    named: dict[str, tuple[str, VertexColumn | None]] = {}
    for end in (SOURCE, TARGET):
        attributes = {f"{end}_{name}": (end, column) for name, column in graph.attributes.items()}
        if clash := attributes.keys() & graph.edges.attributes.keys():
            raise InputError(
                f"{clash.pop()!r} is an edge attribute and also stands for an attribute of the edge's {end}: "
                "rename one with kg.map_edges or kg.map_vertices"
            )
        named |= {end: (end, graph.ids), f"{end}_index": (end, None), **attributes}
    return {name: found for name, found in named.items() if name not in graph.edges.attributes}


def packed(columns: dict[str, np.ndarray]) -> np.ndarray:
    """Columns side by side, as records."""
    records = np.empty(len(next(iter(columns.values()))), [(n, row_type(c)) for n, c in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def _key(name: str, end: str) -> str:
    """A name for a vertex column that is the same for both ends of an edge, and on all workers."""
    return "vertex" + name.removeprefix(end)


def _width(columns: Iterable[VertexColumn]) -> int:
    """The bytes of a row of these columns in NumPy. An object counts as its pointer."""
    return sum(row_type(no_items(column)).itemsize for column in columns)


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
        """`stored` says that what the functions return will be shelved beside the edges."""
        self._weight_type = weight_type
        find_nulls(ctx, graph.attributes)
        self._graph, self._ends = graph, end_columns(graph)
        self._names = list(dict.fromkeys([*self._ends, *graph.edges.attributes, WEIGHT]))
        #: The columns that are read of an edge's own vertex and of the other, by `_key`.
        self._near: dict[str, VertexColumn] = {}
        self._far: dict[str, VertexColumn] = {}
        #: What each function gives for no edges.
        self.empty = [evaluate(function, Rows("edges", self._names, 0, self._note)) for function in functions]
        made = [row_type(found) for found in self.empty if stored and isinstance(found, np.ndarray)]
        #: The edges that `blocks` goes through: the graph's, in blocks with room for what is stored.
        self.edges = graph.edges.with_room_for(ctx, made)
        self._graph = graph = replace(graph, edges=self.edges)
        self._firsts, self._view, self._lookup = self.edges.first_blocks(), None, None
        shipped: dict[str, VertexColumn] = {}
        for key, column in self._far.items():
            if not no_items(column).dtype.hasobject and _width([column, *shipped.values()]) <= NARROW_BYTES:
                shipped[key] = column
        self._width = _width([*self._near.values(), *shipped.values()])
        if shipped:
            dtype = packed({key: no_items(column) for key, column in shipped.items()}).dtype
            self._view = ReplicatedVertexView(
                ctx, graph, dtype, lambda p: packed({key: items(c, p) for key, c in shipped.items()})
            )
        if others := {key: column for key, column in self._far.items() if key not in shipped}:
            self._lookup = Lookup(ctx, graph.partitioning, others, list(self._firsts), self._requests)

    def blocks(self, partition: int) -> Iterator[Iterator[Rows]]:
        """For each block of edges, its rows in spans."""
        shipped = self._view.take(partition) if self._view else None
        near_spans = spans(self._near.values(), partition, self._graph.partitioning.size(partition))
        own = lru_cache(len(self._near))(lambda key, *rows: items(self._near[key], partition, slice(*rows)))

        def rows_of(number: int, sources: np.ndarray, records: np.ndarray | None) -> Iterator[Rows]:
            request = self._firsts[partition] + number
            found = self._lookup.take(request) if self._lookup else {}

            def at(rows: slice, vertices: slice, end: str, key: str) -> np.ndarray:
                if end == SOURCE:
                    return own(key, vertices.start, vertices.stop)[sources[rows] - vertices.start]
                return (
                    items(found[key], request, rows)
                    if key in found or records is None
                    else records[key][rows]
                )

            far_spans = spans(found.values(), request, len(sources), self._width)
            for rows, vertices in edge_spans(sources, near_spans, far_spans):
                fetch = partial(
                    self._fetch, partition, number, rows, sources[rows], partial(at, rows, vertices)
                )
                yield Rows("edges", self._names, rows.stop - rows.start, fetch)

        for number, (sources, _) in enumerate(self.edges.partitions[partition].batches([])):
            yield rows_of(number, sources, next(shipped) if shipped else None)
        if shipped:
            next(shipped, None)

    def _note(self, name: str) -> np.ndarray:
        if name not in self._ends:
            return np.empty(0, self._weight_type if name == WEIGHT else self._graph.edges.attributes[name])
        end, column = self._ends[name]
        if column is None:
            return np.empty(0, np.int64)
        if end == TARGET or not self._graph.directed:
            self._far[_key(name, end)] = column
        if end == SOURCE or not self._graph.directed:
            self._near[_key(name, end)] = column
        return no_items(column)

    def _requests(self, partition: int) -> Iterator[tuple[int, np.ndarray]]:
        edges = self._graph.edges.partitions[partition]
        return ((self._firsts[partition] + n, edges.block(TARGET, n)) for n in range(edges.blocks))

    def _fetch(
        self,
        partition: int,
        number: int,
        rows: slice,
        sources: np.ndarray,
        items_at: Callable[[str, str], np.ndarray],
        name: str,
    ) -> np.ndarray:
        graph, edges = self._graph, self._graph.edges.partitions[partition]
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
            if end == SOURCE:
                first, last = int(sources[0]), int(sources[-1])
                return items(column, partition, slice(first, last + 1))[sources - first]
            raise InputError(f"the function must always read the same columns, but read {name!r} only later")

        if graph.directed:
            return at(end)
        values, turned = at(end).copy(), indexes[SOURCE] > indexes[TARGET]
        values[turned] = at(TARGET if end == SOURCE else SOURCE)[turned]
        return values
