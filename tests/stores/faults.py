"""Kills, power cuts, full disks and damage: `python faults.py FAULT WORKLOAD BACKEND FOLDER COUNT`.

Every use of a store is in a forked child, so that each starts at once and a crash is seen. The workload is a
seeded series of commits. What the store must hold after each comes from a plain model.
"""

import collections
import contextlib
import json
import mmap
import os
import random
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from types import MappingProxyType

import numpy as np

import kvgraph as kg

PARTITIONS, STEP = (0, 1, 2), 9
PHASES = ("opening", "adding", "commit", "compact")
#: Shared with the children: the last commit that returned, the phase, and the commit that a check found.
RETURNED, PHASE, FOUND = range(3)
shared = np.frombuffer(mmap.mmap(-1, 24), np.int64)


class LargeCommits:
    """Commits of thousands of messages, which are written as runs."""

    settings = MappingProxyType({})
    #: The commits from one compaction to the next.
    period = 3
    #: The commits in a store that is then damaged.
    history = 8
    #: The most bytes that are left on a nearly full disk, and the commits that then try to fill them.
    room = 3e6
    filling = 40

    def changes(self, step):
        """Yield (partition, ids to clear or None for all, ids to add, messages). A few commits are huge."""
        chance = np.random.default_rng(step)
        for partition in PARTITIONS:
            count = 120_000 if (step + partition) % 11 == 0 else int(chance.integers(1, 2000))
            cleared = None if (step + 5 * partition) % 16 == 0 else chance.integers(-9000, 9000, 40)
            yield partition, cleared, chance.integers(-9000, 9000, count), chance.random(count)

    def model(self, step):
        held = dict.fromkeys(PARTITIONS, (np.empty(0, np.int64), np.empty(0)))
        for number in range(max(step - 16, 1), step + 1):  # each partition is emptied every 16 commits
            for partition, cleared, ids, messages in self.changes(number):
                old_ids, old = held[partition]
                kept = np.zeros(len(old), bool) if cleared is None else ~np.isin(old_ids, cleared)
                held[partition] = np.append(old_ids[kept], ids), np.append(old[kept], messages)
        return held

    def step_of(self, store):
        return int(store.get(STEP, 0).sum())

    def commit(self, store, step):
        for partition, cleared, ids, messages in self.changes(step):
            store.clear(partition, cleared)
            store.add(partition, ids, messages)
        store.add(STEP, [0], [1.0])
        shared[PHASE] = PHASES.index("commit")
        store.commit()

    def check(self, store):
        """Assert that a store holds one whole commit, and return which."""
        step = self.step_of(store)
        for partition, (ids, messages) in self.model(step).items():
            order = np.argsort(ids, kind="stable")
            batches = list(store.read_batches(partition))
            found_ids = np.concatenate([ids[:0], *(np.repeat(b.ids, np.diff(b.offsets)) for b in batches)])
            assert np.array_equal(found_ids, ids[order]), (step, partition)
            assert store.count(partition) == len(ids)
            assert np.array_equal(np.concatenate([[], *(b.messages for b in batches)]), messages[order])
            for vertex in ids[:5].tolist():
                assert np.array_equal(store.get(partition, vertex), messages[ids == vertex])
        return step


class SmallCommits:
    """One large commit, then appends and acknowledgements, which LMDB and RocksDB make in place."""

    period = 50
    history = 90
    room = 1e5
    filling = 600

    def __init__(self, ids, message, make_id, make_message):
        self.settings = {"ids": ids, "message": message}
        self.ids = [make_id(number) for number in range(300)]
        self.make_message = make_message

    def changes(self, step):
        """Return the ids to add to under the key `step`, their messages, and the id to acknowledge."""
        chance = random.Random(step)
        count = 6000 if step == 1 else chance.choice([1, 1, 3, 40])
        messages = [self.make_message(step + number) for number in range(count)]
        return chance.choices(self.ids, k=count), messages, chance.choice(self.ids)

    def model(self, step):
        """Return each id's keys and messages."""
        held = collections.defaultdict(list)
        for number in range(1, step + 1):
            ids, messages, acknowledged = self.changes(number)
            for vertex, message in zip(ids, messages, strict=True):
                held[vertex].append((number, message))
            held[acknowledged] = [(key, message) for key, message in held[acknowledged] if key > number - 30]
        return held

    def step_of(self, store):
        keys, _ = store.get(STEP, self.ids[0], with_keys=True)
        return int(keys.sum())

    def commit(self, store, step):
        ids, messages, acknowledged = self.changes(step)
        with store.transaction():
            store.add(0, ids, messages, key=step)
            store.clear(0, [acknowledged], through=step - 30)
            store.add(STEP, self.ids[:1], messages[:1], key=step)
            store.clear(STEP, self.ids[:1], through=step - 1)
            shared[PHASE] = PHASES.index("commit")

    def check(self, store):
        """Assert that a store holds one whole commit, and return which."""
        step = self.step_of(store)
        held = self.model(step)
        for vertex in self.ids:
            assert list(zip(*store.get(0, vertex, with_keys=True), strict=True)) == held[vertex], (
                step,
                vertex,
            )
        expected = [(vertex, message) for vertex in sorted(held) for _, message in held[vertex]]
        assert [(vertex, message) for vertex, messages in store.read(0) for message in messages] == expected
        assert store.count(0) == len(expected)
        return step


WORKLOADS = {
    "large": LargeCommits(),
    "small": SmallCommits("int64", "float64", lambda n: (n - 150) << 40, lambda n: n / 4),
    "text": SmallCommits(
        "text", "text", lambda n: f"{'long ' * 150 * (n % 50 == 1)}user {n}", lambda n: f"{n}é" * (n % 9)
    ),
}


def work(backend, path, steps=sys.maxsize):
    shared[PHASE] = PHASES.index("opening")
    with kg.open_store(backend, path=path, memory="64MB", **workload.settings) as store:
        for _ in range(steps):
            shared[PHASE] = PHASES.index("adding")
            step = workload.step_of(store) + 1
            workload.commit(store, step)
            shared[RETURNED] = step
            if step % workload.period == 0:
                shared[PHASE] = PHASES.index("compact")
                store.compact()


def reopen(path, readonly=True):
    with kg.open_store(path=path, readonly=readonly) as store:
        shared[FOUND] = workload.check(store)
        store.verify()


def start(function, *arguments):
    if child := os.fork():
        return child
    try:
        signal.alarm(120)
        function(*arguments)
    except kg.CorruptionError:
        os._exit(2)
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


def finish(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def interrupted(backend, path, chance):
    """Start the workload, and kill it at a random moment of a random phase. Return its phase then."""
    wanted, commits = chance.choice([0, 1, 2, 2, 2, 3, 3]), shared[RETURNED] + chance.randrange(3)
    shared[PHASE] = 0
    child, deadline = start(work, backend, path), time.monotonic() + 60
    while (
        wanted
        and not (shared[PHASE] == wanted and shared[RETURNED] >= commits)
        and time.monotonic() < deadline
    ):
        time.sleep(0.0002)
    time.sleep(chance.random() ** 3 * 0.03)
    os.kill(child, signal.SIGKILL)
    assert finish(child) == -signal.SIGKILL
    return PHASES[shared[PHASE]]


def kills(backend, folder, count, survivor=lambda path: path):
    chance, phases, path = random.Random(0), collections.Counter(), folder / "store"
    assert finish(start(work, backend, path, 1)) == 0
    for number in range(count):
        phases[interrupted(backend, path, chance)] += 1
        assert finish(start(reopen, survivor(path), number % 2)) == 0, number
        assert shared[FOUND] >= shared[RETURNED], number
    return phases | {"commits": int(shared[RETURNED])}


def power_cuts(backend, folder, count):
    """As `kills`, but what is checked is a copy with only the synced bytes, which synced.c has kept."""
    synced = Path(os.environ["SYNCED"])

    def rebuild(inode, target):
        if (listing := synced / f"{inode}.folder").exists():
            target.mkdir()
            for line in listing.read_text().splitlines():
                inode, name = line.split(" ", 1)
                rebuild(inode, target / name)
        else:
            target.write_bytes((synced / str(inode)).read_bytes() if (synced / str(inode)).exists() else b"")

    def survivor(path):
        shutil.rmtree(folder / "survivor", ignore_errors=True)
        rebuild(path.stat().st_ino, folder / "survivor")
        for kept in synced.glob("*.link"):
            if kept.stat().st_nlink == 1:  # no folder will list it again
                kept.write_bytes(b"")
        return folder / "survivor"

    return kills(backend, folder, count, survivor)


def full_disks(backend, folder, count):
    """The folder is a small disk. Fill it to leave less and less room, and commit until that fails."""
    path, ballast, chance, failures = folder / "store", folder / "ballast", random.Random(0), 0

    def work_until_full():
        try:
            work(backend, path, workload.filling)
        except kg.StorageError as error:
            assert f"the disk that holds {path} is full" in str(error), error
            os._exit(3)

    assert finish(start(work, backend, path, 1)) == 0
    for _ in range(count):
        ballast.write_bytes(
            bytes(max(shutil.disk_usage(folder).free - int(chance.random() ** 3 * workload.room), 0))
        )
        status = finish(start(work_until_full))
        assert status in (0, 3), status
        failures += status == 3
        assert finish(start(reopen, path)) == 0 and shared[FOUND] >= shared[RETURNED]
        ballast.unlink()
        assert finish(start(work, backend, path, 1)) == 0
    return {"failures": failures, "commits": int(shared[RETURNED])}


def damages(backend, folder, count):
    """Alter a copy of a store. It must read whole, or raise CorruptionError."""
    chance, outcomes, path, copy = random.Random(0), collections.Counter(), folder / "store", folder / "copy"
    assert finish(start(work, backend, path, workload.history)) == 0

    def flip(data, places):
        for place in places:
            data[place] ^= 1 << chance.randrange(8)
        return data

    def in_page(data, reach):
        return [
            min(chance.randrange(0, len(data), 4096) + chance.randrange(reach), len(data) - 1)
            for _ in range(8)
        ]

    harms = {
        "a bit": lambda data: flip(data, [chance.randrange(len(data))]),
        "page headers": lambda data: flip(data, in_page(data, 40)),
        "every page": lambda data: flip(data, range(chance.randrange(min(len(data), 4096)), len(data), 4096)),
        "the start": lambda data: flip(
            data, [min(chance.choice([0, 4096]) + chance.randrange(160), len(data) - 1)]
        ),
        "cut": lambda data: data[: chance.randrange(len(data))],
        "emptied": lambda data: b"",
        "zeroed": lambda data: data[: (cut := chance.randrange(len(data)))] + bytes(len(data) - cut),
        "removed": lambda data: None,
    }
    for number in range(count):
        shutil.rmtree(copy, ignore_errors=True)
        files = [
            file
            for file in sorted(shutil.copytree(path, copy).rglob("*"))
            if file.is_file() and file.stat().st_size
        ]
        file, harm = (
            chance.choices(files, [each.stat().st_size ** 0.3 for each in files])[0],
            list(harms)[number % 8],
        )
        data = harms[harm](bytearray(file.read_bytes()))
        file.unlink() if data is None else file.write_bytes(data)
        shared[FOUND] = -1
        status = finish(start(reopen, copy, number // 8 % 2 == 0))
        whole = status == 0 and shared[FOUND] == workload.history
        outcomes["whole" if whole else "refused" if status == 2 else f"{file.name}, {harm}: {status}"] += 1
    return outcomes


def readers(backend, folder, count):
    """Read, and move on, so many times while another process writes."""
    path = folder / "store"

    def read():
        with kg.open_store(path=path, readonly=True) as store:
            for _ in range(count):
                least = shared[RETURNED]
                store.refresh()
                step = workload.check(store)
                while shared[RETURNED] < step + workload.period + 1:  # past a compaction
                    time.sleep(0.001)
                assert workload.check(store) == step >= least

    assert finish(start(work, backend, path, 1)) == 0
    writer = start(work, backend, path)
    status = finish(start(read))
    os.kill(writer, signal.SIGKILL)
    assert (status, finish(writer)) == (0, -signal.SIGKILL)
    return {"commits": int(shared[RETURNED])}


if __name__ == "__main__":
    fault, name, backend, folder, count = sys.argv[1:]
    workload = WORKLOADS[name]
    with contextlib.chdir(folder):  # load the kernels once, for all children
        work("file", Path("warm").absolute(), workload.period + 9)
        reopen("warm")
        shutil.rmtree("warm")
    shared[:] = 0
    print(json.dumps(globals()[fault](backend, Path(folder), int(count))))
