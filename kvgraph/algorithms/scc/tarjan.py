"""Finds the strong components of a graph that fits in one worker's budget, by Tarjan's search (1972).

All edges are sent to the first vertex, whose partition searches them in linear time and answers. This is
Salihoglu and Widom's "finishing computations serially" (VLDB 2014). The edges travel, and are searched,
as one list of words: for each vertex with edges the complement of its index, and then its targets.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg

_MEASURE, _SEND, _SEARCH, _LABEL = range(4)
#: A vertex's word, its cursor and a row in each of `_search`'s six tables.
_VERTEX_BYTES = 4 + 8 + 6 * 4
_UNSEEN, _DONE = 0, np.iinfo(np.int32).max
_ANSWERS_AT_ONCE = 1 << 16


def search_in_memory(job: kg.Job, graph: kg.Graph) -> kg.VertexColumn | None:
    """Return for each vertex the index of a leader in its component; or None, if the graph is too large.

    Whether it fits is decided within the stage, so that a checkpoint holds the decision.
    """
    senders = sum(job.collect(lambda edges: edges.senders, graph))
    leaders = job.run(graph, _tarjan, {"senders": senders, "edges": graph.num_edges})
    return leaders if job.converged and job.aggregated["fits"] else None


def _give_up_if_large(master: kg.Master) -> None:
    if not master.aggregated("fits"):
        master.halt()


@kg.program(
    value="int32",
    message="int32[]",
    aggregators={"fits": kg.Aggregator("min", "int64", persistent=True, initial=1)},
    master=_give_up_if_large,
    per_partition=True,
)
def _tarjan(part: kg.Part, senders: int, edges: int) -> None:
    # Measure again before the search: a run may have been resumed under a smaller budget.
    searching = part.number == 0 and part.superstep in (_MEASURE, _SEARCH)
    if searching and 4 * edges + _VERTEX_BYTES * senders > part.spare:
        part.aggregate("fits", 0)
    elif part.superstep == _SEND:
        _send_edges(part)
    elif part.superstep == _SEARCH and part.number == 0:
        _search(part, senders, edges)
    elif part.superstep == _LABEL:
        part.values = part.indexes
        for targets, leaders in part.pieces():
            part.values[targets] = leaders.used
        part.vote_to_halt()


def _send_edges(part: kg.Part) -> None:
    last = -1
    for sources, edges in part.edges.batches(["target"]):
        words = _as_words(part.start, sources, edges["target"], last)
        part.send([0], kg.Ragged(np.array([0, len(words)]), words))
        last = int(sources[-1])


def _search(part: kg.Part, senders: int, edges: int) -> None:
    words, filled = part.allocate(senders + edges + 1, np.int32), 0
    for _, lists in part.pieces():
        words[filled : filled + len(lists.used)] = lists.used
        filled += len(lists.used)
    words[filled] = -1
    cursors = part.allocate(senders, np.int64)
    indexes, buckets, *tables, low = part.allocate(6 * (senders + 1), np.int32).reshape(6, -1)
    _renumber(words, part.num_vertices, cursors, indexes, buckets)
    _depth_first(words, cursors, low, tuple(tables))
    for start in range(0, senders, _ANSWERS_AT_ONCE):
        span = slice(start, min(start + _ANSWERS_AT_ONCE, senders))
        leaders = indexes[low[span]]
        led = np.flatnonzero(leaders != indexes[span])
        part.send(indexes[span][led], kg.Ragged(np.arange(len(led) + 1), leaders[led]))


@kg.kernel
def _as_words(start: int, sources: np.ndarray, targets: np.ndarray, last: int) -> np.ndarray:
    words, count = np.empty(2 * len(targets), np.int32), 0
    for edge in range(len(targets)):
        words[count] = ~(start + sources[edge])
        count += sources[edge] != last
        words[count], last = targets[edge], sources[edge]
        count += 1
    return words[:count]


@kg.kernel
def _renumber(
    words: np.ndarray, num_vertices: int, cursors: np.ndarray, indexes: np.ndarray, buckets: np.ndarray
) -> None:
    """Number the vertices with edges from 0. Any other target is on no cycle, and gets the next number."""
    count, shift = 0, 0
    for position in range(len(words) - 1):
        if words[position] < 0:
            indexes[count], cursors[count] = ~words[position], position + 1
            count += 1
    # A bucket holds the number of the first vertex with given high bits, which narrows the search.
    while (num_vertices - 1) >> shift >= count:
        shift += 1
    number = 0
    for bucket in range(count + 1):
        while number < count and indexes[number] >> shift < bucket:
            number += 1
        buckets[bucket] = number
    indexes[count] = -1
    for position in range(len(words) - 1):
        target = words[position]
        if target >= 0:
            first, size = buckets[target >> shift], 1 << shift
            while size > 1:
                size >>= 1
                first += size * (indexes[min(first + size, count - 1)] <= target)
            first = min(first, count - 1)
            words[position] = first if indexes[first] == target else count


@kg.kernel
def _depth_first(
    words: np.ndarray, cursors: np.ndarray, low: np.ndarray, tables: tuple[np.ndarray, ...]
) -> None:
    """Run Tarjan's algorithm without recursion, and leave each vertex's leader in `low`."""
    order, path, stack = tables
    order[:], order[len(cursors)] = _UNSEEN, _DONE
    seen = stacked = 0
    for root in range(len(cursors)):
        path[0], depth = root, int(order[root] == _UNSEEN)
        while depth:
            vertex = path[depth - 1]
            if order[vertex] == _UNSEEN:
                seen += 1
                order[vertex] = low[vertex] = seen
                stack[stacked] = vertex
                stacked += 1
            cursor, lowest = cursors[vertex], low[vertex]
            while words[cursor] >= 0 and order[words[cursor]] != _UNSEEN:
                lowest = min(lowest, order[words[cursor]])
                cursor += 1
            cursors[vertex], low[vertex] = cursor, lowest
            if words[cursor] >= 0:
                path[depth] = words[cursor]
                depth += 1
                continue
            depth -= 1
            if lowest < order[vertex]:
                low[path[depth - 1]] = min(low[path[depth - 1]], lowest)
                continue
            while order[vertex] != _DONE:
                stacked -= 1
                order[stack[stacked]], low[stack[stacked]] = _DONE, vertex
