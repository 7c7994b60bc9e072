"""The inner loops of the join: going through neighbour lists, and finding a vertex in a sorted one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.ordering import first_at_least
from kvgraph.algorithms.patterns.sketch import may_have, region_of

#: A kernel returns after it has looked at this number of edges, so that the user can interrupt it.
_EDGES_AT_A_CALL = 1 << 24
#: The sketch of a match's list is prefetched this many matches ahead.
_AHEAD = 8


class Spans(NamedTuple):
    """For each match, some of the edges of a list: the positions from its start to its stop."""

    starts: np.ndarray
    stops: np.ndarray


class Probes(NamedTuple):
    """The lists that a target must be in. There is a row for each, and a column for each match."""

    sketch: np.ndarray
    incoming: np.ndarray
    vertices: np.ndarray
    degrees: np.ndarray


def edges_of(
    spans: Spans, targets: np.ndarray, probes: Probes, size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the edges whose targets pass the probes, up to `size` at a time: their matches and positions."""
    remaining = Spans(spans.starts.copy(), spans.stops)
    match = 0
    while match < len(spans.starts):
        matches = np.empty(size, np.int64)
        positions = np.empty(size, np.int64)
        match, count = _list_edges(remaining, match, targets, probes, matches, positions)
        yield matches[:count], positions[:count]


@kg.kernel
def _list_edges(
    spans: Spans, match: int, targets: np.ndarray, probed: Probes, matches: np.ndarray, positions: np.ndarray
) -> tuple[int, int]:
    """List edges from a match on, and take them off the spans. Return the next match, and how many."""
    probes = kg.borrowed(probed)
    starts, stops = kg.borrowed(spans)
    count = 0
    looked_at = 0
    while match < len(starts) and looked_at < _EDGES_AT_A_CALL:
        start = starts[match]
        length = stops[match] - start
        if count + length > len(positions):
            if count:
                break
            length = len(positions)
        for step in range(length):
            positions[np.uint64(count + step)] = start + step
        stop = count + length
        for probe in range(len(probes.incoming)):
            _prefetch(probes, probe, min(match + _AHEAD, len(starts) - 1))
            stop = _keep_probable(probes, probe, match, targets, positions, count, stop)
        for place in range(count, stop):
            matches[np.uint64(place)] = match
        count = stop
        looked_at += length
        starts[match] = start + length
        if starts[match] == stops[match]:
            match += 1
    return match, count


def _prefetch(probes: Probes, probe: int, match: int) -> None:
    vertex = probes.vertices[probe, match]
    region = region_of(probes.sketch, vertex, probes.incoming[probe], probes.degrees[probe, match])
    kg.prefetch_item(probes.sketch, int(region.start))
    kg.prefetch_item(probes.sketch, int(region.start + region.length) - 1)


def _keep_probable(
    probes: Probes, probe: int, match: int, targets: np.ndarray, positions: np.ndarray, start: int, stop: int
) -> int:
    """Keep the positions from `start` to `stop` whose targets may be in a list. Return their stop."""
    vertex = probes.vertices[probe, match]
    region = region_of(probes.sketch, vertex, probes.incoming[probe], probes.degrees[probe, match])
    kept = start
    for place in range(start, stop):
        position = positions[np.uint64(place)]
        # Every position is written, and the next overwrites one that fails: that saves a branch.
        positions[np.uint64(kept)] = position
        kept += may_have(probes.sketch, region, targets[np.uint64(position)])
    return kept


@kg.kernel
def edges_to(spans: Spans, targets: np.ndarray, wanted: np.ndarray) -> Spans:
    """Return the part of each span whose target is the match's wanted one. A span's targets ascend."""
    starts = np.empty(len(wanted), np.int64)
    stops = np.empty(len(wanted), np.int64)
    for match in range(len(wanted)):
        end = spans.stops[match]
        start = first_at_least(targets, spans.starts[match], end, wanted[match])
        stop = start
        if start < end and targets[start] == wanted[match]:
            stop = first_at_least(targets, start + 1, end, wanted[match] + 1)
        starts[match] = start
        stops[match] = stop
    return Spans(starts, stops)
