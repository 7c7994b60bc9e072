"""METIS: `n m [fmt [ncon]]`, and then the neighbours of vertex i on line i. Each edge is at both its ends."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.arrow import to_arrow
from kvgraph.arrays.strings import first
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.io.formats.base import Format
from kvgraph.io.ids import to_integers
from kvgraph.io.settings import Batches, ReadContext, check_count, check_declared_vertices
from kvgraph.io.symmetry import Symmetry
from kvgraph.io.text.files import MAX_LINE_BYTES, InputFiles, TextChunk, TextFile, end_of_lines
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import SPREAD_BYTES, TextRows, spread, with_line_feeds

_HEADER = re.compile(r"\s*([0-9]{1,18})\s+([0-9]{1,18})(?:\s+([01]{1,3})(?:\s+([0-9]{1,3}))?)?\s*$")
_IF_EDGES = 'If this is a list of edges, pass format="delimited" (--format delimited).'


class _Header(NamedTuple):
    vertices: int
    edges: int
    #: The field `fmt`, as it is written.
    code: str | None
    #: The attributes whose values open each vertex's line.
    attributes: list[str]
    #: Whether a weight follows each neighbour.
    has_weights: bool


def read_metis(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield each edge once, or both ways in a directed graph, and the vertices with their weights."""
    text = next(files.texts)
    header = _read_header(text)
    vertices = header.vertices
    ctx.suggest_direction(False)
    weighted = ctx.wants_weight(header.has_weights, text.name)
    symmetry = Symmetry()
    done = 0  # the vertices of the chunks before
    entries = 0
    loops = 0
    for chunk in text.chunks(ctx.batch_bytes // SPREAD_BYTES, MAX_LINE_BYTES, end_of_lines, ctx.longest_line):
        rows, owners, count = _numbers(text, chunk)
        if (row := first(owners + done >= vertices)) is not None:
            raise rows.fail(row, f"the file declares {vertices} vertices, and has more lines. {_IF_EDGES}")
        count = min(count, vertices - done)
        lengths = np.bincount(owners, minlength=count)
        if (line := _first_misshapen(lengths, header)) is not None:
            raise InputError(
                f"{text.name}: the line of vertex {done + line + 1} does not have the format {header.code}"
            )
        is_attribute, is_target, is_weight = _roles(owners, lengths, header)
        sources = owners[is_target] + done + 1
        targets = rows.subset(is_target).numbered(0, vertices)
        weights = rows.subset(is_weight).weights(0, advised=False) if weighted else None
        symmetry.see(sources, targets, weights)
        entries += len(sources)
        loops += int((sources == targets).sum())
        kept = slice(None) if ctx.source.directed else sources <= targets
        yield EdgeBatch(sources[kept], targets[kept], {} if weights is None else {"weight": weights[kept]})
        attributes = _attributes(rows.subset(is_attribute), header.attributes)
        yield VertexBatch(np.arange(done + 1, done + count + 1), attributes)
        done += count
    if not symmetry.holds:
        raise InputError(f"{text.name} does not list each edge at both its ends, as METIS does. {_IF_EDGES}")
    if entries != 2 * header.edges:  # some writers count a loop as half an edge
        check_count(text.name, "edges", header.edges, (entries + loops) // 2, binding=True)
    yield from ctx.numbered_vertices(done + 1, vertices - done)  # editors drop blank lines at the end


def _read_header(text: TextFile) -> _Header:
    read_comments(text, True)
    match = _HEADER.match("".join(text.peek(1)))
    if not match:
        raise text.error(text.line, f"expected METIS's counts of vertices and edges. {_IF_EDGES}")
    vertices, edges, code, ncon = match.groups()
    has_sizes, has_vertex_weights, has_weights = (digit == "1" for digit in (code or "").zfill(3))
    attributes = ["size"] if has_sizes else []
    if has_vertex_weights:
        count = int(ncon or 1)
        attributes += [f"weight{number + 1}" for number in range(count)] if count > 1 else ["weight"]
    check_declared_vertices(text.name, int(vertices))
    text.skip(1)
    return _Header(int(vertices), int(edges), code, attributes, has_weights)


def _first_misshapen(lengths: np.ndarray, header: _Header) -> int | None:
    """Return the first line that lacks an attribute or a weight. `lengths` counts each line's numbers."""
    edge_numbers = lengths - len(header.attributes)
    misshapen = edge_numbers < 0
    if header.has_weights:
        misshapen |= edge_numbers % 2 == 1
    return first(misshapen)


def _roles(owners: np.ndarray, lengths: np.ndarray, header: _Header) -> tuple[np.ndarray, ...]:
    """Return which of a chunk's numbers are vertex attributes, which are neighbours, and which weights."""
    line_starts = np.cumsum(lengths) - lengths
    after_attributes = np.arange(len(owners)) - line_starts[owners] - len(header.attributes)
    is_attribute = after_attributes < 0
    is_target = ~is_attribute
    if header.has_weights:
        is_target &= after_attributes % 2 == 0
    return is_attribute, is_target, ~(is_attribute | is_target)


def _attributes(rows: TextRows, names: list[str]) -> dict[str, Any]:
    """Return a column for each name, from numbers that come vertex by vertex."""
    if not names:
        return {}
    values = to_integers(rows.text(0), rows.fail)
    return {name: to_arrow(values[number :: len(names)]) for number, name in enumerate(names)}


def _numbers(text: TextFile, chunk: TextChunk) -> tuple[TextRows, np.ndarray, int]:
    """Return a chunk's numbers, the vertex within it that each belongs to, and its count of vertices."""
    text.check(chunk)
    data = with_line_feeds(chunk.data)
    is_vertex = np.ones(data.count(b"\n"), bool)
    if b"%" in data:
        lines = data.split(b"\n")[:-1]
        is_vertex = np.array([not line.lstrip().startswith(b"%") for line in lines])
        data = b"".join(line + b"\n" if kept else b"\n" for line, kept in zip(lines, is_vertex, strict=True))
    rows = spread(text, chunk.line, data, b" \t")
    return rows, (np.cumsum(is_vertex) - 1)[rows.lines], int(is_vertex.sum())


FORMAT = Format(
    "metis",
    read_metis,
    "weight skip_lines encoding",
    aliases=("chaco",),
    one_file=True,
    extensions=(".graph", ".metis", ".mgraph"),
)
