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
from kvgraph.stores.runs import EVERY_ID

_KEY = struct.Struct(">QI")
_SIGN = 1 << 63
_ID_FORMATS = {2: "H", 4: "I", 8: "Q"}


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

    def read(self, ids: range, size: int) -> Iterator[Batch]:
        """Yield the messages of a range of ids, about `size` bytes at a time."""
        facts, most = self.facts, max(size // self.facts.largest_block, 1)
        vertex, position, count = max(ids.start, facts.first), 0, most if ids.stop > facts.last else 1
        while position < facts.blocks and vertex <= min(facts.last, ids.stop - 1):
            blocks, _, last = self._seek(vertex, position, count)
            batch, vertex, position = decode(self.kind, blocks), last[LAST], last[POSITION] + 1
            if batch.ids[0] < ids.start or vertex >= ids.stop:
                cuts = (bisect.bisect_left(batch.ids, end, key=int) for end in (ids.start, ids.stop))
                batch = batch.part(*cuts)
            count = min(4 * count, most)
            yield from [batch] if len(batch.ids) else []

    def find(self, wanted: np.ndarray, size: int) -> Iterator[Batch]:
        """Yield the messages of some ascending ids. Where they lie in consecutive blocks, it reads ahead."""
        facts, most = self.facts, max(size // self.facts.largest_block, 1)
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
        (block,), header, _ = self._seek(vertex, 0, 1)
        _, _, first, last, position, vertices, messages, id_size = header
        if vertex == last and position + 1 < facts.blocks:  # it may go on in the next blocks
            return np.concatenate([batch.messages for batch in self.read(range(vertex, vertex + 1), 1 << 16)])
        view, (ends_at, _, data_at) = memoryview(block), parts_of(vertices, messages, id_size, 1)
        distances = view[HEADER.size : HEADER.size + vertices * id_size].cast(_ID_FORMATS[id_size])  # type: ignore[call-overload]
        place = bisect.bisect_left(distances, vertex - first)
        if distances[place] != vertex - first:
            return None
        ends = view[ends_at : ends_at + 2 * vertices].cast("H")
        start, stop = (
            data_at + (ends[place - 1] if place else 0) * dtype.itemsize,
            data_at + ends[place] * dtype.itemsize,
        )
        return np.frombuffer(bytearray(view[start:stop]), dtype)

    def packed(self) -> tuple[Any, ...]:
        return astuple(self.facts)

    def _seek(self, vertex: int, position: int, count: int) -> tuple[list[Any], Any, Any]:
        """Return checked blocks, and the first one's and the last one's headers.

        They start at the first block, from `position` on, whose last id is at least `vertex`.
        """
        blocks = self._connection.seek(
            self._partition, self.facts.number, _KEY.pack(vertex + _SIGN, position), count
        )
        first = header = None
        for block in blocks:
            if len(block) < HEADER.size:
                raise self._damaged(vertex, "is cut short")
            header = HEADER.unpack_from(block)
            if header[0] != xxh3_64_intdigest(memoryview(block)[8:], self._seed):
                raise self._damaged(vertex, "is damaged: its checksum does not match")
            if first is None:
                first = header
                position = (
                    header[POSITION] if header[POSITION] > position and header[AFTER] < vertex else position
                )
            if header[POSITION] != position or header[LAST] < vertex:
                raise self._damaged(vertex, "is missing")
            position += 1
        if not blocks:
            raise self._damaged(vertex, "is missing")
        return blocks, first, header

    def _damaged(self, vertex: int, fault: str) -> CorruptionError:
        return CorruptionError(
            f"in the store {self._connection.path}, a block of partition {self._partition} "
            f"at or after vertex {vertex} {fault}"
        )
