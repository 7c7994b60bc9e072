"""Neighbour sampling for a mini-batch, as in GraphSAGE (Hamilton, Ying and Leskovec, 2017).

A vertex's sample is drawn as positions among its edges, by Floyd's method, and only the pages that hold those
are read. So a hub costs no more than any other vertex.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import id_list

#: The most edges that are drawn at once, unless one vertex's sample has more.
_EDGES_AT_ONCE = 1 << 18


@kg.algorithm
def sample_neighbors(
    graph: kg.Graph,
    ids: Any,
    fanouts: Iterable[int],
    seed: int = 0,
    *,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> Any:
    """Return an Arrow table of sampled out-edges: their "hop", from 1, their "source" and their "target".

    Hop 1 draws up to `fanouts[0]` edges of each distinct vertex in `ids`, and each later hop does so for the
    distinct targets of the hop before. A draw is uniform and without replacement; parallel edges each count.
    The rows ascend by hop and source. `skip_unknown` leaves out ids that the graph lacks, with a warning.

    >>> graph = kg.Graph.from_edges([1, 2, 2], [2, 3, 4])
    >>> sample_neighbors(graph, [1], [5, 5]).to_pydict()
    {'hop': [1, 2, 2], 'source': [1, 2, 2], 'target': [2, 3, 4]}
    """
    limits = _limits(fanouts)
    random = np.random.default_rng(kg.whole_number(seed, "seed", least=0))
    with kg.Job(graph, "sample_neighbors", version=1, **options) as job:
        edges = kg.edge_lookup(job)
        reached = job.indexes_of(id_list(ids, "ids"), skip_unknown)
        sources = []
        targets = []
        for limit in limits:
            frontier = _distinct(reached)
            counts, reached = _sample(job, edges, frontier, limit, random)
            sources.append(frontier.repeat(counts))
            targets.append(reached)
        hops = np.arange(1, len(limits) + 1).repeat(list(map(len, targets)))
        columns = {"hop": hops, "source": np.concatenate(sources), "target": np.concatenate(targets)}
        return kg.id_table(job, columns, vertices=("source", "target"))


def _limits(fanouts: Any) -> list[int]:
    is_list = isinstance(fanouts, Iterable) and not isinstance(fanouts, str)
    limits = [kg.whole_number(fanout, "a fanout", least=1) for fanout in fanouts] if is_list else []
    if not limits:
        raise kg.InputError(f"fanouts must list a number for each hop, such as [15, 10], not {fanouts!r}")
    return [min(limit, np.iinfo(np.int64).max) for limit in limits]


def _distinct(indexes: np.ndarray) -> np.ndarray:
    """Return what `np.unique` does, which takes many times as long."""
    ascending = np.sort(indexes)
    return ascending[np.diff(ascending, prepend=-1) > 0]


def _sample(
    job: kg.Job, edges: kg.EdgeLookup, frontier: np.ndarray, limit: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return how many edges were drawn at each vertex, and their targets."""
    degrees = edges.degrees(frontier)
    counts = np.minimum(degrees, limit)
    most = int(counts.max(initial=1))
    drawn = kg.allocate_tally(job, most, "one vertex's sample")
    step = max(_EDGES_AT_ONCE // most, 1)
    targets = [np.empty(0, np.int32)]
    for start in range(0, len(frontier), step):
        some = slice(start, start + step)
        positions = _draw(degrees[some], counts[some], random.random(counts[some].sum()), drawn)
        targets.append(edges.targets(frontier[some], counts[some], positions))
    return counts, np.concatenate(targets)


@kg.kernel
def _draw(degrees: np.ndarray, counts: np.ndarray, shares: np.ndarray, drawn: kg.Tally) -> np.ndarray:
    """Return `counts[i]` distinct positions below each `degrees[i]`, given a random share of 1 for each."""
    tally = kg.borrowed(drawn)
    positions = np.empty(len(shares), np.int64)
    done = 0
    for vertex in range(len(degrees)):
        count = counts[vertex]
        if count == degrees[vertex]:
            for position in range(count):
                positions[done + position] = position
        else:
            kg.clear_tally(tally, count)
            for step in range(count):
                last = degrees[vertex] - count + step
                position = int(shares[done + step] * (last + 1))
                if kg.tally_enter(tally, position) < step:  # it was drawn before, which `last` cannot be
                    position = last
                    kg.tally_enter(tally, last)
                positions[done + step] = position
        done += count
    return positions
