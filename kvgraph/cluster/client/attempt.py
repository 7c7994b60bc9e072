"""One attempt at a call: the same function on every member of a team, watched from the client."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.communicator import WorkerLost
from kvgraph.cluster.transport.forwarding import Replay
from kvgraph.cluster.transport.protocol import Key, Member, Outcome
from kvgraph.cluster.worker.shards import Header
from kvgraph.cluster.worker.task import Argument, Order
from kvgraph.errors import ClusterError

_POLL_SECONDS = 0.25


@dataclass(eq=False)
class Placement:
    """A graph or a result as it lies on some workers. They free it when this object is collected."""

    members: list[Member]
    key: Key
    header: Header
    #: For each partition, the rank of its owner among `members`, and its weight.
    owners: tuple[int, ...]
    weights: tuple[int, ...]

    @property
    def holders(self) -> list[Member]:
        """The members that it cannot do without."""
        return [self.members[rank] for rank in sorted(set(self.owners) or {0})]


class Attempt:
    """After `run`, `outcomes` has one for each member, and `placements` the graphs and results they made."""

    def __init__(self, workers: Workers, members: list[Member], replay: Replay) -> None:
        self.workers, self.members, self.key = workers, members, workers.new_key()
        self.outcomes: list[Outcome] = []
        self.placements: list[Placement] = []
        #: The stage and the superstep that it has reached.
        self.position = (-1, 0)
        self._replay = replay

    @property
    def parked(self) -> bool:
        return self.outcomes[0].parked

    def run(
        self,
        call: bytes,
        arguments: Sequence[Argument] = (),
        options: dict[str, Any] | None = None,
        parked: Attempt | None = None,
        wants_stop: Callable[[], bool] = lambda: False,
    ) -> Attempt:
        """Run a packed (function, args, kwargs). Once `wants_stop()`, a run in it parks at a barrier."""
        workers, members = self.workers, self.members
        order = Order(self.key, members, call, list(arguments), options or {}, parked.key if parked else None)
        try:
            workers.ask_all(members, "prepare", order)
            workers.ask_all(members, "start", self.key)
            self._watch(wants_stop)
        except BaseException:
            workers.free(members, self.key)
            raise
        finally:
            self._replay.end_lines()
        if self.parked:
            workers.free_with(self, members, self.key)
        self.placements = [self._placement(number) for number in range(len(self.outcomes[0].shards))]
        workers.free(members, (*self.key, "call"))
        return self

    def run_function(self, function: Callable[..., Any], *args: Any) -> Attempt:
        return self.run(pickling.pack((function, args, {})))

    def _watch(self, wants_stop: Callable[[], bool]) -> None:
        ended: dict[int, Outcome] = {}
        stop = False
        while waiting := [rank for rank in range(len(self.members)) if rank not in ended]:
            asked = [self.members[rank] for rank in waiting]
            reports = self.workers.ask_all(asked, "poll", self.key, _POLL_SECONDS, stop)
            for rank, report in zip(waiting, reports, strict=True):
                self._replay.show(rank, report)
                self.position = max(self.position, report.position)
                if report.outcome:
                    ended[rank] = report.outcome
            if errors := [
                pickling.unpack_error(ended[r].error or b"") for r in sorted(ended) if ended[r].error
            ]:
                raise min(
                    errors, key=lambda error: (isinstance(error, WorkerLost), isinstance(error, ClusterError))
                )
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
