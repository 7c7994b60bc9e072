"""Merges the ascending ids of several graphs, without sorting or hashing any.

The last ids of all the graphs' blocks cut the ids into *intervals*, each of which has at most a block of
each graph. An interval is merged in memory. Its ids then go to the new partitions, and their indexes go
back to the old ones.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, ragged_to_text, text_to_ragged, to_numpy
from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.arrays.items import Column, ItemType, concatenate
from kvgraph.arrays.ragged import Ragged
from kvgraph.arrays.sorting import search_text
from kvgraph.arrays.strings import compute
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import for_all
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import RoundRobin, Shuffled, ShuffleWriter, shuffle
from kvgraph.storage.allocator import Block

#: The type in which text ids are merged: their UTF-8 bytes.
_TEXT = ItemType.parse("uint8[]")
#: The type of an index.
_INDEX = ItemType.parse(np.int32)


class MergedIds(NamedTuple):
    partitioning: Partitioning
    ids: VertexColumn
    #: For each graph, in its own partitions: the new index of each vertex.
    indexes: list[VertexColumn]


class _Interval(NamedTuple):
    """The merged ids of one interval."""

    length: int
    ids: Block
    #: By the number of each graph that has ids here: its index of the first, and their places among `ids`.
    places: dict[int, tuple[int, Block]]


def merge_ids(ctx: ExecutionContext, graphs: Sequence[Contents], id_type: Any) -> MergedIds:
    """Return the distinct ids of all the graphs as a column of `id_type`, partitioned as a load would be."""
    kind = id_type if isinstance(id_type, ItemType) else _TEXT
    ctx.expect_blocks(sum(graph.ids.block_bytes for graph in graphs))
    ends = _interval_ends(ctx, graphs, kind)
    dealt = RoundRobin(ctx, len(ends))
    arrived = [_send_to_intervals(ctx, graph, kind, ends, dealt) for graph in graphs]
    mine = [number for number, owner in enumerate(dealt.owners) if owner == ctx.comm.rank]
    intervals = ctx.threads.by_item(mine, lambda number: _merge_interval(ctx, kind, arrived, number))
    for rows in arrived:
        rows.store.close()

    lengths = for_all(ctx, {number: interval.length for number, interval in intervals.items()})
    starts = np.cumsum([0, *lengths]).tolist()
    partitioning = Partitioning.choose(starts[-1], sum(graph.num_edges for graph in graphs), ctx.comm.size)
    indexes = [_new_indexes(ctx, graph, number, intervals, starts) for number, graph in enumerate(graphs)]
    size = sum(ctx.comm.all_gather(sum(interval.ids.nbytes for interval in intervals.values())))
    ctx.expect_blocks(min(size // partitioning.partitions, BLOCK_BYTES))

    def ids_of(number: int) -> tuple[int, Column]:
        return starts[number], kind.unflatten(intervals.pop(number).ids.get())

    ids = VertexColumn(id_type, {})
    rows = _send_to_partitions(ctx, partitioning, kind, mine, ids_of)
    rows.each(lambda p: ids.write(ctx.vertex_allocator, p, (_as_ids(x, id_type) for _, x in rows.scan(p))))
    return MergedIds(partitioning, ids, indexes)


def _interval_ends(ctx: ExecutionContext, graphs: Sequence[Contents], kind: ItemType) -> Column:
    """Return the greatest id of each interval, ascending, on every worker."""
    mine = [last for graph in graphs for last in _last_ids(ctx, graph.ids)]
    ends = sorted(set(ctx.comm.concatenate(mine)))
    if kind.varying:
        return Ragged.of_bytes([end.encode() for end in ends])
    return np.array(ends, kind.dtype)


def _last_ids(ctx: ExecutionContext, ids: VertexColumn) -> list[Any]:
    """Return the last id of each of this worker's blocks."""

    def read(partition: int) -> list[Any]:
        return [chunk[-1].as_py() for chunk in ids.arrow_chunks(partition)]

    return [last for found in ctx.threads.each(sorted(ids.blocks), read) for last in found]


def _send_to_intervals(
    ctx: ExecutionContext, graph: Contents, kind: ItemType, ends: Column, dealt: RoundRobin
) -> Shuffled:
    """Return a graph's ids by interval, each under its index."""

    def send(partition: int, out: ShuffleWriter) -> None:
        for rows, chunk in graph.ids.placed_chunks(partition):
            ids = _as_keys(chunk, kind)
            first_index = graph.partitioning.start(partition) + rows.start
            lowest, highest = _count_at_or_below(ends, ids[np.array([0, len(ids) - 1])]).tolist()
            lowest = max(lowest - 1, 0)  # the first id may itself end an interval
            start = 0
            for interval, stop in enumerate(_count_at_or_below(ids, ends[lowest:highest]).tolist(), lowest):
                if start < stop:
                    out.add(interval, range(first_index + start, first_index + stop), ids[start:stop])
                start = stop

    return shuffle(ctx, dealt, kind, send, sorted(graph.ids.blocks))


def _merge_interval(ctx: ExecutionContext, kind: ItemType, arrived: list[Shuffled], number: int) -> _Interval:
    """Merge the ids that each graph has sent to an interval, and free them."""
    merged = kind.zeros(0)
    firsts = {}
    places: dict[int, np.ndarray] = {}
    for graph, rows in enumerate(arrived):
        pieces = list(rows.scan(number))
        rows.store.clear(number)
        if pieces:
            merged, moved, new_places = _merge(merged, concatenate([piece.messages for piece in pieces]))
            places = {earlier: moved[own] for earlier, own in places.items()} | {graph: new_places}
            firsts[graph] = int(pieces[0].ids[0])
    stored = {graph: (firsts[graph], ctx.allocator.put(own)) for graph, own in places.items()}
    return _Interval(len(merged), ctx.allocator.put(*kind.flatten(merged)), stored)


def _merge(left: Column, right: Column) -> tuple[Column, np.ndarray, np.ndarray]:
    """Return the distinct ids of two ascending columns, and the places of each column's ids among them."""
    if len(left) < len(right):  # it is quicker to look for the fewer ids
        merged, right_places, left_places = _merge(right, left)
        return merged, left_places, right_places
    counts = _count_at_or_below(left, right)
    nearest = np.maximum(counts - 1, 0)
    added = np.flatnonzero(_differ(left[nearest], right))
    added_places = counts[added] + np.arange(len(added))
    is_left = np.ones(len(left) + len(added), bool)
    is_left[added_places] = False
    left_places = np.flatnonzero(is_left).astype(np.int32)
    right_places = left_places[nearest]
    right_places[added] = added_places
    if not len(added):
        return left, left_places, right_places
    order = np.insert(np.arange(len(left)), counts[added], len(left) + added)
    return concatenate([left, right])[order], left_places, right_places


def _new_indexes(
    ctx: ExecutionContext, graph: Contents, number: int, intervals: dict[int, _Interval], starts: list[int]
) -> VertexColumn:
    """Return the new index of each vertex of graph `number`. `starts` has each interval's first index."""

    def indexes_of(interval: int) -> tuple[int, Column]:
        first, places = intervals[interval].places.pop(number)
        return first, places.get()[0] + starts[interval]

    tasks = [interval for interval, found in intervals.items() if number in found.places]
    indexes = VertexColumn(_INDEX, {})
    rows = _send_to_partitions(ctx, graph.partitioning, _INDEX, tasks, indexes_of)
    rows.each(lambda p: indexes.write(ctx.allocator, p, (piece.messages for piece in rows.scan(p))))
    return indexes


def _send_to_partitions(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    kind: ItemType,
    intervals: Iterable[int],
    items_of: Callable[[int], tuple[int, Column]],
) -> Shuffled:
    """Return items by partition, in order. `items_of(interval)` gives an index, and the items from it on."""

    def send(interval: int, out: ShuffleWriter) -> None:
        first, items = items_of(interval)
        end = first + len(items)
        for partition in range(first >> partitioning.bits, ((end - 1) >> partitioning.bits) + 1):
            start = max(partitioning.start(partition), first)
            stop = min(partitioning.start(partition + 1), end)
            out.add(partition, range(start, stop), items[start - first : stop - first])

    return shuffle(ctx, partitioning, kind, send, list(intervals))


def _as_keys(ids: Any, kind: ItemType) -> Column:
    """Return a block of a graph's ids in the type in which they are merged."""
    if kind.varying:
        return text_to_ragged(compute("cast", ids, pa.large_string()))
    return ids.astype(kind.dtype, copy=False)


def _as_ids(keys: Column, id_type: Any) -> Any:
    """Return merged ids in the type in which they are stored."""
    if isinstance(keys, Ragged):
        return ragged_to_text(keys).cast(id_type, memory_pool=ARROW_MEMORY)
    return keys


def _count_at_or_below(ascending: Column, ids: Column) -> np.ndarray:
    """Return for each id how many of `ascending` are not above it."""
    if isinstance(ids, Ragged):
        return search_text(ascending, ids)
    counts: np.ndarray = ascending.searchsorted(ids, "right")
    return counts


def _differ(left: Column, right: Column) -> np.ndarray:
    """Return where two columns of one length have different ids."""
    if isinstance(left, Ragged):
        return to_numpy(compute("not_equal", ragged_to_text(left), ragged_to_text(right)))
    return left != right
