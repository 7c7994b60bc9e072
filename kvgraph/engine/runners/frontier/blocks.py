"""The block table, by which compiled code finds values and edges without asking the buffer pool each time."""

from __future__ import annotations

import weakref
from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.delivery.plan import FrontierRoom, column_allowances, reads_before_loading
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.columns import ENTRY_LENGTH
from kvgraph.engine.runners.frontier.paging import PagedBlocks
from kvgraph.engine.runners.frontier.state import ALARMS, OFFSETS, VALUES, structure_column
from kvgraph.engine.runners.schema import ColumnKey
from kvgraph.graph.edges import EdgePartition
from kvgraph.storage.allocator import Block, PagedArray
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use

#: The shift of a column that has one entry for each partition.
_WHOLE = 62
#: The kinds of column, from the most often touched to the least. The earlier ones get room first.
_BY_USE = ("values", "alarms", "offsets", "vertex", "edge")
#: The reads left to a block that is to stay paged.
_NO_END = -1


class _Part(NamedTuple):
    """The positions of a column that one array covers."""

    column: int
    partition: int
    first: int
    stop: int

    def covers(self, other: _Part) -> bool:
        if (self.column, self.partition) != (other.column, other.partition):
            return False
        return self.first <= other.first and other.stop <= self.stop


class _HeldPart(NamedTuple):
    part: _Part
    array: np.ndarray
    #: The bytes that it takes of its column's allowance.
    cost: int


class _PagedPart(NamedTuple):
    part: _Part
    place: PagedArray
    in_reader: int


def _source_at(edges: EdgePartition, position: int) -> int:
    """Return the local vertex that has the edge at a position."""
    return int(edges.offsets.searchsorted(position, "right")) - 1


class BlockTable:
    """It has an entry for each block of each column. An entry is loaded when first needed, until `release`.

    Blocks are held while their column's allowance lasts, and the others are read and written by pages.
    Each column also has a *spare* entry, for its latest array that can be neither held nor paged.
    """

    def __init__(self, runner: CompiledRunner, state: Any, room: FrontierRoom) -> None:
        self._runner: CompiledRunner = weakref.proxy(runner)
        self._run = run = runner.run
        self._state = state
        self._edge_bits = run.graph.partitioning.edge_bits
        self._keys = [ColumnKey("values"), ColumnKey("alarms"), *runner.types.columns]
        self._dtypes = [run.program.value.dtype, np.dtype(np.float64), *runner.types.columns.values()]
        #: The memory backend has no scratch space to copy arrays to.
        self._has_scratch = run.ctx.allocator.spill.on_disk

        #: For each column, the shift that turns a position into the number of its block.
        shifts = {"values": run.state.slice_bits, "edge": self._edge_bits}
        self._shifts = np.array([shifts.get(key.of, _WHOLE) for key in self._keys])
        #: For a column of edges, the column of the offsets into it. For any other, 0.
        self._offset_columns = np.array(
            [structure_column(key.incoming) + OFFSETS if key.of == "edge" else 0 for key in self._keys]
        )
        partitions = range(run.graph.partitioning.partitions)
        counts = np.array([self._count(key, partition) for key in self._keys for partition in partitions])
        #: The first entry for each column and partition, and the first of the spare ones.
        self._first_entries = np.cumsum(counts) - counts
        self._first_spare = int(counts.sum())
        self._entries = np.zeros((self._first_spare + len(self._keys), ENTRY_LENGTH), np.int64)

        self._held: dict[int, _HeldPart] = {}
        self._held_bytes = 0
        #: An entry has several of these only if a partition's vertex attribute has several blocks.
        self._paged: dict[int, list[_PagedPart]] = {}
        item_sizes = [dtype.itemsize for dtype in self._dtypes]
        self._pages = PagedBlocks(state, item_sizes, room.cache_bytes, run.ctx.options.scratch)
        by_use = sorted(range(len(self._keys)), key=self._rank)
        #: By column: the bytes of further blocks that may be held.
        self._allowances = column_allowances(room, {column: self._bytes_of(column) for column in by_use})
        #: The weights of any block, in a graph without weights.
        self._ones = np.empty(0)
        self._other_bytes = state.nbytes + room.heap_bytes
        self._reservation = run.ctx.budget.reserve(Use.ARRANGE)
        self._reservation.hold(0)
        this = weakref.proxy(self)
        self._callback = Callback(lambda column, partition: this._load(column, partition))

        state["entries"] = address(self._entries)
        state["first_entries"] = address(self._first_entries)
        state["shifts"] = address(self._shifts)
        state["offset_columns"] = address(self._offset_columns)
        state["load"] = self._callback.address

    def values_of(self, partition: int, local: int) -> np.ndarray:
        """Return the value of one of the span's vertices, as an array of one."""
        entry = self._entry(VALUES, partition, local)
        position = local % (1 << self._run.state.slice_bits)
        if entry in self._held:
            return self._held[entry].array[position : position + 1]
        dtype = self._dtypes[VALUES]
        return np.frombuffer(self._pages.shadow(VALUES), dtype, 1, position * dtype.itemsize)

    def reraise(self) -> None:
        """Raise the error of a block or a page that could not be loaded, if there is one."""
        self._callback.reraise()
        self._pages.reraise()

    def release(self) -> None:
        """Give the values and alarms back to the run's state, and let go of everything."""
        self._pages.close()
        for entry in list(self._held):
            self._drop(entry)
            self._reservation.hold(self._held_bytes)
        self._reservation.hold(0)
        for entry, (paged, *_) in self._paged.items():
            self._entries[entry] = 0
            if paged.part.column in (VALUES, ALARMS):
                dtype = self._dtypes[paged.part.column]
                data = paged.place.file.get(paged.place)
                self._give_back(paged.part, data.view(dtype.base).reshape(-1, *dtype.shape))
        self._paged.clear()

    def _rank(self, column: int) -> tuple[int, int]:
        """Return a column's place in the order of getting room. Narrow ones save the most reads."""
        return _BY_USE.index(self._keys[column].of), self._dtypes[column].itemsize

    def _is_used(self, key: ColumnKey) -> bool:
        if key.of == "alarms":
            return self._run.sleeps
        return self._run.uses_in_edges or not key.incoming

    def _is_converted(self, key: ColumnKey) -> bool:
        """Is this a column of the edges whose times are stored in another unit or zone than the program's?"""
        return key.of == "edge" and key.name in self._run.times.converted_edges

    def _count(self, key: ColumnKey, partition: int) -> int:
        """Return how many entries a column has in a partition."""
        if key.of == "values":
            return len(self._run.state.values.blocks[partition])
        if key.of == "edge" and self._is_used(key):
            return self._run.adjacency(key.incoming).partitions[partition].blocks
        return 1

    def _bytes_of(self, column: int) -> int:
        """Return the bytes that it would take to hold all of a column."""
        key = self._keys[column]
        if not self._is_used(key) or (key.of == "values" and not self._has_scratch):
            return 0
        if key.of not in ("offsets", "edge"):
            return self._run.graph.partitioning.num_vertices * self._dtypes[column].itemsize
        total = 0
        for edges in self._run.adjacency(key.incoming).partitions.values():
            blocks = [edges.index] if key.of == "offsets" else edges.columns.get(key.name, [])
            total += sum(block.nbytes for block in blocks if self._is_converted(key) or not block.pinned)
        return total

    def _entry(self, column: int, partition: int, position: int) -> int:
        first = self._first_entries[column * self._run.graph.partitioning.partitions + partition]
        return int(first + (position >> self._shifts[column]))

    def _load(self, column: int, partition: int) -> None:
        """Load an entry for the positions that the state asks for, and tell the state which it is."""
        wanted = _Part(column, partition, int(self._state["wanted_start"]), int(self._state["wanted_stop"]))
        spare = self._held.get(self._first_spare + column)
        if spare and spare.part.covers(wanted):
            self._state["found"] = self._first_spare + column
            return
        entry = self._entry(column, partition, wanted.first)
        self._runner.move_to(partition)
        if column in (VALUES, ALARMS):
            self._load_state(entry, wanted)
        elif self._keys[column].of == "vertex":
            self._load_copy(entry, wanted, wanted.first)
        else:
            self._load_edges(entry, wanted)
        self._reservation.hold(self._held_bytes + self._pages.nbytes + self._other_bytes)
        BUFFER_POOL.trim()

    def _load_state(self, entry: int, wanted: _Part) -> None:
        """Load a slice of the values, or a partition's alarms."""
        state = self._run.state
        if wanted.column == VALUES:
            number = wanted.first >> state.slice_bits
            first = number << state.slice_bits
            array = state.get_slice(wanted.partition, number)
        else:
            first = 0
            array = state.get_alarms(wanted.partition)
        part = wanted._replace(first=first, stop=first + len(array))
        if not self._has_scratch:  # the memory backend has counted the values
            self._hold(entry, part, array, 0 if wanted.column == VALUES else array.nbytes)
        elif array.nbytes <= self._allowances[wanted.column]:
            self._hold(entry, part, array, array.nbytes)
        else:
            self._page(entry, part, self._pages.copy(part, array))

    def _load_copy(self, entry: int, wanted: _Part, local: int) -> None:
        """Load the block that a local vertex needs of a column that may be converted as it is read."""
        self._drop(entry)
        for paged in self._paged.get(entry, ()):
            if paged.part.covers(wanted):
                self._point_at_pages(entry, paged, _NO_END)
                return
        first, array = self._runner.fetch(self._keys[wanted.column], local)
        part = wanted._replace(first=first, stop=first + len(array))
        if array.nbytes <= self._allowances[wanted.column]:
            self._hold(entry, part, array, array.nbytes)
        elif self._has_scratch:
            self._page(entry, part, self._pages.copy(part, array))
        else:
            self._hold_as_spare(part, array)

    def _load_edges(self, entry: int, wanted: _Part) -> None:
        """Load a partition's offsets, or some of a column of its edges."""
        key = self._keys[wanted.column]
        edges = self._runner.edges(key.incoming)
        number = wanted.first >> self._edge_bits
        first = number << self._edge_bits
        if key.of == "offsets":
            self._load_block(entry, wanted._replace(first=0), edges.index)
        elif (wanted.stop - 1) >> self._edge_bits != number:  # the edges of one vertex, across blocks
            first, array = self._runner.fetch(key, _source_at(edges, wanted.first))
            self._hold_as_spare(wanted._replace(first=first, stop=first + len(array)), array)
        elif self._is_converted(key):
            self._load_copy(entry, wanted, _source_at(edges, wanted.first))
        elif key.name in edges.columns:
            self._load_block(entry, wanted._replace(first=first), edges.columns[key.name][number])
        else:
            if not len(self._ones):
                self._ones = np.ones(1 << self._edge_bits)
            self._hold(entry, wanted._replace(first=first, stop=first + len(self._ones)), self._ones, 0)

    def _load_block(self, entry: int, start: _Part, block: Block) -> None:
        """Load one of the graph's own blocks, which begins at the first position of `start`."""
        part = start._replace(stop=start.first + block.length())
        fits = block.nbytes <= self._allowances[part.column]
        reads = 0
        if block.pages and not block.in_memory and entry not in self._paged:
            reads = reads_before_loading(block.nbytes)
        if block.pinned:
            self._hold(entry, part, block.get()[0], 0)
        elif fits and not reads:
            self._hold(entry, part, block.get()[0], block.nbytes)
        elif block.pages or self._has_scratch:
            self._page(entry, part, self._pages.place_of(block), reads if fits else _NO_END)
        else:
            self._hold_as_spare(part, block.get()[0])

    def _hold(self, entry: int, part: _Part, array: np.ndarray, cost: int) -> None:
        self._held[entry] = _HeldPart(part, array, cost)
        self._held_bytes += cost
        self._allowances[part.column] -= cost
        self._entries[entry] = address(array), part.first, part.stop, part.column, 0, 0
        self._state["found"] = entry

    def _hold_as_spare(self, part: _Part, array: np.ndarray) -> None:
        self._drop(self._first_spare + part.column)
        self._hold(self._first_spare + part.column, part, array, 0)

    def _page(self, entry: int, part: _Part, place: PagedArray, reads: int = _NO_END) -> None:
        paged = _PagedPart(part, place, self._pages.open(part.column, place))
        self._paged.setdefault(entry, []).append(paged)
        self._point_at_pages(entry, paged, reads)

    def _point_at_pages(self, entry: int, paged: _PagedPart, reads: int) -> None:
        self._entries[entry] = 0, paged.part.first, paged.part.stop, paged.part.column, paged.in_reader, reads
        self._state["found"] = entry

    def _drop(self, entry: int) -> None:
        """Unload an entry, if it is held."""
        held = self._held.pop(entry, None)
        if held is None:
            return
        self._give_back(held.part, held.array)
        self._entries[entry] = 0
        self._held_bytes -= held.cost
        self._allowances[held.part.column] += held.cost

    def _give_back(self, part: _Part, array: np.ndarray) -> None:
        """Hand an array to the run's state, if it is of the values or the alarms."""
        state = self._run.state
        if part.column == VALUES:
            state.set_slice(part.partition, part.first >> state.slice_bits, array)
        elif part.column == ALARMS:
            state.set_alarms(part.partition, array)
