"""Delta Lake tables whose Parquet files do not give their rows as they stand."""

from __future__ import annotations

from typing import Any

import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.io.tables import InputTable, stream_table

#: The first release of deltalake that is known to read such tables rightly.
_LEAST_VERSION = (1, 7)
#: With several partitions, the rows would come in another order in each run.
_IN_ORDER = {"datafusion.execution.target_partitions": "1"}


def scan_delta(deltalake: Any, delta: Any, name: str) -> InputTable | None:
    """Return a table with deletion vectors or column mapping, read by deltalake's engine, or else None."""
    features = delta.protocol().reader_features or []
    mapping = delta.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mapping == "none" and "columnMapping" not in features and "deletionVectors" not in features:
        return None
    version = tuple(map(int, deltalake.__version__.split(".")[:2]))
    if version < _LEAST_VERSION:
        raise InputError(
            f"{name} has deletion vectors or column mapping, which need a newer deltalake: "
            "pip install -U deltalake"
        )
    rows = deltalake.QueryBuilder(_IN_ORDER).register("edges", delta).execute("select * from edges")
    reader = pa.RecordBatchReader.from_stream(rows)
    return stream_table(name, reader.schema, reader)
