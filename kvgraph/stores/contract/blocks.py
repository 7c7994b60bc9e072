"""The backend alone: put, get, drop and close."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from random import Random

import pytest

from kvgraph.machine import unlinked_bytes
from kvgraph.options import KIB, MIB
from kvgraph.storage.backend import Backend
from kvgraph.stores.contract.model import Fixtures


def _fetched(backend: Backend, partition: int, key: bytes) -> bytes | None:
    block = backend.get(partition, key)
    return None if block is None else bytes(block)


def _disk_use(folder: Path) -> int:
    """Return the bytes of the files under a folder, and of all that this process has unlinked."""
    return unlinked_bytes() + sum(path.stat().st_blocks * 512 for path in folder.rglob("*"))


class BlockContract(Fixtures):
    def _opened(self, folder: Path) -> Backend:
        if self.backend.on_disk:
            folder.mkdir()
        return self.backend(folder)

    @pytest.fixture
    def blocks(self, tmp_path: Path) -> Iterator[Backend]:
        with closing(self._opened(tmp_path / "blocks")) as backend:
            yield backend

    def test_blocks_of_any_size_come_back(self, blocks: Backend) -> None:
        sizes = [16, 64, 2040, 4095, 4096, 4097, 512 * KIB, 9 * MIB + 1]
        expected = {size.to_bytes(8): Random(size).randbytes(size) for size in sizes}
        for key, block in expected.items():
            blocks.put(0, key, memoryview(block))
        for key in [*reversed(expected), *expected]:
            assert _fetched(blocks, 0, key) == expected[key]

    def test_a_block_that_was_never_put_is_none(self, blocks: Backend) -> None:
        assert blocks.get(0, b"key") is None
        blocks.put(0, b"key", memoryview(bytes(16)))
        assert [blocks.get(1, b"key"), blocks.get(0, b"ke"), blocks.get(0, b"key\0")] == [None] * 3

    def test_partitions_and_keys_are_kept_apart(self, blocks: Backend) -> None:
        partitions = [255, 0, 1, 256, 10, 11, 1 << 32, 1 << 62, (1 << 63) - 1]
        keys = [b"\xff" * 32, b"\0", b"\0\0", b"1", b"a", b"A", b"a/b", b"\0" * 32]
        expected: dict[tuple[int, bytes], bytes | None] = {}
        for key in keys:
            for partition in partitions:
                expected[partition, key] = block = f"{partition:20} {key!r}".encode()
                blocks.put(partition, key, memoryview(block))
        for dropped in partitions:
            assert {place: _fetched(blocks, *place) for place in expected} == expected
            blocks.drop(dropped)
            expected.update({(dropped, key): None for key in keys})
        assert all(blocks.get(*place) is None for place in expected)

    def test_a_dropped_partition_can_be_filled_again(self, blocks: Backend) -> None:
        blocks.drop(3)
        for size in (9000, 20, 70_000):
            block = Random(size).randbytes(size)
            for number in range(50):
                blocks.put(3, number.to_bytes(8), memoryview(block))
            assert [_fetched(blocks, 3, number.to_bytes(8)) for number in range(50)] == [block] * 50
            blocks.drop(3)
            blocks.drop(3)
            assert [blocks.get(3, number.to_bytes(8)) for number in range(50)] == [None] * 50

    def test_a_returned_block_outlives_drop_and_close(self, tmp_path: Path) -> None:
        with closing(self._opened(tmp_path / "blocks")) as backend:
            backend.put(0, b"key", memoryview(b"a" * 100_000))
            block = backend.get(0, b"key")
            for _ in range(5):
                backend.drop(0)
                backend.put(0, b"key", memoryview(b"b" * 100_000))
        assert block == b"a" * 100_000

    def test_changing_a_returned_block_changes_nothing_stored(self, blocks: Backend) -> None:
        blocks.put(0, b"key", memoryview(bytearray(b"a" * 64)))
        block = memoryview(blocks.get(0, b"key") or b"")
        if not block.readonly:
            block[:] = b"b" * 64
        assert _fetched(blocks, 0, b"key") == b"a" * 64

    def test_two_backends_share_nothing(self, blocks: Backend, tmp_path: Path) -> None:
        blocks.put(0, b"key", memoryview(b"a" * 64))
        with closing(self._opened(tmp_path / "other")) as other:
            assert other.get(0, b"key") is None
            other.put(0, b"key", memoryview(b"b" * 64))
            other.drop(0)
        assert _fetched(blocks, 0, b"key") == b"a" * 64

    def test_threads_put_get_and_drop_at_once(self, blocks: Backend) -> None:
        blocks.put(99, b"shared", memoryview(b"s" * 50_000))

        def work(partition: int) -> None:
            random = Random(partition)
            for _ in range(5):
                expected = {n.to_bytes(8): random.randbytes(random.randrange(16, 60_000)) for n in range(20)}
                for key, block in expected.items():
                    blocks.put(partition, key, memoryview(block))
                    assert _fetched(blocks, 99, b"shared") == b"s" * 50_000
                assert {key: _fetched(blocks, partition, key) for key in expected} == expected
                blocks.drop(partition)

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))

    def test_dropped_space_is_freed_or_reused(self, blocks: Backend, tmp_path: Path) -> None:
        """250 MiB pass through, 10 at a time, between a few small blocks that stay."""
        gc.collect()  # so that no earlier test's files are freed meanwhile
        of_others = unlinked_bytes()
        block = memoryview(Random(0).randbytes(512 * KIB))
        for superstep in range(25):
            for number in range(20):
                blocks.put(number % 2, number.to_bytes(8), block)
            blocks.put(100 + superstep, b"stays", block[superstep : superstep + 10_000])
            blocks.drop(0)
            blocks.drop(1)
        assert _disk_use(tmp_path) - of_others < 125 * MIB
        for superstep in range(25):
            assert _fetched(blocks, 100 + superstep, b"stays") == block[superstep : superstep + 10_000]
