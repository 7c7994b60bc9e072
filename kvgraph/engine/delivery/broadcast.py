"""Delivers what vertices have broadcast, by whichever route is cheaper.

When many edges carry a broadcast, it goes through the routing tables: one message for each destination
partition. When few do, scanning the tables would cost more, and it goes along the edges as direct
messages. A vertex cannot tell the difference.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, array_at, inlined, kernel, raw_rows
from kvgraph.engine.delivery.channels import DIRECT, PENDING, ROUTED, broadcast_key, number_of
from kvgraph.engine.delivery.folding import WIDE_BYTES, Routing
from kvgraph.engine.delivery.kinds import IN_EDGES, KINDS, along_edges
from kvgraph.engine.delivery.waves import Waves, plan_waves, stage
from kvgraph.engine.run import Run
from kvgraph.graph.routing import Routes
from kvgraph.runtime.buffers import CAPACITY, COUNT, FIRST, IDS, ROWS, SendBuffers, buffer_at, ship
from kvgraph.storage.workspace import Use

#: Routing pays from this share of the edges on.
_ROUTED_SHARE = 0.25


def fold_bytes(run: Run) -> int:
    """Return the bytes of one message for each vertex of a partition, or 0 if a thread lacks the room."""
    ctx, kind = run.ctx, run.channels.kind
    size, room = kind.dtype.itemsize << run.graph.partitioning.bits, ctx.budget.size_of(Use.FOLD)
    if ctx.allocator.spill.on_disk:  # the pool can make way, which costs far less than sorting every message
        room = max(room, ctx.options.pool // 2 // ctx.threads.count)
    return 0 if kind.varying or size > room else size


def deliver(run: Run, may_route: bool = True) -> Waves | None:
    """Empty the PENDING channels of the current store into its others, or into waves."""
    ctx, channels, counts = run.ctx, run.channels, run.counts
    if not (kinds := [kind for kind in KINDS if counts.broadcasts[kind]]):
        return None
    if kinds[-1] >= IN_EDGES:
        run.graph.in_edges(ctx)
    waves = None
    many = sum(counts.broadcasts) >= run.graph.edges.count * len(kinds) * _ROUTED_SHARE
    if may_route and many and not counts.repeated and all(ctx.comm.all_gather(fold_bytes(run))):
        channels.routed = [_routing(run, kind) for kind in kinds]
        waves = plan_waves(run)
    senders, group = sorted(channels.waiting(PENDING)), run.graph.partitioning.group
    for routing in channels.routed:
        ctx.threads.run(senders, partial(_send_copies, run, routing), group)
    for kind in () if channels.routed else kinds:
        ctx.threads.run(senders, partial(_send_along_edges, run, kind), group)
    ctx.comm.barrier()
    counts.direct, counts.broadcasts = counts.messages, [0] * len(KINDS)
    return waves


def _routing(run: Run, kind: int) -> Routing:
    edges = run.adjacency(kind >= IN_EDGES)
    return Routing(kind, edges.routing(run.ctx), edges.routed_weights(run.ctx) if kind % IN_EDGES else {})


def _send_along_edges(run: Run, kind: int, thread: int, first: int, assigned: Iterator[int]) -> None:
    channels, partitioning, edges = run.channels, run.graph.partitioning, run.adjacency(kind >= IN_EDGES)
    buffers = channels.buffers(thread, DIRECT, partitioning.partitions)
    buffers.sink, buffers.key = channels.to_current, broadcast_key(kind, first)
    for partition in assigned:
        for piece in channels.current.scan(number := number_of(partition, PENDING, kind)):
            for targets, messages, which in along_edges(edges.partitions[partition], *piece, kind):
                buffers.send(targets, partitioning.bits, messages, which)
        channels.current.clear(number)
    buffers.release()


def _send_copies(run: Run, routing: Routing, thread: int, first: int, assigned: Iterator[int]) -> None:
    channels, partitioning, kind = run.channels, run.graph.partitioning, routing.kind
    last: SendBuffers | None = None
    with run.ctx.budget.reserve(Use.FOLD) as reservation:
        reservation.hold(fold_bytes(run))
        for partition in assigned:
            if not (count := channels.current.count(number := number_of(partition, PENDING, kind))):
                continue
            everyone = count == run.adjacency(kind >= IN_EDGES).partitions[partition].senders
            id_type = None if everyone else np.uint32
            buffers = channels.buffers(thread, ROUTED, partitioning.partitions, id_type, kind)
            if last and last is not buffers:
                last.release()
            last, buffers.sink, buffers.key = buffers, channels.to_current, broadcast_key(kind, first)
            pending = channels.current.scan(number)
            _route(buffers, routing.routes[partition], partitioning.size(partition), pending, everyone)
            channels.current.clear(number)
    if last:
        last.release()


def _route(buffers: SendBuffers, routes: Routes, size: int, pending: Iterator[Piece], everyone: bool) -> None:
    """Spread a partition's broadcasts out by sender, then pick each destination's from them."""
    staged, sent = np.empty(0), np.zeros(size, np.uint8)
    for senders, messages in pending:
        rows = raw_rows(messages)
        staged = staged if len(staged) else np.empty(size, rows.dtype)
        stage(senders, rows, staged, sent)
    with buffers.calls():
        for block in routes.outgoing:
            if everyone:
                _route_all(buffers.address, *block.get(), staged)
            else:
                _route_some(buffers.address, *block.get(), staged, sent)


@inlined
def _run_at(runs: np.ndarray, run: int) -> Any:
    return np.int64(runs[run, 0]), np.int64(runs[run, 1]), np.int64(runs[run, 2])


@kernel
def _route_all(buffers: int, runs: np.ndarray, senders: np.ndarray, staged: np.ndarray) -> None:
    """Every slot gets a message, so the slots' numbers need not be written."""
    position = 0
    for run in range(len(runs)):
        destination, left, slot = _run_at(runs, run)
        row = buffer_at(buffers, destination)
        while left:
            if row[COUNT] == row[CAPACITY] or (row[COUNT] and row[FIRST] + row[COUNT] != slot):
                ship(buffers, destination, 0)
            count = row[COUNT]
            step = min(left, row[CAPACITY] - count)
            out = array_at(row[ROWS], UNSIZED, staged[0])
            for done in range(step):
                out[np.uint64(count + done)] = staged[senders[np.uint64(position + done)]]
            row[FIRST], row[COUNT] = slot - count, count + step
            position, left, slot = position + step, left - step, slot + step


@kernel
def _route_some(
    buffers: int, runs: np.ndarray, senders: np.ndarray, staged: np.ndarray, sent: np.ndarray
) -> None:
    """Write every narrow slot, and keep those whose sender has sent: there is no branch to mispredict."""
    position = 0
    for run in range(len(runs)):
        destination, left, slot = _run_at(runs, run)
        row = buffer_at(buffers, destination)
        while left:
            if row[COUNT] == row[CAPACITY]:
                ship(buffers, destination, 0)
            count = np.uint64(row[COUNT])
            step = min(left, row[CAPACITY] - row[COUNT])
            slots, out = array_at(row[IDS], UNSIZED, np.uint32), array_at(row[ROWS], UNSIZED, staged[0])
            for done in range(step):
                sender = senders[np.uint64(position + done)]
                if staged.itemsize < WIDE_BYTES or sent[sender]:
                    slots[count], out[count] = slot + done, staged[sender]
                count += sent[sender]
            row[COUNT] = count
            position, left, slot = position + step, left - step, slot + step
