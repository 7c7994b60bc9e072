"""The earliest arrival at every vertex, along edges whose times do not decrease.

A vertex that is reached at some time sends, along each of its edges from that time on, the edge's own time.
If it is later reached sooner, it sends only along the edges that it had missed. So no edge carries more than
one message, however often arrivals are corrected.

Times of every type are searched as *keys*: int64s in the same order.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

import kvgraph as kg
from kvgraph.algorithms.inputs import id_list

#: A vertex with more edges than this is a hub, for which going through them again and again is costly.
_HUB_DEGREE = 64
#: How often a hub goes through its edges as soon as its arrival is corrected. After that it first waits until
#: no message is left, so that many corrections cost one look.
_PROMPT_LOOKS = 8
#: The sign bit of an int64.
_SIGN = np.int64(-(1 << 63))


@kg.algorithm
def reachable(
    graph: kg.Graph,
    sources: Any,
    *,
    time: str = "time",
    after: Any = None,
    skip_unknown: bool = False,
    **options: Unpack[kg.RunOptions],
) -> kg.Result:
    """Find the earliest time at which a path from `sources`, an id or several, arrives; else a null.

    The path follows out-edges whose times do not decrease, and arrives at the time of its last edge. `time`
    names an edge attribute of timestamps, dates or numbers, and the result has its type. An edge with a null
    time is never taken. Nor is one before `after`, which is written as in `where=`.

    A source's own arrival is `after`, or without that the earliest time of any edge in the graph.
    `skip_unknown` leaves out the ids that the graph lacks, with a warning.

    >>> graph = kg.Graph.from_edges([1, 2, 2, 3], [2, 3, 4, 5], attributes={"day": [5, 5, 4, 9]})
    >>> reachable(graph, 1, time="day", after=2).to_dict()
    {1: 2, 2: 5, 3: 5, 4: None, 5: 9}
    """
    with kg.Job(graph, "reachable", version=1, **options) as job:
        kind = _time_type(graph, time)
        starts = np.unique(job.indexes_of(id_list(sources, "sources"), skip_unknown))
        if after is None:
            start = _earliest_key(job, time, kind)
        else:
            start = _key_of(kg.lower_bound(graph, time, after, "after"), kind)
        timed = job.with_edges(partial(_edges_from, start, time), graph, attributes={"key": np.int64})
        found = job.run(timed, _spread, {"start": start}, awake=starts, last=True)
        return job.result(job.map(kind, partial(_arrivals, kind), found))


#: The earliest arrival so far, what it was at the vertex's last look through its edges, and its looks.
_PROGRESS = [("arrival", "int64"), ("looked_from", "int64"), ("looks", "int32")]


@kg.program(value=_PROGRESS, message="int64", combiner="min")
def _spread(v: kg.Vertex, messages: np.ndarray, start: int) -> None:
    is_first = v.value.looks == 0
    if v.superstep == 0:
        v.value.arrival = start
    elif len(messages) > 0 and (is_first or messages[0] < v.value.arrival):
        v.value.arrival = messages[0]
    if is_first or v.value.arrival < v.value.looked_from:
        if len(messages) > 0 and v.value.looks >= _PROMPT_LOOKS and v.out_degree > _HUB_DEGREE:
            v.sleep_until(v.priority + 1)
            return
        targets = v.neighbors
        keys = v.edge_attribute("key")
        for edge in range(len(keys)):
            if keys[edge] >= v.value.arrival and (is_first or keys[edge] < v.value.looked_from):
                v.send(targets[edge], keys[edge])
        v.value.looked_from = v.value.arrival
        v.value.looks += 1
    v.vote_to_halt()


def _time_type(graph: kg.Graph, time: str) -> Any:
    """Return the Arrow type of the edges' times. Refuse an attribute that holds none."""
    if time not in graph.edge_attributes:
        raise kg.InputError(
            f"time= (--time) names {time!r}, and the graph's edge attributes are {graph.edge_attributes}. "
            "To keep a column when the graph is read, name it with edge_attributes= (--edge-attribute)."
        )
    kind = graph.edges().schema.field(time).type
    types = pa.types
    if types.is_string(kind):
        raise kg.InputError(
            f"the edge attribute {time!r} is text. To read it as times, give its spelling with time_format= "
            "(--time-format), such as '%d/%m/%Y %H:%M'."
        )
    if not (
        types.is_timestamp(kind) or types.is_date(kind) or types.is_integer(kind) or types.is_floating(kind)
    ):
        raise kg.InputError(f"time= (--time) needs timestamps, dates or numbers, and {time!r} is {kind}")
    return kind


def _earliest_key(job: kg.Job, time: str, kind: Any) -> int:
    """Return the key of the earliest time on any edge, or that of 0 if no edge has a time."""

    def earliest(edges: kg.EdgePartition) -> list[int]:
        blocks = (times[~np.isnan(times)] for times in edges.column(time))
        return [int(_keys(times).min()) for times in blocks if len(times)]

    found = [key for keys in job.collect(earliest, job.graph) for key in keys]
    return min(found, default=_key_of(0, kind))


def _edges_from(start: int, time: str, edges: kg.EdgePartition) -> Iterator[Any]:
    """Yield the edges whose keys are `start` or later, with those keys."""
    for sources, columns in edges.batches(["target", time]):
        keys = _keys(columns[time])
        usable = ~np.isnan(columns[time]) & (keys >= start)
        if usable.all():
            yield sources, {"target": columns["target"], "key": keys}
        else:
            yield sources[usable], {"target": columns["target"][usable], "key": keys[usable]}


def _keys(times: np.ndarray) -> np.ndarray:
    if times.dtype.kind == "f":
        return _ordered_bits((times.astype(np.float64) + 0.0).view(np.int64))  # adding turns -0.0 into 0.0
    if times.dtype == np.uint64:
        return times.view(np.int64) ^ _SIGN
    return times.astype(np.int64)


def _key_of(number: int | float, kind: Any) -> int:
    """Return the key of one number, or of a time that is given as its units since 1970."""
    return int(_keys(np.array([number], _number_type(kind)))[0])


def _number_type(kind: Any) -> np.dtype[Any]:
    """Return the type of the numbers in which Arrow holds a type."""
    if pa.types.is_floating(kind):
        return np.dtype(f"f{kind.byte_width}")
    return np.dtype(f"{'u' if pa.types.is_unsigned_integer(kind) else 'i'}{kind.byte_width}")


def _ordered_bits(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into keys, or keys back. Negative floats ascend as their bits descend."""
    return np.where(bits < 0, bits ^ ~_SIGN, bits)


def _arrivals(kind: Any, progress: np.ndarray) -> Any:
    """Return some vertices' arrivals as an Arrow array of the times' type."""
    numbers = progress["arrival"]
    if pa.types.is_floating(kind):
        numbers = _ordered_bits(numbers).view(np.float64)
    elif kind == pa.uint64():
        numbers = numbers ^ _SIGN
    is_reached = np.packbits(progress["looks"] > 0, bitorder="little")
    buffers = [pa.py_buffer(is_reached), pa.py_buffer(numbers.astype(_number_type(kind)))]
    return pa.Array.from_buffers(kind, len(numbers), buffers)
