"""Reading a folder of format 1. Each partition's runs are replayed as adds and clears, into scratch space.

A writer commits the outcome, which migrates the folder. docs/formats.md has the layout.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_intdigest

from kvgraph.arrays.items import ItemType, concatenate
from kvgraph.arrays.objects import decode
from kvgraph.errors import CorruptionError
from kvgraph.stores.drafts import Draft
from kvgraph.stores.fences import GREATEST_KEY
from kvgraph.stores.levels import Stack, StoreSetting
from kvgraph.stores.rows import Added
from kvgraph.stores.runs import View

#: Checksum; the last id of the block before, and its own first and last; its position in the run, its
#: numbers of vertices and of messages, and the bytes in an id.
_HEADER = struct.Struct("<Q3q4I")
#: A block's key: its last id plus 2^63, and its position.
_KEY = struct.Struct(">QI")
_TOMBSTONE = ItemType(np.dtype(np.uint8))
_KEY_BYTES = 8
#: The blocks that are read at a time.
_BLOCKS_AT_ONCE = 64


class _OldRun(NamedTuple):
    number: int
    #: The ordering key of all its messages, or None if each is tagged with its own.
    key: int | None
    blocks: int
    messages: int
    nbytes: int


def run_sizes(packed: bytes) -> dict[int, int]:
    """Return the bytes of each run of a partition, by number."""
    return {run.number: run.nbytes for run in _runs(packed)}


def counts(packed: bytes) -> tuple[int, list[tuple[int, int]]]:
    """Return a partition's number of messages, and the blocks and bytes of each of its runs."""
    return decode(packed)[0], [(run.blocks, run.nbytes) for run in _runs(packed)]


def _runs(packed: bytes) -> list[_OldRun]:
    _, _, levels = decode(packed)
    return [_OldRun(*record[:5]) for level in levels for record in level if record]


def converted(commit: View, partition: int, packed: bytes, setting: StoreSetting) -> Stack:
    """Return a partition as a stack in scratch space."""
    count, _, levels = decode(packed)
    draft = Draft(setting, None)
    try:
        for tombstones, messages in levels:
            for cleared in _read(commit, partition, tombstones, _TOMBSTONE):
                draft.clear(partition, cleared.ids, GREATEST_KEY)
            for added in _read(commit, partition, messages, setting.messages.kind):
                draft.add(partition, added, copy=False)
        return draft.mergeable_stack(partition)._replace(size=count)
    finally:
        draft.discard()


def _read(commit: View, partition: int, record: list[Any] | None, kind: ItemType) -> Iterator[Added]:
    """Yield the messages of a run, if there is one."""
    if record is None:
        return
    run = _OldRun(*record[:5])
    blocks = (_decoded(block, run.key, kind) for block in _checked_blocks(commit, partition, run))
    while parts := list(itertools.islice(blocks, _BLOCKS_AT_ONCE)):
        ids, keys, messages = zip(*parts, strict=True)
        yield Added(
            np.concatenate(ids), np.concatenate(keys) if run.key is None else run.key, concatenate(messages)
        )


def _checked_blocks(commit: View, partition: int, run: _OldRun) -> Iterator[bytes]:
    seed = xxh3_64_intdigest(struct.pack("<QQ", partition, run.number))
    blocks = _stored_blocks(commit, partition, run)
    for position in range(run.blocks):
        try:
            block = bytes(next(blocks, b""))
        except Exception as error:
            raise commit.connection.failure(error) from error
        is_sound = len(block) > _HEADER.size and block[:8] == struct.pack(
            "<Q", xxh3_64_intdigest(block[8:], seed)
        )
        if not is_sound or _HEADER.unpack_from(block)[4] != position:
            path = commit.connection.path
            raise CorruptionError(f"in the store {path}, a block of partition {partition} is damaged")
        yield block


def _stored_blocks(commit: View, partition: int, run: _OldRun) -> Iterator[Any]:
    if commit.snapshot:
        yield from commit.snapshot.old_blocks(run.number)
        return
    key = _KEY.pack(0, 0)
    while blocks := commit.seek(partition, run.number, key, _BLOCKS_AT_ONCE):
        yield from blocks
        _, _, _, last, position, *_ = _HEADER.unpack_from(blocks[-1])
        key = _KEY.pack(last + (1 << 63), position + 1)


def _decoded(block: bytes, key: int | None, kind: ItemType) -> Added:
    _, _, first, _, _, vertices, count, id_size = _HEADER.unpack_from(block)
    offset = _HEADER.size

    def part(dtype: Any, length: int) -> np.ndarray:
        nonlocal offset
        array = np.frombuffer(block, dtype, length, offset).copy()
        offset += array.nbytes + -array.nbytes % 8
        return array

    distances = part(f"<u{id_size}", vertices).astype(np.uint64)
    ids = (distances.view(np.int64) + first).repeat(np.diff(part("<u2", vertices), prepend=0))
    if not kind.varying:
        if key is not None:
            return Added(ids, key, part(kind.dtype, count))
        tagged = part([("key", np.int64), ("message", kind.dtype)], count)
        return Added(ids, tagged["key"].copy(), tagged["message"].copy())
    offsets = np.append(0, part("<u4", count))
    data = part(np.uint8, offsets[-1])
    keys: Any = key
    if key is None:  # each message ends in its key
        tails = (offsets[1:, None] + np.arange(-_KEY_BYTES, 0)).reshape(-1)
        keys = data[tails].view(np.int64)
        data = np.delete(data, tails)
        offsets -= _KEY_BYTES * np.arange(count + 1)
    return Added(ids, keys, kind.unflatten((offsets // kind.dtype.itemsize, data)))
