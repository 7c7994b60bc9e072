"""The lookup from ids to indexes, and back. Ids ascend, so each partition's first tells where to search."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.errors import InputError
from kvgraph.graph.contents import Contents
from kvgraph.graph.partitioning import checked_indexes
from kvgraph.runtime.context import ExecutionContext

T = TypeVar("T")


def indexes_of(ctx: ExecutionContext, graph: Contents, ids: Sequence[Any]) -> np.ndarray:
    """Return the index of each id, on every worker. Only the partitions that may hold one are searched."""
    kind, mine = str if graph.has_text_ids else (int, np.integer), sorted(graph.ids.blocks)
    dtype: Any = object if graph.has_text_ids else graph.ids.kind.dtype
    limits = None if graph.has_text_ids else np.iinfo(dtype)
    first_id = functools.cache(lambda partition: graph.id_at(graph.partitioning.start(partition)))

    def possible(vertex: Any) -> bool:
        typed = isinstance(vertex, kind) and not isinstance(vertex, bool)
        return typed and (limits is None or limits.min <= int(vertex) <= limits.max)

    wanted, sought, start = sorted({v if limits is None else int(v) for v in ids if possible(v)}), {}, 0
    while start < len(wanted):
        after = bisect.bisect_right(mine, wanted[start], key=first_id)
        stop = bisect.bisect_left(wanted, first_id(mine[after])) if after < len(mine) else len(wanted)
        if after:
            sought[mine[after - 1]] = np.array(wanted[start:stop], dtype)
        start = stop

    def search(partition: int) -> list[tuple[Any, int]]:
        matches = search_ids(graph, partition, lambda: [(sought[partition], sought[partition])])
        return [
            pair for own, rows, at in matches for pair in zip(own[rows].tolist(), at.tolist(), strict=True)
        ]

    found = dict(itertools.chain(*ctx.comm.concatenate(ctx.threads.each(list(sought), search))))
    for vertex in ids:
        if not possible(vertex) or vertex not in found:
            hint = "" if isinstance(vertex, kind) else f" (its ids are {'integers' if limits else 'text'})"
            raise InputError(f"the graph has no vertex with the id {vertex!r}{hint}")
    return np.array([found[vertex] for vertex in ids], np.int64)


def ids_of(ctx: ExecutionContext, graph: Contents, indexes: np.ndarray) -> list[Any]:
    """Return the id at each index, on every worker. Only the partitions that hold one are read."""
    partitioning = graph.partitioning
    wanted = checked_indexes(indexes, partitioning, "ids_of")

    def read(partition: int) -> Iterator[tuple[int, Any]]:
        for held, chunk in graph.ids.placed_chunks(partition):
            start = partitioning.start(partition) + held.start
            own = wanted[slice(*wanted.searchsorted([start, start + len(chunk)]))]
            yield from zip(own.tolist(), graph.ids.as_numpy(take(chunk, own - start)).tolist(), strict=True)

    mine = graph.ids.blocks.keys() & np.unique(wanted >> partitioning.bits).tolist()
    found = dict(ctx.comm.concatenate([pair for partition in mine for pair in read(partition)]))
    return [found[index] for index in np.asarray(indexes).tolist()]


def search_ids(
    graph: Contents, partition: int, batches: Callable[[], Iterable[tuple[np.ndarray, T]]]
) -> Iterator[tuple[T, np.ndarray, np.ndarray]]:
    """Search a partition for batches of ids, which are read again for each block of its own.

    Each batch comes with a tag. Yield that, the positions of some ids that were found, and their indexes.
    """
    for held, chunk in graph.ids.placed_chunks(partition):
        own, start = graph.ids.as_numpy(chunk), graph.partitioning.start(partition) + held.start
        for ids, tag in batches():
            local = np.searchsorted(own, ids, "right") - 1
            if len(rows := np.flatnonzero(own[local] == ids)):
                yield tag, rows, local[rows] + start
