"""New attributes from old ones. The graph's structure and its other attributes are shared, not copied."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import itemgetter
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_numpy
from kvgraph.arrays.items import ItemType, concatenate, converted
from kvgraph.errors import InputError
from kvgraph.graph.columns import row_type
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, context_for, derived, for_all
from kvgraph.graph.edge_types import CLOCKS, clock_of, storage_type, to_stored, with_clocks
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.graph.nulls import has_null_booleans
from kvgraph.graph.weights import exact_weight_type, float_weights, with_weight_type
from kvgraph.operators.expressions import Rows, evaluate, vertex_column
from kvgraph.operators.triplets import SOURCE, WEIGHT, EdgeRows
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.allocator import Block


@clustered
def map_vertices(graph: Graph, attributes: Mapping[str, Any], **options: Unpack[RunOptions]) -> Graph:
    """Add, replace or drop vertex attributes.

    Each name maps to a NumPy function of many vertices, another attribute's name, a result for the same
    vertices, an array by index, a number, or None to drop it. Functions read `v.id`, `v.index` and the
    attributes as they were before the call.

    >>> graph = map_vertices(Graph.from_edges([1], [2]), {"double": lambda v: 2 * v.id})
    >>> graph.vertices().read_all().to_pydict()
    {'id': [1, 2], 'double': [2, 4]}
    """
    with context_for(graph, options) as ctx:
        contents = graph.contents
        _check_names(attributes, contents.attributes, {"id"}, "vertex")
        made = {
            name: vertex_column(ctx, contents, how) for name, how in attributes.items() if how is not None
        }
        return derived(
            graph, ctx, replace(contents, attributes=_updated(contents.attributes, attributes, made))
        )


@clustered
def map_edges(graph: Graph, attributes: Mapping[str, Any], **options: Unpack[RunOptions]) -> Graph:
    """Add, replace or drop edge attributes. `{"weight": "length"}` makes another column the weight.

    Each name maps to a NumPy function of many edges, another column's name, a number, or None to drop it.
    Functions read the columns of `kg.triplets`, `e.source_index` and `e.target_index`. The source of an
    undirected edge is its smaller end.

    >>> graph = map_edges(Graph.from_edges([1], [4]), {"weight": lambda e: e.target - e.source})
    >>> graph.edges().read_all().to_pylist()
    [{'source': 1, 'target': 4, 'weight': 3.0}]
    """
    with context_for(graph, options) as ctx:
        _check_names(attributes, graph.contents.edges.attributes, {SOURCE, TARGET}, "edge")
        return derived(graph, ctx, mapped_edges(ctx, graph.contents, attributes))


def mapped_edges(ctx: ExecutionContext, graph: Contents, attributes: Mapping[str, Any]) -> Contents:
    """The graph, with the changes to its edges' attributes that `map_edges` describes."""
    old = graph.edges.attributes
    aliases = {
        name: how
        for name, how in attributes.items()
        if isinstance(how, str) and how in old
        if name != WEIGHT or old[how] == np.float64
    }
    functions = {n: _function(how) for n, how in attributes.items() if how is not None and n not in aliases}
    rows = EdgeRows(ctx, graph, functions.values(), stored=True)
    dtypes, blocks, weight_types = _compute(ctx, rows, functions)
    partitions = {}
    for partition, own in rows.edges.partitions.items():
        made = blocks[partition] | {name: own.columns[other] for name, other in aliases.items()}
        partitions[partition] = replace(own, columns=_updated(own.columns, attributes, made))
    dtypes = _updated(old, attributes, dtypes | {name: old[other] for name, other in aliases.items()})
    # Aliases widen an edge too, and so may a function whose result for no edges has no shape.
    edges = replace(rows.edges, attributes=dtypes, partitions=partitions, flipped=None).with_room_for(ctx, [])
    noted = graph.details.get(CLOCKS, {})
    clocks = {name: noted.get(aliases.get(name)) for name in attributes}
    for name, empty in zip(functions, rows.empty, strict=True):
        if isinstance(empty, pa.Array):
            clocks[name] = clock_of(empty.type)
    graph = replace(graph, edges=edges, details=with_clocks(graph.details, clocks))
    if WEIGHT not in attributes or aliases.get(WEIGHT) == WEIGHT:
        return graph
    # Weights that were only picked from the old ones, by `np.where` say, keep their precision.
    picked = callable(attributes[WEIGHT]) and weight_types == {"float64"}
    return with_weight_type(graph, {exact_weight_type(ctx, graph).name} if picked else weight_types)


def _check_names(changes: Any, present: Mapping[str, Any], reserved: set[str], what: str) -> None:
    if not isinstance(changes, Mapping):
        raise InputError(f'expected a dict by attribute name, such as {{"x": function}}, not {changes!r}')
    for name, how in changes.items():
        if not isinstance(name, str) or not name or name in reserved:
            raise InputError(f"{what} attributes cannot be named {name!r}")
        if how is None and name not in present:
            raise InputError(f"the graph has no {what} attribute {name!r} to drop; it has {list(present)}")


def _updated(old: Mapping[str, Any], changes: Mapping[str, Any], made: Mapping[str, Any]) -> dict[str, Any]:
    """Replaced columns keep their places, and new ones follow in the order they were given."""
    names = [name for name in dict.fromkeys([*old, *changes]) if name in made or name not in changes]
    return {name: made[name] if name in made else old[name] for name in names}


def _function(how: Any) -> Callable[[Rows], Any]:
    if isinstance(how, str):
        return itemgetter(how)
    if not (callable(how) or np.isscalar(how)):
        raise InputError(f"expected a function, a column's name, a number or None, not {type(how).__name__}")
    return how if callable(how) else lambda edges: how


def _compute(
    ctx: ExecutionContext, rows: EdgeRows, functions: dict[str, Callable[[Rows], Any]]
) -> tuple[dict[str, np.dtype[Any]], dict[int, dict[str, list[Block]]], set[str]]:
    """The new columns' types, their blocks by partition, and the weights' types before they were widened."""
    weight_types: set[str] = set()
    seen: dict[int, set[tuple[str, np.dtype[Any]]]] = {}

    def compute(partition: int) -> dict[str, list[Block]]:
        blocks: dict[str, list[Block]] = {name: [] for name in functions}
        seen[partition] = set()
        for block in rows.blocks(partition) if functions else ():
            parts: dict[str, list[np.ndarray]] = {name: [] for name in functions}
            for edges in block:
                for name, function in functions.items():
                    column = _numbers(name, evaluate(function, edges))
                    weight_types.update([column.dtype.name] if name == WEIGHT else [])
                    parts[name].append(_stored(name, column))
            for name, columns in parts.items():
                seen[partition] |= {(name, row_type(column)) for column in columns}
                if len({row_type(column) for column in columns}) == 1:  # otherwise it is refused below
                    blocks[name].append(ctx.allocator.put(concatenate(columns)))
        return blocks

    blocks, dtypes = by_partition(ctx, rows.edges.partitioning, compute), {}
    everyones = set().union(*for_all(ctx, seen))
    for name, empty in zip(functions, rows.empty, strict=True):
        found = [dtype for each, dtype in everyones if each == name] or [
            row_type(_stored(name, _numbers(name, empty)))
        ]
        if len(found) > 1:
            raise InputError(
                f"the function for {name!r} must always return one type, not {sorted(map(str, found))}"
            )
        dtypes[name] = found[0]
    return dtypes, blocks, weight_types.union(*ctx.comm.all_gather(weight_types))


def _numbers(name: str, found: Any) -> np.ndarray:
    if isinstance(found, pa.Array) and pa.types.is_temporal(found.type):
        found = to_stored(found, storage_type(found.type, name))
    elif isinstance(found, pa.Array):
        found = np.empty(0, object) if found.null_count or has_null_booleans(found) else to_numpy(found)
    if found.dtype.hasobject:
        raise InputError(
            f"a new edge attribute holds numbers, without gaps, or times, and {name!r} would not"
        )
    return np.asarray(found)


def _stored(name: str, found: np.ndarray) -> np.ndarray:
    if name == WEIGHT:
        return float_weights(found)
    return converted(found, ItemType.parse(row_type(found)).dtype)
