"""Orders of the vertices that look random and are the same in every run.

Ids are often in the order of a chain, which is the worst case for any rule that prefers the smaller id.
"""

from __future__ import annotations

from typing import Any

from kvgraph.compiler.kernels import inlined

_MASK = (1 << 31) - 1


@inlined
def priority(index: Any, salt: int) -> Any:
    """A one-to-one map of the numbers below 2^31, for an int64 or an array. Each salt gives another."""
    bits = (index + (salt + 1) * 0x1E3779B9) & _MASK
    bits = ((bits ^ (bits >> 16)) * 0x7FEB352D) & _MASK
    bits = ((bits ^ (bits >> 15)) * 0x446CA68B) & _MASK
    return bits ^ (bits >> 16)


@inlined
def find(forest: Any, index: int) -> int:
    """The root in a union-find forest, by path halving. Indexes past the forest's end are roots."""
    while index < len(forest) and forest[index] != index:
        parent = forest[index]
        if parent < len(forest):
            parent = forest[index] = forest[parent]
        index = parent
    return index
