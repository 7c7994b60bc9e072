"""The Python side of the small-frontier loop, which moves a run's state in and out."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch
from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import address
from kvgraph.engine.delivery.channels import CHANNELS, DIRECT, PENDING, SuperstepCounts, channel_of, number_of
from kvgraph.engine.delivery.kinds import PLAIN, BroadcastKind, weighted_part
from kvgraph.engine.delivery.plan import FrontierLimits, frontier_room
from kvgraph.engine.run import Run
from kvgraph.engine.runners import registers as reg
from kvgraph.engine.runners.compiled import CompiledRunner
from kvgraph.engine.runners.frontier.aggregators import AggregatorTable
from kvgraph.engine.runners.frontier.blocks import BlockTable
from kvgraph.engine.runners.frontier.heap import SleeperHeap
from kvgraph.engine.runners.frontier.state import CAPACITY, MAX_STEPS, MESSAGE_BYTES, STATE
from kvgraph.engine.runners.frontier.stepping import advance, fill_column
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.workspace import Use


class FrontierRunner(CompiledRunner):
    """From `enter` until it leaves, it has the run's messages, awake vertices, values and alarms."""

    def __init__(self, run: Run, limits: FrontierLimits) -> None:
        super().__init__(run, 0)
        self.is_entered = False
        self._limits = limits
        self._record = np.zeros(1, STATE)
        self._state = self._record[0]
        sleepers = run.graph.partitioning.num_vertices if run.sleeps else 0
        room = frontier_room(limits, run.ctx.budget.for_one_thread - self._record.nbytes, sleepers)
        self._blocks = BlockTable(self, self._state, room)
        self._heap = SleeperHeap(run, self._state, room.sleepers)
        self._aggregators = AggregatorTable(self, self._state)
        self._describe_run()
        self._describe_messages()
        self._point_registers_at_state()
        self.direct = self._buffers(DIRECT)
        self.emitted = run.emitter.buffers(one_at_a_time=False) if run.emitter else None

    def enter(self) -> None:
        """Take the run over, between two supersteps."""
        counts = self.run.counts
        s = self._state
        s["leaving"] = 0
        s["overflowed"] = 0
        self._fill("addressed", self._take_messages(self.direct, DIRECT))
        senders: set[int] = set()
        for kind in self.types.kinds:
            senders.update(self._take_messages(self.pending(kind), PENDING, kind))
        self._fill("visited", sorted(senders))
        s["direct"] = counts.direct
        self.registers[reg.REPEATED] = counts.repeated
        self.registers[reg.ALL_EDGES] = counts.broadcasts
        self._fill("awake", self._take_awake())
        self._heap.catch_up()
        self.is_entered = True

    def run_supersteps(self, count: int) -> np.ndarray:
        """Do up to `count` supersteps, or leave. Return the active vertices and the messages of each."""
        run = self.run
        s = self._state
        r = self.registers
        s["steps"] = 0
        s["work"] = 0
        s["max_steps"] = min(count, MAX_STEPS)
        self._aggregators.load()

        def work(_: int) -> None:
            self.begin()
            self.call_kernel(self._inputs_of)

        run.ctx.threads.each([0], work)  # on a worker thread, which Ctrl-C can cancel
        done = s["counts"][: s["steps"]]
        # An aggregator's error names the superstep that contributed: at a barrier, the one just ended.
        run.superstep = int(r[reg.SUPERSTEP])
        if len(done) and not s["count"]:
            run.superstep -= 1
        self._aggregators.check()
        self._catch_up()
        run.counts = SuperstepCounts(
            active=int(done[-1, 0]) if len(done) else run.counts.active,
            awake=int(s["awake_count"]),
            direct=int(s["direct"]),
            broadcasts=r[reg.ALL_EDGES].tolist(),
            repeated=bool(r[reg.REPEATED]),
        )
        if s["leaving"]:
            self.leave()
        return done

    def leave(self) -> None:
        """Give the run back, as the ordinary loop would have left it."""
        run = self.run
        self.is_entered = False
        self._blocks.release()
        run.state.changed_alarms.clear()  # the heap has them
        for buffers in self.all_buffers():
            buffers.release()
        run.channels.swap()
        awake = self._state["awake"][: self._state["awake_count"]]
        partitions = awake >> run.graph.partitioning.bits
        for partition in np.unique(partitions).tolist():
            flags = run.state.get_flags(partition)
            flags[awake[partitions == partition] - run.graph.partitioning.start(partition)] = 1
            run.state.set_flags(partition, flags)

    def add(self, partition: int, vertex_ids: Any, messages: Any, key: int = 0, *, copy: bool = True) -> None:
        """Take a full send buffer to the store. The ordinary loop then has to deliver them all."""
        self._state["leaving"] = 1
        if channel_of(partition) == DIRECT:
            self._state["overflowed"] += len(vertex_ids)
        self.run.channels.to_incoming.add(partition, vertex_ids, messages, key, copy=copy)

    def raise_callback_errors(self) -> None:
        self._blocks.reraise()
        super().raise_callback_errors()

    def _buffers(self, channel: int, kind: BroadcastKind = PLAIN) -> SendBuffers:
        """Return new send buffers whose sink is this runner's `add`."""
        run = self.run
        return SendBuffers(
            weakref.proxy(self),
            run.channels.kind,
            run.graph.partitioning.partitions,
            run.ctx.budget.reserve(Use.SEND, parts=1 + len(self.types.kinds)),
            channel=(CHANNELS, number_of(0, channel, kind)),
            most_bytes=self._limits.buffer_bytes,
        )

    def _describe_run(self) -> None:
        run = self.run
        s = self._state
        s["address"] = address(self._record)
        s["registers"] = address(self.registers)
        s["first_column"] = self.types.first_column
        s["end_of_columns"] = len(self.registers)
        s["slice_bits"] = run.state.slice_bits
        s["value_size"] = run.program.value.dtype.itemsize
        s["partitions"] = run.graph.partitioning.partitions
        s["capacity"] = self._limits.capacity
        s["sleeps"] = run.sleeps

    def _describe_messages(self) -> None:
        s = self._state
        kind = self.run.channels.kind
        s["size"] = kind.dtype.itemsize
        s["is_list"] = kind.varying
        if not kind.varying:
            sample = kind.zeros(1)
            floats = weighted_part(sample)
            s["float_offset"] = address(floats) - address(sample)
            s["float_count"] = floats.size
            s["float_size"] = floats.itemsize
        combiner = self.run.channels.combiner
        if combiner:
            self._message_carries = combiner.carries(1)
            s["carries"] = address(self._message_carries)
            s["carry_count"] = combiner.carry_bytes // 8
            with combiner.compiling():
                s["merge"] = combiner.merge_at.address

    def _point_registers_at_state(self) -> None:
        s = self._state
        r = self.registers
        r[reg.FRONTIER] = address(self._record)
        r[reg.ADVANCE] = advance.address
        r[reg.LOADER] = fill_column.address
        r[reg.FLAGS] = address(s["flags"])
        r[reg.ALARMS] = address(s["alarms"])
        r[reg.BATCH_IDS] = address(s["ids"])
        r[reg.BATCH_OFFSETS] = address(s["offsets"])
        r[reg.LIST_OFFSETS] = address(s["list_offsets"])
        r[reg.MESSAGES] = address(s["messages"])
        # The batch has the awake vertices too, so it alone says which are active and where a span ends.
        r[reg.SKIPPING] = 1
        r[reg.TO] = CAPACITY

    def _take_messages(self, buffers: SendBuffers, channel: int, kind: BroadcastKind = PLAIN) -> list[int]:
        """Move a channel's messages from the store back into send buffers, and return their partitions."""
        store = self.run.channels.current
        partitioning = self.run.graph.partitioning
        found = []
        for partition in sorted(self.run.channels.waiting(channel)):
            number = number_of(partition, channel, kind)
            if not store.count(number):
                continue
            found.append(partition)
            for local, messages in store.scan(number):
                indexes = local.astype(np.int32) + partitioning.start(partition)
                buffers.send(indexes, partitioning.bits, messages)
            store.clear(number)
        return found

    def _take_awake(self) -> np.ndarray:
        """Return the indexes of the awake vertices, and clear their flags."""
        state = self.run.state
        awake = [np.empty(0, np.int64)]
        for partition in list(state.awake):
            flags = state.get_flags(partition)
            awake.append(np.flatnonzero(flags) + self.run.graph.partitioning.start(partition))
            state.set_flags(partition, np.zeros_like(flags))
        return np.concatenate(awake)

    def _fill(self, name: str, items: Any) -> None:
        """Fill one of the state's arrays, and set its count."""
        self._state[name][: len(items)] = items
        self._state[f"{name}_count"] = len(items)

    def _catch_up(self) -> None:
        """Bring the run's superstep, priority and aggregators to where compiled code is."""
        self.run.superstep = int(self.registers[reg.SUPERSTEP])
        self.run.priority = float(self.registers.view(np.float64)[reg.PRIORITY])
        self._aggregators.save()

    def _inputs_of(self, local: int) -> tuple[np.ndarray, Batch]:
        """Return the value and the batch that a vertex that has failed was given."""
        s = self._state
        kind = self.run.channels.kind
        self._catch_up()
        self.move_to(int(self.registers[reg.PARTITION]))
        start, end = int(s["span_start"]), int(s["span_end"])
        offsets = s["offsets"][start : end + 1]
        items = np.frombuffer(s["messages"], kind.dtype, MESSAGE_BYTES // kind.dtype.itemsize)
        messages = Ragged(s["list_offsets"][: offsets[-1] + 1], items) if kind.varying else items
        return self._blocks.values_of(self.partition, local), Batch(s["ids"][start:end], offsets, messages)
