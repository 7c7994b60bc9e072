"""Run: everything that one program's run on one graph consists of."""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.compiler.usercode import UserCode
from kvgraph.engine.aggregators import Aggregate, Aggregates
from kvgraph.engine.delivery.channels import Channels, SuperstepCounts, partition_of
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.emitting import Emitter
from kvgraph.engine.first_messages import FirstMessages
from kvgraph.engine.initial import InitialValues
from kvgraph.engine.program import Program
from kvgraph.engine.requests import METHODS, Logs
from kvgraph.engine.state import VertexState
from kvgraph.engine.times import placed_parameters, program_times
from kvgraph.errors import (
    BudgetError,
    CompileError,
    InputError,
    KvgraphWarning,
    ProgramError,
    StorageError,
    SumError,
    warn_caller,
)
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.partitioning import checked_indexes
from kvgraph.options import whole_number
from kvgraph.runtime.context import ExecutionContext

#: Errors that pass through a user's function without being its fault.
ENGINE_ERRORS = (BudgetError, CompileError, ProgramError, StorageError, SumError)
#: A program that mentions one of these gets in-edges.
_IN_EDGE_NAMES = {
    "in_edges",
    "in_edge_attribute",
    "in_degree",
    "in_neighbors",
    "in_weights",
    "send_to_in_neighbors",
    "send_both_ways",
}
#: A program that mentions one of these may add vertices.
_ADDING_NAMES = {"add_vertex", "send_to_id", "by_id"}


class Run:
    """The parts that never change come first, then those that a checkpoint saves."""

    def __init__(
        self,
        ctx: ExecutionContext,
        graph: Contents,
        program: Program,
        params: Mapping[str, Any],
        initial: Any,
        seed: int,
        awake: Any = None,
        default: Any = None,
        messages: Any = None,
    ) -> None:
        if not isinstance(program, Program):
            raise InputError(f"{program!r} is not a program: decorate the function with @kg.program")
        self.ctx = ctx
        self.seed = whole_number(seed, "seed", least=0) % (1 << 63)
        self.code = UserCode(program.function)
        self.code.refuse_unseeded_draws()
        self.params = program.bind(params)
        self.times = program_times(graph, program, self.code, self.params, (initial, default, messages))
        if self.times.timeline:
            program = program.on(self.times.timeline)
            self.code = UserCode(program.function, self.times.timeline)
        self.program = program
        #: The parameters that `arguments` was last asked about, and its answer.
        self._placed: tuple[Any, dict[str, Any]] = None, {}
        _warn_if_interpreted(program)
        self.initial = InitialValues(ctx, graph, program.value, initial, default)
        if awake is not None and messages is not None:
            raise InputError("give awake= or messages=, not both: the messages' targets start awake")
        #: The messages of the first superstep, if the run was given any.
        self.first_messages: FirstMessages | None = None
        if messages is not None:
            self.first_messages = FirstMessages(ctx, graph, program.message, messages)
        #: The indexes of the vertices that start awake, ascending, unless all do.
        self.first_awake = None if awake is None else checked_indexes(awake, graph.partitioning, "awake")
        self.uses_in_edges = bool(self.code.names & _IN_EDGE_NAMES)
        self.sleeps = not program.per_partition and "sleep_until" in self.code.names
        #: The graph that the run was given.
        self.input = graph
        #: The logs of requests, if the program can change the graph.
        self.logs: Logs | None = None
        if not program.per_partition and self.code.names & METHODS:
            self.logs = Logs(ctx, graph, program.message, program.value, self.code.names)
        self._attributes_settled = False
        #: What `Part.cached` has made.
        self.cache: dict[str, Any] = {}

        self.graph = graph
        self.num_removed = 0
        self.aggregates = Aggregates(
            (name, Aggregate(name, declared, program.compiled))
            for name, declared in program.aggregators.items()
        )
        self.state = VertexState(ctx, program.value, graph.partitioning.bits)
        self.channels = Channels(
            ctx, program.message, self._combiner(), lambda partition: self.graph.partitioning.owner(partition)
        )
        this = weakref.proxy(self)  # without a cycle, scratch is freed at once
        for store in (self.channels.current, self.channels.incoming):
            store.name_vertex = partial(Run._name_vertex, this)
        self.emitter = Emitter(ctx, program.emits, lambda: this.graph) if program.emits else None
        #: The number of the next superstep.
        self.superstep = 0
        #: What the last superstep did.
        self.counts = SuperstepCounts(awake=graph.partitioning.num_vertices)
        if self.first_awake is not None:
            self.counts.awake = len(self.first_awake)
        #: The priority that the run has reached.
        self.priority = 0.0
        #: The parameters that the master has given new values.
        self.broadcast_params: set[str] = set()
        self.master_state: dict[str, Any] = {}
        self.halted = False
        #: The rows of the statistics.
        self.steps: list[dict[str, Any]] = []

    def _combiner(self) -> Combiner | None:
        program = self.program
        if program.combiner is None:
            return None
        combiner = Combiner(program.combiner, program.message, program.compiled)
        if self.logs and "remove_vertex" in self.code.names:
            combiner.exact = False  # messages combined early could not be counted when they are dropped
        return combiner

    @property
    def arguments(self) -> dict[str, Any]:
        """The parameters, with their times on the run's timeline."""
        params, placed = self._placed
        if params is not self.params:
            # Python code can compare text with a time as it is, and may want it as text.
            parses_text = self.program.is_kernel or self.program.declares_times
            placed = placed_parameters(self.program.function, self.params, self.times.timeline, parses_text)
            self._placed = self.params, placed
        return placed

    @property
    def finished(self) -> bool:
        return self.halted or not (self.counts.awake or self.counts.messages)

    @property
    def num_vertices(self) -> int:
        """A removed vertex still has an index in the layout, and does not count here."""
        return self.graph.partitioning.num_vertices - self.num_removed

    def mail(self) -> Mail:
        """Return what delivery needs of the run as it is now."""
        blaming_combiner = partial(self.blaming, self.program.combiner, "the combiner")
        return Mail(self.ctx, self.graph, self.channels, self.counts, blaming_combiner)

    def own_graph(self) -> Contents:
        """Return the graph, to be changed in place. It shares its blocks with the input, and nothing else."""
        if self.graph is self.input:
            graph = self.input
            self.graph = replace(
                graph,
                ids=VertexColumn(graph.ids.kind, dict(graph.ids.blocks)),
                attributes={name: self._own_attribute(column) for name, column in graph.attributes.items()},
                edges=_copy(graph.edges),
            )
        return self.graph

    def _own_attribute(self, column: VertexColumn) -> VertexColumn:
        """Return a copy of an attribute. If vertices can be added, it is one that can hold their nulls."""
        if not (self.code.names & _ADDING_NAMES and column.is_plain and not column.kind.varying):
            return column.only(*column.blocks)
        nullable = VertexColumn(column.arrow_type, {})
        for partition in column.blocks:
            nullable.write(self.ctx.allocator, partition, column.arrow_chunks(partition))
        return nullable

    def attribute_types(self) -> list[str]:
        """Settle how the attributes read in the next superstep, and return what tells if that has changed."""
        if self.logs or not self._attributes_settled:
            find_nulls(self.ctx, self.graph.attributes)
        self._attributes_settled = True
        return [str(column.read_as) for column in self.graph.attributes.values()]

    def rewind(self) -> None:
        """Forget whatever a damaged checkpoint has left."""
        stores = [self.channels.current]
        if self.emitter:
            stores.append(self.emitter.store)
        for store in stores:
            for partition in store.partitions():
                store.clear(partition)
        self.graph = self.input
        self.num_removed = 0
        self.state = VertexState(self.ctx, self.program.value, self.input.partitioning.bits)

    def close(self) -> None:
        self.channels.close()
        self.cache.clear()
        if self.first_messages:
            self.first_messages.close()
        if self.logs:
            self.logs.close()

    def start(self) -> None:
        """Give every vertex its first value."""
        partitioning = self.graph.partitioning
        mine = partitioning.owned_by(self.ctx.comm.rank)
        if self.program.master_only:
            self.state.share(self.initial.column, partitioning.size)
            return
        if self.first_awake is not None:
            ends = self.first_awake.searchsorted(np.arange(partitioning.partitions + 1) << partitioning.bits)
            for partition in mine:
                awake = self.first_awake[ends[partition] : ends[partition + 1]]
                local = awake - partitioning.start(partition)
                self.state.start_lazily(partition, partitioning.size(partition), self.initial, local)
            return
        size = sum(map(partitioning.size, mine)) * self.program.value.dtype.itemsize
        self.ctx.require_scratch(size, f"keeping the values of {self.program.name}")
        self.ctx.threads.each(
            mine, lambda partition: self.state.start(partition, partitioning.size(partition), self.initial)
        )
        if self.first_messages:
            self._post(self.first_messages, mine)

    def _post(self, messages: FirstMessages, mine: Sequence[int]) -> None:
        """Hand the first superstep its messages, and leave only their targets awake."""
        direct = sum(map(messages.count, mine))
        for partition in mine:
            self.state.set_flags(partition, messages.post(partition, self.channels))
        own = SuperstepCounts(awake=sum(self.state.awake.values()), direct=direct)
        self.counts = sum(self.ctx.comm.all_gather(own), SuperstepCounts())

    def wake_sleepers(self) -> None:
        """If nothing else is left to do, go on to the least priority that any vertex sleeps until."""
        if not self.sleeps or self.counts.awake or self.counts.messages:
            return
        comm = self.ctx.comm
        own_least = min(self.state.earliest.values(), default=math.inf)
        least = min(comm.all_gather(own_least))
        if least < math.inf:
            self.priority = least
            self.state.wake_until(least)
            self.counts.awake = sum(comm.all_gather(sum(self.state.awake.values())))

    def _name_vertex(self, number: int, local: int) -> str:
        """Return words for a local vertex in one of the store's partitions."""
        index = self.graph.partitioning.start(partition_of(number)) + local
        return f"vertex {self.graph.id_at(index)!r}"

    def adjacency(self, incoming: bool) -> Adjacency:
        """Return the out-edges, or the in-edges, which the loop makes if the program names them."""
        edges = self.graph.edges.flipped if incoming and self.graph.directed else self.graph.edges
        if edges is None:
            raise InputError("a program that uses in-edges must name them in its own code or its helpers'")
        return edges

    def failure(self, error: BaseException, index: int, trace: BaseException | None = None) -> ProgramError:
        """Word an exception in the program. `trace` is a replay of it, where it came from compiled code."""
        place = self.code.place(trace or error) or self.code.definition
        vertex = self.graph.id_at(index)
        return ProgramError(
            f"{self.program.name} failed at vertex {vertex!r} in superstep {self.superstep}: "
            f"{type(error).__name__}: {trace if type(trace) is type(error) else error}\n{place}"
        )

    @contextmanager
    def blaming(self, function: Any, role: str) -> Iterator[None]:
        """Word an exception in a function of the user's that belongs to no one vertex."""
        try:
            yield
        except ENGINE_ERRORS:
            raise
        except Exception as error:
            if not callable(function) or getattr(function, "__module__", "").startswith("kvgraph."):
                raise
            code = UserCode(function)
            raise ProgramError(
                f"{role} failed in superstep {self.superstep}: {type(error).__name__}: {error}\n"
                f"{code.place(error) or code.definition}"
            ) from error


def _warn_if_interpreted(program: Program) -> None:
    """Warn if a vertex program that was meant to compile has a type that needs the interpreter."""
    if program.compile and not program.per_partition and program.obstacle:
        warn_caller(
            f"{program.name} runs as plain Python, which is far slower, because {program.obstacle}. "
            "Numbers, records and vectors compile; or say compile=False, which ends this warning",
            KvgraphWarning,
        )


def _copy(edges: Adjacency) -> Adjacency:
    flipped = _copy(edges.flipped) if edges.flipped else None
    return replace(edges, partitions=dict(edges.partitions), flipped=flipped)
