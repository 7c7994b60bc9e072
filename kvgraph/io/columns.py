"""Which columns of a file or table hold the ids, the weight and the attributes."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa

from kvgraph.arrays.cells import NULL_WORDS
from kvgraph.arrays.strings import quoted
from kvgraph.errors import InputError
from kvgraph.graph.id_parts import ID_PARTS, KIND_AND_KEY, KINDS
from kvgraph.io import names as naming
from kvgraph.io.ids import is_number
from kvgraph.io.settings import ColumnKey, ReadSettings

_WEIGHTS = ("weight", "match_probability")
#: Splink's columns. A record is known by its data set and its id there.
_DATASETS, _RECORDS = ("source_dataset_l", "source_dataset_r"), ("unique_id_l", "unique_id_r")
_ROW_NUMBERS = {("id",), ("index",), ("row",), ("no",), ("edge",), ("edge", "id")}
#: What an id column does not hold: dates, times and fractions.
_is_no_id = re.compile(r"[0-9]{4}-[0-9]{2}(-[0-9]{2}.*)?|[0-9]+:[0-9]{2}.*|-?[0-9]*\.[0-9]*[1-9]").fullmatch
_is_null = re.compile(f"|{NULL_WORDS}|nan|NaN").fullmatch

Columns = tuple[int, ...]


@dataclass
class Heading:
    """What is known of an input's columns before its rows are read."""

    #: The input's name, for errors.
    place: str
    #: A column without a name has an empty one.
    names: Sequence[str]
    #: Whether the input names its columns. If not, only those of its folders have names.
    named: bool = True
    #: The first rows of text, or else the columns' Arrow types.
    sample: Sequence[Sequence[str]] = ()
    types: Sequence[Any] = ()

    def values(self, column: int) -> list[str]:
        """Return a column's cells in the sample, without nulls."""
        return [row[column] for row in self.sample if column < len(row) and not _is_null(row[column])]

    def holds_numbers(self, column: int) -> bool:
        if self.types:
            kind = self.types[column]
            return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
        values = self.values(column)
        return bool(values) and all(map(is_number, values))

    def holds_words(self, column: int) -> bool:
        values = self.values(column)
        return bool(values) and not any(re.match(r"[-+]?([.,]?[0-9]|(?i:inf(inity)?$))", x) for x in values)

    def key(self, column: int) -> ColumnKey:
        return self.names[column] or column

    def lookup(self, wanted: str) -> list[int]:
        """Return the columns with this exact name, or else with this name in any case."""
        exact = [i for i, name in enumerate(self.names) if name == wanted]
        folded = wanted.strip().lower()
        forms = ((name.strip().lower(), naming.bare(name).lower()) for name in self.names)
        return exact or [i for i, own in enumerate(forms) if folded in own]

    def find(self, wanted: ColumnKey) -> int:
        """Return the position of a column that is given by its name or as a number."""
        if found := self.lookup(wanted) if isinstance(wanted, str) else []:
            if len(found) > 1:
                raise self.error(f"several columns are named {wanted!r}; give a position instead.")
            return found[0]
        if re.fullmatch("[0-9]{1,18}", str(wanted)) and int(wanted) < len(self.names):
            return int(wanted)
        raise self.error(f"there is no column {wanted!r}.")

    def error(self, cause: str) -> InputError:
        """Return an error that lists the columns."""
        if any(self.names):
            listed = ", ".join(f"{i}: {quoted(name)}" for i, name in enumerate(self.names[:30]))
            return InputError(f"{self.place}: {cause} The columns are {listed}.")
        first = f" The first row is {', '.join(map(quoted, self.sample[0][:30]))}." if self.sample else ""
        return InputError(
            f"{self.place}: {cause} The columns have no names, and are numbered 0 to "
            f"{len(self.names) - 1}.{first}"
        )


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


def edge_columns(heading: Heading, settings: ReadSettings, tested: Sequence[int] = ()) -> ColumnRoles:
    """Choose an edge list's columns. `tested` are those that `where` reads."""
    source, target = (tuple(map(heading.find, keys or ())) for keys in (settings.source, settings.target))
    kept = list(map(heading.find, settings.edge_attributes))
    weight = (
        None
        if settings.weight is None or isinstance(settings.weight, bool)
        else heading.find(settings.weight)
    )
    guess_weight = weight is None and settings.weight is not False
    if guess_weight:
        known = (heading.find(name) for name in _WEIGHTS if heading.lookup(name))
        weight = next((i for i in known if i not in source + target), None)
    if not (source and target):
        free = [i for i in range(len(heading.names)) if i not in (*source, *target, weight, *kept)]
        if heading.named:
            source, target = _by_name(heading, free, source, target, tested)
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


def _by_name(
    heading: Heading, free: list[int], source: Columns, target: Columns, tested: Sequence[int]
) -> tuple[Columns, Columns]:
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
    ids, others = free[:needed], [i for i in free[needed:] if i not in tested]
    paired = next((pair for pair in pairs if pair.columns == {*ids, *source, *target}), None)
    odd = any(naming.is_fact(names[i]) for i in ids) or naming.words(names[ids[0]]) in _ROW_NUMBERS
    if not all(naming.is_fact(names[i]) for i in others) or (free[needed:] and odd and not paired):
        raise _unclear(heading)
    if paired:
        return (paired.source,), (paired.target,)
    if needed == 2 and (naming.end_of(names[ids[0]]) == "target" or naming.end_of(names[ids[1]]) == "source"):
        ids.reverse()
    return source or (ids.pop(0),), target or (ids[0],)


def _best_pair(heading: Heading, pairs: list[naming.Pair], leading: list[int], unaided: bool) -> naming.Pair:
    """Return the pair in the `leading` two columns, or else the one pair of ids, or the one pair."""
    names = heading.names
    pairs = [pair for pair in pairs if names[pair.source].lower() != _DATASETS[0]] or pairs
    choices = (
        [pair for pair in pairs if names[pair.source].lower() == _RECORDS[0]],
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
    if unaided and (outranked or (unknown and pair.target in leading)):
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
    if len(source + target) > 2 or not all(map(heading.lookup, _DATASETS)):
        return source, target
    datasets = {name[-2:]: heading.find(name) for name in _DATASETS}
    own = [heading.names[i].lower() for i in source + target]
    if (
        {name[-2:] for name in own} != set(datasets)
        or own[0] in _DATASETS
        or not (guessed or own[0] in _RECORDS)
    ):
        return source, target
    return (datasets[own[0][-2:]], *source), (datasets[own[1][-2:]], *target)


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
    return [heading.key(i) for i in others if heading.holds_numbers(i)][:30]


@dataclass(frozen=True)
class VertexRoles:
    """A vertex table's columns: its ids or their parts, and its attributes by name."""

    ids: Columns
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
