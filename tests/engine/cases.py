"""Random graphs and run options, and dice for programs whose every choice follows from a parameter."""

from dataclasses import dataclass

from hypothesis import strategies as st

import kvgraph as kg
from kvgraph.options import BACKENDS
from tests.engine.model import Model


@dataclass
class Case:
    ids: list
    edges: list
    directed: bool
    weighted: bool
    bits: int

    def graph(self, small_partitions):
        with small_partitions(self.bits):
            rows = self.edges if self.weighted else [edge[:2] for edge in self.edges]
            return kg.Graph.from_edge_tuples(rows, self.directed, vertices=self.ids)

    def model(self):
        return Model(self.ids, self.edges, self.directed, 1 << self.bits)


@st.composite
def cases(draw, name=lambda number: number):
    """Graphs with loops, parallel edges, hubs and isolated vertices. Ids are `name(0..39)`."""
    random = draw(st.randoms(use_true_random=True))
    ids = [name(number) for number in random.sample(range(40), draw(st.sampled_from([21, 9, 30, 4, 1])))]
    ends, weighted = ids + ids[:1] * draw(st.sampled_from([0, 12])), draw(st.booleans())
    edges = [
        (random.choice(ends), random.choice(ends), random.uniform(-2, 2) if weighted else 1.0)
        for _ in range(len(ids) * draw(st.sampled_from([3, 1, 6, 0])))
    ]
    return Case(ids, edges, not draw(st.booleans()), weighted, draw(st.sampled_from([2, 1, 5])))


#: Ways to run that have to give the same bits, on any backend.
SETTINGS = st.fixed_dictionaries(
    {
        "message_memory": st.sampled_from([0, None, 300]),
        "threads": st.sampled_from([3, 1, 2]),
        "block_size": st.sampled_from([64, None]),
        "memory": st.sampled_from([None, 1000]),
    }
)


def options(store, setting):
    """The memory backend refuses a budget that the others would spill past."""
    return setting | {"store": store} | ({"memory": None} if store == "memory" else {})


OPTIONS = st.builds(options, st.sampled_from(BACKENDS), SETTINGS)


def roll(salt, v, number, sides):
    """A throw that is fixed by its arguments, and stays within 63 bits."""
    mixed = (salt * 7919 + v.index * 104729 + v.superstep * 1299709 + number * 15485863) % 2147483647
    mixed = (mixed * mixed + number) % 2147483647
    return (mixed * mixed + 48271) % 2147483647 % sides


def rows(result):
    """What the model counts for each superstep."""
    names = "active", "messages", "dropped_messages", "dropped_edges"
    return [tuple(step.get(name, 0) for name in names) for step in result.stats.steps]
