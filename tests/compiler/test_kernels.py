"""Kernels from outside the package, and their helpers, compile, are cached and are never stale."""

import gc
import os
import subprocess
import sys

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.compiler.fingerprint import Fingerprinted
from kvgraph.compiler.kernels import inlined

SCRIPT = """
import collections, logging, sys
import numpy as np
import kvgraph as kg
from kvgraph.compiler.kernels import inlined

logging.basicConfig(stream=sys.stdout, format="%(message)s")
logging.getLogger("kvgraph.compiler").setLevel("INFO")
Pair = collections.namedtuple("Pair", "{fields}")

def plain(x):
    return x + {plain}

@inlined
def marked(x):
    return plain(x) * {marked}

@kg.kernel
def inner(x):
    return x - {inner}

@kg.kernel
def outer(pair, array):
    kg.prefetch(array.ctypes.data)
    if not len(array):
        raise kg.InputError("empty")
    return inner(marked(kg.borrowed(array)[0])) + pair.first

print(*(outer(Pair(0, 1000), np.array([1])) for _ in range(2)), outer.stats.cache_hits.total())
"""


@pytest.mark.long
def test_a_kernel_is_compiled_again_exactly_when_it_has_changed(tmp_path):
    settings = {"fields": "first second", "plain": 1, "marked": 10, "inner": 0}
    home = os.path.dirname(os.path.dirname(kg.__file__))

    def printed(**change):
        settings.update(change)
        (tmp_path / "script.py").write_text(SCRIPT.format(**settings))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path), "PYTHONPATH": home}
        command = [sys.executable, "script.py"]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).splitlines()

    assert printed() == ["compiling outer", "20 20 0"]
    assert printed() == ["20 20 1"]
    assert printed(plain=2) == ["compiling outer", "30 30 0"]
    assert printed(marked=100) == ["compiling outer", "300 300 0"]
    assert printed(inner=5) == ["compiling outer", "295 295 0"]
    assert printed(fields="second first") == ["compiling outer", "1295 1295 0"]


def test_kernels_that_differ_only_in_their_closure():
    def adding(amount):
        helper = inlined(lambda x: x + amount)
        return kg.kernel(lambda x: helper(x))

    assert [adding(amount)(1) for amount in (1, 2, 1)] == [2, 3, 2]


@inlined
def first_of(array):
    return kg.borrowed(array)[0]


@kg.kernel
def doubled(x):
    return 2 * x


def uses_helpers(v, messages):
    v.value = doubled(first_of(np.arange(3, 5))) + kg.borrowed(v.neighbors)[0]
    v.vote_to_halt()


def test_a_program_with_such_helpers_is_cached_on_disk():
    before = Fingerprinted(uses_helpers)
    assert kg.run(kg.Graph.from_edges([0, 1], [1, 0]), kg.program(uses_helpers)).values.tolist() == [7, 6]
    assert not before.opaque
    assert Fingerprinted(uses_helpers).digest == before.digest


def test_the_first_use_of_an_exported_class_does_not_change_a_fingerprint(monkeypatch):
    def refuses():
        raise kg.SumError

    monkeypatch.delitem(vars(kg), "SumError", raising=False)
    before = Fingerprinted(refuses).fingerprint
    assert issubclass(kg.SumError, Exception)
    assert Fingerprinted(refuses).fingerprint == before


def test_a_helper_may_print_and_yield(capfd):
    def halves(x):
        yield x / 2
        print("then", np.full(1, x))

    assert kg.kernel(lambda x: sum([half for half in halves(x)]))(3) == 1.5
    assert capfd.readouterr().out == "then [3]\n"


def test_a_slice_takes_no_other_shape_and_the_collector_runs_again():
    @kg.kernel
    def fill(target, source):
        target[:] = source

    with pytest.raises(ValueError, match="another shape"):
        fill(np.zeros(3), np.ones(2))
    assert gc.isenabled()


def test_a_kernel_may_be_the_first_to_name_one_of_kvgraphs_helpers(run_python, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    script = """
        import numpy as np
        import kvgraph as kg
        from kvgraph.engine.runners.part import KernelOutbox

        @kg.kernel
        def tell(outbox, count):
            for index in range(count):
                kg.send(outbox, index, 1.0)
            return count

        print(tell(KernelOutbox(0, 0, np.float64(0), None), 0))
    """
    assert run_python(script) == "0"
