"""Times and durations in programs and in aggregate_messages. Expected values come from Python's datetime."""

import datetime as dt
import math
from datetime import timedelta
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from kvgraph.engine.delivery.plan import Plan, Route
from kvgraph.engine.delivery.planner import asking_for
from tests.engine.routes import TIGHT_LIMITS
from tests.engine.timed import (
    NEW_YORK,
    START,
    earliest,
    earliest_by_partition,
    earliest_model,
    fan_in,
    fan_in_model,
    in_utc,
    payments,
)

long = pytest.mark.long
both_modes = pytest.mark.parametrize("compiled", [pytest.param(True, marks=long), False])
ZONED = pa.timestamp("us", "America/New_York")
#: The clocks go forward in the night between these two, so 23 hours pass.
SATURDAY = dt.datetime(2024, 3, 9, 12, tzinfo=NEW_YORK)
SUNDAY = dt.datetime(2024, 3, 10, 12, tzinfo=NEW_YORK)
HOUR = timedelta(hours=1)


def read(table):
    return kg.read(table, edge_attributes=["paid"])


@pytest.fixture(scope="module")
def paid(small_partitions):
    with small_partitions():
        return read(payments())


def with_columns(**columns):
    """Return the graph 1>3, 2>3 with these vertex attributes."""
    return kg.join(kg.Graph.from_edges([1, 2], [3, 3]), pa.table({"id": [1, 2, 3], **columns}), on="id")


@pytest.fixture(scope="module")
def people():
    return with_columns(
        opened=pa.array([SATURDAY, None, SUNDAY], pa.timestamp("s", "America/New_York")),
        closed=pa.array([SUNDAY, SUNDAY, None], pa.timestamp("ms", "America/New_York")),
        day=pa.array([dt.date(2024, 3, 9), None, dt.date(2024, 3, 10)]),
        local=pa.array([dt.datetime(2024, 3, 9, 13), None, None], pa.timestamp("us")),
        grace=pa.array([HOUR, HOUR, None], pa.duration("s")),
    )


def values(graph, function, compiled, value, **options):
    program = kg.program(value=value, compile=compiled)(function)
    return list(kg.run(graph, program, **options).to_dict().values())


@pytest.mark.parametrize(
    ("program", "compiled"), [(earliest, True), (earliest, False), (earliest_by_partition, None)]
)
def test_earliest_arrival(paid, program, compiled):
    result = kg.run(paid, program, params={"start": START}, compile=compiled)
    expected = earliest_model(payments())
    assert 5 < len(expected) < paid.num_vertices
    assert in_utc(result) == expected
    assert result.to_arrow()["value"].type == ZONED


@pytest.mark.parametrize(
    "start",
    [
        "2024-03-08 12:00",
        "2024-03-08T17:00Z",
        np.datetime64("2024-03-08T12"),
        pd.Timestamp("2024-03-08 12:00"),
        pd.Timestamp("2024-03-09 02:00", tz="Asia/Tokyo"),
        dt.datetime(2024, 3, 8, 17, tzinfo=dt.UTC),
    ],
)
def test_every_spelling_of_a_parameter(paid, start):
    assert in_utc(kg.run(paid, earliest, params={"start": start})) == earliest_model(payments())


def test_nulls_and_the_zone_reach_every_output(paid, tmp_path):
    result = kg.run(paid, earliest, params={"start": START})
    nulls = paid.num_vertices - len(earliest_model(payments()))
    assert np.isnat(result.values).sum() == nulls
    frame = result.to_pandas()
    assert (frame["value"].isna().sum(), str(frame["value"].dt.tz)) == (nulls, "America/New_York")
    result.write(tmp_path / "times.parquet")
    assert pq.read_table(tmp_path / "times.parquet")["value"].equals(result.to_arrow()["value"])
    result.write(tmp_path / "times.csv")
    written = pd.to_datetime(pd.read_csv(tmp_path / "times.csv")["value"], utc=True, format="ISO8601")
    assert written.isna().sum() == nulls
    assert written.dropna().tolist() == frame["value"].dropna().tolist()


@pytest.mark.long
def test_fan_in_over_a_window(paid):
    last, counts = fan_in(paid)
    expected_last, expected_counts = fan_in_model(payments())
    assert in_utc(last) == expected_last
    assert last.to_arrow()["value"].type == ZONED
    assert {vertex: count for vertex, count in counts.to_dict().items() if count} == expected_counts


@long
@pytest.mark.parametrize("unit", ["s", "us", "ns"])
@pytest.mark.parametrize("limits", [None, "pages", "blocks"])
def test_the_small_frontier_loop_reads_any_unit(small_partitions, unit, limits):
    table = payments(unit=unit)
    with small_partitions():
        graph = read(table)
    plan = Plan(Route.SMALL_FRONTIER, frontier=TIGHT_LIMITS[limits]) if limits else Plan(Route.SMALL_FRONTIER)
    with asking_for(plan):
        assert in_utc(kg.run(graph, earliest, params={"start": START})) == earliest_model(table)


@long
@pytest.mark.parametrize("store", ["memory", "file", "lmdb", "rocksdb"])
def test_every_backend_with_spilling(paid, store):
    options = {"store": store} if store == "memory" else {"store": store, "message_memory": 0}
    result = kg.run(paid, earliest, params={"start": START}, **options)
    assert in_utc(result) == earliest_model(payments())
    assert in_utc(fan_in(paid, **options)[0]) == fan_in_model(payments())[0]


@long
@pytest.mark.parametrize("program", [earliest, earliest_by_partition])
def test_a_checkpoint_resumes(paid, program, tmp_path):
    options = {"params": {"start": pd.Timestamp(START)}, "checkpoint": tmp_path}
    with pytest.warns(kg.ConvergenceWarning):
        kg.run(paid, program, max_supersteps=2, **options)
    with pytest.raises(kg.KvgraphError, match="parameters"):
        kg.run(paid, program, params={"start": pd.Timestamp(START + HOUR)}, checkpoint=tmp_path)
    assert in_utc(kg.run(paid, program, **options)) == earliest_model(payments())


def arithmetic(v, messages):
    span = v.attribute("closed") - v.attribute("opened")
    v.value.span = span
    v.value.hours = span / timedelta(hours=1)
    v.value.due = v.attribute("opened") + 2 * v.attribute("grace") - HOUR / 2
    v.value.into_day = v.attribute("opened") - v.attribute("day")
    v.value.ahead = (v.attribute("local") - v.attribute("opened")).total_seconds()
    v.value.later = max(v.attribute("opened"), dt.datetime(2024, 3, 10))
    v.value.known = np.fmin(v.attribute("opened"), v.attribute("closed"))
    v.value.scaled = abs(-span) * 0.5 + span % np.timedelta64(5, "h") + span // 23
    v.value.tests = (
        1 * (v.attribute("opened") == "2024-03-09 12:00")
        + 2 * (v.attribute("opened") < pd.Timestamp("2024-03-09 17:01", tz="UTC"))
        + 4 * (np.datetime64("2024-03-10") <= v.attribute("opened"))
        + 8 * np.isnat(span)
    )
    v.vote_to_halt()


@both_modes
def test_arithmetic_across_units_zones_and_nulls(people, compiled):
    value = [
        ("span", "duration"),
        ("hours", "float64"),
        ("due", "time"),
        ("into_day", "m8"),
        ("ahead", "float64"),
        ("later", "datetime64"),
        ("known", "time"),
        ("scaled", "duration"),
        ("tests", "int64"),
    ]
    first, second, third = values(people, arithmetic, compiled, value)
    assert first == {
        "span": 23 * HOUR,
        "hours": 23.0,
        "due": SATURDAY + 1.5 * HOUR,
        "into_day": 12 * HOUR,
        "ahead": 3600.0,
        "later": dt.datetime(2024, 3, 10, tzinfo=NEW_YORK),
        "known": SATURDAY,
        "scaled": 15.5 * HOUR,
        "tests": 3,
    }
    assert math.isnan(second.pop("hours")) and math.isnan(second.pop("ahead"))
    assert second == dict.fromkeys(second) | {"known": SUNDAY, "tests": 8}
    assert (third["into_day"], third["due"], third["later"], third["tests"]) == (11 * HOUR, None, SUNDAY, 12)


def of_arrays(v, messages, window):
    paid = v.in_edge_attribute("paid")
    known = np.sort(paid[~np.isnat(paid)])
    if len(known):
        last = np.nanmax(paid)
        v.value = (
            last,
            min(known),
            ((last - paid) < window).sum(),
            np.diff(known).sum(),
            sum(last - known, timedelta(0)),
            np.searchsorted(known, np.datetime64("2024-03-10T12:00")),
            np.where(known > START, known, START).min(),
            sorted(known)[-1],
        )
    v.vote_to_halt()


@both_modes
def test_arrays_of_times(paid, compiled):
    names = ["last", "first", "recent", "span", "waits", "before", "floor", "top"]
    kinds = ["time", "time", "int64", "duration", "duration", "int64", "time", "time"]
    program = kg.program(value=list(zip(names, kinds, strict=True)), compile=compiled)(of_arrays)
    found = kg.run(paid, program, params={"window": pd.Timedelta("24h")}).to_dict()
    table = payments().to_pylist()
    for vertex, row in found.items():
        times = [
            each["paid"].astimezone(dt.UTC) for each in table if each["target"] == vertex and each["paid"]
        ]
        if not times:
            assert row["last"] is None
            continue
        last = max(times)
        assert list(row.values()) == [
            last,
            min(times),
            sum(last - time < 24 * HOUR for time in times),
            last - min(times),
            sum((last - time for time in times), timedelta(0)),
            sum(time < SUNDAY for time in times),
            max(min(times), START.replace(tzinfo=NEW_YORK)),
            last,
        ]


MIDNIGHTS = [dt.datetime(2024, 3, 9), dt.datetime(2024, 3, 10)]


def among_nulls(v, messages):
    paid = v.edge_attribute("paid")
    last_before = None
    for time in paid[paid.argsort()]:
        if time < MIDNIGHTS[1]:
            last_before = time
    v.value.last_before = last_before
    v.value.distinct = len(np.unique(paid))
    v.vote_to_halt()


@both_modes
def test_nulls_sort_last_and_none_is_stored_as_one(paid, compiled):
    found = values(paid, among_nulls, compiled, [("last_before", "time"), ("distinct", "int64")])
    table = payments().to_pylist()
    for vertex, row in zip(paid.ids, found, strict=True):
        times = {each["paid"] for each in table if each["source"] == vertex}
        before = [time for time in times if time and time < MIDNIGHTS[1].replace(tzinfo=NEW_YORK)]
        assert row == {"last_before": max(before, default=None), "distinct": len(times)}


def later_of(first, second):
    return first if first > second or np.isnat(second) else second


def relay(v, messages):
    if v.superstep == 0:
        v.send_to_neighbors(v.attribute("opened"))
        v.aggregate("first", v.attribute("opened"))
        v.aggregate("last", v.attribute("opened"))
    else:
        v.value = messages[0]
        v.emit(
            (
                v.index,
                v.aggregated("last"),
                v.aggregated("last") - v.aggregated("first"),
                v.aggregated("none"),
            )
        )
    v.vote_to_halt()


@both_modes
@pytest.mark.parametrize("combiner", ["min", "max", later_of])
def test_combiners_aggregators_and_rows(people, compiled, combiner):
    seen = []
    program = kg.program(
        value="time",
        message="time",
        combiner=combiner,
        aggregators={
            "first": kg.Aggregator("min", "time", persistent=True),
            "last": kg.Aggregator(later_of, "time", persistent=True, initial="2024-01-01"),
            "none": kg.Aggregator("max", "duration"),
        },
        emits=[("at", "vertex"), ("last", "time"), ("span", "duration"), ("none", "duration")],
        master=lambda m: seen.append(m.aggregated("first") == "2024-03-09 12:00"),
        compile=compiled,
    )(relay)
    result = kg.run(people, program)
    assert result.to_dict() == {1: None, 2: None, 3: SATURDAY}
    assert result.aggregated == {"first": SATURDAY, "last": SUNDAY, "none": None}
    assert result.emitted.to_arrow().to_pylist() == [
        {"at": 3, "last": SUNDAY, "span": 23 * HOUR, "none": None}
    ]
    assert seen == [True, True]


def send_pair(e):
    e.send_to_target((e.source_opened, e.source))


@long
@pytest.mark.parametrize("merge", ["min", "max"])
def test_a_record_with_a_null_time_loses(people, merge):
    message = [("at", "time"), ("who", "int64")]
    found = kg.aggregate_messages(people, send_pair, merge, message=message)
    assert found.to_dict() == {1: None, 2: None, 3: {"at": SATURDAY, "who": 1}}
    filled = kg.aggregate_messages(people, send_pair, merge, message=message, default=("2024-03-10 12:00", 0))
    assert filled.to_dict()[1] == {"at": SUNDAY, "who": 0}


def send_a(e):
    e.send_to_target(e.source_a)


@long
def test_a_sum_of_durations_skips_nulls_and_does_not_wrap():
    def total(*nanoseconds):
        graph = with_columns(a=pa.array([*nanoseconds, None], pa.duration("ns")))
        return (
            kg.aggregate_messages(graph, send_a, message="duration")
            .to_arrow()["value"]
            .cast("int64")
            .to_pylist()
        )

    assert total(5, -7) == [0, 0, -2]
    assert total(None, 7) == total(7, None) == [0, 0, 7]
    assert total(None, None) == [0, 0, None]
    for large in (2**62, -(2**62)):
        with pytest.raises(kg.KvgraphError, match="does not fit"):
            total(large, large)


def rest(v, messages):
    v.vote_to_halt()


def test_first_values(people):
    def first(value="time", **options):
        return values(people, rest, False, value, **options)

    assert first() == first("duration") == [None] * 3
    assert first(initial="opened") == [SATURDAY, None, SUNDAY]
    assert first(initial="opened", default="2024-03-10 12:00") == [SATURDAY, SUNDAY, SUNDAY]
    assert first(initial={2: SUNDAY}) == [None, SUNDAY, None]
    assert first(initial="2024-03-09") == [dt.datetime(2024, 3, 9)] * 3
    assert first("date", initial="day") == [dt.date(2024, 3, 9), None, dt.date(2024, 3, 10)]
    assert first("duration", initial="grace", default=np.timedelta64(2, "h")) == [HOUR, HOUR, 2 * HOUR]
    record = [("at", "time"), ("count", "int64")]
    by_field = first(record, initial={"at": "opened"}, default=(dt.datetime(2024, 3, 10, 12), 7))
    assert by_field[:2] == [{"at": SATURDAY, "count": 7}, {"at": SUNDAY, "count": 7}]
    earlier = kg.run(people, kg.program(value=record, compile=False)(rest), initial={"at": "opened"})
    assert [row["at"] for row in first(record, initial=earlier)] == [SATURDAY, None, SUNDAY]
    with pytest.raises(kg.InputError, match="expected a time"):
        first(initial=5)
    with pytest.raises(kg.InputError, match="in America/New_York or in UTC"):
        first(initial=earlier.to_numpy()["at"].data, default=SUNDAY)


def keep_first(v, messages):
    v.value = np.fmin(v.attribute("opened"), min(messages, default=v.value))
    v.vote_to_halt()


@pytest.mark.parametrize(
    "given",
    [
        {2: "2024-03-09 12:00"},
        {2: pd.Timestamp(SATURDAY)},
        pa.table({"id": [2], "message": [dt.datetime(2024, 3, 9, 12)]}),
        pa.table({"id": [2], "message": [dt.datetime(2024, 3, 9, 17, tzinfo=dt.UTC)]}),
    ],
)
def test_first_messages(people, given):
    program = kg.program(value="time", message="time", compile=False)(keep_first)
    assert kg.run(people, program, messages=given).to_dict()[2] == SATURDAY


def copy_a(v, messages):
    v.value = v.attribute("a")
    v.vote_to_halt()


def a_less_b(v, messages):
    v.value = v.attribute("a") - v.attribute("b")
    v.vote_to_halt()


def test_a_declared_unit_is_kept_or_refused():
    fine = with_columns(a=pa.array([1_000_000_000, 1_500_000_001, None], pa.timestamp("ns")))
    result = kg.run(fine, kg.program(value="time", compile=False)(copy_a))
    assert result.to_arrow()["value"].cast("int64").to_pylist() == [1_000_000_000, 1_500_000_001, None]
    for coarse in ("datetime64[ms]", "date"):
        with pytest.raises(kg.InputError, match="cannot be held in"):
            values(fine, copy_a, False, coarse)
    whole = with_columns(a=pa.array([1_000, 2_000, None], pa.timestamp("ms")))
    result = kg.run(whole, kg.program(value="M8[s]", compile=False)(copy_a))
    assert result.to_arrow()["value"].combine_chunks() == pa.array([1, 2, None], pa.timestamp("s"))


@both_modes
def test_overflow_is_an_error(compiled):
    old = pa.array([dt.datetime(1700, 1, 1)] * 3, pa.timestamp("ns"))
    for year, words in ((2200, "out of range"), (9999, "'a'.* cannot be held in nanoseconds")):
        graph = with_columns(a=pa.array([dt.date(year, 1, 1)] * 3), b=old)
        with pytest.raises(kg.KvgraphError, match=words):
            values(graph, a_less_b, compiled, "duration")
    graph = with_columns(a=pa.array([dt.date(9999, 1, 1)] * 3), b=old.cast(pa.timestamp("s")))
    assert values(graph, a_less_b, compiled, "duration")[0] == dt.date(9999, 1, 1) - dt.date(1700, 1, 1)


def a_before(v, messages, limit):
    v.value = v.attribute("a") < limit and v.attribute("b") < limit
    v.vote_to_halt()


def test_no_zone_is_guessed():
    sundays = pa.array([SUNDAY] * 3)
    two_zones = with_columns(a=sundays, b=sundays.cast(pa.timestamp("us", "Asia/Tokyo")))
    assert values(two_zones, a_less_b, False, "duration") == [timedelta(0)] * 3
    assert values(two_zones, a_before, False, "bool", params={"limit": SUNDAY + HOUR}) == [True] * 3
    with pytest.raises(kg.InputError, match=r"'limit'.* America/New_York or Asia/Tokyo"):
        values(two_zones, a_before, False, "bool", params={"limit": START})
    naive = pa.array([START] * 3)
    with pytest.raises(kg.InputError, match="cannot meet times without one"):
        values(with_columns(a=naive, b=naive), a_before, False, "bool", params={"limit": SUNDAY})
    twice = pa.array([dt.datetime(2024, 11, 3, 1, 30)] * 3)
    with pytest.raises(kg.KvgraphError, match=r"'b'.*ambiguous"):
        values(with_columns(a=sundays, b=twice), a_less_b, False, "duration")


MISTAKES = {
    "a time cannot be compared with an integer": lambda v, _: v.attribute("opened") > 5,
    "a duration cannot be compared with a float": lambda v, _: 0.5 < v.attribute("grace"),  # noqa: SIM300
    "a time cannot be compared with a duration": lambda v, _: v.attribute("opened") == HOUR,
    "a number has no unit": lambda v, _: v.attribute("day") + 1,
    "no add for a time and a time": lambda v, _: v.attribute("opened") + v.attribute("closed"),
    "so it is no number": lambda v, _: float(v.attribute("grace")),
    "is no number: divide": lambda v, _: v.edge_attribute("paid").view(np.int64),
    "no fixed length": lambda v, _: v.attribute("opened") + np.timedelta64(1, "M"),
    "does not fit the declared type|expected a time": lambda v, _: v.send(0, 5),
}


@both_modes
@pytest.mark.parametrize("words", MISTAKES)
def test_mistakes_are_named(people, compiled, words):
    graph = kg.map_edges(people, {"paid": lambda e: e.source_opened})
    with pytest.raises(kg.CompileError if compiled else kg.ProgramError, match=words):
        kg.run(graph, kg.program(message="time", compile=compiled)(MISTAKES[words]), max_supersteps=1)


@long
def test_compiled_code_refuses_what_numpy_would_round(people):
    hour = np.timedelta64(1, "h")

    def whole(v, messages):
        v.value = v.id * hour + hour / v.attribute("grace") * HOUR
        v.vote_to_halt()

    def fraction(v, messages):
        v.value = v.id / 2 * hour

    def halved(v, messages):
        hours = v.id * hour
        v.value = hours // 2

    assert values(people, whole, True, "duration") == [2 * HOUR, 3 * HOUR, None]
    for function in (fraction, halved):
        with pytest.raises(kg.CompileError, match="NumPy rounds"):
            values(people, function, True, "duration")


def days_on(v, messages, start):
    v.value = max(start + v.index * 24 * HOUR, v.attribute("opened") - 99 * HOUR)
    v.vote_to_halt()


@both_modes
def test_a_day_added_to_a_parameter_is_time_elapsed(people, compiled):
    assert values(people, days_on, compiled, "time", params={"start": START})[1:] == [SATURDAY, SUNDAY + HOUR]


def hours_after(time, count):
    return time + count * HOUR


def hours_into(count, time=START):
    return time + count * HOUR


def stepped(v, messages):
    time = START
    for _ in range(v.id):
        time += 24 * HOUR
    v.value = max(time, v.attribute("opened"))


@pytest.mark.parametrize(
    "function",
    [
        stepped,
        lambda v, _: START + v.index * 24 * HOUR < v.attribute("opened"),
        lambda v, _: hours_after(START, v.id) < v.attribute("opened"),
        lambda v, _: hours_into(v.id) < v.attribute("opened"),
        lambda v, _: max(START, v.attribute("opened")) + 24 * HOUR,
        lambda v, _: MIDNIGHTS[v.index % 2] - START < v.attribute("closed") - v.attribute("opened"),
        lambda v, _: SATURDAY + v.id * timedelta(days=1),
        lambda v, _: dt.date(2024, 3, 9) + v.id * HOUR,
    ],
)
def test_compiled_code_refuses_what_python_computes_by_the_clock(people, function):
    with pytest.raises(kg.CompileError, match="give the time as a parameter"):
        values(people, function, True, "time")


def beside_constants(v, messages):
    opened = v.attribute("opened")
    if opened and max(START, opened) > START + HOUR:
        v.value = hours_after(opened, (opened - START) // (24 * HOUR)) + (not v.attribute("grace")) * HOUR
    v.vote_to_halt()


@both_modes
def test_a_time_that_was_read_may_meet_constants_and_a_null_is_false(people, compiled):
    assert values(people, beside_constants, compiled, "time") == [SATURDAY + HOUR, None, SUNDAY + 2 * HOUR]


class Window(NamedTuple):
    start: dt.datetime
    length: timedelta


def within(v, messages, window):
    v.value = window.start <= v.attribute("opened") < window.start + window.length
    v.vote_to_halt()


@both_modes
def test_times_in_a_named_tuple(people, compiled):
    params = {"window": Window(dt.datetime(2024, 3, 9, 11, 30), HOUR)}
    assert values(people, within, compiled, "bool", params=params) == [True, False, False]


def gather_vectors(v, messages):
    if v.superstep == 0:
        v.send_to_neighbors((v.attribute("opened"), v.attribute("closed")))
        if v.id == 1:
            v.add_vertex(4, (START, None))
    elif len(messages):
        v.value = messages[0]
        v.value += HOUR
    v.vote_to_halt()


@both_modes
def test_vectors_of_times_in_a_changing_graph(people, compiled):
    program = kg.program(value=("time", 2), message=("time", 2), combiner="max", compile=compiled)
    assert kg.run(people, program(gather_vectors)).to_dict() == {
        1: [None, None],
        2: [None, None],
        3: [SATURDAY + HOUR, SUNDAY + HOUR],
        4: [START.replace(tzinfo=NEW_YORK), None],
    }


def send_wait(e):
    e.send_to_target(e.source_opened - e.target_day + e.source_wide[0] * HOUR)


@long
def test_an_edge_function_reads_times_beside_a_wide_attribute(people):
    wide = kg.map_vertices(people, {"wide": np.ones((3, 300))})
    found = kg.aggregate_messages(wide, send_wait, "min", message="duration", default=timedelta(0))
    assert found.to_dict() == {1: timedelta(0), 2: timedelta(0), 3: -11 * HOUR}


def as_object(v, messages):
    opened = v.attribute("opened")
    v.value = (opened, None if np.isnat(opened) else opened.hour)
    v.vote_to_halt()


def test_an_object_holds_a_time_as_pythons(people):
    assert values(people, as_object, False, object) == [(SATURDAY, 12), (None, None), (SUNDAY, 12)]


def test_a_plain_array_cannot_lose_the_zone(people):
    @kg.program(value="time", per_partition=True)
    def careless(part):
        part.values = np.asarray(part.attribute("opened"))

    @kg.program(value="duration", per_partition=True)
    def careful(part):
        part.values[:] = part.attribute("closed") - part.attribute("opened", fill=START) + 0.5 * HOUR
        part.vote_to_halt()

    with pytest.raises(kg.ProgramError, match="in America/New_York or in UTC"):
        kg.run(people, careless)
    assert kg.run(people, careful).to_dict() == {1: 23.5 * HOUR, 2: 47.5 * HOUR, 3: None}


def as_plain_python(v, messages, label):
    local = v.attribute("local")
    year = None if local is None else f"{local:%Y}"
    v.value = (year, isinstance(local, dt.datetime), v.attribute("day"), label.upper())
    v.vote_to_halt()


def test_python_code_may_take_times_for_pythons_own(people):
    assert values(people, as_plain_python, False, object, params={"label": "2024-03-09"}) == [
        ("2024", True, dt.date(2024, 3, 9), "2024-03-09"),
        (None, False, None, "2024-03-09"),
        (None, False, dt.date(2024, 3, 10), "2024-03-09"),
    ]


def fill_if_none(v, messages):
    if v.value is None:
        v.value = START


def test_a_test_for_none_that_could_never_hold_is_refused(people):
    for compiled in (True, False):
        with pytest.raises(kg.CompileError, match=r"write np\.isnat"):
            values(people, fill_if_none, compiled, "time")
    with pytest.raises(kg.CompileError, match=r"write np\.isnat"):
        values(people, lambda v, _: v.attribute("opened") is not None, True, "bool")
    with pytest.raises(kg.CompileError, match=r"write np\.isnat"):
        values(people, lambda v, _: v.value.last is None, False, [("last", "time")])
    with pytest.raises(kg.CompileError, match=r"write np\.isnat"):
        kg.aggregate_messages(people, lambda e: e.send_to_target(e.source_opened is None))


def test_a_name_may_be_worked_out_as_the_program_runs(people):
    noon = np.datetime64("2024-03-09T12:00")

    def by_vertex(v, messages):
        v.value = v.attribute("denepo"[::-1]) == noon
        v.vote_to_halt()

    @kg.program(value="bool", per_partition=True)
    def by_partition(part):
        part.values[:] = part.attribute("denepo"[::-1]) == noon
        part.vote_to_halt()

    assert values(people, by_vertex, False, "bool") == [True, False, False]
    assert kg.run(people, by_partition).values.tolist() == [True, False, False]
    with pytest.raises(kg.ProgramError, match="write that name in its code"):
        values(people, by_vertex, False, "time")


def copy_local(v, messages, opened=0):
    v.value = v.attribute("local")
    v.vote_to_halt()


def test_a_parameter_named_like_an_attribute_brings_no_zone(people):
    assert values(people, copy_local, False, "time")[0] == dt.datetime(2024, 3, 9, 13)


def test_a_type_with_a_unit_starts_as_zero(people):
    first = values(people, rest, False, [("total", "m8[s]"), ("wait", "duration"), ("day", "date")])[0]
    assert first == {"total": timedelta(0), "wait": None, "day": None}


def test_python_code_may_count_in_a_unit_that_it_names():
    evening = dt.datetime(2024, 3, 9, 23, tzinfo=NEW_YORK)

    @kg.program(value=("int64", 2), per_partition=True)
    def counted(part):
        for column, unit in enumerate(["M8[s]", "M8[D]"]):
            part.values[:, column] = part.attribute("a").astype(unit).astype(np.int64)
        part.vote_to_halt()

    found = kg.run(with_columns(a=pa.array([evening] * 3)), counted).values[0]
    assert found.tolist() == [evening.timestamp(), (evening.date() - dt.date(1970, 1, 1)).days]


def test_no_zone_is_guessed_inside_an_edges_record():
    sundays = pa.array([SUNDAY] * 3)
    graph = with_columns(a=sundays, stay=pa.StructArray.from_arrays([sundays], ["start"]))
    graph = kg.map_edges(graph, {"stay": lambda e: e.source_stay})
    with pytest.raises(kg.InputError, match="inside the edge attribute 'stay'"):
        values(graph, lambda v, _: v.edge_attribute("stay")["start"] == v.attribute("a"), False, "bool")
