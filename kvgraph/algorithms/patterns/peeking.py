"""Looks ahead at an intersection, so that a match for which it is empty need not move there.

Most paths do not close. If the budget has room for a copy of all targets, a match can tell that where it is:
no vertex of the next list is in the sketch of the other. Like the sketch, this changes the time alone.
"""

from __future__ import annotations

import numpy as np

import kvgraph as kg
from kvgraph.algorithms.patterns.lists import Probes
from kvgraph.algorithms.patterns.sketch import may_have, region_of
from kvgraph.algorithms.patterns.thinning import on_any_worker
from kvgraph.algorithms.searches.space import edge_bytes

#: A longer list is not looked at. Some wrong vertex of it would probably pass the sketch.
_LONGEST_LIST = 128
#: A match's targets are prefetched this many matches ahead, and their offset twice as far.
_AHEAD = 8


def copy_lists(job: kg.Job, graphs: dict[bool, kg.Graph], taken: int) -> dict[bool, kg.WholeEdges]:
    """Return a copy of some graphs' targets on every worker, if there is room beside `taken` bytes."""
    needed = sum(edge_bytes(graph, weighted=False) for graph in graphs.values())
    half_the_budget = min(kg.room_for_tasks(job) // 2, 2 * job.spare)
    if on_any_worker(job, taken + needed > half_the_budget):
        return {}
    room = kg.ArrayRoom(job, needed, needed)
    return {incoming: kg.whole_edges(job, room, graph=graph) for incoming, graph in graphs.items()}


@kg.kernel
def may_go_on(copy: kg.WholeEdges, vertices: np.ndarray, probed: Probes) -> np.ndarray:
    """Return for each match whether its vertex's list may share a vertex with the first list to probe."""
    edges = kg.borrowed(copy)
    probes = kg.borrowed(probed)
    last = len(vertices) - 1
    goes_on = np.empty(len(vertices), np.bool_)
    for match in range(len(vertices)):
        kg.prefetch_item(edges.offsets, vertices[min(match + 2 * _AHEAD, last)])
        kg.prefetch_item(edges.targets, edges.offsets[vertices[min(match + _AHEAD, last)]])
        start = edges.offsets[vertices[match]]
        stop = edges.offsets[vertices[match] + 1]
        goes_on[match] = stop - start > _LONGEST_LIST or _has_probable(
            probes, match, edges.targets, start, stop
        )
    return goes_on


def _has_probable(probes: Probes, match: int, targets: np.ndarray, start: int, stop: int) -> bool:
    region = region_of(probes.sketch, probes.vertices[0, match], probes.incoming[0], probes.degrees[0, match])
    found = False
    for edge in range(start, stop):
        # Leaving at the first would make the loop's end wait for the sketch, which is slower.
        found |= may_have(probes.sketch, region, targets[np.uint64(edge)])
    return found
