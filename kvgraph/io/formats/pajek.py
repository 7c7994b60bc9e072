"""Pajek: `*Vertices n` with their labels, and then sections of arcs, edges, lists of either, or a matrix."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator
from typing import Any

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.io import documents
from kvgraph.io.documents import Document, DocumentEdge
from kvgraph.io.formats.base import Format
from kvgraph.io.ids import is_number
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

_FIELD = re.compile(r'"([^"]*)"|(\S+)')
_HEADING = re.compile(r"(?i)\s*\*(vertices\s+[0-9]|(arcs|edges|links)\s*$)")
#: Each section of edges, and whether they have a direction. Infomap's *Links leaves that to the reader.
_SECTIONS = {
    "*arcs": True,
    "*arcslist": True,
    "*edges": False,
    "*edgeslist": False,
    "*links": True,
    "*matrix": True,
}
#: What a vertex or an edge counts against the limit of size, since it needs no line of its own.
_ITEM_BYTES = 12


def read_pajek(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    pajek = _Pajek(ctx.longest_document // _ITEM_BYTES)
    for number, line in enumerate(re.split(r"\r\n?|\n", documents.whole_text(text, ctx)), text.line):
        if line.lstrip().startswith(("%", "#")):
            continue
        try:
            pajek.add([inner or bare for inner, bare in _FIELD.findall(line)])
        except ValueError as error:
            raise text.error(number, f"{error}, in {quoted(line)}") from None
    if pajek.vertices is None:
        raise InputError(f"{text.name}: expected '*Vertices' and their number")
    document = Document(directed=True, nodes=dict(enumerate(pajek.vertices, 1)), edges=pajek.edges)
    return documents.read_document(document, documents.labels_or_numbers(document), text, ctx)


class _Pajek:
    """Takes the fields of each line in turn. As in Pajek, text before the first section is passed over."""

    def __init__(self, most: int) -> None:
        self.vertices: list[dict[str, Any]] | None = None
        self.edges: list[DocumentEdge] = []
        #: The limit on vertices and edges together.
        self._most = most
        self._section = ""
        #: The attribute that every edge of the current section gets, if the section names a relation.
        self._relation: dict[str, str] = {}
        #: In a network with two kinds of vertex: how many are of the first.
        self._first_kind = 0
        #: The rows of the current matrix so far.
        self._rows = 0

    def add(self, fields: list[str]) -> None:
        if not fields:
            return
        if fields[0].startswith("*"):
            self._begin(fields[0].lower(), fields[1:])
        elif self._section == "*vertices":
            self._describe_vertex(fields)
        elif self._section in _SECTIONS:
            between_kinds = self._section == "*matrix" and self._first_kind
            directed = _SECTIONS[self._section] and not between_kinds
            for source, target, data in self._edges(fields):
                self.edges.append(DocumentEdge(source, target, data | self._relation, directed))
                self._check_size(len(self.vertices or ()) + len(self.edges))

    def _describe_vertex(self, fields: list[str]) -> None:
        """Take a line of `number label x y z`, which may stop anywhere."""
        assert self.vertices is not None
        attributes = self.vertices[self._vertex(fields[0]) - 1]
        if len(fields) > 1:
            attributes["label"] = fields[1]
        for axis, coordinate in zip("xyz", _leading_numbers(fields[2:]), strict=False):
            attributes[axis] = float(coordinate)

    def _check_size(self, count: int) -> None:
        if count > self._most:
            raise ValueError(
                f"the limit is {self._most:,} vertices and edges, which grows with memory= (--memory)"
            )

    def _begin(self, section: str, rest: list[str]) -> None:
        """Start a section. `rest` has the other fields of its heading."""
        expected = ["*network"] if self.vertices is None else _SECTIONS
        if section in ("*partition", "*vector") or (self._section == "*partition" and section == "*vertices"):
            section = "*partition"  # a project's further columns
        elif section == "*vertices" and self.vertices is None:
            self._declare_vertices(rest[:2])
        elif section not in expected:
            raise ValueError("expected one network, with '*Vertices' before '*Arcs' or '*Edges'")
        self._section = section
        self._rows = 0
        self._relation = {}
        if section in _SECTIONS and rest and rest[0].startswith(":"):  # *Arcs :1 "likes"
            self._relation = {"relation": rest[-1].lstrip(":")}

    def _declare_vertices(self, counts: list[str]) -> None:
        """Take the number of vertices, and after it that of the first kind if there are two kinds."""
        if not counts or not all(map(str.isdecimal, counts)) or int(counts[-1]) > int(counts[0]):
            raise ValueError("expected the number of vertices")
        total = int(counts[0])
        self._check_size(total)
        self.vertices = [{} for _ in range(total)]
        self._first_kind = int(counts[1]) if len(counts) > 1 else 0

    def _edges(self, fields: list[str]) -> Iterator[tuple[int, int, dict[str, Any]]]:
        if self._section == "*matrix":
            self._rows += 1
            if len(fields) != len(self.vertices or ()) - self._first_kind:
                raise ValueError("this row of the matrix does not have a number for each vertex")
            for target, weight in enumerate(map(float, fields), self._first_kind + 1):
                if weight:
                    yield self._vertex(str(self._rows)), target, {"weight": weight}
        elif self._section.endswith("list"):
            yield from ((self._vertex(fields[0]), self._vertex(field), {}) for field in fields[1:])
        elif len(fields) < 2:
            raise ValueError("expected two vertices")
        else:
            data: dict[str, Any] = {}
            if any(_leading_numbers(fields[2:3])):
                is_integer = fields[2].lstrip("+-").isdecimal()
                data["weight"] = int(fields[2]) if is_integer else float(fields[2])
            yield self._vertex(fields[0]), self._vertex(fields[1]), data

    def _vertex(self, field: str) -> int:
        if not field.isdecimal() or not 1 <= int(field) <= len(self.vertices or ()):
            raise ValueError(f"{quoted(field)} is no vertex from 1 to {len(self.vertices or ())}")
        return int(field)


def _leading_numbers(fields: list[str]) -> Iterator[str]:
    return itertools.takewhile(
        lambda field: is_number(field) or field.lower().lstrip("+-") in ("inf", "nan"), fields
    )


FORMAT = Format(
    "pajek",
    read_pajek,
    documents.DOCUMENT_SETTINGS,
    one_file=True,
    # Plain edge lists are named .net too, so such a file goes by its lines.
    extensions=(".paj", ".pajek"),
    sniff=lambda lines: any(map(_HEADING.match, lines)),
)
