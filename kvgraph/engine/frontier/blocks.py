"""The block table, by which compiled code finds values and edges without asking the buffer pool each time."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.compiled import CompiledRunner
from kvgraph.engine.frontier.state import ALARMS, OFFSETS, SLOTS, VALUES
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

#: The shift of a column that has one entry for each partition.
_WHOLE = 62


class BlockTable:
    """It has an entry for each block of each column. An entry is loaded when first needed, until `release`.

    What it holds counts against the budget. Past its limit it holds only the latest further block of each
    column, and has the loop leave at the next barrier.
    """

    def __init__(self, runner: CompiledRunner, state: Any) -> None:
        self._runner, self._run, self._state = weakref.proxy(runner), runner.run, state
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
        #: By entry: its column, its partition and its array.
        self._held: dict[int, tuple[int, int, np.ndarray]] = {}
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
        _, _, values = self._held[self._entry(VALUES, partition, local)]
        return values[local % (1 << self._run.state.slice_bits) :][:1]

    def release(self) -> None:
        """Give the values and alarms back to the run's state, and let go of everything."""
        for entry in list(self._held):
            self._drop(entry)
        self._passing, self._bytes = {}, 0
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
        replaced = self._drop(entry) + self._drop(self._passing.pop(column, -1))
        first, array = self._fetch(column, partition, start, stop)
        self._held[entry] = column, partition, array
        self._entries[entry] = address(array), first, first + len(array)
        self._bytes += self._cost(column, partition, array) - replaced
        if self._bytes > budget.for_one_thread - self._state.nbytes:
            self._passing[column], self._state["leaving"] = entry, 1
        self._reservation.hold(self._bytes + self._state.nbytes)
        BUFFER_POOL.trim()

    def _fetch(self, column: int, partition: int, start: int, stop: int) -> tuple[int, np.ndarray]:
        state, key, number = self._run.state, self._keys[column], start >> int(self._shifts[column])
        if column == VALUES:
            return number << state.slice_bits, state.get_slice(partition, number)
        if column == ALARMS:
            return 0, state.get_alarms(partition)
        self._runner.move_to(partition)
        if key[0] != "edge":
            return self._runner.fetch(key, start)
        edges = self._runner.edges(key[1])
        if (stop - 1) >> self._edge_bits != number:  # the edges of one vertex, across blocks
            return self._runner.fetch(key, int(edges.offsets.searchsorted(start, "right")) - 1)
        if key[2] in edges.columns:
            return number << self._edge_bits, edges.block(key[2], number)
        if not len(self._ones):
            self._ones = np.ones(1 << self._edge_bits)
        return number << self._edge_bits, self._ones

    def _cost(self, column: int, partition: int, array: np.ndarray) -> int:
        """Return the bytes that an array adds. The memory backend has counted its blocks already."""
        run = self._run
        blocks = (
            run.state.values.blocks[partition]
            if column < SLOTS
            else [run.graph.edges.partitions[partition].index]
        )
        return 0 if array is self._ones or (blocks[0].pinned and column != ALARMS) else array.nbytes

    def _drop(self, entry: int) -> int:
        """Unload an entry, if it is loaded, and return its cost."""
        if entry not in self._held:
            return 0
        (column, partition, array), state = self._held.pop(entry), self._run.state
        if column == VALUES:
            state.set_slice(partition, entry - self._entry(VALUES, partition, 0), array)
        elif column == ALARMS:
            state.set_alarms(partition, array)
        self._entries[entry] = 0
        return self._cost(column, partition, array)
