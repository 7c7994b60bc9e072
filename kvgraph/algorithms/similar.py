"""The most similar vertices, by the out-neighbours that they share.

A vertex's *members* are those with an edge to it. It sends each of them the list of all, and a member counts
how often it meets each other one. That takes the square of the members, so it is done in waves, each about as
large as the graph. The few largest hubs send nothing. A vertex's *entry* in a list says which of those it
has, and among vertices that share only hubs, a few *representatives* of each combination are as good as any.
"""

from __future__ import annotations

import heapq
import math
from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg

MEASURES = "jaccard", "cosine", "overlap", "common"
_JACCARD, _COSINE, _OVERLAP = range(3)
#: An entry is an index, shifted by so much; then its degree; and last a bit for each hub.
_SHIFT, _LOW, _MAX_HUBS = 32, (1 << 32) - 1, 8
#: All partitions together put forward no more representatives than this.
_MAX_CANDIDATES = 1 << 20
#: A wave has twice as many entries as the graph has edges, and at least so many.
_LEAST_WAVE = 1 << 21
#: What a vertex needs to count each entry that it gets, and to rank each pair; and what a stored pair takes.
_COUNTING_BYTES, _RANKING_BYTES, _PAIR_BYTES = 56, 56, 16
_SURVEY = np.dtype([("entry", "int64"), ("load", "int64")])
_MEMBER = np.dtype([("target", "int32"), ("entry", "int64"), ("wave", "int32")])


@kg.algorithm
def similar(
    graph: kg.Graph, top: int | None = 10, measure: str = "jaccard", **options: Unpack[kg.RunOptions]
) -> kg.Result:
    """Emit rows of source, target and score: for each vertex the `top` others that are most like it.

    Two vertices with `a` and `b` distinct out-neighbours, of which they share `c`, score `c / (a + b - c)` by
    "jaccard", `c / sqrt(a * b)` by "cosine", `c / min(a, b)` by "overlap", and `c` by "common". Loops and
    weights are ignored. The best come first, and the smallest id in a tie. Pairs that share nothing are left
    out, and `top=None` gives all the others, both ways round. The result's values count each vertex's rows.

    >>> graph = kg.Graph.from_edge_tuples([("ann", "tea"), ("bob", "tea"), ("bob", "jam")])
    >>> similar(graph).emitted.to_arrow().to_pydict()
    {'source': ['ann', 'bob'], 'target': ['bob', 'ann'], 'score': [0.5, 0.5]}
    """
    if measure not in MEASURES:
        raise kg.InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}")
    with kg.Job(graph, "similar", version=1, **options) as job:
        most = graph.num_vertices if top is None else min(kg.whole_number(top, "top", least=1), 1 << 31)
        simple = job.simplify(graph, directed=graph.directed)
        sizes = job.map(np.int32, _count, job.indexes, job.shuffle(bool, _arrivals, simple, ascending=False))
        largest = max(job.collect(lambda own: int(own.max()), sizes), default=0)
        job.require_scratch(largest * min(largest - 1, most) * _PAIR_BYTES, "the similar pairs")
        hubs = _choose_hubs(job, simple, sizes, most)
        survey = job.map(
            _SURVEY,
            lambda *shares: _survey(hubs, *shares),
            job.indexes,
            simple,
            job.gather_targets(simple, sizes),
        )
        _make_room(job, survey, most)
        lists = _lists_in_waves(job, simple, survey, hubs)
        entries = job.map(np.int64, lambda rows: rows["entry"], survey)
        is_idle = job.map(bool, lambda rows: rows["load"] == 0, survey)
        how = (len(hubs), MEASURES.index(measure), most)
        params = {"representatives": _representatives(job, entries, len(hubs), most), "how": how}
        return job.result(
            job.run(lists, _compare, params, last=True, attributes={"entry": entries, "idle": is_idle})
        )


@kg.program(
    value="int64", message="int64[]", emits=[("source", "vertex"), ("target", "vertex"), ("score", "f8")]
)
def _compare(v: kg.Vertex, lists: Any, representatives: np.ndarray, how: tuple[int, int, int]) -> None:
    if len(lists) or (v.superstep == 0 and v.attribute("idle")):
        for score, negated in _best(lists, v.attribute("entry"), representatives, how):
            v.emit((v.index, -negated, score))
            v.value += 1
    members, waves, following = v.neighbors, v.edge_attribute("wave"), math.inf
    for place in range(len(members)):
        if waves[place] > v.priority:
            following = min(following, waves[place])
        elif waves[place] == v.priority and not len(lists):
            v.send(members[place], v.edge_attribute("entry"))
    v.sleep_until(following)


@kg.kernel
def _best(lists: Any, own: int, representatives: np.ndarray, how: tuple[int, int, int]) -> Any:
    """Return the scores and negated indexes of the vertices most like the one with this entry, best first."""
    hubs, measure, most = how
    own_hubs = own & ((1 << hubs) - 1)
    room = len(representatives) if own_hubs else 0
    for entries in lists:
        room += len(entries)
    table = np.zeros((1 << math.frexp(1.5 * room)[1], 2), np.int64)
    for entries in lists:
        for entry in entries:
            table[_slot(table, entry), 1] += 1
    for entry in representatives[: len(representatives) if own_hubs else 0]:
        _slot(table, entry)
    best, a = [(0.0, 0)][:0], (own & _LOW) >> hubs
    for slot in range(len(table)):
        entry, common = table[slot, 0], table[slot, 1]
        shared_hubs = entry & own_hubs
        while shared_hubs:
            common, shared_hubs = common + 1, shared_hubs & (shared_hubs - 1)
        if common and entry != own:
            b = (entry & _LOW) >> hubs
            pair = _score(a, b, common, measure), -(entry >> _SHIFT)
            if len(best) < most:
                heapq.heappush(best, pair)
            elif pair > best[0]:
                heapq.heapreplace(best, pair)
    return [heapq.heappop(best) for _ in range(len(best))][::-1]


def _score(a: int, b: int, common: int, measure: int) -> float:
    """Each measure divides integers once, so scores that are equal have the same bits."""
    if measure == _JACCARD:
        return common / (a + b - common)
    if measure == _COSINE:
        return math.sqrt(common * common / (a * b))
    return common / (min(a, b) if measure == _OVERLAP else 1)


def _slot(table: np.ndarray, entry: int) -> int:
    """Return an entry's row in a hash table, where it is added if it is new. No entry is 0."""
    slot = (entry >> _SHIFT) * 0x9E3779B1 >> 20 & (len(table) - 1)
    while table[slot, 0] and table[slot, 0] != entry:
        slot = (slot + 1) & (len(table) - 1)
    table[slot, 0] = entry
    return slot


def _arrivals(edges: kg.EdgePartition) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return ((targets, np.ones(len(targets), bool)) for targets in edges.column("target"))


def _count(own: np.ndarray, arrivals: Iterable[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
    return sum(
        (np.bincount(local, minlength=len(own)) for local, _ in arrivals), np.zeros(len(own), np.int64)
    )


def _choose_hubs(job: kg.Job, simple: kg.Graph, sizes: kg.VertexColumn, most: int) -> np.ndarray:
    """Return the indexes, ascending, of the vertices whose members outnumber the representatives."""

    def largest(own: np.ndarray, size: np.ndarray) -> list[tuple[int, int]]:
        return [(-int(size[i]), int(own[i])) for i in np.argsort(-size, kind="stable")[:_MAX_HUBS]]

    degree = max(job.collect(lambda edges: int(np.diff(edges.offsets).max()), simple), default=0)
    found = sorted(pair for own in job.collect(largest, job.indexes, sizes) for pair in own)
    hubs: list[int] = []
    for negated_size, hub in found[: min(_MAX_HUBS, _SHIFT - degree.bit_length())]:
        representatives = (most + 1) << len(hubs) + 2
        if representatives < min(-negated_size, _MAX_CANDIDATES // job.partitions):
            hubs.append(hub)
    return np.array(sorted(hubs), np.int64)


def _survey(hubs: np.ndarray, own: np.ndarray, edges: kg.EdgePartition, sizes: Iterable[np.ndarray]) -> Any:
    """Return each vertex's entry, and its *load*: the entries that it will get."""
    entries, loads = own << _SHIFT | np.diff(edges.offsets) << len(hubs), np.zeros(len(own), np.int64)
    for (sources, columns), theirs in zip(edges.batches(), sizes, strict=True):
        is_hub = np.isin(columns["target"], hubs)
        np.add.at(entries, sources[is_hub], 1 << hubs.searchsorted(columns["target"][is_hub]))
        np.add.at(loads, sources, np.where(is_hub, 0, theirs).astype(np.int64))
    return np.rec.fromarrays([entries, loads], _SURVEY)


def _make_room(job: kg.Job, survey: kg.VertexColumn, most: int) -> None:
    load = max(job.collect(lambda rows: int(rows["load"].max()), survey), default=0)
    size = load * _COUNTING_BYTES + min(load, most) * _RANKING_BYTES
    job.require(size, "comparing the vertex that has the most others within two edges")
    job.limit_threads(size)


def _lists_in_waves(job: kg.Job, simple: kg.Graph, survey: kg.VertexColumn, hubs: np.ndarray) -> kg.Graph:
    """Return a graph of edges from each vertex but the hubs to its members, with their entries and waves."""
    load = sum(job.collect(lambda rows: int(rows["load"].sum()), survey))
    waves = load / max(2 * simple.num_edges, _LEAST_WAVE)

    def send(own: np.ndarray, edges: kg.EdgePartition, rows: np.ndarray) -> Iterator[tuple[Any, Any]]:
        members, before = np.empty(len(own), _MEMBER), rows["load"].cumsum() - rows["load"]
        members["target"], members["entry"] = own, rows["entry"]
        members["wave"] = before * (waves / max(rows["load"].sum(), 1))  # a like share of every partition
        for sources, columns in edges.batches():
            kept = ~np.isin(columns["target"], hubs)
            yield columns["target"][kept], members[sources[kept]]

    return job.with_edges(
        lambda batches: (
            (local, {name: rows[name] for name in _MEMBER.fields or ()}) for local, rows in batches
        ),
        job.shuffle(_MEMBER, send, job.indexes, simple, survey),
        attributes={"entry": np.int64, "wave": np.int32},
    )


def _representatives(job: kg.Job, entries: kg.VertexColumn, hubs: int, most: int) -> np.ndarray:
    """Return for each combination of hubs the entries with the least indexes, and with the least degrees."""

    def firsts(found: np.ndarray) -> np.ndarray:
        found = found[found & ((1 << hubs) - 1) > 0]
        groups, kept = found & ((1 << hubs) - 1), np.zeros(len(found), bool)
        for order in np.lexsort((found, groups)), np.lexsort((found, found & _LOW, groups)):
            kept[order[np.arange(len(order)) - groups[order].searchsorted(groups[order]) <= most]] = True
        return found[kept]

    return firsts(np.concatenate([np.empty(0, np.int64), *job.collect(firsts, entries)]))
