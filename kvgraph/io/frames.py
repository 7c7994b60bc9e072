"""Other libraries' tables, opened as an `InputTable`: Arrow streams and datasets, Polars and Delta Lake."""

from __future__ import annotations

import importlib
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY
from kvgraph.errors import InputError
from kvgraph.io.delta import scan_delta
from kvgraph.io.filters import RowFilter
from kvgraph.io.folders import DELTA, table_kind
from kvgraph.io.paging import open_paged, paged_batches
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import (
    SAMPLE_ROWS,
    InputTable,
    explained,
    numbered,
    slice_rows,
    stream_table,
    top_cells,
)

#: The bytes that a column is taken to have in a row, where nothing tells before it is read.
_COLUMN_BYTES = 64
#: The settings with which Arrow's scanner holds the least.
_LEAN = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False, "memory_pool": ARROW_MEMORY}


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
def open_object(data: Any, name: str, ctx: ReadContext) -> Iterator[InputTable]:
    if table_kind(data) == DELTA:
        name = os.path.expanduser(data)
        deltalake = optional_module("deltalake", f"{name} is a Delta Lake table, which")
        with explained(name, "a Delta Lake table", deltalake.exceptions.DeltaError):
            delta = deltalake.DeltaTable(name)
            yield scan_delta(deltalake, delta, name) or _dataset(delta.to_pyarrow_dataset(), name, ctx)
    elif is_instance(data, "polars", "LazyFrame"):
        with explained(name, "a Polars query", sys.modules["polars"].exceptions.PolarsError):
            yield _lazy_frame(data, name, ctx)
    elif is_instance(data, "pyarrow.dataset", "Dataset"):
        with explained(name, "an Arrow dataset"):
            yield _dataset(data, name, ctx)
    else:
        with explained(name, "an Arrow table"):
            reader = pa.RecordBatchReader.from_stream(data)
            yield stream_table(name, reader.schema, reader)


def _dataset(dataset: Any, name: str, ctx: ReadContext) -> InputTable:
    """Arrow's scanner reads ahead without bound, so Parquet is paged here, and other parts go one by one."""
    from pyarrow.dataset import ParquetFileFragment

    schema = dataset.schema

    def batches(positions: list[int], wanted: RowFilter | None) -> Iterator[Any]:
        fields = [schema.field(i) for i in positions]
        pushed = wanted.pushdown(schema) if wanted else None
        rows = slice_rows(_COLUMN_BYTES * len(fields), ctx)
        scan = {"columns": [field.name for field in fields], "filter": pushed, "batch_size": rows, **_LEAN}
        try:
            fragments = dataset.get_fragments(pushed)
        except ValueError:  # a dataset with a filter of its own keeps its parts to itself
            yield from dataset.to_batches(**scan)
            return
        for fragment in fragments:
            if isinstance(fragment, ParquetFileFragment):
                yield from _paged(
                    fragment if pushed is None else fragment.subset(pushed, schema), fields, ctx
                )
            else:
                yield from fragment.to_batches(schema, **scan)

    def first_cells(position: int) -> Any:
        return top_cells(batches([position], None))

    after = " of those that were read" if ctx.settings.where else ""
    return InputTable(
        name,
        schema,
        lambda *asked: numbered(batches(*asked)),
        first_cells,
        place=lambda row: f"row {row + 1}{after}",
    )


def _paged(fragment: Any, fields: list[Any], ctx: ReadContext) -> Iterator[Any]:
    """Yield a Parquet file's rows as its dataset has them: a column that it lacks is a folder's or null."""
    from pyarrow.dataset import get_partition_keys

    keys = get_partition_keys(fragment.partition_expression)
    with fragment.open() as raw:
        file = open_paged(raw)
        own = file.schema_arrow.names
        stored = [field.name for field in fields if field.name in own] or own[:1]

        def column(batch: Any, field: Any) -> Any:
            if field.name in own:
                return batch[stored.index(field.name)].cast(field.type)
            return pa.repeat(pa.scalar(keys.get(field.name), field.type), len(batch))

        groups = {group.id for group in fragment.row_groups}
        for _, batch in paged_batches(raw, file.metadata, stored, groups, ctx):
            yield pa.record_batch(
                [column(batch, field) for field in fields], [field.name for field in fields]
            )


def _lazy_frame(frame: Any, name: str, ctx: ReadContext) -> InputTable:
    if not hasattr(frame, "collect_batches"):
        raise InputError(
            "this version of Polars cannot stream a LazyFrame. Upgrade it with pip install -U polars, or "
            "read frame.collect().to_arrow(), which is held whole."
        )
    schema = frame.clear().collect().to_arrow().schema

    sampled = False

    def run(rows: Any, positions: list[int]) -> Iterator[Any]:
        query = rows.select(sys.modules["polars"].nth(positions))
        for chunk in query.collect_batches(chunk_size=slice_rows(_COLUMN_BYTES * len(positions), ctx)):
            yield from chunk.to_arrow().to_batches()

    # A query may be slow to start, or read a stream that a second run would find partly consumed. So a run
    # that has given a sample gives the rows too, though Polars then reads ahead in every column.
    whole = stream_table(name, schema, run(frame, list(range(len(schema)))))

    def first_cells(position: int) -> Any:
        nonlocal sampled
        if frame.explain().startswith("Parquet SCAN"):  # a query that does no more is quick to run again
            return top_cells(run(frame.head(SAMPLE_ROWS), [position]))
        sampled = True
        return whole.first_cells(position)

    def batches(positions: list[int], _: RowFilter | None) -> Iterable[tuple[int, Any]]:
        return whole.batches(positions, None) if sampled else numbered(run(frame, positions))

    return InputTable(name, schema, batches, first_cells)
