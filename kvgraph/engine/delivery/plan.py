"""The plan of a superstep: a pure function of sizes, with every threshold that chooses between routes.

A plan changes time and memory, and never a result. So it may look at the budget and the threads.
"""

from __future__ import annotations

import enum
import sys
from dataclasses import dataclass, field
from typing import NamedTuple

from kvgraph.arrays.cutting import BLOCK_BYTES
from kvgraph.engine.delivery.kinds import BroadcastKind
from kvgraph.graph.routing import LISTING_BYTES

#: Routing tables pay once this share of the edges carries a broadcast. Below it, scanning them costs more.
_ROUTED_SHARE = 0.25
#: The most partitions in a wave of copies. A wider one gains no more from the cache.
_MAX_COPYING_WIDTH = 16
#: Writing a byte of copies in small blocks and reading it back costs as much as this many plain reads.
_SPILL_COST = 4

#: The most messages and awake vertices of a superstep in the small-frontier loop, whose arrays are fixed.
FRONTIER_CAPACITY = 1 << 16
#: The most bytes of a superstep's messages there.
FRONTIER_MESSAGE_BYTES = 1 << 20
#: Up to this many messages for each partition, that loop's one thread is quicker than all threads elsewhere.
_FRONTIER_MESSAGES_PER_PARTITION = 4096
#: Small supersteps in a row before that loop takes over. A short run should not wait to compile it.
_PATIENCE = 4
#: The same where supersteps are small only because the graph is: such a run is likely to end soon.
_PATIENCE_ON_SMALL_GRAPHS = 256
#: A superstep is small for its graph if the vertices outnumber its work by more than this factor.
_SPARSENESS = 16
#: With this many partitions even a small superstep is slow, so that loop takes over at once.
_MANY_PARTITIONS = 24
#: That loop's cache of pages gets this share of its memory, up to a size that holds a few supersteps' pages.
_CACHE_SHARE = 0.05
_MAX_CACHE_BYTES = 16 << 20
#: Its heap gets at most this share, and an entry has an alarm and an index.
_HEAP_SHARE = 0.05
_SLEEPER_BYTES = 8 + 4
#: A heap with an entry for this share of the vertices lasts long enough to repay the pass that fills it.
_SLEEPING_SHARE = 1 / 16
#: Reading one page takes as long as reading this many bytes of a whole block.
_PAGE_COST = 4096
#: A block that costs less than this many pages is read whole at once.
_FEW_PAGES = 16

#: The bytes of a slot's number, which goes with each copy unless every slot gets one.
_SLOT_BYTES = 4
#: The bytes of a local index: a slot's sender, or an in-edge's target.
_LOCAL_BYTES = 2
#: The bytes of an edge's weight.
_WEIGHT_BYTES = 8
#: The bytes that say whether a vertex has sent, or has a fold.
_MARK_BYTES = 1


class Route(enum.Enum):
    """The ways in which broadcasts reach their targets. The values are the log's words."""

    NO_BROADCASTS = "without broadcasts"
    EDGES = "with broadcasts along edges"
    TABLES = "with routed broadcasts"
    COPYING_WAVES = "with broadcasts in waves of copies"
    FOLDING_WAVES = "with broadcasts in waves of folds"
    SMALL_FRONTIER = "in the small-frontier loop"


_THROUGH_TABLES = (Route.TABLES, Route.COPYING_WAVES, Route.FOLDING_WAVES)


class FrontierLimits(NamedTuple):
    """The small-frontier loop's limits, beside the budget."""

    #: A superstep's messages and awake vertices. With more, it hands the run back.
    capacity: int = FRONTIER_CAPACITY
    #: The bytes of one send buffer. It hands the run back when one is full.
    buffer_bytes: int = sys.maxsize
    #: The bytes of the blocks that it holds, and of its cache of pages for the other blocks.
    block_bytes: int = sys.maxsize
    cache_bytes: int = _MAX_CACHE_BYTES
    #: The entries in its heap of sleepers.
    sleepers: int = sys.maxsize


class FrontierRoom(NamedTuple):
    """How the small-frontier loop divides its memory. The fields are those of `FrontierLimits`."""

    block_bytes: int
    cache_bytes: int
    sleepers: int

    @property
    def heap_bytes(self) -> int:
        return self.sleepers * _SLEEPER_BYTES


class Plan(NamedTuple):
    """What one worker does to deliver a superstep's messages."""

    route: Route
    #: Whether a thread has room for a message for each vertex of a partition. If not, inboxes sort.
    may_fold: bool = True
    #: For waves: the partitions in each, and the bytes that a thread holds for one.
    width: int = 0
    wave_bytes: int = 0
    #: For waves of folds: the partitions whose broadcasts make one block.
    stripe: int = 0
    #: For the small-frontier loop, and only then.
    frontier: FrontierLimits | None = None

    def __str__(self) -> str:
        return self.route.value


#: The plan of a run's first superstep, before which nothing has been sent.
IDLE = Plan(Route.NO_BROADCASTS)


class ProgramSizes(NamedTuple):
    #: The bytes of a message, or of one item if messages vary in length.
    message_bytes: int
    varying: bool
    #: The bytes of a vertex's fold, or None if the program has to be able to get its messages uncombined.
    fold_bytes: int | None
    #: Whether the small-frontier loop can run it: compiled, by vertex, and never changing the graph.
    suits_frontier: bool


class WorkerSizes(NamedTuple):
    threads: int
    #: The bytes of the buffer pool, and those of them that large arrays may take.
    pool: int
    spare: int
    #: The bytes of a thread's workspace that are for a fold, and for a wave.
    fold_room: int
    wave_room: int
    #: Whether it has a disk to spill to, and whether any message may stay in memory.
    spills: bool
    buffers_messages: bool
    #: The partitions that it owns.
    partitions: int
    #: The slots of all those, and of the largest, in the tables of the kinds to deliver. See `needs_tables`.
    slots: int = 0
    most_slots: int = 0


class Streak(NamedTuple):
    """What earlier supersteps say about entering the small-frontier loop."""

    #: The small supersteps in a row, just before this one.
    length: int = 0
    #: It multiplies the wait, and doubles whenever entering has not paid.
    backoff: int = 1


@dataclass(slots=True)
class Sizes:
    """All that a plan depends on. Every worker has the same, but for `rank`."""

    vertices: int
    edges: int
    partitions: int
    #: The vertices of a full partition, and the edges of a full block.
    partition_size: int
    block_edges: int
    program: ProgramSizes
    #: The vertices that are awake, and the direct sends on their way.
    awake: int
    direct: int
    #: The edges that broadcasts are to travel along, for each kind that has any.
    broadcasts: dict[BroadcastKind, int]
    #: Whether a vertex has made two broadcasts of one kind.
    repeated: bool
    workers: list[WorkerSizes]
    #: The worker that the plan is for.
    rank: int = 0
    streak: Streak = field(default_factory=Streak)
    #: False if the small-frontier loop has just given up on this superstep.
    may_enter: bool = True
    #: A plan to follow whatever it costs, wherever its route can deliver the superstep at all.
    asked: Plan | None = None

    @property
    def work(self) -> int:
        """The awake vertices and the messages."""
        return self.awake + self.direct + sum(self.broadcasts.values())

    @property
    def all_send(self) -> bool:
        """Whether every edge carries a broadcast of each kind, so that every slot gets a copy."""
        return all(edges == self.edges for edges in self.broadcasts.values())


def choose_plan(sizes: Sizes) -> Plan:
    """Return the plan for the next superstep."""
    limits = _frontier_limits(sizes)
    if limits:
        return Plan(Route.SMALL_FRONTIER, frontier=limits)
    may_fold = _has_fold_room(sizes, sizes.workers[sizes.rank])
    if sizes.asked and not sizes.asked.may_fold:
        may_fold = False
    if not sizes.broadcasts:
        return Plan(Route.NO_BROADCASTS, may_fold)
    if not needs_tables(sizes):
        return Plan(Route.EDGES, may_fold)
    waves = _asked_waves(sizes, sizes.asked) if sizes.asked else _chosen_waves(sizes)
    return waves or Plan(Route.TABLES, may_fold)


def needs_tables(sizes: Sizes) -> bool:
    """Do the broadcasts go through routing tables? Only then does `choose_plan` read the workers' slots.

    Making the tables takes a pass over the edges, so ask this before measuring them.
    """
    if not sizes.broadcasts or sizes.repeated or _frontier_limits(sizes):
        return False
    if not all(_has_fold_room(sizes, worker) for worker in sizes.workers):
        return False  # a partition's broadcasts are first spread out by sender, which takes the same room
    if sizes.asked:
        return sizes.asked.route in _THROUGH_TABLES
    return sum(sizes.broadcasts.values()) >= _ROUTED_SHARE * sizes.edges * len(sizes.broadcasts)


def _has_fold_room(sizes: Sizes, worker: WorkerSizes) -> bool:
    if sizes.program.varying:
        return False
    room = worker.fold_room
    if worker.spills:  # the pool can make way, which costs far less than sorting every message
        room = max(room, worker.pool // 2 // worker.threads)
    return sizes.program.message_bytes * sizes.partition_size <= room


# The small-frontier loop


def streak_after_superstep(sizes: Sizes) -> Streak:
    """Return the streak with the superstep that has these sizes."""
    length = sizes.streak.length + 1 if _is_small(sizes) else 0
    return Streak(length, sizes.streak.backoff)


def streak_after_frontier(streak: Streak, supersteps: int, was_stopped: bool) -> Streak:
    """Return the streak after a stay in the loop. `was_stopped` says that a cap or a checkpoint ended it."""
    if supersteps >= _PATIENCE:
        return Streak(streak.length, backoff=1)
    if was_stopped:
        return streak
    return Streak(length=0, backoff=2 * streak.backoff)


def frontier_room(limits: FrontierLimits, memory: int, may_sleep: int) -> FrontierRoom:
    """Divide the loop's bytes of `memory`. `may_sleep` is the number of vertices that may sleep."""
    memory = max(memory, 0)
    cache_bytes = min(int(memory * _CACHE_SHARE), limits.cache_bytes)
    sleepers = int(min(may_sleep * _SLEEPING_SHARE, memory * _HEAP_SHARE / _SLEEPER_BYTES))
    sleepers = min(max(sleepers, FRONTIER_CAPACITY), limits.sleepers)
    block_bytes = max(memory - cache_bytes - sleepers * _SLEEPER_BYTES, 0)
    return FrontierRoom(min(block_bytes, limits.block_bytes), cache_bytes, sleepers)


def column_allowances(room: FrontierRoom, column_bytes: dict[int, int]) -> dict[int, int]:
    """Return the bytes of each column that the loop may hold. Room is kept for all of the earlier ones."""
    allowances = {}
    left = room.block_bytes
    for column, size in column_bytes.items():
        allowances[column] = min(size, left)
        left -= allowances[column]
    return allowances


def reads_before_loading(block_bytes: int) -> int:
    """Return how often the loop reads pages of a block on disk, before it reads and holds the whole block.

    By then the pages have cost as much as the block. So a run that uses little of a block never reads it,
    and one that uses much pays at most twice.
    """
    pages = block_bytes // _PAGE_COST
    return pages if pages >= _FEW_PAGES else 0


def _frontier_limits(sizes: Sizes) -> FrontierLimits | None:
    """Return the limits of the small-frontier loop, if it is to take this superstep."""
    capacity = _frontier_capacity(sizes)
    if not capacity or not sizes.may_enter:
        return None
    if sizes.asked:
        if sizes.asked.route is not Route.SMALL_FRONTIER or sizes.work > capacity:
            return None
        limits = sizes.asked.frontier or FrontierLimits()
        return limits._replace(capacity=min(limits.capacity, capacity))
    wait = (_patience(sizes) + 1) * sizes.streak.backoff
    if streak_after_superstep(sizes).length < wait:
        return None
    return FrontierLimits(capacity)


def _frontier_capacity(sizes: Sizes) -> int:
    """Return the most messages and awake vertices of a superstep there, or 0 if the run cannot enter."""
    if not sizes.program.suits_frontier or len(sizes.workers) > 1 or sizes.partitions > FRONTIER_CAPACITY:
        return 0
    fitting = FRONTIER_MESSAGE_BYTES // sizes.program.message_bytes
    return min(FRONTIER_CAPACITY, _FRONTIER_MESSAGES_PER_PARTITION * sizes.partitions, fitting)


def _is_small(sizes: Sizes) -> bool:
    """Could the superstep double, and still fit in the loop? Its messages stay in memory there."""
    return 2 * sizes.work <= _frontier_capacity(sizes) and sizes.workers[sizes.rank].buffers_messages


def _patience(sizes: Sizes) -> int:
    if sizes.partitions >= _MANY_PARTITIONS:
        return 0
    if _SPARSENESS * sizes.work < sizes.vertices:
        return _PATIENCE
    return _PATIENCE_ON_SMALL_GRAPHS


# Waves


def _chosen_waves(sizes: Sizes) -> Plan | None:
    """Return waves if the copies would crowd any worker's memory, and every worker can make waves."""
    if not any(_is_crowded(sizes, worker) for worker in sizes.workers):
        return None
    plans = [_copying_waves(sizes, worker) or _folding_waves(sizes, worker) for worker in sizes.workers]
    return plans[sizes.rank] if all(plans) else None


def _asked_waves(sizes: Sizes, asked: Plan) -> Plan | None:
    worker = sizes.workers[sizes.rank]
    if asked.route is Route.COPYING_WAVES:
        return _copying_plan(sizes, worker, asked.width)._replace(may_fold=asked.may_fold)
    if asked.route is Route.FOLDING_WAVES and sizes.program.fold_bytes:
        return _folding_plan(sizes, worker, asked.width, asked.stripe)
    return None


def _is_crowded(sizes: Sizes, worker: WorkerSizes) -> bool:
    """Would a worker's copies fill half of its pool, and be more than a broadcast for each vertex?"""
    return worker.spills and _copies_bytes(sizes, worker) > max(worker.pool // 2, _posted_bytes(sizes))


def _copying_waves(sizes: Sizes, worker: WorkerSizes) -> Plan | None:
    """Return waves of copies, if a broadcast for each vertex fits in memory beside them."""
    if _posted_bytes(sizes) > worker.spare:
        return None
    partition_bytes = max(worker.most_slots, 1) * max(_copy_bytes(sizes) + _LOCAL_BYTES, LISTING_BYTES)
    fitting = worker.wave_room // partition_bytes
    if not fitting:
        if partition_bytes * worker.threads > worker.spare // 2:
            return None
        fitting = 1  # the pool makes way for what a workspace is too small for
    return _copying_plan(sizes, worker, min(fitting, _MAX_COPYING_WIDTH, _widest(worker)))


def _folding_waves(sizes: Sizes, worker: WorkerSizes) -> Plan | None:
    """Return waves of folds, if reading all broadcasts for each wave costs less than spilling the copies."""
    if not sizes.program.fold_bytes:
        return None
    # The other half of a wave's room is for stripes.
    room = worker.wave_room // 2 + worker.spare // worker.threads
    if worker.most_slots * LISTING_BYTES > room:
        return None
    width = min(room // _folding_partition_bytes(sizes, worker), _widest(worker))
    # There are `partitions / width` waves, so both costs are multiplied by the width.
    reading = max(worker.partitions, 1) * _posted_bytes(sizes)
    spilling = width * _SPILL_COST * _copies_bytes(sizes, worker)
    if reading > spilling:
        return None
    stripe_room = min(worker.wave_room // 3, BLOCK_BYTES)
    stripe = max(stripe_room // (sizes.program.message_bytes * sizes.partition_size), 1)
    return _folding_plan(sizes, worker, width, stripe)


def _copying_plan(sizes: Sizes, worker: WorkerSizes, width: int) -> Plan:
    wave_bytes = width * worker.most_slots * (_copy_bytes(sizes) + _LOCAL_BYTES)
    return Plan(Route.COPYING_WAVES, width=width, wave_bytes=wave_bytes)


def _folding_plan(sizes: Sizes, worker: WorkerSizes, width: int, stripe: int) -> Plan:
    """A thread holds its partitions' folds, a stripe, and one partition's copies from that stripe."""
    stripe = min(stripe, sizes.partitions)
    stripe_bytes = stripe * sizes.partition_size * sizes.program.message_bytes
    wave_bytes = width * _folding_partition_bytes(sizes, worker) + 2 * stripe_bytes
    return Plan(Route.FOLDING_WAVES, width=width, wave_bytes=wave_bytes, stripe=stripe)


def _widest(worker: WorkerSizes) -> int:
    """Return the greatest width that still leaves a wave for each thread."""
    return -(-max(worker.partitions, 1) // worker.threads)


def _copy_bytes(sizes: Sizes) -> int:
    """Return the bytes of the copy for one slot."""
    return sizes.program.message_bytes + (0 if sizes.all_send else _SLOT_BYTES)


def _copies_bytes(sizes: Sizes, worker: WorkerSizes) -> int:
    """Return the bytes of a worker's copies, if the same share of the slots gets one as of the edges."""
    all_slots_bytes = worker.slots * _copy_bytes(sizes)
    return all_slots_bytes * sum(sizes.broadcasts.values()) // (len(sizes.broadcasts) * sizes.edges)


def _posted_bytes(sizes: Sizes) -> int:
    """Return the bytes of a broadcast of each kind for each vertex."""
    vertex_bytes = sizes.program.message_bytes + (0 if sizes.all_send else _MARK_BYTES)
    return len(sizes.broadcasts) * sizes.vertices * vertex_bytes


def _folding_partition_bytes(sizes: Sizes, worker: WorkerSizes) -> int:
    """Return the bytes of one partition's senders, two blocks of its in-edges, and its folds."""
    assert sizes.program.fold_bytes
    edge_bytes = _LOCAL_BYTES
    if any(kind.weighting for kind in sizes.broadcasts):
        edge_bytes += _WEIGHT_BYTES
    senders = worker.most_slots * _LOCAL_BYTES
    folds = sizes.partition_size * (sizes.program.fold_bytes + _MARK_BYTES)
    return senders + 2 * sizes.block_edges * edge_bytes + folds
