"""A store with a path, on one thread in 64MB, beside SQLite and beside py-lmdb with a key for each vertex.

Each tool is filled in one process and read in another. Every answer is checked against NumPy.
"""

from __future__ import annotations

import itertools
import json
import shutil
import sqlite3
import statistics
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.disk import disk_use
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import mib

MEMORY = "64MB"
BACKENDS = ("file", "lmdb", "rocksdb")
_ADD, _SMALL = 100_000, 100


def run(bench: Bench) -> dict[str, list[Row]]:
    count, folder = bench.pick(20_000, 20_000_000), bench.data / "durable"
    found: dict[str, Row] = {}
    for tool in ("SQLite", "py-lmdb", *BACKENDS, "rocksdb, zstd"):
        shutil.rmtree(folder, ignore_errors=True)
        size = {"tool": tool, "folder": folder, "count": count}
        filled, read = bench.must(fill, **size), bench.must(look_up, repeats=3, **size)
        changed = bench.must(change, commits=bench.pick(5, 2000), **size)
        found[tool] = filled | changed | read
        if tool in BACKENDS:
            for row in (filled, read, changed):
                bench.within_budget(f"a store on {tool}", row, MEMORY)
            bench.must(fill, **(size | {"count": count // 10, "folder": folder / "tenth"}))
            tenth = bench.must(
                look_up, repeats=3, **(size | {"count": count // 10, "folder": folder / "tenth"})
            )
            ours, peer = found[tool], found["SQLite"]
            bench.faster(f"Add and commit on {tool}, against SQLite", ours, peer, 20, "fill_seconds")
            bench.at_most(f"get on {tool}, against SQLite", ours["get_seconds"] / peer["get_seconds"], 1.5)
            bench.faster(f"get_many on {tool}, against SQLite", ours, peer, 5, "many_seconds")
            bench.faster(f"An ordered scan on {tool}, against SQLite", ours, peer, 30, "scan_seconds")
            growth = ours["open_seconds"] / tenth["open_seconds"]
            bench.at_most(f"Open and one get on {tool}, at ten times the size", growth, 2)
        found[tool]["peak_memory"] = max(row["peak_memory"] for row in (filled, read, changed))
    shutil.rmtree(folder)
    return {"durable": [_row(tool, row) for tool, row in found.items()]}


def _row(tool: str, row: Row) -> Row:
    return {
        "Tool": tool,
        "Add and commit, s": row["fill_seconds"],
        "get, µs": row["get_seconds"] * 1e6,
        "get_many, s": row["many_seconds"],
        "Scan, s": row["scan_seconds"],
        "Open and get, ms": row["open_seconds"] * 1e3,
        "Small commit, ms": row["commit_seconds"] * 1e3,
        "get after those, µs": row["later_get_seconds"] * 1e6,
        "get beside a writer, µs": row["busy_get_seconds"] * 1e6,
        "Disk": mib(row["disk"]),
        "Peak memory": mib(row["peak_memory"]),
    }


class Ours:
    def __init__(self, tool: str, folder: Path, readonly: bool) -> None:
        import kvgraph as kg

        backend, _, compression = tool.partition(", ")
        self.store = kg.open_store(
            backend, path=folder, readonly=readonly, compression=compression or None, memory=MEMORY, threads=1
        )
        self.commit, self.close = self.store.commit, self.store.close

    def add(self, ids: np.ndarray, messages: np.ndarray, first: int) -> None:
        self.store.add(0, ids, messages)

    def settle(self) -> None:
        self.store.compact()

    def get(self, vertex: int) -> Any:
        return self.store.get(0, vertex)

    def get_many(self, ids: np.ndarray) -> Any:
        return self.store.get_many(0, ids).messages

    def scan(self) -> Iterator[Any]:
        return (batch.messages for batch in self.store.read_batches(0))


class Sqlite:
    """Its cache is as large as our budget. Its commits are synced, and with WAL it can be read meanwhile."""

    def __init__(self, tool: str, folder: Path, readonly: bool) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(folder / "messages.db")
        self.commit, self.close = self.db.commit, self.db.close
        self.db.execute("PRAGMA cache_size = -64000")
        if not readonly:
            self.db.execute(
                "CREATE TABLE IF NOT EXISTS m (p INTEGER, v INTEGER, n INTEGER, x REAL,"
                " PRIMARY KEY (p, v, n)) WITHOUT ROWID"
            )

    def add(self, ids: np.ndarray, messages: np.ndarray, first: int) -> None:
        rows = zip(ids.tolist(), itertools.count(first), messages.tolist())
        self.db.executemany("INSERT INTO m VALUES (0, ?, ?, ?)", rows)

    def settle(self) -> None:
        self.db.execute("PRAGMA journal_mode = WAL")

    def get(self, vertex: int) -> Any:
        return self.db.execute("SELECT x FROM m WHERE p = 0 AND v = ?", (vertex,)).fetchall()

    def get_many(self, ids: np.ndarray) -> Any:
        """One statement, which is quicker than one for each id. Unlike ours, it does not group."""
        query = "SELECT v, x FROM m WHERE p = 0 AND v IN (SELECT value FROM json_each(?))"
        return self.db.execute(query, (json.dumps(ids.tolist()),)).fetchall()

    def scan(self) -> Iterator[Any]:
        cursor = self.db.execute("SELECT v, x FROM m WHERE p = 0 ORDER BY v, n")
        return iter(lambda: cursor.fetchmany(1000), [])


class PlainLmdb:
    """Each add appends to its vertex's value, in one transaction."""

    def __init__(self, tool: str, folder: Path, readonly: bool) -> None:
        import lmdb

        folder.mkdir(parents=True, exist_ok=True)
        self.env = lmdb.open(str(folder), 1 << 36, readonly=readonly)
        self.transaction, self.close = self.env.begin(write=not readonly), self.env.close

    def add(self, ids: np.ndarray, messages: np.ndarray, first: int) -> None:
        get, put, data = self.transaction.get, self.transaction.put, messages.tobytes()
        for place, vertex in enumerate(ids.tolist()):
            key = struct.pack(">QQ", 0, vertex)
            put(key, get(key, b"") + data[8 * place : 8 * place + 8])

    def commit(self) -> None:
        self.transaction.commit()
        self.transaction = self.env.begin(write=True)

    def settle(self) -> None:
        pass

    def get(self, vertex: int) -> Any:
        return np.frombuffer(self.transaction.get(struct.pack(">QQ", 0, vertex), b""))

    def get_many(self, ids: np.ndarray) -> Any:
        keys = [struct.pack(">QQ", 0, vertex) for vertex in np.sort(ids).tolist()]
        return np.frombuffer(b"".join(value for _, value in self.transaction.cursor().getmulti(keys)))

    def scan(self) -> Iterator[Any]:
        items = iter(self.transaction.cursor())
        while batch := list(itertools.islice(items, 1000)):
            yield np.frombuffer(b"".join(value for _, value in batch))


def _open(tool: str, folder: Any, readonly: bool = False) -> Any:
    return {"SQLite": Sqlite, "py-lmdb": PlainLmdb}.get(tool, Ours)(tool, Path(folder), readonly)


def _adds(count: int) -> Iterator[tuple[np.ndarray, np.ndarray, int]]:
    """Four messages for each id on average."""
    random = np.random.default_rng(0)
    for first in range(0, count, _ADD):
        size = min(_ADD, count - first)
        yield random.integers(0, count // 4, size), random.random(size), first


def _asked(count: int) -> np.ndarray:
    return np.random.default_rng(1).choice(count // 4, min(100_000, count // 8), replace=False)


def _each_get(store: Any, ids: np.ndarray) -> float:
    get, vertices, started = store.get, ids.tolist(), time.perf_counter()
    for vertex in vertices:
        get(vertex)
    return (time.perf_counter() - started) / len(vertices)


def fill(meter: Meter, tool: str, folder: str, count: int) -> Row:
    if tool not in ("SQLite", "py-lmdb"):  # load the kernels
        warm = _open(tool, meter.scratch / "warm")
        for added in _adds(min(count, 6_000_000)):
            warm.add(*added)
        warm.close()
    store, seconds = _open(tool, folder), 0.0
    for added in _adds(count):
        started = time.perf_counter()
        store.add(*added)
        seconds += time.perf_counter() - started
    with meter.phase("last"):
        store.commit()
    store.settle()
    store.close()
    meter.stop()
    return {"fill_seconds": seconds + meter.row["last_seconds"], "disk": disk_use(Path(folder))}


def look_up(meter: Meter, tool: str, folder: str, count: int) -> Row:
    asked, openings = _asked(count), []
    for vertex in asked[:21].tolist():
        started = time.perf_counter()
        (store := _open(tool, folder, readonly=True)).get(vertex)
        openings.append(time.perf_counter() - started)
        store.close()
    store = _open(tool, folder, readonly=True)
    store.get_many(asked[:2000]), next(store.scan())
    get_seconds = _each_get(store, asked)
    with meter.phase("many"):
        many = store.get_many(asked)
    with meter.phase("scan"):
        total = sum(map(len, store.scan()))
    meter.stop()
    expected = np.concatenate([messages[np.isin(ids, asked)] for ids, messages, _ in _adds(count)])
    many = np.array(many)[:, 1] if tool == "SQLite" else many
    expect(total == count and np.array_equal(np.sort(many), np.sort(expected)), "the messages of many ids")
    expected = np.concatenate([messages[ids == asked[0]] for ids, messages, _ in _adds(count)])
    expect(np.array_equal(np.ravel(store.get(int(asked[0]))), expected), "one id's messages, in order")
    return {"get_seconds": get_seconds, "open_seconds": statistics.median(openings)}


def change(meter: Meter, tool: str, folder: str, count: int, commits: int) -> Row:
    """Small commits; then gets; then gets while another process goes on committing."""
    store, asked = _open(tool, folder), _asked(count)[:30_000]
    with meter.phase("commits"):
        _commit_small(store, count, range(commits))
    store.close()
    store = _open(tool, folder, readonly=True)
    store.get(0)
    later = _each_get(store, asked)
    meter.stop()
    script = f"import {__name__} as suite; suite.keep_writing({tool!r}, {folder!r}, {count}, {commits})"
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as writer:
        try:
            expect(writer.stdout and writer.stdout.readline(), "that the writer began")
            busy = _each_get(store, asked)
            expect(writer.poll() is None, "that the writer went on")
        finally:
            writer.kill()
    return {
        "commit_seconds": meter.row["commits_seconds"] / commits,
        "later_get_seconds": later,
        "busy_get_seconds": busy,
    }


def keep_writing(tool: str, folder: str, count: int, first: int) -> None:
    store = _open(tool, folder)
    _commit_small(store, count, [first])
    print(flush=True)
    _commit_small(store, count, range(first + 1, first + 1_000_000))


def _commit_small(store: Any, count: int, numbers: Any) -> None:
    for number in numbers:
        random = np.random.default_rng(number + 2)
        store.add(random.integers(0, count // 4, _SMALL), random.random(_SMALL), count + number * _SMALL)
        store.commit()
