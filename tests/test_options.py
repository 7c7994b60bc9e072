import pytest

import kvgraph as kg
from kvgraph import machine
from kvgraph.machine import container_limit
from kvgraph.options import Options, parse_size


@pytest.mark.parametrize(
    ("text", "size"), [("512MB", 512 * 10**6), ("1gib", 2**30), ("0", 0), (" 1.5 k ", 1500), (4096, 4096)]
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"memory": "lots"}, "memory must be a size"),
        ({"memory": -1}, "memory must be a whole number"),
        ({"memory": 0}, "more than 0"),
        ({"threads": 0}, "threads must be"),
        ({"threads": True}, "threads must be"),
        ({"store": "redis"}, "file, memory, lmdb, rocksdb"),
        ({"block_size": 3}, "block_size must lie between"),
        ({"memory": "1MB", "message_memory": "2MB"}, "cannot be larger"),
    ],
)
def test_bad_options_are_named(given, message):
    with pytest.raises(kg.InputError, match=message):
        Options().updated(**given)


def test_an_unknown_option_lists_the_known_ones():
    with pytest.raises(TypeError, match=r"'memroy'.*store, memory"):
        kg.Graph.from_edges([1], [2], memroy="1GB")


@pytest.mark.parametrize("memory", [64 * 10**6, 10**9, 10**11])
@pytest.mark.parametrize("threads", [1, 2, 64])
def test_the_shares_fit_in_the_budget(memory, threads):
    shared = Options().updated(memory=memory, threads=threads)
    assert 1 <= shared.workers <= threads
    assert shared.message_limit <= shared.pool
    assert shared.pool + shared.workers * shared.workspace * 3 // 2 <= memory + 2 * 2**20


@pytest.mark.parametrize(
    ("membership", "files", "limit"),
    [
        ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "max"}, 5000),
        ("0::/a/b", {"a/memory.max": "5000", "a/b/memory.max": "700"}, 700),
        ("0::/not/mounted/here", {"memory.max": "900"}, 900),
        ("3:cpu:/x\n2:memory:/y", {"memory/y/memory.limit_in_bytes": "42"}, 42),
        ("0::/a/b", {"a/memory.high": "600", "a/b/memory.max": "700", "a/b/memory.high": "max"}, 600),
        ("0::/", {}, None),
    ],
)
def test_a_containers_limit_is_found(tmp_path, membership, files, limit):
    assert container_limit(*control_groups(tmp_path, membership, files)) == limit


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/a/b", {"a/cpu.max": "150000 100000", "a/b/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "1000 50000"}, 1),
        (
            "2:cpu,cpuacct:/x",
            {"cpu,cpuacct/x/cpu.cfs_quota_us": "30", "cpu,cpuacct/x/cpu.cfs_period_us": "10"},
            3,
        ),
        ("2:cpuacct,cpu:/elsewhere", {"cpu/cpu.cfs_quota_us": "40", "cpu/cpu.cfs_period_us": "10"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_cpu_quota_is_found(tmp_path, membership, files, cores):
    assert machine.container_cores(*control_groups(tmp_path, membership, files)) == cores


def control_groups(root, membership, files):
    for name, text in (files | {"cgroup": membership}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    return root / "cgroup", root


@pytest.mark.parametrize(("quota", "threads"), [(3, 3), (100, 64), (None, 64)])
def test_the_default_threads_keep_to_the_quota(monkeypatch, quota, threads):
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.cpu_count", lambda: 64)
    monkeypatch.setattr(machine, "container_cores", lambda: quota)
    assert Options().threads == threads


def test_the_default_budget_leaves_room_in_a_container(monkeypatch):
    monkeypatch.setattr(machine, "container_limit", lambda: 2**30)
    assert 2**28 < Options().memory < 2**30 - 300 * 2**20
