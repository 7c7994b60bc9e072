"""Sorted runs of messages, cut into blocks, and their merge."""

from __future__ import annotations

import bisect
import copy
import heapq
import itertools
import struct
from array import array
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.items import ItemType, Piece
from kvgraph.arrays.repeats import Repeats
from kvgraph.cancellation import check_cancelled
from kvgraph.storage.spill import Spill

_numbers = itertools.count()
_NONE = np.empty(0, np.uint8)
EVERY_ID = range(-(1 << 63), 1 << 63)
#: What a read is of: a range of ids, or an array of ascending ones.
Ids = range | np.ndarray


class SortedRun(NamedTuple):
    """Messages in ascending id order, as blocks that are loaded in turn. None of them is empty."""

    blocks: Iterator[Piece]
    #: The bytes in the largest block, or 0 if there are none.
    largest: int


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

    def read(self, ids: Ids = EVERY_ID) -> SortedRun:
        """Return the messages of some ids. Only their blocks are loaded."""
        # A vertex may go on in the next block, so a block's ids reach up to the next one's first.
        if isinstance(ids, range):
            first = max(bisect.bisect_left(self.firsts, ids.start) - 1, 0)
            blocks: Sequence[int] = range(first, bisect.bisect_left(self.firsts, ids.stop))
        else:
            firsts = np.asarray(self.firsts, np.int64)
            stops = np.append(ids.searchsorted(firsts[1:], "right"), len(ids))
            blocks = np.flatnonzero(ids.searchsorted(firsts) < stops).tolist()
        largest = max(map(self.sizes.__getitem__, blocks), default=0)
        return SortedRun(_among(map(self._live, blocks), ids), largest)

    def _live(self, block: int) -> Piece:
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


def buffered_run(piece: Piece, ids: Ids, block_size: int) -> SortedRun:
    """Return the messages of some ids in a sorted piece that is in memory."""
    if isinstance(ids, range):
        piece, ids = _selected(piece, ids), EVERY_ID
    return SortedRun(_among(piece.split(block_size), ids), min(piece.nbytes, block_size))


def _among(blocks: Iterable[Piece], ids: Ids) -> Iterator[Piece]:
    """Yield what sorted blocks hold for some ids. Unlike a generator, it keeps no block while it waits."""
    return filter(lambda piece: len(piece.ids), map(partial(_selected, ids=ids), blocks))


def _selected(piece: Piece, ids: Ids) -> Piece:
    """Return a sorted piece's messages for a range of ids as a view, or for an array of them as a copy."""
    if ids is EVERY_ID or not len(piece.ids):
        return piece
    if isinstance(ids, range):
        return piece.part(start := _position(piece, ids.start), max(_position(piece, ids.stop), start))
    near = ids[ids.searchsorted(int(piece.ids[0])) : ids.searchsorted(_last_id(piece), "right")]
    if len(near) == 1:
        return _selected(piece, range(int(near[0]), int(near[0]) + 1)).copy()
    return piece_of(piece, np.isin(piece.id_array(), near)) if len(near) else piece.part(0, 0)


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


def _last_id(piece: Piece) -> int:
    return int(piece.ids[len(piece.ids) - 1])


def merge_windows(runs: Sequence[Iterator[Piece]], window: int) -> Iterator[list[Piece]]:
    """Yield lists of pieces which, each sorted stably, continue one stream in (id, run) order.

    The run whose loaded blocks end first loads its next, until there are about `window` bytes more.
    Whatever comes before that end is then complete. At most a block for each run is held over. A vertex
    with many messages spans several windows.
    """
    loaded: list[list[Piece]] = [[] for _ in runs]
    ends, size = [(EVERY_ID.start - 1, rank) for rank in range(len(runs))], 0
    while ends:
        bound, rank = heapq.heappop(ends)
        if block := next(runs[rank], None):
            if size + block.nbytes > window:
                size = 0
                check_cancelled()
                if pieces := _take_through(loaded, bound, rank):
                    yield pieces
                del pieces
            loaded[rank].append(block)
            size += block.nbytes
            heapq.heappush(ends, (_last_id(block), rank))
    if pieces := [piece for pieces in loaded for piece in pieces]:
        yield pieces


def _take_through(loaded: list[list[Piece]], bound: int, bound_rank: int) -> list[Piece]:
    """Remove and return the messages up to and with those of id `bound` in run `bound_rank`."""
    taken: list[Piece] = []
    for rank, pieces in enumerate(loaded):
        if pieces:
            *whole, last = pieces  # a block is loaded only once the one before it is complete
            cut = _position(last, bound + (rank <= bound_rank))
            taken += [*whole, last.part(0, cut)] if cut else whole
            loaded[rank] = [last.part(cut, None)] if cut < len(last.ids) else []
    return taken
