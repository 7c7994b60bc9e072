"""Times in the functions of many rows, against pandas and `where=`."""

import datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import kvgraph as kg

ZONE = "America/New_York"
#: The last two lie either side of the night in which the clocks go forward.
WRITTEN = ["2024-01-31 21:00", "2024-02-01 09:00", None, "2024-03-09 12:00", "2024-03-10 12:00"]
TIMES = pd.Series(pd.to_datetime(WRITTEN)).dt.tz_localize(ZONE)
FRAME = pd.DataFrame({"source": range(5), "target": [1, 2, 3, 4, 0], "ts": TIMES})


@pytest.fixture(scope="module")
def graph():
    """Each vertex has the time of its out-edge."""
    return kg.join(kg.read(FRAME, edge_attributes=["ts"]), FRAME[["source", "ts"]], "seen", on="source")


def sources(graph):
    return graph.edges().read_all()["source"].to_pylist()


@pytest.mark.parametrize(
    "moment",
    [
        np.datetime64("2024-02-01"),
        "2024-02-01",
        datetime.date(2024, 2, 1),
        datetime.datetime(2024, 2, 1),
        pd.Timestamp("2024-02-01"),
        pd.Timestamp("2024-02-01", tz=ZONE),
        datetime.datetime(2024, 2, 1, 5, tzinfo=datetime.UTC),
    ],
    ids=repr,
)
def test_a_time_means_what_it_does_in_where(graph, moment):
    expected = FRAME.source[FRAME.ts >= "2024-02-01"].tolist()
    assert sources(kg.read(FRAME, where=("ts", ">=", moment))) == expected == [1, 3, 4]
    assert sources(kg.subgraph(graph, edges=lambda e: e.ts >= moment)) == expected
    assert sources(kg.subgraph(graph, edges=lambda e: e.source_seen >= moment)) == expected
    assert kg.subgraph(graph, vertices=lambda v: v.seen >= moment).ids.tolist() == expected


def test_days_are_local_and_durations_are_real(graph):
    changes = {
        "day": lambda e: e.ts.astype("M8[D]"),
        "hours": lambda e: (e.target_seen - e.ts) / np.timedelta64(1, "h"),
        "late": lambda e: e.ts + pd.Timedelta(hours=2) >= np.datetime64("2024-02"),
    }
    edges = kg.map_edges(graph, changes).edges().read_all()
    assert edges["day"].to_pylist()[:3] == [datetime.date(2024, 1, 31), datetime.date(2024, 2, 1), None]
    assert edges["hours"].to_pylist()[::3] == [12, 23]
    assert edges["late"].to_pylist() == [False, True, False, True, True]


def test_a_new_column_keeps_the_zone(graph):
    hour, start = np.timedelta64(1, "h"), np.datetime64("2024-01-01")
    changes = {
        "named": "source_seen",
        "copied": lambda e: e.ts,
        "later": lambda e: e.ts + hour,
        "filled": lambda e: np.where(np.isnat(e.ts), start, e.ts),
    }
    edges = kg.map_edges(graph, changes).edges().read_all().to_pandas()
    vertices = kg.map_vertices(graph, {"copied": lambda v: v.seen, "later": lambda v: v.seen + hour})
    for frame in (edges, vertices.vertices().read_all().to_pandas()):
        assert frame.copied.equals(TIMES) and frame.later.equals(TIMES + hour)
    assert edges.named.equals(TIMES)
    assert edges.filled.equals(TIMES.fillna(pd.Timestamp("2024-01-01", tz=ZONE)))


def test_a_copied_time_of_day_stays_one():
    graph = kg.Graph.from_edges([1], [2], attributes={"at": pa.array([datetime.time(9, 30)])})
    graph = kg.join(graph, {1: datetime.time(9, 30)}, "opens")
    copied = kg.map_edges(graph, {"own": lambda e: e.at, "end": "source_opens"}).edges().read_all()
    assert copied["own"].to_pylist() == copied["end"].to_pylist() == [datetime.time(9, 30)]


@pytest.mark.parametrize(
    ("condition", "words"),
    [
        (lambda e: e.ts > 1_700_000_000, "a time cannot be compared with a number"),
        (lambda e: e.ts == 2024, "a time cannot be compared with a number"),
        (lambda e: e.target_seen - e.ts < 3600, "a number has no unit"),
    ],
)
def test_a_time_is_no_number(graph, condition, words):
    with pytest.raises(kg.ProgramError, match=f"TypeError: {words}"):
        kg.subgraph(graph, edges=condition)


def test_a_function_of_one_edge_compares_no_time_with_a_number(graph):
    def recent(e):
        if e.ts > 1_700_000_000:
            e.send_to_target(1)

    with pytest.raises(kg.CompileError, match="a time cannot be compared with an integer"):
        kg.aggregate_messages(graph, recent)
