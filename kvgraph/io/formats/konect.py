"""KONECT's `out.*` files: `% sym`, `% asym` or `% bip`, then rows of `u v [weight [timestamp]]`."""

from __future__ import annotations

import re

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.columns import edge_columns
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.formats.delimited import edge_batch, edge_spec
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
from kvgraph.io.strings import as_text, compute, scalar
from kvgraph.io.text.files import InputFiles
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

_BANNER = re.compile(r"\s*%\s*(sym|asym|bip)(\s+\w+)?\s*$")
_COUNTS = re.compile(r"\s*%\s*(\d{1,18})\s+(\d{1,18})(?:\s+(\d{1,18}))?\s*$")
_COLUMNS = ["source", "target", "weight", "timestamp"]


def read_konect(files: InputFiles, ctx: ReadContext) -> Batches:
    """Return the edges. In a bipartite file each column has ids of its own, prefixed with L and R."""
    text = next(files.texts)
    banner = _BANNER.match(text.peek(1)[0])
    if not banner:
        raise text.error(text.line, "a KONECT file starts with '% sym', '% asym' or '% bip'")
    bipartite = banner[1] == "bip"
    if bipartite and ctx.settings.ids == "integer":
        raise text.error(text.line, "the ids of a bipartite file become L1, R1 and so on, which are text")
    ctx.suggest_direction(banner[1] == "asym")
    ctx.source.details["structure"] = banner[1]
    declared = None
    if counts := next(filter(None, map(_COUNTS.match, read_comments(text))), None):
        declared, left, right = (int(count or 0) for count in counts.groups())
        check_declared_vertices(text.name, left + right if bipartite else max(left, right))
    names = _COLUMNS[: max(len("".join(text.peek(1)).split()), 2)]
    columns = edge_columns(names, ctx.settings, text.name, header=True)
    spec = edge_spec(columns, len(_COLUMNS) if len(names) > 2 or ctx.settings.weight is False else 2)

    def convert(rows: TextRows) -> EdgeBatch:
        batch = edge_batch(rows, columns, ctx)
        if bipartite:
            batch.sources, batch.targets = (
                compute("binary_join_element_wise", scalar(side), as_text(ids), scalar(""))
                for side, ids in (("L", batch.sources), ("R", batch.targets))
            )
        return batch

    batches = map_rows(text, Dialect(quotes=False), spec, ctx, convert)
    return counted(batches, text.name, "edges", declared, binding=False)


FORMAT = Format(
    "konect",
    read_konect,
    f"{COLUMN_SETTINGS} skip_lines encoding",
    one_file=True,
    sniff=lambda lines: _BANNER.match(lines[0]),
)
