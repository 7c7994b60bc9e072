"""Doubts that only the whole input can settle. Readers note what they see, and the verdict comes at the end.

Any thread may note something, and a cluster's workers merge what they have noted.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kvgraph.arrays.cells import NULL_WORDS
from kvgraph.arrays.strings import first, matches, quoted
from kvgraph.errors import InputError, KvgraphWarning, warn_caller
from kvgraph.io.ids import DROP_ADVICE, FLOAT_ADVICE, NUMBER, Fail
from kvgraph.io.time_formats import TimeFormats

#: What a spreadsheet shows, and exports, for a formula that failed.
SHEET_ERRORS = ("#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!")
#: How an id or a weight that is missing gets written.
MISSING = "|".join([NULL_WORDS, "nan", "NaN", *map(re.escape, SHEET_ERRORS)])
is_null_word = re.compile(f"|{MISSING}").fullmatch
#: The words that open a row of totals.
FOOTERS = "(?i:(grand |sub)?totals?|sum|summe|gesamt|average|mean):?"
#: The warning for a filter that leaves nothing.
NO_ROW_MEETS = "no row meets every condition of where= (--where)"
#: The key in a graph's details for how many vertices the input listed, apart from its edges.
LISTED_VERTICES = "listed_vertices"
#: A number behind a comment's mark.
_COMMENTED = "[#%] ?[0-9]+"
#: The words that may stand among numbers and be no ids.
_ODD = f"{MISSING}|{FOOTERS}|{_COMMENTED}"
is_number_or_odd = re.compile(f"{NUMBER}|{_ODD}").fullmatch


@dataclass
class IdCheck:
    """Refuses ids that are all numbers, but for some that a data frame or a spreadsheet has left among them.

    Those are floats, where 2 and 2.0 are one vertex, and words that stand for no vertex. A single other word
    makes every id a name.
    """

    has_numbers: bool = False
    has_names: bool = False
    #: Whether some id is written as 007 is, and so is text.
    has_codes: bool = False
    #: (line, kind, error) for ids that are wrong unless later ones explain them. The kinds are "word",
    #: "float" and "dropped".
    suspects: list[tuple[int, str, InputError]] = field(default_factory=list)

    def see(self, ids: Any, line: int, fail: Fail, column: str | int | None = None) -> None:
        """Look at the text ids of the chunk that starts at `line`. `column` is theirs, if they are edges'."""
        if self.has_names or not len(ids):
            return
        numbers = matches(ids, NUMBER)
        if not (numbers.all() or (numbers | matches(ids, _ODD)).all()):
            self.has_names = True
            return
        if numbers.any():
            self.has_numbers = True
        if matches(ids, "0[0-9]+").any():
            self.has_codes = True
        if self._is_first("word", line) and (row := first(~numbers)) is not None:
            self.suspects.append((line, "word", fail(row, _no_vertex(ids[row].as_py(), column))))
        if self._is_first("float", line) and (row := first(numbers & matches(ids, ".*[.,eE].*"))) is not None:
            cause = f"the ids look like floats, such as {quoted(ids[row].as_py())}. {FLOAT_ADVICE}"
            self.suspects.append((line, "float", fail(row, cause)))

    def note_dropped(self, fail: Fail, row: int, word: str) -> None:
        """Note a row that was skipped for a word such as NA, since the first ids were numbers."""
        if self._is_first("dropped", 0):
            cause = (
                f"cannot tell whether {quoted(word)} is missing or a name, since only the first ids are "
                'numbers. With ids="text" (--ids text) it is a name.'
            )
            self.suspects.append((0, "dropped", fail(row, cause)))

    def _is_first(self, kind: str, line: int) -> bool:
        return all(line < seen for seen, other, _ in self.suspects if other == kind)

    def merge(self, other: IdCheck) -> None:
        self.has_numbers |= other.has_numbers
        self.has_names |= other.has_names
        self.has_codes |= other.has_codes
        self.suspects += other.suspects

    def finish(self) -> None:
        found: dict[str, InputError] = {}  # the earliest of each kind
        for _, kind, error in sorted(self.suspects, key=lambda suspect: suspect[0]):
            found.setdefault(kind, error)
        if self.has_names or ("word" in found and (self.has_codes or not self.has_numbers)):
            verdicts = ["dropped"]
        else:
            verdicts = ["word", "float"]
        for kind in verdicts:
            if kind in found:
                raise found[kind]


def leave_out(column: str | int | None, word: str) -> str:
    """Return the advice for leaving out the rows that have a word in a column."""
    return f"where={f'{column}!={word}'!r} (--where '{column}!={word}') leaves its row out."


def _no_vertex(word: str, column: str | int | None) -> str:
    if re.fullmatch(MISSING, word):
        cause = f"an id is missing: it is {quoted(word)}, among numbers."
        advice = DROP_ADVICE
    elif re.fullmatch(FOOTERS, word):
        cause = f"{quoted(word)} is no id, since the others are numbers."
        advice = leave_out(column, word)
    else:
        cause = f"{quoted(word)} looks like a row that was commented out, since the other ids are numbers."
        advice = "comments=True (--comments) passes over such lines."
    return f"{cause} {'Remove the row.' if column is None else advice}"


@dataclass
class TimeCheck:
    """Refuses a column of which only some batches match a time format, and a format that reads nothing."""

    #: The keys of the setting `time_format` for which there was a column to try.
    asked: set[str | None] = field(default_factory=set)
    #: The columns that have had times.
    matched: set[Any] = field(default_factory=set)
    #: For each column that has had a batch of other values: the error for one of those.
    others: dict[Any, InputError] = field(default_factory=dict)
    #: One of those errors that is about a value like a time, and so the one to show if no column matches.
    likely: InputError | None = None

    def note_match(self, column: Any) -> None:
        self.matched.add(column)
        self._refuse_mixed(column)

    def note_other(self, column: Any, error: InputError, looks_like_time: bool) -> None:
        self.others.setdefault(column, error)
        if looks_like_time:
            self.likely = self.likely or error
        self._refuse_mixed(column)

    def _refuse_mixed(self, column: Any) -> None:
        if column in self.matched and column in self.others:
            raise self.others[column]

    def merge(self, other: TimeCheck) -> None:
        self.asked |= other.asked
        self.matched |= other.matched
        self.others = other.others | self.others
        self.likely = self.likely or other.likely

    def finish(self, formats: TimeFormats) -> None:
        for column in self.others:
            self._refuse_mixed(column)
        for name in formats:
            if name not in self.asked:
                what = "no column" if name is None else f"no column {name!r}"
                raise InputError(
                    f"time_format= (--time-format) has {what} to read. It reads the attributes of vertices, "
                    "those of edges that edge_attributes= (--edge-attribute) keeps, and the columns of "
                    "where=."
                )
        if None in formats and self.others and not self.matched:
            raise self.likely or next(iter(self.others.values()))


class RowCounts(NamedTuple):
    """What became of the rows of one batch."""

    edges: int
    #: Those that did not meet `where`.
    unwanted: int
    #: Those that lacked an id or a weight.
    dropped: int


@dataclass
class Findings:
    """What the readers of one input have noted."""

    #: By the part of the ids, or by the kind of vertex. Most inputs have only the first.
    ids: dict[int, IdCheck] = field(default_factory=dict)
    #: The comment marks that ids start with, and for each mark the first comment that could be a row.
    marked_ids: set[str] = field(default_factory=set)
    marked_rows: dict[str, tuple[int, InputError]] = field(default_factory=dict)
    counts: list[RowCounts] = field(default_factory=list)
    times: TimeCheck = field(default_factory=TimeCheck)
    listed_vertices: int = 0

    def id_check(self, space: int = 0) -> IdCheck:
        return self.ids.setdefault(space, IdCheck())

    def note_marked_row(self, mark: str, line: int, error: InputError) -> None:
        if mark not in self.marked_rows or line < self.marked_rows[mark][0]:
            self.marked_rows[mark] = line, error

    @classmethod
    def merged(cls, several: Iterable[Findings]) -> Findings:
        whole = cls()
        for each in several:
            for space, check in each.ids.items():
                whole.id_check(space).merge(check)
            whole.marked_ids |= each.marked_ids
            whole.marked_rows = each.marked_rows | whole.marked_rows
            whole.counts += each.counts
            whole.times.merge(each.times)
            whole.listed_vertices += each.listed_vertices
        return whole

    def finish(self, time_formats: TimeFormats | None) -> dict[str, int]:
        """Raise the doubts that stand, and return what to add to the graph's details."""
        if doubtful_marks := self.marked_ids & self.marked_rows.keys():
            _, error = self.marked_rows[min(doubtful_marks)]
            raise error
        for _, check in sorted(self.ids.items()):
            check.finish()
        self.times.finish(time_formats or {})
        edges = sum(counts.edges for counts in self.counts)
        unwanted = sum(counts.unwanted for counts in self.counts)
        dropped = sum(counts.dropped for counts in self.counts)
        if dropped:
            rows = "1 row" if dropped == 1 else f"{dropped:,} rows"
            warn_caller(f"skipped {rows} without an id or a weight", KvgraphWarning)
        if unwanted and not edges + dropped:
            warn_caller(NO_ROW_MEETS, KvgraphWarning)
        totals = {"dropped_rows": dropped, LISTED_VERTICES: self.listed_vertices}
        return {key: total for key, total in totals.items() if total}
