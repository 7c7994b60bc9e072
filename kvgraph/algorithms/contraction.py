"""The graph of a graph's clusters.

The vertices of a cluster that are read together sum their edges by their targets' clusters. They send that
list to their own cluster, which sums the lists as they stream past. So only the distinct edges of one cluster
have to fit in memory.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import clusters_of, refuse_unused_strengths

#: Which stored edges count: all; those between two clusters; or each undirected edge from one end only.
ALL, BETWEEN, ONCE = range(3)
#: The most memory that an edge takes while it is summed: its share of a tally, and the copies around that.
EDGE_BYTES = 72
#: The most edges of several vertices that are summed as one list, so that its tally stays small.
_LIST_EDGES = 1 << 12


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


def tally_for_edges(steps: kg.Dataflow, offsets: np.ndarray) -> kg.Tally:
    """Return a tally with room for the longest of the lists of edges between some offsets."""
    longest = int(np.diff(offsets).max())
    what = f"a table of the {longest:,} edges of one vertex or cluster"
    steps.require(longest * EDGE_BYTES, what)
    return kg.allocate_tally(steps, longest, what)


def summed_edges(
    steps: kg.Dataflow, graph: kg.Graph, clusters: kg.Dataflow, members: kg.VertexColumn, rule: int
) -> kg.Graph:
    """Return a directed graph of the clusters. The lists on the way hold targets and weights in turn."""

    def summed(offsets: np.ndarray, pairs: np.ndarray) -> kg.Ragged:
        ends = _sum_lists(offsets, pairs, tally_for_edges(steps, offsets // 2))
        return kg.Ragged(ends, pairs)

    def send(own: np.ndarray, member: np.ndarray, batches: Iterable[kg.Neighborhoods]) -> Iterator[Any]:
        for near in batches:
            pairs = steps.allocate(2 * len(near.targets), np.float64, "a vertex's edges")
            homes = member[near.local]
            order = np.argsort(homes, kind="stable")
            offsets = _list_edges(near, order, own[near.local], homes, rule, pairs)
            bounds = _list_bounds(homes[order], offsets)
            yield homes[order[bounds[:-1]]], summed(offsets[bounds], pairs)

    def merge(received: Iterable[Any]) -> Iterator[Any]:
        # The last cluster of a batch may go on in the next, so it is held back and summed again.
        sources = np.empty(0, np.int64)
        lists = kg.Ragged(np.zeros(1, np.int64), np.empty(0))
        for more_sources, more_lists in received:
            yield _as_edges(sources[:-1], lists[:-1])
            sources = np.concatenate([sources[-1:], more_sources])
            lists = kg.Ragged.concatenate([lists[-1:], more_lists])
            # The lists of one cluster lie side by side, and are summed as one.
            bounds = np.flatnonzero(np.diff(sources, prepend=-1, append=-1))
            sources = sources[bounds[:-1]]
            lists = summed(lists.offsets[bounds], lists.data)
        yield _as_edges(sources, lists)

    neighborhoods = steps.neighborhoods(graph, members, extra=EDGE_BYTES)
    sent = steps.shuffle("float64[]", send, steps.indexes, members, neighborhoods, to=clusters)
    return clusters.with_edges(merge, sent, attributes={"weight": np.float64})


def _as_edges(sources: np.ndarray, lists: kg.Ragged) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    columns = {"target": lists.used[::2].astype(np.int32), "weight": lists.used[1::2]}
    return sources.astype(np.int32).repeat(np.diff(lists.offsets) // 2), columns


@kg.kernel
def _list_edges(
    near: kg.Neighborhoods,
    order: np.ndarray,
    sources: np.ndarray,
    homes: np.ndarray,
    rule: int,
    pairs: np.ndarray,
) -> np.ndarray:
    """Write the target's cluster and the weight of each edge that counts, for the vertices in `order`.

    Return the offsets of the vertices' lists.
    """
    ends = np.zeros(len(near.offsets), np.int64)
    filled = 0
    for rank in range(len(order)):
        item = order[rank]
        home = homes[item]
        for edge in range(np.uint64(near.offsets[item]), np.uint64(near.offsets[item + 1])):
            other = near.items[edge]
            # Every edge is written, and one that does not count is overwritten: that saves a branch.
            pairs[np.uint64(filled)] = other
            pairs[np.uint64(filled + 1)] = near.weights[edge]
            if rule == ONCE:
                filled += 2 * ((home, sources[item]) <= (other, np.int64(near.targets[edge])))
            else:
                filled += 2 * ((rule == ALL) | (other != home))
        ends[rank + 1] = filled
    return ends


@kg.kernel
def _list_bounds(homes: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Return the bounds of the runs of vertices whose lists are summed as one. `homes` ascend."""
    bounds = np.zeros(len(homes) + 1, np.int64)
    runs = 0
    for item in range(1, len(homes)):
        edges = (offsets[item + 1] - offsets[bounds[runs]]) // 2
        if homes[item] != homes[item - 1] or edges > _LIST_EDGES:
            runs += 1
            bounds[runs] = item
    bounds[runs + 1] = len(homes)
    return bounds[: runs + 2]


@kg.kernel
def _sum_lists(offsets: np.ndarray, pairs: np.ndarray, tally: kg.Tally) -> np.ndarray:
    """Sum each list by target, in place and in order of first mention. Return the new offsets."""
    weights = kg.borrowed(tally)
    ends = np.zeros(len(offsets), np.int64)
    filled = 0
    for item in range(len(offsets) - 1):
        kg.clear_tally(weights, (offsets[item + 1] - offsets[item]) // 2)
        for position in range(offsets[item], offsets[item + 1], 2):
            kg.tally_add(weights, int(pairs[np.uint64(position)]), pairs[np.uint64(position + 1)])
        for place in range(kg.tally_size(weights)):
            pairs[np.uint64(filled)] = weights.keys[place]
            pairs[np.uint64(filled + 1)] = weights.sums[place]
            filled += 2
        ends[item + 1] = filled
    return ends
