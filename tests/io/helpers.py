"""What a reader yields, as plain Python."""

from dataclasses import dataclass
from unittest import mock

from kvgraph.graph.build.source import EdgeBatch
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


def load(data, batch_bytes=1 << 20, **settings):
    with mock.patch.object(ReadContext, "batch_bytes", batch_bytes):
        source = open_source(data, ReadSettings(**settings), Options().updated(threads=2))
        batches = list(source.batches)
    edges, listed = [], []
    for batch in batches:
        columns = [values.tolist() for values in batch.attributes.values()]
        if isinstance(batch, EdgeBatch):
            edges += zip(batch.sources.tolist(), batch.targets.tolist(), *columns, strict=True)
        else:
            rows = zip(batch.ids.tolist(), *columns, strict=True)
            listed += [(vertex, dict(zip(batch.attributes, rest, strict=True))) for vertex, *rest in rows]
    if any(isinstance(row[0], str) for row in edges + listed):
        edges = [(str(source), str(target), *rest) for source, target, *rest in edges]
        listed = [(str(vertex), attributes) for vertex, attributes in listed]
    return Loaded(edges, dict(listed), source.directed, source.details)
