"""Real worker processes for the tests, and ways to steer them."""

import contextlib
import logging
import os
import signal
import time
from pathlib import Path
from unittest import mock

import numpy as np
from distributed import Client, Nanny, Scheduler, SpecCluster

from kvgraph.cluster.client.placing import Placer
from kvgraph.cluster.client.workers import Workers
from kvgraph.cluster.transport import pickling

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}


class Rig:
    """Single-thread workers, each with a scratch folder and a working folder of its own."""

    def __init__(self, folder, count):
        self.folder, self.count = folder, count
        options = {**LOOPBACK, "nthreads": 1, "memory_limit": None, "silence_logs": logging.CRITICAL}
        workers = {
            number: {"cls": Nanny, "options": {**options, "local_directory": str(folder / f"worker{number}")}}
            for number in range(count)
        }
        scheduler = {"cls": Scheduler, "options": {**LOOPBACK, "dashboard": False}}
        self.cluster = SpecCluster(workers, scheduler, silence_logs=logging.CRITICAL)
        self.client = Client(self.cluster, set_as_default=False)
        self.workers = Workers.of(self.client)
        #: The addresses that the client is not to see.
        self.hidden = set()
        listed = self.workers._addresses

        async def addresses():
            return await listed() - self.hidden

        self.workers._addresses = addresses

    def close(self):
        self.client.close()
        self.cluster.close()

    def use(self, count):
        """Let the client see so many workers, once the nannies have replaced any that were killed."""
        self.client.wait_for_workers(self.count, timeout=300)
        self.hidden = set(sorted(self.client.nthreads())[count:])
        return self.client

    def on_workers(self, function, *args):
        """Call a function of the tests' in every worker process that is running now."""
        return self.client.run(_call, pickling.pack((function, args)))

    @contextlib.contextmanager
    def patched(self, make_patch, *args):
        """Apply `make_patch(*args)`, a mock.patch, on every worker."""
        self.on_workers(lambda: make_patch(*args).start() and None)
        try:
            yield
        finally:
            self.client.run(_stop_patches)

    @contextlib.contextmanager
    def moving(self, other_plan=None):
        """Migrate after each of a stage's first supersteps and then every seventh. Yield the plans.

        Each gives one partition to the next worker.
        """
        plans = []

        def plan(placer, weights, current):
            owners = list(current or [0] * len(weights))
            chosen = len(plans) * 5 % len(owners)
            owners[chosen] = (owners[chosen] + 1) % len(placer.members)
            plans.append(tuple(owners))
            return plans[-1]

        due = "kvgraph.cluster.worker.migration.MigratingTask.is_due"
        with (
            self.patched(mock.patch, due, lambda _, run: run.superstep < 8 or run.superstep % 7 == 0),
            mock.patch.object(Placer, "plan", other_plan or plan),
        ):
            yield plans

    def killing(self, marker, after):
        """Have one worker kill itself when it has computed `after` partitions, and is about to do another."""
        return self.patched(_killer, str(marker), after)

    def held(self):
        return sum(self.client.run(_held).values())


def _call(packed):
    function, args = pickling.unpack(packed)
    return function(*args)


def _stop_patches():
    mock.patch.stopall()


def _held(dask_worker):
    return len(dask_worker.extensions["kvgraph"].held) if "kvgraph" in dask_worker.extensions else 0


# Dask would pickle these by a name that the workers cannot import.
for _function in (_call, _stop_patches, _held):
    _function.__module__ = "__main__"


def _killer(marker, after):
    from kvgraph.engine.runners.runner import Runner

    computed = []
    move_to = Runner.move_to

    def count_and_move(runner, partition):
        computed.append(None)
        if len(computed) > after:
            with contextlib.suppress(FileExistsError):
                Path(marker).touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)
        move_to(runner, partition)

    return mock.patch.object(Runner, "move_to", count_and_move)


def eventually(condition):
    """Wait for something that happens in the background."""
    deadline = time.monotonic() + 120
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def random_edges(vertices=300, edges=1500, seed=1):
    """Sources, targets and weights, with skewed degrees, loops, parallel edges and scattered ids."""
    random = np.random.default_rng(seed)
    ids = random.permutation(vertices) * 7 - 100
    sources, targets = ids[(random.random((2, edges)) ** 2 * vertices).astype(int)]
    return sources, targets, random.random(edges)


def assert_same(found, expected):
    """Two results, bit for bit."""
    assert list(found.columns) == list(expected.columns)
    for name in expected.columns:
        ours, theirs = found.to_numpy(name), expected.to_numpy(name)
        assert ours.dtype == theirs.dtype
        assert (
            ours.tolist() == theirs.tolist() if ours.dtype.hasobject else ours.tobytes() == theirs.tobytes()
        )
    assert repr(found.aggregated) == repr(expected.aggregated)
    assert found.converged == expected.converged
    assert (found.graph is None) == (expected.graph is None)
    if expected.graph is not None:
        assert_same_graph(found.graph, expected.graph)


def assert_same_graph(found, expected):
    assert repr(found) == repr(expected)
    assert found.vertices().read_all().equals(expected.vertices().read_all())
    assert found.edges(both_ways=True).read_all().equals(expected.edges(both_ways=True).read_all())
