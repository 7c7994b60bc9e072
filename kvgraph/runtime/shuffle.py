"""The shuffle: send rows to their partitions, wait for every worker, and read them there.

The rows travel through a ShuffleStore, so they count against the budget and spill like any messages.
Every worker must make the same shuffles in the same order.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from kvgraph.arrays.items import Batch, ItemType, Piece
from kvgraph.arrays.sorting import stable_order
from kvgraph.errors import InputError
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.runtime.communicator import Sink
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.workspace import Use

T = TypeVar("T")


class Partitioner(Protocol):
    """Index `i` lies in partition `i >> bits`. A graph's `Partitioning` is one."""

    @property
    def bits(self) -> int: ...
    @property
    def owners(self) -> Sequence[int]:
        """The rank of the worker that holds each partition."""


class RoundRobin:
    """A `Partitioner` for partitions that are not a graph's: they are dealt to the workers in turn."""

    def __init__(self, ctx: ExecutionContext, partitions: int, bits: int = 0) -> None:
        self.bits = bits
        self.owners = [partition % ctx.comm.size for partition in range(partitions)]


@dataclass
class ShuffleOutput:
    """Where rows of one type go. `id_type` and `channel` are as for `SendBuffers`."""

    sink: Sink
    kind: ItemType
    partitioner: Partitioner
    id_type: Any = np.uint16
    channel: tuple[int, int] = (1, 0)


class ShuffleWriter:
    """One thread's way to send rows. A kernel may append to `buffers` itself."""

    def __init__(self, ctx: ExecutionContext, output: ShuffleOutput, key: int, outputs: int) -> None:
        self._output = output
        partitions = len(output.partitioner.owners)
        reservation = ctx.budget.reserve(Use.SEND, outputs)
        self.buffers = SendBuffers(
            output.sink, output.kind, partitions, reservation, output.id_type, output.channel
        )
        self.buffers.key = key

    def send(self, indexes: np.ndarray, rows: Any, which: np.ndarray | None = None) -> None:
        """Send `rows[i]`, or `rows[which[i]]`, to `indexes[i]`. It arrives under the local index."""
        bits = self._output.partitioner.bits
        owners = self._output.partitioner.owners
        chosen = () if which is None else (which,)
        count = len(rows if which is None else which)
        if len(indexes) != count:
            raise InputError(f"got {len(indexes)} indexes and {count} rows")
        if not count:
            return
        if indexes.min() < 0 or int(indexes.max()) >> bits >= len(owners):
            raise InputError(f"indexes from {indexes.min()} to {indexes.max()} do not all lie in a partition")
        if which is not None and not 0 <= which.min() <= which.max() < len(rows):
            raise InputError(f"which must hold positions among the {len(rows)} rows")
        self.buffers.send(indexes, bits, self._output.kind.column(rows), *chosen)

    def add(self, partition: int, ids: Any, rows: Any, copy: bool = True) -> None:
        """Send rows to one partition, unbuffered. They arrive under `ids`, which may be any int64s."""
        self._output.sink.add(partition, ids, rows, self.buffers.key, copy=copy)


class Shuffled(ShuffleOutput):
    """The rows that have reached this worker's partitions. `shuffle_into` fills it."""

    def __init__(
        self, ctx: ExecutionContext, partitioner: Partitioner, kind: Any, id_type: Any = np.uint16
    ) -> None:
        sink, self.store = ctx.exchange(kind, partitioner.owners.__getitem__)
        super().__init__(sink, self.store.kind, partitioner, id_type)
        self._ctx = ctx

    def scan(self, partition: int) -> Iterator[Piece]:
        """Yield a partition's (local indexes, rows), unsorted. This is the cheapest read."""
        return self.store.scan(partition)

    def batches(self, partition: int, whole: bool = False) -> Iterator[Batch]:
        """Yield a partition's rows by ascending local index. `whole` keeps each index's in one batch."""
        return self.store.read_batches(partition, whole=whole)

    def each(self, receive: Callable[[int], T]) -> dict[int, T]:
        """Return `receive(partition)` for each of this worker's partitions, on threads, and free the rows."""

        def consume(partition: int) -> T:
            found = receive(partition)
            self.store.clear(partition)
            return found

        results = self._ctx.threads.by_item(_owned(self._ctx, self.partitioner), consume)
        self.store.close()
        return results


def shuffle(
    ctx: ExecutionContext,
    partitioner: Partitioner,
    kind: Any,
    send: Callable[[int, ShuffleWriter], object],
    tasks: Sequence[int] | None = None,
    id_type: Any = np.uint16,
) -> Shuffled:
    """Call `send(task, out)` for each task on threads, and return the rows once all workers' have arrived.

    `kind` is the rows' type. `tasks` are ascending numbers, by default this worker's partitions. An index
    gets its rows in order of the tasks and then as they were sent, whatever the threads and workers.
    """
    rows = Shuffled(ctx, partitioner, kind, id_type)
    shuffle_into(ctx, [rows], send, _owned(ctx, partitioner) if tasks is None else tasks)
    return rows


def shuffle_into(
    ctx: ExecutionContext, outputs: Sequence[ShuffleOutput], send: Callable[..., object], tasks: Sequence[int]
) -> None:
    """`shuffle`, to several outputs in one pass: `send(task, *writers)` gets a writer for each."""

    def work(thread: int, first: int, assigned: Iterator[int]) -> None:
        writers = [ShuffleWriter(ctx, output, first, len(outputs)) for output in outputs]
        for task in assigned:
            send(task, *writers)
        for writer in writers:
            writer.buffers.flush()

    # A thread's range of tasks has one ordering key, so it must not span a gap: that may be another worker's.
    gaps = {task: task - position for position, task in enumerate(tasks)} if ctx.comm.size > 1 else {}
    ctx.threads.run(tasks, work, gaps.get)
    ctx.comm.barrier()


def by_destination(partitions: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield each distinct partition with its ascending positions in the array, for `ShuffleWriter.add`."""
    order = stable_order(partitions)
    found, starts = np.unique(partitions[order], return_index=True)
    return zip(found.tolist(), np.split(order, starts[1:]), strict=False)


def _owned(ctx: ExecutionContext, partitioner: Partitioner) -> list[int]:
    return [partition for partition, owner in enumerate(partitioner.owners) if owner == ctx.comm.rank]
