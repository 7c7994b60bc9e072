"""Each tool behind the same calls. Every commit is synced.

Reads return what the tool gives most cheaply. `messages_in` makes a list of that, off the clock.
"""

from __future__ import annotations

import itertools
import json
import os
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: Our budget, and the size of the caches of SQLite and RocksDB.
MEMORY = "64MB"
_CACHE_BYTES = 64_000_000
#: The rows that a peer's scan hands over at a time.
_SCAN_ROWS = 1000
#: A raw key ends with the message's key. Big-endian numbers sort as their bytes do.
_NUMBER = struct.Struct(">Q")
#: A raw value.
_FLOAT = struct.Struct("d")
#: After an id, this is above all of the id's raw keys.
_ABOVE = b"\xff" * _NUMBER.size


def open_tool(tool: str, folder: Any, ids: str, mode: str = "write", message: str = "float64") -> Any:
    """Open a tool in the mode "write", "read" or "follow". The raw tools hold only float64."""
    if tool == "SQLite" and message == "object":
        return SqliteObjects(Path(folder), ids, mode, message)
    if tool == "SQLite":
        return Sqlite(Path(folder), ids, mode, message)
    if tool == "py-lmdb":
        return RawLmdb(Path(folder), ids, mode)
    if tool == "rocksdict":
        return RawRocksdb(Path(folder), ids, mode)
    return Ours(tool, Path(folder), ids, mode, message)


def _sorted_rows(ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> Iterator[tuple[Any, int, Any]]:
    """Return a batch's rows in order of id, in which a tree takes them fastest."""
    order = pc.sort_indices(ids).to_numpy()
    sorted_ids = ids.take(order).to_numpy(zero_copy_only=False)
    return zip(sorted_ids.tolist(), keys[order].tolist(), messages[order].tolist(), strict=True)


class Ours:
    """`tool` is a backend, or a backend and a compression, as in "rocksdb, zstd"."""

    def __init__(self, tool: str, folder: Path, ids: str, mode: str, message: str) -> None:
        import kvgraph as kg

        backend, _, compression = tool.partition(", ")
        self.store = kg.open_store(
            backend,
            path=folder,
            readonly=mode != "write",
            follow=mode == "follow",
            ids=ids,
            message=object if message == "object" else message,
            compression=compression or None,
            memory=MEMORY,
            threads=1,
        )
        self.commit = self.store.commit
        self.compact = self.store.compact
        self.close = self.store.close

    def add(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> None:
        self.store.add(0, ids, messages, key=keys)

    def append(self, vertex: Any, key: int, message: Any) -> None:
        with self.store.transaction():
            self.store.add(0, [vertex], [message], key=key)

    def clear_through(self, vertex: Any, key: int) -> None:
        with self.store.transaction():
            self.store.clear(0, [vertex], through=key)

    def get(self, vertex: Any) -> Any:
        return self.store.get(0, vertex)

    def last(self, vertex: Any, count: int) -> Any:
        return self.store.get(0, vertex, last=count)

    def get_many(self, ids: pa.Array) -> Any:
        return self.store.get_many(0, ids).messages

    def scan(self) -> Iterator[Any]:
        return (batch.messages for batch in self.store.read_batches(0))

    def messages_in(self, answer: Any) -> list[Any]:
        if isinstance(answer, np.ndarray):
            return answer.tolist()
        return list(answer)


class Sqlite:
    """A clustered table in WAL mode. Each statement sees the newest commit, so a reader always follows."""

    def __init__(self, folder: Path, ids: str, mode: str, message: str) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.db = sqlite3.connect(folder / "messages.db")
        self.commit = self.db.commit
        self.close = self.db.close
        self.db.execute(f"PRAGMA cache_size = -{_CACHE_BYTES // 1024}")
        if mode == "write":
            types = {"int64": "INTEGER", "text": "TEXT", "float64": "REAL", "object": "BLOB"}
            self.db.execute("PRAGMA journal_mode = WAL")
            self.db.execute("PRAGMA synchronous = FULL")
            self.db.execute(
                f"CREATE TABLE IF NOT EXISTS m (id {types[ids]}, key INTEGER, message {types[message]},"
                " PRIMARY KEY (id, key)) WITHOUT ROWID"
            )

    def add(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> None:
        self.db.executemany("INSERT INTO m VALUES (?, ?, ?)", _sorted_rows(ids, keys, messages))

    def compact(self) -> None:
        self.db.execute("VACUUM")
        self.db.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def append(self, vertex: Any, key: int, message: Any) -> None:
        with self.db:
            self.db.execute("INSERT INTO m VALUES (?, ?, ?)", (vertex, key, message))

    def clear_through(self, vertex: Any, key: int) -> None:
        with self.db:
            self.db.execute("DELETE FROM m WHERE id = ? AND key <= ?", (vertex, key))

    def get(self, vertex: Any) -> Any:
        return self.db.execute("SELECT message FROM m WHERE id = ? ORDER BY key", (vertex,)).fetchall()

    def last(self, vertex: Any, count: int) -> Any:
        query = "SELECT message FROM m WHERE id = ? ORDER BY key DESC LIMIT ?"
        return self.db.execute(query, (vertex, count)).fetchall()[::-1]

    def get_many(self, ids: pa.Array) -> Any:
        """One statement, which is quicker than one for each id. Unlike ours, it does not group."""
        query = "SELECT id, message FROM m WHERE id IN (SELECT value FROM json_each(?))"
        return self.db.execute(query, (json.dumps(ids.to_numpy(zero_copy_only=False).tolist()),)).fetchall()

    def scan(self) -> Iterator[Any]:
        cursor = self.db.execute("SELECT id, message FROM m ORDER BY id, key")
        return iter(lambda: cursor.fetchmany(_SCAN_ROWS), [])

    def messages_in(self, answer: Any) -> list[Any]:
        return [row[-1] for row in answer]


class SqliteObjects(Sqlite):
    """Objects are kept as msgpack, as ours are."""

    def add(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> None:
        super().add(ids, keys, np.array([msgpack.packb(message) for message in messages], object))

    def last(self, vertex: Any, count: int) -> Any:
        return [msgpack.unpackb(packed) for (packed,) in super().last(vertex, count)]

    def messages_in(self, answer: Any) -> list[Any]:
        return list(answer)


class RawTool:
    """A database with a key for each message: the id and then the message's key. All ids are equally long."""

    def __init__(self, ids: str) -> None:
        self.prefix_of: Any = str.encode if ids == "text" else _NUMBER.pack

    def items_of(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> list[tuple[bytes, bytes]]:
        """Return a batch's keys and values, sorted."""
        prefix_of = self.prefix_of
        rows = _sorted_rows(ids, keys, messages)
        return [
            (prefix_of(vertex) + _NUMBER.pack(key), _FLOAT.pack(message)) for vertex, key, message in rows
        ]

    def get(self, vertex: Any) -> list[bytes]:
        raise NotImplementedError

    def get_many(self, ids: pa.Array) -> list[bytes]:
        return [value for vertex in ids.sort().to_pylist() for value in self.get(vertex)]

    def messages_in(self, answer: list[bytes]) -> list[Any]:
        return np.frombuffer(b"".join(answer)).tolist()


class RawLmdb(RawTool):
    """Each read has a transaction of its own, so a reader always follows."""

    def __init__(self, folder: Path, ids: str, mode: str) -> None:
        import lmdb

        super().__init__(ids)
        folder.mkdir(parents=True, exist_ok=True)
        self.env = lmdb.open(str(folder), map_size=1 << 36, readonly=mode != "write")
        self.close = self.env.close
        self.writing: Any = None

    def add(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> None:
        if self.writing is None:
            self.writing = self.env.begin(write=True)
        self.writing.cursor().putmulti(self.items_of(ids, keys, messages))

    def commit(self) -> None:
        self.writing.commit()
        self.writing = None

    def compact(self) -> None:
        """LMDB cannot compact in place."""

    def append(self, vertex: Any, key: int, message: float) -> None:
        with self.env.begin(write=True) as transaction:
            transaction.put(self.prefix_of(vertex) + _NUMBER.pack(key), _FLOAT.pack(message))

    def clear_through(self, vertex: Any, key: int) -> None:
        prefix = self.prefix_of(vertex)
        highest = prefix + _NUMBER.pack(key)
        with self.env.begin(write=True) as transaction:
            cursor = transaction.cursor()
            cursor.set_range(prefix)
            while prefix <= cursor.key() <= highest:
                cursor.delete()

    def get(self, vertex: Any) -> list[bytes]:
        prefix = self.prefix_of(vertex)
        values = []
        with self.env.begin() as transaction:
            cursor = transaction.cursor()
            if cursor.set_range(prefix):
                for key, value in cursor:
                    if not key.startswith(prefix):
                        break
                    values.append(value)
        return values

    def last(self, vertex: Any, count: int) -> list[bytes]:
        prefix = self.prefix_of(vertex)
        values: list[bytes] = []
        with self.env.begin() as transaction:
            cursor = transaction.cursor()
            cursor.set_range(prefix + _ABOVE)  # past the end, `prev` goes to the last key
            while len(values) < count and cursor.prev() and cursor.key().startswith(prefix):
                values.append(cursor.value())
        return values[::-1]

    def scan(self) -> Iterator[list[bytes]]:
        with self.env.begin() as transaction:
            items = iter(transaction.cursor())
            while values := [value for _, value in itertools.islice(items, _SCAN_ROWS)]:
                yield values


class RawRocksdb(RawTool):
    """A reader keeps one iterator. One that follows is a secondary, which catches up before each read."""

    def __init__(self, folder: Path, ids: str, mode: str) -> None:
        import rocksdict

        super().__init__(ids)
        table = rocksdict.BlockBasedOptions()
        table.set_block_cache(rocksdict.Cache(_CACHE_BYTES))
        options = rocksdict.Options(raw_mode=True)
        options.set_block_based_table_factory(table)
        options.set_compression_type(rocksdict.DBCompressionType.none())
        access = {
            "write": rocksdict.AccessType.read_write(),
            "read": rocksdict.AccessType.read_only(),
            "follow": rocksdict.AccessType.secondary(str(folder / f"secondary-{os.getpid()}")),
        }
        self.db = rocksdict.Rdict(str(folder), options, access_type=access[mode])
        self.mode = mode
        self.synced = rocksdict.WriteOptions()
        self.synced.sync = True
        self.new_batch = lambda: rocksdict.WriteBatch(raw_mode=True)
        self.batch = self.new_batch()
        self.kept: Any = self.db.iter() if mode == "read" else None

    def close(self) -> None:
        self.kept = None  # a live iterator would keep the database open
        if self.mode == "write":
            self.db.close()
        del self.db

    def cursor(self) -> Any:
        if self.mode == "read":
            return self.kept
        if self.mode == "follow":
            self.db.try_catch_up_with_primary()
        return self.db.iter()

    def add(self, ids: pa.Array, keys: np.ndarray, messages: np.ndarray) -> None:
        for key, value in self.items_of(ids, keys, messages):
            self.batch.put(key, value)

    def commit(self) -> None:
        self.db.write(self.batch, self.synced)
        self.batch = self.new_batch()

    def compact(self) -> None:
        self.db.compact_range(None, None)

    def append(self, vertex: Any, key: int, message: float) -> None:
        self.db.put(self.prefix_of(vertex) + _NUMBER.pack(key), _FLOAT.pack(message), self.synced)

    def clear_through(self, vertex: Any, key: int) -> None:
        """Delete key by key, since thousands of `delete_range` calls would slow every read."""
        prefix = self.prefix_of(vertex)
        highest = prefix + _NUMBER.pack(key)
        cursor = self.cursor()
        cursor.seek(prefix)
        while cursor.valid() and cursor.key() <= highest:
            self.batch.delete(cursor.key())
            cursor.next()
        self.commit()

    def get(self, vertex: Any) -> list[bytes]:
        prefix = self.prefix_of(vertex)
        cursor = self.cursor()
        cursor.seek(prefix)
        values = []
        while cursor.valid() and cursor.key().startswith(prefix):
            values.append(cursor.value())
            cursor.next()
        return values

    def last(self, vertex: Any, count: int) -> list[bytes]:
        prefix = self.prefix_of(vertex)
        cursor = self.cursor()
        cursor.seek_for_prev(prefix + _ABOVE)
        values: list[bytes] = []
        while len(values) < count and cursor.valid() and cursor.key().startswith(prefix):
            values.append(cursor.value())
            cursor.prev()
        return values[::-1]

    def scan(self) -> Iterator[list[bytes]]:
        items = self.db.items()
        while values := [value for _, value in itertools.islice(items, _SCAN_ROWS)]:
            yield values
