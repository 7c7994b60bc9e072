"""Measures a run before each superstep, for `choose_plan`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import (
    Plan,
    ProgramSizes,
    Sizes,
    Streak,
    WorkerSizes,
    choose_plan,
    needs_tables,
    streak_after_frontier,
    streak_after_superstep,
)
from kvgraph.storage.workspace import Use

#: The plan that `asking_for` has set.
ASKED: ContextVar[Plan | None] = ContextVar("asked_plan", default=None)


@contextmanager
def asking_for(plan: Plan | None) -> Iterator[None]:
    """Have this thread's runs follow a plan wherever they can, to test or to time a route on any graph."""
    token = ASKED.set(plan)
    try:
        yield
    finally:
        ASKED.reset(token)


class Planner:
    """Plans the supersteps of one run. On a cluster, all workers make the same calls."""

    def __init__(self, mail: Mail, by_vertex: bool, suits_frontier: bool) -> None:
        """`by_vertex` is False for a program by partition, which may ask for its messages uncombined."""
        message = mail.channels.kind
        combiner = mail.channels.combiner
        fold_bytes = None
        if by_vertex and combiner and combiner.compiled:
            fold_bytes = message.dtype.itemsize + combiner.carry_bytes
        if combiner and not combiner.compiled:
            suits_frontier = False
        self._program = ProgramSizes(message.dtype.itemsize, message.varying, fold_bytes, suits_frontier)
        # Only waves need fresher figures than these, which saves other supersteps an all-gather.
        self._workers = _measure_workers(mail, kinds=())
        self._streak = Streak()

    def plan(self, mail: Mail, may_enter: bool = True) -> Plan:
        """Return the next superstep's plan. Ask again without `may_enter` if the compiled loop gives up."""
        partitioning = mail.graph.partitioning
        sizes = Sizes(
            vertices=partitioning.num_vertices,
            edges=mail.graph.edges.count,
            partitions=partitioning.partitions,
            partition_size=1 << partitioning.bits,
            block_edges=1 << partitioning.edge_bits,
            program=self._program,
            awake=mail.counts.awake,
            direct=mail.counts.direct,
            broadcasts=mail.counts.waiting_broadcasts(),
            repeated=mail.counts.repeated,
            workers=self._workers,
            rank=mail.ctx.comm.rank,
            streak=self._streak,
            may_enter=may_enter,
            asked=ASKED.get(),
        )
        if needs_tables(sizes):
            sizes.workers = _measure_workers(mail, sizes.broadcasts)
        if may_enter:
            self._streak = streak_after_superstep(sizes)
        return choose_plan(sizes)

    def left_frontier(self, supersteps: int, was_stopped: bool) -> None:
        """Note how a stay in the small-frontier loop went."""
        self._streak = streak_after_frontier(self._streak, supersteps, was_stopped)


def _measure_workers(mail: Mail, kinds: Iterable[BroadcastKind]) -> list[WorkerSizes]:
    """Return every worker's sizes, with the slots of some kinds' routing tables, which this may make."""
    ctx = mail.ctx
    slots = 0
    most_slots = 0
    for kind in kinds:
        by_partition = [routes.slots for routes in mail.edges_of(kind).routing(ctx).values()]
        slots += sum(by_partition)
        most_slots += max(by_partition, default=0)
    own = WorkerSizes(
        threads=ctx.threads.count,
        pool=ctx.options.pool,
        spare=ctx.budget.spare,
        fold_room=ctx.budget.size_of(Use.FOLD),
        wave_room=ctx.budget.size_of(Use.WAVE),
        spills=ctx.allocator.spill.on_disk,
        buffers_messages=ctx.options.message_limit > 0,
        partitions=len(mail.graph.edges.partitions),
        slots=slots,
        most_slots=most_slots,
    )
    return ctx.comm.all_gather(own)
