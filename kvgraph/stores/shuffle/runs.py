"""Sorted runs of messages, cut into blocks, and their merge."""

from __future__ import annotations

import bisect
import heapq
import itertools
import struct
from array import array
from collections.abc import Iterator, Sequence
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
#: A number below every int64.
_BEFORE_EVERY_ID = -(1 << 63) - 1
#: The types that ids are kept in, by size. Any other is widened to int64.
ID_TYPES: dict[int, np.dtype[Any]] = {2: np.dtype(np.uint16), 4: np.dtype(np.uint32), 8: np.dtype(np.int64)}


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

    __slots__ = ("_firsts", "_kind", "_number", "_partition", "_sizes", "_spill")

    def __init__(self, spill: Spill, partition: int, kind: ItemType) -> None:
        self._spill = spill
        self._partition = partition
        self._kind = kind
        self._number = next(_numbers)
        #: Each block's first id.
        self._firsts = array("q")
        #: Each block's size in bytes.
        self._sizes = array("q")

    def extend(self, piece: Piece, block_size: int) -> None:
        """Write sorted messages that follow those written so far."""
        for ids, messages in piece.split(block_size):
            self._firsts.append(int(ids[0]))
            if isinstance(ids, range):
                ids_and_ends = _NONE, _NONE
            elif isinstance(ids, Repeats):
                ids_and_ends = ids.ids, ids.ends
            else:
                ids_and_ends = ids, _NONE
            arrays = (*ids_and_ends, *self._kind.flatten(messages))
            size = self._spill.put(self._partition, self._key(len(self._sizes)), arrays)
            self._sizes.append(size)

    def read(self) -> SortedRun:
        """Return the messages. Each block is loaded when it is asked for."""
        blocks = map(self._loaded, range(len(self._sizes)))
        return SortedRun(blocks, max(self._sizes, default=0))

    def _loaded(self, block: int) -> Piece:
        """Load a block. Its ids come as bytes, whose number shows their type."""
        ids, ends, *arrays = self._spill.get(self._partition, self._key(block), self._sizes[block])
        messages = self._kind.unflatten(arrays)
        if len(ids) == 0:
            return Piece(range(self._firsts[block], self._firsts[block] + len(messages)), messages)
        if len(ends) == 0:
            id_type = ID_TYPES[len(ids) // len(messages)]
            return Piece(ids.view(id_type), messages)
        ends = ends.view(np.uint32)
        id_type = ID_TYPES[len(ids) // len(ends)]
        return Piece(Repeats(ids.view(id_type), ends), messages)

    def _key(self, block: int) -> bytes:
        unsigned_first = self._firsts[block] + (1 << 63)  # so that keys sort as their ids do
        return struct.pack(">QQI", unsigned_first, self._number, block)


def buffered_run(piece: Piece, block_size: int) -> SortedRun:
    """Return a sorted piece that is in memory as a run."""
    return SortedRun(piece.split(block_size), min(piece.nbytes, block_size))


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
    ends = [(_BEFORE_EVERY_ID, rank) for rank in range(len(runs))]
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
