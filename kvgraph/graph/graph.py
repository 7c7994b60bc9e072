"""Graph: ids, edge partitions and attributes, in memory or on disk as the budget has it."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterable
from typing import Any, Self, Unpack

import numpy as np

from kvgraph import wiring
from kvgraph.clock import Stopwatch, Times
from kvgraph.compiler.kernels import frozen
from kvgraph.errors import InputError
from kvgraph.graph.build.loading import load
from kvgraph.graph.build.sequences import Batcher
from kvgraph.graph.build.source import Source
from kvgraph.graph.columns import table_reader
from kvgraph.graph.contents import Contents
from kvgraph.graph.lookup import IdLookup
from kvgraph.graph.out_edges import edges_from, out_edges
from kvgraph.graph.saved import open_contents, save_contents
from kvgraph.graph.views import describe, edge_batches, has_parallel_edges
from kvgraph.log import budget_split, counted, log
from kvgraph.machine import peak_resident_bytes
from kvgraph.options import Options, RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.process import BUFFER_POOL

#: A load has a thread for each such part of the budget. Ids are ranked in buckets of a workspace, and every
#: thread spills its own blocks to every bucket. Small workspaces would make too many blocks to list.
_BUDGET_FOR_A_LOADING_THREAD = 128_000_000


class Graph:
    """An immutable graph. Its scratch space lasts until it is closed or collected.

    Vertices have the caller's ids, integers or text, and an index: their rank among the ids.
    """

    #: NetworkX hands its calls on this graph to `kvgraph.nx_backend`.
    __networkx_backend__ = "kvgraph"

    def __init__(
        self, contents: Contents, options: Options, load_stats: dict[str, Any] | None = None
    ) -> None:
        self._contents: Contents | None = contents
        self._multigraph: bool | None = None
        self._ids: np.ndarray | None = None
        #: The options that runs on this graph inherit.
        self.options = options
        #: The time, peak memory and spilled bytes of loading.
        self.load_stats = load_stats or {}

    @classmethod
    @clustered(loads=True)
    def from_edges(
        cls,
        sources: Any,
        targets: Any,
        weights: Any = None,
        directed: bool = True,
        *,
        vertices: Any = None,
        attributes: dict[str, Any] | None = None,
        **options: Unpack[RunOptions],
    ) -> Graph:
        """Make a graph from sequences or arrays with an item for each edge.

        `vertices` adds ids that may have no edge, and `attributes` further columns: numbers, text or times.

        >>> Graph.from_edges([5, -3], [900_000_000_000, 5]).ids.tolist()
        [-3, 5, 900000000000]
        """
        batcher = Batcher()
        edges = batcher.edges(sources, targets, weights, attributes or {})
        source = Source(itertools.chain(edges, batcher.vertices(vertices)), directed)
        return build_graph(source, Options().updated(**options))

    @classmethod
    @clustered(loads=True)
    def from_edge_tuples(
        cls,
        edges: Iterable[Any],
        directed: bool = True,
        *,
        vertices: Any = None,
        **options: Unpack[RunOptions],
    ) -> Graph:
        """Make a graph from an iterable of (source, target), or of (source, target, weight).

        >>> Graph.from_edge_tuples([("a", "b"), ("b", "c")])
        <Graph: directed, 3 vertices, 2 edges>
        """
        batcher = Batcher()
        source = Source(itertools.chain(batcher.tuples(edges), batcher.vertices(vertices)), directed)
        return build_graph(source, Options().updated(**options))

    @property
    def contents(self) -> Contents:
        """The partitions themselves, for the engine and the operators."""
        if self._contents is None:
            raise InputError("the graph is closed")
        return self._contents

    @property
    def num_vertices(self) -> int:
        return self.contents.partitioning.num_vertices

    @property
    def num_edges(self) -> int:
        """Loops and parallel edges count. An undirected edge counts once."""
        return self.contents.num_edges

    @property
    def directed(self) -> bool:
        return self.contents.directed

    def is_directed(self) -> bool:
        """`directed`, by the name that NetworkX asks for."""
        return self.directed

    def is_multigraph(self) -> bool:
        """Whether any edges are parallel. The first call reads them all."""
        if self._multigraph is None:
            with self.context() as ctx:
                self._multigraph = has_parallel_edges(self.contents, ctx)
        return self._multigraph

    @property
    def details(self) -> dict[str, Any]:
        """How the input was read."""
        return self.contents.details

    @property
    def id_type(self) -> Any:
        """The Arrow type of the ids."""
        return self.contents.ids.arrow_type

    @property
    def ids(self) -> np.ndarray:
        """All ids, ascending, in a read-only array that is kept, outside the budget. For one, use `id_at`."""
        if self._ids is None:
            self._ids = frozen(self.contents.ids.to_numpy())
        return self._ids

    @property
    def edge_attributes(self) -> list[str]:
        return list(self.contents.edges.attributes)

    @property
    def vertex_attributes(self) -> list[str]:
        return list(self.contents.attributes)

    def __contains__(self, vertex: object) -> bool:
        return self._lookup().find(vertex) >= 0

    def index_of(self, vertex: int | str) -> int:
        """Return the index of the vertex with this id."""
        return self._lookup().index_of(vertex)

    def indexes_of(self, ids: Any, *, skip_unknown: bool = False) -> np.ndarray:
        """Return the index of each id. `skip_unknown` leaves out unknown ones, with a warning."""
        return self._lookup().indexes_of(ids, skip_unknown)

    def id_at(self, index: int) -> Any:
        """Return the id of the vertex with this index."""
        return self._lookup().id_at(index, self.num_vertices)

    def neighbors(self, vertex: int | str) -> list[Any]:
        """Return the id at the far end of each of a vertex's out-edges, in the edges' order.

        >>> Graph.from_edge_tuples([("a", "c"), ("a", "b"), ("b", "c")]).neighbors("a")
        ['c', 'b']
        """
        lookup = self._lookup()
        targets = out_edges(self.contents, self.options.scratch).targets(lookup.index_of(vertex))
        return lookup.pages.items(targets.astype(np.int64))

    def edges(
        self,
        *,
        both_ways: bool = False,
        indexes: bool = False,
        sources: Any = None,
        skip_unknown: bool = False,
    ) -> Any:
        """Stream the edges as an Arrow reader, ascending by source: source, target, attributes.

        An undirected edge comes once, from its smaller end, unless `both_ways` is set.

        With `sources` it has the out-edges of those ids alone, in the order asked. In an undirected graph
        those are all their edges. `skip_unknown` leaves out the ids that the graph lacks, with a warning.
        """
        if sources is None:
            return edge_batches(self.contents, self.context, both_ways, indexes)
        lookup = self._lookup()
        edges = out_edges(self.contents, self.options.scratch)
        vertices = lookup.indexes_of(sources, skip_unknown)
        return edges_from(self.contents, edges, None if indexes else lookup.pages, vertices)

    def _lookup(self) -> IdLookup:
        contents = self.contents
        return IdLookup(contents.ids, contents.partitioning.bits, self.options.scratch)

    def vertices(self, *, ids: Any = None, skip_unknown: bool = False) -> Any:
        """Stream the vertices as an Arrow reader: id, attributes. They ascend, or are `ids` in order."""
        columns = {"id": self.contents.ids, **self.contents.attributes}
        if ids is None:
            return table_reader(columns)
        return self._lookup().rows(columns, ids, skip_unknown)

    def describe(self) -> dict[str, Any]:
        """Return counts of vertices, edges and loops, and the spread of the degrees. It reads all edges."""
        with self.context() as ctx:
            return describe(self.contents, ctx)

    def plot(
        self, path: str | os.PathLike[str] | None = None, *, layout: str = "spring", labels: bool = True
    ) -> Any:
        """Return a Matplotlib figure of a graph of up to 500 vertices, and write it to any `path`.

        `layout` names one of NetworkX's, such as "circular" or "kamada_kawai". `labels` shows the ids.
        """
        return wiring.plot_graph(self, path, layout, labels)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one file that `kg.read` opens at once. Only a saved graph is ever overwritten."""
        with self.context() as ctx:
            save_contents(self.contents, ctx, path)

    def context(self, **options: Unpack[RunOptions]) -> ExecutionContext:
        """Return a context for work on this graph, under its own options and then these."""
        merged = self.options.updated(**options)
        ctx = ExecutionContext(merged, self.contents.pinned_bytes if merged.store == "memory" else 0)
        ctx.expect_blocks(self.contents.block_bytes)
        return ctx

    def close(self) -> None:
        """Free the graph's memory and scratch space, but for what its results and derived graphs share."""
        self._contents = None
        self._ids = None
        BUFFER_POOL.sweep()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if self._contents is None:
            return "<Graph: closed>"
        direction = "directed" if self.directed else "undirected"
        return f"<Graph: {direction}, {self.num_vertices:,} vertices, {self.num_edges:,} edges>"


def build_graph(source: Source, options: Options) -> Graph:
    """Load a source."""
    log(budget_split(options))
    watch = Stopwatch()
    spilled = BUFFER_POOL.traffic.spilled_bytes
    threads = min(options.threads, max(options.memory // _BUDGET_FOR_A_LOADING_THREAD, 2))
    with ExecutionContext(options.updated(threads=threads)) as ctx:
        contents = load(ctx, source)
    spilled = BUFFER_POOL.traffic.spilled_bytes - spilled + ctx.budget.traffic.spilled_bytes
    return loaded_graph(contents, options, watch.read(), spilled)


def open_graph(path: str | os.PathLike[str], options: Options) -> Graph:
    """Open a saved graph."""
    log(budget_split(options))
    log(f"opening the saved graph {path}")
    watch = Stopwatch()
    with ExecutionContext(options) as ctx:
        return loaded_graph(open_contents(path, ctx), options, watch.read(), 0)


def loaded_graph(contents: Contents, options: Options, times: Times, spilled: int) -> Graph:
    """Return a graph with the statistics of its load, and log them."""
    stats = {**times._asdict(), "peak_memory": peak_resident_bytes(), "spilled_bytes": spilled}
    graph = Graph(contents, options, stats)
    if contents.details:
        log("read as " + ", ".join(f"{name}={value!r}" for name, value in contents.details.items()))
    ids = "text" if contents.has_text_ids else "integer"
    partitions = contents.partitioning.partitions
    size = repr(graph).removeprefix("<Graph: ").removesuffix(">")
    log(f"loaded in {times}: {size}, {ids} ids, {counted(partitions, 'partition')}")
    return graph
