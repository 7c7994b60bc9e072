"""DurableRun: one sorted run in a durable backend, found block by block through the backend's cursor.

No index is kept here. Each block names its position and the last id before it, so a block that is missing,
or a seek that lands in the wrong place, is noticed.
"""

from __future__ import annotations

import bisect
import struct
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from typing import Any

import numpy as np
from xxhash import xxh3_64_intdigest

from kvgraph.arrays.items import Batch, ItemType
from kvgraph.errors import CorruptionError
from kvgraph.storage.folder import Connection
from kvgraph.stores.codec import AFTER, HEADER, LAST, POSITION, decode, encode, parts_of
from kvgraph.stores.runs import EVERY_ID, Ids

_KEY = struct.Struct(">QI")
_SIGN = 1 << 63
_MAX_POINT_READ = 1 << 19  # bytes of one vertex's messages that `get` takes from a run, outside the budget
_ID_FORMATS = {2: "H", 4: "I", 8: "Q"}
_HEADER_SIZE, _header_of, _two_ends = HEADER.size, HEADER.unpack_from, struct.Struct("<2H").unpack_from


class LargeVertexError(Exception):
    """A vertex has too many messages for a point read. They have to be read under the budget."""


@dataclass
class RunFacts:
    """What a commit records about a run."""

    number: int
    #: The ordering key of all its messages, or None if each is tagged with its own.
    key: int | None
    blocks: int = 0
    messages: int = 0
    nbytes: int = 0
    largest_block: int = 0
    first: int = 0
    last: int = EVERY_ID.start


class DurableRun:
    """A run never changes. Its blocks stay in the backend for as long as this object lives."""

    def __init__(self, connection: Connection, partition: int, kind: ItemType, facts: RunFacts) -> None:
        self._connection, self._partition, self.kind, self.facts = connection, partition, kind, facts
        self._seed = xxh3_64_intdigest(struct.pack("<QQ", partition, facts.number))

    def write(self, batches: Iterator[Batch], block_size: int) -> None:
        """Give a new run its messages, if there are any."""
        facts = self.facts

        def blocks() -> Iterator[tuple[bytes, memoryview]]:
            for batch in (batch for batch in batches if len(batch.ids)):
                data, table = encode(self.kind, batch, block_size, facts.blocks, facts.last)
                facts.first = facts.first if facts.blocks else int(batch.ids[0])
                facts.messages, facts.nbytes = facts.messages + len(batch.messages), facts.nbytes + len(data)
                facts.largest_block = max(facts.largest_block, int(np.diff(table[:, 0], prepend=0).max()))
                view, start = data.data, 0
                for stop, facts.last in table.tolist():
                    struct.pack_into("<Q", view, start, xxh3_64_intdigest(view[start + 8 : stop], self._seed))
                    yield _KEY.pack(facts.last + _SIGN, facts.blocks), view[start:stop]
                    start, facts.blocks = stop, facts.blocks + 1

        self._connection.write(self._partition, facts.number, blocks())

    def read(self, ids: Ids, size: int) -> Iterator[Batch]:
        """Yield the messages of some ids, about `size` bytes at a time."""
        most = max(size // self.facts.largest_block, 1)
        return self._span(ids, most) if isinstance(ids, range) else self._find(ids, most)

    def _span(self, ids: range, most: int) -> Iterator[Batch]:
        facts = self.facts
        vertex, position, count = max(ids.start, facts.first), 0, most if ids.stop > facts.last else 1
        while position < facts.blocks and vertex <= min(facts.last, ids.stop - 1):
            blocks, _, last = self._seek(vertex, position, count)
            batch, vertex, position = decode(self.kind, blocks), last[LAST], last[POSITION] + 1
            if batch.ids[0] < ids.start or vertex >= ids.stop:
                cuts = (bisect.bisect_left(batch.ids, end, key=int) for end in (ids.start, ids.stop))
                batch = batch.part(*cuts)
            count = min(4 * count, most)
            yield from [batch] if len(batch.ids) else []

    def _find(self, wanted: np.ndarray, most: int) -> Iterator[Batch]:
        """Where the ids lie in consecutive blocks, it reads ahead, up to `most` blocks at a time."""
        facts = self.facts
        turn, stop = wanted.searchsorted(facts.first), wanted.searchsorted(facts.last, "right")
        held: list[Any] = []
        position, count = 0, 1
        while turn < stop and position < facts.blocks:
            blocks, first, last = self._seek(int(wanted[turn]), position, count)
            skipped = first[POSITION] - position
            count = min(2 * count, most) if skipped <= count // 8 else max(count // 4, 1)
            turn, position = wanted.searchsorted(last[LAST]), last[POSITION] + 1
            held += blocks
            if len(held) >= most or turn >= stop or position == facts.blocks:
                batch, held = decode(self.kind, held, wanted), []
                yield from [batch] if len(batch.ids) else []

    def get(self, vertex: int) -> np.ndarray | None:
        """Return a vertex's messages of a fixed size, if it has any. A point read spends its time here."""
        facts, dtype = self.facts, self.kind.dtype
        if not facts.first <= vertex <= facts.last:
            return None
        blocks = self._connection.seek(self._partition, facts.number, _KEY.pack(vertex + _SIGN, 0), 1)
        if blocks and len(view := memoryview(blocks[0])) > _HEADER_SIZE:
            checksum, after, first, last, _, vertices, messages, id_size = _header_of(view)
            if after < vertex < last and checksum == xxh3_64_intdigest(view[8:], self._seed):
                ends_at, _, data_at = parts_of(vertices, messages, id_size, 1)
                distances = view[_HEADER_SIZE:ends_at].cast(_ID_FORMATS[id_size])  # type: ignore[call-overload]
                place = bisect.bisect_left(distances, vertex - first, 0, vertices)
                if distances[place] != vertex - first:
                    return None
                start, stop = _two_ends(view, ends_at + 2 * place - 2)
                start, stop = data_at + (place and start * dtype.itemsize), data_at + stop * dtype.itemsize
                return np.frombuffer(bytearray(view[start:stop]), dtype)
        # It is a block's last vertex, which may go on in the next; or there is damage to put into words.
        found, size = [], 0
        for batch in self.read(range(vertex, vertex + 1), 1 << 16):
            found.append(batch.messages)
            size += batch.messages.nbytes
            if size > _MAX_POINT_READ:
                raise LargeVertexError
        return np.concatenate(found) if found else None

    def packed(self) -> tuple[Any, ...]:
        return astuple(self.facts)

    def _seek(self, vertex: int, position: int, count: int) -> tuple[list[Any], Any, Any]:
        """Return checked blocks, and the first one's and the last one's headers.

        They start at the first block, from `position` on, whose last id is at least `vertex`.
        """
        blocks = self._connection.seek(
            self._partition, self.facts.number, _KEY.pack(vertex + _SIGN, position), count
        )
        try:
            headers, seed = list(map(_header_of, blocks)), self._seed
        except struct.error:
            raise self._damaged(vertex, "is cut short") from None
        if any(
            h[0] != xxh3_64_intdigest(memoryview(b)[8:], seed) for h, b in zip(headers, blocks, strict=True)
        ):
            raise self._damaged(vertex, "is damaged: its checksum does not match")
        if headers and headers[0][POSITION] > position and headers[0][AFTER] < vertex:
            position = headers[0][POSITION]
        positions = [header[POSITION] for header in headers]
        if (
            not headers
            or headers[0][LAST] < vertex
            or positions != [*range(position, position + len(blocks))]
        ):
            raise self._damaged(vertex, "is missing")
        return blocks, headers[0], headers[-1]

    def _damaged(self, vertex: int, fault: str) -> CorruptionError:
        return CorruptionError(
            f"in the store {self._connection.path}, a block of partition {self._partition} "
            f"at or after vertex {vertex} {fault}"
        )
