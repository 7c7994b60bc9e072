"""A float32 weight meets a threshold as it does in pandas, and a float64 weight exactly."""

import networkx as nx
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import kvgraph as kg

# As float32, 0.9 and 0.7 are rounded down, and 0.1 up.
WEIGHTS = np.array([0.9, np.nextafter(np.float32(0.9), 0), 0.7, 0.1, 1], np.float32)
SOURCES, TARGETS = np.arange(0, 10, 2), np.arange(1, 10, 2)


def joined(graph, threshold):
    labels = kg.components(graph, threshold=threshold).values
    return (labels[SOURCES] == labels[TARGETS]).tolist()


def columns(weights):
    return {"source": SOURCES, "target": TARGETS, "weight": weights}


def from_parquet(weights, folder):
    pq.write_table(pa.table(columns(weights)), folder / "in.parquet")
    return kg.read(folder / "in.parquet")


def from_arrays(weights, folder=None):
    return kg.Graph.from_edges(SOURCES, TARGETS, weights)


def from_attribute(weights):
    return kg.Graph.from_edges(SOURCES, TARGETS, attributes={"score": weights})


def from_networkx(weights, folder):
    network = nx.DiGraph()
    network.add_weighted_edges_from(zip(SOURCES.tolist(), TARGETS.tolist(), weights, strict=True))
    return kg.read(network)


LOADERS = {
    "arrays": from_arrays,
    "tuples": lambda w, _: kg.Graph.from_edge_tuples(zip(SOURCES, TARGETS, w, strict=True)),
    "pandas": lambda w, _: kg.read(pd.DataFrame(columns(w))),
    "polars": lambda w, _: kg.read(pl.DataFrame(columns(w))),
    "parquet": from_parquet,
    "networkx": from_networkx,
    "scipy": lambda w, _: kg.read(scipy.sparse.csr_array((w, (SOURCES, TARGETS)), shape=(10, 10))),
    "attribute": lambda w, _: kg.map_edges(from_attribute(w), {"weight": "score"}),
    "function": lambda w, _: kg.map_edges(from_attribute(w), {"weight": lambda e: e.score}),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("loader", LOADERS)
def test_thresholds_compare_as_in_pandas(loader, dtype, tmp_path):
    weights = WEIGHTS.astype(dtype)
    graph = LOADERS[loader](weights, tmp_path)
    for threshold in (0.9, 0.7, 0.1, 0.100000002):
        assert joined(graph, threshold) == (pd.Series(weights) >= threshold).tolist()
    assert kg.subgraph(graph, edges=lambda e: e.weight >= 0.9).num_edges == (pd.Series(weights) >= 0.9).sum()
    assert kg.sssp(graph, 0).to_dict()[1] == 0.8999999761581421


def test_half_precision():
    assert joined(from_arrays(np.array([0.9, 0.899, 0, 0, 1], np.float16)), 0.9) == [1, 0, 0, 0, 1]


def reopened(graph, path):
    graph.save(path) if path.suffix == ".kvg" else kg.write(graph, path)
    return kg.read(path)


@kg.program(compile=False)
def add_a_loop(v, messages):
    v.add_edge(v.index, v.index, 0.123)
    v.vote_to_halt()


CHANGES = {
    "saved": lambda g, folder: reopened(g, folder / "g.kvg"),
    "parquet": lambda g, folder: reopened(g, folder / "g.parquet"),
    "arrow": lambda g, folder: reopened(g, folder / "g.arrow"),
    "reversed": lambda g, _: kg.reverse(g),
    "merged": lambda g, _: kg.merge_edges(g),
    "ordered": lambda g, _: kg.order_pairs(g, directed=False),
    "subgraph": lambda g, _: kg.subgraph(g, edges=lambda e: e.weight > 0.5),
    "picked": lambda g, _: kg.map_edges(g, {"weight": lambda e: np.where(e.weight > 0.5, e.weight, 0)}),
    "program": lambda g, _: kg.run(g, add_a_loop).graph,
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_precision_survives(change, tmp_path):
    assert joined(CHANGES[change](from_arrays(WEIGHTS), tmp_path), 0.9) == [1, 0, 0, 0, 1]


def test_new_float64_weights_are_compared_exactly():
    scores = np.array([0.89999999, 0.9, 0, 0, 1])
    graph = kg.Graph.from_edges(SOURCES, TARGETS, WEIGHTS, attributes={"score": scores})
    for how in ("score", lambda e: e.score):
        assert joined(kg.map_edges(graph, {"weight": how}), 0.9) == [0, 1, 0, 0, 1]
    assert "weight_type" not in kg.merge_edges(graph, count="weight").details
    assert graph.details["weight_type"] == "float32"


def test_the_range_in_a_warning_is_as_it_was_given():
    with pytest.warns(kg.KvgraphWarning, match=r"from 0\.1 to 0\.9,"):
        kg.components(from_arrays(WEIGHTS.clip(max=0.9)), threshold=95)
