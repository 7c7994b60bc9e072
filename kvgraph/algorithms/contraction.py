"""The graph of a graph's clusters.

Each vertex sums its edges by their targets' clusters, and sends that list to its own cluster, which sums the
lists as they stream past. So only the distinct edges of one cluster have to fit in memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import clusters_of, refuse_unused_strengths
from kvgraph.algorithms.tally import EDGE_BYTES, Tally, add_up, new_tally

#: Which stored edges count: all; those between two clusters; or each undirected edge from one end only.
ALL, BETWEEN, ONCE = range(3)


@kg.algorithm
def contract(graph: kg.Graph, labels: Any, **options: Unpack[kg.RunOptions]) -> kg.Graph:
    """Return the graph with a vertex for each label, whose attribute "size" counts the vertices that have it.

    `labels` is a result, a vertex attribute's name or an array by index. The edges from one cluster to
    another become one, with the sum of their weights, or without weights their number. Those within a cluster
    become its loop. Direction is kept.

    >>> graph = kg.Graph.from_edges([1, 2, 1], [2, 3, 3], [5.0, 1.0, 0.5])
    >>> contract(graph, ["a", "a", "b"]).edges().read_all().to_pydict()
    {'source': ['a', 'a'], 'target': ['a', 'b'], 'weight': [5.0, 1.5]}
    """
    with kg.Job(graph, "contract", version=1, **options) as job:
        refuse_unused_strengths(graph)
        clusters, members = clusters_of(job, labels)
        sizes = job.group_by(members, job.column(np.int64, 1), to=clusters)
        edges = summed_edges(job, graph, clusters, members, ALL if graph.directed else ONCE)
        # Summed from each end on its own, the two copies of an undirected edge could differ by rounding.
        return job.result_graph(edges if graph.directed else kg.undirected(clusters, edges), {"size": sizes})


def summed_edges(
    steps: kg.Dataflow, graph: kg.Graph, clusters: kg.Dataflow, members: kg.VertexColumn, rule: int
) -> kg.Graph:
    """Return a directed graph of the clusters. The lists on the way hold targets and weights in turn."""

    def summed(offsets: np.ndarray, pairs: np.ndarray) -> kg.Ragged:
        ends = _sum_lists(offsets, pairs, new_tally(steps, offsets // 2))
        return kg.Ragged(ends, pairs)

    def send(own: np.ndarray, member: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> Iterator[Any]:
        for near in batches:
            pairs = steps.allocate(2 * len(near.targets), np.float64, "a vertex's edges")
            homes = member[near.local]
            yield homes, summed(_list_edges(near, own[near.local], homes, rule, pairs), pairs)

    def merge(received: Iterable[Any]) -> Iterator[Any]:
        # The last cluster of a batch may go on in the next, so it is held back and summed again.
        sources, lists = np.empty(0, np.int64), kg.Ragged(np.zeros(1, np.int64), np.empty(0))
        for local, more in received:
            yield _as_edges(sources[:-1], lists[:-1])
            sources, lists = np.concatenate([sources[-1:], local]), kg.Ragged.concatenate([lists[-1:], more])
            bounds = np.flatnonzero(np.diff(sources, prepend=-1, append=-1))
            sources, lists = sources[bounds[:-1]], summed(lists.offsets[bounds], lists.data)
        yield _as_edges(sources, lists)

    sent = steps.shuffle(
        "float64[]",
        send,
        steps.indexes,
        members,
        steps.neighborhoods(graph, members, extra=EDGE_BYTES),
        to=clusters,
    )
    return clusters.with_edges(merge, sent, attributes={"weight": np.float64})


def _as_edges(sources: np.ndarray, lists: kg.Ragged) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    columns = {"target": lists.used[::2].astype(np.int32), "weight": lists.used[1::2]}
    return sources.astype(np.int32).repeat(np.diff(lists.offsets) // 2), columns


@kg.kernel
def _list_edges(
    near: kg.Neighborhoods, sources: np.ndarray, homes: np.ndarray, rule: int, pairs: np.ndarray
) -> np.ndarray:
    """Write the target's cluster and the weight of each edge that counts. Return the lists' offsets."""
    ends, filled = np.zeros(len(near.offsets), np.int64), 0
    for item in range(len(sources)):
        home = homes[item]
        for edge in range(np.uint64(near.offsets[item]), np.uint64(near.offsets[item + 1])):
            other = near.items[edge]
            pairs[np.uint64(filled)], pairs[np.uint64(filled + 1)] = other, near.weights[edge]
            if rule == ONCE:
                filled += 2 * ((home, sources[item]) <= (other, np.int64(near.targets[edge])))
            else:
                filled += 2 * ((rule == ALL) | (other != home))
        ends[item + 1] = filled
    return ends


@kg.kernel
def _sum_lists(offsets: np.ndarray, lists: np.ndarray, room: Tally) -> np.ndarray:
    """Sum each list by target, in place and in order of first mention. Return the new offsets."""
    ends, tally, pairs = np.zeros(len(offsets), np.int64), kg.borrowed(room), kg.borrowed(lists)
    for item in range(len(offsets) - 1):
        given, filled = pairs[offsets[item] : offsets[item + 1]], ends[item]
        count = add_up(tally, given[::2], given[1::2], filled // 2)
        for key in range(count):
            pairs[filled + 2 * key] = given[2 * tally.positions[key]]
            pairs[filled + 2 * key + 1] = tally.sums[key]
        ends[item + 1] = filled + 2 * count
    return ends
