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
from kvgraph.cluster.client.placing import Lineage
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport.blocks import Fetcher
from kvgraph.cluster.transport.protocol import BlockRef, Member, WorkerLost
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
    """A reference to the workers' shards, which last until it is closed or collected."""

    lineage: Lineage
    _view: tuple[Any, Any] | None = None

    def view(self) -> Any:
        """Return a shard with all partitions, whose blocks are fetched when they are read."""
        workers, placement = self.lineage.workers, self.lineage.placement
        assert placement is not None
        if self._view is None or self._view[0] is not placement:
            # The fetcher holds the placement, so the workers keep any block that can still be read.
            fetcher = Fetcher(lambda member, *request: _ask(workers, placement, [member], *request)[0])
            found = _ask(workers, placement, placement.holders, "directory", placement.key)
            partitions = {p: saved for held, _ in found for p, saved in held.items()}

            def fetch(ref: BlockRef) -> Block:
                return UncachedBlock(ref.layout, load=partial(fetcher.read, ref))  # type: ignore[arg-type]

            header = shards.common_header([header for _, header in found])
            self._view = placement, shards.assemble(header, [0] * len(partitions), partitions, fetch)
        return self._view[1]

    def release(self) -> None:
        """Free the workers' shards. Values derived from this one keep its lineage, so they can be rebuilt."""
        self.lineage.release()
        self._view, self.lineage = None, replace(self.lineage, make=_never)

    def close(self) -> None:
        """Free the memory and the scratch space on the workers now."""
        super().close()  # type: ignore[misc]
        self.release()
        self.lineage.workers.free()

    def __del__(self) -> None:
        self.release()


def _ask(workers: Workers, _placement: Placement, members: list[Member], *request: Any) -> list[Any]:
    try:
        return workers.ask_all(members, *request)
    except WorkerLost as lost:
        raise ClusterError(f"{lost}, and it held a part of this data: make it again") from lost


def _from_header(inherited: Any) -> Any:
    """Return a property of `Graph` that is answered from the header, without asking the workers."""
    return property(lambda self: inherited.fget(self._outline()), doc=inherited.__doc__)


class ClusterGraph(_Handle, Graph):
    """A graph on a cluster's workers. Algorithms and operators that take it run there."""

    def __init__(self, lineage: Lineage, chosen: dict[str, Any], load_stats: dict[str, Any]) -> None:
        assert lineage.placement is not None
        self.lineage = lineage
        #: The options that were given. For the others, each worker has its own defaults.
        self.chosen = chosen
        outline: Any = shards.assemble(lineage.placement.header, lineage.placement.owners, {}, _never)
        super().__init__(outline, replace(Options(), **chosen, cluster=lineage.workers.client), load_stats)

    num_vertices = _from_header(Graph.num_vertices)
    num_edges = _from_header(Graph.num_edges)
    directed = _from_header(Graph.directed)
    details = _from_header(Graph.details)
    id_type = _from_header(Graph.id_type)
    edge_attributes = _from_header(Graph.edge_attributes)
    vertex_attributes = _from_header(Graph.vertex_attributes)

    @property
    def contents(self) -> Contents:
        self._outline()  # it raises if the graph is closed
        contents: Contents = self.view()
        return contents

    @clustered
    def index_of(self, vertex: int | str) -> int:
        return Graph.index_of(self, vertex)

    @clustered
    def describe(self) -> dict[str, Any]:
        return Graph.describe(self)

    def _outline(self) -> Graph:
        return Graph(super().contents, self.options)


class ClusterResult(_Handle, Result):
    """A result on a cluster's workers."""

    options: Options

    @classmethod
    def of(cls, lineage: Lineage, changed: Graph | None) -> ClusterResult:
        """Return the handle of a result that workers hold, with the graph that its program changed."""
        assert lineage.placement is not None
        result = cls.from_columns({}, lineage.placement.header["result"])
        result.lineage, result.graph, result.options = (
            lineage,
            changed,
            Options(cluster=lineage.workers.client),
        )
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


def _never(_: Any) -> Any:
    raise AssertionError("an outline has no blocks, and what is closed is not made again")
