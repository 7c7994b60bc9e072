"""Random multigraphs, each as a kvgraph graph and as a NetworkX one, and ways to run on them."""

from dataclasses import dataclass

import igraph
import networkx as nx
import numpy as np
from hypothesis import strategies as st

import kvgraph as kg

#: Budgets of a few bytes leave no room for components' union-find or scc's search, or only for a part.
SETTINGS = [
    {},
    {"threads": 1},
    {"store": "memory"},
    {"message_memory": 0},
    {"memory": 1},
    {"memory": 200},
    {"memory": 1000, "threads": 3},
    {"store": "lmdb", "message_memory": 0},
]
run_options = st.sampled_from(SETTINGS)


@dataclass
class Sample:
    ids: list
    edges: list
    directed: bool

    def graph(self, small_partitions):
        with small_partitions():
            return kg.Graph.from_edge_tuples(self.edges, self.directed, vertices=self.ids)

    def network(self):
        network = nx.MultiDiGraph() if self.directed else nx.MultiGraph()
        network.add_nodes_from(self.ids)
        network.add_weighted_edges_from(self.edges)
        return network

    def igraph(self):
        """Its vertices are numbered by ascending id."""
        index = {vertex: number for number, vertex in enumerate(sorted(self.ids))}
        ends, weights = [(index[a], index[b]) for a, b, _ in self.edges], [w for *_, w in self.edges]
        return igraph.Graph(len(index), ends, self.directed, edge_attrs={"weight": weights})


@st.composite
def samples(draw, directed=None, most=30):
    """Loops, parallel edges, isolated vertices and weights of 0 are all common."""
    random = np.random.default_rng(draw(st.integers(0, 1 << 32)))
    count, density = int(random.integers(1, most)), random.choice([0.5, 1, 1.5, 2, 4])
    ids = (random.choice(200, count, replace=False) - 50).tolist()
    ids = [f"é{number}" for number in ids] if random.random() < 0.3 else ids
    ends = random.integers(0, count, (int(count * density), 2)).tolist()
    weights = random.choice([0.0, 0.0, 0.1, 0.5, 1.0, 2.7], len(ends)).tolist()
    edges = [(ids[source], ids[target], w) for (source, target), w in zip(ends, weights, strict=True)]
    return Sample(ids, edges, bool(random.random() < 0.6) if directed is None else directed)


def smallest_of(groups):
    return {vertex: min(group) for group in groups for vertex in group}


def graph_of(edges, directed=True, **options):
    """From the notation "a>b:9 b>c:0", or "u-v"."""
    rows = [edge.replace(">", ":").replace("-", ":", "-" in edge[:2]).split(":") for edge in edges.split()]
    rows = [(source, target, *map(float, weight)) for source, target, *weight in rows]
    return kg.Graph.from_edge_tuples(rows, directed, **options)
