"""The client's connection to a cluster's workers. No wait outlasts the worker that it is for."""

from __future__ import annotations

import asyncio
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import dask
from dask.utils import parse_timedelta

from kvgraph.cluster.client.lease import Lease
from kvgraph.cluster.transport.protocol import Key, Member, WorkerLost, answer, request
from kvgraph.cluster.worker.agent import install, versions
from kvgraph.errors import ClusterError, InputError, KvgraphError

_WATCH_SECONDS = 0.5


class Workers:
    """One for each Dask client. Its methods block, and its coroutines run on the client's event loop."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._turn = threading.RLock()
        self._lease = Lease(client)
        #: The folders that calls have named with `scratch=`.
        self.scratch_folders: set[str] = set()
        #: The lineage of each local graph or result that has been uploaded, by the `id` of its data.
        self.uploaded: dict[int, Any] = {}
        self._members: list[Member] = []
        self._count = 0
        self._unwanted: deque[tuple[Sequence[Member], Key]] = deque()
        self._freeing = asyncio.Lock()

    @classmethod
    def of(cls, client: Any) -> Workers:
        if client.asynchronous:
            raise InputError("cluster must be a blocking Dask client, not one with asynchronous=True")
        workers: Workers = client.extensions.setdefault("kvgraph", cls(client))
        return workers

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the cluster for a call. Calls take turns, since each may use a worker's whole budget."""
        with self._turn, self._lease.held():
            yield

    def new_key(self) -> Key:
        with self._turn:
            self._count += 1
            return self.client.id, self._count

    def addresses(self) -> set[str]:
        """Return the workers that the scheduler knows now."""
        found: set[str] = self._sync(self._addresses)
        return found

    def survey(self) -> list[Member]:
        """Return the workers that answer now, earlier ones first. Each gets an agent if it has none."""
        with self._lease.held():
            found = self._sync(self._survey)
        dead = [member for member in self._members if member not in found]
        self._members = [m for m in self._members if m in found] + sorted(set(found) - set(self._members))
        if dead:
            folders = self.scratch_folders | {member.scratch for member in dead if member.scratch}
            with suppress(WorkerLost):
                self.ask_all(self._members, "reclaim", sorted(folders))
        return list(self._members)

    def ask(self, member: Member, operation: str, *args: Any) -> Any:
        return self.ask_all([member], operation, *args)[0]

    def ask_all(self, members: Iterable[Member], operation: str, *args: Any) -> list[Any]:
        """Return each member's answer. All are asked at once, and the first error does not wait."""

        async def ask() -> list[Any]:
            self._lease.cover([member.address for member in self._members])
            return await asyncio.gather(*(self._ask(member, operation, *args) for member in members))

        with self._lease.held():
            answers: list[Any] = self._sync(ask)
        return answers

    def free(self, members: Sequence[Member] = (), key: Key = ()) -> None:
        """Free a key now, and whatever else is no longer wanted."""
        self._unwanted.append((members, key))
        with suppress(ClusterError):  # the workers free what a closed client has left
            self._sync(self._free)

    def free_with(self, holder: object, members: Sequence[Member], key: Key) -> None:
        """Free a key when an object is collected."""
        weakref.finalize(holder, self._free_soon, members, key).atexit = False

    def _free_soon(self, members: Sequence[Member], key: Key) -> None:
        self._unwanted.append((members, key))
        if self.client.status == "running":
            self.client.loop.add_callback(self._free)

    def _sync(self, function: Any, *args: Any) -> Any:
        if self.client.status != "running":
            raise ClusterError(f"the Dask client is {self.client.status}")
        try:
            return self.client.sync(function, *args)
        except KvgraphError:
            raise
        except OSError as error:
            raise ClusterError(f"the Dask scheduler cannot be reached: {error}") from error

    async def _addresses(self) -> set[str]:
        if self.client.scheduler is None:
            raise ClusterError("the Dask scheduler cannot be reached")
        return set(await self.client.scheduler.ncores())

    async def _survey(self) -> list[Member]:
        timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
        deadline = asyncio.get_running_loop().time() + timeout
        while True:
            addresses = await self._addresses()
            self._lease.cover(addresses)
            if found := list(filter(None, await asyncio.gather(*map(self._greet, addresses)))):
                return found
            if asyncio.get_running_loop().time() > deadline:
                raise ClusterError(f"the cluster has had no worker for {timeout:g} seconds")
            await asyncio.sleep(_WATCH_SECONDS)

    async def _greet(self, address: str) -> Member | None:
        try:
            greeting = self.client.run(install, versions(), workers=[address])
            member: Member | None = (await self._watched(address, greeting))[address]
        except (WorkerLost, OSError):
            return None
        except Exception as error:
            raise ClusterError(f"the worker at {address} cannot run kvgraph: {error}") from error
        return member

    async def _ask(self, member: Member, operation: str, *args: Any) -> Any:
        message = request(member, operation, *args)
        address = member.address
        if self.client.direct_to_workers:
            asking = getattr(self.client.rpc(address), message.pop("op"))(**message)
        else:
            asking = self.client.scheduler.proxy(msg=message, worker=address)
        try:
            reply = await self._watched(address, asking)
        except (OSError, ValueError) as error:  # the second is from a new worker, which has no agent
            await self._addresses()  # raises if it is the scheduler that is gone
            raise WorkerLost(address) from error
        return answer(member, reply)

    async def _watched(self, address: str, asking: Awaitable[Any]) -> Any:
        task = asyncio.ensure_future(asking)
        try:
            while not (await asyncio.wait([task], timeout=_WATCH_SECONDS))[0]:
                if address not in await self._addresses():
                    raise WorkerLost(address)
            return task.result()
        finally:
            task.cancel()

    async def _free(self) -> None:
        async with self._freeing:
            keys: dict[Member, list[Key]] = {}
            while self._unwanted:
                members, key = self._unwanted.popleft()
                for member in members:
                    keys.setdefault(member, []).append(key)
            with suppress(OSError, ClusterError):
                alive = await self._addresses() if keys else set()
                asking = (
                    self._ask(member, "free", keys[member]) for member in keys if member.address in alive
                )
                await asyncio.gather(*asking, return_exceptions=True)
