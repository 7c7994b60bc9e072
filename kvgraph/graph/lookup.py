"""Turns indexes into what vertex columns hold for them, without random access to the columns.

Each question is a message to the vertex, and says where its answer goes: a line on a *sheet*. A sheet is a
partition of the answers' stores.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.layout import Layout
from kvgraph.graph.rows import RowCodec
from kvgraph.stores.bins import Bins
from kvgraph.stores.job import Job

_SHEET_BITS = 16
_SHEET = 1 << _SHEET_BITS


class Lookup:
    """Asks for many arrays of indexes at once; `take` then answers them one by one, in any order.

    `requests_of(item)` yields each array with a number of the caller's. A negative index gives a null.
    """

    def __init__(
        self,
        job: Job,
        layout: Layout,
        columns: dict[str, VertexColumn],
        items: Sequence[int],
        requests_of: Callable[[int], Iterable[tuple[int, np.ndarray]]],
    ) -> None:
        team, allowance = job.team, job.options.workspace // 2
        self._codecs = codecs = {name: RowCodec(column.arrow_type) for name, column in columns.items()}
        #: Each request's sheets, with their numbers of lines.
        self._sheets: dict[int, list[tuple[int, int]]] = {}
        to_holders, questions = job.exchange("int64", layout.owner)
        answers = {name: job.exchange(c.kind, lambda sheet: sheet % team.size) for name, c in codecs.items()}
        self._answers = {name: store for name, (_, store) in answers.items()}
        numbers = itertools.count(team.rank, team.size)

        def ask(lane: int, first: int, stretch: Iterator[int]) -> None:
            bins = Bins(to_holders, questions.kind, layout.partitions, allowance)
            for request, indexes in (found for item in stretch for found in requests_of(item)):
                self._sheets[request] = []
                for start in range(0, len(indexes), _SHEET):
                    sheet, part = next(numbers), indexes[start : start + _SHEET]
                    self._sheets[request].append((sheet, len(part)))
                    lines = np.flatnonzero(part >= 0)
                    bins.send(part[lines].astype(np.int32), layout.bits, lines + (sheet << _SHEET_BITS))
            bins.flush()

        def answer(lane: int, first: int, stretch: Iterator[int]) -> None:
            bins = {
                name: Bins(answers[name][0], c.kind, sheets, allowance // len(codecs))
                for name, c in codecs.items()
            }
            for partition in stretch:
                rows = {name: codec.encode(columns[name].arrow(partition)) for name, codec in codecs.items()}
                for local, lines in questions.scan(partition):
                    for name, each in bins.items():
                        each.send(lines, _SHEET_BITS, rows[name], local.astype(np.int64))
                questions.clear(partition)
            for each in bins.values():
                each.flush()

        job.lanes.run(items, ask)
        sheets = max(team.gather(next(numbers)))
        job.lanes.run(questions.partitions(), answer)
        team.gather(None)
        questions.close()

    def take(self, request: int) -> Any:
        """The Arrow table for a request. It can be taken once."""
        sheets, found = self._sheets.pop(request), {}
        for name, codec in self._codecs.items():
            store, chunks = self._answers[name], []
            for sheet, lines in sheets:
                chunks.append(codec.decode(codec.arrange(store.scan(sheet), lines)[0]))
                store.clear(sheet)
            found[name] = pa.chunked_array(chunks, codec.arrow_type)
        return pa.table(found)

    def close(self) -> None:
        """Free the answers' stores before the job ends."""
        for store in self._answers.values():
            store.close()


def look_up(job: Job, layout: Layout, column: VertexColumn, indexes: VertexColumn) -> VertexColumn:
    """For every vertex, what `column` holds for the vertex that `indexes` names: a label's id, say."""
    mine = sorted(indexes.blocks)
    lookup = Lookup(job, layout, {"": column}, mine, lambda partition: [(partition, indexes.get(partition))])
    found = VertexColumn(column.arrow_type, {})
    job.lanes.each(mine, lambda partition: found.put(job.shelf, partition, lookup.take(partition).column(0)))
    lookup.close()
    return found
