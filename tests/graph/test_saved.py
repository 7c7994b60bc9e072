"""The saved form of a graph."""

import os
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.graph import saved
from kvgraph.storage import archive
from kvgraph.storage.archive import Archive

EDGES = [("a", "b", 1.5), ("b", "c", 2.0), ("a", "c", 4.0), ("d", "a", 1.0), ("e", "e", 1.0)]
FORMATS = Path(__file__).parent / "formats"


@pytest.fixture
def path(tmp_path):
    kg.Graph.from_edge_tuples(EDGES).save(tmp_path / "graph.kvg")
    return tmp_path / "graph.kvg"


def everything(graph):
    return graph.edges().read_all().to_pylist(), graph.describe(), kg.pagerank(graph, iterations=2).to_dict()


def test_opening_reads_no_edges(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    kg.Graph.from_edges(*random.integers(0, 50_000, (2, 1_000_000))).save(tmp_path / "big.kvg")
    sizes, read = [], os.preadv
    monkeypatch.setattr(os, "preadv", lambda *arguments: sizes.append(read(*arguments)) or sizes[-1])
    assert kg.read(tmp_path / "big.kvg").num_edges == 1_000_000
    assert 0 < sum(sizes) < (tmp_path / "big.kvg").stat().st_size / 500


def test_every_cut_is_an_error(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(kg.KvgraphError, match=r"graph\.kvg"):
            kg.read(path)


@pytest.mark.long
def test_every_flipped_byte_is_an_error(path):
    """A scan reads all but the pages' checksums, and so only `verify` finds a flip in those."""
    whole = path.read_bytes()
    expected = everything(kg.read(path))
    for position in range(0, len(whole), 5):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x10]) + whole[position + 1 :])
        with pytest.raises(kg.CorruptionError, match=r"graph\.kvg"):
            assert everything(kg.read(path)) == expected
            Archive(path, "graph", saved.FORMAT_VERSION).verify()


def test_a_newer_version_is_refused(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(saved, "FORMAT_VERSION", 3)
        kg.Graph.from_edge_tuples(EDGES).save(path)
    with pytest.raises(kg.InputError, match=r"format version 3.*Upgrade"):
        kg.read(path)


@pytest.mark.parametrize("other", ["text", "folder", "store"])
def test_only_a_saved_graph_is_overwritten(tmp_path, other):
    target = tmp_path / "precious.kvg"
    if other == "store":
        kg.open_store().save(target)
    else:
        target.mkdir() if other == "folder" else target.write_text("1 2\n")
    before = target.is_dir() or target.read_bytes()
    with pytest.raises(kg.InputError, match="not a saved graph"):
        kg.Graph.from_edges([1], [2]).save(target)
    assert (target.is_dir() or target.read_bytes()) == before


def test_a_graph_can_be_saved_over_its_own_file(path):
    expected = everything(kg.Graph.from_edge_tuples(EDGES))
    graph = kg.read(path, memory=100)
    graph.save(path)
    assert everything(graph) == everything(kg.read(path)) == expected


def test_a_failed_save_leaves_the_old_file(path, monkeypatch):
    before = path.read_bytes()

    def full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(archive.ArchiveWriter, "put", full)
    with pytest.raises(kg.StorageError, match="is full"):
        kg.Graph.from_edges([1], [2]).save(path)
    assert [(file, file.read_bytes()) for file in path.parent.iterdir()] == [(path, before)]


def test_version_1_of_a_graph_still_opens():
    graph = kg.read(FORMATS / "graph-1.bin")
    assert kg.sssp(graph, "d").to_dict() == {"a": 1.0, "b": 2.5, "c": 4.5, "d": 0.0, "e": np.inf}
    assert everything(graph) == everything(kg.Graph.from_edge_tuples(EDGES))


def test_version_1_of_a_store_still_opens():
    with kg.open_store(message=object) as store:
        store.restore(FORMATS / "store-1.bin")
        assert list(store.read(3)) == [(-1, [{"b": 2}]), (7, [(1, "a"), {3}])]


def test_a_saved_graph_is_no_vertex_file(tmp_path):
    saved, text = tmp_path / "old.kvg", tmp_path / "new.txt"
    kg.Graph.from_edges([1], [2]).save(saved)
    text.write_text("2 3\n")
    with pytest.raises(kg.InputError, match=r"old\.kvg is a saved graph, which cannot be read as rows"):
        kg.read(text, vertices=saved)
    assert kg.read([saved]).ids.tolist() == [1, 2]
