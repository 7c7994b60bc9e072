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

#: Each spilled run has a number, which keeps its keys apart from those of other runs.
_numbers = itertools.count()
#: Stands for an array that a block leaves out.
_NONE = np.empty(0, np.uint8)
#: All of int64. A read of everything passes this very object.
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
        self._spill = spill
        self._partition = partition
        self._kind = kind
        self._number = next(_numbers)
        #: Each block's first id.
        self.firsts = array("q")
        #: Each block's size in bytes.
        self.sizes = array("q")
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
            if isinstance(ids, range):
                ids_and_ends = _NONE, _NONE
            elif isinstance(ids, Repeats):
                ids_and_ends = ids.ids, ids.ends
            else:
                ids_and_ends = ids, _NONE
            arrays = (*ids_and_ends, *self._kind.flatten(messages))
            size = self._spill.put(self._partition, self._key(len(self.sizes)), arrays)
            self.sizes.append(size)

    def read(self, ids: Ids = EVERY_ID) -> SortedRun:
        """Return the messages of some ids. Only their blocks are loaded."""
        # A vertex may go on in the next block, so a block's ids reach up to the next one's first.
        if isinstance(ids, range):
            first = max(bisect.bisect_left(self.firsts, ids.start) - 1, 0)
            blocks: Sequence[int] = range(first, bisect.bisect_left(self.firsts, ids.stop))
        else:
            firsts = np.asarray(self.firsts, np.int64)
            # For each block, the part of `ids` that it may hold.
            starts = ids.searchsorted(firsts)
            stops = np.append(ids.searchsorted(firsts[1:], "right"), len(ids))
            blocks = np.flatnonzero(starts < stops).tolist()
        largest = max(map(self.sizes.__getitem__, blocks), default=0)
        return SortedRun(_among(map(self._live, blocks), ids), largest)

    def _live(self, block: int) -> Piece:
        """Load a block, without the messages of dead ids."""
        piece = self._stored(block)
        if not len(self.dead):
            return piece
        return piece_of(piece, ~np.isin(piece.id_array(), self.dead))

    def _stored(self, block: int) -> Piece:
        """Load a block. Its ids come as bytes, whose number shows their type."""
        ids, ends, *arrays = self._spill.get(self._partition, self._key(block), self.sizes[block])
        messages = self._kind.unflatten(arrays)
        if len(ids) == 0:
            return Piece(range(self.firsts[block], self.firsts[block] + len(messages)), messages)
        if len(ends) == 0:
            id_type = ID_TYPES[len(ids) // len(messages)]
            return Piece(ids.view(id_type), messages)
        ends = ends.view(np.uint32)
        id_type = ID_TYPES[len(ids) // len(ends)]
        return Piece(Repeats(ids.view(id_type), ends), messages)

    def _key(self, block: int) -> bytes:
        unsigned_first = self.firsts[block] + (1 << 63)  # so that keys sort as their ids do
        return struct.pack(">QQI", unsigned_first, self._number, block)


#: The types that ids are kept in, by size. Any other is widened to int64.
ID_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype(np.uint16), 4: np.dtype(np.uint32), 8: np.dtype(np.int64)}


def buffered_run(piece: Piece, ids: Ids, block_size: int) -> SortedRun:
    """Return the messages of some ids in a sorted piece that is in memory."""
    if isinstance(ids, range):
        piece = _selected(piece, ids)
        ids = EVERY_ID
    return SortedRun(_among(piece.split(block_size), ids), min(piece.nbytes, block_size))


def _among(blocks: Iterable[Piece], ids: Ids) -> Iterator[Piece]:
    """Yield what sorted blocks hold for some ids. Unlike a generator, it keeps no block while it waits."""
    return filter(lambda piece: len(piece.ids), map(partial(_selected, ids=ids), blocks))


def _selected(piece: Piece, ids: Ids) -> Piece:
    """Return a sorted piece's messages for a range of ids as a view, or for an array of them as a copy."""
    if ids is EVERY_ID or not len(piece.ids):
        return piece
    if isinstance(ids, range):
        start = _position(piece, ids.start)
        stop = _position(piece, ids.stop)
        return piece.part(start, max(stop, start))
    low = ids.searchsorted(int(piece.ids[0]))
    high = ids.searchsorted(_last_id(piece), "right")
    candidates = ids[low:high]
    if len(candidates) == 0:
        return piece.part(0, 0)
    if len(candidates) == 1:  # a range is found more quickly
        vertex = int(candidates[0])
        return _selected(piece, range(vertex, vertex + 1)).copy()
    return piece_of(piece, np.isin(piece.id_array(), candidates))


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
    # A heap of each unfinished run's last loaded id and its rank. At first those lie before every id.
    ends = [(EVERY_ID.start - 1, rank) for rank in range(len(runs))]
    size = 0
    while ends:
        bound, rank = heapq.heappop(ends)
        block = next(runs[rank], None)
        if block is None:
            continue
        if size + block.nbytes > window:
            size = 0
            check_cancelled()
            pieces = _take_through(loaded, bound, rank)
            if pieces:
                yield pieces
            del pieces  # or the window would stay in memory while the next is loaded
        loaded[rank].append(block)
        size += block.nbytes
        heapq.heappush(ends, (_last_id(block), rank))
    rest = [piece for pieces in loaded for piece in pieces]
    if rest:
        yield rest


def _take_through(loaded: list[list[Piece]], bound: int, bound_rank: int) -> list[Piece]:
    """Remove and return the messages with ids below `bound`, and with that id in runs up to `bound_rank`."""
    taken: list[Piece] = []
    for rank, pieces in enumerate(loaded):
        if not pieces:
            continue
        *whole, last = pieces  # a block is loaded only once the one before it is complete
        first_left = bound + 1 if rank <= bound_rank else bound
        cut = _position(last, first_left)
        taken += whole
        if cut > 0:
            taken.append(last.part(0, cut))
        loaded[rank] = [last.part(cut, None)] if cut < len(last.ids) else []
    return taken
