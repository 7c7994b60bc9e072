"""A billion edges in 1GB: generated as text, built, then ranked for 10 iterations, all by commands."""

from __future__ import annotations

import json
import shutil

import numpy as np

from benchmarks.data import DAMPING
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import mib, resources
from benchmarks.suites.budget import run_command
from benchmarks.suites.waves import iteration, judge_cold

ITERATIONS = 10
_DISK_PER_EDGE = 56  # bytes of text, scratch and saved graph at the peak


def run(bench: Bench) -> dict[str, list[Row]]:
    large = bench.pick(11, 26)
    while shutil.disk_usage(bench.data).free < _DISK_PER_EDGE << large << 4:
        large -= 1
    rows, iterations, per_edge = [], [], []
    for scale, memory in bench.pick([(large, "1GB")], [(22, "128MB"), (large, "1GB")]):
        graph = bench.data / f"built{scale}.kvg"
        row = bench.must(build_and_rank, scale=scale, graph=graph, memory=memory)
        bench.within_budget(f"scale {scale}", row, memory)
        per_edge.append(row["seconds"] / (16 << scale))
        times = {
            "Build, s": row["build_seconds"],
            "Rank, s": row["rank_seconds"],
            "ns/edge": per_edge[-1] * 1e9,
        }
        rows.append({"Scale": scale, "Edges": 16 << scale, "Budget": memory, **times, **resources(row)})
        for budget, cold in [(memory, False), (memory, True)] if scale == large else [(None, False)]:
            how = {"program": "PageRank", "memory": budget, "store": "file", "cold": cold}
            iterations.append(bench.must(iteration, graph=graph, **how) | how | {"scale": scale})
        graph.unlink()
    bench.at_most(
        f"Time per edge at scale {large} in 1GB, against 22 in 128MB", per_edge[-1] / per_edge[0], 2.5
    )
    free, (warm, cold) = iterations[0], iterations[-2:]
    expect(warm["digest"] == cold["digest"], "the warm run's bits")
    bench.within_budget("the cold run", cold, "1GB")
    slowdown = warm["seconds"] / warm["edges"] / (free["seconds"] / free["edges"])
    bench.at_most(f"An edge of an iteration at scale {large} in 1GB, against 22 unbounded", slowdown, 6)
    judge_cold(bench, f"at scale {large}", cold, warm)
    return {"billion": rows, "billion-iterations": list(map(_iteration_row, iterations))}


def _iteration_row(row: Row) -> Row:
    setting = {
        "Scale": row["scale"],
        "Budget": row["memory"] or "none",
        "Cache": "cold" if row["cold"] else "warm",
    }
    times = {"Seconds": row["seconds"], "ns/edge": row["seconds"] / row["edges"] * 1e9}
    return setting | times | {"Read": mib(row["read"]), "Written": mib(row["written"])} | resources(row)


def build_and_rank(meter: Meter, scale: int, graph: str, memory: str) -> Row:
    """The text file and the saved graph lie outside the scratch folder, so they are not in the peak disk."""
    text = meter.scratch.parent / "edges.txt"
    output, stats = meter.scratch / "ranks.parquet", meter.scratch / "stats.json"
    budget = ["--memory", memory]
    peaks = [
        run_command(
            Meter(meter.scratch), "generate", ["generate", "rmat", "--scale", scale, "-o", text, *budget]
        )
    ]
    peaks.append(run_command(meter, "build", ["build", text, "-o", graph, *budget]))
    text.unlink()
    ranking = ["pagerank", graph, "--iterations", ITERATIONS, "-o", output, "--stats", stats, *budget]
    peaks.append(run_command(meter, "rank", ranking))
    meter.stop()
    sent = [step["messages"] for step in json.loads(stats.read_text())["steps"]]
    expect(sent == [16 << scale] * ITERATIONS + [0], "a message for each edge in each iteration")
    _check_invariants(scale, output)
    return {"peak_memory": max(peaks)}


def _check_invariants(scale: int, output: object) -> None:
    """Stream the edges from the generator again, and take one more iteration for a sample of the vertices."""
    from pyarrow import parquet

    from kvgraph.io.generate import rmat

    ids, ranks = (column.to_numpy() for column in parquet.read_table(output).columns)
    degrees, present, sample = np.zeros(1 << scale, np.int32), np.zeros(1 << scale, bool), []
    for batch in rmat(scale).batches:
        np.add.at(degrees, batch.sources, np.int32(1))
        present[batch.targets] = True
        chosen = batch.targets % 64 == 0
        sample.append((batch.sources[chosen], batch.targets[chosen]))
    expect(np.array_equal(ids, np.flatnonzero(present | (degrees > 0))), "the ids")
    expect(
        abs(ranks.sum() - 1) < 1e-9 and ranks.min() >= (1 - DAMPING) / len(ids), "the ranks' sum and floor"
    )
    sources, targets = (np.searchsorted(ids, np.concatenate(ends)) for ends in zip(*sample, strict=True))
    degrees = degrees[ids]
    received = np.bincount(targets, ranks[sources] / degrees[sources], len(ids))
    following = (1 - DAMPING) / len(ids) + DAMPING * (received + ranks[degrees == 0].sum() / len(ids))
    sampled = ids % 64 == 0
    # R-MAT mixes fast: after 10 iterations, another hardly changes the ranks.
    expect(
        np.abs(following - ranks)[sampled].sum() < 1e-4 * ranks[sampled].sum(), "that the ranks have settled"
    )
