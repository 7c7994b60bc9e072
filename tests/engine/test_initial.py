"""`initial=` by id: a dict, or a result of a larger graph."""

import collections
import math

import pytest

import kvgraph as kg

RECORD = [("a", "int64"), ("b", "float32", 2)]


def start(graph, initial, value="float64", **options):
    program = kg.program(lambda v, messages: v.vote_to_halt(), value=value, compile=False)
    return kg.run(graph, program, initial=initial, **options)


@pytest.fixture(scope="module")
def ring(small_partitions):
    with small_partitions():
        return kg.Graph.from_edges(range(0, 200, 10), [*range(10, 200, 10), 0])


def test_a_dict_by_id(ring):
    zeros = dict.fromkeys(range(0, 200, 10), 0)
    given = {190: 2**60 + 1, 0: 5, 70: -1}
    assert start(ring, given, "int64").to_dict() == zeros | given
    assert start(ring, {}).to_dict() == zeros
    far = collections.defaultdict(lambda: math.inf, {70: 0})
    assert start(ring, far).to_dict() == dict.fromkeys(zeros, math.inf) | {70: 0}
    lists = start(ring, {70: [1, 2], 10: [3]}, "int8[]").to_arrow()["value"].to_pylist()
    assert lists == [{7: [1, 2], 1: [3]}.get(index, []) for index in range(20)]
    with pytest.raises(kg.InputError, match="dict by id, and the graph has no vertex with the id 5"):
        start(ring, {5: 1.0})
    with pytest.raises(kg.InputError, match="would change"):
        start(ring, {0: 0.5}, "int64")


def test_a_dict_is_by_field_if_all_its_keys_are_fields():
    graph, kind = kg.Graph.from_edges(["a", "b"], ["b", "c"]), [("a", "int64"), ("z", "int64")]
    assert start(graph, {"a": 7}, kind).values.tolist() == [(7, 0)] * 3
    assert start(graph, {"a": (1, 2), "c": (3, 4)}, kind).values.tolist() == [(1, 2), (0, 0), (3, 4)]
    assert start(graph, {"a": 1, "z": {"b": 2}}, kind).values.tolist() == [(1, 0), (1, 2), (1, 0)]
    with pytest.raises(kg.InputError, match="names the field 'y'"):
        start(graph, {"a": 1, "y": 2}, kind)


def test_for_objects_a_dict_is_a_constant(ring, recwarn):
    assert start(ring, {"seen": 1}, object).values.tolist() == [{"seen": 1}] * 20
    assert not recwarn
    with pytest.warns(kg.KvgraphWarning, match="its keys are ids"):
        assert start(ring, {10: 1}, object).values.tolist() == [{10: 1}] * 20


@pytest.mark.parametrize(
    ("value", "make"),
    [
        ("uint64", lambda i: 2**63 + i),
        (RECORD, lambda i: (i, (0.5, -i))),
        ("int16[]", lambda i: [i] * (i % 3)),
        (object, lambda i: (i, {"x"}) if i % 2 else None),
    ],
    ids=["number", "record", "list", "object"],
)
def test_a_result_of_the_graph_that_this_one_was_cut_from(ring, value, make):
    def fill(v, messages):
        v.value = make(v.id // 10)
        v.vote_to_halt()

    program = kg.program(fill, value=value, compile=False)
    cut = kg.subgraph(ring, vertices=lambda v: v.id % 30 > 0)
    found = start(cut, kg.run(ring, program), value, message_memory=0)
    assert repr(found.to_dict()) == repr(kg.run(cut, program).to_dict())
    grown = start(ring, found, value, default=make(1)).to_dict()
    expected = start(ring, make(1), value).to_dict() | found.to_dict()
    assert repr(grown) == repr(expected)


@pytest.mark.parametrize("name", [int, str])
def test_a_result_of_a_graph_that_overlaps(small_partitions, name):
    def graph_of(ids):
        with small_partitions():
            return kg.Graph.from_edges([name(i) for i in ids], [name(i) for i in reversed(ids)])

    old = [*range(20, 40), *range(60, 90, 3)]
    earlier = start(graph_of(old), {name(i): i for i in old}, "int64")
    for new in (old, range(100), range(0, 100, 17), range(21, 41), [95], [*old[:-1], 99]):
        expected = {name(i): i if i in old else -1 for i in new}
        assert start(graph_of(new), earlier, "int64", default=-1).to_dict() == expected
    empty = kg.subgraph(graph_of(old), vertices=lambda v: v.index < 0)
    assert start(graph_of([1]), start(empty, 0), default=-1).to_dict() == {name(1): -1}
    assert start(empty, earlier).to_dict() == {}


def test_a_result_must_have_every_vertex(ring):
    with pytest.raises(kg.InputError, match="no value for the vertex 20"):
        start(ring, start(kg.subgraph(ring, vertices={0, 10, 30}), 1.0))
    with pytest.raises(kg.InputError, match="text"):
        start(kg.Graph.from_edges(["0"], ["10"]), start(ring, 1.0))


@pytest.mark.parametrize("name", ["old.parquet", "old.csv"])
@pytest.mark.parametrize(
    ("value", "given", "default"),
    [
        ("int64", {0: 2**60 + 1, 30: -1}, 7),
        ("float64", {0: 0.1 + 0.2, 30: math.inf}, -1.0),
        ([("id", "int64"), ("b", "float64")], {0: (1, 0.5), 30: (2**60 + 1, 2.0)}, (-1, math.inf)),
    ],
    ids=["integer", "float", "record"],
)
def test_a_results_file(ring, tmp_path, name, value, given, default):
    path = tmp_path / name
    start(kg.Graph.from_edges([0, 5], [30, 0]), given, value).write(path)
    expected = dict.fromkeys(range(0, 200, 10), default) | given
    assert start(ring, str(path), value, default=default).to_dict() == expected
    with pytest.raises(kg.InputError, match=r"no value for the vertex 10.*default="):
        start(ring, path, value)


def test_the_default_is_for_whatever_initial_lacks(ring):
    nines = dict.fromkeys(range(0, 200, 10), 9)
    assert start(ring, None, default=9).to_dict() == nines
    assert start(ring, {10: 1}, default=9).to_dict() == nines | {10: 1}
    joined = kg.join(ring, {10: 2**60 + 1}, "big")
    assert start(joined, "big", "int64", default=9).to_dict() == nines | {10: 2**60 + 1}
    pair = [("a", "int64"), ("z", "int64")]
    assert start(ring, {"a": {0: 1}}, pair, default=(2, 3)).values.tolist() == [(1, 3)] + [(2, 3)] * 19
    with pytest.raises(kg.InputError, match=r"default=.*would change"):
        start(ring, {}, "int64", default=0.5)
    with pytest.raises(kg.InputError, match=r"no vertex attribute 'old\.csv'.*Nor is that a file"):
        start(ring, "old.csv")


def test_a_checkpoint_compares_the_dict(ring, tmp_path):
    options = {"checkpoint": tmp_path, "max_supersteps": 1}
    endless = kg.program(lambda v, messages: None, compile=False)
    with pytest.warns(kg.ConvergenceWarning):
        kg.run(ring, endless, initial={190: 1.0}, **options)
    with pytest.raises(kg.CheckpointError, match="initial values"):
        kg.run(ring, endless, initial={190: 2.0}, **options)
