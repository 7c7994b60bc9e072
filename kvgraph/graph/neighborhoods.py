"""Some vertices' edges, each vertex's together, with a column's items at their targets."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.cutting import cuts
from kvgraph.cancellation import check_cancelled
from kvgraph.compiler.kernels import kernel
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import TARGET, EdgePartition
from kvgraph.graph.gather import SparseGather
from kvgraph.graph.mirror import is_narrow, mirror
from kvgraph.graph.partitioning import EDGE_BITS
from kvgraph.runtime.context import ExecutionContext

_REQUEST = 1 << EDGE_BITS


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
    partitions, dtype = graph.edges.partitions, column.kind.dtype
    edge_bytes = 12 + dtype.itemsize + extra
    hubs = (int(np.diff(own.offsets).max()) for own in partitions.values() if own.count > _REQUEST)
    ctx.limit_threads(edge_bytes * max(hubs, default=0))

    def groups(partition: int) -> Iterator[_Group]:
        edges = partitions[partition]
        degrees = np.diff(edges.offsets)
        local = np.flatnonzero((degrees > 0) & wanted.get(partition) if wanted else degrees)
        for rows in cuts(degrees[local], 1 << edges.edge_bits):
            check_cancelled()
            group = _Group(ctx, edges, local[rows], degrees[local[rows]])
            if group.count > _REQUEST:
                vertex = graph.id_at(graph.partitioning.start(partition) + int(group.local[0]))
                what = f"the {group.count:,} edges of vertex {vertex!r}"
                ctx.options.require(group.count * edge_bytes, what)
            yield group

    def requests(partition: int) -> Iterator[np.ndarray]:
        for targets in (group.column(TARGET, np.int32) for group in groups(partition)):
            yield from (targets[start : start + _REQUEST] for start in range(0, len(targets), _REQUEST))

    def of(partition: int) -> Iterator[Neighborhoods]:
        answers = sparse.arrays(partition) if sparse else iter(())
        for group in groups(partition):
            targets, items = group.column(TARGET, np.int32), group.empty(dtype)
            if whole:
                whole.take(targets, items)
            for start in range(0, len(items), _REQUEST) if sparse else ():
                items[start : start + _REQUEST] = next(answers)
            yield Neighborhoods(
                group.local, group.offsets, targets, group.column("weight", np.float64), items
            )
        next(answers, None)  # their end frees them

    whole = mirror(ctx, graph.partitioning, column, sum(edges.count for edges in partitions.values()))
    sparse = (
        None if whole else SparseGather(ctx, graph.partitioning, {"": column}, sorted(partitions), requests)
    )
    return of


class _Group:
    """Some ascending vertices of a partition, all of which have edges."""

    def __init__(
        self, ctx: ExecutionContext, edges: EdgePartition, local: np.ndarray, degrees: np.ndarray
    ) -> None:
        self._budget, self._edges, self._starts = ctx.budget, edges, edges.offsets[local]
        self.local, self.offsets = local, np.concatenate([[0], np.cumsum(degrees)])
        self.count = int(self.offsets[-1])
        ends, bases = self._starts + degrees, np.arange(edges.blocks + 1) << edges.edge_bits
        firsts, stops = ends.searchsorted(bases[:-1], "right"), self._starts.searchsorted(bases[1:])
        #: The blocks that hold their edges, each with the range of the vertices that have some there.
        self._blocks = [(n, firsts[n], stops[n]) for n in np.flatnonzero(firsts < stops).tolist()]

    def empty(self, dtype: np.typing.DTypeLike) -> np.ndarray:
        return self._budget.allocate(self.count, np.dtype(dtype), "a vertex's edges")

    def column(self, name: str, dtype: np.typing.DTypeLike) -> np.ndarray:
        """Return a column of their edges; or ones, if there is none of that name."""
        found, edges = self.empty(dtype), self._edges
        if name not in edges.columns:
            found[:] = 1
        for number, first, stop in self._blocks if name in edges.columns else ():
            starts = self._starts[first:stop] - (number << edges.edge_bits)
            _copy_ranges(edges.block(name, number), starts, self.offsets[first : stop + 1], found)
        return found


@kernel
def _copy_ranges(block: np.ndarray, starts: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    """Fill each range of `out` from the block at its start, as far as the block has that."""
    item = 0
    while item < len(starts):
        start, shift = starts[item], offsets[item] - starts[item]
        while item < len(starts) and offsets[item] - starts[item] == shift:  # neighbours make one range
            item += 1
        for position in range(max(start, 0), min(offsets[item] - shift, len(block))):
            out[np.uint64(position + shift)] = block[np.uint64(position)]
