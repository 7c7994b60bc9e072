"""The jobs that each tool does, each in a process of its own. Every answer is checked against the model.

`fill` makes a folder. The jobs that take it leave it as it is, so they can be run in any order and again.
"""

from __future__ import annotations

import itertools
import multiprocessing
import os
import shutil
import statistics
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.disk import disk_use
from benchmarks.durable.tools import Ours, open_tool
from benchmarks.durable.workload import BATCHES, Workload, messages_of
from benchmarks.harness import Row
from benchmarks.meter import Meter, expect

#: The count of newest messages that a read asks for.
NEWEST = 20
#: A time of reads is the median of this number of rounds.
ROUNDS = 5
#: The ordinary ids that one kind of read asks for over all its rounds. None is asked for twice.
_READS = 30_000
#: The batches of a fill that load our kernels beforehand. They are enough to spill and to merge.
_WARM_BATCHES = 16
#: The ids of a `get_many`.
_MANY = 100_000
#: One small commit in this number changes the hot id.
_HOT_CHANGE_EVERY = 10
#: The processes that read beside a writer.
READERS = 4
#: Such a reader looks at the clock, and keeps an answer for checking, once in this number of reads.
_READS_PER_CHECK = 50
#: The seconds after which a process stops waiting for another, which must have failed.
_PATIENCE = 120

Model = dict[int, list[int]]  # the keys that each id has, by its number


class Change(NamedTuple):
    """An add of the message that has this key, or a clear through this key."""

    is_add: bool
    number: int
    key: int


def seconds_each(call: Callable[[Any], Any], arguments: list[Any]) -> float:
    """Return the time of one call: the median over rounds that each take a share of the arguments."""
    times = []
    for first in range(ROUNDS):
        share = arguments[first::ROUNDS]
        started = time.perf_counter()
        for argument in share:
            call(argument)
        times.append((time.perf_counter() - started) / len(share))
    return statistics.median(times)


def fill(meter: Meter, tool: str, ids: str, count: int, folder: str, bulk: bool) -> Row:
    """Add all the batches. Commit them once if `bulk`; otherwise commit each, and compact at the end."""
    workload = Workload(ids, count)
    shutil.rmtree(folder, ignore_errors=True)
    warm = open_tool(tool, meter.scratch / "warm", ids)  # to load modules and kernels
    _add_batches(warm, workload, _WARM_BATCHES if isinstance(warm, Ours) else 1, bulk)
    warm.close()
    store = open_tool(tool, folder, ids)
    seconds = _add_batches(store, workload, BATCHES, bulk)
    if not bulk:
        with meter.phase("compact"):
            store.compact()
    meter.stop()
    _check_reads(store, workload, workload.keys_by_number(np.append(workload.sample(1000, 1), workload.hot)))
    store.close()
    return {"seconds": seconds, "disk": disk_use(Path(folder))}


def _add_batches(store: Any, workload: Workload, batches: int, bulk: bool) -> float:
    """Return the seconds that the first batches take to add and commit, without making their data."""
    seconds = 0.0
    for done, (numbers, keys) in enumerate(itertools.islice(workload.batches(), batches), start=1):
        ids = workload.column(numbers)
        messages = messages_of(keys)
        started = time.perf_counter()
        store.add(ids, keys, messages)
        if done == batches or not bulk:
            store.commit()
        seconds += time.perf_counter() - started
    return seconds


def look_up(meter: Meter, tool: str, ids: str, count: int, folder: str) -> Row:
    """Open and get; reads of single ids; a `get_many`; a scan."""
    workload = Workload(ids, count)

    def open_and_get(vertex: Any) -> None:
        opened = open_tool(tool, folder, ids, "read")
        opened.get(vertex)
        opened.close()

    row = {"open_seconds": seconds_each(open_and_get, workload.column(workload.sample(20, 2)).to_pylist())}
    store = open_tool(tool, folder, ids, "read")
    row |= _time_reads(store, workload)
    asked = workload.sample(_MANY, 3)
    column = workload.column(asked)
    store.get_many(workload.column(workload.sample(_MANY // 10, 8)))  # these two load the kernels
    next(store.scan())
    with meter.phase("many"):
        many = store.get_many(column)
    row["scan_seconds"], checksum = _time_scan(store)
    meter.stop()

    expect(checksum == zlib.crc32(messages_of(workload.keys_in_order())), "the messages of a scan, in order")
    keys = [key for keys in workload.keys_by_number(asked).values() for key in keys]
    expect(sorted(store.messages_in(many)) == sorted(messages_of(keys).tolist()), "the messages of many ids")
    _check_reads(store, workload, workload.keys_by_number(np.append(_read_numbers(workload), workload.hot)))
    store.close()
    return row


def _read_numbers(workload: Workload) -> np.ndarray:
    return workload.sample(2 * _READS, 4)


def _time_reads(store: Any, workload: Workload) -> Row:
    """Return the time of a `get` and of a read of the newest, of ordinary ids and of the hot one."""
    ordinary = workload.column(_read_numbers(workload)).to_pylist()
    hot = workload.column([workload.hot]).to_pylist()
    return {
        "get_seconds": seconds_each(lambda vertex: store.get(vertex), ordinary[::2]),
        "last_seconds": seconds_each(lambda vertex: store.last(vertex, NEWEST), ordinary[1::2]),
        "hot_get_seconds": seconds_each(lambda vertex: store.get(vertex), hot * 2 * ROUNDS),
        "hot_last_seconds": seconds_each(lambda vertex: store.last(vertex, NEWEST), hot * 1000 * ROUNDS),
    }


def _time_scan(store: Any) -> tuple[float, int]:
    """Return the time of a scan and the checksum of its messages, which is taken off the clock."""
    seconds = 0.0
    checksum = 0
    started = time.perf_counter()
    for answer in store.scan():
        seconds += time.perf_counter() - started
        messages = answer if isinstance(answer, np.ndarray) else store.messages_in(answer)
        checksum = zlib.crc32(np.ascontiguousarray(messages), checksum)
        started = time.perf_counter()
    return seconds + time.perf_counter() - started, checksum


def _check_reads(store: Any, workload: Workload, model: Model) -> None:
    vertices = workload.column(list(model)).to_pylist()
    all_messages = iter(messages_of([key for keys in model.values() for key in keys]).tolist())
    for vertex, keys in zip(vertices, model.values(), strict=True):
        expected = [next(all_messages) for _ in keys]
        expect(store.messages_in(store.get(vertex)) == expected, f"the messages of {vertex}")
        expect(store.messages_in(store.last(vertex, NEWEST)) == expected[-NEWEST:], f"the newest of {vertex}")


def _copy(folder: str, scratch: Path) -> Path:
    """Return a copy of a store's folder. It is synced, so that the first commit does not pay for that."""
    copy = Path(shutil.copytree(folder, scratch / "copy"))
    for path in copy.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())
    return copy


def change(meter: Meter, tool: str, ids: str, count: int, folder: str, commits: int) -> Row:
    """Transactions of one add and of one clear by turns; then the reads of single ids again."""
    workload = Workload(ids, count)
    changes = list(_plan_changes(workload, commits))
    vertices = workload.column([change.number for change in changes]).to_pylist()
    messages = messages_of([change.key for change in changes]).tolist()
    copy = _copy(folder, meter.scratch)
    store = open_tool(tool, copy, ids)
    add_times = []
    clear_times = []
    for (is_add, _, key), vertex, message in zip(changes, vertices, messages, strict=True):
        started = time.perf_counter()
        if is_add:
            store.append(vertex, key, message)
            add_times.append(time.perf_counter() - started)
        else:
            store.clear_through(vertex, key)
            clear_times.append(time.perf_counter() - started)
    store.close()
    store = open_tool(tool, copy, ids, "read")
    row = _time_reads(store, workload)
    meter.stop()

    model = workload.keys_by_number(np.append(_read_numbers(workload), [change.number for change in changes]))
    for is_add, number, key in changes:
        if is_add:
            model[number].append(key)
        else:
            model[number] = [kept for kept in model[number] if kept > key]
    _check_reads(store, workload, model)
    store.close()
    # Means, so that the merges and checkpoints that a few commits set off are counted.
    return row | {"add_seconds": statistics.fmean(add_times), "clear_seconds": statistics.fmean(clear_times)}


def _plan_changes(workload: Workload, commits: int) -> Iterator[Change]:
    """Yield adds and clears by turns. Each clear removes one message: its id's oldest."""
    pairs = commits // 2
    candidates = workload.keys_by_number(np.append(workload.sample(2 * pairs, 5), workload.hot))
    hot_keys = iter(candidates.pop(workload.hot))
    oldest = ((number, keys[0]) for number, keys in candidates.items() if keys)
    for turn, added in enumerate(workload.sample(pairs, 6).tolist()):
        new_key = workload.count + turn
        if turn % _HOT_CHANGE_EVERY == 0:
            yield Change(True, workload.hot, new_key)
            yield Change(False, workload.hot, next(hot_keys))
        else:
            yield Change(True, added, new_key)
            yield Change(False, *next(oldest))


def serve(meter: Meter, tool: str, ids: str, count: int, folder: str, seconds: float) -> Row:
    """Processes read the newest commit, while this one commits one add after another to the same ids."""
    workload = Workload(ids, count)
    numbers = _read_numbers(workload)
    vertices = workload.column(numbers).to_pylist()
    messages = messages_of(count + np.arange(len(numbers))).tolist()
    copy = _copy(folder, meter.scratch)
    store = open_tool(tool, copy, ids)
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(READERS + 1, timeout=_PATIENCE)
    reports = context.Queue()
    readers = [
        context.Process(
            target=_follow, args=(tool, workload, copy, seconds, seed, barrier, reports), daemon=True
        )
        for seed in range(READERS)
    ]
    for reader in readers:
        reader.start()
    barrier.wait()
    started = time.perf_counter()
    commits = 0
    while commits < len(numbers) - 1 and time.perf_counter() - started < seconds:
        store.append(vertices[commits], count + commits, messages[commits])
        commits += 1
    commit_rate = commits / (time.perf_counter() - started)
    store.append(vertices[-1], count + len(numbers) - 1, messages[-1])  # each reader must see this one
    barrier.wait()
    found = [reports.get(timeout=_PATIENCE) for _ in readers]
    for reader in readers:
        reader.join()
    meter.stop()
    store.close()

    model = workload.keys_by_number(numbers)
    for _, answers, final in found:
        expect(final == messages[-1:], "the last commit, in a reader")
        for place, answer in answers:
            before = messages_of(model[numbers[place]]).tolist()
            is_new = place < commits or place == len(numbers) - 1
            is_after = is_new and answer == [*before, messages[place]]
            expect(answer == before or is_after, "a read beside a writer")
    return {"read_rate": sum(rate for rate, _, _ in found), "commit_rate": commit_rate}


def _follow(
    tool: str, workload: Workload, folder: Path, seconds: float, seed: int, barrier: Any, reports: Any
) -> None:
    """Report the reads in a second, some of their answers, and the writer's last message."""
    vertices = workload.column(_read_numbers(workload)).to_pylist()
    random = np.random.default_rng(seed)
    store = open_tool(tool, folder, workload.ids, "follow")
    store.get(vertices[0])
    answers = []
    barrier.wait()
    started = time.perf_counter()
    while time.perf_counter() - started < seconds:
        for place in random.integers(0, len(vertices), _READS_PER_CHECK).tolist():
            answer = store.get(vertices[place])
        answers.append((place, store.messages_in(answer)))
    rate = len(answers) * _READS_PER_CHECK / (time.perf_counter() - started)
    barrier.wait()
    reports.put((rate, answers, store.messages_in(store.last(vertices[-1], 1))))
    store.close()


def _event(key: int) -> dict[str, Any]:
    """Return the object that has this key."""
    return {"number": key, "sender": f"user{key * 7919 % 1000}", "kind": "comment", "seen": key % 3 == 0}


def keep_objects(meter: Meter, tool: str, count: int) -> Row:
    """One id has `count` objects. Read its newest; then remove its oldest, in a transaction each."""
    events = [_event(key) for key in range(count)]
    removed = count // 20
    store = open_tool(tool, meter.scratch / "objects", "int64", message="object")
    store.add(Workload("int64", count).column([7] * count), np.arange(count), np.array(events))
    store.commit()
    store.compact()
    last_seconds = seconds_each(lambda vertex: store.last(vertex, NEWEST), [7] * 1000 * ROUNDS)
    with meter.phase("clears"):
        for key in range(removed):
            store.clear_through(7, key)
    meter.stop()
    expect(store.messages_in(store.last(7, NEWEST)) == events[-NEWEST:], "the newest objects")
    expect(store.messages_in(store.last(7, count)) == events[removed:], "the objects that are left")
    store.close()
    return {"last_seconds": last_seconds, "clear_seconds": meter.row["clears_seconds"] / removed}


def _log_line(key: int) -> str:
    """Return the text that has this key."""
    section = ("orders", "users", "carts", "invoices", "search")[key % 5]
    path = f"/api/v2/{section}/{key * 7919 % 100_003}"
    status = 404 if key % 17 == 0 else 200
    return f'{{"method": "GET", "path": "{path}", "status": {status}, "ms": {key % 251}}}'


def keep_text(meter: Meter, tool: str, count: int) -> Row:
    """Store lines of a web server's log, which compress well. Return their size on disk, and a get's time."""
    workload = Workload("int64", count)
    folder = meter.scratch / "text"
    store = open_tool(tool, folder, "int64", message="text")
    for numbers, keys in workload.batches():
        store.add(workload.column(numbers), keys, np.array([_log_line(key) for key in keys.tolist()], object))
    store.commit()
    store.compact()
    store.close()
    store = open_tool(tool, folder, "int64", "read", "text")
    numbers = workload.sample(10_000, 7)
    get_seconds = seconds_each(store.get, numbers.tolist())
    meter.stop()
    for number, keys in workload.keys_by_number(numbers).items():
        expect(
            store.messages_in(store.get(number)) == [_log_line(key) for key in keys], f"the text of {number}"
        )
    store.close()
    return {"get_seconds": get_seconds, "disk": disk_use(folder)}
