"""Random multigraphs as plain lists, and the settings under which an answer must not change."""

from dataclasses import dataclass

import networkx as nx
from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.storage.backends.memory import MemoryBackend

SETTINGS = [
    {},
    {"store": "memory", "threads": 1},
    {"store": "file", "message_memory": 0, "threads": 3},
    {"store": "lmdb", "message_memory": 0},
    {"store": "rocksdb", "memory": "20MB"},
    {"memory": "1kB"},
]
#: Mostly the quick ones.
run_options = st.sampled_from([{}, {}, {"threads": 3}, *SETTINGS])


@dataclass
class Model:
    """Ascending ids, and (source, target, weight) in the order of the input."""

    ids: list
    edges: list
    directed: bool

    def load(self, small_partitions, **options):
        sources, targets, weights = ([edge[column] for edge in self.edges] for column in range(3))
        with small_partitions():
            return kg.Graph.from_edges(sources, targets, weights, self.directed, vertices=self.ids, **options)

    def shown(self):
        """The edges as `graph.edges()` orders them."""
        edges = self.edges if self.directed else [(min(s, t), max(s, t), w) for s, t, w in self.edges]
        return sorted(edges, key=lambda edge: edge[0])

    def stored(self):
        """The edges as a vertex sees them: an undirected one from each end."""
        back = [] if self.directed else [(t, s, w) for s, t, w in self.edges if s != t]
        return self.edges + back

    def simple(self):
        graph = nx.Graph((s, t) for s, t, _ in self.edges if s != t)
        graph.add_nodes_from(self.ids)
        return graph


@st.composite
def models(draw, text=None):
    """Multigraphs with loops, isolated vertices and a hub. Sums of the weights depend on their order."""
    random, count = draw(st.randoms(use_true_random=True)), draw(st.integers(1, 22))
    ids = random.sample(range(-50, 50), count)
    if draw(st.booleans()) if text is None else text:
        ids = [f"é{vertex}" for vertex in ids]
    ends = ids[: max(count - 2, 1)] + ids[:1] * 3
    size = draw(st.sampled_from([0, 1, 2, 4, 9])) * count
    edges = [(random.choice(ends), random.choice(ends), random.random()) for _ in range(size)]
    return Model(sorted(ids), edges, draw(st.booleans()))


def rows(reader):
    return [tuple(row.values()) for row in reader.read_all().to_pylist()]


def recording_backend():
    """A backend, and the list of the sizes of the blocks that were read back from it."""
    read = []

    class Recording(MemoryBackend):
        def get(self, partition, key):
            block = super().get(partition, key)
            read.append(len(block))
            return block

    return Recording, read
