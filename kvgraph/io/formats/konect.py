"""KONECT's `out.*` files: `% sym`, `% asym` or `% bip`, then rows of `u v [weight [timestamp]]`."""

from __future__ import annotations

import re

from kvgraph.arrays.strings import as_text, compute, first, scalar
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.edges import EdgeReader
from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.formats.delimited import edge_spec
from kvgraph.io.heading import Heading
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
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
    prefixed = bipartite and ctx.settings.bipartite is None
    if prefixed and ctx.settings.ids == "integer":
        raise text.error(text.line, "the ids of a bipartite file become L1, R1 and so on, which are text")
    ctx.suggest_direction(banner[1] == "asym")
    ctx.source.details["structure"] = banner[1]
    declared = None
    if counts := next(filter(None, (_COUNTS.match(line) for _, line in read_comments(text, True))), None):
        declared, left, right = (int(count or 0) for count in counts.groups())
        check_declared_vertices(text.name, left + right if bipartite else max(left, right))
    names = _COLUMNS[: max(len("".join(text.peek(1)).split()), 2)]
    reader = EdgeReader(Heading(text.name, names), ctx)
    reader.describe()
    dynamic = (banner[2] or "").strip() == "dynamic" and len(names) > 2
    most = len(_COLUMNS) if len(names) > 2 or ctx.settings.weight is False else 2
    spec = edge_spec(reader, most, *([2] if dynamic else []))

    def convert(rows: TextRows) -> EdgeBatch:
        if dynamic and (row := first(rows.values(2) == -1)) is not None:
            raise rows.fail(
                row,
                "this is a log in KONECT's dynamic format, and the row removes an edge. Only graphs are "
                "read.",
            )
        batch = reader.batch(rows)
        if prefixed:
            batch.sources, batch.targets = (
                compute("binary_join_element_wise", scalar(side), as_text(ids), scalar(""))
                for side, ids in (("L", batch.sources), ("R", batch.targets))
            )
        return batch

    batches = map_rows(text, Dialect(quotes=False, comments_win=True), spec, ctx, convert)
    return counted(batches, text.name, "edges", declared, binding=False)


FORMAT = Format(
    "konect",
    read_konect,
    f"{COLUMN_SETTINGS} skip_lines encoding",
    one_file=True,
    sniff=lambda lines: _BANNER.match(lines[0]),
)
