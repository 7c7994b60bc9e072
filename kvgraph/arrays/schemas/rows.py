"""A column of messages that follow a schema."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from kvgraph.arrays.ragged import Bytes
from kvgraph.arrays.schemas.fields import Tails
from kvgraph.arrays.schemas.nested import StructCodec
from kvgraph.arrays.streaming import bounded_batches, offers_table
from kvgraph.errors import InputError


class SchemaRows(Bytes):
    """Rows, each unpacked as a dict when it is asked for. `rows_class` makes a subclass for each schema."""

    __slots__ = ()
    schema: ClassVar[Any]
    codec: ClassVar[StructCodec]

    @classmethod
    def of(cls, items: Any) -> Self:
        """Return a list of dicts, a table, or an Arrow column of structs. Refuse values that would change."""
        if type(items) is list or isinstance(items, Bytes) or not offers_table(items):
            return super().of(items)
        _, batches = bounded_batches(items)
        parts = [cls._of_structs(batch.to_struct_array()) for batch in batches]
        return cls.concatenate(parts or [cls.of_bytes([])])

    @classmethod
    def _of_structs(cls, array: Any) -> Self:
        try:
            rows = cls.codec.dump_array(array, np.arange(len(array)))
        except ValueError as error:
            raise InputError(f"these messages do not fit the schema: {error}") from None
        return cls(rows.offsets, rows.data)

    @classmethod
    def _encoded(cls, items: list[Any]) -> list[bytes]:
        rows: list[bytes] = []
        try:
            for item in items:
                rows.append(cls.codec.dump(item))
        except ValueError as error:
            raise InputError(f"message {len(rows)} does not fit the schema: {error}") from None
        return rows

    @classmethod
    def items_in(cls, data: bytes, bounds: Sequence[int]) -> list[Any]:
        load = cls.codec.load
        return [load(data, start) for start in bounds[:-1]]

    def to_structs(self) -> Any:
        """Return the rows as an Arrow array of structs."""
        return self.codec.load_array(Tails(self.data, self.offsets[:-1], np.diff(self.offsets)), None)

    def __arrow_c_array__(self, requested_schema: Any = None) -> Any:
        return self.to_structs().__arrow_c_array__(requested_schema)

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.schema, self.offsets - self.offsets[0], self.used)


#: The subclasses so far, by their schema as Arrow serializes it.
_CLASSES: dict[bytes, type[SchemaRows]] = {}


def rows_class(schema: Any) -> type[SchemaRows]:
    """Return the class of a schema's rows. Schemas that differ only in metadata have the same one."""
    try:
        codec = StructCodec(schema)
    except ValueError as error:
        raise InputError(f"this schema cannot be a message type: {error}") from None
    plain = pa.schema(list(codec.type))
    members = {"__slots__": (), "schema": plain, "codec": codec, "NAME": str(codec.type)}
    return _CLASSES.setdefault(plain.serialize().to_pybytes(), type("SchemaRows", (SchemaRows,), members))


def _unpickled(schema: Any, offsets: np.ndarray, data: np.ndarray) -> SchemaRows:
    return rows_class(schema)(offsets, data)
