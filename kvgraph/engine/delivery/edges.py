"""The route along the edges: each broadcast becomes a direct send for each of its sender's edges.

It reads only the senders' edges, so it is the route for few broadcasts. It can deliver any.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from kvgraph.engine.delivery.base import Delivery
from kvgraph.engine.delivery.channels import DIRECT, PENDING, broadcast_key, number_of
from kvgraph.engine.delivery.kinds import BroadcastKind, as_direct_sends
from kvgraph.graph.adjacency import Adjacency


class AlongEdges(Delivery):
    def send(self) -> None:
        mail = self._mail
        senders = sorted(mail.channels.waiting(PENDING))
        for kind in mail.counts.waiting_broadcasts():
            work = partial(self._send_range, kind, mail.edges_of(kind))
            mail.ctx.threads.run(senders, work, mail.graph.partitioning.group)

    def _send_range(
        self, kind: BroadcastKind, edges: Adjacency, thread: int, first: int, partitions: Iterator[int]
    ) -> None:
        channels = self._mail.channels
        partitioning = self._mail.graph.partitioning
        buffers = channels.buffers(thread, DIRECT, partitioning.partitions)
        buffers.sink = channels.to_current
        buffers.key = broadcast_key(kind, first)
        for partition in partitions:
            pending = number_of(partition, PENDING, kind)
            for senders, broadcasts in channels.current.scan(pending):
                sends = as_direct_sends(edges.partitions[partition], senders, broadcasts, kind.weighting)
                for targets, messages, which in sends:
                    buffers.send(targets, partitioning.bits, messages, which)
            channels.current.clear(pending)
        buffers.release()
