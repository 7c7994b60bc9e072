"""`run`, and the Session behind it, in which an algorithm can run several programs as one job."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import ExitStack
from time import perf_counter
from typing import Any, Self, Unpack

from kvgraph.engine.checkpoint import Checkpoints, locked_folder, remove_checkpoints
from kvgraph.engine.loop import run_supersteps
from kvgraph.engine.mutations.compaction import finished_graph
from kvgraph.engine.program import Program
from kvgraph.engine.run import Run
from kvgraph.errors import ConvergenceWarning, InputError, warn_caller
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.graph.stats import Stats
from kvgraph.options import RunOptions
from kvgraph.runtime.dispatch import clustered


@clustered
def run(
    graph: Graph,
    program: Program,
    *,
    params: Mapping[str, Any] | None = None,
    initial: Any = None,
    seed: int = 0,
    **options: Unpack[RunOptions],
) -> Result:
    """Run a program until every vertex has halted and no message is left, or the master halts it.

    `params` gives the function's further arguments. Values start as zeros (None for objects), or from
    `initial`: a constant, an array by index, a vertex attribute's name, an earlier result, or for records
    a dict of those by field. `seed` keys `v.random()`. There is no cap on supersteps but `max_supersteps`.
    """
    with Job(graph, **options) as job:
        return job.result(job.run(graph.contents, program, params, initial, seed, last=True))


class Job:
    """One call's job, checkpoint folder, cap on supersteps and statistics.

    Each `run` is a stage. A finished stage leaves a checkpoint of its end, so a job that is started again
    passes quickly through the stages it had done. They all go when the session ends well.
    """

    def __init__(self, graph: Graph, **options: Unpack[RunOptions]) -> None:
        if not isinstance(graph, Graph):
            raise InputError(f"expected a Graph, not {type(graph).__name__}: make one with kg.read")
        self.graph, self.ctx = graph, graph.context(**options)
        _check_kept(graph, self.ctx.options.keep, inherited=not options.get("keep"))
        self.converged = True
        #: The aggregators' values after the latest stage.
        self.aggregated: dict[str, Any] = {}
        #: The graph that the latest stage's values are of, if its program can change the graph.
        self.changed: Graph | None = None
        self._steps: list[dict[str, Any]] = []
        self._stages, self._started = 0, perf_counter()
        self._cleanup = ExitStack()

    def run(
        self,
        graph: Contents,
        program: Program,
        params: Mapping[str, Any] | None = None,
        initial: Any = None,
        seed: int = 0,
        last: bool = False,
    ) -> VertexColumn:
        """Run one stage, and return its values. `last` says that no other follows."""
        options = self.ctx.options
        run = Run(self.ctx, graph, program, params or {}, initial, seed)
        checkpoints = Checkpoints(options.checkpoint, self._stages, run) if options.checkpoint else None
        if not (self.ctx.comm.adopt(run) or (checkpoints and checkpoints.resume())):
            run.start()
        cap = None if options.max_supersteps is None else options.max_supersteps - len(self._steps)
        run_supersteps(run, cap, checkpoints)
        if checkpoints and not (last and run.finished):
            checkpoints.save()
        run.close()
        left, values = finished_graph(run)
        self.changed = Graph(left, self.graph.options) if run.logs else None
        self._stages += 1
        for number, step in enumerate(run.steps, len(self._steps)):
            step["superstep"] = number
        self._steps += run.steps
        self.converged &= run.finished
        self.aggregated = {name: aggregate.value for name, aggregate in run.aggregates.items()}
        return values

    def result(
        self, values: VertexColumn, extras: Mapping[str, VertexColumn] = {}, null_value: int | None = None
    ) -> Result:
        """The result for the session's graph, or for what the last stage made of it, with these columns.

        NumPy shows a null among the values as `null_value` if there is one, and otherwise masks it.
        """
        stats = Stats.of(self._steps, self.converged, perf_counter() - self._started, self.graph.load_stats)
        if not self.converged:
            message = f"stopped at the cap of {len(self._steps):,} supersteps before converging"
            warn_caller(f"{message}: raise max_supersteps (--max-supersteps)", ConvergenceWarning)
        graph = (self.changed or self.graph).contents
        columns, keep = {"value": values, **extras}, self.ctx.options.keep
        return Result(graph, columns, stats, self.aggregated, self.changed, keep, null_value)

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            cleanup.enter_context(self.ctx)
            if self.ctx.options.checkpoint:
                cleanup.enter_context(locked_folder(self.ctx.options.checkpoint, self.ctx.comm))
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, error: object, *_: object) -> None:
        with self._cleanup:
            folder = None if self.ctx.options.keep_checkpoints else self.ctx.options.checkpoint
            if folder and not error and self.converged and self._stages:
                self.ctx.comm.barrier()
                if self.ctx.comm.rank == 0:
                    remove_checkpoints(folder)


def _check_kept(graph: Graph, keep: tuple[str, ...], inherited: bool) -> None:
    """Refuse a name that is no vertex attribute, before the work whose result it would join."""
    if unknown := [name for name in keep if name not in graph.vertex_attributes]:
        known = graph.vertex_attributes or "none. They come from vertices= (--vertices) or kg.join"
        origin = ". The graph was read with that option; keep=[] overrides it" if inherited else ""
        raise InputError(
            f"keep= (--keep) names {unknown[0]!r}, which is no vertex attribute: there are {known}{origin}"
        )
