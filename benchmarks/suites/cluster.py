"""PageRank on single-thread Dask workers over loopback, against 2 threads in one process."""

from __future__ import annotations

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter
from benchmarks.report import mib
from benchmarks.suites.supersteps import ITERATIONS, loaded

SMALL_BUDGET = "64MB"


def run(bench: Bench) -> dict[str, list[Row]]:
    text = data.rmat(bench.data, bench.pick(10, 22))
    data.saved(text), data.ranks(text, ITERATIONS)
    local = bench.must(pagerank, text=text, workers=0, rounds=bench.pick(1, 5))
    rows = [{"Workers": "none: 2 threads", "Seconds": local["seconds"]}]
    for workers in bench.pick([2], [1, 2, 4]):
        row = bench.measure(
            pagerank, needs=["distributed"], text=text, workers=workers, rounds=bench.pick(1, 5)
        )
        if workers == 2:
            ratio = row["seconds"] / local["seconds"] if row else None
            bench.at_most("PageRank on 2 workers, against 2 threads", ratio, 2)
        if row is None:
            rows.append({"Workers": str(workers), "Seconds": "skipped"})
            continue
        spills = {
            f"Spill per worker in {SMALL_BUDGET}": mib(row["spilled"]),
            "Seconds then": row["bounded_seconds"],
        }
        rows.append(
            {"Workers": str(workers), "Seconds": row["seconds"], "Bytes sent per edge": row["sent"], **spills}
        )
    return {"cluster": rows}


def pagerank(meter: Meter, text: str, workers: int, rounds: int) -> Row:
    """Time whole calls of 10 iterations on a loaded graph. Bytes are for each iteration."""
    from contextlib import nullcontext

    import kvgraph as kg

    if workers:
        from kvgraph.cluster.clients import local_cluster
    with local_cluster(workers) if workers else nullcontext() as client:
        graph = loaded(meter, text, cluster=client, threads=1 if workers else 2)
        kg.pagerank(graph, iterations=2)
        result = meter.median_of(rounds, lambda: kg.pagerank(graph, iterations=ITERATIONS))
        bounded = kg.pagerank(graph, iterations=ITERATIONS, memory=SMALL_BUDGET)
        meter.stop()
        for each in (result, bounded):
            data.check(text, each.ids, each.values, data.ranks(text, ITERATIONS))
        return {
            "sent": result.stats.get("sent_bytes", 0) / graph.num_edges / ITERATIONS,
            "spilled": bounded.stats.spilled_bytes / max(workers, 1) / ITERATIONS,
            "bounded_seconds": bounded.stats.seconds,
        }
