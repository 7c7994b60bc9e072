"""Takes one partition's matches through the steps of a plan, until they are complete or have to move."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns import steps
from kvgraph.algorithms.patterns.lists import Probes, Spans, edges_of, edges_to
from kvgraph.algorithms.patterns.matches import Matches
from kvgraph.algorithms.patterns.peeking import may_go_on
from kvgraph.algorithms.patterns.steps import Neighbors, Step, index_of
from kvgraph.algorithms.patterns.thinning import Thinning

#: The column of a list that holds the neighbours, whichever way its edges point.
_NEIGHBOR = "target"
#: What `kg.edge_ranges` yields: some local vertices, their offsets, and columns of their edges.
_EdgeRange = tuple[slice, np.ndarray, list[np.ndarray]]


class _Lists(NamedTuple):
    """The neighbour lists of some of the matches, which lie in one range of edges."""

    #: Which of the matches.
    rows: slice
    #: The edges of each one's list.
    spans: Spans
    #: For each edge of the range, the neighbour.
    targets: np.ndarray
    #: For each edge of the range, its items of the columns that it gives a match.
    columns: dict[str, np.ndarray]


@dataclass
class LocalJoin:
    """The join in one partition. Matches come and go in ascending order of the vertex that they are at."""

    job: kg.Job
    #: The index of the partition's first vertex.
    start: int
    #: Its edges, by whether they are incoming.
    edges: dict[bool, kg.EdgePartition]
    #: Its share of `Query.allowed`.
    allowed: dict[str, np.ndarray]
    sketch: np.ndarray
    #: What `copy_lists` gave.
    copies: dict[bool, kg.WholeEdges]
    thinning: Thinning
    #: The most matches that a step makes at a time.
    size: int
    #: The range of edges that was read last, by whether they are incoming and by their columns.
    _last_ranges: dict[tuple[bool, tuple[str, ...]], _EdgeRange] = field(default_factory=dict)

    def follow(self, plan: list[Step], matches: Matches) -> Iterator[tuple[Step, Matches]]:
        """Yield the matches that reach a `Move` or a `Finish` of the plan, each time after that step."""
        if not matches.count:
            return
        step, *rest = plan
        if isinstance(step, steps.Move | steps.Finish):
            yield step, matches
        elif isinstance(step, steps.Choose):
            yield from self._choose(step, matches)
        else:
            # A count needs only the lengths of the last step's spans.
            only_counted = isinstance(rest[0], steps.Finish) and not rest[0].columns
            for kept in self._apply(step, matches, only_counted):
                yield from self.follow(rest, kept)

    def _apply(self, step: Step, matches: Matches, only_counted: bool) -> Iterator[Matches]:
        match step:
            case steps.Propose():
                yield from self._propose(step, matches, only_counted)
            case steps.Peek():
                yield self._peek(step, matches)
            case steps.Intersect():
                yield from self._intersect(step, matches, only_counted)
            case steps.Exclude():
                yield matches.where(~self._has_edge(step, matches))
            case steps.Read():
                yield matches.with_columns(self._read(step, matches))
            case steps.Allow(vertex):
                yield matches.where(self.allowed[vertex].take(self._local(matches, vertex)))
            case steps.Filter(condition, columns):
                yield matches.where(condition.mask(matches.count, lambda name: matches[columns[name]]))
            case steps.Differ(vertex, others):
                own = matches[index_of(vertex)]
                yield matches.where(np.all([own != matches[index_of(other)] for other in others], axis=0))

    def _choose(self, step: steps.Choose, matches: Matches) -> Iterator[tuple[Step, Matches]]:
        """Send each match along the branch of its shortest list. This is what bounds the join's work."""
        costs = [matches[branch.neighbors.degree] + branch.penalty for branch in step.branches]
        least = reduce(np.minimum, costs)
        is_open = np.ones(matches.count, bool)
        for branch, cost in zip(step.branches, costs, strict=True):
            is_chosen = is_open & (cost == least)
            is_open &= ~is_chosen
            yield from self.follow(branch.plan, matches.where(is_chosen))

    def _propose(self, step: steps.Propose, matches: Matches, only_counted: bool) -> Iterator[Matches]:
        for lists in self._lists(step.neighbors, matches, step.attributes):
            lists.columns[index_of(step.vertex)] = lists.targets
            yield from self._extend(step, matches, lists, only_counted)

    def _peek(self, step: steps.Peek, matches: Matches) -> Matches:
        copy = self.copies.get(step.neighbors.incoming)
        if copy is None:
            return matches
        vertices = matches[index_of(step.neighbors.vertex)]
        return matches.where(may_go_on(copy, vertices, self._probes(step.probes, matches)))

    def _intersect(self, step: steps.Intersect, matches: Matches, only_counted: bool) -> Iterator[Matches]:
        sources = matches[index_of(step.source)]
        for lists in self._lists(step.neighbors, matches, step.attributes):
            found = edges_to(lists.spans, lists.targets, sources[lists.rows])
            yield from self._extend(step, matches, lists._replace(spans=found), only_counted)

    def _has_edge(self, step: steps.Exclude, matches: Matches) -> np.ndarray:
        if step.other is None:
            return self._degrees(step.neighbors, matches) > 0
        others = matches[index_of(step.other)]
        has_edge = np.zeros(matches.count, bool)
        for lists in self._lists(step.neighbors, matches, {}):
            found = edges_to(lists.spans, lists.targets, others[lists.rows])
            has_edge[lists.rows] = found.starts < found.stops
        return has_edge

    def _extend(
        self, step: steps.Propose | steps.Intersect, matches: Matches, lists: _Lists, only_counted: bool
    ) -> Iterator[Matches]:
        """Yield each match of the lists once for every edge of its span, with the edge's columns."""
        matches, spans = self.thinning.thin(self.start, step, matches.between(lists.rows), lists.spans)
        if only_counted:
            yield Matches(int((spans.stops - spans.starts).sum()))
            return
        probes = self._probes(step.probes if isinstance(step, steps.Propose) else [], matches)
        for rows, positions in edges_of(spans, lists.targets, probes, self.size):
            self.job.check_cancelled()
            yield matches.take(rows).with_columns(lists.columns, positions)

    def _probes(self, probes: list[steps.Probe], matches: Matches) -> Probes:
        vertices = np.empty((len(probes), matches.count), np.int32)
        degrees = np.empty((len(probes), matches.count), np.int32)
        for number, (neighbors, _) in enumerate(probes):
            vertices[number] = matches[index_of(neighbors.vertex)]
            degrees[number] = matches[neighbors.degree]
        incoming = np.array([probe.neighbors.incoming for probe in probes], bool)
        return Probes(self.sketch, incoming, vertices, degrees)

    def _lists(self, neighbors: Neighbors, matches: Matches, attributes: dict[str, str]) -> Iterator[_Lists]:
        """Yield the matches' lists, a range of edges at a time. `attributes` is as a step has it."""
        local = self._local(matches, neighbors.vertex)
        names = (_NEIGHBOR, *attributes.values())
        for vertices, offsets, (targets, *arrays) in self._edge_ranges(neighbors.incoming, local, names):
            rows = slice(*local.searchsorted([vertices.start, vertices.stop]).tolist())
            own = local[rows] - vertices.start
            spans = Spans(offsets.take(own), offsets[1:].take(own))
            yield _Lists(rows, spans, targets, dict(zip(attributes, arrays, strict=True)))

    def _edge_ranges(self, incoming: bool, local: np.ndarray, names: tuple[str, ...]) -> Iterator[_EdgeRange]:
        """Yield the ranges with some vertices' edges. The last is kept, since later matches go on in it."""
        edges = self.edges[incoming]
        wanted = np.zeros(len(edges.offsets) - 1, bool)
        wanted[local] = True
        if last := self._last_ranges.get((incoming, names)):
            vertices = last[0]
            if vertices.start <= local[0] < vertices.stop:
                wanted[vertices] = False
                yield last
        for found in kg.edge_ranges(self.job, edges, *names, wanted=wanted):
            self._last_ranges[incoming, names] = found
            yield found

    def _read(self, step: steps.Read, matches: Matches) -> dict[str, np.ndarray]:
        indexes = matches[index_of(step.vertex)]
        attributes = {name: attribute.at(indexes) for name, attribute in step.attributes.items()}
        return attributes | {each.degree: self._degrees(each, matches) for each in step.lists}

    def _degrees(self, neighbors: Neighbors, matches: Matches) -> np.ndarray:
        return self._all_degrees[neighbors.incoming].take(self._local(matches, neighbors.vertex))

    @cached_property
    def _all_degrees(self) -> dict[bool, np.ndarray]:
        return {incoming: np.diff(edges.offsets).astype(np.int32) for incoming, edges in self.edges.items()}

    def _local(self, matches: Matches, vertex: str) -> np.ndarray:
        return np.subtract(matches[index_of(vertex)], self.start, dtype=np.int64)
