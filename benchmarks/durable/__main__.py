"""Runs some jobs of the `durable` suite for one tool, in this process, so that a profiler can watch them."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

from benchmarks.durable import grouping, jobs
from benchmarks.harness import Row
from benchmarks.meter import Meter
from kvgraph.machine import default_threads

JOBS = ("bulk", "fill", "look_up", "change", "serve", "objects", "text", "group")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.durable", description=__doc__)
    parser.add_argument("tool", help='a backend, "rocksdb, zstd", SQLite, py-lmdb, rocksdict or DuckDB')
    parser.add_argument(
        "jobs", nargs="+", choices=JOBS, help="look_up, change and serve need an earlier fill"
    )
    parser.add_argument("--ids", choices=["int64", "text"], default="int64")
    parser.add_argument("--count", type=int, default=5_000_000, help="messages; a multiple of 50")
    parser.add_argument("--commits", type=int, default=10_000, help="the small commits of change")
    parser.add_argument("--data", type=Path, required=True, help="where fills and the rows to group are kept")
    arguments = parser.parse_args()
    arguments.data.mkdir(parents=True, exist_ok=True)
    for job in arguments.jobs:
        with tempfile.TemporaryDirectory(dir=arguments.data) as scratch:
            meter = Meter(Path(scratch))
            found = _run(job, meter, arguments)
        print(job, *(f"{name}={value:.3g}" for name, value in (meter.row | found).items()), flush=True)


def _run(job: str, meter: Meter, arguments: argparse.Namespace) -> Row:
    tool = arguments.tool
    size = {"tool": tool, "ids": arguments.ids, "count": arguments.count}
    folder = str(arguments.data / f"{tool}-{arguments.ids}-{arguments.count}")
    calls = {
        "bulk": lambda: jobs.fill(meter, **size, folder=str(meter.scratch / "bulk"), bulk=True),
        "fill": lambda: jobs.fill(meter, **size, folder=folder, bulk=False),
        "look_up": lambda: jobs.look_up(meter, **size, folder=folder),
        "change": lambda: jobs.change(meter, **size, folder=folder, commits=arguments.commits),
        "serve": lambda: jobs.serve(meter, **size, folder=folder, seconds=1),
        "objects": lambda: jobs.keep_objects(meter, tool, 20_000),
        "text": lambda: jobs.keep_text(meter, tool, arguments.count),
        "group": lambda: _group(meter, tool, arguments.data / f"rows-{arguments.count}", arguments.count),
    }
    return calls[job]()


def _group(meter: Meter, tool: str, stem: Path, count: int) -> Row:
    rows = stem.with_suffix(".parquet")
    answer = stem.with_suffix(".json")
    if not answer.exists():
        answer.write_text(json.dumps(grouping.write_rows(rows, count)))
    expected = json.loads(answer.read_text())
    if tool == "DuckDB":
        return grouping.group_in_duckdb(
            meter, str(rows), default_threads(), expected, "ORDER BY", grouping.PATIENCE
        )
    return grouping.group_in_store(meter, str(rows), default_threads(), expected)


if __name__ == "__main__":
    main()
