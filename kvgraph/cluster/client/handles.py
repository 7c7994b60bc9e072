"""The Graph and the Result that a client holds. The data stays on the workers, and streams on demand.

Both are their local classes over blocks that are fetched each time they are read. So whatever a local
graph or result can do, these can, without the client ever holding the whole.
"""

from __future__ import annotations

import os
from dataclasses import replace
from functools import partial
from typing import Any

from kvgraph.cluster.client.attempt import Placement
from kvgraph.cluster.client.parts import write_parts
from kvgraph.cluster.client.placing import Spread
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport.blocks import Arrays, Fetcher
from kvgraph.cluster.transport.communicator import WorkerLost
from kvgraph.cluster.transport.protocol import Entry
from kvgraph.cluster.worker import shards
from kvgraph.errors import ClusterError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.options import Options
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.allocator import Block, UncachedBlock


class _Handle:
    """What the two have in common: the workers' shares last until it is closed or collected."""

    spread: Spread
    _view: tuple[Any, Any] | None = None

    def view(self) -> Any:
        """The whole, as one machine would have it."""
        workers, placement = self.spread.workers, self.spread.placement
        assert placement is not None
        if self._view is None or self._view[0] is not placement:
            fetcher = Fetcher(lambda entry: _ask(workers, placement, entry))
            found = _explained(workers.ask_all, placement.holders, "directory", placement.key)
            partitions = sorted(item for held, _ in found for item in held.items())

            def fetch(entry: Entry) -> Block:
                return UncachedBlock(entry.layout, load=partial(fetcher.read, entry))  # type: ignore[arg-type]

            header = shards.common_header([header for _, header in found])
            self._view = placement, shards.assemble(header, [0] * len(partitions), partitions, fetch)
        return self._view[1]

    def release(self) -> None:
        """Only what was derived from it still knows how to make it again."""
        self.spread.release()
        self._view, self.spread = None, replace(self.spread, make=_never)

    def __del__(self) -> None:
        self.release()


def _ask(workers: Workers, placement: Placement, entry: Entry) -> list[Arrays]:
    """Whoever can still fetch a block keeps its placement alive."""
    parcel: list[Arrays] = _explained(workers.ask, entry.member, "parcel", entry.server, entry.number)
    return parcel


def _explained(ask: Any, *args: Any) -> Any:
    try:
        return ask(*args)
    except WorkerLost as lost:
        raise ClusterError(f"{lost}, and it held a part of this data: make it again") from lost


def _from_header(inherited: Any) -> Any:
    """A property that needs no partition."""
    return property(lambda self: inherited.fget(self._outline()), doc=inherited.__doc__)


class ClusterGraph(_Handle, Graph):
    """A graph on a cluster's workers. Algorithms and operators that take it run there."""

    def __init__(self, spread: Spread, chosen: dict[str, Any], load_stats: dict[str, Any]) -> None:
        assert spread.placement is not None
        self.spread = spread
        #: The options that were given. For the others, each worker has its own defaults.
        self.chosen = chosen
        outline: Any = shards.assemble(spread.placement.header, spread.placement.owners, (), _never)
        super().__init__(outline, replace(Options(), **chosen, cluster=spread.workers.client), load_stats)

    num_vertices = _from_header(Graph.num_vertices)
    num_edges = _from_header(Graph.num_edges)
    directed = _from_header(Graph.directed)
    details = _from_header(Graph.details)
    id_type = _from_header(Graph.id_type)
    edge_attributes = _from_header(Graph.edge_attributes)
    vertex_attributes = _from_header(Graph.vertex_attributes)

    @property
    def contents(self) -> Contents:
        self._outline()
        contents: Contents = self.view()
        return contents

    @clustered
    def index_of(self, vertex: int | str) -> int:
        return Graph.index_of(self, vertex)

    @clustered
    def describe(self) -> dict[str, Any]:
        return Graph.describe(self)

    def close(self) -> None:
        super().close()
        self.release()
        self.spread.workers.free()

    def _outline(self) -> Graph:
        return Graph(super().contents, self.options)


class ClusterResult(_Handle, Result):
    """A result on a cluster's workers."""

    options: Options

    @classmethod
    def of(cls, spread: Spread, changed: Graph | None) -> ClusterResult:
        """Return the handle of a result that workers hold, with the graph that its program changed."""
        assert spread.placement is not None
        result = cls.from_columns({}, spread.placement.header["result"])
        result.spread, result.graph, result.options = spread, changed, Options(cluster=spread.workers.client)
        return result

    @property
    def columns(self) -> dict[str, VertexColumn]:
        super().columns  # noqa: B018 - it raises if the result is closed
        columns: dict[str, VertexColumn] = self.view().columns
        return columns

    def write(self, path: str | os.PathLike[str]) -> None:
        """Stream the rows to one file on the client. A folder, or a name ending in /, gets parts."""
        if os.fspath(path).endswith(os.sep) or os.path.isdir(path):
            self.write_parts(path)
        else:
            super().write(path)

    def write_parts(self, folder: str | os.PathLike[str], extension: str = ".parquet") -> list[str]:
        """Have each worker write its own rows into a new or empty folder, and return the files in order."""
        return write_parts(self, os.path.abspath(os.path.expanduser(folder)), extension)

    def close(self) -> None:
        super().close()
        self.release()
        self.spread.workers.free()


def _never(_: Any) -> Any:
    raise AssertionError("an outline has no blocks, and what is closed is not made again")
