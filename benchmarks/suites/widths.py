"""Every operator, algorithm and writer on wide data, at 2 and 16 threads. Each must keep to the budget.

The graphs have 16 partitions, so that all threads have work, and some hundreds of megabytes, so that
they fill the pool. Each group of calls has a process, whose peak is reset between them.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

import kvgraph as kg
from benchmarks import data, wide_calls
from benchmarks.harness import Bench, Row
from benchmarks.meter import Meter, expect
from benchmarks.report import mib
from kvgraph.machine import peak_resident_bytes
from kvgraph.options import MIB, parse_size

#: The budget for each number of threads. Sixteen threads need 537MB.
BUDGETS = {2: "32MB", 16: "600MB"}
#: The vertices and edges of each shape of data.
SHAPES = {
    "wide edges": (65_000, 200_000),
    "long ids": (130_000, 130_000),
    "wide vertex table": (65_000, 65_000),
    "wide messages": (65_000, 200_000),
}
_QUICK = 300, 600
_GROUPS = ["read", *wide_calls.GROUPS]


def run(bench: Bench) -> dict[str, list[Row]]:
    rows = []
    for shape, size in SHAPES.items():
        # The small graph also leaves the kernels compiled. One process that compiles them all is too large
        # for the smaller budget, whatever the data.
        found = {16: _measure(bench, shape, *_QUICK, threads=16, groups=[_GROUPS])}
        if bench.full:
            found = {n: _measure(bench, shape, *size, n, [[group] for group in _GROUPS]) for n in BUDGETS}
        for threads, calls in found.items():
            memory = BUDGETS[threads]
            for name, call in calls.items():
                bench.within_budget(f"{name} on {shape} at {threads} threads", call, memory)
                expect(call["digest"] == found[16][name]["digest"], f"{name} on {shape} at {threads} threads")
            peak, name = max((call["peak_memory"], name) for name, call in calls.items())
            rows.append(
                {
                    "Data": shape,
                    "Threads": threads,
                    "Budget": memory,
                    "Calls": len(calls),
                    "Largest": name,
                    "Peak memory": mib(peak),
                    "Limit": mib(parse_size(memory) + 300 * MIB),
                }
            )
    return {"widths": rows}


def _measure(
    bench: Bench, shape: str, vertices: int, edges: int, threads: int, groups: list[list[str]]
) -> dict[str, Row]:
    """Each call's peak and digest, with a process for each list of groups."""
    saved = bench.data / "widths.kvg"
    given = _input(bench, shape, vertices, edges) | {"saved": saved, "threads": threads}
    rows = [bench.must(wide_data, **given, groups=some) for some in groups]
    saved.unlink()
    return {name: call for row in rows for name, call in row["calls"].items()}


def wide_data(meter: Meter, shape: str, saved: str, threads: int, groups: list[str], **source: Any) -> Row:
    """Make the calls of some groups. The group "read" saves the graph that the others open."""
    found, folder = {}, meter.scratch / "output"

    def measured(name: str, call: Callable[[], Any]) -> Any:
        folder.mkdir()
        with suppress(OSError):  # without the reset, a peak is that of all calls so far
            Path("/proc/self/clear_refs").write_text("5")
        digest = _digest(made := call())
        found[name] = {"digest": digest, "peak_memory": peak_resident_bytes()}
        shutil.rmtree(folder)
        return made

    def read() -> None:
        graph = measured("read", lambda: _read(shape, options, **source))
        # The values become an attribute, for the operators and writers to move.
        values = measured("run, with a combiner", lambda: kg.run(graph, wide_calls.spreading(floats, "sum")))
        measured("save", lambda: wide_calls.written(kg.join(graph, values).save, Path(saved)))

    options: dict[str, Any] = {"memory": BUDGETS[threads], "threads": threads, "scratch": meter.scratch}
    floats = wide_calls.WIDE if shape == "wide messages" else 2
    with meter.phase("calls"):
        for group in groups:
            if group == "read":
                read()
                continue
            for name, call in wide_calls.GROUPS[group](kg.read(saved, **options), floats, folder).items():
                measured(name, call)
    return {"calls": found, "peak_memory": max(call["peak_memory"] for call in found.values())}


def _digest(made: Any) -> str:
    """Read all of a graph, a result, a stream, a table or some files."""
    digest = xxhash.xxh3_64()
    if isinstance(made, list):
        for path in made:
            with open(path, "rb") as file:
                while block := file.read(MIB):
                    digest.update(block)
        return digest.hexdigest()
    if isinstance(made, kg.Graph):
        streams = [made.vertices(), made.edges(indexes=True)]
    else:
        streams = [pa.RecordBatchReader.from_stream(made)]
    for batch in (batch for stream in streams for batch in stream):
        digest.update(batch.serialize(pa.system_memory_pool()))
    return digest.hexdigest()


def _edges(vertices: int, edges: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    random = np.random.default_rng(0)
    return np.arange(edges) % vertices, random.integers(0, vertices, edges), random.random(edges)


def _read(shape: str, options: dict[str, Any], vertices: int, edges: int, files: list[Any]) -> kg.Graph:
    if files:
        return kg.read(files[0], vertices=files[1] if files[1:] else None, **options)
    # The rows overlap, so that the caller's own data takes no room.
    rows = np.lib.stride_tricks.sliding_window_view(np.arange(edges + 255, dtype=np.float32), 256)
    attributes = {"vector": rows} if shape == "wide edges" else {}
    return kg.Graph.from_edges(*_edges(vertices, edges), attributes=attributes, **options)


def _input(bench: Bench, shape: str, vertices: int, edges: int) -> dict[str, Any]:
    """The arguments of `wide_data`, with the shape's files made."""

    def edge_lines(name: Callable[[int], str]) -> Iterator[str]:
        yield "source,target,weight\n"
        for source, target, weight in zip(*(ends.tolist() for ends in _edges(vertices, edges)), strict=True):
            yield f"{name(source)},{name(target)},{weight}\n"

    def vertex_lines() -> Iterator[str]:
        yield "id,text\n"
        yield from (f"{vertex},{_text(vertex, 5000)}\n" for vertex in range(vertices))

    def made(name: str, lines: Iterator[str], size: int) -> Path:
        def write(path: Path) -> None:
            with open(path, "w") as file:
                file.writelines(lines)

        return data.made(bench.data / f"{name}{vertices}.csv", write, size)

    files: list[Path] = []
    if shape == "long ids":
        files = [
            made("long-ids", edge_lines(lambda vertex: _text(vertex, 1000 + vertex % 1001)), 3000 * edges)
        ]
    elif shape == "wide vertex table":
        files = [
            made("edges", edge_lines(str), 40 * edges),
            made("vertices", vertex_lines(), 5000 * vertices),
        ]
    return {"shape": shape, "vertices": vertices, "edges": edges, "files": files}


def _text(vertex: int, length: int) -> str:
    return (f"v{vertex * 2654435761 % 2**32:08x}" * (length // 9 + 1))[:length]
