import math

import numpy as np
import pytest

from kvgraph.errors import InputError
from kvgraph.io.export import write_source
from kvgraph.io.generate import rmat, uniform
from tests.io.helpers import load


def arrays(source):
    columns = ((batch.sources, batch.targets, *batch.attributes.values()) for batch in source.batches)
    return [np.concatenate(pieces) for pieces in zip(*columns, strict=True)]


@pytest.mark.parametrize(
    "make", [lambda **given: rmat(14, **given), lambda **given: uniform(20_000, **given)]
)
def test_only_the_seed_matters(make):
    one = arrays(make(seed=1, weights=True, threads=1, memory="1MB"))
    assert np.array_equal(one, arrays(make(seed=1, weights=True, threads=3, memory="4GB")))
    assert np.array_equal(one[:2], arrays(make(seed=1)))
    assert not np.array_equal(one[1], arrays(make(seed=2))[1])
    assert 0 < one[2].min() <= one[2].max() <= 1
    assert one[2].mean() == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize("scale", [1, 5])
def test_rmat_has_graph500_shares(scale):
    sources, targets = arrays(rmat(scale, 2**20 >> scale))
    assert len(sources) == 2**20
    # An id with k bits set is an end of 0.76^(scale - k) * 0.24^k of the edges; a bijection keeps that.
    shares = sorted(
        0.76 ** (scale - k) * 0.24**k for k in range(scale + 1) for _ in range(math.comb(scale, k))
    )
    for ends in (sources, targets):
        assert np.sort(np.bincount(ends)) / 2**20 == pytest.approx(shares, rel=0.12)
    assert (sources == targets).mean() == pytest.approx((0.57 + 0.05) ** scale, rel=0.02)


def test_rmat_ids_say_nothing_of_the_degree():
    degrees = np.bincount(arrays(rmat(14))[0], minlength=2**14)
    assert len(degrees) == 2**14
    assert abs(np.corrcoef(degrees > 4, np.bitwise_count(np.arange(2**14)))[0, 1]) < 0.05


def test_uniform():
    sources, targets = arrays(uniform(100, 1000))
    assert np.bincount(sources).tolist() == [1000] * 100
    assert np.bincount(targets) == pytest.approx([1000] * 100, rel=0.15)


@pytest.mark.parametrize("name", ["g.txt", "g.csv.zst", "g.parquet"])
def test_write_source(tmp_path, name):
    write_source(rmat(6, weights=True), tmp_path / name)
    assert load(tmp_path / name).edges == load(rmat(6, weights=True)).edges


@pytest.mark.parametrize(
    "make", [lambda: rmat(1000), lambda: rmat(0), lambda: uniform(5, 1.5), lambda: rmat(3, seed=-1)]
)
def test_refused(make):
    with pytest.raises(InputError):
        make()
