"""Takes the route that a plan names."""

from __future__ import annotations

from kvgraph.engine.delivery.base import Delivery
from kvgraph.engine.delivery.copying_waves import CopyingWaves
from kvgraph.engine.delivery.edges import AlongEdges
from kvgraph.engine.delivery.folding_waves import FoldingWaves
from kvgraph.engine.delivery.kinds import KINDS
from kvgraph.engine.delivery.mail import Mail
from kvgraph.engine.delivery.plan import Plan, Route
from kvgraph.engine.delivery.tables import ThroughTables

#: The small-frontier loop is not here: it delivers its messages itself, in compiled code.
_DELIVERIES: dict[Route, type[Delivery]] = {
    Route.NO_BROADCASTS: Delivery,
    Route.EDGES: AlongEdges,
    Route.TABLES: ThroughTables,
    Route.COPYING_WAVES: CopyingWaves,
    Route.FOLDING_WAVES: FoldingWaves,
}


def deliver(mail: Mail, plan: Plan) -> Delivery:
    """Send the waiting broadcasts on their way, and return what gives the partitions their inboxes."""
    delivery = _DELIVERIES[plan.route](mail, plan)
    counts = mail.counts
    if any(counts.broadcasts):
        delivery.send()
        mail.ctx.comm.barrier()
        counts.direct = counts.messages
        counts.broadcasts = [0] * len(KINDS)
    return delivery


def settle_broadcasts(mail: Mail) -> None:
    """Turn the waiting broadcasts into direct sends, so that the edges may change without changing those."""
    deliver(mail, Plan(Route.EDGES))
