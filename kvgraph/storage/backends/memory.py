"""Blocks in a dict."""

from __future__ import annotations

from pathlib import Path

from kvgraph.storage.backend import Backend


class MemoryBackend(Backend):
    """Keeps the caller's own buffers, without a copy. They count against the budget."""

    on_disk = False

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        self._partitions: dict[int, dict[bytes, memoryview]] = {}

    def put(self, partition: int, key: bytes, block: memoryview) -> None:
        self._partitions.setdefault(partition, {})[key] = block.toreadonly()

    def get(self, partition: int, key: bytes) -> memoryview | None:
        return self._partitions.get(partition, {}).get(key)

    def drop(self, partition: int) -> None:
        self._partitions.pop(partition, None)

    def close(self) -> None:
        self._partitions.clear()
