"""SIGKILL at seeded random moments. Set KVGRAPH_KILLS=200 for the long version.

The test starts this module as a program. That compiles the jobs once and forks for every run, which is
safe there and not in pytest's process, where other tests may have left threads.
"""

import itertools
import json
import os
import random
import signal
import subprocess
import sys
import time
import traceback
from collections import Counter
from pathlib import Path

import pytest

from kvgraph.options import BACKENDS
from tests.engine.checkpoint_jobs import INTERPRETED, JOBS, outcome, random_graph

pytestmark = pytest.mark.long

KILLS = int(os.environ.get("KVGRAPH_KILLS", 20))


def test_killed_runs_resume_to_the_same_bits(tmp_path):
    command = [sys.executable, "-m", "tests.engine.test_checkpoint_kills", tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    assert "damaged" not in done.stderr
    counts = json.loads(done.stdout) | {"resumed": done.stderr.count("resuming")}
    print(counts)
    assert all(counts[f"kills on {store}"] >= KILLS // 4 for store in BACKENDS)
    assert counts["kills while writing"] >= KILLS // 10 and counts["resumed"] >= KILLS // 4


class Attempt:
    """One run of a job in a process of its own, which fails unless it gets the expected outcome."""

    def __init__(self, job, graph, expected, **options):
        self.folder = options["checkpoint"]
        self.leftovers = self.unfinished_files() if self.folder.exists() else set()
        self.pid = os.fork()
        if not self.pid:
            try:
                assert outcome(job(graph, **options)) == expected, options
                os._exit(0)
            except BaseException:
                traceback.print_exc()
                os._exit(1)

    def unfinished_files(self):
        return {name for name in os.listdir(self.folder) if "partial" in name}

    def has_ended(self):
        return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def is_writing(self):
        return bool(self.unfinished_files() - self.leftovers)

    def kill(self, delay, when_writing):
        """Return whether it was still running."""
        time.sleep(delay)
        while when_writing and not (self.is_writing() or self.has_ended()):
            time.sleep(0.0001)
        os.kill(self.pid, signal.SIGKILL)
        return self.wait() == -signal.SIGKILL

    def wait(self):
        status = os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return status


def kill_runs(place):
    """Kill each job up to three times in a row, and let it end on any backend."""
    rng, counts, folder = random.Random(5), Counter(), place / "checkpoints"
    folder.mkdir()
    graphs = dict.fromkeys(JOBS, random_graph(9000, 30_000)) | dict.fromkeys(
        INTERPRETED, random_graph(200, 600)
    )
    expected, seconds = {}, {}
    for name, job in JOBS.items():
        job(graphs[name], message_memory=0, scratch=place)  # compiles what spilling needs, too
        started = time.perf_counter()
        expected[name] = outcome(job(graphs[name], checkpoint=folder, checkpoint_every=1))
        seconds[name] = time.perf_counter() - started
        assert expected[name] == outcome(job(graphs[name]))

    def start(name, store):
        options = {"threads": rng.randint(1, 3), "checkpoint_every": rng.randint(1, 3)}
        options |= {} if store == "memory" else {"message_memory": rng.choice([0, 20_000])}
        options |= {"store": store, "scratch": place, "checkpoint": folder}
        return Attempt(JOBS[name], graphs[name], expected[name], **options)

    for name in itertools.cycle(JOBS):
        if counts["kills"] >= KILLS:
            return counts
        for _ in range(rng.randint(1, 3)):
            store = BACKENDS[counts["kills"] % len(BACKENDS)]
            attempt = start(name, store)
            if attempt.kill(rng.random() * seconds[name], when_writing=rng.random() < 0.5):
                counts.update(["kills", f"kills on {store}", f"kills of {name}"])
                counts["kills while writing"] += attempt.is_writing()
        assert start(name, rng.choice(BACKENDS)).wait() == 0
        assert os.listdir(folder) == []


if __name__ == "__main__":
    print(json.dumps(kill_runs(Path(sys.argv[1]))))
