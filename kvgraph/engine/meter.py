"""Measures supersteps, for the rows of a run's statistics."""

from __future__ import annotations

from dataclasses import asdict, replace
from time import perf_counter
from typing import Any

import numpy as np

from kvgraph.engine.run import Run
from kvgraph.graph.stats import add_row, row_length
from kvgraph.storage.process import BUFFER_POOL

_NO_TIME = dict.fromkeys(
    ("deliver_seconds", "compute_seconds", "barrier_seconds", "checkpoint_seconds", "seconds"), 0.0
)


class Meter:
    """One turn of the loop: the wall time of each phase, and this worker's traffic."""

    def __init__(self, run: Run) -> None:
        self._run, self._last, self._has_row = run, perf_counter(), False
        self._restart()

    def traffic(self) -> dict[str, Any]:
        graph = BUFFER_POOL.traffic.since(self._graph)
        messages = asdict(self._run.ctx.budget.traffic.since(self._messages))
        return {**messages, "graph_spilled_bytes": graph.spilled_bytes, "graph_read_bytes": graph.read_bytes}

    def lap(self, phase: str) -> None:
        """End a phase. Its time goes to the row that is to come, or else to the one just added."""
        now, times = perf_counter(), self._run.steps[-1] if self._has_row else self._times
        for name in (f"{phase}_seconds", "seconds"):
            times[name] = times.get(name, 0.0) + now - self._last
        self._last = now

    def add_row(self, row: dict[str, Any]) -> None:
        add_row(self._run.steps, row | self._times)
        self._has_row = True

    def add_rows(self, counts: np.ndarray) -> None:
        """Add the supersteps just done, given their active vertices and messages. They share the time."""
        now, first = perf_counter(), self._run.superstep - len(counts)
        each, self._last = (now - self._last) / len(counts), now
        starts = [0]
        while (start := starts[-1]) < len(counts):
            length = row_length(first + start)
            starts.append(min(start + length - (first + start) % length, len(counts)))
        measured = self.traffic()
        nothing = {name: type(amount)() for name, amount in measured.items()}
        for start, stop, (active, messages) in zip(
            starts, starts[1:], np.add.reduceat(counts, starts[:-1]).tolist(), strict=False
        ):
            row = {
                "superstep": first + start,
                "supersteps": stop - start,
                "active": active,
                "messages": messages,
            }
            seconds = dict.fromkeys(("compute_seconds", "seconds"), each * (stop - start))
            add_row(self._run.steps, row | (nothing if start else measured) | _NO_TIME | seconds)
        self._has_row = True
        self._restart()

    def _restart(self) -> None:
        self._messages, self._graph = replace(self._run.ctx.budget.traffic), replace(BUFFER_POOL.traffic)
        self._times = dict(_NO_TIME)
