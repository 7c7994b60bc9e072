"""Graphs that workers read for themselves are the graphs that one machine reads."""

import os
from pathlib import Path
from unittest import mock

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kvgraph as kg
from kvgraph.cluster.worker import shards
from kvgraph.graph.partitioning import Partitioning
from kvgraph.io.generate import rmat
from tests.cluster.rig import assert_same, assert_same_graph, random_edges

pytestmark = pytest.mark.long

ROWS = [f"{s},{t},{w!r}\n" for s, t, w in zip(*(x.tolist() for x in random_edges(40, 600)), strict=True)]


def write_parts(folder, texts, suffix=".csv"):
    folder.mkdir()
    for number, text in enumerate(texts):
        (folder / f"part-{number}{suffix}").write_text(text)
    return folder


def chunks(count):
    return ["".join(ROWS[len(ROWS) * n // count : len(ROWS) * (n + 1) // count]) for n in range(count)]


def assert_reads_alike(data, client, **settings):
    found, expected = kg.read(data, cluster=client, **settings), kg.read(data, **settings)
    assert_same_graph(found, expected)
    assert found.details == expected.details
    return found


def own_disks(disks):
    """A patch after which a worker finds only the files that `disks` lists for its rank."""
    from kvgraph.cluster.worker.task import Task
    from kvgraph.io.parts import find_parts

    def find(path):
        return [part for part in find_parts(path) if Path(part).name in disks[Task.current().rank]]

    return mock.patch("kvgraph.cluster.worker.loading.find_parts", find)


@pytest.mark.parametrize(
    "texts",
    [
        pytest.param(chunks(1), id="one file"),
        pytest.param(chunks(12), id="no header"),
        pytest.param(["source,target,weight\n" + text for text in chunks(5)], id="a header in each"),
        pytest.param(
            ["source,target,weight\n" + chunks(2)[0], "weight,target,source\n0.5,1,2\n"], id="turned"
        ),
        pytest.param(["target,source,weight\n" + chunks(3)[0], *chunks(3)[1:]], id="a header in the first"),
        pytest.param(["", "# nothing\n", *chunks(2), "", ""], id="empty parts"),
        pytest.param([*chunks(2), "ann,bob,1.5\n" * 300], id="text ids in the last"),
        pytest.param(["source,target\n"] * 3, id="no edges"),
        pytest.param(
            ["Source,Target,Type\n1,2,Undirected\n", "2,3,Undirected\n", "3,4,Undirected\n"], id="Gephi"
        ),
    ],
)
def test_parts_of_text(client, tmp_path, texts):
    assert_reads_alike(write_parts(tmp_path / "parts", texts), client)


@pytest.mark.filterwarnings("ignore:skipped 2 rows")
def test_types_parts_and_counts_are_settled_over_all_workers(client, tmp_path):
    texts = ["1,2,7,1\n2,NA,7,1\n", "2,3,1.50,2024\n9,9,7,0\n", "3,,7,1\n3,1,a long word,2.5\n"]
    for number, text in enumerate(texts):
        write_parts(tmp_path / f"day=2024-01-0{number + 1}", ["user,item,note,size\n" + text])
    settings = {"source": "user", "target": "item", "where": "size>0", "drop_missing": True}
    kept = ["note", "size", "day"]
    graph = assert_reads_alike(tmp_path, client, **settings, bipartite=True, edge_attributes=kept)
    assert graph.edges().read_all()["note"].to_pylist() == ["7", "1.50", "a long word"]
    assert kg.degrees(graph).to_arrow()["key"].to_pylist() == [1, 2, 3] * 2
    assert graph.details["dropped_rows"] == 2
    with pytest.raises(kg.InputError, match="--bipartite"):
        kg.read(tmp_path, cluster=client, **settings)


@pytest.mark.parametrize(
    ("suffix", "texts"),
    [
        (".sif", ["1 pp 2 3\n", "4\n", "a binds 1\n"]),
        (".jsonl", ['{"src": 1, "dst": 2}\n', '{"dst": 1, "src": 3}\n']),
        (".gml", ['graph [ node [ id 1 age 3 ] node [ id 2 ] edge [ source 1 target 2 road "A1" ] ]']),
    ],
)
def test_parts_in_other_formats(client, tmp_path, suffix, texts):
    assert_reads_alike(write_parts(tmp_path / "parts", texts, suffix), client)


def test_parquet_parts_and_a_vertex_file_by_relative_paths(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number in range(4):
        columns = random_edges(40, 100, seed=number)
        pq.write_table(pa.table(columns, ["source", "target", "weight"]), f"edges-{number}.parquet")
    Path("names.csv").write_text("id,name\n-100,first\n9999,alone\n")
    graph = assert_reads_alike("edges-*.parquet", client, vertices="names.csv", directed=False)
    assert graph.vertex_attributes == ["name"]


def test_each_worker_reads_the_parts_on_its_own_disk(rig, tmp_path):
    folder = write_parts(tmp_path / "parts", chunks(7))
    disks = [[f"part-{number}.csv" for number in numbers] for numbers in ((1, 4), (2, 5, 6), (0, 3))]
    with rig.patched(own_disks, disks):
        graph = assert_reads_alike(folder, rig.client)
    assert all(worker["sent_bytes"] > 1000 for worker in graph.load_stats["workers"])


def test_a_count_in_the_first_part_is_held_against_all_of_them(client, tmp_path, recwarn):
    folder = write_parts(tmp_path / "parts", ["# Nodes: 3 Edges: 3\n1 2\n", "2 3\n" * 2], ".txt")
    assert kg.read(folder, cluster=client).num_edges == 3
    assert not recwarn
    (folder / "part-1.txt").write_text("2 3\n" * 9)
    with pytest.warns(kg.KvgraphWarning, match="declares 3 edges but holds 10"):
        kg.read(folder, cluster=client)


def test_bad_input_is_worded_as_on_one_machine(client, tmp_path):
    broken = write_parts(tmp_path / "broken", [*chunks(2), chunks(2)[0] + "1,2,heavy\n"])
    headers = write_parts(tmp_path / "headers", ["source,target\n1,2\n", "src,dst\n1,2\n"])
    matrices = write_parts(
        tmp_path / "two", ["%%MatrixMarket matrix coordinate pattern general\n1 1 0\n"] * 2, ".mtx"
    )
    for data in (broken, headers, matrices, write_parts(tmp_path / "empty", ["", ""]), tmp_path / "none.csv"):
        with pytest.raises(kg.InputError) as expected:
            kg.read(data)
        with pytest.raises(kg.InputError) as found:
            kg.read(data, cluster=client)
        assert str(found.value) == str(expected.value)


@pytest.mark.parametrize("readers", [(0, 1, 2), (1,), ()])
def test_a_saved_graph_that_all_one_or_no_worker_can_see(rig, graph, tmp_path, readers):
    graph.save(tmp_path / "web.kvg")
    with rig.patched(own_disks, [["web.kvg"] if rank in readers else [] for rank in range(3)]):
        opened = assert_reads_alike(tmp_path / "web.kvg", rig.client)
    assert (opened.load_stats["moved_bytes"] > 0) == (readers == (1,))
    assert_same(kg.pagerank(opened, iterations=2), kg.pagerank(graph, iterations=2))


def test_partitions_are_balanced_by_edges(rig, small_partitions, tmp_path):
    sources, targets, _ = random_edges()
    ranks = (sources.argsort().argsort() / len(sources)) ** 3 * 300  # most edges leave the first vertices
    with small_partitions(3, 6):
        local = kg.Graph.from_edges(ranks.astype(int), (targets + 100) // 7)
    kg.write(local, tmp_path / "edges.csv")
    with rig.patched(
        mock.patch.object, Partitioning, "choose", lambda n, _, workers: Partitioning.spread(n, 3, 6, workers)
    ):
        graph = kg.read(tmp_path / "edges.csv", cluster=rig.client)
    weights = shards.weights_of(local.contents)
    loads = [0, 0, 0]
    for partition, owner in enumerate(graph.lineage.placement.owners):
        loads[owner] += weights[partition]
    assert max(loads) < 1.2 * sum(loads) / 3 < sum(weights[p] for p in range(len(weights) // 3))
    assert graph.load_stats["moved_bytes"] > 0
    assert_same_graph(graph, local)


def test_the_clients_own_data_is_uploaded(client, tmp_path):
    edges = [("a", "b", 1.0), ("b", "c", 2.0)]
    assert_same_graph(
        kg.Graph.from_edge_tuples(iter(edges), cluster=client), kg.Graph.from_edge_tuples(edges)
    )
    assert_same_graph(kg.read(rmat(8), cluster=client), kg.read(rmat(8)))
    empty = kg.Graph.from_edges([], [], cluster=client)
    assert kg.pagerank(empty).to_dict() == {}
    assert os.path.basename(kg.pagerank(empty).write_parts(tmp_path)[0]) == "part-00000000.parquet"


def test_saved_graphs_among_files(client, tmp_path, small_partitions):
    parts = sorted(write_parts(tmp_path / "parts", chunks(4)).iterdir())
    saved = tmp_path / "second.kvg"
    with small_partitions():
        kg.read(parts[1], header=False).save(saved)
    found = assert_reads_alike([parts[0], saved, *parts[2:]], client, header=False)
    assert_same_graph(found, kg.read(parts, header=False))


def test_times_in_some_parts_and_a_filter_of_the_saved_graph(client, tmp_path):
    header = "source,target,at\n"
    texts = [header + "1,2,NA\n" * 9, header + "2,3,31/01/2022\n" * 4, header + "3,4,01/02/2022\n" * 4]
    how = {"edge_attributes": "at", "time_format": "%d/%m/%Y"}
    assert_reads_alike(write_parts(tmp_path / "good", texts), client, **how).save(tmp_path / "g.kvg")
    assert assert_reads_alike(tmp_path / "g.kvg", client, where="at>2022-01-31").ids.tolist() == [3, 4]
    texts[0] = header + "1,2,soon\n" * 8
    with pytest.raises(kg.InputError, match=r"part-0\.csv, line 2: 'soon'"):
        kg.read(write_parts(tmp_path / "bad", texts), cluster=client, **how)
