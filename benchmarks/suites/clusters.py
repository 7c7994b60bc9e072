"""Leiden, spanning forests and bridges against igraph, and the price of several thresholds."""

from __future__ import annotations

import random
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import planted
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources

MEMORY = "128MB"
THRESHOLDS = [0.9, 0.95, 0.99]
#: Public graphs, which are looked for beside the checkout.
PUBLIC = Path(__file__).parents[3] / "shared" / "data"
PUBLIC_NAMES = (
    "email-Eu-core.txt",
    "Wiki-Vote.txt",
    "out.moreno_crime_crime",
    "rome99.gr",
    "luxembourg_osm.mtx",
)


def run(bench: Bench) -> dict[str, list[Row]]:
    graph = {"folder": bench.data, "count": bench.pick(3000, 1_000_000)}
    planted.arrays(**graph)
    rows, found = [], {}
    for name, times in {"leiden": 3, "spanning_forest": 5, "bridges": 1}.items():
        theirs = bench.measure(peer, needs=["igraph"], name=name, **graph)
        row = bench.must(ours, name=name, memory=None, rounds=bench.pick(1, 3), **graph)
        bench.faster(f"{name}, against igraph", row, theirs, times)
        expect(name == "leiden" or not theirs or row["digest"] == theirs["digest"], f"the edges of {name}")
        seconds = {"kvgraph, s": row["seconds"], "igraph, s": theirs["seconds"] if theirs else "skipped"}
        rows.append({"Algorithm": name, "Budget": "", **seconds, **resources(row)})
        found[name] = row, theirs

    unbounded, theirs = found["leiden"]
    row = bench.must(ours, name="leiden", memory=MEMORY, rounds=1, **graph)
    expect(row["digest"] == unbounded["digest"], "leiden differs from the unbounded run")
    bench.within_budget("leiden", row, MEMORY)
    bench.at_most(f"leiden in {MEMORY}, against unbounded", row["seconds"] / unbounded["seconds"], 3)
    rows.insert(1, {"Algorithm": "leiden", "Budget": MEMORY, "kvgraph, s": row["seconds"], **resources(row)})

    scores = [("planted", [unbounded["modularity"]], [theirs["modularity"]])] if theirs else []
    for name in bench.pick((), PUBLIC_NAMES) if PUBLIC.is_dir() else ():
        if both := bench.measure(modularities, needs=["igraph"], path=PUBLIC / name):
            scores.append((name, both["ours"], both["theirs"]))
    behind = [statistics.median(b) - statistics.median(a) for _, a, b in scores]
    bench.at_most("leiden's modularity below igraph's, at worst", max(behind, default=None), 0.005, "")

    timed = bench.must(thresholds, rounds=bench.pick(1, 15), **graph)
    bench.at_most("components at three thresholds, against one", timed["three"] / timed["one"], 1.5)
    rows += [{"Algorithm": f"components at {n}", "kvgraph, s": timed[n]} for n in ("one", "three")]
    table = [{"Graph": name, "kvgraph": _spread(a), "igraph": _spread(b)} for name, a, b in scores]
    return {"clusters": rows, "modularity": table}


def _spread(scores: list[float]) -> str:
    return f"{statistics.median(scores):.4f}" + f" ({min(scores):.4f} to {max(scores):.4f})" * (
        len(scores) > 1
    )


def _digest(*columns: np.ndarray) -> str:
    import xxhash

    return xxhash.xxh3_64_hexdigest(b"".join(np.asarray(column, np.int64).tobytes() for column in columns))


def _of_edges(sources: np.ndarray, targets: np.ndarray) -> str:
    return _digest(
        np.sort(np.minimum(sources, targets).astype(np.int64) << 32 | np.maximum(sources, targets))
    )


def ours(meter: Meter, folder: str, count: int, name: str, memory: str | None, rounds: int) -> Row:
    """Calls on an undirected graph that is loaded, as far as the budget lets it be."""
    import kvgraph as kg

    weighted, options = name == "spanning_forest", {"threads": 2, "memory": memory, "scratch": meter.scratch}
    getattr(kg, name)(kg.read(planted.saved(folder, 20_000, weighted), **options))  # loads the kernels
    graph = kg.read(planted.saved(folder, count, weighted), **options)
    graph.describe()
    found = meter.median_of(rounds, lambda: getattr(kg, name)(graph))
    meter.stop()
    if name != "leiden":
        return {"digest": _of_edges(*(column.to_numpy() for column in found.edges().read_all().columns[:2]))}
    return {"digest": _digest(found.values), "modularity": planted.checked_modularity(graph, found)}


def peer(meter: Meter, folder: str, count: int, name: str) -> Row:
    edges = planted.arrays(folder, count)
    graph, weights = igraph_of(count, edges["sources"], edges["targets"]), edges["scores"].tolist()
    work = {
        "leiden": lambda: graph.community_leiden("modularity", n_iterations=2),
        "spanning_forest": lambda: graph.spanning_tree(weights, return_tree=False),
        "bridges": graph.bridges,
    }
    found = meter.median_of(3, work[name])
    meter.stop()
    if name == "leiden":
        return {"modularity": found.modularity}
    return {"digest": _of_edges(edges["sources"][found], edges["targets"][found])}


def igraph_of(count: int, sources: np.ndarray, targets: np.ndarray) -> Any:
    import igraph

    random.seed(0)
    graph = igraph.Graph(count)
    graph.add_edges(np.stack([sources, targets], axis=1))
    return graph


def modularities(meter: Meter, path: str) -> Row:
    """Twenty runs of each on a public graph, made undirected and simple. igraph scores them all."""
    import kvgraph as kg

    graph = kg.order_pairs(kg.read(path, weight=False), directed=False)
    graph = kg.subgraph(graph, edges=lambda e: e.source_index != e.target_index)
    network = igraph_of(
        graph.num_vertices, *(column.to_numpy() for column in graph.edges(indexes=True).read_all())
    )
    labels = (graph.ids.searchsorted(kg.leiden(graph, seed=seed).values) for seed in range(20))
    found = {
        "ours": [network.modularity(each.tolist()) for each in labels],
        "theirs": [network.community_leiden("modularity", n_iterations=2).modularity for _ in range(20)],
    }
    meter.stop()
    return found


def thresholds(meter: Meter, folder: str, count: int, rounds: int) -> Row:
    """A row for each scored pair, as a matcher writes them: a directed graph."""
    from scipy import sparse

    import kvgraph as kg

    sources, targets, scores = planted.arrays(folder, count).values()
    graph = kg.Graph.from_edges(sources, targets, scores, vertices=np.arange(count), threads=2)
    seconds = {}
    for name, threshold in {"one": THRESHOLDS[0], "three": THRESHOLDS}.items():
        kg.components(graph, threshold=threshold)
        found = meter.median_of(rounds, lambda least=threshold: kg.components(graph, threshold=least))
        seconds[name] = meter.row["seconds"]
    meter.stop()
    for least in THRESHOLDS:
        kept = scores >= least
        matrix = sparse.coo_array((scores[kept], (sources[kept], targets[kept])), (count, count))
        _, labels = sparse.csgraph.connected_components(matrix, directed=False)
        expected = np.unique(labels, return_index=True)[1][labels]
        expect(np.array_equal(found.to_numpy(f"value_{least}"), expected), f"the components at {least}")
    return seconds
