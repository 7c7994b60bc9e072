"""The route through the routing tables: a broadcast is copied once for each partition that it reaches.

The copies go into the store, and each inbox takes its own along the in-edges. That scans all the tables, so
it is the route for many broadcasts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, array_at, kernel, raw_rows
from kvgraph.engine.delivery.base import Delivery
from kvgraph.engine.delivery.channels import PENDING, ROUTED, broadcast_key, number_of
from kvgraph.engine.delivery.folding import WIDE_BYTES, InEdges, Routing
from kvgraph.engine.delivery.inbox import Copies, Inbox
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.routing import Routes
from kvgraph.runtime.buffers import CAPACITY, COUNT, FIRST, IDS, ROWS, SendBuffers, buffer_at, ship
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

#: While one partition is computed, the blocks of the partition this far after it are read.
_PARTITIONS_AHEAD = 3


class RoutedDelivery(Delivery):
    """What the routes that use routing tables have in common."""

    def __init__(self, mail: Mail, plan: Plan) -> None:
        super().__init__(mail, plan)
        #: The tables of each kind of broadcast in this superstep, in order.
        self._routings: list[Routing] = []
        for kind in mail.counts.waiting_broadcasts():
            edges = mail.edges_of(kind)
            weights = edges.routed_weights(mail.ctx) if kind.weighting else {}
            self._routings.append(Routing(kind, edges.routing(mail.ctx), weights))

    def read_ahead(self, partition: int, blocks_of: Callable[[int], Iterable[Block]]) -> None:
        """Broadcasts that are routed reach nearly every partition."""
        later = partition + _PARTITIONS_AHEAD

        def blocks() -> Iterator[Block]:
            yield from blocks_of(later)
            for routing in self._routings:
                yield routing.routes[later].reached
                yield from routing.blocks(later)

        if later in self._mail.graph.edges.partitions:
            self._mail.ctx.read_ahead(blocks())


class ThroughTables(RoutedDelivery):
    def send(self) -> None:
        mail = self._mail
        senders = sorted(mail.channels.waiting(PENDING))
        for routing in self._routings:
            work = partial(self._send_range, routing, mail.edges_of(routing.kind))
            mail.ctx.threads.run(senders, work, mail.graph.partitioning.group)

    def inboxes(self, tasks: Iterator[int]) -> Iterator[Inbox]:
        for partition in tasks:
            yield _StoredCopiesInbox(self._mail, self._plan, partition, self._routings)

    def _send_range(
        self, routing: Routing, edges: Adjacency, thread: int, first: int, partitions: Iterator[int]
    ) -> None:
        channels = self._mail.channels
        partitioning = self._mail.graph.partitioning
        in_use: SendBuffers | None = None
        with self._mail.ctx.budget.reserve(Use.FOLD) as reservation:
            reservation.hold(self._mail.partition_bytes())
            for partition in partitions:
                pending = number_of(partition, PENDING, routing.kind)
                count = channels.current.count(pending)
                if not count:
                    continue
                # Where all have sent, the copies are of consecutive slots, and need no numbers.
                all_send = count == edges.partitions[partition].senders
                id_type = None if all_send else np.uint32
                buffers = channels.buffers(thread, ROUTED, partitioning.partitions, id_type, routing.kind)
                if in_use and in_use is not buffers:
                    in_use.release()  # its copies are of earlier slots, and have to arrive first
                in_use = buffers
                buffers.sink = channels.to_current
                buffers.key = broadcast_key(routing.kind, first)
                routes = routing.routes[partition]
                pieces = channels.current.scan(pending)
                _send_copies(buffers, routes, partitioning.size(partition), pieces, all_send)
                channels.current.clear(pending)
        if in_use:
            in_use.release()


class _StoredCopiesInbox(Inbox):
    """Its copies are in the partition's ROUTED channels."""

    def __init__(self, mail: Mail, plan: Plan, partition: int, routings: list[Routing]) -> None:
        super().__init__(mail, plan, partition)
        #: Each kind's tables, by the store's partition that has its copies.
        self._routings = {number_of(partition, ROUTED, routing.kind): routing for routing in routings}

    def _has_broadcasts(self) -> bool:
        return any(self._store.count(number) for number in self._routings)

    def _copies(self) -> Iterator[Copies]:
        for number, routing in self._routings.items():
            count = self._store.count(number)
            if count:
                edges = InEdges(routing, self.partition)
                for piece in self._store.scan(number):
                    yield Copies(edges, piece, every_slot=count == edges.routes.slots)

    def _clear_broadcasts(self) -> None:
        for number in self._routings:
            self._store.clear(number)


def _send_copies(
    buffers: SendBuffers, routes: Routes, size: int, pieces: Iterator[Piece], all_send: bool
) -> None:
    """Spread the broadcasts of a partition of `size` vertices out by sender, and send each slot its copy."""
    posted = np.empty(0)
    sent = np.zeros(size, np.uint8)
    for senders, messages in pieces:
        rows = raw_rows(messages)
        if not len(posted):
            posted = np.empty(size, rows.dtype)
        spread_by_sender(senders, rows, posted, sent)
    with buffers.calls():
        for block in routes.outgoing:
            if all_send:
                _copy_to_all_slots(buffers.address, *block.get(), posted)
            else:
                _copy_to_some_slots(buffers.address, *block.get(), posted, sent)


@kernel
def spread_by_sender(senders: np.ndarray, rows: np.ndarray, posted: np.ndarray, sent: np.ndarray) -> None:
    """Put each broadcast at its sender's place in `posted`. Mark that place in `sent`, unless it is empty."""
    for position in range(len(senders)):
        posted[senders[position]] = rows[position]
    if len(sent):
        for position in range(len(senders)):
            sent[senders[position]] = 1


@kernel
def _copy_to_all_slots(buffers: int, runs: np.ndarray, senders: np.ndarray, posted: np.ndarray) -> None:
    """Send a copy for each slot in a block of `Routes.outgoing`, without the slots' numbers."""
    position = np.int64(0)
    for run in range(len(runs)):
        destination = np.int64(runs[run, 0])
        left = np.int64(runs[run, 1])
        slot = np.int64(runs[run, 2])
        row = buffer_at(buffers, destination)
        while left:
            skips_slots = row[COUNT] > 0 and row[FIRST] + row[COUNT] != slot
            if row[COUNT] == row[CAPACITY] or skips_slots:
                ship(buffers, destination, 0)
            count = row[COUNT]
            step = min(left, row[CAPACITY] - count)
            out = array_at(row[ROWS], UNSIZED, posted[0])
            for done in range(step):
                out[np.uint64(count + done)] = posted[senders[np.uint64(position + done)]]
            row[FIRST] = slot - count
            row[COUNT] = count + step
            position += step
            slot += step
            left -= step


@kernel
def _copy_to_some_slots(
    buffers: int, runs: np.ndarray, senders: np.ndarray, posted: np.ndarray, sent: np.ndarray
) -> None:
    """Send a numbered copy for each slot in a block of `Routes.outgoing` whose sender has sent."""
    position = np.int64(0)
    for run in range(len(runs)):
        destination = np.int64(runs[run, 0])
        left = np.int64(runs[run, 1])
        slot = np.int64(runs[run, 2])
        row = buffer_at(buffers, destination)
        while left:
            if row[COUNT] == row[CAPACITY]:
                ship(buffers, destination, 0)
            count = np.uint64(row[COUNT])
            step = min(left, row[CAPACITY] - row[COUNT])
            slots = array_at(row[IDS], UNSIZED, np.uint32)
            out = array_at(row[ROWS], UNSIZED, posted[0])
            for done in range(step):
                sender = senders[np.uint64(position + done)]
                # A narrow message is always written, and kept only by counting it: no branch is mispredicted.
                if posted.itemsize < WIDE_BYTES or sent[sender]:
                    slots[count] = slot + done
                    out[count] = posted[sender]
                count += sent[sender]
            row[COUNT] = count
            position += step
            slot += step
            left -= step
