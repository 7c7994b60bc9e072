"""What a barrier's changes look like on their way to the partitions that they affect."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.engine.mutations.requests import SET_WEIGHT
from kvgraph.engine.run import Run
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.budget import Budget
from kvgraph.storage.workspace import Use

#: Marks on a vertex: it is to be removed; it is added, or named by a new edge; it has a message by id.
UNWANTED, WANTED, MESSAGED = range(3)
#: An edit is to a vertex's out-edges or to its in-edges. Each side is a partition of the store.
OUT, IN = range(2)
SIDES = 2
#: Beside the requests about an edge, an edit may drop all of a vertex's edges, or undo ADD_EDGE.
CLEAR, CANCEL = SET_WEIGHT + 1, SET_WEIGHT + 2
EDIT = ItemType.parse([("kind", "i4"), ("other", "i4"), ("weight", "f8")])


class Changes:
    """Stores keyed by local index: of marks, of added vertices' values, and of edits."""

    def __init__(self, run: Run) -> None:
        ctx, partitioning = run.ctx, run.graph.partitioning
        self.to_marks, self.marks = ctx.exchange("int32", partitioning.owner)
        self.to_values, self.values = ctx.exchange(run.program.value, partitioning.owner)
        self.to_edits, self.edits = ctx.exchange(EDIT, lambda number: partitioning.owner(number // SIDES))

    def edited(self) -> set[int]:
        return {number // SIDES for number in self.edits.partitions()}

    def close(self) -> None:
        for store in (self.marks, self.values, self.edits):
            store.close()


class EditBuffers:
    """One thread's way to send edits."""

    def __init__(
        self, changes: Changes, partitioning: Partitioning, budget: Budget, parts: int, key: int
    ) -> None:
        self._bits = partitioning.bits
        self._send_buffers = [
            SendBuffers(
                changes.to_edits,
                EDIT,
                partitioning.partitions,
                budget.reserve(Use.SEND, parts),
                channel=(SIDES, side),
            )
            for side in (OUT, IN)
        ]
        self._send_buffers[OUT].key = self._send_buffers[IN].key = key

    def send(self, side: int, vertices: np.ndarray, others: Any, kinds: Any, weights: Any = 1.0) -> None:
        """Edit the edges between some vertices and others, as the former hold them."""
        edits = np.empty(len(vertices), EDIT.dtype)
        edits["kind"], edits["other"], edits["weight"] = kinds, others, weights
        self._send_buffers[side].send(vertices.astype(np.int32), self._bits, edits)

    def flush(self) -> None:
        for buffers in self._send_buffers:
            buffers.flush()
