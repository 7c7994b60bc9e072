"""A pattern with its conditions, and the columns that those may read."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.language import Pattern
from kvgraph.algorithms.patterns.steps import index_of


class MatchColumn(NamedTuple):
    """An attribute of one of the pattern's vertices or edges, such as `x_time`."""

    owner: str
    attribute: kg.VertexAttribute | kg.EdgeAttribute


class Query:
    """What `find` or `count` was asked. `where` is a function of many matches, a list of them, or None."""

    def __init__(self, job: kg.Job, pattern: Pattern, where: Any, distinct: bool) -> None:
        self.pattern = pattern
        self.distinct = distinct
        self.columns = _columns(job, pattern)
        self._has_own_index = "index" in job.graph.vertex_attributes
        #: For some vertices of the pattern, which of the graph's meet the conditions on that one alone.
        self.allowed: dict[str, kg.VertexColumn] = {}
        #: All other conditions.
        self.conditions: list[kg.RowCondition] = []
        attributes = {name: column.attribute for name, column in self.columns.items()}
        for function in _functions(where):
            self._add(job, kg.RowCondition(function, "matches", attributes))

    def owners(self, condition: kg.RowCondition) -> set[str]:
        """Return the vertices and edges that a condition reads."""
        return {self.columns[name].owner for name in condition.reads}

    def carried_as(self, name: str) -> str:
        """Return the name under which matches carry a column. They have each bound vertex's index anyway."""
        owner, attribute = self.columns[name]
        if (
            isinstance(attribute, kg.VertexAttribute)
            and attribute.name == "index"
            and not self._has_own_index
        ):
            return index_of(owner)
        return name

    def _add(self, job: kg.Job, condition: kg.RowCondition) -> None:
        owners = self.owners(condition)
        if len(owners) != 1 or not owners <= set(self.pattern.vertices):
            self.conditions.append(condition)
            return
        (vertex,) = owners
        marks = condition.of_vertices(job)
        if vertex in self.allowed:
            marks = job.map(bool, np.logical_and, marks, self.allowed[vertex])
        self.allowed[vertex] = marks


def _functions(where: Any) -> list[Callable[[Any], Any]]:
    if where is None:
        return []
    functions = list(where) if isinstance(where, list | tuple) else [where]
    for function in functions:
        if not callable(function):
            raise kg.InputError(
                f"where= takes functions, such as lambda m: m.x_time < m.y_time, and not {function!r}"
            )
    return functions


def _columns(job: kg.Job, pattern: Pattern) -> dict[str, MatchColumn]:
    """Return a match's columns by name: `a`, `a_index` and `a_risk` of a vertex, `x_time` of an edge."""
    ids = kg.id_attribute(job)
    of_vertices = kg.vertex_attributes(job)
    of_edges = kg.edge_attributes(job)
    columns: dict[str, MatchColumn] = {}
    for owner in pattern.names:
        named: dict[str, kg.VertexAttribute | kg.EdgeAttribute] = {}
        if owner in pattern.vertices:
            named[owner] = ids
        for name, attribute in (of_vertices if owner in pattern.vertices else of_edges).items():
            named[f"{owner}_{name}"] = attribute
        for name, attribute in named.items():
            if name in columns:
                raise kg.InputError(
                    f"{name!r} would be a column of both {columns[name].owner!r} and {owner!r}: "
                    "give one of them another name in the pattern"
                )
            columns[name] = MatchColumn(owner, attribute)
    return columns
