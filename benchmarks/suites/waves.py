"""Broadcast supersteps past the budget, on uniform graphs, where no hub lets its edges share a message."""

from __future__ import annotations

import hashlib
import resource
import statistics
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from benchmarks import data
from benchmarks.cold import cold_cache, sequential_rate
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import mib, resources

MEMORY, DEGREE, ITERATIONS, WIDTH = "256MB", 16, 6, 64
LIMITS = {"file": 2, "lmdb": 2.5, "rocksdb": 3.5}


def run(bench: Bench) -> dict[str, list[Row]]:
    large = data.uniform(bench.data, bench.pick(625, 6_250_000), DEGREE, weights=True)
    wide = data.uniform(bench.data, bench.pick(600, 600_000), 4, directed=False)
    unbounded: dict[str, Row] = {}
    rows = []

    def measured(program: str, memory: str | None, store: str = "file", cold: bool = False) -> Row:
        graph = wide if program == "vectors" else large
        row = bench.must(iteration, graph=graph, program=program, memory=memory, store=store, cold=cold)
        expect(row["digest"] == unbounded.setdefault(program, row)["digest"], "the unbounded run's bits")
        if memory:
            bench.within_budget(f"{program} on {store}", row, memory)
        setting = {"Program": program, "Budget": memory or "none", "Backend": store + ", cold" * cold}
        costs = {"Seconds": row["seconds"], "Read": mib(row["read"]), "Written": mib(row["written"])}
        rows.append(setting | costs | resources(row))
        return row

    def compare(what: str, row: Row, other: Row, limit: float) -> None:
        bench.at_most(what, row["seconds"] / other["seconds"], limit)

    free = measured("PageRank", None)
    warm = {store: measured("PageRank", MEMORY, store) for store in LIMITS}
    for store, limit in LIMITS.items():
        compare(f"A PageRank iteration in {MEMORY} on {store}, against unbounded", warm[store], free, limit)
    judge_cold(bench, f"in {MEMORY}", measured("PageRank", MEMORY, cold=True), warm["file"])
    compare("A PageRank iteration in 64MB, against unbounded", measured("PageRank", "64MB"), free, 5)
    compare("A weighted PageRank iteration, against unweighted", measured("weighted", None), free, 2)
    compare(f"The same in {MEMORY}", measured("weighted", MEMORY), warm["file"], 2)
    for program in bench.pick([], ["combined", "uncombined"]):
        free = measured(program, None)
        compare(
            f"A program's {program} broadcasts in {MEMORY}, against unbounded",
            measured(program, MEMORY),
            free,
            2,
        )
    if bench.full:
        _, roomy, tight = (measured("vectors", memory) for memory in (None, MEMORY, "128MB"))
        compare(f"Broadcasts of {WIDTH} float32 in 128MB, against {MEMORY}", tight, roomy, 2)
    return {"waves": rows}


def judge_cold(bench: Bench, where: str, cold: Row, warm: Row) -> None:
    least = max(warm["seconds"], (cold["read"] + cold["written"]) / cold["disk_rate"])
    what = f"A cold iteration {where}, against a warm one or its bytes at {cold['disk_rate'] / 1e9:.2g} GB/s"
    bench.at_most(what, cold["seconds"] / least, 1.5)


def average(v: Any, messages: Any) -> None:
    total = float(v.index % 7)
    for message in messages:
        total += message
    v.value = total / 17
    if v.superstep < ITERATIONS:
        v.send_to_neighbors(v.value)
    else:
        v.vote_to_halt()


def smooth(v: Any, messages: Any) -> None:
    for item in range(WIDTH):
        v.value[item] = messages[0][item] / 9 if len(messages) else (v.index + item) % 7
    if v.superstep < ITERATIONS:
        v.send_to_neighbors(v.value)
    else:
        v.vote_to_halt()


def iteration(
    meter: Meter, graph: str, program: str, memory: str | None, store: str, cold: bool = False
) -> Row:
    """The median of the supersteps that both receive and send everything."""
    import kvgraph as kg

    rate = sequential_rate(Path(graph)) if cold else 0.0
    opened = kg.read(graph, memory=memory, store=store, threads=2, scratch=meter.scratch)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    with cold_cache() if cold else nullcontext():
        if program in ("PageRank", "weighted"):
            result = kg.pagerank(opened, iterations=ITERATIONS, weighted=program == "weighted")
        elif program == "vectors":
            vector = ("float32", WIDTH)
            result = kg.run(opened, kg.program(smooth, value=vector, message=vector, combiner="sum"))
        else:
            result = kg.run(opened, kg.program(average, combiner="sum" if program == "combined" else None))
    meter.stop()
    from_disk = (resource.getrusage(resource.RUSAGE_SELF).ru_inblock - before) * 512
    wanted = result.stats.graph_read_bytes + result.stats.read_bytes
    expect(
        not cold or from_disk >= 0.9 * wanted, f"that {wanted:,} bytes came from the disk, not {from_disk:,}"
    )

    def median(*names: str) -> float:
        return statistics.median(sum(step[name] for name in names) for step in result.stats.steps[2:-1])

    return {
        "seconds": median("seconds"),
        "read": median("read_bytes", "graph_read_bytes"),
        "written": median("spilled_bytes", "graph_spilled_bytes"),
        "disk_rate": rate,
        "edges": opened.num_edges,
        "digest": hashlib.sha256(result.values).hexdigest(),
    }
