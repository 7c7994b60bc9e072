"""The block table, by which compiled code finds values and edges without asking the buffer pool each time."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.state import ALARMS, OFFSETS, VALUES, structure_column
from kvgraph.engine.runners.schema import ColumnKey
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

#: The shift of a column that has one entry for each partition.
_WHOLE = 62


class _Held(NamedTuple):
    column: int
    partition: int
    array: np.ndarray
    #: The bytes that the table counts for it: none if the memory backend has counted them.
    cost: int


class BlockTable:
    """It has an entry for each block of each column. An entry is loaded when first needed, until `release`.

    What it holds counts against the budget. Past its limit it holds only the latest further block of each
    column, and has the loop leave at the next barrier.
    """

    def __init__(self, runner: CompiledRunner, state: Any, most_bytes: int) -> None:
        """The limit is `most_bytes`, or what the budget has for one thread if that is less."""
        self._runner: CompiledRunner = weakref.proxy(runner)
        self._run = run = runner.run
        self._state = state
        self._most_bytes = most_bytes
        self._edge_bits = run.graph.partitioning.edge_bits
        self._keys = [ColumnKey("values"), ColumnKey("alarms"), *runner.types.columns]

        #: For each column, the shift that turns a position into the number of its block.
        shifts = {"values": run.state.slice_bits, "edge": self._edge_bits}
        self._shifts = np.array([shifts.get(key.of, _WHOLE) for key in self._keys])
        #: For a column of edges, the column of the offsets into it. For any other, 0.
        self._offset_columns = np.array(
            [structure_column(key.incoming) + OFFSETS if key.of == "edge" else 0 for key in self._keys]
        )
        partitions = range(run.graph.partitioning.partitions)
        counts = np.array([self._count(key, partition) for key in self._keys for partition in partitions])
        #: The first entry for each column and partition.
        self._first_entries = np.cumsum(counts) - counts
        self._entries = np.zeros((counts.sum(), 3), np.int64)

        self._held: dict[int, _Held] = {}
        self._held_bytes = 0
        #: By column: the entry that was loaded past the limit.
        self._passing: dict[int, int] = {}
        #: The weights of any block, in a graph without weights.
        self._ones = np.empty(0)
        self._reservation = run.ctx.budget.reserve(Use.ARRANGE)
        self._reservation.hold(0)
        this = weakref.proxy(self)
        self.callback = Callback(lambda column, partition: this._load(column, partition))

        state["entries"] = address(self._entries)
        state["first_entries"] = address(self._first_entries)
        state["shifts"] = address(self._shifts)
        state["offset_columns"] = address(self._offset_columns)
        state["load"] = self.callback.address

    def values_of(self, partition: int, local: int) -> np.ndarray:
        """Return a vertex's value, as an array of one. Its slice must be loaded."""
        values = self._held[self._entry(VALUES, partition, local)].array
        position = local % (1 << self._run.state.slice_bits)
        return values[position : position + 1]

    def release(self) -> None:
        """Give the values and alarms back to the run's state, and let go of everything."""
        for entry in list(self._held):
            self._drop(entry)
        self._passing.clear()
        self._reservation.hold(0)

    def _count(self, key: ColumnKey, partition: int) -> int:
        """Return how many entries a column has in a partition."""
        if key.of == "values":
            return len(self._run.state.values.blocks[partition])
        if key.of == "edge" and (self._run.uses_in_edges or not key.incoming):
            return self._run.adjacency(key.incoming).partitions[partition].blocks
        return 1

    def _entry(self, column: int, partition: int, position: int) -> int:
        first = self._first_entries[column * self._run.graph.partitioning.partitions + partition]
        return int(first + (position >> self._shifts[column]))

    def _load(self, column: int, partition: int) -> None:
        """Load the entry for the positions that the state asks for."""
        start = int(self._state["wanted_start"])
        stop = int(self._state["wanted_stop"])
        entry = self._entry(column, partition, start)
        self._drop(entry)
        if column in self._passing:
            self._drop(self._passing.pop(column))
        first, array, is_counted = self._fetch(column, partition, start, stop)
        self._held[entry] = _Held(column, partition, array, 0 if is_counted else array.nbytes)
        self._entries[entry] = address(array), first, first + len(array)
        self._held_bytes += self._held[entry].cost
        room = self._run.ctx.budget.for_one_thread - self._state.nbytes
        if self._held_bytes > min(room, self._most_bytes):
            self._passing[column] = entry
            self._state["leaving"] = 1
        self._reservation.hold(self._held_bytes + self._state.nbytes)
        BUFFER_POOL.trim()

    def _fetch(self, column: int, partition: int, start: int, stop: int) -> tuple[int, np.ndarray, bool]:
        """Return an array's first position, the array, and whether the memory backend has counted it."""
        state = self._run.state
        if column == VALUES:
            number = start >> state.slice_bits
            pinned = state.values.blocks[partition][number].pinned
            return number << state.slice_bits, state.get_slice(partition, number), pinned
        if column == ALARMS:
            return 0, state.get_alarms(partition), False
        self._runner.move_to(partition)
        key = self._keys[column]
        if key.of == "vertex":  # it may be a converted copy
            return *self._runner.fetch(key, start), False
        if key.of == "offsets":
            edges = self._runner.edges(key.incoming)
            return 0, edges.offsets, edges.index.pinned
        return self._fetch_edges(key, start, stop)

    def _fetch_edges(self, key: ColumnKey, start: int, stop: int) -> tuple[int, np.ndarray, bool]:
        """`_fetch`, for a column of the edges of the runner's partition."""
        edges = self._runner.edges(key.incoming)
        number = start >> self._edge_bits
        if (stop - 1) >> self._edge_bits != number:  # the edges of one vertex, across blocks
            local = int(edges.offsets.searchsorted(start, "right")) - 1
            return *self._runner.fetch(key, local), False
        first = number << self._edge_bits
        if key.name in edges.columns:
            return first, edges.block(key.name, number), edges.columns[key.name][number].pinned
        if not len(self._ones):
            self._ones = np.ones(1 << self._edge_bits)
        return first, self._ones, True

    def _drop(self, entry: int) -> None:
        """Unload an entry, if it is loaded."""
        held = self._held.pop(entry, None)
        if held is None:
            return
        if held.column == VALUES:
            number = entry - self._entry(VALUES, held.partition, 0)
            self._run.state.set_slice(held.partition, number, held.array)
        elif held.column == ALARMS:
            self._run.state.set_alarms(held.partition, held.array)
        self._entries[entry] = 0
        self._held_bytes -= held.cost
