"""The one way arrays become bytes, for spills, saved graphs and checkpoints alike.

A block is little-endian 64-bit words, then data: an XXH3 checksum of all that follows, the number of
arrays, each array's size in bytes, and the arrays, each padded to a multiple of 8 bytes. The checksum
is seeded with the block's name, so a block that turns up under another name fails too.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np
import xxhash

from kvgraph.errors import CorruptionError

#: The dtype and shape of each array in a block.
BlockLayout = tuple[tuple[np.dtype[Any], tuple[int, ...]], ...]
#: The bytes in a page, and in its checksum. Each array of a block starts a page, and its last may be short.
PAGE_SIZE = 1024
SUM_SIZE = 4
#: The checksum and the number of arrays, with which a block begins.
_START = struct.Struct("<2Q")
#: The same, and the size of the first array.
_START_OF_ONE = struct.Struct("<3Q")
#: Zeros from which to take an array's padding.
_PADDING = np.zeros(8, np.uint8)


def pack(name: bytes, arrays: Sequence[np.ndarray]) -> memoryview:
    """Make a read-only block. NumPy copies without the GIL, where `bytes.join` would hold it."""
    header = np.array([0, len(arrays), *(array.nbytes for array in arrays)], "<u8")
    parts = [header.view(np.uint8)]
    for array in arrays:
        parts.append(array.ravel().view(np.uint8))
        parts.append(_PADDING[: -array.nbytes % 8])
    block = np.concatenate(parts)
    struct.pack_into("<Q", block.data, 0, _checksum(name, block[8:]))
    return block.data.toreadonly()


def unpack(name: bytes, block: Any, size: int, place: str) -> list[np.ndarray]:
    """Check a block that should be `size` bytes long, and return its arrays as writable bytes."""
    if block is None:
        raise CorruptionError(f"a block is missing from {place}")
    data = np.frombuffer(block, np.uint8)
    if len(data) != size or size < _START.size:
        raise CorruptionError(f"a block in {place} is cut or damaged: it has {len(data)} bytes, not {size}")
    is_aligned = data.ctypes.data % 8 == 0
    if not (data.flags.writeable and is_aligned):
        data = data.copy()
    checksum, count = _START.unpack_from(data.data)
    if checksum != _checksum(name, data[8:]):
        raise CorruptionError(f"a block in {place} is damaged: its checksum does not match")
    lengths = struct.unpack_from(f"<{count}Q", data.data, _START.size)
    start = _START.size + 8 * count
    arrays = []
    for length in lengths:
        arrays.append(data[start : start + length])
        padding = -length % 8
        start += length + padding
    return arrays


def pack_bytes(name: bytes, *parts: bytes) -> bytes:
    """Make the block that `pack` makes of arrays with these bytes. For small ones it is much quicker."""
    body = struct.pack(f"<{1 + len(parts)}Q", len(parts), *map(len, parts))
    for part in parts:
        body += part + bytes(-len(part) % 8)
    checksum = xxhash.xxh3_64_intdigest(body, xxhash.xxh3_64_intdigest(name))
    return checksum.to_bytes(8, "little") + body


def unpack_bytes(name: bytes, block: bytes | memoryview | None, place: str) -> bytes:
    """Check a small block of one array, and return that array's bytes."""
    if block is None:
        raise CorruptionError(f"a block is missing from {place}")
    if len(block) < _START_OF_ONE.size:
        raise CorruptionError(f"a block in {place} is cut or damaged: it has only {len(block)} bytes")
    checksum, _, length = _START_OF_ONE.unpack_from(block)
    if checksum != xxhash.xxh3_64_intdigest(block[8:], xxhash.xxh3_64_intdigest(name)):
        raise CorruptionError(f"a block in {place} is damaged: its checksum does not match")
    return bytes(block[_START_OF_ONE.size : _START_OF_ONE.size + length])


def array_offsets(start: int, sizes: Sequence[int]) -> list[int]:
    """Return where arrays of these sizes lie, in a block that begins at `start`."""
    offsets = []
    offset = start + _START.size + 8 * len(sizes)
    for size in sizes:
        offsets.append(offset)
        offset += size + -size % 8
    return offsets


def checksum_of(block: memoryview) -> int:
    """Return the checksum that a block begins with, without checking it."""
    return int.from_bytes(block[:8], "little")


def layout_of(arrays: Sequence[np.ndarray]) -> BlockLayout:
    return tuple((array.dtype, array.shape) for array in arrays)


def shaped(arrays: Sequence[np.ndarray], layout: BlockLayout) -> tuple[np.ndarray, ...]:
    """Give unpacked bytes their types and shapes back."""
    return tuple(data.view(dtype).reshape(shape) for data, (dtype, shape) in zip(arrays, layout, strict=True))


def _checksum(name: bytes, data: np.ndarray) -> int:
    digest = xxhash.xxh3_64(seed=xxhash.xxh3_64_intdigest(name))
    digest.update(data.data)
    return digest.intdigest()
