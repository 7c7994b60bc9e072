"""Triplets: edges together with what is known of their two ends."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any, Unpack

import numpy as np

from kvgraph.errors import InputError
from kvgraph.graph.arrow import POOL, to_numpy
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.graph.lookup import Lookup
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.views import edge_batches
from kvgraph.operators.deriving import job_for
from kvgraph.operators.expressions import Rows, evaluate, items, no_items, row_type
from kvgraph.operators.shipping import Shipment
from kvgraph.options import RunOptions
from kvgraph.stores.job import Job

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
    with job_for(graph, options):
        contents = graph.contents
        end_columns(contents)
    return edge_batches(contents, partial(graph.job, **options), both_ways, False, vertex_attributes=True)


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


class EdgeRows:
    """Blocks of edges for NumPy functions, with those of their ends' columns that the functions read.

    To learn which, it calls them on no edges first. Both copies of an undirected edge are shown from the
    smaller end, so that a function cannot tell them apart.
    """

    def __init__(self, job: Job, graph: Contents, functions: Iterable[Callable[[Rows], Any]]) -> None:
        find_nulls(job, graph.attributes)
        self._graph, self._ends = graph, end_columns(graph)
        self._names = list(dict.fromkeys([*self._ends, *graph.edges.attributes, WEIGHT]))
        self._far: dict[int, VertexColumn] = {}
        #: What each function gives for no edges.
        self.empty = [evaluate(function, Rows("edges", self._names, 0, self._note)) for function in functions]
        far = {str(key): column for key, column in enumerate(self._far.values())}
        self._keys = {identity: str(key) for key, identity in enumerate(self._far)}
        text = {key: column for key, column in far.items() if no_items(column).dtype.hasobject}
        fixed = {key: column for key, column in far.items() if key not in text}
        mine, self._shipment, self._lookup = sorted(graph.edges.partitions), None, None
        self._firsts = dict(
            zip(
                mine, np.cumsum([0, *(graph.edges.partitions[p].blocks for p in mine)]).tolist(), strict=False
            )
        )
        if fixed:
            dtype = packed({key: no_items(column) for key, column in fixed.items()}).dtype
            self._shipment = Shipment(
                job, graph, dtype, lambda p: packed({key: items(c, p) for key, c in fixed.items()})
            )
        if text:
            self._lookup = Lookup(job, graph.layout, text, mine, self._requests)

    def blocks(self, partition: int) -> Iterator[tuple[np.ndarray, Rows]]:
        """Each block's local sources, and its rows."""
        edges = self._graph.edges.partitions[partition]
        shipped = self._shipment.take(partition) if self._shipment else None
        own = cache(lambda name: items(self._ends[name][1], partition))  # type: ignore[arg-type]
        for number, (sources, _) in enumerate(edges.batches([])):
            far: dict[str, np.ndarray] = {}
            if shipped:
                records = next(shipped)
                far |= {key: records[key] for key in records.dtype.names or ()}
            if self._lookup:
                table = self._lookup.take(self._firsts[partition] + number)
                far |= {key: to_numpy(table[key].combine_chunks(POOL)) for key in table.schema.names}
            fetch = partial(self._fetch, partition, number, sources, own, far)
            yield sources, Rows("edges", self._names, len(sources), fetch)
        if shipped:
            next(shipped, None)

    def _note(self, name: str) -> np.ndarray:
        if name not in self._ends:
            return np.empty(0, self._graph.edges.attributes.get(name, np.float64))
        end, column = self._ends[name]
        if column is None:
            return np.empty(0, np.int64)
        if end == TARGET or not self._graph.directed:
            self._far[id(column)] = column
        return no_items(column)

    def _requests(self, partition: int) -> Iterator[tuple[int, np.ndarray]]:
        edges = self._graph.edges.partitions[partition]
        return ((self._firsts[partition] + n, edges.block(TARGET, n)) for n in range(edges.blocks))

    def _fetch(
        self,
        partition: int,
        number: int,
        sources: np.ndarray,
        own: Callable[[str], np.ndarray],
        far: dict[str, np.ndarray],
        name: str,
    ) -> np.ndarray:
        graph, edges = self._graph, self._graph.edges.partitions[partition]
        if name not in self._ends:
            return edges.block(name, number) if name in edges.columns else np.ones(len(sources))
        end, column = self._ends[name]
        indexes = {SOURCE: sources + graph.layout.start(partition), TARGET: edges.block(TARGET, number)}

        def at(end: str) -> np.ndarray:
            if column is None:
                return indexes[end].astype(np.int64)
            if end == SOURCE:
                return own(name)[sources]
            if id(column) not in self._keys:
                raise InputError(
                    f"the function must always read the same columns, but read {name!r} only later"
                )
            return far[self._keys[id(column)]]

        if graph.directed:
            return at(end)
        values, turned = at(end).copy(), indexes[SOURCE] > indexes[TARGET]
        values[turned] = at(TARGET if end == SOURCE else SOURCE)[turned]
        return values
