"""Stable sorting and grouping of messages by vertex id, and searching of sorted text.

Ids that lie close together, as a partition's do, take a counting sort. Others are packed with their
positions into 64-bit words, because NumPy sorts plain words many times faster than it argsorts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kvgraph.arrays.items import Batch, Column, Piece, concatenate
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.repeats import Repeats
from kvgraph.compiler.kernels import UNSIZED, address, array_at, inlined, kernel, prefetch, raw_rows

_SMALL = 1024  # fewer messages than this are not worth a kernel
_CACHE = 1 << 22  # bytes past which the scattered writes are prefetched
_AHEAD = 24  # how far ahead they are prefetched, in messages
_MANY = 4  # messages for each id, from which a run keeps counts rather than an id for each message
# The columns of the table of pieces. ENDS is 0 unless the ids are Repeats.
_IDS, _LENGTH, _ENDS, _MESSAGES = range(4)


def sort_pieces(pieces: Sequence[Piece]) -> Piece:
    """Return one piece with all the messages, ids ascending. It may share memory with a lone input."""
    if len(pieces) == 1 and isinstance(pieces[0].ids, range):
        return pieces[0]
    pieces = _joined_if_small(pieces)
    batch = _counting_sort(pieces)
    if not batch:
        return _word_sort(pieces)
    ids = Repeats(batch.ids.astype(pieces[0].ids.dtype), batch.offsets[1:].astype(np.uint32))
    return Piece(ids if len(ids.ids) * _MANY <= len(ids) else ids.expanded(), batch.messages)


def group_pieces(pieces: Sequence[Piece]) -> Batch:
    """Return a new batch with all the messages."""
    pieces = _joined_if_small(pieces)
    if batch := _counting_sort(pieces):
        return batch
    ids, messages = _word_sort(pieces)
    offsets = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]]))
    return Batch(ids[offsets[:-1]].astype(np.int64), offsets, messages)


def count_pieces(pieces: Sequence[Piece]) -> Batch | None:
    """`group_pieces` if the ids lie close enough together for a counting sort, or else None."""
    return _counting_sort(_joined_if_small(pieces))


def _word_sort(pieces: Sequence[Piece]) -> Piece:
    ids = np.concatenate([piece.id_array() for piece in pieces])
    order = stable_order(ids)
    return Piece(ids[order], _take(concatenate([piece.messages for piece in pieces]), order))


def stable_order(ids: np.ndarray) -> np.ndarray:
    """Return `np.argsort(ids, kind="stable")`, by sorting words of an id's bits and its position."""
    if len(ids) < _SMALL:
        return np.argsort(ids, kind="stable")
    keys = np.subtract(ids, ids.min(), dtype=np.int64).view(np.uint64)
    position_bits = (len(ids) - 1).bit_length()
    order = None
    for shift in range(0, max(int(keys.max()).bit_length(), 1), 64 - position_bits):
        words = (keys if order is None else keys[order]) >> shift
        words <<= position_bits
        words |= np.arange(len(ids), dtype=np.uint64)
        words.sort()
        words &= (1 << position_bits) - 1
        order = words.view(np.int64) if order is None else order[words.view(np.int64)]
    assert order is not None
    return order


def search_text(ascending: Ragged, wanted: Ragged) -> np.ndarray:
    """Return how many of some ascending byte strings are at or below each wanted one."""
    counts = np.empty(len(wanted), np.int32)
    _search_text(wanted.offsets, wanted.data, ascending.offsets, ascending.data, counts)
    return counts


@kernel
def _search_text(
    offsets: np.ndarray, text: np.ndarray, bounds: np.ndarray, ascending: np.ndarray, counts: np.ndarray
) -> None:
    for position in range(len(counts)):
        our_end = offsets[position + 1]
        low = 0
        high = len(bounds) - 1
        while low < high:
            middle = (low + high) >> 1
            ours = offsets[position]
            theirs = bounds[middle]
            their_end = bounds[middle + 1]
            while ours < our_end and theirs < their_end and text[ours] == ascending[theirs]:
                ours += 1
                theirs += 1
            if theirs == their_end or (ours < our_end and ascending[theirs] < text[ours]):
                low = middle + 1
            else:
                high = middle
        counts[position] = low


def _take(column: Column, order: np.ndarray) -> Column:
    return column[order] if isinstance(column, Ragged) else column.take(order, axis=0)


def _joined_if_small(pieces: Sequence[Piece]) -> list[Piece]:
    """Return the pieces with ids of one type and no ranges; joined, if they are tiny."""
    pieces = [
        Piece(piece.id_array(), piece.messages) if isinstance(piece.ids, range) else piece for piece in pieces
    ]
    tiny = sum([len(piece.messages) for piece in pieces]) < _SMALL * (len(pieces) - 1)
    if tiny or any(piece.ids.dtype != pieces[0].ids.dtype for piece in pieces):
        ids = np.concatenate([piece.id_array() for piece in pieces])
        return [Piece(ids, concatenate([piece.messages for piece in pieces]))]
    return pieces


def _counting_sort(pieces: Sequence[Piece]) -> Batch | None:
    """Return the messages by id, or None if counting does not pay.

    The kernels take all pieces at once, by their addresses, since each call may wait for the GIL.
    """
    count = sum([len(piece.messages) for piece in pieces])
    like_ids, like = pieces[0]
    if count < _SMALL or isinstance(like, Ragged):
        return None
    table = np.array(
        [
            (address(ids.ids), len(ids.ids), address(ids.ends), address(messages))
            if isinstance(ids, Repeats)
            else (address(ids), len(ids), 0, address(messages))
            for ids, messages in pieces
        ]
    )
    id_type = np.empty(0, like_ids.dtype)
    low, high = _bounds(table, id_type)
    widest_range = max(min(count * 16, 1 << 16), count // 2)  # counting takes a pass over the range too
    if high - low >= widest_range:
        return None
    cursors = np.zeros(high - low + 1, np.uint32)
    messages = np.empty((count, *like.shape[1:]), like.dtype)
    ids, offsets = np.empty((2, min(len(cursors), count) + 2), np.int64)
    vertices = _count_and_scatter(table, id_type, low, cursors, ids, offsets, raw_rows(messages))
    return Batch(ids[:vertices], offsets[: vertices + 1], messages)


@kernel
def _bounds(table: np.ndarray, like: np.ndarray) -> tuple[int, int]:
    low = high = array_at(table[0, _IDS], 1, like.dtype.type)[0]
    for piece in range(len(table)):
        ids = array_at(table[piece, _IDS], table[piece, _LENGTH], like.dtype.type)
        for position in range(len(ids)):
            low, high = min(low, ids[position]), max(high, ids[position])
    return low, high


@kernel
def _count_and_scatter(
    table: np.ndarray,
    like: np.ndarray,
    low: int,
    cursors: np.ndarray,
    vertices: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
) -> int:
    """Fill a batch's arrays, and return its number of vertices."""
    for piece in range(len(table)):
        ids = array_at(table[piece, _IDS], table[piece, _LENGTH], like.dtype.type)
        ends = array_at(table[piece, _ENDS], len(ids), np.uint32)
        start = 0
        for position in range(len(ids)):
            end = ends[position] if table[piece, _ENDS] else start + 1
            cursors[np.uint64(ids[position] - low)] += end - start
            start = end
    count = total = offsets[0] = 0
    for bucket in range(len(cursors)):  # every id is written, and only those with messages are kept
        size = cursors[bucket]
        cursors[bucket] = total
        total += size
        vertices[np.uint64(count)] = low + bucket
        offsets[np.uint64(count + 1)] = total
        count += size > 0  # without a branch, which could not be predicted
    for piece in range(len(table)):
        ids = array_at(table[piece, _IDS], table[piece, _LENGTH], like.dtype.type)
        rows = array_at(table[piece, _MESSAGES], UNSIZED, out[0])
        if table[piece, _ENDS]:
            _scatter_groups(ids, array_at(table[piece, _ENDS], len(ids), np.uint32), rows, low, cursors, out)
        else:
            _scatter(ids, rows, low, cursors, out)
    return count


@inlined
def _scatter(ids: np.ndarray, rows: np.ndarray, low: int, cursors: np.ndarray, out: np.ndarray) -> None:
    ahead = len(ids) - _AHEAD if out.nbytes > _CACHE else 0
    for position in range(len(ids)):
        if position < ahead:
            later = cursors[np.uint64(ids[np.uint64(position + _AHEAD)] - low)]
            prefetch(np.int64(out.ctypes.data) + later * out.itemsize)
        place = np.uint64(ids[position] - low)
        cursor = cursors[place]
        cursors[place] = cursor + 1
        out[cursor] = rows[position]


@inlined
def _scatter_groups(
    ids: np.ndarray, ends: np.ndarray, rows: np.ndarray, low: int, cursors: np.ndarray, out: np.ndarray
) -> None:
    start = 0
    for group in range(len(ids)):
        place = np.uint64(ids[group] - low)
        size = ends[group] - start
        cursor = np.int64(cursors[place])
        for step in range(size):
            out[np.uint64(cursor + step)] = rows[np.uint64(start + step)]
        cursors[place] = cursor + size
        start = start + size
