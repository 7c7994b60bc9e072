"""The compiled side of `pages.py`: reading and writing a few bytes of an array, wherever its block is.

Kernels get `pages`, the address of a `PageReader`'s state, and name an array by its *entry* in that reader.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import array_at, call_back, inlined, item_like, kernel, transfer
from kvgraph.storage.blocks import PAGE_SIZE, SUM_SIZE

#: The bits of a position within a page, and the 32-bit words in one.
_PAGE_BITS = PAGE_SIZE.bit_length() - 1
_WORDS = PAGE_SIZE // 4
#: A page and its checksum, as the cache and a page file hold them.
FRAME_SIZE = PAGE_SIZE + 8
#: What the reader's callback is told of an entry.
OPEN, DAMAGED, UNWRITTEN = range(3)
#: Set in the name of a cached page that holds an entry's checksums, and not its data.
_OF_SUMS = 1 << 31
#: The name in a frame that holds no page.
NO_PAGE = -1
#: The golden ratio in 64 bits. Multiplying by it spreads numbers over the high bits.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)

ENTRY = np.dtype(
    [
        #: The array's address if the reader holds it in memory, and otherwise 0.
        ("address", np.int64),
        #: Its file, or -1 if the entry has not been opened; and where its first page is in that.
        ("file", np.int64),
        ("offset", np.int64),
        #: Where the file has its pages' checksums, or -1 if each page is a frame with its own.
        ("sums", np.int64),
        ("size", np.int64),
        ("seed", np.uint64),
    ]
)
PAGES = np.dtype(
    [
        #: The addresses of the entries, and of the reader's callback.
        ("entries", np.int64),
        ("callback", np.int64),
        #: The cache: its number of frames, and the addresses of those, of their pages' names and of a flag
        #: for each that says whether it has been changed.
        ("frame_count", np.uint64),
        ("frames", np.int64),
        ("names", np.int64),
        ("changed", np.int64),
        #: The addresses of the system's pread and pwrite, and of the checksum's factors.
        ("pread", np.int64),
        ("pwrite", np.int64),
        ("factors", np.int64),
        #: The pages that have been read from files.
        ("reads", np.int64),
    ]
)
_ENTRY = item_like(ENTRY)
_PAGES = item_like(PAGES)
_ENTRY_SIZE = ENTRY.itemsize


def checksum_factors() -> np.ndarray:
    """Return a fixed odd number for each 32-bit word of a page. They are part of the saved format."""
    mixed = np.arange(1, _WORDS + 1, dtype=np.uint64) * _GOLDEN
    mixed ^= mixed >> np.uint64(29)
    return mixed * _GOLDEN | np.uint64(1)


@inlined
def page_item(pages: int, entry: int, position: int, like: Any) -> Any:
    """Return one item of an array of numbers, whose NumPy type is `like`."""
    size = array_at(0, 1, like).itemsize
    return array_at(_address_of(pages, entry, position * size, False), 1, like)[0]


@inlined
def read_pages(pages: int, entry: int, start: int, size: int, target: int) -> None:
    """Copy `size` bytes of an array, from its byte `start` on, to the address `target`."""
    done = 0
    while done < size:
        count = min(PAGE_SIZE - ((start + done) & (PAGE_SIZE - 1)), size - done)
        _copy(_address_of(pages, entry, start + done, False), target + done, count)
        done += count


@inlined
def write_pages(pages: int, entry: int, start: int, size: int, source: int) -> None:
    """The reverse of `read_pages`, for an entry that was added as writable."""
    done = 0
    while done < size:
        count = min(PAGE_SIZE - ((start + done) & (PAGE_SIZE - 1)), size - done)
        _copy(source + done, _address_of(pages, entry, start + done, True), count)
        done += count


@inlined
def held_address(pages: int, entry: int) -> int:
    """Return the address of a whole array if the reader holds it in memory, and otherwise 0."""
    return int(_opened(array_at(pages, 1, _PAGES)[0], entry).address)


@inlined
def page_name(entry: int, byte: int) -> int:
    """Return the number by which the cache knows the page that has a byte of an array."""
    return entry << 32 | byte >> _PAGE_BITS


@inlined
def cached_address(pages: int, entry: int, byte: int, changing: bool) -> int:
    """Return the address of a byte of an array if its page is in the cache, and otherwise 0."""
    state = array_at(pages, 1, _PAGES)[0]
    name = page_name(entry, byte)
    frame = _frame_for(state, name)
    if _names(state)[np.uint64(frame)] != name:
        return 0
    if changing:
        _changed(state)[np.uint64(frame)] = 1
    return int(state.frames + frame * FRAME_SIZE + (byte & (PAGE_SIZE - 1)))


def load_page(pages: int, name: int) -> int:
    """As a `NativeFunction`, bring a page into the cache. Return 0 if the reader's callback has raised."""
    try:
        return _address_of(pages, name >> 32, (name & (_OF_SUMS - 1)) << _PAGE_BITS, False)
    except Exception:
        return 0


def seed_from(seed: int, page: int) -> int:
    """Return the seed that gives an array's part from a page on the checksums that it has in the whole."""
    return (seed + page * int(_GOLDEN)) % (1 << 64)


@kernel
def copy_from_pages(pages: int, entry: int, start: int, out: np.ndarray) -> None:
    read_pages(pages, entry, start, len(out), np.int64(out.ctypes.data))


@kernel
def write_changed_pages(pages: int) -> None:
    """Write every changed page in the cache to its file."""
    state = array_at(pages, 1, _PAGES)[0]
    for frame in range(np.int64(state.frame_count)):
        _write_back(state, frame)


@kernel
def fill_page_sums(data: np.ndarray, seed: np.uint64, factors: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Return the checksum of each page of some bytes. `last` is a page of zeros, to pad a short page in."""
    sums = np.empty((len(data) + PAGE_SIZE - 1) >> _PAGE_BITS, np.uint32)
    for page in range(len(sums)):
        start = np.int64(data.ctypes.data) + (page << _PAGE_BITS)
        size = len(data) - (page << _PAGE_BITS)
        if size < PAGE_SIZE:
            _copy(start, np.int64(last.ctypes.data), size)
            start = np.int64(last.ctypes.data)
        sums[page] = _checksum(start, page, seed, np.int64(factors.ctypes.data))
    return sums


@inlined
def _checksum(start: int, page: int, seed: np.uint64, factors: int) -> Any:
    """Multilinear hashing (Lemire and Kaser, 2014) of a page that is padded with zeros."""
    words = array_at(start, _WORDS, np.uint32)
    weights = array_at(factors, _WORDS, np.uint64)
    total = seed + np.uint64(page) * _GOLDEN
    for word in range(_WORDS):
        total += np.uint64(words[word]) * weights[word]
    return np.uint32(total >> np.uint64(32))


@inlined
def _opened(state: Any, entry: int) -> Any:
    found = array_at(state.entries + entry * _ENTRY_SIZE, 1, _ENTRY)[0]
    if found.address == 0 and found.file < 0:
        call_back(state.callback, OPEN, entry)
    return found


@inlined
def _address_of(pages: int, entry: int, byte: int, changing: bool) -> int:
    """Return the address of a byte of an array. It holds to the end of that page, until the next call."""
    state = array_at(pages, 1, _PAGES)[0]
    found = _opened(state, entry)
    if found.address:
        return int(found.address + byte)
    page = byte >> _PAGE_BITS
    name = entry << 32 | page
    frame = _frame_for(state, name)
    if _names(state)[frame] != name:
        _load(state, entry, page, frame)
    if changing:
        _changed(state)[frame] = 1
    return int(state.frames + frame * FRAME_SIZE + (byte & (PAGE_SIZE - 1)))


@inlined
def _frame_for(state: Any, name: int) -> int:
    """Return the one frame of the cache in which a page can be."""
    spread = (np.uint64(name) * _GOLDEN) >> np.uint64(32)
    return int(np.int64((spread * state.frame_count) >> np.uint64(32)))


@inlined
def _load(state: Any, entry: int, page: int, frame: int) -> None:
    """Read a page into a frame, and check it."""
    found = _opened(state, entry)
    start = state.frames + frame * FRAME_SIZE
    if found.sums < 0:
        _fill(state, entry, frame, found.offset + page * FRAME_SIZE, FRAME_SIZE)
        expected = array_at(start + PAGE_SIZE, 1, np.uint32)[0]
    else:
        expected = _stored_sum(state, entry, page)
        position = page << _PAGE_BITS
        _fill(state, entry, frame, found.offset + position, min(found.size - position, PAGE_SIZE))
    if _checksum(start, page, found.seed, state.factors) != expected:
        call_back(state.callback, DAMAGED, entry)
    _names(state)[frame] = entry << 32 | page


@inlined
def _stored_sum(state: Any, entry: int, page: int) -> Any:
    """Return a page's checksum from a saved file. A damaged one shows when it does not match."""
    found = _opened(state, entry)
    byte = page * SUM_SIZE
    name = entry << 32 | _OF_SUMS | byte >> _PAGE_BITS
    frame = _frame_for(state, name)
    if _names(state)[frame] != name:
        first = byte & -PAGE_SIZE
        all_sums = ((found.size + PAGE_SIZE - 1) >> _PAGE_BITS) * SUM_SIZE
        _fill(state, entry, frame, found.sums + first, min(all_sums - first, PAGE_SIZE))
        _names(state)[frame] = name
    return array_at(state.frames + frame * FRAME_SIZE + (byte & (PAGE_SIZE - 1)), 1, np.uint32)[0]


@inlined
def _fill(state: Any, entry: int, frame: int, offset: int, size: int) -> None:
    """Give up the page in a frame, and read bytes of an entry's file there. Zeros fill the rest."""
    _write_back(state, frame)
    _names(state)[frame] = NO_PAGE
    start = state.frames + frame * FRAME_SIZE
    if size <= 0 or transfer(state.pread, _opened(state, entry).file, start, size, offset) != size:
        call_back(state.callback, DAMAGED, entry)
    rest = array_at(start, PAGE_SIZE, np.uint8)
    for byte in range(size, PAGE_SIZE):
        rest[np.uint64(byte)] = 0
    state.reads += 1


@inlined
def _write_back(state: Any, frame: int) -> None:
    if not _changed(state)[frame]:
        return
    name = _names(state)[frame]
    entry = name >> 32
    page = name & (_OF_SUMS - 1)
    found = _opened(state, entry)
    start = state.frames + frame * FRAME_SIZE
    array_at(start + PAGE_SIZE, 1, np.uint32)[0] = _checksum(start, page, found.seed, state.factors)
    if transfer(state.pwrite, found.file, start, FRAME_SIZE, found.offset + page * FRAME_SIZE) != FRAME_SIZE:
        call_back(state.callback, UNWRITTEN, entry)
    _changed(state)[frame] = 0


@inlined
def _names(state: Any) -> np.ndarray:
    return array_at(state.names, np.int64(state.frame_count), np.int64)


@inlined
def _changed(state: Any) -> np.ndarray:
    return array_at(state.changed, np.int64(state.frame_count), np.uint8)


@inlined
def _copy(source: int, target: int, size: int) -> None:
    old = array_at(source, size, np.uint8)
    new = array_at(target, size, np.uint8)
    for byte in range(size):
        new[np.uint64(byte)] = old[np.uint64(byte)]
