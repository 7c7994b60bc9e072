"""Broadcast supersteps past the budget, on a uniform graph, where no hub lets its edges share a message."""

from __future__ import annotations

import hashlib
import statistics
from typing import Any

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import mib, resources

MEMORY, DEGREE, ITERATIONS = "256MB", 16, 6
LIMITS = {"file": 2, "lmdb": 2.5, "rocksdb": 3.5}


def run(bench: Bench) -> dict[str, list[Row]]:
    import kvgraph as kg
    from kvgraph.io import generate

    edges = bench.pick(10_000, 100_000_000)
    source = generate.uniform(edges // DEGREE, DEGREE, seed=1)
    graph = data.made(bench.data / f"uniform{edges}.kvg", lambda path: kg.read(source).save(path), 10 * edges)
    unbounded: dict[str, Row] = {}
    rows = []

    def slowdown(program: str, memory: str | None, store: str = "file") -> float:
        row = bench.must(iteration, graph=graph, program=program, memory=memory, store=store)
        free = unbounded.setdefault(program, row)
        expect(row["digest"] == free["digest"], "the unbounded run's bits")
        if memory:
            bench.within_budget(f"{program} on {store}", row, memory)
        setting = {"Program": program, "Budget": memory or "none", "Backend": store}
        costs = {"Seconds": row["seconds"], "Messages spilled": mib(row["spilled_bytes"])}
        rows.append(setting | costs | resources(row))
        return float(row["seconds"] / free["seconds"])

    for memory in bench.pick([None], [None, "1GB", "512MB"]):
        slowdown("PageRank", memory)
    for store, limit in LIMITS.items():
        what = f"A PageRank iteration in {MEMORY} on {store}, against unbounded"
        bench.at_most(what, slowdown("PageRank", MEMORY, store), limit)
    slowdown("PageRank", "128MB")
    bench.at_most("A PageRank iteration in 64MB, against unbounded", slowdown("PageRank", "64MB"), 5)
    for program in bench.pick([], ["combined", "uncombined"]):
        slowdown(program, None)
        what = f"A program's {program} broadcasts in {MEMORY}, against unbounded"
        bench.at_most(what, slowdown(program, MEMORY), 2)
    return {"waves": rows}


def average(v: Any, messages: Any) -> None:
    total = float(v.index % 7)
    for message in messages:
        total += message
    v.value = total / 17
    if v.superstep < ITERATIONS:
        v.send_to_neighbors(v.value)
    else:
        v.vote_to_halt()


def iteration(meter: Meter, graph: str, program: str, memory: str | None, store: str) -> Row:
    """The median of the supersteps that both receive and send everything."""
    import kvgraph as kg

    opened = kg.read(graph, memory=memory, store=store, threads=2, scratch=meter.scratch)
    if program == "PageRank":
        result = kg.pagerank(opened, iterations=ITERATIONS)
    else:
        result = kg.run(opened, kg.program(average, combiner="sum" if program == "combined" else None))
    meter.stop()
    steps = result.stats.steps[2:-1]
    medians = {name: statistics.median(step[name] for step in steps) for name in ("seconds", "spilled_bytes")}
    return medians | {"digest": hashlib.sha256(result.values).hexdigest()}
