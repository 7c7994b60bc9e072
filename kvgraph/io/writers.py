"""What the formats' writers share: files that are written in one pass, and appear whole or not at all."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY
from kvgraph.arrays.cutting import python_items
from kvgraph.arrays.strings import as_text, compute, decoded, from_strings, scalar
from kvgraph.io.parts import STANDARD, PathLike, extension
from kvgraph.machine import default_threads
from kvgraph.options import MIB
from kvgraph.runtime.threads import ordered_map
from kvgraph.storage.atomic import atomic_file
from kvgraph.terminal import printable


class _BatchSize(NamedTuple):
    rows: int
    bytes: int


# A writer has no budget of its own, so it holds only a few batches, and they are small.
_TEXT_BATCH = _BatchSize(rows=1 << 15, bytes=MIB)
_BINARY_BATCH = _BatchSize(rows=1 << 18, bytes=8 * MIB)
#: The threads that render text. Each holds a batch.
_MAX_THREADS = 4


def write_binary(
    open_writer: Callable[..., Any], path: PathLike, schema: Any, batches: Iterable[Any]
) -> None:
    """Write record batches through the Arrow writer `open_writer(file, schema)`."""
    with atomic_file(Path(path).expanduser()) as file, open_writer(file, schema) as writer:
        for batch in _rebatched(batches, *_BINARY_BATCH):
            writer.write_batch(batch)


def write_rows(path: PathLike, header: list[str] | None, batches: Iterable[Any], separator: str) -> None:
    """Write record batches as delimited text."""
    names = [[from_strings([name]) for name in header]] if header else []
    rows = (batch.columns for batch in _rebatched(batches, *_TEXT_BATCH))
    write_text(path, itertools.chain(names, rows), lambda columns: _lines(columns, separator))


def write_text(path: PathLike, chunks: Iterable[Any], render: Callable[[Any], Any]) -> None:
    """Render chunks as bytes on threads, compress them as the extension says, and write them in order."""
    codec = extension(path)[1]

    def encode(chunk: Any) -> Any:
        if codec is None:
            return render(chunk)
        sink = pa.BufferOutputStream(ARROW_MEMORY)  # in all three formats, streams may follow one another
        with pa.CompressedOutputStream(sink, codec) as stream:
            stream.write(render(chunk))
        return sink.getvalue()

    blocks = ordered_map(encode, chunks, min(default_threads(), _MAX_THREADS))
    if os.fspath(path) != STANDARD:
        with atomic_file(Path(path).expanduser()) as file:
            file.writelines(_safe_for(file, blocks))
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(_safe_for(sys.stdout, blocks))
        sys.stdout.buffer.flush()
    else:  # a notebook
        sys.stdout.writelines(str(block, "utf-8") for block in _safe_for(sys.stdout, blocks))


def write_fragments(path: PathLike, fragments: Iterable[str]) -> None:
    """Write small pieces of text, joined up to a size that is worth a write."""

    def joined() -> Iterator[str]:
        held = []
        size = 0
        for fragment in fragments:
            held.append(fragment)
            size += len(fragment)
            if size >= _TEXT_BATCH.bytes // 2:
                yield "".join(held)
                held = []
                size = 0
        if held:
            yield "".join(held)

    write_text(path, joined(), str.encode)


def _safe_for(stream: IO[Any], blocks: Iterable[Any]) -> Iterable[Any]:
    """Return the blocks as they are, or for a terminal with their control characters spelled out."""
    if not stream.isatty():
        return blocks
    return (printable(str(block, "utf-8", "backslashreplace"), keep="\n\t").encode() for block in blocks)


def _rebatched(batches: Iterable[Any], rows: int, size: int) -> Iterator[Any]:
    """Regroup batches to `rows` rows, or fewer if that is more than about `size` bytes."""
    held: list[Any] = []
    held_rows = held_bytes = 0
    for batch in batches:
        row_bytes = batch.nbytes // max(len(batch), 1) + 1
        while len(batch):
            count = min(len(batch), rows - held_rows, (size - held_bytes) // row_bytes + 1)
            held.append(batch[:count])
            batch = batch[count:]
            held_rows += count
            held_bytes += count * row_bytes
            if held_rows == rows or held_bytes >= size:
                yield _joined(held)
                held = []
                held_rows = held_bytes = 0
    if held:
        yield _joined(held)


def _joined(batches: list[Any]) -> Any:
    if len(batches) == 1:
        return batches[0]
    return pa.Table.from_batches(batches).combine_chunks(ARROW_MEMORY).to_batches()[0]


def _lines(columns: list[Any], separator: str) -> Any:
    cells = [_cells(column, separator, alone=len(columns) == 1) for column in columns]
    marks = [scalar(separator)] * (len(cells) - 1) + [scalar("\n")]
    parts = itertools.chain.from_iterable(zip(cells, marks, strict=True))
    lines = compute("binary_join_element_wise", *parts, scalar(""), null_handling="replace")
    _, offsets, data = lines.buffers()
    return data[: int(np.frombuffer(offsets, np.int32)[len(lines)])]


def _cells(column: Any, separator: str, alone: bool) -> Any:
    """Return a column as text, in quotes only where a reader would otherwise misread it."""
    column = decoded(column)
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        text = as_text(column)
    else:
        text = as_strings(column)
        awkward = f'[{re.escape(separator)}"\\r\\n]|^[ \\t]|[ \\t]$|^$'
        needed = compute("match_substring_regex", text, pattern=awkward)
        if needed.true_count:
            doubled = compute("replace_substring", text, pattern='"', replacement='""')
            quote = scalar('"')
            enclosed = compute("binary_join_element_wise", quote, doubled, quote, scalar(""))
            text = compute("if_else", needed, enclosed, text)
    return compute("coalesce", text, scalar('""')) if alone and text.null_count else text


def as_strings(column: Any) -> Any:
    """Return any column as text. Lists, structs and maps become JSON, and bytes become hexadecimal."""
    column = decoded(column)
    kind = column.type
    if not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)):
        return as_text(column)
    render = json_text if pa.types.is_nested(getattr(kind, "storage_type", kind)) else _plain
    return from_strings([None if value is None else render(value) for value in python_items(column)])


def _plain(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


json_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
