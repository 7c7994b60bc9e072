"""The communicator on Dask workers: a link from each to each carries store adds and all-gather values.

A link keeps order. So a worker that has every other's value for an all-gather also has all that they added
before it, and a barrier takes one crossing.
"""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kvgraph.arrays.items import Piece
from kvgraph.cluster.transport.links import WINDOW, Link, receive, usable
from kvgraph.cluster.transport.protocol import WorkerLost
from kvgraph.errors import ClusterError
from kvgraph.options import KIB, MIB
from kvgraph.runtime.communicator import Communicator, Sink
from kvgraph.storage.pool import Traffic
from kvgraph.stores.shuffle.store import ShuffleStore

T = TypeVar("T")

_IN_TRANSIT = 12 * MIB  # what one worker has waiting or on its way, over all its links
_ADD_OVERHEAD = 400
_OUT_OF_STEP = "the workers are out of step: a program must act alike on all of them between supersteps"


class RemoteAdd(NamedTuple):
    """A call of `add` on another worker's store, which goes by its number."""

    store: int
    partition: int
    ids: Any
    messages: tuple[np.ndarray, ...]
    key: int


class Gathered(NamedTuple):
    value: Any
    #: How many stores the sender has connected, and whether its call has returned. All must agree.
    position: tuple[int, bool]
    stop_asked: bool


class DaskCommunicator(Communicator):
    """Made and closed on the worker's event loop, and used from the call's threads."""

    def __init__(self, addresses: Sequence[str], rank: int) -> None:
        self.addresses = addresses
        self.rank = rank
        self.size = len(addresses)
        #: Set on any worker, it makes `stop_agreed` true on all of them after the same all-gather.
        self.stop_asked = self.stop_agreed = False
        self._changed = threading.Condition()
        self._failure: BaseException | None = None
        others = [other for other in range(self.size) if other != rank]
        self._links = {other: Link(self._changed) for other in others}
        self._send_buffers: dict[int, list[RemoteAdd]] = {other: [] for other in others}
        self._buffered = dict.fromkeys(others, 0)
        self._gathered: dict[int, deque[Gathered]] = {other: deque() for other in others}
        self.packet_bytes = max(_IN_TRANSIT // (WINDOW + 1) // max(len(others), 1), 64 * KIB)
        self._stores: weakref.WeakValueDictionary[int, ShuffleStore] = weakref.WeakValueDictionary()
        self._traffic: dict[int, Traffic] = {}
        self._connected = 0
        self._gathering = False
        self._returned = False
        self._receivers = ThreadPoolExecutor(max(len(others), 1), "kvgraph-receiver")
        self._adding = threading.Lock()  # an add may sort, and the budget has room for one more sort
        self._tasks: list[asyncio.Task[None]] = []

    @property
    def sent_bytes(self) -> int:
        return sum(link.sent_bytes for link in self._links.values())

    @property
    def spilled_bytes(self) -> int:
        """What the connected stores have written to their backends."""
        return sum(traffic.spilled_bytes for traffic in self._traffic.values())

    def connect(self, store: ShuffleStore, owner: Callable[[int], int]) -> Sink:
        with self._changed:
            number = self._connected
            self._connected = self._connected + 1
            self._stores[number] = store
            self._traffic[id(store.stats)] = store.stats
            self._changed.notify_all()
        return _RemoteSink(self, number, store, owner)

    def disconnect(self, stores: Sequence[ShuffleStore]) -> None:
        with self._adding, self._changed:
            for number in [number for number, store in self._stores.items() if store in stores]:
                del self._stores[number]

    def all_gather(self, value: T) -> list[T]:
        mine = Gathered(value, (self._connected, self._returned), self.stop_asked)
        with self._changed:
            for other in self._links:
                self._post(other, mine)
            self._gathering = True
            self._changed.notify_all()
            self._wait(lambda: all(self._gathered.values()))
            self._gathering = False
            found = [mine if r == self.rank else self._gathered[r].popleft() for r in range(self.size)]
        if any(each.position != mine.position for each in found):
            raise ClusterError(_OUT_OF_STEP)
        self.stop_agreed = any(each.stop_asked for each in found)
        return [each.value for each in found]

    def finish(self) -> None:
        """Wait at the call's last barrier."""
        self._returned = True
        self.barrier()

    def send(self, other: int, add: RemoteAdd, size: int) -> None:
        """Put an add into the next packet to a worker. This waits while that worker is behind."""
        with self._changed:
            self._send_buffers[other].append(add)
            self._buffered[other] += size + _ADD_OVERHEAD
            if self._buffered[other] >= self.packet_bytes:
                self._post(other, None)

    def fail(self, error: BaseException) -> None:
        """Make every wait, now or later, raise an error."""
        with self._changed:
            self._failure = self._failure or error
            self._changed.notify_all()

    def open(self, worker: Any, **greeting: Any) -> None:
        """Start the links to the other workers."""

        async def keep(other: int) -> None:
            try:
                await self._links[other].run(worker, self.addresses[other], sender=self.rank, **greeting)
            except Exception:
                self.fail(WorkerLost(self.addresses[other]))

        self._tasks = [asyncio.create_task(keep(other)) for other in self._links]

    async def accept(self, comm: Any, sender: int) -> None:
        """Receive from another worker's link, for as long as it lasts."""

        async def deliver(packet: tuple[list[RemoteAdd], Gathered | None]) -> None:
            adds, gathered = packet
            if adds:
                await asyncio.wrap_future(self._receivers.submit(self._deliver, sender, adds))
            if gathered:
                with self._changed:
                    self._gathered[sender].append(gathered)
                    self._changed.notify_all()

        try:
            await receive(comm, deliver)
        except OSError:
            self.fail(WorkerLost(self.addresses[sender]))
        except Exception as error:
            self.fail(error)

    def close(self) -> None:
        self.fail(ClusterError("the call was stopped"))
        for task in self._tasks:
            task.cancel()
        self._receivers.shutdown(wait=False)

    def _post(self, other: int, gathered: Gathered | None) -> None:
        link = self._links[other]
        self._wait(lambda: link.unanswered < WINDOW)
        adds = self._send_buffers[other]
        self._send_buffers[other] = []
        self._buffered[other] = 0
        if adds or gathered:
            link.post((adds, gathered))

    def _wait(self, ready: Callable[[], object]) -> None:
        self._changed.wait_for(lambda: self._failure or ready())
        if self._failure:
            raise self._failure

    def _deliver(self, sender: int, adds: list[RemoteAdd]) -> None:
        """Add a packet's messages to their stores, which a worker that lags has yet to connect."""
        try:
            last = max(add.store for add in adds)
            with self._changed:
                self._wait(lambda: last < self._connected or (self._gathering and not self._gathered[sender]))
            if last >= self._connected:
                raise ClusterError(_OUT_OF_STEP)
            with self._adding:
                while adds:
                    add = adds.pop(0)
                    if (store := self._stores.get(add.store)) is None or store.closed:
                        raise ClusterError(_OUT_OF_STEP)
                    ids = add.ids if isinstance(add.ids, range) else usable(add.ids)
                    arrays = [usable(array) for array in add.messages]
                    messages = store.kind.unflatten(arrays) if store.kind.varying else arrays[0]
                    store.add(add.partition, ids, messages, add.key, copy=False)
        except Exception as error:
            self.fail(error)


class _RemoteSink:
    def __init__(
        self, comm: DaskCommunicator, number: int, store: ShuffleStore, owner: Callable[[int], int]
    ) -> None:
        self._comm = comm
        self._number = number
        self._store = store
        self._owner = owner

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        comm = self._comm
        kind = self._store.kind
        owner = self._owner(partition)
        if owner == comm.rank:
            self._store.add(partition, vertex_ids, messages, key, copy=copy)
            return
        ids = vertex_ids if isinstance(vertex_ids, range) else np.asarray(vertex_ids)
        for batch in Piece(ids, kind.column(messages)).split(comm.packet_bytes) if len(ids) else ():
            kept = batch.copy() if copy else batch
            add = RemoteAdd(self._number, partition, kept.ids, kind.flatten(kept.messages), key)
            comm.send(owner, add, kept.nbytes)
