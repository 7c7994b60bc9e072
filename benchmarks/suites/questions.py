"""Questions about one id and about a thousand, to a saved graph five times the budget, against SQLite."""

from __future__ import annotations

import json
import sqlite3
import statistics
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect

#: The edges of each vertex, on average.
DEGREE = 10
#: The ids in one round of a question, and the rounds. Each round has new ids.
ASKED = 1000
ROUNDS = 21
#: The least budget, for the small graphs.
LEAST_MEMORY = 1_000_000
#: The questions about one id, and those about all of a round's at once.
SINGLE = ("id in graph", "index_of", "id_at", "result[id]", "neighbors")
BATCHED = ("indexes_of", "result.get", "edges(sources=)")

#: Takes a round's ids and their indexes, and returns the answer.
Question = Callable[[list[Any], list[int]], Any]


def run(bench: Bench) -> dict[str, list[Row]]:
    count = bench.pick(20_000, 2_000_000)
    rows = []
    for kind in ("text", "integer"):
        saved = _saved(bench, kind, count)
        database = data.made(saved.with_suffix(".sqlite"), partial(_fill, kind, count), 1000 * count)
        memory = _fifth(saved)
        ours = bench.must(ask_kvgraph, path=saved, kind=kind, count=count, memory=memory)
        peer = bench.must(ask_sqlite, path=database, kind=kind, count=count, memory=memory)
        tenth = _saved(bench, kind, count // 10)
        smaller = bench.must(ask_kvgraph, path=tenth, kind=kind, count=count // 10, memory=_fifth(tenth))
        bench.within_budget("Small questions", ours, str(memory))
        for name in (*SINGLE, *BATCHED):
            what = f"`{name}` with {kind} ids"
            bench.at_most(f"{what}, against SQLite", ours[name] / peer[name], 5 if name in SINGLE else 1)
            bench.at_most(f"{what}, at ten times the graph", ours[name] / smaller[name], 2)
            rows.append(
                {
                    "Microseconds for each id": what,
                    "kvgraph": ours[name],
                    "In the first round": ours[f"first {name}"],
                    "A tenth of the graph": smaller[name],
                    "SQLite": peer[name],
                }
            )
    return {"questions": rows}


def _fifth(saved: Path) -> int:
    return max(saved.stat().st_size // 5, LEAST_MEMORY)


class _Model:
    """The graph in plain arrays: ascending ids, and each vertex's targets by index."""

    def __init__(self, kind: str, count: int) -> None:
        random = np.random.default_rng(1)
        self.degrees = random.integers(1, 2 * DEGREE, count)
        self.offsets = np.concatenate([[0], self.degrees.cumsum()])
        self.targets = random.integers(0, count, self.offsets[-1], np.int32)
        if kind == "text":
            self.ids = np.sort(np.frombuffer(random.bytes(18 * count).hex().encode(), "S36"))
        else:
            self.ids = random.integers(1, 1 << 30, count).cumsum()

    def ids_at(self, indexes: Any) -> list[Any]:
        ids = self.ids[indexes]
        return (ids.astype(str) if ids.dtype.kind == "S" else ids).tolist()

    def answer(self, name: str, indexes: list[int]) -> list[Any]:
        ids = self.ids_at(indexes)
        degrees = self.degrees[indexes].tolist()
        neighbors = [self.ids_at(self.targets[self.offsets[i] : self.offsets[i + 1]]) for i in indexes]
        answers: dict[str, list[Any]] = {
            "id in graph": [True] * len(ids),
            "index_of": indexes,
            "id_at": ids,
            "result[id]": degrees,
            "neighbors": neighbors,
            "indexes_of": indexes,
            "result.get": list(zip(ids, degrees, strict=True)),
            "edges(sources=)": [(one, far) for one, ends in zip(ids, neighbors, strict=True) for far in ends],
        }
        return answers[name]


def _saved(bench: Bench, kind: str, count: int) -> Path:
    """Return a saved graph. Beside it are the ids to ask for, so that no measured process has all ids."""
    path = bench.data / f"questions{count}-{kind}.kvg"
    data.made(path.with_suffix(".json"), partial(_draw, kind, count))
    return data.made(path, partial(_save, kind, count), 200 * count)


def _draw(kind: str, count: int, path: Path) -> None:
    model = _Model(kind, count)
    random = np.random.default_rng(2)
    rounds = [random.choice(count, ASKED, replace=False) for _ in range(len(SINGLE + BATCHED) * ROUNDS)]
    path.write_text(json.dumps([(model.ids_at(indexes), indexes.tolist()) for indexes in rounds]))


def _save(kind: str, count: int, path: Path) -> None:
    import pyarrow as pa

    import kvgraph as kg

    model = _Model(kind, count)
    ids = pa.array(model.ids_at(slice(None)))
    sources = np.arange(count, dtype=np.int32).repeat(model.degrees)
    ends = [pa.DictionaryArray.from_arrays(end, ids) for end in (sources, model.targets)]
    kg.read(pa.table(ends, ["source", "target"])).save(path)


def _fill(kind: str, count: int, path: Path) -> None:
    """Write tables that are each stored in the order of their key, so that no question needs a join."""
    model = _Model(kind, count)
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            f"""
            PRAGMA journal_mode = OFF;
            CREATE TABLE vertices (id {kind} PRIMARY KEY, position INTEGER, value INTEGER) WITHOUT ROWID;
            CREATE TABLE ids (position INTEGER PRIMARY KEY, id {kind});
            CREATE TABLE edges (source {kind}, number INTEGER, target {kind}, PRIMARY KEY (source, number))
                WITHOUT ROWID;
            """
        )
        for part in np.array_split(np.arange(count), 100):
            vertices = zip(model.ids_at(part), part.tolist(), model.degrees[part].tolist(), strict=True)
            database.executemany("INSERT INTO vertices VALUES (?, ?, ?)", vertices)
            numbers = range(model.offsets[part[0]], model.offsets[part[-1] + 1])
            sources = model.ids_at(part.repeat(model.degrees[part]))
            targets = model.ids_at(model.targets[numbers.start : numbers.stop])
            edges = zip(sources, numbers, targets, strict=True)
            database.executemany("INSERT INTO edges VALUES (?, ?, ?)", edges)
        database.execute("INSERT INTO ids SELECT position, id FROM vertices")


def ask_kvgraph(meter: Meter, path: str, kind: str, count: int, memory: int) -> Row:
    import kvgraph as kg

    graph = kg.read(path, memory=memory, scratch=meter.scratch)
    result = kg.degrees(graph, "out")
    questions: dict[str, Question] = {
        "id in graph": lambda ids, _: [one in graph for one in ids],
        "index_of": lambda ids, _: [graph.index_of(one) for one in ids],
        "id_at": lambda _, indexes: [graph.id_at(index) for index in indexes],
        "result[id]": lambda ids, _: [result[one] for one in ids],
        "neighbors": lambda ids, _: [graph.neighbors(one) for one in ids],
        "indexes_of": lambda ids, _: graph.indexes_of(ids),
        "result.get": lambda ids, _: result.get(ids),
        "edges(sources=)": lambda ids, _: graph.edges(sources=ids).read_all(),
    }
    for question in questions.values():  # to load the compiled code
        question([graph.id_at(0)], [0])
    return _timed(meter, questions, path, kind, count)


def ask_sqlite(meter: Meter, path: str, kind: str, count: int, memory: int) -> Row:
    """SQLite has the budget as its cache, and takes its lock only once. Its batches come in any order."""
    database = sqlite3.connect(path)
    database.executescript(f"PRAGMA cache_size = -{memory // 1024}; PRAGMA locking_mode = EXCLUSIVE")
    ask = database.execute
    marks = ", ".join("?" * ASKED)

    def each(query: str, keys: list[Any]) -> list[Any]:
        return [ask(query, (key,)).fetchone()[0] for key in keys]

    def neighbors(one: Any) -> list[Any]:
        return [target for (target,) in ask("SELECT target FROM edges WHERE source = ?", (one,))]

    def indexes_of(ids: list[Any]) -> list[int]:
        return [index for (index,) in ask(f"SELECT position FROM vertices WHERE id IN ({marks})", ids)]

    values = f"SELECT id, value FROM vertices WHERE id IN ({marks})"
    edges = f"SELECT source, target FROM edges WHERE source IN ({marks})"
    questions: dict[str, Question] = {
        "id in graph": lambda ids, _: each("SELECT 1 FROM vertices WHERE id = ?", ids),
        "index_of": lambda ids, _: each("SELECT position FROM vertices WHERE id = ?", ids),
        "id_at": lambda _, indexes: each("SELECT id FROM ids WHERE position = ?", indexes),
        "result[id]": lambda ids, _: each("SELECT value FROM vertices WHERE id = ?", ids),
        "neighbors": lambda ids, _: list(map(neighbors, ids)),
        "indexes_of": lambda ids, _: indexes_of(ids),
        "result.get": lambda ids, _: ask(values, ids).fetchall(),
        "edges(sources=)": lambda ids, _: ask(edges, ids).fetchall(),
    }
    return _timed(meter, questions, path, kind, count, order=sorted)


def _timed(
    meter: Meter, questions: dict[str, Question], path: str, kind: str, count: int, order: Any = list
) -> Row:
    """Return the microseconds for each id in each question's first and median round, and check its last."""
    with open(path, "rb") as file:  # so that the system has it in its cache
        while file.read(1 << 20):
            pass
    rounds = iter(json.loads(Path(path).with_suffix(".json").read_text()))
    row = {}
    last_rounds = {}
    for name, question in questions.items():
        times = []
        for _ in range(ROUNDS):
            ids, indexes = next(rounds)
            started = time.perf_counter()
            answer = question(ids, indexes)
            times.append((time.perf_counter() - started) / ASKED * 1e6)
        row[name] = statistics.median(times)
        row[f"first {name}"] = times[0]
        last_rounds[name] = indexes, answer
    meter.stop()
    model = _Model(kind, count)
    for name, (indexes, answer) in last_rounds.items():
        if hasattr(answer, "schema"):
            answer = zip(*answer.to_pydict().values(), strict=True)
        expect(order(answer) == order(model.answer(name, indexes)), name)
    return row
