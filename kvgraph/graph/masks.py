"""A result's Arrow columns for NumPy and pandas, in forms where a null cannot pass for a number."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import packed, to_numpy, vector_items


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
    kind, null = array.type, to_numpy(array.is_null()) | outer
    if pa.types.is_struct(kind) and kind.num_fields:
        data, masks = {}, {}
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
