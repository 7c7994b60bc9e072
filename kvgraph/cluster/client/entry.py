"""Where a public function arrives when it is called with a cluster."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from time import perf_counter
from typing import Any

import pyarrow as pa

from kvgraph.cluster.client.attempt import Placement
from kvgraph.cluster.client.calls import Call, checked_options, totals
from kvgraph.cluster.client.handles import ClusterGraph
from kvgraph.cluster.client.placing import Placer, Spread
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.communicator import WorkerLost
from kvgraph.cluster.transport.forwarding import Replay
from kvgraph.cluster.worker import loading
from kvgraph.errors import ClusterError, InputError, KvgraphError
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.io.parts import STANDARD
from kvgraph.io.reading import read
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options

_LOADERS = ("read", "from_edges", "from_edge_tuples")


def dispatch(client: Any, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do on a client's cluster what `function(*args, **kwargs)` does on one machine."""
    workers = Workers.of(Options().updated(cluster=client).cluster)
    if function.__name__ in _LOADERS:
        return _load(workers, function, args, kwargs)
    bound = inspect.signature(function).bind(*args, **kwargs)
    if "data" in bound.arguments:
        bound.arguments["data"] = _portable(bound.arguments["data"])
    return Call(workers, function, bound.args, bound.kwargs).perform()


def _portable(data: Any) -> Any:
    """A file or a table to join, in a form that means the same in another process."""
    if _is_path(data):
        return _absolute(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, Result):
        return pa.RecordBatchReader.from_stream(data).read_all()
    return data


def _load(
    workers: Workers, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Graph:
    """The workers read files that they can see. Anything else is built on the client, and shipped."""
    given, started = checked_options(kwargs), perf_counter()
    replay = Replay(Options(progress=given.get("progress")))
    with workers.turn():
        placer = Placer(workers, workers.survey(), given, replay)
        try:
            files = _files(args, kwargs) if function is read else None
            if files and (placement := files.read(placer)):
                spread = Spread(workers, files.read_again, placement)
            else:
                # `scratch` names a folder on the workers.
                local = function(*args, **(kwargs | {"scratch": None}))
                spread = Spread(workers, lambda placer: placer.ship(local.contents))
                spread.placement = placer.ship(local.contents)
                _set_aside(local)
            (placement,) = placer.place([spread])
        except WorkerLost as lost:
            raise ClusterError(f"{lost}, so the graph was not loaded") from None
    stats: dict[str, Any] = totals(placer.usage, placement) | {"seconds": perf_counter() - started}
    stats["spilled_bytes"] = sum(
        row["spilled_bytes"] + row["graph_spilled_bytes"] for row in stats["workers"]
    )
    graph = ClusterGraph(spread, given, stats)
    replay.warn()
    return graph


def _files(args: tuple[Any, ...], kwargs: dict[str, Any]) -> _Files | None:
    """The files of a call to `read`, if workers might read them."""
    arguments = inspect.signature(read).bind(*args, **kwargs).arguments
    Options(memory=1 << 62).updated(**arguments.get("run_options", {}))
    given = {name: arguments[name] for name in ReadSettings.__dataclass_fields__ if name in arguments}
    data, vertices = arguments["data"], given.get("vertices")
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(map(_is_path, paths)) or not (vertices is None or _is_path(vertices)):
        return None
    if vertices is not None:
        given["vertices"] = _absolute(vertices)
    return _Files(list(map(_absolute, paths)), ReadSettings(**given), checked_options(kwargs))


def _is_path(data: Any) -> bool:
    """Standard input, and a pipe that the shell has made, are the client's alone."""
    return isinstance(data, str | os.PathLike) and not (
        os.fspath(data) == STANDARD or os.fspath(data).startswith(("/dev/fd/", "/dev/stdin", "/proc/self/"))
    )


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(path))


class _Files:
    """A graph's files, which the workers read again if one of them dies."""

    def __init__(self, paths: list[str], settings: ReadSettings, options: dict[str, Any]) -> None:
        self._paths, self._settings, self._options = paths, settings, options
        self._sizes: dict[str, int] = {}

    def read(self, placer: Placer) -> Placement | None:
        """None if the workers cannot find them."""
        attempt = placer.attempt().run_function(
            loading.load_files, self._paths, self._settings, self._options
        )
        if not placer.count(attempt).placements:
            return None
        sizes = dict(pickling.unpack(attempt.outcomes[0].value, lambda _: None)[1])
        self._sizes = self._sizes or sizes
        if changed := self._sizes.items() ^ sizes.items():
            raise InputError(f"{min(changed)[0]} has gone, changed or appeared since the graph was loaded")
        return attempt.placements[0]

    def read_again(self, placer: Placer) -> Placement:
        problem = "a lost worker's part of the graph cannot be read again"
        try:
            placement = self.read(placer)
        except WorkerLost:
            raise
        except KvgraphError as error:
            raise ClusterError(f"{problem}: {error}") from error
        if placement is None:
            raise ClusterError(f"{problem}: no worker finds {', '.join(self._paths)}")
        return placement


def _set_aside(graph: Graph) -> None:
    """The client keeps a graph that it built in case a worker dies, but on disk."""
    contents = graph.contents
    for part in (contents.ids, *contents.attributes.values(), contents.edges):
        for block in part.all_blocks():  # type: ignore[attr-defined]
            if not block.pinned:
                block.evict()
