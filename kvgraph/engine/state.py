"""The vertices' values, halted flags and alarms during a run, in the buffer pool like everything else."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.graph.columns import VertexColumn
from kvgraph.options import MIB
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block

#: The most bytes of a slice of values that have a fixed size.
_SLICE_BYTES = MIB
#: A slice of lists or objects, whose sizes are not known beforehand, has 2^7 vertices.
_OBJECT_SLICE_BITS = 7

#: Gives the first values of the local vertices `start` to `stop` of a partition.
Initial = Callable[[int, int, int], Column]


class VertexState:
    """Values are kept in slices of 2^`slice_bits` vertices, so that large ones need not fit together."""

    def __init__(self, ctx: ExecutionContext, kind: ItemType, partition_bits: int) -> None:
        self._allocator = ctx.allocator
        self.values = VertexColumn(kind, {})
        fitting = max(_SLICE_BYTES // kind.dtype.itemsize, 1).bit_length() - 1
        self.slice_bits = min(_OBJECT_SLICE_BITS if kind.varying else fitting, partition_bits)
        #: A byte for each vertex: 1 unless it has voted to halt.
        self.flags: dict[int, Block] = {}
        #: How many vertices are awake, for the partitions that have any.
        self.awake: dict[int, int] = {}
        #: For the partitions that have sleepers: each vertex's *alarm*, the priority that it sleeps until or
        #: else inf; and the least of them.
        self.alarms: dict[int, Block] = {}
        self.earliest: dict[int, float] = {}
        #: The partitions whose alarms have been set since the small-frontier loop last left.
        self.changed_alarms: set[int] = set()
        #: For the partitions that have removed vertices: which they are, and how many.
        self.removed: dict[int, tuple[Block, int]] = {}

    def start(self, partition: int, size: int, initial: Initial) -> None:
        """Give a partition its first values, all awake."""
        step = 1 << self.slice_bits
        slices = (initial(partition, start, min(start + step, size)) for start in range(0, size, step))
        self.values.blocks[partition] = [
            self._allocator.put(*self.values.kind.flatten(items)) for items in slices
        ]
        self.set_flags(partition, np.ones(size, np.uint8))

    def start_lazily(self, partition: int, size: int, initial: Initial, awake: np.ndarray) -> None:
        """`start`, with only some local vertices awake. A block is not made until it is read."""
        kind = self.values.kind
        step = 1 << self.slice_bits
        if kind.varying:
            self.start(partition, size, initial)
        else:
            slices = ((start, min(start + step, size)) for start in range(0, size, step))
            self.values.blocks[partition] = [
                _lazy(kind.dtype, stop - start, partial(initial, partition, start, stop))
                for start, stop in slices
            ]
        self.flags[partition] = _all_halted(size)
        self.awake.pop(partition, None)
        if len(awake):
            self.set_flags(partition, np.bincount(awake, minlength=size).astype(np.uint8))

    def share(self, column: VertexColumn, size_of: Callable[[int], int]) -> None:
        """Take a column's own blocks as the values, all halted. Nothing may then change them in place."""
        for partition, blocks in column.blocks.items():
            self.values.blocks[partition] = list(blocks)
            self.flags[partition] = _all_halted(size_of(partition))

    def get_slice(self, partition: int, number: int) -> Column:
        """Return a slice, to change in place and `set_slice` again."""
        return self.values.kind.unflatten(self.values.blocks[partition][number].get())

    def set_slice(self, partition: int, number: int, items: Column) -> None:
        blocks = self.values.blocks[partition]
        kind = self.values.kind
        if kind.varying:
            blocks[number] = self._allocator.put(*kind.flatten(items))
        else:
            blocks[number] = self._allocator.update(blocks[number], items)

    def get_flags(self, partition: int) -> np.ndarray:
        return self.flags[partition].get()[0]

    def set_flags(self, partition: int, flags: np.ndarray) -> None:
        self._update(self.flags, partition, flags)
        count = int(np.count_nonzero(flags))
        if count:
            self.awake[partition] = count
        else:
            self.awake.pop(partition, None)

    def wake_all(self) -> None:
        for partition in self.flags:
            self.set_flags(partition, (~self.get_removed(partition)).view(np.uint8))

    def get_alarms(self, partition: int) -> np.ndarray:
        """Return the alarms, to change in place and `set_alarms` again."""
        if partition in self.alarms:
            return self.alarms[partition].get()[0]
        return np.full(self.flags[partition].nbytes, math.inf)

    def set_alarms(self, partition: int, alarms: np.ndarray) -> None:
        self.changed_alarms.add(partition)
        earliest = float(alarms.min(initial=math.inf))
        if earliest < math.inf:
            self._update(self.alarms, partition, alarms)
            self.earliest[partition] = earliest
        elif partition in self.alarms:
            del self.alarms[partition]
            del self.earliest[partition]

    def wake_until(self, priority: float) -> None:
        """Wake the vertices whose alarms are at most a priority."""
        for partition in [partition for partition, earliest in self.earliest.items() if earliest <= priority]:
            alarms = self.get_alarms(partition)
            due = alarms <= priority
            alarms[due] = math.inf
            self.set_alarms(partition, alarms)
            self.set_flags(partition, self.get_flags(partition) | due)

    def _update(self, blocks: dict[int, Block], partition: int, array: np.ndarray) -> None:
        old = blocks.get(partition)
        blocks[partition] = self._allocator.update(old, array) if old else self._allocator.put(array)

    def get_removed(self, partition: int) -> np.ndarray:
        """Return which vertices are removed. Do not change it."""
        if partition in self.removed:
            return self.removed[partition][0].get()[0]
        return np.zeros(self.flags[partition].nbytes, bool)

    def set_removed(self, partition: int, removed: np.ndarray) -> None:
        if partition in self.alarms:
            alarms = self.get_alarms(partition)
            alarms = np.pad(alarms, (0, len(removed) - len(alarms)))
            self.set_alarms(partition, np.where(removed, math.inf, alarms))
        count = int(np.count_nonzero(removed))
        if count:
            self.removed[partition] = self._allocator.put(removed), count
        else:
            self.removed.pop(partition, None)

    def grow(self, partition: int, size: int) -> None:
        """Make a partition larger, or a new one. The new vertices count as removed."""
        kind = self.values.kind
        step = 1 << self.slice_bits
        blocks = self.values.blocks.setdefault(partition, [])
        if not blocks:
            self.set_flags(partition, np.zeros(0, np.uint8))
        flags = self.get_flags(partition)
        for start in range(len(flags) // step * step, size, step):
            # The first of these slices may exist already, partly filled.
            old = kind.unflatten(blocks.pop().get()) if start < len(flags) else kind.zeros(0)
            items = concatenate([old, kind.zeros(min(step, size - start) - len(old))])
            blocks.append(self._allocator.put(*kind.flatten(items)))
        padding = 0, size - len(flags)
        self.set_removed(partition, np.pad(self.get_removed(partition), padding, constant_values=True))
        self.set_flags(partition, np.pad(flags, padding))

    def replace(self, partition: int, local: np.ndarray, items: Column, which: np.ndarray) -> None:
        """Give the vertex `local[i]`, ascending, the value `items[which[i]]`."""
        numbers, starts = np.unique(local >> self.slice_bits, return_index=True)
        for number, part in zip(numbers.tolist(), np.split(np.arange(len(local)), starts[1:]), strict=False):
            old = self.get_slice(partition, number)
            rows = local[part] - (number << self.slice_bits)
            if not self.values.kind.varying:
                old[rows] = items[which[part]]
                self.set_slice(partition, number, old)
                continue
            # Lists cannot be assigned in place, so each vertex picks from the old values and the new.
            picks = np.arange(len(old))
            picks[rows] = len(old) + np.arange(len(part))
            self.set_slice(partition, number, concatenate([old, items[which[part]]])[picks])


def _lazy(dtype: np.dtype[Any], count: int, make: Callable[[], np.ndarray]) -> Block:
    """Return a block whose array is not made until it is read."""
    return Block(((dtype.base, (count, *dtype.shape)),), load=lambda: [make()])


def _all_halted(size: int) -> Block:
    return _lazy(np.dtype(np.uint8), size, partial(np.zeros, size, np.uint8))
