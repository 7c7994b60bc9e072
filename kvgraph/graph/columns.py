"""Vertex columns: an item for every vertex, stored by partition: ids, attributes, a run's values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, deserialize, packed, serialize, to_arrow, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES, Items, copied, in_blocks, joined
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.errors import InputError
from kvgraph.storage.allocator import Block, BlockAllocator


@dataclass
class VertexColumn:
    """Each partition's items, in one or more blocks.

    `kind` is an `ItemType`, for what programs compute with, or an Arrow type, for text and for
    whatever has nulls. A partition of wide items need not fit in memory: read it a chunk at a time, or
    by the `rows` that `spans` gives.
    """

    kind: Any
    blocks: dict[int, list[Block]]
    #: If some integers or booleans are null: its name, and the Arrow type with floats that NumPy gets it in.
    read_as: Any = field(default=None, compare=False)
    #: If so, NumPy gets its items only with a `fill`.
    has_null_booleans: bool = field(default=False, compare=False)
    #: Where `find_nulls` has found nulls in each block, so that it reads a block only once.
    null_paths: WeakKeyDictionary[Block, Any] = field(default_factory=WeakKeyDictionary, compare=False)
    #: What `pages_of` has made for these blocks. Whoever changes them after that must drop it.
    pages: Any = field(default=None, init=False, repr=False, compare=False)

    def put(self, allocator: BlockAllocator, partition: int, items: Any) -> None:
        """Set a partition's items: a column or an Arrow array, to match `kind`."""
        if type(items) is np.ndarray and items.nbytes <= BLOCK_BYTES:  # there is nothing to cut
            self.blocks[partition] = [allocator.put(*self._arrays(items))]
            self.pages = None
        else:
            self.write(allocator, partition, [items])

    def write(
        self, allocator: BlockAllocator, partition: int, pieces: Iterable[Items], limit: int = BLOCK_BYTES
    ) -> None:
        """`put`, for items that come in pieces. They are stored in blocks of up to `limit` bytes."""
        self.blocks[partition] = [allocator.put(*self._arrays(items)) for items in in_blocks(pieces, limit)]
        self.pages = None

    def _arrays(self, items: Items) -> tuple[np.ndarray, ...]:
        if self.is_plain:
            return self.kind.flatten(items)
        # The shape of an empty array tells the number of items, without reading the block.
        return serialize(pa.table([items], [""])), np.empty((len(items), 0), np.uint8)

    def items_in(self, block: Block) -> Items:
        """Return the items of one of its blocks, as they are stored. Do not change them."""
        if self.is_plain:
            return self.kind.unflatten(block.get())
        column = deserialize(block.get()[0]).column(0)
        return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks(ARROW_MEMORY)

    def _length(self, block: Block) -> int:
        if self.is_plain:
            return (
                block.length() - 1 if self.kind.varying else block.length()
            )  # offsets are one more than their items
        if len(block.layout) > 1:
            return block.length(1)  # the empty array that tells the number of items
        return len(self.items_in(block))

    @property
    def is_plain(self) -> bool:
        return isinstance(self.kind, ItemType)

    @property
    def holds_objects(self) -> bool:
        return self.is_plain and self.kind.packed

    @property
    def block_bytes(self) -> int:
        """The size of its largest block."""
        return max((block.nbytes for blocks in self.blocks.values() for block in blocks), default=0)

    def nbytes(self, partition: int) -> int:
        return sum(block.nbytes for block in self.blocks[partition])

    def bounds(self, partition: int) -> list[int]:
        """Return the row at which each of a partition's blocks starts, and then the number of rows."""
        return list(itertools.accumulate(map(self._length, self.blocks[partition]), initial=0))

    def chunks(self, partition: int, rows: slice | None = None) -> Iterator[Any]:
        """Yield a partition's items, or some `rows` of them, as they are stored. Do not change them."""
        if rows is None:
            yield from map(self.items_in, self.blocks[partition])
            return
        bounds = self.bounds(partition)
        for block, start, stop in zip(self.blocks[partition], bounds, bounds[1:], strict=False):
            if rows.start <= start and stop <= rows.stop:
                yield self.items_in(block)
            elif start < rows.stop and rows.start < stop:
                yield copied(self.items_in(block)[max(rows.start - start, 0) : rows.stop - start])

    def placed_chunks(self, partition: int) -> Iterator[tuple[slice, Any]]:
        """Yield each block's items, after the slice of the partition's rows that they are."""
        stop = 0
        for chunk in self.chunks(partition):
            start = stop
            stop += len(chunk)
            yield slice(start, stop), chunk

    def get(self, partition: int, fill: Any = None, rows: slice | None = None) -> Column:
        """Return a partition's items for NumPy, with `fill` for nulls. Do not change them."""
        return concatenate([self.as_numpy(chunk, fill) for chunk in self.chunks(partition, rows)])

    def as_numpy(self, chunk: Any, fill: Any = None) -> Column:
        if self.is_plain:
            return chunk
        if self.read_as is None or fill is not None:
            return to_numpy(chunk, fill)
        if self.has_null_booleans and len(chunk):
            raise InputError(
                f"{self.read_as.name!r} has nulls among its booleans, and a null is neither true nor false. "
                f"{_fill_advice(self.read_as.name, False)} If a program adds vertices, whose attributes are "
                "null, make it a number instead."
            )
        try:
            return to_numpy(chunk.cast(self.read_as.type, memory_pool=ARROW_MEMORY))
        except pa.ArrowInvalid as error:
            raise InputError(
                f"{self.read_as.name!r} has nulls, so it reads as float64 with NaN, which would lose digits "
                f"({error}). {_fill_advice(self.read_as.name, 0)}"
            ) from error

    def item(self, partition: int, local: int) -> Any:
        """Return one vertex's item as a Python value."""
        return self.arrow(partition, slice(local, local + 1))[0].as_py()

    def only(self, *partitions: int) -> VertexColumn:
        """Return the same column, with these partitions alone."""
        return replace(self, blocks={partition: self.blocks[partition] for partition in partitions})

    def arrow(self, partition: int, rows: slice | None = None) -> Any:
        """Return a partition's items as one Arrow array."""
        return joined([self.as_arrow(chunk) for chunk in self.chunks(partition, rows)])

    def arrow_chunks(self, partition: int) -> Iterator[Any]:
        return map(self.as_arrow, self.chunks(partition))

    def as_arrow(self, chunk: Any) -> Any:
        if self.holds_objects:
            return pa.array(list(chunk), self.arrow_type, memory_pool=ARROW_MEMORY)
        return to_arrow(chunk) if self.is_plain else chunk

    @cached_property
    def arrow_type(self) -> Any:
        """The type in Arrow. For objects it takes a pass over them to find it."""
        if not self.is_plain:
            return self.kind
        if not self.kind.packed:
            return to_arrow(self.kind.zeros(0)).type
        schema = pa.schema([("", pa.null())])
        try:
            for chunk in (chunk for partition in self.blocks for chunk in self.chunks(partition)):
                found = pa.schema([("", pa.array(list(chunk), memory_pool=ARROW_MEMORY).type)])
                schema = pa.unify_schemas([schema, found], promote_options="permissive")
        except (pa.ArrowException, OverflowError) as error:
            raise InputError(f"these objects do not make an Arrow column ({error}): use to_dict()") from error
        return schema.field(0).type

    def to_numpy(self) -> np.ndarray:
        """Return the whole column as a new array: of objects, if the items vary in length."""
        parts = [self.get(partition) for partition in sorted(self.blocks)]
        if self.is_plain and self.kind.varying:
            return self.as_objects(parts)
        empty = self.kind.zeros(0) if self.is_plain else self.as_numpy(pa.nulls(0, self.kind))
        return np.concatenate(parts or [empty])

    def as_objects(self, parts: list[Column]) -> np.ndarray:
        """Return lists or packed objects as a new array of Python objects."""
        items = (item if self.kind.packed else item.copy() for part in parts for item in part)
        return np.fromiter(items, object, sum(map(len, parts)))

    def all_blocks(self) -> Iterator[Block]:
        return (block for partition in sorted(self.blocks) for block in self.blocks[partition])


def _fill_advice(name: str, fill: Any) -> str:
    call = f"kg.map_vertices(graph, {{{name!r}: lambda v: v.attribute({name!r}, fill={fill})}})"
    return f"Fill in the nulls first, with {call}; a result needs kg.join before that."


def items(column: VertexColumn, partition: int, rows: slice | None = None) -> np.ndarray:
    """Return a partition's items as one array: of objects, if they are text or vary in length."""
    found = column.get(partition, rows=rows)
    return column.as_objects([found]) if column.is_plain and column.kind.varying else np.asarray(found)


def no_items(column: VertexColumn) -> np.ndarray:
    """Return an empty array of what `items` gives."""
    return column.only().to_numpy()


def row_type(array: np.ndarray) -> np.dtype[Any]:
    """Return the dtype of an array's rows."""
    return np.dtype((array.dtype, array.shape[1:]))


def row_width(columns: Iterable[VertexColumn]) -> int:
    """Return the bytes of a row of these columns in NumPy. An object counts as its pointer."""
    return sum(row_type(no_items(column)).itemsize for column in columns)


def record_type(columns: dict[str, VertexColumn]) -> np.dtype[Any]:
    """Return the dtype of what `records` gives."""
    return np.dtype([(name, row_type(no_items(column))) for name, column in columns.items()])


def records(columns: dict[str, VertexColumn], partition: int) -> np.ndarray:
    """Return a partition's items of some columns side by side."""
    return packed({name: items(column, partition) for name, column in columns.items()})


def spans(columns: Iterable[VertexColumn], partition: int, size: int, extra: int = 0) -> list[slice]:
    """Cut a partition's `size` rows into spans of about a block's bytes.

    A row counts with its items in all the columns, and `extra` bytes more.
    """
    columns = list(columns)
    total = size * extra + sum(column.nbytes(partition) for column in columns)
    if total <= BLOCK_BYTES:
        return [slice(0, size)]
    # The bytes before each row, taking the items of one block to be alike.
    bounds = [column.bounds(partition) for column in columns]
    rows = np.unique([0, size, *itertools.chain(*bounds)])
    before = rows * float(extra)
    for column, starts in zip(columns, bounds, strict=True):
        block_bytes = [block.nbytes for block in column.blocks[partition]]
        before += np.interp(rows, starts, np.cumsum([0, *block_bytes]))
    count = -(-total // BLOCK_BYTES)
    ends = np.interp(np.linspace(0, total, count + 1), before, rows)
    cuts = np.unique(ends.round().astype(int)).tolist()
    return [slice(start, stop) for start, stop in itertools.pairwise(cuts)]


def span_bytes(columns: Iterable[VertexColumn]) -> int:
    """Return about the most bytes of these columns read at once: a span, or a block if that is larger."""
    columns = list(columns)
    together = sum(max(map(column.nbytes, column.blocks), default=0) for column in columns)
    return max(min(together, BLOCK_BYTES), *(column.block_bytes for column in columns))


def table_reader(columns: dict[str, VertexColumn]) -> Any:
    """Stream columns side by side as an Arrow reader, a span at a time."""
    schema = pa.schema([(name, column.arrow_type) for name, column in columns.items()])
    first = next(iter(columns.values()))

    def batches() -> Iterator[Any]:
        for partition in sorted(first.blocks):
            size = first.bounds(partition)[-1]
            for rows in spans(columns.values(), partition, size) if size else ():
                arrays = [column.arrow(partition, rows) for column in columns.values()]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())
