"""A call on a cluster, from the client's side: attempts until one is finished.

An attempt ends early in two ways. If a worker joins, the run is parked and the larger team goes on with
it. If a worker dies, those that remain make its graph again and resume from the last checkpoint.
"""

from __future__ import annotations

import weakref
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import perf_counter
from typing import Any

from kvgraph.cluster.client.attempt import Attempt, Placement
from kvgraph.cluster.client.handles import ClusterGraph, ClusterResult
from kvgraph.cluster.client.placing import Placer, Spread
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.communicator import WorkerLost
from kvgraph.cluster.transport.forwarding import Replay
from kvgraph.cluster.worker.shards import Shard
from kvgraph.cluster.worker.task import Argument, chosen
from kvgraph.errors import ClusterError, InputError
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import Options, RunOptions
from kvgraph.progress import notice

#: A call is given up when so many attempts in a row lose a worker without getting further.
MAX_LOSSES = 3


def checked_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """The run options among a call's arguments, with paths that mean the same in any working folder."""
    given: Any = {name: kwargs[name] for name in RunOptions.__annotations__ if kwargs.get(name) is not None}
    options = Options(memory=1 << 62).updated(**given)
    return {name: getattr(options, name) for name in given}


class Call:
    """A function with its arguments, packed. It can be made again for as long as their sources last."""

    def __init__(
        self, workers: Workers, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._workers = workers
        self._inputs: list[tuple[Spread, dict[str, Any] | None, dict[str, Any] | None]] = []
        given = self._given = checked_options(kwargs)
        others = {name: value for name, value in kwargs.items() if name not in given}
        self._packed = pickling.pack((function, args, others), self._stand_in)
        #: The options that were chosen for the call, or for its first graph.
        self.options = next((options for _, options, _ in self._inputs if options is not None), {}) | given

    def perform(self) -> Any:
        """Return the function's value, with a handle for each graph and result in it."""
        replay, started = Replay(Options(progress=self.options.get("progress"))), perf_counter()
        usage: dict[str, Counter[str]] = {}
        with self._workers.turn():
            attempt = self._persist(replay, usage)
        value = pickling.unpack(attempt.outcomes[0].value, partial(self._handle, attempt, usage, started))
        replay.warn()
        return value

    def _persist(self, replay: Replay, usage: dict[str, Counter[str]]) -> Attempt:
        workers, parked, losses, furthest = self._workers, None, 0, (-1, 0)
        while True:
            placer = Placer(workers, workers.survey(), self.options, replay, usage)
            attempt = placer.attempt()
            try:
                if parked and not set(parked.members) <= set(placer.members):
                    raise WorkerLost(min(set(parked.members) - set(placer.members)).address)
                _placements, arguments = self._placed(placer)
                placer.count(attempt.run(self._packed, arguments, self._given, parked, _Doorkeeper(placer)))
                if not attempt.parked:
                    return attempt
                parked = attempt
            except WorkerLost as lost:
                losses = 1 if attempt.position > furthest else losses + 1
                parked, furthest = None, max(furthest, attempt.position)
                self._survive(lost, losses)

    def _placed(self, placer: Placer) -> tuple[list[Placement], list[Argument]]:
        """The arguments last as long as their placements do."""
        placements = placer.place([spread for spread, *_ in self._inputs])
        pairs = zip(placements, self._inputs, strict=True)
        return placements, [Argument(place.key, options, stats) for place, (_, options, stats) in pairs]

    def _survive(self, lost: WorkerLost, losses: int) -> None:
        if "checkpoint" in self.options and losses <= MAX_LOSSES:
            notice(f"{lost}: going back to the last checkpoint on the workers that remain")
            return
        if self._workers.addresses():
            self._workers.survey()  # for the dead worker's scratch
        if losses > MAX_LOSSES:
            raise ClusterError(
                f"{lost}, and that has ended {losses} attempts in a row. If workers run out of memory, "
                "lower memory= (--memory)."
            ) from None
        raise ClusterError(
            f"{lost}, and there is no checkpoint to go back to. With checkpoint= (--checkpoint) naming a "
            "folder that all workers share, a run goes on without it."
        ) from None

    def _again(self, number: int, placer: Placer) -> Placement:
        """Make one of the call's values again. The checkpoint folder now belongs to a later call."""
        _placements, arguments = self._placed(placer)
        for argument in arguments:
            argument.options = argument.options and argument.options | {"checkpoint": None}
        given = {name: value for name, value in self._given.items() if name != "checkpoint"}
        return placer.count(placer.attempt().run(self._packed, arguments, given)).placements[number]

    def _stand_in(self, thing: Any) -> int | None:
        if not isinstance(thing, Graph | Result):
            return None
        spread = _spread_of(self._workers, thing)
        if isinstance(thing, Graph):
            options = thing.chosen if isinstance(thing, ClusterGraph) else chosen(thing.options, Options())
            self._inputs.append((spread, options, thing.load_stats))
        else:
            self._inputs.append((spread, None, None))
        return len(self._inputs) - 1

    def _handle(
        self, attempt: Attempt, usage: dict[str, Counter[str]], started: float, kept: tuple[int, Any]
    ) -> Graph | Result:
        number, facts = kept
        spread = Spread(self._workers, partial(self._again, number), attempt.placements[number])
        if "options" in facts:
            return ClusterGraph(spread, facts["options"], facts["load_stats"])
        changed: Any = facts.get("graph") and self._handle(attempt, usage, started, facts["graph"])
        result = ClusterResult.of(spread, changed)
        result.stats.update(totals(usage, attempt.placements[number]), seconds=perf_counter() - started)
        return result


def totals(usage: dict[str, Counter[str]], placement: Placement) -> dict[str, Any]:
    """What a cluster adds to the statistics of a run or a load."""
    owned = Counter(placement.members[rank].address for rank in placement.owners)
    rows = [{"address": address, "partitions": owned[address], **used} for address, used in usage.items()]
    return {
        "workers": rows,
        "sent_bytes": sum(used["sent_bytes"] for used in usage.values()),
        "moved_bytes": sum(used["moved_bytes"] for used in usage.values()),
        "peak_memory": max((used["peak_memory"] for used in usage.values()), default=0),
    }


class _Doorkeeper:
    """Tells whether a worker has joined that the run should take in."""

    def __init__(self, placer: Placer) -> None:
        self._placer = placer
        self._seen = {member.address for member in placer.members}

    def __call__(self) -> bool:
        if not (new := self._placer.workers.addresses() - self._seen):
            return False
        self._seen |= new
        try:
            joined = set(self._placer.workers.survey()) - set(self._placer.members)
            self._placer.check_memory(joined)
            return bool(joined)
        except ClusterError as error:
            notice(f"going on without a new worker: {error}")
            return False


_shipped: dict[tuple[int, int], Spread] = {}


def _spread_of(workers: Workers, thing: Graph | Result) -> Spread:
    """A local graph or result is shipped when it is first used, and stays for as long as the original."""
    if isinstance(thing, ClusterGraph | ClusterResult):
        if thing.spread.released:
            raise InputError(f"the {'graph' if isinstance(thing, Graph) else 'result'} is closed")
        if thing.spread.workers is not workers:
            raise InputError("a graph or a result can be used only with the Dask client that made it")
        return thing.spread
    shard: Shard = thing.contents if isinstance(thing, Graph) else thing
    key = id(workers), id(shard)
    if key not in _shipped:
        _shipped[key] = Spread(workers, partial(_ship, weakref.ref(shard)))
        weakref.finalize(shard, lambda: _shipped.pop(key).release()).atexit = False
    return _shipped[key]


def _ship(reference: weakref.ref[Shard], placer: Placer) -> Placement:
    if (shard := reference()) is None:
        raise ClusterError(
            "a lost worker's data cannot be made again: the local graph that it came from is closed"
        )
    return placer.ship(shard)
