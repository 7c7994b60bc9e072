"""A MessageStore on a backend that loses, changes or refuses blocks: an error, never a wrong answer."""

from __future__ import annotations

import errno
import os
from pathlib import Path
from typing import Any

import numpy as np
import pytest

from kvgraph.errors import CorruptionError, StorageError
from kvgraph.storage.backend import Backend
from kvgraph.stores.contract.model import Fixtures, Model, Opener, contents, scanned_contents

#: What comes back in place of a block, given that block and another of about its size.
_DAMAGE: dict[str, Any] = {
    "missing": lambda block, other: None,
    "empty": lambda block, other: b"",
    "cut": lambda block, other: block[:-8],
    "lengthened": lambda block, other: block + bytes(8),
    "zeroed": lambda block, other: bytes(len(block)),
    "first-byte": lambda block, other: bytes([block[0] ^ 1]) + block[1:],
    "last-byte": lambda block, other: block[:-1] + bytes([block[-1] ^ 128]),
    "swapped": lambda block, other: other,
}


def filling(backend: type[Backend]) -> Any:
    """Return a subclass of a backend whose disk is full once it has taken `room` more blocks."""

    class Filling(backend):  # type: ignore[valid-type, misc]
        room = 1000

        def put(self, partition: int, key: bytes, block: memoryview) -> None:
            Filling.room -= 1
            if Filling.room < 0:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            super().put(partition, key, block)

    return Filling


class FaultContract(Fixtures):
    @pytest.mark.parametrize("damage", _DAMAGE)
    def test_a_damaged_block_is_an_error(self, new_store: Opener, tmp_path: Path, damage: str) -> None:
        keys: dict[int, list[bytes]] = {}
        is_adding_to_0 = False
        blocks: list[bytes] = []
        damaged: set[bytes] = set()

        class Damaging(self.backend):  # type: ignore[name-defined]
            def put(self, partition: int, key: bytes, block: memoryview) -> None:
                if is_adding_to_0:
                    keys.setdefault(partition, []).append(key)
                blocks.append(bytes(block))
                super().put(partition, key, block)

            def get(self, partition: int, key: bytes) -> Any:
                block = super().get(partition, key)
                if key not in damaged:
                    return block
                others = [other for other in blocks if other != bytes(block)]
                twin = min(others, key=lambda other: abs(len(other) - len(block)))
                return _DAMAGE[damage](bytes(block), twin)

            def drop(self, partition: int) -> None:
                keys.pop(partition, None)
                super().drop(partition)

        store = new_store(Damaging, message="int64", block_size=256)
        model = Model()
        for partition in (1, 0, 0):  # partition 1 supplies the blocks to swap in
            is_adding_to_0 = partition == 0
            store.add(partition, np.arange(60), np.arange(60) + partition)
            model.add(partition, np.arange(60), np.arange(60) + partition)
        assert contents(store, 0) == model.read(0)  # a read also frees the blocks of runs that were merged
        live_keys = [key for some in keys.values() for key in some]
        assert len(live_keys) > 2
        for key in live_keys:
            damaged.add(key)
            for read in (contents, scanned_contents):
                with pytest.raises(CorruptionError):
                    read(store, 0)
            with pytest.raises(CorruptionError):
                store.save(tmp_path / "saved")
            damaged.clear()
        assert not (tmp_path / "saved").exists()
        assert contents(store, 0) == model.read(0)

    def test_a_refused_block_loses_nothing_added_before(self, new_store: Opener, tmp_path: Path) -> None:
        backend = filling(self.backend)
        store = new_store(backend, message="int64", block_size=256)
        store.add(0, [1], [10])
        backend.room = 2
        with pytest.raises(StorageError, match="is full") as caught:
            store.add(0, np.arange(500), np.arange(500))
        assert str(tmp_path) in str(caught.value)
        backend.room = 1000
        store.add(0, [1], [11])
        assert contents(store, 0) == [(1, [10, 11])]
