"""Gets graphs and results onto a team: from the client, from other workers, or made again after a loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvgraph.cluster.client.attempt import Attempt, Placement
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.blocks import PARCEL_BYTES, Arrays
from kvgraph.cluster.transport.forwarding import Replay
from kvgraph.cluster.transport.protocol import Entry, Member
from kvgraph.cluster.worker import shards
from kvgraph.cluster.worker.shards import Header, Shard
from kvgraph.cluster.worker.task import Argument, Task
from kvgraph.errors import ClusterError
from kvgraph.machine import LEAST_MEMORY, OVERHEAD
from kvgraph.options import format_size
from kvgraph.progress import notice
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block


@dataclass(eq=False)
class Spread:
    """A graph or a result that belongs on a cluster: where it is now, and how to make it again."""

    workers: Workers
    make: Callable[[Placer], Placement]
    placement: Placement | None = None
    #: Once it is released, it is made only for the moment, for something that was derived from it.
    released: bool = False

    def release(self) -> None:
        self.released, self.placement = True, None


@dataclass
class Placer:
    """Places things on one team. `options` are those chosen for the call, which bind while they move."""

    workers: Workers
    members: list[Member]
    options: dict[str, Any]
    replay: Replay
    #: What each worker has used for the call so far, by address.
    usage: dict[str, Counter[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.check_memory(self.members)
        if "scratch" in self.options:
            self.workers.scratch_folders.add(str(self.options["scratch"]))

    def check_memory(self, members: Iterable[Member]) -> None:
        """Refuse workers that Dask would kill for using the call's budget."""
        budget = self.options.get("memory", LEAST_MEMORY)
        for member in members:
            if member.memory_limit and budget + OVERHEAD > member.memory_limit:
                room = member.memory_limit - OVERHEAD
                lower = f", or lower memory= (--memory) to under {format_size(room)}"
                raise ClusterError(
                    f"Dask stops the worker at {member.address} at {format_size(member.memory_limit)}, and a "
                    f"budget of {format_size(budget)} may take {format_size(budget + OVERHEAD)} with the "
                    f"process itself. Raise the worker's --memory-limit{lower if room > 0 else ''}."
                )

    def attempt(self) -> Attempt:
        return Attempt(self.workers, self.members, self.replay)

    def count(self, attempt: Attempt) -> Attempt:
        for member, outcome in zip(attempt.members, attempt.outcomes, strict=True):
            used = self.usage.setdefault(member.address, Counter())
            used.update(outcome.usage)
            used["peak_memory"] = outcome.usage["peak_memory"]
        return attempt

    def place(self, spreads: Sequence[Spread]) -> list[Placement]:
        """Put all on the team. Those with as many partitions as a graph among them get its owners."""
        placements = [self._available(spread) for spread in spreads]
        plans: dict[int, tuple[int, ...]] = {}
        for number in sorted(range(len(spreads)), key=lambda n: "graph" not in placements[n].header):
            placement = placements[number]
            current = placement.owners if placement.members == self.members else None
            owners = plans.setdefault(len(placement.owners), self.plan(placement.weights, current))
            if owners != current:
                placements[number] = self._moved(placement, owners)
            if not spreads[number].released:
                spreads[number].placement = placements[number]
        return placements

    def plan(self, weights: Sequence[int], current: Sequence[int] | None) -> tuple[int, ...]:
        return shards.balanced(weights, len(self.members), current)

    def ship(self, shard: Shard) -> Placement:
        """Send the client's own graph or result to the team, a few blocks at a time."""
        weights = shards.weights_of(shard)
        owners = shards.balanced([weights[p] for p in sorted(weights)], len(self.members))
        key = (*self.workers.new_key(), "deposit")
        try:
            for rank, member in enumerate(self.members):
                mine = [partition for partition, owner in enumerate(owners) if owner == rank]
                sender = _Sender(self, member, key)
                partitions = [(p, shards.export(shard, p, sender.add)) for p in mine]
                sender.flush(partitions)
            made = self.attempt().run_function(_unload, key, shards.header_of(shard), owners)
            return made.placements[0]
        finally:
            self.workers.free(self.members, key)

    def _available(self, spread: Spread) -> Placement:
        placement = spread.placement
        if placement and (lost := [member for member in placement.holders if member not in self.members]):
            what = "graph" if "graph" in placement.header else "result"
            notice(f"making a {what} again, since the worker at {lost[0].address} is gone with a part of it")
            placement = None
        return placement or spread.make(self)

    def _moved(self, placement: Placement, owners: tuple[int, ...]) -> Placement:
        held = Argument(placement.key)
        call = pickling.pack(
            (_exchange, (held, owners, self.options), {}), lambda x: 0 if x is held else None
        )
        return self.count(self.attempt().run(call, [held])).placements[0]


class _Sender:
    """Deposits blocks with one worker, where they get the numbers that `add` returns."""

    def __init__(self, placer: Placer, member: Member, key: Any) -> None:
        self._placer, self._member, self._key = placer, member, key
        self._waiting: list[Arrays] = []
        self._count = self._bytes = 0

    def add(self, block: Block) -> int:
        if self._bytes >= 4 * PARCEL_BYTES:
            self.flush([])
        self._waiting.append(block.get())
        self._count, self._bytes = self._count + 1, self._bytes + block.nbytes
        return self._count - 1

    def flush(self, partitions: list[tuple[int, Any]]) -> None:
        placer, blocks, self._waiting, self._bytes = self._placer, self._waiting, [], 0
        placer.workers.ask(
            self._member, "deposit", self._key, placer.members, placer.options, blocks, partitions
        )


def _unload(key: Any, header: Header, owners: tuple[int, ...]) -> Shard:
    """On a worker: make a share of what the client has deposited."""
    deposit = Task.current().held(key)
    return shards.assemble(header, owners, deposit.partitions, deposit.blocks.__getitem__)


def _exchange(shard: Shard | None, owners: tuple[int, ...], options: dict[str, Any]) -> Shard:
    """On a worker: give up some partitions and fetch others."""
    task = Task.current()
    with ExecutionContext(task.defaults.updated(**options)) as ctx:
        return exchange(ctx, shard, owners)


def exchange(ctx: ExecutionContext, shard: Shard | None, owners: Sequence[int]) -> Shard:
    """On every worker: the new share, once each partition is with its owner. A newcomer has no share yet.

    A partition that its owner has already stays where it is, even if others have it too.
    """
    task, partitions, leaving = Task.current(), {}, {}
    server = task.server("call", "offer")
    held = task.all_gather(set() if shard is None else set(shards.weights_of(shard)))
    if shard is not None:
        for partition in sorted(held[task.rank]):
            if owners[partition] != task.rank and partition not in held[owners[partition]]:
                leaving[partition] = shards.export(shard, partition, server.offer)
        partitions = {
            p: shards.export(shard, p, lambda b: b) for p in held[task.rank] if owners[p] == task.rank
        }
    offers = task.all_gather((None if shard is None else shards.header_of(shard), leaving))
    partitions |= {p: saved for _, found in offers for p, saved in found.items() if owners[p] == task.rank}

    def fetch(entry: Entry | Block) -> Block:
        return entry if isinstance(entry, Block) else ctx.allocator.put(*task.read(entry))

    header = shards.common_header([header for header, _ in offers if header])
    moved = shards.assemble(header, owners, sorted(partitions.items()), fetch)
    task.barrier()
    server.blocks.clear()
    return moved
