"""`time_format=`: how times are spelled, in the directives of `strptime`.

Arrow's own `strptime` takes 31 February for 3 March, and knows no fractions of a second. So a format becomes
a regular expression, and the fields that it finds are checked and added up here.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import to_arrow, to_numpy
from kvgraph.arrays.strings import compute, from_strings, matches, quoted
from kvgraph.errors import InputError

#: For errors: how to get times from text.
TIME_ADVICE = (
    "To read text as times, give its spelling with time_format= (--time-format), such as '%d/%m/%Y %H:%M'."
)
#: The names are English, whatever the locale.
_MONTHS = (
    "january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
    "november", "december",
)  # fmt: skip
_MONTH_NAME = "|".join(f"{name[:3]}(?:{name[3:]})?" for name in _MONTHS)
_WEEKDAY = "(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*"
#: A number that may lack its leading zero.
_SHORT = "[0-9]{1,2}"
#: For each directive: the field that it gives, and what it matches.
_DIRECTIVES = {
    "%Y": ("year", "[0-9]{4}"),
    "%y": ("year", "[0-9]{2}"),
    "%m": ("month", _SHORT),
    "%b": ("month", _MONTH_NAME),
    "%B": ("month", _MONTH_NAME),
    "%d": ("day", _SHORT),
    "%a": ("weekday", _WEEKDAY),
    "%A": ("weekday", _WEEKDAY),
    "%H": ("hour", _SHORT),
    "%I": ("hour", _SHORT),
    "%p": ("half", "am|pm"),
    "%M": ("minute", _SHORT),
    "%S": ("second", _SHORT),
    "%f": ("fraction", "[0-9]{1,9}"),
    "%N": ("fraction", "[0-9]{1,9}"),
    "%z": ("zone", "z|utc|gmt|[+-][0-9]{2}(?::?[0-9]{2})?"),
    "%Z": ("zone", "z|utc|gmt"),
}
#: The directives of digits. Side by side they need their leading zeros, or 2022111 would be two dates.
_DIGITS = frozenset(["%Y", "%y", "%m", "%d", "%H", "%I", "%M", "%S", "%f", "%N"])
#: Dates that are not ISO's, and so have to be given a format.
OTHER_DATE = (
    "(?i:[0-9]{1,2}[-/.][0-9]{1,2}[-/.][0-9]{4}|[0-9]{1,2}/[0-9]{1,2}/[0-9]{2}"
    "|[0-9]{4}[/.][0-9]{1,2}[/.][0-9]{1,2}"
    f"|[0-9]{{1,2}}[-/ ](?:{_MONTH_NAME})[-/ ][0-9]{{2,4}}|(?:{_MONTH_NAME}) [0-9]{{1,2}},? [0-9]{{4}})"
    "(?:[ T:,].*)?"
)
#: As in POSIX, a year of two digits is in the 1900s from this one on.
_FIRST_SHORT_YEAR = 69
#: The seconds on either side of 1970 that an int64 of nanoseconds holds.
_MOST_SECONDS = (1 << 63) // 10**9 - 1


class ParsedTimes(NamedTuple):
    """What a format makes of some cells."""

    #: An Arrow array, with a null for each cell that has not the format's form.
    times: Any
    #: By cause: which cells have the form, and are no time all the same.
    faults: dict[str, np.ndarray]


class TimeFormat:
    """One spelling of dates or times.

    >>> spelling = TimeFormat("%d %b %Y %H:%M%z")
    >>> str(spelling.parse(from_strings(["1 Sep 2022 0:20+02"])).times[0])
    '2022-08-31 22:20:00+00:00'
    """

    def __init__(self, written: str) -> None:
        self.written = written
        tokens = _tokens(written)
        #: The directive that gives each field.
        self._directives = _directives_by_field(tokens, written)
        self._pattern = _pattern(tokens)
        unit = "ns" if self._directives.get("fraction") == "%N" else "us"
        zone = "UTC" if "zone" in self._directives else None
        has_clock = zone is not None or "hour" in self._directives
        #: The Arrow type of the times.
        self.kind = pa.timestamp(unit, zone) if has_clock else pa.date32()

    def __repr__(self) -> str:
        return repr(self.written)

    def matches(self, text: Any) -> np.ndarray:
        """Return which cells have the format's form."""
        return matches(text, self._pattern)

    def parse(self, text: Any) -> ParsedTimes:
        found = compute("extract_regex", text, pattern=f"^{self._pattern}$")
        has_form = to_numpy(found.is_valid())
        fields = dict(zip(found.type.names, found.flatten(), strict=True))
        days, is_date = self._days(fields)
        faults = {"is no day of the calendar": ~is_date}
        if self.kind == pa.date32():
            ticks = days.astype(np.int32)
        else:
            seconds, is_clock = self._seconds(fields)
            faults["is no time of day"] = ~is_clock
            ticks = self._ticks(days * 86400 + seconds, fields.get("fraction"), faults)
        times = to_arrow(ticks, has_form).view(self.kind)
        return ParsedTimes(times, {cause: rows & has_form for cause, rows in faults.items()})

    def _days(self, fields: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the days since 1970, and which of the dates exist."""
        year = _integers(fields["year"])
        if self._directives["year"] == "%y":
            year += np.where(year < _FIRST_SHORT_YEAR, 2000, 1900)
        if self._directives["month"] == "%m":
            month = _integers(fields["month"])
        else:
            month = _positions(fields["month"], [name[:3] for name in _MONTHS]) + 1
        day = _integers(fields["day"])
        months = ((year - 1970) * 12 + month - 1).view("M8[M]")
        first_day = months.astype("M8[D]").view(np.int64)
        length = (months + np.timedelta64(1, "M")).astype("M8[D]").view(np.int64) - first_day
        exists = (year >= 1) & (month >= 1) & (month <= 12) & (day >= 1) & (day <= length)
        return first_day + day - 1, exists

    def _seconds(self, fields: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
        """Return the seconds since the date's midnight in UTC, and which of the times of day exist."""
        zeros = np.zeros(len(fields["year"]), np.int64)
        hour, minute, second = (
            _integers(fields[name]) if name in fields else zeros for name in ("hour", "minute", "second")
        )
        exists = (hour < 24) & (minute < 60) & (second < 60)
        if "half" in fields:
            exists &= (hour >= 1) & (hour <= 12)
            hour = hour % 12 + 12 * _positions(fields["half"], ["am", "pm"])
        seconds = hour * 3600 + minute * 60 + second
        if "zone" in fields:
            digits = compute("replace_substring_regex", fields["zone"], pattern="[^0-9]", replacement="")
            hours, minutes = np.divmod(_integers(compute("ascii_rpad", digits, width=4, padding="0")), 100)
            exists &= (hours < 24) & (minutes < 60)
            seconds -= np.where(matches(fields["zone"], "-.*"), -1, 1) * (hours * 3600 + minutes * 60)
        return seconds, exists

    def _ticks(self, seconds: np.ndarray, fraction: Any, faults: dict[str, np.ndarray]) -> np.ndarray:
        """Return times in the format's unit, and add those that it cannot hold to `faults`."""
        if fraction is None:
            return seconds * 10**6
        nanoseconds = _integers(compute("ascii_rpad", fraction, width=9, padding="0"))
        if self.kind.unit == "ns":
            faults["is outside the years 1678 to 2261, which %N holds"] = np.abs(seconds) > _MOST_SECONDS
            return seconds * 10**9 + nanoseconds
        faults["has nanoseconds, which need %N in place of %f"] = nanoseconds % 1000 != 0
        return seconds * 10**6 + nanoseconds // 1000


#: Each format by its column's name. The one under None is for any column that has its form.
TimeFormats = dict[str | None, TimeFormat]


def parse_time_formats(given: Any) -> TimeFormats:
    """Return the formats in the setting `time_format`.

    >>> parse_time_formats(["%Y/%m/%d", "born=%d.%m.%Y"])
    {None: '%Y/%m/%d', 'born': '%d.%m.%Y'}
    """
    if isinstance(given, Mapping):
        pairs = list(given.items())
    else:
        pairs = [_column_and_format(each) for each in (given if isinstance(given, list | tuple) else [given])]
    formats: TimeFormats = {}
    for column, written in pairs:
        if not isinstance(written, str | TimeFormat):
            raise InputError(
                f"time_format takes a format such as '%d/%m/%Y', or a dict of them, not {quoted(written)}"
            )
        name = None if column is None else str(column)
        if name in formats:
            raise InputError(
                "time_format= (--time-format) has two formats for the same columns. Give each its own "
                "column, as in 'sent=%d/%m/%Y'."
            )
        formats[name] = TimeFormat(written) if isinstance(written, str) else written
    return formats


def _column_and_format(given: Any) -> tuple[str | None, Any]:
    if isinstance(given, str) and (named := re.fullmatch("([^%=]+)=(.*)", given)):
        return named[1].strip(), named[2].strip()
    return None, given


def _tokens(written: str) -> list[str]:
    """Return a format's directives, runs of spaces and other characters."""
    shorthands = {"%F": ["%Y", "-", "%m", "-", "%d"], "%T": ["%H", ":", "%M", ":", "%S"]}
    tokens = []
    for token in re.findall(r"(?s)%-?.?|(?:UTC|GMT|Z)$|\s+|.", written.strip()):
        if token in ("UTC", "GMT", "Z"):  # the times then have a zone
            tokens.append("%Z")
        else:
            tokens += shorthands.get(token, [token.replace("%-", "%")])
    return tokens


def _directives_by_field(tokens: list[str], written: str) -> dict[str, str]:
    """Return the directive that gives each field. Refuse a format that does not settle a time."""

    def refusal(cause: str) -> InputError:
        return InputError(f"time_format= (--time-format) {quoted(written)} {cause}")

    directives: dict[str, str] = {}
    for token in tokens:
        if token in _DIRECTIVES:
            field, _ = _DIRECTIVES[token]
            if field in directives:
                raise refusal(f"has the {field} twice. %m is the month, and %M is the minute.")
            directives[field] = token
        elif token.startswith("%") and token != "%%":
            raise refusal(f"has {token}, and the directives are {' '.join(_DIRECTIVES)} %F %T.")
    if not directives.keys() >= {"year", "month", "day"}:
        raise refusal("needs a year, a month and a day, as in '%d/%m/%Y %H:%M'.")
    if (directives.get("hour") == "%I") != ("half" in directives):
        raise refusal("needs both %I and %p for a clock of 12 hours, or else %H alone.")
    for field, larger in (("minute", "hour"), ("second", "minute"), ("fraction", "second")):
        if field in directives and larger not in directives:
            raise refusal(f"has the {field} without the {larger}.")
    return directives


def _pattern(tokens: list[str]) -> str:
    """Return a regular expression with a group for each field."""
    parts: list[str] = []
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        if token not in _DIRECTIVES:
            parts.append(r"\s+" if token.isspace() else re.escape(token[-1]))
            continue
        field, form = _DIRECTIVES[token]
        if form == _SHORT and (before in _DIGITS or after in _DIGITS):
            form = "[0-9]{2}"
        group = f"(?P<{field}>{form})"
        if field == "fraction" and before in (".", ","):  # many programs leave out a fraction of zero
            group = f"(?:{parts.pop()}{group})?"
        parts.append(group)
    return rf"(?i:\s*{''.join(parts)}\s*)"


def _integers(digits: Any) -> np.ndarray:
    """Return strings of digits as int64, with 0 for a null."""
    return to_numpy(compute("cast", digits, pa.int64()), fill=0)


def _positions(words: Any, starts: list[str]) -> np.ndarray:
    """Return which of `starts` each word begins with, in any case."""
    begun = compute("utf8_lower", compute("utf8_slice_codeunits", words, start=0, stop=len(starts[0])))
    return to_numpy(compute("index_in", begun, value_set=from_strings(starts)), fill=0).astype(np.int64)
