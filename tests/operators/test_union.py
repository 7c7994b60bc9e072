"""A union is the graph that reading all its inputs in turn gives."""

import datetime
import itertools
from unittest import mock

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from kvgraph.graph.gather import GatherMethod
from tests.operators.helpers import rows, run_options

NOON = datetime.datetime(2024, 1, 1, 12)
#: For each edge attribute: the types that an input may have it in, and its values.
EDGE_COLUMNS = {
    "label": ([pa.string(), pa.null()], ["", "a", "éé", "a longer one", None]),
    "count": ([pa.int8(), pa.int64(), pa.null()], [0, 5, -3, None]),
    "flag": ([pa.bool_(), pa.null()], [True, False, None]),
    "time": ([pa.timestamp("s", "UTC"), pa.timestamp("ms", "UTC"), pa.null()], [NOON, None]),
    "hour": ([pa.time32("s")], [NOON.time(), None]),
}


def assert_identical(found, expected):
    ours, theirs = found.contents, expected.contents
    assert repr(found) == repr(expected)
    assert ours.partitioning == theirs.partitioning
    assert ours.edges.attributes == theirs.edges.attributes
    assert [x.kind for x in ours.attributes.values()] == [x.kind for x in theirs.attributes.values()]
    assert found.vertices().read_all().equals(expected.vertices().read_all())
    assert found.edges().schema == expected.edges().schema
    with found.context() as ctx:
        assert ours.fingerprint(ctx) == theirs.fingerprint(ctx)


@st.composite
def inputs(draw):
    """The batches of several inputs, whose ids overlap in all ways."""
    random = draw(st.randoms(use_true_random=True))
    is_text = draw(st.booleans())
    names = random.sample(sorted(EDGE_COLUMNS), random.choice([0, 0, 2, 5]))
    is_weighted = random.random() < 0.5

    def ids(numbers, variant):
        if is_text:
            return pa.array(
                ["é" * (n % 3) + str(n) for n in numbers], [pa.string(), pa.large_string()][variant]
            )
        return np.array(numbers, [np.int16, np.int64][variant])

    def column(name, length):
        kinds, values = EDGE_COLUMNS[name]
        kind = random.choice(kinds)
        values = [None] if kind == pa.null() else random.sample(values, random.randint(1, len(values)))
        return pa.array(random.choices(values, k=length), kind)

    def batches():
        low = random.randrange(-40, 40)
        pool = range(low, low + random.choice([1, 5, 40]))
        length = random.choice([1, 7, 60])
        variant = random.randrange(2)
        attributes = {name: column(name, length) for name in names}
        if is_weighted:
            attributes["weight"] = np.array([random.random() for _ in range(length)], random.choice("fd"))
        ends = [ids(random.choices(pool, k=length), variant) for _ in range(2)]
        listed = random.sample(range(-45, 45), random.choice([0, 1, 30]))
        facts = {"name": pa.array([f"v{n}" for n in listed]), "size": pa.array(listed)}
        facts = dict(list(facts.items())[: random.randrange(3)]) if listed else {}
        return [EdgeBatch(*ends, attributes), VertexBatch(ids(listed, variant), facts)]

    return [batches() for _ in range(random.choice([2, 2, 3, 4, 10]))]


@settings(max_examples=40)
@given(inputs(), st.booleans(), st.sampled_from([2, 3, 12]), run_options)
@pytest.mark.long
def test_against_reading_in_turn(small_partitions, inputs, directed, bits, options):
    with small_partitions(3):
        graphs = [kg.read(Source(batches, directed)) for batches in inputs]
    with small_partitions(bits):
        found = kg.union(*graphs, **options)
        expected = kg.read(Source(itertools.chain(*inputs), directed))
    assert_identical(found, expected)
    assert found.details == expected.details


def test_edges_keep_their_order_without_room_for_the_new_indexes(small_partitions):
    with small_partitions(1, 1), mock.patch("kvgraph.graph.gather.choose_method") as choose:
        choose.return_value = GatherMethod.REQUEST
        old = kg.Graph.from_edge_tuples([("b", "d", 1), ("f", "b", 2), ("b", "b", 3)], vertices=["z"])
        new = kg.Graph.from_edge_tuples([("b", "a", 4), ("c", "f", 5), ("b", "d", 6)])
        union = kg.union(old, new)
    assert union.ids.tolist() == list("abcdfz")
    assert [weight for _, _, weight in rows(union.edges())] == [1, 3, 4, 6, 5, 2]
    assert ["".join(edge[:2]) for edge in rows(union.edges())] == ["bd", "bb", "ba", "bd", "cf", "fb"]


def test_ids_in_several_blocks_of_a_partition():
    ids = [f"{n:04}" * 1000 for n in range(2500)]
    ends = [(ids[::2], ids[1::2]), (ids[:900:3], ids[-300:]), ([ids[7] + "x"], [""])]
    found = kg.union(*(kg.Graph.from_edges(*pair) for pair in ends), memory="30MB")
    assert len(found.contents.ids.blocks[0]) > 2
    assert_identical(
        found, kg.Graph.from_edges(*(list(itertools.chain(*side)) for side in zip(*ends, strict=True)))
    )


def test_empty_graphs_have_no_say_in_the_types():
    empty = kg.Graph.from_edges([], [])
    graph = kg.Graph.from_edges(["a"], ["b"], [2.0])
    assert_identical(kg.union(empty, graph, empty), graph)
    assert_identical(kg.union(graph), graph)
    assert kg.union(empty, empty).num_vertices == 0
    lone = kg.Graph.from_edges([], [], vertices=["c"])
    assert_identical(kg.union(lone, graph), kg.Graph.from_edges(["a"], ["b"], [2.0], vertices=["c"]))


def test_computed_and_joined_attributes():
    old = kg.map_vertices(kg.Graph.from_edges([1], [2]), {"both": np.array([np.nan, 2]), "old": 7})
    new = kg.map_vertices(kg.Graph.from_edges([1], [3]), {"both": np.array([np.nan, 3], np.float32)})
    old = kg.join(old, pa.table({"id": [2], "city": ["Oslo"], "note": pa.array([None], pa.int64())}))
    new = kg.join(new, pa.table({"id": [1], "city": ["Rome"], "note": ["x"]}))
    found = kg.union(old, new).vertices().read_all().to_pydict()
    np.testing.assert_array_equal(found.pop("both"), [np.nan, 2, 3])
    assert found == {
        "id": [1, 2, 3],
        "old": [7, 7, None],
        "city": ["Rome", "Oslo", None],
        "note": ["x", None, None],
    }


def edge(source=1, target=2, weight=None, directed=True, **attributes):
    weights = None if weight is None else [weight]
    columns = {name: pa.array([value]) for name, value in attributes.items()}
    return kg.Graph.from_edges(np.array([source]), np.array([target]), weights, directed, attributes=columns)


def with_city(city):
    return kg.join(edge(), {1: city}, "city")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: (edge(), edge(directed=False)), "direction: directed in graph 1, and undirected in graph 2"),
        (lambda: (edge(), edge(), edge("a", "b")), "id type: integers in graph 1, and text in graph 3"),
        (lambda: (edge(), edge(2**63, 2**63)), "id type: int64 in graph 1, and uint64 in graph 2"),
        (lambda: (edge(weight=1), edge()), "edge attributes: 'weight' in graph 1, and none in graph 2"),
        (lambda: (edge(x=1), edge(x="a")), "edge attribute 'x': integers in graph 1, and text in graph 2"),
        (lambda: (edge(x=1), edge(x=2.0)), "edge attribute 'x': integers in graph 1, and floats in graph 2"),
        (lambda: (edge(x=2**53 + 1), edge(x=None)), "'x' is int64 in one graph .* 9007199254740993 would"),
        (lambda: (edge(x=NOON), edge(x=NOON.replace(tzinfo=datetime.UTC))), "timestamps in UTC in graph 2"),
        (lambda: (with_city("Oslo"), with_city(5)), "vertex attribute 'city': text in graph 1, and integers"),
        (lambda: (with_city("Oslo"), with_city("Rome")), "the vertex 1 has different values of 'city'"),
        (lambda: (with_city(4), with_city(5)), "the vertex 1 has different values of 'city'"),
        (lambda: ([edge(), edge()],), "argument 1 is a list"),
    ],
)
def test_a_difference_is_named(make, message):
    with pytest.raises(kg.InputError, match=message):
        kg.union(*make())


DAYS = ["1,7,2,7,x\n2,7,1,8,\n", "3,7,1,7,longer\n", "1,7,0,9,\n", "2,7,2,7,y\n"]
COLUMNS = {
    "plain": {"source": "from_bank", "target": "to_bank"},
    "undirected": {"source": "from_bank", "target": "to_bank", "directed": False, "ids": "text"},
    "bipartite": {"source": "from_bank", "target": "to_key", "bipartite": True},
    "parts": {"source": ["from_bank", "from_key"], "target": ["to_bank", "to_key"]},
}


@pytest.fixture
def days(tmp_path):
    paths = [tmp_path / f"day{number}.csv" for number in range(len(DAYS))]
    for path, text in zip(paths, DAYS, strict=True):
        path.write_text("from_bank,from_key,to_bank,to_key,note\n" + text)
    return paths


@pytest.mark.parametrize("columns", COLUMNS)
def test_saved_graphs_among_files(days, tmp_path, columns):
    how = COLUMNS[columns] | {"edge_attributes": ["note"]}
    saved = [path.with_suffix(".kvg") for path in days]
    for path, target in zip(days, saved, strict=True):
        kg.read(path, **how).save(target)
    expected = kg.read(days, **how)
    for data in ([saved[0], *days[1:]], [days[0], saved[1], days[2], saved[3]]):
        assert_identical(kg.read(data, **how), expected)
    found = kg.read(tmp_path / "*.kvg")
    assert_identical(found, expected)
    assert found.details | {"parts": len(days)} == expected.details


def test_reading_saved_graphs_with_settings(days, tmp_path):
    saved = tmp_path / "old.kvg"
    kg.read(days[0], **COLUMNS["plain"]).save(saved)
    how = COLUMNS["plain"] | {"vertices": pa.table({"id": [2, 50], "age": [20, 30]})}
    found = kg.read([days[1], saved, days[2]], **how | {"vertices": how["vertices"].to_reader()})
    assert_identical(found, kg.read([days[1], days[0], days[2]], **how))
    with pytest.raises(kg.InputError, match=r"directed in \S+old\.kvg, and undirected in \S+day1\.csv"):
        kg.read([saved, days[1]], **COLUMNS["undirected"])
    with pytest.raises(kg.InputError, match="directed does not apply to a saved graph"):
        kg.read([saved, saved], directed=False)
    with pytest.raises(kg.InputError, match=r"id type: ids with the parts \['bank', 'key'\] in graph 1"):
        kg.union(*(kg.read(days[0], **COLUMNS[name]) for name in ("parts", "bipartite")))


def test_vectors_and_lists_as_attributes():
    def graph(ids):
        vectors = np.array([[ids[0], 0.5]], np.float32)
        made = kg.Graph.from_edges(ids[:1], ids[1:], attributes={"place": vectors})
        made = kg.map_vertices(made, {"pair": np.array([[n, -n] for n in ids])})
        return kg.join(made, pa.table({"id": ids, "tags": [["x"] * n for n in ids]}))

    union = kg.union(graph([1, 2]), graph([2, 3]), kg.Graph.from_edges([], [], vertices=[4]))
    assert rows(union.edges()) == [(1, 2, [1, 0.5]), (2, 3, [2, 0.5])]
    assert rows(union.vertices()) == [*((n, [n, -n], ["x"] * n) for n in (1, 2, 3)), (4, None, None)]
