"""Which columns of a vertex file or table hold the ids, and which the attributes."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import is_text
from kvgraph.arrays.strings import decoded, quoted
from kvgraph.graph.id_parts import ID_PARTS, KINDS
from kvgraph.io import names as naming
from kvgraph.io.heading import Heading
from kvgraph.io.settings import ReadSettings


@dataclass(frozen=True)
class VertexRoles:
    """A vertex table's columns: its ids or their parts, and its attributes by name."""

    ids: tuple[int, ...]
    attributes: dict[str, int]
    #: In a bipartite graph: the kind of all its vertices, if it has only their keys.
    kind: str | None = None


def vertex_columns(
    heading: Heading, settings: ReadSettings, details: Mapping[str, Any], index: Collection[str] = ()
) -> VertexRoles:
    """Choose a vertex table's columns, for a graph with these details. `index` names a pandas index's."""
    names = heading.names
    parts = details.get(ID_PARTS, ())
    labels = [i for i, name in enumerate(names) if any(names) and naming.is_row_label(name)]
    kind_of = _kind_columns(names, details.get(KINDS, ()))
    known = naming.vertex_id_column(names)
    if settings.vertex_id is not None:
        ids = tuple(map(heading.find, settings.vertex_id))
    elif parts and all(map(heading.lookup, parts)):
        ids = tuple(map(heading.find, parts))
    elif len(kind_of) == 1:
        ids = tuple(kind_of)
    elif known is not None:
        ids = (known,)
    else:
        ids = (_first_column(heading, labels, index),)
    if len(ids) not in (1, len(parts)):
        made_of = f"are made of {', '.join(parts)}" if parts else "have one part"
        raise heading.error(f"{len(ids)} columns are named as the ids, but the graph's ids {made_of}.")
    attributes = _attributes(heading, ids, labels, parts)
    return VertexRoles(ids, attributes, kind_of.get(ids[0]) if len(ids) == 1 else None)


def _kind_columns(names: Sequence[str], kinds: Sequence[str]) -> dict[int, str]:
    """Return the columns that are named after a bipartite graph's kinds, each with its kind."""
    return {column: kind for kind in kinds for column, name in enumerate(names) if _is_kind(name, kind)}


def _attributes(
    heading: Heading, ids: tuple[int, ...], labels: list[int], parts: Sequence[str]
) -> dict[str, int]:
    """Return the columns that hold neither ids nor row labels, by the names that they get."""
    attributes: dict[str, int] = {}
    for column, name in enumerate(map(naming.bare, heading.names)):
        repeats_parts = name == "id" and len(ids) > 1
        if column in ids or column in labels or repeats_parts:
            continue
        if name in (*attributes, "id", *parts):
            raise heading.error(f"the column {quoted(name)} needs a name of its own.")
        attributes[name or f"column{column}"] = column
    return attributes


def _first_column(heading: Heading, labels: list[int], index: Collection[str]) -> int:
    """Return the ids' column where no name settles it. `labels` are the columns of row labels."""
    for column in labels:
        if _holds_text(heading, column):
            return column
    columns = [column for column in range(len(heading.names)) if column not in labels] or [0]
    first = columns[0]
    name = heading.names[first]
    if len(columns) == 1 or not heading.named or name in index or naming.is_like_an_id(name):
        return first
    if [column for column in columns if _holds_text(heading, column)] == [first]:
        return first
    if not (heading.types or heading.sample):  # there is no row to misread
        return first
    raise heading.error(
        f"cannot tell which column has the ids, since the first, {quoted(name)}, is not named like one. Call "
        'it "id", or name it with vertex_id= (--vertex-id), or in kg.join with on=. If the ids are the index '
        'of a pandas frame, give frame.rename_axis("id").'
    )


def _holds_text(heading: Heading, column: int) -> bool:
    if heading.types:
        return is_text(decoded(pa.nulls(0, heading.types[column])).type)
    return bool(heading.values(column)) and not heading.holds_numbers(column)


def _is_kind(name: str, kind: str) -> bool:
    return kind.lower() in (name.lower(), (naming.id_space(name) or "").lower())
