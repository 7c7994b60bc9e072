"""Edge partitions: each partition's out-edges, sorted by source, with an offset index."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from kvgraph.compiler.kernels import kernel
from kvgraph.graph.partitioning import Partitioning
from kvgraph.storage.allocator import Block, BlockAllocator
from kvgraph.storage.budget import Budget

T = TypeVar("T")
TARGET, WEIGHT = "target", "weight"
#: Columns of edges by name: int32 indexes under TARGET, and the attributes.
EdgeColumns = dict[str, np.ndarray]
#: Some edges: their sources, and their columns.
EdgeBlock = tuple[np.ndarray, EdgeColumns]
#: The most edges that `expand` yields at a time.
_EXPANDED_AT_ONCE = 1 << 16


@dataclass
class EdgePartition:
    """Local vertex `i` has the edges at positions `offsets[i]` to `offsets[i + 1]`, in input order.

    Each column is cut into blocks of 2^`edge_bits` positions, wherever that falls. What the methods
    return may be the buffer pool's own: do not change it.
    """

    count: int
    #: How many vertices have an edge.
    senders: int
    edge_bits: int
    index: Block
    columns: dict[str, list[Block]]

    @property
    def offsets(self) -> np.ndarray:
        return self.index.get()[0]

    @property
    def blocks(self) -> int:
        return len(self.columns[TARGET])

    @property
    def most_edges(self) -> int:
        """The greatest number of edges that one vertex has. It is found once."""
        notes = self.index.notes or {}
        if "most_edges" not in notes:
            notes = notes | {"most_edges": int(np.diff(self.offsets).max())}
            self.index.notes = notes
        return notes["most_edges"]

    def dtype(self, name: str) -> np.dtype[Any]:
        """Return the type of a column's items, without reading it. The partition must have an edge."""
        dtype, shape = self.columns[name][0].layout[0]
        return np.dtype((dtype, shape[1:]))

    def block(self, name: str, number: int) -> np.ndarray:
        return self.columns[name][number].get()[0]

    def column(self, name: str) -> Iterator[np.ndarray]:
        """Yield each block of a column."""
        return (block.get()[0] for block in self.columns[name])

    def summaries(self, name: str, summarize: Callable[[np.ndarray], T]) -> list[T]:
        """Return `summarize(block)` for each block of a column. Each is kept, so it should be small."""
        for block in self.columns[name]:
            notes = block.notes or {}
            if summarize not in notes:
                block.notes = notes | {summarize: summarize(block.get()[0])}
        return [(block.notes or {})[summarize] for block in self.columns[name]]

    def covering(self, name: str, start: int, stop: int, budget: Budget, what: str) -> tuple[int, np.ndarray]:
        """Return a first position, and a range of a column from there that covers `start` to `stop`."""
        first, last = start >> self.edge_bits, (stop - 1) >> self.edge_bits
        if first == last:
            return first << self.edge_bits, self.block(name, first)
        joined = budget.allocate(stop - start, self.dtype(name), what)
        for number in range(first, last + 1):
            base = number << self.edge_bits
            part = self.block(name, number)[max(start - base, 0) : stop - base]
            joined[max(base - start, 0) :][: len(part)] = part
        return start, joined

    def batches(self, names: Iterable[str] | None = None) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        """Yield all edges, a block at a time: their int32 local sources, and the named columns."""
        offsets = self.offsets
        names = list(self.columns if names is None else names)
        for number in range(self.blocks):
            start = number << self.edge_bits
            sources = np.zeros(min(1 << self.edge_bits, self.count - start), np.int32)
            _sources(offsets, np.searchsorted(offsets, start, "right") - 1, start, sources)
            yield sources, {name: self.block(name, number) for name in names}

    def expand(
        self, vertices: np.ndarray, names: Sequence[str] = (TARGET,)
    ) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        """Yield the edges of some local vertices: each source's position in `vertices`, and the columns.

        Only the blocks that hold them are read.
        """
        offsets = self.offsets
        vertices = np.ascontiguousarray(vertices, np.int64)
        room = min(int((offsets[vertices + 1] - offsets[vertices]).sum()), _EXPANDED_AT_ONCE)
        cursor = np.zeros(2, np.int64)  # a position in `vertices`, and how many of its edges are done
        while room:
            which = np.empty(room, np.int64)
            positions = np.empty(room, np.int64)
            count, number = _expand(offsets, vertices, self.edge_bits, cursor, which, positions)
            if count:
                yield (
                    which[:count],
                    {name: self.block(name, number).take(positions[:count], axis=0) for name in names},
                )
            if cursor[0] == len(vertices):
                return

    def loops(self, start: int) -> int:
        """Count the edges from a vertex to itself. `start` is the index of the partition's first vertex."""
        batches = self.batches([TARGET])
        return sum(int(np.count_nonzero(sources + start == edges[TARGET])) for sources, edges in batches)

    def all_blocks(self) -> Iterator[Block]:
        yield self.index
        for blocks in self.columns.values():
            yield from blocks


class EdgeWriter:
    """Makes an `EdgePartition` from edges that come sorted by source."""

    def __init__(
        self, allocator: BlockAllocator, partitioning: Partitioning, partition: int, attributes: Iterable[str]
    ) -> None:
        self._allocator = allocator
        self._edge_bits = partitioning.edge_bits
        #: Whoever calls `append` also adds to the local vertices' degrees.
        self.degrees = np.zeros(partitioning.size(partition), np.int64)
        self._blocks: dict[str, list[Block]] = {name: [] for name in (TARGET, *attributes)}
        self._waiting: list[EdgeColumns] = []
        self._count = 0

    def add(self, sources: np.ndarray, columns: EdgeColumns) -> None:
        """Add edges by their ascending local sources."""
        if len(sources):
            first, last = int(sources[0]), int(sources[-1])
            vertices = np.arange(first, last + 2, dtype=sources.dtype)
            self.degrees[first : last + 1] += np.diff(np.searchsorted(sources, vertices))
            self.append(columns)

    def append(self, columns: EdgeColumns) -> None:
        """Add edges without counting them in `degrees`, and store each block that they fill."""
        size = 1 << self._edge_bits
        start = 0
        total = len(columns[TARGET])
        while start < total:
            stop = min(start + size - self._count % size, total)
            part = {name: columns[name][start:stop] for name in self._blocks}
            self._count += stop - start
            start = stop
            if self._count % size:
                self._waiting.append({name: column.copy() for name, column in part.items()})
            else:
                self._waiting.append(part)
                self._store_block()

    def finish(self) -> EdgePartition:
        if self._waiting:
            self._store_block()
        index = self._allocator.put(np.concatenate([[0], np.cumsum(self.degrees)]))
        return EdgePartition(
            self._count, int(np.count_nonzero(self.degrees)), self._edge_bits, index, self._blocks
        )

    def _store_block(self) -> None:
        for name, blocks in self._blocks.items():
            blocks.append(self._allocator.put(np.concatenate([part[name] for part in self._waiting])))
        self._waiting = []


def masked(sources: np.ndarray, columns: EdgeColumns, mask: np.ndarray) -> EdgeBlock:
    """Return the edges that a mask marks."""
    kept = np.flatnonzero(mask)
    if len(kept) == len(sources):
        return sources, columns
    return sources.take(kept), {name: column.take(kept, axis=0) for name, column in columns.items()}


@kernel
def _sources(offsets: np.ndarray, vertex: int, start: int, sources: np.ndarray) -> None:
    """Mark where each vertex's edges begin, then add the marks up."""
    sources[0] = vertex
    while offsets[vertex + 1] < start + len(sources):
        vertex += 1
        sources[offsets[vertex] - start] += 1
    total = 0
    for position in range(len(sources)):
        total += sources[position]
        sources[position] = total


@kernel
def _expand(
    offsets: np.ndarray,
    vertices: np.ndarray,
    edge_bits: int,
    cursor: np.ndarray,
    which: np.ndarray,
    out: np.ndarray,
) -> tuple[int, int]:
    """List edges of one block, from `cursor` (vertex, edges done) on. Return how many, and the block."""
    item = cursor[0]
    done = cursor[1]
    count = 0
    block = -1
    while item < len(vertices):
        start, stop = offsets[vertices[item]] + done, offsets[vertices[item] + 1]
        if start == stop:
            item = item + 1
            done = 0
            continue
        if count == len(out) or (count and start >> edge_bits != block):
            break
        block = start >> edge_bits
        start, stop = start - (block << edge_bits), stop - (block << edge_bits)
        length = min(min(stop, 1 << edge_bits) - start, len(out) - count)
        for step in range(length):
            which[np.uint64(count + step)] = item
            out[np.uint64(count + step)] = start + step
        count = count + length
        done = done + length
    cursor[0] = item
    cursor[1] = done
    return count, block
