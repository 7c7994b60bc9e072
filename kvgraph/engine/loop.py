"""The superstep loop.

All vertices start awake. A superstep computes each vertex that is awake or has messages, and it stays
awake unless it votes to halt. What is sent in one superstep is read in the next. At the barrier between
them the aggregators fold, the graph changes as asked, the master runs, and a checkpoint may be taken. When no
vertex is awake and no message is on its way, those that sleep until the least priority wake. The run has
converged when there are none of those either, or when the master halts it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from types import MappingProxyType
from typing import Any

from kvgraph.engine.checkpoint.folder import Checkpoints
from kvgraph.engine.delivery.broadcast import deliver
from kvgraph.engine.delivery.channels import DIRECT, ROUTED, SuperstepCounts
from kvgraph.engine.delivery.waves import Waves
from kvgraph.engine.meter import Meter
from kvgraph.engine.mutations.barrier import apply_requests
from kvgraph.engine.run import Run
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.runner import FrontierRunner, capacity_for
from kvgraph.engine.runners.interpreted import InterpretedRunner
from kvgraph.engine.runners.part import PartRunner
from kvgraph.engine.runners.runner import Runner
from kvgraph.engine.stage_log import StageLog
from kvgraph.progress import progress
from kvgraph.runtime.threads import WorkerThreads

#: The small-frontier loop has to be compiled once. So it waits for so many small supersteps in a row, or for
#: many more if they are small only because the graph is; but not at all from so many partitions on.
_PATIENCE, _PATIENCE_ON_SMALL_GRAPHS, _MANY_PARTITIONS = 4, 256, 24


def run_supersteps(run: Run, cap: int | None, checkpoints: Checkpoints | None) -> None:
    """Go on until the run has converged, or has done `cap` supersteps."""
    loop, every = _Loop(run), run.ctx.options.checkpoint_every
    with progress(run.ctx.options, run.program.name.strip("_"), cap) as update:

        def report() -> None:
            update(run.superstep, f"superstep {run.superstep:,}: {run.counts.active:,} active")

        while not run.finished and (cap is None or run.superstep < cap):
            first, meter = run.superstep, Meter(run)
            if loop.is_frontier_small():
                due = (first // every + 1) * every if checkpoints else sys.maxsize
                loop.small_supersteps(min(due, sys.maxsize if cap is None else cap), meter, report)
            if run.superstep == first:
                loop.superstep(meter)
            else:
                meter.lap("compute")  # leaving the small-frontier loop
            if checkpoints and not run.finished and run.superstep % every == 0:
                checkpoints.save()
                meter.lap("checkpoint")
            report()
            run.ctx.comm.regroup(run)
    loop.log.end()


class _Loop:
    """The two ways to go on: a superstep on all threads and workers, or many small ones in one call."""

    def __init__(self, run: Run) -> None:
        self._run, self._types, self.log = run, list[str](), StageLog(run)
        self._runners: dict[int, Runner] = {}
        self._frontier: FrontierRunner | None = None
        #: The small supersteps in a row so far, and a factor that grows while entering does not pay.
        self._streak, self._backoff = 0, 1
        if run.program.per_partition:  # NumPy code makes a copy or two of what it reads
            run.ctx.limit_threads(3 * PartRunner.partition_bytes(run))

    def superstep(self, meter: Meter) -> None:
        run = self._run
        broadcasts = any(run.counts.broadcasts)
        waves = deliver(run)
        self.log.delivered(broadcasts, waves)
        meter.lap("deliver")
        if self._types != (types := run.attribute_types()):  # a new vertex has brought the first null
            self._types, self._runners = types, {}
        _compute(run, self._runners, waves)
        del waves
        meter.lap("compute")
        _barrier(run, self._runners, meter)
        meter.lap("barrier")

    def is_frontier_small(self) -> bool:
        """Is it time for `small_supersteps`? Ask once before each turn."""
        run = self._run
        work = run.counts.awake + run.counts.messages
        is_small = 2 * work <= capacity_for(run) and run.ctx.options.message_limit > 0
        self._streak = self._streak + 1 if is_small else 0
        patience = _PATIENCE if 16 * work < run.num_vertices else _PATIENCE_ON_SMALL_GRAPHS
        patience *= run.graph.partitioning.partitions < _MANY_PARTITIONS
        return self._streak >= (patience + 1) * self._backoff

    def small_supersteps(self, stop: int, meter: Meter, report: Callable[[], None]) -> None:
        """Go on, to superstep `stop` at most, for as long as the frontier stays small."""
        run, first = self._run, self._run.superstep
        run.attribute_types()
        if run.uses_in_edges:
            run.graph.in_edges(run.ctx)
        frontier = self._frontier = self._frontier or FrontierRunner(run)
        frontier.enter()
        self.log.take("in the small-frontier loop")
        while frontier.is_entered:
            done = frontier.run_supersteps(1 if run.program.master else stop - run.superstep)
            if len(done):
                meter.add_rows(done)
                run.superstep -= 1
                _end_superstep(run)
                report()
            run.ctx.comm.barrier()  # a cluster's one worker may be about to get company
            is_due = run.superstep == stop or run.ctx.comm.stop_agreed
            if frontier.is_entered and (run.finished or run.state.awake or is_due):
                frontier.leave()
        if run.superstep - first >= _PATIENCE:
            self._backoff = 1
        elif run.superstep < stop:
            self._streak, self._backoff = 0, 2 * self._backoff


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
    threads.run(sorted(waves.waves if waves else due), work, run.graph.partitioning.group)


def _barrier(run: Run, runners: dict[int, Runner], meter: Meter) -> None:
    reports = [runner.report() for runner in runners.values()]
    reports.append((SuperstepCounts(awake=sum(run.state.awake.values())), {}))
    everyones, measured = zip(*run.ctx.comm.all_gather((reports, meter.traffic())), strict=True)
    run.channels.swap()
    run.counts = sum((counts for reports in everyones for counts, _ in reports), SuperstepCounts())
    partials = sorted(item for reports in everyones for _, found in reports for item in found.items())
    for name, aggregate in run.aggregates.items():
        with run.blaming(aggregate.combiner.spec, f"the aggregator {name!r}"):
            aggregate.advance(folds[name] for _, folds in partials if name in folds)
    row = {
        "superstep": run.superstep,
        "supersteps": 1,
        "active": run.counts.active,
        "messages": run.counts.messages,
    }
    if run.logs:
        row |= apply_requests(run, run.logs)
        measured = tuple(run.ctx.comm.all_gather(meter.traffic()))
    meter.add_row(row | {name: sum(each[name] for each in measured) for name in measured[0]})
    _end_superstep(run)


def _end_superstep(run: Run) -> None:
    run.wake_sleepers()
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
        #: The priority that the run has reached.
        self.priority = run.priority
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
