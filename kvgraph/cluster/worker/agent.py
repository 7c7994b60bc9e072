"""kvgraph's presence on a Dask worker: it holds shares for clients, and runs their calls."""

from __future__ import annotations

import asyncio
import gc
import pickle
import secrets
import socket
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import dask
from distributed.core import Status, send_recv

from kvgraph import __version__
from kvgraph.cluster.transport.blocks import Arrays, BlockServer, Deposit
from kvgraph.cluster.transport.communicator import WorkerLost
from kvgraph.cluster.transport.links import LINK
from kvgraph.cluster.transport.protocol import REQUEST, Key, Member, Report, answer, request
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.shards import Header
from kvgraph.cluster.worker.task import Order, Task
from kvgraph.errors import ClusterError, StorageError
from kvgraph.machine import LEAST_MEMORY, OVERHEAD, default_memory
from kvgraph.options import Options
from kvgraph.storage import heap
from kvgraph.storage.allocator import BlockAllocator
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.scratch import default_parent, reclaim

_TIDY_SECONDS = 2
_CLOSING = (Status.closing, Status.closed)


def versions() -> str:
    """What must be the same on the client and every worker. Programs travel as one Python's bytecode."""
    return f"kvgraph {__version__} on Python {sys.version_info[0]}.{sys.version_info[1]}"


async def install(clients_versions: str, dask_worker: Any) -> Member | None:
    """Give a worker its agent, unless it has one. One that is closing is no member."""
    if dask_worker.status in _CLOSING:
        return None
    if clients_versions != versions():
        raise ClusterError(
            f"it has {versions()}, and the client has {clients_versions}. Install the same versions on both."
        )
    if "kvgraph" not in dask_worker.extensions:
        dask_worker.extensions["kvgraph"] = Agent(dask_worker)
    member: Member = dask_worker.extensions["kvgraph"].member
    return member


class Agent:
    """It lives on the worker's event loop. A request names one of its coroutines."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        token, host = secrets.token_hex(8), socket.gethostname()
        self.member = Member(worker.address, token, host, _scratch(worker), _memory_limit(worker))
        #: Calls, shares, depots and parked runs.
        self.held: dict[Key, Any] = {}
        self._untidy = False
        self._tidying = asyncio.create_task(self._tidy())
        worker.handlers.update({REQUEST: self._handle, LINK: self._accept})

    def defaults(self, members: Sequence[Member]) -> Options:
        """This worker's options: its own threads and folder, and its part of the machine's memory."""
        memory = default_memory() // sum(member.host == self.member.host for member in members)
        if limit := self.worker.memory_manager.memory_limit:
            memory = min(memory, (limit - OVERHEAD) // 2)
        scratch = Path(self.member.scratch) if self.member.scratch else None
        return Options(memory=max(memory, LEAST_MEMORY), threads=self.worker.state.nthreads, scratch=scratch)

    async def ask(self, member: Member, operation: str, *args: Any) -> Any:
        """Ask another worker's agent."""
        try:
            comm = await self.worker.rpc.connect(member.address)
            try:
                reply = await send_recv(comm, **request(member, operation, *args))
            finally:
                self.worker.rpc.reuse(member.address, comm)
        except OSError as error:
            raise WorkerLost(member.address) from error
        return answer(member, reply)

    async def prepare(self, order: Order) -> None:
        """Be ready for a call's links. No member starts before all are."""
        self.held[(*order.key, "call")] = Task(self, order)

    async def start(self, key: Key) -> None:
        self._get((*key, "call")).start()

    async def poll(self, key: Key, seconds: float, stop_asked: bool) -> Report:
        """Report on a call when it ends, or after some seconds."""
        task: Task = self._get((*key, "call"))
        task.stop_asked |= stop_asked
        with suppress(TimeoutError):
            await asyncio.wait_for(task.ended.wait(), seconds)
        return task.forwarder.report(task.migration.position, task.outcome)

    async def free(self, prefixes: list[Key]) -> None:
        """Stop the calls and drop the data whose keys begin so, and remove their scratch."""

        def matching() -> list[Key]:
            return [key for key in list(self.held) if any(key[: len(start)] == start for start in prefixes)]

        await asyncio.gather(*(self.held[key].stop() for key in matching() if key[-1] == "call"))
        dropped = [self.held.pop(key) for key in matching()]
        self._untidy = True
        await asyncio.to_thread(_release, dropped, collect=not self.held)

    async def directory(self, key: Key) -> tuple[dict[int, Any], Header]:
        """Offer all of a share's blocks, and return its partitions and its header."""
        shard = self._get(key)
        server = self.held.setdefault((*key, "offered"), BlockServer(self.member, (*key, "offered")))
        mine = sorted(shards.weights_of(shard))
        partitions = await asyncio.to_thread(lambda: {p: shards.export(shard, p, server.offer) for p in mine})
        return partitions, shards.header_of(shard)

    async def parcel(self, server: Key, first: int) -> list[Arrays]:
        return await asyncio.to_thread(self._get(server).parcel, first)

    async def deposit(
        self,
        key: Key,
        members: list[Member],
        options: dict[str, Any],
        blocks: list[Arrays],
        partitions: list[tuple[int, Any]],
    ) -> None:
        """Shelve blocks from the client, for the call that will make a share of them."""
        if key not in self.held:
            self.held[key] = Deposit(BlockAllocator(Budget(self.defaults(members).updated(**options))))
        await asyncio.to_thread(self.held[key].add, blocks, partitions)

    async def reclaim(self, folders: list[str]) -> None:
        """Remove the scratch of dead workers, as far as this one can reach it."""
        for folder in folders:
            await asyncio.to_thread(reclaim, Path(folder))

    async def close(self) -> None:
        """Dask calls this when the worker closes."""
        self._tidying.cancel()
        await self.free([()])

    def _get(self, key: Key) -> Any:
        if key not in self.held:
            raise ClusterError(f"the worker at {self.member.address} no longer holds this graph or result")
        return self.held[key]

    async def _handle(self, token: str, body: bytes) -> dict[str, Any]:
        if token != self.member.token:
            return {}
        try:
            operation, args = pickle.loads(body)
            reply = pickle.dumps((await getattr(self, operation)(*args), None), 5)
        except Exception as error:
            reply = pickle.dumps((None, error))
        # A worker that closes stops its calls, and that must read as its loss, not as their failure.
        return {} if self.worker.status in _CLOSING else {"body": reply}

    async def _accept(self, comm: Any, key: Key, sender: int) -> None:
        try:
            if task := self.held.get((*key, "call")):
                await task.accept(comm, sender)
        finally:
            comm.abort()

    async def _tidy(self) -> None:
        """Free what clients that are gone have left, and what only reference cycles keep alive."""
        while True:
            await asyncio.sleep(_TIDY_SECONDS)
            for client in {key[0] for key in list(self.held)}:
                with suppress(OSError):
                    events = await self.worker.scheduler.events(topic=client)
                    last = events[-1][1] if events else None
                    if isinstance(last, dict) and last.get("action") == "remove-client":
                        await self.free([(client,)])
            if self._untidy and not any(key[-1] == "call" for key in list(self.held)):
                self._untidy = False
                await asyncio.to_thread(_release, [], collect=True)


def _release(dropped: list[Any], collect: bool) -> None:
    dropped.clear()
    if collect:
        gc.collect()
    BUFFER_POOL.sweep()
    if collect:
        heap.release()


def _scratch(worker: Any) -> str | None:
    """The worker's own folder, unless that is on a RAM disk."""
    with suppress(StorageError):
        return str(default_parent(preferred=worker.local_directory))
    return None


def _memory_limit(worker: Any) -> int | None:
    """A nanny kills its worker at a fraction of the limit that it was given."""
    limit = worker.memory_manager.memory_limit
    return int(limit * (dask.config.get("distributed.worker.memory.terminate") or 1)) if limit else None
