"""Stable sorting and grouping of messages by vertex id.

Ids that lie close together, as a partition's do, take a counting sort. Others are packed with their
positions into 64-bit words, because NumPy sorts plain words many times faster than it argsorts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kvgraph.jit import address, array_at, kernel, prefetch, raw_rows
from kvgraph.stores.messages import Batch, Column, Piece, concatenate
from kvgraph.stores.ragged import Ragged

_SMALL = 1024  # fewer messages than this are not worth a kernel
_CACHE = 1 << 20  # bytes past which the scattered writes are prefetched
_AHEAD = 24


def sort_pieces(pieces: Sequence[Piece]) -> Piece:
    """One piece with all the messages, ids ascending. It may share memory with a lone input."""
    if len(pieces) == 1 and isinstance(pieces[0].ids, range):
        return pieces[0]
    pieces = _joined_if_small(pieces)
    if counted := _counting_sort(pieces, keep_ids=True):
        return Piece(*counted[2:])
    return _word_sort(pieces)


def _word_sort(pieces: Sequence[Piece]) -> Piece:
    ids = np.concatenate([piece.ids for piece in pieces])
    order = stable_order(ids)
    return Piece(ids[order], _take(concatenate([piece.messages for piece in pieces]), order))


def group_pieces(pieces: Sequence[Piece]) -> Batch:
    """A new batch with all the messages."""
    pieces = _joined_if_small(pieces)
    if counted := _counting_sort(pieces, keep_ids=False):
        low, ends, _, messages = counted
        ids, offsets = np.empty(len(ends) + 1, np.int64), np.empty(len(ends) + 2, np.int64)
        count = _occupied(ends, low, ids, offsets)
        return Batch(ids[:count], offsets[: count + 1], messages)
    ids, messages = _word_sort(pieces)
    offsets = np.flatnonzero(np.concatenate([[True], ids[1:] != ids[:-1], [True]]))
    return Batch(ids[offsets[:-1]].astype(np.int64), offsets, messages)


def stable_order(ids: np.ndarray) -> np.ndarray:
    """What `np.argsort(ids, kind="stable")` returns."""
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


def _take(column: Column, order: np.ndarray) -> Column:
    return column[order] if isinstance(column, Ragged) else column.take(order, axis=0)


def _joined_if_small(pieces: Sequence[Piece]) -> list[Piece]:
    """The pieces with arrays for ids, all of one type; joined, if they are tiny."""
    ids = [piece.id_array() for piece in pieces]
    if sum(map(len, ids)) < _SMALL * (len(ids) - 1) or any(each.dtype != ids[0].dtype for each in ids):
        return [Piece(np.concatenate(ids), concatenate([piece.messages for piece in pieces]))]
    return [Piece(each, piece.messages) for each, piece in zip(ids, pieces, strict=True)]


def _counting_sort(
    pieces: Sequence[Piece], keep_ids: bool
) -> tuple[int, np.ndarray, np.ndarray, Column] | None:
    """If counting pays: the lowest id, where each id's messages end, the sorted ids if wanted, the messages.

    The kernels take all pieces at once, by address, since each call may have to wait for the GIL.
    """
    count, (like_ids, like) = sum([len(piece.ids) for piece in pieces]), pieces[0]
    if count < _SMALL or isinstance(like, Ragged):
        return None
    table = np.array([(address(ids), address(messages), len(ids)) for ids, messages in pieces])
    ids = np.empty(count if keep_ids else 0, like_ids.dtype)
    low, high = _bounds(table, ids)
    if high - low >= max(min(count * 16, 1 << 16), count // 2):
        return None
    ends, messages = np.empty(high - low + 1, np.uint32), np.empty((count, *like.shape[1:]), like.dtype)
    _count_and_scatter(table, low, ends, ids, raw_rows(messages))
    return low, ends, ids, messages


@kernel
def _bounds(table: np.ndarray, like: np.ndarray) -> tuple[int, int]:
    low = high = array_at(table[0, 0], 1, like.dtype.type)[0]
    for piece in range(len(table)):
        ids = array_at(table[piece, 0], table[piece, 2], like.dtype.type)
        for position in range(len(ids)):
            low, high = min(low, ids[position]), max(high, ids[position])
    return low, high


@kernel
def _count_and_scatter(
    table: np.ndarray, low: int, cursors: np.ndarray, out_ids: np.ndarray, out: np.ndarray
) -> None:
    for bucket in range(len(cursors)):
        cursors[bucket] = 0
    for piece in range(len(table)):
        ids = array_at(table[piece, 0], table[piece, 2], out_ids.dtype.type)
        for position in range(len(ids)):
            cursors[np.uint64(ids[position] - low)] += 1
    total = 0
    for bucket in range(len(cursors)):
        cursors[bucket], total = total, total + cursors[bucket]
    keep_ids, far = len(out_ids) > 0, out.nbytes > _CACHE
    for piece in range(len(table)):
        ids = array_at(table[piece, 0], table[piece, 2], out_ids.dtype.type)
        rows = array_at(table[piece, 1], len(ids), out[0])
        for position in range(len(ids)):
            if far and position + _AHEAD < len(ids):
                later = cursors[np.uint64(ids[np.uint64(position + _AHEAD)] - low)]
                prefetch(np.int64(out.ctypes.data) + later * out.itemsize)
            place = np.uint64(ids[position] - low)
            cursor = cursors[place]
            cursors[place], out[cursor] = cursor + 1, rows[position]
            if keep_ids:
                out_ids[cursor] = ids[position]


@kernel
def _occupied(ends: np.ndarray, low: int, ids: np.ndarray, offsets: np.ndarray) -> int:
    """List the ids that have messages, without a branch to mispredict."""
    count = previous = offsets[0] = 0
    for bucket in range(len(ends)):
        ids[count], offsets[count + 1] = low + bucket, ends[bucket]
        count += ends[bucket] > previous
        previous = ends[bucket]
    return count
