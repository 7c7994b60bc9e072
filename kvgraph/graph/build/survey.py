"""Settles each edge attribute's type from all of its values, so that no batch and no budget decides it."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays import cells
from kvgraph.arrays.arrow import is_text, to_arrow, to_numpy
from kvgraph.arrays.items import ItemType
from kvgraph.arrays.strings import as_text, byte_lengths
from kvgraph.errors import InputError
from kvgraph.graph.edge_types import (
    MAX_TEXT_BYTES,
    NULLABLE_BOOLEAN,
    clock_of,
    long_text,
    storage_type,
    to_stored,
)

_TEXT = np.dtype("S")


@dataclass
class Survey:
    """What has been seen of one attribute."""

    name: str
    #: Of typed columns: their dtypes, and their time zones.
    dtypes: set[np.dtype[Any]] = field(default_factory=set)
    clocks: set[str | None] = field(default_factory=set)
    #: Of untyped cells: the types that hold them all, and how they write numbers.
    possible: frozenset[Any] = cells.ANY_TYPE
    notation: cells.Notation | None = None
    #: The bytes of the longest value as text, and the magnitude of the largest integer.
    longest: int = 0
    largest: int = 0
    has_nulls: bool = False

    def see(self, column: Any) -> Any:
        """Take note of a batch's column, and return it as a NumPy or an Arrow array."""
        if isinstance(column, cells.Untyped):
            self.possible &= column.types
            self.notation = column.notation
            column = column.cells
            if is_text(column.type) and cells.INTEGER in self.possible:
                self._measure(cells.parsed(column, cells.INTEGER, self.notation))
        elif isinstance(column, np.ndarray):
            self.dtypes.add(ItemType.parse((column.dtype, column.shape[1:])).dtype)
        elif column.type != pa.null():
            self.dtypes.add(storage_type(column.type, self.name))
            self.clocks.add(clock_of(column.type))
        self._measure(column)
        return column

    def _measure(self, column: Any) -> None:
        if not isinstance(column, np.ndarray):
            self.has_nulls |= bool(column.null_count)
            if is_text(column.type):
                self.longest = max(self.longest, int(byte_lengths(column).max(initial=0)))
                if self.longest > MAX_TEXT_BYTES:
                    raise InputError(long_text(self.name, self.longest))
            if not pa.types.is_integer(column.type):
                return
            column = to_numpy(column, fill=0, copy=False)
        if column.dtype.kind in "iu" and column.size:
            ends = int(column.min()), int(column.max())
            self.largest = max(self.largest, *map(abs, ends))
            self.longest = max(self.longest, *(len(str(end)) for end in ends))

    @classmethod
    def merged(cls, surveys: Iterable[Survey]) -> Survey:
        """Return what several workers have seen together."""
        first, *others = surveys
        for other in others:
            first = cls(
                first.name,
                first.dtypes | other.dtypes,
                first.clocks | other.clocks,
                first.possible & other.possible,
                first.notation or other.notation,
                max(first.longest, other.longest),
                max(first.largest, other.largest),
                first.has_nulls or other.has_nulls,
            )
        return first

    @property
    def clock(self) -> str | None:
        return clock_of(self._untyped_type()) if self.notation else next(iter(self.clocks), None)

    def _untyped_type(self) -> Any:
        """Return the type of the untyped cells. Beside typed ones, such as JSON's numbers, it is text."""
        return cells.TEXT if self.dtypes - {_TEXT} else cells.best_type(self.possible)

    def dtype(self) -> np.dtype[Any]:
        """Return the type to store. As in pandas, integers beside a null or a float become floats."""
        dtypes = self.dtypes
        if self.notation:  # any typed text beside untyped cells has only nulls
            dtypes = dtypes - {_TEXT} | {storage_type(self._untyped_type(), self.name)}
        dtype = self._common_type(dtypes)
        if self.has_nulls and dtype.kind == "b":
            return NULLABLE_BOOLEAN
        if self.has_nulls and dtype.kind in "iu":
            dtype = np.dtype(np.float64)
        if dtype.kind == "f" and self.largest > cells.MAX_EXACT:
            raise InputError(
                f"the edge attribute {self.name!r} has nulls or fractions, so it reads as float64, which "
                f"would lose digits of {self.largest}. Fill in the nulls, or leave their rows out with "
                "where= (--where)."
            )
        return dtype

    def _common_type(self, dtypes: set[np.dtype[Any]]) -> np.dtype[Any]:
        """Return the type that holds the values of all batches, or raise if they have nothing in common."""
        kinds = {dtype.kind for dtype in dtypes}
        if "S" in kinds and kinds <= set("Siu"):
            return np.dtype(f"S{self.longest + 1}")
        can_merge = len(dtypes) <= 1 or kinds <= set("iuf") or kinds == {"M"}
        if len(self.clocks) > 1 or not can_merge:
            found = sorted("text" if dtype == _TEXT else str(dtype) for dtype in dtypes)
            found += sorted(filter(None, self.clocks))
            raise InputError(f"the edge attribute {self.name!r} changes its type: {', '.join(found)}")
        if not dtypes:  # it has only nulls
            return np.dtype(np.float64)
        return next(iter(dtypes)) if len(dtypes) == 1 else np.result_type(*dtypes)

    def stored(self, column: Any, dtype: np.dtype[Any]) -> np.ndarray:
        """Return some of what `see` returned, in the settled type."""
        if isinstance(column, np.ndarray):
            if dtype.kind == "S":
                column = as_text(column)
            elif dtype == NULLABLE_BOOLEAN and column.dtype == np.bool_:
                column = to_arrow(column)
            else:
                return column.astype(dtype.base, copy=False)
        if self.notation and is_text(column.type):
            column = cells.parsed(column, self._untyped_type(), self.notation)
        return to_stored(column, dtype)
