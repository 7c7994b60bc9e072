"""Emitted rows come out by vertex and then as emitted, whatever way they took."""

import itertools
import warnings
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import run_options, samples
from tests.engine.routes import frontier
from tests.sweeps import examples

FIELDS = [("to", "vertex"), ("step", "int16"), ("way", ("vertex", 3)), ("pair", "float32", 2)]


@kg.program(emits=FIELDS)
def chatty(v, messages):
    for neighbor in v.neighbors[v.superstep :]:
        to = neighbor if v.superstep != 1 else kg.NO_VERTEX
        v.emit((to, v.superstep, (v.index, kg.NO_VERTEX, to), (0.5, v.out_degree)))
    if v.superstep == 3:
        v.vote_to_halt()


def expected_rows(graph):
    edges = graph.edges(both_ways=True).read_all().to_pylist()
    rows = []
    for source, own in itertools.groupby(edges, lambda edge: edge["source"]):
        targets = [edge["target"] for edge in own]
        for step in range(4):
            for to in (None if step == 1 else target for target in targets[step:]):
                way = [source] if to is None else [source, to]
                rows.append({"to": to, "step": step, "way": way, "pair": [0.5, len(targets)]})
    return rows


@settings(max_examples=examples(40))
@given(samples(), run_options, st.sampled_from(["ordinary", "interpreted", "on", "buffers", "resumed"]))
def test_rows_have_one_order_and_the_users_ids(small_partitions, tmp_path_factory, sample, options, way):
    graph = sample.graph(small_partitions)
    if way in ("on", "buffers"):
        with frontier(way):
            result = kg.run(graph, chatty, store=options.get("store"))
    elif way == "resumed":
        options = options | {"checkpoint": tmp_path_factory.mktemp("saved")}
        with warnings.catch_warnings(action="ignore"):
            kg.run(graph, chatty, max_supersteps=2, **options)
        result = kg.run(graph, chatty, **options)
    else:
        result = kg.run(graph, replace(chatty, compile=way == "ordinary"), **options)
    expected = expected_rows(graph)
    assert (len(result.emitted), result.emitted.to_arrow().to_pylist()) == (len(expected), expected)


def test_many_rows_of_one_vertex_spill_and_are_written(tmp_path):
    @kg.program(emits=[("n", "int64"), ("by", "vertex")], per_partition=True)
    def count(part):
        for start in range(0, 1_000_000, 250_000):
            rows = np.rec.fromarrays([np.arange(start, start + 250_000), np.ones(250_000, int)], names="n,by")
            part.emit(np.zeros(250_000, int), rows)
        part.vote_to_halt()

    result = kg.run(kg.Graph.from_edge_tuples([("a", "b")]), count, memory="4MB")
    assert result.stats["spilled_bytes"] > 8_000_000
    result.emitted.write(tmp_path / "rows.parquet")
    written = pq.read_table(tmp_path / "rows.parquet")
    assert np.array_equal(written["n"], np.arange(1_000_000))
    assert written["by"].unique().to_pylist() == ["b"]


def test_rows_name_vertices_that_were_added_or_removed():
    @kg.program(emits=[("by", "vertex")], compile=False)
    def succeed(v, messages):
        v.emit((v.index,))
        if v.id == 5:
            v.add_vertex(1, 0.0)
            v.remove_vertex(v.index)
        v.vote_to_halt()

    result = kg.run(kg.Graph.from_edges([5], [6]), succeed)
    assert (result.ids.tolist(), result.emitted.to_pandas()["by"].tolist()) == ([1, 6], [5, 6, 1])


def test_an_id_in_place_of_an_index_is_an_error_that_names_the_vertex():
    program = kg.program(lambda v, messages: v.emit((v.id,)), emits=[("a", "vertex")], compile=False)
    with pytest.raises(kg.ProgramError, match="vertex 7 emitted 7 as 'a', which takes a vertex's index"):
        kg.run(kg.Graph.from_edges([0], [7]), program)


@pytest.mark.parametrize("compile", [True, False])
def test_rows_must_be_declared(compile):
    with pytest.raises(kg.KvgraphError, match="must declare its rows"):
        kg.run(kg.Graph.from_edges([0], [7]), kg.program(lambda v, messages: v.emit((1,)), compile=compile))


def test_a_row_of_one_field_is_a_tuple_too():
    with pytest.raises(kg.CompileError, match=r"a record of a: give a tuple, which for one field is \(x,\)"):
        kg.run(kg.Graph.from_edges([0], [7]), kg.program(lambda v, messages: v.emit(1), emits=[("a", "i8")]))


@pytest.mark.parametrize(
    "fields",
    [
        "int64",
        [],
        [("a",)],
        [("a", "text")],
        [("a", object)],
        [("a", "i4")] * 2,
        [("", "vertex")],
        [("a", ())],
        [("a", ("vertex", 2), 3)],
    ],
)
def test_a_bad_declaration_is_refused(fields):
    with pytest.raises(kg.InputError, match="emit"):
        kg.program(emits=fields)


def test_only_the_awake_start_and_other_partitions_keep_their_first_values(small_partitions):
    @kg.program(value=[("a", "int32"), ("b", "float32", 2)], compile=False)
    def mark(v, messages):
        v.value.a += 1
        v.vote_to_halt()

    with small_partitions():
        graph = kg.Graph.from_edges(range(20), range(1, 21))
    with kg.Job(graph) as job:
        result = job.result(job.run(graph, mark, initial=(5, (1, 2)), awake=[9, 2, 9]))
        with pytest.raises(kg.InputError, match="from 0 to 20"):
            job.run(graph, mark, awake=[21])
    assert result.values["a"].tolist() == [5 + (index in (2, 9)) for index in range(21)]
    assert result.values["b"].tolist() == [[1, 2]] * 21
