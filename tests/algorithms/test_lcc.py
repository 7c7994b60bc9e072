import itertools

import numpy as np
import pytest
from hypothesis import given, settings

import kvgraph as kg
from kvgraph.options import BACKENDS
from tests.operators.helpers import models, run_options
from tests.sweeps import examples


def by_definition(model):
    simple, edges = model.simple(), {edge[:2] for edge in model.stored()}
    pairs = {vertex: list(itertools.permutations(simple[vertex], 2)) for vertex in model.ids}
    return {vertex: len(edges.intersection(some)) / max(len(some), 1) for vertex, some in pairs.items()}


@settings(max_examples=examples(60))
@given(models(), run_options)
def test_against_the_definition(small_partitions, model, options):
    assert kg.lcc(model.load(small_partitions), **options).to_dict() == by_definition(model)


def test_loops_and_repeats_are_ignored():
    edges = map(tuple, ["ab", "ba", "ab", "bc", "ca", "cc", "cd", "ee"])
    assert kg.lcc(kg.Graph.from_edge_tuples(edges, directed=False)).values.tolist() == [1, 1, 1 / 3, 0, 0]


def test_an_empty_graph():
    assert kg.lcc(kg.Graph.from_edges([], [])).aggregated == {"mean": 0}


def test_resuming_from_a_checkpoint(small_partitions, tmp_path):
    with small_partitions(4, 6):
        graph = kg.Graph.from_edges(*np.random.default_rng(6).integers(0, 60, (2, 900)))
    with pytest.warns(kg.ConvergenceWarning):
        kg.lcc(graph, checkpoint=tmp_path, max_supersteps=2)
    with pytest.raises(kg.CheckpointError):
        kg.triangles(graph, checkpoint=tmp_path)
    assert kg.lcc(graph, checkpoint=tmp_path, memory="1MB").values.tobytes() == kg.lcc(graph).values.tobytes()


@pytest.mark.parametrize("store", BACKENDS)
@pytest.mark.parametrize("name", ["example-directed", "example-undirected"])
def test_ldbc(shared_data, name, store):
    ids, expected = np.loadtxt(shared_data / "ldbc" / f"{name}-LCC", unpack=True)
    result = kg.lcc(kg.read(shared_data / "ldbc" / f"{name}.properties"), store=store, message_memory=0)
    assert result.to_dict() == pytest.approx(dict(zip(ids, expected, strict=True)), rel=1e-4)


@pytest.mark.parametrize(
    ("file", "mean"),
    [
        ("Wiki-Vote.txt", 0.1409),
        ("email-Eu-core.txt", 0.3994),
        ("luxembourg_osm.mtx", 0.0006),
        ("rome99.gr", 0.0303),
        ("out.moreno_crime_crime", 0),
    ],
)
def test_public_graphs(shared_data, file, mean):
    result = kg.lcc(kg.read(shared_data / file, directed=False))
    assert round(result.aggregated["mean"], 4) == round(result.values.mean(), 4) == mean
