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
_MAX_WINDOW = 1 << 21
# A cell has three fields: the edges between v and w, if it is marked; the visits; and the edges between u
# and v, summed over the visits.
_MARK, _VISITS = 60, 30
_FIELD = (1 << _VISITS) - 1
_AHEAD = 4  # lists that are prefetched


class _ListWindow(NamedTuple):
    """Some received lists, and the hash table of the codes of the vertices that they name."""

    ends: np.ndarray
    items: np.ndarray
    #: The code in each slot, and the index of each code.
    table: np.ndarray
    named: np.ndarray


class _Credits(NamedTuple):
    """The triangles' counts for their corners u, v and w: by list, by local vertex and by code."""

    first: np.ndarray
    middle: np.ndarray
    last: np.ndarray


def intersect_lists(part: kg.Part) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Add to the values of the triangles' middle corners, and yield the other corners with their counts."""
    for lists in _windows(part, min(part.workspace // _ITEM_BYTES, _MAX_WINDOW)):
        items, senders = lists.data, lists.data[lists.offsets[:-1]].astype(np.int64)
        table = np.zeros(1 << (min(2 * len(items), part.num_vertices) - 1).bit_length(), np.int32)
        window = _ListWindow(lists.offsets, items, table, np.empty(len(items) + 1, np.int32))
        found = np.empty((len(items), 3), np.int32)
        codes, count = _encode(window, part.start, part.edges.offsets, found)
        bounds, visits = np.zeros(part.size + 2, np.int64), np.empty((count, 2), np.int32)
        _by_vertex(found[:count], bounds, visits)
        del found
        cells, first, last = np.zeros(2 * codes, np.int64), np.zeros_like(senders), np.zeros(codes, np.int64)
        for local, offsets, columns in part.edge_ranges("target", "mutual", wanted=np.diff(bounds[:-1])):
            credits = _Credits(first, part.values[local], last)
            _intersect((offsets, *columns), window, bounds[local.start :], visits, cells, credits)
        for corners, counts in ((senders, first), (window.named, last)):
            some = np.flatnonzero(counts)
            yield corners[some], counts[some]


def _windows(part: kg.Part, size: int) -> Iterator[kg.Ragged]:
    """Yield the lists in new arrays of about `size` items."""
    held: list[kg.Ragged] = []
    count = 0
    for _, lists in part.pieces():
        held.append(lists)
        if (count := count + len(lists.used)) >= size:
            window, held, count = kg.Ragged.concatenate(held), [], 0
            yield window
    if held:
        yield kg.Ragged.concatenate(held)


def _slot(table: np.ndarray, named: np.ndarray, index: np.int64) -> np.uint64:
    """Return the slot for a vertex's code. In a table as large as the graph, no two vertices collide."""
    mask = len(table) - 1
    slot = np.uint64((index * 0x9E3779B1 + ((index & ~mask) * 0x2545F491 >> 29)) & mask)
    while table[slot] and named[np.uint64(table[slot])] != index:
        slot = (slot + np.uint64(1)) & np.uint64(mask)
    return slot


@kg.kernel
def _encode(window: _ListWindow, start: int, offsets: np.ndarray, found: np.ndarray) -> tuple[int, int]:
    """Put codes from 1 on in place of the indexes, and list the items that are local vertices with edges."""
    ends, items, table, named = window
    codes, count = 1, 0
    for number in range(len(ends) - 1):
        for position in range(ends[number] + 1, ends[number + 1]):
            item = np.int64(items[np.uint64(position)])
            slot, local = _slot(table, named, item >> 1), np.uint64((item >> 1) - start)
            if not table[slot]:
                table[slot], named[codes] = codes, item >> 1
                codes += 1
            items[np.uint64(position)] = table[slot] << 1 | item & 1
            if local < np.uint64(len(offsets) - 1) and offsets[local] < offsets[local + np.uint64(1)]:
                found[count, 0], found[count, 1], found[count, 2] = local, position, number
                count += 1
    return codes, count


@kg.kernel
def _by_vertex(found: np.ndarray, bounds: np.ndarray, visits: np.ndarray) -> None:
    """Sort by counting: vertex `v` gets the (position, list) pairs from `bounds[v]` to `bounds[v + 1]`."""
    for each in range(len(found)):
        bounds[found[each, 0] + 2] += 1
    for vertex in range(2, len(bounds)):
        bounds[vertex] += bounds[vertex - 1]
    for each in range(len(found)):
        place = bounds[found[each, 0] + 1]
        visits[place, 0], visits[place, 1] = found[each, 1], found[each, 2]
        bounds[found[each, 0] + 1] += 1


@kg.kernel
def _intersect(
    own: tuple[np.ndarray, ...],
    window: _ListWindow,
    bounds: np.ndarray,
    visits: np.ndarray,
    cells: np.ndarray,
    credits: _Credits,
) -> None:
    """Credit each corner with the edges between the other two. Code 0 stands for all that no list names."""
    (offsets, targets, mutual), (ends, items, table, named) = own, window
    marked = np.empty(offsets[-1] - offsets[0], np.uint32)
    for v in range(len(credits.middle)):
        if bounds[v] == bounds[v + 1]:
            continue
        degree = offsets[v + 1] - offsets[v]
        for step in range(degree):
            edge = np.uint64(offsets[v] + step)
            code = marked[step] = table[_slot(table, named, np.int64(targets[edge]))]
            cells[np.uint64(2 * code)] = cells[np.uint64(2 * code + 1)] = (1 + mutual[edge]) << _MARK
        for visit in range(bounds[v], bounds[v + 1]):
            kg.prefetch(np.int64(items.ctypes.data) + 4 * visits[min(visit + _AHEAD, len(visits) - 1), 0])
            position, number = visits[visit, 0], visits[visit, 1]
            added, common = (1 << _VISITS) + 1 + np.int64(items[position] & 1), 0
            for later in range(position + 1, ends[number + 1]):
                item = items[np.uint64(later)]
                common += cells[item] >> _MARK
                cells[item] += added
            credits.first[number] += common
        for step in range(degree):
            code = marked[step]
            single, double = cells[np.uint64(2 * code)], cells[np.uint64(2 * code + 1)]
            credits.middle[v] += (single >> _VISITS & _FIELD) + 2 * (double >> _VISITS & _FIELD)
            credits.last[code] += (single & _FIELD) + (double & _FIELD)
            cells[np.uint64(2 * code)] = cells[np.uint64(2 * code + 1)] = 0
