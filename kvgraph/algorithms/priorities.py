"""Orders of the vertices that look random and are the same in every run.

Ids are often in the order of a chain, which is the worst case for any rule that prefers the smaller id.
"""

from __future__ import annotations

from typing import Any

_MASK = (1 << 31) - 1


def priority(index: Any, salt: int) -> Any:
    """Return the place of an int64, or of each in an array, in the salt's permutation of those below 2^31."""
    bits = (index + (salt + 1) * 0x1E3779B9) & _MASK
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & _MASK
    bits = ((bits ^ (bits >> 15)) * 0x446CA68B) & _MASK
    return bits ^ (bits >> 16)
