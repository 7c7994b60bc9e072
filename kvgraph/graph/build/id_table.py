"""A hash table that gives each distinct id a code. All of a load's threads fill it at once.

An id is a string of bytes; an integer is its eight. The table is split by hash into *shards*, each with a
lock. A thread groups a batch's ids by shard, and then visits the shards in turn. A lookup misses the cache
twice, at its slot and at the stored id, so both are prefetched. Every match is compared byte for byte.
"""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES, cuts
from kvgraph.arrays.moving import gather
from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import array_at, borrowed, frozen, inlined, kernel, prefetch
from kvgraph.graph.partitioning import MAX_VERTICES

#: In place of the code of an id that the table lacks, and has no room for.
NO_CODE = -1
#: An entry is an id's code and its length, as two uint32s, and then its bytes.
_HEADER_BYTES = 8
#: Entries start at multiples of this, which lets 32 bits reach further.
_ALIGNMENT = 4
#: The most bytes of a shard's entries.
_MOST_ENTRY_BYTES = _ALIGNMENT << 32
#: The share of a shard's slots that may be in use.
_MOST_LOAD = 5 / 8
#: The factor by which the room for entries grows. It is small, since unused room counts against the budget.
_GROWTH = 1.25
#: Less room than this doubles instead.
_FEW_BYTES = 1 << 18
#: The slots of a new shard.
_FIRST_SLOTS = 1 << 8
#: How many lookups ahead an entry is prefetched. Its slot is prefetched twice as far ahead.
_AHEAD = 12
#: Slots and lookups have 32 bits of a hash, the *tag*, above a number of 32 bits.
_TAG_SHIFT = np.uint64(32)
#: The mask of that number.
_NUMBER = np.uint64(0xFFFF_FFFF)


class _Lookups(NamedTuple):
    """Some ids to look up."""

    offsets: np.ndarray
    data: np.ndarray
    #: For each id its tag and its row, grouped by shard.
    tagged_rows: np.ndarray
    #: By row, the codes that have been found.
    codes: np.ndarray


class _ShardState(NamedTuple):
    """A shard, as the kernel sees it."""

    #: Zero, or an id's tag and the start of its entry in units of _ALIGNMENT. No entry starts at zero.
    slots: np.ndarray
    entries: np.ndarray
    #: The bytes of `entries` that are in use, and the number of ids.
    used: int
    ids: int
    #: The number of ids for which there is room.
    most_ids: int
    #: The shard's codes are `first_code`, and those that follow it in steps of `code_step`.
    first_code: int
    code_step: int


class _Shard:
    """The ids of one share of the hashes. Whoever calls `look_up` holds `lock`."""

    def __init__(self, number: int, shards: int, take_room: Callable[[int], bool], expected: int) -> None:
        self.lock = threading.Lock()
        self._take_room = take_room
        slots = np.zeros(_FIRST_SLOTS + 2 * expected, np.uint64)
        entries = np.empty(len(slots) * _HEADER_BYTES, np.uint8)
        self.state = _ShardState(slots, entries, _ALIGNMENT, 0, int(len(slots) * _MOST_LOAD), number, shards)

    def look_up(self, lookups: _Lookups, turn: int, stop: int) -> None:
        """Fill in the codes of the lookups from `turn` to `stop`. New ids are added while there is room."""
        is_full = False
        while turn < stop:
            turn, used, ids, lacking_bytes = _look_up(self.state, lookups, turn, stop, is_full)
            self.state = self.state._replace(used=used, ids=ids)
            if turn < stop:
                is_full = not (self._add_bytes(lacking_bytes) if lacking_bytes > 0 else self._add_slots())

    def _add_bytes(self, lacking: int) -> bool:
        old = self.state.entries
        size = int((len(old) + lacking) * (2 if len(old) < _FEW_BYTES else _GROWTH))
        if size > _MOST_ENTRY_BYTES or not self._take_room(size - len(old)):
            return False
        entries = np.empty(size, np.uint8)
        entries[: self.state.used] = old[: self.state.used]
        self.state = self.state._replace(entries=entries)
        return True

    def _add_slots(self) -> bool:
        old = self.state.slots
        most_ids = min(int(2 * len(old) * _MOST_LOAD), MAX_VERTICES // self.state.code_step)
        if most_ids <= self.state.ids or not self._take_room(old.nbytes):
            return False
        slots = np.zeros(2 * len(old), np.uint64)
        _move_slots(old, slots)
        self.state = self.state._replace(slots=slots, most_ids=most_ids)
        return True


class IdTable:
    """Distinct ids with their codes. Codes are nearly dense, and follow no order of the ids."""

    def __init__(
        self, shards: int = 1, take_room: Callable[[int], bool] = lambda size: True, expected: int = 0
    ) -> None:
        """`take_room(size)` says whether it may grow by `size` bytes. It has slots for `expected` ids."""
        self._shards = {n: _Shard(n, shards, take_room, expected // shards) for n in range(shards)}
        self.shards = shards

    @property
    def code_limit(self) -> int:
        """A number that is above every code."""
        return max(shard.state.ids for shard in self._shards.values()) * self.shards

    def codes(self, ids: Ragged) -> np.ndarray:
        """Return each id's code, or NO_CODE. Any thread may call this."""
        codes = np.empty(len(ids), np.int32)
        lookups = _Lookups(frozen(ids.offsets), frozen(ids.data), np.empty(len(ids), np.uint64), codes)
        bounds = np.zeros(self.shards + 1, np.int64)
        _group_by_shard(lookups, bounds, np.empty(len(ids), np.uint64))
        starts = bounds.tolist()
        waiting = deque(number for number in self._shards if starts[number] < starts[number + 1])
        while waiting:
            number = self._next_free(waiting)
            with self._shards[number].lock:
                self._shards[number].look_up(lookups, starts[number], starts[number + 1])
        return codes

    def _next_free(self, waiting: deque[int]) -> int:
        """Take a shard that no thread is in, or any if all are busy."""
        for _ in range(len(waiting) - 1):
            if not self._shards[waiting[0]].lock.locked():
                break
            waiting.rotate(-1)
        return waiting.popleft()

    def drain(self, shard: int) -> Iterator[tuple[slice, Ragged]]:
        """Remove a shard, and yield its ids a block at a time, each after the slice of their codes."""
        _, entries, _, count, *_ = self._shards.pop(shard).state
        starts = np.empty(count, np.int64)
        lengths = np.empty(count, np.int64)
        _list_entries(entries, starts, lengths)
        for rows in cuts(lengths + _HEADER_BYTES, BLOCK_BYTES):
            ids = Ragged.from_lengths(lengths[rows], np.empty(lengths[rows].sum(), np.uint8))
            gather(entries, starts[rows], ids.offsets, ids.data)
            yield slice(rows.start * self.shards + shard, rows.stop * self.shards, self.shards), ids


@inlined
def _word_at(address: int) -> Any:
    return array_at(address, 1, np.uint64)[0]


@inlined
def _last_word(address: int, length: int) -> Any:
    """Return an id's last eight bytes, or all of them if it has fewer."""
    if length >= 8:
        return _word_at(address + length - 8)
    if length >= 4:  # its first four and its last four
        first = np.uint64(array_at(address, 1, np.uint32)[0])
        return first << np.uint64(32) | np.uint64(array_at(address + length - 4, 1, np.uint32)[0])
    word = np.uint64(0)
    for step in range(length):
        word = word << np.uint64(8) | np.uint64(array_at(address + step, 1, np.uint8)[0])
    return word


@inlined
def _mixed(bits: Any) -> Any:
    bits *= np.uint64(0x9E3779B97F4A7C15)
    return bits ^ (bits >> np.uint64(32))


@inlined
def _hash(address: int, length: int) -> Any:
    bits = _mixed(np.uint64(length))
    step = 0
    while step + 8 < length:
        bits = _mixed(bits ^ _word_at(address + step))
        step += 8
    return _mixed(_mixed(bits ^ _last_word(address, length)))


@inlined
def _same_bytes(ours: int, theirs: int, length: int) -> bool:
    step = 0
    while step + 8 < length:
        if _word_at(ours + step) != _word_at(theirs + step):
            return False
        step += 8
    return _last_word(ours, length) == _last_word(theirs, length)


@inlined
def _id_at(lookups: _Lookups, row: Any) -> tuple[int, int]:
    """Return the address of a row's id, and its length."""
    start = lookups.offsets[np.uint64(row)]
    return np.int64(lookups.data.ctypes.data) + start, lookups.offsets[np.uint64(row) + np.uint64(1)] - start


@inlined
def _scaled(number: Any, limit: int) -> Any:
    """Return 32 bits of a hash as a number below `limit`."""
    return number * np.uint64(limit) >> _TAG_SHIFT


@kernel
def _group_by_shard(owned: _Lookups, bounds: np.ndarray, hashes: np.ndarray) -> None:
    """Fill `tagged_rows`, and `bounds` with where each shard's rows start in it and the last one's stop."""
    lookups = borrowed(owned)
    shards = len(bounds) - 1
    for row in range(len(hashes)):
        address, length = _id_at(lookups, row)
        hashes[row] = _hash(address, length)
        bounds[_scaled(hashes[row] & _NUMBER, shards)] += 1
    for shard in range(shards):
        bounds[shard + 1] += bounds[shard]
    for row in range(len(hashes) - 1, -1, -1):
        bits = hashes[np.uint64(row)]
        own_shard = _scaled(bits & _NUMBER, shards)
        bounds[own_shard] -= 1
        lookups.tagged_rows[np.uint64(bounds[own_shard])] = (bits & ~_NUMBER) | np.uint64(row)


@inlined
def _next_place(slots: np.ndarray, place: Any) -> Any:
    place += np.uint64(1)
    return place if place < np.uint64(len(slots)) else np.uint64(0)


@inlined
def _probe(slots: np.ndarray, tag: Any, place: Any) -> Any:
    """Return the first place from `place` on whose slot is empty or has this tag."""
    while slots[place] and slots[place] >> _TAG_SHIFT != tag:
        place = _next_place(slots, place)
    return place


@inlined
def _entry_at(shard: _ShardState, place: Any) -> Any:
    """Return the address of the entry that a slot points to."""
    return np.int64(shard.entries.ctypes.data) + np.int64(shard.slots[place] & _NUMBER) * _ALIGNMENT


@inlined
def _entry_bytes(length: int) -> int:
    return (_HEADER_BYTES + length + _ALIGNMENT - 1) & -_ALIGNMENT


@inlined
def _look_ahead(shard: _ShardState, lookups: _Lookups, turn: int) -> None:
    """Prefetch the slot of one later lookup, and the entry and the id of a nearer one."""
    far = lookups.tagged_rows[np.uint64(turn + 2 * _AHEAD)]
    prefetch(np.int64(shard.slots.ctypes.data) + 8 * np.int64(_scaled(far >> _TAG_SHIFT, len(shard.slots))))
    prefetch(np.int64(lookups.offsets.ctypes.data) + 8 * np.int64(far & _NUMBER))
    near = lookups.tagged_rows[np.uint64(turn + _AHEAD)]
    tag = near >> _TAG_SHIFT
    entry = _entry_at(shard, _probe(shard.slots, tag, _scaled(tag, len(shard.slots))))
    address, length = _id_at(lookups, near & _NUMBER)
    prefetch(entry)
    prefetch(entry + _HEADER_BYTES + length - 1)
    prefetch(address)
    prefetch(address + length - 1)


@inlined
def _find(shard: _ShardState, tag: Any, address: int, length: int) -> Any:
    """Return the place of an id's slot, or of the empty one that it would take."""
    place = _probe(shard.slots, tag, _scaled(tag, len(shard.slots)))
    while shard.slots[place]:
        entry = _entry_at(shard, place)
        if array_at(entry, 2, np.uint32)[1] == length and _same_bytes(address, entry + _HEADER_BYTES, length):
            break
        place = _probe(shard.slots, tag, _next_place(shard.slots, place))
    return place


@inlined
def _write_entry(entry: int, code: int, address: int, length: int) -> None:
    header = array_at(entry, 2, np.uint32)
    header[0] = code
    header[1] = length
    given = array_at(address, length, np.uint8)
    stored = array_at(entry + _HEADER_BYTES, length, np.uint8)
    for step in range(length):
        stored[step] = given[step]


@kernel
def _look_up(
    owned_shard: _ShardState, owned_lookups: _Lookups, first: int, stop: int, is_full: bool
) -> tuple[int, int, int, int]:
    """Find or add each id. Unless `is_full`, stop at the first for which there is no room.

    Return the turn that was reached, the shard's `used` and `ids`, and the bytes that its entries lack.
    """
    shard = borrowed(owned_shard)
    lookups = borrowed(owned_lookups)
    used = shard.used
    ids = shard.ids
    for turn in range(first, stop):
        if turn + 2 * _AHEAD < stop:
            _look_ahead(shard, lookups, turn)
        tag = lookups.tagged_rows[np.uint64(turn)] >> _TAG_SHIFT
        row = lookups.tagged_rows[np.uint64(turn)] & _NUMBER
        address, length = _id_at(lookups, row)
        place = _find(shard, tag, address, length)
        if not shard.slots[place]:
            lacking_bytes = used + _entry_bytes(length) - len(shard.entries)
            if lacking_bytes > 0 or ids == shard.most_ids:
                if not is_full:
                    return turn, used, ids, lacking_bytes
                lookups.codes[row] = NO_CODE
                continue
            shard.slots[place] = tag << _TAG_SHIFT | np.uint64(used // _ALIGNMENT)
            _write_entry(_entry_at(shard, place), shard.first_code + ids * shard.code_step, address, length)
            used += _entry_bytes(length)
            ids += 1
        lookups.codes[row] = array_at(_entry_at(shard, place), 2, np.uint32)[0]
    return stop, used, ids, 0


@kernel
def _move_slots(old: np.ndarray, slots: np.ndarray) -> None:
    for slot in old:
        if slot:
            place = _scaled(slot >> _TAG_SHIFT, len(slots))
            while slots[place]:
                place = _next_place(slots, place)
            slots[place] = slot


@kernel
def _list_entries(entries: np.ndarray, starts: np.ndarray, lengths: np.ndarray) -> None:
    """Fill in where each id's bytes start among the entries, and their number."""
    start = _ALIGNMENT
    for number in range(len(starts)):
        starts[number] = start + _HEADER_BYTES
        lengths[number] = array_at(np.int64(entries.ctypes.data) + start, 2, np.uint32)[1]
        start += _entry_bytes(lengths[number])
