"""Reads a pattern, such as "(a)-[x]->(b); !(b)-[]->(a)". The language is that of GraphFrames' motifs."""

from __future__ import annotations

import itertools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

import kvgraph as kg

#: The most edges of a pattern, with those that must be absent.
MAX_EDGES = 8
_VERTEX = re.compile(r"\s*\(\s*(\w*)\s*\)\s*")
_EDGE = re.compile(r"(<?)\s*-\s*\[\s*(\w*)\s*\]\s*-\s*(>?)")
#: Begins the name that an unnamed vertex or edge is given. No name of a user's can.
_UNNAMED = "#"


@dataclass(frozen=True)
class PatternEdge:
    name: str
    source: str
    target: str

    @property
    def ends(self) -> set[str]:
        return {self.source, self.target}


@dataclass(frozen=True)
class Pattern:
    #: The vertices to match, in the order of the text.
    vertices: list[str]
    edges: list[PatternEdge]
    #: The edges that must be absent. An end that is not among the `vertices` stands for any vertex.
    absent: list[PatternEdge]
    #: The names that the user gave, of vertices and edges, in the order of the text.
    names: list[str]

    def edges_between(self, vertex: str, others: Collection[str]) -> list[PatternEdge]:
        """Return the edges, either way, between a vertex and some other vertices."""
        return [edge for edge in self.edges if any(edge.ends == {vertex, other} for other in others)]


def parse(text: Any, directed: bool) -> Pattern:
    """Return the pattern that a text describes, for a graph that is `directed` or not."""
    if not isinstance(text, str):
        raise kg.InputError(f'a pattern is text such as "(a)-[x]->(b)", not {type(text).__name__}')
    unnamed = (f"{_UNNAMED}{number}" for number in itertools.count())
    vertices: list[str] = []
    edges: list[PatternEdge] = []
    absent: list[PatternEdge] = []
    for term in filter(None, map(str.strip, text.split(";"))):
        is_negated = term.startswith("!")
        term_vertices, term_edges = _read_term(term.removeprefix("!"), directed, unnamed)
        if is_negated:
            absent.append(_negated_edge(term, term_edges))
            vertices += filter(_is_named, term_vertices)
        else:
            edges += term_edges
            vertices += term_vertices
    written = re.findall(r"\w+", text)
    pattern = Pattern(list(dict.fromkeys(vertices)), edges, absent, list(dict.fromkeys(written)))
    _check_names(pattern)
    _check_shape(pattern)
    return pattern


def _is_named(name: str) -> bool:
    return not name.startswith(_UNNAMED)


def _read_term(term: str, directed: bool, unnamed: Iterator[str]) -> tuple[list[str], list[PatternEdge]]:
    """Return the vertices and edges of a term: one vertex, or a chain of vertices with edges between."""
    found = _expect(_VERTEX, term, 0, "a vertex such as (a)")
    vertices = [found[1] or next(unnamed)]
    edges = []
    while found.end() < len(term):
        arrow = _expect(_EDGE, term, found.end(), 'an edge such as -[x]-> or -[]->, or a ";"')
        found = _expect(_VERTEX, term, arrow.end(), "a vertex such as (b)")
        vertices.append(found[1] or next(unnamed))
        points_back, name, points_on = arrow.groups()
        if directed and bool(points_back) == bool(points_on):
            raise kg.InputError(
                f"an edge in {term!r} has no one direction, and the graph is directed: write -[]->, or "
                "read the graph with directed=False (--undirected)"
            )
        source, target = reversed(vertices[-2:]) if points_back else vertices[-2:]
        edges.append(PatternEdge(name or next(unnamed), source, target))
    return vertices, edges


def _expect(part: re.Pattern[str], term: str, position: int, example: str) -> re.Match[str]:
    found = part.match(term, position)
    if not found:
        place = f"at {term[position:]!r}" if position < len(term) else "at its end"
        raise kg.InputError(f"the pattern's term {term!r} needs {example} {place}")
    return found


def _negated_edge(term: str, edges: list[PatternEdge]) -> PatternEdge:
    if len(edges) != 1:
        raise kg.InputError(f'"!" goes before one edge, as in !(a)-[]->(b), and the term is {term!r}')
    (edge,) = edges
    if _is_named(edge.name):
        raise kg.InputError(f"an absent edge can have no name: write [] for [{edge.name}] in {term!r}")
    if not any(map(_is_named, edge.ends)):
        raise kg.InputError(f"an absent edge needs a named vertex at one end, and {term!r} has none")
    return edge


def _check_names(pattern: Pattern) -> None:
    taken = set(pattern.vertices)
    for edge in pattern.edges:
        if edge.name in taken:
            raise kg.InputError(f"the pattern has the name {edge.name!r} twice: each edge needs its own")
        taken.add(edge.name)


def _check_shape(pattern: Pattern) -> None:
    if not pattern.vertices:
        raise kg.InputError('the pattern is empty: write one such as "(a)-[x]->(b)"')
    count = len(pattern.edges) + len(pattern.absent)
    if count > MAX_EDGES:
        raise kg.InputError(f"a pattern can have at most {MAX_EDGES} edges, and this one has {count}")
    reached = {pattern.vertices[0]}
    for _ in pattern.vertices:
        reached = reached.union(*(edge.ends for edge in pattern.edges if edge.ends & reached))
    for vertex in pattern.vertices:
        if vertex not in reached:
            first, other = (
                f"({name})" if _is_named(name) else "()" for name in (pattern.vertices[0], vertex)
            )
            raise kg.InputError(
                f"the pattern must be connected by edges that are present, and none join {first} to {other}"
            )
