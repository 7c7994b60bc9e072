"""Cut files, flipped bytes and a full disk give an error or the right answer."""

import errno
import os
import random
import stat

import pytest

import kvgraph as kg
from kvgraph.engine.checkpoint import folder as checkpoint
from kvgraph.storage import atomic
from kvgraph.storage.archive import ArchiveWriter
from tests.engine.checkpoint_jobs import JOBS, interrupt, outcome, random_graph


@pytest.fixture(scope="module")
def graph(small_partitions):
    with small_partitions(bits=4):
        return random_graph()


def cut(data, position):
    return data[:position]


def flip(data, position):
    return data[:position] + bytes([data[position] ^ 1 << position % 8]) + data[position + 1 :]


@pytest.mark.long
@pytest.mark.parametrize("harm", [cut, flip])
@pytest.mark.parametrize("name", ["floats", "objects", "mutations"])
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(name, harm, graph, tmp_path, capsys):
    job, rng = JOBS[name], random.Random(1)
    expected = outcome(job(graph))
    older, newest = interrupt(job, graph, tmp_path, after=6)
    good, data = older.read_bytes(), newest.read_bytes()
    header_and_trailer = [0, 9, 23, 24, 25, 31, len(data) - 16, len(data) - 9, len(data) - 1]
    for position in header_and_trailer + rng.sample(range(len(data)), 12):
        older.write_bytes(good)
        newest.write_bytes(harm(data, position))
        assert outcome(job(graph, checkpoint=tmp_path)) == expected
        damaged, resuming = capsys.readouterr().err.splitlines()
        assert "superstep 6 is damaged" in damaged and newest.name in damaged
        assert "resuming at superstep 4" in resuming
        assert os.listdir(tmp_path) == []


def test_when_all_are_damaged_the_run_starts_over(graph, tmp_path, capsys):
    for file in interrupt(JOBS["floats"], graph, tmp_path, after=6):
        file.write_bytes(flip(file.read_bytes(), 500))
    assert outcome(JOBS["floats"](graph, checkpoint=tmp_path)) == outcome(JOBS["floats"](graph))
    assert "no earlier checkpoint is left" in capsys.readouterr().err


def test_a_damaged_stage_is_run_again_and_the_later_ones_resume(graph, tmp_path, capsys):
    interrupt(JOBS["stages"], graph, tmp_path, after=30)[1].write_bytes(b"")
    assert outcome(JOBS["stages"](graph, checkpoint=tmp_path)) == outcome(JOBS["stages"](graph))
    assert "resuming at superstep 6" in capsys.readouterr().err.splitlines()[-1]


def test_a_checkpoint_of_a_newer_format_is_refused_and_kept(graph, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "FORMAT_VERSION", checkpoint.FORMAT_VERSION + 1)
        files = interrupt(JOBS["floats"], graph, tmp_path, after=4)
    with pytest.raises(kg.InputError, match="Upgrade kvgraph"):
        JOBS["floats"](graph, checkpoint=tmp_path)
    assert sorted(tmp_path.iterdir()) == files


@pytest.mark.parametrize("where", [(ArchiveWriter, "put"), (atomic, "sync_file")], ids=["writing", "syncing"])
def test_a_full_disk_is_an_error_that_spares_the_older_checkpoints(where, graph, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    files = interrupt(JOBS["floats"], graph, tmp_path, after=4)
    with monkeypatch.context() as patch, pytest.raises(kg.StorageError, match=f"holds {tmp_path} is full"):
        patch.setattr(*where, full)
        JOBS["floats"](graph, checkpoint=tmp_path, checkpoint_every=2)
    assert sorted(tmp_path.iterdir()) == files
    assert outcome(JOBS["floats"](graph, checkpoint=tmp_path)) == outcome(JOBS["floats"](graph))


def test_a_checkpoint_is_on_the_disk_before_an_older_one_goes(graph, tmp_path, monkeypatch):
    synced = []

    def note(descriptor):
        what = "folder" if stat.S_ISDIR(os.fstat(descriptor).st_mode) else "file"
        synced.append((what, len(list(tmp_path.glob("*.checkpoint")))))

    monkeypatch.setattr(atomic, "sync_file", note)
    interrupt(JOBS["floats"], graph, tmp_path, after=3, every=1)
    assert synced == [("file", 0), ("folder", 1), ("file", 1), ("folder", 2), ("file", 2), ("folder", 3)]
