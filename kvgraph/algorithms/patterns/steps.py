"""The steps of a plan. Each takes partial matches, which are *at* one of their vertices: in its partition."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import kvgraph as kg


def index_of(vertex: str) -> str:
    """Return the name of the column that says which vertex of the graph a vertex of the pattern is."""
    return f"({vertex})"


class Neighbors(NamedTuple):
    """A neighbour list of a vertex of the pattern: its out-edges, or its in-edges."""

    vertex: str
    incoming: bool

    @property
    def degree(self) -> str:
        """The name of the column with its length."""
        return f"{'in' if self.incoming else 'out'}({self.vertex})"


class Probe(NamedTuple):
    """A list that a proposed vertex must be in too. It is known to have at least `least_degree` edges."""

    neighbors: Neighbors
    least_degree: int


@dataclass(eq=False)
class Allow:
    """Keep the matches whose vertex here meets the conditions on it alone."""

    vertex: str


@dataclass(eq=False)
class Read:
    """Add columns for some attributes of the vertex here, and for the degrees of some of its lists."""

    vertex: str
    attributes: dict[str, kg.VertexAttribute]
    lists: list[Neighbors]


@dataclass(eq=False)
class Propose:
    """Bind `vertex` to each neighbour in a list here that may be in the lists to probe.

    `attributes` gives the columns that the edge adds, with the attribute that each holds.
    """

    vertex: str
    neighbors: Neighbors
    probes: list[Probe]
    attributes: dict[str, str]


@dataclass(eq=False)
class Peek:
    """Drop matches whose list elsewhere is known to share no vertex with the list to probe. Any may stay."""

    neighbors: Neighbors
    probes: list[Probe]


@dataclass(eq=False)
class Intersect:
    """Keep a match once for each edge from its `source` to the vertex here. It adds the edge's columns."""

    source: str
    neighbors: Neighbors
    attributes: dict[str, str]


@dataclass(eq=False)
class Exclude:
    """Keep the matches for which a list here lacks the vertex `other`, or if that is None is empty."""

    other: str | None
    neighbors: Neighbors


@dataclass(eq=False)
class Filter:
    """Keep the matches that meet a condition. `columns` gives the matches' column for each name it reads."""

    condition: kg.RowCondition
    columns: dict[str, str]


@dataclass(eq=False)
class Differ:
    """Keep the matches whose `vertex` is none of the `others`."""

    vertex: str
    others: list[str]


class Branch(NamedTuple):
    """The plan for the matches whose shortest list is this one, once `penalty` is added to its degree."""

    neighbors: Neighbors
    penalty: int
    plan: list[Step]


@dataclass(eq=False)
class Choose:
    """Let each match go on by one of the branches."""

    branches: list[Branch]


@dataclass(eq=False)
class Move:
    """Send the matches through the store to one of their vertices, where the rest of the plan follows."""

    vertex: str
    plan: list[Step]


@dataclass(eq=False)
class Finish:
    """Hand over the complete matches, with these columns. A count needs none."""

    columns: list[str]


#: A plan is a list of steps, of which the last and no other is a `Choose`, a `Move` or a `Finish`.
Step = Allow | Read | Propose | Peek | Intersect | Exclude | Filter | Differ | Choose | Move | Finish


def columns_read(step: Step) -> set[str]:
    """Return the columns that a step reads, or that the plans which follow it need."""
    match step:
        case Allow(vertex) | Read(vertex):
            return {index_of(vertex)}
        case Propose(neighbors=own, probes=probes) | Peek(own, probes):
            probed = [probe.neighbors for probe in probes]
            return {index_of(each.vertex) for each in (own, *probed)} | {each.degree for each in probed}
        case Intersect(other, own) | Exclude(other, own):
            return {index_of(vertex) for vertex in (own.vertex, other) if vertex}
        case Filter(columns=carried):
            return set(carried.values())
        case Differ(vertex, others):
            return set(map(index_of, [vertex, *others]))
        case Choose(branches):
            return set().union(*({each.neighbors.degree} | columns_needed(each.plan) for each in branches))
        case Move(vertex, plan):
            return {index_of(vertex)} | columns_needed(plan)
        case Finish(columns):
            return set(columns)


def columns_added(step: Step) -> set[str]:
    """Return the columns that a step gives its matches."""
    match step:
        case Read(attributes=attributes, lists=lists):
            return {*attributes, *(each.degree for each in lists)}
        case Propose(vertex, attributes=attributes):
            return {index_of(vertex), *attributes}
        case Intersect(attributes=attributes):
            return set(attributes)
    return set()


def columns_needed(plan: list[Step]) -> set[str]:
    """Return the columns that matches must bring to a plan."""
    needed: set[str] = set()
    for step in reversed(plan):
        needed = (needed - columns_added(step)) | columns_read(step)
    return needed


def steps_in(plan: list[Step], past_moves: bool = True) -> list[Step]:
    """Return the steps of a plan and of all its branches: all, or only those before the matches move."""
    steps = list(plan)
    match plan[-1]:
        case Choose(branches):
            for branch in branches:
                steps += steps_in(branch.plan, past_moves)
        case Move(plan=rest) if past_moves:
            steps += steps_in(rest)
    return steps


def lists_read(step: Step) -> list[Neighbors]:
    """Return the lists whose edges or degrees a step reads."""
    match step:
        case Read(lists=lists):
            return lists
        case Propose(neighbors=neighbors) | Intersect(neighbors=neighbors) | Exclude(neighbors=neighbors):
            return [neighbors]
    return []


def in_edge_attributes(steps: list[Step]) -> set[str]:
    """Return the attributes that some steps read of in-edges."""
    binding = [step for step in steps if isinstance(step, Propose | Intersect)]
    return {name for step in binding if step.neighbors.incoming for name in step.attributes.values()}


def probes_in(steps: list[Step]) -> list[Probe]:
    """Return the lists that some steps look up in the sketch."""
    return [probe for step in steps if isinstance(step, Propose | Peek) for probe in step.probes]
