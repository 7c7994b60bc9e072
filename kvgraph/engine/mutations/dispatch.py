"""Replays the logs as messages to the partitions that they affect, by sender and then as requested."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from kvgraph.engine.context import Run
from kvgraph.engine.mail import CHANNELS, DIRECT
from kvgraph.engine.mutations import requests as log
from kvgraph.engine.mutations.changes import IN, MESSAGED, OUT, UNWANTED, WANTED, Changes, EditBins
from kvgraph.engine.mutations.requests import BY_ID, MESSAGES, REQUESTS, VALUES, Logs, Reader, ends_of
from kvgraph.graph.edges import TARGET
from kvgraph.graph.loading import both_ways
from kvgraph.stores.bins import Bins


def dispatch(run: Run, logs: Logs, changes: Changes) -> None:
    """Empty the logs into `changes` and the vertices' mail."""
    layout, allowance = run.graph.layout, run.job.options.workspace // 8

    def replay(lane: int, first: int, stretch: Iterator[int]) -> None:
        mail = Bins(
            run.mail.to_current, run.mail.kind, layout.partitions, allowance, channel=(CHANNELS, DIRECT)
        )
        marks = Bins(changes.to_marks, changes.marks.kind, layout.partitions, allowance)
        values = Bins(changes.to_values, changes.values.kind, layout.partitions, allowance)
        edits = EditBins(changes, layout, allowance, first)
        mail.key = values.key = first
        for partition in stretch:
            carried = [
                (log.SEND, Reader.of(logs.stores[MESSAGES], partition), mail),
                (log.ADD_VERTEX, Reader.of(logs.stores[VALUES], partition), values),
            ]
            for requests, ends, by_id in _with_indexes(logs, partition):
                for kind, reader, bins in carried:
                    targets = ends[requests["kind"] == kind, 1]
                    for where, items in reader.pieces(len(targets)):
                        bins.send(targets[where], layout.bits, items)
                _mark_vertices(marks, layout.bits, requests["kind"], ends, by_id)
                _edit_edges(run, edits, requests, ends)
            logs.clear(partition)
        for each in (mail, marks, values, edits):
            each.flush()

    run.job.lanes.run(logs.stores[REQUESTS].partitions(), replay, layout.group)
    run.job.team.gather(None)


def _with_indexes(logs: Logs, partition: int) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Requests, with their ends as indexes, and which of those were named by id."""
    indexes = Reader.of(logs.indexes, partition)
    for requests in logs.requests(partition):
        ends = ends_of(requests)
        if (by_id := ends == BY_ID).any():
            ends[by_id] = indexes.take(int(by_id.sum()))
        yield requests, ends, by_id


def _mark_vertices(marks: Bins, bits: int, kinds: np.ndarray, ends: np.ndarray, by_id: np.ndarray) -> None:
    marked = {
        UNWANTED: ends[(kinds == log.REMOVE_VERTEX) & (ends[:, 1] >= 0), 1],
        WANTED: ends[by_id & np.isin(kinds, (log.ADD_VERTEX, log.ADD_EDGE))[:, None]],
        MESSAGED: ends[by_id & (kinds == log.SEND)[:, None]],
    }
    for mark, targets in marked.items():
        marks.send(targets, bits, np.full(len(targets), mark, np.int32))


def _edit_edges(run: Run, edits: EditBins, requests: np.ndarray, ends: np.ndarray) -> None:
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
