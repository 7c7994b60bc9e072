"""kvgraph's extension of a Dask worker: it holds shards for clients, and runs their calls."""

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
from distributed.core import Status

from kvgraph import __version__
from kvgraph.cluster.transport.blocks import Arrays, BlockServer, StagingArea
from kvgraph.cluster.transport.links import LINK
from kvgraph.cluster.transport.protocol import REQUEST, Key, Member, Report
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.migration import MigratingTask
from kvgraph.cluster.worker.shards import Header
from kvgraph.cluster.worker.task import CallRequest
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
    """Return the versions that client and workers must share. Programs travel as one Python's bytecode."""
    return f"kvgraph {__version__} on Python {sys.version_info[0]}.{sys.version_info[1]}"


async def install(clients_versions: str, dask_worker: Any) -> Member | None:
    """Give a worker its agent unless it has one, and return its identity, or None if it is closing."""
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
    """A worker's RPC server, on its event loop. A request names one of the public coroutines."""

    def __init__(self, worker: Any) -> None:
        self.worker = worker
        token = secrets.token_hex(8)
        host = socket.gethostname()
        self.member = Member(worker.address, token, host, _scratch(worker), _memory_limit(worker))
        #: Tasks, shards and block servers.
        self.held: dict[Key, Any] = {}
        self._untidy = False
        self._tidying = asyncio.create_task(self._tidy())
        worker.handlers.update({REQUEST: self._handle, LINK: self._accept})

    def defaults(self, members: Sequence[Member]) -> Options:
        """Return this worker's options: its own threads and folder, and its part of the machine's memory."""
        memory = default_memory() // sum(member.host == self.member.host for member in members)
        if limit := self.worker.memory_manager.memory_limit:
            memory = min(memory, (limit - OVERHEAD) // 2)
        scratch = Path(self.member.scratch) if self.member.scratch else None
        return Options(memory=max(memory, LEAST_MEMORY), threads=self.worker.state.nthreads, scratch=scratch)

    async def prepare(self, call: CallRequest) -> None:
        """Make a call's task, so that its links can be accepted. No member starts before all have one."""
        defaults = self.defaults(call.members)
        self.held[(*call.key, "call")] = MigratingTask(call, self.worker, self.member, self.held, defaults)

    async def start(self, key: Key) -> None:
        self._get((*key, "call")).start()

    async def poll(self, key: Key, seconds: float, stop_asked: bool) -> Report:
        """Report on a call when it ends, or after some seconds."""
        task: MigratingTask = self._get((*key, "call"))
        task.stop_asked |= stop_asked
        with suppress(TimeoutError):
            await asyncio.wait_for(task.ended.wait(), seconds)
        return task.forwarder.report(task.position, task.outcome)

    async def free(self, prefixes: list[Key]) -> None:
        """Stop the calls and drop the data whose keys have these prefixes, and remove their scratch."""

        def matching() -> list[Key]:
            return [key for key in list(self.held) if any(key[: len(start)] == start for start in prefixes)]

        await asyncio.gather(*(self.held[key].stop() for key in matching() if key[-1] == "call"))
        dropped = [self.held.pop(key) for key in matching()]
        self._untidy = True
        await asyncio.to_thread(_release, dropped, collect=not self.held)

    async def directory(self, key: Key) -> tuple[dict[int, Any], Header]:
        """Offer all of a shard's blocks, and return its partitions and its header."""
        shard = self._get(key)
        server = self.held.setdefault((*key, "offered"), BlockServer(self.member, (*key, "offered")))
        partitions = await asyncio.to_thread(shards.export, shard, shards.weights_of(shard), server.offer)
        return partitions, shards.header_of(shard)

    async def block_batch(self, server: Key, first: int) -> list[Arrays]:
        return await asyncio.to_thread(self._get(server).batch, first)

    async def open_upload(
        self, key: Key, members: list[Member], options: dict[str, Any], partitions: dict[int, Any]
    ) -> None:
        """Make a staging area for a client's partitions, since a worker cannot fetch from a client."""
        allocator = BlockAllocator(Budget(self.defaults(members).updated(**options)))
        self.held[key] = StagingArea(self.member, key, allocator)
        self.held[key].directory = partitions

    async def upload(self, key: Key, batch: list[Arrays]) -> None:
        """Add a client's next blocks to their staging area."""
        await asyncio.to_thread(_stage, self._get(key), batch)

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


def _stage(area: StagingArea, batch: list[Arrays]) -> None:
    with area.allocator.budget:
        for arrays in batch:
            area.put(arrays)


def _release(dropped: list[Any], collect: bool) -> None:
    dropped.clear()
    if collect:
        gc.collect()
    BUFFER_POOL.sweep()
    if collect:
        heap.release()


def _scratch(worker: Any) -> str | None:
    """Return the worker's own folder, unless that is on a RAM disk."""
    with suppress(StorageError):
        return str(default_parent(preferred=worker.local_directory))
    return None


def _memory_limit(worker: Any) -> int | None:
    """Return the bytes at which a nanny kills its worker: a fraction of the limit that it was given."""
    limit = worker.memory_manager.memory_limit
    return int(limit * (dask.config.get("distributed.worker.memory.terminate") or 1)) if limit else None
