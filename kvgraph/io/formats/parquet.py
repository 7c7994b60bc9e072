"""Parquet. Pages are read as they are needed, so a row group may be larger than the budget."""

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
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import Table, explained, is_plain_file, numbered, read_tables, slice_rows
from kvgraph.io.writers import write_binary
from kvgraph.options import KIB

_PROBE_ROWS = 256


@contextmanager
def open_parquet(path: str, ctx: ReadContext) -> Iterator[Table]:
    import pyarrow.parquet

    if not is_plain_file(path):
        raise InputError(f"{path}: Parquet is read from a plain file, not from a pipe or an archive")

    def batches(positions: list[int], wanted: RowFilter | None) -> Iterator[tuple[int, Any]]:
        names = [file.schema_arrow.names[position] for position in positions]
        distinct, stop = list(dict.fromkeys(names)), 0
        needed = _needed_groups(path, file, wanted)
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            start, stop = stop, stop + about.num_rows
            if not about.num_rows or group not in needed:
                continue
            # Dictionary encoding hides how long the rows are, so look at a few.
            probe = next(file.iter_batches(_PROBE_ROWS, [group], distinct, use_threads=False))
            step = slice_rows(max(probe.nbytes // len(probe), about.total_byte_size // about.num_rows), ctx)
            read = file.iter_batches(step, [group], distinct, use_threads=False)
            yield from numbered((batch.select(names) for batch in read), start)

    settings = {"buffer_size": 256 * KIB, "pre_buffer": False, "page_checksum_verification": True}
    with explained(path, "Parquet"), pa.OSFile(path) as raw:
        file = pyarrow.parquet.ParquetFile(raw, **settings)
        yield Table(path, file.schema_arrow, batches)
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
