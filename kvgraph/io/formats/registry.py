"""The list of formats, and how a name, a path or a file's first lines choose among them."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from kvgraph.errors import InputError
from kvgraph.io.formats import (
    adjacency,
    arrow,
    delimited,
    dimacs,
    gexf,
    giraph,
    gml,
    graphml,
    jsonl,
    konect,
    ldbc,
    matrix,
    metis,
    mtx,
    node_link,
    ntriples,
    nx_edgelist,
    pajek,
    parquet,
    sif,
    xlsx,
)
from kvgraph.io.formats.base import Format
from kvgraph.io.parts import PathLike, extension
from kvgraph.io.text.files import TextFile

#: Where two formats recognise a file in the same way, the earlier one reads it.
FORMATS = [
    delimited.FORMAT,
    konect.FORMAT,
    mtx.FORMAT,
    dimacs.FORMAT,
    ldbc.FORMAT,
    adjacency.FORMAT,
    giraph.FORMAT,
    jsonl.FORMAT,
    node_link.FORMAT,
    nx_edgelist.FORMAT,
    metis.FORMAT,
    sif.FORMAT,
    ntriples.FORMAT,
    graphml.FORMAT,
    gexf.FORMAT,
    gml.FORMAT,
    pajek.FORMAT,
    matrix.FORMAT,
    xlsx.FORMAT,
    parquet.FORMAT,
    arrow.FORMAT,
]
# Files that are refused by their extensions. Some would pass for an edge list, and a wrong one.
_ARCHIVES = (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar")
_FOREIGN = (
    ".dot",
    ".gv",
    ".xls",
    ".ods",
    ".ttl",
    ".nq",
    ".gdf",
    ".dl",
    ".vna",
    ".tgf",
    ".lgl",
    ".tlp",
    ".xgmml",
)
_EXPORT = "which is not read. Export the edges as CSV"
#: How other files begin, whatever their names, and what to say of each.
_FOREIGN_STARTS = {
    rb"version https://git-lfs\.": "a Git LFS pointer, and not the data. Fetch that with git lfs pull",
    rb"(?i:<!doctype html|<html)": "a web page, and not the data. Download the raw file",
    rb"(Weighted)?AdjacencyGraph\s": f"in Ligra's AdjacencyGraph format, {_EXPORT}",
    rb"(#.*\n)*(\S+ 0\r?\n)*\S+ [0-9]+\r?\n\S+ \{.*\}\r?\n": f"a multiline adjacency list, {_EXPORT}",
    rb"(strict )?(di)?graph( [\w\x22]+)?\s*\{": f"in Graphviz's DOT format, {_EXPORT}",
    rb"(?i:dl[\s,]+n\s*=)": f"in UCINET's DL format, {_EXPORT}",
    rb"@(prefix|base) ": "in the Turtle format, which is not read. Export the triples as N-Triples",
}
#: What a file with one of these extensions is expected to be, if its first lines are like no format's.
_JSON = (".json", ".jsonl", ".ndjson")
#: The bytes in which a signature or a foreign start is sought.
_START_BYTES = 1024


def named_format(name: str) -> Format:
    """Return the format with this name or alias."""
    for format in FORMATS:
        if str(name).lower().replace("_", "-") in (format.name, *format.aliases):
            return format
    raise InputError(f"unknown format {name!r}; the formats are {_names()}")


def format_by_path(path: str) -> Format | None:
    """Return the format that a file's name, or the signature of a binary file, gives away."""
    suffix, _ = extension(path)
    start = b""
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(_START_BYTES)
    _refuse_foreign(path, start)
    for format in FORMATS:
        if suffix in format.extensions or format.claims(path):
            return format
    if suffix in _ARCHIVES:
        raise InputError(f"{path}: unpack this archive first; only .gz, .bz2 and .zst are read as they are")
    if suffix in _FOREIGN:
        raise InputError(
            f"{path}: {suffix} files are not read. Export the edges as CSV, or name one of the formats "
            f"{_names()} with format= (--format)."
        )
    return next((format for format in FORMATS if start.startswith(format.signatures)), None)


def format_by_content(text: TextFile) -> Format:
    """Return the format that recognises a file's first lines, or else delimited text."""
    lines = text.peek(1000)
    _refuse_foreign(text.name, "".join(lines[:20]).encode()[:_START_BYTES])
    usual = giraph.FORMAT if extension(text.path)[0] in _JSON else delimited.FORMAT
    if found := next((format for format in FORMATS if format.sniff(lines)), None):
        return found
    if lines[0].lstrip().startswith("<?xml"):
        raise InputError(f"{text.name} is XML, but neither GraphML nor GEXF. Export the edges as CSV.")
    return usual


def _refuse_foreign(name: str, start: bytes) -> None:
    for pattern, what in _FOREIGN_STARTS.items():
        if re.match(pattern, start.lstrip()):
            raise InputError(f"{name} is {what}.")


def output_format(path: PathLike) -> Format:
    """Return the format that writes a path's extension, or else delimited text, as for a pipe."""
    return next((format for format in FORMATS if extension(path)[0] in format.writes), delimited.FORMAT)


def output_extensions(*, graphs: bool) -> list[str]:
    """Return the extensions that tables are written with, and if `graphs`, those for graphs alone too."""
    formats = sorted(FORMATS, key=lambda format: not format.write_table)
    return [suffix for format in formats if graphs or format.write_table for suffix in format.writes]


def companions(path: str) -> list[str]:
    """Return the files that are read along with a path."""
    return [file for format in FORMATS for file in format.companions(path)]


def _names() -> str:
    return ", ".join(format.name for format in FORMATS)
