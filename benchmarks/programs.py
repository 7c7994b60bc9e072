"""Programs that send a message for each edge, as Giraph's do, so that there are messages to spill."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import kvgraph as kg
from benchmarks.data import DAMPING


@kg.program(aggregators={"sinks": "sum"})
def pagerank(v: Any, messages: Any, iterations: int) -> None:
    rank = 1.0 / v.num_vertices
    if v.superstep > 0:
        received = 0.0
        for share in messages:
            received += share
        rank = (1.0 - DAMPING) * rank + DAMPING * (received + v.aggregated("sinks") * rank)
    v.value = rank
    if v.superstep == iterations:
        v.vote_to_halt()
    elif v.out_degree == 0:
        v.aggregate("sinks", rank)
    else:
        share = rank / v.out_degree
        for neighbor in v.neighbors:
            v.send(neighbor, share)


@kg.program
def distances(v: Any, messages: Any, start: int) -> None:
    if v.superstep == 0:
        v.value = math.inf
    best = 0.0 if v.index == start else math.inf
    for distance in messages:
        best = min(best, distance)
    if best < v.value:
        v.value = best
        for neighbor, weight in zip(v.neighbors, v.weights):  # noqa: B905 - Numba's zip has no strict
            v.send(neighbor, best + weight)
    v.vote_to_halt()


combined_pagerank = replace(pagerank, combiner="sum")
combined_distances = replace(distances, combiner="min")


@kg.program(value="int64", message="int64", aggregators={"removed": "sum"})
def peel(v: Any, messages: Any, least: int) -> None:
    """Remove the vertices with fewer than `least` in-edges until there are none. It mutates the graph."""
    if v.superstep > 1 and v.aggregated("removed") == 0:
        v.vote_to_halt()
    elif v.superstep > 0 and len(messages) < least:
        v.remove_vertex(v.index)
        v.aggregate("removed", 1.0)
    else:
        for neighbor in v.neighbors:
            v.send(neighbor, 1)


@kg.program(message=("float64", 4))
def flood(v: Any, messages: Any) -> None:
    """Send 32 bytes along each edge, and fold them in a way that depends on their order."""
    if v.superstep == 0:
        for neighbor in v.neighbors:
            v.send(neighbor, (v.index, neighbor, 0.1, 0.2))
    for message in messages:
        v.value = v.value * 0.5 + message[0] + message[1] * message[3]
    v.vote_to_halt()
