"""What the logger "kvgraph" is told."""

import logging

import pytest

import kvgraph as kg
from kvgraph.engine.delivery.plan import Plan, Route
from kvgraph.engine.delivery.planner import asking_for


@pytest.fixture
def told(caplog):
    caplog.set_level(logging.INFO, "kvgraph")
    return lambda: [record.getMessage() for record in caplog.records if record.name == "kvgraph"]


@kg.program(value="int64", message="int64", combiner="sum")
def relay(v, messages):
    if len(messages) or v.superstep == v.index == 0:
        v.send_to_neighbors(1)
    v.vote_to_halt()


@kg.program(value="int64", message="int64", compile=False)
def flicker(v, messages):
    if v.superstep % 2 or v.index == 0:
        v.send_to_neighbors(1)
    if v.superstep == 40:
        v.vote_to_halt()


def path(length, **options):
    return kg.Graph.from_edges(range(length), range(1, length + 1), **options)


def test_nothing_is_logged_above_info(caplog, told):
    assert kg.pagerank(path(3), message_memory=0).stats["spilled_bytes"]
    assert {record.levelname for record in caplog.records} == {"INFO"} and told()[-1].endswith("in all")


def test_a_route_is_told_when_it_changes(told):
    kg.run(path(2000), relay)
    begin, along, small, end = (line for line in told() if line.startswith("relay: "))
    assert begin == "relay: compiled, on 2,001 vertices"
    assert along == "relay: from superstep 1, with broadcasts along edges"
    assert small.endswith("in the small-frontier loop")
    assert end.startswith("relay: 2,001 supersteps") and end.endswith("2,000 messages, spilled nothing")


def test_a_route_that_keeps_changing_is_only_counted(told):
    with pytest.warns(kg.ConvergenceWarning):
        kg.run(path(20), flicker, max_supersteps=41)
    lines = [line for line in told() if line.startswith("flicker: ")]
    assert len(lines) == 10 and "interpreted" in lines[0]
    assert "(1 without broadcasts, 20 with broadcasts along edges, 20 with routed broadcasts)" in lines[-1]


@pytest.mark.parametrize(("route", "kind"), [(Route.COPYING_WAVES, "copies"), (Route.FOLDING_WAVES, "folds")])
def test_waves_are_told_apart(told, route, kind):
    with asking_for(Plan(route, width=2, stripe=1)):
        kg.pagerank(path(3), iterations=2)
    assert f"pagerank: from superstep 1, with broadcasts in waves of {kind}" in told()


def test_the_budget_is_told_again_only_if_a_call_changes_it(told):
    kg.pagerank(graph := path(3, memory="80MB"))
    kg.pagerank(graph, memory="90MB")
    assert [line[:14] for line in told() if line.startswith("budget")] == ["budget of 80MB", "budget of 90MB"]
