"""Arrow IPC files and streams."""

from __future__ import annotations

import mmap
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.parts import STANDARD
from kvgraph.io.settings import ReadContext
from kvgraph.io.tables import InputTable, explained, is_plain_file, read_tables, stream_table
from kvgraph.io.text.files import open_binary
from kvgraph.io.writers import write_binary


@contextmanager
def open_ipc(path: str, ctx: ReadContext) -> Iterator[InputTable]:
    """Open a table. A plain file is mapped, and pages are dropped once read, so a batch may be any size."""
    name = "standard input" if path == STANDARD else path
    with explained(name, "Arrow IPC"), ExitStack() as stack:
        stream = open_binary(path, stack)
        if not is_plain_file(path):
            reader = pa.ipc.open_stream(stream)
            yield stream_table(name, reader.schema, _validated(reader))
            return
        mapped = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        if mapped[:6] == b"ARROW1":
            reader = pa.ipc.open_file(pa.py_buffer(mapped))
            stored = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = stored = pa.ipc.open_stream(pa.py_buffer(mapped))
        drop_pages = partial(mapped.madvise, mmap.MADV_DONTNEED)
        yield replace(stream_table(name, reader.schema, _validated(stored)), release=drop_pages)


def _validated(batches: Iterable[Any]) -> Iterator[Any]:
    for batch in batches:
        batch.validate()
        yield batch


FORMAT = Format(
    "arrow",
    partial(read_tables, open_ipc),
    COLUMN_SETTINGS,
    aliases=("feather", "ipc"),
    extensions=(".arrow", ".arrows", ".feather", ".ipc"),
    signatures=(b"ARROW1\0\0", b"\xff\xff\xff\xff"),
    open_table=open_ipc,
    writes=(".arrow", ".feather"),
    write_table=partial(write_binary, pa.ipc.new_file),
)
