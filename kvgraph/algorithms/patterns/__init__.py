"""Finds a pattern of vertices and edges, by generic join (Ngo, Ré and Rudra, 2013).

A match grows one vertex at a time. The next vertex is taken from the *intersection* of the neighbour lists
that it must be in, at the cost of the shortest, so a cycle never lists its open paths. As in BiGJoin (Ammar,
McSherry, Salihoglu and Joglekar, 2018), the partial matches travel to the lists, here through the store.

`language` and `query` read what was asked, and `planning` turns it into `steps`. `join` does those in one
partition, with the loops of `lists` and the `sketch`. `search` moves the `matches` between partitions.
`thinning` makes a search smaller, for a limit or an estimate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.language import parse
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.search import PatternSearch
from kvgraph.algorithms.patterns.thinning import FirstEdges, RandomWalks, Thinning

T = TypeVar("T")
#: With a limit, the least edges that each step of the first try follows in a partition.
_FIRST_TRY = 1 << 10
#: Each further try follows this many times the edges of the one before.
_GROWTH = 8
#: The random walks from which the size of a search is estimated.
_WALKS = 1 << 14
#: A search is refused only if this number of estimates all say so, since one walk can be very lucky.
_ESTIMATES = 3


@kg.algorithm
def find(
    graph: kg.Graph,
    pattern: str,
    *,
    where: Any = None,
    distinct: bool = False,
    limit: int | None = None,
    **options: Unpack[kg.RunOptions],
) -> kg.Table:
    """Return a row for each match of a pattern, with the named vertices' ids and named edges' attributes.

    `where` is a function of many matches, or a list of them. Each prunes the search as soon as the names that
    it reads are bound. Two names may match one vertex, unless `distinct`. `limit` stops at that many rows.
    `keep=` adds attributes of the named vertices. The rows and their order are the same at every budget.

    >>> graph = kg.Graph.from_edge_tuples([("p", "q", 5), ("q", "p", 7), ("q", "r", 1)])
    >>> find(graph, "(a)-[x]->(b); !(b)-[]->(a)").to_arrow().to_pylist()
    [{'a': 'q', 'x_weight': 1.0, 'b': 'r'}]
    """
    limit = _checked(limit)
    with kg.Job(graph, "find", **options) as job:
        query = Query(job, parse(pattern, graph.directed), where, distinct)
        search = PatternSearch(job, query, _table_columns(job, query))
        return _run(search, search.table, len, limit).finish(limit)


@kg.algorithm
def count(
    graph: kg.Graph,
    pattern: str,
    *,
    where: Any = None,
    distinct: bool = False,
    limit: int | None = None,
    **options: Unpack[kg.RunOptions],
) -> int:
    """Return how many rows `find` would give, without writing them.

    >>> count(kg.Graph.from_edges([1, 2, 3], [2, 3, 1]), "(a)-[]->(b); (b)-[]->(c); (c)-[]->(a)")
    3
    """
    limit = _checked(limit)
    with kg.Job(graph, "count", **options) as job:
        search = PatternSearch(job, Query(job, parse(pattern, graph.directed), where, distinct), [])
        found = _run(search, search.count, int, limit)
        return found if limit is None else min(found, limit)


def _checked(limit: Any) -> int | None:
    return None if limit is None else kg.whole_number(limit, "limit", least=0)


def _table_columns(job: kg.Job, query: Query) -> list[str]:
    """Return the names of the ids, of the edges' attributes and of those of the vertices that are kept."""
    names = []
    for name, (owner, attribute) in query.columns.items():
        if name == owner or isinstance(attribute, kg.EdgeAttribute) or attribute.name in job.kept:
            names.append(name)
    if not names:
        raise kg.InputError("the matches would have no column: name a vertex, or use kg.count (--count)")
    return names


def _run(
    search: PatternSearch, run: Callable[[Thinning], T], size: Callable[[T], int], limit: int | None
) -> T:
    """Return what `run` gives for the whole search, or for one that has at least `limit` as its `size`."""
    if limit is None:
        _require_space(search, run)
        return run(Thinning())
    edges = max(limit // max(search.job.partitions, 1), _FIRST_TRY)
    while True:
        first_edges = FirstEdges(edges)
        found = run(first_edges)
        if size(found) >= limit or not first_edges.has_left_out(search.job):
            return found
        edges *= _GROWTH


def _require_space(search: PatternSearch, run: Callable[[Thinning], object]) -> None:
    """Refuse a search if half of the matches that one step stores, by estimate, would outgrow the disk."""
    job = search.job
    if not search.query.pattern.edges:
        return
    first_edges = job.graph.num_edges
    if allowed := search.query.allowed.get(search.root):
        first_edges = (
            first_edges * sum(job.collect(np.count_nonzero, allowed)) // max(job.graph.num_vertices, 1)
        )
    for seed in range(_ESTIMATES):
        walks = RandomWalks(_WALKS / max(first_edges, _WALKS), seed)
        run(walks)
        try:
            job.require_scratch(walks.most_bytes(job, search.steps) // 2, "the search, by an estimate,")
            return
        except kg.StorageError as error:
            refusal = error
    raise kg.StorageError(f"{refusal} Or add conditions, or stop early with limit= (--limit).")
