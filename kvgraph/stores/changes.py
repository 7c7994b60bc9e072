"""Adding to a stack and clearing from it. Each change returns a new stack, so one that fails changes nothing.

A small change edits the newest level's leaves. A large one, or one for which that level is too large to copy
and cannot be changed in place, makes a new level in scratch space.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from kvgraph.arrays.items import Column
from kvgraph.clock import Stopwatch
from kvgraph.options import MIB
from kvgraph.storage.workspace import Use
from kvgraph.stores.durable_runs import KeyedRun
from kvgraph.stores.editing import Editor, fence_length, is_edited_in_memory
from kvgraph.stores.fences import GREATEST_KEY, LEAST_KEY, Id, prefix_of
from kvgraph.stores.ids import EVERY_ID, Selection
from kvgraph.stores.levels import ALL, TOMBSTONE, Level, Stack, StoreSetting, tombstones_for
from kvgraph.stores.rows import Added, Grouped, common_ids, distinct, in_order, taken
from kvgraph.stores.runs import LargeVertexError, StoreRun, View
from kvgraph.stores.scratch import ScratchRun

#: The most messages or ids in a small change, and the most bytes in its messages.
SMALL_CHANGE = 1024
_SMALL_BYTES = MIB
#: Up to this many edits are quicker than a new level, however few leaves they fall in.
_FEW_EDITS = 16
#: The bytes of changed leaves of a database that may wait for a commit. They are outside the budget.
_IN_PLACE_BYTES = 16 * MIB
#: New levels are merged with each other while they are smaller than this together.
_SMALL_LEVELS = MIB


class Changer:
    """Makes the changes that follow one commit, which `view` shows."""

    def __init__(self, setting: StoreSetting, view: View) -> None:
        self._setting = setting
        self._space = setting.space
        self._view = view
        #: About how many bytes of a database's leaves have been changed.
        self.in_place_bytes = 0

    def add(self, stack: Stack, parts: Sequence[Added]) -> Stack:
        """Return a stack with more messages, which fit in a window."""
        count = sum([len(part.ids) for part in parts])
        size = sum([part.nbytes for part in parts])
        if count <= self._most_edits(stack) and size <= _SMALL_BYTES:
            stack = self._settled(stack)
            levels = self._with_inserts(stack, parts, size)
            return Stack(levels, stack.size + count, stack.dead, stack.compacting)
        watch = Stopwatch()
        with self._space.budget.reserve(Use.SORT):
            rows = in_order(parts, compiled=True)
            self._space.budget.traffic.add(sort_seconds=watch.read().seconds)
            batches = self._setting.folded(iter([rows]), compiled=True)
            run = self._space.write(self._setting.messages, batches, self._leaf_size(size))
        return self._with_level(stack._replace(size=stack.size + count), Level(run))

    def clear(self, stack: Stack, ids: Column | None, through: int) -> Stack:
        """Return a stack without the messages of some ids, or of all, whose keys are up to `through`."""
        if not stack.levels or (ids is None and through == GREATEST_KEY):
            return Stack()
        if ids is None:
            changed, count = self._expired(stack, through)
        elif len(ids) > SMALL_CHANGE:
            changed, count = self._with_tombstones(stack, ids, through)
        else:
            try:
                changed, count = self._with_removals(stack, ids.tolist(), through)
            except LargeVertexError:
                changed, count = self._with_tombstones(stack, ids, through)
        if not count:
            return stack
        if changed.stored == changed.dead:
            return Stack()
        return Stack(changed.levels, stack.size - count, changed.dead, stack.compacting)

    def compacted(self, stack: Stack, compiled: bool) -> Stack:
        """Return a stack of one level in scratch space."""
        return self._merging(stack, range(len(stack.levels)), self._space.compact_leaf, compiled)

    def mergeable(self, stack: Stack) -> Stack:
        """Merge a stack's levels in scratch space until a leaf of each fits in `merge_room`."""
        while True:
            first = stack.first_in_scratch()
            leaf_sizes = [level.largest_leaf for level in stack.levels[first:]]
            if len(leaf_sizes) <= 2 or sum(leaf_sizes) <= self._space.merge_room:
                return stack
            most = max(self._space.merge_room * len(leaf_sizes) // sum(leaf_sizes), 2)
            width = min(max(len(leaf_sizes) - most + 1, most // 2, 2), most)
            # Merge the neighbours that have the fewest bytes.
            totals = np.cumsum([0] + [level.nbytes for level in stack.levels[first:]])
            start = first + int(np.argmin(totals[width:] - totals[:-width]))
            stack = self._merging(stack, range(start, start + width), self._space.large_leaf, compiled=True)

    def _settled(self, stack: Stack) -> Stack:
        """Merge the outgrown levels in scratch space, if small changes have filled the newest.

        Otherwise there would be a level for every few leaves, and a read of one id looks in each.
        """
        run = stack.levels[-1].messages if stack.levels else None
        if not isinstance(run, ScratchRun) or not run.facts.edited or is_edited_in_memory(run, self._space):
            return stack
        stack = self.mergeable(stack)
        levels = range(stack.first_to_merge(stack.first_in_scratch()), len(stack.levels))
        if len(levels) < 2:
            return stack
        return self._merging(stack, levels, self._space.compact_leaf, compiled=False)

    def _most_edits(self, stack: Stack) -> int:
        """Return how many edits are quicker than a new level, now or in the reads that follow."""
        run = stack.levels[-1].messages if stack.levels else None
        if isinstance(run, KeyedRun) and self.in_place_bytes < _IN_PLACE_BYTES // 2:
            return min(max(run.facts.leaves, _FEW_EDITS), SMALL_CHANGE)
        return _FEW_EDITS

    def _to_edit(self, stack: Stack, ids: list[Id], size: int) -> tuple[tuple[Level, ...], Level]:
        """Return the levels that stay, and the one in which to change some ids: the newest, or a new one."""
        if not stack.levels:
            return (), Level()
        newest = stack.levels[-1]
        if self._can_edit(newest.messages, ids, size) and self._can_edit(newest.tombstones, ids, 0):
            return stack.levels[:-1], newest
        return stack.levels, Level()

    def _can_edit(self, run: StoreRun | None, ids: list[Id], size: int) -> bool:
        if not isinstance(run, KeyedRun):
            return is_edited_in_memory(run, self._space)
        if max(map(fence_length, ids)) > self._view.connection.ordered.longest_key:
            return False
        leaf_size = max(run.facts.leaf_size, run.facts.nbytes // run.facts.leaves)  # messages may be larger
        in_place_bytes = self.in_place_bytes + len(ids) * leaf_size + size
        if in_place_bytes > _IN_PLACE_BYTES:
            return False
        self.in_place_bytes = in_place_bytes
        return True

    def _with_inserts(self, stack: Stack, parts: Sequence[Added], size: int) -> tuple[Level, ...]:
        setting = self._setting
        ids = []
        keys: list[int] = []
        messages = []
        for part in parts:
            ids += part.ids.tolist()
            keys += [part.keys] * len(part.ids) if isinstance(part.keys, int) else part.keys.tolist()
            messages += setting.messages.bytes_of(part.messages)
        older, level = self._to_edit(stack, ids, size)
        folding = setting.folding if setting.folding and setting.folding.exact else None
        editor = Editor(level.messages, setting.messages, self._view, self._space)
        for vertex, key, message in zip(ids, keys, messages, strict=True):
            editor.insert(vertex, prefix_of(vertex), key, message, folding)
        return (*older, Level(editor.finish(), level.tombstones, level.expiry))

    def _with_removals(self, stack: Stack, ids: list[Id], through: int) -> tuple[Stack, int]:
        """Take messages out of the level that is edited, and put tombstones there for those in older ones."""
        view = self._view
        older, level = self._to_edit(stack, ids, 0)
        messages = (
            Editor(level.messages, self._setting.messages, view, self._space) if level.messages else None
        )
        tombstones = None
        removed = buried = 0
        for vertex in dict.fromkeys(ids):
            prefix = prefix_of(vertex)
            if messages:
                spans = messages.run.spans(view, vertex, prefix, LEAST_KEY, through, ALL)
                removed += sum([stop - start for _, start, stop in spans])
                messages.remove(vertex, spans)
            below = Stack((*older, Level(None, level.tombstones, level.expiry)))
            spans = below.spans(view, vertex, prefix, LEAST_KEY, through, ALL) if older else []
            if spans:
                buried += sum([stop - start for _, start, stop in spans])
                tombstones = tombstones or Editor(
                    level.tombstones, self._setting.tombstones, view, self._space
                )
                tombstones.remove(vertex, tombstones.run.spans(view, vertex, prefix, LEAST_KEY, through, ALL))
                tombstones.insert(vertex, prefix, through, TOMBSTONE)
        level = Level(
            messages.finish() if messages and removed else level.messages,
            tombstones.finish() if tombstones else level.tombstones,
            level.expiry,
        )
        levels = older if level.is_empty else (*older, level)
        return Stack(levels, stack.size, stack.dead + buried), removed + buried

    def _with_tombstones(self, stack: Stack, ids: Column, through: int) -> tuple[Stack, int]:
        compiled = len(ids) > SMALL_CHANGE
        ids, _ = distinct(ids, compiled)
        is_cleared = np.zeros(len(ids), bool)
        count = 0
        for rows in self._up_to(stack, ids, through, compiled):
            count += rows.size
            is_cleared[common_ids(rows.ids, ids, compiled)[1]] = True
        if not count:
            return stack, 0
        tombstones = tombstones_for(taken(ids, np.flatnonzero(is_cleared), compiled), through)
        run = self._space.write(self._setting.tombstones, [tombstones], self._leaf_size(tombstones.nbytes))
        return self._with_level(stack._replace(dead=stack.dead + count), Level(None, run)), count

    def _expired(self, stack: Stack, through: int) -> tuple[Stack, int]:
        count = sum(rows.size for rows in self._up_to(stack, EVERY_ID, through, compiled=False))
        if not count:
            return stack, 0
        return self._with_level(stack._replace(dead=stack.dead + count), Level(expiry=through)), count

    def _up_to(self, stack: Stack, ids: Selection, through: int, compiled: bool) -> Iterator[Grouped]:
        """Yield some ids with their messages' keys up to `through`, level by level. They are only counted."""
        for number in reversed(range(len(stack.levels))):
            run, _, expiry = stack.levels[number]
            if run and run.facts.least_key <= through:
                (stream,) = stack.streams(
                    self._view, ids, range(number, number + 1), self._space, compiled, through
                )
                for rows in stream:
                    keys = rows.key_array()
                    is_old = keys <= through
                    if is_old.any():
                        yield rows._replace(messages=keys).where(is_old, compiled)
            if expiry is not None and expiry >= through:
                break

    def _with_level(self, stack: Stack, level: Level) -> Stack:
        """Return a stack with a new level, merged with the small ones before it if it has outgrown them."""
        stack = stack._replace(levels=(*stack.levels, level))
        count = len(stack.levels)
        oldest = count - 1
        size = level.nbytes
        while oldest > 0 and stack.levels[oldest - 1].is_in_scratch:
            size += stack.levels[oldest - 1].nbytes
            if size > _SMALL_LEVELS:
                break
            oldest -= 1
        first = stack.first_to_merge(oldest)
        if first == count - 1:
            return stack
        leaf_size = self._leaf_size(sum(each.nbytes for each in stack.levels[first:]))
        return self._merging(stack, range(first, count), leaf_size, compiled=False)

    def _merging(self, stack: Stack, levels: range, leaf_size: int, compiled: bool) -> Stack:
        write = partial(self._space.write, leaf_size=leaf_size)
        with self._space.budget.reserve(Use.MERGE):
            return stack.merging(levels, self._view, self._setting, write, compiled)

    def _leaf_size(self, size: int) -> int:
        """Return the leaf size for a new run of `size` bytes. A tiny run has that of a commit."""
        return self._space.small_leaf if size <= self._space.small_leaf else self._space.large_leaf
