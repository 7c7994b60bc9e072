"""A command's files: loading the input, and checking the outputs before any work is done."""

from __future__ import annotations

import importlib.util
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import kvgraph as kg
from kvgraph.cli.flags import InputFlags, given
from kvgraph.errors import InputError

_STANDARD = "-"
#: What --merge can keep of the weights of repeated edges.
_MERGES = ("sum", "min", "max", "first", "last")


@contextmanager
def load(input: InputFlags, merge: str | None = "first", more: Sequence[str] = ()) -> Iterator[kg.Graph]:
    """Read the graph as the options describe it, on a cluster if they name one.

    `merge` picks the weight of a repeated pair that leaves the command's answer as it is. With None there
    is no such rule, and repeats whose weights differ need `--merge`. `more` are further inputs.
    """
    if input.merge is not None and not input.order_pairs:
        raise InputError("--merge says what --order-pairs keeps of repeated edges: give that too")
    if input.merge not in (None, *_MERGES):
        raise InputError(f"--merge must be one of {', '.join(_MERGES)}, not {input.merge!r}")
    settings = given(input.reading, input.resources)
    if input.no_weight and settings.setdefault("weight", False) is not False:
        raise InputError("--weight-column and --no-weight contradict each other")
    data = [input.graph, *more] if more else input.graph
    with _cluster(input) as client, kg.read(data, **settings, cluster=client) as graph:
        if not input.order_pairs:
            yield graph
            return
        rule = input.merge or merge
        rules = {"weight": rule} if rule and "weight" in graph.edge_attributes else {}
        with kg.order_pairs(graph, rules) as ordered:
            ordered.load_stats = graph.load_stats
            graph.close()
            yield ordered


def is_saved(path: str) -> bool:
    """Whether an input is made of saved graphs, whose columns were chosen when they were built."""
    from kvgraph.io.parts import find_parts, holds_saved_graph

    with suppress(InputError):  # reading will say so, unless a cluster's workers have it
        return all(map(holds_saved_graph, find_parts(path)))
    return False


def _cluster(input: InputFlags) -> AbstractContextManager[Any]:
    if not input.clustered:
        return nullcontext()
    if input.scheduler is not None and input.workers is not None:
        raise InputError("--scheduler uses a running cluster and --workers starts one: choose one of them")
    if importlib.util.find_spec("distributed") is None:
        raise InputError('a cluster needs Dask: pip install "kvgraph[dask]"')
    from kvgraph.cluster.clients import local_cluster, running_cluster

    if input.workers is not None:
        return local_cluster(input.workers, input.resources.threads)
    return running_cluster(str(input.scheduler))


def check_outputs(input: InputFlags, *outputs: str | None, also_read: Iterable[str] = ()) -> None:
    """Refuse outputs, `--stats` among them, that would replace an input or each other."""
    paths = [path for path in (*outputs, input.stats) if path is not None]
    places = [path if path == _STANDARD else Path(path).expanduser().resolve() for path in paths]
    if len(set(places)) < len(places):
        raise InputError(f"two outputs would both go to {max(places, key=places.count)}")
    if input.stats is not None:
        check_folder(input.stats)
    inputs = [path for path in (input.graph, input.reading.vertices, *also_read) if path is not None]
    for path, place in zip(paths, places, strict=True):
        if isinstance(place, Path):
            _refuse_input(path, place, inputs)


def _refuse_input(path: str, resolved: Path, inputs: list[str]) -> None:
    """Refuse an output that is one of the inputs' files, or lies in one of their folders."""
    if resolved.is_file() and any(os.path.samestat(resolved.stat(), file) for file in _files(inputs)):
        raise InputError(f"cannot write {path}: it is an input of this command")
    folders = [Path(name).expanduser().resolve() for name in inputs if name != _STANDARD]
    if any(folder in resolved.parents for folder in folders):
        raise InputError(f"cannot write {path}: in that folder it would become a part of the input")


def check_folder(path: str) -> None:
    """Refuse a file of any extension that could not be written."""
    from kvgraph.io.export import check_output
    from kvgraph.io.parts import extension

    check_output(path, [extension(path)[0]])


def check_graph_output(path: str) -> None:
    """Refuse a place for `write_graph`. Only a saved graph is ever replaced."""
    from kvgraph.storage.archive import archive_kind

    check_folder(path)
    file = Path(path).expanduser()
    if path != _STANDARD and os.path.lexists(file) and (_is_export(path) or archive_kind(file) != "graph"):
        raise InputError(f"{path} exists and is not a saved graph, so it is left alone. Choose another name.")


def verify_graph(path: Path) -> None:
    """Check every block of a saved graph. No other format has checksums of kvgraph's."""
    from kvgraph.graph.saved import FORMAT_VERSION, is_saved_graph
    from kvgraph.storage.archive import Archive

    if not is_saved_graph(path):
        raise InputError(f"--verify checks a store's folder or a saved graph, and {path} is neither")
    Archive(path, "graph", FORMAT_VERSION).verify()


def write_graph(graph: kg.Graph, path: str) -> None:
    """Save a graph, or export it if the extension is that of another format."""
    if _is_export(path):
        kg.write(graph, path)
    else:
        graph.save(Path(path).expanduser())


def write_stats(path: str | None, stats: Mapping[str, Any]) -> None:
    """Write JSON, with the peak memory of the whole command so far."""
    from kvgraph.machine import peak_resident_bytes
    from kvgraph.storage.atomic import atomic_file

    if path is None:
        return
    text = json.dumps({**stats, "peak_memory": peak_resident_bytes()}, indent=2, allow_nan=False)
    if path == _STANDARD:
        print(text)
    else:
        with atomic_file(Path(path).expanduser()) as file:
            file.write(f"{text}\n".encode())


def _is_export(path: str) -> bool:
    from kvgraph.io.formats.registry import output_extensions
    from kvgraph.io.parts import extension

    return path == _STANDARD or extension(path)[0] in output_extensions(graphs=True)


def _files(inputs: list[str]) -> Iterator[os.stat_result]:
    """Yield the status of every file that reading these inputs would open."""
    from kvgraph.io.formats.registry import companions
    from kvgraph.io.parts import find_parts

    for path in inputs:
        with suppress(InputError):  # reading will say so, unless a cluster's workers have it
            for part in find_parts(path):
                for file in (part, *companions(part)):
                    with suppress(OSError):
                        yield os.fstat(0) if file == _STANDARD else os.stat(file)
