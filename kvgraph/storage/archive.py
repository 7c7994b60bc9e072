"""One file of checksummed blocks with a directory: the container of saved graphs, stores and checkpoints.

The layout is in docs/formats.md.
"""

from __future__ import annotations

import itertools
import math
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
from kvgraph.storage.allocator import Block, PagedArray
from kvgraph.storage.atomic import atomic_file
from kvgraph.storage.blocks import (
    PAGE_SIZE,
    SUM_SIZE,
    BlockLayout,
    array_offsets,
    checksum_of,
    pack,
    shaped,
    unpack,
)
from kvgraph.storage.process import BUFFER_POOL

#: The bytes with which an archive begins and ends.
_MAGIC = b"\x89kvgraph"
#: The bytes that the header has for the kind.
_KIND_SIZE = 16
_HEADER = struct.Struct(f"<8s{_KIND_SIZE}sQ")  # magic, kind, format version
_TRAILER = struct.Struct("<Q8s")  # the directory's size, magic

#: Where a block is and what it holds: [offset, size, [[dtype, shape], ...]]. Keep these in the directory.
Entry = list[Any]
#: The archive's own keys in the directory. Each has a number for some blocks, by their offsets.
_CHECKSUMS = "checksums"
_PAGE_SUMS = "page_sums"


def archive_kind(path: str | os.PathLike[str]) -> str | None:
    """Return what a file says it is ("graph", "store", "checkpoint"), or None if it is no archive."""
    if not Path(path).is_file():
        return None
    with open(path, "rb") as file:
        header = file.read(_HEADER.size)
    if not header.startswith(_MAGIC):
        return None
    kind = header[len(_MAGIC) : len(_MAGIC) + _KIND_SIZE]
    return kind.rstrip(b"\0").decode("latin-1")


class ArchiveWriter:
    """Appends blocks, from any thread. Whatever is in `directory` at the end is saved with them."""

    def __init__(self, file: BinaryIO) -> None:
        self.directory: dict[str, Any] = {_CHECKSUMS: {}}
        self._file = file
        self._offset = _HEADER.size
        self._lock = threading.Lock()

    def put(self, arrays: Sequence[np.ndarray]) -> Entry:
        """Append arrays as one block, and return the entry by which to read them."""
        with self._lock:
            offset = self._offset
            block = pack(offset.to_bytes(8), arrays)
            self._file.write(block)
            self._offset += len(block)
            self.directory[_CHECKSUMS][offset] = checksum_of(block)
        layout = [[dtype_to_descr(array.dtype), list(array.shape)] for array in arrays]
        return [offset, len(block), layout]

    def put_paged(self, arrays: Sequence[np.ndarray]) -> Entry:
        """`put`, followed by a block with the checksums of the arrays' pages."""
        from kvgraph.storage.page_file import page_sums  # a message store needs no kernel

        entry = self.put(arrays)
        checksum = self.directory[_CHECKSUMS][entry[0]]
        sums = self.put([page_sums(array, _seed(checksum, number)) for number, array in enumerate(arrays)])
        self.directory.setdefault(_PAGE_SUMS, {})[entry[0]] = sums[0]
        return entry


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
            self.descriptor = os.open(path, os.O_RDONLY)
        except OSError as error:
            raise StorageError(f"cannot open {path}: {error.strerror}") from error
        self.close = weakref.finalize(self, os.close, self.descriptor)
        size = os.fstat(self.descriptor).st_size
        if size < _HEADER.size + _TRAILER.size:
            raise CorruptionError(f"{path} is cut short, or is not a saved {kind}")
        header = self._read(0, _HEADER.size).tobytes()
        magic, found, self.version = _HEADER.unpack(header)
        if magic != _MAGIC or found.rstrip(b"\0") != kind.encode():
            raise CorruptionError(f"{path} is not a saved {kind}, or its header is damaged")
        newer = f"{path} has format version {self.version}, and this kvgraph reads up to {newest_version}"
        try:
            self.directory = self._read_directory(header, size, kind)
        except CorruptionError as error:
            if self.version > newest_version:
                raise CorruptionError(f"{newer}: it is newer, or damaged") from error
            raise
        if self.version > newest_version:
            raise InputError(f"{newer}. Upgrade kvgraph to open it.")
        #: By offset, the checksum of each block.
        self._checksums: dict[int, int] = self.directory.pop(_CHECKSUMS, {})
        #: By offset, where the checksums of a block's pages are.
        self._page_sums: dict[int, int] = self.directory.pop(_PAGE_SUMS, {})
        if not self._checksums:  # the earliest archives list none
            for offset in _offsets(self.directory, size):
                self._checksums[offset] = checksum_of(self._read(offset, 8).data)

    def _read_directory(self, header: bytes, file_size: int, kind: str) -> dict[str, Any]:
        """Return the directory, and note where the blocks before it end."""
        trailer_start = file_size - _TRAILER.size
        length, magic = _TRAILER.unpack(self._read(trailer_start, _TRAILER.size).tobytes())
        if magic != _MAGIC or length > trailer_start - _HEADER.size:
            raise CorruptionError(
                f"{self.path} is cut short or damaged: it does not end as a saved {kind} does"
            )
        self._blocks_end: int = trailer_start - length
        block = self._read(self._blocks_end, length)
        return decode(unpack(header, block, length, self.path)[0].data)

    def get(self, entry: Entry) -> tuple[np.ndarray, ...]:
        """Read a block now."""
        offset, size, _ = entry
        return shaped(self._unpacked(offset, size), _layout(entry))

    def block(self, entry: Entry) -> Block:
        """Return a block that is read when it is needed, and keeps the file open."""
        offset, size, _ = entry
        block = Block(_layout(entry), load=partial(self._counted, offset, size))
        if offset in self._page_sums:
            block.pages = self._pages(offset, block.layout)
        return block

    def _pages(self, offset: int, layout: BlockLayout) -> list[PagedArray]:
        sizes = [dtype.itemsize * math.prod(shape) for dtype, shape in layout]
        starts = array_offsets(offset, sizes)
        sums = array_offsets(self._page_sums[offset], [SUM_SIZE * -(-size // PAGE_SIZE) for size in sizes])
        seeds = [_seed(self._checksums[offset], number) for number in range(len(sizes))]
        return [PagedArray(self, *place) for place in zip(starts, sizes, sums, seeds, strict=True)]

    def verify(self) -> None:
        """Read every block, and raise `CorruptionError` at the first that is damaged."""
        bounds = [*sorted(self._checksums), self._blocks_end]
        for offset, end in itertools.pairwise(bounds):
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
        """Return `size` bytes from an offset, or fewer if the file ends before."""
        data = np.empty(size, np.uint8)
        filled = 0
        while filled < size:
            count = os.preadv(self.descriptor, [data[filled:].data], offset + filled)
            if not count:
                break
            filled += count
        return data[:filled]


def _offsets(item: Any, end: int) -> Iterator[int]:
    """Yield the offset of every entry in a directory, or in a part of one."""
    match item:
        case [int(offset), int(), list()] if 0 <= offset < end:
            yield offset
        case dict():
            yield from _offsets(list(item.values()), end)
        case list() | tuple():
            for inner in item:
                yield from _offsets(inner, end)


def _seed(checksum: int, array: int) -> int:
    """Return the seed for the pages of one of a block's arrays, with which those of any other fail."""
    return (checksum + (array << 32)) % (1 << 64)


def _layout(entry: Entry) -> BlockLayout:
    _, _, layout = entry
    return tuple((descr_to_dtype(descr), tuple(shape)) for descr, shape in layout)
