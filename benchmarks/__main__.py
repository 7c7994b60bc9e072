"""Runs the suites, and writes JSON, tables and plots. It fails if any answer is wrong."""

from __future__ import annotations

import argparse
import importlib
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.harness import Bench, machine
from kvgraph.storage.scratch import Scratch

SUITES = (
    "peers", "supersteps", "algorithms", "analysis", "deep", "gap", "clusters", "spilling", "store",
    "durable", "waves", "cliffs", "growth", "loading", "budget", "widths", "startup", "cluster",
    "questions", "union", "updating", "text_ids", "dispatch", "cores", "leiden", "large_leiden",
    "local", "deep_cliffs", "searches", "node2vec", "patterns", "billion",
)  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "size", choices=["quick", "full"], help="quick checks answers; full gives the figures"
    )
    parser.add_argument("--only", nargs="*", choices=SUITES, default=SUITES, help="the suites to run")
    parser.add_argument("--out", type=Path, default=Path("benchmark-results"), help="where results go")
    parser.add_argument("--data", type=Path, help="keep the generated graphs here, and reuse them")
    parser.add_argument("--gap", type=Path, help="the folder of the GAP benchmark suite's programs")
    parser.add_argument("--gve", type=Path, metavar="PROGRAM", help="GVE-Leiden, built for 2 threads")
    parser.add_argument("--publish", action="store_true", help="put the results in --out into docs/")
    arguments = parser.parse_args()
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, whose /proc gives them peak memory and disk")
    out = arguments.out / arguments.size
    out.mkdir(parents=True, exist_ok=True)
    scratch = Scratch(None)
    try:
        for name in arguments.only:
            print(f"== {name}", file=sys.stderr)
            folder = (arguments.data or scratch.path / "data").absolute()
            bench = Bench(arguments.size == "full", scratch.path, folder, arguments.gap, arguments.gve)
            tables = importlib.import_module(f"benchmarks.suites.{name}").run(bench)
            found = {"machine": machine(), "tables": tables, "targets": bench.targets, "runs": bench.runs}
            (out / f"{name}.json").write_text(json.dumps(found, indent=1))
    finally:
        scratch.close()
    results = {
        name: json.loads(path.read_text()) for name in SUITES if (path := out / f"{name}.json").exists()
    }
    print(report.write(results, out, judge=arguments.size == "full"))
    if arguments.publish:
        report.publish(results, Path(__file__).parents[1] / "docs")


if __name__ == "__main__":
    main()
