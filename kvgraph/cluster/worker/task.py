"""One call on one worker: a thread that runs the function on this worker's shares.

It is no Dask task. The scheduler would run a task again after a failure, and would make the members of
a team wait for free threads one by one.
"""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any

from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.blocks import Arrays, BlockServer, Fetcher
from kvgraph.cluster.transport.communicator import DaskCommunicator
from kvgraph.cluster.transport.forwarding import LogForwarder, forward_warnings
from kvgraph.cluster.transport.protocol import Entry, Key, Member, Outcome
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.allocator import reusing_memory
from kvgraph.cluster.worker.migration import Migrating, Migration
from kvgraph.cluster.worker.shards import Shard
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import Options
from kvgraph.progress import FORWARDER
from kvgraph.runtime.communicator import COMMUNICATOR
from kvgraph.runtime.threads import INTERRUPTER, Interrupter
from kvgraph.storage.heap import peak_resident_bytes
from kvgraph.storage.process import BUFFER_POOL

if TYPE_CHECKING:
    from kvgraph.cluster.worker.agent import Agent

_PATIENCE = 10  # seconds that a call gets to unwind, before it is left to end by itself


@dataclass
class Argument:
    """A graph or a result that a call takes. A graph comes with the options that it was given."""

    key: Key
    options: dict[str, Any] | None = None
    load_stats: dict[str, Any] | None = None


@dataclass
class Order:
    """What the client sends to every member. The call's arguments stand for themselves by position."""

    key: Key
    members: list[Member]
    call: bytes
    arguments: list[Argument]
    #: The run options among its keyword arguments.
    options: dict[str, Any]
    #: Where an earlier team parked the run that this one goes on with.
    parked: Key | None = None


class Task(DaskCommunicator):
    """It is also the call's team: what runs in it finds it with `current`."""

    def __init__(self, agent: Agent, order: Order) -> None:
        super().__init__([member.address for member in order.members], order.members.index(agent.member))
        self.key, self.forwarder = order.key, LogForwarder()
        self.defaults = agent.defaults(order.members)
        self.migration = Migration(self, agent.held.get((*order.parked, "parked")) if order.parked else None)
        self.outcome: Outcome | None = None
        self.ended = asyncio.Event()
        self._agent, self._order, self._loop = agent, order, asyncio.get_running_loop()
        self._fetcher, self._freed = Fetcher(self._ask), False
        self._interrupter = Interrupter()
        self._thread = threading.Thread(target=self._run, name="kvgraph-call", daemon=True)

    @staticmethod
    def current() -> Task:
        task = COMMUNICATOR.get()
        assert isinstance(task, Task)
        return task

    def start(self) -> None:
        forward_warnings()
        self.open(self._agent.worker, key=self.key)
        self._thread.start()

    async def stop(self) -> None:
        """End the call, however far it has come."""
        self._freed = True
        self.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_PATIENCE):
                while self._thread.is_alive():
                    self._interrupter.interrupt()
                    await asyncio.sleep(0.005)

    def adopt(self, run: Any) -> bool:
        return self.migration.adopt(run)

    def regroup(self, run: Any) -> None:
        self.migration.regroup(run)

    def held(self, key: Key) -> Any:
        return self._agent.held[key]

    def keep(self, thing: Any, *names: str | int) -> None:
        """Hold something on this worker, under the call's key, until the client frees it."""
        with self._changed:
            if not self._freed:
                self._agent.held[(*self.key, *names)] = thing

    def server(self, *names: str) -> BlockServer:
        self.keep(server := BlockServer(self._agent.member, (*self.key, *names)), *names)
        return server

    def read(self, entry: Entry) -> Arrays:
        """A block's arrays, from whichever worker offers it."""
        if entry.member != self._agent.member:
            return self._fetcher.read(entry)
        server: BlockServer = self.held(entry.server)
        return server.blocks[entry.number].get()

    def _ask(self, entry: Entry) -> list[Arrays]:
        asking = self._agent.ask(entry.member, "parcel", entry.server, entry.number)
        future = asyncio.run_coroutine_threadsafe(asking, self._loop)
        future.add_done_callback(lambda _: self._wake())
        try:
            with self._changed:
                self._wait(future.done)
        finally:
            future.cancel()
        parcel: list[Arrays] = future.result()
        return parcel

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _run(self) -> None:
        COMMUNICATOR.set(self)
        INTERRUPTER.set(self._interrupter)
        FORWARDER.set(self.forwarder)
        outcome, spilled = Outcome(), BUFFER_POOL.traffic.spilled_bytes
        try:
            try:
                with reusing_memory():
                    self._call(outcome)
            except Migrating:
                outcome.parked = True
            self.finish()
        except BaseException as error:
            outcome.error = pickling.pack_error(error, self._agent.member.address)
        outcome.usage = {
            "sent_bytes": self.sent_bytes,
            "moved_bytes": self._fetcher.fetched_bytes,
            "spilled_bytes": self.spilled_bytes,
            "graph_spilled_bytes": BUFFER_POOL.traffic.spilled_bytes - spilled,
            "peak_memory": peak_resident_bytes(),
        }
        self.outcome = outcome
        with suppress(RuntimeError):  # the worker has closed
            self._loop.call_soon_threadsafe(self.ended.set)

    def _call(self, outcome: Outcome) -> None:
        arguments = [self._resolved(argument) for argument in self._order.arguments]
        function, args, kwargs = pickling.unpack(self._order.call, arguments.__getitem__, sources=True)
        outcome.value = pickling.pack(
            function(*args, **kwargs, **self._order.options), lambda thing: self._kept(thing, outcome)
        )

    def _resolved(self, argument: Argument) -> Graph | Shard | None:
        shard: Shard | None = self._agent.held.get(argument.key)
        if argument.options is None:
            return shard
        assert isinstance(shard, Contents)
        shards.reconcile(shard.edges, self)
        return Graph(shard, replace(self.defaults, **argument.options), argument.load_stats)

    def _kept(self, thing: Any, outcome: Outcome) -> tuple[int, dict[str, Any]] | None:
        """Keep a graph or a result of the call's here, and return what the client needs for a handle."""
        if not isinstance(thing, Graph | Shard):
            return None
        shard, number = thing.contents if isinstance(thing, Graph) else thing, len(outcome.shards)
        self.keep(shard, number)
        outcome.shards.append((shards.header_of(shard), shards.weights_of(shard)))
        if isinstance(thing, Graph):
            given = chosen(thing.options, self.defaults)
            return number, {"options": given, "load_stats": thing.load_stats}
        if isinstance(thing, Result) and thing.graph is not None:
            changed, thing.graph = thing.graph, None
            return number, {"graph": self._kept(changed, outcome)}
        return number, {}


def chosen(options: Options, defaults: Options) -> dict[str, Any]:
    """The options that differ from a machine's defaults. The others are left to each worker."""
    found = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "cluster"}
    return {name: value for name, value in found.items() if value != getattr(defaults, name)}
