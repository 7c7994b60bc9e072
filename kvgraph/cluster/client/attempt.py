"""One attempt at a call: the same function on every worker, watched from the client."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.forwarding import LogReplay
from kvgraph.cluster.transport.protocol import Key, Member, Outcome, WorkerLost
from kvgraph.cluster.worker.shards import Header
from kvgraph.cluster.worker.task import Argument, CallRequest
from kvgraph.errors import ClusterError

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


@dataclass
class Attempt:
    """After `run`, `outcomes` has one for each member, and `placements` the graphs and results they made."""

    workers: Workers
    members: list[Member]
    replay: LogReplay
    #: What each worker has used for the call so far, by address. `run` adds to it.
    usage: dict[str, Counter[str]]

    def __post_init__(self) -> None:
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
        workers, members = self.workers, self.members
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
            self.replay.end_lines()
        for member, outcome in zip(members, self.outcomes, strict=True):
            used = self.usage.setdefault(member.address, Counter())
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
                self.replay.show(rank, report)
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
        owners, weights = tuple(row[1] for row in held), tuple(row[2] for row in held)
        placement = Placement(
            self.members, (*self.key, number), self.outcomes[0].shards[number][0], owners, weights
        )
        self.workers.free_with(placement, self.members, placement.key)
        return placement
