"""Finds the index of every id in the logs, and gives new ids the next indexes, in ascending order.

The logged ids are first ranked by the loader's own sort, so that equal ones meet however many there are. The
graph's own ids are then looked up among them. It cannot be the other way round: once a run has added
vertices, the graph's ids no longer ascend.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import ragged_to_text, text_to_ragged, to_arrow, to_numpy
from kvgraph.engine.mutations.vertices import add_indexes
from kvgraph.engine.requests import ADD_EDGE, ADD_VERTEX, BY_ID, IDS, INDEX, SEND, LogReader, Logs, ends_of
from kvgraph.engine.run import Run
from kvgraph.graph.build.dictionary import Coded, Encoder, as_text
from kvgraph.graph.build.ranking import Ranking, rank_ids
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.deriving import for_all
from kvgraph.graph.lookup import RowLookup
from kvgraph.graph.sparse_gather import SparseGather
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle

#: In place of the index of an id that the graph lacks: some request creates it, or none does.
_WANTED = -1
_UNKNOWN = -2


def find_indexes(run: Run, logs: Logs) -> None:
    """Fill `logs.indexes`. An id that is unknown, and that nothing creates, gets a negative one."""
    ctx = run.ctx
    encoder = Encoder(ctx)
    partitions = _encode_logs(run, logs, encoder)
    coded = encoder.finish()
    ranking = rank_ids(ctx, coded, 0)
    indexes = _present_indexes(run, partitions, ranking, coded.edges)
    _create(run, logs, ranking, indexes)
    _answer(ctx, logs, ranking, indexes, coded.edges)


def _encode_logs(run: Run, logs: Logs, encoder: Encoder) -> list[int]:
    """Give the encoder each logged id, with a claim of _WANTED or _UNKNOWN.

    Return this worker's partitions in whose range of ids any worker's logged id lies.
    """
    comm = run.ctx.comm
    text = run.graph.has_text_ids
    lows, highs = _id_ranges(run, logs)
    hit = np.zeros(len(lows), bool)
    for partition in logs.stores[IDS].partitions():
        reader = LogReader.of(logs.stores[IDS], partition)
        for requests in logs.requests(partition):
            kinds = requests["kind"][np.nonzero(ends_of(requests) == BY_ID)[0]]
            creates = np.isin(kinds, (SEND, ADD_VERTEX, ADD_EDGE))
            claims = np.where(creates, _WANTED, _UNKNOWN).astype(np.int32)
            for where, piece in reader.pieces(len(claims)):
                ids = ragged_to_text(piece.copy()) if text else piece
                encoder.add(EdgeBatch(ids, ids, {"claim": claims[where]}, partition))
                ordered = np.sort(to_numpy(ids) if text else ids)
                hit |= np.searchsorted(ordered, lows, "left") < np.searchsorted(ordered, highs, "right")
    hit = np.any(comm.all_gather(hit), axis=0)
    return [partition for partition in run.graph.partitioning.owned_by(comm.rank) if hit[partition]]


def _id_ranges(run: Run, logs: Logs) -> np.ndarray:
    """Return the least ids of all partitions, and the greatest."""
    graph = run.graph
    known = logs.id_ranges
    logs.id_ranges = {}
    mine = {}
    for partition in graph.partitioning.owned_by(run.ctx.comm.rank):
        key = partition, graph.partitioning.size(partition)
        mine[partition] = known.get(key) or _id_range(graph.ids, partition)
        logs.id_ranges[key] = mine[partition]
    return np.array(for_all(run.ctx, mine), object if graph.has_text_ids else logs.kinds[IDS].dtype).T


def _id_range(ids: VertexColumn, partition: int) -> tuple[Any, Any]:
    import pyarrow.compute as pc

    found = [pc.min_max(chunk).as_py() for chunk in ids.arrow_chunks(partition)]
    return min(each["min"] for each in found), max(each["max"] for each in found)


def _present_indexes(run: Run, partitions: list[int], ranking: Ranking, batches: list[Coded]) -> VertexColumn:
    """Return for each ranked id its index, if one of these partitions has it, or else its greatest claim."""
    ctx = run.ctx
    indexes = VertexColumn(INDEX, {})

    def own_ids() -> Iterator[VertexBatch]:
        for partition in partitions:
            start = run.graph.partitioning.start(partition)
            for rows, ids in run.graph.ids.placed_chunks(partition):
                own_indexes = np.arange(rows.start, rows.stop, dtype=np.int32) + start
                yield VertexBatch(ids, {"index": to_arrow(own_indexes)})

    def send_claims(number: int, out: ShuffleWriter) -> None:
        _, _, claimed = batches[number].block.get()
        out.send(ranking.of(batches[number]), claimed)

    def settle(partition: int) -> None:
        settled = np.full(ranking.partitioning.size(partition), _UNKNOWN, np.int32)
        for piece in claims.scan(partition):
            np.maximum.at(settled, piece.id_array(), piece.messages)
        for ranks, table in lookup.found_in(partition):
            settled[ranks - ranking.partitioning.start(partition)] = to_numpy(table["index"].chunk(0))
        indexes.put(ctx.allocator, partition, settled)

    lookup = RowLookup(ctx, ranking, own_ids())
    claims = shuffle(ctx, ranking.partitioning, INDEX, send_claims, range(len(batches)))
    claims.each(settle)
    lookup.close()
    return indexes


def _create(run: Run, logs: Logs, ranking: Ranking, indexes: VertexColumn) -> None:
    """Number the wanted ids in `indexes`, and send them to the partitions that those indexes lie in."""
    ctx = run.ctx
    mine = sorted(indexes.blocks)
    counts = {partition: int((indexes.get(partition) == _WANTED).sum()) for partition in mine}
    starts = np.cumsum([run.graph.partitioning.num_vertices, *for_all(ctx, counts)]).tolist()
    if starts[-1] == starts[0]:
        return
    partitioning = run.graph.partitioning.grown(starts[-1], ctx.comm.size)

    def send(partition: int, out: ShuffleWriter) -> None:
        numbered = indexes.get(partition).copy()
        wanted = np.flatnonzero(numbered == _WANTED)
        numbered[wanted] = np.arange(starts[partition], starts[partition + 1])
        indexes.put(ctx.allocator, partition, numbered)
        for rows, ids in ranking.ids.placed_chunks(partition):
            here = wanted[(wanted >= rows.start) & (wanted < rows.stop)]
            logged = ids if ranking.ids.is_plain else text_to_ragged(as_text(ids))
            out.send(numbered[here], logged, here - rows.start)

    new_ids = shuffle(ctx, partitioning, logs.kinds[IDS], send, [p for p in mine if counts[p]])
    add_indexes(run, partitioning, lambda p: (batch.messages for batch in new_ids.batches(p)))
    new_ids.store.close()


def _answer(
    ctx: ExecutionContext, logs: Logs, ranking: Ranking, indexes: VertexColumn, batches: list[Coded]
) -> None:
    """Log the indexes of each batch's ids."""

    def answer(number: int) -> None:
        (found,) = gathered.arrays(number)
        logs.indexes.add(batches[number].part, np.zeros(len(found), np.uint16), found, number)

    numbers = list(range(len(batches)))
    gathered = SparseGather(
        ctx, ranking.partitioning, {"": indexes}, numbers, lambda number: [ranking.of(batches[number])]
    )
    ctx.threads.each(numbers, answer)
