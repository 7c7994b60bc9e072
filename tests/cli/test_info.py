"""`kvgraph info` on a store's folder, `--verify`, and questions about ids."""

import json
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 1
    file.write_bytes(data)


@pytest.mark.long
@pytest.mark.parametrize("backend", ["file", "lmdb", "rocksdb"])
def test_a_store_is_described_and_its_damage_is_found(kvgraph, backend):
    with kg.open_store(backend, path="inbox", message="int64", combiner=lambda a, b: a + b) as store:
        store.add(0, np.arange(5000), np.arange(5000) + 2**40)
        store.add(3, [1, 1], [2, 3])
        store.compact()
    facts = json.loads(kvgraph("info inbox --verify --stats -").out)
    expected = {"backend": backend, "message": "int64", "partitions": 2, "messages": 5002, "verified": True}
    assert expected.items() <= facts.items()
    assert kvgraph("info inbox").facts["combiner"] == "a function"

    message = (2**40 + 2500).to_bytes(8, "little")
    for file in Path("inbox/data").iterdir():
        if (position := file.read_bytes().find(message)) >= 0:
            flip(file, position)
    assert "inbox" in kvgraph("info inbox --verify").error


@pytest.mark.long
def test_verify_reads_every_block_of_a_saved_graph(kvgraph):
    kvgraph("generate rmat --scale 10 --weights -o web.kvg")
    assert kvgraph("info web.kvg --verify").facts["verified"] == "yes"
    sound = Path("web.kvg").read_bytes()
    for position in range(40, len(sound), len(sound) // 20):
        Path("web.kvg").write_bytes(sound)
        flip(Path("web.kvg"), position)
        assert "web.kvg" in kvgraph("info web.kvg --verify").error


def test_verify_refuses_what_has_no_checksums(kvgraph):
    assert "edges.csv is neither" in kvgraph("info edges.csv --verify").error


def test_a_backend_in_the_current_folder(kvgraph):
    Path("my_backend.py").write_text(
        "from kvgraph.storage.backends.file import FileBackend\n\nclass Mine(FileBackend): ...\n"
    )
    assert kvgraph("components edges.csv --store my_backend:Mine --message-memory 0 -o -").rows
    with kg.open_store("my_backend:Mine", path="inbox") as store:
        store.add(0, [1], [0.5])
    assert "my_backend:Mine" in kvgraph("info inbox").error
    assert kvgraph("info inbox --store my_backend:Mine").facts["messages"] == "1"


def test_show_prints_a_vertex_and_its_edges_as_text(kvgraph):
    Path("pay.csv").write_text("source,target,note\n007,b,[red]x\n007,\x1b[2Jc,=1+1\nb,007,back\n")
    Path("people.csv").write_text("id,name\n007,Ann\nb,Bo\n\x1b[2Jc,Cy\n")
    command = "show pay.csv 007 --vertices people.csv --edge-attribute note"
    lines = [line.split() for line in kvgraph(command).out.splitlines()]
    assert ["out-edges", "2"] in lines
    assert ["007", "Ann"] in lines
    assert lines[-2:] == [["007", "b", "[red]x"], ["007", "\\x1b[2Jc", "=1+1"]]
    assert kvgraph(f"{command} --top 1").out.endswith("[red]x\n\n--top 2 lists all its edges.\n")
    assert "no vertex with the id '7'" in kvgraph("show pay.csv 7").error


def test_show_takes_a_negative_id(kvgraph):
    Path("edges.txt").write_text("-5 1000\n")
    assert kvgraph("show edges.txt -- -5").out.split()[-2:] == ["-5", "1000"]


@pytest.mark.parametrize("command", ["bfs", "sssp", "pagerank", "betweenness", "neighborhood"])
def test_unknown_starts_are_skipped_on_request(kvgraph, command):
    Path("edges.txt").write_text("1 2\n2 3\n")
    skipping = kvgraph(f"{command} edges.txt --from 9 --from 1 --skip-unknown -o -")
    assert "skipped 1 unknown id of 2" in skipping.err
    assert skipping.out == kvgraph(f"{command} edges.txt --from 1 -o -").out
