"""Cytoscape's SIF: a source, an interaction and any number of targets on each line, or a lone vertex."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from kvgraph.io.formats.base import Format
from kvgraph.io.names import end_of, is_fact
from kvgraph.io.records import RECORD_SETTINGS, read_fixed_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles, TextFile, too_large

_INTERACTION = "interaction"
#: Each target gets a copy of its source, and a line may grow to this multiple of its length.
_MOST_GROWTH = 256
#: The lines in which a tab is sought.
_SAMPLE_LINES = 1000
#: What a remembered edge counts as at least. In a set, even the shortest takes some 100 bytes.
_LEAST_EDGE_BYTES = 8


def read_sif(files: InputFiles, ctx: ReadContext) -> Batches:
    """Yield edges and lone vertices. In a file that has tabs, ids may hold spaces.

    As in Cytoscape, an edge that a file repeats with the same interaction counts once.
    """
    for text in files.texts:
        lines = text.peek(_SAMPLE_LINES)
        separator = ctx.settings.separator or ("\t" if any("\t" in line for line in lines) else " ")
        if _is_header(_fields(lines[0], separator)):
            text.skip(1)
        seen = _SeenEdges(text, ctx.longest_document)
        yield from read_fixed_records(text, ctx, partial(_parse, separator), _INTERACTION, wanted=seen.add)


def _is_header(fields: list[str]) -> bool:
    """Whether a line is like `source interaction target`. SIF has no header, and SRC and DST are genes."""
    if len(fields) != 3:
        return False
    return end_of(fields[0]) == "source" and is_fact(fields[1]) and end_of(fields[2]) == "target"


class _SeenEdges:
    """The distinct edges of one file. Their text may take `limit` bytes, as a file that is read whole may."""

    def __init__(self, text: TextFile, limit: int) -> None:
        self._name = text.name
        self._limit = limit
        self._edges: set[bytes] = set()
        self._bytes = 0

    def add(self, record: Mapping[str, Any]) -> bool:
        """Remember an edge, and return whether it is new."""
        edge = "\n".join(record.values()).encode()
        if edge in self._edges:
            return False
        self._bytes += max(len(edge), _LEAST_EDGE_BYTES)
        if self._bytes > self._limit:
            raise too_large(f"{self._name}, with a line for each distinct edge,", self._limit)
        self._edges.add(edge)
        return True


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
                raise ValueError("the line has too many targets for a source of this length: split the line")
            return [{"source": source, "target": target, _INTERACTION: interaction} for target in targets]
        case fields:
            return [{"source": vertex} for vertex in fields]


FORMAT = Format("sif", read_sif, f"separator {RECORD_SETTINGS}", extensions=(".sif",))
