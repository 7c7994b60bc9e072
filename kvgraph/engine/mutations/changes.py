"""Replays the logs as rows that are shuffled to the partitions they affect, by sender and as requested."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.engine import requests as log
from kvgraph.engine.delivery.channels import CHANNELS, DIRECT
from kvgraph.engine.requests import BY_ID, MESSAGES, REQUESTS, VALUES, LogReader, Logs, ends_of
from kvgraph.engine.run import Run
from kvgraph.graph.build.loading import both_ways
from kvgraph.graph.edges import TARGET
from kvgraph.runtime.shuffle import Shuffled, ShuffleOutput, ShuffleWriter, shuffle_into

#: Marks on a vertex: it is to be removed; it is added, or named by a new edge; it has a message by id.
UNWANTED, WANTED, MESSAGED = range(3)
#: An edit is to a vertex's out-edges or to its in-edges. Each side has its own shuffle.
OUT, IN = range(2)
#: An edit's kind is that of a request about an edge, or one of two more. This drops all of a vertex's edges.
CLEAR = log.SET_WEIGHT + 1
#: This undoes an ADD_EDGE.
CANCEL = log.SET_WEIGHT + 2
EDIT = ItemType.parse([("kind", "i4"), ("other", "i4"), ("weight", "f8")])


class Changes:
    """The shuffles of a barrier: of marks, of added vertices' values, and of each side's edits."""

    def __init__(self, run: Run) -> None:
        kinds = np.int32, run.program.value, EDIT, EDIT
        self.outputs = [Shuffled(run.ctx, run.graph.partitioning, kind) for kind in kinds]
        marks, values, *self.edit_outputs = self.outputs
        self.marks = marks.store
        self.values = values.store
        #: By side: OUT and IN.
        self.edits = [output.store for output in self.edit_outputs]

    def close(self) -> None:
        for output in self.outputs:
            output.store.close()


def send_edits(out: ShuffleWriter, vertices: np.ndarray, others: Any, kinds: Any, weights: Any = 1.0) -> None:
    """Send each of `vertices` an edit of its edges to one of `others`."""
    edits = np.empty(len(vertices), EDIT.dtype)
    edits["kind"] = kinds
    edits["other"] = others
    edits["weight"] = weights
    out.send(vertices.astype(np.int32), edits)


def dispatch(run: Run, logs: Logs, changes: Changes) -> None:
    """Empty the logs into `changes` and the message channels."""

    def replay(partition: int, messages: ShuffleWriter, *writers: ShuffleWriter) -> None:
        marks, values, *edits = writers
        carried = [
            (log.SEND, LogReader.of(logs.stores[MESSAGES], partition), messages),
            (log.ADD_VERTEX, LogReader.of(logs.stores[VALUES], partition), values),
        ]
        for requests, ends, by_id in _with_indexes(logs, partition):
            for kind, reader, out in carried:
                targets = ends[requests["kind"] == kind, 1]
                for where, items in reader.pieces(len(targets)):
                    out.send(targets[where], items)
            _mark_vertices(marks, requests["kind"], ends, by_id)
            _edit_edges(run, edits, requests, ends)
        logs.clear(partition)

    channels = run.channels
    partitioning = run.graph.partitioning
    direct = ShuffleOutput(channels.to_current, channels.kind, partitioning, channel=(CHANNELS, DIRECT))
    shuffle_into(run.ctx, [direct, *changes.outputs], replay, logs.stores[REQUESTS].partitions())


def _with_indexes(logs: Logs, partition: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield requests, their ends as indexes, and which of those ends were named by id."""
    indexes = LogReader.of(logs.indexes, partition)
    for requests in logs.requests(partition):
        ends = ends_of(requests)
        by_id = ends == BY_ID
        if by_id.any():
            ends[by_id] = indexes.take(int(by_id.sum()))
        yield requests, ends, by_id


def _mark_vertices(marks: ShuffleWriter, kinds: np.ndarray, ends: np.ndarray, by_id: np.ndarray) -> None:
    marked = {
        UNWANTED: ends[(kinds == log.REMOVE_VERTEX) & (ends[:, 1] >= 0), 1],
        WANTED: ends[by_id & np.isin(kinds, (log.ADD_VERTEX, log.ADD_EDGE))[:, None]],
        MESSAGED: ends[by_id & (kinds == log.SEND)[:, None]],
    }
    for mark, targets in marked.items():
        marks.send(targets, np.full(len(targets), mark, np.int32))


def _edit_edges(run: Run, edits: Sequence[ShuffleWriter], requests: np.ndarray, ends: np.ndarray) -> None:
    """Send each request about an edge to every vertex and side that holds the edge."""
    about_edges = np.isin(requests["kind"], (log.ADD_EDGE, log.REMOVE_EDGE, log.SET_WEIGHT))
    chosen = about_edges & (ends >= 0).all(axis=1)
    if not chosen.any():
        return
    sources = ends[chosen, 0]
    edges = {TARGET: ends[chosen, 1], "kind": requests["kind"][chosen], "weight": requests["weight"][chosen]}
    if not run.graph.directed:
        sources, edges = both_ways(sources, edges)
    send_edits(edits[OUT], sources, edges[TARGET], edges["kind"], edges["weight"])
    if run.graph.edges.flipped:
        send_edits(edits[IN], edges[TARGET], sources, edges["kind"], edges["weight"])
