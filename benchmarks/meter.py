"""The inside of one measurement's process."""

from __future__ import annotations

import importlib
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from kvgraph.errors import ConvergenceWarning

_LONG_ENOUGH = 20  # seconds, after which work is not repeated again


class Meter:
    """Times phases. A case calls `stop` before it checks its answer, so that the check is not measured."""

    def __init__(self, scratch: Path) -> None:
        #: The folder whose size is the case's peak disk.
        self.scratch = scratch
        self.row: dict[str, Any] = {}

    @contextmanager
    def phase(self, name: str) -> Iterator[None]:
        """Record `name`_seconds, and add them to the total."""
        started = time.perf_counter()
        yield
        self.row[f"{name}_seconds"] = elapsed = time.perf_counter() - started
        self.row["seconds"] = self.row.get("seconds", 0.0) + elapsed

    def median_of(self, repeats: int, work: Callable[[], Any]) -> Any:
        """Record the median time of some work as the total, and return its last result."""
        times = []
        for _ in range(repeats):
            started = time.perf_counter()
            result = work()
            times.append(time.perf_counter() - started)
            if sum(times) > _LONG_ENOUGH:
                break
        self.row["seconds"] = statistics.median(times)
        return result

    def stop(self) -> None:
        """Take the peak resident size and the bytes read and written, of this process and its children."""
        processes = list(_family(Path("/proc/self")))
        self.row["peak_memory"] = sum(_field(path / "status", "VmHWM") * 1024 for path in processes)
        with suppress(OSError):  # not every kernel keeps these
            for name, field in (("bytes_read", "rchar"), ("bytes_written", "wchar")):
                self.row[name] = sum(_field(path / "io", field) for path in processes)


def _family(process: Path) -> Iterator[Path]:
    yield process
    for task in (process / "task").iterdir():
        with suppress(OSError):
            for child in (task / "children").read_text().split():
                yield from _family(Path("/proc", child))


def _field(path: Path, name: str) -> int:
    lines = path.read_text().splitlines()
    return next((int(line.split()[1]) for line in lines if line.startswith(f"{name}:")), 0)


def expect(condition: Any, what: str) -> None:
    if not condition:
        raise SystemExit(f"wrong answer: {what}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", ConvergenceWarning)  # cases stop endless programs with a cap
    module, name, arguments, scratch, answer = json.loads(sys.argv[1])
    meter = Meter(Path(scratch))
    extra = getattr(importlib.import_module(module), name)(meter, **arguments)
    Path(answer).write_text(json.dumps(meter.row | extra))
