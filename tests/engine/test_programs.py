"""Programs as users write them, and what `kg.run` takes beside them."""

import math
import subprocess
import sys
import textwrap
import types

import numpy as np
import pyarrow as pa
import pytest

import kvgraph as kg
from kvgraph.compiler.usercode import UserCode

both_modes = pytest.mark.parametrize("compiled", [True, False], ids=["compiled", "interpreted"])


@pytest.fixture(scope="module")
def graph():
    return kg.Graph.from_edges([1, 1, 2, 3, 4], [2, 3, 3, 1, 3], [1.0, 4.0, 0.5, 1.0, 2.0], vertices=[5])


@both_modes
def test_shortest_paths_as_the_paper_has_them(graph, compiled):
    @kg.program(value="float64", message="float64", combiner="min", compile=compiled)
    def distances(v, messages):
        if v.superstep == 0:
            v.value = math.inf
        best = 0.0 if v.id == 1 else math.inf
        for m in messages:
            best = min(best, m)
        if best < v.value:
            v.value = best
            for neighbor, weight in zip(v.neighbors, v.weights):  # noqa: B905 - Numba has no `strict`
                v.send(neighbor, best + weight)
        v.vote_to_halt()

    assert kg.run(graph, distances).to_dict() == {1: 0, 2: 1, 3: 1.5, 4: math.inf, 5: math.inf}


@both_modes
def test_messages_behave_as_a_list_does(compiled):
    """One zero is still a message, and floats add from first to last."""
    sent = [0.1 * number**3 for number in range(40)]

    @kg.program(value=("float64", 5), compile=compiled)
    def idioms(v, messages):
        if v.superstep == 0:
            if v.neighbors:
                v.send_to_neighbors(sent[v.index])
        else:
            v.value = (
                (1 if messages else 0) + (2 if not messages else 0),
                sum(messages),
                messages.sum(),
                min(messages, default=-1),
                max(messages) if messages else -1,
            )
            v.vote_to_halt()

    result = kg.run(kg.Graph.from_edges(range(40), [1] + [0] * 39), idioms).to_dict()
    total = 0.0
    for message in sent[1:]:
        total += message
    assert result[0] == [1, total, total, sent[1], sent[39]]
    assert result[1] == [1, 0, 0, 0, 0]
    assert result[2] == [2, 0, 0, -1, -1]


@pytest.mark.parametrize("combiner", ["sum", "min", "max"])
def test_named_combiners_go_by_item_in_vectors_and_compare_records_as_tuples(combiner):
    def tell(v, messages):
        if v.superstep == 0:
            v.send(0, [(2, 1), (1, 7), (1, 9), (2, 0)][v.index])
        for message in messages:
            v.value = message
        v.vote_to_halt()

    square = kg.Graph.from_edges([0, 2], [1, 3])
    kinds = ("int64", 2), [("a", "int64"), ("b", "int64")]
    expected = {"sum": ([6, 17], (6, 17)), "min": ([1, 0], (1, 7)), "max": ([2, 9], (2, 1))}[combiner]
    for kind, merged in zip(kinds, expected, strict=True):
        program = kg.program(tell, value=kind, message=kind, combiner=combiner, compile=False)
        assert kg.run(square, program).to_dict()[0] == merged


def scaled(v, messages, factor=1.0, table=None, start=0):
    v.value = v.value + factor * table[v.index] + (v.index == start)
    v.vote_to_halt()


def test_parameters_are_not_compiled_in(graph, caplog):
    program = kg.program(scaled)
    assert kg.run(graph, program, params={"table": np.zeros(5)}).values.tolist() == [1, 0, 0, 0, 0]
    caplog.set_level("INFO", "kvgraph.compiler")
    params = {"factor": 2, "table": [1.0, 2.0, 3.0, 4.0, 5.0], "start": np.int64(4)}
    assert kg.run(graph, kg.program(scaled), params=params).values.tolist() == [2, 4, 6, 8, 11]
    assert not caplog.records
    with pytest.raises(kg.InputError, match="has no parameter 'facter'"):
        kg.run(graph, program, params={"facter": 2})
    with pytest.raises(kg.CompileError, match="the parameter 'table', a dict"):
        kg.run(graph, program, params={"table": {}})


def test_initial_values(graph):
    def start(initial, on=graph, **kinds):
        program = kg.program(lambda v, messages: v.vote_to_halt(), compile=False, **kinds)
        return kg.run(on, program, initial=initial)

    assert start(None).values.tolist() == [0] * 5
    assert start(None, value=object).values.tolist() == [None] * 5
    assert start([1, 2], value="int8[]").to_arrow()["value"].to_pylist() == [[1, 2]] * 5
    assert start(start(np.arange(5.0)), value="int64").values.tolist() == [0, 1, 2, 3, 4]
    aged = kg.read(pa.table({"source": [1], "target": [2]}), vertices=pa.table({"id": [2, 1], "age": [7, 8]}))
    fields = [("age", "int32"), ("rank", "float64"), ("seen", "bool")]
    assert start({"age": "age", "rank": 0.5}, aged, value=fields).values.tolist() == [
        (8, 0.5, 0),
        (7, 0.5, 0),
    ]
    with pytest.raises(kg.InputError, match="4 values for 5 vertices"):
        start(np.arange(4))
    with pytest.raises(kg.InputError, match="would change"):
        start(math.inf, value="int64")


@both_modes
def test_attributes_and_the_fields_of_a_record(small_partitions, compiled):
    edges = pa.table({"source": [0, 0, 5, 5], "target": [5, 1, 0, 5], "toll": [1, 2, 4, 8]})
    with small_partitions():
        vertices = pa.table({"id": range(6), "age": range(10, 16)})
        graph = kg.read(edges, vertices=vertices, edge_attributes=["toll"])

    @kg.program(value=[("age", "int16"), ("tolls", "float32")], compile=compiled)
    def read(v, messages):
        v.value.age = v.attribute("age")
        for toll in v.edge_attribute("toll"):
            v.value.tolls += toll
        for place, toll in enumerate(v.in_edge_attribute("toll")):
            v.value.tolls += 100 * toll * (v.in_neighbors[place] + 1)
        v.vote_to_halt()

    tolls = [3 + 400 * 6, 200, 0, 0, 0, 12 + 100 + 800 * 6]
    assert kg.run(graph, read).values.tolist() == list(zip(range(10, 16), tolls, strict=True))


def test_in_edge_attributes_follow_the_changes_to_a_graph():
    edges = pa.table({"source": [0, 1, 2], "target": [3, 3, 3], "toll": [1, 2, 4]})

    @kg.program(value="int64[]", compile=False)
    def prune(v, messages):
        v.value = v.in_edge_attribute("toll")
        if v.superstep:
            v.vote_to_halt()
        elif v.index == 3:
            v.remove_edge(1, 3)
            v.add_edge(3, 3)

    assert kg.run(kg.read(edges, edge_attributes=["toll"]), prune).values[3].tolist() == [1, 4, 0]


def test_a_run_overrides_compile(graph):
    seen = []

    @kg.program
    def note(v, messages):
        seen.append(v.index)
        v.vote_to_halt()

    kg.run(graph, note, compile=False)
    assert seen == list(range(5))


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ({"value": "int64[]"}, r"its value has the type int64\[\]"),
        ({"message": object}, "its message has the type object"),
        ({"aggregators": {"all": kg.Aggregator("or", object)}}, "'all' has the type object"),
    ],
)
def test_a_program_that_its_types_make_interpreted_says_so_once(graph, recwarn, declared, cause):
    program = kg.program(lambda v, messages: v.superstep and v.vote_to_halt(), **declared)
    kg.run(graph, program, compile=False)
    assert not recwarn
    with pytest.warns(kg.KvgraphWarning, match=cause) as caught:
        kg.run(graph, program)
    assert [each.filename for each in caught] == [__file__]


def test_random_is_uniform_and_keyed_by_seed_vertex_superstep_and_draw():
    def draw(v, messages):
        v.value[v.superstep] = v.random()
        if v.superstep:
            v.value[2] = v.random()
            v.vote_to_halt()

    graph = kg.Graph.from_edges(range(0, 1000, 2), range(1, 1000, 2))
    first, again, other = (
        kg.run(graph, kg.program(draw, value=("float64", 3), compile=compiled), seed=seed).values
        for seed, compiled in ((1, True), (1, False), (2, True))
    )
    assert np.array_equal(first, again)
    assert len(np.unique([first, other])) == 6000
    assert np.abs(np.sort(first.ravel()) - np.linspace(0, 1, 3000)).max() < 0.03


def test_a_cap_warns_at_the_callers_line(graph):
    @kg.program(compile=False)
    def count(v, messages):
        v.value += 1
        if v.value == 3:
            v.vote_to_halt()

    with pytest.warns(kg.ConvergenceWarning, match="cap of 2 supersteps") as caught:
        capped = kg.run(graph, count, max_supersteps=2)
    assert (capped.converged, capped.values[0], caught[0].filename) == (False, 2, __file__)
    assert kg.run(graph, count, max_supersteps=3).converged


def test_a_notebook_has_no_source_file_and_may_change_a_global_or_a_helper(graph):
    cell = {}
    exec("def offset(x): return x + BASE\ndef show(v, messages): v.value = offset(1); v.vote_to_halt()", cell)
    program = kg.program(cell["show"])
    for code, expected in (("BASE = 10", 11), ("BASE = 20", 21), ("def offset(x): return x - BASE", -19)):
        exec(code, cell)
        assert kg.run(graph, program).values[0] == expected


@pytest.mark.long
def test_the_cache_on_disk_notices_a_changed_helper_in_another_file(tmp_path):
    script = """
        import kvgraph as kg, helpers
        @kg.program
        def show(v, messages):
            v.value = helpers.answer()
            v.vote_to_halt()
        print(kg.run(kg.Graph.from_edges([1], [2]), show).values[0])
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    for answer in (1, 22):
        (tmp_path / "helpers.py").write_text(f"def answer(): return {answer}")
        done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
        assert done.stdout == f"{answer}.0\n", done.stderr


def test_a_fingerprint_follows_closures_arrays_modules_and_methods():
    table, module = np.zeros(3), types.ModuleType("mine")
    module.LIMIT = 1

    class Rules:
        rate = 1

        def apply(self, v):
            return v.in_degree * self.rate

    rules = Rules()

    def function(v, messages):
        return table[0] + module.LIMIT + rules.apply(v) + late

    seen = [UserCode(function).fingerprint]
    late = 0
    for change in (
        lambda: table.fill(1),
        lambda: vars(module).update(LIMIT=2),
        lambda: setattr(Rules, "rate", 2),
    ):
        seen.append(UserCode(function).fingerprint)
        change()
    assert len({*seen, UserCode(function).fingerprint}) == 5
    assert UserCode(function).fingerprint == UserCode(function).fingerprint
    assert "in_degree" in UserCode(function).names
