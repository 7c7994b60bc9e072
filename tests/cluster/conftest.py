import os
from unittest import mock

import pytest

pytest.importorskip("distributed")

import dask

import kvgraph as kg
from tests.cluster.rig import Rig, random_edges


@pytest.fixture(scope="package")
def shared_rig(tmp_path_factory):
    """Dask puts the workers' variables in this process's environment, where other tests would find them."""
    patient = dask.config.set({"distributed.deploy.lost-worker-timeout": "1 hour"})  # for slow restarts
    with mock.patch.dict(os.environ), patient:
        rig = Rig(tmp_path_factory.mktemp("cluster"), 3)
        yield rig
        rig.close()


@pytest.fixture
def rig(shared_rig):
    shared_rig.use(3)
    return shared_rig


@pytest.fixture
def client(rig):
    return rig.client


@pytest.fixture(scope="package")
def graph(small_partitions):
    """A local graph of 10 partitions."""
    with small_partitions(5, 6):
        return kg.Graph.from_edges(*random_edges())
