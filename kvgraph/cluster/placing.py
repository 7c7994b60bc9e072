"""Gets graphs and results onto a team: from the client, from other workers, or made again after a loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvgraph.cluster import shares, shipping
from kvgraph.cluster.attempt import Attempt, Placement
from kvgraph.cluster.depot import PARCEL_BYTES, Arrays
from kvgraph.cluster.protocol import Entry, Member
from kvgraph.cluster.relay import Replay
from kvgraph.cluster.shares import Header, Share
from kvgraph.cluster.task import Argument, Task
from kvgraph.cluster.workers import Workers
from kvgraph.errors import ClusterError
from kvgraph.machine import LEAST_MEMORY, OVERHEAD
from kvgraph.options import format_size
from kvgraph.progress import notice
from kvgraph.stores.job import Job
from kvgraph.stores.shelf import Block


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
        return shares.balanced(weights, len(self.members), current)

    def ship(self, share: Share) -> Placement:
        """Send the client's own graph or result to the team, a few blocks at a time."""
        weights = shares.weights_of(share)
        owners = shares.balanced([weights[p] for p in sorted(weights)], len(self.members))
        key = (*self.workers.new_key(), "deposit")
        try:
            for rank, member in enumerate(self.members):
                mine = [partition for partition, owner in enumerate(owners) if owner == rank]
                sender = _Sender(self, member, key)
                partitions = [(p, shares.export(share, p, sender.add)) for p in mine]
                sender.flush(partitions)
            made = self.attempt().run_function(_unload, key, shares.header_of(share), owners)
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
        call = shipping.pack(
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


def _unload(key: Any, header: Header, owners: tuple[int, ...]) -> Share:
    """On a worker: make a share of what the client has deposited."""
    deposit = Task.current().held(key)
    return shares.assemble(header, owners, deposit.partitions, deposit.blocks.__getitem__)


def _exchange(share: Share | None, owners: tuple[int, ...], options: dict[str, Any]) -> Share:
    """On a worker: give up some partitions and fetch others."""
    task = Task.current()
    with Job(task.defaults.updated(**options)) as job:
        return exchange(job, share, owners)


def exchange(job: Job, share: Share | None, owners: Sequence[int]) -> Share:
    """On every worker: the new share, once each partition is with its owner. A newcomer has no share yet.

    A partition that its owner has already stays where it is, even if others have it too.
    """
    task, partitions, leaving = Task.current(), {}, {}
    depot = task.depot("call", "offer")
    held = task.gather(set() if share is None else set(shares.weights_of(share)))
    if share is not None:
        for partition in sorted(held[task.rank]):
            if owners[partition] != task.rank and partition not in held[owners[partition]]:
                leaving[partition] = shares.export(share, partition, depot.offer)
        partitions = {
            p: shares.export(share, p, lambda b: b) for p in held[task.rank] if owners[p] == task.rank
        }
    offers = task.gather((None if share is None else shares.header_of(share), leaving))
    partitions |= {p: saved for _, found in offers for p, saved in found.items() if owners[p] == task.rank}

    def fetch(entry: Entry | Block) -> Block:
        return entry if isinstance(entry, Block) else job.shelf.put(*task.read(entry))

    header = shares.common_header([header for header, _ in offers if header])
    moved = shares.assemble(header, owners, sorted(partitions.items()), fetch)
    task.gather(None)
    depot.blocks.clear()
    return moved
