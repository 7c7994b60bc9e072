"""Giraph's JSON lines: `[id, value, [[target, weight], ...]]`, a vertex on each line."""

from __future__ import annotations

import itertools
import json
import re
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kvgraph.arrays.arrow import to_arrow
from kvgraph.arrays.cells import MAX_EXACT, float_changes
from kvgraph.arrays.cutting import python_items, take
from kvgraph.arrays.strings import from_strings, quoted
from kvgraph.errors import InputError, KvgraphWarning
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.graph.graph import Graph
from kvgraph.graph.weights import rounded_weight
from kvgraph.io.formats.base import Format
from kvgraph.io.ids import Fail, python_ids
from kvgraph.io.parts import PathLike
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import (
    InputFiles,
    TextFile,
    python_lines,
)
from kvgraph.io.writers import json_text, write_fragments

_FIRST_LINE = re.compile(r'\s*\[\s*[-\d"].*,\s*\[\s*(\[|\]\s*\])')
#: An integer of fewer bits converts to a float without overflow.
_FLOAT_BITS = 1000


def read_giraph(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. The first value that is not null makes the values float64 or text."""
    reader = _GiraphReader(ctx)
    for text in files.texts:
        for lines in python_lines(text, ctx.batch_bytes, ctx.longest_line):
            yield from reader.parse(text, lines)


class _GiraphReader:
    def __init__(self, ctx: ReadContext) -> None:
        self._ctx = ctx
        self._weighted = ctx.wants_weight(True, "a Giraph file")
        self._numeric: bool | None = None
        self._warned = False

    def parse(self, text: TextFile, numbered: Iterable[tuple[int, str]]) -> Batches:
        # An item for each vertex.
        lines = []
        ids = []
        values = []
        degrees = []
        # The [target, weight] of each edge.
        edges = []
        for number, line in numbered:
            content = line.strip()
            if content and not content.startswith("#"):
                vertex, value, pairs = _parse_line(content, text, number)
                lines.append(number)
                ids.append(vertex)
                values.append(value)
                degrees.append(len(pairs))
                edges += pairs
        owners = np.repeat(np.arange(len(ids)), degrees) if ids else np.empty(0, np.int64)

        def fail(row: int, cause: str) -> InputError:
            """Return the error for a row. The vertices' rows come first, and then the edges'."""
            return text.error(lines[row if row < len(ids) else owners[row - len(ids)]], cause)

        every = python_ids(ids + [pair[0] for pair in edges], self._ctx.settings.ids, fail, mixed=True)
        weights = [pair[1] for pair in edges] if self._weighted else []
        for row, weight in enumerate(weights):
            if not _is_number(weight):
                advice = "weight=False (--no-weight) leaves weights out"
                raise fail(len(ids) + row, f"the weight {quoted(weight)} is not a number; {advice}")
            if float_changes(weight):
                raise fail(len(ids) + row, rounded_weight(weight))
        attributes = {"weight": np.array(weights, np.float64)} if self._weighted else {}
        yield EdgeBatch(take(every, owners), every[len(ids) :], attributes)
        if ids:
            yield VertexBatch(every[: len(ids)], {"value": self._values(values, fail)})

    def _values(self, values: list[Any], fail: Fail) -> Any:
        if self._numeric is None:
            self._numeric = _is_number(next((value for value in values if value is not None), 0))
        if not self._numeric:
            return from_strings(
                [value if isinstance(value, str | None) else json_text(value) for value in values]
            )
        for row, value in enumerate(values):
            if value is not None and not _is_number(value):
                raise fail(row, f"the value {quoted(value)} is not a number, as the values before it are")
            if isinstance(value, int) and abs(value) > MAX_EXACT and not self._warned:
                self._warned = True
                warnings.warn(str(fail(row, f"the value {value} is rounded to a float")), KvgraphWarning, 2)
        return to_arrow(np.array(values, np.float64), np.array([value is not None for value in values]))


def _is_number(value: Any) -> bool:
    return type(value) is float or (type(value) is int and value.bit_length() < _FLOAT_BITS)


def _parse_line(line: str, text: TextFile, number: int) -> list[Any]:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError) as error:
        raise text.error(number, f"{quoted(line)} is not JSON: {getattr(error, 'msg', error)}") from None
    match row:
        case [_, _, list(pairs)] if all(type(pair) is list and len(pair) == 2 for pair in pairs):
            return row
    raise text.error(number, f"expected [id, value, [[target, weight], ...]], not {quoted(line)}")


def write_giraph(graph: Graph, path: PathLike) -> None:
    """Write a line a vertex, with undirected edges at both ends. Missing values are 0, and weights 1."""
    write_fragments(path, _fragments(graph))


def _fragments(graph: Graph) -> Iterator[str]:
    """Yield the file's text in small fragments, however many edges one vertex has."""
    weight = "weight" if "weight" in graph.edge_attributes else 1
    edges = _rows(graph.edges(both_ways=True), "source", "target", weight)
    edge = next(edges, None)
    for vertex, value in _rows(graph.vertices(), "id", "value" if "value" in graph.vertex_attributes else 0):
        yield f"[{json_text(vertex)},{json_text(value)},["
        comma = ""
        while edge is not None and edge[0] == vertex:
            yield comma + json_text(edge[1:])
            comma = ","
            edge = next(edges, None)
        yield "]]\n"


def _rows(batches: Iterable[Any], *columns: str | int) -> Iterator[tuple[Any, ...]]:
    """Yield rows of Python values. A number in place of a column's name is a constant column."""
    for batch in batches:
        lists = (
            python_items(batch[name]) if isinstance(name, str) else itertools.repeat(name, len(batch))
            for name in columns
        )
        yield from zip(*lists, strict=True)


FORMAT = Format(
    "giraph",
    read_giraph,
    "weight skip_lines encoding ids",
    extensions=(".giraph",),
    sniff=lambda lines: _FIRST_LINE.match(lines[0][:4096]),
    writes=(".json", ".jsonl"),
    write_graph=write_giraph,
)
