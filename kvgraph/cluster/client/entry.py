"""Where a public function arrives when it is called with a cluster."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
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
from kvgraph.io.settings import ReadSettings
from kvgraph.options import Options
from kvgraph.runtime.dispatch import Declaration


def dispatch(
    client: Any,
    function: Callable[..., Any],
    declared: Declaration,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    """Do on a client's cluster what `function(*args, **kwargs)` does on one machine."""
    workers = Workers.of(Options().updated(cluster=client).cluster)
    bound = inspect.signature(function).bind(*args, **kwargs)
    if declared.loads:
        # A misspelt option is refused even if the workers read the files and the function is never called.
        extra = {name: value for name, value in kwargs.items() if name not in bound.arguments}
        Options(memory=1 << 62).updated(**extra)
        files = _files(*declared.loads(bound.arguments)) if callable(declared.loads) else None
        # `scratch` names a folder on the workers.
        build = partial(function, *args, **(kwargs | {"scratch": None}))
        return _load(workers, files, build, checked_options(kwargs))
    for name in bound.arguments.keys() & declared.tables:
        bound.arguments[name] = _portable(bound.arguments[name])
    return Call(workers, function, bound.args, bound.kwargs).perform()


def _portable(data: Any) -> Any:
    """A file or a table to join, in a form that means the same in another process."""
    if _is_path(data):
        return _absolute(data)
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, Result):
        return pa.RecordBatchReader.from_stream(data).read_all()
    return data


def _load(workers: Workers, files: _Files | None, build: Callable[[], Graph], given: dict[str, Any]) -> Graph:
    """The workers read files that they can see. Anything else is built on the client, and shipped."""
    started = perf_counter()
    replay = Replay(Options(progress=given.get("progress")))
    with workers.turn():
        placer = Placer(workers, workers.survey(), given, replay)
        try:
            if files and (placement := files.read(placer)):
                spread = Spread(workers, files.read_again, placement)
            else:
                local = build()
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


def _files(data: Any, settings: ReadSettings) -> _Files | None:
    """Return the input as files that workers might read, or None if it is the client's alone."""
    vertices = settings.vertices
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(map(_is_path, paths)) or not (vertices is None or _is_path(vertices)):
        return None
    if vertices is not None:
        settings = replace(settings, vertices=_absolute(vertices))
    return _Files(list(map(_absolute, paths)), settings)


def _is_path(data: Any) -> bool:
    """Standard input, and a pipe that the shell has made, are the client's alone."""
    return isinstance(data, str | os.PathLike) and not (
        os.fspath(data) == STANDARD or os.fspath(data).startswith(("/dev/fd/", "/dev/stdin", "/proc/self/"))
    )


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(path))


class _Files:
    """A graph's files, which the workers read again if one of them dies."""

    def __init__(self, paths: list[str], settings: ReadSettings) -> None:
        self._paths, self._settings = paths, settings
        self._options: dict[str, Any] | None = None
        self._sizes: dict[str, int] = {}

    def read(self, placer: Placer) -> Placement | None:
        """None if the workers cannot find them."""
        self._options = placer.options if self._options is None else self._options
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
