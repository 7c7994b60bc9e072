"""Pages give the bytes that whole blocks give, from memory, a saved file and scratch space."""

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.compiler.kernels import kernel
from kvgraph.options import Options
from kvgraph.storage.allocator import BlockAllocator
from kvgraph.storage.archive import Archive, write_archive
from kvgraph.storage.budget import Budget
from kvgraph.storage.page_kernels import page_item, write_pages
from kvgraph.storage.pages import PageReader

RANDOM = np.random.default_rng(0)
ARRAYS = RANDOM.integers(0, 256, 300_001, np.uint8), RANDOM.integers(0, 1 << 60, 5000)


def saved_block(path, paged=True):
    with write_archive(path, "graph", 2) as archive:
        archive.directory["entry"] = archive.put_paged(ARRAYS) if paged else archive.put(ARRAYS)
    archive = Archive(path, "graph", 2)
    return archive.block(archive.directory["entry"])


@pytest.fixture(params=["memory", "evicted", "saved", "saved without pages"])
def block(request, tmp_path):
    if request.param.startswith("saved"):
        return saved_block(tmp_path / "file", request.param == "saved")
    block = BlockAllocator(Budget(Options(scratch=tmp_path))).put(*(array.copy() for array in ARRAYS))
    if request.param == "evicted":
        block.evict()
    return block


@kernel
def add_to_items(pages, entry, positions, number):
    for position in positions:
        number[0] = page_item(pages, entry, position, np.int64) + 1
        write_pages(pages, entry, 8 * position, 8, np.int64(number.ctypes.data))


def test_any_range_is_the_arrays_own_bytes(block, tmp_path):
    reader = PageReader(0, tmp_path)
    for number, array in enumerate(ARRAYS):
        entry = reader.add([block], number)
        data = array.tobytes()
        for turn, start in enumerate([0, len(data) - 1, *RANDOM.integers(0, len(data), 100).tolist()]):
            expected = data[start : start + int(RANDOM.integers(1, 3000))]
            assert reader.read(entry, start, len(expected)).tobytes() == expected
            if turn == 50:
                block.evict()


def test_written_pages_outlast_the_cache_and_leave_the_block_alone(block, tmp_path):
    reader = PageReader(0, tmp_path)
    entry = reader.add([block], 1, writable=True)
    positions = RANDOM.integers(0, 5000, 3000)
    reader.call(add_to_items, entry, positions, np.zeros(1, np.int64))
    reader.flush()
    assert np.array_equal(reader.changed(entry), ARRAYS[1] + np.bincount(positions, minlength=5000))
    assert np.array_equal(block.get()[1], ARRAYS[1])


def test_a_flipped_bit_is_an_error_in_its_page_alone(tmp_path):
    block = saved_block(tmp_path / "file")
    sound = (tmp_path / "file").read_bytes()
    place = block.pages[0]
    for byte in RANDOM.integers(2048, 300_001, 200).tolist():
        for offset in (place.offset + byte, place.sums + byte // 1024 * 4):
            with open(tmp_path / "file", "r+b", 0) as file:
                file.seek(offset)
                file.write(bytes([sound[offset] ^ 1 << byte % 8]))
                reader = PageReader(0, tmp_path)
                entry = reader.add([block])
                assert reader.read(entry, 0, 2048).tobytes() == ARRAYS[0][:2048].tobytes()
                with pytest.raises(kg.CorruptionError, match=r"a page in .*file"):
                    reader.read(entry, byte, 1)
                file.seek(offset)
                file.write(sound[offset : offset + 1])
