"""Hands a run's aggregators to the small-frontier loop, and takes them back."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import Callback, address
from kvgraph.engine.aggregators import Aggregate
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.state import AGGREGATOR

_TOTAL, _START, _BLANK = range(3)


class AggregatorTable:
    """A row for each aggregator, by which compiled code does what `Aggregate.advance` does."""

    def __init__(self, runner: CompiledRunner, state: Any) -> None:
        self._run, self._folds, self._carries = runner.run, runner.aggregators, runner.carries
        self._table = np.zeros(len(runner.run.aggregates), AGGREGATOR)
        self._values: dict[str, np.ndarray] = {}
        self._callbacks: dict[str, Callback] = {}
        state["aggregators"], state["aggregator_count"] = address(self._table), len(self._table)
        for row, (name, aggregate) in zip(self._table, runner.run.aggregates.items(), strict=True):
            values = self._values[name] = np.zeros(3, aggregate.kind.dtype)
            row["total"], row["start"], row["blank"] = (address(values[n:]) for n in (_TOTAL, _START, _BLANK))
            row["register"], row["size"] = runner.types.aggregator(name), aggregate.kind.dtype.itemsize
            row["carry_count"], row["persistent"] = aggregate.combiner.carry_bytes // 8, aggregate.persistent
            values[_BLANK] = aggregate.blank
            for value in aggregate.start():
                values[_START], row["has_start"] = value, 1
            if aggregate.combiner.code:  # the ordinary loop merges partitions' folds in Python too
                self._callbacks[name] = Callback(partial(_merge_fold, aggregate, values, self._folds[name]))
            row["merge"] = (self._callbacks.get(name) or aggregate.combiner.merge_at).address

    def load(self) -> None:
        for row, (name, aggregate) in zip(self._table, self._run.aggregates.items(), strict=True):
            row["has_previous"], row["has_total"] = len(aggregate.held), 0
            for value in aggregate.held if aggregate.persistent else aggregate.start():
                self._values[name][_TOTAL], row["has_total"] = value, 1

    def save(self) -> None:
        for row, (name, aggregate) in zip(self._table, self._run.aggregates.items(), strict=True):
            aggregate.held = (
                [aggregate.checked(self._folds[name][reg.PREVIOUS])] if row["has_previous"] else []
            )

    def check(self) -> None:
        """Raise if a merge has failed, or a sum does not fit."""
        for name, aggregate in self._run.aggregates.items():
            with self._run.blaming(aggregate.combiner.spec, f"the aggregator {name!r}"):
                if name in self._callbacks:
                    self._callbacks[name].reraise()
                aggregate.check(self._carries[name])


def _merge_fold(aggregate: Aggregate, values: np.ndarray, folds: np.ndarray, *_: int) -> None:
    values[_TOTAL] = aggregate.combiner.merge(*map(aggregate.checked, (values[_TOTAL], folds[reg.FOLD])))
