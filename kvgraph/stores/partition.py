"""One partition of a store: its buffered pieces and spilled runs, and how they are read in order."""

from __future__ import annotations

import copy
import itertools
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType, Piece
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.sorting import group_pieces, sort_pieces
from kvgraph.cancellation import check_cancelled
from kvgraph.storage.budget import Budget
from kvgraph.storage.spill import Spill
from kvgraph.storage.workspace import Use
from kvgraph.stores.runs import (
    EVERY_ID,
    BufferedRun,
    RunSlice,
    SortedRun,
    SpilledRun,
    among,
    merge_windows,
    piece_of,
)
from kvgraph.stores.store import MAX_PARTITIONS

T = TypeVar("T")

_COMPACT_BLOCK = 1 << 16  # a point read takes a whole block
_SORT_COPIES = 3
_OVERHEAD = 320  # bytes of Python objects around a buffered piece
#: In the backend, numbers above those of partitions hold the runs of a merge in passes, of a compaction, and
#: of a partition whose own number is taken by the one it replaced.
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


@dataclass(eq=False)
class Read:
    source: Partition


class Partition:
    """Each ordering key has a list: its spilled runs, then its buffered pieces, all as they were added.

    Whoever changes a partition holds its lock. Readers work from a copy of the lists.
    """

    def __init__(self, number: int, setting: Setting) -> None:
        self.number, self._setting = number, setting
        self.lock = threading.RLock()
        self.count = self.nbytes = self.buffered = 0
        #: The reads under way. Each has the partition that it is to read, or a copy from before a removal.
        self.readers: list[Read] = []
        #: Set when an add failed halfway, so that the partition is never read as if it were whole.
        self.broken = False
        #: Set when the store has a successor in its place, and only the reads under way still see it.
        self.retired = False
        self._backend_number = number
        #: The backend's numbers for runs that a compaction has replaced, and that reads may still need.
        self._superseded: list[int] = []
        #: For each key, how many of its pieces, from the first on, are sorted.
        self._sorted_pieces: dict[int, int] = {}
        self._runs: dict[int, list[SpilledRun]] = {}
        self._pieces: dict[int, list[Piece]] = {}

    def successor(self) -> Partition:
        """Return an empty partition of the same number, whose blocks lie apart from this one's."""
        empty = Partition(self.number, self._setting)
        empty._backend_number = next(_temporary)
        return empty

    def append(self, key: int, piece: Piece) -> None:
        with self.lock:
            if not self.retired:  # else the add began before a clear, and is cleared with the rest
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
                    run.extend(self._sorted(pieces[:count]), setting.budget.options.io_size)
                    self._runs.setdefault(key, []).append(run)
                    self._buffer(-_footprint(pieces[:count]))
                    del pieces[:count]
            self._pieces.clear()

    def clear(self) -> None:
        with self.lock:
            self._buffer(-self.buffered)
            self._runs, self._pieces, self._sorted_pieces = {}, {}, {}
            self.count = self.nbytes = 0
            self.broken = False
            self._setting.spill.drop(self._backend_number)

    def remove(self, ids: np.ndarray) -> None:
        """Take out the messages of some ascending ids. A spilled run only notes them, until it is merged."""
        with self.lock:
            found = {
                id(part): count
                for _, part in self._sorted_parts()
                if (count := sum(len(piece.ids) for piece in among(part, ids)))
            }
            for reader in self.readers if found else ():
                reader.source = self._frozen() if reader.source is self else reader.source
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

    def _frozen(self) -> Partition:
        """Return a copy to read from, once the pieces are sorted. It is in no budget, and never spills."""
        frozen = copy.copy(self)
        frozen._runs = {key: list(runs) for key, runs in self._runs.items()}
        frozen._pieces = {key: list(pieces) for key, pieces in self._pieces.items()}
        frozen._sorted_pieces, frozen.retired = dict(self._sorted_pieces), True
        return frozen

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
                for pieces in self._windows(self._runs[key]):
                    run.extend(self._sorted(pieces), min(setting.budget.options.io_size, _COMPACT_BLOCK))
            undo.pop_all()
            self._superseded.append(self._backend_number)
            self._runs, self._backend_number = {key: [r] for key, r in merged.items() if r.sizes}, number

    def drop_superseded(self) -> None:
        """Free the runs that compactions have replaced, unless a read is under way."""
        with self.lock if self._superseded else nullcontext():
            while self._superseded and not self.readers:
                self._setting.spill.drop(self._superseded.pop())

    def find(self, ids: np.ndarray) -> Iterator[Piece]:
        """Yield the messages of some ascending ids, by key and then as added."""
        for _, part in self._sorted_parts():
            yield from among(part, ids)

    def scan(self) -> Iterator[tuple[int, Piece]]:
        """Every piece and block with its key, by key and then as added."""
        for key, part in self._parts():
            if isinstance(part, Piece):
                yield key, part
            else:
                yield from (
                    (key, piece) for piece in map(part.load, range(len(part.sizes))) if len(piece.ids)
                )

    def fragments(self, ids: range = EVERY_ID) -> Iterator[Batch]:
        """Yield the messages of a range of ids, in order. A batch's last vertex may go on in the next."""
        if ids == EVERY_ID and self.nbytes <= self._setting.window():
            windows = iter([[piece for _, piece in self.scan()]])
        else:
            parts = [part for _, part in self._sorted_parts()]
            block_size = max(self._setting.window() // (2 * len(parts) or 1), 4096)
            runs = [BufferedRun(part, block_size) if isinstance(part, Piece) else part for part in parts]
            windows = self._windows(runs if ids == EVERY_ID else [RunSlice(run, ids) for run in runs])
        for pieces in filter(None, windows):
            batch = self._timed(group_pieces, pieces)
            pieces.clear()
            yield batch

    def _windows(self, runs: Sequence[SortedRun]) -> Iterator[list[Piece]]:
        """`merge_windows`, in several passes if there is no room for a block of each run."""
        runs = [run for run in runs if run.sizes]
        with ExitStack() as cleanup, self._setting.budget.reserve(Use.MERGE):
            while sum(max(run.sizes) for run in runs) > self._setting.fan_in() and len(runs) > 2:
                runs = self._merged_once(runs, cleanup)
            for pieces in merge_windows(runs, self._setting.window()):
                check_cancelled()
                yield pieces

    def _parts(self) -> list[tuple[int, Any]]:
        with self.lock:
            keys = sorted(self._runs.keys() | self._pieces.keys())
            return [
                (key, part) for key in keys for part in (*self._runs.get(key, ()), *self._pieces.get(key, ()))
            ]

    def _sorted_parts(self) -> list[tuple[int, Any]]:
        """`_parts`, once the buffered pieces are sorted where they lie, a window at a time."""
        window = self._setting.window()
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
            return self._parts()

    def _merged_once(self, runs: Sequence[SortedRun], cleanup: ExitStack) -> list[SortedRun]:
        """Merge neighbouring runs, as many at a time as have room for a block each, into temporary ones."""
        setting, window = self._setting, self._setting.window()
        earlier = cleanup.pop_all()
        number = next(_temporary)
        cleanup.callback(setting.spill.drop, number)
        merged: list[SortedRun] = []
        with earlier:
            start = 0
            while start < len(runs):
                held = itertools.accumulate(max(run.sizes) for run in itertools.islice(runs, start, None))
                stop = start + max(
                    2, sum(1 for _ in itertools.takewhile(lambda size: size <= setting.fan_in(), held))
                )
                run = SpilledRun(setting.spill, number, setting.kind)
                block_size = min(setting.budget.options.io_size, window // 16)
                for pieces in merge_windows(runs[start:stop], window):
                    check_cancelled()
                    run.extend(self._sorted(pieces), block_size)
                merged += [run] if run.sizes else []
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
        started = perf_counter()
        with self._setting.budget.reserve(Use.SORT):
            result = sort(pieces)
        self._setting.budget.traffic.add(sort_seconds=perf_counter() - started)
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
