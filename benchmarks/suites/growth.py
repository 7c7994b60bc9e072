"""Time per edge and memory as the graph grows tenfold and a hundredfold, and as its idle part grows."""

from __future__ import annotations

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources
from benchmarks.suites import peers

MEMORY = "256MB"


def run(bench: Bench) -> dict[str, list[Row]]:
    rows = []
    for edges in bench.pick([10_000], [1_000_000, 10_000_000, 100_000_000]):
        text = data.uniform_text(bench.data, edges // 16)
        data.ranks(text, peers.ITERATIONS)
        row = bench.must(peers.kvgraph, text=text, memory=MEMORY)
        bench.within_budget(f"{edges} edges", row, MEMORY)
        times = {
            f"{phase.title()}, ns/edge": row[f"{phase}_seconds"] / edges * 1e9 for phase in ("load", "rank")
        }
        rows.append({"Edges": edges, "Seconds": row["seconds"], **times, **resources(row)})
    length, rest = bench.pick((100, 1000), (10_000, 500_000))
    small, large = (bench.must(path, length=length, rest=size) for size in (rest, 10 * rest))
    bench.at_most(
        "A superstep along a path, as the rest grows tenfold", large["seconds"] / small["seconds"], 1.5
    )
    frontier = [
        {"Other edges": row["edges"], "Microseconds a superstep": row["seconds"] * 1e6}
        for row in (small, large)
    ]
    return {"growth": rows, "frontier": frontier}


def path(meter: Meter, length: int, rest: int) -> Row:
    """Shortest paths along a path whose ids are scattered among those of a separate random graph."""
    import kvgraph as kg

    random = np.random.default_rng(0)
    ids = random.permutation(length + rest)
    chain, others = ids[:length], ids[length:]
    sources = np.concatenate([chain[:-1], np.repeat(others, 8)])
    targets = np.concatenate([chain[1:], random.choice(others, 8 * rest)])
    graph = kg.Graph.from_edges(sources, targets, threads=2, scratch=meter.scratch)
    result = meter.median_of(2, lambda: kg.sssp(graph, int(chain[0])))  # the first loads the kernels
    later = result.stats.steps[10:]
    meter.stop()
    expect(np.array_equal(result.values[chain], np.arange(length)), "the distances")
    expect(np.isinf(result.values[others]).all(), "the unreached")
    return {
        "seconds": sum(step["seconds"] for step in later) / sum(step["supersteps"] for step in later),
        "edges": 8 * rest,
    }
