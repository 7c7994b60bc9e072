"""A worker's shard of a graph or a result: exported by partitions, and assembled from them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.saved import Fetch, Store, export_header, export_partition, import_header, import_partition
from kvgraph.graph.table import Table
from kvgraph.runtime.communicator import Communicator

Shard = Contents | Table
Header = dict[str, Any]
_TOLERANCE = 1.1  # the heaviest worker may have this much more than it would after balancing


def header_of(shard: Shard) -> Header:
    """Return the metadata of the whole graph or result, which is the same on every worker."""
    if isinstance(shard, Table):
        kinds = {name: column.kind for name, column in shard.columns.items()}
        return {"result": shard.metadata(), "columns": kinds, "class": type(shard)}
    sides = (shard.edges, shard.edges.flipped)
    return {"graph": export_header(shard), "routed": [side.routes is not None for side in sides if side]}


def common_header(headers: Sequence[Header]) -> Header:
    """Return a header with only the routing tables that all have: an interrupted call leaves some more."""
    if "routed" not in headers[0]:
        return headers[0]
    sides = zip(*(header["routed"] for header in headers), strict=False)
    return headers[0] | {"routed": [all(routed) for routed in sides]}


def weights_of(shard: Shard) -> dict[int, int]:
    """Return the weight of each partition held: its vertices, plus its out-edges and in-edges."""
    if isinstance(shard, Table):
        return dict.fromkeys(next(iter(shard.columns.values())).blocks, 1)
    routes = shard.edges.routes or {}
    incoming = {p: sum(block.nbytes // 2 for block in routes[p].incoming) for p in routes}
    return {
        p: shard.partitioning.size(p) + e.count + incoming.get(p, 0)
        for p, e in shard.edges.partitions.items()
    }


def export(shard: Shard, partitions: Iterable[int], store: Store) -> dict[int, Any]:
    """Return some partitions as plain data, with `store(block)` in place of each block."""
    if isinstance(shard, Table):
        columns = shard.columns.items()
        return {p: {name: list(map(store, c.blocks[p])) for name, c in columns} for p in sorted(partitions)}
    return {p: [export_partition(side, p, store) for side in _sides(shard, p)] for p in sorted(partitions)}


def assemble(header: Header, owners: Sequence[int], partitions: dict[int, Any], fetch: Fetch) -> Shard:
    """Return a shard of exported partitions, with the block `fetch(entry)` for each of their entries."""
    if "result" in header:
        columns = {name: VertexColumn(kind, {}) for name, kind in header["columns"].items()}
        for partition, saved in sorted(partitions.items()):
            for name, entries in saved.items():
                columns[name].blocks[partition] = list(map(fetch, entries))
        return header["class"].from_columns(columns, header["result"])
    graph = import_header(header["graph"], 1)
    partitioning = replace(graph.partitioning, owners=tuple(owners))
    sides = [
        replace(graph.edges, partitioning=partitioning, partitions={}, routes={} if routed else None)
        for routed in header["routed"]
    ]
    graph.edges = sides[0]
    graph.edges.flipped = sides[1] if len(sides) > 1 else None
    for partition, saved in sorted(partitions.items()):
        for side, entries, routed in zip(_sides(graph, partition), saved, header["routed"], strict=False):
            import_partition(side, partition, entries if routed else entries | {"routes": None}, fetch)
    return graph


def _sides(graph: Contents, partition: int) -> list[Contents]:
    """Return the graph, and its in-edges as a graph without ids or attributes, to suit the saved form."""
    if graph.edges.flipped is None:
        return [graph]
    ids = VertexColumn(graph.ids.kind, {partition: []})
    return [graph, replace(graph, ids=ids, attributes={}, edges=graph.edges.flipped)]


def reconcile(edges: Adjacency, comm: Communicator) -> None:
    """Drop what an interrupted call derived from the edges on some workers and not on others."""
    names = [field.name for field in fields(edges) if field.default is None]
    everywhere = set(names).intersection(
        *comm.all_gather({n for n in names if getattr(edges, n) is not None})
    )
    for name in names:
        if name not in everywhere:
            setattr(edges, name, None)
            continue
        derived = getattr(edges, name)
        if isinstance(derived, Adjacency) and derived is not edges:
            reconcile(derived, comm)


def balanced(weights: Sequence[int], workers: int, current: Sequence[int] | None = None) -> tuple[int, ...]:
    """Return owners that give each worker a range of about equal weight, or `current` if nearly as good.

    >>> balanced([8, 1, 1, 3, 3], 2)
    (0, 1, 1, 1, 1)
    """
    if not weights:
        return ()
    middles = np.cumsum(weights) - np.array(weights) / 2
    best = (middles * workers / sum(weights)).astype(np.int64)
    if current and np.bincount(current, weights).max() <= np.bincount(best, weights).max() * _TOLERANCE:
        return tuple(current)
    return tuple(best.tolist())
