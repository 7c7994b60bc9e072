"""Gives a kernel many partitions, or many blocks of edges, at a call.

Only one thread at a time can run the Python between two calls of a kernel. Where a kernel has little to do in
each block, that Python bounds what more threads can gain. So a kernel takes a *table* of blocks instead,
which has a row of addresses for each. `kg.block_at` reads a row.
"""

from __future__ import annotations

import itertools
import struct
import weakref
from collections.abc import Iterator

import numpy as np

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.kernels import address
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.edges import TARGET
from kvgraph.graph.partitioning import Partitioning, edge_bytes
from kvgraph.runtime.context import COPIES, ExecutionContext
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

# A table's row: the partition's first index, its vertices and the address of its offsets; then the position
# of the block's first edge, its edges and the address of its items.
FIRST_INDEX, VERTICES, OFFSETS, FIRST_EDGE, EDGES, ITEMS = range(6)
_ROW = struct.Struct("6q")
#: The bytes of a vertex's offset into its partition's edges.
OFFSET_BYTES = 8
#: With this many ranges for each thread, one that is done early can take over some of another's.
_RANGES_PER_THREAD = 4


def ranges_of(ctx: ExecutionContext, partitioning: Partitioning, vertex_bytes: int) -> dict[int, range]:
    """Cut this worker's partitions into ranges of neighbours, and return each by its first partition.

    A thread has room for a few copies of `vertex_bytes` for each vertex of a range.
    """
    room = min(ctx.budget.workspace // COPIES, BLOCK_BYTES)
    fitting = max(room // (vertex_bytes << partitioning.bits), 1)
    wanted = _RANGES_PER_THREAD * max(ctx.threads.count, 1)
    ranges = {}
    for _, group in itertools.groupby(partitioning.owned_by(ctx.comm.rank), partitioning.group):
        neighbors = list(group)
        count = min(max(wanted, -(-len(neighbors) // fitting)), len(neighbors))
        bounds = [neighbors[0] + len(neighbors) * number // count for number in range(count + 1)]
        for first, stop in itertools.pairwise(bounds):
            ranges[first] = range(first, stop)
    return ranges


class EdgeRange:
    """The out-edges of some neighbouring partitions, whose vertices have the indexes `start` to `stop`."""

    def __init__(self, ctx: ExecutionContext, edges: Adjacency, partitions: range) -> None:
        self._budget = ctx.budget
        self._edges = edges
        self._partitions = partitions
        self._partitioning = edges.partitioning
        self.start = self._partitioning.start(partitions.start)
        self.stop = min(self._partitioning.start(partitions.stop), self._partitioning.num_vertices)
        #: The arrays that `offsets` has given the addresses of.
        self._held_offsets: list[np.ndarray] = []

    def tables(self, name: str = TARGET, wanted: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """Yield a column's blocks in order, in tables. Each table is valid until the next is asked for.

        The tables of all columns are cut alike. `wanted` has a bit for each vertex of the graph, as from
        `np.packbits(..., bitorder="little")`: partitions in which none is set may be left out.
        """
        edge_bits = self._partitioning.edge_bits
        block_bytes = edge_bytes(self._edges.attributes.values()) << edge_bits
        offsets_bytes = OFFSET_BYTES << self._partitioning.bits
        with self._budget.reserve(Use.PROGRAM) as reservation:
            rows: list[bytes] = []
            held: list[np.ndarray] = []
            held_bytes = 0
            for partition in self._partitions_with(wanted):
                own = self._edges.partitions[partition]
                offsets, offsets_address = _located(own.index)
                vertices = self._partitioning.start(partition), len(offsets) - 1, offsets_address
                held.append(offsets)
                held_bytes += offsets_bytes
                for number, block in enumerate(own.columns[name]):
                    if rows and held_bytes + block_bytes > reservation.size:
                        yield _table(rows)
                        rows = []
                        held = [offsets]
                        held_bytes = offsets_bytes
                    items, items_address = _located(block)
                    rows.append(_ROW.pack(*vertices, number << edge_bits, len(items), items_address))
                    held.append(items)
                    held_bytes += block_bytes
            if rows:
                yield _table(rows)

    def offsets(self) -> np.ndarray:
        """Return a table with an empty block for each partition, for a kernel that needs just the offsets."""
        rows = []
        for partition in self._partitions:
            offsets, offsets_address = _located(self._edges.partitions[partition].index)
            self._held_offsets.append(offsets)
            rows.append(
                _ROW.pack(self._partitioning.start(partition), len(offsets) - 1, offsets_address, 0, 0, 0)
            )
        return _table(rows)

    def _partitions_with(self, wanted: np.ndarray | None) -> Iterator[int]:
        """Yield the partitions that have edges, and perhaps a wanted vertex."""
        for partition in self._partitions:
            if not self._edges.partitions[partition].count:
                continue
            if wanted is not None:
                start = self._partitioning.start(partition)
                last = self._partitioning.start(partition + 1) - 1
                bits = wanted[start >> 3 : (last >> 3) + 1].tobytes()
                if bits == bytes(len(bits)):  # NumPy would hand the interpreter to another thread
                    continue
            yield partition


def _table(rows: list[bytes]) -> np.ndarray:
    check_cancelled()
    return np.frombuffer(b"".join(rows), np.int64).reshape(len(rows), -1)


def _located(block: Block) -> tuple[np.ndarray, int]:
    """Return a block's array and its address. That is slow to find, so it is kept while the array lives."""
    array = block.get()[0]
    notes = block.notes or {}
    known = notes.get(address)
    if known is None or known[0]() is not array:
        known = weakref.ref(array), address(array)
        block.notes = notes | {address: known}
    return array, known[1]
