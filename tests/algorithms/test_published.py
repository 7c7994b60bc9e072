"""Known answers for public graphs: ranks, paths, components and communities."""

import functools

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.options import BACKENDS

LDBC = {
    "PR": lambda graph, start: kg.pagerank(graph, iterations=2),
    "BFS": kg.bfs,
    "SSSP": kg.sssp,
    "WCC": lambda graph, start: kg.components(graph),
    "CDLP": lambda graph, start: kg.communities(graph, iterations=2),
}


@pytest.fixture(scope="module")
def public(shared_data):
    return functools.cache(lambda name: kg.read(shared_data / name))


@pytest.mark.parametrize("store", BACKENDS)
@pytest.mark.parametrize(("name", "start"), [("example-directed", 1), ("example-undirected", 2)])
@pytest.mark.parametrize("algorithm", LDBC)
def test_ldbc_reference_outputs(shared_data, algorithm, name, start, store):
    graph = kg.read(shared_data / "ldbc" / f"{name}.properties", store=store, message_memory=0)
    rows = [line.split() for line in (shared_data / "ldbc" / f"{name}-{algorithm}").read_text().splitlines()]
    found = LDBC[algorithm](graph, start).to_dict()
    if algorithm in ("PR", "SSSP"):
        assert found == pytest.approx({int(vertex): float(value) for vertex, value in rows}, rel=1e-4)
    else:
        assert found == {
            int(vertex): None if int(value) == 2**63 - 1 else int(value) for vertex, value in rows
        }


def count_and_largest(result):
    sizes = np.unique(result.values, return_counts=True)[1]
    return len(sizes), sizes.max()


@pytest.mark.parametrize(
    ("name", "vertices", "rows", "weak", "strong"),
    [
        ("Wiki-Vote.txt", 7_115, 103_689, (24, 7_066), (5_816, 1_300)),
        ("email-Eu-core.txt", 1_005, 25_571, (20, 986), (203, 803)),
        ("luxembourg_osm.mtx", 114_599, 119_666, (1, 114_599), (1, 114_599)),
        ("rome99.gr", 3_353, 8_870, (1, 3_353), (1, 3_353)),
        ("out.moreno_crime_crime", 1_380, 1_476, (20, 1_263), (20, 1_263)),
    ],
)
@pytest.mark.parametrize("memory", [None, "50kB"])
def test_sizes_and_components(public, name, vertices, rows, weak, strong, memory):
    graph = public(name)
    assert (graph.num_vertices, graph.num_edges) == (vertices, rows)
    assert count_and_largest(kg.components(graph, memory=memory)) == weak
    assert count_and_largest(kg.scc(graph, memory=memory)) == strong


def test_ranks_on_wiki_vote(public):
    ranks = kg.pagerank(public("Wiki-Vote.txt")).to_dict()
    assert [ranks[4037], ranks[15]] == pytest.approx([0.004607174, 0.003679864], rel=1e-6)


def test_hops_in_luxembourg(public):
    hops = kg.bfs(public("luxembourg_osm.mtx"), 1).values
    assert (hops.max(), hops.sum()) == (1_034, 43_781_025)


def test_distances_in_rome(public):
    distances = kg.sssp(public("rome99.gr"), 1).values
    assert (distances.max(), distances.sum()) == (69_102, 116_006_476)
