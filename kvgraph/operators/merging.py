"""Merging parallel edges. Each edge is a message to its own pair of ends, and the store does the sorting."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType
from kvgraph.arrays.sorting import stable_order
from kvgraph.errors import InputError
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.build.loading import both_ways
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, context_for, derived, with_edges, write_edges
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.graph import Graph
from kvgraph.graph.weights import with_weight_type
from kvgraph.operators.triplets import SOURCE, WEIGHT, packed
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered

_TARGET_BITS = 31


@clustered
def merge_edges(
    graph: Graph, merge: Any = "sum", *, count: str | None = None, **options: Unpack[RunOptions]
) -> Graph:
    """Make one edge of all that have the same source and target. Loops stay.

    `merge` says what becomes of their attributes: "sum", "min", "max", "first", "last", a function of two
    values, or a dict of those by attribute, in which the rest keep the first, but for a weight: it must then
    be the same on all parallel edges. Values fold in the order of the input, and integers are summed in 64
    bits, which must hold their total. `count` names a new attribute for how many were merged.

    >>> graph = Graph.from_edges([1, 1, 2], [2, 2, 1], [0.5, 2.0, 7.0])
    >>> merge_edges(graph, count="calls").edges().read_all().to_pydict()
    {'source': [1, 2], 'target': [2, 1], 'weight': [2.5, 7.0], 'calls': [2, 1]}
    """
    with context_for(graph, options) as ctx:
        return derived(graph, ctx, _merged(ctx, graph.contents, merge, count, False, graph.directed))


@clustered
def order_pairs(
    graph: Graph,
    merge: Any = None,
    *,
    count: str | None = None,
    directed: bool | None = None,
    **options: Unpack[RunOptions],
) -> Graph:
    """Point every edge from its smaller id to its larger, and keep one of each pair. Loops stay.

    `merge` and `count` are as for `kg.merge_edges`; the edges that already pointed that way come first.
    Without `merge`, repeats must have the same weight, since any choice could change a cluster or a path.
    With `directed=False` the result is undirected. By default it is what the graph is.

    >>> order_pairs(Graph.from_edges([2, 1, 3], [1, 2, 2])).edges().read_all().to_pydict()
    {'source': [1, 2], 'target': [2, 3]}
    """
    with context_for(graph, options) as ctx:
        directed = graph.directed if directed is None else bool(directed)
        return derived(
            graph, ctx, _merged(ctx, graph.contents, {} if merge is None else merge, count, True, directed)
        )


def _merged(
    ctx: ExecutionContext, graph: Contents, merge: Any, count: str | None, order: bool, directed: bool
) -> Contents:
    partitioning, old = graph.partitioning, graph.edges.attributes
    rules = _rules(old, merge)
    attributes = {name: _widened(dtype) if rules[name] == "sum" else dtype for name, dtype in old.items()}
    combiners = {
        name: Combiner(rule, ItemType(attributes[name]))
        for name, rule in rules.items()
        if rule not in ("first", "last")
    }
    if count is not None:
        if not isinstance(count, str) or count in ("", SOURCE, TARGET):
            raise InputError(f"edge attributes cannot be named {count!r}")
        attributes[count] = np.dtype(np.float64 if count == WEIGHT else np.int64)
    partitioning = partitioning.for_edges_with(attributes.values())
    unruled_weight = WEIGHT in old and count != WEIGHT and isinstance(merge, Mapping) and WEIGHT not in merge
    sink, store = ctx.exchange(list(old.items()) or np.uint8, partitioning.owner)

    def send(partition: int) -> None:
        for local, columns in graph.edges.partitions[partition].batches():
            sources, targets = local + partitioning.start(partition), columns[TARGET]
            if order and graph.directed and directed:
                ends = np.minimum(sources, targets), np.maximum(sources, targets)
                sources, columns = ends[0], columns | {TARGET: ends[1]}
            elif graph.directed and not directed:
                sources, columns = both_ways(sources, columns)
            elif directed and not graph.directed:
                once = sources <= targets
                sources, columns = sources[once], {name: column[once] for name, column in columns.items()}
            pairs = sources.astype(np.int64) << _TARGET_BITS | columns[TARGET]
            rows = packed({name: columns[name] for name in old}) if old else np.zeros(len(pairs), np.uint8)
            by_home = stable_order(homes := sources >> partitioning.bits)
            found, starts = np.unique(homes[by_home], return_index=True)
            for home, which in zip(found.tolist(), np.split(by_home, starts[1:]), strict=False):
                sink.add(home, pairs[which], rows[which], partition, copy=False)

    def fold(partition: int) -> Iterator[tuple[np.ndarray, EdgeColumns]]:
        for pairs, offsets, rows in store.read_batches(partition):
            if unruled_weight:
                _require_one_weight(graph, pairs, offsets, rows[WEIGHT])
            columns = {TARGET: (pairs & ((1 << _TARGET_BITS) - 1)).astype(np.int32)}
            for name, dtype in attributes.items():
                if name == count:
                    columns[name] = np.diff(offsets).astype(dtype)
                elif name in combiners:
                    values = np.ascontiguousarray(rows[name], dtype.base)
                    columns[name], carries = combiners[name].fold(Batch(pairs, offsets, values))
                    combiners[name].check(carries, partial(_parallel_edges, graph, name, pairs))
                else:
                    columns[name] = rows[name][offsets[:-1] if rules[name] == "first" else offsets[1:] - 1]
            yield (pairs >> _TARGET_BITS) - partitioning.start(partition), columns
        store.clear(partition)

    by_partition(ctx, partitioning, send)
    ctx.comm.barrier()
    partitions = by_partition(
        ctx, partitioning, lambda p: write_edges(ctx, partitioning, p, attributes, fold(p))
    )
    graph = with_weight_type(graph, ()) if count == WEIGHT else graph
    return with_edges(ctx, graph, Adjacency.of(ctx, partitioning, attributes, partitions), directed)


def _require_one_weight(graph: Contents, pairs: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> None:
    """Refuse parallel edges whose weights differ."""
    firsts = np.repeat(weights[offsets[:-1]], np.diff(offsets))
    differs = (weights != firsts) & ~(np.isnan(weights) & np.isnan(firsts))
    if differs.any():
        edge = int(differs.argmax())
        source = graph.id_at(int(pairs[offsets.searchsorted(edge, "right") - 1]) >> _TARGET_BITS)
        raise InputError(
            f"a repeated edge of {source!r} has the weights {firsts[edge]} and {weights[edge]}. Choose with "
            'merge= (--merge): "max" keeps the clusters at every threshold, "min" the shortest paths, and '
            '"sum" the totals; "first" and "last" go by the order of the input.'
        )


def _parallel_edges(graph: Contents, name: str, pairs: np.ndarray, row: int) -> str:
    return f"{name!r} over parallel edges from {graph.id_at(int(pairs[row]) >> _TARGET_BITS)!r}"


def _rules(attributes: dict[str, np.dtype[Any]], merge: Any) -> dict[str, Any]:
    """How each attribute is merged."""
    for rule in merge.values() if isinstance(merge, Mapping) else [merge]:
        if not (callable(rule) or rule in ("sum", "min", "max", "first", "last")):
            raise InputError(
                f'merge must be "sum", "min", "max", "first", "last" or a function, not {rule!r}'
            )
    if not isinstance(merge, Mapping):
        return dict.fromkeys(attributes, merge)
    if unknown := [name for name in merge if name not in attributes]:
        raise InputError(f"the graph has no edge attribute {unknown[0]!r}; it has {list(attributes)}")
    return {name: merge.get(name, "first") for name in attributes}


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names:
        return np.dtype([(name, _widened(dtype[name])) for name in dtype.names])
    narrow = dtype.base.kind in "biu" and dtype.base.itemsize < 8
    return np.dtype((np.int64, dtype.shape)) if narrow else dtype
