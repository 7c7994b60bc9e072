"""Tables from other libraries, opened as a `Table`: Arrow streams and datasets, Polars and Delta Lake."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.io.filters import RowFilter
from kvgraph.io.folders import DELTA, table_kind
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import Table, explained, numbered, slice_rows
from kvgraph.options import KIB

#: The bytes that a column is taken to have in a row, where nothing tells before it is read.
_COLUMN_BYTES = 64


def is_instance(data: Any, module: str, *classes: str) -> bool:
    """Like `isinstance`, without importing a module that the caller has not."""
    return module in sys.modules and isinstance(data, tuple(getattr(sys.modules[module], x) for x in classes))


def optional_module(name: str, purpose: str) -> Any:
    """Import a package of the `formats` extra."""
    try:
        return importlib.import_module(name)
    except ImportError:
        raise InputError(f'{purpose} needs {name}: pip install "kvgraph[formats]"') from None


def is_table(data: Any) -> bool:
    """Whether `open_object` takes this."""
    lazy = is_instance(data, "polars", "LazyFrame") or is_instance(data, "pyarrow.dataset", "Dataset")
    return lazy or hasattr(data, "__arrow_c_stream__") or table_kind(data) == DELTA


@contextmanager
def open_object(data: Any, name: str, ctx: ReadContext) -> Iterator[Table]:
    if table_kind(data) == DELTA:
        name = os.path.expanduser(data)
        deltalake = optional_module("deltalake", f"{name} is a Delta Lake table, which")
        with explained(name, "a Delta Lake table", deltalake.exceptions.DeltaError):
            yield _dataset(deltalake.DeltaTable(name).to_pyarrow_dataset(), name, ctx)
    elif is_instance(data, "polars", "LazyFrame"):
        with explained(name, "a Polars query", sys.modules["polars"].exceptions.PolarsError):
            yield _lazy_frame(data, name, ctx)
    elif is_instance(data, "pyarrow.dataset", "Dataset"):
        with explained(name, "an Arrow dataset"):
            yield _dataset(data, name, ctx)
    else:
        with explained(name, "an Arrow table"):
            reader = pa.RecordBatchReader.from_stream(data)
            yield Table(name, reader.schema, lambda at, _: numbered(batch.select(at) for batch in reader))


def _dataset(dataset: Any, name: str, ctx: ReadContext) -> Table:
    from pyarrow.dataset import FileSystemDataset, ParquetFileFormat, ParquetFragmentScanOptions

    schema, reading = dataset.schema, {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
    if isinstance(dataset, FileSystemDataset) and isinstance(dataset.format, ParquetFileFormat):
        paged = ParquetFragmentScanOptions(use_buffered_stream=True, buffer_size=256 * KIB, pre_buffer=False)
        reading["fragment_scan_options"] = paged

    def batches(positions: list[int], wanted: RowFilter | None) -> Iterator[tuple[int, Any]]:
        names, rows = [schema.names[i] for i in positions], slice_rows(_COLUMN_BYTES * len(positions), ctx)
        pushed = wanted.pushdown(schema) if wanted else None
        scanner = dataset.scanner(columns=names, filter=pushed, batch_size=rows, **reading)
        return numbered(scanner.to_batches())

    after = " of those that the scan let through" if ctx.settings.where else ""
    return Table(name, schema, batches, place=lambda row: f"row {row + 1}{after}")


def _lazy_frame(frame: Any, name: str, ctx: ReadContext) -> Table:
    schema = frame.clear().collect().to_arrow().schema

    def batches(positions: list[int], _: RowFilter | None) -> Iterator[tuple[int, Any]]:
        query = frame.select(sys.modules["polars"].nth(positions))
        chunks = query.collect_batches(chunk_size=slice_rows(_COLUMN_BYTES * len(positions), ctx))
        return numbered(batch for chunk in chunks for batch in chunk.to_arrow().to_batches())

    return Table(name, schema, batches)
