"""Gets graphs and results onto workers: from the client, from other workers, or rebuilt after a loss.

Each of these is an `Attempt`, as is the call that then uses them.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from kvgraph.clock import Stopwatch
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.blocks import BATCH_BYTES, BlockServer
from kvgraph.cluster.transport.forwarding import LogReplay
from kvgraph.cluster.transport.protocol import Key, Member, Outcome, WorkerLost
from kvgraph.cluster.worker import migration, shards
from kvgraph.cluster.worker.shards import Header, Shard
from kvgraph.cluster.worker.task import Argument, CallRequest
from kvgraph.errors import ClusterError
from kvgraph.machine import LEAST_MEMORY, OVERHEAD
from kvgraph.options import Options, format_size
from kvgraph.progress import notice

#: How long a worker may hold a poll before it answers with no news.
_POLL_SECONDS = 0.25


@dataclass(eq=False)
class Placement:
    """Where the shards of a graph or a result are. The workers free them when this object is collected."""

    members: list[Member]
    key: Key
    header: Header
    #: For each partition, the rank of its owner among `members`, and its weight.
    owners: tuple[int, ...]
    weights: tuple[int, ...]

    @property
    def holders(self) -> list[Member]:
        """The members that own a partition, or the first if there is none."""
        return [self.members[rank] for rank in sorted(set(self.owners) or {0})]


@dataclass(eq=False)
class Lineage:
    """Where a graph or a result is on a cluster, and how to rebuild it."""

    workers: Workers
    make: Callable[[Placer], Placement]
    placement: Placement | None = None
    #: Once released, it is rebuilt only on the way to something derived from it, and is not kept.
    released: bool = False

    def release(self) -> None:
        self.released = True
        self.placement = None


class Placer:
    """Places shards on a cluster's workers, under the `options` that were chosen for one call."""

    def __init__(self, workers: Workers, options: dict[str, Any]) -> None:
        self.workers = workers
        self.options = options
        self.members: list[Member] = []
        self._seen: set[str] = set()
        self.replay = LogReplay(Options(progress=options.get("progress")))
        self._watch = Stopwatch()
        #: What each worker has used for the call so far, by address.
        self.usage: dict[str, Counter[str]] = {}

    def survey(self) -> None:
        """Make the workers that answer now the `members`."""
        self.members = self.workers.survey()
        self.check_memory(self.members)
        self._seen = {member.address for member in self.members}
        if "scratch" in self.options:
            self.workers.scratch_folders.add(str(self.options["scratch"]))

    def totals(self, placement: Placement) -> dict[str, Any]:
        """Return what a cluster adds to the statistics of a run or a load."""
        own = self._watch.read()
        # The client and the workers compile side by side, so the call has waited for the slowest.
        compiling = max([own.compile_seconds, *(used["compile_seconds"] for used in self.usage.values())])
        owned = Counter(placement.members[rank].address for rank in placement.owners)
        rows = [{"address": at, "partitions": owned[at], **used} for at, used in self.usage.items()]
        return {
            "workers": rows,
            "sent_bytes": sum(used["sent_bytes"] for used in self.usage.values()),
            "moved_bytes": sum(used["moved_bytes"] for used in self.usage.values()),
            "peak_memory": max((used["peak_memory"] for used in self.usage.values()), default=0),
            "seconds": own.seconds + own.compile_seconds - compiling,
            "compile_seconds": compiling,
        }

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
        new = self.workers.addresses() - self._seen
        if not new:
            return False
        self._seen |= new
        try:
            joined = set(self.workers.survey()) - set(self.members)
            self.check_memory(joined)
            return bool(joined)
        except ClusterError as error:
            notice(f"going on without a new worker: {error}")
            return False

    def run(self, function: Callable[..., Any], *args: Any) -> Attempt:
        """Call a function on every member, and return the finished attempt."""
        return Attempt(self).run(pickling.pack((function, args, {})))

    def place(self, lineages: Sequence[Lineage]) -> list[Placement]:
        """Return a placement of each on the members. Those with a graph's partition count get its owners."""
        placements = [self._available(lineage) for lineage in lineages]
        plans: dict[int, tuple[int, ...]] = {}
        graphs_first = sorted(range(len(lineages)), key=lambda n: "graph" not in placements[n].header)
        for number in graphs_first:
            placement = placements[number]
            current = placement.owners if placement.members == self.members else None
            owners = plans.setdefault(len(placement.owners), self.plan(placement.weights, current))
            if owners != current:
                moved = self.run(migration.rebalance, placement.key, owners, self.options)
                placements[number] = moved.placements[0]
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
                server = BlockServer(member, key)
                sent = 0
                partitions = shards.export(shard, (p for p in weights if owners[p] == rank), server.offer)
                self.workers.ask(member, "open_upload", key, self.members, self.options, partitions)
                while sent < len(server.blocks):
                    batch = server.batch(sent, 4 * BATCH_BYTES)
                    self.workers.ask(member, "upload", key, batch)
                    sent += len(batch)
            return self.run(migration.assemble_upload, key, shards.header_of(shard), owners).placements[0]
        finally:
            self.workers.free(self.members, key)

    def _available(self, lineage: Lineage) -> Placement:
        placement = lineage.placement
        if placement is None:
            return lineage.make(self)
        lost = [member for member in placement.holders if member not in self.members]
        if lost:
            what = "graph" if "graph" in placement.header else "result"
            notice(f"making a {what} again, since the worker at {lost[0].address} is gone with a part of it")
            return lineage.make(self)
        return placement


class Attempt:
    """One try at a call: the same function on each of a placer's members, watched from the client.

    After `run`, `outcomes` has one for each member, and `placements` the graphs and results they made.
    """

    def __init__(self, placer: Placer) -> None:
        self.workers = placer.workers
        self.members = placer.members
        self._placer = placer
        self.key = self.workers.new_key()
        self.outcomes: list[Outcome] = []
        self.placements: list[Placement] = []
        #: The stage and the superstep that it has reached.
        self.position = (-1, 0)

    def run(
        self,
        call: bytes,
        arguments: Sequence[Argument] = (),
        options: dict[str, Any] | None = None,
        resumes: Attempt | None = None,
        wants_stop: Callable[[], bool] = lambda: False,
    ) -> Attempt:
        """Run a packed (function, args, kwargs). Once `wants_stop()`, a run in it suspends at a barrier."""
        workers = self.workers
        members = self.members
        request = CallRequest(
            self.key, members, call, list(arguments), options or {}, resumes.key if resumes else None
        )
        try:
            workers.ask_all(members, "prepare", request)
            workers.ask_all(members, "start", self.key)
            self._watch(wants_stop)
        except BaseException:
            workers.free(members, self.key)
            raise
        finally:
            self._placer.replay.end_lines()
        for member, outcome in zip(members, self.outcomes, strict=True):
            used = self._placer.usage.setdefault(member.address, Counter())
            used.update(outcome.usage)
            used["peak_memory"] = outcome.usage["peak_memory"]
        if self.outcomes[0].suspended:
            workers.free_with(self, members, self.key)
        self.placements = [self._placement(number) for number in range(len(self.outcomes[0].shards))]
        workers.free(members, (*self.key, "call"))
        return self

    def _watch(self, wants_stop: Callable[[], bool]) -> None:
        ended: dict[int, Outcome] = {}
        stop = False
        while waiting := [rank for rank in range(len(self.members)) if rank not in ended]:
            asked = [self.members[rank] for rank in waiting]
            reports = self.workers.ask_all(asked, "poll", self.key, _POLL_SECONDS, stop)
            for rank, report in zip(waiting, reports, strict=True):
                self._placer.replay.show(rank, report)
                self.position = max(self.position, report.position)
                if report.outcome:
                    ended[rank] = report.outcome
            failures = filter(None, (ended[rank].error for rank in sorted(ended)))
            if errors := list(map(pickling.unpack_error, failures)):
                # One worker's failure breaks the others' links, so theirs are the least telling errors.
                raise min(errors, key=lambda e: (isinstance(e, WorkerLost), isinstance(e, ClusterError)))
            stop = stop or (len(ended) < len(self.members) and wants_stop())
        self.outcomes = [ended[rank] for rank in sorted(ended)]

    def _placement(self, number: int) -> Placement:
        held = sorted(
            (partition, rank, weight)
            for rank, outcome in enumerate(self.outcomes)
            for partition, weight in outcome.shards[number][1].items()
        )
        owners = tuple(row[1] for row in held)
        weights = tuple(row[2] for row in held)
        header, _ = self.outcomes[0].shards[number]
        placement = Placement(self.members, (*self.key, number), header, owners, weights)
        self.workers.free_with(placement, self.members, placement.key)
        return placement
