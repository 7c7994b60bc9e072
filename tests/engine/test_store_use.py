"""Messages have no road but the store: what it is not given, or cannot give back, does not arrive."""

from functools import partial
from itertools import pairwise

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.engine.delivery.channels import CHANNELS, DIRECT, Channels
from kvgraph.storage.backends.file import FileBackend

ALGORITHMS = {
    "pagerank": partial(kg.pagerank, iterations=3),
    "sssp": partial(kg.sssp, source=3),
    "bfs": partial(kg.bfs, source=3),
    "pagerank-personal": partial(kg.pagerank, damping=0.2, weighted=True, personalize={3: 1, 20: 2}),
    "components": partial(kg.components, threshold=0.5, memory=1),
    "scc": kg.scc,
    "communities": kg.communities,
    "cdlp": partial(kg.communities, iterations=2),
    "kcore": partial(kg.kcore, memory=1),
    "triangles": kg.triangles,
}
every_algorithm = pytest.mark.parametrize("algorithm", ALGORITHMS.values(), ids=ALGORITHMS)


@pytest.fixture(scope="module")
def graph(small_partitions):
    random = np.random.default_rng(5)
    with small_partitions(3, 4):
        return kg.Graph.from_edges(*random.integers(0, 60, (2, 200)), random.random(200))


@pytest.mark.parametrize("name", ALGORITHMS)
def test_emptying_the_store_changes_the_answer(graph, name, monkeypatch):
    algorithm = ALGORITHMS[name]
    expected, swap = algorithm(graph).to_dict(), Channels.swap

    def swap_and_lose(channels):
        swap(channels)
        for partition in channels.current.partitions():
            channels.current.clear(partition)

    monkeypatch.setattr(Channels, "swap", swap_and_lose)
    if name == "scc":  # its serial search counts what has arrived
        with pytest.raises(kg.KvgraphError, match="0 words of the graph have arrived"):
            algorithm(graph)
    else:
        assert algorithm(graph).to_dict() != expected


@every_algorithm
def test_a_backend_that_forgets_is_noticed(graph, algorithm):
    class Forgetful(FileBackend):
        def get(self, partition, key):
            return None

    with pytest.raises(kg.CorruptionError, match="missing"):
        algorithm(graph, store=Forgetful, message_memory=0)


@every_algorithm
def test_the_statistics_count_what_the_backend_saw(graph, algorithm):
    written, read = [], []

    class Recording(FileBackend):
        def put(self, partition, key, block):
            written.append(len(block))
            super().put(partition, key, block)

        def get(self, partition, key):
            read.append(len(block := super().get(partition, key)))
            return block

    stats = algorithm(graph, store=Recording, message_memory=0).stats
    senders = [pair for pair in pairwise(stats["steps"]) if pair[0]["messages"]]
    assert senders
    assert all(sender["spilled_bytes"] and receiver["read_bytes"] for sender, receiver in senders)
    assert sum(written) >= stats["spilled_bytes"]
    assert sum(read) >= stats["read_bytes"]
    if algorithm is ALGORITHMS["kcore"]:  # it neither combines nor broadcasts, so each int32 is read back
        assert stats["read_bytes"] >= 4 * stats["messages"]


def test_every_message_that_is_sent_is_in_the_store(graph, monkeypatch):
    @kg.program(message="int64", compile=False)
    def greet(v, messages):
        for neighbor in v.neighbors if v.superstep == 0 else ():
            v.send(neighbor, v.index)
        v.vote_to_halt()

    found, swap = [], Channels.swap

    def swap_and_look(channels):
        swap(channels)
        for number in channels.current.partitions():
            assert number % CHANNELS == DIRECT
            start = graph.contents.partitioning.start(number // CHANNELS)
            for local, messages in channels.current.scan(number):
                found.extend((int(m), start + int(i)) for i, m in zip(local, messages, strict=True))

    monkeypatch.setattr(Channels, "swap", swap_and_look)
    kg.run(graph, greet, message_memory=0)
    edges = graph.edges(indexes=True).read_all()
    assert sorted(found) == sorted(zip(edges["source"].to_pylist(), edges["target"].to_pylist(), strict=True))
