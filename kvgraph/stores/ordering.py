"""Ordering keys in a durable store.

A run lies in order of vertex and then of age, so merging never has to look at keys. Where its messages have
more than one key, each is *tagged* with its own, and a read puts each vertex's messages in order of them.
"""

from __future__ import annotations

import numpy as np

from kvgraph.arrays.items import Batch, Column, ItemType
from kvgraph.arrays.ragged import Ragged

_KEY_BYTES = 8


def tagged_type(kind: ItemType) -> ItemType:
    """Return the type of tagged messages: a record, or for lists and objects their bytes and the key's."""
    return ItemType.parse("uint8[]" if kind.varying else [("key", np.int64), ("message", kind.dtype)])


def tagged(kind: ItemType, messages: Column, key: int) -> Column:
    """Return new messages of `tagged_type(kind)`."""
    keys = np.full(len(messages), key, np.int64)
    if kind.varying:
        offsets, data = kind.flatten(messages)
        tails = Ragged(np.arange(len(keys) + 1) * _KEY_BYTES, keys.view(np.uint8))
        return Ragged(offsets * data.itemsize, data.view(np.uint8)).followed_by(tails)
    records = np.empty(len(messages), tagged_type(kind).dtype)
    records["key"], records["message"] = keys, messages
    return records


def in_key_order(kind: ItemType, batch: Batch) -> tuple[Batch, np.ndarray]:
    """Return a batch of whole vertices without its tags, each vertex's messages by key; and their keys."""
    if kind.varying:
        raw, tails = batch.messages.without_last(_KEY_BYTES)
        keys, messages = (
            tails.data.view(np.int64),
            kind.unflatten((raw.offsets // kind.dtype.itemsize, raw.data)),
        )
    else:
        keys, messages = batch.messages["key"], batch.messages["message"]
    order = np.lexsort((keys, np.arange(len(batch.ids)).repeat(np.diff(batch.offsets))))
    return batch._replace(messages=messages[order]), keys[order]
