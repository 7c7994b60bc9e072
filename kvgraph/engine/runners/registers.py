"""The registers: an array of int64 that a thread's compiled program and its Python side share.

First come the fixed ones, then a group for each kind of broadcast, for each aggregator, and for each column
that the program may read. A column is the ids, the offsets, a column of edges or an attribute. Its registers
are zero until the program first asks for it, and a callback then fills them. So a superstep reads only the
blocks that its active vertices use.
"""

from __future__ import annotations

import itertools

from kvgraph.engine.delivery.kinds import KINDS

_numbers = itertools.count()

# These are set for a range of partitions.
LOADER = next(_numbers)  # the callback that fills a column's registers
CANCELLED = next(_numbers)  # the address of the flag that Ctrl-C sets
DIRECT_BUFFERS = next(_numbers)  # the send buffers for direct sends
SUPERSTEP = next(_numbers)
PRIORITY = next(_numbers)  # a float
NUM_VERTICES = next(_numbers)
BITS = next(_numbers)  # the partition of an index is `index >> bits`
SEED = next(_numbers)
VALUE = next(_numbers)  # the address of the copy of the value that the program works on
LOGS, *_ = itertools.islice(_numbers, 4)  # the send buffers of the four logs of requests
INDEXES = next(_numbers)  # how many indexes there are, with those of removed vertices
EMITTED = next(_numbers)  # the send buffers for emitted rows

# These are zero outside the small-frontier loop.
FRONTIER = next(_numbers)  # the address of its state
ADVANCE = next(_numbers)  # the function that sets up its next span

# The partition.
PARTITION = next(_numbers)
START = next(_numbers)  # its first index
FLAGS = next(_numbers)  # the address of its flags
ALARMS = next(_numbers)  # the address of its alarms

# The span of local vertices to compute.
FROM = next(_numbers)
TO = next(_numbers)
SKIPPING = next(_numbers)  # whether only the vertices in the batch are active
VALUES = next(_numbers)  # the address of a slice of the values
BASE = next(_numbers)  # the local index at which that slice starts

# The batch of messages.
CURSOR = next(_numbers)  # its first unread vertex
BATCH_END = next(_numbers)  # the end of its vertices
BATCH_IDS = next(_numbers)  # the address of their local indexes
BATCH_OFFSETS = next(_numbers)  # the address of their offsets into the messages
LIST_OFFSETS = next(_numbers)  # for lists, the address of the messages' offsets into the items
MESSAGES = next(_numbers)  # the address of the messages, or of the lists' items

# The vertex being computed.
LOCAL = next(_numbers)
HALTED = next(_numbers)
DRAWS = next(_numbers)  # the random numbers that it has drawn
ALARM = next(_numbers)  # a float: the priority that it sleeps until

# The kernel counts these.
ACTIVE = next(_numbers)
REPEATED = next(_numbers)  # whether a vertex has made two broadcasts of one kind

#: The size of each group of registers.
GROUP = 3
#: The first register of the kinds' groups, and of the aggregators'.
BROADCASTS = next(_numbers)
AGGREGATORS = BROADCASTS + GROUP * len(KINDS)

#: A kind's group: its send buffers, the edges that it has yet to go along, and its last local sender.
BUFFERS, EDGES, LAST_SENDER = range(GROUP)
#: The registers with those of all kinds.
ALL_EDGES = slice(BROADCASTS + EDGES, AGGREGATORS, GROUP)
ALL_LAST_SENDERS = slice(BROADCASTS + LAST_SENDER, AGGREGATORS, GROUP)

#: An aggregator's group: its array's address, whether the subtotal has begun, and its carries' address.
ARRAY, STARTED, CARRIES = range(GROUP)
#: That array holds this partition's subtotal, last superstep's value, and a contribution.
SUBTOTAL, PREVIOUS, CONTRIBUTION = range(3)

#: A column's group: the address of a part of it, and the positions from FIRST up to STOP that this covers.
ADDRESS, FIRST, STOP = range(GROUP)
