"""The algorithm library against SciPy and igraph, with the graph already loaded, and under a budget."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources
from benchmarks.suites.budget import command

MEMORY = "256MB"


def run(bench: Bench) -> dict[str, list[Row]]:
    large, small = (data.rmat(bench.data, scale) for scale in bench.pick((10, 10), (22, 20)))
    races = {
        "components": (large, "scipy", 5),
        "bfs": (large, "igraph", 1),
        "kcore": (large, "igraph", 4),
        "lcc": (small, "igraph", 1),
    }
    rows = []
    for name, (text, library, times) in races.items():
        theirs = bench.measure(peer, needs=[library], text=text, name=name, rounds=bench.pick(1, 3))
        row = bench.must(ours, repeats=3, text=text, name=name)
        bench.faster(f"{name}, against {library}", row, theirs, times)
        found = {
            "kvgraph, s": row["seconds"],
            "Peer": library,
            "Peer, s": theirs["seconds"] if theirs else "skipped",
        }
        rows.append({"Algorithm": name, "Graph": text.stem, **found})
    bounded = []
    jobs = {"components": large, "kcore": large, "communities": large, "triangles": small}
    for name, text in bench.pick({}, jobs).items():
        unbounded = bench.must(command, words=[name, data.saved(text)])
        row = bench.must(command, words=[name, data.saved(text), "--memory", MEMORY])
        expect(row["digest"] == unbounded["digest"], f"{name} differs from the unbounded run")
        bench.within_budget(name, row, MEMORY)
        seconds = {"Seconds": row["seconds"], "Seconds by default": unbounded["seconds"]}
        bounded.append({"Algorithm": name, "Graph": text.stem, "Budget": MEMORY, **seconds, **resources(row)})
    chain = bench.must(long_path, length=bench.pick(5000, 10_000_000), memory="32MB")
    bench.at_most("Supersteps of components on a long shuffled path in 32MB", chain["supersteps"], 100, "")
    bounded.append(
        {
            "Algorithm": "components",
            "Graph": "path",
            "Budget": "32MB",
            "Seconds": chain["seconds"],
            **resources(chain),
        }
    )
    bench.within_budget("components of a path", chain, "32MB")
    return {"algorithms": rows, "bounded-algorithms": bounded}


def ours(meter: Meter, text: str, name: str) -> Row:
    """One call on a freshly loaded graph, which still has its loops and repeats."""
    import kvgraph as kg

    def loaded(path: str | Path) -> list[Any]:
        graph = kg.read(path, directed=name in ("components", "bfs"), threads=2, scratch=meter.scratch)
        return [graph, int(graph.ids[data.busiest(path)])] if name == "bfs" else [graph]

    getattr(kg, name)(*loaded(data.rmat(Path(text).parent, 14)))  # loads the kernels
    arguments = loaded(text)
    with meter.phase("call"):
        result = getattr(kg, name)(*arguments)
        values = result.values
    meter.stop()
    if (answer := Path(text).with_suffix(f".{name}.npy")).exists():
        data.check(text, result.ids, values, np.load(answer))
    return {"checked": answer.exists()}


def peer(meter: Meter, text: str, name: str, rounds: int) -> Row:
    """The peer's answer is kept, and kvgraph's must equal it. igraph is handed a simple graph."""
    edges = data.arrays(text)
    ids, sources, targets, start = edges["ids"], edges["sources"], edges["targets"], data.busiest(text)
    if name == "components":
        from scipy import sparse

        matrix = sparse.csr_array((np.ones(len(sources)), (sources, targets)), (len(ids), len(ids)))
        _, labels = meter.median_of(
            rounds, lambda: sparse.csgraph.connected_components(matrix, connection="weak")
        )
        answer = ids[np.unique(labels, return_index=True)[1]][labels]
    elif name == "bfs":
        graph = _igraph(len(ids), sources.astype(np.int64) << 32 | targets, directed=True)
        order, layers, _ = meter.median_of(rounds, lambda: graph.bfs(start))
        answer = np.full(len(ids), -1)
        answer[order[: layers[-1]]] = np.repeat(np.arange(len(layers) - 1), np.diff(layers))
    else:
        pairs = np.minimum(sources, targets).astype(np.int64) << 32 | np.maximum(sources, targets)
        graph = _igraph(len(ids), pairs[sources != targets], directed=False)
        work = graph.coreness if name == "kcore" else lambda: graph.transitivity_local_undirected(mode="zero")
        answer = meter.median_of(rounds, work)
    meter.stop()
    np.save(Path(text).with_suffix(f".{name}.npy"), answer)
    return {}


def _igraph(count: int, pairs: np.ndarray, directed: bool) -> Any:
    """Sorted edges without repeats, which is the order that igraph walks fastest."""
    import igraph

    pairs = np.sort(pairs)
    pairs = pairs[np.diff(pairs, prepend=-1) != 0]
    graph = igraph.Graph(count, directed=directed)
    graph.add_edges(np.stack([pairs >> 32, pairs & 0xFFFFFFFF], axis=1))
    return graph


def long_path(meter: Meter, length: int, memory: str) -> Row:
    import kvgraph as kg

    def make(path: Path) -> None:
        ids = np.random.default_rng(0).permutation(length).astype(np.int32)
        kg.Graph.from_edges(ids[:-1], ids[1:], memory=memory).save(path)

    graph = kg.read(
        data.made(meter.scratch.parent / "path.kvg", make), memory=memory, scratch=meter.scratch, threads=2
    )
    with meter.phase("call"):
        result = kg.components(graph)
    meter.stop()
    expect(len(result) == length and not result.values.any(), "one component, labelled 0")
    return {"supersteps": result.stats.supersteps}
