"""NetworkX graphs, in and out."""

from __future__ import annotations

import itertools
import numbers
import warnings
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.cutting import take
from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.graph.build.sequences import in_lists
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.graph import Graph
from kvgraph.io.ids import python_ids
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.strings import quoted

_BYTES_PER_EDGE = 256


def read_networkx(network: Any, ctx: ReadContext) -> Batches:
    """Yield edges and nodes. As in NetworkX, a missing weight is 1, and undirected edges go both ways."""
    settings = ctx.settings
    ctx.suggest_direction(network.is_directed())
    nodes = list(network)
    ids = python_ids(nodes, settings.ids, lambda _row, cause: InputError(f"the NetworkX graph: {cause}"))
    if settings.ids and len(np.unique(ids) if isinstance(ids, np.ndarray) else ids.unique()) < len(nodes):
        raise InputError(f"the NetworkX graph has nodes that differ, but not as {settings.ids} ids")
    index = {node: position for position, node in enumerate(nodes)}

    present = set(itertools.chain.from_iterable(data for _, _, data in network.edges(data=True)))
    keys: dict[str, Any] = {}
    if settings.weight or (settings.weight is None and "weight" in present):
        keys["weight"] = "weight" if settings.weight in (None, True) else settings.weight
    keys |= {str(name): name for name in settings.edge_attributes if name not in keys}
    for key in keys.values():
        if key not in present and network.number_of_edges():
            raise InputError(f"no edge of the NetworkX graph has the attribute {key!r}")

    both_ways = ctx.source.directed and not network.is_directed()
    edges = (network.to_directed(as_view=True) if both_ways else network).edges(data=True)
    step = ctx.batch_bytes // _BYTES_PER_EDGE
    for some in in_lists(edges, step):
        sources, targets = (take(ids, np.array([index[edge[end]] for edge in some])) for end in (0, 1))
        yield EdgeBatch(sources, targets, {name: _numbers(some, name, key) for name, key in keys.items()})
    attributes = _node_attributes(network)
    for start in range(0, len(nodes), step):
        span = slice(start, start + step)
        yield VertexBatch(ids[span], {name: values[span] for name, values in attributes.items()})


def _numbers(edges: list[Any], name: str, key: Any) -> np.ndarray:
    values = [data.get(key, 1.0 if name == "weight" else np.nan) for _, _, data in edges]
    for (source, target, _), value in zip(edges, values, strict=True):
        if not isinstance(value, numbers.Number) or isinstance(value, complex):
            raise InputError(f"the edge {source!r} to {target!r}: its {key} {quoted(value)} is not a number")
    narrow = name == "weight" and all(isinstance(value, np.float32) for value in values)
    return np.array(values, np.float32 if narrow else np.float64)


def _node_attributes(network: Any) -> dict[str, Any]:
    attributes = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(network.nodes.values())):
        try:
            if key == "id":
                raise ValueError("the ids have that name")
            attributes[str(key)] = pa.array([data.get(key) for data in network.nodes.values()])
        except (pa.ArrowException, OverflowError, ValueError) as error:
            warnings.warn(f"the node attribute {key!r} is left out: {error}", KvgraphWarning, stacklevel=2)
    return attributes


def to_networkx(graph: Graph) -> Any:
    """Return the graph and its attributes as a NetworkX Graph or DiGraph, or multigraph if need be."""
    import networkx

    def filled(network: Any) -> Any:
        for batch in graph.vertices():
            rows = batch.to_pylist()
            network.add_nodes_from(
                (row.pop("id"), {k: v for k, v in row.items() if v is not None}) for row in rows
            )
        for batch in graph.edges():
            network.add_edges_from((row.pop("source"), row.pop("target"), row) for row in batch.to_pylist())
        return network

    simple = filled(networkx.DiGraph() if graph.directed else networkx.Graph())
    if simple.number_of_edges() == graph.num_edges:
        return simple
    return filled(networkx.MultiDiGraph() if graph.directed else networkx.MultiGraph())
