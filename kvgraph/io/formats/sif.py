"""Cytoscape's SIF: a source, an interaction and any number of targets on each line, or a lone vertex."""

from __future__ import annotations

from functools import partial
from typing import Any

from kvgraph.io.formats.base import Format
from kvgraph.io.names import end_of
from kvgraph.io.records import RECORD_SETTINGS, read_fixed_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

_INTERACTION = "interaction"
#: Each target gets a copy of its source, and a batch has room for so many times its text.
_MOST_GROWTH = 256


def read_sif(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and lone vertices. In a file that has tabs, ids may hold spaces."""
    for text in files.texts:
        lines = text.peek(1000)
        separator = ctx.settings.separator or ("\t" if any("\t" in line for line in lines) else " ")
        if list(map(end_of, _fields(lines[0], separator)))[::2] == ["source", "target"]:
            text.skip(1)
        yield from read_fixed_records(text, ctx, partial(_parse, separator), _INTERACTION)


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
