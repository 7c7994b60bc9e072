"""Any library's table, as Arrow record batches of a bounded size."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.cutting import BLOCK_BYTES, cuts, row_bytes
from kvgraph.errors import InputError

#: The most rows in a batch. Measuring and converting them takes some tens of bytes for each.
_BATCH_ROWS = 1 << 17


def offers_table(data: Any) -> bool:
    """Whether this is a table, or a column that may hold Arrow's structs."""
    if isinstance(getattr(data, "dtype", None), np.dtype):  # a pandas series of dicts
        return False
    return hasattr(type(data), "__arrow_c_stream__") or hasattr(type(data), "__arrow_c_array__")


def bounded_batches(data: Any) -> tuple[list[str], Iterator[Any]]:
    """Return a table's column names, and its rows in batches of a few MB, or of one row that is larger."""
    if not offers_table(data):
        raise InputError(
            "expected a table that offers Arrow, such as one of PyArrow, pandas, Polars or DuckDB, "
            f"not a {type(data).__name__}"
        )
    if "pandas" in sys.modules and isinstance(data, sys.modules["pandas"].DataFrame):
        return _from_pandas(data[:0]).schema.names, _bounded(_pandas_batches(data))
    if "Object" in map(str, getattr(data, "dtypes", ())):  # Polars would export the objects' addresses
        raise InputError("this table has a column of Python objects. Give that column a type")
    with _explained(data):
        reader = _reader(data)
    return reader.schema.names, _bounded(_read(reader, data))


@contextmanager
def _explained(data: Any) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InputError(f"cannot take this {type(data).__name__} as a table: {error}") from error


def _read(reader: Any, data: Any) -> Iterator[Any]:
    with _explained(data):
        yield from reader


def _reader(data: Any) -> Any:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if hasattr(type(data), "__arrow_c_stream__"):
        return pa.RecordBatchReader.from_stream(data)
    batch = pa.record_batch(data)
    return pa.RecordBatchReader.from_batches(batch.schema, [batch])


def _pandas_batches(frame: Any) -> Iterator[Any]:
    """Convert a frame in parts: its own stream would first copy all of it."""
    for start in range(0, len(frame), _BATCH_ROWS):
        yield from _from_pandas(frame.iloc[start : start + _BATCH_ROWS]).to_batches()


def _from_pandas(frame: Any) -> Any:
    """Return a frame as an Arrow table, in which an index is a column if it has a name."""
    is_named = any(name is not None for name in frame.index.names)
    try:
        return pa.Table.from_pandas(frame, preserve_index=is_named, nthreads=1)
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise InputError(f"cannot take this DataFrame as an Arrow table: {error}") from error


def _bounded(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        for start in range(0, len(batch), _BATCH_ROWS):
            part = batch.slice(start, _BATCH_ROWS)
            sizes = np.zeros(len(part), np.int64)
            for column in part.columns:
                sizes += row_bytes(column, unpacked=True)
            for rows in cuts(sizes, BLOCK_BYTES):
                yield part[rows]
