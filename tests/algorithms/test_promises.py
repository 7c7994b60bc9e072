"""What every algorithm owes to the engine: one answer, and checkpoints."""

import itertools
from contextlib import suppress
from functools import partial
from unittest import mock

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.algorithms.searches import summing


def betweenness(graph, **options):
    """It has several supersteps, as on a larger graph."""
    with mock.patch.multiple(summing, _GROUPS_AT_ONCE=3, _USUAL_GROUP=2):
        return kg.betweenness(graph, samples=30, **options)


ALGORITHMS = {
    "pagerank": partial(kg.pagerank, iterations=6),
    "pagerank-personal": partial(kg.pagerank, damping=0.2, weighted=True, personalize={"v3": 1, "v20": 2}),
    "sssp": partial(kg.sssp, source=["v3", "v20"], predecessors=True),
    "bfs": partial(kg.bfs, source=["v3", "v20"], predecessors=True),
    "reachable": partial(kg.reachable, sources=["v3", "v20"], time="weight"),
    "components": partial(kg.components, threshold=0.5),
    "scc": kg.scc,
    "communities": kg.communities,
    "weighted-communities": partial(kg.communities, weighted=True),
    "leiden": partial(kg.leiden, levels=True),
    "unique": lambda graph, **options: kg.components(graph, unique_by="source_file", **options),
    "cdlp": partial(kg.communities, iterations=4),
    "betweenness": betweenness,
    "harmonic": kg.harmonic,
    "hits": partial(kg.hits, iterations=3, weighted=True),
    "eigenvector": partial(kg.eigenvector, iterations=4),
    "random_walks": partial(kg.random_walks, length=5, walks=2),
    "node2vec": partial(kg.random_walks, length=5, walks=2, p=0.5, q=4, sources=["v3", "v20", "v7"]),
}
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)


@pytest.fixture(scope="module")
def graph(small_partitions):
    random = np.random.default_rng(5)
    sources, targets = ([f"v{end}" for end in ends] for ends in random.integers(0, 60, (2, 130)))
    with small_partitions(4, 3):
        graph = kg.Graph.from_edges(sources, targets, random.choice([0, 0.3, 0.7], 130))
    return kg.map_vertices(graph, {"source_file": lambda v: v.index % 4})


def rows(result):
    return result.to_arrow(), result.emitted and result.emitted.to_arrow()


@pytest.mark.long
@every_algorithm
def test_every_backend_budget_and_thread_count_gives_the_same_bits(graph, algorithm):
    expected = rows(algorithm(graph, threads=1))
    for options in (
        {"store": "memory", "threads": 4},
        {"store": "file", "memory": 1},
        {"store": "lmdb", "memory": "2kB", "block_size": 64},
        {"store": "rocksdb", "message_memory": 0},
    ):
        assert rows(algorithm(graph, **options)) == expected, options


def resumed_until_done(algorithm, graph, folder, budgets, step):
    """Stop after every few supersteps, and go on under the next budget."""
    for cap, memory in zip(itertools.count(step, step), itertools.cycle(budgets)):
        result = algorithm(graph, checkpoint=folder, max_supersteps=cap, memory=memory)
        if result.converged:
            assert cap > step
            return result
        assert result.stats["supersteps"] == cap
        assert list(folder.iterdir())


@pytest.mark.long
@every_algorithm
@pytest.mark.filterwarnings("ignore::kvgraph.errors.ConvergenceWarning")
def test_a_stopped_run_resumes_under_another_budget(graph, algorithm, tmp_path, capfd):
    expected = algorithm(graph)
    step = max(expected.stats["supersteps"] // 4, 1)
    result = resumed_until_done(algorithm, graph, tmp_path, [None, 1], step)
    assert rows(result) == rows(expected)
    assert "resuming at superstep" in capfd.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("budgets", [[1], [1, 1, 1, None]])
@pytest.mark.filterwarnings("ignore::kvgraph.errors.ConvergenceWarning")
def test_scc_resumes_while_it_shortens_a_ring(tmp_path, budgets):
    graph = kg.Graph.from_edges([*range(200), 200], [*range(1, 200), 0, 5])
    assert resumed_until_done(kg.scc, graph, tmp_path, budgets, 13).values.tolist() == [0] * 200 + [200]


@pytest.mark.long
@every_algorithm
def test_a_cap_is_reported(graph, algorithm):
    with pytest.warns(kg.ConvergenceWarning):
        result = algorithm(graph, max_supersteps=2)
    assert (result.converged, result.stats["supersteps"], len(result.values)) == (
        False,
        2,
        graph.num_vertices,
    )


@pytest.mark.long
@pytest.mark.parametrize("algorithm", [kg.spanning_forest, kg.bridges, kg.largest_component])
def test_a_graph_is_the_same_at_any_budget_and_after_every_stop(graph, algorithm, tmp_path):
    def edges(**options):
        made = algorithm(graph, **options)
        return made.load_stats["converged"] and made.edges().read_all()

    expected = edges(threads=1)
    assert len(expected) and edges(store="lmdb", memory="2kB", block_size=64).equals(expected)
    with pytest.warns(kg.ConvergenceWarning):
        stops = (edges(checkpoint=tmp_path, max_supersteps=n, memory=[None, 1][n % 2]) for n in range(1, 99))
        assert next(filter(None, stops)).equals(expected)


@pytest.mark.long
@pytest.mark.parametrize(
    "call",
    [
        partial(kg.diameter, directed=False),
        kg.assortativity,
        partial(kg.shortest_path, source="v3", target="v20"),
        lambda graph, **options: kg.similar(graph, 3, **options).emitted.to_arrow(),
        lambda graph, **options: kg.harmonic(graph, True, **options).to_arrow(),
    ],
)
@pytest.mark.filterwarnings("error::kvgraph.errors.ConvergenceWarning")
def test_other_answers_are_the_same_after_stops(graph, call, tmp_path):
    for cap in (1, 3, 9, 27, 81, None):
        with suppress(kg.KvgraphError, kg.ConvergenceWarning):
            found = call(graph, checkpoint=tmp_path, max_supersteps=cap, store="lmdb", message_memory=0)
            break
    assert cap != 1 and found and found == call(graph)


@pytest.mark.parametrize(
    ("call", "changed"),
    [(partial(kg.neighborhood, ids="v3", hops=5), {"directed": False}), (kg.eigenvector, {"weighted": True})],
)
def test_a_checkpoint_is_refused_to_other_arguments(graph, call, changed, tmp_path):
    with pytest.warns(kg.ConvergenceWarning):
        call(graph, checkpoint=tmp_path, max_supersteps=2)
    with pytest.raises(kg.CheckpointError, match="different"):
        call(graph, checkpoint=tmp_path, **changed)


@pytest.mark.parametrize(
    "name",
    [
        "pagerank",
        "components",
        "scc",
        "communities",
        "leiden",
        "betweenness",
        "harmonic",
        "hits",
        "eigenvector",
        "similar",
    ],
)
def test_an_empty_graph_has_an_empty_result(name):
    result = getattr(kg, name)(kg.Graph.from_edges([], []))
    assert (result.to_dict(), result.converged) == ({}, True)


@every_algorithm
def test_only_a_graph_will_do(algorithm):
    with pytest.raises(kg.InputError, match="expected a Graph"):
        algorithm("edges.csv")
