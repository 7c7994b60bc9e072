"""The superstep loop.

All vertices start awake. A superstep computes each vertex that is awake or has messages, and it stays
awake unless it votes to halt. What is sent in one superstep is read in the next. At the barrier between
them the aggregators fold, the graph changes as asked, the master runs, and a checkpoint may be taken. The
run has converged when no vertex is awake and no message is on its way, or when the master halts it.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from time import perf_counter
from types import MappingProxyType
from typing import Any

from kvgraph.engine.broadcast import deliver
from kvgraph.engine.channels import DIRECT, ROUTED, SuperstepCounts
from kvgraph.engine.checkpoint import Checkpoints
from kvgraph.engine.compiled import CompiledRunner
from kvgraph.engine.interpreted import InterpretedRunner
from kvgraph.engine.mutations.barrier import apply_requests
from kvgraph.engine.part import PartRunner
from kvgraph.engine.run import Run
from kvgraph.engine.runner import Runner
from kvgraph.engine.waves import Waves
from kvgraph.progress import progress
from kvgraph.runtime.threads import WorkerThreads
from kvgraph.storage.process import BUFFER_POOL


def run_supersteps(run: Run, cap: int | None, checkpoints: Checkpoints | None) -> None:
    """Go on until the run has converged, or has done `cap` supersteps."""
    runners: dict[int, Runner] = {}
    if run.program.per_partition:  # NumPy code makes a copy or two of what it reads
        run.ctx.limit_threads(3 * PartRunner.partition_bytes(run))
    types: list[str] = []
    with progress(run.ctx.options, run.program.name.strip("_"), cap) as update:
        while not run.finished and (cap is None or run.superstep < cap):
            meter = _Meter(run)
            waves = deliver(run)
            meter.lap("deliver")
            if types != (types := run.attribute_types()):  # a new vertex has brought the first null
                runners.clear()
            _compute(run, runners, waves)
            del waves
            meter.lap("compute")
            _barrier(run, runners, meter.read)
            meter.lap("barrier")
            if checkpoints and not run.finished and run.superstep % run.ctx.options.checkpoint_every == 0:
                checkpoints.save()
            meter.lap("checkpoint")
            update(run.superstep, f"superstep {run.superstep:,}: {run.counts.active:,} active")
            run.ctx.comm.regroup(run)


def _compute(run: Run, runners: dict[int, Runner], waves: Waves | None) -> None:
    program = run.program
    if run.uses_in_edges:
        run.graph.in_edges(run.ctx)
    kind = PartRunner if program.per_partition else CompiledRunner if program.compiled else InterpretedRunner

    due = run.state.awake.keys() | run.channels.waiting(DIRECT, ROUTED)

    def work(thread: int, first: int, assigned: Iterator[int]) -> None:
        if thread not in runners:
            runners[thread] = kind(run, thread)
        runners[thread].compute_range(first, waves.partitions(assigned, due) if waves else assigned)

    # Threads would only take turns at the interpreter, and a debugger wants the main one.
    threads = WorkerThreads(0) if kind is InterpretedRunner else run.ctx.threads
    threads.run(waves.firsts if waves else sorted(due), work, run.graph.partitioning.group)


def _barrier(run: Run, runners: dict[int, Runner], measure: Callable[[], dict[str, Any]]) -> None:
    reports = [runner.report() for runner in runners.values()]
    reports.append((SuperstepCounts(awake=sum(run.state.awake.values())), {}))
    everyones, measured = zip(*run.ctx.comm.all_gather((reports, measure())), strict=True)
    run.channels.swap()
    run.counts = sum((counts for reports in everyones for counts, _ in reports), SuperstepCounts())
    partials = sorted(item for reports in everyones for _, found in reports for item in found.items())
    for name, aggregate in run.aggregates.items():
        with run.blaming(aggregate.combiner.spec, f"the aggregator {name!r}"):
            aggregate.advance(folds[name] for _, folds in partials if name in folds)
    row = {"superstep": run.superstep, "active": run.counts.active, "messages": run.counts.messages}
    if run.logs:
        row |= apply_requests(run, run.logs)
        measured = tuple(run.ctx.comm.all_gather(measure()))
    run.steps.append(row | {name: sum(each[name] for each in measured) for name in measured[0]})
    if run.program.master:
        with run.blaming(run.program.master, "the master"):
            run.program.master(Master(run))
    run.superstep += 1


class Master:
    """The master runs after every superstep, the last one too, so it can start another phase."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The superstep that has just ended.
        self.superstep = run.superstep
        self.num_vertices = run.num_vertices
        #: How many vertices have not voted to halt, and how many messages are on their way.
        self.awake, self.messages = run.counts.awake, run.counts.messages
        #: The master's own notes. They last from one superstep to the next, and through a checkpoint.
        self.state = run.master_state

    @property
    def params(self) -> MappingProxyType[str, Any]:
        """The program's parameters."""
        return MappingProxyType(self._run.params)

    def aggregated(self, name: str) -> Any:
        """Return an aggregator's value."""
        return self._run.aggregates[name].value

    def set_aggregated(self, name: str, value: Any) -> None:
        """Replace the value that vertices will read, and that a persistent aggregator goes on from."""
        aggregate = self._run.aggregates[name]
        aggregate.held = [aggregate.checked(value)]

    def broadcast(self, **params: Any) -> None:
        """Give the program's parameters new values, from the next superstep on."""
        self._run.params = self._run.program.bind(self._run.params | params)
        self._run.broadcast_params |= params.keys()

    def wake_all(self) -> None:
        """Make every vertex active in the next superstep."""
        self._run.state.wake_all()
        self._run.counts.awake = self.num_vertices

    def halt(self) -> None:
        """End the run. Messages on their way are dropped."""
        self._run.halted = True


class _Meter:
    """Measures one superstep: the wall time of each phase, and this worker's traffic."""

    def __init__(self, run: Run) -> None:
        self._run, self._row = run, len(run.steps)
        self._messages, self._graph = replace(run.ctx.budget.traffic), replace(BUFFER_POOL.traffic)
        self._started = self._last = perf_counter()
        self._laps: dict[str, float] = {}

    def read(self) -> dict[str, Any]:
        graph = BUFFER_POOL.traffic.since(self._graph)
        messages = asdict(self._run.ctx.budget.traffic.since(self._messages))
        return {**messages, "graph_spilled_bytes": graph.spilled_bytes, "graph_read_bytes": graph.read_bytes}

    def lap(self, phase: str) -> None:
        now = perf_counter()
        self._laps[f"{phase}_seconds"], self._last = now - self._last, now
        if self._row < len(self._run.steps):
            self._run.steps[self._row].update(self._laps, seconds=now - self._started)
