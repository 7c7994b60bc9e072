"""Where a public function arrives when it is called with a cluster."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import pyarrow as pa

from kvgraph.cluster.client.calls import Call, checked_options
from kvgraph.cluster.client.handles import ClusterGraph
from kvgraph.cluster.client.placing import Lineage, Placement, Placer
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling
from kvgraph.cluster.transport.protocol import WorkerLost
from kvgraph.cluster.worker import loading
from kvgraph.engine.first_messages import store_rows
from kvgraph.errors import ClusterError, KvgraphError
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.io.frames import is_instance
from kvgraph.io.parts import STANDARD
from kvgraph.io.settings import ReadSettings
from kvgraph.machine import OWN_DESCRIPTORS
from kvgraph.options import Options
from kvgraph.runtime.dispatch import Declaration
from kvgraph.stores.store import MessageStore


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
        given = checked_options(kwargs)
        files = _input_files(*declared.loads(bound.arguments), given) if callable(declared.loads) else None
        # `scratch` names a folder on the workers.
        build = partial(function, *args, **(kwargs | {"scratch": None}))
        return _load(workers, files, build, given)
    for name in bound.arguments.keys() & declared.tables:
        if not _names_attribute(bound.args[0], bound.arguments[name]):
            bound.arguments[name] = _portable(bound.arguments[name])
    return Call(workers, function, bound.args, bound.kwargs).perform()


def _names_attribute(graph: Any, data: Any) -> bool:
    return isinstance(data, str) and isinstance(graph, Graph) and data in graph.vertex_attributes


def _portable(data: Any) -> Any:
    """Return a path, a table or a store in a form that means the same in another process."""
    if isinstance(data, MessageStore):
        return store_rows(data).read_all()
    if _is_path(data):
        return _absolute(data)
    if is_instance(data, "pandas", "Series"):  # its stream leaves out the index, which has the ids
        return data
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, Result):
        return pa.RecordBatchReader.from_stream(data).read_all()
    return data


def _load(
    workers: Workers, files: _SharedFiles | None, build: Callable[[], Graph], given: dict[str, Any]
) -> Graph:
    """Return a graph that the workers read from `files`, or else that the client builds and uploads."""
    placer = Placer(workers, given)
    with workers.turn():
        placer.survey()
        try:
            if files and (placement := files.read(placer)):
                lineage = Lineage(workers, files.read_again, placement)
            else:
                local = build()
                lineage = Lineage(workers, lambda placer: placer.upload(local.contents))
                lineage.placement = lineage.make(placer)
                _spill(local)
            (placement,) = placer.place([lineage])
        except WorkerLost as lost:
            raise ClusterError(f"{lost}, so the graph was not loaded") from None
    stats = placer.totals(placement)
    rows = stats["workers"]
    stats["spilled_bytes"] = sum(row["spilled_bytes"] + row["graph_spilled_bytes"] for row in rows)
    graph = ClusterGraph(lineage, given, stats)
    placer.replay.warn()
    return graph


def _input_files(data: Any, settings: ReadSettings, options: dict[str, Any]) -> _SharedFiles | None:
    """Return the input as files that workers might read, or None if it is the client's alone."""
    vertices = settings.vertices
    paths = data if isinstance(data, list | tuple) else [data]
    if not paths or not all(map(_is_path, paths)) or not (vertices is None or _is_path(vertices)):
        return None
    if vertices is not None:
        settings = replace(settings, vertices=_absolute(vertices))
    return _SharedFiles(list(map(_absolute, paths)), settings, options)


def _is_path(data: Any) -> bool:
    """Whether this is a path that another process can open: not standard input, nor a shell's pipe."""
    return isinstance(data, str | os.PathLike) and not (
        os.fspath(data) == STANDARD or os.fspath(data).startswith(OWN_DESCRIPTORS)
    )


def _absolute(path: Any) -> str:
    return os.path.abspath(os.path.expanduser(path))


@dataclass
class _SharedFiles:
    """A graph's files, which the workers read again if one of them dies."""

    paths: list[str]
    settings: ReadSettings
    options: dict[str, Any]
    #: The files as they were when they were first read.
    stamps: set[loading.Stamp] = field(default_factory=set)

    def read(self, placer: Placer) -> Placement | None:
        """Have the workers load the graph, or return None if they cannot find the files."""
        attempt = placer.run(loading.load_files, self.paths, self.settings, self.options, self.stamps)
        if not attempt.placements:
            return None
        self.stamps = self.stamps or pickling.unpack(attempt.outcomes[0].value, lambda _: None)[1]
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
            raise ClusterError(f"{problem}: no worker finds {', '.join(self.paths)}")
        return placement


def _spill(graph: Graph) -> None:
    """Evict the blocks of the client's copy of a graph, which is kept only in case a worker dies."""
    contents = graph.contents
    for part in (contents.ids, *contents.attributes.values(), contents.edges):
        for block in part.all_blocks():  # type: ignore[attr-defined]
            if not block.pinned:
                block.evict()
