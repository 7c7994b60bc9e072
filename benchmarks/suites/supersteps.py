"""The cost of one superstep, with the graph loaded: by broadcast, by sends, and with checkpoints."""

from __future__ import annotations

import statistics
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources

ITERATIONS = 10
LONG_RUN = 40
SPILL_LIMITS = {"file": 1.5, "lmdb": 1.75, "rocksdb": 3}


def run(bench: Bench) -> dict[str, list[Row]]:
    text = data.rmat(bench.data, bench.pick(10, 22))
    data.saved(text), data.ranks(text, ITERATIONS), data.ranks(text, LONG_RUN)
    rows = {
        "PageRank, 2 threads": (two := bench.must(broadcasts, repeats=3, text=text, threads=2)),
        "PageRank, 1 thread": (one := bench.must(broadcasts, repeats=3, text=text, threads=1)),
        "SciPy's CSR product": (product := bench.measure(csr_product, needs=["scipy"], text=text)),
        "A send per edge, in memory": (memory := bench.must(sends, repeats=3, text=text, store="memory")),
    }
    bench.faster("A PageRank iteration, against SciPy's product", two, product, 15)
    bench.faster("A PageRank iteration, 2 threads against 1", two, one, 1.7)
    for store, limit in SPILL_LIMITS.items():
        row = bench.must(sends, repeats=3, text=text, store=store, message_memory=0)
        rows[f"A send per edge, all through {store}"] = row
        bench.at_most(
            f"Every message through {store}, against memory", row["seconds"] / memory["seconds"], limit
        )
    rows["NumPy's stable argsort"] = grouping = bench.must(argsort, text=text)
    bench.faster(
        "Every message through file, against argsort", rows["A send per edge, all through file"], grouping, 10
    )
    saving = bench.must(checkpoints, text=text, repeats=1, rounds=bench.pick(1, 5))
    bench.at_most("PageRank with a checkpoint every 10 supersteps", saving["ratio"], 1.15)
    rows["PageRank with checkpoints, on average"] = saving
    edges = two["edges"]
    return {
        "supersteps": [
            {"Superstep": name, "Seconds": row["seconds"], "M edges/s": edges / row["seconds"] / 1e6}
            | resources(row)
            if row
            else {"Superstep": name, "Seconds": "skipped"}
            for name, row in rows.items()
        ]
    }


def loaded(meter: Meter, text: str, **options: Any) -> Any:
    """The saved graph of a text file."""
    from pathlib import Path

    import kvgraph as kg

    return kg.read(Path(text).with_suffix(".kvg"), **{"threads": 2, "scratch": meter.scratch, **options})


def _steady(meter: Meter, text: str, graph: Any, result: Any) -> Row:
    """The median of the supersteps that both receive and send everything, once the graph is in memory."""
    meter.stop()
    data.check(text, result.ids, result.values, data.ranks(text, ITERATIONS))
    seconds = statistics.median(step["seconds"] for step in result.stats.steps[2:-1])
    return {"seconds": seconds, "edges": graph.num_edges, "spilled_bytes": result.stats.spilled_bytes}


def broadcasts(meter: Meter, text: str, threads: int) -> Row:
    import kvgraph as kg

    graph = loaded(meter, text, threads=threads)
    return _steady(meter, text, graph, kg.pagerank(graph, iterations=ITERATIONS))


def sends(meter: Meter, text: str, store: str, message_memory: int | None = None) -> Row:
    import kvgraph as kg
    from benchmarks.programs import pagerank

    graph = loaded(meter, text)
    result = kg.run(
        graph, pagerank, params={"iterations": ITERATIONS}, store=store, message_memory=message_memory
    )
    expect(
        message_memory is None or result.stats.spilled_bytes >= 8 * result.stats.messages, "all is spilled"
    )
    return _steady(meter, text, graph, result)


def checkpoints(meter: Meter, text: str, rounds: int) -> Row:
    """Whole runs with and without, in turns."""
    import kvgraph as kg

    graph, times = loaded(meter, text), []
    kg.pagerank(graph, iterations=2)
    for folder in [None, meter.scratch / "checkpoints"] * rounds:
        result = kg.pagerank(graph, iterations=LONG_RUN, checkpoint=folder, checkpoint_every=10)
        times.append(result.stats.seconds)
    meter.stop()
    data.check(text, result.ids, result.values, data.ranks(text, LONG_RUN))
    without, saving = statistics.median(times[::2]), statistics.median(times[1::2])
    return {"seconds": saving / LONG_RUN, "ratio": saving / without}


def csr_product(meter: Meter, text: str) -> Row:
    from scipy import sparse

    graph = data.arrays(text)
    count, vector = len(graph["ids"]), np.random.default_rng(0).random(len(graph["ids"]))
    matrix = sparse.csr_array(
        (np.ones(len(graph["sources"])), (graph["targets"], graph["sources"])), (count, count)
    )
    product = meter.median_of(9, lambda: matrix @ vector)
    meter.stop()
    expect(
        np.allclose(product, np.bincount(graph["targets"], vector[graph["sources"]], count)), "the product"
    )
    return {}


def argsort(meter: Meter, text: str) -> Row:
    """Group messages that come in order of their senders, as a superstep's do."""
    graph = data.arrays(text)
    pairs = np.sort(graph["sources"].astype(np.int64) << 32 | np.arange(len(graph["sources"])))
    targets, messages = graph["targets"][pairs & 0xFFFFFFFF], (pairs >> 32).astype(np.float64)

    def group() -> tuple[np.ndarray, np.ndarray]:
        order = np.argsort(targets, kind="stable")
        return order, messages[order]

    order, grouped = meter.median_of(3, group)
    meter.stop()
    expect(
        (np.diff(targets[order].astype(np.int64) << 32 | grouped.astype(np.int64)) >= 0).all(), "the order"
    )
    return {}
