"""Inputs past a limit. One that declares too many vertices is refused before its edges are read."""

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.io.generate import rmat, uniform
from kvgraph.io.settings import ReadContext
from tests.io.helpers import load

MANY = 3_000_000_000


@pytest.mark.parametrize(
    "files",
    [
        {"a.mtx": f"%%MatrixMarket matrix coordinate pattern general\n{MANY} {MANY} 1\nbad\n"},
        {"a.gr": f"p sp {MANY} 1\nbad\n"},
        {"out.a": f"% asym\n% 1 {MANY} {MANY}\nbad\n"},
        {"out.a": f"% bip\n% 1 {MANY // 2} {MANY // 2}\nbad\n"},
        {"a.e": "bad\n", "a.v": "1\n", "a.properties": f"graph.a.meta.vertices = {MANY}\n"},
    ],
)
def test_a_header_with_too_many_vertices(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    with pytest.raises(
        kg.InputError, match="declares 3,000,000,000 vertices, and the limit is 2,147,483,647"
    ):
        kg.read(tmp_path / next(iter(files)))


def test_a_matrix_with_too_many_rows():
    sparse = pytest.importorskip("scipy.sparse")
    matrix = sparse.coo_array((np.array([1j]), ([0], [1])), shape=(MANY, MANY))
    with pytest.raises(kg.InputError, match="declares 3,000,000,000 vertices"):
        kg.read(matrix)


@pytest.mark.parametrize(("generator", "largest"), [(uniform, 2**31 - 1), (rmat, 31)])
def test_a_generator_asked_for_too_many(generator, largest):
    assert generator(largest).directed
    with pytest.raises(kg.InputError, match="limit is 2,147,483,647"):
        generator(largest + 1)


def test_a_sif_file_has_a_limit_on_its_distinct_edges_and_none_on_repeats(file, monkeypatch):
    monkeypatch.setattr(ReadContext, "longest_document", 1 << 20)
    lines = [f"{number:01000} pp hub\n" for number in range(1100)]
    assert len(load(file("".join(lines[:1000] * 3), "g.sif")).edges) == 1000
    with pytest.raises(kg.InputError, match=r"each distinct edge, is larger than 1 MiB.*--memory"):
        load(file("".join(lines), "g.sif"))
