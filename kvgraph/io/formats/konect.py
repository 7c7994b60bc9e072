"""KONECT's `out.*` files: `% sym`, `% asym` or `% bip`, then rows of `u v [weight [timestamp]]`."""

from __future__ import annotations

import re
from typing import Any

from kvgraph.arrays.strings import as_text, compute, first, scalar
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.edges import EdgeReader
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.formats.delimited import edge_spec
from kvgraph.io.heading import Heading
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
from kvgraph.io.text.files import InputFiles, TextFile
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

_BANNER = re.compile(r"\s*%\s*(sym|asym|bip)(\s+\w+)?\s*$")
#: The edges, and the vertices on the left and on the right.
_COUNTS = re.compile(r"\s*%\s*(\d{1,18})\s+(\d{1,18})(?:\s+(\d{1,18}))?\s*$")
_COLUMNS = ["source", "target", "weight", "timestamp"]
_WEIGHT_COLUMN = _COLUMNS.index("weight")


def read_konect(files: InputFiles, ctx: ReadContext) -> Batches:
    """Return the edges. In a bipartite file each column has ids of its own, prefixed with L and R."""
    text = next(files.texts)
    banner = _BANNER.match(text.peek(1)[0])
    if not banner:
        raise text.error(text.line, "a KONECT file starts with '% sym', '% asym' or '% bip'")
    structure = banner[1]
    bipartite = structure == "bip"
    prefixed = bipartite and ctx.settings.bipartite is None
    if prefixed and ctx.settings.ids == "integer":
        raise text.error(text.line, "the ids of a bipartite file become L1, R1 and so on, which are text")
    ctx.suggest_direction(structure == "asym")
    ctx.source.details["structure"] = structure
    declared = _read_counts(text, bipartite)
    fields = len("".join(text.peek(1)).split())
    names = _COLUMNS[: max(fields, 2)]
    reader = EdgeReader(Heading(text.name, names), ctx)
    reader.describe()
    has_weights = "weight" in names
    dynamic = has_weights and (banner[2] or "").strip() == "dynamic"
    most = len(_COLUMNS) if has_weights or ctx.settings.weight is False else 2
    spec = edge_spec(reader, most, _WEIGHT_COLUMN) if dynamic else edge_spec(reader, most)

    def convert(rows: TextRows) -> EdgeBatch:
        if dynamic and (row := first(rows.values(_WEIGHT_COLUMN) == -1)) is not None:
            raise rows.fail(
                row,
                "this is a log in KONECT's dynamic format, and the row removes an edge. Only graphs are "
                "read.",
            )
        batch = reader.batch(rows)
        if prefixed:
            batch.sources = _with_prefix("L", batch.sources)
            batch.targets = _with_prefix("R", batch.targets)
        return batch

    batches = map_rows(text, Dialect(quotes=False, comments_win=True), spec, ctx, convert)
    return counted(batches, text.name, "edges", declared, binding=False)


def _read_counts(text: TextFile, bipartite: bool) -> int | None:
    """Consume the opening comments, and return the number of edges if one of them declares it."""
    for _, comment in read_comments(text, True):
        if counts := _COUNTS.match(comment):
            edges, left, right = (int(count or 0) for count in counts.groups())
            check_declared_vertices(text.name, left + right if bipartite else max(left, right))
            return edges
    return None


def _with_prefix(prefix: str, ids: Any) -> Any:
    return compute("binary_join_element_wise", scalar(prefix), as_text(ids), scalar(""))


FORMAT = Format(
    "konect",
    read_konect,
    f"{COLUMN_SETTINGS} skip_lines encoding",
    one_file=True,
    sniff=lambda lines: _BANNER.match(lines[0]),
)
