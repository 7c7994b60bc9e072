"""Walks the vertices of a block of edges, in a kernel.

A column of edges is stored in blocks of one size, wherever the cuts fall. So the first and the last vertex of
a block may have more edges in other blocks. These functions give each vertex the share that is in this one.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kvgraph.compiler.kernels import inlined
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
inlined(vertices_in)
inlined(edges_in)
inlined(has_earlier_edges)
inlined(has_later_edges)
