"""The vertices' values, halted flags and alarms during a run, in the buffer pool like everything else."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import xxhash

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.arrays.objects import encode
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents, column_digest
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.matching import values_for
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.result import Result
from kvgraph.options import MIB
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block

_SLICE_BYTES = MIB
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
        kind, step = self.values.kind, 1 << self.slice_bits

        def lazy(dtype: np.dtype[Any], count: int, make: Callable[[], np.ndarray]) -> Block:
            return Block(((dtype.base, (count, *dtype.shape)),), load=lambda: [make()])

        if kind.varying:
            self.start(partition, size, initial)
        else:
            slices = ((start, min(start + step, size)) for start in range(0, size, step))
            self.values.blocks[partition] = [
                lazy(kind.dtype, stop - start, partial(initial, partition, start, stop))
                for start, stop in slices
            ]
        self.flags[partition] = lazy(np.dtype(np.uint8), size, partial(np.zeros, size, np.uint8))
        self.awake.pop(partition, None)
        if len(awake):
            self.set_flags(partition, np.bincount(awake, minlength=size).astype(np.uint8))

    def get_slice(self, partition: int, number: int) -> Column:
        """A slice to change in place and `set_slice` again."""
        return self.values.kind.unflatten(self.values.blocks[partition][number].get())

    def set_slice(self, partition: int, number: int, items: Column) -> None:
        blocks, kind = self.values.blocks[partition], self.values.kind
        if kind.varying:
            blocks[number] = self._allocator.put(*kind.flatten(items))
        else:
            blocks[number] = self._allocator.update(blocks[number], items)

    def get_flags(self, partition: int) -> np.ndarray:
        return self.flags[partition].get()[0]

    def set_flags(self, partition: int, flags: np.ndarray) -> None:
        self._update(self.flags, partition, flags)
        if count := int(np.count_nonzero(flags)):
            self.awake[partition] = count
        else:
            self.awake.pop(partition, None)

    def wake_all(self) -> None:
        for partition in self.flags:
            self.set_flags(partition, (~self.get_removed(partition)).view(np.uint8))

    def get_alarms(self, partition: int) -> np.ndarray:
        """The alarms, to change in place and `set_alarms` again."""
        if partition in self.alarms:
            return self.alarms[partition].get()[0]
        return np.full(self.flags[partition].nbytes, math.inf)

    def set_alarms(self, partition: int, alarms: np.ndarray) -> None:
        if (earliest := float(alarms.min(initial=math.inf))) < math.inf:
            self._update(self.alarms, partition, alarms)
            self.earliest[partition] = earliest
        elif self.alarms.pop(partition, None):
            del self.earliest[partition]

    def wake_until(self, priority: float) -> None:
        """Wake the vertices whose alarms are at most a priority."""
        for partition in [partition for partition, earliest in self.earliest.items() if earliest <= priority]:
            due = (alarms := self.get_alarms(partition)) <= priority
            alarms[due] = math.inf
            self.set_alarms(partition, alarms)
            self.set_flags(partition, self.get_flags(partition) | due)

    def _update(self, blocks: dict[int, Block], partition: int, array: np.ndarray) -> None:
        old = blocks.get(partition)
        blocks[partition] = self._allocator.update(old, array) if old else self._allocator.put(array)

    def get_removed(self, partition: int) -> np.ndarray:
        """Which vertices are removed. Do not change it."""
        if partition in self.removed:
            return self.removed[partition][0].get()[0]
        return np.zeros(self.flags[partition].nbytes, bool)

    def set_removed(self, partition: int, removed: np.ndarray) -> None:
        if partition in self.alarms:
            alarms = self.get_alarms(partition)
            alarms = np.pad(alarms, (0, len(removed) - len(alarms)))
            self.set_alarms(partition, np.where(removed, math.inf, alarms))
        if count := int(np.count_nonzero(removed)):
            self.removed[partition] = self._allocator.put(removed), count
        else:
            self.removed.pop(partition, None)

    def grow(self, partition: int, size: int) -> None:
        """Make a partition larger, or a new one. The new vertices count as removed."""
        kind, step = self.values.kind, 1 << self.slice_bits
        blocks = self.values.blocks.setdefault(partition, [])
        if not blocks:
            self.set_flags(partition, np.zeros(0, np.uint8))
        flags = self.get_flags(partition)
        for start in range(len(flags) // step * step, size, step):
            old = kind.unflatten(blocks.pop().get()) if start < len(flags) else kind.zeros(0)
            items = concatenate([old, kind.zeros(min(step, size - start) - len(old))])
            blocks.append(self._allocator.put(*kind.flatten(items)))
        more = 0, size - len(flags)
        self.set_removed(partition, np.pad(self.get_removed(partition), more, constant_values=True))
        self.set_flags(partition, np.pad(flags, more))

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
            picks = np.arange(len(old))
            picks[rows] = len(old) + np.arange(len(part))
            self.set_slice(partition, number, concatenate([old, items[which[part]]])[picks])


class InitialValues:
    """What `initial=` means: a constant, an array by index, a dict by id, a vertex attribute's name, an
    earlier result, or for records a dict of those by field."""

    def __init__(self, ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Any) -> None:
        self._graph, self._kind = graph, kind
        self._fields: dict[str, InitialValues] = {}
        self._given = given
        #: For a dict by id: its vertices' indexes, ascending, and their values. `_given` is for the others.
        self._by_id: tuple[np.ndarray, Column] | None = None
        if isinstance(given, Mapping) and kind.packed:
            _doubt_constant(ctx, graph, given)
        elif isinstance(given, Mapping) and not (given and given.keys() <= set(kind.dtype.names or ())):
            self._by_id = _by_id(ctx, graph, kind, given)
            factory = getattr(given, "default_factory", None)
            self._given = list(factory()) if factory and kind.varying else factory and factory()
        elif isinstance(given, Mapping):
            self._fields = {
                name: InitialValues(ctx, graph, ItemType(kind.dtype[name]), given[name]) for name in given
            }
        elif isinstance(given, str):
            if given not in graph.attributes:
                raise InputError(
                    f"the graph has no vertex attribute {given!r}; it has {list(graph.attributes)}"
                )
            self._given = graph.attributes[given]
        elif isinstance(given, Result):
            self._given = values_for(ctx, graph, given)
        elif self._is_array and len(given) != graph.partitioning.num_vertices:
            raise InputError(
                f"initial has {len(given)} values for {graph.partitioning.num_vertices} vertices"
            )
        elif np.ma.isMaskedArray(given) and any(np.ma.getmaskarray(given).tobytes()):
            raise InputError("initial has masked items: give them a value with its .filled(value)")
        if isinstance(self._given, VertexColumn):
            find_nulls(ctx, {given if isinstance(given, str) else "initial": self._given})

    @property
    def _is_array(self) -> bool:
        return isinstance(self._given, np.ndarray) and self._given.ndim > len(self._kind.dtype.shape)

    def __call__(self, partition: int, start: int, stop: int) -> Column:
        values = self._unlisted(partition, start, stop)
        if self._by_id is None:
            return values
        (indexes, items), first = self._by_id, self._graph.partitioning.start(partition) + start
        low, high = indexes.searchsorted([first, first + len(values)]).tolist()
        picks = np.arange(len(values))
        picks[indexes[low:high] - first] = len(values) + np.arange(high - low)
        return concatenate([values, items[low:high]])[picks]

    def _unlisted(self, partition: int, start: int, stop: int) -> Column:
        kind, given = self._kind, self._given
        if given is None or self._fields:
            values = kind.zeros(stop - start)
            for name, part in self._fields.items():
                values[name] = part(partition, start, stop)
            return values
        if isinstance(given, VertexColumn):
            rows = slice(start, stop)
            listed = kind.varying and not given.is_plain
            items = given.arrow(partition, rows).to_pylist() if listed else given.get(partition, rows=rows)
        elif self._is_array:
            items = given[self._graph.partitioning.start(partition) :][start:stop]
        else:
            one = kind.column([given])
            return one[np.zeros(stop - start, np.int64)] if kind.varying else one.repeat(stop - start, axis=0)
        return kind.column(items.tolist() if kind.packed and isinstance(items, np.ndarray) else items).copy()

    def default(self) -> Column:
        """One value, for a vertex that a message or an edge creates: what is constant here, or else zeros."""
        if self._fields:
            value = self._kind.zeros(1)
            for name, part in self._fields.items():
                value[name] = part.default()
            return value
        varies = isinstance(self._given, VertexColumn) or self._is_array
        return self._kind.zeros(1) if varies else self._unlisted(0, 0, 1)

    def digest(self, partition: int) -> bytes:
        """What a checkpoint compares, to know that a run started from the same values."""
        if self._fields:
            return b"".join(name.encode() + part.digest(partition) for name, part in self._fields.items())
        if isinstance(self._given, VertexColumn):
            return column_digest(self._given, partition)
        count = self._graph.partitioning.size(partition) if self._is_array or self._by_id else 1
        step = max(BLOCK_BYTES // self._kind.dtype.itemsize, 1)
        parts = (
            encode(self._kind.flatten(self(partition, start, min(start + step, count))))
            for start in range(0, count, step)
        )
        return next(parts) if count <= step else b"".join(map(xxhash.xxh3_128_digest, parts))


def _by_id(
    ctx: ExecutionContext, graph: Contents, kind: ItemType, given: Mapping[Any, Any]
) -> tuple[np.ndarray, Column]:
    """Return the ascending indexes of a dict's ids, and their values."""
    try:
        indexes = indexes_of(ctx, graph, list(given))
    except InputError as error:
        unknown = [key for key in given if isinstance(key, str) and key not in (kind.dtype.names or given)]
        field = (
            f"initial names the field {unknown[0]!r}, and the values are {kind}; or it"
            if unknown
            else "initial"
        )
        raise InputError(f"{field} is a dict by id, and {error}") from None
    order, values = indexes.argsort(), list(given.values())
    return indexes[order], kind.column([values[position] for position in order])


def _doubt_constant(ctx: ExecutionContext, graph: Contents, given: Mapping[Any, Any]) -> None:
    """Where values are objects, a dict is one of them. Warn if it looks like a dict by id."""
    with suppress(InputError):
        if len(indexes_of(ctx, graph, list(given))):
            warn_caller(
                "the values are objects, so every vertex starts with this whole dict, though its keys are "
                "ids. To give each its own, pass an array of objects by index",
                KvgraphWarning,
            )
