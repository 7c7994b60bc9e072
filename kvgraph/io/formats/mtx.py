"""Matrix Market's coordinate format. The entry in row i and column j is an edge from i to j."""

from __future__ import annotations

import re
from dataclasses import replace

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.graph.id_parts import ID_PARTS, KIND_AND_KEY, KINDS
from kvgraph.io.edges import MATRIX_KINDS, bipartite_edges, vertices_of
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

_BANNER = re.compile(r"\s*%+\s*MatrixMarket\b", re.IGNORECASE)
_SIZE = re.compile(r"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*$")
#: The numbers on an entry's line, by the type of its value.
_WIDTHS = {"pattern": 2, "integer": 3, "unsigned-integer": 3, "real": 3, "double": 3, "complex": 4}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


def read_mtx(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. A symmetric matrix is undirected, or read as directed, goes both ways."""
    text = next(files.texts)
    field, symmetry = _read_banner(text, ctx)
    vertices, columns, declared = _read_size(text)
    bipartite = ctx.settings.bipartite
    _check_shape(text, vertices, columns, symmetry, bipartite)
    check_declared_vertices(text.name, vertices + columns if bipartite else vertices)
    ctx.suggest_direction(symmetry in ("general", "skew-symmetric"))
    ctx.source.details.update(field=field, symmetry=symmetry)
    weighted = ctx.wants_weight(field != "pattern", text.name)
    sign = -1 if symmetry == "skew-symmetric" else 1

    def convert(rows: TextRows) -> EdgeBatch:
        attributes = {"weight": rows.weights(2, advised=False)} if weighted else {}
        ends = rows.numbered(0, vertices), rows.numbered(1, columns)
        batch = bipartite_edges(MATRIX_KINDS, *ends, rows.fail) if bipartite else EdgeBatch(*ends)
        return replace(batch, attributes=attributes)

    spec = RowSpec(range(3 if weighted else 2), _WIDTHS[field], _WIDTHS[field])
    batches = map_rows(text, Dialect(quotes=False, comments_win=True), spec, ctx, convert)
    for batch in counted(batches, text.name, "entries", declared, binding=True):
        yield batch
        if symmetry != "general" and ctx.source.directed:
            mirrored = batch.sources != batch.targets
            attributes = {name: sign * values[mirrored] for name, values in batch.attributes.items()}
            yield EdgeBatch(batch.targets[mirrored], batch.sources[mirrored], attributes)
    if bipartite:
        yield from _bipartite_vertices(vertices, columns, ctx)
    else:
        yield from ctx.numbered_vertices(1, vertices)


def _check_shape(text: TextFile, rows: int, columns: int, symmetry: str, bipartite: bool | None) -> None:
    size_line = text.line - 1
    if bipartite and symmetry != "general":
        raise text.error(size_line, f"a {symmetry} matrix is not bipartite")
    if not bipartite and rows != columns:
        raise text.error(
            size_line,
            f"a graph's matrix is square, and this one is {rows} by {columns}. "
            "If rows and columns are two kinds of vertex, pass bipartite=True (--bipartite).",
        )


def _bipartite_vertices(rows: int, columns: int, ctx: ReadContext) -> Batches:
    ctx.source.details.update({ID_PARTS: list(KIND_AND_KEY), KINDS: list(MATRIX_KINDS)})
    for kind, count in zip(MATRIX_KINDS, (rows, columns), strict=True):
        yield from (vertices_of([kind, some.ids], KIND_AND_KEY) for some in ctx.numbered_vertices(1, count))


def _read_size(text: TextFile) -> tuple[int, ...]:
    """Consume the comments and the size line, which some programs write as the last of the comments."""
    comments = read_comments(text, True)
    noted = _size_in(comments[-1][1].lstrip("% \t")) if comments else None
    size = _size_in("".join(text.peek(1)))
    # A line that repeats the comment is the size line. One that fits within it is the first entry.
    if noted and (size is None or (size != noted and max(size[:2]) <= max(noted[:2]))):
        return noted
    if size is None:
        raise text.error(text.line, "expected the numbers of rows, columns and entries")
    text.skip(1)
    return size


def _size_in(line: str) -> tuple[int, ...] | None:
    match = _SIZE.match(line)
    return tuple(map(int, match.groups())) if match else None


def _read_banner(text: TextFile, ctx: ReadContext) -> tuple[str, str]:
    line = text.peek(1)[0]
    banner = _BANNER.match(line)
    words = line[banner.end() :].lower().split() if banner else []
    if words[:2] == ["matrix", "array"]:
        raise text.error(text.line, "this is a dense matrix; only the coordinate format is read")
    match words:
        case ["matrix", "coordinate", field, symmetry] if field in _WIDTHS and symmetry in _SYMMETRIES:
            if field == "complex" and ctx.settings.weight is not False:
                raise text.error(text.line, "weights cannot be complex; pass weight=False (--no-weight)")
            return field, symmetry
    raise text.error(text.line, "expected a banner such as '%%MatrixMarket matrix coordinate real general'")


FORMAT = Format(
    "mtx",
    read_mtx,
    "weight bipartite skip_lines encoding",
    aliases=("matrix-market", "matrixmarket"),
    one_file=True,
    extensions=(".mtx",),
    sniff=lambda lines: _BANNER.match(lines[0]),
)
