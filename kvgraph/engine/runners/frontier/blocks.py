"""The block table, by which compiled code finds values and edges without asking the buffer pool each time."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.state import ALARMS, OFFSETS, SLOTS, VALUES
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

#: The shift of a column that has one entry for each partition.
_WHOLE = 62


class _Held(NamedTuple):
    column: int
    partition: int
    array: np.ndarray
    cost: int


class BlockTable:
    """It has an entry for each block of each column. An entry is loaded when first needed, until `release`.

    What it holds counts against the budget. Past its limit it holds only the latest further block of each
    column, and has the loop leave at the next barrier.
    """

    def __init__(self, runner: CompiledRunner, state: Any) -> None:
        self._runner: CompiledRunner = weakref.proxy(runner)
        self._run, self._state = runner.run, state
        self._keys = [("values",), ("alarms",), *runner.types.slots]
        run, partitions = self._run, range(self._run.graph.partitioning.partitions)
        self._edge_bits = run.graph.partitioning.edge_bits
        shifts = {"values": run.state.slice_bits, "edge": self._edge_bits}
        self._shifts = np.array([shifts.get(key[0], _WHOLE) for key in self._keys])
        # For a column of edges, the column of the offsets into it.
        self._offsets = np.array(
            [(SLOTS + 3 * key[1] + OFFSETS) if key[0] == "edge" else 0 for key in self._keys]
        )
        counts = np.array([self._count(key, partition) for key in self._keys for partition in partitions])
        self._firsts, self._entries = np.cumsum(counts) - counts, np.zeros((counts.sum(), 3), np.int64)
        self._held: dict[int, _Held] = {}
        #: By column: the entry that was loaded past the limit.
        self._passing: dict[int, int] = {}
        self._ones = np.empty(0)
        self._reservation, self._bytes = run.ctx.budget.reserve(Use.ARRANGE), 0
        self._reservation.hold(0)
        this = weakref.proxy(self)
        self.callback = Callback(lambda column, partition: this._load(column, partition))
        state["entries"], state["first_entries"] = address(self._entries), address(self._firsts)
        state["shifts"], state["offset_columns"] = address(self._shifts), address(self._offsets)
        state["load"] = self.callback.address

    def values_of(self, partition: int, local: int) -> np.ndarray:
        """Return a vertex's value, as an array of one. Its slice must be loaded."""
        values = self._held[self._entry(VALUES, partition, local)].array
        return values[local % (1 << self._run.state.slice_bits) :][:1]

    def release(self) -> None:
        """Give the values and alarms back to the run's state, and let go of everything."""
        for entry in list(self._held):
            self._drop(entry)
        self._passing.clear()
        self._reservation.hold(0)

    def _count(self, key: tuple[Any, ...], partition: int) -> int:
        if key[0] == "values":
            return len(self._run.state.values.blocks[partition])
        if key[0] == "edge" and (self._run.uses_in_edges or not key[1]):
            return self._run.adjacency(key[1]).partitions[partition].blocks
        return 1

    def _entry(self, column: int, partition: int, position: int) -> int:
        first = self._firsts[column * self._run.graph.partitioning.partitions + partition]
        return int(first + (position >> self._shifts[column]))

    def _load(self, column: int, partition: int) -> None:
        start, stop = int(self._state["wanted_start"]), int(self._state["wanted_stop"])
        entry, budget = self._entry(column, partition, start), self._run.ctx.budget
        self._drop(entry)
        self._drop(self._passing.pop(column, -1))
        first, array, is_counted = self._fetch(column, partition, start, stop)
        self._held[entry] = _Held(column, partition, array, 0 if is_counted else array.nbytes)
        self._entries[entry] = address(array), first, first + len(array)
        self._bytes += self._held[entry].cost
        if self._bytes > budget.for_one_thread - self._state.nbytes:
            self._passing[column], self._state["leaving"] = entry, 1
        self._reservation.hold(self._bytes + self._state.nbytes)
        BUFFER_POOL.trim()

    def _fetch(self, column: int, partition: int, start: int, stop: int) -> tuple[int, np.ndarray, bool]:
        """Return an array's first position, the array, and whether the memory backend has counted it."""
        state, key, number = self._run.state, self._keys[column], start >> int(self._shifts[column])
        if column == VALUES:
            pinned = state.values.blocks[partition][number].pinned
            return number << state.slice_bits, state.get_slice(partition, number), pinned
        if column == ALARMS:
            return 0, state.get_alarms(partition), False
        self._runner.move_to(partition)
        if key[0] == "vertex":  # it may be a converted copy
            return *self._runner.fetch(key, start), False
        edges = self._runner.edges(key[1])
        if key[0] == "offsets":
            return 0, edges.offsets, edges.index.pinned
        if (stop - 1) >> self._edge_bits != number:  # the edges of one vertex, across blocks
            return *self._runner.fetch(key, int(edges.offsets.searchsorted(start, "right")) - 1), False
        if key[2] in edges.columns:
            return (
                number << self._edge_bits,
                edges.block(key[2], number),
                edges.columns[key[2]][number].pinned,
            )
        if not len(self._ones):
            self._ones = np.ones(1 << self._edge_bits)
        return number << self._edge_bits, self._ones, True

    def _drop(self, entry: int) -> None:
        """Unload an entry, if it is loaded."""
        if entry not in self._held:
            return
        (column, partition, array, cost), state = self._held.pop(entry), self._run.state
        if column == VALUES:
            state.set_slice(partition, entry - self._entry(VALUES, partition, 0), array)
        elif column == ALARMS:
            state.set_alarms(partition, array)
        self._entries[entry] = 0
        self._bytes -= cost
