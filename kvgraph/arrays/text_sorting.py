"""Stable sorting of byte strings: a radix sort that starts from their first bytes.

A *group* is a stretch of the order whose strings are known to share their first `depth` bytes. A group is
refined by skipping what else its strings share, and sorting a *word* of the next bytes of each. Strings with
equal words make the new groups. So the time is linear in the bytes that it takes to tell the strings apart.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import borrowed, frozen, inlined, kernel, prefetch

#: A word has this many bytes of a string. Its last byte says how many the string has left, up to one more.
_WORD_BYTES = 7
#: The most shared bytes that are skipped at once. The group's last string may show a long search to be vain.
_LONGEST_SKIP = 128
#: Up to this many words are sorted by insertion.
_FEW = 32
#: The most bits by which words are split at once.
_DIGIT_BITS = 12
#: How many strings ahead their bytes are prefetched. Their offsets are prefetched twice as far ahead.
_AHEAD = 12
#: The depth of a group whose strings are all equal.
_SETTLED = -1


class _TextSort(NamedTuple):
    """A sort under way."""

    offsets: np.ndarray
    text: np.ndarray
    #: For each place in the order, its string and that string's word.
    order: np.ndarray
    words: np.ndarray
    #: At the first place of each group: where it stops, and its depth.
    stops: np.ndarray
    depths: np.ndarray
    #: Room for a split: a copy of `order` and of `words`, and a cursor for each digit.
    spare_order: np.ndarray
    spare_words: np.ndarray
    cursors: np.ndarray


def group_text(ids: Ragged) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of byte strings, and where each distinct one starts in it, then their count."""
    count = len(ids)
    sort = _TextSort(
        offsets=frozen(ids.offsets),
        text=frozen(ids.data),
        order=np.arange(count, dtype=np.uint32),
        words=np.empty(count, np.uint64),
        stops=np.full(count, count, np.uint32),
        depths=np.zeros(count, np.int32),
        spare_order=np.empty(count, np.uint32),
        spare_words=np.empty(count, np.uint64),
        cursors=np.empty(1 << _DIGIT_BITS, np.uint32),
    )
    starts = np.empty(count + 1, np.int64)
    distinct = _sort_text(sort, starts)
    order = sort.order
    del sort
    return order.astype(np.int64), starts[: distinct + 1].copy()


@kernel
def _sort_text(owned: _TextSort, starts: np.ndarray) -> int:
    """Refine the first group that is not settled until all are. Fill `starts`, and return their number."""
    sort = borrowed(owned)
    distinct = 0
    start = 0
    while start < len(sort.order):
        stop = sort.stops[start]
        depth = sort.depths[start]
        if depth != _SETTLED and stop - start > 1:
            depth = _shared_depth(sort, start, stop, depth)
        if depth == _SETTLED or stop - start == 1:
            starts[distinct] = start
            distinct += 1
            start = stop
        else:
            _load_words(sort, start, stop, depth)
            _sort_words(sort, start, stop)
            _mark_groups(sort, start, stop, depth + _WORD_BYTES)
    starts[distinct] = start
    return distinct


@inlined
def _rest(sort: _TextSort, place: int, depth: int) -> tuple[int, int]:
    """Return where the bytes after `depth` of the string at a place start in the text, and their number."""
    string = sort.order[np.uint64(place)]
    first = sort.offsets[string] + depth
    return first, sort.offsets[np.uint64(string + 1)] - first


@inlined
def _look_ahead(sort: _TextSort, place: int, depth: int) -> None:
    """Prefetch for later places. If they lie past the end of this group, they are in the next ones."""
    if place + 2 * _AHEAD < len(sort.order):
        far = sort.order[np.uint64(place + 2 * _AHEAD)]
        prefetch(np.int64(sort.offsets.ctypes.data) + 8 * np.int64(far))
        first, length = _rest(sort, place + _AHEAD, depth)
        prefetch(np.int64(sort.text.ctypes.data) + first)
        prefetch(np.int64(sort.text.ctypes.data) + first + min(length, 64))


@inlined
def _eight_bytes(text: np.ndarray, first: int) -> np.uint64:
    """Return eight bytes as a number that sorts as they do. The compiler makes one load of this."""
    number = np.uint64(0)
    for step in range(8):
        number |= np.uint64(text[np.uint64(first + step)]) << np.uint64(56 - 8 * step)
    return number


@inlined
def _shared_depth(sort: _TextSort, start: int, stop: int, depth: int) -> int:
    """Return a depth that a group's strings share, which is at least `depth`; or _SETTLED."""
    text = sort.text
    ours, our_length = _rest(sort, start, depth)
    shared = min(our_length, _LONGEST_SKIP)
    same_lengths = True
    _look_ahead(sort, start, depth)
    for place in range(start + 1, stop):
        _look_ahead(sort, place, depth)
        theirs, their_length = _rest(sort, place, depth)
        same_lengths &= their_length == our_length
        limit = min(shared, their_length)
        shared = 0
        while shared + 8 <= limit and _eight_bytes(text, ours + shared) == _eight_bytes(
            text, theirs + shared
        ):
            shared += 8
        while shared < limit and text[np.uint64(ours + shared)] == text[np.uint64(theirs + shared)]:
            shared += 1
        if shared == 0:
            return depth
    return _SETTLED if same_lengths and shared == our_length else depth + shared


@inlined
def _load_words(sort: _TextSort, start: int, stop: int, depth: int) -> None:
    """Set a group's words. Zeros stand for bytes past a string's end, and its length tells them from NULs."""
    for place in range(start, stop):
        _look_ahead(sort, place, depth)
        first, length = _rest(sort, place, depth)
        if first + 8 <= len(sort.text):
            word = _eight_bytes(sort.text, first)
        else:
            word = np.uint64(0)
            for step in range(length):
                word |= np.uint64(sort.text[first + step]) << np.uint64(56 - 8 * step)
        unused = np.uint64(0xFFFF_FFFF_FFFF_FFFF) >> np.uint64(8 * min(length, _WORD_BYTES))
        sort.words[np.uint64(place)] = (word & ~unused) | np.uint64(min(length, _WORD_BYTES + 1))


@inlined
def _sort_words(sort: _TextSort, start: int, end: int) -> None:
    """Sort a group by its words, stably. On the way, `stops` marks the stretches that are yet to sort."""
    while start < end:
        stop = sort.stops[np.uint64(start)]
        if stop - start <= _FEW:
            _sort_by_insertion(sort, start, stop)
            start = stop
            continue
        differing = np.uint64(0)
        for place in range(start, stop):
            differing |= sort.words[np.uint64(place)] ^ sort.words[np.uint64(start)]
        if differing:
            _split(sort, start, stop, _bit_length(differing))
        else:
            start = stop


@inlined
def _bit_length(number: np.uint64) -> int:
    length = 0
    while number:
        number >>= np.uint64(1)
        length += 1
    return length


@inlined
def _sort_by_insertion(sort: _TextSort, start: int, stop: int) -> None:
    words = sort.words
    order = sort.order
    for unsorted in range(start + 1, stop):
        word = words[np.uint64(unsorted)]
        string = order[np.uint64(unsorted)]
        place = unsorted
        while place > start and words[np.uint64(place - 1)] > word:
            words[np.uint64(place)] = words[np.uint64(place - 1)]
            order[np.uint64(place)] = order[np.uint64(place - 1)]
            place -= 1
        words[np.uint64(place)] = word
        order[np.uint64(place)] = string


@inlined
def _split(sort: _TextSort, start: int, stop: int, differing_bits: int) -> None:
    """Sort a stretch by a digit: the highest of the bits in which its words differ. Mark the parts' stops."""
    bits = min(_bit_length(np.uint64(stop - start)) + 1, _DIGIT_BITS, differing_bits)
    shift = np.uint64(differing_bits - bits)
    mask = np.uint64((1 << bits) - 1)
    cursors = sort.cursors
    for digit in range(1 << bits):
        cursors[digit] = 0
    for place in range(start, stop):
        word = sort.words[np.uint64(place)]
        cursors[(word >> shift) & mask] += 1
        sort.spare_words[np.uint64(place)] = word
        sort.spare_order[np.uint64(place)] = sort.order[np.uint64(place)]
    part = start
    for digit in range(1 << bits):
        size = cursors[digit]
        if size:
            cursors[digit] = part
            sort.stops[np.uint64(part)] = part + size
            part += size
    for place in range(start, stop):
        word = sort.spare_words[np.uint64(place)]
        cursor = cursors[(word >> shift) & mask]
        cursors[(word >> shift) & mask] = cursor + 1
        sort.words[cursor] = word
        sort.order[cursor] = sort.spare_order[np.uint64(place)]


@inlined
def _mark_groups(sort: _TextSort, start: int, end: int, depth: int) -> None:
    """Make a group of each stretch of equal words. It is settled if its strings end within the word."""
    while start < end:
        word = sort.words[np.uint64(start)]
        stop = start + 1
        while stop < end and sort.words[np.uint64(stop)] == word:
            stop += 1
        goes_on = word & np.uint64(0xFF) > _WORD_BYTES
        sort.stops[np.uint64(start)] = stop
        sort.depths[np.uint64(start)] = depth if goes_on else _SETTLED
        start = stop
