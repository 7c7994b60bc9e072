"""Settles the types of a union, and refuses graphs that differ.

Two types agree if they differ only in width or in nulls. The union then has the type that loading all the
values would give.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import is_text, to_numpy
from kvgraph.arrays.items import ItemType
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import CLOCKS, NULLABLE_BOOLEAN, stored_to_arrow
from kvgraph.graph.id_parts import ID_PARTS, KINDS
from kvgraph.runtime.context import ExecutionContext

#: What `_family` calls integers and floats of any width.
_INTEGERS = "integers"
_FLOATS = "floats"


class NamedGraph(NamedTuple):
    """An input of a union, and what an error calls it."""

    name: str
    graph: Contents


class UnionTypes(NamedTuple):
    #: These two have kinds of `VertexColumn`.
    ids: Any
    vertex_attributes: dict[str, Any]
    edge_attributes: dict[str, np.dtype[Any]]
    clocks: dict[str, str | None]


def agreed_types(ctx: ExecutionContext, inputs: Sequence[NamedGraph]) -> UnionTypes:
    """Return the union's types. An input without vertices or edges has no say in their types."""
    _require_same(
        "direction",
        [(name, "directed" if graph.directed else "undirected") for name, graph in inputs],
        "Read them all with the same directed= (--directed or --undirected).",
    )
    with_vertices = [each for each in inputs if each.graph.partitioning.num_vertices] or inputs[:1]
    with_edges = [each for each in inputs if each.graph.num_edges] or inputs[:1]
    id_type = _id_type(with_vertices)
    _require_same(
        "their edge attributes",
        [
            (name, ", ".join(map(repr, sorted(graph.edges.attributes))) or "none")
            for name, graph in with_edges
        ],
        "Choose them with weight= and edge_attributes=, or add or drop one with kg.map_edges.",
    )
    edge_types = {name: _edge_type(ctx, with_edges, name) for name in with_edges[0].graph.edges.attributes}
    names = dict.fromkeys(name for each in inputs for name in each.graph.attributes)
    return UnionTypes(
        id_type,
        {name: _vertex_type(ctx, inputs, name) for name in names},
        {name: dtype for name, (dtype, _) in edge_types.items()},
        {name: clock for name, (_, clock) in edge_types.items()},
    )


def _require_same(what: str, found: Sequence[tuple[str, str]], advice: str) -> None:
    """Raise unless all inputs have the same description. `found` has each one's name and description."""
    for name, description in found[1:]:
        first_name, expected = found[0]
        if description != expected:
            raise InputError(
                f"the graphs differ in {what}: {expected} in {first_name}, and {description} in {name}. "
                f"{advice}"
            )


def _id_type(inputs: Sequence[NamedGraph]) -> Any:
    _require_same(
        "id type",
        [(name, "text" if graph.has_text_ids else _INTEGERS) for name, graph in inputs],
        'To have text in both, read the integers with ids="text" (--ids text).',
    )
    _require_same(
        "id type",
        [(name, _parts_of(graph)) for name, graph in inputs],
        "Read them with the same source=, target= and bipartite=, from columns of the same names.",
    )
    kinds = [graph.ids.kind for _, graph in inputs]
    if len(set(kinds)) == 1:
        return kinds[0]
    if inputs[0].graph.has_text_ids:
        return pa.large_string()
    dtypes = [(name, graph.ids.kind.dtype) for name, graph in inputs]
    return ItemType(_widest("id type", dtypes, "Convert the ids to one type before you read them."))


def _parts_of(graph: Contents) -> str:
    """Describe what a graph's ids are made of."""
    if KINDS in graph.details:
        return f"ids of the kinds {sorted(graph.details[KINDS])}"
    if ID_PARTS in graph.details:
        return f"ids with the parts {list(graph.details[ID_PARTS])}"
    return "ids without parts"


def _widest(what: str, dtypes: Sequence[tuple[str, np.dtype[Any]]], advice: str) -> np.dtype[Any]:
    """Return the type that holds all the inputs' types of one family. None holds uint64 and int64."""
    widest = np.result_type(*(dtype for _, dtype in dtypes))
    if widest.kind == "f" and all(dtype.kind in "iu" for _, dtype in dtypes):
        _require_same(what, [(name, str(dtype)) for name, dtype in dtypes], advice)
    return widest


def _family(kind: Any) -> str:
    """Return a name that the Arrow types share which differ only in width."""
    if pa.types.is_integer(kind):
        return _INTEGERS
    if pa.types.is_floating(kind):
        return _FLOATS
    if pa.types.is_timestamp(kind):
        return f"timestamps in {kind.tz}" if kind.tz else "timestamps without a time zone"
    return "text" if is_text(kind) else str(kind)


def _edge_type(
    ctx: ExecutionContext, inputs: Sequence[NamedGraph], name: str
) -> tuple[np.dtype[Any], str | None]:
    """Return an edge attribute's type and clock.

    The loader makes floats of a column that has only nulls, and of integers beside a null. So where the
    types differ, the values of floats tell what they stand for.
    """
    own = [(graph.edges.attributes[name], graph.details.get(CLOCKS, {}).get(name)) for _, graph in inputs]
    if len(set(own)) == 1:
        return own[0]
    voters = []
    families = []
    has_empty_input = False
    for (input_name, graph), (dtype, clock) in zip(inputs, own, strict=True):
        family = _family(stored_to_arrow(np.zeros(0, dtype), clock).type)
        if dtype == np.float64:
            floats = _survey_floats(ctx, graph, name)
            if not floats.has_numbers:
                has_empty_input = True
                continue
            if floats.has_nulls and not floats.has_fractions and any(x.kind in "iu" for x, _ in own):
                family = _INTEGERS
        voters.append((input_name, dtype, clock))
        families.append((input_name, family))
    what = f"the type of the edge attribute {name!r}"
    advice = "Convert one of them with kg.map_edges."
    _require_same(what, families, advice)
    _, first, clock = voters[0]
    dtypes = {dtype for _, dtype, _ in voters}
    if NULLABLE_BOOLEAN in dtypes or (has_empty_input and first == np.bool_):
        return NULLABLE_BOOLEAN, None
    if has_empty_input and first.kind in "iu":
        return np.dtype(np.float64), None
    if has_empty_input and first.kind == "V":  # records and vectors have no null
        _require_same(what, [(each.name, str(x)) for each, (x, _) in zip(inputs, own, strict=True)], advice)
    return _widest(what, [(input_name, dtype) for input_name, dtype, _ in voters], advice), clock


class _Floats(NamedTuple):
    """What a column of floats has."""

    has_numbers: bool
    has_nulls: bool
    has_fractions: bool


def _survey_floats(ctx: ExecutionContext, graph: Contents, name: str) -> _Floats:
    def survey(partition: int) -> list[_Floats]:
        found = []
        for values in graph.edges.partitions[partition].column(name):
            numbers = values[~np.isnan(values)]
            has_fractions = bool((numbers != np.floor(numbers)).any())
            found.append(_Floats(len(numbers) > 0, len(numbers) < len(values), has_fractions))
        return found

    mine = {each for found in ctx.threads.each(sorted(graph.edges.partitions), survey) for each in found}
    return _Floats(*np.any(ctx.comm.concatenate(list(mine)), axis=0).tolist())


def _vertex_type(ctx: ExecutionContext, inputs: Sequence[NamedGraph], name: str) -> Any:
    """Return the kind of a vertex attribute: an Arrow type if it may have nulls. Some inputs may lack it."""
    columns = [(each.name, each.graph.attributes[name]) for each in inputs if name in each.graph.attributes]
    if len({_describe(column) for _, column in columns}) > 1:
        columns = [(input_name, x) for input_name, x in columns if _has_values(ctx, x)] or columns[:1]
    what = f"the type of the vertex attribute {name!r}"
    advice = "Convert one of them with kg.map_vertices."
    _require_same(what, [(input_name, _describe(column)) for input_name, column in columns], advice)
    first = columns[0][1]
    if first.holds_objects:
        return first.kind
    if pa.types.is_integer(first.arrow_type):
        dtypes = [(input_name, to_numpy(pa.nulls(0, x.arrow_type)).dtype) for input_name, x in columns]
        _widest(what, dtypes, advice)
    everyones = [graph.attributes.get(name) for _, graph in inputs if graph.partitioning.num_vertices]
    if all(column is not None and column.is_plain for column in [first, *everyones]):
        if len({column.kind for _, column in columns}) == 1:
            return first.kind
        return ItemType(np.result_type(*(column.kind.dtype for _, column in columns)))
    schemas = [pa.schema([(name, column.arrow_type)]) for _, column in columns]
    return pa.unify_schemas(schemas, promote_options="permissive").field(0).type


def _describe(column: VertexColumn) -> str:
    return "objects" if column.holds_objects else _family(column.arrow_type)


def _has_values(ctx: ExecutionContext, column: VertexColumn) -> bool:
    """Return whether any worker has an item of a column that is not null."""
    chunks = (chunk for partition in column.blocks for chunk in column.chunks(partition))
    mine = any(column.is_plain or chunk.null_count < len(chunk) for chunk in chunks)
    return any(ctx.comm.all_gather(mine))
