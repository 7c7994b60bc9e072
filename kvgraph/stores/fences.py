"""Fences: byte strings that sort as the messages of a run do, and say where one leaf ends.

A fence is an id, an ordering key and a serial number. The serial number tells apart the leaves of messages
that share both their id and their key. A leaf holds what lies above its lower fence, up to its upper one.
"""

from __future__ import annotations

#: An id as a store holds it: an int64, or a byte string.
Id = int | bytes

LEAST_KEY = -(1 << 63)
GREATEST_KEY = (1 << 63) - 1
#: The lower fence of a run's first leaf, and the upper fence of its last.
BOTTOM = b""
TOP = b"\xff" * 25
#: Follows the prefix of an id in the fence that lies after all its messages.
END_OF_ID = b"\xff" * 16
#: The serial number of a fence that lies after all messages with its id and key.
_LAST_SERIAL = b"\xff" * 8
#: Added to an int64, so that its bytes sort as its value does.
_SIGN = 1 << 63
#: The bytes of a fence beside those of a text id.
FENCE_OVERHEAD = 19


def prefix_of(vertex: Id) -> bytes:
    """Return what the fences among an id's messages begin with. No prefix begins with another."""
    if isinstance(vertex, int):
        return (vertex + _SIGN).to_bytes(8)
    return b":" + vertex.replace(b"\0", b"\0\1") + b"\0\0"


def before_key(prefix: bytes, key: int) -> bytes:
    """Return a place that lies before an id's messages with this key, and after those with lower keys."""
    return prefix + (key + _SIGN).to_bytes(8)


def after_key(prefix: bytes, key: int) -> bytes:
    """Return the fence that lies after an id's messages with this key."""
    return prefix + (key + _SIGN).to_bytes(8) + _LAST_SERIAL


def within_key(prefix: bytes, key: int, previous: bytes) -> bytes:
    """Return a fence above `previous`, after which more messages with this id and key may follow."""
    place = before_key(prefix, key)
    serial = int.from_bytes(previous[-8:]) + 1 if previous.startswith(place) else 0
    return place + serial.to_bytes(8)


def past_later_keys(fence: bytes, through: int) -> bytes:
    """Return the end of a fence's id if only its keys above `through` follow the fence, or else the fence."""
    prefix = fence[: -len(END_OF_ID)]
    return prefix + END_OF_ID if fence >= after_key(prefix, through) else fence


def just_above(fence: bytes) -> bytes:
    """Return the first place of the leaf that follows a fence."""
    return fence + b"\0"
