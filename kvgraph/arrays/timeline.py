"""The timeline of a program: the one unit and zone in which it holds all its times and durations.

Columns and constants are converted on their way in, and results on their way out. In between, a time is
NumPy's, in that unit. On a timeline with a zone it is in UTC, so that a difference is the time elapsed.
"""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import packed, to_arrow, to_numpy
from kvgraph.arrays.items import Column, ItemType, converted
from kvgraph.arrays.strings import compute, from_strings
from kvgraph.arrays.time_dtypes import ARROW_UNITS, TIME_WORDS, leaf_types, time_types, unit_of
from kvgraph.compiler.fingerprint import TIME_CLASSES
from kvgraph.compiler.overflow import MOST
from kvgraph.compiler.ticks import NULL
from kvgraph.errors import InputError

#: How errors name a unit.
_UNIT_WORDS = {"D": "days", "s": "seconds", "ms": "milliseconds", "us": "microseconds", "ns": "nanoseconds"}
#: The most constants whose conversions are remembered. Interpreted code converts one at each use.
_REMEMBERED = 1024


class WrittenTime(NamedTuple):
    """A constant as NumPy's. With a zone, it is in UTC."""

    value: Any
    zone: str | None = None


def _written(value: Any) -> WrittenTime | None:
    """Return a single time or duration, or ISO text for a time, as NumPy's. Anything else gives None."""
    if isinstance(value, str):
        return _parsed(value)
    if not isinstance(value, TIME_CLASSES):
        return None
    if isinstance(value, np.generic):
        return WrittenTime(value)
    zone = getattr(value, "tzinfo", None) and pa.lib.tzinfo_to_string(value.tzinfo)  # type: ignore[union-attr]
    if hasattr(value, "asm8"):  # pandas' have nanoseconds
        return WrittenTime(value.asm8, zone)
    if isinstance(value, dt.timedelta):
        return WrittenTime(np.timedelta64(value // dt.timedelta(microseconds=1), "us"))
    if zone and isinstance(value, dt.datetime):
        local = np.datetime64(value.replace(tzinfo=None))
        return WrittenTime(local - np.timedelta64(value.utcoffset()), zone)
    return WrittenTime(np.datetime64(value))


@functools.lru_cache(_REMEMBERED)
def _parsed(text: str) -> WrittenTime | None:
    """Return the time that a reader would take some text for, or None."""
    if text == "NaT":
        return WrittenTime(np.datetime64("NaT", "us"))
    cell = from_strings([text])
    kind = cells.best_type(cells.possible_types(cell, cells.Notation()))
    if not text or not pa.types.is_temporal(kind):
        return None
    return WrittenTime(to_numpy(cells.parsed(cell, kind, cells.Notation()))[0], getattr(kind, "tz", None))


def _timeline_of(value: Any) -> Timeline | None:
    """Return the timeline of a time, or an array of them, that a user's Python code was given."""
    found = getattr(value, "timeline", None)
    return found if isinstance(found, Timeline) else None


def any_without_zone(columns: Iterable[Any], constants: Iterable[Any]) -> bool:
    """Is there a date, or a time without a zone, in columns of these Arrow types or among the constants?"""
    leaves = [leaf for kind in columns for leaf in leaf_types(kind)]
    if any(pa.types.is_date(leaf) or (pa.types.is_timestamp(leaf) and not leaf.tz) for leaf in leaves):
        return True
    written = filter(None, map(_written, constants))
    return any(isinstance(each.value, np.datetime64) and not each.zone for each in written)


def _in_unit(times: np.ndarray, unit: str) -> np.ndarray:
    """Return times or durations in another unit. Raise ValueError if one would change."""
    dtype = np.dtype(f"{times.dtype.kind}8[{unit}]")
    if times.dtype == dtype:
        return times
    own = unit_of(times.dtype)
    if own in ARROW_UNITS and unit in ARROW_UNITS[ARROW_UNITS.index(own) :]:
        refined = _refined(times, 1000 ** (ARROW_UNITS.index(unit) - ARROW_UNITS.index(own)))
        if refined is not None:
            return refined.view(dtype)
    present = ~np.isnat(times)
    if times.dtype.kind == "m" and own in ("Y", "M", "generic") and times.view(np.int64)[present].any():
        raise ValueError(f"{times[present][0]} has no fixed length: write one such as timedelta(days=30)")
    refusal = f"cannot be held in {_UNIT_WORDS.get(unit, dtype)}"
    try:
        result = times.astype(dtype, casting="unsafe")
        changed = present & (result.astype(times.dtype, casting="unsafe") != times)
    except OverflowError:  # NumPy before 2.5 wraps around instead
        furthest = np.abs(times.view(np.int64)).argmax()
        raise ValueError(f"{times.flat[furthest]} {refusal}") from None
    if changed.any():
        raise ValueError(f"{times[changed][0]} {refusal}")
    return result


def _refined(times: np.ndarray, factor: int) -> np.ndarray | None:
    """Return the ticks of times multiplied by a factor, or None if one overflows. NumPy's cast is slower."""
    ticks = times.view(np.int64)
    if np.abs(ticks).max(initial=0) > MOST // factor:  # the null's absolute value wraps around to itself
        return None
    refined: np.ndarray = ticks * factor
    refined[ticks == NULL] = NULL
    return refined


def _as_arrow(times: np.ndarray, zone: str | None = None) -> Any:
    """Return a flat array of times or durations, in one of Arrow's units, as Arrow's."""
    unit = unit_of(times.dtype)
    kind = pa.timestamp(unit, zone) if times.dtype.kind == "M" else pa.duration(unit)
    return to_arrow(times.view(np.int64), ~np.isnat(times)).view(kind)


def _from_arrow(times: Any, like: np.ndarray) -> np.ndarray:
    """Return Arrow's timestamps as an array of the type and shape of another."""
    ticks = to_numpy(times.view(pa.int64()), NULL)
    return ticks.view(like.dtype).reshape(like.shape)


@dataclass(frozen=True)
class Timeline:
    """The unit is microseconds, or nanoseconds if a source has those. `zones` are those of its sources."""

    unit: str = "us"
    zones: tuple[str, ...] = ()

    @classmethod
    def of(
        cls, columns: Iterable[Any], declared: Iterable[np.dtype[Any]], constants: Iterable[Any]
    ) -> Timeline:
        """Return the timeline for columns of these Arrow types, and for some declared types and constants.

        The constants' zones count only if no column has timestamps.
        """
        leaves = [leaf for kind in columns for leaf in leaf_types(kind)]
        written = [found for found in map(_written, constants) if found]
        units = {getattr(leaf, "unit", None) for leaf in leaves}
        units |= {unit_of(found) for dtype in declared for found in time_types(dtype)}
        in_nanoseconds = [each.value for each in written if unit_of(each.value.dtype) == "ns"]
        if any(value.astype(np.int64) % 1000 and not np.isnat(value) for value in in_nanoseconds):
            units.add("ns")
        zones = {leaf.tz for leaf in leaves if pa.types.is_timestamp(leaf)}
        if not zones:
            zones = {each.zone for each in written}
        return cls("ns" if "ns" in units else "us", tuple(sorted(filter(None, zones))))

    @property
    def zone(self) -> str | None:
        """The zone of its results."""
        if len(self.zones) > 1:
            return "UTC"
        return self.zones[0] if self.zones else None

    @property
    def has_local_time(self) -> bool:
        """Is a time without a zone anything but UTC?"""
        return self.zones not in ((), ("UTC",))

    def resolved(self, dtype: np.dtype[Any]) -> np.dtype[Any]:
        """Return a type with this unit for all its times and durations."""
        if not time_types(dtype):
            return dtype
        if dtype.shape:
            return np.dtype((self.resolved(dtype.base), dtype.shape))
        if dtype.names:
            return np.dtype([(name, self.resolved(dtype[name])) for name in dtype.names])
        return np.dtype(f"{dtype.kind}8[{self.unit}]")

    def typed(self, kind: ItemType) -> ItemType:
        """Return a declared type as a program holds it on this timeline."""
        if not time_types(kind.dtype):
            return kind
        return TimedType(self.resolved(kind.dtype), timeline=self, declared=kind.dtype)

    def keeps(self, dtype: np.dtype[Any], kind: Any) -> bool:
        """Is a column of this dtype and Arrow type on the timeline as it is stored?"""
        are_zoned = {bool(leaf.tz) for leaf in leaf_types(kind) if pa.types.is_timestamp(leaf)}
        return self.resolved(dtype) == dtype and are_zoned <= {bool(self.zones)}

    def column(self, name: str, items: np.ndarray, kind: Any) -> np.ndarray:
        """Return the stored items of a column, whose Arrow type is `kind`, on the timeline."""
        if not time_types(items.dtype):
            return items
        while pa.types.is_fixed_size_list(kind) or pa.types.is_dictionary(kind):
            kind = kind.value_type
        if items.dtype.names:
            flat = items.reshape(-1)
            fields = {each.name: self.column(name, flat[each.name], each.type) for each in kind}
            return packed(fields).reshape(items.shape)
        try:
            return self._placed(items, getattr(kind, "tz", None))
        except ValueError as error:
            raise InputError(f"cannot read {name!r} beside the program's other times: {error}") from None

    def _placed(self, times: np.ndarray, zone: str | None) -> np.ndarray:
        """Return times or durations on the timeline. With a `zone`, they are in UTC."""
        placed = _in_unit(times, self.unit)
        if times.dtype.kind == "m" or bool(zone) == bool(self.zones) or np.isnat(times).all():
            return placed
        if zone:
            raise ValueError("a time with a zone cannot meet times without one: leave its zone out")
        if len(self.zones) > 1:
            zones = " or ".join(self.zones)
            raise ValueError(
                f"a time without a zone could be in {zones}: give it one, as in 2024-01-31T00:00Z"
            )
        # A day begins at its first moment, even where the clocks change at midnight.
        is_date = unit_of(times.dtype) not in ARROW_UNITS and (times == times.astype("M8[D]")).all()
        rules = {"ambiguous": "earliest", "nonexistent": "latest"} if is_date else {}
        local = _as_arrow(placed.reshape(-1))
        return _from_arrow(compute("assume_timezone", local, timezone=self.zone, **rules), placed)

    @staticmethod
    def is_constant(value: Any) -> bool:
        """Is this a time, a duration or ISO text; a list of times; or a tuple or an array that has some?"""
        if isinstance(value, np.ndarray) and not value.dtype.hasobject:
            return bool(time_types(value.dtype))
        if isinstance(value, tuple):
            return any(Timeline.is_constant(item) for item in value if not isinstance(item, str))
        if isinstance(value, list):
            return bool(value) and all(isinstance(item, TIME_CLASSES) or _timeline_of(item) for item in value)
        return bool(_timeline_of(value) or _written(value))

    def constant(self, value: Any) -> Any:
        """Return what `is_constant` on the timeline, and anything else as it is. A list becomes an array."""
        theirs = _timeline_of(value)
        if theirs == self:
            return value.plain
        if theirs and value.plain.dtype.kind in "mM":
            return self._placed(np.atleast_1d(value.plain), theirs.zone).reshape(value.plain.shape)[()]
        if not self.is_constant(value):
            return value
        if isinstance(value, tuple):
            items = [item if isinstance(item, str) else self.constant(item) for item in value]
            return getattr(value, "_make", tuple)(items)
        if isinstance(value, list):
            return np.array([self.constant(item) for item in value])
        if isinstance(value, np.ndarray):
            # NumPy's operators pass a single time on as an array without axes.
            return self._plain_array(np.asarray(value)) if value.ndim else self.constant(value[()])
        written = _written(value)
        assert written is not None
        return self._single(written.value.dtype, written.value.tobytes(), written.zone)

    @functools.lru_cache(_REMEMBERED)  # noqa: B019 - a timeline is small
    def _single(self, dtype: np.dtype[Any], data: bytes, zone: str | None) -> Any:
        return self._placed(np.frombuffer(data, dtype), zone)[0]

    def _plain_array(self, times: np.ndarray) -> np.ndarray:
        """Return an array that NumPy has made. It may have copied zoned times, and left their zone behind."""
        if times.dtype.names:
            return packed({name: self.constant(times[name]) for name in times.dtype.names})
        if self.zones and times.dtype.kind == "M" and not np.isnat(times).all():
            raise ValueError(
                f"a plain NumPy array does not say whether its times are in {self.zones[0]} or in UTC: "
                "give a list of times, a result or an attribute, or start from np.full_like(times, None)"
            )
        return _in_unit(times, self.unit)

    def stored(self, item: Any, letter: str) -> Any:
        """Return what a user stores as a time ("M") or a duration ("m"), or as an array of those."""
        if isinstance(item, np.ndarray) and item.dtype.kind in "OU":
            item = item.tolist()
        if isinstance(item, list | tuple):
            return np.array([self.stored(each, letter) for each in item], f"{letter}8[{self.unit}]")
        placed = self.constant(item)
        found = np.asarray(placed).dtype.kind
        if item is None or (found in "mM" and np.ndim(placed) == 0 and np.isnat(placed)):
            return np.array("NaT", f"{letter}8[{self.unit}]")[()]
        if found != letter:
            wanted = (
                'time such as np.datetime64("2024-01-31")'
                if letter == "M"
                else "duration such as timedelta(0)"
            )
            raise ValueError(f"expected a {wanted}, or None for a null, not {item!r:.60}")
        return placed

    def local(self, items: np.ndarray) -> np.ndarray:
        """Return times as the clocks in the zone show them, and durations as they are."""
        if not self.zone or items.dtype.kind == "m":
            return items
        return _from_arrow(compute("local_timestamp", _as_arrow(items.reshape(-1), self.zone)), items)

    def to_arrow(self, items: np.ndarray, declared: np.dtype[Any]) -> Any:
        """Return items as Arrow's, with the zone, with nulls, and in any unit that was declared for them."""
        if not time_types(declared):
            return to_arrow(items)
        if items.ndim > 1:
            flat = self.to_arrow(items.reshape(-1, *items.shape[2:]), declared.base)
            return pa.FixedSizeListArray.from_arrays(flat, items.shape[1])
        if declared.names:
            fields = [self.to_arrow(items[name], declared[name]) for name in declared.names]
            return pa.StructArray.from_arrays(fields, list(declared.names))
        unit = self.unit if unit_of(declared) == "generic" else unit_of(declared)
        if unit in ARROW_UNITS:
            return _as_arrow(_in_unit(items, unit), self.zone)
        coarse = _in_unit(self.local(items), unit)
        if declared.kind == "m" or unit in ("h", "m"):
            return _as_arrow(_in_unit(items, "s"), self.zone)
        days = coarse.astype("M8[D]")
        return to_arrow(days.view(np.int64).astype(np.int32), ~np.isnat(days)).view(pa.date32())


@dataclass(frozen=True)
class TimedType(ItemType):
    """A type that has times or durations, all in the unit of a timeline."""

    timeline: Timeline = field(default_factory=Timeline)
    #: The type as the user wrote it, whose units the results have.
    declared: Any = None

    @property
    def has_python_items(self) -> bool:
        return False

    def accepted(self, items: Any, exact: bool = False) -> Column:
        return converted(items, self.dtype, exact, self.timeline.stored)

    def zeros(self, count: int) -> Column:
        """Return zeros, with nulls for each "time", "duration" and "date"."""
        items = np.zeros(count, self.dtype)
        _set_nulls(items, self.declared)
        return items

    def field_type(self, name: str) -> ItemType:
        if not time_types(self.dtype[name]):
            return super().field_type(name)
        return replace(self, dtype=self.dtype[name], declared=self.declared[name])

    def to_arrow(self, items: np.ndarray) -> Any:
        """Return items as a result has them. Raise if a time does not fit a unit that was declared."""
        try:
            return self.timeline.to_arrow(items, self.declared)
        except ValueError as error:
            raise InputError(
                f'the type is {self.declared}, and {error}: declare "time" or "duration", which hold any'
            ) from None


def _set_nulls(items: np.ndarray, declared: np.dtype[Any]) -> None:
    """Set the items to null that were declared by a word. NumPy's types with a unit start as zeros."""
    base = declared.base
    for name in base.names or ():
        _set_nulls(items[name], base[name])
    if base.kind in "mM" and base.str[1:] in TIME_WORDS.values():
        items[...] = "NaT"
