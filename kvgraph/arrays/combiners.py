"""Combiners: sum, min, max, bitwise or, or a user's function, folded over messages from first to last."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from kvgraph.arrays.items import Batch, Column, ItemType
from kvgraph.arrays.named_combiners import check_named, field_types, is_exact
from kvgraph.arrays.numbers import arithmetic
from kvgraph.arrays.time_operands import time_operand
from kvgraph.compiler.assign import STACK_BYTES, assign, stack_room
from kvgraph.compiler.kernels import NativeFunction, array_at, inlined, item_like
from kvgraph.compiler.rules import generated
from kvgraph.compiler.ticks import NULL
from kvgraph.compiler.usercode import UserCode, specialized
from kvgraph.compiler.vectors import is_simd, merge_vector
from kvgraph.errors import InputError, SumError

_ON_OBJECTS: dict[str, Callable[[Any, Any], Any]] = {
    "sum": operator.add,
    "min": min,
    "max": max,
    "or": operator.or_,
}
#: The comparison by which a new message beats an old one.
_BETTER = {"min": "<", "max": ">"}
_NO_CARRIES = np.zeros((0, 0), np.int64)


class Combiner:
    """A way to merge two messages of one type.

    The named ones work on numbers, and on vectors item by item. On records, sum and "or" go field by
    field, and min and max compare as tuples do. Among floats, NaN wins and -0.0 is less than 0.0. Among times
    and durations, a null is skipped.

    An integer sum is judged on its total, so that no order of folding changes the outcome. On the way it
    wraps around, and counts in its *carries* how often it has: the total fits if they come back to zero.
    """

    def __init__(self, spec: Any, kind: ItemType, compiled: bool = True) -> None:
        self.spec = spec
        self.kind = kind
        self.code = UserCode(spec, kind.timeline) if callable(spec) else None
        if self.code:
            self.code.refuse_unseeded_draws()
        else:
            check_named(spec, kind)
        base = kind.dtype.base
        #: Whether kernels can apply it.
        self.compiled = not kind.varying and (compiled or not self.code)
        #: The carries that one fold needs: one for each number in a message, or none.
        self._sums = _count_sums(spec, kind)
        self.carry_bytes = 8 * self._sums
        #: Whether any order of folding gives the same bits, so that messages may be combined early.
        self.exact = not self.code and is_exact(spec, kind)
        #: What keys its compiled code, and what a checkpoint compares.
        self.fingerprint = f"{self.code.fingerprint if self.code else spec} of {kind}"
        self.digest = f"{self.code.digest if self.code else spec} of {kind}"
        self._kernels: dict[tuple[Any, ...], Any] = {}
        #: A message that changes no other, if one is known.
        self.identity = None if self.code or kind.varying or base.names else _identity(spec, base)

    def __repr__(self) -> str:
        return self.fingerprint

    @functools.cached_property
    def merge_into(self) -> Callable[..., None]:
        """For kernels: `merge_into(array, position, message, carries)`."""
        if not self.code:
            return _named_merge(self.spec, self.kind.dtype)
        return _users_merge(self.code.jitable(), self.kind.dtype)

    @property
    def merge_at(self) -> NativeFunction:
        """For kernels that know no types: `merge_at(job, message)`, by address. It returns 0 if it fails.

        A job is two int64s: the addresses of the item to merge into, and of its carries.
        """
        return NativeFunction(self.kernel(_merge_at))

    def carries(self, count: int) -> np.ndarray:
        """Return zeroed carries for `count` folds. Only an integer sum ever touches them."""
        return np.zeros((count, self._sums) if self._sums else (1, 1), np.int64)

    def check(self, carries: np.ndarray, name: Callable[[int], str]) -> None:
        """Raise if a total does not fit. `name(position)` says what was summed."""
        if self._sums and carries.any():
            position = int(carries.any(axis=1).argmax())
            raise SumError(
                f"the sum of {name(position)} does not fit in {self.kind}: use a wider type, or floats"
            )

    def merge(self, first: Any, second: Any, carries: np.ndarray = _NO_CARRIES) -> Any:
        """`merge_into` for Python: return two messages as one."""
        if self.kind.has_python_items:
            return (self.spec if self.code else _ON_OBJECTS[self.spec])(first, second)
        if self.code:
            return self.kind.readable(self.kind.accepted([self._users(first, second)]))[0]
        pair = np.array([first, second], self.kind.dtype.base)
        with np.errstate(all="ignore"):
            self.merge_into(pair, 0, pair[1], carries)
        return pair[0]

    def _users(self, first: Any, second: Any) -> Any:
        with arithmetic():
            return self.spec(
                *(time_operand(each.copy(), self.kind.timeline, writable=True) for each in (first, second))
            )

    def compiling(self) -> AbstractContextManager[None]:
        """Return the context in which to call a kernel that uses `merge_into`."""
        advice = "A combiner of numbers must be one that Numba can compile."
        return self.code.compiling(advice) if self.code else nullcontext()

    def kernel(self, make: Callable[..., Any], *constants: Any) -> Any:
        """Return the kernel that `make(self, *constants)` writes around this combiner."""
        key = (make, *constants)
        if key not in self._kernels:
            self._kernels[key] = specialized(make, self, *constants)
        return self._kernels[key]

    def fold(self, batch: Batch) -> tuple[Column, np.ndarray]:
        """Return one message for each vertex of a batch, and their carries, which the caller has to check."""
        carries = self.carries(len(batch.ids))
        if not self.compiled:
            bounds = batch.offsets.tolist()
            messages = self.kind.readable(batch.messages)
            groups = (messages[start:stop] for start, stop in itertools.pairwise(bounds))
            return self.kind.column([functools.reduce(self.merge, group) for group in groups]), carries
        folded = batch.messages.take(batch.offsets[:-1], axis=0)
        if len(folded) < len(batch.messages):
            with self.compiling():
                self.kernel(_fold_groups)(batch.offsets, batch.messages, folded, carries)
        return folded, carries


def _count_sums(spec: Any, kind: ItemType) -> int:
    """Return how many numbers a message has, if they are summed and any can overflow; otherwise 0."""
    fields = field_types(kind.dtype.base)
    if spec != "sum" or kind.packed or not any(field.kind in "ium" for field in fields):
        return 0
    return len(fields) * math.prod(kind.dtype.shape)


def _fold_groups(combiner: Combiner) -> Any:
    merge_into = combiner.merge_into

    def fold_groups(
        offsets: np.ndarray, messages: np.ndarray, folded: np.ndarray, carries: np.ndarray
    ) -> None:
        for group in range(len(folded)):
            for position in range(offsets[group] + 1, offsets[group + 1]):
                merge_into(folded, group, messages[position], carries)

    return fold_groups


def _merge_at(combiner: Combiner) -> Any:
    merge_into = combiner.merge_into
    like = item_like(combiner.kind.dtype)
    carries_like = item_like(np.dtype((np.int64, combiner.carries(1).shape[1:])))

    def merge_at(job: int, message: int) -> int:
        item, carries = array_at(job, 2, np.int64)
        try:
            merge_into(
                array_at(item, 1, like),
                np.int64(0),
                array_at(message, 1, like)[0],
                array_at(carries, 1, carries_like),
            )
        except Exception:
            return 0
        return 1

    return merge_at


def _identity(name: str, dtype: np.dtype[Any]) -> Any:
    """Return the number that a named combiner can merge into any other without changing it."""
    if dtype.kind == "f":
        return {"sum": -0.0, "min": math.inf, "max": -math.inf}[name]
    if dtype.kind in "mM":
        return np.array(NULL).view(dtype)[()]  # NaT, also in a type that has no unit yet
    if name in ("sum", "or"):
        return False  # the zero of every type
    if dtype.kind == "b":
        return name == "min"
    return np.iinfo(dtype).max if name == "min" else np.iinfo(dtype).min


@functools.cache
def _users_merge(pair: Callable[[Any, Any], Any], dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return `merge_into` for a user's function. It gets a copy of the message, which it may change."""
    like = item_like(dtype)
    base = dtype.base
    shape = (1, *dtype.shape)

    def merge_number(array: np.ndarray, position: int, message: Any, carries: np.ndarray) -> None:
        assign(array, position, pair(array[position], message))

    def merge_copy(array: np.ndarray, position: int, message: Any, carries: np.ndarray) -> None:
        spare = array_at(stack_room(), 1, like) if is_small else np.empty(shape, base)
        assign(spare, 0, message)
        assign(array, position, pair(array[position], spare[0]))

    is_small = dtype.itemsize <= STACK_BYTES
    return inlined(merge_copy if dtype.names or dtype.shape else merge_number)


def _sum(cell: str, old: str, new: str, dtype: np.dtype[Any], column: str) -> list[str]:
    """Return the lines that add `new` to a cell that holds `old`."""
    add = f"{cell} = {old} + {new}"
    carry = f"carries[position, {column}]"
    if dtype.kind == "f":
        return [add]
    if dtype.kind == "m":  # two of one sign have overflowed unless their sum has it too
        zero = f"({old} - {old})"
        wrapped = (
            f"({old} {sign} {zero} and {new} {sign} {zero} and not {cell} {sign} {zero})" for sign in "<>"
        )
        return [
            f"if np.isnat({old}): {cell} = {new}",
            f"elif not np.isnat({new}): {add}",
            f"if {' or '.join(wrapped)}: {carry} += 1",
        ]
    if dtype.kind == "u":
        return [add, f"if {cell} < {old}: {carry} += 1"]
    # The compiler takes it that signed numbers never overflow, so these never do.
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return [
        f"if {old} > {high} - max({new}, 0): {cell} = ({old} + {low}) + ({new} + {low}); {carry} += 1",
        f"elif {old} < {low} - min({new}, 0): {cell} = ({old} - {low}) + ({new} - {low}); {carry} -= 1",
        f"else: {add}",
    ]


@functools.cache
def _named_merge(name: str, dtype: np.dtype[Any]) -> Callable[..., None]:
    """Return `merge_into` for a named combiner. Its source is written for the messages' type."""
    if dtype.base.names and dtype.shape:
        raise InputError(f"cannot take the {name} of a vector of records: give a function instead")
    if dtype.names:
        lines = _record_lines(name, dtype)
    elif is_simd(name, dtype):
        lines = [f"merge_vector({name!r}, {dtype.shape[0]}, array[position], message)"]
    else:
        lines = _number_lines(name, dtype)
    arguments = "array, position, message, carries"
    return inlined(generated(f"merge_{name}", arguments, lines, merge_vector=merge_vector))


def _record_lines(name: str, dtype: np.dtype[Any]) -> list[str]:
    """Return the lines that merge two records."""
    fields = dtype.names or ()
    if name == "or":
        return [f"array[position][{field!r}] |= message[{field!r}]" for field in fields]
    if name == "sum":
        lines = []
        for number, field in enumerate(fields):
            cell = f"array[position][{field!r}]"
            lines += [f"old{number}, new{number} = {cell}, message[{field!r}]"]
            lines += _sum(cell, f"old{number}", f"new{number}", dtype[field], str(number))
        return lines
    if any(dtype[field].kind in "mM" for field in fields):
        return _ranking_lines(name, dtype)
    new = "".join(f"message[{field!r}], " for field in fields)
    old = "".join(f"array[position][{field!r}], " for field in fields)
    return [f"if ({new}) {_BETTER[name]} ({old}): array[position] = message"]


def _ranking_lines(name: str, dtype: np.dtype[Any]) -> list[str]:
    """Return the lines that keep the better of two records, by the first field in which one is better."""
    lines = []
    for number, field in enumerate(dtype.names or ()):
        old, new = f"old{number}", f"new{number}"
        lines.append(f"{old}, {new} = array[position][{field!r}], message[{field!r}]")
        lines.append(f"if {_beats(name, new, old, dtype[field])}: array[position] = message; return")
        lines.append(f"if {_beats(name, old, new, dtype[field])}: return")
    return lines


def _beats(name: str, first: str, second: str, dtype: np.dtype[Any]) -> str:
    """Return the test of whether one number or time is better than another. Any time beats a null."""
    test = f"{first} {_BETTER[name]} {second}"
    if dtype.kind in "mM":
        return f"({test} or (np.isnat({second}) and not np.isnat({first})))"
    return test


def _number_lines(name: str, dtype: np.dtype[Any]) -> list[str]:
    """Return the lines that merge two numbers, inside a loop for each axis if they are of a vector."""
    axes = range(len(dtype.shape))
    indexes = "".join(f"[i{axis}]" for axis in axes)
    cell = f"array[position]{indexes}"
    body = [f"old, new = {cell}, message{indexes}"]
    if name == "sum":
        strides = (f"i{axis} * {math.prod(dtype.shape[axis + 1 :])}" for axis in axes)
        body += _sum(cell, "old", "new", dtype.base, " + ".join(strides) or "0")
    elif name == "or":
        body.append(f"{cell} = old | new")
    elif dtype.base.kind == "f":
        # Of two zeros, the sign of a sum prefers 0.0, and that of a negated sum of negations -0.0.
        zero = "old + new" if name == "max" else "-(-old - new)"
        body.append(f"best = new if (new {_BETTER[name]} old) | (new != new) else old")
        body.append(f"{cell} = {zero} if (old == 0) & (new == 0) else best")
    else:
        body.append(f"{cell} = new if {_beats(name, 'new', 'old', dtype.base)} else old")
    loops = [f"{'    ' * axis}for i{axis} in range({dtype.shape[axis]}):" for axis in axes]
    return loops + ["    " * len(loops) + line for line in body]
