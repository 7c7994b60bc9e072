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
_WIDTHS = {"pattern": 2, "integer": 3, "unsigned-integer": 3, "real": 3, "double": 3, "complex": 4}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


def read_mtx(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. A symmetric matrix is undirected, or read as directed, goes both ways."""
    text = next(files.texts)
    field, symmetry = _read_banner(text, ctx)
    vertices, columns, declared = _read_size(text)
    bipartite = ctx.settings.bipartite
    if (vertices != columns and not bipartite) or (bipartite and symmetry != "general"):
        advice = "If rows and columns are two kinds of vertex, pass bipartite=True (--bipartite)."
        cause = f"a graph's matrix is square, and this one is {vertices} by {columns}. {advice}"
        raise text.error(text.line - 1, f"a {symmetry} matrix is not bipartite" if bipartite else cause)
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

    spec = RowSpec(range(2 + weighted), _WIDTHS[field], _WIDTHS[field])
    batches = map_rows(text, Dialect(quotes=False, comments_win=True), spec, ctx, convert)
    for batch in counted(batches, text.name, "entries", declared, binding=True):
        yield batch
        if symmetry != "general" and ctx.source.directed:
            mirrored = batch.sources != batch.targets
            attributes = {name: sign * values[mirrored] for name, values in batch.attributes.items()}
            yield EdgeBatch(batch.targets[mirrored], batch.sources[mirrored], attributes)
    if not bipartite:
        yield from ctx.numbered_vertices(1, vertices)
        return
    ctx.source.details.update({ID_PARTS: list(KIND_AND_KEY), KINDS: list(MATRIX_KINDS)})
    for kind, count in zip(MATRIX_KINDS, (vertices, columns), strict=True):
        yield from (vertices_of([kind, some.ids], KIND_AND_KEY) for some in ctx.numbered_vertices(1, count))


def _read_size(text: TextFile) -> tuple[int, ...]:
    """Consume the comments and the size line, which some programs write as the last of the comments."""
    noted = [_SIZE.match(comment.lstrip("% \t")) for _, comment in read_comments(text, True)[-1:]]
    sizes = [
        tuple(map(int, size.groups())) if size else ()
        for size in (*noted, _SIZE.match("".join(text.peek(1))))
    ]
    if (
        sizes[0]
        and noted
        and (not sizes[1] or (sizes[0] != sizes[1] and max(sizes[1][:2]) <= max(sizes[0][:2])))
    ):
        return sizes[0]
    if not sizes[-1]:
        raise text.error(text.line, "expected the numbers of rows, columns and entries")
    text.skip(1)
    return sizes[-1]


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
