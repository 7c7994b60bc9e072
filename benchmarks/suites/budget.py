"""Whole commands under small budgets. Each must stay within its budget and match an unbounded run."""

from __future__ import annotations

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import resources
from benchmarks.suites.store import add_and_read

BACKENDS = ("file", "lmdb", "rocksdb")
#: Each job runs on every backend with the first number of threads, and on one backend with the second.
FEW_THREADS, MANY_THREADS = 2, 16
FIRST_RUN = ("pagerank", "components", "scc", "leiden", "triangles", "communities", "bridges", "kcore")


def run(bench: Bench) -> dict[str, list[Row]]:
    scale, uuids, spokes = bench.pick((10, 2000, 5000), (22, 20_000_000, 10_000_000))
    text = data.rmat(bench.data, scale)
    named = data.made(bench.data / f"uuid{uuids}.csv", lambda path: _write_uuids(path, uuids), 120 * uuids)
    star = data.made(bench.data / f"star{spokes}.txt", lambda path: _write_star(path, spokes))
    ranking = ["--iterations", "10"]
    flood = f"{Path(__file__).parents[1] / 'programs.py'}:flood"
    jobs = {
        f"PageRank, R-MAT scale {scale}": ("128MB", BACKENDS, ["pagerank", text, *ranking]),
        f"PageRank, {uuids:,} UUIDs": ("256MB", BACKENDS, ["pagerank", named, *ranking]),
        "32 uncombined bytes along each edge": ("128MB", BACKENDS, ["run", flood, data.saved(text)]),
        f"PageRank, a hub with {spokes:,} edges each way": ("128MB", ["file"], ["pagerank", star, *ranking]),
        "Shortest paths, the same hub": ("128MB", ["file"], ["sssp", star, "--from", "1"]),
    }
    rows = []
    for name, (memory, stores, words) in bench.pick(dict(list(jobs.items())[1:3]), jobs).items():
        unbounded = bench.must(command, words=[*words, "--memory", "12GB"])
        settings = [(store, FEW_THREADS) for store in bench.pick(stores[-1:], stores)]
        for store, threads in [*settings, (stores[0], MANY_THREADS)]:
            row = bench.must(command, words=[*words, "--memory", memory, "--store", store], threads=threads)
            what = f"{name} on {store} with {threads} threads"
            expect(row["digest"] == unbounded["digest"], f"{what} differs from the unbounded run")
            bench.within_budget(what, row, memory)
            rows.append(
                {"Job": name, "Budget": memory, "Backend": store, "Threads": threads, **resources(row)}
            )
    size = bench.pick(1 << 22, 1 << 31)
    for store in bench.pick(BACKENDS[:1], BACKENDS):
        row = bench.must(add_and_read, store=store, size=size, partitions=1, memory="128MB")
        bench.within_budget("the store alone", row, "128MB")
        name = f"The store alone, {size / 1e9:.2g} GB in one partition"
        rows.append({"Job": name, "Budget": "128MB", "Backend": store, **resources(row)})
    if bench.full:
        graph = data.saved(data.rmat(bench.data, 20))
        name = f"{len(FIRST_RUN)} algorithms in one process, R-MAT scale 20, empty code cache"
        for threads in (FEW_THREADS, MANY_THREADS):
            row = bench.must(first_run, graph=graph, memory="256MB", threads=threads)
            bench.within_budget(f"a first run with {threads} threads", row, "256MB")
            rows.append(
                {"Job": name, "Budget": "256MB", "Backend": "file", "Threads": threads, **resources(row)}
            )
    return {"budget": rows}


def first_run(meter: Meter, graph: str, memory: str, threads: int) -> Row:
    """Run several algorithms in a process that has to compile them all."""
    import kvgraph as kg

    os.environ["NUMBA_CACHE_DIR"] = str(meter.scratch / "code")
    with meter.phase("run"):
        loaded = kg.read(graph, memory=memory, threads=threads, scratch=meter.scratch)
        for name in FIRST_RUN:
            getattr(kg, name)(loaded)
    meter.stop()
    return {}


def run_command(meter: Meter, phase: str, words: list[Any], threads: int = FEW_THREADS) -> int:
    """Run `kvgraph` with some words, and return its peak resident size."""
    line = [
        sys.executable,
        "-m",
        "kvgraph",
        *map(str, words),
        "--threads",
        str(threads),
        "--scratch",
        str(meter.scratch),
    ]
    with meter.phase(phase), subprocess.Popen(line) as process:
        _, status, usage = os.wait4(process.pid, 0)
    expect(status == 0, f"the exit status of {words}")
    return usage.ru_maxrss * 1024


def command(meter: Meter, words: list[str], threads: int = FEW_THREADS) -> Row:
    output, stats = meter.scratch / "result.parquet", meter.scratch / "stats.json"
    peak = run_command(meter, "command", [*words, "-o", output, "--stats", stats], threads)
    meter.stop()
    expect(json.loads(stats.read_text())["converged"], "that the run converged")
    return {"peak_memory": peak, "digest": _digest(output)}


def _digest(path: Path) -> str:
    import pyarrow as pa
    from pyarrow import parquet

    digests: dict[str, Any] = {}
    for batch in parquet.ParquetFile(path).iter_batches():
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            is_text = pa.types.is_string(column.type) or pa.types.is_large_string(column.type)
            content = (
                "".join(f"{item}\n" for item in column.to_pylist()).encode() if is_text else column.to_numpy()
            )
            digests.setdefault(name, hashlib.sha256()).update(content)
    return "".join(digest.hexdigest()[:16] for digest in digests.values())


def _write_uuids(path: Path, count: int) -> None:
    """Three edges for every two ids. The first edges name each id once, and the rest are random."""
    random = np.random.default_rng(0)
    ids, hexes = random.integers(0, 16, (count, 32), np.uint8), np.frombuffer(b"0123456789abcdef", np.uint8)
    pairs = np.concatenate([np.arange(count).reshape(-1, 2), random.integers(0, count, (count, 2))])
    random.shuffle(pairs)
    with open(path, "wb") as file:
        file.write(b"source,target\n")
        for part in np.array_split(pairs, len(pairs) // 500_000 + 1):
            text = np.insert(hexes[ids[part]], [8, 12, 16, 20, 32], ord("-"), axis=2)
            text[:, 0, -1], text[:, 1, -1] = ord(","), ord("\n")
            file.write(text.tobytes())


def _write_star(path: Path, spokes: int) -> None:
    with open(path, "w") as file:
        file.writelines(f"0 {spoke} {spoke % 7 + 0.5}\n{spoke} 0 1.5\n" for spoke in range(1, spokes + 1))
