"""New attributes from old ones. The graph's structure and its other attributes are shared, not copied."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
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
from kvgraph.graph.deriving import by_partition, context_for, derived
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
    """Return the graph, with the changes to its edges' attributes that `map_edges` describes."""
    old = graph.edges.attributes
    aliases = {name: how for name, how in attributes.items() if _is_alias(name, how, old)}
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
    samples = dict(zip(functions, rows.empty, strict=True))
    clocks = dict.fromkeys(attributes) | _new_clocks(graph, aliases, samples)
    graph = replace(graph, edges=edges, details=with_clocks(graph.details, clocks))
    if WEIGHT not in attributes or aliases.get(WEIGHT) == WEIGHT:
        return graph
    # Weights that were only picked from the old ones, by `np.where` say, keep their precision.
    picked = callable(attributes[WEIGHT]) and weight_types == {"float64"}
    return with_weight_type(graph, {exact_weight_type(ctx, graph).name} if picked else weight_types)


def _is_alias(name: str, how: Any, old: Mapping[str, np.dtype[Any]]) -> bool:
    """Can a new attribute share the blocks of the old one that `how` names? A weight must be float64."""
    if not isinstance(how, str) or how not in old:
        return False
    return name != WEIGHT or old[how] == np.float64


def _new_clocks(graph: Contents, aliases: dict[str, str], samples: dict[str, Any]) -> dict[str, str | None]:
    """Return the clocks of aliases, and of functions, of which `samples` has the results for no edges."""
    noted = graph.details.get(CLOCKS, {})
    clocks = {name: noted.get(other) for name, other in aliases.items()}
    for name, sample in samples.items():
        if isinstance(sample, pa.Array):
            clocks[name] = clock_of(sample.type)
    return clocks


def _check_names(changes: Any, present: Mapping[str, Any], reserved: set[str], what: str) -> None:
    if not isinstance(changes, Mapping):
        raise InputError(f'expected a dict by attribute name, such as {{"x": function}}, not {changes!r}')
    for name, how in changes.items():
        if not isinstance(name, str) or not name or name in reserved:
            raise InputError(f"{what} attributes cannot be named {name!r}")
        if how is None and name not in present:
            raise InputError(f"the graph has no {what} attribute {name!r} to drop; it has {list(present)}")


def _updated(old: Mapping[str, Any], changes: Mapping[str, Any], made: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns after the changes. Replaced ones keep their places, and new ones follow."""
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
    """Return the new columns' types, their blocks by partition, and the types that new weights came in."""
    weight_types: set[str] = set()
    #: Each column's name with each type that it has had.
    seen: set[tuple[str, np.dtype[Any]]] = set()

    def compute_block(spans: Iterator[Rows]) -> dict[str, list[np.ndarray]]:
        parts: dict[str, list[np.ndarray]] = {name: [] for name in functions}
        for edges in spans:
            for name, function in functions.items():
                column = _numbers(name, evaluate(function, edges))
                if name == WEIGHT:
                    weight_types.add(column.dtype.name)
                parts[name].append(_stored(name, column))
        return parts

    def compute(partition: int) -> dict[str, list[Block]]:
        blocks: dict[str, list[Block]] = {name: [] for name in functions}
        if not functions:
            return blocks
        for spans in rows.blocks(partition):
            for name, parts in compute_block(spans).items():
                types = {(name, row_type(part)) for part in parts}
                seen.update(types)
                if len(types) == 1:  # otherwise `_one_type` refuses it
                    blocks[name].append(ctx.allocator.put(concatenate(parts)))
        return blocks

    blocks = by_partition(ctx, rows.edges.partitioning, compute)
    everyones = set().union(*ctx.comm.all_gather(seen))
    samples = zip(functions, rows.empty, strict=True)
    dtypes = {name: _one_type(name, everyones, sample) for name, sample in samples}
    return dtypes, blocks, weight_types.union(*ctx.comm.all_gather(weight_types))


def _one_type(name: str, seen: set[tuple[str, np.dtype[Any]]], sample: Any) -> np.dtype[Any]:
    """Return the type that a column has had, or in a graph without edges that of the function's `sample`."""
    found = [dtype for each, dtype in seen if each == name]
    if len(found) > 1:
        types = sorted(map(str, found))
        raise InputError(f"the function for {name!r} must always return one type, not {types}")
    return found[0] if found else row_type(_stored(name, _numbers(name, sample)))


def _numbers(name: str, found: Any) -> np.ndarray:
    """Return what a function gave as a NumPy array that an edge attribute can hold."""
    refusal = f"a new edge attribute holds numbers, without gaps, or times, and {name!r} would not"
    if isinstance(found, pa.Array):
        if pa.types.is_temporal(found.type):
            return to_stored(found, storage_type(found.type, name))
        if found.null_count or has_null_booleans(found):
            raise InputError(refusal)
        found = to_numpy(found)
    if found.dtype.hasobject:
        raise InputError(refusal)
    return np.asarray(found)


def _stored(name: str, found: np.ndarray) -> np.ndarray:
    if name == WEIGHT:
        return float_weights(found)
    return converted(found, ItemType.parse(row_type(found)).dtype)
