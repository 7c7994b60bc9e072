"""What a reader yields, as plain Python."""

from dataclasses import dataclass
from unittest import mock

from kvgraph.graph.build.source import EdgeBatch
from kvgraph.graph.build.survey import Survey
from kvgraph.graph.edge_types import stored_to_arrow
from kvgraph.io.reading import open_source
from kvgraph.io.settings import ReadContext, ReadSettings
from kvgraph.options import Options


@dataclass
class Loaded:
    #: (source, target, attributes...) in the order read.
    edges: list
    #: The attributes of each vertex that is listed as such.
    listed: dict
    directed: bool
    details: dict

    @property
    def ids(self):
        return {end for edge in self.edges for end in edge[:2]} | set(self.listed)


def _typed(survey, values):
    return stored_to_arrow(survey.stored(values, survey.dtype()), survey.clock).to_pylist()


def edges_of(graph):
    """A graph's edges as sorted tuples."""
    return sorted(zip(*graph.edges().read_all().to_pydict().values(), strict=True), key=lambda edge: edge[:2])


def load(data, batch_bytes=1 << 20, **settings):
    with mock.patch.object(ReadContext, "batch_bytes", batch_bytes):
        source = open_source(data, ReadSettings(**settings), Options().updated(threads=2))
        batches = list(source.batches)
    edges, listed, surveys = [], [], {}
    for batch in (batch for batch in batches if isinstance(batch, EdgeBatch)):
        batch.attributes = {n: surveys.setdefault(n, Survey(n)).see(x) for n, x in batch.attributes.items()}
    for batch in batches:
        if isinstance(batch, EdgeBatch):
            columns = [_typed(surveys[name], values) for name, values in batch.attributes.items()]
            edges += zip(batch.sources.tolist(), batch.targets.tolist(), *columns, strict=True)
        else:
            columns = [values.tolist() for values in batch.attributes.values()]
            rows = zip(batch.ids.tolist(), *columns, strict=True)
            listed += [(vertex, dict(zip(batch.attributes, rest, strict=True))) for vertex, *rest in rows]
    if any(isinstance(row[0], str) for row in edges + listed):
        edges = [(str(source), str(target), *rest) for source, target, *rest in edges]
        listed = [(str(vertex), attributes) for vertex, attributes in listed]
    return Loaded(edges, dict(listed), source.directed, source.details)
