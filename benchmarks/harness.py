"""Runs each measurement in a process of its own, and watches that process's memory and disk."""

from __future__ import annotations

import importlib.metadata
import importlib.util
import json
import platform
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

from benchmarks.disk import disk_use
from kvgraph.machine import default_threads
from kvgraph.options import MIB, parse_size

T = TypeVar("T")
Row = dict[str, Any]

_PACKAGES = "kvgraph numpy numba pyarrow lmdb rocksdict scipy igraph networkit duckdb pyspark distributed"


class Bench:
    """What a suite is given: its size, a place for data, and ways to measure and to judge."""

    def __init__(self, full: bool, scratch: Path, data: Path, gap: Path | None, gve: Path | None) -> None:
        self.full, self._scratch, self.data, self.gap = full, scratch, data, gap
        self.gve = gve
        self.runs: list[Row] = []
        self.targets: list[Row] = []
        data.mkdir(parents=True, exist_ok=True)

    def pick(self, quick: T, full: T) -> T:
        return full if self.full else quick

    def measure(
        self, case: Callable[..., Row], *, repeats: int = 1, needs: Sequence[str] = (), **arguments: Any
    ) -> Row | None:
        """The medians over `repeats` processes that each call `case(meter, **arguments)`.

        None means skipped: a module or a program in `needs` is not installed.
        """
        if not all(importlib.util.find_spec(name) or shutil.which(name) for name in needs):
            self.runs.append({"case": case.__name__, "skipped": list(needs)})
            return None
        rows = [self._once(case, arguments) for _ in range(repeats if self.full else 1)]
        row = {
            name: statistics.median(row[name] for row in rows) if isinstance(value, float) else value
            for name, value in rows[0].items()
        }
        row |= {name: max(row[name] for row in rows) for name in ("peak_memory", "peak_disk")}
        shown = json.loads(json.dumps(arguments, default=lambda path: path.name))
        self.runs.append({"case": case.__name__, "arguments": shown, "repeats": len(rows), **row})
        print(f"{case.__name__} {shown}: {row.get('seconds', 0):.3f} s", file=sys.stderr)
        return row

    def must(self, case: Callable[..., Row], **arguments: Any) -> Row:
        """`measure`, for a case that needs nothing optional."""
        row = self.measure(case, **arguments)
        assert row is not None
        return row

    def faster(self, what: str, ours: Row, peer: Row | None, times: float, key: str = "seconds") -> None:
        """Judge that `ours` is at least `times` times as fast as `peer`."""
        ratio = peer[key] / ours[key] if peer else None
        self._judge(what, f"at least {times:g}x", ratio, ratio and ratio >= times, "x")

    def at_least(self, what: str, ratio: float, limit: float) -> None:
        self._judge(what, f"at least {limit:g}x", ratio, ratio >= limit, "x")

    def at_most(self, what: str, ratio: float | None, limit: float, unit: str = "x") -> None:
        self._judge(what, f"at most {limit:g}{unit}", ratio, ratio is not None and ratio <= limit, unit)

    def within_budget(self, what: str, row: Row, memory: str) -> None:
        """The budget is a promise, so this one fails the run."""
        if row["peak_memory"] > parse_size(memory) + 300 * MIB:
            raise SystemExit(f"{what} took {row['peak_memory'] / MIB:.0f} MiB under a budget of {memory}")

    def _judge(self, what: str, goal: str, figure: float | None, met: Any, unit: str) -> None:
        verdict = "skipped" if figure is None else "met" if met else "missed"
        measured = "" if figure is None else f"{figure:.3g}{unit}"
        self.targets.append({"Target": what, "Goal": goal, "Measured": measured, "Verdict": verdict})

    def _once(self, case: Callable[..., Row], arguments: Row) -> Row:
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            scratch, answer = Path(folder, "scratch"), Path(folder, "answer.json")
            scratch.mkdir()
            order = json.dumps(
                [case.__module__, case.__name__, arguments, str(scratch), str(answer)], default=str
            )
            peak_disk = 0
            with subprocess.Popen(
                [sys.executable, "-m", "benchmarks.meter", order], stdout=sys.stderr
            ) as child:
                try:
                    while child.poll() is None:
                        peak_disk = max(peak_disk, disk_use(scratch))
                        with suppress(subprocess.TimeoutExpired):
                            child.wait(0.1)
                except BaseException:
                    child.terminate()
                    raise
            if child.returncode:
                raise SystemExit(f"{case.__name__} {arguments} failed")
            row: Row = json.loads(answer.read_text())
            return row | {"peak_disk": max(peak_disk, row.get("peak_disk", 0))}


def machine() -> Row:
    """The hardware and versions."""
    versions = {}
    for name in _PACKAGES.split():
        with suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return {
        "system": f"{platform.system()} on {platform.machine()}",
        "cores": default_threads(),
        "memory": psutil.virtual_memory().total,
        "python": platform.python_version(),
        "versions": versions,
    }
