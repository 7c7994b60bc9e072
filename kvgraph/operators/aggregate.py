"""aggregate_messages, as in GraphX (Gonzalez et al., OSDI 2014): a function of one edge, and a merge.

The target's columns that the function names are replicated to the edges. One superstep then calls the
function on each edge where it is stored, and a second merges what it sent.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.arrow import packed, to_arrow
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.named_combiners import CHOICES
from kvgraph.arrays.time_dtypes import with_time_words
from kvgraph.arrays.timeline import TimedType
from kvgraph.compiler.fingerprint import Fingerprinted
from kvgraph.compiler.none_tests import TestedRead, refuse_none_tests
from kvgraph.engine.job import Job
from kvgraph.engine.program import program
from kvgraph.engine.runners.part import Part
from kvgraph.engine.times import TimeColumns, given_values
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn, no_items, records, row_type
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, make_column
from kvgraph.graph.edges import TARGET, EdgePartition
from kvgraph.graph.gather import NARROW_BYTES
from kvgraph.graph.graph import Graph
from kvgraph.graph.nulls import find_nulls
from kvgraph.graph.replication import ReplicatedVertexView
from kvgraph.graph.result import Result
from kvgraph.operators.edge import FAR, NEAR, SOURCE_ACTIVE, TARGET_ACTIVE, EdgeFunction
from kvgraph.operators.expressions import vertex_column, vertex_mask
from kvgraph.operators.mapping import mapped_edges
from kvgraph.operators.triplets import SOURCE, WEIGHT
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered

#: For each `active_end`: the flags that an edge looks at, and how many of them must be set.
_ACTIVE_ENDS = {
    "source": ((SOURCE_ACTIVE,), 1),
    "target": ((TARGET_ACTIVE,), 1),
    "either": ((SOURCE_ACTIVE, TARGET_ACTIVE), 1),
    "both": ((SOURCE_ACTIVE, TARGET_ACTIVE), 2),
}


@clustered
def aggregate_messages(
    graph: Graph,
    send: Callable[..., None],
    merge: Any = "sum",
    *,
    message: Any = "float64",
    values: Any = None,
    active: Any = None,
    active_end: str = "source",
    default: Any = None,
    params: Mapping[str, Any] | None = None,
    **options: Unpack[RunOptions],
) -> Result:
    """Call the compiled function `send(e, ...)` on every edge, and merge the messages at each vertex.

    `e` has the columns of `kg.triplets` that hold numbers or times, `source_index` and `target_index`, and
    the methods `send_to_source(message)` and `send_to_target(message)`. `values`, a result say, adds
    `e.source_value` and `e.target_value`. An undirected edge is visited from each end, and a loop once.

    `merge` is "sum", "min", "max", "or" or a function of two messages. A vertex that gets none has the value
    `default`; without one, zero for "sum" and "or", and otherwise null. With `active`, a condition as for
    `kg.subgraph`, only the edges are visited whose `active_end` meets it: "source", "target", "either" or
    "both".

    >>> def heavier(e):
    ...     e.send_to_target(e.source_value * e.weight)
    >>> graph = Graph.from_edges([1, 2], [3, 3], [0.5, 2.0])
    >>> aggregate_messages(graph, heavier, values=np.array([10.0, 1.0, 0.0])).to_dict()
    {1: 0.0, 2: 0.0, 3: 7.0}
    """
    kind = ItemType.parse(with_time_words(message))
    if kind.varying:
        raise InputError(
            f"aggregate_messages takes numbers, times, records or vectors, not {kind}: use kg.run"
        )
    if active_end not in _ACTIVE_ENDS:
        raise InputError(f"active_end must be one of {', '.join(_ACTIVE_ENDS)}, not {active_end!r}")
    if merge is None:
        raise InputError(f"merge must be {CHOICES}")
    arguments = _arguments(send, params or {})
    with Job(graph, "aggregate_messages", version=2, **options) as job:
        ctx = job.ctx
        contents = graph.contents
        if values is not None:
            attributes = contents.attributes | {"value": vertex_column(ctx, contents, values)}
            contents = replace(contents, attributes=attributes)
        flags: dict[str, VertexColumn] = {}
        needed = 0
        if active is not None:
            names, needed = _ACTIVE_ENDS[active_end]
            flags = dict.fromkeys(names, vertex_mask(ctx, contents, active, "active"))
        find_nulls(ctx, contents.attributes)
        times = _times(contents, send, kind, [arguments, default])
        if times.timeline:
            kind = times.timeline.typed(kind)
            contents = _on_timeline(ctx, contents, times)
        fill = _fill(kind, merge, default)
        function = EdgeFunction(send, arguments, contents, kind, flags, needed, times)
        if max(function.near_type.itemsize, function.far_type.itemsize) > NARROW_BYTES:
            contents = _onto_edges(ctx, contents, function)
            function = EdgeFunction(send, arguments, contents, kind, flags, needed, times)

        @program(
            value=[("merged", kind.dtype), ("got", bool)], message=kind, combiner=merge, per_partition=True
        )
        def aggregate_messages(part: Part, identity: Any, send: Any) -> None:
            if part.superstep == 0:
                function.scan(part)
            for batch in part.messages():
                part.set_values(
                    batch.ids, packed({"merged": batch.messages, "got": np.ones(len(batch.ids), bool)})
                )
            part.vote_to_halt()

        prepared = _with_ends(ctx, contents, function)
        found = job.run(
            prepared, aggregate_messages, {"identity": function.identity, "send": send}, last=True
        )
        return job.result(_filled(ctx, contents, found, kind, fill))


def _arguments(send: Any, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the function's arguments after the edge, in order."""
    send = getattr(send, "py_func", send)
    if not inspect.isfunction(send):
        raise InputError(f"send must be a plain function of one edge, not {type(send).__name__}")
    try:
        bound = inspect.signature(send).bind(None, **given)
    except TypeError as error:
        raise InputError(f"{send.__name__} must take an edge, and then what params= gives: {error}") from None
    bound.apply_defaults()
    if bound.kwargs:
        raise InputError(f"{send.__name__} must take its parameters as plain arguments")
    return bound.args[1:]


def _times(graph: Contents, send: Any, kind: ItemType, given: Any) -> TimeColumns:
    """Return the times that a function of one edge reads. `given` has the values that the call passes."""
    code = Fingerprinted(getattr(send, "py_func", send))
    at_ends = {name for name in graph.attributes if {f"{SOURCE}_{name}", f"{TARGET}_{name}"} & code.names}
    times = TimeColumns(graph, at_ends, code.names)
    times.choose_timeline([kind.dtype], [*code.times, *given_values(given)], compiled=True)
    members = [*times.of_edges, *(f"{end}_{name}" for end in (SOURCE, TARGET) for name in times.of_vertices)]
    refuse_none_tests(code.functions, set(map(TestedRead, members)))
    return times


def _on_timeline(ctx: ExecutionContext, graph: Contents, times: TimeColumns) -> Contents:
    """Return the graph with the vertex attributes among `times` on their timeline."""

    def placed(name: str, partition: int) -> Any:
        return times.vertex_items(name, graph.attributes[name].get(partition))

    attributes = dict(graph.attributes)
    for name in times.of_vertices:
        dtype = times.resolved(row_type(no_items(attributes[name])))
        attributes[name] = make_column(ctx, graph.partitioning, dtype, partial(placed, name))
    return replace(graph, attributes=attributes)


def _fill(kind: ItemType, merge: Any, default: Any) -> Any:
    """Return the value of a vertex that gets no message, as a column of one; or None for a null."""
    if default is not None:
        return kind.accepted([default])
    return np.zeros(1, kind.dtype) if merge in ("sum", "or") else None


def _onto_edges(ctx: ExecutionContext, graph: Contents, function: EdgeFunction) -> Contents:
    """Return the graph with the ends' attributes that the function reads copied onto the edges.

    Wide ones are read that way, since edges come in blocks of bounded size and a partition's vertices do not.
    """
    ends = [name for name in (*function.near, *function.far) if name.startswith((f"{SOURCE}_", f"{TARGET}_"))]
    unread = {name: None for name in graph.edges.attributes if name not in (*function.attributes, WEIGHT)}
    # As if directed, so that each copy of an undirected edge is seen from its own end.
    edges = mapped_edges(ctx, replace(graph, directed=True), unread | {name: name for name in ends}).edges
    return replace(graph, attributes={}, edges=edges)


def _with_ends(ctx: ExecutionContext, graph: Contents, function: EdgeFunction) -> Contents:
    """Return the graph to scan: the sources' columns as one attribute, the targets' beside the edges."""
    partitioning = graph.partitioning
    near = function.near
    far = function.far
    near_records = partial(records, near)
    attributes = {NEAR: make_column(ctx, partitioning, function.near_type, near_records)} if near else {}
    kept = {name: graph.edges.attributes[name] for name in function.attributes}
    only_active = far[TARGET_ACTIVE] if function.requires(TARGET_ACTIVE) else None
    view = None
    if far:  # replication tells which partitions no active target reaches, and can leave blocks out
        view = ReplicatedVertexView(ctx, graph, function.far_type, partial(records, far), only_active)

    def attach(partition: int) -> EdgePartition:
        edges = graph.edges.partitions[partition]
        columns = {name: edges.columns[name] for name in (TARGET, *kept)}
        if view:
            numbers: Sequence[int] = []
            if view.reached(partition):
                numbers = function.blocks_to_scan(edges, attributes[NEAR].get(partition) if near else None)
            columns[FAR] = [ctx.allocator.put(np.empty(0, function.far_type))] * edges.blocks
            for number, values in zip(numbers, view.take(partition, numbers), strict=True):
                if not only_active or values[TARGET_ACTIVE].any():
                    columns[FAR][number] = ctx.allocator.put(values.copy())
        return replace(edges, columns=columns)

    partitions = by_partition(ctx, partitioning, attach)
    dtypes = kept | ({FAR: function.far_type} if far else {})
    edges = replace(graph.edges, attributes=dtypes, partitions=partitions, flipped=None)
    return replace(graph, attributes=attributes, edges=edges)


def _filled(
    ctx: ExecutionContext, graph: Contents, found: VertexColumn, kind: ItemType, fill: Any
) -> VertexColumn:
    """Return the merged messages, with `fill` or else a null where there was none."""
    as_arrow = kind.to_arrow if isinstance(kind, TimedType) else to_arrow
    is_plain = fill is not None and not kind.timeline
    column = VertexColumn(kind if is_plain else as_arrow(kind.zeros(0)).type, {})

    def finish(records: np.ndarray) -> Any:
        merged = records["merged"].copy()
        got = records["got"].copy()
        if fill is None:
            merged[~got] = kind.zeros(1)
            return as_arrow(merged).take(to_arrow(np.arange(len(got)), valid=got))
        merged[~got] = fill
        return merged if is_plain else as_arrow(merged)

    by_partition(
        ctx, graph.partitioning, lambda p: column.write(ctx.allocator, p, map(finish, found.chunks(p)))
    )
    return column
