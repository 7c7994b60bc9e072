"""The hops of a search on a wide, undirected graph, with a bit for each vertex in place of messages.

The *frontier* is the vertices that the latest hop has reached. Top-down, they mark their neighbours. But on a
wide graph a few frontiers have most of the edges, and nearly all of those lead to vertices that are reached
anyway. Such hops go bottom-up: an unreached vertex looks through its own edges for one to the frontier, and
skips the rest (Beamer, Asanović and Patterson, SC 2012).
"""

from __future__ import annotations

import threading

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.bitsets import count_bits

#: The hops of a vertex that has not been reached.
UNREACHED = -1
#: A frontier is wide if its edges, times this, outnumber those of the unreached vertices.
_WIDE = 4
#: A graph counts as deep if its search takes more hops than this. Each costs a pass over the bitmaps.
_MOST_HOPS = 16
#: The first edges are prefetched for the vertex that comes this many after the current one.
_AHEAD = 16


class BitmapSearch:
    """A search whose rounds are hops. Checkpoints hold a column of hops, and all else follows from that."""

    def __init__(self, job: kg.Job, starts: np.ndarray) -> None:
        self._job = job
        self._starts = starts
        #: The hops of the frontier. It is None before the first round in this process.
        self.hops: int | None = None
        self._frontier = self._no_vertices()
        self._unreached = ~self._frontier
        self._frontier_edges = 0
        #: It only steers the search, so it does no harm that a loop counts twice.
        self._unreached_edges = 2 * job.graph.num_edges
        self._merging = threading.Lock()

    def run(self) -> kg.VertexColumn:
        """Return each vertex's hops as an int8. On a deep graph the search is not `over` by then."""
        job = self._job
        column = job.map_ranges(np.int8, _all_unreached, job.graph)
        column = job.iterate(job.graph, self.bfs, column, self._starts)
        if self.hops is None:
            self._recover(column)
        return column

    @property
    def is_over(self) -> bool:
        return self._frontier_edges == 0 or self._unreached_edges == 0

    def bfs(self, column: kg.VertexColumn, hops: int) -> tuple[kg.VertexColumn, bool]:
        """Reach the vertices that are `hops` from the start. Return the new column, and whether to go on."""
        if hops == 0:
            reached = self._no_vertices()
            np.bitwise_or.at(reached, self._starts >> 3, (1 << (self._starts & 7)).astype(np.uint8))
        else:
            if self.hops is None:
                self._recover(column)
            reached = self._neighbors_of_frontier()
        column = self._advance(column, reached, hops)
        return column, not self.is_over and hops < _MOST_HOPS

    def _no_vertices(self) -> np.ndarray:
        """Return an empty bitmap, of whole 64-bit words."""
        words = -(-self._job.graph.num_vertices // 64)
        return np.zeros(8 * words, np.uint8)

    def _neighbors_of_frontier(self) -> np.ndarray:
        """Return a bitmap with the frontier's unreached neighbours, and perhaps its other neighbours."""
        reached = self._no_vertices()

        def top_down(edges: kg.EdgeRange) -> None:
            own = self._no_vertices()  # threads that marked one bitmap would fight over its cache lines
            for table in edges.tables(wanted=self._frontier):
                _mark_targets(table, self._frontier, own)
            with self._merging:
                np.bitwise_or(reached, own, out=reached)

        def bottom_up(edges: kg.EdgeRange) -> None:
            for table in edges.tables(wanted=self._unreached):
                _mark_sources(table, self._unreached, self._frontier, reached)

        is_wide = _WIDE * self._frontier_edges > self._unreached_edges
        self._job.limit_threads(reached.nbytes)
        self._job.collect_ranges(bottom_up if is_wide else top_down, self._job.graph)
        self._job.merge_across_workers(reached, np.bitwise_or)
        return reached

    def _advance(self, column: kg.VertexColumn, reached: np.ndarray, hops: int) -> kg.VertexColumn:
        """Make the newly reached vertices the frontier, and return the column with their hops."""
        self.hops = hops
        self._frontier = reached & self._unreached
        self._unreached ^= self._frontier
        edges_by_range = []

        def with_frontier(edges: kg.EdgeRange, before: np.ndarray) -> np.ndarray:
            after = np.empty_like(before)
            edges_by_range.append(_record_hops(edges.offsets(), self._frontier, hops, before, after))
            return after

        column = self._job.map_ranges(np.int8, with_frontier, self._job.graph, column)
        total = np.array([sum(edges_by_range)])
        self._job.merge_across_workers(total, np.add)
        self._frontier_edges = int(total[0])
        self._unreached_edges -= self._frontier_edges
        return column

    def _recover(self, column: kg.VertexColumn) -> None:
        """Work out the bitmaps and the counts from a checkpoint's column."""
        last = int(max(self._job.collect(np.max, column)))
        for hops in range(last + 1):
            self._advance(column, self._vertices_at(column, hops), hops)

    def _vertices_at(self, column: kg.VertexColumn, hops: int) -> np.ndarray:
        found = self._no_vertices()

        def mark(edges: kg.EdgeRange, own: np.ndarray) -> None:
            bits = np.packbits(own == hops, bitorder="little")
            found[edges.start >> 3 :][: len(bits)] = bits

        self._job.collect_ranges(mark, self._job.graph, column)
        self._job.merge_across_workers(found, np.bitwise_or)
        return found


def _all_unreached(edges: kg.EdgeRange) -> np.ndarray:
    return np.full(edges.stop - edges.start, UNREACHED, np.int8)


def _is_in(bitmap: np.ndarray, index: int) -> bool:
    return (bitmap[np.uint64(index >> 3)] >> (index & 7)) & 1 == 1


def _add_to(bitmap: np.ndarray, index: int) -> None:
    bitmap[np.uint64(index >> 3)] |= 1 << (index & 7)


def _members(bitmap: np.ndarray, first_index: int, vertices: range) -> np.ndarray:
    """Return those of some local vertices that are in a bitmap. Their partition starts at `first_index`."""
    words = bitmap.view(np.uint64)
    members = np.empty(len(vertices), np.int32)
    count = 0
    for number in range((first_index + vertices.start) >> 6, (first_index + vertices.stop + 63) >> 6):
        word = words[np.uint64(number)]
        while word:
            below_lowest_bit = ~word & (word - np.uint64(1))
            vertex = 64 * number + np.int64(count_bits(below_lowest_bit)) - first_index
            if vertices.start <= vertex < vertices.stop:
                members[np.uint64(count)] = vertex
                count += 1
            word &= word - np.uint64(1)
    return members[:count]


def _prefetch_edges(block: kg.BlockOfEdges, vertices: np.ndarray, position: int) -> None:
    """Start loading the first edges of the vertex that comes `_AHEAD` after a position."""
    coming = vertices[np.uint64(min(position + _AHEAD, len(vertices) - 1))]
    kg.prefetch_item(block.items, block.offsets[np.uint64(coming)] - block.start)


@kg.kernel
def _mark_targets(table: np.ndarray, frontier: np.ndarray, marks: np.ndarray) -> None:
    """Add the targets of the frontier's edges to `marks`."""
    reached = kg.borrowed(marks)
    for row in range(len(table)):
        block = kg.block_at(table, row, np.int32)
        sources = _members(frontier, kg.first_index_at(table, row), kg.vertices_in(block))
        for position in range(len(sources)):
            _prefetch_edges(block, kg.borrowed(sources), position)
            for edge in kg.edges_in(block, sources[position]):
                _add_to(reached, block.items[np.uint64(edge)])


@kg.kernel
def _mark_sources(table: np.ndarray, unreached: np.ndarray, wanted: np.ndarray, marks: np.ndarray) -> None:
    """Add to `marks` each unreached vertex that has an edge to a `wanted` one."""
    frontier, reached = kg.borrowed((wanted, marks))
    for row in range(len(table)):
        block = kg.block_at(table, row, np.int32)
        first_index = kg.first_index_at(table, row)
        sources = _members(unreached, first_index, kg.vertices_in(block))
        for position in range(len(sources)):
            _prefetch_edges(block, kg.borrowed(sources), position)
            for edge in kg.edges_in(block, sources[position]):
                if _is_in(frontier, block.items[np.uint64(edge)]):
                    _add_to(reached, first_index + sources[position])
                    break


@kg.kernel
def _record_hops(
    table: np.ndarray, frontier: np.ndarray, hops: int, before: np.ndarray, after: np.ndarray
) -> int:
    """Copy a range's hops, with `hops` for the frontier. Return how many edges the frontier has there."""
    for position in range(len(before)):
        after[position] = before[position]
    edges = 0
    for row in range(len(table)):
        offsets = kg.block_at(table, row, np.int32).offsets
        first_index = kg.first_index_at(table, row)
        place = first_index - kg.first_index_at(table, 0)
        for vertex in _members(frontier, first_index, range(len(offsets) - 1)):
            after[np.uint64(place + vertex)] = hops
            edges += offsets[np.uint64(vertex + 1)] - offsets[np.uint64(vertex)]
    return edges
