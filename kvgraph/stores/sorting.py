"""Stable sorting and grouping of messages by vertex id.

Ids that lie close together, as a partition's do, take a counting sort. Others are packed with their
positions into 64-bit words, because NumPy sorts plain words many times faster than it argsorts.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from kvgraph.jit import kernel, raw_rows
from kvgraph.stores.messages import Batch, Column, Piece, concatenate
from kvgraph.stores.ragged import Ragged

_SMALL = 1024  # fewer messages than this are not worth a kernel


def sort_pieces(pieces: Sequence[Piece]) -> Piece:
    """One piece with all the messages, ids ascending. It may share memory with a lone input."""
    if len(pieces) == 1 and isinstance(pieces[0].ids, range):
        return pieces[0]
    pieces = _joined_if_small(pieces)
    if span := _narrow_span(pieces):
        return Piece(*_counting_sort(pieces, span, keep_ids=True)[1:])
    ids = np.concatenate([piece.ids for piece in pieces])
    order = stable_order(ids)
    return Piece(ids[order], _take(concatenate([piece.messages for piece in pieces]), order))


def group_pieces(pieces: Sequence[Piece]) -> Batch:
    """A new batch with all the messages."""
    pieces = _joined_if_small(pieces)
    if span := _narrow_span(pieces):
        ends, _, messages = _counting_sort(pieces, span, keep_ids=False)
        ids, offsets = np.empty(len(ends) + 1, np.int64), np.empty(len(ends) + 2, np.int64)
        count = _occupied(ends, span.start, ids, offsets)
        return Batch(ids[:count], offsets[: count + 1], messages)
    ids, messages = sort_pieces(pieces)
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
    """The pieces with arrays for ids, all of one type; joined, if a call for each would cost more."""
    ids = [piece.id_array() for piece in pieces]
    if sum(map(len, ids)) < _SMALL * len(ids) or any(each.dtype != ids[0].dtype for each in ids):
        return [Piece(np.concatenate(ids), concatenate([piece.messages for piece in pieces]))]
    return [Piece(each, piece.messages) for each, piece in zip(ids, pieces, strict=True)]


def _narrow_span(pieces: Sequence[Piece]) -> range | None:
    """The range of the ids, if counting over it pays."""
    count = sum(len(piece.ids) for piece in pieces)
    if count < _SMALL or isinstance(pieces[0].messages, Ragged):
        return None
    bounds = [_bounds(piece.ids) for piece in pieces]
    low, high = min(low for low, _ in bounds), max(high for _, high in bounds)
    return range(low, high + 1) if high - low < max(min(count * 16, 1 << 16), count // 2) else None


def _counting_sort(
    pieces: Sequence[Piece], span: range, keep_ids: bool
) -> tuple[np.ndarray, np.ndarray, Column]:
    """Return where each id's messages end, the sorted ids if they are wanted, and the messages."""
    cursors = np.zeros(len(span), np.uint32)
    for piece in pieces:
        _count(piece.ids, span.start, cursors)
    count, like = _accumulate(cursors), pieces[0].messages
    ids = np.empty(count if keep_ids else 0, pieces[0].ids.dtype)
    messages = np.empty((count, *like.shape[1:]), like.dtype)
    rows = raw_rows(messages)
    for piece in pieces:
        _scatter(piece.ids, raw_rows(piece.messages), span.start, cursors, ids, rows)
    return cursors, ids, messages


@kernel
def _bounds(ids: np.ndarray) -> tuple[int, int]:
    low = high = ids[0]
    for position in range(len(ids)):
        low, high = min(low, ids[position]), max(high, ids[position])
    return low, high


@kernel
def _count(ids: np.ndarray, low: int, counts: np.ndarray) -> None:
    for position in range(len(ids)):
        counts[np.uint64(ids[position] - low)] += 1


@kernel
def _accumulate(counts: np.ndarray) -> int:
    """Turn counts into starts, and return their total."""
    total = 0
    for position in range(len(counts)):
        counts[position], total = total, total + counts[position]
    return total


@kernel
def _scatter(
    ids: np.ndarray, rows: np.ndarray, low: int, cursors: np.ndarray, out_ids: np.ndarray, out: np.ndarray
) -> None:
    keep_ids = len(out_ids) > 0
    for position in range(len(ids)):
        bucket = np.uint64(ids[position] - low)
        cursor = cursors[bucket]
        cursors[bucket] = cursor + 1
        out[cursor] = rows[position]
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
