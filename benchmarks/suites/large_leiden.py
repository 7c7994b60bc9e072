"""Leiden on 100 million edges, under a budget that holds a fraction of them."""

from __future__ import annotations

from benchmarks import planted
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter
from benchmarks.report import resources

MEMORY = "512MB"


def run(bench: Bench) -> dict[str, list[Row]]:
    row = bench.must(leiden, path=planted.saved(bench.data, bench.pick(3000, 10_500_000)))
    bench.within_budget("leiden", row, MEMORY)
    found = {
        "Edges": row["edges"],
        "Budget": MEMORY,
        "Seconds": row["seconds"],
        "Modularity": row["modularity"],
    }
    return {"large-leiden": [found | resources(row)]}


def leiden(meter: Meter, path: str) -> Row:
    import kvgraph as kg

    graph = kg.read(path, memory=MEMORY, threads=2, scratch=meter.scratch)
    with meter.phase("call"):
        result = kg.leiden(graph)
    meter.stop()
    return {"edges": graph.num_edges, "modularity": planted.checked_modularity(graph, result)}
