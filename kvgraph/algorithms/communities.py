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

from typing import Any, NamedTuple, Unpack

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.inputs import check_strengths, require_weights
from kvgraph.algorithms.priorities import INDEX_BITS, priority

#: `lead` is how many votes the favourite can lose against any other label and still be the right choice.
_VOTER = [("label", "int32"), ("favorite", "int32"), ("lead", "int32")]
_WEIGHTED_VOTER = [*_VOTER[:2], ("lead", "float64")]
#: With weights, a label or an index arrives with the weight of the edge that it came along.
_WEIGHTED = np.dtype([("weight", "float64"), ("item", "int32")])
#: Sums of weights that differ by less than this share are a tie, since they may differ by rounding alone.
_ROUNDING = 1e-10
# A round: all TELL their labels, or the unsure ASK and get an ANSWER; some MOVE; their neighbours HEAR.
_TELL, _ASK, _ANSWER, _MOVE, _HEAR = range(5)
#: The phase after each, but for HEAR, after which it depends on how many vertices are unsure.
_NEXT = {_TELL: _MOVE, _ASK: _ANSWER, _ANSWER: _MOVE, _MOVE: _HEAR}
#: While the unsure vertices have less than this share of the edges, asking is cheaper than telling all.
_FEW = 0.5
#: A vertex with more votes than this has them sorted in place, since a tally of them would be too large.
_MAX_HASHED = 1 << 17
#: A lead in whole votes stays within this, either way, to fit its type.
_MOST_LEAD = 1 << 30
#: In place of a round's number: break ties by the smallest label.
_SMALLEST = -1


class _Poll(NamedTuple):
    """The votes at one vertex, as far as they have been counted."""

    winner: int
    winner_votes: float
    #: The winner's `_tie_rank`.
    winner_rank: int
    #: The most votes of any other label.
    second_votes: float


class _TieRule(NamedTuple):
    """What one vertex needs to break a tie in one round."""

    own_label: Any
    turn: int
    salt: int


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
        labels = job.map(np.int32, lambda found: found["label"], voters)
        return job.result(job.ids_at(labels), labels=True)


@kg.program(value=_VOTER, message="int32", per_partition=True)
def _cdlp(part: kg.Part, directed: bool, last: int) -> None:
    voters = _voters(part)
    _count_votes(part, _SMALLEST)
    voters["label"] = voters["favorite"]
    if part.superstep == last:
        return part.vote_to_halt()
    _send_both_ways(part, directed, np.arange(part.size), voters["label"])


def _next_phase(master: kg.Master) -> None:
    phase = master.params["phase"]
    if phase == _MOVE and not master.aggregated("restless"):
        master.halt()
    elif phase == _HEAR:
        master.broadcast(phase=_first_phase(master), turn=master.params["turn"] + 1)
    else:
        master.broadcast(phase=_NEXT[phase])


def _first_phase(master: kg.Master) -> int:
    """Return the phase that opens a round: the cheapest that lets the unsure vertices count again."""
    unsure_edges = master.aggregated("unsure edges")
    if unsure_edges >= _FEW * master.aggregated("edges"):
        return _TELL
    return _ASK if unsure_edges else _MOVE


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
        movers = _move(part, turn)
        _send_both_ways(part, directed, movers, voters["label"][movers])
    else:
        for targets, messages in part.pieces():
            labels, weights = _unpacked(messages)
            _hear_moves(targets, labels, weights, voters)
        _count_unsure_edges(part, directed)


def _move(part: kg.Part, turn: int) -> np.ndarray:
    """Move the vertices whose label is giving to their favourite, if that is taking. Return those."""
    labels = part.values["label"]
    favorites = part.values["favorite"]
    restless = np.flatnonzero(labels != favorites)
    part.aggregate("restless", len(restless))
    may_move = _is_taking(favorites[restless], turn) & ~_is_taking(labels[restless], turn)
    movers = restless[may_move]
    labels[movers] = favorites[movers]
    return movers


def _is_taking(labels: np.ndarray, turn: int) -> np.ndarray:
    """Mark the taking labels. Each pair of rounds reads one bit of a label's priority, once each way."""
    bit_number = turn // 2 % INDEX_BITS
    bits = (priority(labels.astype(np.int64), 0) >> bit_number) & 1
    return bits != turn % 2


def _count_unsure_edges(part: kg.Part, directed: bool) -> None:
    """Aggregate the edges of all vertices, and of those whose lead may be gone."""
    unsure = np.flatnonzero(part.values["lead"] < 0)
    directions = [part.edges, part.in_edges] if directed else [part.edges]
    for edges in directions:
        part.aggregate("edges", edges.count)
        if len(unsure):
            degrees = edges.offsets[unsure + 1] - edges.offsets[unsure]
            part.aggregate("unsure edges", degrees.sum())


def _voters(part: kg.Part) -> np.ndarray:
    """Return the partition's values. At the start, each vertex is given its own index as a label."""
    if part.superstep == 0:
        part.values["label"] = part.values["favorite"] = part.indexes
    return part.values


def _packed(part: kg.Part, items: np.ndarray, weights: Any) -> np.ndarray:
    """Return labels or indexes as messages, which have weights if the votes do."""
    if part.values.dtype == _VOTER:
        return items.astype(np.int32)
    messages = np.empty(len(items), _WEIGHTED)
    messages["item"] = items
    messages["weight"] = weights
    return messages


def _unpacked(messages: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return the messages' labels or indexes, and their weights or None."""
    if messages.dtype.names:
        return messages["item"], messages["weight"]
    return messages, None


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
            votes = messages[offsets[hub] : offsets[hub + 1]]
            votes.sort(order="item" if votes.dtype.names else None)
        tally = kg.new_tally(min(int(counts.max()), _MAX_HASHED))
        labels, weights = _unpacked(messages)
        _elect(kg.Batch(targets, offsets, labels), weights, tally, part.values, part.start, turn)


@kg.kernel
def _elect(batch: kg.Batch, weights: Any, tally: kg.Tally, voters: np.ndarray, start: int, turn: int) -> None:
    """Set each target's favourite and lead. Votes that the tally has no room for must be sorted."""
    targets, offsets, labels = kg.borrowed(batch)
    counts = kg.borrowed(tally)
    for item in range(len(targets)):
        voter = voters[targets[item]]
        rule = _TieRule(np.int64(voter.label), turn, priority(start + targets[item], turn))
        votes = range(offsets[item], offsets[item + 1])
        if len(votes) < len(counts.keys):
            poll, own_votes = _count_in_tally(labels, weights, votes, rule, counts)
        else:
            poll, own_votes = _count_sorted(labels, weights, votes, rule)
        if _keeps_label(poll, own_votes, rule):
            poll = _Poll(rule.own_label, poll.winner_votes, poll.winner_rank, poll.winner_votes)
        voter.favorite = poll.winner
        voter.lead = _lead(poll, own_votes, rule.own_label, weights is not None)


def _count_in_tally(
    labels: np.ndarray, weights: Any, votes: range, rule: _TieRule, tally: kg.Tally
) -> tuple[_Poll, float]:
    """Return the poll of the votes at some positions, and the votes for the vertex's own label."""
    kg.clear_tally(tally, len(votes))
    for position in votes:
        kg.tally_add(tally, labels[np.uint64(position)], _weight_at(weights, position))
    poll = _Poll(winner=-1, winner_votes=0.0, winner_rank=0, second_votes=0.0)
    for place in range(kg.tally_size(tally)):
        poll = _with_label(poll, tally.keys[place], tally.sums[place], rule)
    return poll, kg.tally_sum(tally, rule.own_label)


def _count_sorted(labels: np.ndarray, weights: Any, votes: range, rule: _TieRule) -> tuple[_Poll, float]:
    """Return the same as `_count_in_tally`, for votes that are sorted by label."""
    poll = _Poll(winner=-1, winner_votes=0.0, winner_rank=0, second_votes=0.0)
    own_votes = 0.0
    total = 0.0
    for position in votes:
        label = labels[position]
        total += _weight_at(weights, position)
        if position + 1 == votes.stop or labels[position + 1] != label:
            poll = _with_label(poll, np.int64(label), total, rule)
            if label == rule.own_label:
                own_votes = total
            total = 0.0
    return poll, own_votes


def _with_label(poll: _Poll, label: Any, votes: float, rule: _TieRule) -> _Poll:
    """Return the poll once all votes for one more label are in."""
    if votes >= poll.winner_votes:
        rank = _tie_rank(label, rule)
        if votes > poll.winner_votes or rank < poll.winner_rank:
            return _Poll(label, votes, rank, poll.winner_votes)
    return _Poll(poll.winner, poll.winner_votes, poll.winner_rank, max(poll.second_votes, votes))


def _tie_rank(label: int, rule: _TieRule) -> int:
    """Return a label's rank, of which the lowest wins a tie.

    To settle, a vertex keeps its label in a tie, and else picks one at random.
    """
    if rule.turn == _SMALLEST:
        return label
    if label == rule.own_label:
        return -1
    return priority(label, rule.salt)


def _keeps_label(poll: _Poll, own_votes: float, rule: _TieRule) -> bool:
    """Return whether the win is void: no vote weighs anything, or it is by rounding alone."""
    if poll.winner_votes == 0:
        return True
    if rule.turn == _SMALLEST or poll.winner == rule.own_label:
        return False
    return poll.winner_votes - own_votes < _ROUNDING * poll.winner_votes


def _lead(poll: _Poll, own_votes: float, own_label: int, weighted: bool) -> float:
    """Return the votes that the winner can lose and still win. The vertex's own label wins a tie."""
    rival_votes = poll.second_votes
    if poll.winner != own_label:
        margin = _ROUNDING * poll.winner_votes if weighted else 1.0
        rival_votes = max(rival_votes, own_votes + margin)
    lead = poll.winner_votes - rival_votes
    return max(lead, 0.0) if weighted else min(lead, _MOST_LEAD)


def _weight_at(weights: Any, position: int) -> Any:
    if weights is None:
        return 1
    return weights[np.uint64(position)]


@kg.kernel
def _hear_moves(targets: np.ndarray, labels: np.ndarray, weights: Any, voters: np.ndarray) -> None:
    """Update the leads. A neighbour that moves elsewhere may have left the favourite: two votes less."""
    for position in range(len(targets)):
        voter = voters[targets[position]]
        weight = _weight_at(weights, position)
        change = weight if labels[position] == voter.favorite else -2 * weight
        lead = voter.lead + change
        if weights is None:
            lead = min(max(lead, -_MOST_LEAD), _MOST_LEAD)
        voter.lead = lead
