"""The saved form of a graph: its blocks as they are, in an archive. See docs/formats.md."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.lib.format import descr_to_dtype, dtype_to_descr

from kvgraph.arrays.items import ItemType
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edges import EdgePartition
from kvgraph.graph.partitioning import Partitioning
from kvgraph.graph.routing import Routes
from kvgraph.progress import progress
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block
from kvgraph.storage.archive import Archive, archive_kind, write_archive

FORMAT_VERSION = 2

#: Turns a block into its entry in a directory, or the reverse.
Store = Callable[[Block], Any]
Fetch = Callable[[Any], Block]


def is_saved_graph(path: str | os.PathLike[str]) -> bool:
    """Is this file meant to be a saved graph? A damaged one is then refused, not read as text."""
    return archive_kind(path) is not None or (
        os.path.isfile(path) and os.fspath(path).lower().endswith(".kvg")
    )


def save_contents(graph: Contents, ctx: ExecutionContext, path: str | os.PathLike[str]) -> None:
    partitioning = graph.partitioning
    with write_archive(path, "graph", FORMAT_VERSION) as archive:
        graph.edges.routing(ctx)
        partitions = []
        with progress(ctx.options, "Saving", total=partitioning.partitions) as update:
            for partition in range(partitioning.partitions):
                saved = export_partition(graph, partition, lambda block: archive.put_paged(block.get()))
                partitions.append(saved)
                update(partition + 1)
        archive.directory.update(export_header(graph), partitions=partitions)


def open_contents(path: str | os.PathLike[str], ctx: ExecutionContext) -> Contents:
    archive = Archive(path, "graph", FORMAT_VERSION)
    graph = import_header(archive.directory, ctx.comm.size)
    for partition in graph.partitioning.owned_by(ctx.comm.rank):
        import_partition(graph, partition, archive.directory["partitions"][partition], archive.block)
    archive.directory.clear()
    return graph


def export_header(graph: Contents) -> dict[str, Any]:
    """Return the graph's counts, types and details as plain data."""
    partitioning = graph.partitioning
    return {
        "vertices": partitioning.num_vertices,
        "edges": graph.num_edges,
        "stored_edges": graph.edges.count,
        "directed": graph.directed,
        "partition_bits": partitioning.bits,
        "edge_bits": partitioning.edge_bits,
        "id_type": _export_kind(graph.ids.kind),
        "vertex_attributes": {name: _export_kind(column.kind) for name, column in graph.attributes.items()},
        "edge_attributes": {name: _export_dtype(dtype) for name, dtype in graph.edges.attributes.items()},
        "details": graph.details,
    }


def import_header(header: dict[str, Any], workers: int) -> Contents:
    """Return the graph that a header describes, without its partitions."""
    partitioning = Partitioning.spread(
        header["vertices"], header["partition_bits"], header["edge_bits"], workers
    )
    attributes = {name: _import_dtype(*dtype) for name, dtype in header["edge_attributes"].items()}
    return Contents(
        VertexColumn(_import_kind(header["id_type"]), {}),
        {name: VertexColumn(_import_kind(kind), {}) for name, kind in header["vertex_attributes"].items()},
        Adjacency(partitioning, attributes, {}, header["stored_edges"]),
        header["edges"],
        header["directed"],
        header["details"],
    )


def export_partition(graph: Contents, partition: int, store: Store) -> dict[str, Any]:
    """One partition as plain data, with `store(block)` in place of each block."""
    edges = graph.edges.partitions[partition]
    saved = {
        "ids": list(map(store, graph.ids.blocks[partition])),
        "attributes": {name: list(map(store, c.blocks[partition])) for name, c in graph.attributes.items()},
        "edge_count": edges.count,
        "senders": edges.senders,
        "offsets": store(edges.index),
        "edges": {name: list(map(store, blocks)) for name, blocks in edges.columns.items()},
    }
    if graph.edges.routes is not None:
        routes = graph.edges.routes[partition]
        saved["routes"] = {
            "outgoing": list(map(store, routes.outgoing)),
            "incoming": list(map(store, routes.incoming)),
            "reached": store(routes.reached),
            "slots": routes.slots,
        }
    return saved


def import_partition(graph: Contents, partition: int, saved: dict[str, Any], fetch: Fetch) -> None:
    """The reverse of `export_partition`."""
    graph.ids.blocks[partition] = list(map(fetch, saved["ids"]))
    for name, entries in saved["attributes"].items():
        graph.attributes[name].blocks[partition] = list(map(fetch, entries))
    columns = {name: list(map(fetch, entries)) for name, entries in saved["edges"].items()}
    graph.edges.partitions[partition] = EdgePartition(
        saved["edge_count"], saved["senders"], graph.partitioning.edge_bits, fetch(saved["offsets"]), columns
    )
    if routes := saved.get("routes"):
        outgoing, incoming = (list(map(fetch, routes[side])) for side in ("outgoing", "incoming"))
        graph.edges.routes = graph.edges.routes or {}
        graph.edges.routes[partition] = Routes(outgoing, incoming, fetch(routes["reached"]), routes["slots"])


def _export_kind(kind: Any) -> dict[str, Any]:
    if isinstance(kind, ItemType):
        return {"dtype": _export_dtype(kind.dtype), "varying": kind.varying, "packed": kind.packed}
    return {"arrow": pa.schema([("", kind)]).serialize().to_pybytes()}


def _import_kind(saved: dict[str, Any]) -> Any:
    if "arrow" in saved:
        return pa.ipc.read_schema(pa.py_buffer(saved["arrow"])).field(0).type
    return ItemType(_import_dtype(*saved["dtype"]), saved["varying"], saved["packed"])


def _export_dtype(dtype: np.dtype[Any]) -> list[Any]:
    return [dtype_to_descr(dtype.base), list(dtype.shape)]


def _import_dtype(descr: Any, shape: list[int]) -> np.dtype[Any]:
    return np.dtype((descr_to_dtype(descr), tuple(shape)))
