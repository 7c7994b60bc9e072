"""On the workers: moves partitions to new owners, and a run with them between two supersteps.

To migrate a run, each worker stages what a checkpoint would hold, and the call ends. The new set of workers
makes the same call on the graph's new shards, and each fetches the values, flags and pending messages of
the partitions that it now owns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from kvgraph.cluster.transport.blocks import Arrays, BlockServer, StagingArea
from kvgraph.cluster.transport.protocol import BlockRef, Key, Outcome
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.shards import Header, Shard
from kvgraph.cluster.worker.task import Task
from kvgraph.engine.checkpoint.snapshot import RunSnapshot
from kvgraph.engine.run import Run
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block, BlockAllocator
from kvgraph.storage.budget import Budget


def assemble_upload(key: Key, header: Header, owners: Sequence[int]) -> Shard:
    """Return the shard that the client has uploaded to this worker."""
    staged: StagingArea = Task.current().held[key]
    return shards.assemble(header, owners, staged.directory, lambda ref: staged.blocks[ref.number])


def rebalance(key: Key, owners: Sequence[int], given: dict[str, Any]) -> Shard:
    """Return the `exchange` of the shard that is held under `key`. A worker that has just joined has none."""
    task = Task.current()
    return exchange(task.held.get(key), owners, task.defaults.updated(**given))


def exchange(shard: Shard | None, owners: Sequence[int], options: Options) -> Shard:
    """Return this worker's new shard, once each partition is with its owner. Every worker must call this.

    A partition that its owner has already is not fetched, even if others have it too.
    """
    task = Task.current()
    staying = {}
    leaving = {}
    server = BlockServer(task.member, (*task.call.key, "call", "offer"))
    task.keep(server.key, server)
    held = task.all_gather(set() if shard is None else set(shards.weights_of(shard)))
    if shard is not None:
        mine = held[task.rank]
        staying = shards.export(shard, (p for p in mine if owners[p] == task.rank), lambda block: block)
        leaving = shards.export(shard, (p for p in mine if p not in held[owners[p]]), server.offer)
    offers = task.all_gather((None if shard is None else shards.header_of(shard), leaving))
    arriving = {p: saved for _, offered in offers for p, saved in offered.items() if owners[p] == task.rank}
    header = shards.common_header([header for header, _ in offers if header])

    def fetch(ref: BlockRef | Block) -> Block:
        return ref if isinstance(ref, Block) else ctx.allocator.put(*task.read(ref))

    with ExecutionContext(options) as ctx:
        moved = shards.assemble(header, owners, staying | arriving, fetch)
        task.barrier()
    server.blocks.clear()
    return moved


class _Suspended(BaseException):
    """Unwinds a call whose run has been staged for migration."""


class _StagedArchive(NamedTuple):
    """Any worker's staging area, read as an archive is."""

    directory: dict[str, Any]
    get: Callable[[BlockRef], Arrays]
    path: str = "the migrating run"


class MigratingTask(Task):
    """A task that can suspend its run, or resume another's. The stages of a call are its runs, in order."""

    #: The stage and the superstep that the call has reached.
    position = (-1, 0)
    #: The stage that the last attempt suspended, or -1. The workers agree on it at the first stage.
    _resumed_stage = -1

    def adopt(self, run: Run) -> bool:
        staged: StagingArea | None = self.held.get((*(self.call.resumes or ()), "suspended"))
        stage = self.position[0] + 1
        self.position = stage, 0
        if stage == 0:
            self._resumed_stage = max(self.all_gather(staged.directory["stage"] if staged else -1))
        if stage != self._resumed_stage:
            return False
        directories = self.all_gather(staged.directory if staged else None)
        archives: list[Any] = [_StagedArchive(directory, self.read) for directory in directories if directory]
        snapshot = RunSnapshot(run)
        snapshot.restore(archives, check_first=False)  # checking would fetch everything twice
        self.barrier()
        snapshot.adopt(archives)
        if staged:
            staged.blocks.clear()
        return True

    def regroup(self, run: Run) -> None:
        stage = self.position[0]
        options = run.ctx.options
        self.position = stage, run.superstep
        if run.finished or stage < self._resumed_stage or not self.is_due(run):
            return
        if options.store == "memory":  # that backend has no room for a second copy
            options = replace(options, store="file")
        staged: Any = StagingArea(self.member, (*self.call.key, "suspended"), BlockAllocator(Budget(options)))
        RunSnapshot(run).write(staged)
        staged.directory["stage"] = stage
        self.keep(staged.key, staged)
        raise _Suspended

    def is_due(self, run: Run) -> bool:
        """Whether to migrate now. A later stage needs checkpoints, or the earlier ones would run again."""
        return self.stop_agreed and (self.position[0] == 0 or run.ctx.options.checkpoint is not None)

    def _call(self, outcome: Outcome) -> None:
        try:
            super()._call(outcome)
        except _Suspended:
            outcome.suspended = True
