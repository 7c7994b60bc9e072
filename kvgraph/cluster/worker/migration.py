"""Hands a run from one team to the next, between two supersteps.

The old team parks what a checkpoint would hold, each worker on its own shelf, and ends its call. The
new team makes the same call on the graph's new shares, and each worker fetches the values, flags and
pending messages of the partitions that are now its own.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from kvgraph.cluster.transport.blocks import Arrays, BlockServer
from kvgraph.cluster.transport.protocol import Entry
from kvgraph.engine.checkpoint import Snapshot
from kvgraph.engine.run import Run
from kvgraph.storage.allocator import BlockAllocator
from kvgraph.storage.budget import Budget

if TYPE_CHECKING:
    from kvgraph.cluster.worker.task import Task


class Migrating(BaseException):
    """Unwinds a call whose run has been parked."""


class MigratedRun:
    """One worker's part of a parked run. It is written as an archive is."""

    def __init__(self, stage: int, server: BlockServer, allocator: BlockAllocator) -> None:
        self.stage, self.server, self._allocator = stage, server, allocator
        self.directory: dict[str, Any] = {}

    def put(self, arrays: Sequence[np.ndarray]) -> Entry:
        return self.server.offer(self._allocator.put(*(array.copy() for array in arrays)))


class _Reader:
    """Any worker's part of a parked run, read as an archive is."""

    path = "the parked run"

    def __init__(self, task: Task, directory: dict[str, Any]) -> None:
        self._task, self.directory = task, directory

    def get(self, entry: Entry) -> Arrays:
        return self._task.read(entry)


class Migration:
    """A task's side of both steps. The stages of a call are its runs, in order."""

    def __init__(self, task: Task, earlier: MigratedRun | None) -> None:
        #: The stage and the superstep that the call has reached.
        self.position = (-1, 0)
        self._task, self._earlier = task, earlier
        self._parked_stage: int | None = None

    def adopt(self, run: Run) -> bool:
        task, earlier, stage = self._task, self._earlier, self.position[0] + 1
        self.position = stage, 0
        if self._parked_stage is None:
            self._parked_stage = max(task.all_gather(earlier.stage if earlier else -1))
        if stage != self._parked_stage:
            return False
        directories = task.all_gather(earlier.directory if earlier else None)
        readers: list[Any] = [_Reader(task, directory) for directory in directories if directory]
        snapshot = Snapshot(run)
        snapshot.restore(readers, check_first=False)  # which would fetch everything twice
        task.barrier()
        snapshot.adopt(readers)
        if earlier:
            earlier.server.blocks.clear()
        return True

    def regroup(self, run: Run) -> None:
        stage = self.position[0]
        self.position = stage, run.superstep
        if run.finished or stage < (self._parked_stage or 0) or not self.is_due(run):
            return
        options = run.ctx.options
        # The memory backend has no room for a second copy.
        allocator = BlockAllocator(
            Budget(replace(options, store="file") if options.store == "memory" else options)
        )
        parked: Any = MigratedRun(stage, self._task.server("parked", "blocks"), allocator)
        Snapshot(run).write(parked)
        self._task.keep(parked, "parked")
        raise Migrating

    def is_due(self, run: Run) -> bool:
        """Without checkpoints, a later stage goes on as it is: the next team would redo the earlier ones."""
        return self._task.stop_agreed and (self.position[0] == 0 or run.ctx.options.checkpoint is not None)
