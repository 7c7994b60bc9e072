"""A call on a cluster, from the client's side: attempts until one is finished.

An attempt ends early in two ways. If a worker joins, the run is suspended and migrates to the larger set of
workers. If a worker dies, those that remain rebuild the graph and resume from the last checkpoint.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from kvgraph.cluster.client.handles import ClusterGraph, ClusterResult, ClusterTable
from kvgraph.cluster.client.placing import Attempt, Lineage, Placement, Placer
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.protocol import WorkerLost
from kvgraph.cluster.worker.shards import Shard
from kvgraph.cluster.worker.task import Argument, chosen
from kvgraph.errors import ClusterError, InputError
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import Options, RunOptions
from kvgraph.progress import notice

#: How many attempts in a row may lose a worker without getting further, before the call is given up.
MAX_LOSSES = 3


def checked_options(kwargs: dict[str, Any]) -> dict[str, Any]:
    """Return the run options among a call's arguments, checked, and with their paths made absolute."""
    given: Any = {name: kwargs[name] for name in RunOptions.__annotations__ if kwargs.get(name) is not None}
    options = Options(memory=1 << 62).updated(**given)
    return {name: getattr(options, name) for name in given}


class Call:
    """A pickled function and its arguments. It can be repeated for as long as their lineages last."""

    def __init__(
        self, workers: Workers, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        self._workers = workers
        self._inputs: list[tuple[Lineage, dict[str, Any] | None, dict[str, Any] | None]] = []
        given = self._given = checked_options(kwargs)
        others = {name: value for name, value in kwargs.items() if name not in given}
        self._packed = pickling.pack((function, args, others), self._stand_in)
        #: The options that were chosen for the call, or for its first graph.
        self.options = next((options for _, options, _ in self._inputs if options is not None), {}) | given

    def perform(self) -> Any:
        """Return the function's value, with a handle for each graph and result in it."""
        placer = Placer(self._workers, self.options)
        with self._workers.turn():
            attempt = self._until_finished(placer)
        value = pickling.unpack(attempt.outcomes[0].value, partial(self._handle, placer, attempt))
        placer.replay.warn()
        return value

    def _until_finished(self, placer: Placer) -> Attempt:
        suspended = None
        losses = 0
        furthest = (-1, 0)  # the stage and the superstep
        while True:
            placer.survey()
            attempt = Attempt(placer)
            try:
                if suspended and not set(suspended.members) <= set(placer.members):
                    raise WorkerLost(min(set(suspended.members) - set(placer.members)).address)
                _placements, arguments = self._placed(placer)
                attempt.run(self._packed, arguments, self._given, suspended, placer.has_newcomer)
                if not attempt.outcomes[0].suspended:
                    return attempt
                suspended = attempt
            except WorkerLost as lost:
                losses = 1 if attempt.position > furthest else losses + 1
                suspended = None
                furthest = max(furthest, attempt.position)
                self._survive(lost, losses)

    def _placed(self, placer: Placer) -> tuple[list[Placement], list[Argument]]:
        """Place the inputs, and return them as arguments. These are valid while the placements are held."""
        placements = placer.place([lineage for lineage, *_ in self._inputs])
        pairs = zip(placements, self._inputs, strict=True)
        return placements, [Argument(place.key, options, stats) for place, (_, options, stats) in pairs]

    def _survive(self, lost: WorkerLost, losses: int) -> None:
        """Return if the call can go on after the loss of a worker, and otherwise raise the reason."""
        if "checkpoint" in self.options and losses <= MAX_LOSSES:
            notice(f"{lost}: going back to the last checkpoint on the workers that remain")
            return
        if self._workers.addresses():
            self._workers.survey()  # removes the dead worker's scratch
        if losses > MAX_LOSSES:
            raise ClusterError(
                f"{lost}, and that has ended {losses} attempts in a row. If workers run out of memory, "
                "lower memory= (--memory)."
            ) from None
        raise ClusterError(
            f"{lost}, and there is no checkpoint to go back to. With checkpoint= (--checkpoint) naming a "
            "folder that all workers share, a run goes on without it."
        ) from None

    def _rebuild(self, number: int, placer: Placer) -> Placement:
        """Compute one of the call's values again, without checkpoints: the folder is a later call's now."""
        _placements, arguments = self._placed(placer)
        for argument in arguments:
            if argument.options:
                argument.options = argument.options | {"checkpoint": None}
        given = {name: value for name, value in self._given.items() if name != "checkpoint"}
        return Attempt(placer).run(self._packed, arguments, given).placements[number]

    def _stand_in(self, value: Any) -> int | None:
        if not isinstance(value, Graph | Result):
            return None
        lineage = _lineage_of(self._workers, value)
        if isinstance(value, Graph):
            options = value.chosen if isinstance(value, ClusterGraph) else chosen(value.options, Options())
            self._inputs.append((lineage, options, value.load_stats))
        else:
            self._inputs.append((lineage, None, None))
        return len(self._inputs) - 1

    def _handle(self, placer: Placer, attempt: Attempt, kept: tuple[int, Any]) -> Any:
        number, facts = kept
        lineage = Lineage(self._workers, partial(self._rebuild, number), attempt.placements[number])
        if "options" in facts:
            return ClusterGraph(lineage, facts["options"], facts["load_stats"])
        if not facts:
            return ClusterTable.of(lineage)
        result = ClusterResult.of(lineage)
        result.graph = None
        result.emitted = None
        if facts["graph"]:
            result.graph = self._handle(placer, attempt, facts["graph"])
        if facts["emitted"]:
            result.emitted = self._handle(placer, attempt, facts["emitted"])
        result.stats.update(placer.totals(attempt.placements[number]))
        return result


def _lineage_of(workers: Workers, value: Graph | Result) -> Lineage:
    """Return a value's lineage. A local one is uploaded at its first use, and stays while it is open."""
    if isinstance(value, ClusterGraph | ClusterResult):
        if value.lineage.released:
            raise InputError(f"the {'graph' if isinstance(value, Graph) else 'result'} is closed")
        if value.lineage.workers is not workers:
            raise InputError("a graph or a result can be used only with the Dask client that made it")
        return value.lineage
    shard: Shard = value.contents if isinstance(value, Graph) else value
    key = id(shard)
    if key not in workers.uploaded:
        workers.uploaded[key] = Lineage(workers, partial(_upload, weakref.ref(shard)))
        weakref.finalize(shard, lambda: workers.uploaded.pop(key).release()).atexit = False
    lineage: Lineage = workers.uploaded[key]
    return lineage


def _upload(reference: weakref.ref[Shard], placer: Placer) -> Placement:
    shard = reference()
    if shard is None:
        raise ClusterError(
            "a lost worker's data cannot be made again: the local graph that it came from is closed"
        )
    return placer.upload(shard)
