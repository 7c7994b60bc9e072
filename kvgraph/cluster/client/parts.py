"""Writes a result in parts, each worker its own rows."""

from __future__ import annotations

import itertools
from pathlib import Path

import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.graph.build.dictionary import unified
from kvgraph.graph.columns import VertexColumn
from kvgraph.graph.result import Result
from kvgraph.io.export import check_output
from kvgraph.runtime.communicator import COMMUNICATOR
from kvgraph.runtime.dispatch import clustered
from kvgraph.storage.atomic import storage_error

_DONE = "_SUCCESS"


@clustered
def write_parts(result: Result, folder: str, extension: str) -> list[str]:
    """Write a file for each range of partitions, and return all workers' paths, which sort as ids do."""
    comm, target = COMMUNICATOR.get(), Path(folder)
    try:
        target.mkdir(parents=True, exist_ok=True)
        occupied = any(target.iterdir())
    except OSError as error:
        raise storage_error(error, target, "The parts were not written.") from error
    if occupied:
        raise InputError(f"cannot write parts to {folder}: it is not empty, and old parts would mix with new")
    check_output(target / f"part{extension}")
    mine = sorted(result.columns["id"].blocks)
    # The Arrow type of objects is found from their values, and every part must have the same.
    schema = unified(
        comm.all_gather(pa.schema([(n, column.arrow_type) for n, column in result.columns.items()]))
    )
    grouped = itertools.groupby(enumerate(mine), lambda item: item[1] - item[0])
    ranges = [[partition for _, partition in assigned] for _, assigned in grouped]
    if not len(result) and comm.rank == 0:
        ranges = [[]]
    written = []
    for assigned in ranges:
        columns = {}
        for name, column in result.columns.items():
            columns[name] = VertexColumn(column.kind, {p: column.blocks[p] for p in assigned})
            columns[name].arrow_type = schema.field(name).type
        written.append(str(target / f"part-{assigned[0] if assigned else 0:08}{extension}"))
        Result.from_columns(columns, result.metadata()).write(written[-1])
    paths = sorted(itertools.chain(*comm.all_gather(written)))
    (target / _DONE).touch()
    return paths
