"""Columns made of other columns, between an algorithm's stages and for its result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from kvgraph.arrays.items import ItemType
from kvgraph.engine.job import Job
from kvgraph.engine.part import Part
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.gather import gather
from kvgraph.runtime.context import ExecutionContext

INDEX = ItemType(np.dtype(np.int32))
#: In a column of indexes, no vertex.
NOBODY = -1


def mapped(
    ctx: ExecutionContext, kind: Any, function: Callable[..., Any], *columns: VertexColumn
) -> VertexColumn:
    """A column of `function(items, ...)`, which gets the same partition of each column."""
    made = VertexColumn(kind, {})

    def make(partition: int) -> None:
        items = function(*(column.get(partition) for column in columns))
        made.put(ctx.allocator, partition, np.array(items, kind.dtype) if made.is_plain else items)

    ctx.threads.each(sorted(columns[0].blocks), make)
    return made


def ids_for(job: Job, values: VertexColumn, indexes_in: Callable[[Any], np.ndarray]) -> VertexColumn:
    """The ids of the vertices that some part of each value names by index; null for NOBODY."""
    graph = job.graph.contents
    return gather(
        job.ctx, graph.partitioning, graph.ids, mapped(job.ctx, INDEX, indexes_in, values), arrow=True
    )


def own_indexes(part: Part) -> np.ndarray:
    return np.arange(part.start, part.start + part.size)
