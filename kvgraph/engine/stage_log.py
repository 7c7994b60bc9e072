"""Logs a stage: how its program runs, which route its supersteps take, and what it came to."""

from __future__ import annotations

import operator
from collections import Counter

from kvgraph.clock import Stopwatch
from kvgraph.engine.delivery.waves import FoldingWaves, Waves
from kvgraph.engine.run import Run
from kvgraph.log import counted, log, spill

_NO_BROADCASTS = "without broadcasts"
#: A route can change with every superstep.
_MOST_CHANGES = 8


class StageLog:
    def __init__(self, run: Run) -> None:
        self._run, self._name, self._watch = run, run.program.name.strip("_"), Stopwatch()
        self._route, self._changes, self._supersteps = _NO_BROADCASTS, 0, Counter[str]()
        self._first, self._earlier, program = run.superstep, self._totals(), run.program
        runner = (
            "by partition" if program.per_partition else "compiled" if program.compiled else "interpreted"
        )
        resumed = f", from superstep {self._first:,}" * bool(self._first)
        log(f"{self._name}: {runner}, on {run.num_vertices:,} vertices{resumed}")

    def delivered(self, broadcasts: bool, waves: Waves | None) -> None:
        """`take` the route by which any broadcasts have just gone."""
        if not broadcasts:
            self.take(_NO_BROADCASTS)
        elif waves:
            self.take(
                f"with broadcasts in waves of {'folds' if isinstance(waves, FoldingWaves) else 'copies'}"
            )
        else:
            self.take(
                "with routed broadcasts" if self._run.channels.routed else "with broadcasts along edges"
            )

    def take(self, route: str) -> None:
        """Note that the supersteps from this one on take a route."""
        if route == self._route:
            return
        self._count()
        self._route, self._changes = route, self._changes + 1
        if self._changes <= _MOST_CHANGES:
            more = "; further changes are only counted" * (self._changes == _MOST_CHANGES)
            log(f"{self._name}: from superstep {self._first:,}, {route}{more}")

    def end(self) -> None:
        self._count()
        messages, *spilled = map(operator.sub, self._totals(), self._earlier)
        routes = ", ".join(f"{count:,} {route}" for route, count in self._supersteps.items() if count)
        log(
            f"{self._name}: {counted(self._supersteps.total(), 'superstep')} in "
            f"{self._watch.read()}{f' ({routes})' * bool(self._changes)}, "
            f"{counted(messages, 'message')}, {spill(*spilled)}"
        )

    def _totals(self) -> list[int]:
        keys = "messages", "spilled_bytes", "graph_spilled_bytes"
        return [sum(step.get(key, 0) for step in self._run.steps) for key in keys]

    def _count(self) -> None:
        self._supersteps[self._route] += self._run.superstep - self._first
        self._first = self._run.superstep
