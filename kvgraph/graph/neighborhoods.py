"""Some vertices' edges, each vertex's together, with a column's items at their targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.cutting import cuts
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.kernels import frozen, kernel
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET, EdgePartition
from kvgraph.graph.gather import GatherMethod, choose_method, is_narrow
from kvgraph.graph.mirror import mirror
from kvgraph.graph.partitioning import EDGE_BITS
from kvgraph.graph.sparse_gather import SparseGather
from kvgraph.runtime.context import ExecutionContext

#: The most targets in one request. Only a hub's group has more edges than this.
_REQUEST = 1 << EDGE_BITS
#: An edge's target and its weight.
_EDGE_BYTES = 4 + 8


class Neighborhoods(NamedTuple):
    """The vertex `local[i]` has the edges from `offsets[i]` to `offsets[i + 1]`. All arrays are new."""

    local: np.ndarray
    offsets: np.ndarray
    targets: np.ndarray
    #: 1 each, in a graph without weights.
    weights: np.ndarray
    items: np.ndarray


def neighborhoods(
    ctx: ExecutionContext, graph: Contents, column: VertexColumn, wanted: VertexColumn | None, extra: int
) -> Callable[[int], Iterator[Neighborhoods]]:
    """Return a function that yields, once, the edges of a partition's wanted vertices in batches.

    Where they are cut depends on the graph and `wanted` alone. `extra` is the bytes that the caller takes for
    each edge of a batch.
    """
    if not is_narrow(column):
        raise InputError("neighborhoods takes a column of numbers, vectors or records of up to 64 bytes")
    partitions = graph.edges.partitions
    dtype = column.kind.dtype
    edge_bytes = _EDGE_BYTES + dtype.itemsize + extra
    hubs = (own.most_edges for own in partitions.values() if own.count > _REQUEST)
    ctx.limit_threads(edge_bytes * max(hubs, default=0))
    groups = partial(_groups, ctx, graph, wanted, edge_bytes)

    def requests(partition: int) -> Iterator[np.ndarray]:
        for group in groups(partition):
            targets = group.column(TARGET, np.int32)
            for start in range(0, len(targets), _REQUEST):
                yield targets[start : start + _REQUEST]

    def from_mirror(partition: int) -> Iterator[Neighborhoods]:
        for group in groups(partition):
            found = group.neighborhoods(dtype)
            whole.take(found.targets, found.items)
            yield found

    def from_answers(partition: int) -> Iterator[Neighborhoods]:
        answers = requested.arrays(partition)
        for group in groups(partition):
            found = group.neighborhoods(dtype)
            for start in range(0, group.count, _REQUEST):
                found.items[start : start + _REQUEST] = next(answers)
            yield found
        next(answers, None)  # their end frees them

    count = sum(edges.count for edges in partitions.values())
    if choose_method(ctx, graph.partitioning, column, count) is GatherMethod.MIRROR:
        whole = mirror(ctx, graph.partitioning, column)
        return from_mirror
    requested = SparseGather(ctx, graph.partitioning, {"": column}, sorted(partitions), requests)
    return from_answers


def _groups(
    ctx: ExecutionContext, graph: Contents, wanted: VertexColumn | None, edge_bytes: int, partition: int
) -> Iterator[_Group]:
    """Yield a partition's wanted vertices that have edges, in groups with about a block of edges."""
    edges = graph.edges.partitions[partition]
    offsets = edges.offsets
    chosen = wanted.get(partition) if wanted else np.ones(len(offsets) - 1, bool)
    local, degrees = _with_edges(frozen(offsets), frozen(chosen))
    for rows in cuts(degrees, 1 << edges.edge_bits):
        check_cancelled()
        group = _Group(ctx, edges, local[rows], degrees[rows])
        if group.count > _REQUEST:
            vertex = graph.id_at(graph.partitioning.start(partition) + int(group.local[0]))
            ctx.options.require(group.count * edge_bytes, f"the {group.count:,} edges of vertex {vertex!r}")
        yield group


class _Group:
    """Some ascending vertices of a partition, all of which have edges."""

    def __init__(
        self, ctx: ExecutionContext, edges: EdgePartition, local: np.ndarray, degrees: np.ndarray
    ) -> None:
        self._budget = ctx.budget
        self._edges = edges
        self._starts = edges.offsets[local]
        self.local = local
        self.offsets = np.concatenate([[0], np.cumsum(degrees)])
        self.count = int(self.offsets[-1])
        ends = self._starts + degrees
        block_bounds = np.arange(edges.blocks + 1) << edges.edge_bits
        firsts = ends.searchsorted(block_bounds[:-1], "right")
        stops = self._starts.searchsorted(block_bounds[1:])
        #: The blocks that hold their edges, each with the range of the vertices that have some there.
        self._blocks = [(n, firsts[n], stops[n]) for n in np.flatnonzero(firsts < stops).tolist()]

    def neighborhoods(self, dtype: np.typing.DTypeLike) -> Neighborhoods:
        """Return their edges, with room for items of this type, which the caller fills in."""
        targets = self.column(TARGET, np.int32)
        weights = self.column("weight", np.float64)
        return Neighborhoods(self.local, self.offsets, targets, weights, self.empty(dtype))

    def empty(self, dtype: np.typing.DTypeLike) -> np.ndarray:
        return self._budget.allocate(self.count, np.dtype(dtype), "a vertex's edges")

    def column(self, name: str, dtype: np.typing.DTypeLike) -> np.ndarray:
        """Return a column of their edges; or ones, if there is none of that name."""
        edges = self._edges
        found = self.empty(dtype)
        if name not in edges.columns:
            found[:] = 1
            return found
        for number, first, stop in self._blocks:
            starts = self._starts[first:stop] - (number << edges.edge_bits)
            _copy_ranges(edges.block(name, number), starts, self.offsets[first : stop + 1], found)
        return found


@kernel
def _with_edges(offsets: np.ndarray, chosen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the chosen local vertices that have edges, and their degrees."""
    local = np.empty(len(chosen), np.int64)
    degrees = np.empty(len(chosen), np.int64)
    count = 0
    for vertex in range(len(chosen)):
        local[count] = vertex
        degrees[count] = offsets[vertex + 1] - offsets[vertex]
        count += chosen[vertex] & (degrees[count] > 0)  # one that is left out is overwritten, with no branch
    return local[:count], degrees[:count]


@kernel
def _copy_ranges(block: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill each range of `out` from the block at its start, as far as the block has that."""
    item = 0
    while item < len(starts):
        start = starts[item]
        shift = offsets[item] - start
        while item < len(starts) and offsets[item] - starts[item] == shift:  # neighbours make one range
            item += 1
        for position in range(max(start, 0), min(offsets[item] - shift, len(block))):
            out[np.uint64(position + shift)] = block[np.uint64(position)]
