"""What a command costs on a tiny file: the first time, when it compiles, and after that."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect


def run(bench: Bench) -> dict[str, list[Row]]:
    repeats = bench.pick(1, 9)
    rows = {
        '`python -c "import numba, pyarrow.csv"`': (imports := bench.must(importing, rounds=repeats)),
        "`kvgraph pagerank`, warm": (warm := bench.must(ranking, rounds=repeats, cold=False)),
    }
    bench.at_most(
        "A warm command on a tiny file, against the imports", warm["seconds"] / imports["seconds"], 3
    )
    if bench.full:
        rows["`kvgraph pagerank`, first run"] = first = bench.must(ranking, repeats=3, rounds=1, cold=True)
        bench.at_most("The first command, which compiles", first["seconds"], 20, " s")
    return {"startup": [{"Command": name, "Seconds": row["seconds"]} for name, row in rows.items()]}


def importing(meter: Meter, rounds: int) -> Row:
    meter.median_of(
        rounds, lambda: subprocess.run([sys.executable, "-c", "import numba, pyarrow.csv"], check=True)
    )
    meter.stop()
    return {}


def ranking(meter: Meter, rounds: int, cold: bool) -> Row:
    edges = Path(meter.scratch, "edges.csv")
    edges.write_text("source,target\np,r\nq,r\n")
    line = [sys.executable, "-m", "kvgraph", "pagerank", str(edges), "-o", "-"]
    settings = os.environ | ({"NUMBA_CACHE_DIR": str(meter.scratch)} if cold else {})
    done = meter.median_of(
        rounds, lambda: subprocess.run(line, env=settings, check=True, capture_output=True)
    )
    meter.stop()
    expect(b"r,0.57446" in done.stdout, "the ranks")
    return {}
