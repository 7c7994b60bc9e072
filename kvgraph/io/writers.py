"""Tables as CSV, TSV, Parquet or Arrow IPC, chosen by extension and written in one pass."""

from __future__ import annotations

import itertools
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY
from kvgraph.arrays.cutting import python_items
from kvgraph.errors import InputError
from kvgraph.io.arrays import as_text, compute, from_strings, scalar
from kvgraph.io.parts import STANDARD, PathLike, extension
from kvgraph.machine import default_threads
from kvgraph.options import MIB
from kvgraph.runtime.threads import ordered_map
from kvgraph.storage.atomic import atomic_file, is_stream
from kvgraph.terminal import printable

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": "\t"}
_BINARY = (".parquet", ".arrow", ".feather")
TABLE_EXTENSIONS = (*SEPARATORS, *_BINARY)

# A writer has no budget of its own, so all it holds is a few pieces of these sizes.
_TEXT_PIECE = (1 << 15, MIB)
_BINARY_PIECE = (1 << 18, 8 * MIB)
_MAX_THREADS = 4


def check_output(path: PathLike, extensions: Iterable[str] = TABLE_EXTENSIONS) -> None:
    """Refuse a path that cannot be written, before the work whose result it would hold."""
    if os.fspath(path) == STANDARD:
        return
    file = Path(path).expanduser()
    suffix, codec = extension(file)
    if file.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    if is_stream(file) and not suffix:  # a pipe or a device takes CSV
        return
    if suffix not in extensions or (codec and suffix in _BINARY):
        raise InputError(
            f"cannot tell how to write {path}: the extension must be one of {', '.join(extensions)}, "
            "and text may add .gz, .bz2 or .zst"
        )
    folder = file.resolve().parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: no permission to write in {folder}")


def write_table(path: PathLike, schema: Any, batches: Iterable[Any], *, header: bool = True) -> None:
    """Stream Arrow record batches to a file, which appears whole or not at all. "-" is standard output."""
    check_output(path)
    suffix = extension(path)[0]
    if suffix in _BINARY:
        with atomic_file(Path(path).expanduser()) as file, _binary_writer(file, suffix, schema) as writer:
            for piece in _pieces(batches, *_BINARY_PIECE):
                writer.write_batch(piece)
        return
    separator = SEPARATORS.get(suffix, ",")
    names = [[from_strings([name]) for name in schema.names]] if header else []
    pieces = itertools.chain(names, (piece.columns for piece in _pieces(batches, *_TEXT_PIECE)))
    write_text(path, pieces, lambda columns: _lines(columns, separator))


def write_text(path: PathLike, pieces: Iterable[Any], render: Callable[[Any], Any]) -> None:
    """Turn pieces into bytes on threads, compress them as the extension says, and write them in order."""
    codec = extension(path)[1]

    def encode(piece: Any) -> Any:
        if codec is None:
            return render(piece)
        sink = pa.BufferOutputStream(ARROW_MEMORY)  # in all three formats, streams may follow one another
        with pa.CompressedOutputStream(sink, codec) as stream:
            stream.write(render(piece))
        return sink.getvalue()

    blocks = ordered_map(encode, pieces, min(default_threads(), _MAX_THREADS))
    if os.fspath(path) != STANDARD:
        with atomic_file(Path(path).expanduser()) as file:
            file.writelines(_safe_for(file, blocks))
    elif hasattr(sys.stdout, "buffer"):
        sys.stdout.flush()
        sys.stdout.buffer.writelines(_safe_for(sys.stdout, blocks))
        sys.stdout.buffer.flush()
    else:  # a notebook
        sys.stdout.writelines(str(block, "utf-8") for block in _safe_for(sys.stdout, blocks))


def _safe_for(stream: IO[Any], blocks: Iterable[Any]) -> Iterable[Any]:
    """Return the blocks as they are, or for a terminal with their control characters spelled out."""
    if not stream.isatty():
        return blocks
    return (printable(str(block, "utf-8", "backslashreplace"), keep="\n\t").encode() for block in blocks)


def _binary_writer(file: BinaryIO, suffix: str, schema: Any) -> Any:
    if suffix != ".parquet":
        return pa.ipc.new_file(file, schema)
    from pyarrow.parquet import ParquetWriter

    return ParquetWriter(
        file, schema, use_dictionary=False, write_page_checksum=True, memory_pool=ARROW_MEMORY
    )


def _pieces(batches: Iterable[Any], rows: int, size: int) -> Iterator[Any]:
    """Regroup batches to `rows` rows, or fewer if that is more than about `size` bytes."""
    held: list[Any] = []
    held_rows = held_bytes = 0
    for batch in batches:
        row_bytes = batch.nbytes // max(len(batch), 1) + 1
        while len(batch):
            count = min(len(batch), rows - held_rows, (size - held_bytes) // row_bytes + 1)
            held.append(batch[:count])
            batch, held_rows, held_bytes = batch[count:], held_rows + count, held_bytes + count * row_bytes
            if held_rows == rows or held_bytes >= size:
                yield _joined(held)
                held, held_rows, held_bytes = [], 0, 0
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
    """A column as text, in quotes only where a reader would otherwise take it for something else."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        text = as_text(column)
    else:
        text = _as_strings(column)
        awkward = f'[{re.escape(separator)}"\\r\\n]|^[ \\t]|[ \\t]$|^$'
        needed = compute("match_substring_regex", text, pattern=awkward)
        if needed.true_count:
            doubled = compute("replace_substring", text, pattern='"', replacement='""')
            quote = scalar('"')
            text = compute(
                "if_else",
                needed,
                compute("binary_join_element_wise", quote, doubled, quote, scalar("")),
                text,
            )
    return compute("coalesce", text, scalar('""')) if alone and text.null_count else text


def _as_strings(column: Any) -> Any:
    """Lists, structs and maps become JSON, and bytes become hexadecimal."""
    kind = column.type
    if not (pa.types.is_nested(kind) or "binary" in str(kind) or isinstance(kind, pa.BaseExtensionType)):
        return as_text(column)
    render = json_text if pa.types.is_nested(getattr(kind, "storage_type", kind)) else _plain
    return from_strings([None if value is None else render(value) for value in python_items(column)])


def _plain(value: Any) -> str:
    return value.hex() if isinstance(value, bytes) else str(value)


json_text = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain).encode
