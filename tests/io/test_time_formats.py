"""`time_format=`, against Python's own `strftime`."""

import datetime as dt
import json

import networkx as nx
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.io.helpers import load
from tests.sweeps import examples

DAY_FIRST = "%d/%m/%Y %H:%M"
CELLS = [None, "01/02/2022 00:20", "2/1/2022 9:05", "NA"]
TIMES = [None, dt.datetime(2022, 2, 1, 0, 20), dt.datetime(2022, 1, 2, 9, 5), None]
TABLE = pa.table({"source": [1, 2, 3, 4], "target": [2, 3, 4, 1], "time": CELLS, "kind": list("abcd")})


def csv(cells):
    return "source,target,time\n" + "".join(f'{n},0,"{cell or ""}"\n' for n, cell in enumerate(cells))


def times(data, batch_bytes=1 << 20, **settings):
    return [edge[2] for edge in load(data, batch_bytes, edge_attributes="time", **settings).edges]


@pytest.mark.parametrize(
    "spelling",
    [
        "%Y/%m/%d %H:%M",
        "%m/%d/%Y %I:%M:%S %p",
        "%d.%m.%y",
        "%Y%m%d%H%M%S",
        "%a, %d %b %Y %H:%M:%S %z",
        "%A %B %d (%Y) %H:%M:%S,%f%z",
    ],
)
@settings(max_examples=examples(50))
@given(
    moments=st.lists(st.datetimes(dt.datetime(1000, 1, 2), dt.datetime(9999, 1, 1)), min_size=1),
    minutes=st.integers(-720, 840),
)
def test_what_python_writes_is_read_as_python_reads_it(spelling, moments, minutes):
    zone = dt.timezone(dt.timedelta(minutes=minutes))
    cells = [moment.replace(tzinfo=zone).strftime(spelling) for moment in moments]
    expected = [dt.datetime.strptime(cell, spelling) for cell in cells]
    if "%M" not in spelling:
        expected = [moment.date() for moment in expected]
    table = pa.table({"source": [0] * len(cells), "target": [1] * len(cells), "time": cells})
    assert times(table, time_format=spelling) == expected


@pytest.mark.parametrize(
    ("spelling", "cell", "expected"),
    [
        (None, "2022-09-01 00:20:00 UTC", "2022-09-01 00:20:00+00:00"),
        (None, "2022-09-01 00:20:00.25 UTC", "2022-09-01 00:20:00.250000+00:00"),
        (None, "01/02/2022", "01/02/2022"),
        ("%Y/%m/%d %H:%M UTC", "2022/09/01 00:20 UTC", "2022-09-01 00:20:00+00:00"),
        ("%FT%T.%f%z", "2022-09-01T00:20:00-00:30", "2022-09-01 00:50:00+00:00"),
        ("%F %T.%f", "2022-09-01 00:20:00.1234560", "2022-09-01 00:20:00.123456"),
        ("%F %T.%N", "2022-09-01 00:20:00.1234567", "2022-09-01 00:20:00.123456700"),
        ("%-d-%b-%y", "1-SEP-22", "2022-09-01"),
        ("%Y%m%d", "20220901", "2022-09-01"),
    ],
)
def test_spellings(file, spelling, cell, expected):
    assert list(map(str, times(file(csv([cell])), time_format=spelling))) == [expected]


@pytest.fixture(params=["csv", "jsonl", "parquet", "table", "dictionary", "networkx", "graphml", "json"])
def data(request, file, tmp_path):
    """TABLE in each kind of input."""
    rows = [{key: value for key, value in row.items() if value is not None} for row in TABLE.to_pylist()]
    network = nx.DiGraph((row["source"], row["target"], {"time": row.get("time", "")}) for row in rows)
    if request.param == "csv":
        return file(csv(CELLS))
    if request.param == "jsonl":
        return file("".join(json.dumps(row) + "\n" for row in rows), "edges.jsonl")
    if request.param == "parquet":
        pq.write_table(TABLE, tmp_path / "edges.parquet", row_group_size=1)
        return tmp_path / "edges.parquet"
    if request.param == "graphml":
        nx.write_graphml(network, tmp_path / "edges.graphml")
        return tmp_path / "edges.graphml"
    if request.param == "json":
        return file(json.dumps(nx.node_link_data(network, edges="links")), "edges.json")
    if request.param == "dictionary":
        return TABLE.set_column(2, "time", TABLE["time"].dictionary_encode())
    return TABLE if request.param == "table" else network


@pytest.mark.parametrize("given", [DAY_FIRST, {"TIME": DAY_FIRST}, [f"time={DAY_FIRST}"]])
def test_every_input_and_its_conditions(data, given):
    assert times(data, time_format=given) == TIMES
    assert times(data, 300, time_format=given) == TIMES
    for where in ("time>=2022-02-01", "time=2022-02-01 00:20", pc.field("time") > dt.datetime(2022, 1, 3)):
        assert times(data, time_format=given, where=where) == [TIMES[1]]
    assert len(load(data, time_format=given, where="time!=2022-02-01 00:20").edges) == 1


def test_a_column_whose_first_batches_are_empty(file):
    cells = [None] * 1100 + ["NA"] * 100 + CELLS
    assert times(file(csv(cells)), 2000, time_format=DAY_FIRST) == [None] * 1200 + TIMES


def test_columns_have_their_own_spellings_and_others_are_left_alone(file):
    path = file("src,dst,sent,due,iso,memo,n\n1,2,01/02/2022 00:20,20220301,2022-04-01,03.04.2022,20220301\n")
    kept = ["sent", "due", "iso", "memo", "n"]
    (edge,) = load(path, edge_attributes=kept, time_format=[DAY_FIRST, "due=%Y%m%d"]).edges
    assert edge[2:] == (TIMES[1], dt.date(2022, 3, 1), dt.date(2022, 4, 1), "03.04.2022", 20220301)
    integers = pa.table({"source": [1], "target": [2], "time": [20220301]})
    assert times(integers, time_format={"time": "%Y%m%d"}) == [dt.date(2022, 3, 1)]


def test_folders_that_are_named_by_dates(tmp_path):
    for number, day in enumerate(["31.01.2022", "01.02.2022"]):
        (tmp_path / f"time={day}").mkdir()
        pq.write_table(pa.table({"source": [number], "target": [9]}), tmp_path / f"time={day}" / "0.parquet")
    assert times(tmp_path, time_format="%d.%m.%Y", where="time>2022-01-31") == [dt.date(2022, 2, 1)]
    with pytest.raises(kg.InputError, match="time_format="):
        times(tmp_path, where="time>2022-01-31")


def test_vertices(file):
    table = pa.table({"id": [1, 2, 3, 4], "opened": CELLS})
    text = file("id,opened\n" + "".join(f"{n},{cell or ''}\n" for n, cell in enumerate(CELLS, 1)), "v.csv")
    network = nx.DiGraph()
    network.add_nodes_from((n, {"opened": cell}) for n, cell in enumerate(CELLS, 1))
    graphs = [kg.read(network, time_format=DAY_FIRST)]
    for vertices in (text, pa.Table.from_batches(table.to_batches(1))):
        graphs.append(kg.read(TABLE, vertices=vertices, time_format=DAY_FIRST))
    for graph in graphs:
        assert graph.vertices().read_all()["opened"].to_pylist() == TIMES
    with pytest.raises(kg.InputError, match=r"v\.csv, line 3: '31/02/2022 00:00'.* no day"):
        load(TABLE, vertices=file("id,opened\n1,\n2,31/02/2022 00:00\n", "v.csv"), time_format=DAY_FIRST)


@pytest.mark.parametrize(
    ("spelling", "good", "bad", "cause"),
    [
        ("%d/%m/%Y", "29/02/2024", "29/02/2023", "no day of the calendar"),
        ("%d/%m/%Y", "30/04/2022", "31/04/2022", "no day of the calendar"),
        ("%d/%m/%Y", "01/12/2022", "01/13/2022", "no day of the calendar"),
        ("%d/%m/%Y", "01/12/2022", "01/12/22", "does not match"),
        ("%d/%m/%Y", "01/12/2022", "01/12/2022 10:00", "does not match"),
        ("%d/%m/%Y", "01/12/2022", "2022-12-01", "does not match"),
        ("%Y%m%d", "20221101", "2022111", "does not match"),
        ("%F %H:%M", "2022-12-01 23:59", "2022-12-01 24:00", "no time of day"),
        ("%F %I %p", "2022-12-01 12 am", "2022-12-01 13 pm", "no time of day"),
        ("%F %T %Z", "2022-12-01 1:00:00 GMT", "2022-12-01 1:00:00 CET", "does not match"),
        ("%F %T.%f", "2022-12-01 1:00:00.5", "2022-12-01 1:00:00.0000005", "need %N"),
        ("%F %T.%N", "2022-12-01 1:00:00.5", "9999-12-31 1:00:00", "outside the years"),
    ],
)
def test_a_bad_cell_is_an_error_whatever_the_batches(file, spelling, good, bad, cause):
    for line, cells in ((2, [bad, good, good]), (4, [good, good, bad])):
        for batch_bytes in (16, 1 << 20):
            with pytest.raises(kg.InputError, match=rf"edges\.txt, line {line}: '{bad}'.*{cause}"):
                times(file(csv(cells)), batch_bytes, time_format=spelling)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("%Y-%m-%d", "row 2: '01/02/2022 00:20' in the column 'time' does not match"),
        ({"when": DAY_FIRST}, "no column 'when'"),
        ("%d/%m/%Y %H:%m", "the month twice"),
        ("%d/%M/%Y", "needs a year, a month and a day"),
        ("dd/MM/yyyy", "needs a year, a month and a day"),
        ("%d/%m/%Y %I:%M", "both %I and %p"),
        ("%d/%m/%Y %q", "has %q"),
        ([DAY_FIRST, "%F"], "two formats"),
        (3, "takes a format"),
    ],
)
def test_a_format_that_reads_nothing_is_an_error(given, message):
    with pytest.raises(kg.InputError, match=message):
        load(TABLE, edge_attributes=["kind", "time"], time_format=given)


@pytest.mark.parametrize(
    "where",
    [
        "time>=2022-01-15",
        "time=2022-02-01 00:20",
        "time!=2022-02-01",
        "time>=15/01/2022",
        pc.field("time") > dt.datetime(2022, 1, 15),
    ],
)
def test_text_that_is_used_as_a_time_asks_for_its_format(file, where):
    with pytest.raises(kg.InputError, match="time_format="):
        load(file(csv(CELLS)), where=where)
    with pytest.raises(kg.InputError, match="time_format="):
        kg.subgraph(kg.read(TABLE, edge_attributes="time"), where=where)


def test_dates_that_sort_as_text_need_no_format_in_a_condition(file):
    cells = ["2022/08/31 23:59", "2022/09/01 00:20", "NA", "2022/10/01"]
    assert times(file(csv(cells)), where="time>=2022/09/01") == [cells[1], cells[3]]
    for other in ("2022/8/31", "2022/09/01 9:05", "2022-09-05"):
        with pytest.raises(kg.InputError, match=f"line 6: .* cannot order '{other}'.*time_format="):
            times(file(csv([*cells, other])), where="time>=2022/09/01")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([None, "", "2022-09-01"], [None, None, dt.date(2022, 9, 1)]),
        (["2022-09-01 00:20:00 UTC"], [dt.datetime(2022, 9, 1, 0, 20, tzinfo=dt.UTC)]),
        (["2022-09-01", "soon", ""], ["2022-09-01", "soon", ""]),
        (["2022-09-01", 5], ["2022-09-01", "5"]),
        (["7", "8.5"], ["7", "8.5"]),
        (["", ""], ["", ""]),
    ],
)
def test_json_spells_times_whatever_the_batches(file, cells, expected):
    rows = [{"source": n, "target": 0, "time": cell} for n, cell in enumerate(cells)]
    lines = file("".join(json.dumps(row) + "\n" for row in rows), "edges.jsonl")
    assert times(lines) == expected
    assert times(lines, 300) == expected
    assert times(file(json.dumps(rows), "edges.json")) == expected
    assert times(file(json.dumps({"links": rows}), "links.json")) == expected


def test_a_join_reads_times_by_a_format_and_text_asks_for_one(file):
    graph = kg.read(TABLE)
    path = file("id,opened\n1,2022-08-30\n2,\n", "v.csv")
    joined = kg.join(graph, path, time_format="%F")
    assert joined.vertices().read_all()["opened"].to_pylist() == [dt.date(2022, 8, 30), None, None, None]
    with pytest.raises(kg.InputError, match="line 2: '2022-08-30' in the column 'opened' does not match"):
        kg.join(graph, path, time_format=DAY_FIRST)
    with pytest.raises(kg.ProgramError, match="time_format="):
        kg.subgraph(kg.join(graph, path), vertices=lambda v: v.opened < dt.date(2022, 9, 1))
