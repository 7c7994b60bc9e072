"""The kernels of `codec.py`, which fill and read many leaves at a call. They see messages only as bytes.

They give the same bytes and arrays as its plain Python does.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.arrays.ragged import Bytes, Ragged
from kvgraph.compiler.kernels import array_at, borrowed, frozen, inlined, kernel
from kvgraph.stores.leaves import HEADER_SIZE
from kvgraph.stores.rows import Grouped, offsets_of

#: Where a leaf's header has its numbers of ids and of messages, the width of a message, and its places.
_COUNTS_AT = 8
_WIDTH_AT = 12
_PLACES_AT = 16
#: The places in a header: where each part but the first begins, and where the last one ends.
_HIGH, _IDS, _TEXT, _STARTS, _KEYS, _BOUNDS, _DATA, _END = range(8)
#: Flips an int64's highest bit, so that its bytes sort as its value does.
_SIGN = np.int64(-(1 << 63))
#: The first byte of the fences of a text id.
_COLON = ord(":")
#: More than the bytes that a leaf adds to its messages, but for those of text ids.
_LEAF_OVERHEAD = HEADER_SIZE + 80
#: How often the bytes of a leaf's last id may be repeated: in the next leaf, and escaped in two fences.
_ID_REPEATS = 5
_NO_NUMBERS = np.empty(0, np.int64)
_NO_BYTES = np.empty(0, np.uint8)


class FlatRows(NamedTuple):
    """`Grouped` as flat arrays. Those that it does not need are empty."""

    #: The ids if they are integers, or else their offsets in `text`.
    ids: np.ndarray
    text: np.ndarray
    starts: np.ndarray
    keys: np.ndarray
    #: The offsets of the messages in `data`, if they vary in size.
    bounds: np.ndarray
    data: np.ndarray
    integer_ids: bool
    #: The key of all messages, if `keys` is empty.
    key: int
    #: The bytes in a message, or 0 if they vary.
    width: int


def encode_leaves(
    rows: Grouped, kind: ItemType, stops: np.ndarray, groups: np.ndarray, low: bytes
) -> tuple[list[bytes], list[bytes]]:
    """Return the bytes and the upper fences of the leaves that end at `stops`, with the ids at `groups`.

    More messages must follow the last of them.
    """
    flat = _flattened(rows, kind)
    room = rows.nbytes + len(low) + len(stops) * _LEAF_OVERHEAD
    if not flat.integer_ids:
        room += _ID_REPEATS * int((flat.ids[groups + 1] - flat.ids[groups]).sum())
    out = np.empty(room, np.uint8)
    starts, ends, high_starts, high_ends = _fill_leaves(
        flat, stops, groups, np.frombuffer(low, np.uint8), out
    )
    view = out.data
    blocks = [view[start:end].tobytes() for start, end in zip(starts.tolist(), ends.tolist(), strict=True)]
    places = zip(blocks, (high_starts - starts).tolist(), (high_ends - starts).tolist(), strict=True)
    return blocks, [block[start:end] for block, start, end in places]


def _flattened(rows: Grouped, kind: ItemType) -> FlatRows:
    has_text = isinstance(rows.ids, Ragged)
    has_one_key = isinstance(rows.keys, int)
    data = rows.messages.data if kind.varying else rows.messages
    return FlatRows(
        ids=frozen(rows.ids.offsets if has_text else rows.ids),
        text=frozen(rows.ids.data if has_text else _NO_BYTES),
        starts=frozen(rows.offsets),
        keys=frozen(_NO_NUMBERS if has_one_key else rows.keys),
        bounds=frozen(rows.messages.offsets * kind.dtype.itemsize if kind.varying else _NO_NUMBERS),
        data=frozen(data).reshape(-1).view(np.uint8),
        integer_ids=not has_text,
        key=rows.keys if has_one_key else 0,
        width=0 if kind.varying else kind.dtype.itemsize,
    )


def decode_leaves(blocks: Sequence[bytes], integer_ids: bool, kind: ItemType) -> Grouped | None:
    """Return the messages in the bytes of some leaves, as new arrays; or None if they have none."""
    joined = np.frombuffer(b"".join(blocks), np.uint8)
    ends = offsets_of(np.fromiter(map(len, blocks), np.int64, len(blocks)))
    id_count, text_size, size, data_size, keys_vary, key = _measure_leaves(joined, ends)
    if not size:
        return None
    flat = FlatRows(
        ids=np.empty(id_count + 1, np.int64),
        text=np.empty(text_size, np.uint8),
        starts=np.empty(id_count + 1, np.int64),
        keys=np.empty(size if keys_vary else 0, np.int64),
        bounds=np.empty(size + 1 if kind.varying else 1, np.int64),
        data=np.empty(data_size, np.uint8),
        integer_ids=integer_ids,
        key=key,
        width=0 if kind.varying else kind.dtype.itemsize,
    )
    distinct = _read_leaves(joined, ends, flat)
    ids = flat.ids[:distinct] if integer_ids else Bytes(flat.ids[: distinct + 1], flat.text)
    arrays = (flat.bounds // kind.dtype.itemsize, flat.data) if kind.varying else (flat.data,)
    return Grouped(ids, flat.starts[: distinct + 1], flat.keys if keys_vary else key, kind.unflatten(arrays))


@inlined
def _address(array: np.ndarray, position: int) -> int:
    return int(np.int64(array.ctypes.data)) + position * array.itemsize


@inlined
def _copy(source: int, target: int, size: int) -> int:
    """Copy bytes between addresses. Return the address after them in the target."""
    old = array_at(source, size, np.uint8)
    new = array_at(target, size, np.uint8)
    for position in range(size):
        new[position] = old[position]
    return target + size


@inlined
def _are_equal(ours: int, theirs: int, size: int) -> bool:
    """Return whether the bytes at two addresses are the same."""
    our_bytes = array_at(ours, size, np.uint8)
    their_bytes = array_at(theirs, size, np.uint8)
    position = 0
    while position < size and our_bytes[position] == their_bytes[position]:
        position += 1
    return position == size


@inlined
def _put_number(at: int, number: int) -> int:
    """Write eight bytes, highest first. Return the address after them, as each `_put` does."""
    out = array_at(at, 8, np.uint8)
    for step in range(8):
        out[step] = (number >> (56 - 8 * step)) & 0xFF
    return at + 8


@inlined
def _number_at(at: int) -> int:
    number = 0
    for byte in array_at(at, 8, np.uint8):
        number = (number << 8) | byte
    return number


@inlined
def _put_prefix(at: int, rows: FlatRows, group: int) -> int:
    """Write `fences.prefix_of` an id."""
    if rows.integer_ids:
        return _put_number(at, rows.ids[group] ^ _SIGN)
    out = array_at(at, 2 * (rows.ids[group + 1] - rows.ids[group]) + 3, np.uint8)
    out[0] = _COLON
    size = 1
    for position in range(rows.ids[group], rows.ids[group + 1]):
        out[size] = rows.text[position]
        size += 1
        if rows.text[position] == 0:
            out[size] = 1
            size += 1
    out[size] = 0
    out[size + 1] = 0
    return at + size + 2


@inlined
def _put_fence(at: int, rows: FlatRows, stop: int, group: int, low_size: int) -> int:
    """Write the upper fence of a leaf that ends at `stop`. Its lower fence lies just before `at`."""
    key_at = _put_prefix(at, rows, group)
    if stop == rows.starts[group + 1]:
        return _put_number(_put_number(key_at, -1), -1)
    key = rows.keys[stop - 1] if len(rows.keys) else rows.key
    serial_at = _put_number(key_at, key ^ _SIGN)
    serial = 0
    if len(rows.keys) and rows.keys[stop] > key:
        serial = -1
    elif low_size == serial_at + 8 - at and _are_equal(at - low_size, at, low_size - 8):
        serial = _number_at(at - 8) + 1
    return _put_number(serial_at, serial)


@inlined
def _put_strings(at: int, offsets: np.ndarray, data: np.ndarray, start: int, stop: int) -> int:
    """Write the offsets of a range of byte strings, and then their bytes."""
    out = array_at(at, stop - start + 1, np.uint32)
    first = offsets[start]
    for step in range(len(out)):
        out[step] = offsets[np.uint64(start + step)] - first
    return _copy(_address(data, first), at + out.nbytes, offsets[stop] - first)


@inlined
def _put_rows(leaf: int, rows: FlatRows, first: int, last: int, start: int, stop: int) -> None:
    """Write all of a leaf but its fences: the messages from `start` to `stop`, of the ids `first`..`last`."""
    places = array_at(leaf + _PLACES_AT, 8, np.uint32)
    id_count = last + 1 - first
    size = stop - start
    array_at(leaf, 1, np.int64)[0] = rows.key
    array_at(leaf + _COUNTS_AT, 2, np.uint16)[0] = id_count
    array_at(leaf + _COUNTS_AT, 2, np.uint16)[1] = size
    array_at(leaf + _WIDTH_AT, 1, np.uint32)[0] = rows.width
    at = leaf + places[_IDS]
    if rows.integer_ids:
        at = _copy(_address(rows.ids, first), at, 8 * id_count)
        places[_TEXT] = at - leaf
    else:
        places[_TEXT] = at + 4 * (id_count + 1) - leaf
        at = _put_strings(at, rows.ids, rows.text, first, last + 1)
    places[_STARTS] = at - leaf
    starts = array_at(at, id_count + 1, np.uint16)
    for step in range(id_count):
        starts[step] = rows.starts[np.uint64(first + step)] - start
    starts[0] = 0
    starts[id_count] = size
    at += starts.nbytes
    places[_KEYS] = at - leaf
    if len(rows.keys):
        at = _copy(_address(rows.keys, start), at, 8 * size)
    places[_BOUNDS] = at - leaf
    if rows.width:
        places[_DATA] = at - leaf
        at = _copy(_address(rows.data, start * rows.width), at, size * rows.width)
    else:
        places[_DATA] = at + 4 * (size + 1) - leaf
        at = _put_strings(at, rows.bounds, rows.data, start, stop)
    places[_END] = at - leaf


@kernel
def _fill_leaves(
    owned: FlatRows, stops: np.ndarray, groups: np.ndarray, low: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Write leaves to `out`. Return where each starts and ends in it, and where its upper fence does."""
    rows = borrowed(owned)
    extents = np.empty((4, len(stops)), np.int64)
    base = _address(out, 0)
    leaf = base
    low_at = _address(low, 0)
    low_size = len(low)
    first = 0
    start = 0
    for number in range(len(stops)):
        stop = stops[number]
        group = groups[number]
        places = array_at(leaf + _PLACES_AT, 8, np.uint32)
        high_at = _copy(low_at, leaf + HEADER_SIZE, low_size)
        ids_at = _put_fence(high_at, rows, stop, group, low_size)
        places[_HIGH] = high_at - leaf
        places[_IDS] = ids_at - leaf
        _put_rows(leaf, rows, first, group, start, stop)
        extents[0, number] = leaf - base
        leaf += places[_END]
        extents[1, number] = leaf - base
        extents[2, number] = high_at - base
        extents[3, number] = ids_at - base
        low_at = high_at
        low_size = ids_at - high_at
        first = group + 1 if stop == rows.starts[group + 1] else group
        start = stop
    return extents


@inlined
def _counts_of(leaf: int) -> tuple[int, int]:
    """Return a leaf's numbers of ids and of messages."""
    counts = array_at(leaf + _COUNTS_AT, 2, np.uint16)
    return int(np.int64(counts[0])), int(np.int64(counts[1]))


@kernel
def _measure_leaves(joined: np.ndarray, ends: np.ndarray) -> tuple[int, int, int, int, bool, int]:
    """Return some blocks' ids, bytes of text, messages and bytes of data; whether keys vary; and one key."""
    id_count = text = size = data = key = 0
    keys_vary = False
    for number in range(len(ends) - 1):
        leaf = _address(joined, ends[number])
        leaf_ids, leaf_size = _counts_of(leaf)
        places = array_at(leaf + _PLACES_AT, 8, np.uint32)
        if leaf_size == 0:
            continue
        leaf_key = array_at(leaf, 1, np.int64)[0]
        if places[_KEYS] < places[_BOUNDS] or (size > 0 and leaf_key != key):
            keys_vary = True
        key = leaf_key
        id_count += leaf_ids
        size += leaf_size
        text += int(np.int64(places[_STARTS] - places[_TEXT]))
        data += int(np.int64(places[_END] - places[_DATA]))
    return id_count, text, size, data, keys_vary, key


@inlined
def _take_strings(
    at: int, count: int, skipped: int, offsets: np.ndarray, data: np.ndarray, done: int
) -> None:
    """Append a leaf's `count` strings, but for the first `skipped`, to the `done` that are in two arrays."""
    bounds = array_at(at, count + 1, np.uint32)
    first = np.int64(bounds[skipped])
    shift = offsets[done] - first
    for step in range(1, count + 1 - skipped):
        offsets[np.uint64(done + step)] = bounds[np.uint64(skipped + step)] + shift
    _copy(at + bounds.nbytes + first, _address(data, offsets[done]), bounds[count] - first)


@inlined
def _goes_on(leaf: int, rows: FlatRows, last: int) -> bool:
    """Return whether a leaf begins with the id at the position `last`."""
    places = array_at(leaf + _PLACES_AT, 8, np.uint32)
    if rows.integer_ids:
        return array_at(leaf + places[_IDS], 1, np.int64)[0] == rows.ids[last]
    length = rows.ids[last + 1] - rows.ids[last]
    if array_at(leaf + places[_IDS], 2, np.uint32)[1] != length:
        return False
    return _are_equal(leaf + places[_TEXT], _address(rows.text, rows.ids[last]), length)


@inlined
def _take_messages(leaf: int, rows: FlatRows, size: int, done: int) -> None:
    """Append the `size` keys and messages of a leaf to the `done` that are in `rows`."""
    places = array_at(leaf + _PLACES_AT, 8, np.uint32)
    if places[_KEYS] < places[_BOUNDS]:
        _copy(leaf + places[_KEYS], _address(rows.keys, done), 8 * size)
    elif len(rows.keys):
        for row in range(done, done + size):
            rows.keys[row] = array_at(leaf, 1, np.int64)[0]
    if rows.width:
        _copy(leaf + places[_DATA], _address(rows.data, done * rows.width), size * rows.width)
    else:
        _take_strings(leaf + places[_BOUNDS], size, 0, rows.bounds, rows.data, done)


@kernel
def _read_leaves(joined: np.ndarray, ends: np.ndarray, owned: FlatRows) -> int:
    """Fill arrays from some blocks. Return the number of distinct ids."""
    rows = borrowed(owned)
    rows.ids[0] = rows.starts[0] = rows.bounds[0] = 0
    distinct = 0
    done = 0
    for number in range(len(ends) - 1):
        leaf = _address(joined, ends[number])
        places = array_at(leaf + _PLACES_AT, 8, np.uint32)
        id_count, size = _counts_of(leaf)
        if size == 0:
            continue
        skipped = 1 if distinct > 0 and _goes_on(leaf, rows, distinct - 1) else 0
        if rows.integer_ids:
            _copy(leaf + places[_IDS] + 8 * skipped, _address(rows.ids, distinct), 8 * (id_count - skipped))
        else:
            _take_strings(leaf + places[_IDS], id_count, skipped, rows.ids, rows.text, distinct)
        distinct -= skipped
        starts = array_at(leaf + places[_STARTS], id_count + 1, np.uint16)
        for step in range(1, id_count + 1):
            rows.starts[np.uint64(distinct + step)] = done + starts[np.uint64(step)]
        _take_messages(leaf, rows, size, done)
        distinct += id_count
        done += size
    return distinct
