"""Graphs whose nodes and edges each have a dict of attributes, as NetworkX's do, in and out."""

from __future__ import annotations

import itertools
import numbers
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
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
from kvgraph.io.heading import Heading
from kvgraph.io.ids import DROP_ADVICE, python_ids
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.tables import SAMPLE_ROWS, InputTable, explained, numbered, python_column, table_edges
from kvgraph.io.time_columns import TimeReader

#: What an edge takes as Python objects, while it is in a batch.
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
    # The edges are a table, with a column for each key, typed by its first value.
    first_values: dict[Any, Any] = {}
    for _, _, data in edges:
        for key, value in data.items():
            if first_values.get(key) is None:
                first_values[key] = value
    roles, keys = _roles(first_values, ctx, name, has_edges=any(True for _ in edges))
    id_column = to_arrow(ids) if isinstance(ids, np.ndarray) else ids
    attribute_types = [_sampled_type(first_values.get(key)) for key in keys[len(_ENDS) :]]
    with explained(name, "a table"):  # a key may be no valid text
        schema = pa.schema(
            zip(map(str, keys), [id_column.type, id_column.type, *attribute_types], strict=True)
        )
    columns = _EdgeColumns(
        name=name,
        edges=edges,
        keys=keys,
        weight_position=roles.attributes.get("weight"),
        index={node: position for position, node in enumerate(nodes)},
        ids=id_column,
        ctx=ctx,
    )
    table = InputTable(
        name, schema, columns.batches, columns.first_cells, place=lambda row: f"edge {row + 1}"
    )
    yield from table_edges(table, ctx, roles)
    ctx.findings.listed_vertices += len(nodes)
    step = ctx.batch_bytes // _BYTES_PER_EDGE
    attributes = _with_times(_node_attributes(nodes.values()), ctx, name)
    for start in range(0, len(nodes), step):
        span = slice(start, start + step)
        yield VertexBatch(ids[span], {name: values[span] for name, values in attributes.items()})


@dataclass
class _EdgeColumns:
    """Makes the columns of an `InputTable` from edges that are (source, target, attributes)."""

    name: str
    edges: Collection[tuple[Any, Any, Attributes]]
    #: The key of each column. The first two are the edges' ends.
    keys: list[Any]
    weight_position: int | None
    #: Each node's position in `ids`.
    index: dict[Any, int]
    ids: Any
    ctx: ReadContext

    def batches(self, positions: list[int], _: object) -> Iterator[tuple[int, Any]]:
        groups = in_lists(self.edges, self.ctx.batch_bytes // _BYTES_PER_EDGE)
        return numbered(self._batch(edges, positions) for edges in groups)

    def first_cells(self, position: int) -> Any:
        values = (data.get(self.keys[position]) for _, _, data in self.edges)
        present = (str(value) for value in values if value is not None)
        return from_strings(list(itertools.islice(present, SAMPLE_ROWS)))

    def _batch(self, edges: list[Any], positions: list[int]) -> Any:
        columns = [self._column(edges, position) for position in positions]
        return pa.record_batch(columns, list(map(str, positions)))

    def _column(self, edges: list[Any], position: int) -> Any:
        if position < len(_ENDS):
            return take(self.ids, np.array([self.index[edge[position]] for edge in edges]))
        key = self.keys[position]
        if position == self.weight_position:
            return _weights(edges, key, None if self.ctx.settings.drop_missing else 1.0, self.name)
        return python_column([data.get(key) for _, _, data in edges], f"{self.name}: {key!r}", self.ctx)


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
        if usual:
            weight = usual[0]
        elif weight:
            weight = "weight"
    wanted = {"weight": weight} if weight else {}
    wanted |= {str(key): key for key in settings.edge_attributes if key != "weight"}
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


def _with_times(attributes: dict[str, Any], ctx: ReadContext, name: str) -> dict[str, Any]:
    """Return the nodes' attributes, with times for the text that `time_format=` reads."""

    def fail(row: int, cause: str) -> InputError:
        return InputError(f"{name}, node {row + 1}: {cause}")

    columns = list(attributes.values())
    heading = Heading(name, list(attributes), types=[column.type for column in columns])
    times = TimeReader(heading, range(len(columns)), ctx, "vertex")
    return {key: times.read(i, columns.__getitem__, fail) for i, key in enumerate(attributes)}


def to_networkx(graph: Graph) -> Any:
    """Return the graph and its attributes as a NetworkX Graph or DiGraph, or multigraph if need be.

    A null or NaN attribute is left out, which is how NetworkX and its writers know a missing one.
    """
    import networkx

    def present(row: dict[str, Any]) -> dict[str, Any]:
        # Only NaN differs from itself. A weight that was left out would count as 1.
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
