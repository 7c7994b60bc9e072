"""The schema of `v`: all that compiled code has to know about a program and a graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from kvgraph.arrays.combiners import Combiner
from kvgraph.arrays.items import ItemType
from kvgraph.compiler.kernels import item_like
from kvgraph.compiler.rules import refusal
from kvgraph.engine.delivery.kinds import KINDS, BroadcastKind
from kvgraph.engine.requests import IDS
from kvgraph.engine.run import Run
from kvgraph.engine.runners import registers as reg
from kvgraph.graph.build.dictionary import common_dtype
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import NULLABLE_BOOLEAN, refuse_null_booleans
from kvgraph.graph.edges import TARGET, WEIGHT


class ColumnKey(NamedTuple):
    """Names a column that compiled code reads. Only the small-frontier loop names values and alarms."""

    of: Literal["vertex", "offsets", "edge", "values", "alarms"]
    name: str = ""
    #: For offsets and edges: whether they are the in-edges'.
    incoming: bool = False


ID = ColumnKey("vertex", "id")


@dataclass
class ProgramTypes:
    """Its `repr` is part of the key of a program's machine code."""

    value: ItemType
    message: ItemType
    aggregators: dict[str, Combiner]
    #: The columns that the program may read, in the order of their registers, with their dtypes.
    columns: dict[ColumnKey, np.dtype[Any]]
    #: Whether the graph is directed, or None if the program has not been seen to ask.
    directed: bool | None
    #: For a program that changes the graph: how ids are logged, and whether sends by index are too.
    ids: ItemType | None
    holds_sends: bool
    #: The kinds of broadcast that it may make.
    kinds: list[BroadcastKind]
    sleeps: bool
    #: The type of the rows that it emits, if it declares any.
    emits: ItemType | None

    @classmethod
    def of(cls, run: Run) -> ProgramTypes:
        """Return a run's schema. It omits what the program never names, so that graphs share code."""
        names = run.code.names
        named = {key: run.times.resolved(dtype) for key, dtype in _named_columns(run.graph, names).items()}
        return cls(
            value=run.program.value,
            message=run.program.message,
            aggregators={name: aggregate.combiner for name, aggregate in run.aggregates.items()},
            columns=_structure_columns() | named,
            directed=run.graph.directed if "send_both_ways" in names else None,
            ids=run.logs.kinds[IDS] if run.logs else None,
            holds_sends=bool(run.logs and run.logs.holds_sends),
            kinds=[kind for kind in KINDS if _is_named(kind, names)],
            sleeps=run.sleeps,
            emits=run.program.emits.kind if run.program.emits else None,
        )

    def broadcast(self, kind: BroadcastKind) -> int:
        """Return the first register of a kind of broadcast."""
        if kind not in self.kinds:
            raise refusal(
                "a program must name its broadcasts and their weighting in its own code or its helpers'"
            )
        return reg.BROADCASTS + reg.GROUP * kind.number

    def aggregator(self, name: str) -> int:
        """Return an aggregator's first register."""
        if name not in self.aggregators:
            raise refusal(f"there is no aggregator {name!r}, only {list(self.aggregators)}")
        return reg.AGGREGATORS + reg.GROUP * list(self.aggregators).index(name)

    def column(self, key: ColumnKey) -> int:
        """Return a column's first register."""
        if key in self.columns:
            return self.first_column + reg.GROUP * list(self.columns).index(key)
        if key == ID:
            raise refusal(
                "compiled code cannot read a text id. Use v.index, and pass graph.index_of(id) as a parameter"
            )
        raise refusal(
            f"the graph has no numeric {key.of} attribute {key.name!r}. If it has times as text, read them "
            "with time_format= (--time-format), such as '%Y-%m-%d'"
        )

    def column_item(self, key: ColumnKey) -> Any:
        """Return what gives compiled code the type of a column's items."""
        return item_like(self.columns[key])

    @property
    def first_column(self) -> int:
        """The first register of the columns' groups."""
        return reg.AGGREGATORS + reg.GROUP * len(self.aggregators)


def _structure_columns() -> dict[ColumnKey, np.dtype[Any]]:
    """Return the columns that every program has. The small-frontier loop finds them by this order."""
    columns: dict[ColumnKey, np.dtype[Any]] = {}
    for incoming in (False, True):
        columns[ColumnKey("offsets", incoming=incoming)] = np.dtype(np.int64)
        columns[ColumnKey("edge", TARGET, incoming)] = np.dtype(np.int32)
        columns[ColumnKey("edge", WEIGHT, incoming)] = np.dtype(np.float64)
    return columns


def _named_columns(graph: Contents, names: set[str]) -> dict[ColumnKey, np.dtype[Any]]:
    """Return the ids and the numeric attributes, as far as a program that mentions `names` can read them."""
    columns: dict[ColumnKey, np.dtype[Any]] = {}
    if "id" in names and not graph.has_text_ids:
        columns[ID] = common_dtype({graph.ids.kind.dtype}) or np.dtype(np.int64)
    for incoming, method in ((False, "edge_attribute"), (True, "in_edge_attribute")):
        if method in names:
            for name, dtype in _edge_types(graph, names).items():
                columns[ColumnKey("edge", name, incoming)] = dtype
    for name, column in graph.attributes.items():
        if "attribute" in names and name in names:
            empty = column.only().to_numpy()
            if not empty.dtype.hasobject:
                columns[ColumnKey("vertex", name)] = np.dtype((empty.dtype, empty.shape[1:]))
    return columns


def _edge_types(graph: Contents, names: set[str]) -> dict[str, np.dtype[Any]]:
    """Return the edge attributes that compiled code can read. `names` are those that the program mentions."""
    attributes = graph.edges.attributes
    for name in sorted(names & attributes.keys()):
        refuse_null_booleans(name, attributes[name])
    return {name: kind for name, kind in attributes.items() if kind.kind != "S" and kind != NULLABLE_BOOLEAN}


def _is_named(kind: BroadcastKind, names: set[str]) -> bool:
    """Can a program that mentions `names` make this kind of broadcast?"""
    if kind.incoming and not names & {"send_to_in_neighbors", "send_both_ways"}:
        return False
    return kind.weighting is None or kind.weighting in names
