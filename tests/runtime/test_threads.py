import itertools
import threading
from contextlib import closing

import pytest

from kvgraph.cancellation import check_cancelled
from kvgraph.runtime.threads import WorkerThreads, ordered_map


@pytest.mark.parametrize("threads", [0, 1, 5])
def test_stretches_are_neighbours_of_one_group_and_cover_everything(threads):
    items, stretches = list(range(0, 600, 3)), []
    with closing(WorkerThreads(threads)) as threads:
        threads.run(
            items, lambda _, first, stretch: stretches.append((first, list(stretch))), lambda n: n // 100
        )
    assert [item for _, stretch in sorted(stretches) for item in stretch] == items
    assert all(first == stretch[0] and first // 100 == stretch[-1] // 100 for first, stretch in stretches)


def test_a_failure_stops_the_other_lanes():
    started = threading.Event()

    def work(item):
        if item == 0:
            started.wait()
            raise KeyError("first")
        started.set()
        while True:
            check_cancelled()

    with closing(WorkerThreads(2)) as threads, pytest.raises(KeyError, match="first"):
        threads.each([0, 1], work)


def test_ordered_map_keeps_order_and_reads_only_a_little_ahead():
    source = itertools.count()
    assert list(itertools.islice(ordered_map(str, source, 3), 5)) == ["0", "1", "2", "3", "4"]
    assert next(source) <= 9
