"""`messages=`: what a run is given by id for its first superstep."""

import collections
import math

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import kvgraph as kg
from kvgraph.engine.delivery.plan import Plan, Route
from kvgraph.engine.delivery.planner import asking_for

IDS = range(0, 200, 10)


def note(v, messages):
    v.value = [
        message.tolist() if isinstance(message, np.generic | np.ndarray) else message for message in messages
    ]
    v.vote_to_halt()


def received(graph, messages, message="float64", **options):
    """Return the messages of each vertex that was called."""
    program = kg.program(note, value=object, message=message, compile=False)
    found = kg.run(graph, program, messages=messages, **options).to_dict()
    return {vertex: value for vertex, value in found.items() if value is not None}


@kg.program(combiner="min")
def nearer(v, messages):
    if messages[0] < v.value or v.superstep == 0:
        v.value = min(v.value, messages[0])
        v.send_to_neighbors(v.value, weighted="add")
    v.vote_to_halt()


@pytest.fixture(scope="module")
def ring(small_partitions):
    with small_partitions():
        return kg.Graph.from_edges(IDS, [*IDS[1:], 0])


@pytest.mark.parametrize("options", [{}, {"message_memory": 0, "threads": 2}])
def test_a_table_arrives_in_order_and_only_its_targets_are_called(ring, options):
    ids = np.random.default_rng(1).choice([0, 70, 80, 190], 3000)
    expected = collections.defaultdict(list)
    for row, vertex in enumerate(ids.tolist()):
        expected[vertex].append(row)
    stream = pa.table({"message": np.arange(3000), "id": ids}).to_reader(max_chunksize=100)
    assert received(ring, stream, "int64", **options) == expected


@pytest.mark.parametrize("ids", ["int64", "uint64", "text", "bytes"])
def test_a_store_arrives_by_partition_and_then_by_key(ring, ids):
    name = {"text": str, "bytes": lambda number: b"%d" % number}.get(ids, int)
    is_text = ids in ("text", "bytes")
    graph = kg.Graph.from_edges(["10", "70"], ["70", "80"]) if is_text else ring
    with kg.open_store(ids=ids, message="int32") as store:
        assert received(graph, store) == {}
        store.add(7, [name(70), name(10)], [1, 2])
        store.add(2, [name(70), name(70)], [3, 4], key=[9, 8])
        expected = {"10": [2], "70": [4, 3, 1]} if is_text else {10: [2], 70: [4, 3, 1]}
        assert received(graph, store) == expected
        assert store.count(2) == 2


@pytest.mark.parametrize(
    ("stored", "message", "items", "expected"),
    [
        (object, object, [(1, {2}), None], None),
        (object, "float64", [1, 2.5], None),
        ("text", object, ["a", ""], None),
        ("int16[]", "int64[]", [[], [1, 2]], None),
        ("bool", "bool", [True, False], None),
        (("float32", 2), ("float64", 2), [[1, 2], [3, 4]], None),
        ([("a", "int8"), ("b", "float64")], [("a", "int8"), ("b", "float64")], [(1, 2.0), (3, 4.0)], None),
        (pa.schema({"a": pa.int8()}), object, [{"a": 1}, {"a": None}], None),
        (pa.schema({"a": pa.int8()}), [("a", "int64")], [{"a": 1}, {"a": 2}], [(1,), (2,)]),
    ],
)
def test_each_type_of_message(ring, stored, message, items, expected):
    with kg.open_store(message=stored) as store:
        store.add(0, [30, 30], items)
        assert received(ring, store, message) == {30: expected or items}


def test_a_file_a_folder_and_a_dict(ring, tmp_path):
    pyarrow.csv.write_csv(pa.table({"id": [30, 0, 30], "message": [math.inf, 2, 0.5]}), tmp_path / "in.csv")
    assert received(ring, tmp_path / "in.csv") == {0: [2], 30: [math.inf, 0.5]}
    with kg.open_store(path=tmp_path / "inbox") as store:
        store.add(3, [190], [1.5])
    assert received(ring, str(tmp_path / "inbox")) == {190: [1.5]}
    assert received(ring, {10: (1, {2})}, object) == {10: [(1, {2})]}
    assert received(ring, {}) == {}


@pytest.mark.parametrize(
    ("messages", "words"),
    [
        ({10: 1, -5: 1}, "no vertex with the id -5"),
        ({10: 1, 75: 1}, "no vertex with the id 75"),
        ({2000: 1}, "no vertex with the id 2000"),
        ({"ten": 1}, "ids are integers, and these are text"),
        ({10: 0.5}, "would change"),
        (pa.table({"id": [10, 20], "message": [1, None]}), "null"),
        (pa.table({"id": [10], "a": [1], "b": [2]}), "must be named 'message'"),
        (pa.table({"id": [10]}), "left for the messages"),
        ([10], "expected a store, a table, a path or a dict"),
    ],
)
def test_what_is_refused(ring, messages, words):
    with pytest.raises(kg.InputError, match=f"messages=.*{words}"):
        received(ring, messages, "int64")


def test_a_program_by_partition_gets_them_combined_in_order(ring):
    @kg.program(per_partition=True, combiner="sum", aggregators={"awake": "sum"})
    def keep(part):
        part.aggregate("awake", part.awake.sum())
        for batch in part.messages():
            part.set_values(batch.ids, batch.messages)
        part.vote_to_halt()

    inbox = pa.table({"id": [70, 70, 70, 190], "message": [1e16, -1e16, 1.0, 5.0]})
    result = kg.run(ring, keep, messages=inbox)
    assert result.aggregated == {"awake": 2}
    assert result.to_dict() == dict.fromkeys(IDS, 0) | {70: 1, 190: 5}


@pytest.mark.parametrize("plan", [None, Plan(Route.SMALL_FRONTIER)])
def test_mended_distances_are_networkxs(small_partitions, plan):
    random = np.random.default_rng(2)
    old = list(zip(*random.integers(0, 60, (3, 120)).tolist(), strict=True))
    new = list(zip(*random.integers(0, 70, (3, 20)).tolist(), strict=True))
    start = old[0][0]
    with small_partitions(), asking_for(plan):
        graph = kg.Graph.from_edge_tuples(old)
        yesterday = kg.run(graph, nearer, initial=math.inf, messages={start: 0})
        graph = kg.union(graph, kg.Graph.from_edge_tuples(new))
        inbox = {source: math.inf for source, _, _ in new}
        today = kg.run(graph, nearer, initial=yesterday, default=math.inf, messages=inbox)
    model = nx.MultiDiGraph()
    model.add_weighted_edges_from(old + new)
    assert today.to_dict() == dict.fromkeys(model, math.inf) | nx.single_source_dijkstra_path_length(
        model, start
    )
    assert today.stats["steps"][0]["active"] == len(inbox)


def test_a_checkpoint_compares_the_messages_and_delivers_them_once(ring, tmp_path):
    @kg.program(compile=False)
    def pass_on(v, messages):
        v.value += sum(messages)
        if v.superstep < 3:
            v.send_to_neighbors(v.value)
        v.vote_to_halt()

    with pytest.warns(kg.ConvergenceWarning):
        kg.run(ring, pass_on, messages={10: 1.0}, checkpoint=tmp_path, max_supersteps=2)
    for other in ({10: 2.0}, {20: 1.0}, None):
        with pytest.raises(kg.CheckpointError, match="first messages"):
            kg.run(ring, pass_on, messages=other, checkpoint=tmp_path)
    resumed = kg.run(ring, pass_on, messages=pa.table({"id": [10], "message": [1]}), checkpoint=tmp_path)
    assert resumed.to_dict() == dict.fromkeys(IDS, 0) | dict.fromkeys([10, 20, 30, 40], 1)
    assert kg.run(ring, pass_on, messages={}, checkpoint=tmp_path).stats["supersteps"] == 0
