"""DIMACS: `p sp n m` with arcs `a u v w`, or `p edge n m` with undirected edges `e u v`."""

from __future__ import annotations

import re

from kvgraph.arrays.strings import equals, first
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext, check_declared_vertices, counted
from kvgraph.io.text.files import InputFiles
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

_PROBLEM = re.compile(r"\s*p\s+(sp|edges?|col)\s+(\d{1,18})\s+(\d{1,18})\s*$")
_is_comment = re.compile(r"\s*(c|$)").match


def read_dimacs(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    for _ in text.take_while(_is_comment):
        pass
    problem = _PROBLEM.match("".join(text.peek(1)))
    if not problem:
        raise text.error(text.line, "expected 'p sp VERTICES ARCS' or 'p edge VERTICES EDGES'")
    text.skip(1)
    arcs = problem[1] == "sp"
    vertices = int(problem[2])
    declared = int(problem[3])
    check_declared_vertices(text.name, vertices)
    tag, width = ("a", 4) if arcs else ("e", 3)
    ctx.suggest_direction(arcs)
    weighted = ctx.wants_weight(arcs, text.name)

    def convert(rows: TextRows) -> EdgeBatch:
        if (row := first(~equals(rows.text(0), tag))) is not None:
            raise rows.fail(row, f"expected a line that starts with '{tag}', or a comment")
        attributes = {"weight": rows.weights(3, advised=False)} if weighted else {}
        return EdgeBatch(rows.numbered(1, vertices), rows.numbered(2, vertices), attributes)

    spec = RowSpec(range(4 if weighted else 3), width, width)
    batches = map_rows(text, Dialect(quotes=False, comments="c"), spec, ctx, convert)
    # Published colouring instances often count each edge twice.
    yield from counted(batches, text.name, "edges", declared, binding=arcs)
    yield from ctx.numbered_vertices(1, vertices)


FORMAT = Format(
    "dimacs",
    read_dimacs,
    "weight skip_lines encoding",
    aliases=("gr",),
    one_file=True,
    extensions=(".gr", ".dimacs", ".col", ".clq"),
    sniff=lambda lines: _PROBLEM.match(next((line for line in lines if not _is_comment(line)), "")),
)
