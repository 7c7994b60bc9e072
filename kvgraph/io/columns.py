"""Which columns of an edge list hold the ids, the weight and the attributes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.id_parts import ID_PARTS, KIND_AND_KEY, KINDS
from kvgraph.io import names as naming
from kvgraph.io.heading import Heading
from kvgraph.io.settings import ColumnKey, ReadSettings

# The words of Splink's columns. A record is known by its data set and its id there, each with "l" or "r".
_DATASET = ("source", "dataset")
_RECORD = ("unique", "id")
_PROBABILITY = ("match", "probability")
#: The words of a column that numbers the rows.
_ROW_NUMBERS = {("id",), ("index",), ("row",), ("no",), ("edge",), ("edge", "id")}
#: Where a file without a header has its weights.
_THIRD_COLUMN = 2
#: The most columns that are suggested as weights.
_MOST_SUGGESTED = 30
#: What an id column does not hold: dates, times and fractions.
_is_no_id = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}.*)?|[0-9]+:[0-9]{2}.*|-?[0-9]*\.[0-9]*[1-9]").fullmatch

Columns = tuple[int, ...]


@dataclass(frozen=True)
class ColumnRoles:
    source: Columns
    target: Columns
    #: By the name that each gets in the graph, the weight first.
    attributes: dict[str, int] = field(default_factory=dict)
    #: The names of the ids' parts if they have several, and the two kinds of a bipartite graph.
    parts: tuple[str, ...] = ()
    kinds: tuple[str, ...] = ()

    @property
    def required(self) -> list[int]:
        """The columns in which every row needs a value."""
        return [*self.source, *self.target, *(i for name, i in self.attributes.items() if name == "weight")]

    def moved(self, positions: Sequence[int]) -> ColumnRoles:
        """Return the roles in a file that has column i at `positions[i]`."""
        source, target = (tuple(positions[i] for i in end) for end in (self.source, self.target))
        attributes = {name: positions[i] for name, i in self.attributes.items()}
        return replace(self, source=source, target=target, attributes=attributes)

    def details(self, heading: Heading) -> dict[str, Any]:
        """Return the column that each part of an edge came from, and what the ids are made of."""
        columns: dict[str, Any] = {}
        for end, positions in (("source", self.source), ("target", self.target)):
            keys = [heading.key(position) for position in positions]
            columns[end] = keys if len(keys) > 1 else keys[0]
        for name, position in self.attributes.items():
            columns[name] = heading.key(position)
        details: dict[str, Any] = {"columns": columns}
        if self.parts:
            details[ID_PARTS] = list(self.parts)
        if self.kinds:
            details[KINDS] = list(self.kinds)
        return details


def edge_columns(heading: Heading, settings: ReadSettings) -> ColumnRoles:
    """Choose an edge list's columns."""
    source = tuple(map(heading.find, settings.source or ()))
    target = tuple(map(heading.find, settings.target or ()))
    kept = list(map(heading.find, settings.edge_attributes))
    weight = _named_weight(heading, settings, source + target)
    if not (source and target):
        free = [i for i in range(len(heading.names)) if i not in (*source, *target, weight, *kept)]
        if heading.named:
            source, target = _by_name(heading, free, source, target)
        else:
            source, target = _by_position(heading, free, source, target, settings)
    if settings.bipartite is None:
        source, target = _with_datasets(heading, source, target, guessed=not settings.source)
    if source == target:
        raise InputError(f"{heading.place}: the source and the target are both column {source[0]}")
    if weight is None and settings.weight is not False:
        weight = _unnamed_weight(heading, taken=(*source, *target, *kept))
    if settings.weight is True and weight is None:
        raise heading.error("there is no column 'weight'.")
    attributes = _attributes(heading, weight, kept)
    parts, kinds = _id_parts(heading, source, target, settings.bipartite)
    return ColumnRoles(source, target, attributes, parts, kinds)


def _named_weight(heading: Heading, settings: ReadSettings, ids: Columns) -> int | None:
    """Return the weight's column, if the caller named it or it has a well-known name."""
    if settings.weight is False:
        return None
    if not isinstance(settings.weight, bool | None):
        return heading.find(settings.weight)
    known = [heading.find("weight")] if heading.lookup("weight") else heading.worded(_PROBABILITY)
    return next((column for column in known if column not in ids), None)


def _unnamed_weight(heading: Heading, taken: Columns) -> int | None:
    """Return the third column of a file without a header, unless it is `taken` or holds words."""
    if heading.named or len(heading.names) <= _THIRD_COLUMN or heading.names[_THIRD_COLUMN]:
        return None
    if _THIRD_COLUMN in taken or heading.holds_words(_THIRD_COLUMN):
        return None
    return _THIRD_COLUMN


def _attributes(heading: Heading, weight: int | None, kept: list[int]) -> dict[str, int]:
    """Return the column of each edge attribute, by the name that it gets in the graph."""
    attributes = {} if weight is None else {"weight": weight}
    for position in kept:
        name = naming.bare(heading.names[position]) or f"column{position}"
        if position == weight and name.lower() == "weight":
            continue
        if name in ("source", "target", "weight"):
            raise InputError(f"{heading.place}: an edge attribute cannot be named {name!r}")
        attributes[name] = position
    return attributes


def _by_name(heading: Heading, free: list[int], source: Columns, target: Columns) -> tuple[Columns, Columns]:
    """Fill in the source and the target from the `free` columns of a table with a header."""
    names = heading.names
    free = [i for i in free if not naming.is_row_label(names[i])]
    if len(source + target) > 1:
        raise heading.error(
            "an id of several columns needs both source= and target= (--source-column, --target-column)."
        )
    needed = 2 - len(source + target)
    if len(free) < needed:
        raise heading.error("an edge needs a source column and a target column.")
    pairs = naming.find_pairs(names, [*free, *source, *target])
    if source:
        pairs = [pair for pair in pairs if (pair.source,) == source]
    if target:
        pairs = [pair for pair in pairs if (pair.target,) == target]
    likely = [pair for pair in pairs if not pair.is_of_facts]
    if not likely:
        return _leading_ids(heading, free, source, target, pairs)
    leading = sorted([*free, *source, *target])[:2]
    pair = _best_pair(heading, likely, leading)
    if needed == 2 and _leading_may_be_ids(names, pair, leading):
        raise _unclear(heading)
    return (pair.source,), (pair.target,)


def _leading_ids(
    heading: Heading, free: list[int], source: Columns, target: Columns, pairs: list[naming.Pair]
) -> tuple[Columns, Columns]:
    """Fill in the source and the target from the first `free` columns, if all the others hold facts."""
    names = heading.names
    needed = 2 - len(source + target)
    ids = free[:needed]
    others = free[needed:]
    if not all(naming.is_fact(names[i]) for i in others):
        raise _unclear(heading)
    for pair in pairs:
        if pair.columns == {*ids, *source, *target}:
            return (pair.source,), (pair.target,)
    if others and not _may_name_ids([names[i] for i in ids]):
        raise _unclear(heading)
    if needed == 2 and (naming.end_of(names[ids[0]]) == "target" or naming.end_of(names[ids[1]]) == "source"):
        ids.reverse()
    return _filled(source, target, ids)


def _may_name_ids(names: list[str]) -> bool:
    return not any(map(naming.is_fact, names)) and naming.words(names[0]) not in _ROW_NUMBERS


def _filled(source: Columns, target: Columns, columns: list[int]) -> tuple[Columns, Columns]:
    """Return the source and the target, with the next of `columns` for each that is empty."""
    unused = iter(columns)
    return source or (next(unused),), target or (next(unused),)


def _best_pair(heading: Heading, pairs: list[naming.Pair], leading: list[int]) -> naming.Pair:
    """Return the pair of the most telling kind. Two of that kind, or a repeated name, is an error."""
    names = heading.names
    pairs = [pair for pair in pairs if pair.stem != _DATASET] or pairs
    choices = (  # the most telling first
        [pair for pair in pairs if pair.stem == _RECORD],
        [pair for pair in pairs if pair.columns == set(leading)],
        [pair for pair in pairs if pair.is_of_ids],
        [pair for pair in pairs if not pair.stem],
        pairs,
    )
    pair, *rivals = next(filter(None, choices))
    if rivals or any(len(heading.lookup(names[i].lower())) > 1 for i in pair.columns):
        raise _unclear(heading)
    return pair


def _leading_may_be_ids(names: Sequence[str], pair: naming.Pair, leading: list[int]) -> bool:
    """Whether the two `leading` columns may hold the ids, though the names of `pair` go together."""
    unexplained = [i for i in leading if i not in pair.columns and _may_name_ids([names[i]])]
    if len(unexplained) == 2 and pair.is_marked and not pair.is_of_ids:  # user,item,tag1,tag2
        return True
    # drug,target,source
    return bool(unexplained) and pair.target in leading and pair.ends == ("source", "target")


def _by_position(
    heading: Heading, free: list[int], source: Columns, target: Columns, settings: ReadSettings
) -> tuple[Columns, Columns]:
    """Fill in the source and the target of a file without a header, unless its rows are no `u v weight`."""
    unnamed = [i for i in free if not heading.names[i]]
    needed = [source, target].count(())
    if len(unnamed) < needed:
        raise heading.error("an edge needs a source column and a target column.")
    if any(naming.end_of(heading.names[i]) for i in free):
        raise _unclear(heading)
    if needed == 2 and len(unnamed) > 2 and settings.weight is None:
        _check_ids_then_weight(heading, unnamed, settings)
    return _filled(source, target, unnamed)


def _check_ids_then_weight(heading: Heading, columns: list[int], settings: ReadSettings) -> None:
    """Refuse to guess if the first three `columns` do not look like two ids and a weight."""
    first, second, third = columns[:3]
    top_cells = heading.values(first)[:1] + heading.values(second)[:1]
    if not settings.ids and any(map(_is_no_id, top_cells)):
        raise _unclear(heading)
    is_triple = heading.holds_numbers(first) and heading.holds_words(second) and heading.holds_numbers(third)
    if is_triple or heading.holds_words(third):
        raise _unclear(heading)


def _unclear(heading: Heading) -> InputError:
    return heading.error(
        "cannot tell which columns hold the ids. Name them with source= and target= "
        "(--source-column, --target-column)."
    )


def _with_datasets(
    heading: Heading, source: Columns, target: Columns, guessed: bool
) -> tuple[Columns, Columns]:
    """Return the ends with Splink's data sets before its records' ids."""
    ends = [naming.words(heading.names[i]) for i in source + target]
    if sorted(end[-1:] for end in ends) != [("l",), ("r",)] or ends[0][:-1] == _DATASET:
        return source, target
    left, right = (heading.worded((*_DATASET, end[-1]))[:1] for end in ends)
    wanted = left and right and (guessed or ends[0][:-1] == _RECORD)
    return ((*left, *source), (*right, *target)) if wanted else (source, target)


def _id_parts(
    heading: Heading, source: Columns, target: Columns, bipartite: bool | None
) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Return the names of the ids' parts, and the kinds if the two ends have ids of their own."""
    names = heading.names
    if len(source) != len(target):
        raise InputError(f"{heading.place}: source= and target= must name as many columns as each other")
    if len(source) > 1:
        if bipartite:
            raise InputError(f"{heading.place}: a bipartite graph has one column for each end")
        return _part_names(names, source, target), ()
    ends = [names[i] for i in source + target]
    spaces = [naming.id_space(name) for name in ends]
    if bipartite is None:
        bipartite = spaces[0] != spaces[1]
    if not bipartite:
        return (), ()
    kinds = tuple(space or name for space, name in zip(spaces, ends, strict=True))
    if not all(kinds) or kinds[0] == kinds[1]:
        kinds = ("source", "target")
    return KIND_AND_KEY, kinds


def _part_names(names: Sequence[str], source: Columns, target: Columns) -> tuple[str, ...]:
    """Return a distinct name for each part of an id: what its two columns' names share, or its number."""
    parts: list[str] = []
    for number, (one, other) in enumerate(zip(source, target, strict=True), 1):
        name = names[one] if one == other else naming.shared_name(names[one], names[other])
        parts.append(f"part{number}" if name in ("", "id", "value", *parts) else name)
    return tuple(parts)


def two_kinds_question(heading: Heading, roles: ColumnRoles, settings: ReadSettings) -> str | None:
    """Return what to ask should the id columns share an integer, if their names leave that open."""
    ends = [*roles.source, *roles.target]
    if roles.parts or settings.bipartite is not None or not all(heading.names[i] for i in ends):
        return None
    one, other = (heading.names[i] for i in ends)
    if naming.find_pairs(heading.names, ends):
        return None
    return (
        f"{heading.place}: {quoted(one)} and {quoted(other)} have numbers in common. If each column has ids "
        "of its own, as users and items do, pass bipartite=True (--bipartite). If a number means one "
        "vertex in both, pass bipartite=False (--no-bipartite)."
    )


def unused_numbers(heading: Heading, roles: ColumnRoles, settings: ReadSettings) -> list[ColumnKey]:
    """Return the columns that might have been meant as weights, if there are no weights."""
    if "weight" in roles.attributes or settings.weight is False:
        return []
    others = (i for i in range(len(heading.names)) if i not in roles.source + roles.target)
    others = (i for i in others if not (heading.named and naming.is_row_label(heading.names[i])))
    numeric = [i for i in others if heading.holds_numbers(i) or heading.spells_numbers(i)]
    return [heading.key(i) for i in numeric[:_MOST_SUGGESTED]]
