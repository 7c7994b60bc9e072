"""A store with a path beside SQLite, raw py-lmdb and raw rocksdict; and a group-by of text beside DuckDB.

The jobs are in `benchmarks.durable`, which can also run them for one tool.
"""

from __future__ import annotations

import shutil
from typing import NamedTuple

from benchmarks.durable import grouping, jobs
from benchmarks.durable.tools import MEMORY
from benchmarks.harness import Bench, Row
from benchmarks.report import mib, resources
from kvgraph.machine import default_threads


class Goals(NamedTuple):
    """A backend's least speeds, as multiples of SQLite's. 1 / 2 allows twice SQLite's time."""

    read: float
    small_commit: float
    scattered: float
    bulk: float = 20
    scan: float = 30


GOALS = {
    "file": Goals(read=1 / 2, small_commit=1 / 5, scattered=10),
    "lmdb": Goals(read=1.5, small_commit=1 / 3, scattered=5),
    "rocksdb": Goals(read=1, small_commit=1 / 3, scattered=5),
}
#: These have a key for each message. Their fills are long, so they get one, with integer ids.
RAW_TOOLS = ("py-lmdb", "rocksdict")
#: The backends whose whole memory is in the budget. LMDB's mapped pages are not.
BOUNDED = ("file", "rocksdb")
#: The reads of single ids: their names in tables, and in a job's result.
READS = {
    "get": "get_seconds",
    "last=20": "last_seconds",
    "last=20 of the hot id": "hot_last_seconds",
    "get of the hot id": "hot_get_seconds",
}

Results = dict[str, Row]  # a tool's result for each job


def run(bench: Bench) -> dict[str, list[Row]]:
    tables: dict[str, list[Row]] = {"durable writes": [], "durable reads": [], "durable passes": []}
    for ids in ("int64", "text"):
        peers = ("SQLite", *RAW_TOOLS) if ids == "int64" else ("SQLite",)
        found = {tool: _measure(bench, tool, ids) for tool in (*peers, *GOALS)}
        for backend in GOALS:
            _judge(bench, backend, ids, found[backend], found["SQLite"])
        for tool, results in found.items():
            names = {"Ids": ids, "Tool": tool}
            tables["durable writes"].append(names | _writes_row(results))
            tables["durable reads"].append(names | _reads_row(results))
            tables["durable passes"].append(names | _passes_row(results))
    tables["durable objects"] = _objects(bench)
    tables["durable compression"] = _compression(bench)
    tables["grouping"] = _grouping(bench)
    return tables


def _measure(bench: Bench, tool: str, ids: str) -> Results:
    folder = bench.data / "durable"
    size = {"tool": tool, "ids": ids, "count": bench.pick(20_000, 5_000_000), "folder": folder}
    results = {}
    if tool not in RAW_TOOLS:
        results["bulk"] = bench.must(jobs.fill, bulk=True, **size)
    results["scattered"] = bench.must(jobs.fill, bulk=False, **size)
    results["compacted"] = bench.must(jobs.look_up, **size)
    results["changed"] = bench.must(jobs.change, commits=bench.pick(100, 10_000), **size)
    if tool in BOUNDED:
        for row in results.values():
            bench.within_budget(f"a store on {tool}", row, MEMORY)
    results["served"] = bench.must(jobs.serve, seconds=bench.pick(0.1, 1), **size)
    shutil.rmtree(folder)
    return results


def _judge(bench: Bench, backend: str, ids: str, ours: Results, sqlite: Results) -> None:
    goals = GOALS[backend]

    def compare(what: str, speed: float, cells: list[tuple[str, str]]) -> None:
        """Judge the worst of some cells, each a job and a key of its result."""
        job, key = max(cells, key=lambda cell: ours[cell[0]][cell[1]] / sqlite[cell[0]][cell[1]])
        target = f"{what} on {backend}, {ids} ids, against SQLite"
        if speed >= 1:
            bench.faster(target, ours[job], sqlite[job], speed, key)
        else:
            bench.at_most(target, ours[job][key] / sqlite[job][key], 1 / speed)

    for job, when in (("compacted", "after compact"), ("changed", "after small commits")):
        compare(f"The worst of get and last=20 {when}", goals.read, [(job, key) for key in READS.values()])
    compare("A transaction of one add", goals.small_commit, [("changed", "add_seconds")])
    compare("A transaction of one clear", goals.small_commit, [("changed", "clear_seconds")])
    compare("50 scattered commits", goals.scattered, [("scattered", "seconds")])
    compare("One bulk commit", goals.bulk, [("bulk", "seconds")])
    if ids == "int64":
        compare("An ordered scan", goals.scan, [("compacted", "scan_seconds")])


def _writes_row(results: Results) -> Row:
    single_processes = [row for job, row in results.items() if job != "served"]
    return {
        "One bulk commit, s": results["bulk"]["seconds"] if "bulk" in results else "",
        "50 commits, s": results["scattered"]["seconds"],
        "One add, µs": results["changed"]["add_seconds"] * 1e6,
        "One clear, µs": results["changed"]["clear_seconds"] * 1e6,
        "Disk": mib(results["scattered"]["disk"]),
        "Peak memory": mib(max(row["peak_memory"] for row in single_processes)),
    }


def _reads_row(results: Results) -> Row:
    row = {}
    for name, key in READS.items():
        row[f"{name}, µs"] = results["compacted"][key] * 1e6
        row[f"{name}, later"] = results["changed"][key] * 1e6
    return row


def _passes_row(results: Results) -> Row:
    return {
        "Scan, s": results["compacted"]["scan_seconds"],
        "get_many, s": results["compacted"]["many_seconds"],
        "Open and get, ms": results["compacted"]["open_seconds"] * 1e3,
        "Four readers, gets/s": results["served"]["read_rate"],
        "Their writer, commits/s": results["served"]["commit_rate"],
    }


def _objects(bench: Bench) -> list[Row]:
    rows = []
    for tool in ("SQLite", *GOALS):
        row = bench.must(jobs.keep_objects, tool=tool, count=bench.pick(400, 20_000))
        rows.append(
            {
                "Tool": tool,
                "The last 20, µs": row["last_seconds"] * 1e6,
                "Removing the oldest, µs": row["clear_seconds"] * 1e6,
            }
        )
    return rows


def _compression(bench: Bench) -> list[Row]:
    rows = []
    for tool in ("SQLite", *GOALS, "rocksdb, zstd"):
        row = bench.must(jobs.keep_text, tool=tool, count=bench.pick(5000, 500_000))
        rows.append({"Tool": tool, "Disk": mib(row["disk"]), "get, µs": row["get_seconds"] * 1e6})
    return rows


def _grouping(bench: Bench) -> list[Row]:
    path = bench.data / "rows to group.parquet"
    expected = grouping.write_rows(path, bench.pick(200_000, 30_000_000))
    task = {"path": path, "threads": default_threads(), "expected": expected}
    ours = bench.must(grouping.group_in_store, **task)
    bench.within_budget("grouping text", ours, grouping.MEMORY)
    found = {"kvgraph": ours}
    best = None
    for plan in grouping.PLANS:
        patience = grouping.PATIENCE
        if best is not None and bench.full:
            patience = best["seconds"]
        row = bench.measure(grouping.group_in_duckdb, needs=["duckdb"], plan=plan, patience=patience, **task)
        if row is None:
            break
        found[f"DuckDB, {plan}"] = row
        if row["finished"] and (best is None or row["seconds"] < best["seconds"]):
            best = row
    path.unlink()
    bench.faster("Grouping text by a text id, against DuckDB", ours, best, 1)
    return [
        {
            "Tool": tool,
            "Seconds": row["seconds"],
            "Finished": "yes" if row["finished"] else "no",
            **resources(row),
        }
        for tool, row in found.items()
    ]
