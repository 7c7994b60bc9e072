"""Cytoscape's SIF: a source, an interaction and any number of targets on each line, or a lone vertex."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from kvgraph.errors import StorageError
from kvgraph.io.formats.base import Format
from kvgraph.io.names import end_of, is_fact
from kvgraph.io.records import RECORD_SETTINGS, Wanted, read_fixed_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles
from kvgraph.storage.scratch import Scratch

_INTERACTION = "interaction"
#: Each target gets a copy of its source, and a line may grow to this multiple of its length.
_MOST_GROWTH = 256


def read_sif(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and lone vertices. In a file that has tabs, ids may hold spaces.

    As in Cytoscape, an edge that a file repeats with the same interaction counts once.
    """
    for text in files.texts:
        lines = text.peek(1000)
        separator = ctx.settings.separator or ("\t" if any("\t" in line for line in lines) else " ")
        if _is_header(_fields(lines[0], separator)):
            text.skip(1)
        with _first_mentions(ctx) as is_new:
            yield from read_fixed_records(text, ctx, partial(_parse, separator), _INTERACTION, wanted=is_new)


def _is_header(fields: list[str]) -> bool:
    """Whether a line is like `source interaction target`. SIF has no header, and SRC and DST are genes."""
    if len(fields) != 3:
        return False
    return end_of(fields[0]) == "source" and is_fact(fields[1]) and end_of(fields[2]) == "target"


@contextmanager
def _first_mentions(ctx: ReadContext) -> Iterator[Wanted]:
    """Give a test of whether an edge is new. It keeps the edges on disk, as they may not fit in memory."""

    def is_new(record: Mapping[str, Any]) -> bool:
        edge = "\n".join(record.values())
        return seen.execute("INSERT OR IGNORE INTO edges VALUES (?)", [edge]).rowcount == 1

    with closing(Scratch(ctx.options.scratch)) as scratch:
        try:
            with closing(sqlite3.connect(scratch.path / "edges", check_same_thread=False)) as seen:
                seen.execute("PRAGMA journal_mode = OFF")
                seen.execute("PRAGMA synchronous = OFF")
                seen.execute("CREATE TABLE edges (edge TEXT PRIMARY KEY) WITHOUT ROWID")
                yield is_new
        except sqlite3.Error as error:
            raise StorageError(f"cannot write to {scratch.path}: {error}") from None


def _fields(line: str, separator: str) -> list[str]:
    return list(filter(None, (field.strip(" \t\r\n") for field in line.split(separator))))


def _parse(separator: str, line: str) -> list[dict[str, Any]]:
    if separator == " " and "\t" in line.strip():
        raise ValueError('the first lines have no tab, so name it with separator="tab" (--separator tab)')
    match _fields(line, separator):
        case [source, interaction, *targets]:
            if not targets:
                raise ValueError("expected a source, an interaction and a target")
            if len(source + interaction) * len(targets) > _MOST_GROWTH * len(line):
                raise ValueError("so long a source cannot have so many targets on one line: split the line")
            return [{"source": source, "target": target, _INTERACTION: interaction} for target in targets]
        case fields:
            return [{"source": vertex} for vertex in fields]


FORMAT = Format("sif", read_sif, f"separator {RECORD_SETTINGS}", extensions=(".sif",))
