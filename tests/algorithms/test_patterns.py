"""`kg.find` and `kg.count`."""

import datetime
import itertools
import re
import shutil
import tracemalloc
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from scipy import sparse

import kvgraph as kg
from kvgraph.algorithms import patterns
from kvgraph.algorithms.patterns import planning, search, sketch
from tests.algorithms.pattern_model import Question, Sample, rows_of

RING = "(a)-[x]->(b); (b)-[y]->(c); (c)-[z]->(a)"
IN_ORDER = [lambda m: m.x_time < m.y_time, lambda m: m.y_time < m.z_time]


@pytest.fixture
def every_branch(monkeypatch):
    """Small graphs then choose between lists, and cut their matches into pieces, as large ones do."""
    monkeypatch.setattr(planning, "_MOVE_COST", 1)
    monkeypatch.setattr(search, "_MOST_MATCHES", 16)
    monkeypatch.setattr(patterns, "_FIRST_TRY", 1)
    monkeypatch.setattr(patterns, "_FIRST_REPEATS", 1)


def check_against_the_model(small_partitions, seed, **options):
    random = np.random.default_rng(seed)
    sample = Sample.draw(random, edges=14)
    with small_partitions():
        graph = sample.graph()
    question = Question.draw(random)
    expected = question.matches(sample)
    found = kg.find(graph, question.pattern, **question.arguments, **options)
    assert rows_of(found) == expected, (seed, question)
    assert len(found) == expected.total()
    assert kg.count(graph, question.pattern, **question.arguments, **options) == expected.total()
    first = kg.find(graph, question.pattern, limit=3, **question.arguments, **options)
    assert len(first) == min(expected.total(), 3)
    assert rows_of(first) <= expected


@pytest.mark.parametrize("store", ["memory", "file", "lmdb", "rocksdb"])
def test_matches_are_the_models(small_partitions, every_branch, store):
    if store == "rocksdb":
        pytest.importorskip("rocksdict")
    first = 100 * len(store) + ord(store[0])
    for seed in range(first, first + 4):
        check_against_the_model(small_partitions, seed, store=store, message_memory=0)


@pytest.mark.long
def test_many_more_matches_are_the_models(small_partitions, every_branch, disk_backend):
    for seed in range(150):
        spills = {"store": disk_backend, "message_memory": 0} if seed % 5 == 0 else {}
        check_against_the_model(small_partitions, 1000 * ord(disk_backend[0]) + seed, **spills)


@pytest.fixture(scope="module")
def payments(small_partitions):
    """It has hubs, loops and repeats."""
    random = np.random.default_rng(1)
    sources, targets = (random.random((2, 3000)) ** 3 * 300).astype(np.int64)
    edges = pa.table({"source": sources, "target": targets, "time": random.integers(1000, size=3000)})
    with small_partitions(6, 8):
        return kg.read(edges, edge_attributes=["time"], weight=False), edges


@pytest.mark.long
@pytest.mark.parametrize(
    "terms",
    ["ab bc ca", "ab bc cd da", "ab ac ad bc bd cd", "ab ba bc cb ca ac", "ab bc cd da ac ea eb ce"],
)
def test_cycles_and_cliques_are_those_of_sql(payments, terms):
    duckdb = pytest.importorskip("duckdb")
    graph, edges = payments  # noqa: RUF059 - the query reads it
    ends = {}
    for number, (source, target) in enumerate(terms.split()):
        ends.setdefault(source, []).append(f"e{number}.source")
        ends.setdefault(target, []).append(f"e{number}.target")
    numbers = range(len(terms.split()))
    joins = [f"{one} = {other}" for same in ends.values() for one, other in itertools.pairwise(same)]
    joins += [f"e{one}.time < e{other}.time" for one, other in itertools.pairwise(numbers)]
    joins += [f"{same[0]} > 1" for same in ends.values()]
    columns = [f"{same[0]} AS {name}" for name, same in ends.items()]
    columns += [f"e{number}.time AS e{number}_time" for number in numbers]
    tables = ", ".join(f"edges e{number}" for number in numbers)
    expected = duckdb.sql(f"SELECT {', '.join(columns)} FROM {tables} WHERE {' AND '.join(joins)}")
    expected = Counter(frozenset(zip(expected.columns, row, strict=True)) for row in expected.fetchall())

    pattern = "; ".join(
        f"({one})-[e{number}]->({other})" for number, (one, other) in enumerate(terms.split())
    )
    where = [lambda m, n=number: m[f"e{n}_time"] < m[f"e{n + 1}_time"] for number in numbers[:-1]]
    where += [lambda m, name=name: m[name] > 1 for name in ends]
    assert rows_of(kg.find(graph, pattern, where=where)) == expected


@pytest.mark.parametrize(
    ("pattern", "limit"), [(RING, None), (RING, 500), (f"{RING}; (a)-[]->(d)<-[]-(b); (c)-[]->(d)", 500)]
)
def test_no_budget_changes_the_rows_or_their_order(payments, monkeypatch, pattern, limit):
    graph, _ = payments
    monkeypatch.setattr(patterns, "_FIRST_TRY", 50)
    expected = kg.find(graph, pattern, where=IN_ORDER, limit=limit, threads=1).to_arrow()
    assert len(expected) >= 500
    monkeypatch.setattr(search, "_MOST_MATCHES", 1000)
    monkeypatch.setattr(sketch, "_BYTES_PER_EDGE", 0)  # so every proposal passes
    options = {"memory": "1MB", "message_memory": 0, "block_size": 4096, "threads": 3}
    assert kg.find(graph, pattern, where=IN_ORDER, limit=limit, **options).to_arrow() == expected


@pytest.fixture
def moved(monkeypatch):
    """A list that gets the number of matches in each shuffle."""
    counts = []
    count_rows = kg.Dataflow.count_rows

    def counting(job, sent):
        counts.append(count_rows(job, sent))
        return counts[-1]

    monkeypatch.setattr(kg.Dataflow, "count_rows", counting)
    return counts


@pytest.fixture(scope="module")
def wheel():
    """A hub with edges to and from each of 100,000 vertices: 10 billion paths of two edges. And 1 > 2."""
    rim = np.arange(1, 100_001)
    hub = np.zeros_like(rim)
    return kg.Graph.from_edges(np.concatenate([hub, rim, [1]]), np.concatenate([rim, hub, [2]]))


def test_a_cycle_never_lists_its_open_paths(wheel, moved):
    rings = kg.find(wheel, RING).to_arrow().to_pylist()
    assert sorted(tuple(ring.values()) for ring in rings) == [(0, 1, 2), (1, 2, 0), (2, 0, 1)]
    assert sum(moved) < 3 * wheel.num_edges


def test_looking_ahead_spares_moves_and_changes_no_row(small_partitions, moved, monkeypatch):
    edges = np.random.default_rng(2).integers(2000, size=(2, 10_000))
    with small_partitions(9, 10):
        graph = kg.Graph.from_edges(*edges)
    square = "(a)-[]->(b)-[]->(c)-[]->(d)-[]->(a)"
    found = kg.find(graph, square).to_arrow()
    matrix = sparse.csr_array((np.ones(10_000, np.int64), tuple(edges)))
    assert len(found) == (matrix @ matrix @ matrix @ matrix).trace()
    assert max(moved) == graph.num_edges
    monkeypatch.setattr(search, "copy_lists", lambda *_: {})
    assert kg.find(graph, square).to_arrow() == found
    assert max(moved) == (matrix @ matrix).sum()


def test_paths_are_counted_without_being_listed(wheel):
    assert kg.count(wheel, "(a)-[]->(b); (b)-[]->(c)") == 100_000**2 + 100_000 + 2


def test_a_limit_stops_early(wheel, moved):
    paths = kg.find(wheel, "(a)-[]->(b)-[]->(c)-[]->(d)-[]->(e)-[]->(f)-[]->(g)", limit=10)
    assert len(paths) == 10
    assert max(moved) < 50_000
    assert kg.count(wheel, "(a)-[]->(b)-[]->(c)-[]->(d)", limit=7) == 7
    assert len(kg.find(wheel, RING, limit=0)) == 0


def test_a_limit_stops_early_among_parallel_edges():
    graph = kg.Graph.from_edges([1] * 200, [2] * 200, attributes={"number": range(200)})
    seen = []

    def is_sixth(m):
        seen.append(len(m))
        return m.x_number + m.y_number + m.z_number == 6

    pattern = "(a)-[x]->(b); (a)-[y]->(b); (a)-[z]->(b)"
    assert len(kg.find(graph, pattern, where=is_sixth, limit=5)) == 5
    assert sum(seen) < 200**2
    # Six is a sum of three numbers in 28 ways, some of which the first try leaves out.
    assert kg.count(graph, pattern, where=is_sixth, limit=29) == 28


def test_a_count_that_would_take_hours_says_so_early(wheel):
    with warnings.catch_warnings(), pytest.raises(kg.KvgraphWarning, match=r"about \de\+(19|20) partial"):
        warnings.simplefilter("error")
        kg.count(wheel, "; ".join(["(a)-[]->()"] * 5))


def test_a_search_that_would_outgrow_the_disk_says_so_early(wheel, moved):
    usage = shutil.disk_usage(".")._replace(free=10**10)
    with (
        mock.patch("shutil.disk_usage", return_value=usage),
        pytest.raises(kg.StorageError, match=r"by an estimate, needs at least \d+GB.* limit="),
    ):
        kg.find(wheel, "(a)-[]->(b); (b)-[]->(c)", memory="1GB")
    assert sum(moved) < 100_000


def test_a_condition_is_applied_as_soon_as_its_names_are_bound(wheel):
    seen = []

    def is_last(m):
        seen.append(len(m))
        return m.c == 100_000

    paths = kg.find(wheel, "(a)-[]->(b); (b)-[]->(c)", where=[is_last, lambda m: m.b_index < m.c_index])
    assert sorted(paths.to_arrow()["a"].to_pylist()) == list(range(1, 100_001))
    assert sum(seen) == wheel.num_vertices


def test_indexes_are_compared_without_a_move(wheel, moved):
    assert kg.count(wheel, "(a)-[]->(b)", where=lambda m: m.a_index < m.b_index) == 100_001
    assert moved == []


def test_an_attribute_named_index_is_not_the_index():
    graph = kg.join(kg.Graph.from_edges([1, 2, 2], [2, 1, 1]), {1: 9, 2: 8}, "index")
    assert kg.count(graph, "(a)-[]->(b)", where=lambda m: m.a_index < m.b_index) == 2


@pytest.mark.parametrize(
    "common", [lambda m: m.a > 0, lambda m: m.x_number > 0, lambda m: m.y_number > 0], ids=list("axy")
)
def test_a_search_starts_at_the_rarest_edge(moved, common):
    line = np.arange(100_000)
    graph = kg.Graph.from_edges(line, line + 1, attributes={"number": line})
    where = [common, lambda m: m.z_number == 777]
    paths = kg.find(graph, "(a)-[x]->(b)-[y]->(c)-[z]->(d)", where=where)
    assert paths.to_arrow()["a"].to_pylist() == [775]
    assert max(moved) == 1


def test_the_strings_of_a_condition_count_against_the_budget():
    memos = ["😀" + "m" * 1000] * 150
    graph = kg.Graph.from_edges([1] * 150, [1] * 150, attributes={"memo": memos})
    arguments = {"where": lambda m: m.x_memo == m.y_memo, "memory": "256MB", "threads": 1}
    assert kg.count(graph, "(a)-[x]->(b)-[y]->(c)", limit=1, **arguments) == 1  # loads the kernels
    with kg.Job(graph, memory="256MB", threads=1) as job, job.workspace(1 << 40) as size:
        room = size
    tracemalloc.start()
    try:
        assert kg.count(graph, "(a)-[x]->(b)-[y]->(c)", **arguments) == 150**2
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < room


@pytest.fixture(scope="module")
def typed():
    noon = datetime.datetime(2026, 1, 31, 12)
    edges = {
        "source": ["ann", "bo", "bo"],
        "target": ["bo", "cy", "ann"],
        "weight": pa.array([0.9, 0.5, 0.9], pa.float32()),
        "kind": ["wire", None, "cash"],
        "at": pa.array(
            [noon, None, noon + datetime.timedelta(hours=6)], pa.timestamp("s", "America/New_York")
        ),
        "checked": [True, None, False],
    }
    vertices = {
        "id": ["ann", "bo", "cy"],
        "city": pa.array(["Oslo", None, "Oslo"]).dictionary_encode(),
        "born": [datetime.date(1990, 1, 1), datetime.date(1980, 1, 1), None],
        "place": pa.array([[0.0, 0.0], [3.0, 4.0], [3.0, 5.0]], pa.list_(pa.float64(), 2)),
        "tags": [["p"], [], ["p", "q"]],
    }
    graph = kg.read(pa.table(edges), vertices=pa.table(vertices), edge_attributes=["kind", "at", "checked"])
    return graph


def test_columns_keep_their_types_and_nulls(typed):
    found = kg.find(typed, "(a)-[x]->(b)", keep=["city", "tags"]).to_arrow()
    edges = typed.edges().read_all()
    assert found.column_names[:4] == ["a", "a_city", "a_tags", "x_weight"]
    assert found.select(["a", "b", "x_weight", "x_kind", "x_at", "x_checked"]).columns == edges.columns
    assert found["b_city"].to_pylist() == [None, "Oslo", "Oslo"]
    assert found["b_tags"].to_pylist() == [[], ["p", "q"], ["p"]]
    assert (
        kg.find(typed, "(a)-[x]->(a)", keep=["city", "tags"]).to_arrow().schema.types
        == found.schema.types[:7]
    )


@pytest.mark.parametrize(
    ("condition", "ends"),
    [
        (lambda m: m.a_city == m.c_city, ["ann ann", "ann cy", "bo bo"]),
        (lambda m: m.a < m.c, ["ann cy"]),
        (lambda m: m.y_kind == "cash", ["ann ann"]),
        (lambda m: m.y_weight >= 0.9, ["ann ann", "bo bo"]),
        (lambda m: m.y_at - m.x_at == np.timedelta64(6, "h"), ["ann ann"]),
        (lambda m: m.y_at < "2026-01-31 08:00", ["bo bo"]),  # in New York
        (lambda m: m.b_born < m.c_born, ["ann ann"]),
        (lambda m: np.abs(m.b_place - m.c_place).sum(axis=1) == 1, ["ann cy"]),
        (lambda m: ~m.attribute("y_checked", fill=False), ["ann ann", "ann cy"]),
        (lambda m: np.array([len(tags) == 2 for tags in m.c_tags], bool), ["ann cy"]),
        (lambda m: False, []),
    ],
)
def test_conditions_read_every_type(typed, condition, ends):
    rows = kg.find(typed, "(a)-[x]->(b); (b)-[y]->(c)", where=condition).to_arrow().to_pylist()
    assert sorted(f"{row['a']} {row['c']}" for row in rows) == ends


@pytest.mark.parametrize(
    ("pattern", "rows"),
    [
        ("(a)", [("ann",), ("bo",), ("cy",)]),
        ("!(a)-[]->()", [("cy",)]),
        ("(a)-[]->()", [("ann",), ("bo",), ("bo",)]),
        (" ( a ) <-[ ]- ( b ) ;\n !(a)-[]->(b) ; ", [("cy", "bo")]),
        ("(a)<-[]-()-[]->(é)", [("ann", "ann"), ("ann", "cy"), ("bo", "bo"), ("cy", "ann"), ("cy", "cy")]),
    ],
)
def test_the_language(typed, pattern, rows):
    assert sorted(tuple(row.values()) for row in kg.find(typed, pattern).to_arrow().to_pylist()) == rows


@pytest.mark.parametrize(
    ("pattern", "arguments", "words"),
    [
        ("", {}, "is empty"),
        ("(a)->(b)", {}, "needs an edge such as -[x]-> or -[]->, or a \";\" at '->(b)'"),
        ("(a)-[*1..3]->(b)", {}, "at '-[*1..3]->(b)'"),
        ("(a)-[x]->", {}, "needs a vertex such as (b) at its end"),
        ("(a)-[x]-(b)", {}, "has no one direction"),
        ("(a)-[x]->(b); (c)-[y]->(d)", {}, "none join (a) to (c)"),
        ("(a)-[x]->(b); !(b)-[]->(c)", {}, "none join (a) to (c)"),
        ("(a)-[x]->(b); (b)-[x]->(c)", {}, "the name 'x' twice"),
        ("(a)-[a]->(b)", {}, "the name 'a' twice"),
        ("(a)-[x]->(b); !(b)-[y]->(a)", {}, "write [] for [y]"),
        ("(a); !()-[]->()", {}, "needs a named vertex"),
        ("(a); !(a)", {}, "goes before one edge"),
        ("(a)" + "-[]->(a)" * 9, {}, "at most 8 edges, and this one has 9"),
        ("()-[]->()", {}, "would have no column"),
        ("(x_kind)-[x]->(b)", {}, "'x_kind' would be a column of both"),
        ("(a)", {"where": "a > 1"}, "where= takes functions"),
        ("(a)", {"where": lambda m: m.b == 1}, "the matches have no column 'b'"),
        ("(a)", {"where": lambda m: m.a_index + 1}, "must be true or false"),
        (
            "(a)-[]->(b)",
            {"where": lambda m: m.a_tags == m.b_tags},
            "only be read by a condition on one vertex",
        ),
        ("(a)-[x]->(b)", {"where": lambda m: m.x_checked}, "nulls among its booleans"),
        ("(a)", {"limit": -1}, "limit"),
    ],
)
def test_errors(typed, pattern, arguments, words):
    with pytest.raises(kg.InputError, match=re.escape(words)):
        kg.find(typed, pattern, **arguments)


def test_graphs_without_edges_or_vertices():
    for vertices in ([], [4, 5]):
        graph = kg.Graph.from_edges([], [], vertices=vertices)
        assert kg.find(graph, RING).to_arrow().to_pydict() == {"a": [], "b": [], "c": []}
        assert kg.count(graph, RING, limit=1) == 0
        assert kg.count(graph, "!(a)-[]->(a)", where=lambda m: m.a > 0) == len(vertices)
