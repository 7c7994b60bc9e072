"""Ids that are made of several parts: a kind and a key, or the values of several columns.

The parts are joined by colons. In all but the last, a colon is written %3A and a percent sign %25, so no two
ids collide. The parts come back as vertex attributes, which every result keeps.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.strings import as_text, compute, from_strings, replaced, scalar
from kvgraph.graph.columns import VertexColumn
from kvgraph.runtime.context import ExecutionContext

#: The keys in a graph's details for the parts' names, and for a bipartite graph's two kinds.
ID_PARTS, KINDS = "id_parts", "kinds"
#: The parts of a bipartite graph's ids.
KIND_AND_KEY = ("kind", "key")
_ESCAPES = (("%", "%25"), (":", "%3A"))


def part_type(part: Any) -> Any:
    """Return the type that a part came in: NumPy's for integers, and otherwise Arrow's for text."""
    return part.dtype if isinstance(part, np.ndarray) else pa.string()


def joined_ids(parts: Sequence[Any]) -> Any:
    """Return the ids that are made of these columns. A string stands for a column of its repeats."""
    texts = []
    for number, part in enumerate(parts, 1):
        text = from_strings([part]) if isinstance(part, str) else as_text(part)
        if number < len(parts):
            text = _escaped(text)
        texts.append(text[0] if isinstance(part, str) else text)
    return compute("binary_join_element_wise", *texts, scalar(":"))


def _escaped(text: Any) -> Any:
    for mark, escape in _ESCAPES:
        text = replaced(text, mark, escape)
    return text


def id_pattern(count: int, kinds: Sequence[str]) -> str:
    """Return a regular expression for ids of `count` parts, which start with one of `kinds` if any."""
    listed = "|".join(map(re.escape, _escaped(from_strings(kinds)).to_pylist()))
    return f"(?s)({listed or '[^:]*'}):([^:]*:){{{count - 2}}}.*"


def split_ids(ids: Any, count: int) -> list[Any]:
    """Return the parts of some ids, as text."""
    flat = compute("split_pattern", ids, pattern=":", max_splits=count - 1).flatten()
    parts = [compute("take", flat, to_arrow(np.arange(number, len(flat), count))) for number in range(count)]
    for mark, escape in reversed(_ESCAPES):
        parts[:-1] = [replaced(part, escape, mark) for part in parts[:-1]]
    return parts


def part_columns(
    ctx: ExecutionContext, ids: VertexColumn, types: dict[str, set[Any]]
) -> dict[str, VertexColumn]:
    """Return a vertex column for each part. `types` has the types that each came in."""
    columns = {name: VertexColumn(_common_type(found), {}) for name, found in types.items()}

    def split(partition: int) -> None:
        for number, column in enumerate(columns.values()):
            parts = (split_ids(chunk, len(columns))[number] for chunk in ids.chunks(partition))
            column.write(ctx.vertex_allocator, partition, (_typed(part, column) for part in parts))

    ctx.threads.each(sorted(ids.blocks) if columns else [], split)
    return columns


def _common_type(types: set[Any]) -> Any:
    """Return an `ItemType` if one holds all these integer types, and otherwise text."""
    if any(isinstance(kind, pa.DataType) for kind in types):
        return pa.string()
    dtype = np.result_type(*types)
    return ItemType(dtype) if dtype.kind in "iu" else pa.string()


def _typed(part: Any, column: VertexColumn) -> Any:
    typed = compute("cast", part, column.arrow_type)
    return to_numpy(typed) if column.is_plain else typed
