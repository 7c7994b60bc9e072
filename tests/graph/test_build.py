"""Building a graph, against plain lists."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.graph import partitioning as partitioning
from kvgraph.graph.build.source import EdgeBatch, Source, VertexBatch
from tests.sweeps import examples

INTEGERS = st.one_of(st.integers(-5, 20), st.integers(-(2**63), 2**63 - 1))
TEXTS = st.one_of(st.text("ab\0é\U0001f600", max_size=3), st.sampled_from(["007", "7", "NA", ""]))


def edge_lists(ids):
    return st.tuples(
        st.lists(st.tuples(ids, ids, st.floats(0, 9)), min_size=1, max_size=40), st.lists(ids, max_size=5)
    )


def rows(reader):
    return list(zip(*(column.to_pylist() for column in reader.read_all().columns), strict=True))


def in_order(vertex):
    return vertex.encode() if isinstance(vertex, str) else vertex


@settings(max_examples=examples(60))
@given(
    st.one_of(edge_lists(INTEGERS), edge_lists(TEXTS), edge_lists(st.integers(0, 300))),
    st.booleans(),
    st.sampled_from([{}, {"memory": 1000, "message_memory": 0, "block_size": 64}, {"store": "memory"}]),
)
def test_a_graph_holds_what_it_was_given(small_partitions, tmp_path_factory, given, directed, options):
    edges, extra = given
    with small_partitions():
        built = kg.Graph.from_edge_tuples(edges, directed, vertices=extra, **options)
    built.save(path := tmp_path_factory.mktemp("saved") / "graph.kvg")
    ids = sorted({end for edge in edges for end in edge[:2]} | set(extra), key=in_order)
    stored = []
    for source, target, weight in edges:
        stored.append((source, target, weight))
        if not directed and source != target:
            stored.append((target, source, weight))
    for graph in (built, kg.read(path, **options)):
        assert (graph.ids.tolist(), graph.num_edges, graph.directed) == (ids, len(edges), directed)
        assert rows(graph.edges(both_ways=True)) == sorted(stored, key=lambda edge: in_order(edge[0]))
        assert len(rows(graph.edges())) == len(edges)
        assert [graph.index_of(vertex) for vertex in ids] == list(range(len(ids)))
        summary = graph.describe()
        assert summary["loops"] == sum(source == target for source, target, _ in edges)
        assert summary["isolated"] == len(set(extra) - {end for edge in edges for end in edge[:2]})


@pytest.mark.long
@pytest.mark.parametrize("kind", ["int64", "uint64", "text"])
def test_a_dictionary_larger_than_the_budget(kind):
    random = np.random.default_rng(1)
    ids = random.integers(0, 2**64, 120_000 if kind == "text" else 900_000, np.uint64)
    ids = np.char.add("https://example.org/", ids.astype(str)) if kind == "text" else ids.view(kind)
    sources, targets = random.choice(ids, (2, len(ids)))
    graph = kg.Graph.from_edges(sources, targets, memory="4MB")
    assert graph.load_stats["spilled_bytes"] > 4e6
    expected, codes = np.unique(np.concatenate([sources, targets]), return_inverse=True)
    assert np.array_equal(graph.ids, expected)
    found, order = graph.edges(indexes=True).read_all(), np.argsort(codes[: len(ids)], kind="stable")
    assert np.array_equal(found["source"], codes[: len(ids)][order])
    assert np.array_equal(found["target"], codes[len(ids) :][order])


@pytest.mark.parametrize("last", [0, 2**26, 2**40, -1])
def test_small_ids_are_ranked_alike_whatever_id_comes_last(last):
    """Their bitmap is given up for that one, unless it is small too."""
    ends = np.random.default_rng(2).integers(0, 2_000_000, (2, 400_000)).astype(np.int32)
    graph = kg.Graph.from_edges(*ends, vertices=[last], memory="4MB")
    expected, codes = np.unique(np.append(ends.astype(np.int64), last), return_inverse=True)
    assert np.array_equal(graph.ids, expected)
    codes = codes[:-1].reshape(2, -1)
    found, order = graph.edges(indexes=True).read_all(), np.argsort(codes[0], kind="stable")
    assert np.array_equal([found["source"], found["target"]], codes[:, order])


@pytest.mark.parametrize("far", [9, 5_000_000, 2**40])
def test_vertices_without_edges_outlast_a_bitmap(far):
    source = Source([VertexBatch(np.array([7, 3])), EdgeBatch(np.array([0]), np.array([far]))])
    assert kg.read(source).ids.tolist() == [0, 3, 7, far]


def test_no_vertices_of_text_make_small_ids_text():
    edges, vertices = (
        pa.table({"source": [1, 2], "target": [2, 10]}),
        pa.table({"id": pa.array([], pa.string())}),
    )
    assert kg.read(edges, vertices=vertices).ids.tolist() == ["1", "10", "2"]


def test_a_graph_that_fits_never_touches_the_disk(tmp_path):
    graph = kg.Graph.from_edges(np.arange(200_000), np.arange(200_000) // 3, scratch=tmp_path / "unused")
    result = kg.pagerank(graph, iterations=2)
    assert graph.load_stats["spilled_bytes"] == result.stats["spilled_bytes"] == 0
    assert not (tmp_path / "unused").exists()


def test_scratch_lasts_until_the_graph_and_its_results_are_closed(scratch_files, tmp_path):
    graph = kg.Graph.from_edges(np.arange(50_000), np.arange(50_000) + 1, scratch=tmp_path, memory=1000)
    result = kg.pagerank(graph, iterations=1)
    graph.close()
    assert result.ids.tolist() == list(range(50_001))
    assert scratch_files(tmp_path)
    result.close()
    assert not scratch_files(tmp_path)
    with pytest.raises(kg.InputError, match="closed"):
        kg.pagerank(graph)


@pytest.mark.parametrize(
    ("ids", "arrow_type"),
    [
        (np.array([3, 1], np.int32), pa.int32()),
        (np.array([2**64 - 1, 1], np.uint64), pa.uint64()),
        ([2**64 - 1, 1], pa.uint64()),
        (pd.Series([3, 1], index=[9, 0], dtype="Int16"), pa.int16()),
        (pd.Series(["b", "a"], dtype="category"), None),
        (pl.Series(["b", "a"]), None),
        (pa.chunked_array([["b"], ["a"]]), pa.string()),
        (range(3, 0, -2), pa.int64()),
    ],
)
def test_typed_ids_come_back_as_given(ids, arrow_type):
    graph = kg.Graph.from_edges(ids, ids)
    assert graph.ids.tolist() == sorted(ids.to_pylist() if isinstance(ids, pa.ChunkedArray) else list(ids))
    assert arrow_type in (None, graph.id_type)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "2 sources, 1 targets"),
        (([1.0], [2.0]), "integers or text, not double"),
        (([1, None], [1, 2]), r"sources\[1\] is missing"),
        (([1], ["a"]), "all integers or all text"),
        (([1, "a"], [1, 2]), "sources must be all"),
        (([2**70], [1]), "64-bit"),
        (([True], [False]), "not bool"),
        (([1], [2], ["heavy"]), "must hold numbers"),
        (([1, 2], [2, 3], [1.0, None]), "weight of edge 1 is missing"),
        ((np.array([2**63], np.uint64), [-1]), "id -1"),
    ],
)
def test_bad_edges_are_refused(arguments, message):
    with pytest.raises(kg.InputError, match=message):
        kg.Graph.from_edges(*arguments)


def test_a_tuple_of_another_length_is_named():
    with pytest.raises(kg.InputError, match=r"edge 1 is \(2, 3, 4\)"):
        kg.Graph.from_edge_tuples([(1, 2), (2, 3, 4)])


@pytest.mark.parametrize("vertex", [3, -9, 2**70, "1", 1.5, None])
def test_an_unknown_id_is_named(vertex):
    with pytest.raises(kg.InputError, match="no vertex with the id"):
        kg.Graph.from_edges([1], [2]).index_of(vertex)


def test_no_edges_give_an_empty_result(tmp_path):
    kg.Graph.from_edges([], []).save(tmp_path / "empty.kvg")
    result = kg.pagerank(kg.read(tmp_path / "empty.kvg"))
    assert (result.to_dict(), result.converged, len(result.to_arrow())) == ({}, True, 0)


def test_too_many_vertices_are_refused(monkeypatch):
    monkeypatch.setattr(partitioning, "MAX_VERTICES", 3)
    with pytest.raises(kg.InputError, match="at most 3 vertices"):
        kg.Graph.from_edges([1, 2], [3, 4])


def test_the_memory_backend_names_the_others_past_the_budget():
    with pytest.raises(kg.BudgetError, match=r'needs about .* 1MB.*"file", "lmdb" or "rocksdb"'):
        kg.Graph.from_edges(np.arange(300_000), np.arange(300_000), store="memory", memory="1MB")


@pytest.mark.parametrize("row", [{"source": 1, "target": 2}, {1, 2}, "ab"])
def test_an_edge_must_have_its_ends_in_order(row):
    with pytest.raises(kg.InputError, match="edge 0 is"):
        kg.Graph.from_edge_tuples([row])


def test_padded_records_on_edges():
    @kg.program
    def total(v, messages):
        for record in v.edge_attribute("padded"):
            v.value += record["big"]
        v.vote_to_halt()

    padded = np.array([(1, 0.5), (2, 0.25), (3, 4.0)], np.dtype([("small", "i1"), ("big", "f8")], align=True))
    graph = kg.Graph.from_edges([1, 1, 2], [2, 2, 1], attributes={"padded": padded})
    assert kg.run(graph, total).to_dict() == {1: 0.75, 2: 4.0}


def test_a_partition_program_cannot_change_the_graph():
    @kg.program(per_partition=True)
    def meddle(part):
        for _, columns in part.edges.batches():
            columns["weight"] *= 0.5

    with pytest.raises(kg.ProgramError, match="read-only"):
        kg.run(kg.Graph.from_edges([1], [2], [3.0]), meddle)


def test_a_result_does_not_keep_the_edges_scratch(scratch_files, tmp_path):
    with kg.Graph.from_edges(
        *np.random.default_rng(0).integers(0, 99, (2, 500_000)), scratch=tmp_path, memory=1000
    ) as g:
        result = kg.pagerank(g, iterations=1)
    assert sum(scratch_files(tmp_path)) < 100_000
    assert len(result.ids) == 99
