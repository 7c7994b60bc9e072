"""The times and durations that users' Python code gets, so that it computes as compiled code does.

Each knows its timeline, and puts any constant that it meets on that. The arithmetic is that of
`kvgraph.compiler.ticks`.
"""

from __future__ import annotations

import datetime as dt
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.items import ItemType
from kvgraph.arrays.numbers import Numbers, Record, operand
from kvgraph.arrays.time_dtypes import CALENDAR_UNITS, time_types, unit_of
from kvgraph.arrays.timeline import Timeline
from kvgraph.compiler.ticks import COMPARING, NO_NUMBER, TickOperation, tick_operation
from kvgraph.compiler.times import NO_TOTAL, UNCHECKED
from kvgraph.compiler.usercode import specialized

#: The ufuncs whose `reduce`, `at` and other methods only pick among the items, so that NumPy's will do.
_PICKING = {np.minimum, np.maximum, np.fmin, np.fmax}
#: The letter in `ticks` for each of NumPy's that differs.
_SAME_LETTER = {"b": "i", "u": "i"}


def time_operand(item: Any, timeline: Timeline | None, writable: bool = False) -> Any:
    """Return what `operand` does; or for times on a timeline, a `Time`, a `TimeArray` or a `TimedRecord`."""
    if timeline is None:
        return operand(item, writable)
    if isinstance(item, tuple) and timeline.is_constant(item):
        return getattr(item, "_make", tuple)([time_operand(each, timeline, writable) for each in item])
    if not isinstance(item, np.ndarray | np.generic) or not time_types(item.dtype):
        return operand(item, writable)
    if isinstance(item, np.void):
        return item.view((_record_class(timeline), item.dtype))
    if isinstance(item, np.generic) or item.ndim == 0:
        return Time(np.asarray(item)[()], timeline)
    view = item.view(TimeArray)
    view.timeline = timeline
    view.flags.writeable &= writable
    return view


def _plain(item: Any, timeline: Timeline) -> Any:
    """Return an argument of NumPy's with its times on the timeline, as NumPy's own."""
    if type(item) in (list, tuple):
        return type(item)(_plain(each, timeline) for each in item)
    placed = timeline.constant(item)
    return placed.view(np.ndarray) if isinstance(placed, Numbers) else placed


def _computed(ufunc: Any, timeline: Timeline, inputs: tuple[Any, ...]) -> Any:
    """Return a ufunc's plain result for operands of which some are times or durations."""
    operands = [np.asarray(_plain(each, timeline)) for each in inputs]
    letters = "".join(_SAME_LETTER.get(each.dtype.kind, each.dtype.kind) for each in operands)
    found = tick_operation(ufunc, letters)
    if found is None:
        return ufunc(*operands)
    wide = [each.astype(np.float64 if each.dtype.kind == "f" else np.int64) for each in operands]
    dtype = timeline.resolved(np.dtype(f"{found.result}8"))
    if all(each.ndim == 0 for each in wide):
        return np.array(found.function(*(each.item() for each in wide))).astype(dtype)[()]
    shape = np.broadcast_shapes(*(each.shape for each in wide))
    result = np.empty(shape, np.float64 if found.result == "f" else np.int64)
    flat = [np.broadcast_to(each, shape).flatten() for each in wide]
    specialized(_write_loop, found, len(flat))(result.reshape(-1), flat[0], flat[-1])
    return result.view(dtype)


def _write_loop(operation: TickOperation, count: int) -> Any:
    function = operation.function

    def of_one(result: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        for position in range(len(result)):
            result[position] = function(first[position])

    def of_two(result: np.ndarray, first: np.ndarray, second: np.ndarray) -> None:
        for position in range(len(result)):
            result[position] = function(first[position], second[position])

    return of_one if count == 1 else of_two


class _OnTimeline:
    """What NumPy's functions do with a `Time` or with a `TimeArray`."""

    #: Above that of pandas' Timestamp, which would otherwise take over a comparison and not see the zone.
    __array_priority__ = 101
    timeline: Timeline

    def _wrapped(self, result: Any) -> Any:
        return time_operand(result, self.timeline, writable=True)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        targets = options.pop("out", ())
        written = (*targets, inputs[0]) if method == "at" else targets
        if any(each.dtype.kind == "M" and not isinstance(each, TimeArray) for each in written):
            raise TypeError(
                "a plain NumPy array would lose the times' zone: make it with np.full_like(times, None)"
            )
        if method == "__call__" and not options:
            result = self._wrapped(_computed(ufunc, self.timeline, inputs))
        elif ufunc in _PICKING:
            plain = {name: _plain(each, self.timeline) for name, each in options.items()}
            operands = [each.view(np.ndarray) for each in written if method == "at"]
            operands += _plain(inputs[len(operands) :], self.timeline)
            result = self._wrapped(getattr(ufunc, method)(*operands, **plain))
        else:
            raise TypeError(NO_TOTAL.format(f"{ufunc.__name__}.{method}"))
        if not targets:
            return result
        targets[0][...] = result
        return targets[0]

    def __array_function__(self, function: Any, kinds: Any, args: Any, kwargs: Any) -> Any:
        if function in UNCHECKED:
            raise TypeError(NO_TOTAL.format(function.__name__))
        if function is np.argsort:
            kwargs = kwargs | {"kind": "stable"}
        if function is np.sum:
            return args[0].sum(*args[1:], **kwargs)
        if function is np.diff and len(args) == 1 and not kwargs:
            return args[0][..., 1:] - args[0][..., :-1]
        options = {name: _plain(each, self.timeline) for name, each in kwargs.items()}
        return self._wrapped(function(*_plain(args, self.timeline), **options))


def _operator(ufunc: Any, swapped: bool = False) -> Callable[..., Any]:
    """Return the method of `Time` for an operator. `swapped` is for when the time is its right operand."""

    def apply(self: Time, *others: Any) -> Any:
        if ufunc in COMPARING and others[0] is None:  # a null that has been through an object
            return ufunc is np.not_equal
        inputs = (*others, self) if swapped else (self, *others)
        return self._wrapped(_computed(ufunc, self.timeline, inputs))

    return apply


class Time(_OnTimeline):
    """One time or duration. It also has the members of its `datetime`, such as `hour`, or its `timedelta`."""

    def __init__(self, plain: Any, timeline: Timeline) -> None:
        self.plain = plain
        self.timeline = timeline

    __add__ = _operator(np.add)
    __radd__ = _operator(np.add, swapped=True)
    __sub__ = _operator(np.subtract)
    __rsub__ = _operator(np.subtract, swapped=True)
    __mul__ = _operator(np.multiply)
    __rmul__ = _operator(np.multiply, swapped=True)
    __truediv__ = _operator(np.true_divide)
    __rtruediv__ = _operator(np.true_divide, swapped=True)
    __floordiv__ = _operator(np.floor_divide)
    __rfloordiv__ = _operator(np.floor_divide, swapped=True)
    __mod__ = _operator(np.remainder)
    __rmod__ = _operator(np.remainder, swapped=True)
    __neg__ = _operator(np.negative)
    __abs__ = _operator(np.absolute)
    __eq__ = _operator(np.equal)
    __ne__ = _operator(np.not_equal)
    __lt__ = _operator(np.less)
    __le__ = _operator(np.less_equal)
    __gt__ = _operator(np.greater)
    __ge__ = _operator(np.greater_equal)

    def __hash__(self) -> int:
        return hash(self.as_python())

    def __bool__(self) -> bool:
        """A null is false, as None is, and so is a duration of zero."""
        if np.isnat(self.plain):
            return False
        return self.plain.dtype.kind == "M" or bool(self.plain)

    def __float__(self) -> float:
        raise TypeError(NO_NUMBER)

    def __int__(self) -> int:
        raise TypeError(NO_NUMBER)

    def __repr__(self) -> str:
        return "NaT" if np.isnat(self.plain) else str(self.as_python())

    def __format__(self, spec: str) -> str:
        return format(self.as_python(), spec) if spec else repr(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """The class that it stands for, so that `isinstance(t, datetime)` holds unless it is null."""
        return type(self) if np.isnat(self.plain) else type(self.as_python())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.plain, self.timeline)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if np.isnat(self.plain):
            raise AttributeError(f"a null has no {name}: test np.isnat(x) first")
        return getattr(self.as_python(), name)

    def total_seconds(self) -> Any:
        """Return a duration in seconds, which is NaN for a null."""
        return self / dt.timedelta(seconds=1)

    def as_python(self) -> Any:
        """Return a `datetime` in the timeline's zone, a `timedelta`, or None for a null.

        One that Python cannot hold, for its nanoseconds say, stays NumPy's; or with a zone, is ISO text.
        """
        if np.isnat(self.plain):
            return None
        zone = self.timeline.zone if self.plain.dtype.kind == "M" else None
        rounded = self.plain.astype(f"{self.plain.dtype.kind}8[us]")
        value = rounded.item()
        if rounded != self.plain or isinstance(value, int):
            return f"{self.plain}Z" if zone else self.plain
        return value.replace(tzinfo=dt.UTC).astimezone(pa.lib.string_to_tzinfo(zone)) if zone else value


class Day(Time):
    """A date that a program has read. It computes as its local midnight, and is a `date` to Python."""

    def as_python(self) -> Any:
        midnight = super().as_python()
        return midnight.date() if midnight else None


class TimeArray(_OnTimeline, Numbers):
    """An array of times or durations, or of records that have some."""

    def __array_finalize__(self, source: Any) -> None:
        self.timeline = getattr(source, "timeline", None)  # type: ignore[assignment]

    @property
    def plain(self) -> np.ndarray:
        return self.view(np.ndarray)

    def __getitem__(self, index: Any) -> Any:
        item = self.plain[index]
        return time_operand(item, self.timeline, writable=True)

    def __setitem__(self, index: Any, value: Any) -> None:
        dtype = self.dtype[index].base if isinstance(index, str) else self.dtype
        if dtype.kind in "mM":
            value = self.timeline.stored(value, dtype.kind)
        elif time_types(dtype):
            kind = self.timeline.typed(ItemType(dtype))
            value = (
                kind.accepted(value) if isinstance(value, np.ndarray | list) else kind.accepted([value])[0]
            )
        self.plain.view(Numbers)[index] = value

    def view(self, *args: Any, **kwargs: Any) -> Any:
        found = np.ndarray.view(self, *args, **kwargs)
        if not time_types(found.dtype):
            raise TypeError(NO_NUMBER)
        return found

    def argsort(self, *args: Any, **kwargs: Any) -> Any:
        return np.argsort(self, *args, **kwargs)

    def astype(self, dtype: Any, *args: Any, **kwargs: Any) -> Any:
        """Return NumPy's times in a unit that `dtype` names. A day, week, month or year is the local one."""
        dtype = np.dtype(dtype)
        if dtype.kind == "O":
            return np.array(self.as_python(), dtype)
        if dtype.kind != self.dtype.kind or dtype.names or unit_of(dtype) == "generic":
            raise TypeError(NO_NUMBER)
        times = self.timeline.local(self.plain) if unit_of(dtype) in CALENDAR_UNITS else self.plain
        return times.astype(dtype, *args, **kwargs)

    def as_python(self) -> list[Any]:
        return [each.as_python() for each in self]

    def fill(self, value: Any) -> None:
        self[...] = value

    def searchsorted(self, *args: Any, **kwargs: Any) -> Any:
        return np.searchsorted(self, *args, **kwargs)

    def tolist(self) -> Any:
        return [each.tolist() if self.ndim > 1 else each for each in self]

    def sum(self, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs:
            raise TypeError(NO_TOTAL.format("sum along an axis"))
        ticks = self.plain.view(np.int64).reshape(-1).tolist()
        add = tick_operation(np.add, self.dtype.kind * 2)
        assert add is not None
        return self._wrapped(np.array(functools.reduce(add.function, ticks, 0)).view(self.dtype))

    def mean(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError(NO_TOTAL.format("mean"))


class TimedRecord(Record):  # type: ignore[misc]
    """A record that has times. It can hold nothing but its fields, so each timeline has a subclass."""

    _timeline: Timeline

    def __getitem__(self, key: Any) -> Any:
        return time_operand(np.void.__getitem__(self, key), type(self)._timeline, writable=True)

    def __setitem__(self, key: Any, value: Any) -> None:
        kind = type(self)._timeline.typed(ItemType(np.void.__getattribute__(self, "dtype")[key]))
        np.void.__setitem__(self, key, kind.accepted([value])[0])

    def as_python(self) -> tuple[Any, ...]:
        """Return the fields, with each time as Python's."""
        return tuple(each.as_python() if hasattr(each, "as_python") else each for each in self)


@functools.cache
def _record_class(timeline: Timeline) -> type:
    return type("TimedRecord", (TimedRecord,), {"_timeline": timeline, "__module__": __name__})
