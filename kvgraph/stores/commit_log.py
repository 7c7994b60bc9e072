"""CommitLog: the step from one commit to the next, and freeing the runs that no commit needs any more."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from kvgraph.errors import StorageError
from kvgraph.storage.backend import Snapshot
from kvgraph.storage.connection import Connection
from kvgraph.storage.folder import FORMAT_VERSION
from kvgraph.storage.interrupts import uninterrupted
from kvgraph.storage.workspace import Use
from kvgraph.stores import format_1
from kvgraph.stores.codec import Codec, LeafLot
from kvgraph.stores.commits import Commit, packed_stack
from kvgraph.stores.durable_runs import DurableRun, IndexCache, IndexedRun, KeyedRun
from kvgraph.stores.levels import Level, Stack, StoreSetting
from kvgraph.stores.rows import KERNEL_ITEMS, Grouped
from kvgraph.stores.runs import RunFacts, StoreRun, View
from kvgraph.stores.scratch import ScratchRun

_LAST_RUN = (1 << 63) - 1


class _Garbage(NamedTuple):
    """A run that the last commit does not name."""

    #: The number of the first commit without it. Older ones that are still being read may need it.
    gone_in: int
    nbytes: int


class CommitLog:
    """A commit names each partition's runs. New runs are written first, and count for nothing until then.

    The runs that it replaces are *garbage*. They are dropped once no read in this process needs them, and
    commits list them until then, so that the next writer can finish the job after a crash.
    """

    def __init__(self, last: Commit, setting: StoreSetting) -> None:
        self.last = last
        self._connection = last.connection
        self._setting = setting
        self._next_run: int = last.state["next_run"]
        self._garbage = dict.fromkeys(last.state["garbage"], _Garbage(0, 0))
        #: Earlier commits, which live on in reads and in drafts.
        self._earlier: list[weakref.ref[Commit]] = []
        #: What a commit that failed may have changed in place all the same, with the values to put back.
        self._repairs: dict[bytes, bytes | None] = {}

    @classmethod
    def first(
        cls, connection: Connection, setting: StoreSetting, stacks: dict[int, Stack], view: View
    ) -> None:
        """Make a new store's first commit, of some stacks that are read through `view`."""
        state = {"format": FORMAT_VERSION, "partitions": {}, "next_run": 0, "garbage": []}
        nothing = Commit(connection, setting, None, 0, state, {}, IndexCache())
        copies = {partition: stack._replace(compacting=True) for partition, stack in stacks.items()}
        cls(nothing, setting).commit(copies, view, lambda commit: None)

    def recover(self, upgrade_settings: Callable[[], None]) -> None:
        """Drop an earlier writer's garbage and uncommitted runs, and migrate a folder of format 1."""
        self._connection.note_latest(self.last.number)
        self._connection.drop_runs(self._next_run, _LAST_RUN)
        if self.last.is_format_1:
            upgrade_settings()
            stacks = {partition: self.last.stack(partition) for partition in self.last.partitions()}
            self.commit(stacks, None, lambda commit: None)
        self.collect()

    def commit(self, stacks: dict[int, Stack], view: View, publish: Callable[[Commit], None]) -> None:
        """Commit the new stacks of some partitions, and `publish` the commit. An error changes nothing."""
        self._connection.begin_writing()
        try:
            first_run = self._next_run
            try:
                written = {number: self._written(number, stack, view) for number, stack in stacks.items()}
            except BaseException:
                with suppress(StorageError):  # a full disk gets its space back at once
                    self._connection.drop_runs(first_run, self._next_run)
                raise
            with uninterrupted():  # or what is committed could still count as added
                self._commit(written)
                publish(self.last)
        finally:
            self._connection.end_writing()

    def collect(self) -> int:
        """Drop the garbage that no read needs, and return its bytes. The next commit gives the space back."""
        if not self.last.state["garbage"]:
            return 0
        earlier = [commit for commit in map(weakref.ref.__call__, self._earlier) if commit]
        freed = 0
        with suppress(StorageError):  # the commits list it, so it is tried again
            self._connection.begin_writing()
            try:
                for number in self.last.state["garbage"]:
                    garbage = self._garbage.get(number)
                    if garbage and not any(_needs(commit, number, garbage) for commit in earlier):
                        self._connection.drop_runs(number, number + 1)
                        freed += self._garbage.pop(number).nbytes
            finally:
                self._connection.end_writing()
        return freed

    def _written(self, partition: int, stack: Stack, view: View) -> Stack:
        """Write a stack's new levels, merged with the older ones that they have outgrown."""
        count = len(stack.levels)
        if not count:
            return stack
        first = 0 if stack.compacting or stack.is_half_dead else stack.first_to_merge()
        new_levels = [number for number, level in enumerate(stack.levels) if not self._can_stay(level)]
        if stack.compacting or new_levels or first < count - 1:
            first = min([first, *new_levels])
            added = sum(run.facts.messages for run in stack.runs if isinstance(run, ScratchRun))
            longest_fence = max(run.facts.longest_fence for run in stack.runs)
            compiled = stack.compacting or added >= KERNEL_ITEMS
            write = partial(self._write_messages, partition, longest_fence, compiled)
            with self._setting.space.budget.reserve(Use.MERGE):
                stack = stack.merging(range(first, count), view, self._setting, write, compiled)
        levels = [
            Level(self._durable(partition, messages), self._durable(partition, tombstones), expiry)
            for messages, tombstones, expiry in stack.levels
        ]
        return Stack(tuple(levels), stack.size, stack.dead)

    def _can_stay(self, level: Level) -> bool:
        """Return whether a level's leaves can be committed as they are."""
        small_leaf = self._setting.space.small_leaf
        for run in (level.messages, level.tombstones):
            if isinstance(run, ScratchRun) and (run.held is None or run.facts.leaf_size != small_leaf):
                return False
        return True

    def _durable(self, partition: int, run: StoreRun | None) -> StoreRun | None:
        """Return a run, which is first copied to the backend if it is in scratch space."""
        if not isinstance(run, ScratchRun):
            return run
        facts = RunFacts(run.facts.leaf_size)
        facts.least_key = run.facts.least_key
        facts.greatest_key = run.facts.greatest_key
        facts.longest_fence = run.facts.longest_fence
        lots = (LeafLot.of([leaf]) for leaf in run.all_leaves(None))
        return self._write_leaves(partition, run.codec, facts, lots, facts.longest_fence)

    def _write_messages(
        self, partition: int, longest_fence: int, compiled: bool, codec: Codec, batches: Iterator[Grouped]
    ) -> DurableRun | None:
        first = next(batches, None)
        if first is None:
            return None
        facts = RunFacts(self._setting.space.small_leaf)
        lots = codec.encode_run(facts.watch(itertools.chain([first], batches)), facts.leaf_size, compiled)
        return self._write_leaves(partition, codec, facts, lots, longest_fence)

    def _write_leaves(
        self, partition: int, codec: Codec, facts: RunFacts, lots: Iterable[LeafLot], longest_fence: int
    ) -> DurableRun:
        ordered = self._connection.ordered
        kind = KeyedRun if ordered and longest_fence <= ordered.longest_key else IndexedRun
        run = kind(codec, facts, partition, self._next_run)
        self._next_run += 1
        self._garbage[run.number] = _Garbage(0, 0)  # until a commit names it
        self._connection.write(partition, run.number, run.blocks(lots))
        return run

    def _commit(self, written: dict[int, Stack]) -> None:
        last = self.last
        number = last.number + 1
        partitions = dict(last.state["partitions"])
        stacks = dict(last.stacks)
        garbage = dict(self._garbage)
        edited: list[KeyedRun] = []
        for partition, stack in written.items():
            for run, size in self._run_sizes(partition).items():
                garbage[run] = _Garbage(number, size)
            for each in stack.runs:
                assert isinstance(each, DurableRun)
                del garbage[each.number]
                if isinstance(each, KeyedRun) and each.patch is not None:
                    edited.append(each)
            stacks[partition] = stack
            partitions[partition] = packed_stack(stack)
            if not stack.levels:
                del partitions[partition]
                del stacks[partition]
        state = {
            "format": FORMAT_VERSION,
            "partitions": partitions,
            "next_run": self._next_run,
            "garbage": list(garbage),
        }
        snapshot = self._commit_in_place(number, state, edited)
        for partition in {run.partition for run in edited}:
            stacks[partition] = _without_patches(stacks[partition])
        self._garbage = garbage
        self._earlier = [commit for commit in self._earlier if commit()]
        self._earlier.append(weakref.ref(last))
        self.last = Commit(self._connection, self._setting, snapshot, number, state, stacks, last.cache)

    def _commit_in_place(
        self, number: int, state: dict[str, object], edited: list[KeyedRun]
    ) -> Snapshot | None:
        """Commit a state together with the changed leaves of some runs, and return its snapshot."""
        changes = dict(self._repairs)
        for run in edited:
            changes |= run.changes()
        try:
            self._connection.commit(number, state, list(changes.items()))
            snapshot = self._connection.snapshot()
        except Exception:
            for run in edited:  # the leaves may have been written all the same
                self._repairs |= run.undone(self.last)
            raise
        self._repairs = {}
        return snapshot

    def _run_sizes(self, partition: int) -> dict[int, int]:
        """Return the bytes of each run that the last commit names in a partition, by number."""
        if self.last.is_format_1:
            return format_1.run_sizes(self.last.state["partitions"][partition])
        runs = self.last.stack(partition).runs
        return {run.number: run.facts.nbytes for run in runs if isinstance(run, DurableRun)}


def _needs(commit: Commit, run: int, garbage: _Garbage) -> bool:
    """Return whether a commit may name a run that is garbage now."""
    return commit.number < garbage.gone_in and run < commit.state["next_run"]


def _without_patches(stack: Stack) -> Stack:
    def committed(run: StoreRun | None) -> StoreRun | None:
        return run.committed() if isinstance(run, KeyedRun) and run.patch is not None else run

    levels = [
        Level(committed(messages), committed(tombstones), expiry)
        for messages, tombstones, expiry in stack.levels
    ]
    return Stack(tuple(levels), stack.size, stack.dead)
