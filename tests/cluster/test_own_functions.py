"""A user's own decorated function runs on the workers, as the built-in ones do."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import kvgraph as kg
from kvgraph.runtime.dispatch import clustered
from tests.cluster.rig import assert_same

pytestmark = pytest.mark.long

SCRIPT = """
import os, sys
from distributed import Client
import kvgraph as kg
from kvgraph.runtime.dispatch import clustered

@clustered
def degrees_and_process(graph, **options):
    return kg.degrees(graph, **options), os.getpid()

with Client(sys.argv[1]) as client:
    degrees, process = degrees_and_process(kg.Graph.from_edges([1, 1], [2, 3]), cluster=client)
    print(degrees.to_dict(), process != os.getpid())
"""


@clustered
def read(network, data, **options):
    """Its name and its parameters' names mean nothing to the cluster."""
    return kg.degrees(network, **options), data, os.getpid()


@clustered(tables=["labels"])
def labelled(graph, labels, **options):
    return kg.join(graph, labels, **options)


def test_a_function_of_a_module_that_workers_cannot_import(client, graph):
    degrees, data, process = read(graph, "no path", cluster=client)
    assert_same(degrees, kg.degrees(graph))
    assert data == "no path"
    assert process != os.getpid()
    assert read(network=kg.Graph.from_edges([1], [2], cluster=client), data=None)[2] != os.getpid()


def test_a_function_of_the_main_script(client):
    command = [sys.executable, "-c", SCRIPT, client.scheduler.address]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.stdout == "{1: 2, 2: 1, 3: 1} True\n", done.stderr


def test_a_declared_table_may_be_a_relative_path(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("labels.csv").write_text("id,label\n2,two\n")
    joined = labelled(kg.Graph.from_edges([1], [2]), "labels.csv", cluster=client)
    assert joined.vertices().read_all().to_pydict() == {"id": [1, 2], "label": [None, "two"]}


def test_a_declared_table_must_be_a_parameter():
    with pytest.raises(kg.InputError, match="tables= names 'rows'"):
        clustered(tables=["rows"])(lambda graph, labels: None)
