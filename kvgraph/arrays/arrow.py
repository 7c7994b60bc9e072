"""Between kvgraph's columns and Arrow's. The common cases avoid `pa.array`, which imports pandas."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.items import Column
from kvgraph.arrays.ragged import Ragged
from kvgraph.errors import InputError

#: Arrow's own allocator keeps what it frees, out of the budget's sight.
ARROW_MEMORY = pa.system_memory_pool()


def to_arrow(column: Column, valid: np.ndarray | None = None) -> Any:
    """Return numbers, records, vectors or lists as an Arrow array, with nulls where `valid` is false."""
    if isinstance(column, Ragged):
        offsets = to_arrow(column.offsets - column.offsets[0])
        return pa.LargeListArray.from_arrays(offsets, to_arrow(column.used))
    if column.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(
            to_arrow(column.reshape(-1, *column.shape[2:])), column.shape[1]
        )
    if names := column.dtype.names:
        return pa.StructArray.from_arrays([to_arrow(column[name]) for name in names], list(names))
    if column.dtype.kind not in "biuf":
        return pa.array(column, mask=None if valid is None else ~valid)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    if column.dtype.kind == "b":
        data = pa.py_buffer(np.packbits(column, bitorder="little"))
    else:
        data = pa.py_buffer(np.ascontiguousarray(column))
    return pa.Array.from_buffers(pa.from_numpy_dtype(column.dtype), len(column), [bitmap, data])


def to_numpy(array: Any, fill: Any = None, *, copy: bool = True) -> np.ndarray:
    """Return a NumPy array: a new one, or unless `copy`, a view of numbers that have no nulls.

    Nulls become `fill`, or else NaN, False or None. Null integers need a `fill`.
    """
    kind = array.type
    if pa.types.is_struct(kind):
        parts = zip(kind, array.flatten(), strict=True)
        return packed({field.name: to_numpy(part, fill) for field, part in parts}, len(array))
    if pa.types.is_fixed_size_list(kind):
        items = to_numpy(nulled_vector_items(array), fill)
        return items.reshape(len(array), kind.list_size, *items.shape[1:])
    if pa.types.is_boolean(kind):
        return to_numpy(array.cast(pa.uint8()), bool(fill)).view(bool)
    if is_text(kind):
        return np.array(array.to_pylist(), object)
    if not (pa.types.is_integer(kind) or pa.types.is_floating(kind)):
        return np.array(array.to_numpy(zero_copy_only=False))
    return _numbers(array, fill, copy)


def _numbers(array: Any, fill: Any, copy: bool) -> np.ndarray:
    """Return Arrow's integers or floats as `to_numpy` does, straight from their buffers."""
    if pa.types.is_floating(array.type):
        letter = "f"
    else:
        letter = "i" if pa.types.is_signed_integer(array.type) else "u"
    dtype = np.dtype(f"{letter}{array.type.bit_width // 8}")
    bitmap, data = array.buffers()
    values = np.frombuffer(data or b"", dtype, len(array), array.offset * dtype.itemsize)
    if copy or array.null_count:
        values = values.copy()
    if array.null_count:
        if fill is None and letter != "f":
            raise InputError("a null among integers has no number to stand for it")
        valid = np.unpackbits(np.frombuffer(bitmap, np.uint8), bitorder="little")[array.offset :]
        values[valid[: len(array)] == 0] = np.array(np.nan if fill is None else fill).astype(dtype)
    return values


def packed(columns: dict[str, np.ndarray], count: int | None = None) -> np.ndarray:
    """Return arrays side by side, as records. `count` is their length, for when there may be no array."""
    count = len(next(iter(columns.values()))) if count is None else count
    records = np.empty(count, [(name, column.dtype, column.shape[1:]) for name, column in columns.items()])
    for name, column in columns.items():
        records[name] = column
    return records


def vector_items(array: Any) -> Any:
    """Return the items of fixed-size lists as one array. Unlike `flatten`, it keeps those under nulls."""
    return array.values.slice(array.offset * array.type.list_size, len(array) * array.type.list_size)


def nulled_vector_items(array: Any) -> Any:
    """Return `vector_items`, with nulls for those of a null vector. Arrow allows any numbers there."""
    items = vector_items(array)
    if not array.null_count:
        return items
    import pyarrow.compute as pc

    valid = to_arrow(to_numpy(array.is_valid()).repeat(array.type.list_size))
    return pc.if_else(valid, items, pa.nulls(1, items.type)[0], memory_pool=ARROW_MEMORY)


def take_rows(array: Any, rows: np.ndarray) -> Any:
    """Return the items of an Arrow array at some rows."""
    import pyarrow.compute as pc

    return pc.take(array, to_arrow(rows), memory_pool=ARROW_MEMORY)


def text_to_ragged(array: Any) -> Ragged:
    """Return a large_string array as a new list of UTF-8 bytes."""
    _, offsets, data = array.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(array) + 1, array.offset * 8)
    return Ragged(bounds, np.frombuffer(data or b"", np.uint8)).copy()


def ragged_to_text(text: Ragged) -> Any:
    """Return lists of UTF-8 bytes as a large_string array, without a copy."""
    return pa.LargeStringArray.from_buffers(len(text), pa.py_buffer(text.offsets), pa.py_buffer(text.data))


def serialize(batch: Any) -> np.ndarray:
    """Return a record batch or a table as bytes."""
    stream = pa.BufferOutputStream(ARROW_MEMORY)
    with pa.ipc.new_stream(stream, batch.schema) as writer:
        writer.write(batch)
    return np.frombuffer(stream.getvalue(), np.uint8).copy()


def deserialize(data: np.ndarray) -> Any:
    """Return the table that `serialize` wrote, without a copy."""
    return pa.ipc.open_stream(pa.py_buffer(data), memory_pool=ARROW_MEMORY).read_all()


def is_text(kind: Any) -> bool:
    return bool(pa.types.is_string(kind) or pa.types.is_large_string(kind))
