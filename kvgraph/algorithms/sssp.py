"""The distance from a start to every vertex, as in the Pregel paper (Malewicz et al., 2010).

A vertex tells its neighbours of each improvement, so a superstep touches only the partitions that an
improvement reaches. Edges are streamed a block at a time: not even one vertex's have to fit in memory.
"""

from __future__ import annotations

import math
from typing import Any, Unpack

import numpy as np

from kvgraph.algorithms._columns import NOBODY, ids_for, mapped
from kvgraph.algorithms._inputs import check_weights, edge_name, id_list
from kvgraph.arrays.items import ItemType
from kvgraph.compiler.kernels import kernel
from kvgraph.engine.job import Job
from kvgraph.engine.part import Part
from kvgraph.engine.program import program
from kvgraph.engine.runner import WEIGHT
from kvgraph.errors import InputError
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.contents import Contents
from kvgraph.graph.deriving import by_partition, for_all
from kvgraph.graph.edges import TARGET
from kvgraph.graph.graph import Graph
from kvgraph.graph.lookup import indexes_of
from kvgraph.graph.result import Result
from kvgraph.options import RunOptions
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.dispatch import clustered

# Values and messages are rows of a distance and, only if it is asked for, the index it came by way of.
_DISTANCE, _VIA = range(2)
#: Half the last bit of the largest float. No smaller distance overflows, whatever finite weight is added.
_NEAR_OVERFLOW = 2.0**970


@clustered
def sssp(graph: Graph, source: Any, *, predecessors: bool = False, **options: Unpack[RunOptions]) -> Result:
    """The least total weight of a path along out-edges from `source`, an id or several; else inf.

    Without weights each edge weighs 1. A negative or NaN weight is an error, and so is a distance past the
    largest float. An edge of infinite weight leads nowhere. `predecessors` adds the column "predecessor":
    the id before each vertex on a shortest path, or null. Following it always leads to a start.

    >>> graph = Graph.from_edge_tuples([("a", "b", 9), ("a", "b", 4), ("b", "c", 0), ("d", "a", 1)])
    >>> result = sssp(graph, "a", predecessors=True)
    >>> result.to_dict()
    {'a': 0.0, 'b': 4.0, 'c': 4.0, 'd': inf}
    >>> result.to_dict("predecessor")
    {'a': None, 'b': 'a', 'c': 'b', 'd': None}
    """
    with Job(graph, **options) as job:
        ctx, contents = job.ctx, graph.contents
        starts = np.unique(indexes_of(ctx, contents, id_list(source, "source")))
        check_weights(ctx, contents, lambda weights: weights >= 0, "shortest paths need weights of 0 or more")
        unreached = [math.inf, NOBODY] if predecessors else [math.inf]
        row = np.dtype((np.float64, (len(unreached),)))
        relax = program(_sssp, value=row, message=row, per_partition=True)
        found = job.run(contents, relax, {"starts": starts}, unreached, last=True)
        extras = {"predecessor": ids_for(job, found, lambda rows: rows[:, _VIA])} if predecessors else {}
        distances = mapped(ctx, ItemType.parse(np.float64), lambda rows: rows[:, _DISTANCE], found)
        if job.converged and WEIGHT in contents.edges.attributes:
            _refuse_overflow(ctx, contents, distances)
        return job.result(distances, extras)


def _refuse_overflow(ctx: ExecutionContext, graph: Contents, distances: VertexColumn) -> None:
    """Raise if a finite edge leads from a finite distance to a vertex that seems unreached.

    An overflow on the way is no error in itself, since a shorter path may come later.
    """
    partitioning = graph.partitioning

    def far_vertices(partition: int) -> np.ndarray:
        own = distances.get(partition)
        return np.flatnonzero((own >= _NEAR_OVERFLOW) & (own < math.inf))

    if not any(for_all(ctx, by_partition(ctx, partitioning, lambda partition: len(far_vertices(partition))))):
        return
    sink, store = ctx.exchange(np.int64, partitioning.owner)

    def send_sources(partition: int) -> None:
        far = far_vertices(partition)
        for which, edges in graph.edges.partitions[partition].expand(far, (TARGET, WEIGHT)):
            finite = edges[WEIGHT] < math.inf
            sources, targets = far[which[finite]] + partitioning.start(partition), edges[TARGET][finite]
            homes = targets >> partitioning.bits
            for home in np.unique(homes).tolist():
                sink.add(
                    home, targets[homes == home] - partitioning.start(home), sources[homes == home], partition
                )

    def first_fault(partition: int) -> tuple[int, int] | None:
        own = distances.get(partition)
        for targets, offsets, sources in store.read_batches(partition, whole=False):
            if len(lost := np.flatnonzero(own[targets] == math.inf)):
                return int(sources[offsets[lost[0]]]), partitioning.start(partition) + int(targets[lost[0]])
        return None

    by_partition(ctx, partitioning, send_sources)
    ctx.comm.barrier()
    if fault := next(filter(None, for_all(ctx, by_partition(ctx, partitioning, first_fault))), None):
        raise InputError(
            f"{edge_name(ctx, graph, *fault)} takes a shortest path past the largest float, 1.8e308: "
            "scale the weights down, or give an edge that cannot be used the weight inf"
        )


def _sssp(part: Part, starts: Any) -> None:
    improved = np.zeros(part.size, np.bool_)
    if part.superstep == 0:
        first, last = np.searchsorted(starts, [part.start, part.start + part.size])
        improved[starts[first:last] - part.start] = True
        part.values[improved, _DISTANCE] = 0.0
    for targets, offers in part.pieces():
        _accept(targets, offers, part.values, improved)
    part.vote_to_halt()
    if not len(senders := np.flatnonzero(improved)):
        return
    own = part.values[senders]
    own[:, _VIA:] = (senders + part.start)[:, None]
    if WEIGHT not in part.edges.columns:
        own[:, _DISTANCE] += 1.0
        return part.send_to_neighbors(senders, own)
    for which, edges in part.edges.expand(senders, (TARGET, WEIGHT)):
        part.send(edges[TARGET], _extended(own, which, edges[WEIGHT]))


@kernel
def _accept(targets: np.ndarray, offers: np.ndarray, best: np.ndarray, improved: np.ndarray) -> None:
    """Only a strictly shorter path counts, which keeps cycles of weight 0 out of the predecessors."""
    for position in range(len(targets)):
        target = np.uint64(targets[position])
        if offers[position, _DISTANCE] < best[target, _DISTANCE]:
            for column in range(best.shape[1]):
                best[target, column] = offers[position, column]
            improved[target] = True


@kernel
def _extended(own: np.ndarray, which: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What each edge offers its target."""
    offers = np.empty((len(which), own.shape[1]))
    for edge in range(len(which)):
        offers[edge, _DISTANCE] = own[which[edge], _DISTANCE] + weights[edge]
        if own.shape[1] > _VIA:
            offers[edge, _VIA] = own[which[edge], _VIA]
    return offers
