"""One partition of a store: its buffered pieces and spilled runs, and how they are read in order."""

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
from kvgraph.stores.runs import EVERY_ID, Ids, SortedRun, SpilledRun, buffered_run, merge_windows, piece_of

T = TypeVar("T")

_COMPACT_BLOCK = 1 << 16  # a point read takes a whole block
_SORT_COPIES = 3
_OVERHEAD = 320  # bytes of Python objects around a buffered piece
#: In the backend, numbers above those of partitions hold the runs of a merge in passes, of a compaction, and
#: of a partition that was cleared during a read.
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
        """The bytes that a merge may hold over: a block of each run."""
        return self.budget.size_of(Use.MERGE)

    def block_size(self) -> int:
        """The bytes in a block of messages. They scale down, so that a merge can hold one of many runs."""
        return min(self.budget.options.block_size or min(self.fan_in() // 48, 2 * MIB), self.fan_in() // 2)


class Partition:
    """Each ordering key has a list: its spilled runs, then its buffered pieces, all as they were added.

    Whoever changes a partition holds its lock. A read copies the lists as it begins, and works from those.
    """

    def __init__(self, number: int, setting: Setting) -> None:
        self.number, self._setting = number, setting
        self.lock = threading.RLock()
        self.count = self.nbytes = self.buffered = 0
        #: An item for each read under way that began since the last clear or compaction.
        self.readers: list[None] = []
        #: Set when an add failed halfway, so that the partition is never read as if it were whole.
        self.broken = False
        self._backend_number = number
        #: What clears and compactions have replaced: by its number in the backend, its reads and its buffers.
        self._replaced: dict[int, tuple[list[None], int]] = {}
        #: For each key, how many of its pieces, from the first on, are sorted.
        self._sorted_pieces: dict[int, int] = {}
        self._runs: dict[int, list[SpilledRun]] = {}
        self._pieces: dict[int, list[Piece]] = {}

    @property
    def held(self) -> int:
        """The bytes in its buffers, and in those that only reads still see."""
        return self.buffered + sum(size for _, size in self._replaced.values())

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
        with self.lock:
            self._runs, self._pieces, self._sorted_pieces = {}, {}, {}
            buffered, self.broken = self.buffered, False
            self.count = self.nbytes = self.buffered = 0
            self._replace(next(_temporary) if self.readers else self._backend_number, buffered)

    def remove(self, ids: np.ndarray) -> None:
        """Take out the messages of some ascending ids. A spilled run only notes them, until it is merged."""
        with self.lock:
            found = {
                id(part): count
                for part, run in self._sorted_runs(ids)
                if (count := sum(len(piece.ids) for piece in run.blocks))
            }
            for pieces in self._pieces.values():
                self._buffer(-_footprint(pieces))
                kept = (piece_of(p, ~np.isin(p.id_array(), ids)) if id(p) in found else p for p in pieces)
                pieces[:] = [piece for piece in kept if len(piece.ids)]
                self._buffer(_footprint(pieces))
            self._sorted_pieces = {key: len(pieces) for key, pieces in self._pieces.items()}
            for runs in self._runs.values():
                runs[:] = [run.without(ids) if id(run) in found else run for run in runs]
            self.count -= sum(found.values())
            if found and self._setting.combiner and not any(True for _ in self.scan()):
                self.count = 0  # messages that were combined early went as one
            if sum(run.dead.nbytes for runs in self._runs.values() for run in runs) > self._setting.window():
                self.compact()

    def compact(self) -> None:
        """Merge what has spilled into one run for each key."""
        setting = self._setting
        with self.lock, ExitStack() as undo:
            if not self._runs:
                return
            self.flush()
            undo.callback(setting.spill.drop, number := next(_temporary))
            merged = {key: SpilledRun(setting.spill, number, setting.kind) for key in self._runs}
            for key, run in merged.items():
                for pieces in self._windows([each.read() for each in self._runs[key]]):
                    run.extend(self._sorted(pieces), min(setting.block_size(), _COMPACT_BLOCK))
            undo.pop_all()
            self._runs = {key: [run] for key, run in merged.items() if run.sizes}
            self._replace(number, 0)

    def _replace(self, number: int, buffered: int) -> None:
        """Go on under this backend number. The old blocks and `buffered` bytes last as their reads do."""
        self._replaced[self._backend_number] = self.readers, buffered
        self._backend_number, self.readers = number, []
        self.free_unread()

    def free_unread(self) -> None:
        """Free what has been replaced, where no read of it is under way."""
        if self._replaced:
            with self.lock:
                for number, (readers, buffered) in list(self._replaced.items()):
                    if not readers and self._replaced.pop(number, None) is not None:
                        self._setting.budget.buffer(-buffered)
                        self._setting.spill.drop(number)

    def scan(self) -> Iterator[tuple[int, Piece]]:
        """Every piece and block that there is now, with its key, by key and then as added."""
        return (
            (key, piece)
            for key, part in self._parts()
            for piece in ([part] if isinstance(part, Piece) else part.read().blocks)
        )

    def fragments(self, ids: Ids) -> Iterator[Batch]:
        """Yield the messages that some ids have now, in order. A vertex may go on in the next batch."""

        def grouped(pieces: list[Piece]) -> Batch:
            batch = self._timed(group_pieces, pieces)
            pieces.clear()
            return batch

        if ids is EVERY_ID and self.nbytes <= self._setting.window():
            windows: Iterator[list[Piece]] = ([piece for _, piece in scan] for scan in [self.scan()])
        else:
            windows = self._windows([run for _, run in self._sorted_runs(ids)])
        return map(grouped, filter(None, windows))

    def _windows(self, runs: list[SortedRun]) -> Iterator[list[Piece]]:
        """`merge_windows`, in several passes if there is no room for a block of each run."""
        runs = [run for run in runs if run.largest]
        with ExitStack() as cleanup, self._setting.budget.reserve(Use.MERGE):
            while sum(run.largest for run in runs) > self._setting.fan_in() and len(runs) > 2:
                runs = self._merged_once(runs, cleanup)
            yield from merge_windows([run.blocks for run in runs], self._setting.window())

    def _parts(self) -> list[tuple[int, Any]]:
        with self.lock:
            keys = sorted(self._runs.keys() | self._pieces.keys())
            return [
                (key, part) for key in keys for part in (*self._runs.get(key, ()), *self._pieces.get(key, ()))
            ]

    def _sorted_runs(self, ids: Ids) -> list[tuple[Any, SortedRun]]:
        """Return each part with its messages for some ids, once the pieces are sorted where they lie."""
        window = self._setting.window()
        if not isinstance(ids, range) and len(ids) == 1:  # a range is found more quickly
            ids = range(int(ids[0]), int(ids[0]) + 1)
        with self.lock:
            for key, pieces in self._pieces.items():
                start = self._sorted_pieces.get(key, 0)
                size = sum(piece.nbytes for piece in pieces[start:])
                # Small sorted pieces join the new ones, or adds between gets would leave thousands.
                while start and (last := pieces[start - 1].nbytes) <= min(2 * size, window - size):
                    start, size = start - 1, size + last
                while start < len(pieces):
                    span = slice(start, start + _leading(pieces[start:], window))
                    merged = self._timed(sort_pieces, pieces[span])
                    self._buffer(_footprint([merged]) - _footprint(pieces[span]))
                    pieces[span] = [merged]
                    start += 1
                self._sorted_pieces[key] = start
            parts = [part for _, part in self._parts()]
        size = max(window // (2 * len(parts) or 1), 4096)
        return [(p, buffered_run(p, ids, size) if isinstance(p, Piece) else p.read(ids)) for p in parts]

    def _merged_once(self, runs: list[SortedRun], cleanup: ExitStack) -> list[SortedRun]:
        """Merge neighbouring runs, as many at a time as have room for a block each, into temporary ones."""
        setting, window = self._setting, self._setting.window()
        earlier = cleanup.pop_all()
        number = next(_temporary)
        cleanup.callback(setting.spill.drop, number)
        merged: list[SortedRun] = []
        with earlier:
            start = 0
            while start < len(runs):
                held = itertools.accumulate(run.largest for run in itertools.islice(runs, start, None))
                stop = start + max(
                    2, sum(1 for _ in itertools.takewhile(lambda size: size <= setting.fan_in(), held))
                )
                run = SpilledRun(setting.spill, number, setting.kind)
                block_size = min(setting.block_size(), window // 16)
                for pieces in merge_windows([each.blocks for each in runs[start:stop]], window):
                    run.extend(self._sorted(pieces), block_size)
                merged.append(run.read())
                start = stop
        return merged

    def _sorted(self, pieces: Sequence[Piece]) -> Piece:
        combiner = self._setting.combiner
        early = combiner and combiner.exact and self._setting.combines_early(self.number)
        if not (combiner and early) or isinstance(pieces[0].ids, range):
            return self._timed(sort_pieces, pieces)
        batch = self._timed(group_pieces, pieces)
        folded, carries = combiner.fold(batch)
        if carries.any():  # later messages may bring the total back within its type
            return self._timed(sort_pieces, pieces)
        narrow = all(getattr(piece.ids, "dtype", None) == pieces[0].ids.dtype for piece in pieces)
        return Piece(batch.ids.astype(pieces[0].ids.dtype) if narrow else batch.ids, folded)

    def _timed(self, sort: Callable[[Sequence[Piece]], T], pieces: Sequence[Piece]) -> T:
        watch = Stopwatch()
        with self._setting.budget.reserve(Use.SORT):
            result = sort(pieces)
        self._setting.budget.traffic.add(sort_seconds=watch.read().seconds)
        return result

    def _account(self, piece: Piece, sign: int) -> None:
        self.count += sign * len(piece.ids)
        self.nbytes += sign * (piece.nbytes + (8 * len(piece.ids) if isinstance(piece.ids, range) else 0))
        self._buffer(sign * _footprint([piece]))

    def _buffer(self, size: int) -> None:
        self.buffered += size
        self._setting.budget.buffer(size)


def _footprint(pieces: Sequence[Piece]) -> int:
    """The bytes that pieces keep alive. A view keeps all of its base."""
    total = _OVERHEAD * len(pieces)
    for ids, messages in pieces:
        for array in (
            (ids, messages.offsets, messages.data) if isinstance(messages, Ragged) else (ids, messages)
        ):
            if not isinstance(array, range):
                base = getattr(array, "base", None)
                total += base.nbytes if isinstance(base, np.ndarray) else array.nbytes
    return total


def _leading(pieces: Sequence[Piece], size: int) -> int:
    """How many pieces from the front make one run: at least one, and a range of ids only alone."""
    total = 0
    for count, piece in enumerate(pieces):
        total += piece.nbytes
        if count and (total > size or isinstance(piece.ids, range) or isinstance(pieces[0].ids, range)):
            return count
    return len(pieces)
