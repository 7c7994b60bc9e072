"""kvgraph as a NetworkX backend. `interface` is what NetworkX calls, and docs/networkx.md is the manual.

Every `import networkx` runs this module, so it imports nothing and lists the functions by name.
"""

#: The run options that a call takes as keywords, or from `nx.config.backends.kvgraph`.
OPTIONS = ("store", "memory", "message_memory", "threads", "scratch", "block_size", "progress", "cluster")

_NAMES = """
    pagerank hits eigenvector_centrality
    betweenness_centrality harmonic_centrality degree_assortativity_coefficient
    degree_centrality in_degree_centrality out_degree_centrality
    connected_components number_connected_components is_connected node_connected_component
    weakly_connected_components number_weakly_connected_components is_weakly_connected
    strongly_connected_components number_strongly_connected_components is_strongly_connected
    core_number k_core k_shell k_crust triangles clustering average_clustering transitivity
    modularity leiden_communities leiden_partitions
    single_source_shortest_path_length single_target_shortest_path_length shortest_path_length
    single_source_dijkstra_path_length multi_source_dijkstra_path_length dijkstra_path_length
    shortest_path has_path ego_graph diameter descendants ancestors descendants_at_distance
    bridges has_bridges minimum_spanning_tree maximum_spanning_tree
"""
#: The functions of NetworkX that kvgraph answers.
NAMES = tuple(_NAMES.split())


def backend_info() -> dict[str, object]:
    """Describe the backend, for NetworkX's configuration and its functions' docstrings."""
    extra = {"additional_docs": f"Also takes the run options {', '.join(OPTIONS)}."}
    return {
        "backend_name": "kvgraph",
        "project": "kvgraph",
        "package": "kvgraph",
        "short_summary": "Graph algorithms within a memory budget.",
        "default_config": dict.fromkeys(OPTIONS),
        "functions": dict.fromkeys(NAMES, extra),
    }
