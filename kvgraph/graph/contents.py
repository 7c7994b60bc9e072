"""What a graph is made of. Derived graphs share whichever parts they leave unchanged."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from kvgraph.arrays.cutting import python_lists
from kvgraph.graph.adjacency import Adjacency
from kvgraph.graph.columns import VertexColumn, span_bytes
from kvgraph.graph.partitioning import Partitioning
from kvgraph.runtime.context import ExecutionContext


@dataclass
class Contents:
    """This worker's shard of a graph. Use `dataclasses.replace` to derive another."""

    ids: VertexColumn
    attributes: dict[str, VertexColumn]
    edges: Adjacency
    num_edges: int
    directed: bool
    details: dict[str, Any] = field(default_factory=dict)
    _fingerprint: str = field(default="", init=False, repr=False, compare=False)

    @property
    def partitioning(self) -> Partitioning:
        return self.edges.partitioning

    @property
    def has_text_ids(self) -> bool:
        return not self.ids.is_plain

    @property
    def pinned_bytes(self) -> int:
        """The bytes of this graph that the memory backend holds."""
        parts: list[Any] = [self.ids, *self.attributes.values(), self.edges]
        return sum(block.nbytes for part in parts for block in part.all_blocks() if block.pinned)

    @cached_property
    def block_bytes(self) -> int:
        """About the most bytes of the graph that are read at once. It is kept, since every call asks."""
        return max(self.edges.block_bytes, span_bytes([self.ids, *self.attributes.values()]))

    def in_edges(self, ctx: ExecutionContext) -> Adjacency:
        return self.edges.reverse(ctx) if self.directed else self.edges

    def id_at(self, index: int) -> int | str:
        """Return the id of one of this worker's vertices."""
        partition, local = divmod(index, 1 << self.partitioning.bits)
        found: int | str = self.ids.item(partition, local)
        return found

    def fingerprint(self, ctx: ExecutionContext) -> str:
        """Return a digest of the ids, edges and attributes, however and wherever they are stored."""
        # An interrupted call may have left it on some workers only.
        if not all(ctx.comm.all_gather(bool(self._fingerprint))):
            mine = ctx.threads.by_item(sorted(self.ids.blocks), self._digest)
            digests = sorted(ctx.comm.concatenate(list(mine.items())))
            names = list(self.attributes), list(self.edges.attributes)
            summary = repr((self.directed, self.partitioning.bits, names, digests))
            self._fingerprint = xxhash.xxh3_128_hexdigest(summary.encode())
        return self._fingerprint

    def _digest(self, partition: int) -> str:
        digest = xxhash.xxh3_128()
        for column in (self.ids, *self.attributes.values()):
            digest.update(column_digest(column, partition))
        for block in self.edges.partitions[partition].all_blocks():
            digest.update(block.get()[0].reshape(-1).view(np.uint8).data)
        return digest.hexdigest()


def column_digest(column: VertexColumn, partition: int) -> bytes:
    """Return a digest of a partition's items that ignores the bytes under nulls."""
    digest = xxhash.xxh3_128()
    if column.is_plain:
        for chunk in column.chunks(partition):
            for array in column.kind.flatten(chunk):
                digest.update(array.reshape(-1).view(np.uint8).data)
        return digest.digest()
    # The text of one list of all the items, so that it is the same wherever the blocks are cut.
    digest.update(b"[")
    lists = (items for chunk in column.chunks(partition) for items in python_lists(chunk))
    for number, items in enumerate(lists):
        if number > 0:
            digest.update(b", ")
        digest.update(repr(items)[1:-1].encode())
    digest.update(b"]")
    return digest.digest()
