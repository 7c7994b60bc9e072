"""A format needs only its declaration and its place in the registry."""

from collections import Counter

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.graph.build.source import EdgeBatch
from kvgraph.io.formats import registry
from kvgraph.io.formats.base import Format
from tests.io.helpers import load


def read_arrows(files, ctx):
    for text in files.texts:
        pairs = np.array([line.split("->") for line in text.take_while(bool)], np.int64)
        yield EdgeBatch(pairs[:, 0], pairs[:, 1])


def write_arrows(graph, path):
    rows = graph.edges().read_all().to_pylist()
    path.write_text("".join(f"{row['source']}->{row['target']}\n" for row in rows))


@pytest.fixture
def arrows(monkeypatch):
    declared = Format(
        "arrows",
        read_arrows,
        "encoding",
        aliases=("darts",),
        extensions=(".dot",),
        sniff=lambda lines: "->" in lines[0],
        writes=(".dot",),
        write_graph=write_arrows,
    )
    monkeypatch.setattr(registry, "FORMATS", [*registry.FORMATS, declared])


@pytest.mark.parametrize(("name", "settings"), [("e.dot", {}), ("e.txt", {}), ("e.mtx", {"format": "darts"})])
def test_a_new_format_is_found_by_extension_content_or_alias(arrows, file, name, settings):
    loaded = load(file("1->2\n2->3\n", name), **settings)
    assert (loaded.edges, loaded.details) == ([(1, 2), (2, 3)], {"format": "arrows"})


def test_a_new_format_takes_only_its_settings(arrows, file):
    with pytest.raises(kg.InputError, match="header does not apply to arrows input"):
        load(file("1->2\n", "e.dot"), header=True)


def test_a_new_format_is_written(arrows, tmp_path):
    kg.write(kg.Graph.from_edges([1, 2], [2, 3]), tmp_path / "e.dot")
    assert (tmp_path / "e.dot").read_text() == "1->2\n2->3\n"


@pytest.mark.parametrize("field", ["aliases", "extensions", "signatures", "writes"])
def test_no_two_formats_declare_the_same(field):
    counts = Counter(value for format in registry.FORMATS for value in getattr(format, field))
    assert set(counts.values()) == {1}
