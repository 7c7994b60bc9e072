"""Keeps a cluster from being taken for idle while kvgraph uses it.

Dask's idle timeout and adaptive scaling count tasks alone, and kvgraph's calls are not tasks. So each
worker in use gets one that only waits. The lease outlasts each use a little, which bridges the gaps between
a script's calls, and between the blocks of a result that is being read.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

LINGER_SECONDS = 5.0

# Source text, because the scheduler unpickles tasks and need not have kvgraph, and because a worker is held
# before its versions are checked. A task that has seceded takes no thread from others, and its worker is
# never scaled away. It ends when it is cancelled, as it is when its client dies.
_WAIT = """
import time
from distributed import get_worker, secede

worker = get_worker()
task = worker.state.tasks[worker.get_current_task()]
secede()
while task.state in ("executing", "long-running") and worker.status.name not in ("closing", "closed"):
    time.sleep(0.1)
"""


class Lease:
    """A client's waiting tasks. Any thread may use it."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._lock = threading.RLock()
        self._tasks: dict[str | None, Any] = {}
        self._users = 0
        self._expiry = 0.0

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keep the tasks that `cover` starts until a while after the last such block has ended."""
        with self._lock:
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                self._expiry = time.monotonic() + LINGER_SECONDS
            if self._client.status == "running":
                loop = self._client.loop
                loop.add_callback(loop.call_later, LINGER_SECONDS, self._expire)

    def cover(self, addresses: Collection[str]) -> None:
        """Keep a task on just these workers. With none, one task asks an adaptive cluster for a worker."""
        with self._lock:
            places: Collection[str | None] = addresses or [None]
            self._tasks = {address: self._task(address) for address in places}

    def _task(self, address: str | None) -> Any:
        task = self._tasks.get(address)
        if task is None or task.done():
            return self._client.submit(exec, _WAIT, {}, key=f"kvgraph-{uuid4().hex}", workers=address)
        return task

    def _expire(self) -> None:
        with self._lock:
            if not self._users and time.monotonic() >= self._expiry:
                self._tasks = {}  # Dask cancels a task when its future is collected
