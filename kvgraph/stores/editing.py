"""Small changes to a run: each rewrites the one leaf that it falls in, as in a B-tree."""

from __future__ import annotations

from kvgraph.stores.codec import Codec
from kvgraph.stores.durable_runs import KeyedRun
from kvgraph.stores.fences import FENCE_OVERHEAD, TOP, Id, after_key, just_above
from kvgraph.stores.folding import Folding
from kvgraph.stores.leaves import MAX_MESSAGES, Leaf, Span
from kvgraph.stores.runs import EditableRun, LeafList, RunFacts, StoreRun, View
from kvgraph.stores.scratch import ScratchRun, ScratchSpace

#: The most leaves of a run in memory that is edited further. Past that, a new run begins.
_LEAVES_IN_MEMORY = 64


def is_edited_in_memory(run: StoreRun | None, space: ScratchSpace) -> bool:
    """Return whether a run is so small that a change may as well copy it. A missing one is begun there."""
    if run is None:
        return True
    if isinstance(run, ScratchRun) and run.held is not None:
        return run.facts.leaves <= _LEAVES_IN_MEMORY and run.facts.largest_leaf <= 2 * space.small_leaf
    return run.facts.leaves == 1 and run.facts.nbytes <= space.small_leaf


class Editor:
    """Changes a copy of a run: a `KeyedRun`, or one that `is_edited_in_memory`."""

    def __init__(self, run: StoreRun | None, codec: Codec, view: View, space: ScratchSpace) -> None:
        self._codec = codec
        self._view = view
        self.run: EditableRun = run.edited() if isinstance(run, KeyedRun) else self._in_memory(run, space)
        self.run.facts.edited = True

    def _in_memory(self, run: StoreRun | None, space: ScratchSpace) -> ScratchRun:
        if run is None:
            leaves = LeafList([self._codec.empty_leaf()])
            facts = RunFacts(space.small_leaf)
            facts.count(leaves.leaves[0])
            return ScratchRun(space, self._codec, facts, leaves)
        held = run.held if isinstance(run, ScratchRun) else None
        if held is None:
            held = LeafList(run.all_leaves(self._view))
        facts = run.facts.copy()
        facts.leaf_size = space.small_leaf
        return ScratchRun(space, self._codec, facts, held.copy())

    def insert(
        self, vertex: Id, prefix: bytes, key: int, message: bytes, folding: Folding | None = None
    ) -> None:
        """Add a message. With a `folding`, it is combined with one of the same id and key."""
        old = leaf = self.run.leaf_at(self._view, after_key(prefix, key))
        if folding:
            _, start, stop = leaf.find(vertex, key, key)
            folded = folding.pair(leaf.data_of(stop - 1, stop), message) if start < stop else None
            if folded is not None:
                leaf = leaf.without(vertex, stop - 1, stop)
                message = folded
        self._replace(old, self._split(leaf.with_message(vertex, key, message)))
        facts = self.run.facts
        facts.least_key = min(facts.least_key, key)
        facts.greatest_key = max(facts.greatest_key, key)
        if not isinstance(vertex, int):
            facts.longest_fence = max(facts.longest_fence, fence_length(vertex))

    def remove(self, vertex: Id, spans: list[Span]) -> None:
        """Take out the messages that `spans` of the run has just returned."""
        for leaf, start, stop in spans:
            if stop - start < leaf.size or leaf.high == TOP:
                self._replace(leaf, [leaf.without(vertex, start, stop)])
            else:  # the next leaf takes over the range of one that is left empty
                following = self.run.leaf_at(self._view, just_above(leaf.high))
                self._replace(leaf, [])
                self._replace(following, [following.with_low(leaf.low)])

    def finish(self) -> StoreRun | None:
        """Return the changed run, unless no message is left in it."""
        if not self.run.facts.messages:
            return None
        if isinstance(self.run, ScratchRun):
            self.run.hold()
        return self.run

    def _split(self, leaf: Leaf) -> list[Leaf]:
        """Return a leaf, or about two halves of it if it has grown too large."""
        limit = self.run.facts.leaf_size
        if leaf.size == 1 or (leaf.end <= limit and leaf.size <= MAX_MESSAGES):
            return [leaf]
        rows = self._codec.decode([leaf])
        assert rows is not None
        return self._codec.encode(rows, limit * 2 // 3, leaf.low, leaf.high)

    def _replace(self, old: Leaf, new: list[Leaf]) -> None:
        self.run.replace(old, new)
        self.run.facts.count(old, -1)
        for leaf in new:
            self.run.facts.count(leaf)


def fence_length(vertex: Id) -> int:
    """Return the length of a text id's fences, or 0 for an integer, whose fences fit any backend."""
    return 0 if isinstance(vertex, int) else FENCE_OVERHEAD + len(vertex) + vertex.count(0)
