"""`kvgraph info` on a store's folder, and `--verify`."""

import json
from pathlib import Path

import numpy as np
import pytest

import kvgraph as kg


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 1
    file.write_bytes(data)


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
