"""Merging parallel edges: the rules by which `simplify` folds their attributes."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import Batch, ItemType
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import context_for, derived
from kvgraph.graph.edge_types import refuse_null_booleans
from kvgraph.graph.edges import TARGET, EdgeColumns
from kvgraph.graph.graph import Graph
from kvgraph.graph.simplify import TARGET_BITS, EdgeMerge, simplify
from kvgraph.graph.weights import with_weight_type
from kvgraph.operators.triplets import SOURCE, WEIGHT
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered

#: By NumPy's kind: the rules that text, dates and times have beside "first" and "last".
_RULES: dict[str, dict[str, np.ufunc]] = {
    "S": {},
    "M": {"min": np.fmin, "max": np.fmax},
    "m": {"min": np.fmin, "max": np.fmax},
}


@clustered
def merge_edges(
    graph: Graph, merge: Any = "sum", *, count: str | None = None, **options: Unpack[RunOptions]
) -> Graph:
    """Make one edge of all that have the same source and target. Loops stay.

    `merge` says what becomes of their attributes: "sum", "min", "max", "first", "last", a function of two
    values, or a dict of those by attribute, in which the rest keep the first, but for a weight: it must then
    be the same on all parallel edges. Values fold in the order of the input, and integers are summed in 64
    bits, which must hold their total. `count` names a new attribute for how many were merged. Text, and
    times under a rule that they lack, keep the first.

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
        merge = {} if merge is None else merge
        return derived(graph, ctx, _merged(ctx, graph.contents, merge, count, True, directed))


def _merged(
    ctx: ExecutionContext, graph: Contents, merge: Any, count: str | None, order: bool, directed: bool
) -> Contents:
    old = graph.edges.attributes
    rules = _rules(old, merge)
    attributes = {name: _widened(dtype) if rules[name] == "sum" else dtype for name, dtype in old.items()}
    folds = {name: _fold_for(graph, name, attributes[name], rule) for name, rule in rules.items()}
    if count is not None:
        if not isinstance(count, str) or count in ("", SOURCE, TARGET):
            raise InputError(f"edge attributes cannot be named {count!r}")
        attributes[count] = np.dtype(np.float64 if count == WEIGHT else np.int64)
        folds[count] = lambda batch: np.diff(batch.offsets).astype(attributes[count])
    unruled_weight = WEIGHT in old and count != WEIGHT and isinstance(merge, Mapping) and WEIGHT not in merge

    def fold(batch: Batch) -> EdgeColumns:
        if unruled_weight:
            _require_one_weight(graph, batch.ids, batch.offsets, batch.messages[WEIGHT])
        return {name: fold_one(batch) for name, fold_one in folds.items()}

    merged = simplify(ctx, graph, directed=directed, merge=EdgeMerge(attributes, fold, order))
    return with_weight_type(merged, ()) if count == WEIGHT else merged


def _fold_for(graph: Contents, name: str, dtype: np.dtype[Any], rule: Any) -> Callable[[Batch], np.ndarray]:
    """Return a function that gives an attribute's merged value for each group of parallel edges."""
    if rule == "first":
        return lambda batch: batch.messages[name][batch.offsets[:-1]]
    if rule == "last":
        return lambda batch: batch.messages[name][batch.offsets[1:] - 1]
    if dtype.kind in _RULES:
        ufunc = _RULES[dtype.kind][rule]
        return lambda batch: ufunc.reduceat(batch.messages[name], batch.offsets[:-1])
    refuse_null_booleans(name, graph.edges.attributes[name])
    combiner = Combiner(rule, ItemType(dtype))

    def combine(batch: Batch) -> np.ndarray:
        values = np.ascontiguousarray(batch.messages[name], dtype.base)
        merged, carries = combiner.fold(Batch(batch.ids, batch.offsets, values))
        combiner.check(carries, partial(_parallel_edges, graph, name, batch.ids))
        return np.asarray(merged)

    return combine


def _require_one_weight(graph: Contents, pairs: np.ndarray, offsets: np.ndarray, weights: np.ndarray) -> None:
    """Refuse parallel edges whose weights differ."""
    firsts = np.repeat(weights[offsets[:-1]], np.diff(offsets))
    differs = (weights != firsts) & ~(np.isnan(weights) & np.isnan(firsts))
    if differs.any():
        edge = int(differs.argmax())
        source = graph.id_at(int(pairs[offsets.searchsorted(edge, "right") - 1]) >> TARGET_BITS)
        raise InputError(
            f"a repeated edge of {source!r} has the weights {firsts[edge]} and {weights[edge]}. Choose with "
            'merge= (--merge): "max" keeps the clusters at every threshold, "min" the shortest paths, and '
            '"sum" the totals; "first" and "last" go by the order of the input.'
        )


def _parallel_edges(graph: Contents, name: str, pairs: np.ndarray, row: int) -> str:
    return f"{name!r} over parallel edges from {graph.id_at(int(pairs[row]) >> TARGET_BITS)!r}"


def _rules(attributes: dict[str, np.dtype[Any]], merge: Any) -> dict[str, Any]:
    """Return the rule by which each attribute is merged."""
    for rule in merge.values() if isinstance(merge, Mapping) else [merge]:
        if not (callable(rule) or rule in ("sum", "min", "max", "first", "last")):
            raise InputError(
                f'merge must be "sum", "min", "max", "first", "last" or a function, not {rule!r}'
            )
    if not isinstance(merge, Mapping):
        return {name: merge if _applies(merge, dtype) else "first" for name, dtype in attributes.items()}
    if unknown := [name for name in merge if name not in attributes]:
        raise InputError(f"the graph has no edge attribute {unknown[0]!r}; it has {list(attributes)}")
    for name, rule in merge.items():
        if not _applies(rule, attributes[name]):
            known = ", ".join(["first", "last", *_RULES[attributes[name].kind]])
            raise InputError(f"the edge attribute {name!r} holds no numbers, so its rule is one of {known}")
    return {name: merge.get(name, "first") for name in attributes}


def _applies(rule: Any, dtype: np.dtype[Any]) -> bool:
    return dtype.kind not in _RULES or rule in ("first", "last", *_RULES[dtype.kind])


def _widened(dtype: np.dtype[Any]) -> np.dtype[Any]:
    if dtype.names:
        return np.dtype([(name, _widened(dtype[name])) for name in dtype.names])
    narrow = dtype.base.kind in "biu" and dtype.base.itemsize < 8
    return np.dtype((np.int64, dtype.shape)) if narrow else dtype
