"""Whether time jumps as the budget shrinks: every algorithm by halves, and loading.

The suites `deep_cliffs` and `searches` do the same on deep graphs.
"""

from __future__ import annotations

import hashlib
import itertools
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

BUDGETS = ("2048MB", "1024MB", "512MB", "256MB", "128MB", "64MB", "32MB")
#: Each algorithm's arguments, and whether it changes its method when the graph no longer fits.
ALGORITHMS: dict[str, tuple[dict[str, Any], bool]] = {
    "pagerank": ({"iterations": 10}, False),
    "bfs": ({"source": None}, False),
    "sssp": ({"source": None}, False),
    "components": ({}, True),
    "scc": ({}, True),
    "kcore": ({}, True),
    "communities": ({"iterations": 5}, False),
    "leiden": ({}, True),
    "triangles": ({}, False),
    "lcc": ({}, False),
    "bridges": ({}, True),
    "spanning_forest": ({}, True),
    "betweenness": ({"samples": 16}, False),
    "harmonic": ({"approximate": True}, False),
    "hits": ({"iterations": 10}, False),
    "eigenvector": ({"iterations": 10}, False),
    "random_walks": ({"length": 20}, False),
}


def run(bench: Bench) -> dict[str, list[Row]]:
    return {"sweep": _sweep(bench), "cliffs": _loading(bench)}


def _sweep(bench: Bench) -> list[Row]:
    text, rows = data.rmat(bench.data, bench.pick(10, 20), weights=True), []
    graph, small = data.saved(text), data.saved(data.rmat(bench.data, 10, weights=True))
    data.busiest_id(text)  # here, where its memory is not measured
    for name, (_, changes_method) in bench.pick({"bfs": ALGORITHMS["bfs"]}, ALGORITHMS).items():
        found = {
            memory: bench.must(algorithm, graph=graph, small=small, name=name, memory=memory)
            for memory in bench.pick(BUDGETS[::6], BUDGETS)
        }
        for memory, row in found.items():
            expect(
                row["digest"] == found[BUDGETS[0]]["digest"], f"{name} in {memory}: the unbounded run's bits"
            )
            bench.within_budget(name, row, memory)
        seconds = {memory: row["seconds"] for memory, row in found.items()}
        worst = max(after / before for before, after in itertools.pairwise(seconds.values()))
        bench.at_most(f"{name}, at the worst halving of the budget", worst, 10 if changes_method else 2)
        rows.append({"Algorithm": name, **seconds})
    return rows


def _loading(bench: Bench) -> list[Row]:
    text = data.uniform_text(bench.data, bench.pick(625, 6_250_000))
    free, bounded = (bench.must(load, text=text, memory=memory) for memory in ("16GB", "256MB"))
    expect(free["digest"] == bounded["digest"], "the unbounded load's graph")
    bench.within_budget("loading", bounded, "256MB")
    bench.at_most("Loading from text in 256MB, against unbounded", bounded["seconds"] / free["seconds"], 1.5)
    return [{"Job": f"Loading {free['edges']:,} edges", "none": free["seconds"], "256MB": bounded["seconds"]}]


def algorithm(meter: Meter, graph: str, small: str, name: str, memory: str) -> Row:
    """One call on a saved graph, after one on a small graph that takes the spilling paths too."""
    import kvgraph as kg

    def call(path: str, **options: Any) -> Any:
        opened, arguments = kg.read(path, threads=2, scratch=meter.scratch, **options), ALGORITHMS[name][0]
        if "source" in arguments:
            arguments = {"source": data.busiest_id(Path(path).with_suffix(".txt"))}
        return lambda: getattr(kg, name)(opened, **arguments)

    for tight in ("1kB", memory):
        call(small, memory=tight)()
    work = call(graph, memory=memory)
    with meter.phase("call"):
        result = work()
    meter.stop()
    return {"digest": data.digest(result)}


def load(meter: Meter, text: str, memory: str) -> Row:
    import kvgraph as kg

    kg.read(data.uniform_text(Path(text).parent, 625), memory="1kB")  # loads the kernels
    with meter.phase("load"):
        graph = kg.read(text, memory=memory, threads=2, scratch=meter.scratch)
    ranks = kg.pagerank(graph, iterations=1)
    meter.stop()
    return {"edges": graph.num_edges, "digest": hashlib.sha256(ranks.values).hexdigest()}
