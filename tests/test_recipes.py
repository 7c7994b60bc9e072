"""The programs of docs/recipes.md give what NumPy and SciPy do, on a larger graph and at a small budget."""

import contextlib
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from tests.test_docs import BLOCK, ROOT

sparse = pytest.importorskip("scipy.sparse")
pytestmark = [pytest.mark.long, pytest.mark.extra]

COUNT = 200
#: With loops and parallel edges. The last vertices have no edge.
SOURCES, TARGETS = np.random.default_rng(0).integers(0, COUNT - 5, (2, 700))
HOUR = np.timedelta64(1, "h")
SPILLING = {"memory": "1MB", "message_memory": 0}


@pytest.fixture(scope="module")
def page(tmp_path_factory):
    """The names that the page's code defines, and the `folder` that it has written to."""
    path = ROOT / "docs" / "recipes.md"
    names = {"__name__": "recipes", "folder": tmp_path_factory.mktemp("recipes")}
    with contextlib.chdir(names["folder"]):
        for block in BLOCK.finditer(path.read_text()):
            exec(compile(block[3], path, "exec"), names)
    return SimpleNamespace(**names)


@pytest.fixture(scope="module")
def contacts(small_partitions):
    with small_partitions(6, 6):
        return kg.Graph.from_edges(SOURCES, TARGETS, directed=False, vertices=range(COUNT))


@pytest.fixture(scope="module")
def adjacency():
    directed = sparse.coo_array((np.ones(len(SOURCES)), (SOURCES, TARGETS)), (COUNT, COUNT)).tocsr()
    return directed + directed.T - sparse.diags_array(directed.diagonal())


def test_the_table_of_features(page):
    table = pq.read_table(page.folder / "features.parquet").to_pydict()
    ids, sources, targets = (np.array(x) for x in (table["id"], page.rows["source"], page.rows["target"]))
    paid = (ids[:, None] == sources) * page.rows["amount"].to_numpy()
    received = (ids[:, None] == targets) * page.rows["amount"].to_numpy()
    network = nx.MultiDiGraph(list(zip(sources, targets, strict=True)))
    ranks = nx.pagerank(network, tol=1e-10)
    assert table == {
        "id": sorted(network),
        "value": pytest.approx([ranks[vertex] for vertex in ids], abs=1e-5),
        "payments_in": np.count_nonzero(received, axis=1).tolist(),
        "received": received.sum(axis=1).tolist(),
        "paid": paid.sum(axis=1).tolist(),
        "largest_in": received.max(axis=1).tolist(),
        "triangles": [nx.triangles(nx.Graph(network), vertex) for vertex in ids],
    }


@pytest.mark.parametrize("hours", [0, 5, 100])
def test_fan_in(page, hours):
    sources, targets = SOURCES % 15, TARGETS % 30
    times = np.datetime64("2024-03-01", "s") + np.random.default_rng(3).integers(0, 60, len(sources)) * HOUR
    times[::9] = np.datetime64("NaT", "s")
    graph = kg.read(pa.table({"source": sources, "target": targets, "time": times}), edge_attributes=["time"])
    expected = np.zeros(30, int)
    for target, end in zip(targets, times, strict=True):
        inside = (targets == target) & (times <= end) & (times >= end - hours * HOUR)
        expected[target] = max(expected[target], len(np.unique(sources[inside])))
    found = kg.run(graph, page.fan_in, params={"window": hours * HOUR}, **SPILLING)
    assert found.values.tolist() == expected.tolist()


def test_feature_propagation(page, contacts, adjacency):
    known = np.random.default_rng(1).random((COUNT, 2))
    known[1::3] = np.nan
    known[::6, 0] = np.nan
    given = np.flatnonzero(~np.isnan(known[:, 1]))
    graph = kg.join(contacts, pa.table({"id": given, "profile": known[given].tolist()}))
    scales = sparse.diags_array(np.maximum(adjacency.sum(axis=1), 1) ** -0.5)
    expected = np.nan_to_num(known)
    for _ in range(5):
        expected = np.where(np.isnan(known), scales @ adjacency @ scales @ expected, known)
    assert kg.run(graph, page.propagate, params={"rounds": 5}, **SPILLING).values == pytest.approx(expected)


def test_fastrp(page, contacts, adjacency):
    vectors = kg.run(contacts, page.fastrp, params={"weights": [1.0]}).values
    assert np.mean(vectors > 0) == pytest.approx(1 / 6, abs=0.02) == np.mean(vectors < 0)
    weights = [0.25, 1.0, 1.0, 0.5]
    expected = np.zeros_like(vectors)
    for weight in weights:
        expected += weight * vectors
        vectors = adjacency @ vectors
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
    found = kg.run(contacts, page.fastrp, params={"weights": weights}, **SPILLING).values
    assert found == pytest.approx(expected)


def test_alternating_least_squares(page):
    stars = np.random.default_rng(2).integers(1, 6, len(SOURCES))
    users, items = np.unique([SOURCES % 40, TARGETS % 30 + 40], return_inverse=True)[1].reshape(2, -1)
    graph = kg.map_vertices(
        kg.Graph.from_edges(users, items, stars, directed=False), {"is_item": lambda v: v.id >= 40}
    )
    factors = kg.run(graph, page.als, params={"turns": 0, "penalty": 0.1}).values.copy()
    ridge = np.sqrt(0.1) * np.eye(page.RANK)
    for own, theirs in [(users, items), (items, users)] * 3:
        for vertex in np.unique(own):
            inputs = np.vstack([factors[theirs[own == vertex]], ridge])
            factors[vertex] = np.linalg.lstsq(inputs, np.append(stars[own == vertex], [0] * page.RANK))[0]
    found = kg.run(graph, page.als, params={"turns": 6, "penalty": 0.1}, **SPILLING).values
    assert found == pytest.approx(factors)
