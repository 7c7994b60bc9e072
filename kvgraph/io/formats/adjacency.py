"""Adjacency lists: a vertex and then its neighbours, between spaces, tabs or commas."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from functools import partial

import numpy as np

from kvgraph.arrays.cutting import take
from kvgraph.arrays.strings import quoted
from kvgraph.graph.build.source import EdgeBatch, VertexBatch
from kvgraph.io.formats.base import Format
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import (
    LF,
    MAX_LINE_BYTES,
    InputFiles,
    TextChunk,
    TextFile,
    end_of_lines,
)
from kvgraph.io.text.layout import read_comments
from kvgraph.io.text.rows import SPREAD_BYTES, spread, with_line_feeds
from kvgraph.runtime.threads import ordered_map

#: A comment that takes a whole line. `%20a` is an id.
_OPENING = rb"(?m)^[ \t]*(#|%(?![0-9A-F]{2})).*"
#: By the setting `comments`. Unasked, a `#word` that follows an id is in doubt.
_COMMENTS = {
    None: re.compile(_OPENING + rb"|[ \t]#(?=\s).*"),
    True: re.compile(rb"(?m)^[ \t]*[#%].*|[ \t]#.*"),
    False: re.compile(rb"(?m)(^[ \t]*[#%]|[ \t]#)(?=\s).*"),
}
#: A line's vertex with a colon after it, as in `1:2` or `a: b`, and what replaces the two.
_COLON = re.compile(rb"(?m)^[ \t]*(?:([0-9]+):(?=[0-9]+(?:[\s,]|$))|([^\s,]+?)[ \t]*:(?=\s))")
_NO_COLON = rb"\1\2 "
#: An arrow, a `neighbour:weight` or a bracket after the vertex.
_OTHER_SYNTAX = re.compile(r"\S[ \t,]+(->|[0-9]+:[0-9.]+[\s,]|[\[({])")
_FIRST = re.compile(rb"[^ \r\n]+")


def read_adjacency(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and lone vertices. A long line is cut into chunks that each start with its vertex."""
    separators = (ctx.settings.separator or ",").encode() + b" \t"
    for text in files.texts:
        read_comments(text, ctx.settings.comments)
        if ctx.settings.ids != "text" and _OTHER_SYNTAX.search("".join(text.peek(1)).partition(" # ")[0]):
            raise text.error(text.line, "expected a vertex and its neighbours, with no weights or brackets")
        parse = partial(_parse, text, separators, ctx)
        for batches in ordered_map(parse, _chunks(text, separators, ctx), ctx.options.workers):
            yield from batches


def _chunks(text: TextFile, separators: bytes, ctx: ReadContext) -> Iterator[TextChunk]:
    """Yield chunks of whole lines. The rest of a line that is cut gets its vertex put before it again."""
    unfinished = False

    def cut(data: bytearray, end: int) -> int:
        nonlocal unfinished
        whole = end_of_lines(data, end)
        unfinished = not whole
        return whole or max(data.rfind(mark, 0, end) for mark in separators) + 1

    head = b""
    for chunk in text.chunks(ctx.batch_bytes // SPREAD_BYTES, MAX_LINE_BYTES, cut):
        data = bytearray(head) + chunk.data
        head = _head_of_rest(data, separators, ctx.settings.comments) if unfinished else b""
        yield chunk._replace(data=data)


def _head_of_rest(start: bytearray, separators: bytes, comments: bool | None) -> bytes:
    """Return what to put before the rest of a line, given its `start`: its vertex, or a comment's mark."""
    if _COMMENTS[comments].search(start):
        return b"# "
    blanks = bytes.maketrans(separators, b" " * len(separators))
    vertex = _FIRST.search(_COLON.sub(_NO_COLON, start, 1).translate(blanks))
    return bytes(vertex[0]) + b" " if vertex else b""


def _parse(text: TextFile, separators: bytes, ctx: ReadContext, chunk: TextChunk) -> Batches:
    text.check(chunk)
    data = with_line_feeds(chunk.data)
    if b"#" in data or b"%" in data:
        data = _COMMENTS[ctx.settings.comments].sub(b"", data)
        if ctx.settings.comments is None and (tag := re.search(rb"[ \t]#\S*", data)):
            raise text.error(
                chunk.line + data.count(LF, 0, tag.start()),
                f"cannot tell whether {quoted(tag[0].decode().strip())} is an id or starts a comment. Say "
                "which with comments=False (--no-comments) or comments=True (--comments).",
            )
    if b":" in data:
        data = _COLON.sub(_NO_COLON, data)
    rows = spread(text, chunk.line, data, separators)
    (ids,) = rows.ids([0], ctx)
    is_head = np.diff(rows.lines, prepend=-1) > 0
    heads = np.flatnonzero(is_head)
    neighbours = np.flatnonzero(~is_head)
    degrees = np.diff(heads, append=rows.count) - 1

    # A long vertex id is copied once per neighbour, so such a chunk takes several batches.
    longest = int(np.diff(rows.spans(0)[heads]).max(initial=1))
    step = max(ctx.batch_bytes // 2 // max(longest, 8), 1)
    sources = np.repeat(heads, degrees)
    spans = (slice(at, at + step) for at in range(0, len(sources), step))
    return itertools.chain(
        (EdgeBatch(take(ids, sources[span]), take(ids, neighbours[span])) for span in spans),
        [VertexBatch(take(ids, heads[degrees == 0]))],
    )


FORMAT = Format(
    "adjacency",
    read_adjacency,
    "separator comments skip_lines encoding ids",
    aliases=("adj", "adjlist"),
    extensions=(".adj", ".adjlist", ".adjacency"),
)
