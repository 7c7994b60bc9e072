"""A one-way stream of packets from a worker to another, over a Dask comm, with back-pressure.

The receiver answers each packet once it has delivered it, and the sender has only a few unanswered.
Nothing is ever sent again: a link that breaks ends the call, so nothing can arrive twice.
"""

from __future__ import annotations

import asyncio
import pickle
import threading
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
from distributed.comm import connect
from distributed.protocol.serialize import ToPickle

from kvgraph.options import KIB

#: The name of the handler that accepts links on a worker.
LINK = "kvgraph_link"
#: How many packets may be in flight.
WINDOW = 3
_OWN_FRAME = 32 * KIB  # larger arrays go to the socket without a copy


class Link:
    """The sending end. Whoever posts to it holds `changed`, which is notified when `unanswered` falls."""

    def __init__(self, changed: threading.Condition) -> None:
        self.unanswered = self.sent_bytes = 0
        self._changed = changed
        self._loop = asyncio.get_running_loop()
        self._packets: asyncio.Queue[Any] = asyncio.Queue()

    def post(self, packet: Any) -> None:
        """Queue a packet, from any thread. Its arrays must not change."""
        self.unanswered += 1
        self._loop.call_soon_threadsafe(self._packets.put_nowait, _framed(packet))

    async def run(self, worker: Any, address: str, **greeting: Any) -> None:
        """Connect and send, until the task is cancelled or the comm breaks."""
        comm = await connect(address, handshake_overrides={"compression": None}, **worker.connection_args)
        try:
            await comm.write({"op": LINK, "reply": False, **greeting})
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._count_answers(comm))
                while True:
                    written = await comm.write(await self._packets.get())
                    self.sent_bytes += written
        finally:
            comm.abort()

    async def _count_answers(self, comm: Any) -> None:
        while True:
            await comm.read()
            with self._changed:
                self.unanswered -= 1
                self._changed.notify_all()


async def receive(comm: Any, deliver: Callable[[Any], Awaitable[None]]) -> None:
    """Deliver and answer a link's packets, until an error such as the closing of the comm."""
    while True:
        await deliver(_unframed(await comm.read()))
        await comm.write(True)


def usable(array: np.ndarray) -> np.ndarray:
    """Return an array that has crossed the network as kernels take it: aligned and writable."""
    return array if array.flags.carray else array.copy()


def _framed(packet: Any) -> Any:
    frames: list[pickle.PickleBuffer] = []

    def stays_inside(buffer: pickle.PickleBuffer) -> bool:
        if large := buffer.raw().nbytes >= _OWN_FRAME:
            frames.append(buffer)
        return not large

    body = pickle.dumps(packet, 5, buffer_callback=stays_inside)
    # Dask reads a message's first frame into the header's memory, where an array would not be aligned.
    return ToPickle((np.zeros(1), body, frames))


def _unframed(message: Any) -> Any:
    _, body, frames = message.data if isinstance(message, ToPickle) else message  # within one process
    return pickle.loads(body, buffers=frames)
