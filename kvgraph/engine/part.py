"""Runs a program that works on a whole partition's arrays at a time, with NumPy or kernels of its own."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, Column, Piece
from kvgraph.engine.inbox import Inbox
from kvgraph.engine.run import Run
from kvgraph.engine.runner import Runner
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.edges import EdgePartition
from kvgraph.graph.routing import mark_targets
from kvgraph.storage.workspace import Use

_making = threading.RLock()


class _ReadOnlyEdges(EdgePartition):
    """Keeps a user's program from changing the graph's own arrays."""

    @property
    def offsets(self) -> np.ndarray:
        return _read_only(super().offsets)

    def block(self, name: str, number: int) -> np.ndarray:
        return _read_only(super().block(name, number))


def _read_only(array: np.ndarray) -> np.ndarray:
    view = array.view()
    view.flags.writeable = False
    return view


class Part:
    """`part` in a program with `per_partition=True`. It is called if a vertex is awake or has messages.

    Its vertices have the indexes `start` to `start + size`; arrays here go by local index, from 0.
    Several partitions are computed at once, on threads.
    """

    def __init__(self, runner: Runner, inbox: Inbox, flags: np.ndarray) -> None:
        self._runner, self._run, self._inbox = runner, runner.run, inbox
        self._last_broadcaster = -1
        self.folds: dict[str, list[Any]] = {}
        self.number, self.start, self.size = runner.partition, runner.start, runner.size
        self.superstep, self.num_vertices = self._run.superstep, self._run.graph.partitioning.num_vertices
        #: The partition of an index is `index >> bits`.
        self.bits = self._run.graph.partitioning.bits
        #: The bytes that this call may use for arrays of its own.
        self.workspace = self._run.ctx.budget.size_of(Use.PROGRAM)
        #: Allocates what cannot be split, such as a hub's edges: `edges.covering` takes it.
        self.budget = self._run.ctx.budget
        #: True for the vertices that have not voted to halt. Change it in place.
        self.awake = flags.view(np.bool_)
        #: For the statistics: the vertices that were awake, or whose messages have been read.
        self.active = flags.copy()

    @cached_property
    def values(self) -> Column:
        """The vertices' values. Change them in place, or assign new ones."""
        values = self._run.state.values
        if len(values.blocks[self.number]) == 1:
            return values.get(self.number)
        return self._whole(values, None, f"the values of partition {self.number}")

    def set_values(self, local: np.ndarray, values: Column) -> None:
        """Give some local vertices, ascending, new values. Use it in place of `values` if those are wide."""
        if "values" in vars(self):
            raise ValueError("use either part.values or part.set_values in one call, not both")
        local, values = np.asarray(local), self._run.program.value.column(values)
        _check_range(local, self.size, "vertex")
        if len(local) != len(values) or (local[1:] <= local[:-1]).any():
            raise ValueError("set_values takes ascending vertices, and a value for each")
        self._run.state.replace(self.number, local.astype(np.int64), values, np.arange(len(local)))

    @property
    def edges(self) -> EdgePartition:
        return self._edges(incoming=False)

    @property
    def in_edges(self) -> EdgePartition:
        return self._edges(incoming=True)

    def attribute(self, name: str, fill: Any = None) -> Column:
        """A vertex attribute, with `fill` for nulls."""
        return self._whole(self._run.graph.attributes[name], fill, f"{name!r} in partition {self.number}")

    def messages(self) -> Iterator[Batch]:
        """The messages, grouped by ascending local index and combined. They can be read once."""
        for batch in self._inbox.batches():
            self.active[batch.ids] = 1
            yield batch._replace(offsets=batch.offsets.copy())

    def pieces(self) -> Iterator[Piece]:
        """The messages with their local targets, without the cost of grouping. Do not change them."""
        for piece in self._inbox.pieces():
            mark_targets(piece.ids, self.active)
            yield piece

    def send(self, targets: Any, messages: Any, which: Any = ()) -> None:
        """Send to indexes: a message for each, or for target `i` the message `which[i]`."""
        targets, which = np.asarray(targets), np.require(which, np.int64, ["C", "W"])
        messages = self._writable(messages)
        if len(targets) != (len(which) or len(messages)) and len(targets):
            raise ValueError(f"got {len(targets)} targets for {len(which) or len(messages)} messages")
        _check_range(targets, self.num_vertices, "target")
        _check_range(which, len(messages), "position in which")
        self._runner.direct.send(np.require(targets, np.int32, ["C", "W"]), self.bits, messages, which)

    @contextmanager
    def outbox(self) -> Iterator[int]:
        """The bins in which a kernel sends, with `kvgraph.runtime.buffers.append`. Nothing is checked."""
        with self._runner.direct.calls():
            yield self._runner.direct.address

    def send_to_neighbors(self, senders: Any, messages: Any) -> None:
        """Broadcast a message for each of some local vertices, which must not descend, from call to call."""
        senders, messages, counts = np.asarray(senders), self._writable(messages), self._runner.counts
        if len(senders) != len(messages):
            raise ValueError(f"got {len(senders)} senders for {len(messages)} messages")
        _check_range(senders, self.size, "sender")
        if not len(senders):
            return
        senders = senders.astype(np.int32)
        if (step := np.diff(senders, prepend=self._last_broadcaster).min()) < 0:
            raise ValueError("senders must be in ascending order")
        offsets, self._last_broadcaster = self.edges.offsets, int(senders[-1])
        degrees = offsets[senders + 1] - offsets[senders]
        counts.broadcast += int(degrees.sum())
        counts.repeated |= bool(step == 0)
        which = np.flatnonzero(degrees)
        self._runner.pending.send(senders[which] + self.start, self.bits, messages, which)

    def vote_to_halt(self) -> None:
        """For all the partition's vertices."""
        self.awake[:] = False

    def aggregate(self, name: str, value: Any) -> None:
        self._run.aggregates[name].add(self.folds.setdefault(name, []), value)

    def aggregated(self, name: str) -> Any:
        return self._run.aggregates[name].value

    @property
    def spare(self) -> int:
        """The bytes that `allocate` can give out on this worker, to all partitions together."""
        return self._run.ctx.budget.spare

    def allocate(self, count: int, dtype: Any) -> np.ndarray:
        """An array that may be larger than the workspace. Edges and messages spill to make room."""
        return self._run.ctx.budget.allocate(count, np.dtype(dtype), f"an array of {self._run.program.name}")

    def cached(self, name: str, make: Callable[[], Any]) -> Any:
        """An object that this worker's threads share. No checkpoint holds it: it may only save work."""
        with _making:
            if name not in self._run.cache:
                self._run.cache[name] = make()
            return self._run.cache[name]

    def _whole(self, column: VertexColumn, fill: Any, what: str) -> Column:
        """A copy of the partition's items. The pool makes way for it."""
        self._run.ctx.options.require(column.nbytes(self.number), what)
        whole = None
        for rows, chunk in column.placed_chunks(self.number):
            items = column.as_numpy(chunk, fill)
            if not isinstance(items, np.ndarray):
                return column.get(self.number).copy()
            if whole is None:
                whole = self.budget.allocate(self.size, np.dtype((items.dtype, items.shape[1:])), what)
            whole[rows] = items
        return whole

    def _edges(self, incoming: bool) -> EdgePartition:
        """Built-in algorithms go unguarded, or their kernels would be compiled for both kinds of array."""
        edges, ours = (
            self._runner.edges(incoming),
            getattr(self._run.program.function, "__module__", "") or "",
        )
        return edges if ours.startswith("kvgraph.") else _ReadOnlyEdges(**vars(edges))

    def _writable(self, messages: Any) -> Column:
        """Numba would compile its kernels a second time for a read-only array."""
        column = self._run.program.message.column(messages)
        return np.require(column, requirements="W") if isinstance(column, np.ndarray) else column


def _check_range(numbers: np.ndarray, limit: int, what: str) -> None:
    if len(numbers) and (
        numbers.dtype.kind not in "iu" or numbers.ndim != 1 or numbers.min() < 0 or numbers.max() >= limit
    ):
        raise IndexError(f"a {what} must be an integer from 0 to {limit - 1}")


class PartRunner(Runner):
    @staticmethod
    def partition_bytes(run: Run) -> int:
        """The bytes of a partition's values and attributes, as far as the program names those."""
        columns = [run.state.values] if "values" in run.code.names else []
        columns += run.graph.attributes.values() if "attribute" in run.code.names else ()
        return max((sum(column.nbytes(p) for column in columns) for p in run.state.flags), default=0)

    def compute(self, inbox: Inbox, flags: np.ndarray) -> dict[str, Any]:
        run, part = self.run, Part(self, inbox, flags)
        with run.blaming(run.program.function, f"{run.program.name}, in partition {self.partition},"):
            run.program.function(part, *run.params.values())
            if "values" in vars(part):
                self._save(run.program.value.column(part.values))
        inbox.clear()
        self.counts.active += int(np.count_nonzero(part.active))
        return {name: held[0] for name, held in part.folds.items() if held}

    def _save(self, values: Column) -> None:
        state = self.run.state
        if len(values) != self.size:
            raise ValueError(f"got {len(values)} values for {self.size} vertices")
        step = 1 << state.slice_bits
        for number, start in enumerate(range(0, self.size, step)):
            state.set_slice(self.partition, number, values[start : start + step].copy())
