"""Finds a pattern of vertices and edges, by generic join (Ngo, Ré and Rudra, 2013).

A match grows one vertex at a time. The next vertex is taken from the *intersection* of the neighbour lists
that it must be in, at the cost of the shortest, so a cycle never lists its open paths. As in BiGJoin (Ammar,
McSherry, Salihoglu and Joglekar, 2018), the partial matches travel to the lists, here through the store.

`language` and `query` read what was asked. `order` ranks the vertices, and `planning` gives the `steps` that
bind them. `join` does those in one partition, with the loops of `lists`. `search` moves the `matches` between
partitions, and the `sketch` and `peeking` spare it most of those. `thinning` makes a search smaller, for a
limit or an estimate.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar, Unpack

import kvgraph as kg
from kvgraph.algorithms.patterns.language import parse
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.search import ADVICE, PatternSearch
from kvgraph.algorithms.patterns.thinning import FirstEdges, RandomWalks, Thinning, on_any_worker

T = TypeVar("T")
#: With a limit, the least edges that each step of the first try follows in a partition.
_FIRST_TRY = 1 << 10
#: The parallel edges that it follows between two bound vertices. Those of several terms multiply.
_FIRST_REPEATS = 4
#: Each further try follows this many times the edges of the one before.
_GROWTH = 8
#: The random walks from which the size of a search is estimated.
_WALKS = 1 << 14
#: A search is refused only if this number of estimates all say so, since one walk can be very lucky.
_ESTIMATES = 3
#: A search that extends more partial matches than this takes hours, and gets a warning.
_MANY_MATCHES = 1e12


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
        search = PatternSearch(job, query, _table_columns(job, query), is_whole=limit is None)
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
        query = Query(job, parse(pattern, graph.directed), where, distinct)
        search = PatternSearch(job, query, [], is_whole=limit is None)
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
        _check_size(search, run)
        return run(Thinning())
    proposals = max(limit // max(search.job.partitions, 1), _FIRST_TRY)
    repeats = _FIRST_REPEATS
    while True:
        first_edges = FirstEdges(proposals, repeats)
        found = run(first_edges)
        if size(found) >= limit or not first_edges.has_left_out(search.job):
            return found
        proposals *= _GROWTH
        repeats *= _GROWTH


def _check_size(search: PatternSearch, run: Callable[[Thinning], object]) -> None:
    """Estimate a search's size. Refuse it if it would outgrow the disk, and warn if it would take hours."""
    job = search.job
    if not search.query.pattern.edges:
        return
    first_edges = job.graph.num_edges * search.root_share
    for seed in range(_ESTIMATES):
        walks = RandomWalks(_WALKS / max(first_edges, _WALKS), seed)
        run(walks)
        refusal = _refusal(job, walks.most_bytes(job, search.steps))
        if not on_any_worker(job, bool(refusal)):  # their disks may differ, and all must take the same steps
            break
    if refusal:
        raise kg.StorageError(f"{refusal} Or add conditions, or stop early with limit= (--limit).")
    extended = walks.partial_matches(job)
    if extended > _MANY_MATCHES:
        job.warn(f"the search has about {extended:.0e} partial matches, which take hours or more. {ADVICE}")


def _refusal(job: kg.Job, size: int) -> str | None:
    """Return why this worker has no room for its share of even half an estimate in bytes, if it has none."""
    try:
        job.require_scratch(size // 2, "the search, by an estimate,")
    except kg.StorageError as error:
        return str(error)
    return None
