"""The lookup from ids to indexes, and back.

Ids ascend, so they are found by bisection. `IdLookup` takes ids that every worker knows, and reads only the
pages that it needs. `RowLookup` takes any number of rows, from any workers, shuffles each to the partition
that may have its id, and scans that.
"""

from __future__ import annotations

import bisect
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, deserialize, serialize, text_to_ragged, to_arrow, to_numpy
from kvgraph.arrays.cutting import take
from kvgraph.arrays.sorting import search_text
from kvgraph.arrays.strings import compute, from_strings
from kvgraph.errors import ClusterError, InputError, KvgraphWarning, UnknownIdError, warn_caller
from kvgraph.graph.build.dictionary import as_text
from kvgraph.graph.build.source import Ids, VertexBatch
from kvgraph.graph.column_kernels import NOT_FOUND
from kvgraph.graph.column_pages import offsets_of, pages_of
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.partitioning import Partitioning, checked_indexes
from kvgraph.log import counted
from kvgraph.runtime.communicator import COMMUNICATOR
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import Shuffled, ShuffleWriter, by_destination

T = TypeVar("T")


class SortedIds(Protocol):
    """Distinct ids that ascend with their indexes: a graph's `Contents`, or a `Ranking`."""

    @property
    def ids(self) -> VertexColumn: ...
    @property
    def partitioning(self) -> Partitioning: ...


class IdLookup:
    """Finds a few ids, or the ids at a few indexes, by pages. On a cluster all workers must ask the same."""

    def __init__(self, ids: VertexColumn, bits: int, scratch: Path | None, owner: str = "graph") -> None:
        """`bits` are those of the partitioning. `owner` is what errors say has no such vertex."""
        self.pages = pages_of(ids, bits, scratch, are_ids=True)
        self._ids = ids
        self._bits = bits
        self._scratch = scratch
        self._owner = owner
        #: The type of the ids if they are integers, and those that it can hold.
        self._dtype = ids.kind.dtype if ids.is_plain else None
        self._allowed = _range_of(self._dtype)

    def find(self, vertex: Any) -> int:
        """Return the index of an id, or NOT_FOUND."""
        key = self._key(vertex)
        if key is None:
            return NOT_FOUND
        return int(_found_anywhere(self.pages.find(np.array((0, len(key))), key))[0])

    def index_of(self, vertex: Any) -> int:
        """Return the index of an id. One that no vertex has is an error."""
        index = self.find(vertex)
        if index == NOT_FOUND:
            raise self.unknown(vertex)
        return index

    def find_all(self, ids: list[Any]) -> np.ndarray:
        """Return the index of each id, or NOT_FOUND."""
        types = set(map(type, ids))
        if self._dtype is None and types == {str}:
            text = "".join(ids)
            if text.isascii():  # then each letter is a byte
                return _found_anywhere(self.pages.find(offsets_of(list(map(len, ids))), text.encode()))
        are_integers = self._dtype is not None and types == {int}
        if are_integers and min(ids) in self._allowed and max(ids) in self._allowed:
            array = np.array(ids, self._dtype)
            return _found_anywhere(self.pages.find(np.arange(len(ids) + 1) * array.itemsize, array.tobytes()))
        keys = list(map(self._key, ids))
        possible = [key for key in keys if key is not None]
        found = _found_anywhere(self.pages.find(offsets_of(list(map(len, possible))), b"".join(possible)))
        if len(possible) == len(keys):
            return found
        indexes = np.full(len(keys), NOT_FOUND)
        indexes[[key is not None for key in keys]] = found
        return indexes

    def indexes_of(self, ids: Any, skip_unknown: bool = False, needs_one: bool = False) -> np.ndarray:
        """Return the index of each id, in order.

        An unknown id is an error. `skip_unknown` leaves those out with a warning, unless it `needs_one` id
        and none is known.
        """
        ids = listed_ids(ids)
        indexes = self.find_all(ids)
        is_known = indexes != NOT_FOUND
        if is_known.all():
            return indexes
        if not skip_unknown:
            raise self.unknown(ids[is_known.argmin()])
        first = self.unknown(ids[is_known.argmin()])
        if needs_one and not is_known.any():
            raise UnknownIdError(f"no id is left after skipping the unknown ones: {first}")
        skipped = counted(len(ids) - int(is_known.sum()), "unknown id")
        warn_caller(f"skipped {skipped} of {len(ids):,}. For one, {first}", KvgraphWarning)
        return indexes[is_known]

    def ids_of(self, indexes: np.ndarray) -> list[Any]:
        """Return the id at each of some int64 indexes, which must be vertices'."""
        comm = COMMUNICATOR.get(None)
        if comm is None or comm.size == 1:
            return self.pages.items(indexes)
        mine = indexes[np.isin(indexes >> self._bits, list(self._ids.blocks))]
        found = dict(comm.concatenate(list(zip(mine.tolist(), self.pages.items(mine), strict=True))))
        return [found[index] for index in indexes.tolist()]

    def id_at(self, index: Any, count: int) -> Any:
        """Return the id at a caller's index, given the `count` of vertices."""
        index = _python_value(index)
        if type(index) is not int or not 0 <= index < count:
            raise InputError(f"an index is a whole number of at least 0 and below {count:,}, not {index!r}")
        return self.ids_of(np.array((index,)))[0]

    def rows(self, columns: dict[str, VertexColumn], ids: Any, skip_unknown: bool) -> Any:
        """Return an Arrow reader of what some columns have for each id, in order."""
        require_one_worker("the rows of ids")
        indexes = self.indexes_of(ids, skip_unknown)
        arrays = [pages_of(column, self._bits, self._scratch).arrow(indexes) for column in columns.values()]
        batch = pa.record_batch(arrays, list(columns))
        return pa.RecordBatchReader.from_batches(batch.schema, [batch])

    def item(self, column: VertexColumn, vertex: Any) -> Any:
        """Return Python's value for what a column has for an id."""
        require_one_worker("an id's value")
        return pages_of(column, self._bits, self._scratch).items(np.array((self.index_of(vertex),)))[0]

    def unknown(self, vertex: Any) -> UnknownIdError:
        """Return the error for an id that was not found."""
        vertex = _python_value(vertex)
        hint = ""
        if self._dtype is not None and not isinstance(vertex, int):
            hint = " (its ids are integers)"
        if self._dtype is None and not isinstance(vertex, str):
            hint = " (its ids are text)"
        return UnknownIdError(f"the {self._owner} has no vertex with the id {vertex!r}{hint}")

    def _key(self, vertex: Any) -> bytes | None:
        """Return an id's bytes as the column would have them, or None if its type cannot hold it."""
        if type(vertex) is not str and type(vertex) is not int:
            vertex = _python_value(vertex)
        if self._dtype is None:
            # A lone surrogate becomes bytes that no id has.
            return vertex.encode("utf-8", "surrogatepass") if isinstance(vertex, str) else None
        if isinstance(vertex, bool) or not isinstance(vertex, int) or int(vertex) not in self._allowed:
            return None
        return vertex.to_bytes(self._dtype.itemsize, "little", signed=self._allowed.start < 0)


def id_lookup(ctx: ExecutionContext, graph: SortedIds) -> IdLookup:
    return IdLookup(graph.ids, graph.partitioning.bits, ctx.options.scratch)


def indexes_of(ctx: ExecutionContext, graph: SortedIds, ids: Sequence[Any]) -> np.ndarray:
    """Return the index of each id, on every worker. An id that the graph lacks is an error."""
    return id_lookup(ctx, graph).indexes_of(ids)


def ids_of(ctx: ExecutionContext, graph: SortedIds, indexes: np.ndarray) -> list[Any]:
    """Return the id at each index, on every worker."""
    checked_indexes(indexes, graph.partitioning, "ids_of")
    return id_lookup(ctx, graph).ids_of(np.array(indexes, np.int64))


def listed_ids(given: Any) -> list[Any]:
    """Return one id or several as a list of Python's own values."""
    is_one = isinstance(given, str | bytes | pa.Scalar) or getattr(given, "ndim", None) == 0
    if is_one or not isinstance(given, Iterable):
        return [_python_value(given)]
    if hasattr(given, "to_pylist"):
        return given.to_pylist()
    if isinstance(given, np.ndarray) and given.dtype.kind in "iuU":
        return given.tolist()
    ids = list(given)
    if set(map(type, ids)) <= {str, int}:
        return ids
    return list(map(_python_value, ids))


def require_one_worker(what: str) -> None:
    """Refuse a question whose answer may be on another worker than the one that asks it."""
    comm = COMMUNICATOR.get(None)
    if comm is not None and comm.size > 1:
        raise ClusterError(f"on a cluster, ask for {what} on the client, and not inside an algorithm")


@functools.cache
def _range_of(dtype: np.dtype[Any] | None) -> range:
    """Return the integers that a type of ids can hold. None stands for text."""
    if dtype is None:
        return range(0)
    limits = np.iinfo(dtype)
    return range(limits.min, limits.max + 1)


def _python_value(vertex: Any) -> Any:
    """Return Python's value for a scalar of Arrow or NumPy. A time stays, since it might become an `int`."""
    if isinstance(vertex, pa.Scalar):
        return vertex.as_py()
    if isinstance(vertex, np.generic | np.ndarray) and vertex.dtype.kind not in "mM":
        return vertex.tolist()
    return vertex


def _found_anywhere(indexes: np.ndarray) -> np.ndarray:
    """Return what all workers have found, given what this one has."""
    comm = COMMUNICATOR.get(None)
    if comm is None or comm.size == 1:
        return indexes
    return np.max(comm.all_gather(indexes), axis=0)


class RowLookup:
    """Sends each row to the partition that may have its id, where it is found. Every worker must take part.

    The batches are read at once, and on this thread, to which a reader may be tied. A row whose id the
    graph lacks is dropped, or if `strict`, is an error.
    """

    def __init__(
        self, ctx: ExecutionContext, graph: SortedIds, batches: Iterable[VertexBatch], strict: bool = False
    ) -> None:
        self._graph = graph
        self._strict = strict
        self._tables = Shuffled(ctx, graph.partitioning, "uint8[]")
        firsts = _id_array(graph.ids, first_ids(ctx, graph))
        out = ShuffleWriter(ctx, self._tables, ctx.comm.rank, 1)
        for batch in batches:
            if not len(batch.ids):
                continue
            ids, in_range = _comparable(graph.ids, batch.ids)
            homes = np.where(in_range, _last_at_or_below(firsts, ids), -1)
            if strict and homes.min() < 0:
                raise _unknown_at(batch.ids, int(homes.argmin()))
            table = pa.table({"id": to_arrow(ids) if graph.ids.is_plain else ids, **batch.attributes})
            for home, rows in by_destination(homes):
                if home >= 0:
                    out.add(home, [0], [serialize(compute("take", table, to_arrow(rows)))])
        ctx.comm.barrier()

    def found_in(self, partition: int) -> Iterator[tuple[np.ndarray, Any]]:
        """Yield, once, the rows whose ids a partition has: their indexes, and a table of their attributes."""
        if not self._tables.store.count(partition):
            return
        received = 0

        def batches() -> Iterator[tuple[Ids, Any]]:
            nonlocal received
            received = 0
            for ids, table in self._received(partition):
                received += len(ids)
                yield ids, table

        found = 0
        for table, rows, indexes in _search(self._graph, partition, batches):
            found += len(rows)
            yield indexes, table if len(rows) == len(table) else compute("take", table, to_arrow(rows))
        if self._strict and found < received:
            for ids, _ in self._received(partition):
                self._refuse_unknown(partition, ids)
        self._tables.store.clear(partition)

    def close(self) -> None:
        self._tables.store.close()

    def _refuse_unknown(self, partition: int, ids: Ids) -> None:
        is_known = np.zeros(len(ids), bool)
        for _, rows, _ in _search(self._graph, partition, lambda: [(ids, None)]):
            is_known[rows] = True
        if not is_known.all():
            raise _unknown_at(ids, int(is_known.argmin()))

    def _received(self, partition: int) -> Iterator[tuple[Ids, Any]]:
        for batch in self._tables.batches(partition):  # in the order of the rows
            for table in map(deserialize, batch.messages):
                ids = table["id"].combine_chunks(ARROW_MEMORY)
                if self._graph.ids.is_plain:
                    ids = to_numpy(ids)
                yield ids, table.drop_columns("id")


def shared_ids(
    graph: SortedIds, partition: int, other: VertexColumn, firsts: list[Any]
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """Yield where a partition's ids are among another graph's, which must all be on this worker.

    `firsts` are the least ids of that one's partitions. Each item is one of those partitions, some local
    indexes there, and the indexes of the same ids in `graph`. All these ascend.
    """
    least = graph.ids.item(partition, 0)
    greatest = graph.ids.item(partition, graph.partitioning.size(partition) - 1)
    theirs = range(max(bisect.bisect_right(firsts, least) - 1, 0), bisect.bisect_right(firsts, greatest))

    def batches() -> Iterator[tuple[Ids, tuple[int, int]]]:
        for number in theirs:
            for held, chunk in other.placed_chunks(number):
                yield chunk if other.is_plain else as_text(chunk), (number, held.start)

    for (number, start), rows, indexes in _search(graph, partition, batches):
        yield number, rows + start, indexes


def _unknown_at(ids: Ids, row: int) -> UnknownIdError:
    (vertex,) = ids[row : row + 1].tolist()
    return UnknownIdError(f"the graph has no vertex with the id {vertex!r}")


def first_ids(ctx: ExecutionContext, graph: SortedIds) -> list[Any]:
    """Return the least id of each partition, on every worker."""
    mine = ctx.threads.each(sorted(graph.ids.blocks), lambda partition: graph.ids.item(partition, 0))
    return sorted(ctx.comm.concatenate(mine))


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
