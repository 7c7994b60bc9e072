"""The rows in which a barrier's changes are shuffled to the partitions that they affect."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.engine.requests import SET_WEIGHT
from kvgraph.engine.run import Run
from kvgraph.runtime.shuffle import (
    Shuffled,
    ShuffleWriter,
)

#: Marks on a vertex: it is to be removed; it is added, or named by a new edge; it has a message by id.
UNWANTED, WANTED, MESSAGED = range(3)
#: An edit is to a vertex's out-edges or to its in-edges. Each side has its own shuffle.
OUT, IN = range(2)
#: Beside the requests about an edge, an edit may drop all of a vertex's edges, or undo ADD_EDGE.
CLEAR, CANCEL = SET_WEIGHT + 1, SET_WEIGHT + 2
EDIT = ItemType.parse([("kind", "i4"), ("other", "i4"), ("weight", "f8")])


class Changes:
    """The shuffles of a barrier: of marks, of added vertices' values, and of each side's edits."""

    def __init__(self, run: Run) -> None:
        kinds = np.int32, run.program.value, EDIT, EDIT
        self.outputs = [Shuffled(run.ctx, run.graph.partitioning, kind) for kind in kinds]
        self.marks, self.values, *self.edits = (output.store for output in self.outputs)

    def close(self) -> None:
        for output in self.outputs:
            output.store.close()


def send_edits(out: ShuffleWriter, vertices: np.ndarray, others: Any, kinds: Any, weights: Any = 1.0) -> None:
    """Edit the edges between some vertices and others, as the former hold them."""
    edits = np.empty(len(vertices), EDIT.dtype)
    edits["kind"], edits["other"], edits["weight"] = kinds, others, weights
    out.send(vertices.astype(np.int32), edits)
