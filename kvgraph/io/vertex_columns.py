"""Which columns of a vertex file or table hold the ids, and which the attributes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from kvgraph.arrays.strings import quoted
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


def vertex_columns(heading: Heading, settings: ReadSettings, details: Mapping[str, Any]) -> VertexRoles:
    """Choose a vertex table's columns, for a graph with these details."""
    names, parts, kinds = heading.names, details.get(ID_PARTS, ()), details.get(KINDS, ())
    labels = [i for i, name in enumerate(names) if any(names) and naming.is_row_label(name)]
    of_a_kind = {i: kind for kind in kinds for i in range(len(names)) if _is_kind(names[i], kind)}
    known = naming.vertex_id_column(names)
    if settings.vertex_id is not None:
        ids = tuple(map(heading.find, settings.vertex_id))
    elif parts and all(map(heading.lookup, parts)):
        ids = tuple(map(heading.find, parts))
    elif len(of_a_kind) == 1:
        ids = tuple(of_a_kind)
    elif known is not None:
        ids = (known,)
    else:
        texts = (i for i in labels if not heading.holds_numbers(i) and (heading.types or heading.values(i)))
        ids = (next(texts, next((i for i in range(len(names)) if i not in labels), 0)),)
    if len(ids) not in (1, len(parts)):
        made_of = f"are made of {', '.join(parts)}" if parts else "have one part"
        raise heading.error(f"{len(ids)} columns are named as the ids, but the graph's ids {made_of}.")
    attributes: dict[str, int] = {}
    for i, name in enumerate(map(naming.bare, names)):
        if i not in (*ids, *labels) and not (name == "id" and len(ids) > 1):
            if name in (*attributes, "id", *parts):
                raise heading.error(f"the column {quoted(name)} needs a name of its own.")
            attributes[name or f"column{i}"] = i
    return VertexRoles(ids, attributes, of_a_kind.get(ids[0]) if len(ids) == 1 else None)


def _is_kind(name: str, kind: str) -> bool:
    return kind.lower() in (name.lower(), (naming.id_space(name) or "").lower())
