"""Stale or damaged machine code never runs. Each step is a process of its own, on a copy of the package."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import kvgraph

pytestmark = pytest.mark.long

COMBINING = """
import sys, numba, kvgraph as kg
helper = {helper}
with kg.open_store(message="float64", combiner=lambda a, b: helper(a) + b) as store:
    store.add(0, [1, 1], [2.5, 0])
    print(dict(store.read(0))[1][0])
"""
GATHERING = """
import numpy as np, kvgraph.arrays.ragged as ragged, kvgraph.arrays.moving as moving
taken = ragged.Ragged(np.arange(3), np.array([5, 7]))[np.array([1])]
print(taken.data[0], len(moving._gather.stats.cache_hits))
"""


@pytest.fixture
def package(tmp_path):
    ignored = shutil.ignore_patterns("*.nbc")
    return Path(shutil.copytree(Path(kvgraph.__file__).parent, tmp_path / "kvgraph", ignore=ignored))


def printed(package, script, before=""):
    settings = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    settings |= {"PYTHONPATH": str(package.parent), "XDG_CACHE_HOME": str(package.parent / "user")}
    (package.parent / "script.py").write_text(before + script)
    done = subprocess.run(
        [sys.executable, "-B", "script.py"], cwd=package.parent, env=settings, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("helper", "first", "second"),
    [
        ("numba.vectorize(lambda x: x * {})", (2, "5.0"), (4, "10.0")),
        ("numba.njit('{}(float64)')(lambda x: x)", ("float64", "2.5"), ("int64", "2.0")),
    ],
)
def test_a_changed_numba_helper(package, helper, first, second):
    for change, expected in (first, second):
        assert printed(package, COMBINING.format(helper=helper.format(change))) == expected


def test_a_damaged_file_is_compiled_again(package):
    assert [printed(package, GATHERING) for _ in range(2)] == ["7 0", "7 1"]
    for damage in (lambda data: b"", lambda data: data[: len(data) // 2]):
        for path in package.rglob("*.nbc"):
            path.write_bytes(damage(path.read_bytes()))
        assert printed(package, GATHERING) == "7 0"
    assert printed(package, GATHERING) == "7 1"


def test_a_failed_write_leaves_no_old_code_in_use(package):
    assert printed(package, GATHERING) == "7 0"
    edit(next(package.glob("**/arrays/moving.py")), "= data[np.uint64(start + position)]", "= 9")
    small_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))"
    assert printed(package, GATHERING, before=small_disk) == "9 0"
    assert printed(package, GATHERING) == "9 0"


def test_a_read_only_install_caches_in_the_users_folder(package):
    shutil.rmtree(package / "__pycache__", ignore_errors=True)
    (package / "__pycache__").touch()  # in the way even of the superuser
    assert [printed(package, GATHERING) for _ in range(2)] == ["7 0", "7 1"]
    assert list((package.parent / "user" / "kvgraph").glob("*.nbc"))


def test_an_edit_to_any_file_of_the_package(package):
    script = """
import kvgraph as kg
@kg.program
def cut(v, messages):
    if v.index == 0:
        v.remove_edge(0, 1)
    v.vote_to_halt()
print(kg.run(kg.Graph.from_edges([0, 1], [1, 0]), cut).graph.num_edges)
"""
    for path in Path(kvgraph.__file__).parent.glob("__pycache__/*.nbc"):  # to save compiling the rest
        (package / "__pycache__").mkdir(exist_ok=True)
        shutil.copy(path, package / "__pycache__")
    assert printed(package, script) == "1"
    edit(next(package.rglob("requests.py")), "ADD_EDGE, REMOVE_EDGE, SET", "REMOVE_EDGE, ADD_EDGE, SET")
    assert printed(package, script) == "1"


def test_unoptimized_code_is_not_reused(package):
    unoptimized = "import os; os.environ['NUMBA_OPT'] = '0'"
    assert printed(package, GATHERING, before=unoptimized) == "7 0"
    assert printed(package, GATHERING) == "7 0"
    assert printed(package, GATHERING, before=unoptimized) == "7 1"


DRAWING = """
import logging, sys, kvgraph as kg
from kvgraph.arrays.splitmix import uniform
logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("kvgraph.compiler").setLevel("INFO")

@kg.kernel
def draw():
    return uniform(1, 2, 3, 4)

@kg.program
def drawing(v, messages):
    v.value = v.random()
    v.vote_to_halt()

graph = kg.Graph.from_edges([0], [1])
kg.pagerank(graph)
print("drawn", draw() < 0, kg.run(graph, drawing).values[0] < 0)
"""


def test_an_edit_recompiles_only_the_code_that_it_changes(package):
    assert "compiling draw" in printed(package, DRAWING)

    for path in package.rglob("*.py"):
        source = path.read_text().replace('"""', '"""Reworded. ', 1)
        path.write_text(f"{source}\n# A new comment.\n")
    edit(package / "engine" / "runners" / "vertex.py", "\n\n\n", "\n\n\n# This moves every line below it.\n")
    edit(package / "cli" / "walks.py", "\n\n\n", "\n\nUNUSED = 1\n\n\n")
    edit(package / "algorithms" / "sssp.py", "\n\n\n", "\n\nUNUSED = 1\n\n\n")
    assert printed(package, DRAWING) == "drawn False False"

    edit(package / "arrays" / "splitmix.py", "/ 9007199254740992.0", "/ -9007199254740992.0")
    assert printed(package, DRAWING).endswith("drawn True True")
