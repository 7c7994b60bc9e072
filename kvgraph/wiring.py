"""The places where a lower layer hands work to a higher one, which it must not import.

The package's root, which stands above all layers, fills these in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

#: `call_on_cluster(client, function, declared, args, kwargs)` does a function's work on a Dask cluster.
call_on_cluster: Callable[..., Any]
#: `write_table(path, schema, batches, rows)` writes a result's rows in the format that the path names.
write_table: Callable[..., None]
#: `plot(result, path, column, labels, options)` draws a result.
plot: Callable[..., Any]
#: `plot_graph(graph, path, layout, labels)` draws a small graph.
plot_graph: Callable[..., Any]
