"""The plan for some sizes. Each case changes one graph, program and budget, and is worked out by hand."""

from dataclasses import replace

import pytest

from kvgraph.engine.delivery.kinds import KINDS, PLAIN
from kvgraph.engine.delivery.plan import (
    FrontierLimits,
    Plan,
    ProgramSizes,
    Route,
    Sizes,
    Streak,
    WorkerSizes,
    choose_plan,
    needs_tables,
    streak_after_frontier,
    streak_after_superstep,
)

MIB = 1 << 20
EDGES = 64 * MIB
BACKWARD = KINDS[3]

SUMS = ProgramSizes(message_bytes=8, varying=False, fold_bytes=8, suits_frontier=True)
UNCOMBINED = SUMS._replace(fold_bytes=None)
LISTS = UNCOMBINED._replace(varying=True)
INTERPRETED = SUMS._replace(suits_frontier=False)
#: A message for each vertex of a partition takes 1 GiB.
VECTORS = SUMS._replace(message_bytes=32768, fold_bytes=32768)

#: With a broadcast on every edge, the copies take 256 MiB, and a broadcast for each vertex 32 MiB.
#: A partition takes 2.5 MiB in a wave of copies, and 1.28 MiB in a wave of folds.
ROOMY = WorkerSizes(
    threads=2,
    pool=1024 * MIB,
    spare=512 * MIB,
    fold_room=8 * MIB,
    wave_room=24 * MIB,
    spills=True,
    buffers_messages=True,
    partitions=128,
    slots=32 * MIB,
    most_slots=MIB // 4,
)
CROWDED = ROOMY._replace(pool=256 * MIB, spare=128 * MIB)
CRAMPED = ROOMY._replace(pool=48 * MIB, spare=24 * MIB, wave_room=6 * MIB)
STARVED = ROOMY._replace(pool=8 * MIB, spare=4 * MIB, wave_room=MIB)

#: Every vertex of 4M has broadcast.
DENSE = Sizes(
    vertices=4 * MIB,
    edges=EDGES,
    partitions=128,
    partition_size=32768,
    block_edges=131072,
    program=SUMS,
    awake=0,
    direct=0,
    broadcasts={PLAIN: EDGES},
    repeated=False,
    workers=[ROOMY],
)


def dense(*workers, **changes):
    return replace(DENSE, workers=list(workers) or [ROOMY], **changes)


def sparse(*workers, work=100, **changes):
    """Broadcasts along a few edges."""
    return dense(*workers, broadcasts={PLAIN: work}, **changes)


def small_graph(work, streak):
    return sparse(work=work, vertices=10_000, edges=100_000, partitions=3, streak=streak)


ROUTES = {
    "only direct sends": (dense(broadcasts={}, direct=EDGES), Route.NO_BROADCASTS),
    "every edge": (dense(), Route.TABLES),
    "a quarter of the edges": (dense(broadcasts={PLAIN: EDGES // 4}), Route.TABLES),
    "one edge less": (dense(broadcasts={PLAIN: EDGES // 4 - 1}), Route.EDGES),
    "a quarter in two kinds": (dense(broadcasts={PLAIN: EDGES // 8, BACKWARD: EDGES // 8}), Route.EDGES),
    "a quarter in each kind": (dense(broadcasts={PLAIN: EDGES // 4, BACKWARD: EDGES // 4}), Route.TABLES),
    "a vertex broadcasts twice": (dense(repeated=True), Route.EDGES),
    "lists": (dense(program=LISTS), Route.EDGES),
    "messages too wide to spread out": (dense(program=VECTORS), Route.EDGES),
    "too wide for another worker": (dense(ROOMY, ROOMY._replace(fold_room=1, pool=1)), Route.EDGES),
    "copies fill half of the pool": (dense(ROOMY._replace(pool=512 * MIB)), Route.TABLES),
    "copies fill more": (dense(ROOMY._replace(pool=511 * MIB)), Route.COPYING_WAVES),
    "half as many copies, with numbers": (
        dense(CROWDED, broadcasts={PLAIN: EDGES // 2}),
        Route.COPYING_WAVES,
    ),
    "a quarter as many": (dense(CROWDED, broadcasts={PLAIN: EDGES // 4}), Route.TABLES),
    "no disk to spill to": (dense(CROWDED._replace(spills=False)), Route.TABLES),
    "no more slots than vertices": (dense(CRAMPED._replace(slots=4 * MIB)), Route.TABLES),
    "copies need no combiner": (dense(CROWDED, program=UNCOMBINED), Route.COPYING_WAVES),
    "broadcasts do not fit": (dense(CRAMPED), Route.FOLDING_WAVES),
    "folds need a combiner": (dense(CRAMPED, program=UNCOMBINED), Route.TABLES),
    "rereading costs more than spilling": (dense(STARVED), Route.TABLES),
    "another worker is crowded": (dense(ROOMY, CROWDED), Route.COPYING_WAVES),
    "each worker has its own waves": (dense(ROOMY, CRAMPED, rank=1), Route.FOLDING_WAVES),
    "another worker cannot make waves": (dense(CROWDED, STARVED), Route.TABLES),
    "small, on many partitions": (sparse(), Route.SMALL_FRONTIER),
    "half the capacity": (sparse(work=32768), Route.SMALL_FRONTIER),
    "one message more": (sparse(work=32768, direct=1), Route.EDGES),
    "one awake vertex more": (sparse(work=32768, awake=1), Route.EDGES),
    "small, but interpreted": (sparse(program=INTERPRETED), Route.EDGES),
    "small, but on a cluster": (sparse(ROOMY, ROOMY), Route.EDGES),
    "small, but all must spill": (sparse(ROOMY._replace(buffers_messages=False)), Route.EDGES),
    "small, but wide": (sparse(program=VECTORS), Route.EDGES),
    "small, but the loop gave up": (sparse(may_enter=False), Route.EDGES),
    "the fourth small superstep": (small_graph(100, Streak(3)), Route.EDGES),
    "the fifth": (small_graph(100, Streak(4)), Route.SMALL_FRONTIER),
    "the ninth after a failure": (small_graph(100, Streak(8, backoff=2)), Route.EDGES),
    "the tenth after a failure": (small_graph(100, Streak(9, backoff=2)), Route.SMALL_FRONTIER),
    "the 256th that only the graph makes small": (small_graph(625, Streak(255)), Route.EDGES),
    "the 257th": (small_graph(625, Streak(256)), Route.SMALL_FRONTIER),
    "asked along edges": (dense(asked=Plan(Route.EDGES)), Route.EDGES),
    "asked through tables": (sparse(asked=Plan(Route.TABLES)), Route.TABLES),
    "asked for no waves": (dense(CROWDED, asked=Plan(Route.TABLES)), Route.TABLES),
    "asked for tables, with lists": (dense(program=LISTS, asked=Plan(Route.TABLES)), Route.EDGES),
    "asked for folds, without a combiner": (
        dense(program=UNCOMBINED, asked=Plan(Route.FOLDING_WAVES, width=2, stripe=1)),
        Route.TABLES,
    ),
    "asked for the loop, past its capacity": (dense(asked=Plan(Route.SMALL_FRONTIER)), Route.EDGES),
}


@pytest.mark.parametrize(("sizes", "route"), ROUTES.values(), ids=ROUTES)
def test_the_route(sizes, route):
    assert choose_plan(sizes).route is route
    assert needs_tables(sizes) == (route in (Route.TABLES, Route.COPYING_WAVES, Route.FOLDING_WAVES))


WIDTHS = {
    "copies that fit a workspace": (dense(CROWDED), 9),
    "no wider than helps the cache": (dense(CROWDED._replace(wave_room=100 * MIB)), 16),
    "a wave for each thread": (dense(CROWDED._replace(threads=32)), 4),
    "the pool makes way for one": (dense(CROWDED._replace(wave_room=MIB)), 1),
    "folds in 15 MiB": (dense(CRAMPED), 11),
    "weights take 2 MiB more for each": (dense(CRAMPED, broadcasts={KINDS[1]: EDGES}), 4),
}


@pytest.mark.parametrize(("sizes", "width"), WIDTHS.values(), ids=WIDTHS)
def test_the_width_of_waves(sizes, width):
    assert choose_plan(sizes).width == width


def test_what_a_wave_holds():
    assert choose_plan(dense(CROWDED)).wave_bytes == 9 * 2.5 * MIB
    folding = choose_plan(dense(CRAMPED))
    assert folding.stripe == 8  # a third of the room for a wave
    assert folding.wave_bytes == 11 * (MIB + 9 * 32768) + 2 * 2 * MIB


FOLDING = {
    "room in the workspace": (dense(ROOMY._replace(fold_room=MIB // 4, spills=False)), True),
    "a byte less": (dense(ROOMY._replace(fold_room=MIB // 4 - 1, spills=False)), False),
    "the pool makes way": (dense(ROOMY._replace(fold_room=1)), True),
    "lists": (dense(program=LISTS), False),
    "asked to sort": (dense(asked=Plan(Route.TABLES, may_fold=False)), False),
}


@pytest.mark.parametrize(("sizes", "may_fold"), FOLDING.values(), ids=FOLDING)
def test_whether_inboxes_fold(sizes, may_fold):
    assert choose_plan(sizes).may_fold is may_fold


@pytest.mark.parametrize(
    ("sizes", "capacity"),
    [
        (sparse(), 65536),
        (small_graph(100, Streak(4)), 3 * 4096),
        (sparse(program=SUMS._replace(message_bytes=1024)), 1024),
        (sparse(asked=Plan(Route.SMALL_FRONTIER, frontier=FrontierLimits(capacity=25))), 25),
    ],
)
def test_the_capacity_of_the_small_frontier_loop(sizes, capacity):
    assert choose_plan(sizes).frontier == FrontierLimits(capacity)


def test_a_large_superstep_ends_a_streak():
    assert streak_after_superstep(sparse(streak=Streak(2, 4))) == Streak(3, 4)
    assert streak_after_superstep(dense(streak=Streak(2, 4))) == Streak(0, 4)


@pytest.mark.parametrize(
    ("supersteps", "was_stopped", "streak"),
    [(4, False, Streak(10, 1)), (3, False, Streak(0, 4)), (3, True, Streak(10, 2))],
)
def test_a_short_stay_doubles_the_wait(supersteps, was_stopped, streak):
    assert streak_after_frontier(Streak(10, 2), supersteps, was_stopped) == streak
