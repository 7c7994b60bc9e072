"""The lookup from ids to indexes, and back.

Ids ascend, so a lookup has two steps. The partitions' first ids tell which partition may have an id, and
`_search` then finds it among that partition's. Only `_search` and `ids_of` read a partition's ids.

`indexes_of` takes ids that every worker knows, and reads as few partitions as it can. `RowLookup` takes
any number of rows, from any workers, and shuffles each to its partition.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, deserialize, serialize, text_to_ragged, to_arrow, to_numpy
from kvgraph.arrays.cutting import take
from kvgraph.arrays.sorting import search_text
from kvgraph.arrays.strings import compute, from_strings
from kvgraph.errors import InputError
from kvgraph.graph.build.dictionary import as_text
from kvgraph.graph.build.source import Ids, VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning, checked_indexes
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Shuffled, ShuffleWriter, by_destination

T = TypeVar("T")


class SortedIds(Protocol):
    """Distinct ids that ascend with their indexes: a graph's `Contents`, or a `Ranking`."""

    @property
    def ids(self) -> VertexColumn: ...
    @property
    def partitioning(self) -> Partitioning: ...


def indexes_of(ctx: ExecutionContext, graph: SortedIds, ids: Sequence[Any]) -> np.ndarray:
    """Return the index of each id, on every worker. An id that the graph lacks is an error."""
    could_be_id = _id_test(graph.ids)
    plain = int if graph.ids.is_plain else str
    wanted = sorted({plain(vertex) for vertex in ids if could_be_id(vertex)})
    sought = _by_own_partition(graph, wanted)

    def search(partition: int) -> list[tuple[Any, int]]:
        array = _id_array(graph.ids, sought[partition])
        pairs: list[tuple[Any, int]] = []
        for _, rows, indexes in _search(graph, partition, lambda: [(array, None)]):
            pairs += zip(take(array, rows).tolist(), indexes.tolist(), strict=True)
        return pairs

    mine = [pair for pairs in ctx.threads.each(list(sought), search) for pair in pairs]
    found = dict(ctx.comm.concatenate(mine))
    for vertex in ids:
        if not could_be_id(vertex) or vertex not in found:
            raise _no_such_id(graph.ids, vertex)
    return np.array([found[vertex] for vertex in ids], np.int64)


def ids_of(ctx: ExecutionContext, graph: SortedIds, indexes: np.ndarray) -> list[Any]:
    """Return the id at each index, on every worker. Only the partitions that hold one are read."""
    partitioning = graph.partitioning
    wanted = checked_indexes(indexes, partitioning, "ids_of")

    def read(partition: int) -> Iterator[tuple[int, Any]]:
        for rows, chunk in graph.ids.placed_chunks(partition):
            start = partitioning.start(partition) + rows.start
            first, stop = wanted.searchsorted([start, start + len(chunk)])
            here = wanted[first:stop]
            yield from zip(here.tolist(), take(chunk, here - start).tolist(), strict=True)

    mine = graph.ids.blocks.keys() & np.unique(wanted >> partitioning.bits).tolist()
    found = dict(ctx.comm.concatenate([pair for partition in mine for pair in read(partition)]))
    return [found[index] for index in np.asarray(indexes).tolist()]


class RowLookup:
    """Sends each row to the partition that may have its id, where it is found. Every worker must take part.

    The batches are read at once, and on this thread, to which a reader may be tied.
    """

    def __init__(self, ctx: ExecutionContext, graph: SortedIds, batches: Iterable[VertexBatch]) -> None:
        self._graph = graph
        self._tables = Shuffled(ctx, graph.partitioning, "uint8[]")
        firsts = _id_array(graph.ids, first_ids(ctx, graph))
        out = ShuffleWriter(ctx, self._tables, ctx.comm.rank, 1)
        for batch in batches:
            if not len(batch.ids):
                continue
            ids, in_range = _comparable(graph.ids, batch.ids)
            homes = np.where(in_range, _last_at_or_below(firsts, ids), -1)
            table = pa.table({"id": to_arrow(ids) if graph.ids.is_plain else ids, **batch.attributes})
            for home, rows in by_destination(homes):
                if home >= 0:
                    out.add(home, [0], [serialize(compute("take", table, to_arrow(rows)))])
        ctx.comm.barrier()

    def found_in(self, partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield, once, the rows whose ids a partition has: their indexes, and a table of their attributes."""
        if not self._tables.store.count(partition):
            return
        for table, rows, indexes in _search(self._graph, partition, lambda: self._received(partition)):
            yield indexes, compute("take", table, to_arrow(rows))
        self._tables.store.clear(partition)

    def close(self) -> None:
        self._tables.store.close()

    def _received(self, partition: int) -> Iterator[tuple[Ids, Any]]:
        for piece in self._tables.scan(partition):
            for table in map(deserialize, piece.messages):
                ids = table["id"].combine_chunks(ARROW_MEMORY)
                if self._graph.ids.is_plain:
                    ids = to_numpy(ids)
                yield ids, table.drop_columns("id")


def first_ids(ctx: ExecutionContext, graph: SortedIds) -> list[Any]:
    """Return the least id of each partition, on every worker."""
    mine = ctx.threads.each(sorted(graph.ids.blocks), lambda partition: graph.ids.item(partition, 0))
    return sorted(ctx.comm.concatenate(mine))


def _by_own_partition(graph: SortedIds, wanted: list[Any]) -> dict[int, list[Any]]:
    """Group ascending ids by partition: each goes to the one of this worker's that could hold it.

    It bisects the partitions, so a short list reads the first ids of only a few of them.
    """
    mine = sorted(graph.ids.blocks)
    first_id = functools.cache(lambda partition: graph.ids.item(partition, 0))
    sought = {}
    start = 0
    while start < len(wanted):
        following = bisect.bisect_right(mine, wanted[start], key=first_id)
        stop = len(wanted)
        if following < len(mine):
            stop = bisect.bisect_left(wanted, first_id(mine[following]))
        if following > 0:
            sought[mine[following - 1]] = wanted[start:stop]
        start = stop
    return sought


def _search(
    graph: SortedIds, partition: int, batches: Callable[[], Iterable[tuple[Ids, T]]]
) -> Iterator[tuple[T, np.ndarray, np.ndarray]]:
    """Search a partition for batches of ids, which are read again for each block of its own.

    Each batch comes with a tag. Yield that, the positions of some ids that were found, and their indexes.
    """
    for held, chunk in graph.ids.placed_chunks(partition):
        own = chunk if graph.ids.is_plain else as_text(chunk)
        start = graph.partitioning.start(partition) + held.start
        for ids, tag in batches():
            nearest = _last_at_or_below(own, ids).clip(0)
            if graph.ids.is_plain:
                is_found = own[nearest] == ids
            else:
                is_found = to_numpy(compute("equal", take(own, nearest), ids))
            rows = np.flatnonzero(is_found)
            if len(rows):
                yield tag, rows, nearest[rows] + start


def _last_at_or_below(ascending: Ids, ids: Ids) -> np.ndarray:
    """Return for each id the position of the last of `ascending` that is not above it, or -1."""
    if isinstance(ids, np.ndarray):
        return np.searchsorted(ascending, ids, "right") - 1
    return search_text(text_to_ragged(ascending), text_to_ragged(ids)).astype(np.int64) - 1


def _id_array(column: VertexColumn, ids: list[Any]) -> Ids:
    """Return Python's ids in the form in which a column is searched."""
    return np.array(ids, column.kind.dtype) if column.is_plain else as_text(from_strings(ids))


def _comparable(column: VertexColumn, ids: Ids) -> tuple[Ids, np.ndarray]:
    """Return ids in the form in which a column is searched, and which of them its type can hold."""
    if not column.is_plain:
        return as_text(to_arrow(ids) if isinstance(ids, np.ndarray) else ids), np.ones(len(ids), bool)
    if not isinstance(ids, np.ndarray):
        raise InputError("the graph's ids are integers, and the ids to join are text: convert them first")
    limits = np.iinfo(column.kind.dtype)
    return ids.astype(limits.dtype), (ids >= limits.min) & (ids <= limits.max)


def _id_test(column: VertexColumn) -> Callable[[Any], bool]:
    """Return a test of whether the column's type can hold a Python value."""
    if not column.is_plain:
        return lambda vertex: isinstance(vertex, str)
    limits = np.iinfo(column.kind.dtype)
    allowed = range(limits.min, limits.max + 1)

    def is_allowed(vertex: Any) -> bool:
        is_integer = isinstance(vertex, int | np.integer) and not isinstance(vertex, bool)
        return is_integer and int(vertex) in allowed

    return is_allowed


def _no_such_id(column: VertexColumn, vertex: Any) -> InputError:
    hint = ""
    if column.is_plain and not isinstance(vertex, int | np.integer):
        hint = " (its ids are integers)"
    if not column.is_plain and not isinstance(vertex, str):
        hint = " (its ids are text)"
    return InputError(f"the graph has no vertex with the id {vertex!r}{hint}")
