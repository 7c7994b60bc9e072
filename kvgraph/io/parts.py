"""Finding the files that make up an input, and what their names say."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kvgraph.errors import InputError
from kvgraph.graph.saved import is_saved_graph
from kvgraph.io.folders import refuse_logged_tables

PathLike = str | os.PathLike[str]

#: Standard input or output, in place of a path.
STANDARD = "-"
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
#: The names of files that stand beside the data, such as _SUCCESS and README.
_NOT_A_PART = re.compile(r"[._]|(readme|license)\b", re.IGNORECASE)


def extension(path: PathLike) -> tuple[str, str | None]:
    """Return a file's extension under any compression, and the codec.

    >>> extension("edges.CSV.gz")
    ('.csv', 'gzip')
    """
    name = Path(Path(path).name.lower())
    codec = CODECS.get(name.suffix)
    if codec:
        name = Path(name.stem)
    return name.suffix, codec


def find_parts(data: PathLike | Sequence[PathLike]) -> list[str]:
    """Return the files behind a path, a folder, a glob or a list of these, in the order they are read."""
    if not isinstance(data, str | os.PathLike):
        if not data:
            raise InputError("the list of files to read is empty")
        return [part for item in data for part in find_parts(item)]
    given = os.fspath(data)
    path = os.path.expanduser(given)
    if given == STANDARD:
        return [STANDARD]
    if os.path.isdir(path):
        return _folder_parts(Path(path))
    if os.path.exists(path):
        return [path]
    if "://" in given:
        raise InputError(f"{given}: only local files are read; download it first")
    if not re.search(r"[*?[]", path):
        raise InputError(f"{given}: no such file or folder")
    found = sorted(filter(_is_part, glob.glob(path, recursive=True)), key=natural_order)
    if not found:
        raise InputError(f"{given}: no file matches this pattern")
    refuse_logged_tables(found)
    # `**` matches a folder and also the files in it.
    return list(dict.fromkeys(part for match in found for part in find_parts(os.path.normpath(match))))


def holds_saved_graph(part: str) -> bool:
    """Return whether a part is a saved graph. If it cannot be opened, reading it will say why."""
    with suppress(OSError):
        return part != STANDARD and is_saved_graph(part)
    return False


def refuse_saved_graphs(parts: Sequence[str], advice: str) -> None:
    """Refuse a saved graph among files that are to be read as rows."""
    for part in parts:
        if holds_saved_graph(part):
            raise InputError(f"{part} is a saved graph, which cannot be read as rows. {advice}")


def _is_part(path: str) -> bool:
    return not _NOT_A_PART.match(Path(path).name)


def _folder_parts(folder: Path) -> list[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"cannot read {error.filename}: {error.strerror}")

    parts = []
    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = (name for name in folders if _is_part(name) or "=" in name)
        parts += [os.path.join(parent, name) for name in filter(_is_part, files)]
    refuse_logged_tables(parts)
    if not parts:
        raise InputError(f"{folder}: the folder holds no files to read")
    parts.sort(key=natural_order)
    kinds = {extension(part)[0].rstrip(".0123456789"): part for part in parts}
    # An LDBC graph has one file of each kind, and is read through its edge file.
    if ".e" in kinds and len(parts) == len(kinds) and set(kinds) <= {".e", ".v", ".properties"}:
        return [kinds[".e"]]
    if len(kinds) > 1:
        one, other, *_ = (Path(part).name for part in kinds.values())
        raise InputError(
            f"{folder} holds files of several kinds, such as {one} and {other}. "
            f"Name one file, or use a pattern such as {folder / '*.csv'}"
        )
    return parts


def natural_order(path: str) -> tuple[list[str | int], str]:
    """Return a key that sorts part-2 before part-10."""
    return [int(text) if i % 2 else text for i, text in enumerate(re.split("([0-9]+)", path))], path
