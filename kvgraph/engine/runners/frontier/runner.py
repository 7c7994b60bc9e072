"""The Python side of the small-frontier loop: when to enter it, and moving a run's state in and out."""

from __future__ import annotations

import math
import weakref
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch
from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import address
from kvgraph.engine.delivery.channels import CHANNELS, DIRECT, PENDING, SuperstepCounts, number_of
from kvgraph.engine.delivery.kinds import weighted_part
from kvgraph.engine.run import Run
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.aggregators import AggregatorTable
from kvgraph.engine.runners.frontier.blocks import BlockTable
from kvgraph.engine.runners.frontier.state import CAPACITY, MAX_STEPS, MESSAGE_BYTES, STATE
from kvgraph.engine.runners.frontier.stepping import advance, fill_slot
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.workspace import Use

#: Up to so many messages for each partition, one thread is quicker here than all are in the ordinary loop.
_MESSAGES_PER_PARTITION = 4096
#: The heap starts with at most so many. When those have woken, the loop leaves and enters again.
_FIRST_SLEEPERS = CAPACITY // 2


def capacity_for(run: Run) -> int:
    """Return the most messages and awake vertices of a superstep here: 0 if the run cannot enter."""
    program, combiner, partitions = run.program, run.channels.combiner, run.graph.partitioning.partitions
    if program.per_partition or not program.compiled or (combiner and not combiner.compiled):
        return 0
    if run.logs or run.ctx.comm.size > 1 or partitions > CAPACITY:
        return 0
    return min(
        CAPACITY, _MESSAGES_PER_PARTITION * partitions, MESSAGE_BYTES // program.message.dtype.itemsize
    )


class FrontierRunner(CompiledRunner):
    """From `enter` until it leaves, it has the run's messages, awake vertices, values and alarms."""

    def __init__(self, run: Run) -> None:
        super().__init__(run, 0)
        self.is_entered = False
        self._record = np.zeros(1, STATE)
        self._state = s = self._record[0]
        self._blocks, self._aggregators = BlockTable(self, s), AggregatorTable(self, s)
        self._describe_messages()
        s["registers"], s["first_slot"], s["slots"] = (
            address(self.registers),
            self.types.first_slot,
            len(self.types.slots),
        )
        s["slice_bits"], s["value_size"] = run.state.slice_bits, run.program.value.dtype.itemsize
        s["partitions"], s["capacity"] = run.graph.partitioning.partitions, capacity_for(run)
        s["sleeps"] = run.sleeps
        r = self.registers
        r[reg.FRONTIER], r[reg.ADVANCE], r[reg.LOADER] = (
            address(self._record),
            advance.address,
            fill_slot.address,
        )
        r[reg.FLAGS], r[reg.ALARMS], r[reg.TO], r[reg.SKIPPING] = (
            address(s["flags"]),
            address(s["alarms"]),
            CAPACITY,
            1,
        )
        r[reg.BATCH_IDS : reg.MESSAGES + 1] = [
            address(s[name]) for name in ("ids", "offsets", "list_offsets", "messages")
        ]
        self.direct = self._buffers(DIRECT)
        self.emitted = run.emitter.buffers(one_at_a_time=False) if run.emitter else None

    def enter(self) -> None:
        """Take the run over, between two supersteps."""
        run, s, r = self.run, self._state, self.registers
        s["leaving"] = s["overflowed"] = 0
        self._fill("addressed", self._take_messages(self.direct, DIRECT, 0))
        senders = {
            p for kind in self.types.kinds for p in self._take_messages(self.pending(kind), PENDING, kind)
        }
        self._fill("visited", sorted(senders))
        s["direct"], r[reg.REPEATED] = run.counts.direct, run.counts.repeated
        r[reg.BROADCASTS + reg.EDGES : reg.FIXED_REGISTERS : 3] = run.counts.broadcasts
        awake = [np.empty(0, np.int64)]
        for partition in list(run.state.awake):
            flags = run.state.get_flags(partition)
            awake.append(np.flatnonzero(flags) + run.graph.partitioning.start(partition))
            run.state.set_flags(partition, np.zeros_like(flags))
        self._fill("awake", np.concatenate(awake))
        self._fill_heap()
        self.is_entered = True

    def run_supersteps(self, count: int) -> np.ndarray:
        """Do up to `count` supersteps, or leave. Return the active vertices and the messages of each."""
        run, s, r = self.run, self._state, self.registers
        s["steps"], s["work"], s["max_steps"] = 0, 0, min(count, MAX_STEPS)
        self._aggregators.load()

        def work(_: int) -> None:
            self.begin()
            self.call_kernel(self._inputs_of)

        run.ctx.threads.each([0], work)
        done = s["counts"][: s["steps"]]
        run.superstep = int(r[reg.SUPERSTEP]) - bool(len(done) and not s["count"])  # for an error's wording
        self._aggregators.check()
        self._catch_up()
        edges = r[reg.BROADCASTS + reg.EDGES : reg.FIXED_REGISTERS : 3].tolist()
        active = int(done[-1, 0]) if len(done) else run.counts.active
        run.counts = SuperstepCounts(
            active, int(s["awake_count"]), int(s["direct"]), edges, bool(r[reg.REPEATED])
        )
        if s["leaving"]:
            self.leave()
        return done

    def leave(self) -> None:
        """Give the run back, as the ordinary loop would have left it."""
        run, s, bits = self.run, self._state, self.run.graph.partitioning.bits
        self.is_entered = False
        self._blocks.release()
        for buffers in filter(None, (self.direct, self.emitted, *map(self.pending, self.types.kinds))):
            buffers.release()
        run.channels.swap()
        awake = s["awake"][: s["awake_count"]]
        for partition in np.unique(awake >> bits).tolist():
            flags = run.state.get_flags(partition)
            flags[awake[awake >> bits == partition] - (partition << bits)] = 1
            run.state.set_flags(partition, flags)

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        """Take a full send buffer to the store. The ordinary loop then has to deliver them all."""
        self._state["leaving"] = 1
        self._state["overflowed"] += len(vertex_ids) if partition % CHANNELS == DIRECT else 0
        self.run.channels.to_incoming.add(partition, vertex_ids, messages, key, copy=copy)

    def raise_callback_errors(self) -> None:
        self._blocks.callback.reraise()
        super().raise_callback_errors()

    def _buffers(self, channel: int, kind: int = 0) -> SendBuffers:
        run = self.run
        reservation = run.ctx.budget.reserve(Use.SEND, 1 + len(self.types.kinds))
        partitions, numbers = run.graph.partitioning.partitions, (CHANNELS, number_of(0, channel, kind))
        return SendBuffers(
            weakref.proxy(self), run.channels.kind, partitions, reservation, np.uint16, numbers
        )

    def _describe_messages(self) -> None:
        s, kind, combiner = self._state, self.run.channels.kind, self.run.channels.combiner
        s["size"], s["is_list"] = kind.dtype.itemsize, kind.varying
        if not kind.varying:
            numbers = weighted_part(sample := kind.zeros(1))
            s["float_offset"] = address(numbers) - address(sample)
            s["float_count"], s["float_size"] = numbers.size, numbers.itemsize
        if combiner:
            self._message_carries = combiner.carries(1)
            s["carries"], s["carry_count"] = address(self._message_carries), combiner.carry_bytes // 8
            with combiner.compiling():
                s["merge"] = combiner.merge_at.address

    def _take_messages(self, buffers: SendBuffers, channel: int, kind: int) -> list[int]:
        """Move a channel's messages from the store back into send buffers, and return their partitions."""
        store, partitioning = self.run.channels.current, self.run.graph.partitioning
        found = [
            p for p in sorted(self.run.channels.waiting(channel)) if store.count(number_of(p, channel, kind))
        ]
        for partition in found:
            for ids, messages in store.scan(number := number_of(partition, channel, kind)):
                buffers.send(
                    ids.astype(np.int32) + partitioning.start(partition), partitioning.bits, messages
                )
            store.clear(number)
        return found

    def _fill(self, name: str, items: Any) -> None:
        self._state[name][: len(items)], self._state[f"{name}_count"] = items, len(items)

    def _fill_heap(self) -> None:
        """Put the earliest sleepers into the heap. A sorted array is a heap."""
        s, state, horizon = self._state, self.run.state, math.inf
        alarms, indexes = np.empty(0), np.empty(0, np.int64)
        for partition in (partition for partition in state.alarms if state.earliest[partition] < horizon):
            local = np.flatnonzero((own := state.get_alarms(partition)) < horizon)
            alarms = np.append(alarms, own[local])
            indexes = np.append(indexes, local + self.run.graph.partitioning.start(partition))
            if len(alarms) > _FIRST_SLEEPERS:
                horizon = np.partition(alarms, _FIRST_SLEEPERS)[_FIRST_SLEEPERS]
                alarms, indexes = alarms[alarms < horizon], indexes[alarms < horizon]
        count, order = len(alarms), np.argsort(alarms)
        s["heap_alarms"][:count], s["heap_indexes"][:count] = alarms[order], indexes[order]
        s["heap_count"], s["horizon"] = count, horizon

    def _catch_up(self) -> None:
        """Bring the run's superstep, priority and aggregators to where compiled code is."""
        self.run.superstep = int(self.registers[reg.SUPERSTEP])
        self.run.priority = float(self.registers.view(np.float64)[reg.PRIORITY])
        self._aggregators.save()

    def _inputs_of(self, local: int) -> tuple[np.ndarray, Batch]:
        """Return what a vertex that has failed was given."""
        s, kind, partition = self._state, self.run.channels.kind, int(self.registers[reg.PARTITION])
        self._catch_up()
        self.move_to(partition)
        span = slice(int(s["span_start"]), int(s["span_end"]))
        offsets = s["offsets"][span.start : span.stop + 1]
        items = np.frombuffer(s["messages"], kind.dtype, MESSAGE_BYTES // kind.dtype.itemsize)
        messages = Ragged(s["list_offsets"][: offsets[-1] + 1], items) if kind.varying else items
        return self._blocks.values_of(partition, local), Batch(s["ids"][span], offsets, messages)
