"""An integer attribute with a null reads as float64 with NaN, as in pandas. A boolean one must be filled."""

import math

import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg

PRICES = np.arange(100.0)


@pytest.fixture
def people(small_partitions):
    """The one null is in the last partition."""
    with small_partitions(bits=1):
        return kg.join(kg.Graph.from_edges([1, 2], [3, 3]), {1: 10, 2: 40}, "age")


def column(graph, name):
    return graph.vertices().read_all()[name].to_pylist()


def same(found, expected):
    return np.array_equal(found, expected, equal_nan=True)


def test_an_unreached_vertex_is_not_near(people):
    graph = kg.join(people, kg.bfs(people, 1), "hops")
    assert kg.subgraph(graph, vertices=lambda v: v.hops <= 1).ids.tolist() == [1, 3]


def test_functions_of_many_rows(people):
    assert kg.subgraph(people, vertices=lambda v: v.age < 18).ids.tolist() == [1]
    assert same(column(kg.map_vertices(people, {"next": lambda v: v.age + 1}), "next"), [11, 41, math.nan])
    assert kg.subgraph(people, edges=lambda e: e.target_age < 18).num_edges == 0


def test_a_function_of_one_edge(people):
    def tell(e):
        e.send_to_source(e.target_age)

    assert same(kg.aggregate_messages(people, tell).values, [math.nan, math.nan, 0])


@pytest.mark.parametrize("compile", [True, False])
def test_programs(people, compile):
    @kg.program(compile=compile)
    def older(v, messages):
        v.value = v.attribute("age") + 1
        v.vote_to_halt()

    @kg.program(compile=compile)
    def priced(v, messages):
        v.value = PRICES[v.attribute("age")]
        v.vote_to_halt()

    assert same(kg.run(people, older).values, [11, 41, math.nan])
    with pytest.raises((kg.CompileError, kg.ProgramError)):
        kg.run(people, priced)
    assert kg.run(kg.subgraph(people, vertices={1, 2}), priced).values.tolist() == [10, 40]


def test_partition_programs_and_initial_values(people):
    @kg.program(value=("float64", 2), per_partition=True)
    def both(part):
        part.values = np.stack([part.attribute("age"), part.attribute("age", fill=7)], axis=1)
        part.vote_to_halt()

    def idle(v, messages):
        v.vote_to_halt()

    assert same(kg.run(people, both).values, [[10, 10], [40, 40], [math.nan, 7]])
    assert same(kg.run(people, kg.program(idle, compile=False), initial="age").values, [10, 40, math.nan])
    for initial in ("age", kg.bfs(people, 1), np.ma.array([1, 2, 3], mask=[0, 1, 0])):
        with pytest.raises(kg.InputError):
            kg.run(people, kg.program(idle, value="int64", compile=False), initial=initial)


@pytest.mark.long
@pytest.mark.parametrize("compile", [True, False])
def test_a_new_vertex_brings_the_first_null(compile):
    @kg.program(compile=compile)
    def grow(v, messages):
        if v.superstep == 0:
            v.add_vertex(9, 0.0)
        v.value = v.attribute("size")
        v.vote_to_halt()

    graph = kg.map_vertices(kg.Graph.from_edges([1], [2]), {"size": lambda v: 5 * v.id})
    result = kg.run(graph, grow)
    assert same(result.values, [5, 10, math.nan]) and column(result.graph, "size") == [5, 10, None]


def test_only_the_fields_with_nulls_become_floats():
    rows = pa.array([{"a": 2**60 + 1, "b": None}, {"a": 3, "b": 4}])
    graph = kg.map_vertices(kg.Graph.from_edges([1], [2]), {"row": rows})
    mapped = kg.map_vertices(graph, {"a": lambda v: v.row["a"], "b": lambda v: v.row["b"]})
    assert column(mapped, "a") == [2**60 + 1, 3] and same(column(mapped, "b"), [math.nan, 4])


def test_losing_a_digit_is_an_error_only_when_it_is_read(people):
    graph = kg.join(people, {1: 2**60 + 1}, "account")
    assert kg.subgraph(graph, vertices=lambda v: v.age > 0).ids.tolist() == [1, 2]
    with pytest.raises(kg.InputError, match=r"'account' has nulls.*lose digits"):
        kg.subgraph(graph, vertices=lambda v: v.account > 0)


def test_a_fill_is_exact(people):
    assert column(kg.map_vertices(people, {"x": lambda v: v.attribute("age", fill=-1)}), "x") == [10, 40, -1]
    with pytest.raises(kg.ProgramError, match="truncated"):
        kg.map_vertices(people, {"x": lambda v: v.attribute("age", fill=0.5)})


def test_what_is_masked_is_null(people):
    doubled = kg.map_vertices(people, {"x": lambda v: v.id + np.ma.masked_equal(v.id, 2)})
    assert column(doubled, "x") == [2, None, 6]
    masked = np.ma.array([1, 2, 3], mask=[0, 1, 0])
    assert column(kg.map_vertices(people, {"x": masked}), "x") == [1, None, 3]


UNFILLED = r"'fraud' has nulls among its booleans.*v\.attribute\('fraud', fill=False\)"


@pytest.fixture
def suspects(people):
    return kg.join(people, {1: True, 2: False}, "fraud")


def test_a_null_boolean_is_not_false_in_operators(suspects):
    def tell(e):
        e.send_to_source(not e.target_fraud)

    for call in (
        lambda: kg.subgraph(suspects, vertices=lambda v: ~v.fraud),
        lambda: kg.subgraph(suspects, edges=lambda e: ~e.target_fraud),
        lambda: kg.map_edges(suspects, {"x": "target_fraud"}),
        lambda: kg.aggregate_messages(suspects, tell),
    ):
        with pytest.raises(kg.InputError, match=UNFILLED):
            call()
    assert kg.subgraph(suspects, vertices="fraud").ids.tolist() == [1]
    assert kg.subgraph(suspects, vertices=lambda v: ~v.attribute("fraud", fill=True)).ids.tolist() == [2]
    known = kg.subgraph(suspects, vertices={1, 2})
    assert kg.subgraph(known, vertices=lambda v: ~v.fraud).ids.tolist() == [2]


@pytest.mark.parametrize("compile", [True, False])
def test_a_null_boolean_is_not_false_in_programs(suspects, compile):
    @kg.program(value=bool, compile=compile)
    def cleared(v, messages):
        v.value = not v.attribute("fraud")
        v.vote_to_halt()

    with pytest.raises(kg.InputError if compile else kg.ProgramError, match=UNFILLED):
        kg.run(suspects, cleared)
    filled = kg.map_vertices(suspects, {"fraud": lambda v: v.attribute("fraud", fill=True)})
    assert kg.run(filled, cleared).values.tolist() == [False, True, False]


def test_a_null_boolean_is_not_false_by_partition_or_at_the_start(suspects):
    @kg.program(value=bool, per_partition=True)
    def cleared(part, fill):
        part.values = ~part.attribute("fraud", fill)
        part.vote_to_halt()

    assert kg.run(suspects, cleared, params={"fill": True}).values.tolist() == [False, True, False]
    with pytest.raises(kg.ProgramError, match=UNFILLED):
        kg.run(suspects, cleared, params={"fill": None})
    with pytest.raises(kg.InputError, match=UNFILLED):
        kg.run(suspects, cleared, params={"fill": True}, initial="fraud")


UNFILLED_EDGES = r"'fraud' was read with nulls.*e\.attribute\('fraud', fill=False\)"


@pytest.fixture
def payments():
    return kg.Graph.from_edges([1, 2, 3], [2, 3, 1], attributes={"fraud": [True, False, None]})


def edge_column(graph, name):
    return graph.edges().read_all()[name].to_pylist()


def test_an_edge_s_null_boolean_is_neither_true_nor_false_in_operators(payments):
    def tell(e):
        e.send_to_source(1 if e.fraud else 0)

    for call in (
        lambda: kg.subgraph(payments, edges=lambda e: ~e.fraud),
        lambda: kg.map_edges(payments, {"x": lambda e: np.where(e.fraud, 1, 0)}),
        lambda: kg.map_edges(payments, {"weight": "fraud"}),
        lambda: kg.aggregate_messages(payments, tell),
        lambda: kg.merge_edges(payments, "max"),
    ):
        with pytest.raises(kg.InputError, match=UNFILLED_EDGES):
            call()
    assert edge_column(kg.subgraph(payments, edges="fraud"), "source") == [1]
    cleared = kg.subgraph(payments, edges=lambda e: ~e.attribute("fraud", fill=True))
    assert edge_column(cleared, "source") == [2]


@pytest.mark.parametrize("compile", [True, False])
def test_an_edge_s_null_boolean_is_neither_true_nor_false_in_programs(payments, compile):
    @kg.program(value=bool, compile=compile)
    def cleared(v, messages):
        v.value = not v.edge_attribute("fraud")[0]
        v.vote_to_halt()

    with pytest.raises(kg.InputError if compile else kg.ProgramError, match=UNFILLED_EDGES):
        kg.run(payments, cleared)
    filled = kg.map_edges(payments, {"fraud": lambda e: e.attribute("fraud", fill=False)})
    assert kg.run(filled, cleared).values.tolist() == [False, True, True]


def test_a_partition_program_reads_only_the_other_attributes(payments):
    @kg.program(value="int64", per_partition=True)
    def last_target(part, names):
        for sources, edges in part.edges.batches(names):
            (targets,) = edges.values()
            part.set_values(sources, targets)
        part.vote_to_halt()

    assert kg.run(payments, last_target, params={"names": None}).values.tolist() == [1, 2, 0]
    with pytest.raises(kg.ProgramError, match=UNFILLED_EDGES):
        kg.run(payments, last_target, params={"names": ["fraud"]})


def test_an_edge_s_null_boolean_comes_back_as_it_was_given(payments, tmp_path):
    payments.save(tmp_path / "payments.kvg")
    for graph in (payments, kg.read(tmp_path / "payments.kvg"), kg.merge_edges(payments, "last")):
        assert graph.edges().schema.field("fraud").type == pa.bool_()
        assert edge_column(graph, "fraud") == [True, False, None]
    assert edge_column(kg.map_edges(payments, {"copy": "fraud"}), "copy") == [True, False, None]
    assert edge_column(kg.reverse(payments), "fraud") == [None, True, False]


def test_a_fill_serves_any_edge_attribute():
    graph = kg.Graph.from_edges([1, 2], [2, 3], attributes={"fee": [None, 2], "note": ["a", None]})
    filled = kg.map_edges(graph, {"fee": lambda e: e.attribute("fee", fill=-1)})
    assert edge_column(filled, "fee") == [-1, 2]
    blank = kg.subgraph(graph, edges=lambda e: e.attribute("note", fill="") == "")
    assert edge_column(blank, "source") == [2]


def test_a_null_boolean_is_not_false_in_vectors(people, payments):
    pairs = pa.array([[True, None]] * 3, pa.list_(pa.bool_(), 2))
    with pytest.raises(kg.InputError, match="nulls among its booleans"):
        kg.Graph.from_edges([1, 2, 3], [2, 3, 1], attributes={"fraud": pairs})
    with pytest.raises(kg.InputError, match="without gaps"):
        kg.map_edges(payments, {"x": lambda e: pairs[: len(e)]})
    with pytest.raises(kg.InputError, match=UNFILLED):
        kg.subgraph(kg.map_vertices(people, {"fraud": pairs}), vertices=lambda v: ~v.fraud[:, 1])
