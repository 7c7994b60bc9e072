"""Draft: a store's contents as they stand, which is its last commit and what has changed since."""

from __future__ import annotations

import threading

from kvgraph.arrays.items import Column
from kvgraph.stores.changes import Changer
from kvgraph.stores.levels import Stack, StoreSetting
from kvgraph.stores.rows import Added
from kvgraph.stores.runs import View

#: The bytes of Python objects around one add in a buffer.
_ADD_OVERHEAD = 400
_EMPTY = Stack()


class _Buffer:
    """The adds to a partition that are not yet in its stack."""

    def __init__(self) -> None:
        self.parts: list[Added] = []
        self.count = 0
        self.nbytes = 0


class Draft:
    """One thread at a time may change it, and any may read it. A call that fails changes nothing.

    `commit` is None in a store without a path.
    """

    def __init__(self, setting: StoreSetting, commit: View) -> None:
        self.commit = commit
        self._setting = setting
        self._space = setting.space
        self._changer = Changer(setting, commit)
        #: The partitions that differ from the commit's.
        self.stacks: dict[int, Stack] = {}
        self._buffers: dict[int, _Buffer] = {}
        #: Guards the buffers, and the replacing of a stack. A read takes it only to empty a buffer.
        self._lock = threading.RLock()
        #: How many messages have been added and cleared since the commit.
        self.added = 0
        self.cleared = 0

    def stack(self, partition: int) -> Stack:
        """Return a partition with all that has been added to it."""
        if partition in self._buffers:
            self._empty_buffer(partition)
        if self.commit is not None and partition not in self.stacks:
            return self.commit.stack(partition)
        return self.stacks.get(partition, _EMPTY)

    def mergeable_stack(self, partition: int) -> Stack:
        """Return `stack`, with its levels merged until one more merge can read them all."""
        stack = self.stack(partition)
        if len(stack.levels) <= 2 or partition not in self.stacks:
            return stack
        with self._lock:
            stack = self.stacks[partition] = self._changer.mergeable(self.stack(partition))
        self._space.make_room()
        return stack

    def count(self, partition: int) -> int:
        with self._lock:
            buffer = self._buffers.get(partition)
            return self._unbuffered(partition).size + (buffer.count if buffer else 0)

    def partitions(self) -> list[int]:
        with self._lock:
            changed = self.stacks.keys() | self._buffers.keys()
            unchanged = self.commit.partitions() - changed if self.commit else set()
            return sorted(unchanged.union(number for number in changed if self.count(number)))

    def changed(self) -> list[int]:
        """Return the partitions that differ from the commit's, after emptying every buffer."""
        with self._lock:
            for partition in list(self._buffers):
                self._empty_buffer(partition)
            return sorted(self.stacks)

    def copy(self, commit: View = None) -> Draft:
        """Return a draft with the same changes: to the same commit, or to one that has the same messages."""
        twin = Draft(self._setting, commit or self.commit)
        with self._lock:
            twin.stacks = {partition: self.stacks[partition] for partition in self.changed()}
        twin._changer.in_place_bytes = self._changer.in_place_bytes
        twin.added = self.added
        twin.cleared = self.cleared
        return twin

    def discard(self) -> None:
        """Give the buffers back to the budget. Runs go back when they are collected."""
        with self._lock:
            size = sum(buffer.nbytes for buffer in self._buffers.values())
            self._buffers.clear()
            self._space.budget.buffer(-size)

    def add(self, partition: int, added: Added, copy: bool) -> None:
        """Add some messages. Unless `copy`, the arrays may be kept."""
        size = added.nbytes + _ADD_OVERHEAD
        window = self._space.window
        with self._lock:
            if partition in self._buffers and self._buffers[partition].nbytes + size > window:
                self._empty_buffer(partition)
            if size <= window // 2 and self._make_room(size):
                self._buffer(partition, added.copy() if copy else added, size)
            else:
                self.stacks[partition] = self._with_unbuffered(self.stack(partition), added)
            self.added += len(added.ids)

    def clear(self, partition: int, ids: Column | None, through: int) -> None:
        """Remove the messages with keys up to `through`, of some ids or of all."""
        with self._lock:
            before = self.stack(partition)
            stack = self._changer.clear(before, ids, through)
            if stack is before or not before.levels:
                return
            if self.commit is None and stack.is_half_dead:  # with a path, a commit sees to this
                stack = self._changer.compacted(stack, compiled=False)
            self._space.make_room()
            self.stacks[partition] = stack
            self.cleared += before.size - stack.size

    def compact(self, partition: int) -> None:
        """Merge a partition into one run: now, or with a path at the next commit."""
        with self._lock:
            stack = self.mergeable_stack(partition)
            if self.commit is not None:
                self.stacks[partition] = stack._replace(compacting=True)
            elif stack.levels:
                self.stacks[partition] = self._changer.compacted(stack, compiled=True)

    def recount(self, partition: int, count: int) -> None:
        """Say how many messages a partition stands for, if some of them were combined before they came."""
        with self._lock:
            self.stacks[partition] = self.stack(partition)._replace(size=count)

    def _unbuffered(self, partition: int) -> Stack:
        stack = self.stacks.get(partition)
        if stack is not None:
            return stack
        return self.commit.stack(partition) if self.commit else _EMPTY

    def _with_unbuffered(self, stack: Stack, added: Added) -> Stack:
        """Return a stack with messages for which the buffer has no room, a window at a time."""
        before = stack.nbytes
        done = 0
        for part in added.split(self._space.window):
            stack = self._changer.add(stack, [part])
            done += part.nbytes
            coming = (added.nbytes - done) * max(stack.nbytes - before, 0) // done  # at the rate so far
            self._make_room(0, coming)
        return stack

    def _make_room(self, size: int, coming: int = 0) -> bool:
        """Spill runs, and then the fullest buffers, until there is room for `size` bytes. Return whether.

        An error asks for a budget that also holds the `coming` bytes.
        """
        space = self._space
        if space.has_room(size) and not space.budget.kept:
            return True
        while not space.make_room(size) and self._buffers:
            self._empty_buffer(max(self._buffers, key=lambda partition: self._buffers[partition].nbytes))
        space.check_limits(size + coming)
        return space.has_room(size)

    def _buffer(self, partition: int, added: Added, size: int) -> None:
        buffer = self._buffers.get(partition) or _Buffer()
        buffer.parts.append(added)
        buffer.count += len(added.ids)
        buffer.nbytes += size
        self._buffers[partition] = buffer
        self._space.budget.buffer(size)

    def _empty_buffer(self, partition: int) -> None:
        """Move what a partition's buffer holds to its stack."""
        with self._lock:
            buffer = self._buffers.get(partition)
            if buffer is None:  # another thread has done it
                return
            stack = self._changer.add(self._unbuffered(partition), buffer.parts)
            # Python handles Ctrl-C only at calls and loops, so none can come between these two steps.
            self.stacks[partition] = stack
            del self._buffers[partition]
            self._space.budget.buffer(-buffer.nbytes)
