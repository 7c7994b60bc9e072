"""METIS: `n m [fmt [ncon]]`, and then the neighbours of vertex i on line i. Each edge is at both its ends."""

from __future__ import annotations

import re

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


def read_metis(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield each edge once, or both ways in a directed graph, and the vertices with their weights."""
    text = next(files.texts)
    read_comments(text, True)
    if not (header := _HEADER.match("".join(text.peek(1)))):
        raise text.error(text.line, f"expected METIS's counts of vertices and edges. {_IF_EDGES}")
    vertices, declared = int(header[1]), int(header[2])
    sized, loaded, has_weights = (digit == "1" for digit in (header[3] or "").zfill(3))
    loads = max(int(header[4] or 1), 1) if loaded else 0
    names = ["size"] * sized + (["weight"] if loads == 1 else [f"weight{n + 1}" for n in range(loads)])
    check_declared_vertices(text.name, vertices)
    text.skip(1)
    ctx.suggest_direction(False)
    weighted = ctx.wants_weight(has_weights, text.name)
    symmetry, done, entries, loops = Symmetry(), 0, 0, 0
    for chunk in text.chunks(ctx.batch_bytes // SPREAD_BYTES, MAX_LINE_BYTES, end_of_lines, ctx.longest_line):
        rows, owners, count = _numbers(text, chunk)
        if (row := first(owners + done >= vertices)) is not None:
            raise rows.fail(row, f"the file declares {vertices} vertices, and has more lines. {_IF_EDGES}")
        count = min(count, vertices - done)
        lengths = np.bincount(owners, minlength=count)
        if (
            row := first((lengths < len(names)) | ((lengths - len(names)) % (1 + has_weights) > 0))
        ) is not None:
            raise InputError(
                f"{text.name}: the line of vertex {done + row + 1} does not have the format {header[3]}"
            )
        places = np.arange(rows.count) - (np.cumsum(lengths) - lengths)[owners] - len(names)
        is_target = (places >= 0) & (places % (1 + has_weights) == 0)
        sources, targets = owners[is_target] + done + 1, rows.subset(is_target).numbered(0, vertices)
        weights = rows.subset((places >= 0) & ~is_target).weights(0, advised=False) if weighted else None
        symmetry.see(sources, targets, weights)
        entries, loops = entries + len(sources), loops + int((sources == targets).sum())
        kept = slice(None) if ctx.source.directed else sources <= targets
        yield EdgeBatch(sources[kept], targets[kept], {} if weights is None else {"weight": weights[kept]})
        own = rows.subset(places < 0)
        values = to_integers(own.text(0), own.fail) if names else np.empty(0, np.int64)
        attributes = {name: to_arrow(values[n :: len(names)]) for n, name in enumerate(names)}
        yield VertexBatch(np.arange(done + 1, done + count + 1), attributes)
        done += count
    if not symmetry.holds:
        raise InputError(f"{text.name} does not list each edge at both its ends, as METIS does. {_IF_EDGES}")
    if entries != 2 * declared:  # some writers count a loop as half an edge
        check_count(text.name, "edges", declared, (entries + loops) // 2, binding=True)
    yield from ctx.numbered_vertices(done + 1, vertices - done)  # editors drop blank lines at the end


def _numbers(text: TextFile, chunk: TextChunk) -> tuple[TextRows, np.ndarray, int]:
    """Return a chunk's numbers, the vertex within it that each belongs to, and its count of vertices."""
    text.check(chunk)
    data = with_line_feeds(chunk.data)
    is_vertex = np.ones(data.count(b"\n"), bool)
    if b"%" in data:
        lines = data.split(b"\n")[:-1]
        is_vertex = np.array([not line.lstrip().startswith(b"%") for line in lines])
        data = b"".join(line * kept + b"\n" for line, kept in zip(lines, is_vertex.tolist(), strict=True))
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
