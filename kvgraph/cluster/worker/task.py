"""One call on one worker: a thread that runs the function on this worker's shards.

It is no Dask task. The scheduler would run a task again after a failure, and would make the workers
wait for free threads one by one.
"""

from __future__ import annotations

import asyncio
import threading
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from distributed.core import send_recv

from kvgraph.clock import Stopwatch
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.blocks import Arrays, BlockServer, Fetcher
from kvgraph.cluster.transport.communicator import DaskCommunicator
from kvgraph.cluster.transport.forwarding import LogForwarder, forward_warnings
from kvgraph.cluster.transport.protocol import BlockRef, Key, Member, Outcome, WorkerLost, answer, request
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.shards import Shard
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.machine import peak_resident_bytes, reusing_memory
from kvgraph.options import Options
from kvgraph.progress import FORWARDER
from kvgraph.runtime.communicator import COMMUNICATOR
from kvgraph.runtime.threads import INTERRUPTER, Interrupter
from kvgraph.storage.process import BUFFER_POOL

_UNWIND_SECONDS = 10  # what a stopped call gets, before it is left to end by itself


@dataclass
class Argument:
    """A graph or a result that a call takes. A graph comes with the options that it was given."""

    key: Key
    options: dict[str, Any] | None = None
    load_stats: dict[str, Any] | None = None


@dataclass
class CallRequest:
    """What the client sends to every member. The pickled call refers to `arguments` by position."""

    key: Key
    members: list[Member]
    #: The function, its args and its kwargs.
    pickled: bytes
    arguments: list[Argument]
    #: The run options among its keyword arguments.
    options: dict[str, Any]
    #: The key of the attempt whose suspended run this one resumes.
    resumes: Key | None = None


class Task(DaskCommunicator):
    """A call's thread, and its communicator too. Code that runs in it finds it with `current`."""

    def __init__(
        self, call: CallRequest, worker: Any, member: Member, held: dict[Key, Any], defaults: Options
    ) -> None:
        """`held` is all that this worker holds for clients, and `defaults` are its own options."""
        super().__init__([each.address for each in call.members], call.members.index(member))
        self.call = call
        self.member = member
        self.held = held
        self.defaults = defaults
        self.forwarder = LogForwarder()
        self.ended = asyncio.Event()
        self.outcome: Outcome | None = None
        self._worker = worker
        self._loop = asyncio.get_running_loop()
        self._fetcher = Fetcher(self._ask)
        self._freed = False
        self._interrupter = Interrupter()
        self._thread = threading.Thread(target=self._run, name="kvgraph-call", daemon=True)

    @staticmethod
    def current() -> Task:
        task = COMMUNICATOR.get()
        assert isinstance(task, Task)
        return task

    def start(self) -> None:
        forward_warnings()
        self.open(self._worker, key=self.call.key)
        self._thread.start()

    async def stop(self) -> None:
        """End the call, however far it has come."""
        self._freed = True
        self.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(_UNWIND_SECONDS):
                while self._thread.is_alive():
                    self._interrupter.interrupt()
                    await asyncio.sleep(0.005)

    def keep(self, key: Key, value: Any) -> None:
        """Hold a value on this worker until the client frees it. `key` must begin with the call's."""
        with self._changed:
            if not self._freed:
                self.held[key] = value

    def read(self, ref: BlockRef) -> Arrays:
        """Return a block's arrays, from whichever worker offers it."""
        if ref.member != self.member:
            return self._fetcher.read(ref)
        server: BlockServer = self.held[ref.server]
        return server.blocks[ref.number].get()

    def _ask(self, member: Member, *operation: Any) -> Any:
        """Return another agent's answer, unless the call fails first."""
        future = asyncio.run_coroutine_threadsafe(self._request(member, *operation), self._loop)
        future.add_done_callback(lambda _: self._wake())
        try:
            with self._changed:
                self._wait(future.done)
        finally:
            future.cancel()
        return answer(member, future.result())

    async def _request(self, member: Member, *operation: Any) -> Any:
        try:
            comm = await self._worker.rpc.connect(member.address)
            try:
                return await send_recv(comm, **request(member, *operation))
            finally:
                self._worker.rpc.reuse(member.address, comm)
        except OSError as error:
            raise WorkerLost(member.address) from error

    def _wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def _run(self) -> None:
        COMMUNICATOR.set(self)
        INTERRUPTER.set(self._interrupter)
        FORWARDER.set(self.forwarder)
        outcome = Outcome()
        spilled = BUFFER_POOL.traffic.spilled_bytes
        watch = Stopwatch()
        try:
            with reusing_memory():
                self._call(outcome)
            self.finish()
        except BaseException as error:
            outcome.error = pickling.pack_error(error, self.member.address)
        outcome.usage = {
            "sent_bytes": self.sent_bytes,
            "moved_bytes": self._fetcher.fetched_bytes,
            "spilled_bytes": self.spilled_bytes,
            "graph_spilled_bytes": BUFFER_POOL.traffic.spilled_bytes - spilled,
            "peak_memory": peak_resident_bytes(),
            "compile_seconds": watch.read().compile_seconds,
        }
        self.outcome = outcome
        with suppress(RuntimeError):  # the worker has closed
            self._loop.call_soon_threadsafe(self.ended.set)

    def _call(self, outcome: Outcome) -> None:
        arguments = [self._resolved(argument) for argument in self.call.arguments]
        function, args, kwargs = pickling.unpack(self.call.pickled, arguments.__getitem__, sources=True)
        outcome.value = pickling.pack(
            function(*args, **kwargs, **self.call.options), lambda value: self._kept(value, outcome)
        )

    def _resolved(self, argument: Argument) -> Graph | Shard | None:
        shard: Shard | None = self.held.get(argument.key)
        if argument.options is None:
            return shard
        assert isinstance(shard, Contents)
        shards.reconcile(shard.edges, self)
        return Graph(shard, replace(self.defaults, **argument.options), argument.load_stats)

    def _kept(self, value: Any, outcome: Outcome) -> tuple[int, dict[str, Any]] | None:
        """Hold a graph or a result that the call returned, and return what the client's handle needs."""
        if not isinstance(value, Graph | Shard):
            return None
        shard = value.contents if isinstance(value, Graph) else value
        number = len(outcome.shards)
        self.keep((*self.call.key, number), shard)
        outcome.shards.append((shards.header_of(shard), shards.weights_of(shard)))
        if isinstance(value, Graph):
            given = chosen(value.options, self.defaults)
            return number, {"options": given, "load_stats": value.load_stats}
        if isinstance(value, Result):
            held = {"graph": value.graph, "emitted": value.emitted}
            value.graph = value.emitted = None
            return number, {name: self._kept(each, outcome) for name, each in held.items()}
        return number, {}


def chosen(options: Options, defaults: Options) -> dict[str, Any]:
    """Return the options that differ from a machine's defaults. The others are left to each worker."""
    found = {field.name: getattr(options, field.name) for field in fields(options) if field.name != "cluster"}
    return {name: value for name, value in found.items() if value != getattr(defaults, name)}
