"""Brings the items of vertex columns, in any order, to their vertices.

They are shuffled as rows of bytes. A row of zeros, or an empty one, is a null. Equal values have equal rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import (
    ARROW_MEMORY,
    ragged_to_text,
    text_to_ragged,
    to_arrow,
    to_numpy,
    vector_items,
)
from kvgraph.arrays.cutting import BLOCK_BYTES, PYTHON_BYTES, block_limit, joined, python_items
from kvgraph.arrays.items import Column, ItemType, Piece, concatenate
from kvgraph.arrays.ragged import Packed, Ragged
from kvgraph.arrays.strings import compute
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Partitioner, Shuffled, ShuffleWriter, shuffle_into
from kvgraph.storage.workspace import Use
from kvgraph.stores.shuffle.store import ShuffleStore

_BYTES = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


def place_rows(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    ids: VertexColumn,
    schema: Any,
    tasks: Sequence[int],
    rows_of: Callable[[int], Iterable[tuple[np.ndarray, Any]]],
) -> dict[str, VertexColumn]:
    """Make a column of each field in `schema`. `rows_of(task)` yields indexes with an Arrow table.

    A vertex without a row gets nulls. One with two different rows is an error. Lists of numbers that
    all have one length become vectors.
    """
    if "id" in schema.names:
        raise InputError('a vertex attribute cannot be named "id"')
    kinds = {field.name: field.type for field in schema}

    def columns_of(task: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        for indexes, table in rows_of(task):
            for name in kinds.keys() & table.schema.names:
                yield name, indexes, table[name].cast(kinds[name])

    def clash(name: str, partition: int, local: int) -> None:
        vertex = ids.item(partition, local)
        raise InputError(f"the vertex {vertex!r} is listed twice, with different attributes")

    columns = place_columns(ctx, partitioning, kinds, tasks, columns_of, clash)
    return {name: _as_vectors(ctx, partitioning, column) for name, column in columns.items()}


def _as_vectors(ctx: ExecutionContext, partitioning: Partitioning, column: VertexColumn) -> VertexColumn:
    """Return a column of lists of numbers of one length as vectors, and any other as it is."""
    types = pa.types
    kind = column.kind
    if not (types.is_list(kind) or types.is_large_list(kind)):
        return column
    if not (types.is_integer(kind.value_type) or types.is_floating(kind.value_type)):
        return column
    own: set[int] = set()
    for partition in column.blocks:
        for chunk in column.chunks(partition):
            own.update(compute("list_value_length", chunk).drop_null().unique().to_pylist())
    lengths = set(ctx.comm.concatenate(list(own)))
    if len(lengths) != 1 or 0 in lengths:
        return column
    vectors = VertexColumn(pa.list_(kind.value_type, lengths.pop()), {})

    def convert(partition: int) -> None:
        # A null takes as much room as a vector, so the rows are cut by their new size.
        step = max(BLOCK_BYTES // _width(vectors.kind), 1)
        chunks = column.chunks(partition)
        lists = (chunk.slice(start, step) for chunk in chunks for start in range(0, len(chunk), step))
        vectors.write(ctx.vertex_allocator, partition, (_vectors(some, vectors.kind) for some in lists))

    ctx.expect_blocks(min(_width(vectors.kind) << partitioning.bits, BLOCK_BYTES))
    ctx.threads.each(sorted(column.blocks), convert)
    return vectors


def _vectors(lists: Any, kind: Any) -> Any:
    """Return lists of one length as vectors. Arrow's own cast reads past the end of a null list."""
    valid = to_numpy(lists.is_valid())
    present = pa.FixedSizeListArray.from_arrays(lists.flatten(), type=kind)
    return compute("take", present, to_arrow(np.cumsum(valid) - 1, valid))


def move_columns(
    ctx: ExecutionContext, partitioning: Partitioning, columns: dict[str, VertexColumn], indexes: VertexColumn
) -> dict[str, VertexColumn]:
    """Return the columns with each vertex's item at its new index in `partitioning`. -1 drops a vertex."""

    def columns_of(partition: int) -> Iterator[tuple[str, np.ndarray, Any]]:
        new = indexes.get(partition)
        for name, column in columns.items():
            yield from ((name, new[rows], chunk) for rows, chunk in column.placed_chunks(partition))

    kinds = {name: column.kind for name, column in columns.items()}
    return place_columns(ctx, partitioning, kinds, sorted(indexes.blocks), columns_of, lambda *_: None)


def place_columns(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    kinds: dict[str, Any],
    tasks: Sequence[int],
    columns_of: Callable[[int], Iterable[tuple[str, np.ndarray, Any]]],
    clash: Callable[[str, int, int], None],
) -> dict[str, VertexColumn]:
    """Return columns of these kinds, with the items that `columns_of` yields at their indexes.

    `columns_of(task)` yields a column's name, indexes, and their items. Negative indexes are skipped.
    `clash(name, partition, local)` is told of a vertex with two different items.
    """
    columns = {name: VertexColumn(kind, {}) for name, kind in kinds.items()}
    sizes = dict.fromkeys(tasks, 0)

    def items_of(task: int) -> Iterator[tuple[str, Any, Any]]:
        for name, indexes, items in columns_of(task):
            kept = np.flatnonzero(indexes >= 0)
            if len(kept):
                sizes[task] += items.nbytes
                yield name, items, [(indexes[kept].astype(np.int32), kept)]

    def receive(partition: int) -> None:
        for name, column in columns.items():
            on_clash = partial(clash, name, partition)
            pieces = moved.take(name, partition, partitioning.size(partition), on_clash)
            column.write(ctx.vertex_allocator, partition, pieces, block_limit(len(columns)))

    moved = ShuffledColumns(ctx, partitioning, kinds, tasks, items_of)
    size = sum(ctx.comm.all_gather(sum(sizes.values())))
    ctx.expect_blocks(min(size // max(partitioning.partitions * len(kinds), 1), BLOCK_BYTES))
    ctx.threads.each(partitioning.owned_by(ctx.comm.rank), receive)
    moved.close()
    return columns


class RowCodec:
    """Turns a column's items into messages, and back.

    Arrow's types of fixed width, and records and vectors of them, make rows of fixed width. Text makes a list
    of bytes. Any other Arrow type goes through Python objects. Items of an `ItemType` are messages already.
    """

    def __init__(self, item_type: Any) -> None:
        self.item_type = item_type
        self._plain = isinstance(item_type, ItemType)
        self._width = 0 if self._plain else _width(item_type)
        if self._plain:
            self.kind = item_type
        elif self._width:
            self.kind = ItemType(np.dtype((np.uint8, (self._width,))))
        else:
            self.kind = ItemType.parse("uint8[]" if item_type in _BYTES else object)

    def encode(self, array: Any) -> Column:
        if self._plain:
            return array
        array = array.combine_chunks(ARROW_MEMORY) if isinstance(array, pa.ChunkedArray) else array
        if self._width:
            return _fixed_rows(array)
        if self.kind.packed:
            return Packed.of(python_items(array))
        valid = to_numpy(array.is_valid())
        text = self.kind.zeros(0)
        if len(array):
            text = text_to_ragged(array.cast(pa.large_binary(), memory_pool=ARROW_MEMORY))
        if array.null_count:  # Arrow allows bytes under a null
            text = text.without_last(np.diff(text.offsets) * ~valid)[0]
        # A closing byte tells an empty text from a null.
        return text.followed_by(Ragged.from_lengths(valid, np.ones(valid.sum(), np.uint8)))

    def decode(self, rows: Column) -> Any:
        if self._plain:
            return rows
        if self._width:
            return _from_fixed_rows(rows, self.item_type)
        if self.kind.packed:
            parts = Piece(range(len(rows)), rows).split(PYTHON_BYTES)
            return joined(
                [pa.array(list(part), self.item_type, memory_pool=ARROW_MEMORY) for _, part in parts]
            )
        valid = np.diff(rows.offsets) > 0
        text = rows.without_last(valid)[0]
        buffers = [_bitmap(valid), pa.py_buffer(text.offsets), pa.py_buffer(text.data)]
        return pa.Array.from_buffers(pa.large_binary(), len(text), buffers).cast(
            self.item_type, memory_pool=ARROW_MEMORY
        )

    def arrange(self, pieces: Iterable[Piece], size: int) -> tuple[Column, int | None]:
        """Return `size` rows, each at the position that its id names, with nulls elsewhere.

        Also return a position that was given two different rows, or None.
        """
        pieces = list(pieces)
        positions = np.concatenate([np.empty(0, np.uint16), *(piece.ids for piece in pieces)])
        rows = concatenate([*(piece.messages for piece in pieces), self.kind.zeros(1)])
        null_row = len(positions)
        chosen = np.full(size, null_row)
        chosen[positions] = np.arange(len(positions))
        arranged = rows[chosen] if self.kind.varying else rows.take(chosen, axis=0)
        passed_over = np.flatnonzero(chosen[positions] != np.arange(len(positions)))
        if len(passed_over):
            differs = _differing(rows[passed_over], rows[chosen[positions[passed_over]]])
            if differs.any():
                return arranged, int(positions[passed_over[differs.argmax()]])
        return arranged, None


def _differing(left: Column, right: Column) -> np.ndarray:
    """Return which rows of two new columns of one length differ in their bytes."""
    if not isinstance(left, Ragged):
        return (left.view(np.uint8) != right.view(np.uint8)).reshape(len(left), -1).any(axis=1)
    sides = (Ragged(side.offsets * side.data.itemsize, side.data.view(np.uint8)) for side in (left, right))
    return to_numpy(compute("not_equal", *map(ragged_to_text, sides)))


class ShuffledColumns:
    """Shuffles the items of some columns to new positions. `kinds` has each column's type, by name.

    `items_of(task)` yields a name, some items, and pairs of arrays: positions, and which item each gets.
    """

    def __init__(
        self,
        ctx: ExecutionContext,
        partitioner: Partitioner,
        kinds: Mapping[str, Any],
        tasks: Sequence[int],
        items_of: Callable[[int], Iterable[tuple[str, Any, Iterable[tuple[np.ndarray, np.ndarray]]]]],
    ) -> None:
        self._budget = ctx.budget
        self._codecs = {name: RowCodec(kind) for name, kind in kinds.items()}
        self._rows = {name: Shuffled(ctx, partitioner, codec.kind) for name, codec in self._codecs.items()}

        def send(task: int, *writers: ShuffleWriter) -> None:
            by_name = dict(zip(kinds, writers, strict=True))
            for name, items, moves in items_of(task):
                rows = self._codecs[name].encode(items)
                for positions, which in moves:
                    by_name[name].send(positions, rows, which)

        shuffle_into(ctx, list(self._rows.values()), send, tasks)

    def take(
        self, name: str, partition: int, size: int, clash: Callable[[int], None] = lambda _: None
    ) -> Iterator[Any]:
        """Yield a partition's items at the positions 0 to `size`, with nulls in the gaps, and free them.

        `clash` is told of a position with two different items.
        """
        codec = self._codecs[name]
        store = self._rows[name].store
        step = size if codec.kind.varying else max(BLOCK_BYTES // codec.kind.dtype.itemsize, 1)
        with self._budget.reserve(Use.ARRANGE) as room:
            for pieces, start, stop in _windows(store, partition, size, room.size, step):
                rows, twice = codec.arrange(pieces, stop - start)
                pieces.clear()
                if twice is not None:
                    clash(start + twice)
                yield codec.decode(rows)
        store.clear(partition)

    def close(self) -> None:
        for rows in self._rows.values():
            rows.store.close()


def _windows(
    store: ShuffleStore, partition: int, size: int, room: int, step: int
) -> Iterator[tuple[list[Piece], int, int]]:
    """Yield ranges of up to `step` positions with their rows, whose ids count from the range's start.

    Rows that fit in `room` bytes need no sorting.
    """
    pieces = _all_within(store, partition, room) if size <= step else None
    if pieces is not None:
        yield pieces, 0, size
        return
    done = 0
    for batch in store.read_batches(partition):
        end = int(batch.ids[-1]) + 1
        for start in range(done, end, step):
            stop = min(start + step, end)
            ids, offsets, rows = batch.part(*batch.ids.searchsorted([start, stop]))
            yield [Piece(np.repeat(ids - start, np.diff(offsets)), rows)], start, stop
        done = end
    yield from (([], start, min(start + step, size)) for start in range(done, size, step))


def _all_within(store: ShuffleStore, partition: int, room: int) -> list[Piece] | None:
    """Return a partition's pieces, or None if they take more than `room` bytes."""
    pieces = []
    for piece in store.scan(partition):
        room -= piece.nbytes
        if room < 0:
            return None
        pieces.append(piece)
    return pieces


def _width(kind: Any) -> int:
    """Return the bytes in an Arrow type's row, or 0 if they vary. The first byte is 0 only in a null."""
    if pa.types.is_struct(kind):
        widths = [_width(field.type) for field in kind]
        return 1 + sum(widths) if all(widths) else 0
    if pa.types.is_fixed_size_list(kind):
        item_width = _width(kind.value_type)
        return 1 + kind.list_size * item_width if item_width else 0
    flat = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_fixed_size_binary(kind)
    return 1 + -(-kind.bit_width // 8) if flat and not pa.types.is_null(kind) else 0


def _fixed_rows(array: Any) -> np.ndarray:
    kind = array.type
    count = len(array)
    rows = np.ones((count, _width(kind)), np.uint8)
    if pa.types.is_struct(kind):
        rows[:, 1:] = np.hstack([rows[:, :0], *map(_fixed_rows, array.flatten())])
    elif pa.types.is_fixed_size_list(kind):
        rows[:, 1:] = _fixed_rows(vector_items(array)).reshape(rows[:, 1:].shape)
    elif pa.types.is_boolean(kind):
        rows[:, 1] = to_numpy(array)
    elif count:
        data = np.frombuffer(array.buffers()[1], np.uint8, rows[:, 1:].size, array.offset * kind.byte_width)
        rows[:, 1:] = data.reshape(count, -1)
    if array.null_count:
        rows[to_numpy(array.is_null())] = 0
    return rows


def _from_fixed_rows(rows: np.ndarray, kind: Any) -> Any:
    """Return an Arrow array from rows of bytes. The first byte of a row is 0 for a null."""
    bitmap = _bitmap(rows[:, 0])
    data = np.ascontiguousarray(rows[:, 1:])
    if pa.types.is_struct(kind):
        parts = np.split(data, np.cumsum([_width(field.type) for field in kind]), axis=1)
        children = [_from_fixed_rows(part, field.type) for part, field in zip(parts, kind, strict=False)]
    elif pa.types.is_fixed_size_list(kind):
        children = [_from_fixed_rows(data.reshape(-1, _width(kind.value_type)), kind.value_type)]
    else:
        bits = np.packbits(data, bitorder="little") if pa.types.is_boolean(kind) else data.reshape(-1)
        return pa.Array.from_buffers(kind, len(rows), [bitmap, pa.py_buffer(bits)])
    return pa.Array.from_buffers(kind, len(rows), [bitmap], children=children)


def _bitmap(valid: np.ndarray) -> Any:
    return None if valid.all() else pa.py_buffer(np.packbits(valid, bitorder="little"))
