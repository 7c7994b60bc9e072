"""Telling a file's format from its name and its first lines."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from kvgraph.errors import InputError
from kvgraph.io.formats import dimacs, konect, ldbc, matrix_market
from kvgraph.io.parts import extension
from kvgraph.io.text.files import TextFile

_COLUMNS = "source target weight edge_attributes"
#: Each format, with the settings that apply to it besides `format`, `directed` and those for vertices.
FORMATS = {
    "delimited": f"{_COLUMNS} header separator decimal quotes skip_lines encoding ids",
    "konect": f"{_COLUMNS} skip_lines encoding ids",
    "mtx": "weight skip_lines encoding",
    "dimacs": "weight skip_lines encoding",
    "ldbc": f"{_COLUMNS} encoding ids",
    "adjacency": "separator skip_lines encoding ids",
    "giraph": "weight skip_lines encoding ids",
    "parquet": f"{_COLUMNS} ids",
    "arrow": f"{_COLUMNS} ids",
}
_ALIASES = dict.fromkeys(("csv", "tsv", "snap", "text", "edgelist"), "delimited") | {
    "matrix-market": "mtx",
    "matrixmarket": "mtx",
    "gr": "dimacs",
    "adj": "adjacency",
    "adjlist": "adjacency",
    "feather": "arrow",
    "ipc": "arrow",
}
_EXTENSIONS = {
    "mtx": ".mtx",
    "dimacs": ".gr .dimacs .col .clq",
    "adjacency": ".adj .adjlist .adjacency",
    "giraph": ".json .jsonl .ndjson .giraph",
    "parquet": ".parquet .pq",
    "arrow": ".arrow .arrows .feather .ipc",
}
_MAGIC = {b"PAR1\x15": "parquet", b"ARROW1\0\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
# Some of these would pass for an edge list, and a wrong one.
_ARCHIVES = (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar")
_FOREIGN = (".graph", ".metis", ".graphml", ".gml", ".gexf", ".dot", ".gv", ".net", ".xlsx", ".xls", ".ods")
_GIRAPH_LINE = re.compile(r'\s*\[\s*[-\d"].*,\s*\[\s*(\[|\]\s*\])')


def named_format(name: str) -> str:
    """The format that a caller means."""
    key = str(name).lower().replace("_", "-")
    if _ALIASES.get(key, key) not in FORMATS:
        raise InputError(f"unknown format {name!r}; the formats are {', '.join(FORMATS)}")
    return _ALIASES.get(key, key)


def format_by_name(path: str) -> str | None:
    """The format that a file's extension, or the signature of a binary file, gives away."""
    suffix = extension(path)[0]
    if suffix in _ARCHIVES:
        raise InputError(f"{path}: unpack this archive first; only .gz, .bz2 and .zst are read as they are")
    if suffix in _FOREIGN:
        raise InputError(
            f"{path}: {suffix} files are not read. Export the edges as CSV, or name one of the formats "
            f"{', '.join(FORMATS)} with format= (--format)."
        )
    if suffix == ".properties" or (suffix in (".e", ".v") and ldbc.sibling(path, ".e")):
        return "ldbc"
    for name, suffixes in _EXTENSIONS.items():
        if suffix in suffixes.split():
            return name
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(8)
            return next((name for magic, name in _MAGIC.items() if start.startswith(magic)), None)
    return None


def companions(path: str) -> list[str]:
    """Return the files beside a file that are read with it."""
    suffixes = (".e", ".v", ".properties")
    return [x for s in suffixes if extension(path)[0] in suffixes and (x := ldbc.sibling(path, s))]


def format_by_content(text: TextFile) -> str:
    """The format of a text file whose name does not tell."""
    lines = text.peek(1000)
    if matrix_market.BANNER.match(lines[0]):
        return "mtx"
    if konect.BANNER.match(lines[0]):
        return "konect"
    if dimacs.PROBLEM.match(next((line for line in lines if not dimacs.is_comment(line)), "")):
        return "dimacs"
    return "giraph" if _GIRAPH_LINE.match(lines[0][:4096]) else "delimited"


def open_texts(
    parts: Sequence[str], encoding: str | None, skip_lines: int, *, needed: bool = True
) -> Iterator[TextFile]:
    """Each part that is not empty, open at its first line until the next is asked for."""
    empty = True
    for part in parts:
        with TextFile(part, encoding) as text:
            if text.start(skip_lines):
                empty = False
                yield text
    if empty and needed:
        which = (
            f"{text.name} is"
            if len(parts) == 1
            else f"{parts[0]} and the {len(parts) - 1} files after it are"
        )
        raise InputError(f"{which} empty" + (f" below line {skip_lines}" if skip_lines else ""))
