"""Groups the rows of a Parquet file by a text id, in a small budget, with a scratch store and with DuckDB."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.durable.workload import hex_digits, scramble, text_column, uuids
from benchmarks.harness import Row
from benchmarks.meter import Meter, expect

#: The budget of both tools.
MEMORY = "128MB"
#: The rows of a row group in the file, and of a batch that DuckDB returns.
_BATCH_ROWS = 100_000
#: The seconds that DuckDB has for a plan, until one has finished.
PATIENCE = 600
#: Two ways for DuckDB to bring each id's rows together.
PLANS = {
    "ORDER BY": "SELECT id, message FROM file ORDER BY id",
    "list": "SELECT id, list(message) AS message FROM file GROUP BY id",
}


class Digest:
    """Counts rows and groups, and sums a hash of each message with its id. Both tools pay for it alike."""

    def __init__(self) -> None:
        self.rows = 0
        self.groups = 0
        self.total = 0
        self._last_id = None

    def add(self, ids: pa.Array, messages: pa.Array, sizes: Any = 1) -> None:
        """Take a batch, in which each id has `sizes` messages."""
        id_hashes = _hashes(ids)
        self.rows += len(messages)
        self.groups += int(np.count_nonzero(np.diff(id_hashes))) + int(id_hashes[0] != self._last_id)
        self.total = (self.total + int(np.dot(np.repeat(id_hashes, sizes), _hashes(messages)))) % 2**64
        self._last_id = id_hashes[-1]

    def check(self, expected: Row) -> None:
        expect(self.rows == expected["rows"], "the number of rows")
        expect(self.groups == expected["groups"], "that each id's rows come together")
        expect(self.total == expected["total"], "the messages of each id")


def _hashes(column: pa.Array) -> np.ndarray:
    """Return a uint64 made of the first and last 8 bytes of each string. All are equally long."""
    column = column.cast(pa.large_string())
    _, offsets, data = column.buffers()
    start, stop = np.frombuffer(offsets, np.int64)[column.offset : column.offset + 2].tolist()
    width = stop - start  # of the first string
    heads = np.ndarray(len(column), np.uint64, data, start, (width,))
    tails = np.ndarray(len(column), np.uint64, data, stop - 8, (width,))
    return heads * np.uint64(0x9E3779B97F4A7C15) + tails


def write_rows(path: Path, count: int) -> Row:
    """Write rows of a UUID and 16 bytes of text, about four to an id. Return what a `Digest` must find."""
    random = np.random.default_rng(0)
    digest = Digest()
    is_used = np.zeros(count // 4, bool)
    schema = pa.schema([("id", pa.string()), ("message", pa.string())])
    with pq.ParquetWriter(path, schema, use_dictionary=False, write_statistics=False) as writer:
        for first in range(0, count, _BATCH_ROWS):
            places = np.arange(first, min(first + _BATCH_ROWS, count))
            numbers = random.integers(0, len(is_used), len(places))
            is_used[numbers] = True
            columns = [uuids(numbers), text_column(hex_digits(scramble(places)))]
            digest.add(*columns)
            writer.write_batch(pa.record_batch(columns, schema))
    return {"rows": count, "groups": int(is_used.sum()), "total": digest.total}


def _file_batches(path: str) -> Iterator[pa.RecordBatch]:
    return pq.ParquetFile(path, pre_buffer=False).iter_batches(use_threads=False)


def _group(meter: Meter, batches: Any, schema: pa.Schema, threads: int) -> Digest:
    import kvgraph as kg

    digest = Digest()
    options = {"memory": MEMORY, "threads": threads, "scratch": meter.scratch}
    with kg.open_store(ids="text", message="text", **options) as store:
        with meter.phase("add"):
            store.add_table(0, pa.RecordBatchReader.from_batches(schema, batches), id="id")
        with meter.phase("read"):
            for ids, offsets, messages in store.read_batches(0):
                digest.add(pa.array(ids), pa.array(messages), np.diff(offsets))
    return digest


def group_in_store(meter: Meter, path: str, threads: int, expected: Row) -> Row:
    schema = pq.read_schema(path)
    _group(Meter(meter.scratch), [next(_file_batches(path))] * 2, schema, threads)  # load the kernels
    digest = _group(meter, _file_batches(path), schema, threads)
    meter.stop()
    digest.check(expected)
    return {"finished": True}


def group_in_duckdb(meter: Meter, path: str, threads: int, expected: Row, plan: str, patience: float) -> Row:
    """Return whether the plan finished. It does not if memory runs out, or after `patience` seconds."""
    import duckdb

    settings = {"memory_limit": MEMORY, "threads": threads, "temp_directory": str(meter.scratch)}
    digest = Digest()
    finished = True
    with duckdb.connect(config=settings) as connection, meter.phase("query"):
        timer = threading.Timer(patience, connection.interrupt)
        timer.start()
        try:
            for batch in (
                connection.read_parquet(path).query("file", PLANS[plan]).to_arrow_reader(_BATCH_ROWS)
            ):
                ids, messages = batch.columns
                if plan == "list":
                    digest.add(ids, messages.flatten(), messages.value_lengths().to_numpy())
                else:
                    digest.add(ids, messages)
        except (duckdb.Error, OSError) as error:  # Arrow's reader raises the second
            if not re.search("out of memory|interrupt", str(error), re.IGNORECASE):
                raise
            finished = False
        finally:
            timer.cancel()
    meter.stop()
    if finished:
        digest.check(expected)
    return {"finished": finished}
