"""Runs a plan over all partitions. Each `Move` is a shuffle, and a *leg* is what lies between two."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns import steps
from kvgraph.algorithms.patterns.join import LocalJoin
from kvgraph.algorithms.patterns.matches import Matches
from kvgraph.algorithms.patterns.order import binding_order, selectivities
from kvgraph.algorithms.patterns.peeking import copy_lists
from kvgraph.algorithms.patterns.planning import JoinPlanner
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.sketch import build_sketch
from kvgraph.algorithms.patterns.steps import Step, index_of, steps_in
from kvgraph.algorithms.patterns.thinning import Thinning

#: The most matches that a step makes at a time. With fewer, threads spend more time waiting for the GIL.
_MOST_MATCHES = 1 << 17
#: About the bytes that each step of a leg holds for a match, beside its columns.
_STEP_BYTES = 40
#: The most bytes of an item that is no text, vector or record.
_NARROW_BYTES = 8
#: The copies of a wider item that exist at once, with those that a condition makes.
_WIDE_COPIES = 4
#: The same for text, which a condition gets as a Python string of up to four bytes a character.
_TEXT_COPIES = 12
#: The further bytes of such a string.
_STRING_BYTES = 100
#: What the user is told of a search that will take long.
ADVICE = "Conditions that read few names prune it, and limit= (--limit) stops it early."


class PatternSearch:
    """A query's plan, with the lists and the sketch that it reads. `output` names a table's columns."""

    def __init__(self, job: kg.Job, query: Query, output: list[str], is_whole: bool) -> None:
        """Only a search that `is_whole` peeks: the budget must not change which matches come first."""
        self.job = job
        self.query = query
        self._output = output
        selectivity = selectivities(job, query)
        order = binding_order(query, selectivity)
        #: The vertex that is bound first.
        self.root = order[0]
        #: The share of the graph's vertices at which a match can start.
        self.root_share = selectivity[self.root]
        self._plan = JoinPlanner(query, order, output, peeks=is_whole).plan()
        self.steps = steps_in(self._plan)
        self.dtypes = self._column_types()
        #: The edges, by whether they are incoming. Those have to be sorted, so only if they are read.
        self.graphs = {False: job.graph}
        if any(neighbors.incoming for step in self.steps for neighbors in steps.lists_read(step)):
            self.graphs[True] = kg.in_edges(job, steps.in_edge_attributes(self.steps))
        self.sketch = build_sketch(job, self.graphs, steps.probes_in(self.steps))
        peeked = sorted({step.neighbors.incoming for step in self.steps if isinstance(step, steps.Peek)})
        self.copies = copy_lists(
            job, {incoming: self.graphs[incoming] for incoming in peeked}, self.sketch.nbytes
        )

    def count(self, thinning: Thinning) -> int:
        """Return the number of matches."""
        counts: list[int] = []
        first = _Leg(self, thinning, self.root, self._plan)
        first.run(None, lambda last, inputs: counts.extend(self.job.collect(last.count, *inputs)))
        return sum(counts)

    def table(self, thinning: Thinning) -> kg.TableWriter:
        """Return the matches, with the output's columns."""
        table = kg.TableWriter(self.job, {name: self.query.columns[name].attribute for name in self._output})
        first = _Leg(self, thinning, self.root, self._plan)
        first.run(None, lambda last, inputs: table.extend(partial(last.rows, table.dtype), *inputs))
        return table

    def _column_types(self) -> dict[str, np.dtype[Any]]:
        """Return the type of each column that a step adds. Those of no attribute are indexes and degrees."""
        dtypes: dict[str, np.dtype[Any]] = {}
        for name in sorted({index_of(self.root)}.union(*map(steps.columns_added, self.steps))):
            column = self.query.columns.get(name)
            dtypes[name] = column.attribute.dtype if column else np.dtype(np.int32)
        return dtypes


class _Leg:
    """What a plan does with matches at one vertex, in one step of the job. Then all move, or all finish."""

    def __init__(self, search: PatternSearch, thinning: Thinning, vertex: str, plan: list[Step]) -> None:
        self._search = search
        self._thinning = thinning
        self._vertex = vertex
        self._plan = plan
        own_steps = steps_in(plan, past_moves=False)
        self._moves = [step for step in own_steps if isinstance(step, steps.Move)]
        self._match_bytes = len(own_steps) * _STEP_BYTES + sum(map(_working_bytes, search.dtypes.values()))
        self._row_types = list(map(self._row_type, self._moves))

    def run(self, arrived: Any, finish: Callable[[_Leg, list[Any]], None]) -> None:
        """Take the matches of a shuffle through this leg and all after it. With None, each vertex starts one.

        `finish(leg, inputs)` does the step of each last leg.
        """
        search = self._search
        job = search.job
        total = job.graph.num_vertices if arrived is None else job.count_rows(arrived)
        if not total:
            return
        inputs = [
            job.indexes,
            arrived or (lambda _: None),
            *search.graphs.values(),
            *search.query.allowed.values(),
        ]
        with kg.countdown(job, "a step of the search", total, ADVICE) as self._countdown:
            if not self._moves:
                finish(self, inputs)
                return
            shuffles = job.shuffles(self._row_types, self._moving, *inputs)
        for move, moved in zip(self._moves, shuffles, strict=True):
            _Leg(search, self._thinning, move.vertex, move.plan).run(moved, finish)

    def count(self, *shares: Any) -> int:
        """Return the number of a partition's complete matches."""
        return sum(matches.count for _, matches in self._join(*shares))

    def rows(self, dtype: np.dtype[Any], *shares: Any) -> Iterator[np.ndarray]:
        """Yield a partition's complete matches, as records."""
        for finish, matches in self._join(*shares):
            self._thinning.note(finish, matches, dtype.itemsize)
            yield matches.records(dtype, finish.columns)

    def _moving(self, *shares: Any) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """Yield a partition's matches for `job.shuffles`: by which move they go, to where, and as records."""
        for move, matches in self._join(*shares):
            number = self._moves.index(move)
            dtype = self._row_types[number]
            self._thinning.note(move, matches, dtype.itemsize)
            yield number, matches[index_of(move.vertex)], matches.records(dtype, dtype.names or ())

    def _join(self, indexes: np.ndarray, batches: Any, *shares: Any) -> Iterator[tuple[Any, Matches]]:
        """Yield what `LocalJoin.follow` does for a partition's matches, given its shares of the inputs."""
        search = self._search
        edges = dict(zip(search.graphs, shares, strict=False))
        allowed = dict(zip(search.query.allowed, shares[len(edges) :], strict=True))
        with search.job.workspace(_MOST_MATCHES * self._match_bytes) as room:
            size = max(room // self._match_bytes, 1)
            start = int(indexes[0])
            join = LocalJoin(
                search.job, start, edges, allowed, search.sketch, search.copies, self._thinning, size
            )
            for matches in _matches_at(self._vertex, indexes, batches, size):
                yield from join.follow(self._plan, matches)
                self._countdown.add(matches.count)

    def _row_type(self, move: steps.Move) -> np.dtype[Any]:
        """Return the record in which matches move. It has the columns that are still needed, widest first."""
        destination = index_of(move.vertex)  # which they know by where they arrive
        names = sorted(steps.columns_needed(move.plan) - {destination})
        if not names:
            names = [destination]  # since a record needs a field
        fields = [(name, self._search.dtypes[name]) for name in names] + list(self._thinning.fields)
        return np.dtype(sorted(fields, key=lambda field: -field[1].alignment))


def _working_bytes(dtype: np.dtype[Any]) -> int:
    """Return the memory that a match's item of a column takes while a leg works on it."""
    if dtype.kind == "S":
        return dtype.itemsize * _TEXT_COPIES + _STRING_BYTES
    if dtype.itemsize > _NARROW_BYTES:
        return dtype.itemsize * _WIDE_COPIES
    return dtype.itemsize


def _matches_at(
    vertex: str, indexes: np.ndarray, batches: Iterable[Any] | None, size: int
) -> Iterator[Matches]:
    """Yield the matches in a shuffle's batches, `size` at a time. With None, each vertex starts one."""
    indexes = indexes.astype(np.int32)
    if batches is None:
        batches = [(np.arange(len(indexes)), np.empty(len(indexes), []))]
    for local, rows in batches:
        for start in range(0, len(rows), size):
            some = slice(start, start + size)
            columns = {name: np.ascontiguousarray(rows[name][some]) for name in rows.dtype.names}
            columns[index_of(vertex)] = indexes.take(local[some])
            yield Matches(len(local[some])).with_columns(columns)
