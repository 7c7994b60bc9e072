"""Steps over ranges of partitions, and tables of blocks, against the lists that a graph was made of."""

from unittest import mock

import numpy as np
import pytest

import kvgraph as kg
from kvgraph.storage.budget import Budget

VERTICES = 100
SOURCES = np.sort(np.random.default_rng(0).integers(0, 9, 300) ** 2)
TARGETS = np.random.default_rng(1).integers(0, VERTICES, 300)
EDGES = list(zip(SOURCES.tolist(), TARGETS.tolist(), range(300), strict=True))


@pytest.fixture
def graph(small_partitions):
    with small_partitions(3, 2):
        return kg.Graph.from_edges(SOURCES, TARGETS, np.arange(300.0), vertices=range(VERTICES))


@kg.kernel
def edges_in_tables(targets, weights):
    found = []
    for row in range(len(targets)):
        block = kg.block_at(targets, row, np.int32)
        its_weights = kg.block_at(weights, row, np.float64).items
        for vertex in kg.vertices_in(block):
            for edge in kg.edges_in(block, vertex):
                found.append((kg.first_index_at(targets, row) + vertex, block.items[edge], its_weights[edge]))
    return found


def listed(job, graph, wanted=None):
    def of_range(edges):
        pairs = zip(edges.tables(wanted=wanted), edges.tables("weight", wanted), strict=True)
        return [edge for tables in pairs for edge in edges_in_tables(*tables)]

    return [edge for edges in job.collect_ranges(of_range, graph) for edge in edges]


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("room", [1, 400, 1 << 20])
def test_the_tables_give_each_edge_once_and_in_order(graph, threads, room):
    with kg.Job(graph, threads=threads) as job, mock.patch.object(Budget, "size_of", return_value=room):
        assert listed(job, graph) == EDGES


def test_a_block_that_was_read_again_is_found_at_its_new_address(graph):
    with kg.Job(graph) as job:
        assert listed(job, graph) == EDGES
        overwritten = []
        for block in graph.contents.edges.all_blocks():
            array = block.get()[0]
            block.evict()
            array[:] = 0
            overwritten.append(array)
        assert listed(job, graph) == EDGES


def test_partitions_without_a_wanted_vertex_are_left_out(graph):
    wanted = np.packbits(np.isin(np.arange(VERTICES), [15, 64]), bitorder="little")
    with kg.Job(graph) as job:
        assert listed(job, graph, wanted) == [edge for edge in EDGES if edge[0] // 8 in (1, 8)]


@pytest.mark.parametrize("threads", [1, 3, 16])
def test_map_ranges_gives_each_vertex_its_own_item(graph, threads):
    with kg.Job(graph, threads=threads) as job:
        squares = job.column(np.int64, np.arange(VERTICES) ** 2)
        made = job.map_ranges(
            np.int32, lambda edges, own: own + np.arange(edges.start, edges.stop), graph, squares
        )
        assert job.result(made).values.tolist() == [index * index + index for index in range(VERTICES)]


def test_map_ranges_refuses_a_wrong_length_and_other_inputs(graph):
    with kg.Job(graph) as job:
        with pytest.raises(kg.InputError, match="got 1 items for a range of"):
            job.map_ranges(np.int32, lambda edges: [1], graph)
        with pytest.raises(kg.InputError, match="only columns and graphs"):
            job.map_ranges(np.int32, np.asarray, job.indexes)
