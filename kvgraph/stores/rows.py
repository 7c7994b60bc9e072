"""Messages in memory with their ids and ordering keys: as they were added, or in order.

Where a function takes `compiled`, that says whether it may use kernels. A small question or a small commit
must not wait for the compiler, so they never do. The kernels' modules are imported only when they are used.
"""

from __future__ import annotations

import bisect
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kvgraph.arrays.items import Column, Piece, concatenate
from kvgraph.arrays.ragged import Bytes, Ragged
from kvgraph.arrays.repeats import Repeats
from kvgraph.stores.fences import FENCE_OVERHEAD, Id

#: The ordering key of all messages, or an int64 array with a key for each.
Keys = Any
#: Fewer items than this are not worth a kernel.
KERNEL_ITEMS = 4096
#: The bytes of the widest message that is counted into place. That kernel is compiled for each width.
_NARROW = 16


class Added(NamedTuple):
    """Messages in the order in which they came, with an id for each."""

    ids: Column
    keys: Keys
    messages: Column

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + _key_bytes(self.keys) + self.messages.nbytes

    def part(self, start: int, stop: int) -> Added:
        return Added(
            self.ids[start:stop], _some_keys(self.keys, slice(start, stop)), self.messages[start:stop]
        )

    def copy(self) -> Added:
        keys = self.keys if isinstance(self.keys, int) else self.keys.copy()
        return Added(self.ids.copy(), keys, self.messages.copy())

    def split(self, size: int) -> Iterator[Added]:
        """Yield views of up to `size` bytes, or of one message where that is larger."""
        count = len(self.ids)
        parts = min(-(-self.nbytes // size), count)
        if parts <= 1:
            yield self
            return
        step = -(-count // parts)
        for start in range(0, count, step):
            yield from self.part(start, start + step).split(size)


class Grouped(NamedTuple):
    """Messages in order of id, key and age. `ids[i]` has those from `offsets[i]` to `offsets[i + 1]`."""

    ids: Column
    offsets: np.ndarray
    keys: Keys
    messages: Column

    @property
    def nbytes(self) -> int:
        return self.ids.nbytes + self.offsets.nbytes + _key_bytes(self.keys) + self.messages.nbytes

    @property
    def size(self) -> int:
        """The number of messages."""
        return int(self.offsets[-1])

    def key_array(self) -> np.ndarray:
        return _key_array(self.keys, len(self.messages))

    def last(self) -> tuple[Id, int]:
        """Return the last message's id and key."""
        key = self.keys if isinstance(self.keys, int) else int(self.keys[-1])
        return id_at(self.ids, len(self.ids) - 1), key

    def count_below(self, vertex: Id, key: int) -> int:
        """Return how many messages have a lower id, or this id and a lower key."""
        position = ids_below(self.ids, vertex)
        start = int(self.offsets[position])
        if position == len(self.ids) or id_at(self.ids, position) != vertex:
            return start
        stop = int(self.offsets[position + 1])
        if isinstance(self.keys, int):
            return stop if self.keys < key else start
        return bisect.bisect_left(self.keys, key, start, stop, key=int)

    def part(self, start: int, stop: int) -> Grouped:
        """Return the messages from `start` to `stop`, of which there is at least one, as a view."""
        if start == 0 and stop == self.size:
            return self
        first = int(self.offsets.searchsorted(start, "right")) - 1
        end = int(self.offsets.searchsorted(stop))
        offsets = self.offsets[first : end + 1] - start
        offsets[0] = 0
        offsets[-1] = stop - start
        keys = _some_keys(self.keys, slice(start, stop))
        return Grouped(self.ids[first:end], offsets, keys, self.messages[start:stop])

    def where(self, kept: np.ndarray, compiled: bool) -> Grouped:
        """Return the messages that a mask marks."""
        positions = np.flatnonzero(kept)
        if len(positions) == len(kept):
            return self
        counts = np.add.reduceat(kept, self.offsets[:-1], dtype=np.int64)
        groups = np.flatnonzero(counts)
        ids = taken(self.ids, groups, compiled)
        messages = taken(self.messages, positions, compiled)
        return Grouped(ids, offsets_of(counts[groups]), _some_keys(self.keys, positions), messages)

    def of_ids(self, groups: np.ndarray, compiled: bool) -> Grouped:
        """Return the messages of the ids at some positions."""
        starts = self.offsets[groups]
        positions, offsets = ranges(starts, self.offsets[groups + 1] - starts)
        messages = taken(self.messages, positions, compiled)
        return Grouped(taken(self.ids, groups, compiled), offsets, _some_keys(self.keys, positions), messages)


def in_order(parts: Sequence[Added] | Sequence[Grouped], compiled: bool) -> Grouped:
    """Return the messages of some parts, oldest part first, in order of id, key and age."""
    sizes = [len(part.messages) for part in parts]
    compiled = compiled and sum(sizes) >= KERNEL_ITEMS
    keys = joined_keys([part.keys for part in parts], sizes)
    if compiled and isinstance(keys, int):
        counted = _counted(parts, keys)
        if counted:
            return counted
    ids = concatenate([part.ids for part in parts])
    runs = [part for part in parts if isinstance(part, Grouped)]
    order, starts = grouped(ids, compiled)
    distinct_ids = taken(ids, order.take(starts[:-1]), compiled)
    if runs:  # each id stands for a group of messages
        order, offsets = _following(order, runs, compiled)
        starts = offsets.take(starts)
    if not isinstance(keys, int):
        order, keys = _by_key(order, starts, keys.take(order), compiled)
    messages = taken(concatenate([part.messages for part in parts]), order, compiled)
    if not isinstance(ids, Ragged):
        distinct_ids = distinct_ids.astype(np.int64, copy=False)
    return Grouped(distinct_ids, starts, keys, messages)


def _following(order: np.ndarray, runs: Sequence[Grouped], compiled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the `ranges` of some runs' messages that an order of their ids gives."""
    sizes = offsets_of([run.size for run in runs])
    ends = [run.offsets[1:] + size for run, size in zip(runs, sizes[:-1], strict=True)]
    bounds = np.concatenate([sizes[:1], *ends])
    if not compiled:
        return ranges(bounds[order], np.diff(bounds)[order])
    from kvgraph.stores.row_kernels import follow_groups

    return follow_groups(order, bounds)


def joined(parts: Sequence[Grouped]) -> Grouped:
    """Return parts of which each continues the one before, as one."""
    if len(parts) == 1:
        return parts[0]
    id_parts = []
    ends = [np.zeros(1, np.int64)]
    size = 0
    for part, following in itertools.zip_longest(parts, parts[1:]):
        goes_on = following is not None and id_at(following.ids, 0) == part.last()[0]
        groups = len(part.ids) - 1 if goes_on else len(part.ids)
        id_parts.append(part.ids[:groups])
        ends.append(part.offsets[1 : groups + 1] + size)
        size += part.size
    keys = joined_keys([part.keys for part in parts], [part.size for part in parts])
    return Grouped(
        concatenate(id_parts), np.concatenate(ends), keys, concatenate([part.messages for part in parts])
    )


def _counted(parts: Sequence[Added] | Sequence[Grouped], key: int) -> Grouped | None:
    """`in_order` by a counting sort, if the messages are narrow and their ids integers that lie close."""
    from kvgraph.arrays.sorting import count_pieces

    like = parts[0]
    if (
        isinstance(like.ids, Ragged)
        or isinstance(like.messages, Ragged)
        or like.messages[:1].nbytes > _NARROW
    ):
        return None
    pieces = []
    for part in parts:
        ids = Repeats(part.ids, part.offsets[1:].astype(np.uint32)) if isinstance(part, Grouped) else part.ids
        pieces.append(Piece(ids, part.messages))
    batch = count_pieces(pieces)
    return Grouped(batch.ids, batch.offsets, key, batch.messages) if batch else None


def _by_key(
    order: np.ndarray, starts: np.ndarray, keys: np.ndarray, compiled: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return an order and its keys, with each id's part of them sorted by key."""
    falls = keys[1:] < keys[:-1]
    falls_between_ids = falls.take(starts[1:-1] - 1)
    if np.count_nonzero(falls) == np.count_nonzero(falls_between_ids):  # as with times and sequence numbers
        return order, keys
    groups = np.arange(len(starts) - 1).repeat(np.diff(starts))
    by_key, _ = grouped(keys, compiled)
    by_group, _ = grouped(groups[by_key], compiled)
    within = by_key[by_group]
    return order[within], keys[within]


def grouped(ids: Column, compiled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the stable order of some ids, and the offsets in it of the distinct ones."""
    if compiled and len(ids) >= KERNEL_ITEMS:
        from kvgraph.arrays.text_sorting import group_text
        from kvgraph.stores.row_kernels import group_integers

        return group_text(ids) if isinstance(ids, Bytes) else group_integers(ids)
    if isinstance(ids, Bytes):
        strings = ids.tolist()
        order = np.array(sorted(range(len(strings)), key=strings.__getitem__), np.int64)
        ids = np.array(strings, object)
    else:
        order = np.argsort(ids, kind="stable")
    ascending = ids[order]
    return order, np.flatnonzero(np.concatenate([[True], ascending[1:] != ascending[:-1], [True]]))


def distinct(ids: Column, compiled: bool) -> tuple[Column, np.ndarray]:
    """Return the distinct ones of at least one id, ascending, and each id's position among them."""
    order, starts = grouped(ids, compiled)
    positions = np.empty(len(ids), np.int64)
    positions[order] = np.arange(len(starts) - 1).repeat(np.diff(starts))
    return taken(ids, order.take(starts[:-1]), compiled), positions


def taken(column: Column, positions: np.ndarray, compiled: bool) -> Column:
    """Return a new column with the items at some positions."""
    if not isinstance(column, Ragged):
        return column.take(positions, axis=0)
    if compiled and len(positions) >= KERNEL_ITEMS:
        return column[positions]
    starts = column.offsets[positions]
    stops = column.offsets[positions + 1]
    data = column.data.data
    items = [data[start:stop] for start, stop in zip(starts.tolist(), stops.tolist(), strict=True)]
    return type(column).from_lengths(
        stops - starts, np.frombuffer(bytearray().join(items), column.data.dtype)
    )


def ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions in some ranges, one range after another, and the ranges' offsets among them."""
    offsets = offsets_of(counts)
    return np.repeat(starts - offsets[:-1], counts) + np.arange(offsets[-1]), offsets


def offsets_of(counts: Any) -> np.ndarray:
    offsets = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=offsets[1:])
    return offsets


def id_at(ids: Column, position: int) -> Id:
    if isinstance(ids, Ragged):
        return ids.data[ids.offsets[position] : ids.offsets[position + 1]].tobytes()
    return int(ids[position])


def ids_below(ascending: Column, vertex: Id) -> int:
    """Return how many of some ascending ids are lower than one."""
    if not isinstance(ascending, Ragged):
        return int(ascending.searchsorted(vertex))
    bounds = ascending.offsets.data
    text = ascending.data.data
    positions = range(len(ascending))
    return bisect.bisect_left(positions, vertex, key=lambda at: text[bounds[at] : bounds[at + 1]].tobytes())


def common_ids(ours: Column, theirs: Column, compiled: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the positions, in each of two columns of distinct ascending ids, of the ids that both have."""
    first = ids_below(theirs, id_at(ours, 0))
    stop = ids_below(theirs, id_at(ours, len(ours) - 1)) + 1
    near = theirs[first:stop]
    if isinstance(ours, Bytes) and compiled:
        from kvgraph.stores.row_kernels import match_text

        positions, matches = match_text(ours, near)
        return positions, matches + first
    if isinstance(ours, Bytes):
        places = dict(zip(near.tolist(), itertools.count()))
        found = np.fromiter(map(places.get, ours.tolist(), itertools.repeat(-1)), np.int64, len(ours))
        positions = np.flatnonzero(found >= 0)
        return positions, found[positions] + first
    positions = np.minimum(ours.searchsorted(near), len(ours) - 1)
    matches = np.flatnonzero(ours[positions] == near)
    return positions[matches], matches + first


def longest_fence(ids: Column) -> int:
    """Return a bound on the length of the fences that these ids give. Integers' all fit any backend."""
    if not isinstance(ids, Ragged):
        return 0
    longest = int((ids.offsets[1:] - ids.offsets[:-1]).max())
    has_zeros = np.count_nonzero(ids.used) < len(ids.used)
    return FENCE_OVERHEAD + (2 * longest if has_zeros else longest)


def joined_keys(keys: Sequence[Keys], sizes: Sequence[int]) -> Keys:
    """Return the keys of parts with these numbers of messages, as one int if they all have the same."""
    if all(isinstance(each, int) for each in keys) and len(set(keys)) == 1:
        return keys[0]
    return concatenate([_key_array(each, size) for each, size in zip(keys, sizes, strict=True)])


def _key_array(keys: Keys, size: int) -> np.ndarray:
    return np.full(size, keys, np.int64) if isinstance(keys, int) else keys


def _some_keys(keys: Keys, where: Any) -> Keys:
    return keys if isinstance(keys, int) else keys[where]


def _key_bytes(keys: Keys) -> int:
    return 0 if isinstance(keys, int) else keys.nbytes
