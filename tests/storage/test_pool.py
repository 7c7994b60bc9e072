"""What the buffer pool keeps when more is read than it holds, and what is asked of the disk beforehand."""

import gc
import shutil
import threading
from unittest import mock

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.io import export, generate
from kvgraph.options import Options
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block, BlockAllocator
from kvgraph.storage.blocks import layout_of
from kvgraph.storage.budget import Budget
from kvgraph.storage.process import BUFFER_POOL
from kvgraph.storage.spill import Spill

BLOCK = np.zeros(50_000, np.uint8)


@pytest.fixture
def ctx():
    """Its pool holds 100 blocks."""
    with ExecutionContext(Options().updated(memory="8MB", threads=2)) as context:
        yield context


def on_disk(count, reads):
    def load():
        reads.append(threading.current_thread())
        return [BLOCK.copy()]

    return [Block(layout_of([BLOCK]), load=load) for _ in range(count)]


def test_a_scan_displaces_nothing(ctx):
    values, scanned = [ctx.allocator.put(BLOCK.copy()) for _ in range(60)], on_disk(400, reads := [])
    for _ in range(3):
        for block in (*scanned, *values):
            block.get(), block.get()
        assert all(block.in_memory for block in values)
    assert len(reads) <= 3 * 400


def test_what_is_read_again_soon_displaces_what_is_not_used(ctx):
    unused, used = [ctx.allocator.put(BLOCK.copy()) for _ in range(95)], on_disk(30, reads := [])
    for _ in range(6):
        for block in used:
            block.get()
    assert len(reads) <= 2 * 30 and not unused[0].in_memory


def test_blocks_are_read_ahead_once_by_another_thread_and_within_a_limit(ctx):
    blocks = on_disk(50, reads := [])
    with mock.patch("kvgraph.storage.readahead.disk_reads", return_value=-1):
        ctx.read_ahead(blocks)
    ctx.read_ahead._threads.shutdown()
    assert 0 < len(reads) < 10 and threading.current_thread() not in reads
    for block in blocks:
        block.get()
    assert len(reads) == 50


def idle(part):
    part.vote_to_halt()


@pytest.mark.parametrize("name", ["edges.txt", "edges.parquet"])
def test_a_load_that_the_disk_cannot_hold_is_refused_at_its_first_batch(tmp_path, name):
    export.write_source(generate.uniform(4_000_000, 1), path := tmp_path / name)
    usage = shutil.disk_usage(tmp_path)._replace(free=10**7)
    with (
        mock.patch("shutil.disk_usage", return_value=usage),
        pytest.raises(kg.StorageError, match=r"loading [23],\d{3},\d{3} edges or more needs at least"),
    ):
        kg.read(path, memory="8MB", scratch=tmp_path / "scratch")
    assert not (tmp_path / "scratch").exists()


def test_a_job_that_the_disk_cannot_hold_is_refused_at_once(tmp_path):
    graph = kg.Graph.from_edges(np.arange(99_999), np.arange(1, 100_000))
    program, scratch = kg.program(idle, value=("float64", 10**6), per_partition=True), tmp_path / "scratch"
    usage = shutil.disk_usage(tmp_path)._replace(free=5 * 10**9)
    with (
        mock.patch("shutil.disk_usage", return_value=usage),
        pytest.raises(kg.StorageError, match=f"idle needs at least 799GB .* {scratch} has 5GB free"),
    ):
        kg.run(graph, program, memory="1GB", scratch=scratch)
    assert not scratch.exists()


def test_a_block_in_a_cycle_does_not_free_a_spill_that_is_being_collected(tmp_path, monkeypatch):
    dropped = []

    class Sweeper:
        def __del__(self):
            monkeypatch.setattr(Spill, "drop", lambda spill, partition: dropped.append(partition))
            BUFFER_POOL.sweep()

    gc.collect()
    BUFFER_POOL.sweep()
    block = BlockAllocator(Budget(Options(scratch=tmp_path))).put(np.arange(10))
    block.evict()
    cycle = [block, Sweeper()]
    cycle.append(cycle)
    del block, cycle
    gc.collect()
    assert not BUFFER_POOL.dead and dropped == []
