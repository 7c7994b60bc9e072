"""Measures supersteps, for the rows of a run's statistics."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from kvgraph.clock import Stopwatch
from kvgraph.engine.run import Run
from kvgraph.graph.stats import PHASES, add_row, row_length
from kvgraph.storage.process import BUFFER_POOL

_NO_TIME = dict.fromkeys([*(f"{phase}_seconds" for phase in PHASES), "seconds"], 0.0)


class Meter:
    """One turn of the loop: the wall time of each phase, and this worker's traffic."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._watch = Stopwatch()
        self._has_row = False
        self._restart()

    def traffic(self) -> dict[str, Any]:
        graph = BUFFER_POOL.traffic.since(self._graph)
        messages = vars(self._run.ctx.budget.traffic.since(self._messages))
        return {**messages, "graph_spilled_bytes": graph.spilled_bytes, "graph_read_bytes": graph.read_bytes}

    def lap(self, phase: str) -> None:
        """End a phase. Its time goes to the row that is to come, or else to the one just added."""
        row = self._run.steps[-1] if self._has_row else self._times
        seconds, compile_seconds = self._watch.lap()
        added = {f"{phase}_seconds": seconds, "seconds": seconds, "compile_seconds": compile_seconds}
        for name, amount in added.items():
            row[name] = row.get(name, 0.0) + amount

    def add_row(self, row: dict[str, Any]) -> None:
        add_row(self._run.steps, row | self._times)
        self._has_row = True

    def add_rows(self, counts: np.ndarray) -> None:
        """Add the supersteps just done, given their active vertices and messages. They share the time."""
        first = self._run.superstep - len(counts)
        times = self._watch.lap()
        measured = self.traffic() | {"compile_seconds": times.compile_seconds}
        nothing = {name: type(amount)() for name, amount in measured.items()}
        bounds = _row_bounds(first, len(counts))
        sums = np.add.reduceat(counts, bounds[:-1]).tolist()
        for (start, stop), (active, messages) in zip(pairwise(bounds), sums, strict=True):
            row: dict[str, Any] = {
                "superstep": first + start,
                "supersteps": stop - start,
                "active": active,
                "messages": messages,
            }
            row |= _NO_TIME
            row |= measured if start == 0 else nothing  # the first row gets all the traffic
            row["seconds"] = row["compute_seconds"] = times.seconds / len(counts) * (stop - start)
            add_row(self._run.steps, row)
        self._has_row = True
        self._restart()

    def _restart(self) -> None:
        self._messages = replace(self._run.ctx.budget.traffic)
        self._graph = replace(BUFFER_POOL.traffic)
        self._times = dict(_NO_TIME)


def _row_bounds(first: int, count: int) -> list[int]:
    """Return where the statistics' rows start and end among `count` supersteps from number `first` on."""
    bounds = [0]
    while bounds[-1] < count:
        superstep = first + bounds[-1]
        length = row_length(superstep)
        left_in_row = length - superstep % length
        bounds.append(min(bounds[-1] + left_in_row, count))
    return bounds
