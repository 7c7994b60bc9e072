"""A changed graph in a checkpoint. A partition that is still the input's is not written."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from kvgraph.engine.run import Run
from kvgraph.graph.contents import Contents
from kvgraph.graph.saved import Store, export_header, export_partition, import_header, import_partition
from kvgraph.storage.archive import Archive, ArchiveWriter


def save_changes(run: Run, archive: ArchiveWriter) -> dict[str, Any] | None:
    """Write this worker's part, and return what the directory must keep."""
    if run.graph is run.input:
        return None
    changed = [p for p in sorted(run.graph.ids.blocks) if _blocks(run.graph, p) != _blocks(run.input, p)]
    return {
        "header": export_header(run.graph),
        "partitions": {p: _blocks(run.graph, p, lambda block: archive.put(block.get())) for p in changed},
        "removed": {p: archive.put([run.state.get_removed(p)]) for p in sorted(run.state.removed)},
        "num_removed": run.num_removed,
    }


def restore_changes(run: Run, archives: list[Archive]) -> None:
    """Give a run that has not changed its graph the one in these archives."""
    first = archives[0].directory.get("changes")
    if not first:
        return
    comm = run.ctx.comm
    allocator = run.ctx.allocator
    run.graph = graph = import_header(first["header"], comm.size)
    graph.edges.partitioning = run.input.partitioning.grown(graph.partitioning.num_vertices, comm.size)
    run.num_removed = first["num_removed"]
    mine = set(graph.partitioning.owned_by(comm.rank))

    def take_from(archive: Archive, saved: dict[str, Any]) -> None:
        for partition in mine & saved["partitions"].keys():
            import_partition(
                graph, partition, saved["partitions"][partition], lambda e: allocator.put(*archive.get(e))
            )
        for partition in mine & saved["removed"].keys():
            run.state.set_removed(partition, archive.get(saved["removed"][partition])[0].view(np.bool_))

    for archive in archives:
        take_from(archive, archive.directory["changes"])
    for partition in mine - graph.ids.blocks.keys():
        import_partition(graph, partition, _blocks(run.input, partition), lambda block: block)


def _blocks(graph: Contents, partition: int, store: Store = lambda block: block) -> dict[str, Any]:
    """Return a partition as plain data, if the graph has it. Its routing tables are left out."""
    if partition not in graph.ids.blocks:
        return {}
    return export_partition(replace(graph, edges=replace(graph.edges, routes=None)), partition, store)
