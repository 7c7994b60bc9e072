"""Programs: a user's function, with the types of its values and messages."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, overload

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.time_dtypes import time_types, with_time_words
from kvgraph.arrays.timeline import Timeline
from kvgraph.engine.aggregators import Aggregator
from kvgraph.engine.emitting import RowType
from kvgraph.errors import InputError

Function = Callable[..., Any]


@dataclass(frozen=True)
class Program:
    """What `@kg.program` makes. Calling it calls the plain function."""

    function: Function
    value: ItemType
    message: ItemType
    combiner: Any = None
    aggregators: dict[str, Aggregator] = field(default_factory=dict)
    master: Function | None = None
    compile: bool = True
    per_partition: bool = False
    missing_ids: str = "create"
    emits: RowType | None = None
    #: Whether its master does all the work, as in `Job.iterate`. No vertex then changes its own value.
    master_only: bool = False

    def __post_init__(self) -> None:
        kinds = [parameter.kind for parameter in inspect.signature(self.function).parameters.values()]
        if len(kinds) < self._fixed or max(kinds) > inspect.Parameter.POSITIONAL_OR_KEYWORD:
            first = "part" if self.per_partition else "v, messages"
            raise InputError(f"{self.name} must take ({first}), and then any parameters as plain arguments")
        if self.missing_ids not in ("create", "error"):
            raise InputError(f'missing_ids is "create" or "error", not {self.missing_ids!r}')
        if self.combiner is not None:
            Combiner(self.combiner, self.message)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "the program")

    @property
    def compiled(self) -> bool:
        """Whether it runs compiled."""
        return self.compile and not self.obstacle

    @property
    def obstacle(self) -> str | None:
        """The type that needs the interpreter, in words: an object anywhere, or a list that is no message."""
        kinds = {"its value": self.value}
        if self.message.packed:
            kinds["its message"] = self.message
        for name, aggregator in self.aggregators.items():
            kinds[f"the aggregator {name!r}"] = aggregator.kind
        for role, kind in kinds.items():
            if kind.varying:
                return f"{role} has the type {kind}"
        return None

    @property
    def declared_types(self) -> list[np.dtype[Any]]:
        """The types of its values, messages, aggregators and rows."""
        kinds = [self.value, self.message, *(aggregator.kind for aggregator in self.aggregators.values())]
        if self.emits:
            kinds.append(self.emits.kind)
        return [kind.dtype for kind in kinds]

    @property
    def declares_times(self) -> bool:
        return any(map(time_types, self.declared_types))

    @property
    def is_kernel(self) -> bool:
        """Is its function compiled? That of a program by partition is Python code."""
        return self.compiled and not self.per_partition

    def on(self, timeline: Timeline) -> Program:
        """Return the program with the times in all those types on a timeline."""
        aggregators = {
            name: replace(aggregator, value=timeline.typed(aggregator.kind))
            for name, aggregator in self.aggregators.items()
        }
        emits = replace(self.emits, kind=timeline.typed(self.emits.kind)) if self.emits else None
        value = timeline.typed(self.value)
        message = timeline.typed(self.message)
        return replace(self, value=value, message=message, aggregators=aggregators, emits=emits)

    def bind(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Return all parameters in the function's order. An integer becomes a float where one is meant."""
        declared = dict(list(inspect.signature(self.function).parameters.items())[self._fixed :])
        if unknown := [name for name in given if name not in declared]:
            raise InputError(
                f"{self.name} has no parameter {unknown[0]!r}; it has {list(declared) or 'none'}"
            )
        bound = {}
        for name, parameter in declared.items():
            value = given.get(name, parameter.default)
            if value is parameter.empty:
                raise InputError(f"{self.name} needs the parameter {name!r}: give it in params= (--param)")
            value = value.item() if isinstance(value, np.int64 | np.float64 | np.bool_) else value
            wants_float = parameter.annotation in (float, "float") or isinstance(parameter.default, float)
            bound[name] = float(value) if wants_float and type(value) is int else value
        return bound

    @property
    def _fixed(self) -> int:
        """How many arguments come before the parameters."""
        return 1 if self.per_partition else 2


@overload
def program(function: Function) -> Program: ...
@overload
def program(
    *,
    value: Any = ...,
    message: Any = ...,
    combiner: str | Function | None = ...,
    aggregators: Mapping[str, Aggregator | str | Function] | None = ...,
    master: Function | None = ...,
    compile: bool = ...,
    per_partition: bool = ...,
    missing_ids: str = ...,
    emits: Any = ...,
) -> Callable[[Function], Program]: ...
def program(
    function: Function | None = None,
    *,
    value: Any = "float64",
    message: Any = "float64",
    combiner: Any = None,
    aggregators: Mapping[str, Any] | None = None,
    master: Function | None = None,
    compile: bool = True,
    per_partition: bool = False,
    missing_ids: str = "create",
    emits: Any = None,
) -> Any:
    """Declare `function(v, messages, ...)` a vertex program, for `kg.run`.

    `value` and `message` are NumPy dtypes, "time", "duration", "int64[]" and the like for lists, or `object`.
    `combiner` is "sum", "min", "max", "or" or a function of two messages. `aggregators` maps names to an
    `Aggregator`, or to just a merge of float64 values. `master(m)` runs after each superstep.

    With `compile=False` the function stays plain Python, for a debugger. With `per_partition=True` it is
    `function(part, ...)`, and works on a whole partition's arrays at a time. A message to an id that no
    vertex has creates that vertex, unless `missing_ids` is "error". `emits` lists the names and types of the
    fields of `v.emit`.
    """
    declared = {
        name: each if isinstance(each, Aggregator) else Aggregator(each)
        for name, each in (aggregators or {}).items()
    }
    kinds = ItemType.parse(with_time_words(value)), ItemType.parse(with_time_words(message))
    rows = None if emits is None else RowType.parse(emits)

    def declare(function: Function) -> Program:
        return Program(
            function, *kinds, combiner, declared, master, compile, per_partition, missing_ids, rows
        )

    return declare if function is None else declare(function)
