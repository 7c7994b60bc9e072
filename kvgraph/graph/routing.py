"""Routing tables, which let a broadcast cross to a partition once rather than once for each edge.

As in GraphX, and in Lakhotia, Kannan and Prasanna's partition-centric PageRank (USENIX ATC 2018). The
vertices with an edge into a partition are its *slots*, numbered in order of their indexes.

* The sending side lists, for each destination, its own vertices that have a slot there.
* The receiving side keeps its in-edges in slot order as 16-bit words: the target's local index, with
  the top bit set on the first edge of each slot.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from kvgraph.arrays.items import Piece, concatenate
from kvgraph.compiler.kernels import UNSIZED, array_at, kernel
from kvgraph.graph.edges import TARGET, WEIGHT, EdgePartition
from kvgraph.graph.partitioning import MAX_BITS, Partitioning
from kvgraph.runtime.buffers import CAPACITY, COUNT, ROWS, SendBuffers, buffer_at, ship
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.shuffle import ShuffleWriter, shuffle
from kvgraph.storage.allocator import Block

#: The bit of an in-edge word that is set on the first edge of a slot, and the mask of its local target.
NEXT_SLOT = MAX_BITS
LOCAL_MASK = (1 << MAX_BITS) - 1
#: The working memory that `list_senders` takes for each slot of one partition.
LISTING_BYTES = 8


@dataclass
class Routes:
    """One partition's two halves of the routing tables."""

    #: Blocks of (runs, senders). A run is (destination, length, first slot) for the next `length` senders.
    outgoing: list[Block]
    #: Blocks of in-edge words.
    incoming: list[Block]
    #: A byte for each local vertex: does it have an in-edge?
    reached: Block
    slots: int
    #: Made by `list_senders`, and never saved: a block with the first slot of each partition of senders, and
    #: each slot's local sender.
    senders: list[Block] = field(default_factory=list)

    def in_degrees(self, size: int) -> np.ndarray:
        """Count the in-edges of each of the partition's `size` vertices."""
        counts = (np.bincount(block.get()[0] & LOCAL_MASK, minlength=size) for block in self.incoming)
        return sum(counts, np.zeros(size, np.int64))

    def all_blocks(self) -> list[Block]:
        return [*self.outgoing, *self.incoming, self.reached, *self.senders]


def build_routes(
    ctx: ExecutionContext, partitioning: Partitioning, edges: dict[int, EdgePartition]
) -> dict[int, Routes]:
    """Return each partition's routing tables, from one pass over the edges in source order."""
    outgoing: dict[int, list[Block]] = {}
    # Slots are first numbered from the start of each thread's range, since earlier ranges are not done yet.
    range_of: dict[int, int] = {}
    slots_in: dict[int, np.ndarray] = {}

    def send(partition: int, out: ShuffleWriter) -> None:
        range_of[partition] = out.buffers.key
        slots = slots_in.setdefault(out.buffers.key, np.zeros(partitioning.partitions, np.int64))
        last_sender = np.full(partitioning.partitions, -1, np.int32)
        outgoing[partition] = [
            ctx.allocator.put(
                *_route_block(out.buffers, partitioning.bits, sources, columns[TARGET], last_sender, slots)
            )
            for sources, columns in edges[partition].batches([TARGET])
        ]

    def finish(partition: int) -> Routes:
        blocks = outgoing.pop(partition)
        earlier = slots_before[range_of[partition]]
        if earlier.any():
            for number, block in enumerate(blocks):
                runs, senders = block.get()
                runs = runs.copy()
                runs[:, 2] += earlier[runs[:, 0]]  # each run's first slot, by its destination
                blocks[number] = ctx.allocator.put(runs, senders)
        incoming = []
        reached = np.zeros(partitioning.size(partition), np.uint8)
        for words in _joined(in_edges.scan(partition), 2 << partitioning.edge_bits):
            mark_targets(words, reached)
            incoming.append(ctx.allocator.put(words))
        return Routes(blocks, incoming, ctx.allocator.put(reached), int(total[partition]))

    in_edges = shuffle(ctx, partitioning, np.uint16, send, id_type=None)
    slots_before = {}
    total = np.zeros(partitioning.partitions, np.int64)
    for first, slots in sorted(ctx.comm.concatenate(list(slots_in.items()))):
        slots_before[first] = total
        total = total + slots
    return in_edges.each(finish)


def list_senders(ctx: ExecutionContext, partitioning: Partitioning, routes: dict[int, Routes]) -> None:
    """Fill in `Routes.senders` for each partition, unless that has been done."""
    if all(ctx.comm.all_gather(all(route.senders for route in routes.values()))):
        return

    def send(partition: int, out: ShuffleWriter) -> None:
        with out.buffers.calls():
            for block in routes[partition].outgoing:
                _send_senders(out.buffers.address, *block.get(), partitioning.start(partition))

    def finish(partition: int) -> None:
        indexes = np.concatenate([np.empty(0, np.int32), *(rows for _, rows in arrived.scan(partition))])
        starts = np.arange(partitioning.partitions, dtype=np.int32) << partitioning.bits
        bounds = np.append(indexes.searchsorted(starts), len(indexes)).astype(np.int32)
        local = indexes.astype(np.uint16) & ((1 << partitioning.bits) - 1)
        routes[partition].senders = [ctx.allocator.put(bounds, local)]

    arrived = shuffle(ctx, partitioning, np.int32, send, id_type=None)
    arrived.each(finish)


def route_weights(
    ctx: ExecutionContext,
    partitioning: Partitioning,
    edges: dict[int, EdgePartition],
    routes: dict[int, Routes],
) -> dict[int, list[Block]]:
    """Return the weights of each partition's in-edges, in a block for each of `Routes.incoming`."""

    def send(partition: int, out: ShuffleWriter) -> None:
        own = edges[partition]
        with out.buffers.calls():
            for targets, weights in zip(own.column(TARGET), own.column(WEIGHT), strict=True):
                _send_weights(out.buffers.address, partitioning.bits, targets, weights)

    def finish(partition: int) -> list[Block]:
        length = max((block.length() for block in routes[partition].incoming), default=1)
        return [ctx.allocator.put(weights) for weights in _joined(arrived.scan(partition), length)]

    arrived = shuffle(ctx, partitioning, np.float64, send, id_type=None)
    return arrived.each(finish)


def _route_block(
    buffers: SendBuffers,
    bits: int,
    sources: np.ndarray,
    targets: np.ndarray,
    last_sender: np.ndarray,
    slots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Send a block's in-edge words on their way, and return its runs and senders."""
    openers = np.empty(len(targets) + 1, np.uint32)
    lengths = np.zeros(len(slots), np.int64)
    with buffers.calls():
        count = _open_slots(buffers.address, bits, sources, targets, last_sender, lengths, openers)
    senders = np.empty(count, np.uint16)
    _by_destination(openers, bits, np.cumsum(lengths) - lengths, senders)
    destinations = np.flatnonzero(lengths)
    runs = np.stack([destinations, lengths[destinations], slots[destinations]], axis=1).astype(np.int32)
    slots += lengths
    return runs, senders


def _joined(pieces: Iterator[Piece], length: int) -> Iterator[np.ndarray]:
    """Yield the pieces' messages in new arrays of `length` items. The last may be shorter."""
    waiting: list[np.ndarray] = []
    count = 0
    for _, words in pieces:
        while count + len(words) >= length:
            yield np.concatenate([*waiting, words[: length - count]])
            words = words[length - count :]
            waiting = []
            count = 0
        waiting.append(words)
        count += len(words)
    if count:
        yield concatenate(waiting).copy()


@kernel
def _open_slots(
    buffers: int,
    bits: int,
    sources: np.ndarray,
    targets: np.ndarray,
    last_sender: np.ndarray,
    lengths: np.ndarray,
    openers: np.ndarray,
) -> int:
    """Send a word for each edge, and list (destination, sender) for each edge that opens a slot."""
    count = 0
    for edge in range(len(targets)):
        source = sources[edge]
        destination = np.uint64(targets[edge] >> bits)
        opens = int(last_sender[destination] != source)  # used without a branch: it cannot be predicted
        last_sender[destination] = source
        lengths[destination] += opens
        openers[np.uint64(count)] = (targets[edge] >> bits << bits) | source
        count += opens
        row = buffer_at(buffers, np.int64(destination))
        if row[COUNT] == row[CAPACITY]:
            ship(buffers, np.int64(destination), 0)
        word = (targets[edge] & ((1 << bits) - 1)) | (opens << NEXT_SLOT)
        array_at(row[ROWS], UNSIZED, np.uint16)[np.uint64(row[COUNT])] = word
        row[COUNT] += 1
    return count


@kernel
def _send_senders(buffers: int, runs: np.ndarray, senders: np.ndarray, start: int) -> None:
    position = 0
    for run in range(len(runs)):
        destination = np.int64(runs[run, 0])
        row = buffer_at(buffers, destination)
        for sender in senders[position : position + runs[run, 1]]:
            if row[COUNT] == row[CAPACITY]:
                ship(buffers, destination, 0)
            array_at(row[ROWS], UNSIZED, np.int32)[np.uint64(row[COUNT])] = start + sender
            row[COUNT] += 1
        position += runs[run, 1]


@kernel
def _send_weights(buffers: int, bits: int, targets: np.ndarray, weights: np.ndarray) -> None:
    for edge in range(len(targets)):
        destination = np.int64(targets[edge] >> bits)
        row = buffer_at(buffers, destination)
        if row[COUNT] == row[CAPACITY]:
            ship(buffers, destination, 0)
        array_at(row[ROWS], UNSIZED, np.float64)[np.uint64(row[COUNT])] = weights[edge]
        row[COUNT] += 1


@kernel
def _by_destination(openers: np.ndarray, bits: int, cursors: np.ndarray, senders: np.ndarray) -> None:
    for position in range(len(senders)):
        destination = np.uint64(openers[position] >> bits)
        senders[np.uint64(cursors[destination])] = openers[position] & ((1 << bits) - 1)
        cursors[destination] += 1


@kernel
def mark_targets(words: np.ndarray, reached: np.ndarray) -> None:
    """Flag the local vertices that some 16-bit targets or in-edge words name."""
    for position in range(len(words)):
        reached[words[position] & LOCAL_MASK] = 1
