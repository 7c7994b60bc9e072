"""Graphs whose nodes and edges each have a dict of attributes, as NetworkX's do, in and out."""

from __future__ import annotations

import itertools
import numbers
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow
from kvgraph.arrays.cells import float_changes
from kvgraph.arrays.cutting import take
from kvgraph.arrays.strings import from_strings, quoted
from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.graph.build.sequences import in_lists
from kvgraph.graph.build.source import VertexBatch
from kvgraph.graph.graph import Graph
from kvgraph.graph.weights import rounded_weight
from kvgraph.io.checks import is_null_word
from kvgraph.io.columns import ColumnRoles
from kvgraph.io.ids import DROP_ADVICE, python_ids
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.tables import SAMPLE_ROWS, Table, explained, numbered, python_column, table_edges

_BYTES_PER_EDGE = 256
_ENDS = ("source", "target")

Attributes = dict[Any, Any]


def read_networkx(network: Any, ctx: ReadContext) -> Batches:
    """Yield edges and nodes. As in NetworkX, undirected edges go both ways in a directed graph."""
    ctx.suggest_direction(network.is_directed())
    if ctx.source.directed and not network.is_directed():
        network = network.to_directed(as_view=True)
    yield from read_network(network.nodes, network.edges(data=True), ctx, "the NetworkX graph")


def read_network(
    nodes: Mapping[Any, Attributes],
    edges: Collection[tuple[Any, Any, Attributes]],
    ctx: ReadContext,
    name: str,
    labels: list[Any] | None = None,
) -> Batches:
    """Yield edges and nodes, whose ids may be given as `labels`. An edge without a weight weighs 1."""
    settings = ctx.settings
    ids = python_ids(labels or list(nodes), settings.ids, lambda _row, cause: InputError(f"{name}: {cause}"))
    if settings.ids and len(np.unique(ids) if isinstance(ids, np.ndarray) else ids.unique()) < len(nodes):
        raise InputError(f"{name} has nodes that differ, but not as {settings.ids} ids")
    index = {node: position for position, node in enumerate(nodes)}
    ends = to_arrow(ids) if isinstance(ids, np.ndarray) else ids

    # The edges are a table, with a column for each key, typed by its first value.
    firsts: dict[Any, Any] = {}
    for _, _, data in edges:
        firsts.update((key, value) for key, value in data.items() if firsts.get(key) is None)
    roles, keys = _roles(firsts, ctx, name, any(True for _ in edges))
    types = [ends.type, ends.type, *(_sampled_type(firsts.get(key)) for key in keys[2:])]
    step = ctx.batch_bytes // _BYTES_PER_EDGE

    def column(some: list[Any], position: int) -> Any:
        if position < len(_ENDS):
            return take(ends, np.array([index[edge[position]] for edge in some]))
        if position == roles.attributes.get("weight"):
            return _weights(some, keys[position], None if settings.drop_missing else 1.0, name)
        return python_column(
            [data.get(keys[position]) for _, _, data in some], f"{name}: {keys[position]!r}", ctx
        )

    def first_cells(position: int) -> Any:
        values = (data.get(keys[position]) for _, _, data in edges)
        present = (str(value) for value in values if value is not None)
        return from_strings(list(itertools.islice(present, SAMPLE_ROWS)))

    def batches(positions: list[int], _: object) -> Iterator[tuple[int, Any]]:
        labels = list(map(str, positions))
        return numbered(
            pa.record_batch([column(some, i) for i in positions], labels) for some in in_lists(edges, step)
        )

    with explained(name, "a table"):  # a key may be no valid text
        schema = pa.schema(zip(map(str, keys), types, strict=True))
    table = Table(name, schema, batches, first_cells, place=lambda row: f"edge {row + 1}")
    yield from table_edges(table, ctx, roles)
    attributes = _node_attributes(nodes.values())
    for start in range(0, len(nodes), step):
        span = slice(start, start + step)
        yield VertexBatch(ids[span], {name: values[span] for name, values in attributes.items()})


def _sampled_type(value: Any) -> Any:
    if isinstance(value, numbers.Real):
        return pa.float64()
    return pa.string() if isinstance(value, str) else pa.null()


def _roles(
    present: dict[Any, Any], ctx: ReadContext, name: str, has_edges: bool
) -> tuple[ColumnRoles, list[Any]]:
    """Return what is read of the edges, and the key of each column."""
    settings = ctx.settings
    weight = settings.weight
    if weight is None or weight is True:
        usual = [key for key in ("weight", *present) if key in present and str(key).lower() == "weight"]
        weight = usual[0] if usual else weight and "weight"
    wanted = ({"weight": weight} if weight else {}) | {
        str(k): k for k in settings.edge_attributes if k != "weight"
    }
    for key in wanted.values():
        if key not in present and has_edges:
            raise InputError(f"no edge of {name} has the attribute {key!r}")
    keys = [*_ENDS, *dict.fromkeys([*wanted.values(), *(key for key in present if key not in _ENDS)])]
    return ColumnRoles((0,), (1,), {role: keys.index(key, 2) for role, key in wanted.items()}), keys


def _weights(edges: list[Any], key: Any, default: float | None, name: str) -> Any:
    values = [data.get(key, default) for _, _, data in edges]
    for row, value in enumerate(values):
        if not isinstance(value, numbers.Number) or isinstance(value, complex):
            values[row] = _spelled_weight(edges[row], key, name, droppable=default is None)
        if float_changes(values[row]):
            source, target, _ = edges[row]
            raise InputError(f"{name}, the edge {source!r} to {target!r}: {rounded_weight(values[row])}")
    narrow = all(isinstance(value, np.float32) for value in values)
    return to_arrow(np.array(values, np.float32 if narrow else np.float64))


def _spelled_weight(edge: Any, key: Any, name: str, droppable: bool) -> float | None:
    """Return a weight that is given as text, or None for a missing one if its edge may be dropped."""
    source, target, data = edge
    value = data.get(key)
    place = f"{name}, the edge {source!r} to {target!r}"
    if value is None or (isinstance(value, str) and is_null_word(value)):
        if droppable:
            return None
        raise InputError(f"{place}: its {key} is missing. {DROP_ADVICE}")
    if isinstance(value, str) and "_" not in value:  # Python would pass over it between digits
        with suppress(ValueError):
            return int(value) if value.strip().lstrip("+-").isdecimal() else float(value)
    raise InputError(
        f"{place}: its {key} {quoted(value)} is not a number; weight=False (--no-weight) leaves it out"
    )


def _node_attributes(nodes: Collection[Attributes]) -> dict[str, Any]:
    attributes = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(nodes)):
        try:
            if key == "id":
                raise ValueError("the ids have that name")
            str(key).encode()  # raises for a lone surrogate, which JSON can spell
            attributes[str(key)] = pa.array([data.get(key) for data in nodes])
        except (pa.ArrowException, OverflowError, ValueError) as error:
            warnings.warn(f"the node attribute {key!r} is left out: {error}", KvgraphWarning, stacklevel=2)
    return attributes


def to_networkx(graph: Graph) -> Any:
    """Return the graph and its attributes as a NetworkX Graph or DiGraph, or multigraph if need be.

    A null or NaN attribute is left out, which is how NetworkX and its writers know a missing one.
    """
    import networkx

    def present(row: dict[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in row.items() if x is not None and (x == x or name == "weight")}

    def filled(network: Any) -> Any:
        for batch in graph.vertices():
            network.add_nodes_from((row.pop("id"), present(row)) for row in batch.to_pylist())
        for batch in graph.edges():
            network.add_edges_from(
                (row.pop("source"), row.pop("target"), present(row)) for row in batch.to_pylist()
            )
        return network

    simple = filled(networkx.DiGraph() if graph.directed else networkx.Graph())
    if simple.number_of_edges() == graph.num_edges:
        return simple
    return filled(networkx.MultiDiGraph() if graph.directed else networkx.MultiGraph())
