"""The rows that vertices emit: their declaration, their way through a store, and the table that they become.

They are stored under the index of the vertex that emitted them, so they come out by vertex, then as emitted.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow
from kvgraph.arrays.cutting import BLOCK_BYTES, cuts
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.time_dtypes import with_time_words
from kvgraph.errors import InputError, ProgramError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import for_all, write_column
from kvgraph.graph.gather import gather
from kvgraph.graph.nulls import times_column
from kvgraph.graph.partitioning import MAX_BITS
from kvgraph.graph.table import Table
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.context import COPIES, ExecutionContext
from kvgraph.storage.workspace import Use
from kvgraph.stores.shuffle.store import ShuffleStore

UNDECLARED = 'a program that emits must declare its rows, as in @kg.program(emits=[("a", "int64")])'
_INDEX = ItemType.parse(np.int32)
_USAGE = 'emits= takes a list of names with types, such as [("a", "vertex"), ("score", "float64")]'


class BadRow(NamedTuple):
    position: int
    #: What is wrong, to follow the name of whoever emitted the row.
    words: str


@dataclass(frozen=True)
class RowType:
    """What `emits=` declares: a record, and the names of its fields that hold vertices' indexes."""

    kind: ItemType
    vertices: tuple[str, ...]

    @classmethod
    def parse(cls, spec: Any) -> RowType:
        """Read a list of fields as NumPy does, with "vertex" as one more type."""
        if isinstance(spec, np.dtype):
            spec = spec.descr
        if not (isinstance(spec, list) and spec and all(map(_is_field, spec))):
            raise InputError(f"{_USAGE}, not {spec!r}")
        fields = []
        vertices = []
        for name, *declared in with_time_words(spec):
            # A vector is declared as (name, type, length) or as (name, (type, length)).
            is_pair = len(declared) == 1 and isinstance(declared[0], tuple) and declared[0]
            base, *shape = declared[0] if is_pair else declared
            if isinstance(base, str) and base == "vertex":
                vertices.append(name)
                declared = [np.int32, *shape]
            fields.append((name, *declared))
        try:
            dtype = np.dtype(fields)
        except (TypeError, ValueError) as error:
            raise InputError(f"{_USAGE}, not {spec!r}: {error}") from None
        for name in dtype.names or ():
            if dtype[name].base.kind not in "biufmM" or dtype[name].ndim > 1 or not dtype[name].itemsize:
                raise InputError(
                    f'the emitted field {name!r} must be a number, a time, a "vertex", or a vector of those'
                )
        return cls(ItemType.parse(dtype), tuple(vertices))

    def first_fault(self, rows: np.ndarray, indexes: int) -> BadRow | None:
        """Return a row whose "vertex" field is neither -1 nor below `indexes`, if there is one."""
        if not len(rows):
            return None
        for name in self.vertices:
            field = rows[name]
            if field.min() < -1 or field.max() >= indexes:
                place = tuple(np.argwhere((field < -1) | (field >= indexes))[0])
                words = (
                    f"emitted {field[place]} as {name!r}, which takes a vertex's index from 0 to "
                    f"{indexes - 1}, not an id"
                )
                return BadRow(place[0], words)
        return None


class Emitter:
    """A run's store of emitted rows, and the sink that checks them on their way in."""

    def __init__(self, ctx: ExecutionContext, declared: RowType, graph: Callable[[], Contents]) -> None:
        """`graph` gives the run's graph as it is now."""
        self.declared = declared
        self._ctx = ctx
        self._graph = graph
        self.store = ShuffleStore(ctx.budget, declared.kind)
        ctx.at_exit(self.store.close)

    def buffers(self, one_at_a_time: bool) -> SendBuffers:
        """Return a thread's send buffers, one for each partition. They may fill `one_at_a_time`."""
        reservation = self._ctx.budget.reserve(Use.LOG)
        partitions = self._graph().partitioning.partitions
        at_most = 1 << MAX_BITS if one_at_a_time else 0
        return SendBuffers(self, self.declared.kind, partitions, reservation, at_most=at_most)

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        graph = self._graph()
        fault = self.declared.first_fault(messages, graph.partitioning.num_vertices)
        if fault:
            vertex = graph.id_at(graph.partitioning.start(partition) + int(vertex_ids[fault.position]))
            raise ProgramError(f"vertex {vertex!r} {fault.words}")
        self.store.add(partition, vertex_ids, messages, copy=copy)

    def finish(self) -> EmittedRows:
        """Take the rows out of the store, in their order."""

        def drained(partition: int) -> Iterator[np.ndarray]:
            yield from (batch.messages for batch in self.store.read_batches(partition, whole=False))
            self.store.clear(partition)

        with self.store:
            return EmittedRows(self._ctx, self._graph(), self.declared, drained)


class EmittedRows:
    """Emitted rows with indexes in their "vertex" fields. As a step's input, it gives batches of them."""

    def __init__(
        self,
        ctx: ExecutionContext,
        graph: Contents,
        declared: RowType,
        rows_of: Callable[[int], Iterable[np.ndarray]],
    ) -> None:
        self._ctx = ctx
        self._graph = graph
        self._declared = declared
        self._rows = self._column(declared.kind, rows_of)

    def __call__(self, partition: int) -> Iterator[np.ndarray]:
        return self._rows.chunks(partition)

    def table(self) -> Table:
        """Return the rows with ids in place of the indexes."""
        columns = {name: self._field(name) for name in self._declared.kind.dtype.names or ()}
        counts = {partition: self._rows.bounds(partition)[-1] for partition in self._rows.blocks}
        return Table(columns, sum(for_all(self._ctx, counts)))

    def _column(self, kind: Any, pieces_of: Callable[[int], Iterable[Any]]) -> VertexColumn:
        return write_column(self._ctx, self._graph.partitioning, kind, pieces_of)

    def _field(self, name: str) -> VertexColumn:
        """Return the table's column for a field. A vertex becomes its id, and a vector of them a list."""
        dtype = self._declared.kind.dtype[name]
        is_vector = bool(dtype.shape)

        def items(partition: int) -> Iterator[np.ndarray]:
            return (np.ascontiguousarray(rows[name]) for rows in self(partition))

        def indexes(partition: int) -> Iterator[np.ndarray]:
            for own in items(partition):
                yield own[own >= 0] if is_vector else own

        if name not in self._declared.vertices:
            kind = self._declared.kind.field_type(name)
            column = self._column(kind, items)
            return times_column(self._ctx, column) if kind.timeline else column
        graph = self._graph
        ids = gather(self._ctx, graph.partitioning, graph.ids, self._column(_INDEX, indexes), arrow=True)
        if not is_vector:
            return ids
        if graph.has_text_ids or dtype.itemsize > BLOCK_BYTES // 2:  # then one list may outgrow a block
            self._make_room_for_lists(name, ids, items)
        return self._column(pa.list_(ids.arrow_type), lambda p: _lists(ids, p, items(p)))

    def _make_room_for_lists(
        self, name: str, ids: VertexColumn, vectors_of: Callable[[int], Iterable[np.ndarray]]
    ) -> None:
        """Let fewer threads work if a list of ids is larger than a block, or raise if one cannot fit."""
        largest = 0
        for partition in ids.blocks:
            for _, sizes in _list_bounds(ids, partition, vectors_of(partition)):
                largest = max(largest, int(sizes.max(initial=0)))
        if largest > BLOCK_BYTES:
            self._ctx.options.require(largest * COPIES, f"making the longest list of ids in {name!r}")
            self._ctx.expect_blocks(largest)


def _is_field(field: Any) -> bool:
    return isinstance(field, tuple) and len(field) > 1 and isinstance(field[0], str) and field[0] != ""


def _lists(ids: VertexColumn, partition: int, vectors: Iterable[np.ndarray]) -> Iterator[Any]:
    """Yield a list of the next ids for each vector."""
    for starts, sizes in _list_bounds(ids, partition, vectors):
        for rows in cuts(sizes):
            first, stop = int(starts[rows.start]), int(starts[rows.stop])
            items = ids.arrow(partition, slice(first, stop)) if first < stop else pa.nulls(0, ids.arrow_type)
            offsets = (starts[rows.start : rows.stop + 1] - first).astype(np.int32)
            yield pa.ListArray.from_arrays(to_arrow(offsets), items)


def _list_bounds(
    ids: VertexColumn, partition: int, vectors: Iterable[np.ndarray]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield where the lists start and end among the ids, and about how many bytes each has.

    A list has an id for each item of its vector that is an index.
    """
    starts = np.zeros(1, np.int64)
    bounds = ids.bounds(partition)
    bytes_before = np.cumsum([0, *(block.nbytes for block in ids.blocks[partition])])
    for indexes in vectors:
        starts = np.cumsum(np.append(starts[-1], np.count_nonzero(indexes >= 0, axis=1)))
        yield starts, np.diff(np.interp(starts, bounds, bytes_before))
