"""DIMACS: `p sp n m` with arcs `a u v w`, or `p edge n m` with undirected edges `e u v`."""

from __future__ import annotations

import re

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.arrays import equals, first
from kvgraph.io.settings import Batches, ReadContext, check_count, check_declared_vertices
from kvgraph.io.text.files import TextFile
from kvgraph.io.text.rows import RowSpec, TextRows, map_rows
from kvgraph.io.text.tokens import Dialect

PROBLEM = re.compile(r"\s*p\s+(sp|edges?|col)\s+(\d{1,18})\s+(\d{1,18})\s*$")
is_comment = re.compile(r"\s*(c|$)").match


def read_dimacs(text: TextFile, ctx: ReadContext) -> Batches:
    for _ in text.take_while(is_comment):
        pass
    problem = PROBLEM.match("".join(text.peek(1)))
    if not problem:
        raise text.error(text.line, "expected 'p sp VERTICES ARCS' or 'p edge VERTICES EDGES'")
    text.skip(1)
    arcs, vertices, declared = problem[1] == "sp", int(problem[2]), int(problem[3])
    check_declared_vertices(text.name, vertices)
    tag, width = ("a", 4) if arcs else ("e", 3)
    ctx.suggest_direction(arcs)
    weighted = ctx.wants_weight(arcs, text.name)

    def convert(rows: TextRows) -> EdgeBatch:
        if (row := first(~equals(rows.text(0), tag))) is not None:
            raise rows.fail(row, f"expected a line that starts with '{tag}', or a comment")
        attributes = {"weight": rows.numbers(3, "weight")} if weighted else {}
        return EdgeBatch(rows.numbered(1, vertices), rows.numbered(2, vertices), attributes)

    found = 0
    shape = RowSpec(range(3 + weighted), width, width)
    for batch in map_rows(text, Dialect(quotes=False, comments="c"), shape, ctx, convert):
        found += len(batch.sources)
        yield batch
    # Published colouring instances often count each edge twice.
    check_count(text.name, "edges", declared, found, binding=arcs)
    yield from ctx.numbered_vertices(1, vertices)
