"""The scores of given pairs, and Adamic and Adar's measure."""

import itertools
import math
from collections import Counter

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import kvgraph as kg
from tests.algorithms.samples import Sample, graph_of, run_options, samples
from tests.algorithms.test_emitting import SCORES, rows_of
from tests.sweeps import examples


def table_of(pairs):
    return pa.table({"source": [a for a, _ in pairs], "target": [b for _, b in pairs]})


def plain_score(sets, a, b, measure):
    if measure == "adamic_adar":
        members = [sum(shared in others for others in sets.values()) for shared in sets[a] & sets[b]]
        return math.fsum(1 / math.log(count) for count in members if count > 1)
    return SCORES[measure](sets[a], sets[b]) if sets[a] & sets[b] else 0


@pytest.mark.long
@settings(max_examples=examples(60))
@given(samples(), run_options, st.sampled_from([*SCORES, "adamic_adar"]), st.integers(0, 200))
def test_each_pair_has_its_row_in_order(small_partitions, sample, options, measure, count):
    ends = np.random.default_rng(count).integers(0, len(sample.ids), (count, 2))
    pairs = [(sample.ids[a], sample.ids[b]) for a, b in ends]
    sets = {vertex: set(neighbors) - {vertex} for vertex, neighbors in sample.network().adj.items()}
    result = kg.similar(sample.graph(small_partitions), measure=measure, pairs=table_of(pairs), **options)
    rows = rows_of(result)
    assert [row[:2] for row in rows] == pairs
    expected = [plain_score(sets, a, b, measure) for a, b in pairs]
    assert [row[2] for row in rows] == pytest.approx(expected, rel=1e-12 * (measure == "adamic_adar"), abs=0)
    assert Counter(result.to_dict()) == Counter(a for a, _ in pairs)


@pytest.mark.parametrize(
    ("measure", "theirs"), [("jaccard", nx.jaccard_coefficient), ("adamic_adar", nx.adamic_adar_index)]
)
def test_scores_are_networkxs(measure, theirs):
    network = nx.karate_club_graph()
    pairs = list(itertools.permutations(network, 2))[::-1]
    graph = kg.Graph.from_edge_tuples(list(network.edges), directed=False)
    found = rows_of(kg.similar(graph, measure=measure, pairs=table_of(pairs)))
    assert found == [(a, b, pytest.approx(score, rel=1e-12)) for a, b, score in theirs(network, pairs)]


@pytest.mark.long
@settings(max_examples=examples(25))
@given(samples(most=70), st.sampled_from([1, 3, None]), st.integers(0, 3))
def test_the_best_by_adamic_adar_have_the_bits_of_given_pairs(small_partitions, sample, top, hubs):
    spokes = [(v, hub, 1.0) for n, hub in enumerate(sample.ids[:hubs]) for v in sample.ids[n * 5 :]]
    graph = Sample(sample.ids, sample.edges + spokes, sample.directed).graph(small_partitions)
    pairs = table_of(list(itertools.permutations(sorted(sample.ids), 2)))
    expected = []
    scored = rows_of(kg.similar(graph, measure="adamic_adar", pairs=pairs))
    for _, rows in itertools.groupby(scored, lambda row: row[0]):
        expected += sorted((row for row in rows if row[2]), key=lambda row: -row[2])[:top]
    assert rows_of(kg.similar(graph, top, "adamic_adar", message_memory=0)) == expected


@pytest.mark.long
def test_pairs_and_edges_that_do_not_fit_give_the_same_bits(tmp_path):
    random = np.random.default_rng(0)
    sources = random.integers(0, 50_000, 600_000)
    graph = kg.Graph.from_edges(sources, random.zipf(1.3, 600_000) % 50_000, directed=False)
    ends = random.choice(graph.ids, (2, 400_000))
    ends[0, ::50] = 1  # the largest hub
    pq.write_table(pa.table({"u": ends[0], "v": ends[1]}), tmp_path / "pairs.parquet")
    free, bounded = (
        kg.similar(graph, measure="adamic_adar", pairs=tmp_path / "pairs.parquet", memory=memory).emitted
        for memory in (None, "4MB")
    )
    assert bounded.to_arrow().equals(free.to_arrow())
    assert np.array_equal([free.to_arrow()[name] for name in ("source", "target")], ends)


def test_a_file_of_pairs_is_read_as_the_graphs_ids(tmp_path):
    path = tmp_path / "pairs.csv"
    path.write_text("label,target,source\n1,7,007\n0,007,8\n")
    graph = kg.Graph.from_edges(["007", "7", "8"], ["x", "x", "y"])
    assert rows_of(kg.similar(graph, pairs=path)) == [("007", "7", 1), ("8", "007", 0)]


def test_unknown_ids_are_refused_or_skipped():
    graph = graph_of("b>x c>x")
    pairs = table_of([("a", "b"), ("c", "b"), ("b", "z"), ("d", "e"), ("x", "x")])
    with pytest.raises(kg.UnknownIdError, match=r"pairs= .* no vertex with the id 'a'.*skip_unknown"):
        kg.similar(graph, pairs=pairs)
    with pytest.warns(kg.KvgraphWarning, match="skipped 3 pairs of 5"):
        assert rows_of(kg.similar(graph, pairs=pairs, skip_unknown=True)) == [("c", "b", 1), ("x", "x", 0)]


@pytest.mark.parametrize(
    ("pairs", "cause"),
    [
        ([(1, 2)], "must be a path or a table"),
        (table_of([(1, 2), (2, None)]), "an id is missing"),
        (table_of([("1", "x")]), "'x' is not a 64-bit integer"),
        (
            pa.table({"one": [1], "red": [2], "big": [1]}),
            'cannot tell which columns .* named "source" and "target"',
        ),
    ],
)
def test_bad_pairs_get_no_advice_for_the_reader(pairs, cause):
    with pytest.raises(kg.InputError, match=cause) as error:
        kg.similar(kg.Graph.from_edges([1], [2]), pairs=pairs)
    assert "(--" not in str(error.value).replace("(--pairs)", "")
