"""`e` in `aggregate_messages`, and the loop that a function of one edge is compiled into.

`e` is one NumPy record, with a field for each column that the function names. The loop copies three rows
into it: the source's, the target's and the edge's own. Its methods append to the send buffers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.compiler.assign import assign
from kvgraph.compiler.kernels import array_at, borrowed, item_like, raw_rows
from kvgraph.compiler.members import RecordClass
from kvgraph.compiler.usercode import UserCode, kernel_arguments, specialized
from kvgraph.engine.runners.part import Part
from kvgraph.engine.times import TimeColumns, placed_parameters
from kvgraph.errors import KvgraphError, ProgramError
from kvgraph.graph.columns import VertexColumn, no_items, packed, record_type
from kvgraph.graph.contents import Contents
from kvgraph.graph.edge_types import refuse_null_booleans
from kvgraph.graph.edges import TARGET, EdgePartition
from kvgraph.operators.triplets import SOURCE, WEIGHT, EndColumns, end_columns
from kvgraph.runtime.buffers import append

#: The vertex attribute with the sources' rows, and the edge attribute with the targets'.
NEAR, FAR = "_near", "_far"
#: The fields of `e` that say whether its ends meet the `active` condition.
SOURCE_ACTIVE, TARGET_ACTIVE = "_source_active", "_target_active"
#: For each name under which a user reads an end's index: the field that always has it.
_INDEXES = {f"{SOURCE}_index": "_source", f"{TARGET}_index": "_target"}
#: NumPy's kinds for what compiled code can read: numbers, times and records.
_NUMERIC = "biufcmMV"
_NO_ROWS = np.empty(0, np.uint8)
_EDGE = RecordClass("Edge")
_as_edge = _EDGE.of


class Edge(Protocol):
    """`e` in the function that `aggregate_messages` compiles. It exists in compiled code only."""

    #: The ids of its ends, unless they are text.
    source: int
    target: int
    source_index: int
    target_index: int
    #: 1.0 in a graph without weights.
    weight: float

    def __getattr__(self, name: str) -> Any:
        """Return an attribute of the edge, or one of an end, as in `e.source_value` or `e.target_age`."""

    def __getitem__(self, name: str) -> Any:
        """Return a column by a name that is written in place."""

    def send_to_source(self, message: Any) -> None:
        """Send a message to the edge's source."""

    def send_to_target(self, message: Any) -> None:
        """Send a message to the edge's target."""


class EdgeFunction:
    """A user's function, with what it reads. An edge is visited if `needed` of its `flags` are set."""

    def __init__(
        self,
        function: Callable[..., None],
        arguments: Sequence[Any],
        graph: Contents,
        message: ItemType,
        flags: dict[str, VertexColumn],
        needed: int,
        times: TimeColumns,
    ) -> None:
        self._code = UserCode(getattr(function, "py_func", function), times.timeline)
        self._times = times
        self._graph = graph
        self._flags = flags
        self._needed = needed
        names = self._code.names
        ends = end_columns(graph)
        #: The columns that it reads of the source, of the target and of the edge.
        self.near = _columns_read(ends, SOURCE, names)
        self.far = _columns_read(ends, TARGET, names)
        if SOURCE_ACTIVE in flags:
            self.near[SOURCE_ACTIVE] = flags[SOURCE_ACTIVE]
        if TARGET_ACTIVE in flags:
            self.far[TARGET_ACTIVE] = flags[TARGET_ACTIVE]
        own = {
            name: times.resolved(dtype)
            for name, dtype in graph.edges.attributes.items()
            if name in names and dtype.base.kind in _NUMERIC
        }
        for name, dtype in own.items():
            refuse_null_booleans(name, dtype)
        self.attributes = list(own)

        self.near_type = record_type(self.near)
        self.far_type = record_type(self.far)
        rows = [self.near_type, self.far_type, np.dtype(list(own.items()))]
        indexes = {name: _INDEXES[name] for name, (_, column) in ends.items() if column is None}
        self._unweighted = WEIGHT not in graph.edges.attributes
        self._record, self._places = _record_type(message, rows, indexes, self._unweighted)
        self._advice = _advice(graph)
        params = dict(zip(self._code.function.__code__.co_varnames[1:], arguments, strict=False))
        self._arguments = kernel_arguments(
            placed_parameters(self._code.function, params, times.timeline), self._advice
        )
        #: What a checkpoint compares, beside the function.
        self.identity = [f"{self._record} {needed}", *arguments]
        if times.timeline:
            self.identity = [f"{self._record} {needed} {times.timeline}", *self._arguments]

    def requires(self, flag: str) -> bool:
        """Is no edge visited that lacks this flag?"""
        return flag in self._flags and self._needed == len(self._flags)

    def blocks_to_scan(self, edges: EdgePartition, near: Any) -> Sequence[int]:
        """Return all blocks, or those with an edge of an active source."""
        if not self.requires(SOURCE_ACTIVE):
            return range(edges.blocks)
        offsets = edges.offsets
        active = np.flatnonzero(near[SOURCE_ACTIVE] & (offsets[1:] > offsets[:-1]))
        first_blocks = offsets[active] >> edges.edge_bits
        last_blocks = (offsets[active + 1] - 1) >> edges.edge_bits
        # A block is needed if more active vertices have begun by it than have ended before it.
        opened = np.bincount(first_blocks, minlength=edges.blocks + 1)
        closed = np.bincount(last_blocks + 1, minlength=edges.blocks + 1)
        return list(np.flatnonzero(np.cumsum(opened - closed)).tolist())

    def scan(self, part: Part) -> None:
        """Visit a partition's edges."""
        edges = part.edges
        near = part.attribute(NEAR) if self.near else None
        scan_block = specialized(_write_kernel, self._code)
        record = np.zeros(1, self._record)
        record["_bits"] = part.bits
        if self._unweighted:
            record[WEIGHT] = 1.0
        for number in self.blocks_to_scan(edges, near):
            far = edges.block(FAR, number) if self.far else None
            if far is not None and not len(far):  # none of the block's targets is active
                continue
            columns = {
                name: self._times.edge_items(name, edges.block(name, number)) for name in self.attributes
            }
            own = packed(columns) if columns else None
            rows = tuple(_NO_ROWS if each is None else raw_rows(each) for each in (near, far, own))
            block = part.start, edges.offsets, number << edges.edge_bits, edges.block(TARGET, number)
            record["_source"] = -1
            try:
                with self._code.compiling(self._advice), part.outbox() as outbox:
                    record["_buffers"] = outbox.address
                    scan_block(record, self._places, *block, rows, self._needed, self._arguments)
            except KvgraphError:
                raise
            except Exception as error:
                raise self._failure(error, int(record["_source"][0])) from error

    def _failure(self, error: Exception, source: int) -> KvgraphError:
        """Return the error to report. Before the first edge, a KeyError is Numba's for a missing field."""
        if source < 0:
            reason = f"there is no field {error}" if isinstance(error, KeyError) else error
            return self._code.compile_error(reason, self._advice)
        return ProgramError(
            f"{self._code.function.__name__} failed at an edge of vertex {self._graph.id_at(source)!r}: "
            f"{type(error).__name__}: {error}\n{self._code.definition}"
        )


def _columns_read(ends: EndColumns, end: str, names: set[str]) -> dict[str, VertexColumn]:
    """Return one end's columns of numbers or times that are among the names which a function mentions."""
    return {
        name: column
        for name, (of, column) in ends.items()
        if of == end and name in names and column and no_items(column).dtype.kind in _NUMERIC
    }


def _advice(graph: Contents) -> str:
    """Return what to tell a user whose function does not compile."""
    ends = end_columns(graph)
    indexes = [name for name, (_, column) in ends.items() if column is None]
    kinds = {name: no_items(column).dtype.kind for name, (_, column) in ends.items() if column}
    kinds |= {name: dtype.base.kind for name, dtype in graph.edges.attributes.items()}
    numeric = [name for name, kind in kinds.items() if kind in _NUMERIC]
    usable = ", ".join(dict.fromkeys([*indexes, *numeric, WEIGHT]))
    return (
        "Compiled code uses numbers, times, tuples, math and NumPy, and cannot read text. An edge here has "
        f"{usable}, send_to_source and send_to_target."
    )


def _record_type(
    message: ItemType, rows: list[np.dtype[Any]], indexes: dict[str, str], unweighted: bool
) -> tuple[np.dtype[Any], tuple[int, ...]]:
    """Return the dtype of `e`, and the offsets in it of the three rows and the two indexes.

    A column that the function was not seen to name has no field, so reading it anyway does not compile.
    """
    fixed: dict[str, Any] = dict.fromkeys(["_buffers", "_bits", "_source", "_target", *indexes], np.int64)
    if unweighted:
        fixed[WEIGHT] = np.float64
    fixed |= {SOURCE_ACTIVE: bool, TARGET_ACTIVE: bool, "_message": message.dtype}
    supplied = {name for row in rows for name in row.names or ()}
    fields: dict[str, tuple[Any, int]] = {}
    singles = [np.dtype([(name, dtype)]) for name, dtype in fixed.items() if name not in supplied]
    places = []
    size = 0
    for row in [*singles, *rows]:
        fields |= {name: (found[0], size + found[1]) for name, found in (row.fields or {}).items()}
        places.append(size)
        size += -(-row.itemsize // 8) * 8  # each row starts at a multiple of 8
    formats, offsets = zip(*fields.values(), strict=True)
    layout: Any = {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size + 8}
    shown = [fields[name][1] if name in indexes else fields[hidden][1] for name, hidden in _INDEXES.items()]
    return np.dtype(layout), (*places[-len(rows) :], *shown)


def _write_kernel(code: UserCode) -> Any:
    function = code.jitable()

    def scan_block(
        record: Any,
        places: Any,
        start: int,
        offsets: np.ndarray,
        first: int,
        targets: np.ndarray,
        rows: Any,
        needed: int,
        params: Any,
    ) -> None:
        e = _as_edge(record[0])
        at = np.int64(record.ctypes.data)
        arguments = borrowed(params)
        near, far, own = borrowed(rows)
        source = np.searchsorted(offsets, first, "right") - 1
        for edge in range(len(targets)):
            while offsets[np.uint64(source + 1)] <= first + edge:
                source += 1
            if len(near):
                array_at(at + places[0], 1, near[0])[0] = near[np.uint64(source)]
            if len(far):
                array_at(at + places[1], 1, far[0])[0] = far[edge]
            if e._source_active + e._target_active >= needed:
                if len(own):
                    array_at(at + places[2], 1, own[0])[0] = own[edge]
                e._source = array_at(at + places[3], 1, np.int64)[0] = start + source
                e._target = array_at(at + places[4], 1, np.int64)[0] = targets[edge]
                function(e, *arguments)

    return scan_block


def _sender(record: np.dtype[Any], end: str) -> Any:
    like = item_like(record["_message"])

    def send(e: Any, message: Any) -> None:
        partition = e[end] >> e._bits
        local = e[end] & ((1 << e._bits) - 1)
        assign(append(e._buffers, partition, local, np.uint16, like), 0, message)

    return send


@_EDGE.method
def send_to_source(record: np.dtype[Any], message: Any) -> Any:
    return _sender(record, "_source")


@_EDGE.method
def send_to_target(record: np.dtype[Any], message: Any) -> Any:
    return _sender(record, "_target")
