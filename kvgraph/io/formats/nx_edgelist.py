"""NetworkX's edge lists: two ids and a Python dict, as in `1 2 {'weight': 2.5}`."""

from __future__ import annotations

import ast
import re
from typing import Any

from kvgraph.io.formats.base import Format
from kvgraph.io.records import RECORD_SETTINGS, read_fixed_records
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles

#: The groups are the ids, the separator after them and the dict.
_EDGE = re.compile(r"([^{]*)([ \t,;|])(\{(?:'.*)?\})\s*(?:#.*)?")
#: NumPy's scalars print with their type around them.
_NUMPY_SCALAR = re.compile(r"(?<=: )np\.\w+\(([^()]*)\)")


def read_nx_edgelist(files: InputFiles, ctx: ReadContext) -> Batches:
    for text in files.texts:
        yield from read_fixed_records(text, ctx, _parse)


def _parse(line: str) -> list[dict[str, Any]]:
    line = line.strip()
    if not line:
        return []
    edge = _EDGE.fullmatch(line)
    if line.startswith("#") and (not edge or line[1] == " "):  # `#tag other {}` is an edge
        return []
    ids = edge[1].split(None if edge[2] == " " else edge[2]) if edge else line.split()
    if len(ids) != 2 or "{" in ids[1]:
        raise ValueError("expected two ids and a dict of attributes")
    data = _attributes(edge[3]) if edge and edge[3] != "{}" else {}
    return [data | {"source": ids[0].strip(), "target": ids[1].strip()}]


def _attributes(written: str) -> dict[str, Any]:
    try:
        data = ast.literal_eval(_NUMPY_SCALAR.sub(r"\1", written))
        return {str(key): value for key, value in data.items()}
    except (SyntaxError, ValueError, TypeError, AttributeError, MemoryError):
        raise ValueError("the attributes are no dict of Python literals") from None


def _starts_with_an_edge(lines: list[str]) -> bool:
    edge = _EDGE.fullmatch(next((line for line in lines if not line.startswith("#")), "").strip())
    return bool(edge and edge[2] in edge[1])


FORMAT = Format(
    "networkx",
    read_nx_edgelist,
    f"weight bipartite drop_missing {RECORD_SETTINGS}",
    sniff=_starts_with_an_edge,
)
