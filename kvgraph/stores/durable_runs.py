"""The runs of a store with a path, in its backend. Each leaf is checked against its checksum and fences.

A database that keeps keys in order has each leaf under its upper fence, finds it in one seek, and can change
it in place. Any other backend has the leaves by position, with an index among them.
"""

from __future__ import annotations

import itertools
import struct
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

import msgpack
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from kvgraph.arrays.ragged import Ragged
from kvgraph.errors import CorruptionError
from kvgraph.options import MIB
from kvgraph.storage.backends.keys import run_prefix
from kvgraph.stores.codec import Codec, LeafLot
from kvgraph.stores.fences import Id
from kvgraph.stores.ids import EVERY_ID
from kvgraph.stores.leaves import Leaf, Span, fences_of
from kvgraph.stores.runs import EditableRun, LeafList, RunFacts, StoreRun, View

_CHECKSUM_SIZE = 8
#: The leaves that one page of an index lists.
_PAGE_LEAVES = 256
#: A backend's key for the block at a position in an indexed run.
_position_key = struct.Struct(">8xI").pack
#: An indexed run of up to this many leaves keeps the set of its ids in memory, once it has been asked for
#: this many ids. Most ids are in none of the small runs, and a read then passes them by at once.
_SMALL_RUN = 256
_PROBES_BEFORE_A_SET = 16
#: The bytes that a store's `IndexCache` may take, outside the budget, and those of Python around an entry.
_CACHE_BYTES = 24 * MIB
_ENTRY_OVERHEAD = 80


class IndexCache(dict[tuple[int, int], Any]):
    """Pages of indexes and sets of ids, by run and position. When it is full it starts again."""

    _size = 0

    def keep(self, name: tuple[int, int], entries: Any, size: int) -> None:
        """Keep a collection whose entries hold `size` bytes."""
        size += len(entries) * _ENTRY_OVERHEAD
        self._size += size
        if self._size > _CACHE_BYTES:
            self.clear()
            self._size = size
        self[name] = entries


class DurableRun(StoreRun):
    """A run with a number that no other in its folder has had."""

    def __init__(self, codec: Codec, facts: RunFacts, partition: int, number: int) -> None:
        super().__init__(codec, facts)
        self.partition = partition
        self.number = number
        #: With this seed, a block of another run fails its checksum.
        self._seed = xxh3_64_intdigest(run_prefix(partition, number))

    def _sealed(self, block: bytes) -> bytes:
        return block + xxh3_64_digest(block, self._seed)

    def _checked(self, view: View, block: Any) -> bytes:
        """Return a stored block, which still ends in its checksum."""
        if block is None:
            raise self._damaged(view, "is missing")
        block = bytes(block)
        if xxh3_64_digest(block[:-_CHECKSUM_SIZE], self._seed) != block[-_CHECKSUM_SIZE:]:
            raise self._damaged(view, "is missing or damaged: its checksum does not match")
        return block

    def _leaf(self, view: View, block: bytes | None, place: bytes) -> Leaf:
        """Return a stored block as a leaf, if it is sound and encloses a place."""
        if block and xxh3_64_digest(block[:-_CHECKSUM_SIZE], self._seed) == block[-_CHECKSUM_SIZE:]:
            leaf = Leaf(block)
            if leaf.low < place <= leaf.high:
                return leaf
        raise self._damaged(view, "is missing or damaged")

    def _in_sequence(self, view: View, blocks: list[Any], place: bytes) -> list[bytes]:
        """Return stored blocks, if they are sound, the first encloses a place and the others follow it."""
        if not blocks:
            raise self._damaged(view, "is missing")
        blocks = list(map(bytes, blocks))
        seed = self._seed
        if not all([block.endswith(xxh3_64_digest(block[:-_CHECKSUM_SIZE], seed)) for block in blocks]):
            raise self._damaged(view, "is missing or damaged: its checksum does not match")
        lows, highs = zip(*map(fences_of, blocks), strict=True)
        if not lows[0] < place <= highs[0] or lows[1:] != highs[:-1]:
            raise self._damaged(view, "is missing")
        return blocks

    def _damaged(self, view: View, fault: str) -> CorruptionError:
        block = f"a block of partition {self.partition}, run {self.number},"
        return CorruptionError(f"in the store {view.connection.path}, {block} {fault}")


class KeyedRun(DurableRun, EditableRun):
    """A run in an `OrderedBackend`. An edited copy holds the changed leaves until they are committed."""

    def __init__(self, codec: Codec, facts: RunFacts, partition: int, number: int) -> None:
        super().__init__(codec, facts, partition, number)
        self._prefix = run_prefix(partition, number)
        #: In an edited copy: the new leaves, and the upper fences of those that they have replaced.
        self.patch: LeafList | None = None
        self._replaced: set[bytes] = set()

    def blocks(self, lots: Iterable[LeafLot]) -> Iterator[tuple[bytes, memoryview]]:
        """Yield the keys and blocks that a backend has to keep for a new run."""
        for lot in lots:
            self.facts.count_lot(lot)
            blocks = [memoryview(self._sealed(block)) for block in lot.blocks]
            yield from zip(lot.highs, blocks, strict=True)

    def leaf_at(self, view: View, place: bytes) -> Leaf:
        if self.patch is not None:
            leaf = self.patch.at(place)
            if leaf:
                return leaf
        try:
            block = view.snapshot.find(self._prefix + place)
        except Exception as error:
            raise view.connection.failure(error) from error
        return self._leaf(view, block, place)

    def blocks_from(self, view: View, place: bytes, count: int) -> list[bytes]:
        if self.patch is not None or count == 1:
            return [self.leaf_at(view, place).block]
        return self._in_sequence(view, view.seek(self.partition, self.number, place, count), place)

    def edited(self) -> KeyedRun:
        """Return a copy to change."""
        twin = KeyedRun(self.codec, self.facts.copy(), self.partition, self.number)
        twin.patch = LeafList() if self.patch is None else self.patch.copy()
        twin._replaced = self._replaced.copy()
        return twin

    def replace(self, old: Leaf, new: list[Leaf]) -> None:
        assert self.patch is not None
        self.patch.replace(old, new)
        self._replaced.add(old.high)

    def changes(self) -> dict[bytes, bytes | None]:
        """Return the database's keys that an edited copy changes, with their new values or None."""
        assert self.patch is not None
        changes: dict[bytes, bytes | None] = {self._prefix + high: None for high in self._replaced}
        for high, leaf in zip(self.patch.highs, self.patch.leaves, strict=True):
            changes[self._prefix + high] = self._sealed(leaf.block)
        return changes

    def committed(self) -> KeyedRun:
        """Return the run as it is once its `changes` are in the database."""
        return KeyedRun(self.codec, self.facts, self.partition, self.number)

    def undone(self, view: View) -> dict[bytes, bytes | None]:
        """Return what the keys among its `changes` hold in the commit that it was copied from."""
        before = {}
        for key in self.changes():
            block = self._checked(view, view.snapshot.find(key))
            before[key] = block if self._prefix + Leaf(block).high == key else None
        return before


class IndexedRun(DurableRun):
    """A run in any `DurableBackend`, which never changes.

    After every 256 leaves, and after the last, comes a *page* with their upper fences. The last block is the
    *root*, with each page's last fence. A run of one page has no root, and a run of one leaf no page.
    """

    def __init__(self, codec: Codec, facts: RunFacts, partition: int, number: int) -> None:
        super().__init__(codec, facts, partition, number)
        self._probes = 0

    def blocks(self, lots: Iterable[LeafLot]) -> Iterator[tuple[bytes, memoryview]]:
        """Yield the keys and blocks that a backend has to keep for a new run."""
        for position, block in enumerate(self._with_index(lots)):
            yield _position_key(position), memoryview(self._sealed(block))

    def _with_index(self, lots: Iterable[LeafLot]) -> Iterator[bytes]:
        root = []
        page = []
        for lot in lots:
            self.facts.count_lot(lot)
            for high, block in zip(lot.highs, lot.blocks, strict=True):
                page.append(high)
                yield block
                if len(page) == _PAGE_LEAVES:
                    yield msgpack.packb(page)
                    root.append(page[-1])
                    page = []
        if page and self.facts.leaves > 1:
            yield msgpack.packb(page)
            root.append(page[-1])
        if len(root) > 1:
            yield msgpack.packb(root)

    def leaf_at(self, view: View, place: bytes) -> Leaf:
        position, _ = self._locate(view, place)
        blocks = view.seek(self.partition, self.number, _position_key(position), 1)
        return self._leaf(view, bytes(blocks[0]) if blocks else None, place)

    def blocks_from(self, view: View, place: bytes, count: int) -> list[bytes]:
        position, left = self._locate(view, place)
        blocks = view.seek(self.partition, self.number, _position_key(position), min(count, left))
        return self._in_sequence(view, blocks, place)

    def spans(
        self, view: View, vertex: Id, prefix: bytes, least: int, greatest: int, most: int
    ) -> list[Span]:
        if self.facts.leaves <= _SMALL_RUN and self._lacks(view, vertex):
            return []
        return super().spans(view, vertex, prefix, least, greatest, most)

    def _lacks(self, view: View, vertex: Id) -> bool:
        """Return whether the set of the run's ids, if it is worth having yet, lacks an id."""
        name = self.number, -1
        ids = view.cache.get(name)
        if ids is None:
            self._probes += 1
            if self._probes < _PROBES_BEFORE_A_SET + self.facts.leaves:
                return False
            self._probes = 0
            columns = [rows.ids for rows in self.read(view, EVERY_ID, MIB, compiled=False)]
            ids = frozenset(itertools.chain.from_iterable(column.tolist() for column in columns))
            view.cache.keep(name, ids, sum(column.nbytes for column in columns if isinstance(column, Ragged)))
        return vertex not in ids

    def _locate(self, view: View, place: bytes) -> tuple[int, int]:
        """Return the position of the leaf that encloses a place, and the leaves left in its page."""
        leaves = self.facts.leaves
        if leaves == 1:
            return 0, 1
        page = 0
        if leaves > _PAGE_LEAVES:
            pages = -(-leaves // _PAGE_LEAVES)
            page = bisect_left(self._fences(view, leaves + pages), place)
        first = page * (_PAGE_LEAVES + 1)
        count = min(leaves - page * _PAGE_LEAVES, _PAGE_LEAVES)
        leaf = bisect_left(self._fences(view, first + count), place)
        return first + leaf, count - leaf

    def _fences(self, view: View, position: int) -> list[bytes]:
        """Return the page or the root at a position."""
        name = self.number, position
        fences = view.cache.get(name)
        if fences is None:
            blocks = view.seek(self.partition, self.number, _position_key(position), 1)
            block = self._checked(view, blocks[0] if blocks else None)
            fences = msgpack.unpackb(block[:-_CHECKSUM_SIZE])
            view.cache.keep(name, fences, len(block))
        return fences
