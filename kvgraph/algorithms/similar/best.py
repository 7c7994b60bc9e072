"""For each vertex, the others that are most like it.

A vertex sends each of its members the list of all, and a member adds up the worths of the lists in which it
meets each other one: those are the out-neighbours that the two share. The lists add up to the square of the
members, so the members take *turns*, each with lists about as large as the graph.

The few largest *hubs* send nothing. Instead, a vertex's *entry* in a list says which hubs it has. Among the
vertices that share only hubs with it, a few *representatives* of each combination are as good as any.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import greatest_degree
from kvgraph.algorithms.similar.measures import SCORED_PAIR, Scoring, count_members, score, worth, worths_of

#: An entry is an int64. Its high half is an index. Its low half is the degree, and then a bit for each hub.
_HALF_BITS = 32
_LOW_HALF = (1 << _HALF_BITS) - 1
#: Each further hub doubles the combinations, and with them the representatives.
_MAX_HUBS = 8
#: All partitions together put forward no more representatives than this.
_MAX_CANDIDATES = 1 << 20
#: A turn has twice as many entries as the graph has edges, and at least this many.
_LEAST_TURN = 1 << 21
#: The memory that a vertex needs for each entry that it gets: the message, and its share of the tally.
_COUNTING_BYTES = 56
#: The memory that a vertex needs for each of its best pairs.
_RANKING_BYTES = 56
#: The size of a stored pair.
_PAIR_BYTES = 16
#: A vertex's entry, and its *load*: the number of entries that it will get.
_SURVEY = np.dtype([("entry", "int64"), ("load", "int64")])
#: An edge to a member, with the member's entry and turn.
_MEMBER = np.dtype([("target", "int32"), ("entry", "int64"), ("turn", "int32")])


def rank_others(job: kg.Job, simple: kg.Graph, most: int, scoring: Scoring) -> kg.VertexColumn:
    """Emit each vertex's best pairs, `most` of them or fewer. Return how many each has."""
    sizes = count_members(job, simple)
    largest = max(job.collect(lambda own: int(own.max()), sizes), default=0)
    job.require_scratch(largest * min(largest - 1, most) * _PAIR_BYTES, "the similar pairs")

    hubs, hub_sizes = _choose_hubs(job, simple, sizes, most)
    sizes_at_targets = job.gather_targets(simple, sizes)
    survey = job.map(_SURVEY, partial(_survey, hubs), job.indexes, simple, sizes_at_targets)
    _make_room(job, survey, most)
    to_members = _edges_to_members(job, simple, survey, hubs)

    entries = job.map(np.int64, lambda rows: rows["entry"], survey)
    is_idle = job.map(bool, lambda rows: rows["load"] == 0, survey)
    params = {
        "representatives": _representatives(job, entries, len(hubs), most),
        "hub_worths": worths_of(hub_sizes, scoring),
        "most": most,
        **scoring._asdict(),  # a checkpoint takes no named tuple
    }
    attributes = {"entry": entries, "idle": is_idle}
    return job.run(to_members, _compare, params, last=True, attributes=attributes)


@kg.program(value="int64", message="int64[]", emits=SCORED_PAIR)
def _compare(
    v: kg.Vertex,
    lists: Any,
    representatives: np.ndarray,
    hub_worths: np.ndarray,
    most: int,
    measure: int,
    unit: float,
) -> None:
    """A vertex ranks the others when its lists come, and sends its own list to each member in its turn.

    The priority is the turn. An idle vertex gets no list, so it ranks the representatives at the start.
    """
    if len(lists) or (v.superstep == 0 and v.attribute("idle")):
        scoring = Scoring(measure, unit)
        best = _most_similar(lists, v.attribute("entry"), representatives, hub_worths, most, scoring)
        for likeness, negated_index in best:
            v.emit((v.index, -negated_index, likeness))
            v.value += 1
    members = v.neighbors
    turns = v.edge_attribute("turn")
    next_turn = math.inf
    for edge in range(len(members)):
        if turns[edge] > v.priority:
            next_turn = min(next_turn, turns[edge])
        elif turns[edge] == v.priority and not len(lists):
            v.send(members[edge], v.edge_attribute("entry"))
    v.sleep_until(next_turn)


@kg.kernel
def _most_similar(
    lists: Any,
    own: int,
    representatives: np.ndarray,
    hub_worths: np.ndarray,
    most: int,
    scoring: Scoring,
) -> Any:
    """Return the scores and negated indexes of the vertices most like the one with this entry, best first."""
    hub_count = len(hub_worths)
    if not _hubs_of(own, hub_count):
        representatives = representatives[:0]
    meetings = _add_meetings(lists, representatives, scoring)
    best = [(0.0, 0) for _ in range(0)]  # an empty heap, whose type Numba can see
    for place in range(kg.tally_size(meetings)):
        other = meetings.keys[place]
        shared = meetings.sums[place] + _worth_of_hubs(_hubs_of(own & other, hub_count), hub_worths)
        if shared == 0 or other == own:
            continue
        likeness = score(_degree_of(own, hub_count), _degree_of(other, hub_count), shared, scoring)
        pair = (likeness, -_index_of(other))  # so that the smaller index wins a tie
        if len(best) < most:
            heapq.heappush(best, pair)
        elif pair > best[0]:
            heapq.heapreplace(best, pair)
    worst_first = [heapq.heappop(best) for _ in range(len(best))]
    return worst_first[::-1]


def _add_meetings(lists: Any, representatives: np.ndarray, scoring: Scoring) -> kg.Tally:
    """Return a tally of the worth of the lists that have each entry, and of the representatives."""
    capacity = len(representatives)
    for entries in lists:
        capacity += len(entries)
    meetings = kg.new_tally(capacity)
    for entries in lists:
        list_worth = worth(len(entries), scoring)
        for entry in entries:
            kg.tally_add(kg.borrowed(meetings), entry, list_worth)
    for entry in representatives:
        kg.tally_add(kg.borrowed(meetings), entry, 0.0)
    return meetings


def _index_of(entry: Any) -> Any:
    return entry >> _HALF_BITS


def _degree_of(entry: Any, hub_count: int) -> Any:
    return (entry & _LOW_HALF) >> hub_count


def _hubs_of(entry: Any, hub_count: int) -> Any:
    return entry & ((1 << hub_count) - 1)


def _worth_of_hubs(bits: int, hub_worths: np.ndarray) -> float:
    total = 0.0
    hub = 0
    while bits >> hub:
        if bits >> hub & 1:
            total += hub_worths[hub]
        hub += 1
    return total


def _choose_hubs(
    job: kg.Job, simple: kg.Graph, sizes: kg.VertexColumn, most: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ascending indexes, and the sizes, of vertices with more members than representatives."""

    def largest(own: np.ndarray, size: np.ndarray) -> list[tuple[int, int]]:
        """Return negated sizes and indexes, which sort with the largest vertex first."""
        order = np.argsort(-size, kind="stable")
        return [(-int(size[local]), int(own[local])) for local in order[:_MAX_HUBS]]

    spare_bits = _HALF_BITS - greatest_degree(job, simple).bit_length()
    candidates = sorted(itertools.chain.from_iterable(job.collect(largest, job.indexes, sizes)))
    hubs: dict[int, int] = {}
    for negated_size, index in candidates[: min(_MAX_HUBS, spare_bits)]:
        combinations = 2 ** (len(hubs) + 1)
        representatives = combinations * 2 * (most + 1)
        if representatives < min(-negated_size, _MAX_CANDIDATES // job.partitions):
            hubs[index] = -negated_size
    indexes = sorted(hubs)
    return np.array(indexes, np.int64), np.array([hubs[index] for index in indexes], np.int32)


def _survey(
    hubs: np.ndarray, own: np.ndarray, edges: kg.EdgePartition, sizes_at_targets: Iterable[np.ndarray]
) -> Any:
    """Return each vertex's entry and load."""
    degrees = np.diff(edges.offsets)
    entries = (own << _HALF_BITS) | (degrees << len(hubs))
    loads = np.zeros(len(own), np.int64)
    for (sources, columns), sizes in zip(edges.batches(), sizes_at_targets, strict=True):
        is_hub = np.isin(columns["target"], hubs)
        hub_numbers = hubs.searchsorted(columns["target"][is_hub])
        np.add.at(entries, sources[is_hub], 1 << hub_numbers)
        np.add.at(loads, sources, np.where(is_hub, 0, sizes).astype(np.int64))
    return np.rec.fromarrays([entries, loads], _SURVEY)


def _make_room(job: kg.Job, survey: kg.VertexColumn, most: int) -> None:
    """Check that the vertex with the greatest load fits in the budget, and run no more threads than fit."""
    load = max(job.collect(lambda rows: int(rows["load"].max()), survey), default=0)
    size = load * _COUNTING_BYTES + min(load, most) * _RANKING_BYTES
    job.require(size, "comparing the vertex that has the most others within two edges")
    job.limit_threads(size)


def _edges_to_members(job: kg.Job, simple: kg.Graph, survey: kg.VertexColumn, hubs: np.ndarray) -> kg.Graph:
    """Return a graph of edges from each vertex but the hubs to its members, with their entries and turns."""
    load = sum(job.collect(lambda rows: int(rows["load"].sum()), survey))
    turns = load / max(2 * simple.num_edges, _LEAST_TURN)

    def send(own: np.ndarray, edges: kg.EdgePartition, rows: np.ndarray) -> Iterator[tuple[Any, Any]]:
        members = np.empty(len(own), _MEMBER)
        members["target"] = own
        members["entry"] = rows["entry"]
        # Each turn gets a like share of every partition's load.
        load_before = rows["load"].cumsum() - rows["load"]
        members["turn"] = load_before * (turns / max(rows["load"].sum(), 1))
        for sources, columns in edges.batches():
            kept = ~np.isin(columns["target"], hubs)
            yield columns["target"][kept], members[sources[kept]]

    def as_edges(received: Iterable[Any]) -> Iterator[Any]:
        for local, rows in received:
            yield local, {"target": rows["target"], "entry": rows["entry"], "turn": rows["turn"]}

    sent = job.shuffle(_MEMBER, send, job.indexes, simple, survey)
    return job.with_edges(as_edges, sent, attributes={"entry": np.int64, "turn": np.int32})


def _representatives(job: kg.Job, entries: kg.VertexColumn, hub_count: int, most: int) -> np.ndarray:
    """Return for each combination of hubs the entries with the least indexes, and with the least degrees.

    It keeps `most` + 1 of either kind, since a vertex may find itself among them.
    """

    def firsts(found: np.ndarray) -> np.ndarray:
        found = found[_hubs_of(found, hub_count) != 0]
        combinations = _hubs_of(found, hub_count)
        by_index = np.lexsort((found, combinations))
        by_degree = np.lexsort((found, _degree_of(found, hub_count), combinations))
        kept = np.zeros(len(found), bool)
        for order in (by_index, by_degree):
            ascending = combinations[order]
            rank_in_combination = np.arange(len(order)) - ascending.searchsorted(ascending)
            kept[order[rank_in_combination <= most]] = True
        return found[kept]

    return firsts(np.concatenate([np.empty(0, np.int64), *job.collect(firsts, entries)]))
