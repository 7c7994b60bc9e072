"""The contract suite, on the four built-in backends and on the one that the guide writes."""

import re
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage.backends import backend_class
from kvgraph.stores import contract
from kvgraph.stores.contract.durable import OrderedContract


def backend_from_the_guide():
    page = (Path(__file__).parents[2] / "docs" / "backends.md").read_text()
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], namespace)
    return namespace["SqliteBackend"]


@pytest.mark.long
class TestMemory(contract.BackendContract):
    backend = backend_class("memory")


class TestFile(contract.BackendContract):
    backend = backend_class("file")


@pytest.mark.long
class TestLmdb(contract.BackendContract, OrderedContract):
    backend = backend_class("lmdb")


@pytest.mark.long
class TestRocksDb(contract.BackendContract, OrderedContract):
    @pytest.fixture(autouse=True)
    def _backend(self):
        pytest.importorskip("rocksdict")
        self.backend = backend_class("rocksdb")


@pytest.mark.long
class TestGuide(contract.BackendContract):
    backend = backend_from_the_guide()


@pytest.mark.long
def test_the_engine_runs_on_the_guides_backend():
    sources, targets = [0, 0, 1, 2, 3], [1, 2, 2, 0, 2]
    expected = np.full(4, 0.25)
    for _ in range(10):
        shares = expected[sources] / np.bincount(sources)[sources]
        expected = 0.15 / 4 + 0.85 * np.bincount(targets, shares, minlength=4)

    class Counting(TestGuide.backend):
        blocks = 0

        def put(self, partition, key, block):
            Counting.blocks += 1
            super().put(partition, key, block)

    result = kg.pagerank(
        kg.Graph.from_edges(sources, targets), iterations=10, store=Counting, message_memory=0
    )
    assert result.values == pytest.approx(expected)
    assert Counting.blocks >= 10
