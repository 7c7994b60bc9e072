"""JSON lines of edges: an object on each line, whose keys are the columns of a table."""

from __future__ import annotations

import json
from typing import Any

from kvgraph.io.formats.base import COLUMN_SETTINGS, Format
from kvgraph.io.records import read_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles


def read_jsonl(files: InputFiles, ctx: ReadContext) -> Batches:
    for text in files.texts:
        yield from read_records(text, ctx, _parse)


def _parse(line: str) -> list[dict[str, Any]]:
    if not line.strip():
        return []
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"this is not JSON: {error.msg}") from None
    if not isinstance(record, dict):
        raise ValueError('expected an object such as {"source": 1, "target": 2}')
    return [record]


def _starts_with_a_record(lines: list[str]) -> bool:
    try:
        return not any(isinstance(_parse(lines[0])[0].get(key), list | dict) for key in _DOCUMENT_KEYS)
    except (ValueError, RecursionError, IndexError):
        return False


#: An object with a list or an object under one of these is a whole graph.
_DOCUMENT_KEYS = ("nodes", "links", "edges", "elements", "graph")

FORMAT = Format(
    "jsonl",
    read_jsonl,
    f"{COLUMN_SETTINGS} skip_lines encoding",
    aliases=("ndjson", "json-lines"),
    sniff=_starts_with_a_record,
)
