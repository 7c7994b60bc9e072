"""Orders of the vertices that look random and are the same in every run.

Ids are often in the order of a chain, which is the worst case for any rule that prefers the smaller id.
"""

from __future__ import annotations

from typing import Any

#: An index and a priority each have this many bits, so that a pair of them fits in an int64.
INDEX_BITS = 31
INDEX_MASK = (1 << INDEX_BITS) - 1


def priority(index: Any, salt: int) -> Any:
    """Return the place of an int64, or of each in an array, in the salt's permutation of those below 2^31."""
    bits = (index + (salt + 1) * 0x1E3779B9) & INDEX_MASK
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & INDEX_MASK
    bits = ((bits ^ (bits >> 15)) * 0x446CA68B) & INDEX_MASK
    return bits ^ (bits >> 16)


def below(drawn: Any, count: int) -> Any:
    """Scale a priority, or each in an array, to a whole number from 0 to `count` - 1."""
    return drawn * count >> INDEX_BITS
