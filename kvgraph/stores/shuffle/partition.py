"""One partition of a ShuffleStore: its buffered pieces and spilled runs, and how they are read in order."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.sorting import group_pieces, sort_pieces
from kvgraph.clock import Stopwatch
from kvgraph.options import MIB
from kvgraph.storage.budget import Budget
from kvgraph.storage.spill import Spill
from kvgraph.storage.workspace import Use
from kvgraph.stores.arguments import MAX_PARTITIONS
from kvgraph.stores.shuffle.runs import SortedRun, SpilledRun, buffered_run, merge_windows

T = TypeVar("T")

#: A sort needs this multiple of the size of its messages.
_SORT_COPIES = 3
#: The bytes of Python objects around a buffered piece.
_OVERHEAD = 320
#: How many runs a merge should be able to take at once. The default block size follows from it.
_RUNS_PER_MERGE = 48
#: The largest default block size.
_LARGEST_BLOCK = 2 * MIB
#: The fewest bytes that a merge takes at a time from a buffered piece.
_SMALLEST_SLICE = 4096
#: In the backend, numbers above those of partitions hold the runs of a merge in passes, and those of a
#: partition that was cleared during a read.
_temporary = itertools.count(MAX_PARTITIONS)


@dataclass(frozen=True)
class Setting:
    """What all partitions of a store share."""

    kind: ItemType
    combiner: Combiner | None
    budget: Budget
    spill: Spill
    #: Whether a partition's messages may be combined before they are read, where that is exact.
    combines_early: Callable[[int], bool]

    def window(self) -> int:
        """The bytes of messages that are sorted at once. A sort needs several times that."""
        return self.budget.size_of(Use.SORT) // _SORT_COPIES

    def fan_in(self) -> int:
        """The bytes that a merge has for holding one block of each run."""
        return self.budget.size_of(Use.MERGE)

    def block_size(self) -> int:
        """The bytes in a block of messages. Blocks shrink with the budget, and a merge always fits two."""
        default = min(self.fan_in() // _RUNS_PER_MERGE, _LARGEST_BLOCK)
        return min(self.budget.options.block_size or default, self.fan_in() // 2)


class Partition:
    """Each ordering key has a list: its spilled runs, then its buffered pieces, all as they were added.

    Whoever changes a partition holds its lock. A read copies the lists as it begins, and works from those.
    """

    def __init__(self, number: int, setting: Setting) -> None:
        self.number = number
        self._setting = setting
        self.lock = threading.RLock()
        #: The messages that were added since the last clear.
        self.count = 0
        #: The bytes of the messages and ids that were added, wherever they are now.
        self.nbytes = 0
        #: The bytes that the buffered pieces keep in memory.
        self.buffered = 0
        #: An item for each read under way that began since the last clear.
        #: It is a list because threads can append and pop without a lock.
        self.readers: list[None] = []
        #: Set when an add failed halfway, so that the partition is never read as if it were whole.
        self.broken = False
        #: The partition of the backend that holds the runs. It changes when old runs must outlast a clear.
        self._backend_number = number
        #: Old contents that reads may still need, by backend partition: their readers and buffered bytes.
        self._cleared: dict[int, tuple[list[None], int]] = {}
        #: For each key, how many of its pieces, from the first on, are sorted.
        self._sorted_pieces: dict[int, int] = {}
        self._runs: dict[int, list[SpilledRun]] = {}
        self._pieces: dict[int, list[Piece]] = {}

    @property
    def held(self) -> int:
        """The bytes in its buffers, and in those that only reads still see."""
        return self.buffered + sum(size for _, size in self._cleared.values())

    def append(self, key: int, piece: Piece) -> None:
        with self.lock:
            self._pieces.setdefault(key, []).append(piece)
            self._account(piece, 1)

    def retract(self, key: int, piece: Piece) -> bool:
        """Take back a piece if it is still in memory."""
        with self.lock:
            for position, held in enumerate(self._pieces.get(key, ())):
                if held is piece:
                    self._account(self._pieces[key].pop(position), -1)
                    self._sorted_pieces.pop(key, None)
                    return True
            return False

    def flush(self) -> None:
        """Write the buffered messages out as sorted runs. After an error they are still buffered."""
        setting = self._setting
        with self.lock:
            self._sorted_pieces = {}
            for key, pieces in self._pieces.items():
                while pieces:
                    count = _leading(pieces, setting.window())
                    run = SpilledRun(setting.spill, self._backend_number, setting.kind)
                    run.extend(self._sorted(pieces[:count]), setting.block_size())
                    self._runs.setdefault(key, []).append(run)
                    self._buffer(-_footprint(pieces[:count]))
                    del pieces[:count]
            self._pieces.clear()

    def clear(self) -> None:
        """Remove the messages. Their blocks and buffers are freed when their last reader ends."""
        with self.lock:
            self._cleared[self._backend_number] = self.readers, self.buffered
            if self.readers:
                self._backend_number = next(_temporary)
            self.readers = []
            self._runs = {}
            self._pieces = {}
            self._sorted_pieces = {}
            self.buffered = 0
            self.count = 0
            self.nbytes = 0
            self.broken = False
            self.free_unread()

    def free_unread(self) -> None:
        """Free what has been cleared, where no read of it is under way."""
        if self._cleared:
            with self.lock:
                for number, (readers, buffered) in list(self._cleared.items()):
                    if not readers and self._cleared.pop(number, None) is not None:
                        self._setting.budget.buffer(-buffered)
                        self._setting.spill.drop(number)

    def scan(self) -> Iterator[tuple[int, Piece]]:
        """Return every piece and block that there is now, with its key, by key and then as added."""
        return _pieces_in(self._parts())

    def fragments(self) -> Iterator[Batch]:
        """Yield the messages that there are now, by id. A vertex may go on in the next batch."""

        def grouped(pieces: list[Piece]) -> Batch:
            batch = self._timed(group_pieces, pieces)
            pieces.clear()
            return batch

        if self.nbytes <= self._setting.window():
            windows = _as_one_window(self.scan())
        else:
            windows = self._windows(self._sorted_runs())
        return map(grouped, filter(None, windows))

    def _windows(self, runs: list[SortedRun]) -> Iterator[list[Piece]]:
        """`merge_windows`, in several passes if there is no room for a block of each run."""
        with ExitStack() as cleanup, self._setting.budget.reserve(Use.MERGE):
            while _room_for(runs) > self._setting.fan_in() and len(runs) > 2:
                runs = self._merged_once(runs, cleanup)
            yield from merge_windows([run.blocks for run in runs], self._setting.window())

    def _parts(self) -> list[tuple[int, Any]]:
        """Return the spilled runs and the buffered pieces, each with its key, by key and then as added."""
        parts: list[tuple[int, Any]] = []
        with self.lock:
            for key in sorted(self._runs.keys() | self._pieces.keys()):
                parts += [(key, run) for run in self._runs.get(key, ())]
                parts += [(key, piece) for piece in self._pieces.get(key, ())]
        return parts

    def _sorted_runs(self) -> list[SortedRun]:
        """Return a run for each spilled run and buffered piece. The pieces are sorted first."""
        window = self._setting.window()
        with self.lock:
            for key in self._pieces:
                self._sort_buffered(key, window)
            parts = [part for _, part in self._parts()]
        # One slice of each part takes half of a window.
        slice_size = max(window // max(2 * len(parts), 1), _SMALLEST_SLICE)
        return [buffered_run(part, slice_size) if isinstance(part, Piece) else part.read() for part in parts]

    def _sort_buffered(self, key: int, window: int) -> None:
        """Replace a key's unsorted pieces with sorted ones of up to `window` bytes."""
        pieces = self._pieces[key]
        start = self._sorted_pieces.get(key, 0)
        while start < len(pieces):
            span = slice(start, start + _leading(pieces[start:], window))
            merged = self._timed(sort_pieces, pieces[span])
            self._buffer(_footprint([merged]) - _footprint(pieces[span]))
            pieces[span] = [merged]
            start += 1
        self._sorted_pieces[key] = start

    def _merged_once(self, runs: list[SortedRun], cleanup: ExitStack) -> list[SortedRun]:
        """Merge neighbouring runs, as many at a time as have room for a block each, into temporary ones.

        It stops early once there is room for a block of each run that is left, merged or not.
        """
        setting = self._setting
        window = setting.window()
        block_size = min(setting.block_size(), window // 16)
        earlier = cleanup.pop_all()  # it drops the temporary runs of the pass before, once they are merged
        number = next(_temporary)
        cleanup.callback(setting.spill.drop, number)
        merged: list[SortedRun] = []
        with earlier:
            while runs and (not merged or _room_for(merged + runs) > setting.fan_in()):
                excess = _room_for(merged + runs) + block_size - setting.fan_in()
                count = _runs_to_merge(runs, setting.fan_in(), excess)
                run = SpilledRun(setting.spill, number, setting.kind)
                for pieces in merge_windows([each.blocks for each in runs[:count]], window):
                    run.extend(self._sorted(pieces), block_size)
                merged.append(run.read())
                runs = runs[count:]
            if runs:
                cleanup.enter_context(earlier.pop_all())
        return merged + runs

    def _sorted(self, pieces: Sequence[Piece]) -> Piece:
        """Return pieces as one sorted piece. Each vertex's messages are combined if that is safe already."""
        combiner = self._setting.combiner
        if not combiner or not combiner.exact or not self._setting.combines_early(self.number):
            return self._timed(sort_pieces, pieces)
        if isinstance(pieces[0].ids, range):  # each vertex has only one message
            return self._timed(sort_pieces, pieces)
        batch = self._timed(group_pieces, pieces)
        folded, carries = combiner.fold(batch)
        if carries.any():  # later messages may bring the total back within its type
            return self._timed(sort_pieces, pieces)
        id_type = pieces[0].ids.dtype
        if all(getattr(piece.ids, "dtype", None) == id_type for piece in pieces):
            return Piece(batch.ids.astype(id_type), folded)
        return Piece(batch.ids, folded)

    def _timed(self, sort: Callable[[Sequence[Piece]], T], pieces: Sequence[Piece]) -> T:
        """Return `sort(pieces)`, with its working memory reserved and its time counted."""
        watch = Stopwatch()
        with self._setting.budget.reserve(Use.SORT):
            result = sort(pieces)
        self._setting.budget.traffic.add(sort_seconds=watch.read().seconds)
        return result

    def _account(self, piece: Piece, sign: int) -> None:
        """Count a piece in, with the sign 1, or out, with -1."""
        size = piece.nbytes
        if isinstance(piece.ids, range):  # a read turns it into an array of int64
            size += 8 * len(piece.ids)
        self.count += sign * len(piece.ids)
        self.nbytes += sign * size
        self._buffer(sign * _footprint([piece]))

    def _buffer(self, size: int) -> None:
        self.buffered += size
        self._setting.budget.buffer(size)


def _pieces_in(parts: list[tuple[int, Any]]) -> Iterator[tuple[int, Piece]]:
    """Yield the buffered pieces and the runs' blocks of `Partition._parts`, each with its key."""
    for key, part in parts:
        if isinstance(part, Piece):
            yield key, part
        else:
            for block in part.read().blocks:
                yield key, block


def _as_one_window(scan: Iterator[tuple[int, Piece]]) -> Iterator[list[Piece]]:
    """Yield one list of all pieces. Nothing is read until it is asked for."""
    yield [piece for _, piece in scan]


def _room_for(runs: list[SortedRun]) -> int:
    """Return the bytes that a merge of some runs holds: a block of each."""
    return sum(run.largest for run in runs)


def _runs_to_merge(runs: list[SortedRun], room: int, excess: int) -> int:
    """Return how many of the first runs to merge: at least two, and only while a block of each has `room`.

    Fewer are enough once their blocks add up to the `excess`.
    """
    count = 0
    size = 0
    while count < len(runs) and size < excess and size + runs[count].largest <= room:
        size += runs[count].largest
        count += 1
    return max(count, 2)


def _footprint(pieces: Sequence[Piece]) -> int:
    """Return the bytes that pieces keep alive. A view keeps all of its base."""
    total = _OVERHEAD * len(pieces)
    for ids, messages in pieces:
        arrays = (ids, messages.offsets, messages.data) if isinstance(messages, Ragged) else (ids, messages)
        for array in arrays:
            if not isinstance(array, range):
                base = getattr(array, "base", None)
                total += base.nbytes if isinstance(base, np.ndarray) else array.nbytes
    return total


def _leading(pieces: Sequence[Piece], size: int) -> int:
    """Return how many pieces from the front make one run of up to `size` bytes.

    That is at least one. A piece whose ids are a range is sorted already, and makes a run by itself.
    """
    total = 0
    for count, piece in enumerate(pieces):
        total += piece.nbytes
        if count and (total > size or isinstance(piece.ids, range) or isinstance(pieces[0].ids, range)):
            return count
    return len(pieces)
