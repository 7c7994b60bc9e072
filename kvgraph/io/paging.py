"""Parquet a page at a time, so that a row group may be larger than the budget."""

from __future__ import annotations

from collections.abc import Container, Iterator
from typing import Any

from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import numbered, slice_rows
from kvgraph.options import KIB

#: The rows of a row group that are read to learn how long its rows are.
_PROBE_ROWS = 256


def open_paged(raw: Any) -> Any:
    """Return a `ParquetFile` over one of Arrow's open files."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(raw, buffer_size=256 * KIB, pre_buffer=False, page_checksum_verification=True)


def paged_batches(
    file: Any, names: list[str], groups: Container[int], ctx: ReadContext
) -> Iterator[tuple[int, Any]]:
    """Yield some columns of some row groups, each batch after the number of its first row in the file."""
    distinct = list(dict.fromkeys(names))
    stop = 0
    for group in range(file.num_row_groups):
        about = file.metadata.row_group(group)
        start = stop
        stop += about.num_rows
        if about.num_rows and group in groups:
            # Dictionary encoding hides how long the rows are, so look at a few.
            probe = next(file.iter_batches(_PROBE_ROWS, [group], distinct, use_threads=False))
            step = slice_rows(max(probe.nbytes // len(probe), about.total_byte_size // about.num_rows), ctx)
            read = file.iter_batches(step, [group], distinct, use_threads=False)
            yield from numbered((batch.select(names) for batch in read), start)
