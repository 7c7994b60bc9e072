"""The registers: an array of int64 that a thread's compiled program and its Python side share.

After the fixed ones come three for each aggregator, and three for each *slot*. A slot is for ids, offsets,
a column of edges or an attribute: an address, and the first and last positions that it covers. It is empty
until the program first asks for it, and is then filled by a callback. So a superstep reads only the blocks
that its active vertices use.
"""

from __future__ import annotations

from kvgraph.engine.delivery.kinds import KINDS

(
    # Set for a range of partitions. PRIORITY is a float. The four from LOGS are the requests' send buffers.
    LOADER, CANCELLED, DIRECT_BUFFERS, SUPERSTEP, PRIORITY, NUM_VERTICES, BITS, SEED, VALUE, LOGS, _, _, _,
    # How many indexes there are, removed vertices' too; and the send buffers for emitted rows.
    INDEXES, EMITTED,
    # In the small-frontier loop: its state, and the function that sets up the next span. Otherwise zeros.
    FRONTIER, ADVANCE,
    # The partition, and the addresses of its flags and alarms.
    PARTITION, START, FLAGS, ALARMS,
    # The span of local vertices, and its values from BASE on. With SKIPPING, only those in the batch count.
    FROM, TO, SKIPPING, VALUES, BASE,
    # The batch of messages: its unread positions, and the addresses of its arrays.
    CURSOR, BATCH_END, BATCH_IDS, BATCH_OFFSETS, LIST_OFFSETS, MESSAGES,
    # The vertex being computed. ALARM is a float: the priority that it sleeps until.
    LOCAL, HALTED, DRAWS, ALARM,
    # Counted by the kernel.
    ACTIVE, REPEATED,
    # The first of three for each kind of broadcast.
    BROADCASTS,
) = range(39)  # fmt: skip
FIXED_REGISTERS = BROADCASTS + 3 * len(KINDS)
#: A kind's registers: its send buffers, the edges that it has yet to go along, and its last local sender.
BUFFERS, EDGES, LAST_SENDER = range(3)
#: An aggregator's registers: its array's address, whether the fold has begun, and its carries' address.
_, STARTED, CARRIES = range(3)
#: That array holds this partition's fold, last superstep's value, and a contribution.
FOLD, PREVIOUS, CONTRIBUTION = range(3)
