"""Applies a superstep's requests, in Giraph's order.

Edges are removed, then vertices, with their edges in and out. Vertices are added, where the first request
wins, and made by default for the missing ids that have messages or new edges. Then edges are added.
"""

from __future__ import annotations

import numpy as np

from kvgraph.engine.delivery.channels import DIRECT, number_of
from kvgraph.engine.delivery.routes import settle_broadcasts
from kvgraph.engine.mutations.changes import Changes, dispatch
from kvgraph.engine.mutations.edges import add_weights, change_edges
from kvgraph.engine.mutations.resolution import find_indexes
from kvgraph.engine.mutations.vertices import change_vertices
from kvgraph.engine.requests import IDS, MESSAGES, REMOVE_VERTEX, REQUESTS, SEND, Logs
from kvgraph.engine.run import Run
from kvgraph.graph.edges import WEIGHT

#: What `_survey` adds to the kinds of request if a log names a vertex by id.
_AN_ID = -1
#: What it adds if a log has a weight other than 1.
_A_WEIGHT = -2


def apply_requests(run: Run, logs: Logs) -> dict[str, int]:
    """Change the graph and `run.counts`, once the stores are swapped. Return the superstep's statistics."""
    ctx = run.ctx
    dropped_edges = 0
    held = sum(map(logs.stores[MESSAGES].count, logs.stores[MESSAGES].partitions()))
    surveys = ctx.threads.each(logs.stores[REQUESTS].partitions(), lambda partition: _survey(logs, partition))
    everyones = ctx.comm.all_gather((sorted(set().union(*surveys)), held))
    found = {kind for kinds, _ in everyones for kind in kinds}
    run.counts.direct += sum(held for _, held in everyones)
    sent = run.counts.messages
    if found - {SEND, _AN_ID}:
        # Broadcasts travel along the edges that they were sent on.
        settle_broadcasts(run.mail())
        _prepare_edges(run, found)
    if _AN_ID in found:
        find_indexes(run, logs)
    if found:
        changes = Changes(run)
        dispatch(run, logs, changes)
        change_vertices(run, changes)
        dropped_edges = change_edges(run, changes)
        changes.close()
    undeliverable = sorted(run.state.removed.keys() & run.channels.waiting(DIRECT))
    dropped = sum(ctx.threads.each(undeliverable, lambda partition: _drop_messages(run, logs, partition)))
    awake = sum(run.state.awake.values())
    removed = sum(count for _, count in run.state.removed.values())
    totals = np.sum(ctx.comm.all_gather((dropped, awake, removed)), axis=0)
    dropped, run.counts.awake, run.num_removed = totals.tolist()
    run.counts.direct -= dropped
    return {"messages": sent, "dropped_messages": dropped, "dropped_edges": dropped_edges}


def _survey(logs: Logs, partition: int) -> set[int]:
    """Return the kinds of request in a partition's log, with _AN_ID and _A_WEIGHT if it has those."""
    found = {_AN_ID} if logs.stores[IDS].count(partition) else set()
    for requests in logs.requests(partition):
        found.update(np.flatnonzero(np.bincount(requests["kind"])).tolist())
        if (requests["weight"] != 1).any():
            found.add(_A_WEIGHT)
    return found


def _prepare_edges(run: Run, found: set[int]) -> None:
    """Make or drop the reversed edges, which removing a vertex needs, and add weights if any are set."""
    graph = run.own_graph()
    if graph.directed and (run.uses_in_edges or run.num_removed or REMOVE_VERTEX in found):
        graph.in_edges(run.ctx)
    else:
        graph.edges.flipped = None
    if _A_WEIGHT in found and WEIGHT not in graph.edges.attributes:
        add_weights(run)


def _drop_messages(run: Run, logs: Logs, partition: int) -> int:
    """Take out the messages to a partition's removed vertices, and return how many there were."""
    store = run.channels.current
    number = number_of(partition, DIRECT)
    removed = run.state.get_removed(partition)
    spare = logs.stores[MESSAGES]
    dropped = sum(int(np.count_nonzero(removed[piece.id_array()])) for piece in store.scan(number))
    if dropped:
        for key, piece in store.scan_with_keys(number):
            kept = np.flatnonzero(~removed[piece.id_array()])
            spare.add(partition, piece.id_array()[kept], piece.messages[kept], key, copy=False)
        store.clear(number)
        for key, piece in spare.scan_with_keys(partition):
            store.add(number, *piece, key=key, copy=False)
        spare.clear(partition)
    return dropped
