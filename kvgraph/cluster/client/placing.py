"""Gets graphs and results onto workers: from the client, from other workers, or rebuilt after a loss."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from kvgraph.cluster.client.attempt import Attempt, Placement
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.blocks import BATCH_BYTES, BlockServer
from kvgraph.cluster.transport.forwarding import LogReplay
from kvgraph.cluster.transport.protocol import Member
from kvgraph.cluster.worker import migration, shards
from kvgraph.cluster.worker.shards import Shard
from kvgraph.errors import ClusterError
from kvgraph.machine import LEAST_MEMORY, OVERHEAD
from kvgraph.options import format_size
from kvgraph.progress import notice


@dataclass(eq=False)
class Lineage:
    """Where a graph or a result is on a cluster, and how to rebuild it."""

    workers: Workers
    make: Callable[[Placer], Placement]
    placement: Placement | None = None
    #: Once released, it is rebuilt only on the way to something derived from it, and is not kept.
    released: bool = False

    def release(self) -> None:
        self.released, self.placement = True, None


@dataclass
class Placer:
    """Places shards on one set of workers, under the `options` that were chosen for the call."""

    workers: Workers
    members: list[Member]
    options: dict[str, Any]
    replay: LogReplay
    #: What each worker has used for the call so far, by address.
    usage: dict[str, Counter[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.check_memory(self.members)
        self._seen = {member.address for member in self.members}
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

    def has_newcomer(self) -> bool:
        """Whether a usable worker has joined since the last time that this was asked."""
        if not (new := self.workers.addresses() - self._seen):
            return False
        self._seen |= new
        try:
            joined = set(self.workers.survey()) - set(self.members)
            self.check_memory(joined)
            return bool(joined)
        except ClusterError as error:
            notice(f"going on without a new worker: {error}")
            return False

    def attempt(self) -> Attempt:
        return Attempt(self.workers, self.members, self.replay, self.usage)

    def run(self, function: Callable[..., Any], *args: Any) -> Attempt:
        """Call a function on every member, and return the finished attempt."""
        return self.attempt().run(pickling.pack((function, args, {})))

    def place(self, lineages: Sequence[Lineage]) -> list[Placement]:
        """Return a placement of each on the members. Those with a graph's partition count get its owners."""
        placements = [self._available(lineage) for lineage in lineages]
        plans: dict[int, tuple[int, ...]] = {}
        for number in sorted(range(len(lineages)), key=lambda n: "graph" not in placements[n].header):
            placement = placements[number]
            current = placement.owners if placement.members == self.members else None
            owners = plans.setdefault(len(placement.owners), self.plan(placement.weights, current))
            if owners != current:
                placements[number] = self.run(
                    migration.rebalance, placement.key, owners, self.options
                ).placements[0]
            if not lineages[number].released:
                lineages[number].placement = placements[number]
        return placements

    def plan(self, weights: Sequence[int], current: Sequence[int] | None) -> tuple[int, ...]:
        return shards.balanced(weights, len(self.members), current)

    def upload(self, shard: Shard) -> Placement:
        """Send the client's own graph or result to the members, a batch of blocks at a time."""
        weights = shards.weights_of(shard)
        owners = shards.balanced([weights[p] for p in sorted(weights)], len(self.members))
        key = self.workers.new_key()
        try:
            for rank, member in enumerate(self.members):
                server, sent = BlockServer(member, key), 0
                partitions = shards.export(shard, (p for p in weights if owners[p] == rank), server.offer)
                self.workers.ask(member, "open_upload", key, self.members, self.options, partitions)
                while sent < len(server.blocks):
                    self.workers.ask(member, "upload", key, batch := server.batch(sent, 4 * BATCH_BYTES))
                    sent += len(batch)
            return self.run(migration.assemble_upload, key, shards.header_of(shard), owners).placements[0]
        finally:
            self.workers.free(self.members, key)

    def _available(self, lineage: Lineage) -> Placement:
        placement = lineage.placement
        if placement and (lost := [member for member in placement.holders if member not in self.members]):
            what = "graph" if "graph" in placement.header else "result"
            notice(f"making a {what} again, since the worker at {lost[0].address} is gone with a part of it")
            placement = None
        return placement or lineage.make(self)
