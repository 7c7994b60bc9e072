"""What the folders of format 1 in `formats/` hold. `python old_folders.py FOLDER` writes them, if it is run
with a release of kvgraph that writes that format.

Each has several levels, cleared ids in a level above their messages, and a run with several ordering keys.
"""

import sys
import tarfile
import tempfile
from pathlib import Path

import kvgraph as kg

#: For each kind of store: its settings, and how to make a message from a number.
KINDS = {
    "floats": ({"message": "float64"}, lambda n: n / 4),
    "objects": ({"message": object}, lambda n: [None, {"n": n}, (n, "text")][n % 3]),
    "sums": ({"message": "int64", "combiner": "sum"}, lambda n: n * 3),
}


def fill(store, make, commit):
    """Make the same changes to a store or to a model of one."""

    def add(partition, ids, key):
        store.add(partition, ids, [make(n) for n in range(len(ids))], key)

    add(0, [*range(-300, 300), *[7] * 100, -(2**63), 2**63 - 1], 0)
    add(2**40, [1, 1, 2], 5)
    commit()
    store.clear(0, [-250, 3, 9])
    add(0, list(range(0, 40)), 2)
    add(0, list(range(5, 25)), -1)
    commit()
    store.clear(0, [6, 100])
    add(0, [6, 7], 1)
    commit()


def unpack(backend, kind, folder):
    """Return the path of a new copy of one of the old folders."""
    with tarfile.open(Path(__file__).parent / "formats" / "folders-1.tar.xz") as archive:
        members = [member for member in archive if member.name.startswith(f"{backend}-{kind}")]
        archive.extractall(folder, members, filter="data")
    return folder / f"{backend}-{kind}"


def anonymous(member):
    """Leave out owners, times and RocksDB's log, which names the machine."""
    if member.name.endswith("/LOG"):
        return None
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


if __name__ == "__main__":
    with tarfile.open(Path(sys.argv[1]) / "folders-1.tar.xz", "w:xz") as archive:
        for backend in ("file", "lmdb", "rocksdb"):
            for kind, (settings, make) in KINDS.items():
                with tempfile.TemporaryDirectory() as path:
                    with kg.open_store(backend, path=path, block_size=256, **settings) as store:
                        fill(store, make, store.commit)
                    archive.add(path, f"{backend}-{kind}", filter=anonymous)
