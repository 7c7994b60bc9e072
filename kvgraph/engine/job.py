"""`run`, and `Job`, in which an algorithm runs several programs with one budget and checkpoint folder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np

from kvgraph.arrays.arrow import packed, to_arrow
from kvgraph.clock import Stopwatch
from kvgraph.engine.checkpoint.folder import Checkpoints, locked_folder, remove_checkpoints
from kvgraph.engine.checkpoint.identity import Identity
from kvgraph.engine.dataflow import Dataflow, Input
from kvgraph.engine.emitting import EmittedRows, RowType
from kvgraph.engine.iteration import Round, as_program
from kvgraph.engine.loop import run_supersteps
from kvgraph.engine.mutations.compaction import finished_graph
from kvgraph.engine.program import Program
from kvgraph.engine.run import Run
from kvgraph.errors import ConvergenceWarning, InputError, KvgraphWarning, warn_caller
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, derived
from kvgraph.graph.graph import Graph
from kvgraph.graph.nulls import times_column
from kvgraph.graph.result import Result
from kvgraph.graph.stats import Stats, add_row, count_supersteps
from kvgraph.log import budget_split, log
from kvgraph.options import RunOptions, whole_number
from kvgraph.runtime.dispatch import clustered


@clustered(tables=["initial", "messages"])
def run(
    graph: Graph,
    program: Program,
    *,
    params: Mapping[str, Any] | None = None,
    initial: Any = None,
    default: Any = None,
    messages: Any = None,
    seed: int = 0,
    compile: bool | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Run a program until every vertex has halted and no message is left, or the master halts it.

    `params` gives the function's further arguments. Values start as zeros (None for objects), or from
    `initial`: a constant, an array by index, a dict by id, a vertex attribute's name, a result of any graph
    or its table or file, or for records a dict of those by field. `default` is for the vertices that it
    lacks. `seed` keys `v.random()`. `compile` overrides the program's own. There is no cap on supersteps but
    `max_supersteps`.

    `messages` is a `MessageStore` or its folder, a table or file of "id" and "message", or a dict by id. They
    are delivered in the first superstep, in order, and only their targets start awake.
    """
    if compile is not None and isinstance(program, Program):
        program = replace(program, compile=compile)
    with Job(graph, **options) as job:
        values = job.run(graph, program, params, initial, seed, last=True, default=default, messages=messages)
        return job.result(values)


class Job(Dataflow):
    """One call's budget, checkpoint folder, cap on supersteps and statistics. Use it in a `with`.

    Each `run` is a stage. A finished stage leaves a checkpoint of its end, so a job that is started again
    passes quickly through the stages it had done. The checkpoints are removed when the job has converged.

    Checkpoints know a job by its `name` and its programs' code. A `version` takes the place of the code, so
    that they outlive edits: raise it when a stage's values, messages or parameters change their meaning.
    """

    def __init__(
        self, graph: Graph, name: str | None = None, version: int | None = None, **options: Unpack[RunOptions]
    ) -> None:
        if version is not None and not name:
            raise InputError("a job with a version needs a name, by which its checkpoints are known")
        self._name = name
        self._version = None if version is None else whole_number(version, "version", least=1)
        super().__init__(graph, context_for(graph, options))
        _check_kept(graph, self.ctx.options.keep, inherited=not options.get("keep"))
        #: False once a stage has stopped at the cap on supersteps. Later stages then run none.
        self.converged = True
        #: The aggregators' values after the latest stage. The result gets whatever is here.
        self.aggregated: dict[str, Any] = {}
        #: The graph that the latest stage's values are of, if its program can change the graph.
        self.changed: Graph | None = None
        #: The rows of the latest stage that emits, or of `emit`: an input for steps, and the result's.
        self.emitted: Any = None
        #: The names of the vertex attributes that `keep=` asks for.
        self.kept = self.ctx.options.keep
        #: How many workers share the job: 1 without a cluster.
        self.workers = self.ctx.comm.size
        self._steps: list[dict[str, Any]] = []
        #: The stages that have run, and the name of the first one's program.
        self._stages = 0
        self._first_program = ""
        self._watch = Stopwatch()
        self._cleanup = ExitStack()

    @property
    def needs_supersteps(self) -> bool:
        """Whether the call has a cluster, checkpoints or a cap on supersteps, which only stages serve."""
        options = self.ctx.options
        return self.workers > 1 or bool(options.checkpoint) or options.max_supersteps is not None

    def run(
        self,
        graph: Graph | Contents,
        program: Program,
        params: Mapping[str, Any] | None = None,
        initial: Any = None,
        seed: int = 0,
        last: bool = False,
        attributes: Mapping[str, VertexColumn] = {},
        tuning: Mapping[str, Any] = {},
        awake: Any = None,
        default: Any = None,
        messages: Any = None,
    ) -> VertexColumn:
        """Run one stage as `kg.run` does, and return its values. `initial` may be a column too.

        `last` says that no stage follows, which saves the checkpoint of its end. `attributes` are columns
        for the program to read beside the graph's own. `tuning` has parameters that change no result: a
        checkpoint does not compare them, and a resumed stage keeps those that it began with. With `awake`,
        only those indexes start awake, and the stage costs nothing where it does not go.
        """
        options = self.ctx.options
        if not self._stages and budget_split(options) != budget_split(self.graph.options):
            log(budget_split(options))
        contents = graph.contents if isinstance(graph, Graph) else graph
        extended = contents
        if attributes:
            extended = replace(contents, attributes={**contents.attributes, **attributes})
        run = Run(self.ctx, extended, program, params or {}, initial, seed, awake, default, messages)
        checkpoints = self._checkpoints_of(run, contents)  # before the tuning, which they must not compare
        run.params = program.bind(run.params | dict(tuning))
        run.broadcast_params |= tuning.keys()
        _resume_or_start(run, checkpoints)
        cap = options.max_supersteps
        if cap is not None:
            cap -= count_supersteps(self._steps)
        run_supersteps(run, cap, checkpoints)
        if checkpoints and not (last and run.finished):
            checkpoints.save()
        run.close()
        return self._end_stage(run)

    def _checkpoints_of(self, run: Run, graph: Contents) -> Checkpoints | None:
        """Return the next stage's checkpoints, if the job has a folder for them."""
        folder = self.ctx.options.checkpoint
        if not folder:
            return None
        identity = Identity(run, self._name, self._version, self.graph.contents, graph)
        return Checkpoints(folder, self._stages, run, identity)

    def _end_stage(self, run: Run) -> VertexColumn:
        """Take over what a run has made and measured, and return its values."""
        if run.emitter:
            self.emitted = run.emitter.finish()
        left, values = finished_graph(run)
        self.changed = Graph(left, self.graph.options) if run.logs else None
        self._stages += 1
        self._first_program = self._first_program or run.program.name
        done = count_supersteps(self._steps)
        for step in run.steps:
            add_row(self._steps, step | {"superstep": done + step["superstep"]})
        self.converged &= run.finished
        self.aggregated = {name: aggregate.final for name, aggregate in run.aggregates.items()}
        return times_column(self.ctx, values) if run.program.value.timeline else values

    def iterate(
        self, graph: Graph, advance: Round, initial: VertexColumn, params: Any = None
    ) -> VertexColumn:
        """Run one stage whose supersteps are calls of `advance(column, superstep)`, and return its column.

        That takes steps on the graph's vertices, and returns the next column and whether to go on.
        Checkpoints hold the column, and compare `params`, which should be whatever else the rounds depend on.
        """
        if self._version is None:
            raise InputError("iterate needs a job with a version, since checkpoints cannot compare its steps")
        return self.run(graph, as_program(advance, initial.kind), {"arguments": params}, initial)

    def emit(self, fields: Any, function: Callable[..., Iterable[Any]], *inputs: Input) -> None:
        """Replace `emitted` with the dicts of arrays that `function` yields. `fields` is as for `emits=`."""
        declared = RowType.parse(fields)

        def rows_of(partition: int) -> Iterator[np.ndarray]:
            for columns in call(partition):
                rows = declared.kind.column(packed(columns))
                fault = declared.first_fault(rows, self.graph.num_vertices)
                if fault:
                    raise InputError(f"the step {fault.words}")
                yield rows

        with self._step(function, inputs) as call:
            self.emitted = EmittedRows(self.ctx, self.graph.contents, declared, rows_of)

    def result(
        self,
        values: VertexColumn,
        extras: Mapping[str, VertexColumn] = {},
        null_value: int | None = None,
        of: Dataflow | None = None,
        labels: bool = False,
    ) -> Result:
        """Return the result with these columns, for the job's graph or what the last stage made of it.

        Values that equal `null_value` become nulls, which NumPy still shows as that number. With `of`, the
        columns and the rows are of its vertices. `labels` says that the columns name clusters, whose sizes
        a plot then shows.
        """
        if null_value is not None:
            values = self._with_nulls(values, null_value)
        graph = (of.graph if of else self.changed or self.graph).contents
        columns = {"value": values, **extras}
        options = self.ctx.options
        keep = () if of else options.keep
        emitted = self.emitted.table() if self.emitted else None
        stats = self._final_stats()
        result = Result(graph, columns, stats, options, self.aggregated, self.changed, keep, null_value)
        result.emitted = emitted
        result.name = self._name or self._first_program
        result.label_columns = list(columns) if labels else []
        return result

    def result_graph(self, graph: Graph, attributes: Mapping[str, VertexColumn] = {}) -> Graph:
        """Return a graph for the caller, with further vertex attributes. Its `load_stats` are the job's."""
        contents = replace(graph.contents, attributes={**graph.contents.attributes, **attributes})
        made = derived(self.graph, self.ctx, contents)
        made.options = replace(
            made.options, keep=tuple(n for n in made.options.keep if n in contents.attributes)
        )
        made.load_stats = {name: value for name, value in self._final_stats().items() if name != "steps"}
        return made

    def _final_stats(self) -> Stats:
        """Return the statistics, with a warning if the job has not converged."""
        stats = Stats.of(self._steps, self.converged, self._watch.read(), self.graph.load_stats)
        if not self.converged:
            message = f"stopped at the cap of {stats.supersteps:,} supersteps before converging"
            warn_caller(f"{message}: raise max_supersteps (--max-supersteps)", ConvergenceWarning)
        return stats

    def warn(self, text: str) -> None:
        """Give a `KvgraphWarning`."""
        warn_caller(text, KvgraphWarning)

    def _with_nulls(self, values: VertexColumn, null_value: int) -> VertexColumn:
        nullable = VertexColumn(values.arrow_type, {})

        def convert(partition: int) -> None:
            chunks = (to_arrow(items, valid=items != null_value) for items in values.chunks(partition))
            nullable.write(self.ctx.allocator, partition, chunks)

        self.ctx.threads.each(sorted(values.blocks), convert)
        return nullable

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


def _resume_or_start(run: Run, checkpoints: Checkpoints | None) -> None:
    """Give a run the state that other workers have left off with, or a checkpoint's, or its first."""
    if run.ctx.comm.adopt(run):
        return
    if checkpoints and checkpoints.resume():
        return
    run.start()


def _check_kept(graph: Graph, keep: tuple[str, ...], inherited: bool) -> None:
    """Refuse a name that is no vertex attribute, before the work whose result it would join."""
    if unknown := [name for name in keep if name not in graph.vertex_attributes]:
        known = graph.vertex_attributes or "none. They come from vertices= (--vertices) or kg.join"
        origin = ". The graph was read with that option; keep=[] overrides it" if inherited else ""
        raise InputError(
            f"keep= (--keep) names {unknown[0]!r}, which is no vertex attribute: there are {known}{origin}"
        )
