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

from kvgraph.engine.barrier import cross_barrier, end_superstep
from kvgraph.engine.checkpoint.folder import Checkpoints
from kvgraph.engine.delivery.base import Delivery
from kvgraph.engine.delivery.plan import FrontierLimits, Plan
from kvgraph.engine.delivery.planner import Planner
from kvgraph.engine.delivery.routes import deliver
from kvgraph.engine.meter import Meter
from kvgraph.engine.run import Run
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.runner import FrontierRunner
from kvgraph.engine.runners.interpreted import InterpretedRunner
from kvgraph.engine.runners.part import PartRunner
from kvgraph.engine.runners.runner import Runner
from kvgraph.engine.stage_log import StageLog
from kvgraph.progress import progress
from kvgraph.runtime.threads import WorkerThreads

#: A program by partition holds what it reads this many times over, since NumPy code makes a copy or two.
_NUMPY_COPIES = 3


def run_supersteps(run: Run, cap: int | None, checkpoints: Checkpoints | None) -> None:
    """Go on until the run has converged, or has done `cap` supersteps."""
    last_stop = sys.maxsize if cap is None else cap
    every = run.ctx.options.checkpoint_every
    with progress(run.ctx.options, run.program.name.strip("_"), cap) as update:

        def show_progress() -> None:
            update(run.superstep, f"superstep {run.superstep:,}: {run.counts.active:,} active")

        loop = _Loop(run, show_progress)
        while not run.finished and run.superstep < last_stop:
            stop = last_stop
            if checkpoints:
                next_checkpoint = (run.superstep // every + 1) * every
                stop = min(stop, next_checkpoint)
            meter = Meter(run)
            loop.advance(stop, meter)
            if checkpoints and not run.finished and run.superstep % every == 0:
                checkpoints.save()
                meter.lap("checkpoint")
            show_progress()
            run.ctx.comm.regroup(run)
    loop.log.end()


class _Loop:
    """The two ways to go on: a superstep on all threads and workers, or many small ones in one call."""

    def __init__(self, run: Run, show_progress: Callable[[], None]) -> None:
        self.log = StageLog(run)
        self._run = run
        self._show_progress = show_progress
        #: Each thread's runner, and the types of the attributes that they were made for.
        self._runners: dict[int, Runner] = {}
        self._attribute_types: list[str] = []
        self._frontier: FrontierRunner | None = None
        by_vertex = not run.program.per_partition
        if not by_vertex:
            run.ctx.limit_threads(_NUMPY_COPIES * PartRunner.partition_bytes(run))
        suits_frontier = by_vertex and run.program.compiled and not run.logs
        self._planner = Planner(run.mail(), by_vertex, suits_frontier)

    def advance(self, stop: int, meter: Meter) -> None:
        """Do at least one superstep, and none from number `stop` on."""
        run = self._run
        plan = self._planner.plan(run.mail())
        if plan.frontier:
            first = run.superstep
            self.log.take(plan)
            self._small_supersteps(plan.frontier, stop, meter)
            self._planner.left_frontier(run.superstep - first, was_stopped=run.superstep == stop)
            if run.superstep > first:
                meter.lap("compute")  # the time that leaving took
                return
            plan = self._planner.plan(run.mail(), may_enter=False)
        self._superstep(plan, meter)

    def _superstep(self, plan: Plan, meter: Meter) -> None:
        run = self._run
        self.log.take(plan)
        delivery = deliver(run.mail(), plan)
        meter.lap("deliver")
        self._compute(delivery)
        del delivery  # it may hold a broadcast for each vertex, and the barrier can use that memory
        meter.lap("compute")
        cross_barrier(run, [runner.report() for runner in self._runners.values()], meter)
        meter.lap("barrier")

    def _compute(self, delivery: Delivery) -> None:
        """Compute every partition that has a message or an awake vertex."""
        run = self._run
        self._prepare_graph()
        runner_class = _runner_class(run)

        def work(thread: int, first: int, tasks: Iterator[int]) -> None:
            if thread not in self._runners:
                self._runners[thread] = runner_class(run, thread)
            self._runners[thread].compute_range(delivery, first, tasks)

        threads = run.ctx.threads
        if runner_class is InterpretedRunner:
            # Threads would only take turns at the interpreter, and a debugger wants the main one.
            threads = WorkerThreads(0)
        threads.run(delivery.tasks(run.state.awake.keys()), work, run.graph.partitioning.group)

    def _small_supersteps(self, limits: FrontierLimits, stop: int, meter: Meter) -> None:
        """Go on in the small-frontier loop while it can, which may be for no superstep at all."""
        run = self._run
        self._prepare_graph()
        if self._frontier is None:
            self._frontier = FrontierRunner(run, limits)
        frontier = self._frontier
        frontier.enter()
        while frontier.is_entered:
            # The master is Python, so compiled code has to return to it after every superstep.
            done = frontier.run_supersteps(1 if run.program.master else stop - run.superstep)
            if len(done):
                meter.add_rows(done)
                run.superstep -= 1  # compiled code has counted the last one, which `end_superstep` counts
                end_superstep(run)
                self._show_progress()
            run.ctx.comm.barrier()  # a cluster's one worker may be about to get company
            is_stopped = run.finished or run.superstep == stop or run.ctx.comm.stop_agreed
            was_woken_in_python = bool(run.state.awake)
            if frontier.is_entered and (is_stopped or was_woken_in_python):
                frontier.leave()

    def _prepare_graph(self) -> None:
        """Make what the program will read of the graph. All workers do so together."""
        run = self._run
        types = run.attribute_types()
        if types != self._attribute_types:  # a new vertex has brought an attribute's first null
            self._attribute_types = types
            self._runners = {}
        if run.uses_in_edges:
            run.graph.in_edges(run.ctx)


def _runner_class(run: Run) -> type[Runner]:
    if run.program.per_partition:
        return PartRunner
    return CompiledRunner if run.program.compiled else InterpretedRunner
