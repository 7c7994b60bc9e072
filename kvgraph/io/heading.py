"""An input's columns, as its header and its first rows show them."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from kvgraph.arrays.arrow import is_text
from kvgraph.arrays.strings import compute, decoded, matches, quoted
from kvgraph.errors import InputError
from kvgraph.io import names as naming
from kvgraph.io.checks import MISSING, is_null_word
from kvgraph.io.ids import NUMBER, is_number
from kvgraph.io.settings import ColumnKey

#: The most columns that an error lists.
_LISTED_COLUMNS = 30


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
    #: With `types`: returns the first cells of a column of text, as an Arrow array.
    first_cells: Callable[[int], Any] | None = None

    def values(self, column: int) -> list[str]:
        """Return a column's cells in the sample, without nulls."""
        return [row[column] for row in self.sample if column < len(row) and not is_null_word(row[column])]

    def holds_numbers(self, column: int) -> bool:
        if self.types:
            kind = self.types[column]
            return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))
        values = self.values(column)
        return bool(values) and all(map(is_number, values))

    def spells_numbers(self, column: int) -> bool:
        """Whether a column is typed as text, and its first cells are numbers all the same."""
        if self.first_cells is None:
            return False
        kind = self.types[column]
        kind = kind.value_type if pa.types.is_dictionary(kind) else kind
        if not (is_text(kind) or pa.types.is_string_view(kind)):
            return False
        cells = compute("drop_null", decoded(self.first_cells(column)))
        if not len(cells):
            return False
        numbers = matches(cells, rf"\s*{NUMBER}\s*")
        others = matches(cells, f"|{MISSING}|[+-]?(?i:inf|infinity)")
        return bool(numbers.any() and (numbers | others).all())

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

    def worded(self, words: tuple[str, ...]) -> list[int]:
        """Return the columns whose names have these words, however they are joined."""
        return [i for i, name in enumerate(self.names) if naming.words(name) == words]

    def find(self, wanted: ColumnKey) -> int:
        """Return the position of a column that is given by its name or as a number."""
        found = self.lookup(wanted) if isinstance(wanted, str) else []
        if len(found) > 1:
            raise self.error(f"several columns are named {wanted!r}; give a position instead.")
        if found:
            return found[0]
        if re.fullmatch("[0-9]{1,18}", str(wanted)) and int(wanted) < len(self.names):
            return int(wanted)
        raise self.error(f"there is no column {wanted!r}.")

    def error(self, cause: str) -> InputError:
        """Return an error that lists the columns."""
        if any(self.names):
            listed = ", ".join(f"{i}: {quoted(name)}" for i, name in enumerate(self.names[:_LISTED_COLUMNS]))
            return InputError(f"{self.place}: {cause} The columns are {listed}.")
        first = (
            f" The first row is {', '.join(map(quoted, self.sample[0][:_LISTED_COLUMNS]))}."
            if self.sample
            else ""
        )
        return InputError(
            f"{self.place}: {cause} The columns have no names, and are numbered 0 to "
            f"{len(self.names) - 1}.{first}"
        )
