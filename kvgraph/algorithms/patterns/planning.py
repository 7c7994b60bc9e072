"""Makes the plan of a generic join: the steps that bind each of the pattern's vertices, in a given order.

The next vertex must be in a neighbour list of every bound vertex that it has an edge with. Each match
*chooses* the shortest of those lists, which *proposes* its vertices, and the others are *intersected* with
that. An edge is looked up at its target, since in-edges are sorted. Each condition follows the step that adds
the last column that it reads.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import kvgraph as kg
from kvgraph.algorithms.patterns import steps
from kvgraph.algorithms.patterns.language import PatternEdge
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.steps import Neighbors, Step

#: Moving a match to another list costs about as much as proposing this number of vertices.
_MOVE_COST = 64


def _list_for(edge: PatternEdge, vertex: str) -> Neighbors:
    """Return the list, at the other end of an edge, that has `vertex` in it."""
    if vertex == edge.target:
        return Neighbors(edge.source, incoming=False)
    return Neighbors(edge.target, incoming=True)


@dataclass
class _Draft:
    """A plan that is being written: where the matches are by now, and what they have been through."""

    #: The vertex that they are at.
    here: str
    #: The list to which the next step is added.
    plan: list[Step]
    #: The columns that they have.
    columns: set[str]
    #: The conditions that still lack a column.
    waiting: list[steps.Filter]

    def add(self, step: Step) -> None:
        """Add a step, and then each condition that it has made ready."""
        self.plan.append(step)
        self.columns = self.columns | steps.columns_added(step)
        self.add_conditions()

    def add_conditions(self) -> None:
        ready = [step for step in self.waiting if steps.columns_read(step) <= self.columns]
        self.plan += ready
        self.waiting = [step for step in self.waiting if step not in ready]

    def go_to(self, vertex: str) -> None:
        if vertex != self.here:
            move = steps.Move(vertex, [])
            self.plan.append(move)
            self.plan = move.plan
            self.here = vertex


class JoinPlanner:
    """Plans a query whose vertices are bound in `order`, and whose matches end with the `output` columns."""

    def __init__(self, query: Query, order: list[str], output: list[str], peeks: bool) -> None:
        self._peeks = peeks
        self._query = query
        self._order = order
        self._output = []
        for name in output:
            owner = query.columns[name].owner
            # For a column of a vertex, a table takes the vertex's index.
            self._output.append(steps.index_of(owner) if owner in order else name)
        self._filters = [
            steps.Filter(condition, {name: query.carried_as(name) for name in condition.reads})
            for condition in query.conditions
        ]
        #: The columns that are read or handed over.
        self._wanted = set(self._output).union(*map(steps.columns_read, self._filters))
        #: The lists that are intersected with others. Matches carry their degrees.
        self._measured: list[Neighbors] = []
        for position, vertex in enumerate(order):
            joining = query.pattern.edges_between(vertex, order[:position])
            if len(joining) > 1:
                self._measured += [_list_for(edge, vertex) for edge in joining]

    def plan(self) -> list[Step]:
        """Return the plan for matches that have only their first vertex, and are at it."""
        plan: list[Step] = []
        root = self._order[0]
        draft = _Draft(root, plan, {steps.index_of(root)}, self._filters)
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
        joining = self._query.pattern.edges_between(vertex, self._order[:position])
        # Edges between the same two vertices make one branch, in which the first proposes.
        by_other_end = {_list_for(edge, vertex).vertex: edge for edge in reversed(joining)}
        if len(by_other_end) == 1:
            self._propose(draft, position, joining[0], None)
            return
        branches = []
        for end, edge in by_other_end.items():
            branch = replace(draft, plan=[])
            penalty = 0 if end == draft.here else _MOVE_COST
            branches.append(steps.Branch(_list_for(edge, vertex), penalty, branch.plan))
            self._propose(branch, position, edge, by_other_end.get(draft.here))
        draft.plan.append(steps.Choose(branches))

    def _propose(self, draft: _Draft, position: int, edge: PatternEdge, at_hand: PatternEdge | None) -> None:
        """`_extend`, with `edge` as the one that proposes. `at_hand` could have done so without a move."""
        vertex = self._order[position]
        bound = self._order[:position]
        probes = []
        for other in self._query.pattern.edges_between(vertex, bound):
            if other != edge:
                # A match passes over the list at hand only if that is long.
                least_degree = _MOVE_COST if other == at_hand else 0
                probes.append(steps.Probe(_list_for(other, vertex), least_degree))
        neighbors = _list_for(edge, vertex)
        draft.go_to(neighbors.vertex)
        draft.add(steps.Propose(vertex, neighbors, probes, self._edge_columns(edge)))
        if self._query.distinct:
            draft.add(steps.Differ(vertex, bound))
        if self._peeks and len(bound) > 1:  # until then the matches are no more than the edges
            self._peek(draft, position)
        self._check(draft, position, edge)
        self._extend(draft, position + 1)

    def _peek(self, draft: _Draft, position: int) -> None:
        """Add a look ahead, if the next vertex must be in a list of this one and of an earlier one."""
        vertex = self._order[position]
        if vertex == self._order[-1]:
            return
        following = self._order[position + 1]
        joining = self._query.pattern.edges_between(following, self._order[: position + 1])
        lists = [_list_for(edge, following) for edge in joining]
        own = [each for each in lists if each.vertex == vertex]
        earlier = [each for each in lists if each.vertex != vertex]
        if own and earlier:
            draft.add(steps.Peek(own[0], [steps.Probe(earlier[0], 0)]))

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
