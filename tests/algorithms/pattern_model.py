"""Random graphs and queries for `kg.find`, and their matches by a loop over the edges for each term."""

import datetime
import operator
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

import kvgraph as kg

START = datetime.datetime(2026, 1, 1)


@dataclass
class Sample:
    """A graph as plain lists. An edge is (source, target, time), and a time or a risk may be None."""

    risks: dict
    edges: list
    directed: bool

    @classmethod
    def draw(cls, random, vertices=7, edges=22):
        ids = [int(number) for number in random.choice(1000, vertices, replace=False)]
        if random.random() < 0.5:
            ids = [f"é{number}" for number in ids]
        risks = {id: None if random.random() < 0.2 else int(random.integers(4)) for id in ids}
        pull = random.dirichlet(np.ones(vertices))
        rows = []
        for source, target in random.choice(vertices, (edges, 2), p=pull):
            time = START + datetime.timedelta(hours=int(random.integers(12)))
            rows.append((ids[source], ids[target], None if random.random() < 0.15 else time))
        return cls(risks, rows, directed=bool(random.random() < 0.75))

    def graph(self, **options):
        sources, targets, times = zip(*self.edges, strict=True)
        edges = pa.table({"source": sources, "target": targets, "time": pa.array(times, pa.timestamp("ms"))})
        vertices = pa.table({"id": list(self.risks), "risk": pa.array(self.risks.values(), pa.int64())})
        return kg.read(edges, vertices=vertices, edge_attributes=["time"], directed=self.directed, **options)

    @property
    def arcs(self):
        backwards = [(target, source, time) for source, target, time in self.edges if source != target]
        return self.edges if self.directed else self.edges + backwards


@dataclass
class Question:
    """A term is (source, edge, target), with "" for no name. A comparison is with a column, or with 1."""

    present: list
    absent: list
    comparisons: list
    distinct: bool

    @classmethod
    def draw(cls, random):
        def pick(items):
            return items[random.integers(len(items))]

        vertices = ["a"]
        present = []
        for name in "wxyz"[: random.integers(1, 5)]:
            one = pick(vertices)
            other = pick([*vertices, *vertices, "abcde"[len(vertices)], "abcde"[len(vertices)], ""])
            if other and other not in vertices:
                vertices.append(other)
            source, target = (one, other) if random.random() < 0.6 else (other, one)
            present.append((source, pick([name, name, ""]), target))
        present = [present[position] for position in random.permutation(len(present))]
        absent = [(pick(vertices), "", pick([*vertices, ""])) for _ in range(pick([0, 0, 1, 2]))]
        absent = [term if random.random() < 0.5 else term[::-1] for term in absent]
        times = [f"{edge}_time" for _, edge, _ in present if edge]
        risks = [f"{vertex}_risk" for vertex in vertices]
        choices = [
            (pick(risks), operator.ge, 1),
            (pick(risks), operator.le, pick(risks)),
            (pick(vertices), operator.le, pick(vertices)),
            (f"{pick(vertices)}_index", operator.le, f"{pick(vertices)}_index"),
        ]
        choices += [(pick(times), pick([operator.lt, operator.le]), pick(times)) for _ in times]
        comparisons = [choice for choice in choices if random.random() < 0.3]
        return cls(present, absent, comparisons, distinct=bool(random.random() < 0.25))

    @property
    def pattern(self):
        terms = ["({})-[{}]->({})".format(*term) for term in self.present]
        return "; ".join(terms + ["!({})-[{}]->({})".format(*term) for term in self.absent])

    @property
    def arguments(self):
        def condition(left, compare, right):
            return lambda m: compare(m[left], 1 if right == 1 else m[right])

        return {"where": [condition(*each) for each in self.comparisons], "distinct": self.distinct}

    def matches(self, sample):
        """Return how often each row occurs, as `rows_of` does."""
        arcs = sample.arcs
        bindings = [{}]
        for number, (source, edge, target) in enumerate(self.present):
            names = (source or f"{number}s", target or f"{number}t")
            bindings = [
                bound | dict(zip(names, arc, strict=False)) | ({f"{edge}_time": arc[2]} if edge else {})
                for bound in bindings
                for arc in arcs
                if bound.get(names[0], arc[0]) == arc[0] and bound.get(names[1], arc[1]) == arc[1]
                if names[0] != names[1] or arc[0] == arc[1]
            ]
        kept = [bound for bound in bindings if self._holds(sample, bound)]
        return Counter(frozenset(item for item in bound.items() if item[0][0].isalpha()) for bound in kept)

    def _holds(self, sample, bound):
        vertices = {name: id for name, id in bound.items() if not name.endswith("_time")}
        if self.distinct and len(set(vertices.values())) < len(vertices):
            return False
        for source, _, target in self.absent:
            for one, other, _ in sample.arcs:
                if bound.get(source, one) == one and bound.get(target, other) == other:
                    return False
        values = bound | {f"{name}_risk": sample.risks[id] for name, id in vertices.items()} | {1: 1}
        values |= {f"{name}_index": sorted(sample.risks).index(id) for name, id in vertices.items()}
        return all(
            values[left] is not None and values[right] is not None and compare(values[left], values[right])
            for left, compare, right in self.comparisons
        )


def rows_of(table):
    return Counter(frozenset(row.items()) for row in table.to_arrow().to_pylist())
