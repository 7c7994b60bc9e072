"""Programs that change the graph, against the model and by example."""

import tempfile
import warnings

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.options import BACKENDS
from tests.engine.cases import OPTIONS, cases, roll, rows

LETTERS = ("a", "é", "語", "😀")


def integer(number):
    return (number - 20) * 10**11


def text(number):
    return LETTERS[number % 4] * (1 + number // 16) + LETTERS[number // 4 % 4]


def absorb(v, messages):
    """Everything that a vertex can see shows in its value."""
    total = (v.value * 3 + v.index + v.num_vertices) % 1000003
    for message in messages:
        total = (total * 31 + message) % 1000003
    for edge in range(v.out_degree):
        total = (total * 17 + v.neighbors[edge] + int(v.weights[edge] * 8)) % 1000003
    v.value = total


def rewire(v, salt, near, rate):
    """Changes by index. `near` is any index, perhaps a removed vertex's."""
    neighbor = int(v.neighbors[roll(salt, v, 20, v.out_degree)]) if v.out_degree else near
    if roll(salt, v, 21, rate) == 0:
        v.remove_edge(v.index, neighbor)
    if roll(salt, v, 22, rate) == 0:
        v.set_weight(v.index, neighbor, 0.5 * roll(salt, v, 23, 4))
    if roll(salt, v, 24, rate) == 0:
        v.add_edge(near, v.index)
        v.add_edge(neighbor, near, 0.5 * roll(salt, v, 25, 4))
    if roll(salt, v, 26, 4 * rate) == 0:
        v.remove_vertex(neighbor if roll(salt, v, 27, 2) else v.index)


def by_index(v, messages, salt, rate, count):
    absorb(v, messages)
    for edge in range(v.in_degree):
        v.value = (v.value * 13 + v.in_neighbors[edge] + int(v.in_weights[edge] * 8)) % 1000003
    if v.superstep < 5:
        near = roll(salt, v, 0, count)
        v.send(near, v.value)
        v.send_to_neighbors(v.value + 1)
        if (salt + v.superstep) % 3:
            rewire(v, salt, near, rate)
    if v.superstep >= 5 or roll(salt, v, 1, 2):
        v.vote_to_halt()


def with_ids(name):
    def by_id(v, messages, salt, rate, count):
        absorb(v, messages)
        if v.superstep < 4:
            near, first, second = (
                roll(salt, v, 0, count),
                name(roll(salt, v, 2, 48)),
                name(roll(salt, v, 3, 48)),
            )
            v.send(near, v.value)
            if roll(salt, v, 4, rate) == 0:
                v.send_to_id(first, v.value + 1)
            v.send(near, v.value + 2)
            v.send_to_neighbors(v.value + 3)
            if (salt + v.superstep) % 3:
                rewire(v, salt, near, rate)
                choice = roll(salt, v, 5, 3 * rate)
                if choice < 2:
                    v.add_vertex(second, v.value)
                elif choice == 2:
                    v.remove_vertex(v.by_id(second))
                elif choice == 3:
                    v.add_edge(v.by_id(first), v.by_id(second), 1.5)
                elif choice == 4:
                    v.remove_edge(v.index, v.by_id(second))
                elif choice == 5:
                    v.add_edge(v.index, v.by_id(second))
        if v.superstep >= 4 or roll(salt, v, 1, 2):
            v.vote_to_halt()

    return by_id


def rouse(master):
    master.broadcast(salt=master.params["salt"] + master.messages + master.awake + master.num_vertices)
    if master.superstep == 2:
        master.wake_all()


def edge_list(graph):
    edges = graph.edges(both_ways=True).read_all().to_pylist()
    return [(edge["source"], edge["target"], edge.get("weight", 1.0)) for edge in edges]


def assert_as_modelled(result, model):
    assert result.to_dict() == model.by_id()
    assert result.ids.tolist() == result.graph.ids.tolist() == sorted(model.by_id())
    assert edge_list(result.graph) == model.edge_list()
    assert result.graph.num_edges == sum(model.directed or s <= t for s, t, _ in model.edge_list())
    assert rows(result) == model.steps


KINDS = {
    "indexes": (by_index, integer),
    "integers": (with_ids(integer), integer),
    "text": (with_ids(text), text),
}


@st.composite
def jobs(draw, kind):
    """A case, the arguments of a program, its parameters, and the model's run of it."""
    function, name = KINDS[kind]
    case, combiner = draw(cases(name)), draw(st.sampled_from([None, "sum"]))
    params = {
        "salt": draw(st.integers(0, 10**6)),
        "rate": draw(st.sampled_from([2, 6])),
        "count": len(case.ids),
    }
    arguments = {
        "function": function,
        "value": "int64",
        "message": "int64",
        "combiner": combiner,
        "master": rouse,
    }
    return case, arguments, params, case.model().run(function, 7, params, combiner, master=rouse)


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_changes_are_the_models(small_partitions, kind):
    @settings(max_examples=9)
    @given(jobs(kind), OPTIONS)
    def check(job, drawn):
        case, arguments, params, model = job
        graph = case.graph(small_partitions)
        for compiled in (True, False):
            how = drawn if compiled else {}
            with small_partitions():
                result = kg.run(
                    graph, kg.program(**arguments, compile=compiled), params=params, initial=7, **how
                )
            assert_as_modelled(result, model)
        assert (graph.ids.tolist(), edge_list(graph)) == (sorted(case.ids), case.model().edge_list())

    check()


@pytest.mark.long
@pytest.mark.parametrize("kind", KINDS)
def test_a_checkpoint_holds_the_changes(small_partitions, kind):
    @settings(max_examples=4)
    @given(jobs(kind), st.permutations(BACKENDS))
    def check(job, stores):
        case, arguments, params, model = job
        graph, program = case.graph(small_partitions), kg.program(**arguments)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", kg.ConvergenceWarning)
            for store, cap in zip(stores, (1, 2, 4, None), strict=True):
                how = {"checkpoint": folder, "max_supersteps": cap, "store": store}
                result = kg.run(graph, program, params=params, initial=7, **how)
        assert_as_modelled(result, model)

    check()


def interpreted(graph, function, initial=None, **arguments):
    """Call `function(v)` for each vertex in the first superstep."""

    def once(v, messages):
        if v.superstep == 0:
            function(v)
        v.vote_to_halt()

    return kg.run(graph, kg.program(once, compile=False, **arguments), initial=initial)


@pytest.fixture
def path():
    return kg.Graph.from_edges([1, 2], [2, 3])


def test_a_damaged_checkpoint_leaves_none_of_its_changes(small_partitions, tmp_path):
    with small_partitions():
        graph = kg.Graph.from_edges(range(12), range(1, 13))

    @kg.program(compile=False)
    def shift(v, messages):
        if v.index == v.superstep < 3:
            v.remove_vertex(v.index)
            v.add_vertex(100 + v.superstep, 1.0)
        if v.superstep >= 3:
            v.vote_to_halt()

    with pytest.warns(kg.ConvergenceWarning):
        kg.run(graph, shift, checkpoint=tmp_path, max_supersteps=2)
    (file,) = tmp_path.glob("*.checkpoint")
    whole = file.read_bytes()
    for position in range(40, len(whole), len(whole) // 12):
        file.write_bytes(whole[:position] + bytes([whole[position] ^ 1]) + whole[position + 1 :])
        assert kg.run(graph, shift, checkpoint=tmp_path).ids.tolist() == [*range(3, 13), 100, 101, 102]


def test_a_message_to_a_missing_id_can_be_an_error(path):
    with pytest.raises(kg.ProgramError, match="in superstep 0 to the id 9, which no vertex has"):
        interpreted(path, lambda v: v.send_to_id(9, 1.0), missing_ids="error")
    with pytest.raises(kg.ProgramError, match="to the id 2,"):
        interpreted(path, lambda v: (v.remove_vertex(1), v.send_to_id(2, 1.0)), missing_ids="error")
    added = interpreted(path, lambda v: (v.send_to_id(9, 1.0), v.add_vertex(9, v.id)), missing_ids="error")
    assert added.to_dict() == {1: 0, 2: 0, 3: 0, 9: 1}
    with pytest.raises(kg.InputError, match="missing_ids"):
        kg.program(by_index, missing_ids="ignore")


def test_the_changed_graph_is_an_ordinary_one(path, tmp_path):
    changed = interpreted(path, lambda v: (v.add_edge(v.index, v.by_id(0), v.id), v.remove_vertex(1))).graph
    changed.save(tmp_path / "changed.kvg")
    for graph in (changed, kg.read(tmp_path / "changed.kvg")):
        assert edge_list(graph) == [(1, 0, 1.0), (3, 0, 3.0)]
        assert (graph.index_of(0), graph.index_of(3)) == (0, 2)
        assert graph.describe()["in_degree"]["max"] == 2
    assert path.edge_attributes == []
    assert interpreted(path, lambda v: None).graph is None


@pytest.mark.parametrize("ids", [[1, 2], ["a", "b"]])
def test_every_vertex_can_go(ids):
    result = interpreted(kg.Graph.from_edges(ids, ids[::-1]), lambda v: v.remove_vertex(v.index))
    assert (result.to_dict(), result.graph.num_vertices, result.graph.num_edges) == ({}, 0, 0)


def test_attributes_stay_with_their_vertices_and_edges(small_partitions):
    people = pa.table({"id": [1, 2, 3, 4, 5], "name": list("abcde"), "age": [10, 20, 30, 40, 50]})
    with small_partitions():
        edges = pa.table({"source": [1, 4], "target": [4, 5], "year": [1999, 2001]})
        graph = kg.read(edges, vertices=people, edge_attributes=["year"])

    def change(v):
        if v.id == 1:
            v.remove_vertex(v.by_id(2))
            v.remove_vertex(v.by_id(3))
            v.add_vertex(3, 0.0)
            v.add_edge(v.index, v.by_id(0))

    changed = interpreted(graph, change).graph
    assert changed.vertices().read_all().to_pydict() == {
        "id": [0, 1, 3, 4, 5],
        "name": [None, "a", None, "d", "e"],
        "age": [None, 10, None, 40, 50],
    }
    assert changed.edges().read_all().to_pydict()["year"] == [1999, 0, 2001]


def test_objects_as_values_and_messages(path):
    def grow(v, messages):
        if v.superstep == 0:
            v.send_to_id(-1, (v.id,))
            for number in range(150):
                v.add_vertex(1000 - number, {"by": v.id, "number": number})
        v.value = messages or v.value
        v.vote_to_halt()

    result = kg.run(path, kg.program(grow, value=object, message=object, compile=False), initial=("new",))
    added = {1000 - number: {"by": 1, "number": number} for number in range(150)}
    assert result.to_dict() == {-1: [(1,), (2,), (3,)], 1: ("new",), 2: ("new",), 3: ("new",), **added}


@pytest.mark.parametrize(("dtype", "new"), [("int16", 10**15), ("uint64", 2**64 - 1)])
def test_a_new_id_comes_back_exactly(dtype, new):
    graph = kg.Graph.from_edges(np.array([1], dtype), np.array([2], dtype))
    assert interpreted(graph, lambda v: v.add_vertex(new, 1.0)).ids.tolist() == [1, 2, new]


@pytest.mark.parametrize(
    ("request_of", "complaint"),
    [
        (lambda v: v.remove_vertex(3), "3 is no vertex's index"),
        (lambda v: v.add_edge(0, -1), "-1 is no vertex's index"),
        (lambda v: v.add_vertex("x", 0.0), "ids are integers, not str"),
        (lambda v: v.send_to_id(2**63, 0.0), "as int64"),
        (lambda v: v.set_weight(0, 1, "heavy"), "a weight is a number"),
    ],
)
def test_a_bad_request_is_the_programs_error(path, request_of, complaint):
    with pytest.raises(kg.ProgramError, match=f"vertex 1 in superstep 0: .*{complaint}"):
        interpreted(path, request_of)


def test_compiled_requests_are_checked_too(path):
    with pytest.raises(kg.CompileError, match="ids are integers, not a string"):
        kg.run(path, kg.program(lambda v, messages: v.add_vertex("x", 0.0)))
    with pytest.raises(kg.ProgramError, match="3 is no vertex's index"):
        kg.run(path, kg.program(lambda v, messages: v.remove_vertex(v.id)), max_supersteps=1)


def test_many_changes_under_a_small_budget():
    """A hub's edits and the ids span many blocks, batches and sorting buckets."""
    count = 3 * 15_000

    @kg.program(value="int64", message="int64", combiner="sum")
    def split(v, messages):
        if v.superstep == 0:
            v.add_edge(0, v.by_id(-v.id - 1))
            v.send_to_id(-v.id - 1, v.id)
            if v.id % 3 == 1:
                v.remove_vertex(v.index)
        v.value = sum(messages)
        v.vote_to_halt()

    ids = np.arange(count)
    result = kg.run(kg.Graph.from_edges(ids, (ids + 1) % count), split, memory="8MB")
    kept = ids[ids % 3 != 1]
    assert np.array_equal(result.ids, np.concatenate([ids - count, kept]))
    assert np.array_equal(result.values, np.concatenate([ids[::-1], 0 * kept]))
    edges = result.graph.edges().read_all()
    assert np.array_equal(edges["source"], np.concatenate([0 * ids, ids[2::3]]))
    assert np.array_equal(edges["target"], np.concatenate([-ids - 1, (ids[2::3] + 1) % count]))
