import subprocess
import sys
import textwrap

import pytest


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
