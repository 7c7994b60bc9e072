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

#: The words of Splink's columns. A record is known by its data set and its id there, each with "l" or "r".
_DATASET, _RECORD, _PROBABILITY = ("source", "dataset"), ("unique", "id"), ("match", "probability")
_ROW_NUMBERS = {("id",), ("index",), ("row",), ("no",), ("edge",), ("edge", "id")}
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
        ends = {"source": self.source, "target": self.target}
        columns = {
            end: list(map(heading.key, at)) if at[1:] else heading.key(at[0]) for end, at in ends.items()
        }
        made_of = {ID_PARTS: list(self.parts), KINDS: list(self.kinds)}
        columns |= {name: heading.key(i) for name, i in self.attributes.items()}
        return {"columns": columns} | {key: names for key, names in made_of.items() if names}


def edge_columns(heading: Heading, settings: ReadSettings) -> ColumnRoles:
    """Choose an edge list's columns."""
    source, target = (tuple(map(heading.find, keys or ())) for keys in (settings.source, settings.target))
    kept = list(map(heading.find, settings.edge_attributes))
    weight = None if isinstance(settings.weight, bool | None) else heading.find(settings.weight)
    guess_weight = weight is None and settings.weight is not False
    if guess_weight:
        known = [heading.find("weight")] if heading.lookup("weight") else heading.worded(_PROBABILITY)
        weight = next((i for i in known if i not in source + target), None)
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
    if guess_weight and weight is None and not heading.named and heading.names[2:3] == [""]:
        weight = None if 2 in (*source, *target, *kept) or heading.holds_words(2) else 2
    if settings.weight is True and weight is None:
        raise heading.error("there is no column 'weight'.")
    attributes = {} if weight is None else {"weight": weight}
    for position in kept:
        name = naming.bare(heading.names[position]) or f"column{position}"
        if position == weight and name.lower() == "weight":
            continue
        if name in ("source", "target", "weight"):
            raise InputError(f"{heading.place}: an edge attribute cannot be named {name!r}")
        attributes[name] = position
    return ColumnRoles(source, target, attributes, *_id_parts(heading, source, target, settings.bipartite))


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
    pairs = [p for p in pairs if source in ((), (p.source,)) and target in ((), (p.target,))]
    if likely := [pair for pair in pairs if not pair.is_of_facts]:
        pair = _best_pair(heading, likely, sorted([*free, *source, *target])[:2], needed == 2)
        return (pair.source,), (pair.target,)
    ids, others = free[:needed], free[needed:]
    paired = next((pair for pair in pairs if pair.columns == {*ids, *source, *target}), None)
    odd = any(naming.is_fact(names[i]) for i in ids) or naming.words(names[ids[0]]) in _ROW_NUMBERS
    if not all(naming.is_fact(names[i]) for i in others) or (others and odd and not paired):
        raise _unclear(heading)
    if paired:
        return (paired.source,), (paired.target,)
    if needed == 2 and (naming.end_of(names[ids[0]]) == "target" or naming.end_of(names[ids[1]]) == "source"):
        ids.reverse()
    return source or (ids.pop(0),), target or (ids[0],)


def _best_pair(heading: Heading, pairs: list[naming.Pair], leading: list[int], unaided: bool) -> naming.Pair:
    """Return the pair in the `leading` two columns, or else the one pair of ids, or the one pair."""
    names = heading.names
    pairs = [pair for pair in pairs if pair.stem != _DATASET] or pairs
    choices = (
        [pair for pair in pairs if pair.stem == _RECORD],
        [pair for pair in pairs if pair.columns == set(leading)],
        [pair for pair in pairs if pair.is_of_ids],
        [pair for pair in pairs if not pair.stem],
        pairs,
    )
    pair, *rivals = next(filter(None, choices))
    if rivals or any(len(heading.lookup(names[i].lower())) > 1 for i in pair.columns):
        raise _unclear(heading)
    # The leading columns may be the ids themselves: user,item,tag1,tag2, or drug,target,source.
    unknown = [i for i in leading if i not in pair.columns and not naming.is_fact(names[i])]
    unknown = [i for i in unknown if naming.words(names[i]) not in _ROW_NUMBERS]
    outranked = pair.is_marked and not pair.is_of_ids and len(unknown) == 2
    if unaided and (outranked or (unknown and pair.target in leading and pair.ends == ("source", "target"))):
        raise _unclear(heading)
    return pair


def _by_position(
    heading: Heading, free: list[int], source: Columns, target: Columns, settings: ReadSettings
) -> tuple[Columns, Columns]:
    """Fill in the source and the target of a file without a header, unless its rows are no `u v weight`."""
    unnamed, needed = [i for i in free if not heading.names[i]], (not source) + (not target)
    if len(unnamed) < needed:
        raise heading.error("an edge needs a source column and a target column.")
    if any(naming.end_of(heading.names[i]) for i in free):
        raise _unclear(heading)
    if needed == 2 and len(unnamed) > 2:
        one, other, third = unnamed[:3]
        no_ids = any(map(_is_no_id, heading.values(one)[:1] + heading.values(other)[:1]))
        related = heading.holds_words(other) and heading.holds_numbers(one) and heading.holds_numbers(third)
        if settings.weight is None and (
            (no_ids and not settings.ids) or related or heading.holds_words(third)
        ):
            raise _unclear(heading)
    return source or (unnamed.pop(0),), target or (unnamed[0],)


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
        parts: list[str] = []
        for number, (one, other) in enumerate(zip(source, target, strict=True), 1):
            name = names[one] if one == other else naming.shared_name(names[one], names[other])
            parts.append(f"part{number}" if name in ("", "id", "value", *parts) else name)
        return tuple(parts), ()
    ends = [names[i] for i in source + target]
    spaces = [naming.id_space(name) for name in ends]
    if not bipartite and (bipartite is False or spaces[0] == spaces[1]):
        return (), ()
    kinds = tuple(space or name for space, name in zip(spaces, ends, strict=True))
    return KIND_AND_KEY, kinds if all(kinds) and kinds[0] != kinds[1] else ("source", "target")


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
    return [heading.key(i) for i in others if heading.holds_numbers(i) or heading.spells_numbers(i)][:30]
