"""Logs a stage: how its program runs, which plans its supersteps follow, and what it came to."""

from __future__ import annotations

from collections import Counter

from kvgraph.clock import Stopwatch
from kvgraph.engine.delivery.plan import IDLE, Plan
from kvgraph.engine.program import Program
from kvgraph.engine.run import Run
from kvgraph.log import counted, log, spill

#: The changes of plan that get a line each. A plan can change with every superstep.
_MOST_CHANGES = 8


class StageLog:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._name = run.program.name.strip("_")
        self._watch = Stopwatch()
        #: The plan in words, and the superstep from which the run has followed it.
        self._plan = str(IDLE)
        self._since = run.superstep
        self._changes = 0
        #: The supersteps under each earlier plan.
        self._supersteps = Counter[str]()
        #: What a resumed stage had done already.
        self._earlier = self._totals()
        line = f"{self._name}: {_how_it_runs(run.program)}, on {run.num_vertices:,} vertices"
        if run.superstep:
            line += f", from superstep {run.superstep:,}"
        log(line)

    def take(self, plan: Plan) -> None:
        """Note that the supersteps from this one on follow a plan."""
        if str(plan) == self._plan:
            return
        self._count_supersteps()
        self._plan = str(plan)
        self._changes += 1
        if self._changes > _MOST_CHANGES:
            return
        line = f"{self._name}: from superstep {self._since:,}, {plan}"
        if self._changes == _MOST_CHANGES:
            line += "; further changes are only counted"
        log(line)

    def end(self) -> None:
        self._count_supersteps()
        line = f"{self._name}: {counted(self._supersteps.total(), 'superstep')} in {self._watch.read()}"
        if self._changes:
            plans = ", ".join(f"{count:,} {plan}" for plan, count in self._supersteps.items() if count)
            line += f" ({plans})"
        done = self._totals() - self._earlier
        spilled = spill(done["spilled_bytes"], done["graph_spilled_bytes"])
        log(f"{line}, {counted(done['messages'], 'message')}, {spilled}")

    def _totals(self) -> Counter[str]:
        names = "messages", "spilled_bytes", "graph_spilled_bytes"
        return Counter({name: sum(step.get(name, 0) for step in self._run.steps) for name in names})

    def _count_supersteps(self) -> None:
        self._supersteps[self._plan] += self._run.superstep - self._since
        self._since = self._run.superstep


def _how_it_runs(program: Program) -> str:
    if program.per_partition:
        return "by partition"
    return "compiled" if program.compiled else "interpreted"
