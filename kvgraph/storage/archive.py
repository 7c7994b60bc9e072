"""One file of checksummed blocks with a directory: the container of saved graphs, stores and checkpoints.

The layout is in docs/formats.md.
"""

from __future__ import annotations

import os
import struct
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.arrays.objects import decode, encode
from kvgraph.errors import CorruptionError, InputError, StorageError
from kvgraph.storage.allocator import Block
from kvgraph.storage.atomic import atomic_file
from kvgraph.storage.blocks import BlockLayout, checksum_of, pack, shaped, unpack
from kvgraph.storage.process import BUFFER_POOL

_MAGIC = b"\x89kvgraph"
_HEADER = struct.Struct("<8s16sQ")  # magic, kind, format version
_TRAILER = struct.Struct("<Q8s")  # the directory's size, magic

#: Where a block is and what it holds: [offset, size, [[dtype, shape], ...]]. Keep these in the directory.
Entry = list[Any]
_CHECKSUMS = "checksums"  # the archive's own key in the directory


def archive_kind(path: str | os.PathLike[str]) -> str | None:
    """What a file says it is ("graph", "store", "checkpoint"), or None if it is no archive."""
    if not Path(path).is_file():
        return None
    with open(path, "rb") as file:
        header = file.read(_HEADER.size)
    return header[8:24].rstrip(b"\0").decode("latin-1") if header.startswith(_MAGIC) else None


class ArchiveWriter:
    """Appends blocks, from any thread. Whatever is in `directory` at the end is saved with them."""

    def __init__(self, file: BinaryIO) -> None:
        self.directory: dict[str, Any] = {_CHECKSUMS: {}}
        self._file, self._offset, self._lock = file, _HEADER.size, threading.Lock()

    def put(self, arrays: Sequence[np.ndarray]) -> Entry:
        with self._lock:
            offset, block = self._offset, pack(self._offset.to_bytes(8), arrays)
            self._file.write(block)
            self._offset += len(block)
            self.directory[_CHECKSUMS][offset] = checksum_of(block)
        return [offset, len(block), [[dtype_to_descr(array.dtype), list(array.shape)] for array in arrays]]


@contextmanager
def write_archive(path: str | os.PathLike[str], kind: str, version: int) -> Iterator[ArchiveWriter]:
    """Write an archive atomically. Only one of the same kind is ever replaced."""
    if os.path.lexists(path) and archive_kind(path) != kind:
        raise InputError(
            f"{path} exists and is not a saved {kind}, so it is left alone. Choose another name."
        )
    with atomic_file(path) as file:
        header = _HEADER.pack(_MAGIC, kind.encode(), version)
        file.write(header)
        writer = ArchiveWriter(file)
        yield writer
        directory = pack(header, [np.frombuffer(encode(writer.directory), np.uint8)])
        file.write(directory)
        file.write(_TRAILER.pack(len(directory), _MAGIC))


class Archive:
    """An open archive. Opening reads the directory; each block is checked when it is read.

    A block must also have the checksum that it had at opening. A file that is overwritten in place may hold
    sound blocks of another archive at the same offsets.
    """

    def __init__(self, path: str | os.PathLike[str], kind: str, newest_version: int) -> None:
        self.path = str(path)
        try:
            self._file = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"cannot open {path}: {error.strerror}") from error
        self.close = weakref.finalize(self, os.close, self._file)
        size = os.fstat(self._file).st_size
        if size < _HEADER.size + _TRAILER.size:
            raise CorruptionError(f"{path} is cut short, or is not a saved {kind}")
        header = self._read(0, _HEADER.size).tobytes()
        magic, found, self.version = _HEADER.unpack(header)
        if magic != _MAGIC or found.rstrip(b"\0") != kind.encode():
            raise CorruptionError(f"{path} is not a saved {kind}, or its header is damaged")
        length, magic = _TRAILER.unpack(self._read(size - _TRAILER.size, _TRAILER.size).tobytes())
        newer = f"{path} has format version {self.version}, and this kvgraph reads up to {newest_version}"
        try:
            if magic != _MAGIC or length > size - _HEADER.size - _TRAILER.size:
                raise CorruptionError(
                    f"{path} is cut short or damaged: it does not end as a saved {kind} does"
                )
            self._end = size - _TRAILER.size - length  # of the blocks
            block = self._read(self._end, length)
            self.directory: dict[str, Any] = decode(unpack(header, block, length, self.path)[0].data)
        except CorruptionError as error:
            if self.version > newest_version:
                raise CorruptionError(f"{newer}: it is newer, or damaged") from error
            raise
        if self.version > newest_version:
            raise InputError(f"{newer}. Upgrade kvgraph to open it.")
        self._checksums: dict[int, int] = self.directory.pop(_CHECKSUMS, None) or {
            offset: checksum_of(self._read(offset, 8).data) for offset in _offsets(self.directory, size)
        }

    def get(self, entry: Entry) -> tuple[np.ndarray, ...]:
        """Read a block now."""
        return shaped(self._unpacked(entry[0], entry[1]), _layout(entry))

    def block(self, entry: Entry) -> Block:
        """A block that is read when it is needed, and keeps the file open."""
        return Block(_layout(entry), load=partial(self._counted, entry[0], entry[1]))

    def verify(self) -> None:
        """Read every block, and raise `CorruptionError` at the first that is damaged."""
        offsets = sorted(self._checksums)
        for offset, end in zip(offsets, [*offsets[1:], self._end], strict=False):
            self._unpacked(offset, end - offset)

    def _counted(self, offset: int, size: int) -> list[np.ndarray]:
        BUFFER_POOL.traffic.add(read_bytes=size)
        return self._unpacked(offset, size)

    def _unpacked(self, offset: int, size: int) -> list[np.ndarray]:
        block = self._read(offset, size)
        arrays = unpack(offset.to_bytes(8), block, size, f"{self.path} (at byte {offset})")
        if checksum_of(block.data) != self._checksums.get(offset):
            raise CorruptionError(
                f"{self.path} was overwritten while it was open, or is damaged: the block at byte {offset} "
                "is not the one that its directory lists. Open it again."
            )
        return arrays

    def _read(self, offset: int, size: int) -> np.ndarray:
        data, filled = np.empty(size, np.uint8), 0
        while filled < size and (count := os.preadv(self._file, [data[filled:].data], offset + filled)):
            filled += count
        return data[:filled]


def _offsets(item: Any, end: int) -> Iterator[int]:
    """Yield the offset of every entry in a directory that lists no checksums, as the earliest do not."""
    match item:
        case [int(offset), int(), list()] if 0 <= offset < end:
            yield offset
        case list() | tuple() | dict():
            for inner in item.values() if isinstance(item, dict) else item:
                yield from _offsets(inner, end)


def _layout(entry: Entry) -> BlockLayout:
    return tuple((descr_to_dtype(descr), tuple(shape)) for descr, shape in entry[2])
