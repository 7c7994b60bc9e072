"""Parquet a page at a time, so that a row group may be larger than the budget."""

from __future__ import annotations

import itertools
from collections import deque
from collections.abc import Container, Iterator
from typing import Any

from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import numbered, slice_rows
from kvgraph.options import KIB, MIB
from kvgraph.runtime.threads import ordered_map
from kvgraph.storage.budget import Budget
from kvgraph.storage.workspace import Use

#: The rows of a row group that are read to learn how long its rows are.
_PROBE_ROWS = 256
#: The most rows in a batch. Longer ones would leave the processor's cache while they are decoded.
_MOST_ROWS = 1 << 16
#: The least memory for a thread that reads a row group. It holds a page and a dictionary of each column.
_READER_BYTES = 12 * MIB


def open_paged(raw: Any, metadata: Any = None) -> Any:
    """Return a `ParquetFile` over one of Arrow's open files. Its `metadata` is read, unless it is given."""
    from pyarrow.parquet import ParquetFile

    return ParquetFile(
        raw, metadata=metadata, buffer_size=256 * KIB, pre_buffer=False, page_checksum_verification=True
    )


def paged_batches(
    raw: Any, metadata: Any, names: list[str], groups: Container[int], ctx: ReadContext
) -> Iterator[tuple[int, Any]]:
    """Yield some columns of some row groups, each batch after the number of its first row in the file.

    Each thread reads ahead in a row group of its own, as far as it has room.
    """
    distinct = list(dict.fromkeys(names))
    room = Budget(ctx.options).size_of(Use.PARSE) // 2  # the rest is for its reader's pages
    threads = min(max(2 * room * ctx.options.workers // _READER_BYTES, 1), ctx.options.workers)
    sizes = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    starts = list(itertools.accumulate(sizes, initial=0))

    def begin(group: int) -> tuple[deque[tuple[int, Any]], Iterator[tuple[int, Any]]]:
        """Return a group's first batches, and an iterator over the rest."""
        file = open_paged(raw, metadata)  # threads cannot share one
        # Dictionary encoding hides how long the rows are, so look at a few.
        probe = next(file.iter_batches(_PROBE_ROWS, [group], distinct, use_threads=False))
        stored_width = metadata.row_group(group).total_byte_size // sizes[group]
        step = slice_rows(max(probe.nbytes // len(probe), stored_width), ctx)
        read = file.iter_batches(min(step, _MOST_ROWS), [group], distinct, use_threads=False)
        rest = numbered((batch.select(names) for batch in read), starts[group])
        ahead: deque[tuple[int, Any]] = deque()
        held = 0
        for start, batch in rest:
            ahead.append((start, batch))
            held += batch.nbytes
            if held + batch.nbytes > room:
                break
        return ahead, rest

    wanted = [group for group, size in enumerate(sizes) if size and group in groups]
    for ahead, rest in ordered_map(begin, wanted, threads):
        while ahead:
            yield ahead.popleft()
        yield from rest
