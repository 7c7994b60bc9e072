"""Streams of sorted batches: merging them, and joining up the vertices that are spread over several."""

from __future__ import annotations

import heapq
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kvgraph.arrays.items import Batch, concatenate
from kvgraph.cancellation import check_cancelled
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.stores.fences import Id
from kvgraph.stores.rows import Grouped, in_order

if TYPE_CHECKING:
    from kvgraph.arrays.combiners import Combiner

#: The id and the key of the last message that a source has read, and the source's rank.
_End = tuple[Id, int, int]


def merged(streams: list[Iterator[Grouped]], compiled: bool) -> Iterator[Grouped]:
    """Merge sorted streams, a batch at a time. Messages with the same id and key go by stream."""
    if len(streams) == 1:
        return streams[0]
    return _merged([_Source(stream, rank) for rank, stream in enumerate(streams)], compiled)


class _Source:
    """A stream that is being merged, and what has been read of it and not yet merged."""

    def __init__(self, stream: Iterator[Grouped], rank: int) -> None:
        self._stream = stream
        self.rank = rank
        self.held: list[Grouped] = []
        #: The bytes of the batch that it read last.
        self.batch_bytes = 0

    def read(self, ends: list[_End]) -> None:
        """Hold another batch, if there is one, and put its end in a heap."""
        rows = next(self._stream, None)
        if rows is None:
            self.batch_bytes = 0
            return
        self.held.append(rows)
        self.batch_bytes = rows.nbytes
        heapq.heappush(ends, (*rows.last(), self.rank))

    def take_below(self, vertex: Id, key: int) -> list[Grouped]:
        """Remove and return what it holds with a lower id, or with this id and a lower key."""
        taken = []
        while self.held:
            rows = self.held[0]
            count = rows.count_below(vertex, key)
            if count:
                taken.append(rows.part(0, count))
            if count < rows.size:
                self.held[0] = rows.part(count, rows.size)
                break
            del self.held[0]
        return taken


def _merged(sources: list[_Source], compiled: bool) -> Iterator[Grouped]:
    ends: list[_End] = []
    for source in sources:
        source.read(ends)
    while True:
        check_cancelled()
        _read_ahead(sources, ends)
        if not ends:
            break
        # Nothing that is still unread can come before the least of the ends.
        vertex, key, rank = ends[0]
        parts = []
        for source in sources:
            parts += source.take_below(vertex, key + 1 if source.rank <= rank else key)
        yield parts[0] if len(parts) == 1 else in_order(parts, compiled)
    rest = [rows for source in sources for rows in source.held]
    if rest:
        yield rest[0] if len(rest) == 1 else in_order(rest, compiled)


def _read_ahead(sources: list[_Source], ends: list[_End]) -> None:
    """Read half a batch for each source, always from the one that lags (Knuth's forecasting).

    A round of the merge costs some Python for each source. So it has to be large, however uneven they are.
    """
    wanted = sum([source.batch_bytes for source in sources]) // 2
    while ends and wanted >= 0:
        _, _, rank = heapq.heappop(ends)
        sources[rank].read(ends)
        wanted -= sources[rank].batch_bytes


class _HeldVertex:
    """The messages so far of a vertex that may go on in the next batch."""

    def __init__(self, budget: Budget, name: Callable[[Any], str]) -> None:
        self._budget = budget
        self._name = name
        self._ids = np.empty(0, np.int64)
        self._columns: list[Any] = []
        #: The bytes of its messages. It is 0 until the first vertex is held.
        self.size = 0
        #: The bytes of those that are charged to the budget.
        self._charged = 0

    def start(self, batch: Batch) -> None:
        """Hold a copy of a batch's last vertex."""
        last = len(batch.ids) - 1
        self._ids = batch.ids[last:].copy()
        self._columns = [batch.part(last, last + 1).messages.copy()]
        self.size = self._columns[0].nbytes

    def goes_on_in(self, batch: Batch) -> bool:
        return self.size > 0 and bool(batch.ids[0] == self._ids[0])

    def extend(self, batch: Batch) -> None:
        """Add the messages of a batch's first vertex."""
        budget = self._budget
        more = batch.part(0, 1).messages
        self.size += more.nbytes
        if self.size > max(budget.options.room, budget.workspace):
            return  # it cannot fit, and is only counted, so that the error can name its size
        # A view would keep the messages of the batch's other vertices in memory.
        self._columns.append(more if len(batch.ids) == 1 else more.copy())
        if budget.is_large(self.size):
            self._charged += more.nbytes
            budget.charge(more.nbytes)

    def release(self) -> Iterator[Batch]:
        """Yield the vertex as one batch, if one is held."""
        if not self.size:
            return
        if self.size > self._budget.workspace:
            self._budget.options.require(self.size, f"the messages of {self._name(self._ids[0])}")
        messages = _drained(self._columns)
        yield Batch(self._ids, np.array([0, len(messages)]), messages)
        self.uncharge()

    def uncharge(self) -> None:
        self._budget.charge(-self._charged)
        self._charged = 0


def whole_vertices(fragments: Iterator[Batch], budget: Budget, name: Callable[[Any], str]) -> Iterator[Batch]:
    """Yield batches in which each vertex has all its messages, by holding each batch's last vertex back."""
    held = _HeldVertex(budget, name)
    try:
        for batch in fragments:
            first = 0
            last = len(batch.ids) - 1
            if held.goes_on_in(batch):
                held.extend(batch)
                if last == 0:
                    continue
                first = 1
            yield from held.release()
            held.start(batch)
            if first < last:
                yield batch.part(first, last)
        yield from held.release()
    finally:
        held.uncharge()


def _drained(columns: list[Any]) -> Any:
    """Join columns, freeing each as it is copied, so that a hub's messages are not in memory twice."""
    if len(columns) == 1 or not isinstance(columns[0], np.ndarray):
        return concatenate(columns)
    stop = sum(map(len, columns))
    joined = np.empty((stop, *columns[0].shape[1:]), columns[0].dtype)
    while columns:
        column = columns.pop()
        joined[stop - len(column) : stop] = column
        stop -= len(column)
        del column
        BUFFER_POOL.trim()  # which also hands the freed memory back
    return joined


def combined(fragments: Iterator[Batch], combiner: Combiner, name: Callable[[Any], str]) -> Iterator[Batch]:
    """Fold each vertex's messages in order, carrying an unfinished fold into the next batch."""

    def checked(batch: Batch, carries: np.ndarray) -> Batch:
        """Return a folded batch, or raise if one of its totals does not fit the type."""
        combiner.check(carries[: len(batch.ids)], lambda row: f"the messages of {name(batch.ids[row])}")
        return batch

    # The last batch, folded. It waits here because its last vertex may go on in the next.
    pending: Batch | None = None
    carries = combiner.carries(0)
    for batch in fragments:
        carried = 0
        if pending and pending.ids[-1] == batch.ids[0]:
            # Move that vertex's fold so far to the front of this batch, as its first message.
            carried = carries[-1]
            offsets = batch.offsets + 1
            offsets[0] = 0
            batch = Batch(batch.ids, offsets, concatenate([pending.messages[-1:], batch.messages]))
            pending = pending.part(0, len(pending.ids) - 1)
        if pending and len(pending.ids):
            yield checked(pending, carries)
        folded, carries = combiner.fold(batch)
        carries[0] += carried
        pending = Batch(batch.ids, np.arange(len(batch.ids) + 1), folded)
    if pending:
        yield checked(pending, carries)
