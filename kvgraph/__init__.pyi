# The public names. __init__.py reads this file too.
# isort: skip_file
from kvgraph.algorithms.assortativity import assortativity as assortativity
from kvgraph.algorithms.betweenness import betweenness as betweenness
from kvgraph.algorithms.bfs import bfs as bfs
from kvgraph.algorithms.bridges import bridges as bridges
from kvgraph.algorithms.communities import communities as communities
from kvgraph.algorithms.components import components as components, largest_component as largest_component
from kvgraph.algorithms.contraction import contract as contract
from kvgraph.algorithms.diameter import diameter as diameter
from kvgraph.algorithms.harmonic import harmonic as harmonic
from kvgraph.algorithms.kcore import core_subgraph as core_subgraph, kcore as kcore
from kvgraph.algorithms.leiden import leiden as leiden
from kvgraph.algorithms.local_pagerank import local_pagerank as local_pagerank
from kvgraph.algorithms.metrics import cluster_metrics as cluster_metrics, modularity as modularity
from kvgraph.algorithms.nearby import neighborhood as neighborhood, shortest_path as shortest_path
from kvgraph.algorithms.pagerank import pagerank as pagerank
from kvgraph.algorithms.patterns import count as count, find as find
from kvgraph.algorithms.reachable import reachable as reachable
from kvgraph.algorithms.sampling import sample_neighbors as sample_neighbors
from kvgraph.algorithms.scc import scc as scc
from kvgraph.algorithms.similar import similar as similar
from kvgraph.algorithms.spanning_forest import spanning_forest as spanning_forest
from kvgraph.algorithms.spectral import eigenvector as eigenvector, hits as hits
from kvgraph.algorithms.sssp import sssp as sssp
from kvgraph.algorithms.triangles import lcc as lcc, triangles as triangles
from kvgraph.algorithms.walks import random_walks as random_walks
from kvgraph.arrays.items import Batch as Batch, Piece as Piece
from kvgraph.arrays.ragged import Ragged as Ragged
from kvgraph.compiler.kernels import (
    borrowed as borrowed,
    compare_and_swap as compare_and_swap,
    kernel as kernel,
    prefetch as prefetch,
)
from kvgraph.engine.aggregators import Aggregator as Aggregator
from kvgraph.engine.dataflow import NO_VERTEX as NO_VERTEX, Dataflow as Dataflow
from kvgraph.engine.runners.interpreted import Vertex as Vertex
from kvgraph.engine.job import Job as Job, run as run
from kvgraph.engine.master import Master as Master
from kvgraph.engine.ranges import EdgeRange as EdgeRange
from kvgraph.engine.runners.part import KernelOutbox as KernelOutbox, Part as Part
from kvgraph.engine.program import Program as Program, program as program
from kvgraph.errors import (
    BudgetError as BudgetError,
    CheckpointError as CheckpointError,
    ClusterError as ClusterError,
    CompileError as CompileError,
    ConvergenceWarning as ConvergenceWarning,
    CorruptionError as CorruptionError,
    InputError as InputError,
    KvgraphError as KvgraphError,
    KvgraphWarning as KvgraphWarning,
    ProgramError as ProgramError,
    StorageError as StorageError,
    SumError as SumError,
    UnknownIdError as UnknownIdError,
)
from kvgraph.graph.columns import VertexColumn as VertexColumn
from kvgraph.graph.edge_lookup import EdgeLookup as EdgeLookup
from kvgraph.graph.edges import EdgePartition as EdgePartition
from kvgraph.graph.graph import Graph as Graph
from kvgraph.graph.neighborhoods import Neighborhoods as Neighborhoods
from kvgraph.graph.result import Result as Result
from kvgraph.graph.table import Table as Table
from kvgraph.io import read as read, to_networkx as to_networkx, to_scipy as to_scipy, write as write
from kvgraph.operators.aggregate import aggregate_messages as aggregate_messages
from kvgraph.operators.direction import degrees as degrees, reverse as reverse
from kvgraph.operators.edge import Edge as Edge
from kvgraph.operators.joining import join as join
from kvgraph.operators.mapping import map_edges as map_edges, map_vertices as map_vertices
from kvgraph.operators.merging import merge_edges as merge_edges, order_pairs as order_pairs
from kvgraph.operators.subgraph import subgraph as subgraph
from kvgraph.operators.triplets import triplets as triplets
from kvgraph.operators.union import union as union
from kvgraph.options import RunOptions as RunOptions, whole_number as whole_number
from kvgraph.storage.backend import Backend as Backend, DurableBackend as DurableBackend
from kvgraph.stores.opening import open_store as open_store
from kvgraph.stores.store import MessageStore as MessageStore
from kvgraph.toolkit import algorithm as algorithm
from kvgraph.toolkit.arrays import ArrayRoom as ArrayRoom
from kvgraph.toolkit.attributes import (
    EdgeAttribute as EdgeAttribute,
    VertexAttribute as VertexAttribute,
    edge_attributes as edge_attributes,
    id_attribute as id_attribute,
    vertex_attributes as vertex_attributes,
)
from kvgraph.toolkit.blocks import (
    BlockOfEdges as BlockOfEdges,
    block_at as block_at,
    edge_block as edge_block,
    edge_blocks as edge_blocks,
    edges_in as edges_in,
    first_index_at as first_index_at,
    has_earlier_edges as has_earlier_edges,
    has_later_edges as has_later_edges,
    vertices_in as vertices_in,
)
from kvgraph.toolkit.bounds import lower_bound as lower_bound
from kvgraph.toolkit.conditions import RowCondition as RowCondition
from kvgraph.toolkit.edges import (
    edge_ranges as edge_ranges,
    in_edges as in_edges,
    select_edges as select_edges,
    undirected as undirected,
)
from kvgraph.toolkit.grouping import group_vertices as group_vertices
from kvgraph.toolkit.linking import with_links as with_links
from kvgraph.toolkit.lookups import (
    edge_lookup as edge_lookup,
    id_table as id_table,
    small_subgraph as small_subgraph,
)
from kvgraph.toolkit.pacing import Countdown as Countdown, countdown as countdown
from kvgraph.toolkit.pairs import read_pairs as read_pairs
from kvgraph.toolkit.prefetching import prefetch_item as prefetch_item
from kvgraph.toolkit.sending import send as send, send_list as send_list
from kvgraph.toolkit.tables import TableWriter as TableWriter
from kvgraph.toolkit.tally import (
    Tally as Tally,
    allocate_tally as allocate_tally,
    clear_tally as clear_tally,
    new_index_tally as new_index_tally,
    new_tally as new_tally,
    tally_add as tally_add,
    tally_enter as tally_enter,
    tally_place as tally_place,
    tally_size as tally_size,
    tally_sum as tally_sum,
)
from kvgraph.toolkit.tasks import (
    WholeEdges as WholeEdges,
    room_for_each_thread as room_for_each_thread,
    room_for_tasks as room_for_tasks,
    shuffle_tasks as shuffle_tasks,
    whole_edges as whole_edges,
    whole_indexes as whole_indexes,
)

__version__: str
