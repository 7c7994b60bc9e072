"""What a second thread gains, and from that by Amdahl's law an estimate for more cores."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import data, planted
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.suites.gap import simple_graph

#: The least gain from a second thread.
TARGET = 1.8
#: The cores that the estimate is for.
MANY_CORES = 16
#: The runs on one thread and on two take turns, until there are this many pairs or the seconds are over.
MOST_PAIRS = 9
ENOUGH_SECONDS = 10
#: The iterations of PageRank.
ITERATIONS = 10


def run(bench: Bench) -> dict[str, list[Row]]:
    scale = bench.pick(10, 22)
    text = data.rmat(bench.data, scale)
    undirected = simple_graph(text, directed=False)
    jobs = {
        "Loading text": (load, {"path": text}),
        "Loading Parquet": (load, {"path": data.made(text.with_suffix(".parquet"), _as_parquet(text))}),
        "PageRank": (
            algorithm,
            {"path": simple_graph(text, directed=True), "name": "pagerank", "iterations": ITERATIONS},
        ),
        "bfs": (algorithm, {"path": undirected, "name": "bfs", "source": data.busiest(text)}),
        "components": (algorithm, {"path": undirected, "name": "components"}),
        "leiden": (
            algorithm,
            {"path": planted.saved(bench.data, bench.pick(3000, 1_000_000)), "name": "leiden"},
        ),
    }
    rows = []
    for name, (case, arguments) in jobs.items():
        row = bench.must(case, **arguments)
        gain = row["one thread"] / row["two threads"]
        bench.at_least(f"{name} on 2 threads, against 1", gain, TARGET)
        share = serial_share(gain)
        rows.append(
            {
                "Job": name,
                "1 thread, s": row["one thread"],
                "2 threads, s": row["two threads"],
                "Gain": f"{gain:.2f}x",
                "Serial share": f"{share:.0%}",
                f"Gain on {MANY_CORES} cores (an estimate)": f"{gain_on(MANY_CORES, share):.1f}x",
            }
        )
    return {"cores": rows}


def gain_on(cores: int, share: float) -> float:
    """Return the gain by Amdahl's law, where a `share` of one thread's time cannot be spread over cores."""
    return 1 / (share + (1 - share) / cores)


def serial_share(gain: float) -> float:
    """Return the share for which `gain_on` two cores is `gain`. It is kept between 0 and 1."""
    return min(max(2 / gain - 1, 0.0), 1.0)


def _as_parquet(text: Path) -> Callable[[Path], None]:
    from pyarrow import parquet

    return lambda path: parquet.write_table(data.read_text(text).rename_columns(["source", "target"]), path)


def load(meter: Meter, path: str) -> Row:
    import kvgraph as kg

    return _in_turns(meter, lambda threads: kg.read(path, threads=threads, scratch=meter.scratch))


def algorithm(meter: Meter, path: str, name: str, **arguments: Any) -> Row:
    import kvgraph as kg

    graph = kg.read(path, scratch=meter.scratch)
    return _in_turns(meter, lambda threads: getattr(kg, name)(graph, threads=threads, **arguments))


def _in_turns(meter: Meter, work: Callable[[int], Any]) -> Row:
    """Return the median times of `work(threads)`. Its answer must not depend on the threads."""
    expected = data.digest(work(2))  # this also loads the kernels and the graph
    times: dict[int, list[float]] = {1: [], 2: []}
    while len(times[1]) < MOST_PAIRS and sum(times[1]) + sum(times[2]) < ENOUGH_SECONDS:
        for threads, seconds in times.items():
            started = time.perf_counter()
            answer = work(threads)
            seconds.append(time.perf_counter() - started)
            if len(seconds) == 1:
                expect(data.digest(answer) == expected, f"the answer with {threads} threads")
            del answer
    meter.stop()
    one, two = (statistics.median(seconds) for seconds in times.values())
    return {"one thread": one, "two threads": two, "seconds": two}
