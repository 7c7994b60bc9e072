"""The Python side of the small-frontier loop's heap of sleepers, which lasts from one stay to the next."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from kvgraph.compiler.kernels import address
from kvgraph.engine.run import Run


class SleeperHeap:
    """It has every alarm that is below a horizon. Only when those run out does it look at all alarms."""

    def __init__(self, run: Run, state: Any, capacity: int) -> None:
        self._run = run
        self._state = state
        self._alarms = np.empty(capacity)
        self._indexes = np.empty(capacity, np.int32)
        state["heap_alarms"] = address(self._alarms)
        state["heap_indexes"] = address(self._indexes)
        state["heap_capacity"] = capacity

    def catch_up(self) -> None:
        """Take in the alarms that have been set outside the loop. An empty heap is filled afresh."""
        vertices = self._run.state
        count = int(self._state["heap_count"])
        changed = vertices.changed_alarms
        if not count:
            self._fill(np.empty(0), np.empty(0, np.int32), math.inf, list(vertices.alarms))
        elif changed:
            kept = ~np.isin(self._indexes[:count] >> self._run.graph.partitioning.bits, list(changed))
            partitions = [partition for partition in changed if partition in vertices.alarms]
            horizon = float(self._state["horizon"])
            self._fill(self._alarms[:count][kept], self._indexes[:count][kept], horizon, partitions)

    def _fill(self, alarms: np.ndarray, indexes: np.ndarray, horizon: float, partitions: list[int]) -> None:
        """Make the heap of some entries and some partitions' sleepers, and leave half of it free."""
        vertices = self._run.state
        capacity = len(self._alarms)
        self._state["heap_count"] = 0
        self._state["horizon"] = horizon
        self._append(alarms, indexes)
        for partition in sorted(partitions, key=vertices.earliest.__getitem__):
            if vertices.earliest[partition] >= self._state["horizon"]:
                break
            own = vertices.get_alarms(partition)
            local = np.flatnonzero(own < self._state["horizon"])
            self._append(own[local], local + self._run.graph.partitioning.start(partition))
        count = self._state["heap_count"]
        self._keep_earliest(self._alarms[:count], self._indexes[:count], capacity // 2)
        count = self._state["heap_count"]
        order = np.argsort(self._alarms[:count])  # a sorted array is a heap
        self._alarms[:count] = self._alarms[order]
        self._indexes[:count] = self._indexes[order]

    def _append(self, alarms: np.ndarray, indexes: np.ndarray) -> None:
        count = int(self._state["heap_count"])
        if count + len(alarms) > len(self._alarms):
            alarms = np.append(self._alarms[:count], alarms)
            indexes = np.append(self._indexes[:count], indexes)
            self._keep_earliest(alarms, indexes, len(self._alarms) // 2)
            return
        self._alarms[count : count + len(alarms)] = alarms
        self._indexes[count : count + len(alarms)] = indexes
        self._state["heap_count"] += len(alarms)

    def _keep_earliest(self, alarms: np.ndarray, indexes: np.ndarray, most: int) -> None:
        """Replace the entries with at most `most` of the given ones, and lower the horizon to match."""
        if len(alarms) > most:
            self._state["horizon"] = np.partition(alarms, most)[most]
        kept = alarms < self._state["horizon"]
        self._state["heap_count"] = 0
        self._append(alarms[kept], indexes[kept])
