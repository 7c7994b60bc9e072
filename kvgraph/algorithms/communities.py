"""A community label for every vertex, by label propagation (Raghavan, Albert and Kumara, 2007).

Each vertex takes the commonest label among its neighbours. If all do so at once, as in LDBC
Graphalytics, two labels can swap places for ever. So to settle, each round marks every *label* as giving
or taking, and vertices move only from a giving label to a taking one. The neighbours that a vertex joins
then stay where they are, every move adds to the edges within communities, and the moves must end. Any two
labels get the marks they need within 62 rounds, and on average within four.

Late rounds cost what changes in them. A vertex remembers by how much its favourite label leads, hears of
its neighbours' moves, and asks for all their labels again only when that lead may be gone.
"""

from __future__ import annotations

from typing import Any, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_strengths, require_weights
from kvgraph.algorithms.priorities import priority

#: `lead` is how many votes the favourite can lose against any other label and still be the right choice.
_VOTER = [("label", "int32"), ("favorite", "int32"), ("lead", "int32")]
_WEIGHTED_VOTER = [*_VOTER[:2], ("lead", "float64")]
#: With weights, a label or an index arrives with the weight of the edge that it came along.
_WEIGHTED = np.dtype([("weight", "float64"), ("item", "int32")])
#: Sums of weights that differ by less than this share are a tie, since they may differ by rounding alone.
_ROUNDING = 1e-10
# A round: all TELL their labels, or the unsure ASK and get an ANSWER; some MOVE; their neighbours HEAR.
_TELL, _ASK, _ANSWER, _MOVE, _HEAR = range(5)
_NEXT = {_TELL: _MOVE, _ASK: _ANSWER, _ANSWER: _MOVE, _MOVE: _HEAR}
#: While the unsure vertices have less than this share of the edges, asking is cheaper than telling all.
_FEW = 0.5
#: Votes are counted in a hash table, but a vertex with more than this has them sorted instead.
_MAX_HASHED = 1 << 17
#: A lead in whole votes stays within this, either way, to fit its type.
_MOST_LEAD = 1 << 30
#: In place of a round's number: break ties by the smallest label.
_SMALLEST = -1


@kg.algorithm
def communities(
    graph: kg.Graph,
    *,
    iterations: int | None = None,
    weighted: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Label the vertices so that each has one of the commonest labels among its neighbours.

    A label is the id of the vertex that it spread from. Every edge is a vote at both its ends, so a mutual
    neighbour counts twice, and a loop is a vote for the vertex's own label. With `weighted`, a vote
    counts as much as its edge weighs.

    With `iterations`, it is LDBC's CDLP instead: that many times, all vertices at once take the
    commonest label, the smallest winning a tie.

    >>> graph = kg.Graph.from_edge_tuples([("u", "v")], directed=False)
    >>> len(set(communities(graph).values))
    1
    >>> communities(graph, iterations=1).to_dict()
    {'u': 'v', 'v': 'u'}
    """
    with kg.Job(graph, "communities", version=1, **options) as job:
        params: dict[str, Any] = {"directed": graph.directed}
        if iterations is not None:
            params["last"] = kg.whole_number(iterations, "iterations", least=0)
        if weighted:
            require_weights(graph, "weighted=True (--weighted)")
            check_strengths(job)
        program = _cdlp if "last" in params else _communities
        if weighted:
            program = kg.program(
                value=_WEIGHTED_VOTER,
                message=_WEIGHTED,
                aggregators=program.aggregators,
                master=program.master,
                per_partition=True,
            )(program.function)
        voters = job.run(graph, program, params, last=True)
        return job.result(job.ids_at(job.map(np.int32, lambda found: found["label"], voters)), labels=True)


@kg.program(value=_VOTER, message="int32", per_partition=True)
def _cdlp(part: kg.Part, directed: bool, last: int) -> None:
    voters = _voters(part)
    _count_votes(part, _SMALLEST)
    voters["label"] = voters["favorite"]
    if part.superstep == last:
        return part.vote_to_halt()
    _send_both_ways(part, directed, np.arange(part.size), voters["label"])


def _next_phase(master: kg.Master) -> None:
    phase, turn = master.params["phase"], master.params["turn"]
    if phase == _MOVE and not master.aggregated("restless"):
        master.halt()
    elif phase == _HEAR:
        unsure, edges = master.aggregated("unsure edges"), master.aggregated("edges")
        master.broadcast(phase=_TELL if unsure >= edges * _FEW else _ASK if unsure else _MOVE, turn=turn + 1)
    else:
        master.broadcast(phase=_NEXT[phase])


@kg.program(
    value=_VOTER,
    message="int32",
    aggregators={"restless": "sum", "unsure edges": "sum", "edges": "sum"},
    master=_next_phase,
    per_partition=True,
)
def _communities(part: kg.Part, directed: bool, phase: int = _TELL, turn: int = 0) -> None:
    voters = _voters(part)
    if phase == _TELL:
        _send_both_ways(part, directed, np.arange(part.size), voters["label"])
    elif phase == _ASK:
        unsure = np.flatnonzero(voters["lead"] < 0)
        _send_both_ways(part, directed, unsure, unsure + part.start)
    elif phase == _ANSWER:
        for asked, messages in part.pieces():
            askers, weights = _unpacked(messages)
            part.send(askers, _packed(part, voters["label"][asked], weights))
    elif phase == _MOVE:
        _count_votes(part, turn)
        restless = np.flatnonzero(voters["label"] != voters["favorite"])
        part.aggregate("restless", len(restless))
        movers = restless[
            _takes(voters["favorite"][restless], turn) > _takes(voters["label"][restless], turn)
        ]
        voters["label"][movers] = voters["favorite"][movers]
        _send_both_ways(part, directed, movers, voters["label"][movers])
    else:
        for targets, messages in part.pieces():
            _hear_moves(targets, *_unpacked(messages), voters)
        unsure = np.flatnonzero(voters["lead"] < 0)
        for edges in (part.edges, part.in_edges) if directed else (part.edges,):
            part.aggregate("edges", edges.count)
            if len(unsure):
                part.aggregate("unsure edges", (edges.offsets[unsure + 1] - edges.offsets[unsure]).sum())


def _takes(labels: np.ndarray, turn: int) -> np.ndarray:
    """Return 1 for a taking label, else 0. Two rounds give opposite meanings to one bit of its priority."""
    return (priority(labels.astype(np.int64), 0) >> (turn // 2 % 31) ^ turn) & 1


def _voters(part: kg.Part) -> np.ndarray:
    if part.superstep == 0:
        part.values["label"] = part.values["favorite"] = part.indexes
    return part.values


def _packed(part: kg.Part, items: np.ndarray, weights: Any) -> np.ndarray:
    """Return labels or indexes as messages, which have weights if the votes do."""
    if part.values.dtype == _VOTER:
        return items.astype(np.int32)
    messages = np.empty(len(items), _WEIGHTED)
    messages["item"], messages["weight"] = items, weights
    return messages


def _unpacked(messages: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return the messages' labels or indexes, and their weights or None."""
    return (messages["item"], messages["weight"]) if messages.dtype.names else (messages, None)


def _send_both_ways(part: kg.Part, directed: bool, senders: np.ndarray, items: np.ndarray) -> None:
    if not len(senders):
        return
    messages = _packed(part, items, 1.0)
    weighted = "multiply" if messages.dtype.names else None
    part.send_to_neighbors(senders, messages, weighted)
    if directed:
        part.send_to_in_neighbors(senders, messages, weighted)


def _count_votes(part: kg.Part, turn: int) -> None:
    """Give each vertex that was sent its neighbours' labels a new favourite."""
    for targets, offsets, messages in part.messages():
        counts = np.diff(offsets)
        for hub in np.flatnonzero(counts > _MAX_HASHED):
            messages[offsets[hub] : offsets[hub + 1]].sort(order="item" if messages.dtype.names else None)
        table = np.empty((4 * min(counts.max(), _MAX_HASHED), 2), part.values.dtype["lead"])
        labels, weights = _unpacked(messages)
        _elect(kg.Batch(targets, offsets, labels), weights, table, part.values, part.start, turn)


@kg.kernel
def _elect(
    batch: kg.Batch, weights: Any, table: np.ndarray, voters: np.ndarray, start: int, turn: int
) -> None:
    """Set each target's favourite and lead. `table` has room for (label + 1, votes) with open addressing."""
    targets, offsets, labels = batch
    for item in range(len(targets)):
        voter, first, stop = voters[targets[item]], offsets[item], offsets[item + 1]
        own, hashed, salt = (
            voter.label,
            4 * (stop - first) <= len(table),
            priority(start + targets[item], turn),
        )
        bits = 1
        while hashed and 1 << bits < 2 * (stop - first):
            bits += 1
        table[: 1 << bits] = 0
        best, best_tie, most, second, own_votes, votes = -1, 0, 0, 0, 0, 0
        for position in range(first, stop):
            label, weight = labels[position], _weight_at(weights, position)
            if hashed:
                slot = np.uint64((label * 0x9E3779B1 & 0xFFFFFFFF) >> (32 - bits))
                while table[slot, 0] and table[slot, 0] != label + 1:
                    slot = (slot + np.uint64(1)) & np.uint64((1 << bits) - 1)
                votes = table[slot, 1] + weight
                table[slot, 0], table[slot, 1] = label + 1, votes
            else:
                votes = votes + weight if position > first and label == labels[position - 1] else weight
            own_votes += weight * (label == own)
            if label == best:
                most = votes
            elif votes < most:
                second = max(second, votes)
            else:
                # To settle, a vertex keeps its label in a tie, and else picks one at random.
                tie = label if turn == _SMALLEST else -1 if label == own else priority(label, salt)
                second = most
                if votes > most or tie < best_tie:
                    best, best_tie, most = label, tie, votes
        if not most or (turn != _SMALLEST and most - own_votes < _ROUNDING * most and best != own):
            best, second = own, most
        voter.favorite = best
        if weights is None:
            voter.lead = min(most - (second if best == own else max(second, own_votes + 1)), _MOST_LEAD)
        else:
            voter.lead = max(most - (second if best == own else max(second, own_votes + _ROUNDING * most)), 0)


def _weight_at(weights: Any, position: int) -> Any:
    if weights is None:
        return 1
    return weights[position]


@kg.kernel
def _hear_moves(targets: np.ndarray, labels: np.ndarray, weights: Any, voters: np.ndarray) -> None:
    """Update the leads. A neighbour that moves elsewhere may have left the favourite: two votes less."""
    for position in range(len(targets)):
        voter, weight = voters[targets[position]], _weight_at(weights, position)
        lead = voter.lead + (weight if labels[position] == voter.favorite else -2 * weight)
        voter.lead = min(max(lead, -_MOST_LEAD), _MOST_LEAD) if weights is None else lead
