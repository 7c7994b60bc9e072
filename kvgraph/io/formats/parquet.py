"""Parquet files. Only the columns and the row groups that are needed are read."""

from __future__ import annotations

from collections.abc import Container, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY
from kvgraph.errors import InputError
from kvgraph.io.filters import RowFilter
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.paging import open_paged, paged_batches
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import SAMPLE_ROWS, InputTable, explained, is_plain_file, read_tables, top_cells
from kvgraph.io.writers import write_binary


@contextmanager
def open_parquet(path: str, ctx: ReadContext) -> Iterator[InputTable]:
    if not is_plain_file(path):
        raise InputError(f"{path}: Parquet is read from a plain file, not from a pipe or an archive")

    def batches(positions: list[int], wanted: RowFilter | None) -> Iterator[tuple[int, Any]]:
        names = [file.schema_arrow.names[position] for position in positions]
        return paged_batches(raw, file.metadata, names, _needed_groups(path, file, wanted), ctx)

    def first_cells(position: int) -> Any:
        name = file.schema_arrow.names[position]
        return top_cells(file.iter_batches(SAMPLE_ROWS, columns=[name], use_threads=False))

    with explained(path, "Parquet"), pa.OSFile(path) as raw:
        file = open_paged(raw)
        yield InputTable(path, file.schema_arrow, batches, first_cells)
    pa.default_memory_pool().release_unused()


def _needed_groups(path: str, file: Any, wanted: RowFilter | None) -> Container[int]:
    """Return the row groups whose statistics allow a wanted row."""
    if wanted is None or (expression := wanted.pushdown(file.schema_arrow)) is None:
        return range(file.num_row_groups)
    from pyarrow.dataset import ParquetFileFormat

    with pa.OSFile(path) as raw:
        return {group.id for group in ParquetFileFormat().make_fragment(raw).subset(expression).row_groups}


def _count_rows(path: str) -> int:
    from pyarrow.parquet import read_metadata

    with explained(path, "Parquet"):
        return int(read_metadata(path).num_rows)


def _open_writer(file: Any, schema: Any) -> Any:
    from pyarrow.parquet import ParquetWriter

    return ParquetWriter(
        file, schema, use_dictionary=False, write_page_checksum=True, memory_pool=ARROW_MEMORY
    )


FORMAT = Format(
    "parquet",
    partial(read_tables, open_parquet),
    COLUMN_SETTINGS,
    extensions=(".parquet", ".pq"),
    signatures=(b"PAR1\x15",),
    open_table=open_parquet,
    count_rows=_count_rows,
    writes=(".parquet",),
    write_table=partial(write_binary, _open_writer),
)
