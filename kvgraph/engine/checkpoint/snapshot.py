"""What a checkpoint holds of a run, and how the run is restored from it.

A snapshot is taken before broadcasts are delivered, while there is one for each sender rather than one
for each partition it reaches. Each worker writes one archive, with the partitions it owns.
"""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from kvgraph.arrays.objects import decode, encode
from kvgraph.engine.checkpoint.identity import encoded
from kvgraph.engine.delivery.channels import SuperstepCounts, partition_of
from kvgraph.engine.delivery.kinds import PLAIN
from kvgraph.engine.mutations.saving import restore_changes, save_changes
from kvgraph.engine.run import Run
from kvgraph.storage.archive import Archive, ArchiveWriter


class RunSnapshot:
    """A run's state between two supersteps, as each worker's archive holds its part of it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        #: The rows of statistics that no longer change, so that a long run packs each only once.
        self._packed_steps: list[bytes] = []

    def write(self, archive: ArchiveWriter) -> None:
        run = self._run
        archive.directory.update(
            run=self._progress(),
            changes=save_changes(run, archive),
            partitions={p: self._save_partition(archive, p) for p in sorted(run.state.flags)},
            messages=run.channels.current.save_into(archive),
            emitted=run.emitter.store.save_into(archive) if run.emitter else None,
        )

    def _progress(self) -> dict[str, Any]:
        run = self._run
        for name, value in run.master_state.items():
            encoded(value, f"save the master's state[{name!r}]")
        self._packed_steps += map(encode, run.steps[len(self._packed_steps) : -1])
        return {
            "superstep": run.superstep,
            "tally": asdict(run.counts),  # format 1's key for the superstep counts
            "halted": run.halted,
            "priority": run.priority,
            "params": {name: run.params[name] for name in run.broadcast_params},
            "master": run.master_state,
            "aggregators": {name: aggregate.held for name, aggregate in run.aggregates.items()},
            "steps": [*self._packed_steps, *map(encode, run.steps[-1:])],
        }

    def adopt(self, archives: list[Archive]) -> None:
        """Restore the state that all workers share, once each has restored its partitions."""
        run = self._run
        progress = archives[0].directory["run"]
        run.superstep = progress["superstep"]
        run.halted = progress["halted"]
        run.priority = progress.get("priority", 0.0)
        counts = dict(progress["tally"])
        plain = counts.pop("broadcast", 0)  # the one kind before format 3
        run.counts = SuperstepCounts(**counts)
        run.counts.broadcasts[PLAIN.number] += plain
        run.params = run.params | progress["params"]
        run.broadcast_params = set(progress["params"])
        run.master_state = progress["master"]
        run.steps = [{"supersteps": 1} | decode(row) for row in progress["steps"]]
        run.steps[-1].setdefault("checkpoint_seconds", 0.0)  # formats 1 and 2 saved the row without it
        for name, held in progress["aggregators"].items():
            run.aggregates[name].held = [run.aggregates[name].checked(value) for value in held]

    def _save_partition(self, archive: ArchiveWriter, partition: int) -> dict[str, Any]:
        state = self._run.state
        return {
            "values": [archive.put(block.get()) for block in state.values.blocks[partition]],
            "awake": archive.put([state.get_flags(partition)]),
            "alarms": archive.put([state.get_alarms(partition)]) if partition in state.alarms else None,
        }

    def restore(self, archives: list[Archive], check_first: bool = True) -> None:
        """Take this worker's partitions from whichever archives have them."""
        run = self._run
        restore_changes(run, archives)
        mine = set(run.graph.partitioning.owned_by(run.ctx.comm.rank))
        for archive in archives:
            saved = archive.directory
            for partition in mine & saved["partitions"].keys():
                self._restore_partition(archive, partition)
            numbers = [number for number in saved["messages"]["partitions"] if partition_of(number) in mine]
            run.channels.current.restore_from(archive, saved["messages"], numbers, check_first)
            if run.emitter:
                numbers = [partition for partition in saved["emitted"]["partitions"] if partition in mine]
                run.emitter.store.restore_from(archive, saved["emitted"], numbers, check_first)

    def _restore_partition(self, archive: Archive, partition: int) -> None:
        state = self._run.state
        entries = archive.directory["partitions"][partition]
        put = self._run.ctx.allocator.put
        state.values.blocks[partition] = [put(*archive.get(entry)) for entry in entries["values"]]
        state.set_flags(partition, archive.get(entries["awake"])[0])
        if entries.get("alarms"):
            state.set_alarms(partition, archive.get(entries["alarms"])[0])
