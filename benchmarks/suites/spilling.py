"""The experiment proposed for Giraph's out-of-core messages: one graph, and more and more of them on disk."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.disk import unlinked_files
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter
from benchmarks.suites.supersteps import loaded

ITERATIONS = 4
BACKENDS = ("file", "lmdb", "rocksdb")
SETTINGS: dict[str, Row] = {
    "plain": {},
    "combiner": {"combiner": True},
    "cold cache": {"cold": True},
    "1 thread": {"threads": 1},
}


def run(bench: Bench) -> dict[str, list[Row]]:
    text = data.rmat(bench.data, bench.pick(10, 20), weights=True)
    data.saved(text)
    shares = bench.pick([0, 100], [0, 25, 50, 75, 100])
    cases = [(program, setting) for program in ("PageRank", "Shortest paths") for setting in SETTINGS]
    rows = []
    for program, setting in [*bench.pick([cases[2], cases[5]], cases), ("Peeling", "plain")]:
        arguments = {"text": text, "program": program, **SETTINGS[setting]}
        calibrated = bench.must(calibrate, shares=shares, **arguments)
        in_memory = bench.must(spill, store="file", message_memory=None, **arguments)
        for store in BACKENDS:
            found = {
                f"{share}%": bench.must(spill, store=store, message_memory=limit, **arguments)
                if share
                else in_memory
                for share, limit in zip(shares, calibrated["limits"], strict=True)
            }
            rows.append(
                {"Program": program, "Setting": setting, "Backend": store}
                | {f"{share}, s": row["seconds"] for share, row in found.items()}
                | {
                    "Shares reached, %": " ".join(
                        f"{100 * r['spilled'] / calibrated['all']:.0f}" for r in found.values()
                    )
                }
                | {"_split": {share: row["split"] for share, row in found.items()}}
            )
    return {"spilling": rows}


def _runner(meter: Meter, text: str, program: str, combiner: bool, threads: int) -> Any:
    """A function of run options that runs the program."""
    import kvgraph as kg
    from benchmarks import programs

    graph = loaded(meter, text, threads=threads)
    chosen, params = {
        "PageRank": (
            programs.combined_pagerank if combiner else programs.pagerank,
            {"iterations": ITERATIONS},
        ),
        "Shortest paths": (
            programs.combined_distances if combiner else programs.distances,
            {"start": data.busiest(text)},
        ),
        "Peeling": (programs.peel, {"least": 4}),
    }[program]
    return lambda **options: kg.run(graph, chosen, params=params, **options)


def calibrate(
    meter: Meter,
    text: str,
    program: str,
    shares: list[int],
    combiner: bool = False,
    threads: int = 2,
    cold: bool = False,
) -> Row:
    """Find the `message_memory` at which each share of the bytes spills, by interpolating a few runs."""
    run_with = _runner(meter, text, program, combiner, threads)
    stats = run_with(message_memory=0).stats
    peak = 10 * max(step["messages"] for step in stats.steps)
    tried = [peak * eighth // 8 for eighth in (2, 4, 6, 8, 12)] if len(shares) > 2 else [2 * peak]
    spilled = [
        100.0,
        *(100 * run_with(message_memory=m).stats.spilled_bytes / stats.spilled_bytes for m in tried),
    ]
    meter.stop()
    limits = np.interp(shares, spilled[::-1], [*tried[::-1], 0])
    return {
        "limits": [0 if share == 100 else int(limit) for share, limit in zip(shares, limits, strict=True)],
        "all": stats.spilled_bytes,
    }


def spill(
    meter: Meter,
    text: str,
    program: str,
    store: str,
    message_memory: int | None,
    combiner: bool = False,
    threads: int = 2,
    cold: bool = False,
) -> Row:
    run_with = _runner(meter, text, program, combiner, threads)
    run_with(max_supersteps=3, store=store, message_memory=message_memory)  # loads the kernels and the edges
    with meter.phase("run"):
        result = run_with(store=_cold(store) if cold else store, message_memory=message_memory)
    meter.stop()
    _check(text, program, result)
    split = {
        phase: sum(s[f"{phase}_seconds"] for s in result.stats.steps) / threads
        for phase in ("sort", "write", "read")
    }
    return {
        "spilled": result.stats.spilled_bytes,
        "split": {"compute": meter.row["seconds"] - sum(split.values()), **split},
    }


def _cold(store: str) -> Any:
    """The backend, with its files synced and dropped from the page cache before they are read."""
    from kvgraph.storage.backends import backend_class

    class Cold(backend_class(store)):  # type: ignore[misc]
        dirty = False

        def put(self, partition: int, key: bytes, block: memoryview) -> None:
            super().put(partition, key, block)
            self.dirty = True

        def get(self, partition: int, key: bytes) -> Any:
            if self.dirty:
                self.dirty = False
                _drop_from_cache(self.directory)
            return super().get(partition, key)

    return Cold


def _drop_from_cache(folder: Path) -> None:
    for path in [*folder.iterdir(), *unlinked_files(folder, os.getpid())]:
        try:
            with open(path, "rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        except FileNotFoundError:
            pass  # RocksDB removes files in the background


def _check(text: str, program: str, result: Any) -> None:
    if program == "PageRank":
        data.check(text, result.ids, result.values, data.ranks(text, ITERATIONS))
    elif program == "Shortest paths":
        data.check(
            text,
            result.ids,
            result.values,
            data.reference(text, "distances", lambda g: _distances(g, data.busiest(text))),
        )
    else:
        ids = data.reference(text, "ids", lambda graph: graph["ids"])
        data.check(text, ids, np.isin(ids, result.ids), data.reference(text, "peeled", _survivors))


def _distances(graph: dict[str, np.ndarray], start: int) -> np.ndarray:
    """Bellman and Ford's method."""
    found, before = np.full(len(graph["ids"]), np.inf), np.empty(0)
    found[start] = 0
    while not np.array_equal(found, before):
        before = found.copy()
        np.minimum.at(found, graph["targets"], before[graph["sources"]] + graph["weights"])
    return found


def _survivors(graph: dict[str, np.ndarray]) -> np.ndarray:
    alive, before = np.ones(len(graph["ids"]), bool), np.empty(0)
    while not np.array_equal(alive, before):
        before = alive
        alive = alive & (np.bincount(graph["targets"], alive[graph["sources"]], len(alive)) >= 4)
    return alive
