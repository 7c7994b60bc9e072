"""A user's function of many rows, as a condition on an algorithm's own rows."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from kvgraph.arrays.cutting import joined
from kvgraph.engine.dataflow import Dataflow
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, spans
from kvgraph.operators.expressions import Rows, as_mask, evaluate
from kvgraph.operators.triplets import filled_edges, refuse_filling
from kvgraph.toolkit.attributes import Attribute, EdgeAttribute, VertexAttribute


class RowCondition:
    """A function as `kg.subgraph` takes it, on rows that errors call `what`. It may read the `columns`."""

    def __init__(self, function: Callable[[Any], Any], what: str, columns: Mapping[str, Attribute]) -> None:
        self._function = function
        self._what = what
        self._columns = columns
        self._clocks = {name: column.clock for name, column in columns.items()}
        #: The names of the columns that it reads, which a call on no rows has shown.
        self.reads: list[str] = []
        self._evaluate(0, self._note)

    def mask(self, count: int, carried: Callable[[str], np.ndarray]) -> np.ndarray:
        """Return which of `count` rows meet it. `carried(name)` gives their items of a column."""

        def fetch(name: str) -> np.ndarray:
            self._require_noted(name)
            return carried(name)

        return self._evaluate(count, fetch)

    def of_vertices(self, steps: Dataflow) -> VertexColumn:
        """Return which vertices meet it. All that it reads must be attributes of one vertex."""
        read = {name: each for name in self.reads if isinstance(each := self._columns[name], VertexAttribute)}

        def of_span(partition: int, rows: slice) -> np.ndarray:
            def fetch(name: str) -> np.ndarray:
                self._require_noted(name)
                return read[name].in_partition(partition, rows)

            return self._evaluate(rows.stop - rows.start, fetch)

        def of_partition(partition: int, indexes: np.ndarray) -> np.ndarray:
            cut = spans((each.column for each in read.values()), partition, len(indexes))
            return joined([of_span(partition, rows) for rows in cut])

        return steps.map(bool, of_partition, lambda partition: partition, steps.indexes)

    def _evaluate(self, count: int, carried: Callable[[str], np.ndarray]) -> np.ndarray:
        def shown(name: str) -> np.ndarray:
            return self._columns[name].shown(carried(name))

        def filled(name: str, fill: Any) -> np.ndarray:
            if not isinstance(self._columns[name], EdgeAttribute):
                refuse_filling(name)
            return filled_edges(carried(name), self._clocks[name], fill)

        rows = Rows(self._what, self._columns, count, shown, self._clocks, filled)
        return as_mask(evaluate(self._function, rows), "a condition")

    def _note(self, name: str) -> np.ndarray:
        """Note that the function reads a column, and return none of its items."""
        if name not in self.reads:
            self.reads.append(name)
        column = self._columns[name]
        if isinstance(column, VertexAttribute):
            return column.in_partition(0, slice(0, 0))
        return np.empty(0, column.dtype)

    def _require_noted(self, name: str) -> None:
        if name not in self.reads:
            raise InputError(f"the function must always read the same columns, but read {name!r} only later")
