"""The Graph and the Result that a client holds. The data stays on the workers, and streams on demand.

Both are their local classes over blocks that are fetched each time they are read. So whatever a local
graph or result can do, these can, without the client ever holding the whole.
"""

from __future__ import annotations

import itertools
import os
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from kvgraph.cluster.client.placing import Lineage, Placement
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport.blocks import Fetcher
from kvgraph.cluster.transport.protocol import BlockRef, Member, WorkerLost
from kvgraph.cluster.worker import shards
from kvgraph.errors import ClusterError, InputError
from kvgraph.graph.build.dictionary import unified
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.graph import Graph
from kvgraph.graph.result import Result
from kvgraph.graph.table import Table
from kvgraph.io.export import check_output
from kvgraph.options import Options
from kvgraph.runtime.communicator import COMMUNICATOR
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.allocator import Block, UncachedBlock
from kvgraph.storage.atomic import storage_error

_DONE = "_SUCCESS"


class _Handle:
    """A reference to the workers' shards, which last until it is closed or collected."""

    lineage: Lineage
    _view: tuple[Any, Any] | None = None

    def view(self) -> Any:
        """Return a shard with all partitions, whose blocks are fetched when they are read."""
        workers = self.lineage.workers
        placement = self.lineage.placement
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
        self._view = None
        self.lineage = replace(self.lineage, make=_never)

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
    def describe(self) -> dict[str, Any]:
        return Graph.describe(self)

    def _outline(self) -> Graph:
        return Graph(super().contents, self.options)


class ClusterTable(_Handle, Table):
    """Rows on a cluster's workers."""

    options: Options

    @classmethod
    def of(cls, lineage: Lineage) -> Self:
        """Return the handle of rows that workers hold."""
        assert lineage.placement is not None
        table = cls.from_columns({}, lineage.placement.header["result"])
        table.lineage = lineage
        table.options = replace(vars(table).get("options") or Options(), cluster=lineage.workers.client)
        return table

    @property
    def columns(self) -> dict[str, VertexColumn]:
        super().columns  # noqa: B018 - it raises if the result is closed
        columns: dict[str, VertexColumn] = self.view().columns
        return columns


class ClusterResult(ClusterTable, Result):
    """A result on a cluster's workers."""

    def write(self, path: str | os.PathLike[str]) -> None:
        """Stream the rows to one file on the client. A folder, or a name ending in /, gets parts."""
        if os.fspath(path).endswith(os.sep) or os.path.isdir(path):
            self.write_parts(path)
        else:
            super().write(path)

    def write_parts(self, folder: str | os.PathLike[str], extension: str = ".parquet") -> list[str]:
        """Have each worker write its own rows into a new or empty folder, and return the files in order."""
        return _write_parts(self, os.path.abspath(os.path.expanduser(folder)), extension)


@clustered
def _write_parts(result: Result, folder: str, extension: str) -> list[str]:
    """Write a file for each range of partitions, and return all workers' paths, which sort as ids do."""
    comm = COMMUNICATOR.get()
    target = Path(folder)
    try:
        target.mkdir(parents=True, exist_ok=True)
        occupied = any(target.iterdir())
    except OSError as error:
        raise storage_error(error, target, "The parts were not written.") from error
    if occupied:
        raise InputError(f"cannot write parts to {folder}: it is not empty, and old parts would mix with new")
    check_output(target / f"part{extension}")
    mine = sorted(result.columns["id"].blocks)
    # The Arrow type of objects is found from their values, and every part must have the same.
    schema = unified(
        comm.all_gather(pa.schema([(n, column.arrow_type) for n, column in result.columns.items()]))
    )
    grouped = itertools.groupby(enumerate(mine), lambda item: item[1] - item[0])
    ranges = [[partition for _, partition in assigned] for _, assigned in grouped]
    if not len(result) and comm.rank == 0:
        ranges = [[]]
    written = []
    for assigned in ranges:
        columns = {}
        for name, column in result.columns.items():
            columns[name] = VertexColumn(column.kind, {p: column.blocks[p] for p in assigned})
            columns[name].arrow_type = schema.field(name).type
        written.append(str(target / f"part-{assigned[0] if assigned else 0:08}{extension}"))
        Result.from_columns(columns, result.metadata()).write(written[-1])
    paths = sorted(itertools.chain(*comm.all_gather(written)))
    (target / _DONE).touch()
    return paths


def _never(_: Any) -> Any:
    raise AssertionError("an outline has no blocks, and what is closed is not made again")
