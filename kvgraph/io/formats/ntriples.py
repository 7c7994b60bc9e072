"""RDF as N-Triples. Each triple is an edge from its subject to its object, with the attribute `predicate`.

An IRI's id is its text, a blank node's is `_:name`, and a literal's is the literal in its quotes. Two
spellings of one term give one id.
"""

from __future__ import annotations

import json
import re
from typing import Any

from kvgraph.io.formats.base import Format
from kvgraph.io.records import RECORD_SETTINGS, read_fixed_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

_IRI = r'<[^\x00-\x20<>"]*+>'
_BLANK = r'_:[^\s<>"#.]++(?:\.++[^\s<>"#.]++)*+'
_LITERAL = rf'"((?:[^"\\]++|\\.)*+)"[ \t]*+(?:(@[a-zA-Z][-a-zA-Z0-9]*+)|\^\^[ \t]*+({_IRI}))?'
#: A triple or a blank line, with any comment. `_parse` names the groups.
_TRIPLE = re.compile(
    rf"[ \t]*+(?:({_IRI}|{_BLANK})[ \t]*+({_IRI})[ \t]*+(?:({_IRI}|{_BLANK})|{_LITERAL})[ \t]*+\.)?"
    r"\s*+(?:#.*+\s*)?"
)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|.?)")
_ESCAPED = dict(zip("tbnrf\"'\\", "\t\b\n\r\f\"'\\", strict=True))
#: The type that a literal has if none is written.
_STRING = "http://www.w3.org/2001/XMLSchema#string"
_PREDICATE = "predicate"


def read_ntriples(files: InputFiles, ctx: ReadContext) -> Batches:
    for text in files.texts:
        yield from read_fixed_records(text, ctx, _parse, _PREDICATE)


def _parse(line: str) -> list[dict[str, Any]]:
    if not (triple := _TRIPLE.fullmatch(line)):
        raise ValueError("expected a subject, a predicate, an object and a full stop")
    subject, predicate, node, string, language, datatype = triple.groups()
    if subject is None:
        return []
    if node:
        target = _term(node)
    else:
        typed = f"^^<{_term(datatype)}>" if datatype and _term(datatype) != _STRING else ""
        target = json.dumps(_unescaped(string), ensure_ascii=False) + (language or "").lower() + typed
    return [{"source": _term(subject), "target": target, _PREDICATE: _term(predicate)}]


def _term(written: str) -> str:
    return _unescaped(written[1:-1]) if written[0] == "<" else written


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(_character, text) if "\\" in text else text


def _character(escape: re.Match[str]) -> str:
    if len(escape[1]) > 1 and int(escape[1][1:], 16) <= 0x10FFFF:
        return chr(int(escape[1][1:], 16))
    if escape[1] not in _ESCAPED:
        raise ValueError(f"{escape[0]} is no escape")
    return _ESCAPED[escape[1]]


def _starts_with_a_triple(lines: list[str]) -> bool:
    triple = _TRIPLE.fullmatch(next((line for line in lines if line.strip()[:1] not in ("", "#")), ""))
    return bool(triple and triple[1])


FORMAT = Format(
    "ntriples",
    read_ntriples,
    RECORD_SETTINGS,
    aliases=("nt", "n-triples"),
    extensions=(".nt",),
    sniff=_starts_with_a_triple,
)
