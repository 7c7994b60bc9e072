"""Clients for the command line: to a running cluster, or to one that is started on this machine."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from distributed import Client, LocalCluster

from kvgraph.errors import ClusterError
from kvgraph.machine import default_threads
from kvgraph.options import whole_number
from kvgraph.storage.scratch import Scratch

_LOOPBACK = "127.0.0.1"
# Ctrl-C reaches every process of a terminal, and it is for the client to stop the workers.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


@contextmanager
def local_cluster(workers: int, threads: int | None = None) -> Iterator[Any]:
    """Yield a Dask client with `workers` processes. Everything listens on 127.0.0.1 only."""
    workers = whole_number(workers, "workers", least=1)
    settings = {
        "n_workers": workers,
        "threads_per_worker": threads or max(default_threads() // workers, 1),
        "host": _LOOPBACK,
        "protocol": "tcp",
        "dashboard_address": f"{_LOOPBACK}:0",
        "worker_dashboard_address": f"{_LOOPBACK}:0",
        "memory_limit": None,  # kvgraph keeps to its own budget
        "preload": [_IGNORE_CTRL_C],
        "silence_logs": logging.CRITICAL,
    }
    with (
        closing(Scratch()) as scratch,
        LocalCluster(processes=True, local_directory=str(scratch.path), **settings) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def running_cluster(address: str) -> Iterator[Any]:
    """Yield a Dask client for the scheduler at an address. TLS settings come from Dask's configuration."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ClusterError(f"cannot reach a Dask scheduler at {address}: {error}") from error
    with client:
        yield client
