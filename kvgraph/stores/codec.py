"""Between messages in arrays and messages in leaves: cutting a run into leaves, and joining leaves again."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.ragged import Bytes, Ragged
from kvgraph.errors import InputError
from kvgraph.stores.fences import BOTTOM, END_OF_ID, TOP, after_key, prefix_of, within_key
from kvgraph.stores.leaves import COUNT, HEADER_SIZE, MAX_MESSAGES, OFFSET, Leaf, LeafParts, Span
from kvgraph.stores.rows import Grouped, id_at, joined, offsets_of

#: A new leaf is left this part empty, so that the first messages that are added to it do not split it.
_SLACK = 1 / 16
#: Messages are cut into leaves this many leaves at a time, or more. The last of each lot may be short.
_LEAVES_AT_ONCE = 32
#: The most bytes in a message. A leaf's offsets have 32 bits.
MAX_MESSAGE_BYTES = 1 << 31
#: Fewer leaves than this are not worth a kernel to fill, and fewer bytes not one to read.
_KERNEL_LEAVES = 16
_KERNEL_BYTES = 1 << 15


class LeafLot(NamedTuple):
    """Neighbouring leaves of a new run, as their bytes and their upper fences."""

    blocks: list[bytes]
    highs: list[bytes]
    messages: int

    @classmethod
    def of(cls, leaves: Sequence[Leaf]) -> Self:
        blocks = [leaf.block[: leaf.end] for leaf in leaves]
        return cls(blocks, [leaf.high for leaf in leaves], sum([leaf.size for leaf in leaves]))


class Codec:
    """Makes and reads the leaves of one kind of id and one type of message."""

    def __init__(self, integer_ids: bool, kind: ItemType) -> None:
        self.integer_ids = integer_ids
        self.kind = kind
        #: The bytes in a message, or 0 if they vary.
        self.width = 0 if kind.varying else kind.dtype.itemsize

    def empty_leaf(self) -> Leaf:
        """Return the one leaf of a run without messages."""
        return Leaf.empty(BOTTOM, TOP, self.integer_ids, self.width)

    def encode_run(self, batches: Iterable[Grouped], leaf_size: int, compiled: bool) -> Iterator[LeafLot]:
        """Yield the leaves of a whole run, or none if it has no messages."""
        low = BOTTOM
        held: list[Grouped] = []
        size = 0
        for rows in batches:
            if size >= _LEAVES_AT_ONCE * leaf_size:
                lot = self._lot(joined(held), leaf_size, low, None, compiled)
                low = lot.highs[-1]
                held = []
                size = 0
                yield lot
            held.append(rows)
            size += rows.nbytes
        if held:
            yield self._lot(joined(held), leaf_size, low, TOP, compiled)

    def encode(self, rows: Grouped, leaf_size: int, low: bytes, high: bytes) -> list[Leaf]:
        """Cut messages into leaves between two fences."""
        cutter = _Cutter(rows, self.kind)
        return cutter.leaves(*cutter.cuts(leaf_size), 0, low, high)

    def _lot(self, rows: Grouped, leaf_size: int, low: bytes, high: bytes | None, compiled: bool) -> LeafLot:
        """Cut messages into leaves above a fence. Without `high`, more messages follow."""
        cutter = _Cutter(rows, self.kind)
        stops, groups = cutter.cuts(leaf_size)
        if not compiled or len(stops) < _KERNEL_LEAVES or rows.messages.nbytes > MAX_MESSAGE_BYTES:
            return LeafLot.of(cutter.leaves(stops, groups, 0, low, high))
        from kvgraph.stores.leaf_kernels import encode_leaves

        blocks, highs = encode_leaves(rows, self.kind, stops[:-1], groups[:-1], low)
        (last,) = cutter.leaves(stops[-1:], groups[-1:], stops.item(-2), highs[-1], high)
        return LeafLot([*blocks, last.block], [*highs, last.high], rows.size)

    def decode_blocks(self, blocks: Sequence[bytes], compiled: bool) -> Grouped | None:
        """`decode`, for the bytes of some leaves."""
        if not compiled or sum(map(len, blocks)) < _KERNEL_BYTES:
            return self.decode([Leaf(block) for block in blocks])
        from kvgraph.stores.leaf_kernels import decode_leaves

        return decode_leaves(blocks, self.integer_ids, self.kind)

    def decode(self, leaves: Sequence[Leaf]) -> Grouped | None:
        """Return the messages of some leaves, in order, as new arrays; or None if they have none."""
        leaves = [leaf for leaf in leaves if leaf.size]
        if not leaves:
            return None
        views = [(leaf, memoryview(leaf.block)) for leaf in leaves]
        id_counts = [leaf.id_count for leaf in leaves]
        sizes = [leaf.size for leaf in leaves]
        offsets = _offsets(
            [view[leaf.starts_at + 2 : leaf.keys_at] for leaf, view in views], COUNT, id_counts
        )
        data = _array([view[leaf.data_at : leaf.end] for leaf, view in views], np.uint8)
        if self.width:
            messages = self.kind.unflatten((data,))
        else:
            bounds = _offsets(
                [view[leaf.bounds_at + 4 : leaf.data_at] for leaf, view in views], OFFSET, sizes
            )
            messages = self.kind.unflatten((bounds // self.kind.dtype.itemsize, data))
        if self.integer_ids:
            ids, offsets = _integer_ids(views, offsets)
        else:
            ids, offsets = _text_ids(views, offsets)
        return Grouped(ids, offsets, _keys(leaves), messages)

    def messages_in(self, spans: Sequence[Span]) -> Any:
        """Return the messages of some spans, as `get` does: an array, or a list if they vary in size."""
        width = self.width
        if width:
            data = bytearray()
            for leaf, start, stop in spans:
                data += leaf.block[leaf.data_at + start * width : leaf.data_at + stop * width]
            return np.frombuffer(data, self.kind.dtype)
        messages = []
        for leaf, start, stop in spans:
            messages += self.kind.items_in(leaf.block[leaf.data_at :], leaf.bounds_of(start, stop).tolist())
        return messages

    def bytes_of(self, messages: Column) -> list[bytes]:
        """Return each message as a leaf holds it."""
        if self.width:
            data = messages.tobytes()
            return [data[start : start + self.width] for start in range(0, len(data), self.width)]
        bounds = messages.offsets.tolist()
        return [messages.data[start:stop].tobytes() for start, stop in itertools.pairwise(bounds)]


class _Cutter:
    """Some messages, laid out so that any range of them can be copied to a leaf."""

    def __init__(self, rows: Grouped, kind: ItemType) -> None:
        self._rows = rows
        self.size = rows.size
        self._starts = rows.offsets
        self._key = rows.keys if isinstance(rows.keys, int) else 0
        self._keys = None if isinstance(rows.keys, int) else _bytes(rows.keys)
        self._text_bounds = rows.ids.offsets if isinstance(rows.ids, Ragged) else None
        self._ids = _bytes(rows.ids if self._text_bounds is None else rows.ids.data)
        self._width = 0 if kind.varying else kind.dtype.itemsize
        self._bounds = rows.messages.offsets * kind.dtype.itemsize if kind.varying else None
        self._data = _bytes(rows.messages.data if kind.varying else rows.messages)

    def cuts(self, leaf_size: int) -> tuple[np.ndarray, np.ndarray]:
        """Return where each leaf ends among the messages, and the position of its last id."""
        id_sizes = self._id_sizes()
        fences = 2 * (int(id_sizes[-1]) // len(self._rows.ids) + len(END_OF_ID))
        step = max(int(leaf_size * (1 - _SLACK)) - HEADER_SIZE - fences, leaf_size // 2, fences)
        row_size = (self._width or OFFSET.itemsize) + (0 if self._keys is None else 8)
        row_size = max(row_size, step // MAX_MESSAGES + 1)
        if self._bounds is None:
            row_sizes = None
            totals = id_sizes + self._starts * row_size
        else:
            row_sizes = self._bounds - self._bounds[0] + np.arange(self.size + 1) * row_size
            totals = id_sizes + row_sizes[self._starts]
        # A leaf ends before the message that holds a multiple of `step` among all the bytes.
        targets = np.arange(step, totals[-1], step)
        groups = totals.searchsorted(targets, "right") - 1
        targets -= id_sizes[groups + 1]
        stops = targets // row_size if row_sizes is None else row_sizes.searchsorted(targets, "right") - 1
        stops = np.maximum(stops, self._starts[groups])
        after_large_messages = stops[1:][stops[1:] == stops[:-1]] + 1
        stops = np.unique(np.concatenate([[0, self.size], stops, after_large_messages]))[1:]
        return stops, self._starts.searchsorted(stops) - 1

    def leaves(
        self, stops: np.ndarray, groups: np.ndarray, start: int, low: bytes, high: bytes | None
    ) -> list[Leaf]:
        """Return the leaves of the messages from `start` on, which some of the `cuts` end."""
        leaves = []
        first = int(self._starts.searchsorted(start, "right")) - 1
        for stop, group in zip(stops.tolist(), groups.tolist(), strict=True):
            fence = self.fence(stop, group, low)
            if high is not None and (stop == self.size or fence >= high):
                leaves.append(self.leaf(range(first, len(self._rows.ids)), start, self.size, low, high))
                break
            leaves.append(self.leaf(range(first, group + 1), start, stop, low, fence))
            first = group + 1 if self.ends_id(stop, group) else group
            start = stop
            low = fence
        return leaves

    def _id_sizes(self) -> np.ndarray:
        """Return the running total of the bytes that the ids take in leaves."""
        positions = np.arange(len(self._starts))
        if self._text_bounds is None:
            return positions * (8 + COUNT.itemsize)
        return self._text_bounds - self._text_bounds[0] + positions * (OFFSET.itemsize + COUNT.itemsize)

    def ends_id(self, stop: int, group: int) -> bool:
        """Return whether an id surely has no message from `stop` on."""
        return stop < self.size and stop == self._starts.item(group + 1)

    def fence(self, stop: int, group: int, low: bytes) -> bytes:
        """Return the upper fence of a leaf that ends at `stop`, with the id at the position `group`."""
        prefix = prefix_of(id_at(self._rows.ids, group))
        if self.ends_id(stop, group):
            return prefix + END_OF_ID
        if self._keys is None:
            return within_key(prefix, self._key, low)
        key = self._rows.keys.item(stop - 1)
        if stop < self.size and self._rows.keys.item(stop) > key:
            return after_key(prefix, key)
        return within_key(prefix, key, low)

    def leaf(self, groups: range, start: int, stop: int, low: bytes, high: bytes) -> Leaf:
        """Return a leaf of the messages from `start` to `stop`, whose ids are at the positions `groups`."""
        starts = (self._starts[groups.start : groups.stop + 1] - start).astype(COUNT)
        starts[0] = 0
        starts[-1] = stop - start
        if self._text_bounds is None:
            ids = self._ids[8 * groups.start : 8 * groups.stop]
            text = b""
        else:
            ids, text = _strings(self._text_bounds, self._ids, groups.start, groups.stop)
        keys = b"" if self._keys is None else self._keys[8 * start : 8 * stop]
        if self._bounds is None:
            bounds = b""
            data = self._data[start * self._width : stop * self._width]
        else:
            bounds, data = _strings(self._bounds, self._data, start, stop)
        if len(data) > MAX_MESSAGE_BYTES:
            raise InputError(f"a message may have up to 2 GiB, and one has {len(data):,} bytes")
        parts = LeafParts(low, high, ids, text, starts.tobytes(), keys, bounds, data)
        return Leaf.of(parts, self._key, stop - start, self._width)


def _bytes(array: np.ndarray) -> Any:
    """Return a view of an array's bytes."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def _strings(offsets: np.ndarray, data: Any, start: int, stop: int) -> tuple[bytes, Any]:
    """Return the offsets and the data of a range of byte strings, as a leaf holds them."""
    first = offsets.item(start)
    return (offsets[start : stop + 1] - first).astype(OFFSET).tobytes(), data[first : offsets.item(stop)]


def _array(parts: list[Any], dtype: Any) -> np.ndarray:
    return np.frombuffer(bytearray().join(parts), dtype)


def _offsets(parts: list[Any], dtype: np.dtype[Any], counts: list[int]) -> np.ndarray:
    """Join the ends of several leaves' items, of which they have `counts`, into one array of offsets."""
    ends = _array(parts, dtype)
    totals = ends[np.cumsum(counts) - 1]
    offsets = np.zeros(len(ends) + 1, np.int64)
    np.add(ends, np.repeat(offsets_of(totals)[:-1], counts), out=offsets[1:])
    return offsets


def _keys(leaves: Sequence[Leaf]) -> Any:
    key = leaves[0].key
    if all(leaf.keys_at == leaf.bounds_at and leaf.key == key for leaf in leaves):
        return key
    return _array([leaf.keys_of(0, leaf.size) for leaf in leaves], np.int64)


def _integer_ids(views: list[tuple[Leaf, memoryview]], offsets: np.ndarray) -> tuple[Column, np.ndarray]:
    """Return the ids of some leaves, and their offsets. An id that goes on in the next leaf comes once."""
    ids = _array([view[leaf.ids_at : leaf.text_at] for leaf, view in views], np.int64)
    is_new = np.ones(len(offsets), bool)
    np.not_equal(ids[1:], ids[:-1], out=is_new[1:-1])
    if is_new.all():
        return ids, offsets
    return ids[is_new[:-1]], offsets[is_new]


def _text_ids(views: list[tuple[Leaf, memoryview]], offsets: np.ndarray) -> tuple[Column, np.ndarray]:
    """`_integer_ids`, for byte strings."""
    ends = [view[leaf.ids_at + 4 : leaf.text_at] for leaf, view in views]
    bounds = _offsets(ends, OFFSET, [leaf.id_count for leaf, _ in views])
    lengths = np.diff(bounds)
    is_new = np.ones(len(offsets), bool)
    texts = []
    previous = None
    position = 0
    for leaf, view in views:
        text = view[leaf.text_at : leaf.starts_at]
        first_length = lengths.item(position)
        if text[:first_length] == previous:
            is_new[position] = False
            texts.append(text[first_length:])
        else:
            texts.append(text)
        position += leaf.id_count
        previous = text[len(text) - lengths.item(position - 1) :]
    return Bytes.from_lengths(lengths[is_new[:-1]], _array(texts, np.uint8)), offsets[is_new]
