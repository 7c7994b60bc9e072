"""A durable store under kills, power cuts, full disks and damage. KVGRAPH_FAULTS sets how many of each."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.long

HERE = Path(__file__).parent
COUNT = int(os.environ.get("KVGRAPH_FAULTS", 8))


@pytest.fixture(params=["large", "small", "text"])
def workload(request):
    """Large commits, small ones, and small ones with ids and messages of text."""
    return request.param


def tally(fault, workload, backend, folder, count=COUNT, under=(), **settings):
    command = [*under, sys.executable, HERE / "faults.py", fault, workload, backend, folder, str(count)]
    done = subprocess.run(command, env=os.environ | settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    print(done.stdout)
    return json.loads(done.stdout)


def test_a_kill_leaves_a_whole_commit(workload, disk_backend, tmp_path):
    count = COUNT if workload == "large" else 4 * COUNT  # a small commit is too short to aim at
    found = tally("kills", workload, disk_backend, tmp_path, count)
    assert found.get("commit", 0) + found.get("compact", 0) >= COUNT // 4 and found["commits"] > COUNT // 2


@pytest.mark.skipif(sys.platform != "linux", reason="it watches syncs through LD_PRELOAD")
def test_a_power_cut_leaves_a_whole_commit(workload, disk_backend, tmp_path):
    if not shutil.which("cc"):
        pytest.skip("there is no C compiler to build synced.c")
    (synced := tmp_path / "synced").mkdir()
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-o", tmp_path / "synced.so", HERE / "synced.c", "-ldl"], check=True
    )
    found = tally(
        "power_cuts",
        workload,
        disk_backend,
        tmp_path,
        SYNCED=str(synced),
        WATCHED=str(tmp_path.resolve() / "store"),
        LD_PRELOAD=str(tmp_path / "synced.so"),
    )
    assert found["commits"] > COUNT // 2


def test_a_full_disk_leaves_a_whole_commit(workload, disk_backend, tmp_path, small_disk):
    found = tally(
        "full_disks", workload, disk_backend, tmp_path, COUNT // 2, under=small_disk(tmp_path, "64m")
    )
    assert found["failures"] > 0


def test_damage_is_an_error_and_never_a_crash_or_a_short_read(workload, disk_backend, tmp_path):
    found = tally("damages", workload, disk_backend, tmp_path, 3 * COUNT)
    assert found.keys() <= {"whole", "refused"} and found["refused"] >= COUNT // 2


def test_a_reader_in_another_process_sees_one_whole_commit(workload, disk_backend, tmp_path):
    assert tally("readers", workload, disk_backend, tmp_path, COUNT // 2)["commits"] >= COUNT
