"""Adjacency lists: a vertex and then its neighbours, between spaces, tabs or commas."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import (
    LF,
    MAX_LINE_BYTES,
    InputFiles,
    TextChunk,
    TextFile,
    count_lines,
    end_of_lines,
)
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import RowSpec, TextRows
from kvgraph.io.text.tokens import Dialect
from kvgraph.runtime.threads import ordered_map

_COMMENT = re.compile(rb"(?m)^[ \t]*(#|%(?![0-9A-F]{2})).*")
_COLON = re.compile(rb"(?m)^[ \t]*(?:([0-9]+):(?=[0-9]+(?:[\s,]|$))|([^\s,]+?)[ \t]*:(?=\s))")
_NO_COLON = rb"\1\2 "
_OTHER_SYNTAX = re.compile(r"\S[ \t,]+(->|[0-9]+:[0-9.]+[\s,]|[\[({])")
_FIRST = re.compile(rb"[^ \r\n]+")
_ONE_PER_LINE = Dialect(quotes=False, comments="")
_BYTES_PER_BYTE = 32  # a neighbour can take two bytes in the file, and some sixty while it is parsed


def read_adjacency(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and lone vertices. A long line is cut into chunks that each start with its vertex."""
    separators = (ctx.settings.separator or ",").encode() + b" \t"
    for text in files.texts:
        read_comments(text)
        if ctx.settings.ids != "text" and _OTHER_SYNTAX.search("".join(text.peek(1))):
            raise text.error(text.line, "expected a vertex and its neighbours, with no weights or brackets")
        parse = partial(_parse, text, separators, ctx)
        for batches in ordered_map(parse, _chunks(text, separators, ctx), ctx.options.workers):
            yield from batches


def _chunks(text: TextFile, separators: bytes, ctx: ReadContext) -> Iterator[TextChunk]:
    unfinished = False

    def cut(data: bytearray, end: int) -> int:
        nonlocal unfinished
        unfinished = not (whole := end_of_lines(data, end))
        return whole or max(data.rfind(mark, 0, end) for mark in separators) + 1

    head, blanks = b"", bytes.maketrans(separators, b" " * len(separators))
    for chunk in text.chunks(ctx.batch_bytes // _BYTES_PER_BYTE, MAX_LINE_BYTES, cut):
        data = bytearray(head) + chunk.data
        vertex = _FIRST.search(_COLON.sub(_NO_COLON, data, 1).translate(blanks)) if unfinished else None
        head = bytes(vertex[0]) + b" " if vertex else b""
        yield chunk._replace(data=data)


def _parse(text: TextFile, separators: bytes, ctx: ReadContext, chunk: TextChunk) -> Batches:
    """Put each id on a line of its own for the tokenizer, then find the line that it came from."""
    text.check(chunk)
    data = bytes(chunk.data).replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    if b"#" in data or b"%" in data:
        data = _COMMENT.sub(b"", data)
    if b":" in data:
        data = _COLON.sub(_NO_COLON, data)
    spread = bytearray(data.translate(bytes.maketrans(separators, b"\n" * len(separators))))
    one_per_line = TextChunk(spread, chunk.line, count_lines(spread, len(spread)) + 1)
    rows = TextRows(text, one_per_line, _ONE_PER_LINE, RowSpec([0], 1, 1))
    rows.lines = np.searchsorted(np.flatnonzero(np.frombuffer(data, np.uint8) == LF), rows.spans(0)[:, 0])
    (ids,) = rows.ids([0], ctx)
    is_head = np.diff(rows.lines, prepend=-1) > 0
    heads, neighbours = np.flatnonzero(is_head), np.flatnonzero(~is_head)
    degrees = np.diff(heads, append=rows.count) - 1

    # A long vertex id is copied once per neighbour, so such a chunk takes several batches.
    longest = int(np.diff(rows.spans(0)[heads]).max(initial=1))
    step = ctx.batch_bytes // 2 // max(longest, 8)
    sources = np.repeat(heads, degrees)
    spans = (slice(at, at + step) for at in range(0, len(sources), step))
    return itertools.chain(
        (EdgeBatch(take(ids, sources[span]), take(ids, neighbours[span])) for span in spans),
        [VertexBatch(take(ids, heads[degrees == 0]))],
    )


FORMAT = Format(
    "adjacency",
    read_adjacency,
    "separator skip_lines encoding ids",
    aliases=("adj", "adjlist"),
    extensions=(".adj", ".adjlist", ".adjacency"),
)
