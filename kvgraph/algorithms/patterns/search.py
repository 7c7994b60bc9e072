"""Runs a plan over all partitions. Each `Move` is a shuffle, and each part of the plan between two is a step."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns import steps
from kvgraph.algorithms.patterns.join import LocalJoin
from kvgraph.algorithms.patterns.matches import Matches
from kvgraph.algorithms.patterns.planning import Planner, binding_order
from kvgraph.algorithms.patterns.query import Query
from kvgraph.algorithms.patterns.sketch import build_sketch
from kvgraph.algorithms.patterns.steps import Step, index_of, steps_in
from kvgraph.algorithms.patterns.thinning import Thinning

#: The most matches that a step makes at a time. Their columns then stay in a core's cache.
_MOST_MATCHES = 1 << 15
#: The most bytes of those matches, in all their columns.
_MOST_BYTES = 1 << 22
_ADVICE = "Conditions that read few names prune it, and limit= (--limit) stops it early."
#: A partition's complete matches, or those that move, each time with the step that says so.
Outcome = Iterator[tuple[Step, Matches]]


class PatternSearch:
    """A query's plan, with the lists and the sketch that it reads. `output` names a table's columns."""

    def __init__(self, job: kg.Job, query: Query, output: list[str]) -> None:
        self.job = job
        self.query = query
        self._output = {name: query.columns[name].attribute for name in output}
        # For a column of a vertex, the table takes the vertex's index.
        owners = [query.columns[name].owner for name in output]
        handed_over = [
            index_of(owner) if owner in query.pattern.vertices else name
            for name, owner in zip(output, owners, strict=True)
        ]
        order = binding_order(job, query)
        self.root = order[0]
        self._plan = Planner(query, order, handed_over).plan()
        self.steps = steps_in(self._plan)
        self._dtypes = self._column_types()
        row_bytes = sum(dtype.itemsize for dtype in self._dtypes.values())
        self._size = max(min(_MOST_MATCHES, _MOST_BYTES // row_bytes), 1)
        self._graphs = self._neighbor_lists()
        self._sketch = self._sketch_of_probed()

    def count(self, thinning: Thinning) -> int:
        """Return the number of matches."""
        counts = []

        def count_matches(outcome: Callable[..., Outcome], *inputs: Any) -> None:
            counts.extend(
                self.job.collect(lambda *shares: sum(m.count for _, m in outcome(*shares)), *inputs)
            )

        self._run(self.root, self._plan, None, thinning, count_matches)
        return sum(counts)

    def table(self, thinning: Thinning) -> kg.TableWriter:
        """Return the matches, with the output's columns."""
        table = kg.TableWriter(self.job, self._output)

        def add_matches(outcome: Callable[..., Outcome], *inputs: Any) -> None:
            def rows(*shares: Any) -> Iterator[np.ndarray]:
                for finish, matches in outcome(*shares):
                    thinning.note(finish, matches, table.dtype.itemsize)
                    yield matches.records(table.dtype, finish.columns)

            table.extend(rows, *inputs)

        self._run(self.root, self._plan, None, thinning, add_matches)
        return table

    def _run(
        self, vertex: str, plan: list[Step], arrived: Any, thinning: Thinning, finish: Callable[..., None]
    ) -> None:
        """Take the matches that have `arrived` at a vertex through a plan. With None, each vertex starts one."""
        job = self.job
        total = job.graph.num_vertices if arrived is None else job.count_rows(arrived)
        if not total:
            return
        moves = [step for step in steps_in(plan, past_moves=False) if isinstance(step, steps.Move)]
        dtypes = [self._row_type(move, thinning) for move in moves]

        def outcome(indexes: np.ndarray, batches: Any, *shares: Any) -> Outcome:
            edges = dict(zip(self._graphs, shares, strict=False))
            allowed = dict(zip(self.query.allowed, shares[len(edges) :], strict=True))
            join = LocalJoin(job, int(indexes[0]), edges, allowed, self._sketch, thinning, self._size)
            for matches in _at_vertex(vertex, indexes, batches, self._size):
                yield from join.follow(plan, matches)
                countdown.add(matches.count)

        def send(*shares: Any) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
            for move, matches in outcome(*shares):
                number = moves.index(move)
                dtype = dtypes[number]
                thinning.note(move, matches, dtype.itemsize)
                yield number, matches[index_of(move.vertex)], matches.records(dtype, list(dtype.names))

        inputs = [
            job.indexes,
            arrived or (lambda _: None),
            *self._graphs.values(),
            *self.query.allowed.values(),
        ]
        with kg.countdown(job, "a step of the search", total, _ADVICE) as countdown:
            if not moves:
                finish(outcome, *inputs)
                return
            shuffles = job.shuffles(dtypes, send, *inputs)
        for move, moved in zip(moves, shuffles, strict=True):
            self._run(move.vertex, move.plan, moved, thinning, finish)

    def _row_type(self, move: steps.Move, thinning: Thinning) -> np.dtype[Any]:
        """Return the record in which matches move. It has the columns that are still needed, widest first."""
        destination = index_of(move.vertex)  # which they know by where they arrive
        names = sorted(steps.columns_needed(move.plan) - {destination}) or [destination]
        fields = {name: self._dtypes[name] for name in names} | thinning.columns
        return np.dtype(sorted(fields.items(), key=lambda field: -np.dtype(field[1]).alignment))

    def _column_types(self) -> dict[str, np.dtype[Any]]:
        """Return the type of each column that a step adds. Those of no attribute are indexes and degrees."""
        names = sorted({index_of(self.root)}.union(*map(steps.columns_added, self.steps)))
        columns = self.query.columns
        return {
            name: columns[name].attribute.dtype if name in columns else np.dtype(np.int32) for name in names
        }

    def _neighbor_lists(self) -> dict[bool, kg.Graph]:
        """Return the edges by whether they are incoming. Those have to be sorted, so only if they are read."""
        graphs = {False: self.job.graph}
        is_read = False
        attributes: set[str] = set()
        for step in self.steps:
            if isinstance(step, steps.Read):
                is_read |= any(each.incoming for each in step.lists)
            elif (
                isinstance(step, steps.Propose | steps.Intersect | steps.Exclude) and step.neighbors.incoming
            ):
                is_read = True
                if not isinstance(step, steps.Exclude):
                    attributes.update(step.attributes.values())
        if is_read:
            graphs[True] = kg.in_edges(self.job, attributes)
        return graphs

    def _sketch_of_probed(self) -> np.ndarray:
        probes = [probe for step in self.steps if isinstance(step, steps.Propose) for probe in step.probes]
        lists = {}
        for incoming, graph in self._graphs.items():
            if least := [probe.least_degree for probe in probes if probe.neighbors.incoming == incoming]:
                lists[incoming] = graph, min(least)
        return build_sketch(self.job, lists)


def _at_vertex(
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
