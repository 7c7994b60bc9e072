"""Delivers what vertices posted with `send_to_neighbors`, by whichever route is cheaper.

When many edges carry a broadcast, it goes through the routing tables: one message for each destination
partition. When few do, scanning the tables would cost more, and it goes along the out-edges as direct
messages. A vertex cannot tell the difference.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.engine.mail import BROADCAST_KEYS, CHANNELS, DIRECT, POSTED, ROUTED, Mail, Tally
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.edges import TARGET
from kvgraph.graph.routing import Routes
from kvgraph.jit import UNSIZED, array_at, inlined, kernel, raw_rows
from kvgraph.stores.bins import CAPACITY, COUNT, FIRST, IDS, ROWS, Bins, bin_at, ship
from kvgraph.stores.job import Job
from kvgraph.stores.messages import Piece

#: Routing pays from this share of the edges on.
_ROUTED_SHARE = 0.25


def fits_densely(job: Job, mail: Mail, bits: int) -> bool:
    """Is there room for one message for each vertex of a partition?"""
    return not mail.kind.varying and mail.kind.dtype.itemsize << bits <= job.options.workspace // 3


def deliver(job: Job, mail: Mail, edges: Adjacency, tally: Tally, may_route: bool = True) -> None:
    """Empty the POSTED channel of the current store into its other two."""
    if not tally.broadcast:
        return
    layout, store = edges.layout, mail.current
    many = tally.broadcast >= edges.count * _ROUTED_SHARE
    routed = may_route and many and not tally.repeated and fits_densely(job, mail, layout.bits)
    routes = edges.routing(job) if routed else {}

    def send(lane: int, first: int, stretch: Iterator[int]) -> None:
        last: Bins | None = None
        for partition in stretch:
            number, own = partition * CHANNELS + POSTED, edges.partitions[partition]
            everyone = routed and store.count(number) == own.senders
            id_type = None if everyone else np.uint32 if routed else np.uint16
            bins = mail.bins(lane, ROUTED if routed else DIRECT, layout.partitions, id_type)
            if last and last is not bins:
                last.release()
            last, bins.sink, bins.key = bins, mail.to_current, BROADCAST_KEYS + first
            if routed:
                _route(bins, routes[partition], layout.size(partition), store.scan(number), everyone)
            else:
                for senders, messages in store.scan(number):
                    for which, found in own.expand(senders):
                        bins.send(found[TARGET], layout.bits, messages, which)
            store.clear(number)
        if last:
            last.release()

    job.lanes.run(sorted(mail.waiting(POSTED)), send, layout.group)
    job.team.gather(None)
    tally.direct, tally.broadcast = tally.messages, 0


def _route(bins: Bins, routes: Routes, size: int, posted: Iterator[Piece], everyone: bool) -> None:
    """Spread a partition's broadcasts out by sender, then pick each destination's from them."""
    staged, sent = np.empty(0), np.zeros(size, np.uint8)
    for senders, messages in posted:
        rows = raw_rows(messages)
        staged = staged if len(staged) else np.empty(size, rows.dtype)
        _stage(senders, rows, staged, sent)
    with bins.calls():
        for block in routes.outgoing:
            if everyone:
                _route_all(bins.address, *block.get(), staged)
            else:
                _route_some(bins.address, *block.get(), staged, sent)


@inlined
def _run_at(runs: np.ndarray, run: int) -> Any:
    return np.int64(runs[run, 0]), np.int64(runs[run, 1]), np.int64(runs[run, 2])


@kernel
def _stage(senders: np.ndarray, rows: np.ndarray, staged: np.ndarray, sent: np.ndarray) -> None:
    for position in range(len(senders)):
        staged[senders[position]], sent[senders[position]] = rows[position], 1


@kernel
def _route_all(bins: int, runs: np.ndarray, senders: np.ndarray, staged: np.ndarray) -> None:
    """Every slot gets a message, so the slots' numbers need not be written."""
    position = 0
    for run in range(len(runs)):
        destination, left, slot = _run_at(runs, run)
        row = bin_at(bins, destination)
        while left:
            if row[COUNT] == row[CAPACITY] or (row[COUNT] and row[FIRST] + row[COUNT] != slot):
                ship(bins, destination, 0)
            count = row[COUNT]
            step = min(left, row[CAPACITY] - count)
            out = array_at(row[ROWS], UNSIZED, staged[0])
            for done in range(step):
                out[np.uint64(count + done)] = staged[senders[np.uint64(position + done)]]
            row[FIRST], row[COUNT] = slot - count, count + step
            position, left, slot = position + step, left - step, slot + step


@kernel
def _route_some(
    bins: int, runs: np.ndarray, senders: np.ndarray, staged: np.ndarray, sent: np.ndarray
) -> None:
    """Write every slot, and keep those whose sender has sent: there is no branch to mispredict."""
    position = 0
    for run in range(len(runs)):
        destination, left, slot = _run_at(runs, run)
        row = bin_at(bins, destination)
        while left:
            if row[COUNT] == row[CAPACITY]:
                ship(bins, destination, 0)
            count = np.uint64(row[COUNT])
            step = min(left, row[CAPACITY] - row[COUNT])
            slots, out = array_at(row[IDS], UNSIZED, np.uint32), array_at(row[ROWS], UNSIZED, staged[0])
            for done in range(step):
                sender = senders[np.uint64(position + done)]
                slots[count], out[count] = slot + done, staged[sender]
                count += sent[sender]
            row[COUNT] = count
            position, left, slot = position + step, left - step, slot + step
