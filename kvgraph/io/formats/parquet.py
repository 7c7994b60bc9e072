"""Parquet. Pages are read as they are needed, so a row group may be larger than the budget."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY
from kvgraph.errors import InputError
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import Table, explained, is_plain_file, read_tables, slice_rows
from kvgraph.io.writers import write_binary
from kvgraph.options import KIB

_PROBE_ROWS = 256


@contextmanager
def open_parquet(path: str, ctx: ReadContext) -> Iterator[Table]:
    import pyarrow.parquet

    if not is_plain_file(path):
        raise InputError(f"{path}: Parquet is read from a plain file, not from a pipe or an archive")

    def batches(positions: list[int]) -> Iterator[Any]:
        names = [file.schema_arrow.names[position] for position in positions]
        distinct = list(dict.fromkeys(names))
        for group in range(file.num_row_groups):
            about = file.metadata.row_group(group)
            if not about.num_rows:
                continue
            # Dictionary encoding hides how long the rows are, so look at a few.
            probe = next(file.iter_batches(_PROBE_ROWS, [group], distinct, use_threads=False))
            step = slice_rows(max(probe.nbytes // len(probe), about.total_byte_size // about.num_rows), ctx)
            for batch in file.iter_batches(step, [group], distinct, use_threads=False):
                yield batch.select(names)

    settings = {"buffer_size": 256 * KIB, "pre_buffer": False, "page_checksum_verification": True}
    with explained(path, "Parquet"), pa.OSFile(path) as raw:
        file = pyarrow.parquet.ParquetFile(raw, **settings)
        yield Table(path, file.schema_arrow, batches)
    pa.default_memory_pool().release_unused()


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
    writes=(".parquet",),
    write_table=partial(write_binary, _open_writer),
)
