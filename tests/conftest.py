import compileall
import contextlib
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

import kvgraph
from benchmarks.disk import files_under
from kvgraph.compiler import residue
from kvgraph.graph.partitioning import Partitioning

DATA = Path(__file__).parents[2] / "shared" / "data"

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

#: The algorithms fill the code cache, which saves each of a cluster's workers compiling them. The others are
#: long and have few tests, and start early so that no test process is left alone with one at the end.
FIRST = (
    "tests/algorithms",
    "tests/engine",
    "tests/cluster",
    "tests/test_docs.py",
    "tests/compiler",
)


def pytest_configure(config):
    """Hundreds of processes import kvgraph, and under PYTHONDONTWRITEBYTECODE each would parse it afresh."""
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(Path(kvgraph.__file__).parent, quiet=2)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(start) for start in FIRST])


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    """`--dist loadfile` goes in that order, and gives all cluster tests to one worker and its one cluster."""
    from xdist.scheduler import LoadFileScheduling

    class Scheduling(LoadFileScheduling):
        def _split_scope(self, nodeid):
            return "tests/cluster" if nodeid.startswith("tests/cluster/") else super()._split_scope(nodeid)

    config.option.loadscopereorder = False
    return Scheduling(config, log) if config.option.dist == "loadfile" else None


@pytest.fixture(autouse=True)
def no_earlier_compilations(monkeypatch):
    """A budget makes way for what the process has compiled. No test should depend on those before it."""
    monkeypatch.setattr(residue, "compiled_kernels", 0)


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public graphs that lies beside the checkout."""
    if not DATA.is_dir():
        pytest.skip(f"the public graphs are not in {DATA}")
    return DATA


@pytest.fixture(scope="session")
def small_partitions():
    """`with small_partitions():` cuts the graphs made in it into partitions of 4 vertices and blocks of
    8 edges, so that a small graph crosses every boundary that a large one does."""

    @contextlib.contextmanager
    def cut(bits=2, edge_bits=3):
        def choose(num_vertices, num_edges, workers):
            return Partitioning.spread(num_vertices, bits, edge_bits, workers)

        with mock.patch.object(Partitioning, "choose", choose):
            yield

    return cut


@pytest.fixture(scope="session")
def small_disk():
    """`small_disk(folder, "8m")` gives a prefix for a command, which then finds a disk of that size in the
    folder. The mount is in a namespace of the command's own, and ends with it."""

    def prefix(folder, size):
        mount = f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"'
        under = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, str(folder)]
        if not shutil.which("unshare") or subprocess.run([*under, "true"], capture_output=True).returncode:
            pytest.skip("mounting a small tmpfs is not permitted here")
        return under

    return prefix


@pytest.fixture
def scratch_files():
    """`scratch_files(folder)` gives the size of each file there, also of those that are open and unlinked."""
    if sys.platform != "linux":
        pytest.skip("it finds unlinked files in /proc")
    return lambda folder: [status.st_size for status in files_under(Path(folder))]


@pytest.fixture(params=["file", "lmdb", "rocksdb"])
def disk_backend(request):
    """The name of each backend that writes to disk."""
    if request.param == "rocksdb":
        pytest.importorskip("rocksdict")
    return request.param


@pytest.fixture
def start_python():
    """Starts a script in a new process, with pipes. Whatever outlives the test is killed."""
    processes = []

    def start(script, *arguments, under=()):
        command = [*under, sys.executable, "-c", textwrap.dedent(script), *map(str, arguments)]
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def run_python(start_python):
    """Runs a script that must succeed, and returns what it printed."""

    def run(script, *arguments, under=()):
        process = start_python(script, *arguments, under=under)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == 0
        return output.strip()

    return run
