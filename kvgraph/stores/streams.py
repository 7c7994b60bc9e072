"""A partition of a store as a stream of Arrow record batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, to_arrow
from kvgraph.arrays.items import Batch, Column, ItemType
from kvgraph.errors import InputError


def arrow_stream(kind: ItemType, read: Callable[[], Iterator[Batch]]) -> Any:
    """Return a reader of (id, message). For objects it takes a first pass over them to find their type."""
    batches = read()
    try:
        if kind.packed:
            found = {_objects(batch.messages).type for batch in read()}
        else:
            found = {to_arrow(kind.zeros(0)).type}
        schemas = [pa.schema([("id", pa.int64()), ("message", each)]) for each in (pa.null(), *found)]
        schema = pa.unify_schemas(schemas, promote_options="permissive")
    except (pa.ArrowException, OverflowError, TypeError) as error:
        raise InputError(f"these messages do not make an Arrow column ({error}): use read()") from error

    def rows(batch: Batch) -> Any:
        messages = _objects(batch.messages, schema.field(1).type) if kind.packed else to_arrow(batch.messages)
        return pa.record_batch([to_arrow(batch.ids.repeat(np.diff(batch.offsets))), messages], schema=schema)

    return pa.RecordBatchReader.from_batches(schema, map(rows, batches))


def _objects(messages: Column, kind: Any = None) -> Any:
    return pa.array(list(messages), kind, memory_pool=ARROW_MEMORY)
