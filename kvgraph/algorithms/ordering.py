"""A graph in which each vertex has its edges by ascending target, so that bisection finds one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.priorities import INDEX_BITS, INDEX_MASK


def with_ascending_targets(job: kg.Job, graph: kg.Graph, weights: bool = False) -> kg.Graph:
    """Return a directed graph of the same out-edges, sorted. Parallel edges keep their order.

    It has no edge attribute, unless it is to keep the `weights`.
    """
    attributes = {"weight": np.float64} if weights else {}

    def send(own: np.ndarray, edges: kg.EdgePartition) -> Iterator[tuple[np.ndarray, ...]]:
        for local, columns in edges.batches(["target", *attributes]):
            keys = local.astype(np.int64) << INDEX_BITS | columns["target"]
            yield own[local], keys, columns["weight"] if weights else np.zeros(len(keys), bool)

    def as_edges(received: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[Any]:
        for keys, rows in received:
            yield keys >> INDEX_BITS, {"target": keys & INDEX_MASK, "weight": rows}

    in_order = job.sort(np.float64 if weights else bool, send, job.indexes, graph)
    return job.with_edges(as_edges, in_order, attributes=attributes)
