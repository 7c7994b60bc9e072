"""Replays the logs as messages to the partitions that they affect, by sender and then as requested."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kvgraph.engine.channels import CHANNELS, DIRECT
from kvgraph.engine.mutations import requests as log
from kvgraph.engine.mutations.changes import IN, MESSAGED, OUT, UNWANTED, WANTED, Changes, EditBuffers
from kvgraph.engine.mutations.requests import BY_ID, MESSAGES, REQUESTS, VALUES, Logs, Reader, ends_of
from kvgraph.engine.run import Run
from kvgraph.graph.build.loading import both_ways
from kvgraph.graph.edges import TARGET
from kvgraph.runtime.buffers import SendBuffers
from kvgraph.storage.workspace import Use


def dispatch(run: Run, logs: Logs, changes: Changes) -> None:
    """Empty the logs into `changes` and the vertices' mail."""
    partitioning, budget = run.graph.partitioning, run.ctx.budget

    def replay(thread: int, first: int, assigned: Iterator[int]) -> None:
        channels = SendBuffers(
            run.channels.to_current,
            run.channels.kind,
            partitioning.partitions,
            budget.reserve(Use.SEND, 4),
            channel=(CHANNELS, DIRECT),
        )
        marks = SendBuffers(
            changes.to_marks, changes.marks.kind, partitioning.partitions, budget.reserve(Use.SEND, 4)
        )
        values = SendBuffers(
            changes.to_values, changes.values.kind, partitioning.partitions, budget.reserve(Use.SEND, 4)
        )
        edits = EditBuffers(changes, partitioning, budget, 4, first)
        channels.key = values.key = first
        for partition in assigned:
            carried = [
                (log.SEND, Reader.of(logs.stores[MESSAGES], partition), channels),
                (log.ADD_VERTEX, Reader.of(logs.stores[VALUES], partition), values),
            ]
            for requests, ends, by_id in _with_indexes(logs, partition):
                for kind, reader, buffers in carried:
                    targets = ends[requests["kind"] == kind, 1]
                    for where, items in reader.pieces(len(targets)):
                        buffers.send(targets[where], partitioning.bits, items)
                _mark_vertices(marks, partitioning.bits, requests["kind"], ends, by_id)
                _edit_edges(run, edits, requests, ends)
            logs.clear(partition)
        for each in (channels, marks, values, edits):
            each.flush()

    run.ctx.threads.run(logs.stores[REQUESTS].partitions(), replay, partitioning.group)
    run.ctx.comm.barrier()


def _with_indexes(logs: Logs, partition: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Requests, with their ends as indexes, and which of those were named by id."""
    indexes = Reader.of(logs.indexes, partition)
    for requests in logs.requests(partition):
        ends = ends_of(requests)
        if (by_id := ends == BY_ID).any():
            ends[by_id] = indexes.take(int(by_id.sum()))
        yield requests, ends, by_id


def _mark_vertices(
    marks: SendBuffers, bits: int, kinds: np.ndarray, ends: np.ndarray, by_id: np.ndarray
) -> None:
    marked = {
        UNWANTED: ends[(kinds == log.REMOVE_VERTEX) & (ends[:, 1] >= 0), 1],
        WANTED: ends[by_id & np.isin(kinds, (log.ADD_VERTEX, log.ADD_EDGE))[:, None]],
        MESSAGED: ends[by_id & (kinds == log.SEND)[:, None]],
    }
    for mark, targets in marked.items():
        marks.send(targets, bits, np.full(len(targets), mark, np.int32))


def _edit_edges(run: Run, edits: EditBuffers, requests: np.ndarray, ends: np.ndarray) -> None:
    """An edit goes to each place that holds the edge."""
    chosen = np.isin(requests["kind"], (log.ADD_EDGE, log.REMOVE_EDGE, log.SET_WEIGHT)) & (ends >= 0).all(
        axis=1
    )
    if not chosen.any():
        return
    sources = ends[chosen, 0]
    edges = {TARGET: ends[chosen, 1], "kind": requests["kind"][chosen], "weight": requests["weight"][chosen]}
    if not run.graph.directed:
        sources, edges = both_ways(sources, edges)
    edits.send(OUT, sources, edges[TARGET], edges["kind"], edges["weight"])
    if run.graph.edges.flipped:
        edits.send(IN, edges[TARGET], sources, edges["kind"], edges["weight"])
