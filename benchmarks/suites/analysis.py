"""Centralities, searches, similar pairs and walks: against igraph or PageRank, and under a budget."""

from __future__ import annotations

import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources
from benchmarks.suites import deep

MEMORY = "64MB"
WIKI_VOTE = Path(__file__).parents[3] / "shared" / "data" / "Wiki-Vote.txt"
_SOURCES, _LENGTH = 64, 40
#: The call, and the shape and vertices of a graph from the suite `deep`.
_DEEP_RACES = [
    ("betweenness", "mesh", 10_000),
    ("weighted betweenness", "mesh", 10_000),
    ("betweenness from 64 sources", "mesh", 250_000),
    ("harmonic", "mesh", 10_000),
    ("harmonic", "triangles", 750_000),
]


def run(bench: Bench) -> dict[str, list[Row]]:
    rmat, uniform = (simple_pairs(bench.data, shape, bench.pick(9, 20)) for shape in ("rmat", "uniform"))
    races = [("betweenness", rmat, False, 4), ("betweenness", uniform, False, 4), ("walks", rmat, False, 1)]
    if WIKI_VOTE.exists():
        wiki = data.made(bench.data / "Wiki-Vote.npy", _copy_wiki_vote)
        races += [("harmonic", wiki, True, 10), ("harmonic", wiki, False, 10), ("diameter", wiki, False, 0)]
        races += [("exact betweenness", wiki, False, 0)]
    rows = []
    for name, edges, directed, times in races if bench.full else (races[0], races[2], *races[3:4]):
        row = bench.measure(
            race, needs=["igraph"], name=name, edges=edges, directed=directed, full=bench.full
        )
        graph = f"{edges.stem}, {'directed' if directed else 'undirected'}"
        if row and times:
            bench.faster(f"{name} on {graph}, against igraph", row, {"seconds": row["peer"]}, times)
        if row and "error" in row:
            bench.at_most(f"Mean error of approximate harmonic on {graph}", 100 * row["error"], 5, "%")
        rows += (
            [{"Call": name, "Graph": graph, "kvgraph, s": row["seconds"], "igraph, s": row["peer"]}]
            if row
            else []
        )
    rows += _deep_races(bench)
    row = bench.must(iterations, text=data.rmat(bench.data, bench.pick(10, 22)), rounds=bench.pick(1, 3))
    for name in ("hits", "eigenvector"):
        bench.at_most(f"An iteration of {name}, against PageRank's", row[name] / row["pagerank"], 2.5)
    bounded = []
    for name, edges in bench.pick({}, dict.fromkeys(_CALLS, uniform)).items():
        free, row = (bench.must(call, name=name, edges=edges, memory=memory) for memory in (None, MEMORY))
        expect(row["digest"] == free["digest"], f"{name} differs from the unbounded run")
        bench.within_budget(name, row, MEMORY)
        bounded.append(
            {
                "Call": name,
                "Seconds by default": free["seconds"],
                f"At {MEMORY}": row["seconds"],
                **resources(row),
            }
        )
    return {"analysis": rows, "bounded-analysis": bounded}


def _deep_races(bench: Bench) -> list[Row]:
    """Centralities on graphs where a thread does one search at a time."""
    rows = []
    for name, shape, size in bench.pick([("weighted betweenness", "mesh", 100)], _DEEP_RACES):
        graph = deep.saved(bench.data, shape, size)
        row = bench.measure(deep_race, needs=["igraph"], name=name, graph=graph, rounds=bench.pick(1, 3))
        if not row:
            continue
        where = f"{shape}, {size:,} vertices"
        what = f"{name} on the {where}, against igraph"
        if shape == "mesh":
            bench.faster(what, row, {"seconds": row["peer"]}, 1.5)
        else:
            bench.at_most(what, row["seconds"] / row["peer"], 5)
        rows.append({"Call": name, "Graph": where, "kvgraph, s": row["seconds"], "igraph, s": row["peer"]})
        if name == "harmonic" and shape == "mesh":
            bench.at_most(
                "Approximate harmonic on the mesh, against exact", row["estimate"] / row["seconds"], 1
            )
            bench.at_most("Mean error of approximate harmonic on the mesh", 100 * row["error"], 5, "%")
            rows.append({"Call": "approximate harmonic", "Graph": where, "kvgraph, s": row["estimate"]})
    return rows


def simple_pairs(folder: Path, shape: str, scale: int) -> Path:
    """Distinct pairs of indexes, about 9 for each of 2^scale."""

    def make(path: Path) -> None:
        from kvgraph.io import generate

        source = (
            generate.rmat(scale, 9, seed=1) if shape == "rmat" else generate.uniform(1 << scale, 9, seed=1)
        )
        batches = [batch for batch in source.batches if hasattr(batch, "targets")]
        _save_pairs(path, np.sort(np.hstack([[batch.sources, batch.targets] for batch in batches]), axis=0))

    return data.made(folder / f"{shape}{scale}x9.npy", make)


def _copy_wiki_vote(path: Path) -> None:
    _save_pairs(path, np.loadtxt(WIKI_VOTE, np.int64).T)


def _save_pairs(path: Path, ends: np.ndarray) -> None:
    pairs = np.unique((ends[0].astype(np.int64) << 32 | ends[1])[ends[0] != ends[1]])
    np.save(path, np.unique([pairs >> 32, pairs & 0xFFFFFFFF], return_inverse=True)[1].reshape(2, -1))


def race(meter: Meter, name: str, edges: str, directed: bool, full: bool) -> Row:
    """Both libraries have the graph loaded, and kvgraph's code is compiled. igraph takes one long walk."""
    import igraph

    import kvgraph as kg

    ends = np.load(edges)
    graph = kg.Graph.from_edges(*ends, directed=directed, threads=2, scratch=meter.scratch)
    peer = igraph.Graph(count := graph.num_vertices, directed=directed)
    peer.add_edges(ends.T)
    sources = np.random.default_rng(0).choice(count, _SOURCES, replace=False).tolist()
    start = int(np.bincount(ends[0]).argmax())
    ours, theirs = {
        "betweenness": (
            lambda: kg.betweenness(graph, sources=sources).values,
            lambda: peer.betweenness(sources=sources),
        ),
        "exact betweenness": (lambda: kg.betweenness(graph).values, peer.betweenness),
        "harmonic": (
            lambda: kg.harmonic(graph).values,
            lambda: peer.harmonic_centrality(mode="in", normalized=False),
        ),
        "diameter": (lambda: kg.diameter(graph), peer.diameter),
        "walks": (
            lambda: kg.random_walks(graph, _LENGTH).emitted.to_arrow(),
            lambda: peer.random_walk(start, count * (_LENGTH - 1)),
        ),
    }[name]
    expected = meter.median_of(3 if full else 1, theirs)
    row = {"peer": meter.row["seconds"]}
    if full:
        ours()
    found = meter.median_of(5 if full else 1, ours)
    meter.stop()
    if name == "walks":
        walks = found["walk"].combine_chunks().flatten().to_numpy().reshape(count, _LENGTH)
        steps = np.sort([walks[::97, :-1].ravel(), walks[::97, 1:].ravel()], axis=0)
        expect(np.isin(steps[0] << 32 | steps[1], ends[0] << 32 | ends[1]).all(), "every step is an edge")
    else:
        expect(np.allclose(found, expected, rtol=1e-9, atol=0), name)
    if name == "harmonic":
        estimates = kg.harmonic(graph, approximate=True).values
        row["error"] = float(np.mean(abs(estimates[found > 0] / found[found > 0] - 1)))
    return row


def deep_race(meter: Meter, name: str, graph: str, rounds: int) -> Row:
    """igraph takes seconds, and so runs once."""
    import igraph

    import kvgraph as kg

    edges = np.load(Path(graph).with_suffix(".npz"))
    peer = igraph.Graph(int(edges["size"]), np.stack([edges["sources"], edges["targets"]], axis=1))
    weights = edges["weights"].tolist()
    opened = kg.read(graph, threads=2, scratch=meter.scratch)
    ours, theirs = {
        "betweenness": (lambda: kg.betweenness(opened).values, peer.betweenness),
        "betweenness from 64 sources": (
            lambda: kg.betweenness(opened, sources=range(_SOURCES)).values,
            lambda: peer.betweenness(sources=range(_SOURCES)),
        ),
        "weighted betweenness": (
            lambda: kg.betweenness(opened, weighted=True).values,
            lambda: peer.betweenness(weights=weights),
        ),
        "harmonic": (lambda: kg.harmonic(opened).values, lambda: peer.harmonic_centrality(normalized=False)),
    }[name]
    expected = np.array(meter.median_of(1, theirs))
    row = {"peer": meter.row["seconds"]}
    if name == "harmonic":
        estimates = meter.median_of(rounds, lambda: kg.harmonic(opened, approximate=True).values)
        row["estimate"] = meter.row["seconds"]
        row["error"] = float(np.mean(abs(estimates[expected > 0] / expected[expected > 0] - 1)))
    found = meter.median_of(rounds, ours)  # the first loads the kernels
    meter.stop()
    expect(np.allclose(found, expected, rtol=1e-9, atol=0), name)
    return row


def iterations(meter: Meter, text: str, rounds: int) -> Row:
    """The time of one iteration, from the difference between runs of 12 and of 2, taken in turns."""
    import kvgraph as kg

    graph = kg.read(text, threads=2, scratch=meter.scratch)

    def seconds(name: str, count: int) -> float:
        started = time.perf_counter()
        getattr(kg, name)(graph, iterations=count).close()
        return time.perf_counter() - started

    names = "pagerank", "hits", "eigenvector"
    times = [[(seconds(name, 12) - seconds(name, 2)) / 10 for name in names] for _ in range(rounds + 1)]
    meter.stop()
    return dict(zip(names, np.median(times[1:], axis=0).tolist(), strict=True))


#: The algorithms that the sweep of budgets leaves out.
_CALLS: dict[str, dict[str, Any]] = {
    "shortest_path": {"source": 0, "target": 1},
    "neighborhood": {"ids": 0, "hops": 2},
    "similar": {},
    "assortativity": {},
}


def call(meter: Meter, name: str, edges: str, memory: str | None) -> Row:
    import kvgraph as kg

    def save(path: Path) -> None:
        kg.Graph.from_edges(*np.load(edges), directed=False).save(path)

    saved = Path(edges).with_suffix(".kvg")
    expect(saved.exists() or not memory, "the unbounded run comes first")
    graph = kg.read(data.made(saved, save), threads=2, scratch=meter.scratch, memory=memory)
    found = meter.median_of(
        3, lambda: getattr(kg, name)(graph, **_CALLS[name])
    )  # the first loads the kernels
    digest = data.digest(found)
    meter.stop()
    return {"digest": digest}
