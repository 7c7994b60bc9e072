"""The inner loop of `forward`: finds the triangles in the lists that a partition received.

A list is its sender u, then items: a later neighbour's index, doubled, plus one if the edge is mutual. The
lists are taken a window at a time. The vertices that a window names get small codes, so that a *cell* for
each stays in cache however large the graph is. Then each local vertex v marks the cells of its own later
neighbours, and goes over what follows it in every list, with one load and one store an item.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import kvgraph as kg

#: What an item of a window takes in all the arrays below. It is twice that if no vertex is named twice.
_ITEM_BYTES = 32
#: The most items of a window.
_MAX_WINDOW = 1 << 21
# A cell is an int64 with three fields. The highest is the *mark*: the number of edges between v and w.
_MARK_SHIFT = 60
# The next is the visits to the cell. The lowest is the edges between u and v, summed over those visits.
_VISITS_SHIFT = 30
_FIELD_MASK = (1 << _VISITS_SHIFT) - 1
#: A list is prefetched this many visits before its own.
_AHEAD = 4


class _ListWindow(NamedTuple):
    """Some received lists."""

    offsets: np.ndarray
    items: np.ndarray
    #: The indexes that they name. A vertex's code is its place here.
    named: kg.Tally


class _Visits(NamedTuple):
    """Where the local vertices stand in the lists of a window."""

    #: Vertex `v` has the rows from `offsets[v]` to `offsets[v + 1]`.
    offsets: np.ndarray
    #: Each row is a position among the items, and the number of its list.
    rows: np.ndarray


class _Credits(NamedTuple):
    """The triangles' counts for their corners u, v and w: by list, by local vertex and by code."""

    first: np.ndarray
    middle: np.ndarray
    last: np.ndarray


def intersect_lists(part: kg.Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Add to the values of the triangles' middle corners, and yield the other corners with their counts."""
    for lists in _windows(part, min(part.workspace // _ITEM_BYTES, _MAX_WINDOW)):
        senders = lists.data[lists.offsets[:-1]].astype(np.int64)
        named = kg.new_index_tally(len(lists.data), part.num_vertices)
        window = _ListWindow(lists.offsets, lists.data, named)
        visits = _prepare(part, window)
        codes = kg.tally_size(named) + 1  # the last stands for all vertices that no list names
        cells = np.zeros(2 * codes, np.int64)
        by_list = np.zeros(len(senders), np.int64)
        by_code = np.zeros(codes, np.int64)
        for local, offsets, columns in part.edge_ranges("target", "mutual", wanted=np.diff(visits.offsets)):
            own_visits = _Visits(visits.offsets[local.start :], visits.rows)
            credits = _Credits(by_list, part.values[local], by_code)
            _intersect((offsets, *columns), window, own_visits, cells, credits)
        for corners, counts in ((senders, by_list), (named.keys, by_code)):
            some = np.flatnonzero(counts)
            yield corners[some], counts[some]


def _windows(part: kg.Part, size: int) -> Iterator[kg.Ragged]:
    """Yield the lists in new arrays of about `size` items."""
    held: list[kg.Ragged] = []
    count = 0
    for _, lists in part.pieces():
        held.append(lists)
        count += len(lists.used)
        if count >= size:
            window = kg.Ragged.concatenate(held)
            held = []
            count = 0
            yield window
    if held:
        yield kg.Ragged.concatenate(held)


def _prepare(part: kg.Part, window: _ListWindow) -> _Visits:
    """Put codes in place of a window's indexes, and return the visits of the local vertices with edges."""
    found = np.empty((len(window.items), 3), np.int32)
    count = _encode(window, part.start, part.edges.offsets, found)
    offsets = np.zeros(part.size + 2, np.int64)
    rows = np.empty((count, 2), np.int32)
    _sort_by_vertex(found[:count], offsets, rows)
    return _Visits(offsets[:-1], rows)


@kg.kernel
def _encode(lists: _ListWindow, start: int, offsets: np.ndarray, found: np.ndarray) -> int:
    """Put codes in place of the indexes. Return the number of items that are local vertices with edges.

    Each of those gets a row of `found`: the vertex, the item's position, and the number of its list.
    """
    window = kg.borrowed(lists)
    count = 0
    for number in range(len(window.offsets) - 1):
        for position in range(window.offsets[number] + 1, window.offsets[number + 1]):
            item = np.int64(window.items[np.uint64(position)])
            index = item >> 1
            code = kg.tally_enter(window.named, int(index))
            window.items[np.uint64(position)] = (code << 1) | (item & 1)
            local = np.uint64(index - start)  # as an unsigned number, a negative one is huge
            if local < np.uint64(len(offsets) - 1) and offsets[local] < offsets[local + np.uint64(1)]:
                found[count, 0] = local
                found[count, 1] = position
                found[count, 2] = number
                count += 1
    return count


@kg.kernel
def _sort_by_vertex(found: np.ndarray, offsets: np.ndarray, rows: np.ndarray) -> None:
    """Sort by counting. `offsets[v + 1]` is vertex v's cursor, so it ends as the next vertex's offset."""
    for each in range(len(found)):
        offsets[found[each, 0] + 2] += 1
    for vertex in range(2, len(offsets)):
        offsets[vertex] += offsets[vertex - 1]
    for each in range(len(found)):
        vertex = found[each, 0]
        row = offsets[vertex + 1]
        rows[row, 0] = found[each, 1]
        rows[row, 1] = found[each, 2]
        offsets[vertex + 1] += 1


@kg.kernel
def _intersect(
    own: tuple[np.ndarray, ...], lists: _ListWindow, visits: _Visits, cells: np.ndarray, credits: _Credits
) -> None:
    """Credit each corner with the edges between the other two.

    A code has two cells, so that an item is the position of one: for a single edge from u, or a mutual one.
    """
    offsets, targets, mutual = own
    window = kg.borrowed(lists)
    marked = np.empty(offsets[-1] - offsets[0], np.uint32)
    for v in range(len(credits.middle)):
        if visits.offsets[v] == visits.offsets[v + 1]:
            continue
        degree = offsets[v + 1] - offsets[v]
        for step in range(degree):
            edge = np.uint64(offsets[v] + step)
            code = kg.tally_place(window.named, targets[edge])
            marked[step] = code
            _set_cells(cells, code, (1 + mutual[edge]) << _MARK_SHIFT)
        for row in range(visits.offsets[v], visits.offsets[v + 1]):
            kg.prefetch_item(window.items, visits.rows[min(row + _AHEAD, len(visits.rows) - 1), 0])
            position = visits.rows[row, 0]
            number = visits.rows[row, 1]
            credits.first[number] += _visit_rest(window.items, position, window.offsets[number + 1], cells)
        for step in range(degree):
            code = marked[step]
            single = cells[np.uint64(2 * code)]
            double = cells[np.uint64(2 * code + 1)]
            credits.middle[v] += _visits_of(single) + 2 * _visits_of(double)
            credits.last[code] += (single & _FIELD_MASK) + (double & _FIELD_MASK)
            _set_cells(cells, code, 0)


def _visit_rest(items: np.ndarray, position: int, stop: int, cells: np.ndarray) -> int:
    """Visit the cells of the items that follow v's in a list. Return the sum of their marks."""
    edges_to_v = 1 + np.int64(items[position] & 1)
    one_visit = (1 << _VISITS_SHIFT) + edges_to_v
    marks = 0
    for later in range(position + 1, stop):
        item = items[np.uint64(later)]
        marks += cells[item] >> _MARK_SHIFT
        cells[item] += one_visit
    return marks


def _set_cells(cells: np.ndarray, code: int, value: int) -> None:
    cells[np.uint64(2 * code)] = value
    cells[np.uint64(2 * code + 1)] = value


def _visits_of(cell: int) -> int:
    return (cell >> _VISITS_SHIFT) & _FIELD_MASK
