"""What the two routes in waves have in common. They are for broadcasts whose copies outgrow the budget.

The routing tables copy a broadcast for every partition that it goes to, and the copies can be many times the
size of the broadcasts. So these routes first *post* the broadcasts: they keep one for each sender. A thread
then makes only the copies of a *wave* of neighbouring partitions, just before it computes them.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Set
from itertools import groupby
from typing import NamedTuple

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.compiler.kernels import UNSIZED, address, array_at, kernel, raw_rows
from kvgraph.engine.delivery.channels import PENDING, number_of
from kvgraph.engine.delivery.inbox import Inbox
from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan
from kvgraph.engine.delivery.tables import RoutedDelivery, spread_by_sender
from kvgraph.graph.routing import list_senders
from kvgraph.runtime.shuffle import RoundRobin, ShuffleWriter, shuffle
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.workspace import Use
from kvgraph.stores.shuffle.store import ShuffleStore

#: `post(partition, posted, sent)` moves a partition's broadcasts to the start of these arrays, by sender.
Post = Callable[[int, np.ndarray, np.ndarray], None]


class CopyBuffers(NamedTuple):
    """Room for a partition's copies, and for their slots' numbers unless every slot gets one."""

    copies: np.ndarray
    slots: np.ndarray

    def piece(self, first_slot: int, count: int) -> Piece:
        """Return the first `count` copies. Without numbers, their slots count up from `first_slot`."""
        slots = self.slots[:count] if len(self.slots) else range(first_slot, first_slot + count)
        return Piece(slots, self.copies[:count])


class Waves(RoutedDelivery, ABC):
    """A task is a wave."""

    def __init__(self, mail: Mail, plan: Plan) -> None:
        super().__init__(mail, plan)
        self._partitioning = mail.graph.partitioning
        self._dtype = mail.channels.kind.dtype
        #: Whether every slot gets a copy. Then nothing has to mark who has sent.
        self._all_send = set(mail.counts.waiting_broadcasts().values()) == {mail.graph.edges.count}
        #: The partitions that are computed even if no broadcast reaches them.
        self._due: set[int] = set()
        #: Each wave's partitions, by the first of them.
        self._waves: dict[int, list[int]] = {}
        for _, group in groupby(sorted(mail.graph.edges.partitions), self._partitioning.group):
            neighbors = list(group)
            for start in range(0, len(neighbors), plan.width):
                self._waves[neighbors[start]] = neighbors[start : start + plan.width]

    def send(self) -> None:
        ctx = self._mail.ctx
        for routing in self._routings:
            list_senders(ctx, self._partitioning, routing.routes)
        for routing in self._routings:
            if ctx.comm.size == 1:
                self._post_own(routing.kind)
            else:
                self._post_everyones(routing.kind)

    def tasks(self, awake: Set[int]) -> list[int]:
        self._due = set(super().tasks(awake))
        return sorted(self._waves)

    def inboxes(self, tasks: Iterator[int]) -> Iterator[Inbox]:
        with self._mail.ctx.budget.reserve(Use.WAVE) as reservation:
            reservation.hold(max(reservation.size, self._plan.wave_bytes))
            for first in tasks:
                reached = self._deliver(self._waves[first])
                for partition in self._waves[first]:
                    self._read_senders_ahead(partition + self._plan.width)
                    if partition in reached:
                        yield reached.pop(partition)
                    elif partition in self._due:
                        yield Inbox(self._mail, self._plan, partition)

    @abstractmethod
    def _post_all(self, kind: BroadcastKind, post: Post) -> None:
        """Keep the broadcasts of one kind by sender, calling `post` for each of the graph's partitions."""

    @abstractmethod
    def _deliver(self, wave: list[int]) -> dict[int, Inbox]:
        """Return the inbox of each partition in a wave that a broadcast reaches."""

    def _post_own(self, kind: BroadcastKind) -> None:
        def post(partition: int, posted: np.ndarray, sent: np.ndarray) -> None:
            _move_out(self._mail.channels.current, number_of(partition, PENDING, kind), posted, sent)

        self._post_all(kind, post)

    def _post_everyones(self, kind: BroadcastKind) -> None:
        """On a cluster, each broadcast first crosses once to each worker."""
        ctx = self._mail.ctx
        own = self._mail.channels.current
        workers = ctx.comm.size

        def replicate(partition: int, out: ShuffleWriter) -> None:
            pending = number_of(partition, PENDING, kind)
            for piece in own.scan(pending):
                for worker in range(workers):
                    out.add(partition * workers + worker, *piece)
            own.clear(pending)

        def post(partition: int, posted: np.ndarray, sent: np.ndarray) -> None:
            _move_out(replicas, partition * workers + ctx.comm.rank, posted, sent)

        everywhere = RoundRobin(ctx, self._partitioning.partitions * workers)
        mine = sorted(self._mail.graph.edges.partitions)
        with shuffle(ctx, everywhere, own.kind, replicate, mine).store as replicas:
            self._post_all(kind, post)

    def _read_senders_ahead(self, partition: int) -> None:
        if partition in self._mail.graph.edges.partitions:
            self._mail.ctx.read_ahead(routing.routes[partition].senders[0] for routing in self._routings)

    def _copy_buffers(self, slots: int) -> CopyBuffers:
        """Return room for the copies of `slots` slots, and for the one more that a kernel may write."""
        empty = BUFFER_POOL.recycler.empty
        numbered = 0 if self._all_send else slots + 1
        return CopyBuffers(empty(slots + 1, self._dtype), empty(numbered, np.dtype(np.uint32)))


def _move_out(store: ShuffleStore, number: int, posted: np.ndarray, sent: np.ndarray) -> None:
    for senders, messages in store.scan(number):
        spread_by_sender(senders, raw_rows(messages), raw_rows(posted), sent)
    store.clear(number)


class Destination(NamedTuple):
    """One partition of a wave: its `Routes.senders`, and the room for its copies."""

    #: The first slot of each partition of senders, and each slot's local sender.
    first_slots: np.ndarray
    senders: np.ndarray
    buffers: CopyBuffers

    def addresses(self) -> list[int]:
        """Return its row in the table that `copy_to_slots` takes."""
        return [address(array) for array in (self.first_slots, self.senders, *self.buffers)]


@kernel
def copy_to_slots(
    table: np.ndarray, first: int, stop: int, bits: int, posted: np.ndarray, sent: np.ndarray
) -> np.ndarray:
    """Copy the broadcasts of the partitions `first` to `stop` for some destinations. Return each one's count.

    `table` has the `Destination.addresses`. `posted` and `sent` begin at partition `first`. The senders'
    partitions take turns, so that each one's broadcasts serve all destinations from the cache.
    """
    counts = np.zeros(len(table), np.uint64)
    for source in range(first, stop):
        start = (source - first) << bits
        rows = posted[start:]
        marks = sent[start:]
        for destination in range(len(table)):
            first_slots = array_at(table[destination, 0], UNSIZED, np.int32)
            senders = array_at(table[destination, 1], UNSIZED, np.uint16)
            copies = array_at(table[destination, 2], UNSIZED, posted[0])
            slots = array_at(table[destination, 3], UNSIZED, np.uint32)
            low = np.uint64(first_slots[source])
            high = np.uint64(first_slots[source + 1])
            count = counts[destination]
            if len(sent):
                for slot in range(low, high):
                    # Each copy is written, and kept only by counting it: no branch is mispredicted.
                    slots[count] = slot
                    copies[count] = rows[senders[slot]]
                    count += marks[senders[slot]]
            else:
                for slot in range(low, high):
                    copies[count + slot - low] = rows[senders[slot]]
                count += high - low
            counts[destination] = count
    return counts
