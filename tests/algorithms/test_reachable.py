"""Earliest arrivals, against a plain model."""

import datetime as dt
import math
import zoneinfo
from random import Random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.operators.helpers import SETTINGS
from tests.sweeps import examples

OSLO = zoneinfo.ZoneInfo("Europe/Oslo")
HOURS = [dt.datetime(2024, 3, 30, 22) + dt.timedelta(hours=hours) for hours in range(5)]
#: Each type, with a few times, so that many edges have equal ones.
TIMES = {
    pa.timestamp("s"): HOURS,
    pa.timestamp("ns", "Europe/Oslo"): [hour.replace(tzinfo=dt.UTC) for hour in HOURS],
    pa.date32(): [dt.date(1969, 12, 30) + dt.timedelta(days) for days in range(5)],
    pa.int8(): [-128, -1, 0, 127],
    pa.int64(): [-(2**63), -1, 2**63 - 2, 2**63 - 1],
    pa.uint64(): [0, 2**63 - 1, 2**63, 2**64 - 1],
    pa.float32(): [-2.5, -1.0, 0.0, 0.25],
    pa.float64(): [-math.inf, -1e-300, -0.0, 0.0, 0.1, math.inf],
}


def earliest_arrivals(edges, sources, start):
    """Go through all the edges until none gives an earlier arrival."""
    arrivals = dict.fromkeys(sources, start)
    while True:
        before = dict(arrivals)
        for source, target, time in edges:
            if time is not None and source in arrivals and arrivals[source] <= time:
                arrivals[target] = min(arrivals.get(target, time), time)
        if arrivals == before:
            return arrivals


def check_a_random_case(random, kind, small_partitions, **options):
    """Search a multigraph with loops. Integers have no nulls, which would make them floats."""
    times = TIMES[kind]
    ids = random.choice([range(14), [f"é{number}" for number in range(14)]])
    choices = times if pa.types.is_integer(kind) else [*times, None]
    edges = [(ids[0], ids[1], random.choice(times))]
    edges += [(*random.choices(ids, k=2), random.choice(choices)) for _ in range(random.randrange(45))]
    directed = random.random() < 0.6
    ends, others, column = zip(*edges, strict=True)
    table = pa.table({"source": ends, "target": others, "at": pa.array(column, kind)})
    with small_partitions():
        graph = kg.read(table, edge_attributes="at", directed=directed, vertices=list(ids))
    sources = random.choices(ids, k=random.randint(1, 2))
    after = random.choice([None, random.choice(times)])
    start = min(time for time in column if time is not None) if after is None else after
    if not directed:
        edges += [(target, source, time) for source, target, time in edges]
    result = kg.reachable(graph, sources, time="at", after=after, **options)
    expected = earliest_arrivals(edges, sources, start)
    values = pa.array([expected.get(vertex) for vertex in sorted(ids)], kind)
    assert result.to_arrow()["value"].combine_chunks().equals(values)
    assert result.stats["messages"] <= len(edges)


@settings(max_examples=examples(150))
@given(st.randoms(use_true_random=True), st.sampled_from(list(TIMES)))
def test_it_equals_the_model(small_partitions, random, kind):
    check_a_random_case(random, kind, small_partitions)


@pytest.mark.parametrize("options", SETTINGS[1:], ids=str)
def test_on_every_backend(small_partitions, options):
    for seed, kind in enumerate(list(TIMES)[1:3]):
        check_a_random_case(Random(seed), kind, small_partitions, **options)


@pytest.mark.parametrize(
    ("column", "after", "start", "is_taken"),
    [
        (pa.array([3]), 2.5, 3, True),
        (pa.array([3]), "3.5", 4, False),
        (pa.array([3], pa.uint8()), -math.inf, 0, True),
        (pa.array([0.9], pa.float32()), 0.9, float(np.float32(0.9)), True),
        (pa.array([dt.date(2024, 3, 30)]), "2024-03-30 00:01", dt.date(2024, 3, 31), False),
        (pa.array(HOURS[:1], pa.timestamp("s")), "2024-03-30 21:59:59.5", HOURS[0], True),
        (pa.array(HOURS[:1]), np.datetime64("2024-03-30"), dt.datetime(2024, 3, 30), True),
        (
            pa.array(HOURS[:1], pa.timestamp("us", "Europe/Oslo")),
            "2024-03-30 23:00",
            dt.datetime(2024, 3, 30, 23, tzinfo=OSLO),
            True,
        ),
    ],
)
def test_after_is_read_as_where_reads_it(column, after, start, is_taken):
    graph = kg.read(pa.table({"source": [1], "target": [2], "time": column}), edge_attributes="time")
    found = kg.reachable(graph, 1, after=after).to_dict()
    assert found == {1: start, 2: column[0].as_py() if is_taken else None}
    assert kg.subgraph(graph, where=("time", ">=", after)).num_edges == is_taken


def test_a_hub_that_is_reached_ever_sooner_waits():
    """Each vertex of a chain of equal times reaches the hub sooner, and so opens one more spoke."""
    length, hub = 200, 1000
    edges = [(n, n + 1, 0) for n in range(length)]
    edges += [(n, hub, length - n) for n in range(length)]
    edges += [(hub, hub + 1 + n, n) for n in range(length)]
    sources, targets, times = zip(*edges, strict=True)
    result = kg.reachable(kg.Graph.from_edges(sources, targets, attributes={"time": times}), 0)
    assert result.to_dict() == {hub + 1: None} | earliest_arrivals(edges, [0], 0)
    assert max(step["messages"] for step in result.stats["steps"]) > length / 2  # the spokes, at one look


def test_a_source_is_told_from_the_unreached_without_any_time():
    graph = kg.Graph.from_edges([1], [2], attributes={"time": np.array(["NaT"], "M8[D]")})
    assert kg.reachable(graph, 1).to_dict() == {1: dt.date(1970, 1, 1), 2: None}


def test_refusals():
    columns = {"n": np.array([1], np.int8), "text": ["01/02/2022"], "span": np.array([1], "m8[s]")}
    graph = kg.Graph.from_edges([1], [2], attributes=columns | {"day": np.array(["2022-01-01"], "M8[D]")})
    for arguments, message in (
        ({}, "edge_attributes="),
        ({"time": "text"}, "time_format="),
        ({"time": "span"}, "'span' is duration"),
        ({"time": "n", "after": 128}, "after=128 .* past every int8"),
        ({"time": "n", "after": "2022-01-01"}, "after='2022-01-01' does not suit 'n'"),
        ({"time": "day", "after": "01/02/2022"}, "no date such as"),
        ({"time": "day", "after": 5}, "no date such as"),
    ):
        with pytest.raises(kg.InputError, match=message):
            kg.reachable(graph, 1, **arguments)
    with pytest.raises(kg.UnknownIdError):
        kg.reachable(graph, [1, 9], time="n")
    with pytest.warns(kg.KvgraphWarning):
        assert kg.reachable(graph, [2, 9], time="n", skip_unknown=True).to_dict() == {1: None, 2: 1}


def test_the_top_rows_go_by_time():
    graph = kg.Graph.from_edges([4, 4, 1], [2, 3, 4], attributes={"time": np.array([9, 7, 8], "M8[D]")})
    result = kg.reachable(graph, 4, after="1970-01-01")
    assert result.top(ascending=True)["id"].to_pylist() == [4, 3, 2, 1]
    assert result.top(1)["id"].to_pylist() == [2]
