"""How Arrow's nulls reach NumPy and pandas, in forms where they cannot pass for a number.

NumPy code and programs read integers with nulls as float64 with NaN, as in pandas. The rule is the same for a
whole column, so its nulls are looked for on all workers before it is read. Booleans with nulls are refused,
since `if` would take NaN for true. A result's columns are masked.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import deserialize, nulled_vector_items, packed, to_numpy, vector_items
from kvgraph.graph.columns import VertexColumn
from kvgraph.runtime.context import ExecutionContext

#: A place in a nested type: the names of the fields that lead to it.
Path = tuple[str, ...]


def find_nulls(ctx: ExecutionContext, columns: Mapping[str, VertexColumn]) -> None:
    """Mark each column that has a null among its integers or booleans. Every worker must call this."""
    suspects = {
        name: column
        for name, column in columns.items()
        if not column.is_plain and any(True for _ in _without_nan(pa.nulls(0, column.kind)))
    }
    if not suspects:
        return
    everyones = ctx.comm.all_gather({name: _null_paths(column) for name, column in suspects.items()})
    for name, column in suspects.items():
        paths = {tuple(path) for found in everyones for path in found[name]}
        column.read_as = pa.field(name, _with_floats(column.kind, paths)) if paths else None
        parts = _without_nan(pa.nulls(0, column.kind))
        column.has_null_booleans = any(path in paths for path, part in parts if part.type == pa.bool_())


def has_null_booleans(array: Any) -> bool:
    """Whether an Arrow array has a null among its booleans, or among those of its records or vectors."""
    return any(part.null_count for _, part in _without_nan(array) if part.type == pa.bool_())


def _null_paths(column: VertexColumn) -> list[Path]:
    """Return the places in the column's type where this worker has a null integer or boolean."""
    known = column.null_paths
    for block in column.all_blocks():
        if block not in known:
            chunks = deserialize(block.get()[0]).column(0).chunks
            parts = (found for chunk in chunks for found in _without_nan(chunk))
            known[block] = {path for path, part in parts if part.null_count}
    return sorted({path for block in column.all_blocks() for path in known[block]})


def _without_nan(array: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the arrays of integers and booleans that an array of numbers, records or vectors consists of."""
    kind = array.type
    if pa.types.is_struct(kind):
        for field, part in zip(kind, array.flatten(), strict=True):
            yield from _without_nan(part, (*path, field.name))
    elif pa.types.is_fixed_size_list(kind):
        yield from _without_nan(nulled_vector_items(array), path)
    elif pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        yield path, array


def _with_floats(kind: Any, paths: set[Path], path: Path = ()) -> Any:
    if pa.types.is_struct(kind):
        return pa.struct(
            [(field.name, _with_floats(field.type, paths, (*path, field.name))) for field in kind]
        )
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(_with_floats(kind.value_type, paths, path), kind.list_size)
    return pa.float64() if path in paths and pa.types.is_integer(kind) else kind


def times_column(ctx: ExecutionContext, column: VertexColumn) -> VertexColumn:
    """Return a column of a `TimedType` as Arrow's, whose times have their zone and their nulls."""
    kind = column.kind
    shown = VertexColumn(kind.to_arrow(kind.zeros(0)).type, {})

    def convert(partition: int) -> None:
        shown.write(ctx.allocator, partition, map(kind.to_arrow, column.chunks(partition)))

    ctx.threads.each(sorted(column.blocks), convert)
    return shown


def to_masked(chunks: Iterable[Any], kind: Any) -> np.ndarray:
    """Return Arrow arrays of one type as a new NumPy array.

    Integers, booleans, records and vectors are masked if there is a null among them. The other types have
    a null of their own: NaN, NaT or None.
    """
    parts = [_data_and_mask(chunk) for chunk in chunks] or [_data_and_mask(pa.nulls(0, kind))]
    data, mask = (np.concatenate(side) for side in zip(*parts, strict=True))
    needs_mask = data.dtype.kind in "biuV" or data.ndim > 1
    return np.ma.MaskedArray(data, mask) if needs_mask and mask.view(bool).any() else data


def to_frame(table: Any) -> Any:
    """Return a table as a DataFrame. PyArrow alone would take integers beside a null through floats."""
    import pandas as pd

    def converted(column: Any) -> Any:
        if column.null_count and (pa.types.is_integer(column.type) or pa.types.is_boolean(column.type)):
            nullable = pd.arrays.IntegerArray if pa.types.is_integer(column.type) else pd.arrays.BooleanArray
            return nullable(*_data_and_mask(column.combine_chunks()))
        return column.to_pandas(integer_object_nulls=True)

    return pd.DataFrame(dict(zip(table.schema.names, map(converted, table.columns), strict=True)), copy=False)


def _data_and_mask(array: Any, outer: np.ndarray | bool = False) -> tuple[np.ndarray, np.ndarray]:
    """Return the items and where they are null. `outer` marks those inside a null record or vector."""
    if pa.types.is_dictionary(array.type):
        array = array.dictionary_decode()
    kind = array.type
    null = to_numpy(array.is_null()) | outer
    if pa.types.is_struct(kind) and kind.num_fields:
        data = {}
        masks = {}
        for field, part in zip(kind, array.flatten(), strict=True):
            data[field.name], masks[field.name] = _data_and_mask(part, null)
        return packed(data), packed(masks)
    if pa.types.is_fixed_size_list(kind):
        items, mask = _data_and_mask(vector_items(array), null.repeat(kind.list_size))
        shape = (len(array), kind.list_size, *items.shape[1:])
        return items.reshape(shape), mask.reshape(shape)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        lists = (to_masked([item.values], kind.value_type) if item.is_valid else None for item in array)
        return np.fromiter(lists, object, len(array)), null
    if pa.types.is_nested(kind):
        return np.fromiter(array.to_pylist(), object, len(array)), null
    return to_numpy(array, -1 if pa.types.is_integer(kind) else None), null
