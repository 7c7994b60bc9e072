"""The steps of a job between its programs: making columns, moving rows, and deriving graphs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.cancellation import check_cancelled
from kvgraph.engine.initial import InitialValues
from kvgraph.engine.ranges import OFFSET_BYTES, EdgeRange, ranges_of
from kvgraph.engine.runners.part import ReadOnlyEdges, read_only
from kvgraph.engine.times import TimeColumns
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import by_partition, for_all, make_column, with_edges, write_column, write_edges
from kvgraph.graph.edges import EdgeColumns, EdgePartition
from kvgraph.graph.gather import gather, gather_targets
from kvgraph.graph.graph import Graph
from kvgraph.graph.lookup import id_lookup, ids_of
from kvgraph.graph.neighborhoods import neighborhoods
from kvgraph.graph.relabel import induced
from kvgraph.graph.simplify import simplify
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Shuffled, ShuffleWriter, by_destination, shuffle, shuffle_into
from kvgraph.storage.workspace import Use

T = TypeVar("T")
Input = VertexColumn | Graph | Callable[[int], Any]
#: In a column of indexes, no vertex.
NO_VERTEX = -1


class Dataflow:
    """The steps on one set of vertices, and the base of `Job`. All workers must take them in one order.

    A step calls its `function` for each partition, on threads, with that partition's share of each input:
    a column's items, a graph's edges, or what the methods that return an input describe.
    """

    def __init__(self, graph: Graph, ctx: ExecutionContext) -> None:
        self.graph = graph
        self.ctx = ctx
        self._partitioning = graph.contents.partitioning

    @property
    def partitions(self) -> int:
        """How many partitions the vertices have. That depends on the graph alone."""
        return self._partitioning.partitions

    def indexes(self, partition: int) -> np.ndarray:
        """As the input `job.indexes`, give a step the indexes of the partition's vertices."""
        return np.arange(self._partitioning.size(partition)) + self._partitioning.start(partition)

    def column(self, dtype: Any, given: Any, default: Any = None) -> VertexColumn:
        """Return a column of anything that `kg.run` takes as `initial`, with its `default`."""
        values = InitialValues(self.ctx, self.graph.contents, ItemType.parse(dtype), given, default)
        return self.map(dtype, lambda items: items, lambda p: values(p, 0, self._partitioning.size(p)))

    def map(self, dtype: Any, function: Callable[..., Any], *inputs: Input) -> VertexColumn:
        """Return a column of what `function` returns: an array with an item for each vertex.

        For a column of a result, `dtype` may be an Arrow type. `function` then returns Arrow arrays.
        """

        def items_of(partition: int) -> Any:
            items = call(partition)
            size = self._partitioning.size(partition)
            if len(items) != size:
                raise InputError(f"map got {len(items)} items for a partition of {size} vertices")
            return items

        with self._step(function, inputs) as call:
            if isinstance(dtype, pa.DataType):
                return self._arrow_column(dtype, items_of)
            kind = ItemType.parse(dtype)
            return make_column(self.ctx, self._partitioning, kind, lambda p: kind.column(items_of(p)).copy())

    def _arrow_column(self, kind: Any, items_of: Callable[[int], Any]) -> VertexColumn:
        def checked(partition: int) -> list[Any]:
            items = items_of(partition)
            if not isinstance(items, pa.Array) or items.type != kind:
                raise InputError(f"map needs an Arrow array of {kind} for each partition")
            return [items]

        return write_column(self.ctx, self._partitioning, kind, checked)

    def collect(self, function: Callable[..., T], *inputs: Input) -> list[T]:
        """Return what `function` returns for each partition, in order and on every worker: for totals."""
        with self._step(function, inputs) as call:
            return for_all(self.ctx, by_partition(self.ctx, self._partitioning, call))

    def map_ranges(
        self, dtype: Any, function: Callable[..., Any], *inputs: VertexColumn | Graph
    ) -> VertexColumn:
        """`map`, with many neighbouring partitions at a call. A graph gives them as a `kg.EdgeRange`.

        Where the ranges are cut depends on the threads and the budget, so no result may depend on it.
        """
        made = VertexColumn(ItemType.parse(dtype), {})
        step = 1 << self._partitioning.bits

        def write(partitions: range, shares: list[Any]) -> None:
            items = made.kind.column(function(*shares))
            size = sum(map(self._partitioning.size, partitions))
            if len(items) != size:
                raise InputError(f"map_ranges got {len(items)} items for a range of {size} vertices")
            for number, partition in enumerate(partitions):
                made.put(self.ctx.allocator, partition, items[number * step : (number + 1) * step].copy())

        self._by_range(write, inputs, made.kind.dtype.itemsize)
        return made

    def collect_ranges(self, function: Callable[..., T], *inputs: VertexColumn | Graph) -> list[T]:
        """`collect`, with an answer for each of the ranges that `map_ranges` describes."""
        return for_all(self.ctx, self._by_range(lambda _, shares: function(*shares), inputs))

    def merge_across_workers(self, array: np.ndarray, merge: np.ufunc) -> None:
        """Replace each worker's flat array with the merge of all workers', taken in order of their ranks."""
        if self.ctx.comm.size == 1:
            return
        step = max(BLOCK_BYTES // self.ctx.comm.size // array.itemsize, 1)
        for start in range(0, len(array), step):
            own = array[start : start + step]
            own[:] = merge.reduce(self.ctx.comm.all_gather(own.copy()))

    def shuffle(
        self,
        dtype: Any,
        function: Callable[..., Iterable[Any]],
        *inputs: Input,
        to: Dataflow | None = None,
        ascending: bool = True,
        whole: bool = False,
    ) -> Input:
        """Send the (indexes, rows) that `function` yields to those vertices. Return an input for one step.

        It gives batches of (local indexes, rows). A vertex's rows are in the order of sending. The indexes
        are `ascending` unless that is waived, which saves a sort. `whole` keeps each vertex's rows in one
        batch. With `to`, the vertices are its.
        """

        def numbered(*shares: Any) -> Iterator[tuple[int, np.ndarray, Any]]:
            for indexes, rows in function(*shares):
                yield 0, indexes, rows

        (sent,) = self.shuffles([dtype], numbered, *inputs, to=to)
        return replace(sent, ascending=ascending or whole, whole=whole)

    def shuffles(
        self,
        dtypes: Sequence[Any],
        function: Callable[..., Iterable[Any]],
        *inputs: Input,
        to: Dataflow | None = None,
    ) -> list[Received]:
        """Do a `shuffle` for each dtype in one step. `function` yields (which shuffle, indexes, rows)."""
        homes = (to or self)._partitioning

        def send(partition: int, *writers: ShuffleWriter) -> None:
            for number, indexes, rows in call(partition):
                if len(indexes) and indexes.max() >= homes.num_vertices:
                    raise InputError(f"cannot shuffle to {indexes.max()}: no vertex has that index")
                writers[number].send(indexes, rows)

        with self._step(function, inputs) as call:
            outputs = [Shuffled(self.ctx, homes, dtype) for dtype in dtypes]
            shuffle_into(self.ctx, outputs, send, self._partitioning.owned_by(self.ctx.comm.rank))
        return [Received(sent, ascending=True) for sent in outputs]

    def count_rows(self, sent: Received) -> int:
        """Return how many rows a shuffle has for all workers, before they are read."""
        store = sent.rows.store
        return sum(self.ctx.comm.all_gather(sum(map(store.count, store.partitions()))))

    def sort(self, dtype: Any, function: Callable[..., Iterable[Any]], *inputs: Input) -> Received:
        """Send the (indexes, keys, rows) that `function` yields to those vertices' partitions.

        Return an input for one step, which gives batches of (keys, rows): by ascending key, an int64, and
        then in the order of sending.
        """

        def send(partition: int, out: ShuffleWriter) -> None:
            for indexes, keys, rows in call(partition):
                if len(indexes) and not 0 <= indexes.min() <= indexes.max() < self.graph.num_vertices:
                    raise InputError(f"an index must be from 0 to {self.graph.num_vertices - 1}")
                for home, which in by_destination(indexes >> self._partitioning.bits):
                    out.add(home, keys[which], rows[which], copy=False)

        with self._step(function, inputs) as call:
            return Received(shuffle(self.ctx, self._partitioning, dtype, send), ascending=True)

    def group_by(
        self,
        keys: VertexColumn,
        values: VertexColumn,
        merge: np.ufunc = np.add,
        initial: Any = 0,
        *,
        to: Dataflow | None = None,
    ) -> VertexColumn:
        """Return for each vertex `initial`, merged in order with the values whose key is its index.

        With `to`, the keys name its vertices, and the column is theirs.
        """

        def send(key: np.ndarray, own: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
            if key.min() >= 0:
                return [(key, own)]
            has_key = key >= 0
            return [(key[has_key], own[has_key])]

        def fold(own: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
            merged = np.full(len(own), initial, values.kind.dtype)
            for local, rows in batches:
                merge.at(merged, local, rows)
            return merged

        to = to or self
        grouped = self.shuffle(values.kind, send, keys, values, to=to, ascending=False)
        return to.map(values.kind, fold, to.indexes, grouped)

    def gather(self, column: VertexColumn, indexes: VertexColumn) -> VertexColumn:
        """Return for each vertex the column's item at the index that it names; zeros for NO_VERTEX."""
        return gather(self.ctx, self._partitioning, column, indexes)

    def gather_targets(self, graph: Graph, column: VertexColumn) -> Input:
        """Return an input for one step, which gives the targets' items for each of `edges.batches()`."""
        return gather_targets(self.ctx, graph.contents, column)

    def neighborhoods(
        self, graph: Graph, column: VertexColumn, wanted: VertexColumn | None = None, extra: int = 0
    ) -> Input:
        """Return an input for one step, which gives batches of whole vertices' edges, as `kg.Neighborhoods`.

        They have the column's items at the targets, and cost only as much as the `wanted` vertices' edges.
        One vertex's must fit in the budget, with the `extra` bytes that the step takes for each.
        """
        return neighborhoods(self.ctx, graph.contents, column, wanted, extra)

    def ids_at(self, indexes: VertexColumn) -> VertexColumn:
        """Return for each vertex the id at the index that it names; null for NO_VERTEX."""
        ids = self.graph.contents.ids
        nullable = not ids.is_plain or any(self.ctx.comm.all_gather(_has_negatives(indexes)))
        return gather(self.ctx, self._partitioning, ids, indexes, arrow=nullable)

    def id_at(self, index: int) -> int | str:
        """Return the id of one vertex, on every worker."""
        return self.ids_of(np.array([index]))[0]

    def ids_of(self, indexes: np.ndarray) -> list[Any]:
        """Return the ids at some indexes, on every worker."""
        return ids_of(self.ctx, self.graph.contents, indexes)

    def indexes_of(self, ids: Sequence[Any], skip_unknown: bool = False) -> np.ndarray:
        """Return the index of each id, on every worker.

        An unknown id is an error. `skip_unknown` leaves those out with a warning, unless no id is known.
        """
        return id_lookup(self.ctx, self.graph.contents).indexes_of(ids, skip_unknown, needs_one=True)

    def has_ids(self, ids: Sequence[Any]) -> np.ndarray:
        """Return whether the graph has each id, on every worker."""
        return id_lookup(self.ctx, self.graph.contents).find_all(list(ids)) >= 0

    def simplify(self, graph: Graph, *, directed: bool = False, mutual: bool = False) -> Graph:
        """Return the graph without loops, repeated edges and attributes, and undirected unless `directed`.

        `mutual` adds the edge attribute "mutual", which is 1 where the graph had edges both ways.
        """
        return Graph(simplify(self.ctx, graph.contents, directed=directed, mutual=mutual), graph.options)

    def reversed(self) -> Graph:
        """Return the graph with its edges turned around. They are sorted once, and the graph keeps them."""
        contents = self.graph.contents
        return Graph(replace(contents, edges=contents.in_edges(self.ctx)), self.graph.options)

    def subgraph(self, vertices: VertexColumn) -> Graph:
        """Return the graph of the vertices that a column of booleans marks, and the edges between them."""
        return Graph(induced(self.ctx, self.graph.contents, vertices), self.graph.options)

    def with_edges(
        self,
        function: Callable[..., Iterable[tuple[np.ndarray, EdgeColumns]]],
        *inputs: Input,
        attributes: Mapping[str, Any] = {},
        directed: bool = True,
    ) -> Graph:
        """Return a graph of the job's vertices, without attributes, and the edges that `function` yields.

        Those come as `edges.batches()` gives them: ascending local sources, and a dict of "target" and the
        `attributes`, which maps names to dtypes. An undirected edge must come from both of its ends.
        """
        dtypes = {name: np.dtype(dtype) for name, dtype in attributes.items()}
        kinds = {name: ItemType(dtype) for name, dtype in (dtypes | {"target": np.dtype(np.int32)}).items()}
        partitioning = self._partitioning.for_edges_with(dtypes.values())

        def checked(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
            last = 0
            for sources, given in call(partition):
                if not len(sources):
                    continue
                columns = {name: kind.column(given[name]) for name, kind in kinds.items()}
                descends = sources[0] < last or (sources[1:] < sources[:-1]).any()
                last = sources[-1]
                if descends or last >= partitioning.size(partition):
                    raise InputError("with_edges takes local sources in ascending order")
                if any(len(column) != len(sources) for column in columns.values()):
                    raise InputError("with_edges takes a target, and each attribute, for every source")
                if columns["target"].min() < 0 or columns["target"].max() >= partitioning.num_vertices:
                    raise InputError(f"a target must be an index from 0 to {partitioning.num_vertices - 1}")
                yield sources, columns

        def write(partition: int) -> EdgePartition:
            return write_edges(self.ctx, partitioning, partition, dtypes, checked(partition))

        with self._step(function, inputs) as call:
            edges = Adjacency.of(self.ctx, partitioning, dtypes, by_partition(self.ctx, partitioning, write))
        bare = replace(self.graph.contents, attributes={})
        return Graph(with_edges(self.ctx, bare, edges, directed), self.graph.options)

    def allocate(self, count: int, dtype: Any, what: str) -> np.ndarray:
        """In a step, return an array that may be large. If the budget has no room, the error names `what`."""
        return self.ctx.budget.allocate(count, np.dtype(dtype), what)

    @contextmanager
    def workspace(self, wanted: int) -> Iterator[int]:
        """In a step, reserve up to `wanted` bytes for arrays that come and go, and give how many that is."""
        with self.ctx.budget.reserve(Use.STEP) as reservation:
            size = min(wanted, reservation.size)
            reservation.hold(size)
            yield size

    def require(self, size: int, what: str) -> None:
        """Raise a `BudgetError` that names `what`, unless `size` bytes can be in memory at once."""
        self.ctx.options.require(size, what)

    def require_scratch(self, size: int, what: str) -> None:
        """Raise a `StorageError` that names `what`, if the budget and the disk cannot hold `size` bytes."""
        self.ctx.require_scratch(size // self.ctx.comm.size, what)

    @property
    def spare(self) -> int:
        """The bytes that an algorithm may choose to `allocate`, and still leave as much for its rows."""
        return min(self.ctx.comm.all_gather(self.ctx.budget.spare))

    def check_cancelled(self) -> None:
        """In a long step, stop if the user has interrupted the job or another thread has failed."""
        check_cancelled()

    def limit_threads(self, size: int) -> None:
        """From now on, let only as many threads work as have room to allocate `size` bytes each."""
        self.ctx.limit_threads(size)

    @contextmanager
    def _step(self, function: Callable[..., T], inputs: Sequence[Input]) -> Iterator[Callable[[int], T]]:
        """Give a way to call `function` on a partition's shares, and free the shuffled rows afterwards."""
        self._check_graphs(inputs)
        yield lambda partition: function(*(_share(each, partition) for each in inputs))
        for each in inputs:
            if isinstance(each, Received):
                each.rows.store.close()

    def _by_range(
        self, work: Callable[[range, list[Any]], T], inputs: Sequence[Input], made_bytes: int = 0
    ) -> dict[int, T]:
        """Return `work(partitions, shares)` for each range. It makes `made_bytes` for each vertex."""
        self._check_graphs(inputs)
        vertex_bytes = made_bytes
        for each in inputs:
            if isinstance(each, Graph):
                vertex_bytes += OFFSET_BYTES
            elif isinstance(each, VertexColumn):
                vertex_bytes += max(map(each.nbytes, each.blocks), default=0) >> self._partitioning.bits
            else:
                raise InputError("a step over ranges of partitions takes only columns and graphs as inputs")
        ranges = ranges_of(self.ctx, self._partitioning, max(vertex_bytes, 1))

        def share(given: Any, partitions: range) -> Any:
            if isinstance(given, Graph):
                return EdgeRange(self.ctx, given.contents.edges, partitions)
            items = concatenate([given.get(partition) for partition in partitions])
            return read_only(items) if isinstance(items, np.ndarray) else items

        def work_on(first: int) -> T:
            return work(ranges[first], [share(each, ranges[first]) for each in inputs])

        return self.ctx.threads.by_item(list(ranges), work_on)

    def _check_graphs(self, inputs: Sequence[Input]) -> None:
        for each in inputs:
            if isinstance(each, Graph) and each.contents.ids is not self.graph.contents.ids:
                raise InputError("a graph among a step's inputs must share the job's vertices")


def _share(given: Input, partition: int) -> Any:
    """Return what a step's function gets of an input."""
    if isinstance(given, VertexColumn):
        items = given.get(partition)
        return read_only(items) if isinstance(items, np.ndarray) else items
    if isinstance(given, Graph):
        return ReadOnlyEdges(given.contents.edges.partitions[partition], TimeColumns(given.contents))
    return given(partition)


def _has_negatives(column: VertexColumn) -> bool:
    return any(column.get(partition).min() < 0 for partition in column.blocks)


@dataclass
class Received:
    """Shuffled rows, as a step's input."""

    rows: Shuffled
    ascending: bool
    whole: bool = False

    def __call__(self, partition: int) -> Iterator[tuple[np.ndarray, Column]]:
        if self.ascending:
            for local, offsets, items in self.rows.batches(partition, self.whole):
                yield local.repeat(np.diff(offsets)), items
        else:
            yield from self.rows.scan(partition)
        self.rows.store.clear(partition)
