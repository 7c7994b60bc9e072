"""The list of formats, and how a name, a path or a file's first lines choose among them."""

from __future__ import annotations

import os
from contextlib import suppress

from kvgraph.errors import InputError
from kvgraph.io.formats import adjacency, arrow, delimited, dimacs, giraph, konect, ldbc, mtx, parquet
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
    parquet.FORMAT,
    arrow.FORMAT,
]
# Some of these would pass for an edge list, and a wrong one.
_ARCHIVES = (".zip", ".tar", ".tgz", ".xz", ".7z", ".rar")
_FOREIGN = (".graph", ".metis", ".graphml", ".gml", ".gexf", ".dot", ".gv", ".net", ".xlsx", ".xls", ".ods")


def named_format(name: str) -> Format:
    """Return the format with this name or alias."""
    for format in FORMATS:
        if str(name).lower().replace("_", "-") in (format.name, *format.aliases):
            return format
    raise InputError(f"unknown format {name!r}; the formats are {_names()}")


def format_by_path(path: str) -> Format | None:
    """Return the format that a file's name, or the signature of a binary file, gives away."""
    suffix, start = extension(path)[0], b""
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
    if os.path.isfile(path):
        with suppress(OSError), open(path, "rb") as file:
            start = file.read(64)
    return next((format for format in FORMATS if start.startswith(format.signatures)), None)


def format_by_content(text: TextFile) -> Format:
    """Return the format that recognises a file's first lines, or else delimited text."""
    lines = text.peek(1000)
    return next((format for format in FORMATS if format.sniff(lines)), delimited.FORMAT)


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
