"""Sorted runs of messages, cut into blocks, and their merge."""

from __future__ import annotations

import bisect
import copy
import itertools
import struct
from array import array
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from kvgraph.arrays.items import ItemType, Piece
from kvgraph.arrays.repeats import Repeats
from kvgraph.storage.spill import Spill

_numbers = itertools.count()
_NONE = np.empty(0, np.uint8)
EVERY_ID = range(-(1 << 63), 1 << 63)


class SortedRun(Protocol):
    """Messages in ascending id order, as blocks whose first ids and sizes are known without reading."""

    @property
    def firsts(self) -> Sequence[int]: ...

    @property
    def sizes(self) -> Sequence[int]: ...

    def load(self, block: int) -> Piece: ...


class SpilledRun:
    """A run in a backend, under keys of (first vertex id, run, block number).

    A block holds its ids (none, if they count up from the first), where each id's messages end (none, if
    there is an id for each message), and its messages.
    """

    __slots__ = ("_kind", "_number", "_partition", "_spill", "dead", "firsts", "sizes")

    def __init__(self, spill: Spill, partition: int, kind: ItemType) -> None:
        self._spill, self._partition, self._kind, self._number = spill, partition, kind, next(_numbers)
        self.firsts, self.sizes = array("q"), array("q")
        #: The ascending ids whose messages have been cleared, and are left out of what is loaded.
        self.dead: np.ndarray = _NONE

    def without(self, ids: np.ndarray) -> SpilledRun:
        """Return a run of the same blocks, in which these ids are dead too."""
        run = copy.copy(self)
        run.dead = np.union1d(self.dead, ids)
        return run

    def extend(self, piece: Piece, block_size: int) -> None:
        """Write sorted messages that follow those written so far."""
        for ids, messages in piece.split(block_size):
            self.firsts.append(int(ids[0]))
            stored = (ids.ids, ids.ends) if isinstance(ids, Repeats) else (ids, _NONE)
            arrays = (*((_NONE, _NONE) if isinstance(ids, range) else stored), *self._kind.flatten(messages))
            self.sizes.append(self._spill.put(self._partition, self._key(len(self.sizes)), arrays))

    def load(self, block: int) -> Piece:
        piece = self._stored(block)
        return piece_of(piece, ~np.isin(piece.id_array(), self.dead)) if len(self.dead) else piece

    def _stored(self, block: int) -> Piece:
        ids, ends, *arrays = self._spill.get(self._partition, self._key(block), self.sizes[block])
        messages = self._kind.unflatten(arrays)
        if len(ids) == 0:
            return Piece(range(self.firsts[block], self.firsts[block] + len(messages)), messages)
        if len(ends := ends.view(np.uint32)):
            return Piece(Repeats(ids.view(ID_TYPES[len(ids) // len(ends)]), ends), messages)
        return Piece(ids.view(ID_TYPES[len(ids) // len(messages)]), messages)

    def _key(self, block: int) -> bytes:
        return struct.pack(">QQI", self.firsts[block] + (1 << 63), self._number, block)


#: The types that ids are kept in, by size. Any other is widened to int64.
ID_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype(np.uint16), 4: np.dtype(np.uint32), 8: np.dtype(np.int64)}


class BufferedRun:
    """A sorted piece in memory, seen as a run."""

    def __init__(self, piece: Piece, block_size: int) -> None:
        self._blocks = list(piece.split(block_size))
        self.firsts = [int(block.ids[0]) for block in self._blocks]
        self.sizes = [block.nbytes for block in self._blocks]

    def load(self, block: int) -> Piece:
        return self._blocks[block]


class RunSlice:
    """The part of a run within a range of ids."""

    def __init__(self, run: SortedRun, ids: range) -> None:
        self._run, self._ids = run, ids
        self._first = max(bisect.bisect_left(run.firsts, ids.start) - 1, 0)
        blocks = slice(self._first, bisect.bisect_left(run.firsts, ids.stop) if ids.start < ids.stop else 0)
        self.firsts, self.sizes = run.firsts[blocks], run.sizes[blocks]

    def load(self, block: int) -> Piece:
        piece = self._run.load(self._first + block)
        return piece.part(_position(piece, self._ids.start), _position(piece, self._ids.stop))


def among(part: SortedRun | Piece, ids: np.ndarray) -> Iterator[Piece]:
    """Yield what a run or a sorted piece holds for some ascending ids. Only their blocks are read."""
    if isinstance(part, Piece):
        pieces = iter([part])
    else:
        firsts = np.asarray(part.firsts, np.int64)
        # A vertex may go on in the next block, so a block's ids reach up to the next one's first.
        stops = np.append(ids.searchsorted(firsts[1:], "right"), len(ids))
        pieces = map(part.load, np.flatnonzero(ids.searchsorted(firsts) < stops).tolist())
    for piece in pieces:
        if len(piece.ids):
            near = ids[
                ids.searchsorted(int(piece.ids[0])) : ids.searchsorted(int(piece.ids[-1:][0]), "right")
            ]
            if len(near) == 1:
                found = piece.part(_position(piece, int(near[0])), _position(piece, int(near[0]) + 1)).copy()
            else:
                found = piece_of(piece, np.isin(piece.id_array(), near)) if len(near) else piece.part(0, 0)
            yield from [found] if len(found.ids) else []


def piece_of(piece: Piece, mask: np.ndarray) -> Piece:
    """Return a new piece with the messages that a mask marks."""
    rows = np.flatnonzero(mask)
    return Piece(piece.id_array()[rows], piece.messages[rows])


def _position(piece: Piece, vertex: int) -> int:
    """Return how many messages of a sorted piece have smaller ids than `vertex`."""
    if not isinstance(piece.ids, Repeats):
        return bisect.bisect_left(piece.ids, vertex, key=int)
    groups = bisect.bisect_left(piece.ids.ids, vertex, key=int)
    return int(piece.ids.ends[groups - 1]) if groups else 0


def merge_windows(runs: Sequence[SortedRun], window: int) -> Iterator[list[Piece]]:
    """Yield lists of pieces which, each sorted stably, continue one stream in (id, run) order.

    Blocks are loaded in order of their first ids, about `window` bytes at a time. Whatever comes
    before the next unloaded block is then complete. At most a block for each run is held over. A
    vertex with many messages spans several windows.
    """
    if not runs:
        return
    ranks = np.repeat(np.arange(len(runs)), [len(run.sizes) for run in runs])
    firsts = np.concatenate([np.asarray(run.firsts, np.int64) for run in runs])
    loaded: list[list[Piece]] = [[] for _ in runs]
    next_block = [0] * len(runs)
    size = 0
    for rank in ranks[np.argsort(firsts, kind="stable")].tolist():
        run, block = runs[rank], next_block[rank]
        if size and size + run.sizes[block] > window:
            size = 0
            if pieces := _take_before(loaded, run.firsts[block], rank):
                yield pieces
            del pieces
        loaded[rank].append(run.load(block))
        next_block[rank] += 1
        size += run.sizes[block]
    if pieces := [piece for pieces in loaded for piece in pieces if len(piece.ids)]:
        yield pieces


def _take_before(loaded: list[list[Piece]], bound: int, bound_rank: int) -> list[Piece]:
    """Remove and return the messages that precede those of id `bound` in run `bound_rank`."""
    taken: list[Piece] = []
    for rank, pieces in enumerate(loaded):
        if pieces:
            *whole, last = pieces  # a block is loaded only once the one before it is complete
            cut = _position(last, bound + (rank <= bound_rank))
            taken += [*whole, last.part(0, cut)] if cut else whole
            loaded[rank] = [last.part(cut, None)] if cut < len(last.ids) else []
    return [piece for piece in taken if len(piece.ids)]
