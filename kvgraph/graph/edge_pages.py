"""One vertex's edges, for compiled code, at the cost of the pages that they lie in."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kvgraph.compiler.kernels import inlined
from kvgraph.graph.adjacency import Adjacency
from kvgraph.storage.page_kernels import page_item, read_pages
from kvgraph.storage.pages import PageReader


class PagedEdges(NamedTuple):
    """Where a `PageReader` has the offsets and one column of the edges of this worker's partitions."""

    #: The bits of a local index, and of a position in a block of edges.
    bits: int
    edge_bits: int
    #: By partition: the entry of its offsets, and that of the column's first block. -1 if it is another's.
    offsets: np.ndarray
    blocks: np.ndarray


def paged_edges(reader: PageReader, edges: Adjacency, name: str) -> PagedEdges:
    """Add the offsets and a column of some edges to a reader."""
    partitioning = edges.partitioning
    numbers = sorted(edges.partitions)
    own = [edges.partitions[number] for number in numbers]
    offsets = np.full(partitioning.partitions, -1, np.int64)
    offsets[numbers] = reader.add(partition.index for partition in own) + np.arange(len(own))
    counts = np.array([partition.blocks for partition in own], np.int64)
    first = reader.add(block for partition in own for block in partition.columns[name])
    blocks = np.full(partitioning.partitions, -1, np.int64)
    blocks[numbers] = first + np.cumsum(counts) - counts
    return PagedEdges(partitioning.bits, partitioning.edge_bits, offsets, blocks)


@inlined
def edge_range(pages: int, edges: PagedEdges, vertex: int) -> tuple[int, int]:
    """Return the positions, in its partition, at which a vertex's edges start and stop."""
    entry = edges.offsets[vertex >> edges.bits]
    local = vertex & ((1 << edges.bits) - 1)
    return page_item(pages, entry, local, np.int64), page_item(pages, entry, local + 1, np.int64)


@inlined
def read_edges(pages: int, edges: PagedEdges, vertex: int, start: int, out: np.ndarray) -> None:
    """Fill a contiguous array of the column's type with a vertex's edges, from the position `start` on."""
    first_block = edges.blocks[vertex >> edges.bits]
    block_length = 1 << edges.edge_bits
    done = 0
    while done < len(out):
        position = (start + done) & (block_length - 1)
        count = min(block_length - position, len(out) - done)
        entry = first_block + ((start + done) >> edges.edge_bits)
        target = np.int64(out.ctypes.data) + done * out.strides[0]
        read_pages(pages, entry, position * out.strides[0], count * out.strides[0], target)
        done += count
