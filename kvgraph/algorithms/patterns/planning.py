"""Makes the plan of a generic join: an order of the pattern's vertices, and the steps that bind each.

The next vertex must be in a neighbour list of every bound vertex that it has an edge with. Each match
*chooses* the shortest of those lists, which *proposes* its vertices, and the others are *intersected* with
that. An edge is looked up at its target, since in-edges are sorted. Each condition follows the step that adds
the last column that it reads.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns import steps
from kvgraph.algorithms.patterns.language import PatternEdge
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.steps import Neighbors, Step

#: Moving a match to another list costs about as much as proposing this number of vertices.
_MOVE_COST = 64


def binding_order(job: kg.Job, query: Query) -> list[str]:
    """Return the pattern's vertices in the order to bind them: those that prune most come first."""
    pattern = query.pattern
    candidates = dict.fromkeys(pattern.vertices, job.graph.num_vertices)
    for vertex, marks in query.allowed.items():
        candidates[vertex] = sum(job.collect(np.count_nonzero, marks))
    order: list[str] = []

    def merit(vertex: str) -> tuple[int, ...]:
        touching = [edge for edge in pattern.edges if vertex in edge.ends]
        joining = _joining(query, vertex, order)
        # The first vertex prunes by the conditions on an edge that it can propose.
        known = {*order, vertex} | {edge.name for edge in (joining if order else touching)}
        known |= {edge.name for edge in pattern.edges if edge.ends <= known}
        applied = [owners for owners in map(query.owners, query.conditions) if owners <= known]
        on_one_edge = sum(len(owners) == 1 for owners in applied)
        follows_out_edges = any(edge.target == vertex for edge in joining)
        pruning = len(applied) if order else on_one_edge
        return len(joining), -candidates[vertex], pruning, len(touching), follows_out_edges

    while len(order) < len(pattern.vertices):
        order.append(max((vertex for vertex in pattern.vertices if vertex not in order), key=merit))
    return order


def _joining(query: Query, vertex: str, bound: Collection[str]) -> list[PatternEdge]:
    """Return the edges between a vertex and others that are bound."""
    return [edge for edge in query.pattern.edges if vertex in edge.ends and (edge.ends - {vertex}) & {*bound}]


def _list_for(edge: PatternEdge, vertex: str) -> Neighbors:
    """Return the list, at the other end of an edge, that has `vertex` in it."""
    if vertex == edge.target:
        return Neighbors(edge.source, incoming=False)
    return Neighbors(edge.target, incoming=True)


@dataclass
class _Draft:
    """A plan that is being written: where the matches are by now, and what they have been through."""

    here: str
    #: The list to which the next step is added.
    plan: list[Step]
    columns: set[str]
    waiting: list[kg.RowCondition]

    def add(self, step: Step) -> None:
        """Add a step, and then each condition that it has made ready."""
        self.plan.append(step)
        self.columns = self.columns | steps.columns_added(step)
        self.add_conditions()

    def add_conditions(self) -> None:
        ready = [condition for condition in self.waiting if self.columns.issuperset(condition.reads)]
        self.plan += map(steps.Filter, ready)
        self.waiting = [condition for condition in self.waiting if condition not in ready]

    def go_to(self, vertex: str) -> None:
        if vertex != self.here:
            move = steps.Move(vertex, [])
            self.plan.append(move)
            self.plan = move.plan
            self.here = vertex


class JoinPlanner:
    """Plans a query whose vertices are bound in `order`, and whose matches end with the `output` columns."""

    def __init__(self, query: Query, order: list[str], output: list[str]) -> None:
        self._query = query
        self._order = order
        self._output = []
        for name in output:
            owner = query.columns[name].owner
            # For a column of a vertex, a table takes the vertex's index.
            self._output.append(steps.index_of(owner) if owner in order else name)
        self._wanted = {*self._output, *(name for condition in query.conditions for name in condition.reads)}
        #: The lists that are intersected with others. Matches carry their degrees.
        self._measured: list[Neighbors] = []
        for position, vertex in enumerate(order):
            joining = _joining(query, vertex, order[:position])
            if len(joining) > 1:
                self._measured += [_list_for(edge, vertex) for edge in joining]

    def plan(self) -> list[Step]:
        """Return the plan for matches that have only their first vertex, and are at it."""
        plan: list[Step] = []
        draft = _Draft(self._order[0], plan, set(), self._query.conditions)
        draft.add_conditions()  # those that read no column
        self._check(draft, 0, None)
        self._extend(draft, 1)
        return plan

    def _extend(self, draft: _Draft, position: int) -> None:
        """Add the steps that bind the vertex at a position of the order, and all later ones."""
        if position == len(self._order):
            draft.plan.append(steps.Finish(self._output))
            return
        vertex = self._order[position]
        joining = _joining(self._query, vertex, self._order[:position])
        by_other_end = {_list_for(edge, vertex).vertex: edge for edge in reversed(joining)}
        if len(by_other_end) == 1:
            self._propose(draft, position, joining[0], {})
            return
        branches = []
        for end, edge in by_other_end.items():
            branch = replace(draft, plan=[])
            penalty = 0 if end == draft.here else _MOVE_COST
            branches.append(steps.Branch(_list_for(edge, vertex), penalty, branch.plan))
            # A match leaves the list here only if that is long.
            passed_over = {by_other_end.get(draft.here): _MOVE_COST}
            self._propose(branch, position, edge, passed_over)
        draft.plan.append(steps.Choose(branches))

    def _propose(
        self, draft: _Draft, position: int, edge: PatternEdge, least_degrees: dict[PatternEdge | None, int]
    ) -> None:
        """`_extend`, with `edge` as the one that proposes."""
        vertex = self._order[position]
        bound = self._order[:position]
        others = [other for other in _joining(self._query, vertex, bound) if other != edge]
        probes = [steps.Probe(_list_for(other, vertex), least_degrees.get(other, 0)) for other in others]
        neighbors = _list_for(edge, vertex)
        draft.go_to(neighbors.vertex)
        draft.add(steps.Propose(vertex, neighbors, probes, self._edge_columns(edge)))
        if self._query.distinct:
            draft.add(steps.Differ(vertex, bound))
        self._check(draft, position, edge)
        self._extend(draft, position + 1)

    def _check(self, draft: _Draft, position: int, proposer: PatternEdge | None) -> None:
        """Add the steps that check the vertex at a position, and all its edges with those before it."""
        vertex = self._order[position]
        bound = self._order[: position + 1]
        pattern = self._query.pattern
        by_place: dict[str, list[Step]] = {place: [] for place in bound}
        by_place[vertex] += self._steps_on(vertex)
        for edge in pattern.edges:
            if edge != proposer and vertex in edge.ends and edge.ends <= {*bound}:
                in_edges = Neighbors(edge.target, incoming=True)
                by_place[edge.target].append(steps.Intersect(edge.source, in_edges, self._edge_columns(edge)))
        for edge in pattern.absent:
            if vertex in edge.ends and edge.ends <= {*bound}:
                by_place[edge.target].append(
                    steps.Exclude(edge.source, Neighbors(edge.target, incoming=True))
                )
        # What can be done here comes first. The new vertex is last, since the next is often its neighbour.
        for place in dict.fromkeys([draft.here, *bound]):
            for step in by_place[place]:
                draft.go_to(place)
                draft.add(step)

    def _steps_on(self, vertex: str) -> list[Step]:
        """Return the steps that concern a vertex alone."""
        pattern = self._query.pattern
        found: list[Step] = []
        if vertex in self._query.allowed:
            found.append(steps.Allow(vertex))
        for edge in pattern.absent:
            if vertex in edge.ends and not edge.ends <= {*pattern.vertices}:
                found.append(steps.Exclude(None, Neighbors(vertex, incoming=vertex == edge.target)))
        attributes = {
            name: column.attribute
            for name, column in self._query.columns.items()
            if column.owner == vertex and name in self._wanted
            if isinstance(column.attribute, kg.VertexAttribute)
        }
        lists = [each for each in dict.fromkeys(self._measured) if each.vertex == vertex]
        if attributes or lists:
            found.append(steps.Read(vertex, attributes, lists))
        return found

    def _edge_columns(self, edge: PatternEdge) -> dict[str, str]:
        """Return the columns of an edge that are read or handed over, with the attribute that each holds."""
        columns = self._query.columns.items()
        return {
            name: each.attribute.name
            for name, each in columns
            if each.owner == edge.name and name in self._wanted
        }
