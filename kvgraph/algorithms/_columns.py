"""Columns made of other columns, between an algorithm's stages and for its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kvgraph.engine.part import Part
from kvgraph.engine.session import Session
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.lookup import look_up
from kvgraph.stores.job import Job
from kvgraph.stores.messages import ItemType

INDEX = ItemType(np.dtype(np.int32))
#: In a column of indexes, no vertex.
NOBODY = -1


def mapped(job: Job, kind: Any, function: Callable[..., Any], *columns: VertexColumn) -> VertexColumn:
    """A column of `function(items, ...)`, which gets the same partition of each column."""
    made = VertexColumn(kind, {})

    def make(partition: int) -> None:
        items = function(*(column.get(partition) for column in columns))
        made.put(job.shelf, partition, np.array(items, kind.dtype) if made.is_plain else items)

    job.lanes.each(sorted(columns[0].blocks), make)
    return made


def ids_for(session: Session, values: VertexColumn, indexes_in: Callable[[Any], np.ndarray]) -> VertexColumn:
    """The ids of the vertices that some part of each value names by index; null for NOBODY."""
    graph = session.graph.contents
    return look_up(session.job, graph.layout, graph.ids, mapped(session.job, INDEX, indexes_in, values))


def own_indexes(part: Part) -> np.ndarray:
    return np.arange(part.start, part.start + part.size)
