"""Scratch space for pages: copies of arrays, of which compiled code can read and write any one page.

A backend gives back only whole blocks. So a block that has no pages in a saved graph is copied here when its
first page is asked for, whatever the backend.
"""

from __future__ import annotations

import os
import secrets
import tempfile
import weakref
from pathlib import Path

import numpy as np

from kvgraph.errors import CorruptionError
from kvgraph.storage.allocator import PagedArray
from kvgraph.storage.atomic import storage_error
from kvgraph.storage.blocks import PAGE_SIZE, SUM_SIZE
from kvgraph.storage.page_kernels import FRAME_SIZE, checksum_factors, fill_page_sums, seed_from
from kvgraph.storage.scratch import default_parent

FACTORS = checksum_factors()
ADVICE = "Make room there, or name another folder with scratch= (--scratch)."
#: The pages that `put_copies` writes at once.
_PAGES_AT_ONCE = 256


def page_sums(array: np.ndarray, seed: int) -> np.ndarray:
    """Return the checksum of each page of an array."""
    data = np.require(array, None, ["C", "W"]).reshape(-1).view(np.uint8)
    return fill_page_sums(data, np.uint64(seed), FACTORS, np.zeros(PAGE_SIZE, np.uint8))


class PageFile:
    """An unlinked file, which the system frees when the last array in it has been dropped."""

    def __init__(self, scratch: Path | None) -> None:
        self.path = scratch or default_parent()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._file = tempfile.TemporaryFile(dir=self.path, buffering=0)  # noqa: SIM115 - open while it lives
        except OSError as error:
            raise storage_error(error, self.path, ADVICE) from error
        weakref.finalize(self, self._file.close)
        self.descriptor = self._file.fileno()
        self._end = 0
        self._pid = os.getpid()

    @property
    def is_own(self) -> bool:
        """False in a forked child, which may read its parent's file but must not add to it."""
        return os.getpid() == self._pid

    def put(self, array: np.ndarray, over: PagedArray | None = None) -> PagedArray:
        """Write an array, each page followed by its checksum: at the end, or `over` one of its size."""
        offset = over.offset if over else self._end
        place = PagedArray(self, offset, array.nbytes, -1, secrets.randbits(64))
        self._write(array, place.seed, offset)
        return place

    def put_copies(self, item: np.ndarray, count: int) -> PagedArray:
        """Append an array of `count` equal numbers, without ever holding all of it."""
        place = PagedArray(self, self._end, count * item.nbytes, -1, secrets.randbits(64))
        part = np.full(_PAGES_AT_ONCE * PAGE_SIZE // item.nbytes, item)
        for number, start in enumerate(range(0, count, len(part))):
            self._write(part[: count - start], seed_from(place.seed, number * _PAGES_AT_ONCE), self._end)
        return place

    def _write(self, array: np.ndarray, seed: int, offset: int) -> None:
        sums = page_sums(array, seed)
        padded = np.zeros(len(sums) * PAGE_SIZE, np.uint8)
        padded[: array.nbytes] = array.reshape(-1).view(np.uint8)
        frames = np.zeros((len(sums), FRAME_SIZE), np.uint8)
        frames[:, :PAGE_SIZE] = padded.reshape(-1, PAGE_SIZE)
        frames[:, PAGE_SIZE : PAGE_SIZE + SUM_SIZE] = sums.view(np.uint8).reshape(-1, SUM_SIZE)
        data = frames.reshape(-1).data
        written = 0
        try:
            while written < len(data):  # the system may take only a part at each call
                written += os.pwrite(self.descriptor, data[written:], offset + written)
        except OSError as error:
            raise storage_error(error, self.path, ADVICE) from error
        self._end = max(self._end, offset + written)

    def get(self, place: PagedArray) -> np.ndarray:
        """Return the bytes of an array, as they are now."""
        frames = np.zeros((-(-place.size // PAGE_SIZE), FRAME_SIZE), np.uint8)
        os.preadv(self.descriptor, [frames.reshape(-1).data], place.offset)
        data = frames[:, :PAGE_SIZE].flatten()[: place.size]
        sums = frames[:, PAGE_SIZE : PAGE_SIZE + SUM_SIZE].flatten().view(np.uint32)
        if not np.array_equal(page_sums(data, place.seed), sums):
            raise damaged(place)
        return data


def damaged(place: PagedArray) -> CorruptionError:
    return CorruptionError(
        f"a page in {place.file.path} (in the array at byte {place.offset}) is cut short or damaged, "
        "or the file was overwritten while it was open"
    )
