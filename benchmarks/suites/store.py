"""The store alone: add it all with nothing kept in memory, then read it all back, on one thread."""

from __future__ import annotations

import numpy as np

from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

BACKENDS = ("memory", "file", "lmdb", "rocksdb")
WORKLOADS: dict[str, Row] = {
    "8 B, even": {},
    "8 B, skewed": {"skewed": True},
    "1 KiB, even": {"width": 128},
    "1 KiB, skewed": {"width": 128, "skewed": True},
    "8 B, blocks of 16 KiB": {"block_size": "16KiB"},
    "8 B, blocks of 128 KiB": {"block_size": "128KiB"},
    "8 B, blocks of 512 KiB": {"block_size": "512KiB"},
}
_VERTICES, _ADD_BYTES = 1 << 15, 1 << 21


def run(bench: Bench) -> dict[str, list[Row]]:
    size, rows = bench.pick(1 << 22, 1 << 29), []
    for name in bench.pick(["1 KiB, skewed"], list(WORKLOADS)):
        row: Row = {"Messages": name}
        for store in BACKENDS:
            found = bench.must(
                add_and_read, store=store, size=size, partitions=16, message_memory=0, **WORKLOADS[name]
            )
            row[store] = (
                f"{size / found['add_seconds'] / 1e6:,.0f} / {size / found['read_seconds'] / 1e6:,.0f}"
            )
        rows.append(row)
    return {"store": rows}


def add_and_read(
    meter: Meter,
    store: str,
    size: int,
    partitions: int,
    width: int = 1,
    skewed: bool = False,
    **options: object,
) -> Row:
    """Each message starts with its serial number, which tells its vertex and its place in the order."""
    import kvgraph as kg

    random, count = np.random.default_rng(0), _ADD_BYTES // (8 * width)
    ids = (random.zipf(1.3, count) if skewed else random.integers(0, _VERTICES, count)) % _VERTICES
    messages = np.zeros((count, width), np.int64)
    settings: Row = {"message": ("int64", (width,)), "scratch": meter.scratch, "threads": 1, **options}
    with kg.open_store(store, **settings) as warm:
        warm.add(0, ids, messages)
        list(warm.read_batches(0))
    with kg.open_store(store, **settings) as opened:
        with meter.phase("add"):
            for number in range(size // _ADD_BYTES):
                messages[:, 0] = np.arange(number * count, (number + 1) * count)
                opened.add(number % partitions, ids, messages)
        with meter.phase("read"):
            total = sum(len(batch.messages) for p in range(partitions) for batch in opened.read_batches(p))
        meter.stop()
        expect(total == size // _ADD_BYTES * count, "the number of messages")
        for vertices, offsets, found in opened.read_batches(0):
            owners = np.repeat(vertices, np.diff(offsets))
            expect(np.array_equal(ids[found[:, 0] % count], owners), "whose the messages are")
            expect((np.diff(owners << 40 | found[:, 0]) > 0).all(), "the order")
    return {}
