"""Hands a run's aggregators to the small-frontier loop, and takes them back."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.aggregators import Aggregate
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.state import AGGREGATOR

#: The items of an aggregator's values, to which the fields of AGGREGATOR with these names point.
_TOTAL, _START, _BLANK = range(3)


class AggregatorTable:
    """A row for each aggregator, by which compiled code does what `Aggregate.advance` does."""

    def __init__(self, runner: CompiledRunner, state: Any) -> None:
        self._run = runner.run
        self._arrays = runner.aggregators
        self._carries = runner.carries
        self._values: dict[str, np.ndarray] = {}
        self._callbacks: dict[str, Callback] = {}
        self._table = np.zeros(len(self._run.aggregates), AGGREGATOR)
        state["aggregators"] = address(self._table)
        state["aggregator_count"] = len(self._table)
        for row, aggregate in self._rows():
            row["register"] = runner.types.aggregator(aggregate.name)
            self._describe(row, aggregate)

    def _rows(self) -> Iterator[tuple[Any, Aggregate]]:
        return zip(self._table, self._run.aggregates.values(), strict=True)

    def _describe(self, row: Any, aggregate: Aggregate) -> None:
        name = aggregate.name
        values = self._values[name] = np.zeros(3, aggregate.kind.dtype)
        row["total"] = address(values[_TOTAL:])
        row["start"] = address(values[_START:])
        row["blank"] = address(values[_BLANK:])
        row["size"] = aggregate.kind.dtype.itemsize
        row["carry_count"] = aggregate.combiner.carry_bytes // 8
        row["persistent"] = aggregate.persistent
        values[_BLANK] = aggregate.blank
        start = aggregate.start()
        if start:
            values[_START] = start[0]
            row["has_start"] = 1
        if aggregate.combiner.code:  # the ordinary loop calls a user's merge of subtotals in Python too
            self._callbacks[name] = Callback(partial(_merge_subtotal, aggregate, values, self._arrays[name]))
            row["merge"] = self._callbacks[name].address
        else:
            row["merge"] = aggregate.combiner.merge_at.address

    def load(self) -> None:
        """Start the totals from the run's aggregators."""
        for row, aggregate in self._rows():
            start = aggregate.held if aggregate.persistent else aggregate.start()
            row["has_previous"] = bool(aggregate.held)
            row["has_total"] = bool(start)
            if start:
                self._values[aggregate.name][_TOTAL] = start[0]

    def save(self) -> None:
        """Give the run's aggregators the values after the last whole superstep."""
        for row, aggregate in self._rows():
            if row["has_previous"]:
                aggregate.held = [aggregate.checked(self._arrays[aggregate.name][reg.PREVIOUS])]
            else:
                aggregate.held = []

    def check(self) -> None:
        """Raise if a merge has failed, or a sum does not fit."""
        for name, aggregate in self._run.aggregates.items():
            with self._run.blaming(aggregate.combiner.spec, f"the aggregator {name!r}"):
                if name in self._callbacks:
                    self._callbacks[name].reraise()
                aggregate.check(self._carries[name])


def _merge_subtotal(aggregate: Aggregate, values: np.ndarray, array: np.ndarray, *_: int) -> None:
    total = aggregate.checked(values[_TOTAL])
    subtotal = aggregate.checked(array[reg.SUBTOTAL])
    values[_TOTAL] = aggregate.combiner.merge(total, subtotal)
