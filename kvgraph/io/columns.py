"""Which columns of a file or table hold the ids, the weight and the attributes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from kvgraph.errors import InputError
from kvgraph.io.settings import ColumnKey, ReadSettings
from kvgraph.io.strings import quoted

# In order of preference. A row that has such a pair is a header.
_PAIRS = (("source", "target"), ("src", "dst"), ("from", "to"), ("origin", "destination"))
_SOURCES = {source for source, _ in _PAIRS}
_TARGETS = {target for _, target in _PAIRS} | {"dest", "tgt", "trg"}
# These could well be ids, so they pick columns but do not make a header.
_WEAK_PAIRS = (("u", "v"), *((f"{x}1", f"{x}2") for x in ("node", "vertex", "id")))
_VERTEX_IDS = ("id", "vertex", "node", "name")
_ROW_NUMBERS = {"id", "index", "row", "no", "edge"}
_AFFIX = re.compile(r"(?<=.)(node|vertex)?(id)?s?$")


def _key(name: str) -> str:
    """
    >>> _key("FromNodeId"), _key(" Source_ID"), _key("id")
    ('from', 'source', 'id')
    """
    return _AFFIX.sub("", re.sub(r"[\s_.:#-]", "", name.lower()), count=1) if len(name) < 64 else name


def names_edges(cells: Sequence[str]) -> bool:
    """Whether a row has the well-known names of an edge list's columns."""
    keys = set(map(_key, cells))
    return bool(keys & _SOURCES) + bool(keys & _TARGETS) + ("weight" in keys and len(cells) > 2) >= 2


def names_vertices(cells: Sequence[str]) -> bool:
    """Whether a row has a well-known name for a column of vertex ids."""
    keys = [_key(cell) for cell in cells]
    return "id" in keys or next(filter(None, keys), None) in _VERTEX_IDS


@dataclass(frozen=True)
class ColumnRoles:
    source: int
    target: int
    #: By the name that each gets in the graph, the weight first.
    attributes: dict[str, int]

    @property
    def positions(self) -> list[int]:
        return [self.source, self.target, *self.attributes.values()]

    def describe(self, names: Sequence[str]) -> dict[str, ColumnKey]:
        """Return the column that each part of an edge came from, for `details`."""
        roles = {"source": self.source, "target": self.target} | self.attributes
        return {role: names[position] or position for role, position in roles.items()}


def find_column(wanted: ColumnKey, names: Sequence[str], where: str) -> int:
    """Return the position of a column: by its exact name, by its name in any case, or as a number."""
    if isinstance(wanted, str):
        for found in (
            [i for i, name in enumerate(names) if name == wanted],
            [i for i, name in enumerate(names) if name.strip().lower() == wanted.strip().lower()],
        ):
            if len(found) > 1:
                raise InputError(f"{where}: several columns are named {wanted!r}; give a position instead")
            if found:
                return found[0]
    if re.fullmatch("[0-9]+", str(wanted)) and int(wanted) < len(names):
        return int(wanted)
    raise InputError(f"{where}: there is no column {wanted!r}. {_listing(names)}")


def _listing(names: Sequence[str]) -> str:
    if not any(names):
        return f"The columns have no names, and are numbered 0 to {len(names) - 1}."
    return f"The columns are {', '.join(f'{i}: {quoted(name)}' for i, name in enumerate(names[:30]))}."


def edge_columns(names: Sequence[str], settings: ReadSettings, where: str, *, header: bool) -> ColumnRoles:
    """Choose an edge list's columns. A column without a name has an empty one."""

    def given(wanted: ColumnKey | None) -> int | None:
        return None if wanted is None else find_column(wanted, names, where)

    source, target = given(settings.source), given(settings.target)
    kept = [find_column(wanted, names, where) for wanted in settings.edge_attributes]
    weight = None if isinstance(settings.weight, bool) else given(settings.weight)
    guess_weight = weight is None and settings.weight is not False
    if guess_weight and "weight" in (name.strip().lower() for name in names):
        weight = given("weight")
        weight = None if weight in (source, target) else weight
    if source is None or target is None:
        free = [i for i in range(len(names)) if i not in (source, target, weight, *kept)]
        source, target = _id_columns(names, free, source, target, where)
    if source == target:
        raise InputError(f"{where}: the source and the target are both column {source}")
    if guess_weight and weight is None and not header and len(names) > 2 and 2 not in (source, target, *kept):
        weight = 2
    if settings.weight is True and weight is None:
        raise InputError(f"{where}: there is no column 'weight'. {_listing(names)}")
    attributes = {} if weight is None else {"weight": weight}
    for position in kept:
        name = names[position] or f"column{position}"
        if position == weight and name.lower() == "weight":
            continue
        if name in ("source", "target", "weight"):
            raise InputError(f"{where}: an edge attribute cannot be named {name!r}")
        attributes[name] = position
    return ColumnRoles(source, target, attributes)


def _id_columns(
    names: Sequence[str], free: list[int], source: int | None, target: int | None, where: str
) -> tuple[int, int]:
    """Fill in the source and the target from the `free` columns."""
    keys = [_key(name) for name in names]

    def named(*wanted: str) -> list[int]:
        return [i for i in free if keys[i] in wanted]

    pairs = [(named(one), named(other)) for one, other in _PAIRS] + [(named(*_SOURCES), named(*_TARGETS))]
    pairs += [(named(one), named(other)) for one, other in _WEAK_PAIRS]
    if any(name.strip().lower().endswith("id") for name in (names[i] for i in named("start"))):
        pairs.append((named("start"), named("end")))  # without "id", they are more often times
    for sources, targets in pairs:
        sources, targets = sources if source is None else [source], targets if target is None else [target]
        if sources and targets:
            if len({names[i].lower() for i in sources + targets}) < len(sources + targets):
                raise _unclear(names, where)
            return sources[0], targets[0]

    if any(names):  # a column without a name holds a data frame's row numbers
        free = [i for i in free if names[i] and not re.match(r"Unnamed: \d|__index_level_", names[i])]
    needed = (source is None) + (target is None)
    if len(free) < needed:
        raise InputError(f"{where}: an edge needs a source column and a target column. {_listing(names)}")
    known = named(*_SOURCES, *_TARGETS)
    if len(free) > needed and (keys[free[0]] in _ROW_NUMBERS or not set(known) <= set(free[:needed])):
        raise _unclear(names, where)
    if needed == 2 and (keys[free[0]] in _TARGETS or keys[free[1]] in _SOURCES):
        return free[1], free[0]
    return free.pop(0) if source is None else source, free[0] if target is None else target


def _unclear(names: Sequence[str], where: str) -> InputError:
    return InputError(
        f"{where}: cannot tell which columns hold the ids. Name them with source= and target= "
        f"(--source-column, --target-column). {_listing(names)}"
    )


def vertex_columns(names: Sequence[str], settings: ReadSettings, where: str) -> tuple[int, dict[str, int]]:
    """Return the column of a vertex file's ids, and every other column by its name."""
    keys = [_key(name) for name in names]
    if settings.vertex_id is not None:
        position = find_column(settings.vertex_id, names, where)
    else:
        known = [keys.index(key) for key in _VERTEX_IDS[:3] if key in keys]
        position = known[0] if known else next((i for i, name in enumerate(names) if name), 0)
    attributes: dict[str, int] = {}
    for i, name in enumerate(names):
        if i != position and (name or not any(names)):
            if name in attributes or name == "id":
                raise InputError(
                    f"{where}: the column {quoted(name)} needs a name of its own. {_listing(names)}"
                )
            attributes[name or f"column{i}"] = i
    return position, attributes
