"""Plans that ask for each route, and a way to see which routes a run has really taken."""

import logging
import re
from collections import Counter
from contextlib import contextmanager
from unittest import mock

from hypothesis import strategies as st

from kvgraph.engine.delivery.plan import FrontierLimits, Plan, Route
from kvgraph.engine.delivery.planner import asking_for
from kvgraph.engine.runners.frontier.runner import FrontierRunner

WIDTHS = st.sampled_from([2, 1, 3, 5, 16])
STRIPES = st.sampled_from([2, 1, 6])
MAY_FOLD = st.sampled_from([True, True, False])
#: The small-frontier loop leaves when supersteps are too large, buffers overflow or the heap runs out; and
#: it goes by pages for some blocks, or for all.
TIGHT_LIMITS = {
    "pages": FrontierLimits(block_bytes=0, cache_bytes=0),
    "capacity": FrontierLimits(capacity=25, sleepers=8),
    "blocks": FrontierLimits(block_bytes=300),
    "buffers": FrontierLimits(buffer_bytes=100),
}
#: The plans to ask for, by route. With None, a run chooses for itself.
PLANS = {
    "chosen": st.none(),
    "edges": st.builds(Plan, st.just(Route.EDGES), MAY_FOLD),
    "tables": st.builds(Plan, st.just(Route.TABLES), MAY_FOLD),
    "copying waves": st.builds(Plan, st.just(Route.COPYING_WAVES), MAY_FOLD, width=WIDTHS),
    "folding waves": st.builds(Plan, st.just(Route.FOLDING_WAVES), width=WIDTHS, stripe=STRIPES),
    "frontier": st.just(Plan(Route.SMALL_FRONTIER)),
    "pages": st.just(Plan(Route.SMALL_FRONTIER, frontier=TIGHT_LIMITS["pages"])),
    "tight frontier": st.sampled_from(
        [Plan(Route.SMALL_FRONTIER, frontier=limits) for limits in TIGHT_LIMITS.values()]
    ),
}
ANY_PLAN = st.one_of(*PLANS.values())


class _RouteCounter(logging.Handler):
    """Reads the supersteps on each route from the line that ends a stage."""

    def __init__(self):
        super().__init__()
        self.supersteps = Counter()

    def emit(self, record):
        for route in Route:
            found = re.search(rf"(\d[\d,]*)(?<!,) {route.value}[,)]", record.getMessage())
            if found:
                self.supersteps[route] += int(found[1].replace(",", ""))


@contextmanager
def following(plan):
    """Ask for a plan. Gives a Counter of the supersteps that each route has had."""
    logger = logging.getLogger("kvgraph")
    level = logger.level
    counter = _RouteCounter()
    logger.setLevel(logging.INFO)
    logger.addHandler(counter)
    try:
        with asking_for(plan):
            yield counter.supersteps
    finally:
        logger.removeHandler(counter)
        logger.setLevel(level)


@contextmanager
def frontier(mode="on"):
    """Ask for the small-frontier loop, "on" or with one of TIGHT_LIMITS. Gives each call's supersteps."""
    done = []
    run_supersteps = FrontierRunner.run_supersteps

    def counted(self, count):
        counts = run_supersteps(self, count)
        done.append(len(counts))
        return counts

    limits = None if mode == "on" else TIGHT_LIMITS[mode]
    with (
        mock.patch.object(FrontierRunner, "run_supersteps", counted),
        asking_for(Plan(Route.SMALL_FRONTIER, frontier=limits)),
    ):
        yield done
