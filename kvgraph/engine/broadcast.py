"""Delivers what vertices sent with `send_to_neighbors`, by whichever route is cheaper.

When many edges carry a broadcast, it goes through the routing tables: one message for each destination
partition. When few do, scanning the tables would cost more, and it goes along the out-edges as direct
messages. A vertex cannot tell the difference.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, array_at, inlined, kernel, raw_rows
from kvgraph.engine.channels import BROADCAST_KEYS, CHANNELS, DIRECT, PENDING, ROUTED
from kvgraph.engine.run import Run
from kvgraph.engine.waves import Waves, plan_waves, stage
from kvgraph.graph.edges import TARGET
from kvgraph.graph.routing import Routes
from kvgraph.runtime.buffers import CAPACITY, COUNT, FIRST, IDS, ROWS, SendBuffers, buffer_at, ship
from kvgraph.storage.workspace import Use

#: Routing pays from this share of the edges on.
_ROUTED_SHARE = 0.25


def fits_densely(run: Run) -> bool:
    """Is there room for one message for each vertex of a partition?"""
    kind, bits = run.channels.kind, run.graph.partitioning.bits
    return not kind.varying and kind.dtype.itemsize << bits <= run.ctx.budget.size_of(Use.FOLD)


def deliver(run: Run, may_route: bool = True) -> Waves | None:
    """Empty the PENDING channel of the current store into its other two, or into waves."""
    ctx, channels, edges, counts = run.ctx, run.channels, run.graph.edges, run.counts
    if not counts.broadcast:
        return None
    partitioning, store = edges.partitioning, channels.current
    many = counts.broadcast >= edges.count * _ROUTED_SHARE
    routed = may_route and many and not counts.repeated and fits_densely(run)
    routes = edges.routing(ctx) if routed else {}

    def send(thread: int, first: int, assigned: Iterator[int]) -> None:
        last: SendBuffers | None = None
        for partition in assigned:
            number, own = partition * CHANNELS + PENDING, edges.partitions[partition]
            everyone = routed and store.count(number) == own.senders
            id_type = None if everyone else np.uint32 if routed else np.uint16
            buffers = channels.buffers(thread, ROUTED if routed else DIRECT, partitioning.partitions, id_type)
            if last and last is not buffers:
                last.release()
            last, buffers.sink, buffers.key = buffers, channels.to_current, BROADCAST_KEYS + first
            pending = store.scan(number)
            if routed:
                with ctx.budget.reserve(Use.FOLD):
                    _route(buffers, routes[partition], partitioning.size(partition), pending, everyone)
            else:
                for senders, messages in pending:
                    for which, found in own.expand(senders):
                        buffers.send(found[TARGET], partitioning.bits, messages, which)
            store.clear(number)
        if last:
            last.release()

    waves = plan_waves(run, routes) if routed else None
    ctx.threads.run(sorted(channels.waiting(PENDING)), send, partitioning.group)
    ctx.comm.barrier()
    counts.direct, counts.broadcast = counts.messages, 0
    return waves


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
    """Write every slot, and keep those whose sender has sent: there is no branch to mispredict."""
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
                slots[count], out[count] = slot + done, staged[sender]
                count += sent[sender]
            row[COUNT] = count
            position, left, slot = position + step, left - step, slot + step
