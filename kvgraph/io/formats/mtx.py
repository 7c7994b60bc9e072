"""Matrix Market's coordinate format. The entry in row i and column j is an edge from i to j."""

from __future__ import annotations

import re

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

_BANNER = re.compile(r"\s*%+\s*MatrixMarket\b", re.IGNORECASE)
_SIZE = re.compile(r"\s*(\d{1,18})\s+(\d{1,18})\s+(\d{1,18})\s*$")
_WIDTHS = {"pattern": 2, "integer": 3, "real": 3, "double": 3, "complex": 4}
_SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


def read_mtx(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and vertices. A symmetric matrix is undirected, or read as directed, goes both ways."""
    text = next(files.texts)
    field, symmetry = _read_banner(text, ctx)
    read_comments(text)
    size = _SIZE.match("".join(text.peek(1)))
    if not size:
        raise text.error(text.line, "expected the numbers of rows, columns and entries")
    vertices, columns, declared = map(int, size.groups())
    if vertices != columns:
        raise text.error(text.line, f"a graph's matrix is square, and this one is {vertices} by {columns}")
    check_declared_vertices(text.name, vertices)
    text.skip(1)
    ctx.suggest_direction(symmetry in ("general", "skew-symmetric"))
    ctx.source.details.update(field=field, symmetry=symmetry)
    weighted = ctx.wants_weight(field != "pattern", text.name)
    sign = -1 if symmetry == "skew-symmetric" else 1

    def convert(rows: TextRows) -> EdgeBatch:
        attributes = {"weight": rows.numbers(2, "weight")} if weighted else {}
        return EdgeBatch(rows.numbered(0, vertices), rows.numbered(1, vertices), attributes)

    spec = RowSpec(range(2 + weighted), _WIDTHS[field], _WIDTHS[field])
    batches = map_rows(text, Dialect(quotes=False), spec, ctx, convert)
    for batch in counted(batches, text.name, "entries", declared, binding=True):
        yield batch
        if symmetry != "general" and ctx.source.directed:
            mirrored = batch.sources != batch.targets
            attributes = {name: sign * values[mirrored] for name, values in batch.attributes.items()}
            yield EdgeBatch(batch.targets[mirrored], batch.sources[mirrored], attributes)
    yield from ctx.numbered_vertices(1, vertices)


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
    "weight skip_lines encoding",
    aliases=("matrix-market", "matrixmarket"),
    one_file=True,
    extensions=(".mtx",),
    sniff=lambda lines: _BANNER.match(lines[0]),
)
