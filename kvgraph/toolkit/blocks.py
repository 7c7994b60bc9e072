"""Walks the vertices of a block of edges, in a kernel.

A column of edges is stored in blocks of one size, wherever the cuts fall. So the first and the last vertex of
a block may have more edges in other blocks. These functions give each vertex the share that is in this one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kvgraph.compiler.kernels import inlined, view_at
from kvgraph.engine.ranges import EDGES, FIRST_EDGE, FIRST_INDEX, ITEMS, OFFSETS, VERTICES
from kvgraph.graph.edges import TARGET, EdgePartition


class BlockOfEdges(NamedTuple):
    """One block of one column of a partition's edges."""

    #: The whole partition's offsets.
    offsets: np.ndarray
    #: The position of the block's first edge among the partition's.
    start: int
    #: The column's item for each edge of the block.
    items: np.ndarray


def edge_block(edges: EdgePartition, number: int, name: str = TARGET) -> BlockOfEdges:
    """Return one block of a column."""
    return BlockOfEdges(edges.offsets, number << edges.edge_bits, edges.block(name, number))


def edge_blocks(edges: EdgePartition, name: str = TARGET) -> Iterator[BlockOfEdges]:
    """Yield each block of a column, in order."""
    offsets = edges.offsets
    for number in range(edges.blocks):
        yield BlockOfEdges(offsets, number << edges.edge_bits, edges.block(name, number))


def block_at(table: np.ndarray, row: int, dtype: Any) -> BlockOfEdges:
    """In a kernel, return a block of a table. `dtype` must be the column's: np.int32 for the targets."""
    offsets = view_at(table[row, OFFSETS], table[row, VERTICES] + 1, np.int64)
    items = view_at(table[row, ITEMS], table[row, EDGES], dtype)
    return BlockOfEdges(offsets, table[row, FIRST_EDGE], items)


def first_index_at(table: np.ndarray, row: int) -> int:
    """Return the index of the first vertex of the partition that a block of a table belongs to."""
    return table[row, FIRST_INDEX]


def vertices_in(block: BlockOfEdges) -> range:
    """Return the local vertices from the source of the block's first edge to that of its last."""
    first = np.searchsorted(block.offsets, block.start, "right") - 1
    stop = np.searchsorted(block.offsets, block.start + len(block.items))
    return range(first, stop)


def edges_in(block: BlockOfEdges, vertex: int) -> range:
    """Return the positions in `block.items` of a local vertex's edges."""
    first = block.offsets[np.uint64(vertex)] - block.start
    stop = block.offsets[np.uint64(vertex + 1)] - block.start
    return range(max(first, 0), min(stop, len(block.items)))


def has_earlier_edges(block: BlockOfEdges, vertex: int) -> bool:
    """Return whether a local vertex's edges begin before the block."""
    return block.offsets[np.uint64(vertex)] < block.start


def has_later_edges(block: BlockOfEdges, vertex: int) -> bool:
    """Return whether a local vertex's edges end after the block."""
    return block.offsets[np.uint64(vertex + 1)] > block.start + len(block.items)


# Not as decorators, which would hide the signatures from editors.
inlined(block_at)
inlined(first_index_at)
inlined(vertices_in)
inlined(edges_in)
inlined(has_earlier_edges)
inlined(has_later_edges)
