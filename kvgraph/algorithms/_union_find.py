"""Sifts out the edges whose ends a worker already knows to be connected.

It is an ordinary union-find, over as many of the first indexes as the budget has room for. In front of
it is a bit for each vertex, set once it is known to be connected to one chosen hub. Most edges of a real
graph lie in the hub's component, as Afforest also assumes (Sutton et al., IPDPS 2018), and the bits stay
in a core's cache where the union-find does not.

Threads share a sieve without locks. All it ever holds are connections that were let through, each to an
earlier vertex, so a lost write costs a message more and nothing else.
"""

from __future__ import annotations

import numpy as np

from kvgraph.algorithms._priorities import find, priority
from kvgraph.compiler.kernels import borrowed, kernel
from kvgraph.engine.part import Part


class UnionFindFilter:
    def __init__(self, part: Part) -> None:
        spare = part.spare
        self._marks = part.allocate(min(-(-part.num_vertices // 8), spare // 2), np.uint8)
        self._forest = part.allocate(min(part.num_vertices, (spare - len(self._marks)) // 4), np.int32)
        self._marks[:] = 0
        _plant(self._forest)
        hub = part.start + int(np.diff(part.edges.offsets).argmax())
        self._marks[hub >> 3 : (hub >> 3) + 1] = 1 << (hub & 7)

    @classmethod
    def of(cls, part: Part) -> UnionFindFilter:
        """This worker's sieve. After a resume it is empty again."""
        return part.cached("sieve", lambda: cls(part))

    def sift(
        self, start: int, sources: np.ndarray, targets: np.ndarray, directed: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """Pairs of indexes, the later one first, that connect whatever these edges newly connect."""
        pairs = np.empty((2, len(targets)), np.int32)
        count = _sift(self._forest, self._marks, start, sources, targets, directed, pairs)
        return pairs[0, :count], pairs[1, :count]

    def roots(self, start: int, size: int) -> np.ndarray:
        """For some consecutive vertices, the earliest that each is known to be connected to."""
        return _roots(self._forest, start, size)


@kernel
def _plant(forest: np.ndarray) -> None:
    for index in range(len(forest)):
        forest[index] = index


@kernel
def _sift(
    forest: np.ndarray,
    marks: np.ndarray,
    start: int,
    sources: np.ndarray,
    targets: np.ndarray,
    directed: bool,
    pairs: np.ndarray,
) -> int:
    parents, bits = borrowed(forest), borrowed(marks)

    def is_marked(index: int) -> bool:
        return index >> 3 < len(bits) and bits[np.uint64(index >> 3)] >> (index & 7) & 1 == 1

    def mark(index: int) -> None:
        if index >> 3 < len(bits):
            bits[index >> 3] |= 1 << (index & 7)

    count, last, root = 0, -1, 0
    for edge in range(len(targets)):
        source, target = start + sources[edge], targets[edge]
        if is_marked(source) and is_marked(target):
            continue
        if not directed and target > source and target >= len(parents):
            continue  # it comes again from its other end, where more of it is within reach
        root, other = find(parents, root if source == last else source), find(parents, target)
        last = source
        if root != other:
            if priority(other, 0) < priority(root, 0):
                root, other = other, root
            if other < len(parents):
                parents[other] = root
            pairs[0, count], pairs[1, count] = other, root
            count += 1
        if is_marked(source) or is_marked(target):
            mark(source)
            mark(target)
    return count


@kernel
def _roots(forest: np.ndarray, start: int, size: int) -> np.ndarray:
    roots, parents = np.empty(size, np.int32), borrowed(forest)
    for local in range(size):
        roots[local] = find(parents, start + local)
    return roots
