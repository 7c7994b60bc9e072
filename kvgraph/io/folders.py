"""Tables that are folders: Hive's `column=value` folders, and formats that keep a log of their files."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from kvgraph.errors import InputError

DELTA = "Delta Lake"
#: What gives each away. Their folders also hold the files of rows that have been deleted.
_LOGS = {DELTA: "_delta_log", "Iceberg": "metadata/*.metadata.json", "Hudi": ".hoodie"}
#: How Hive writes a null in a folder's name.
_NULL = "__HIVE_DEFAULT_PARTITION__"


def table_kind(folder: Any) -> str | None:
    """Return the name of the format, if this is the path of a table that keeps a log."""
    if not isinstance(folder, str | os.PathLike):
        return None
    path = Path(folder).expanduser()
    if not os.path.isdir(path):
        return None
    return next((kind for kind, log in _LOGS.items() if any(path.glob(log))), None)


def refuse_logged_tables(parts: Sequence[str]) -> None:
    """Refuse files that a folder or a pattern has led to, if they lie in a table that keeps a log."""
    parents = {Path(part).absolute().parent for part in parts}
    ancestors = {folder for parent in parents for folder in parent.parents}
    for folder in sorted(parents | ancestors):
        if kind := table_kind(folder):
            advice = (
                "Name that folder alone" if kind == DELTA else "Load it with its own library, and read that"
            )
            raise InputError(
                f"{folder} is a table in the {kind} format, whose files may hold deleted rows. {advice}."
            )


def folder_columns(part: str, given: Sequence[str]) -> dict[str, str | None]:
    """Return the columns that a file has from its folders, below the path or pattern that was `given`.

    >>> folder_columns("/a/n=1/day=2024%2F01/part.csv", ["/a/n=1"])
    {'day': '2024/01'}
    """
    file = Path(os.path.abspath(part))
    for path in map(os.path.expanduser, given):
        root = _fixed_start(path)
        if root in file.parents:
            return _columns_of(file.parent.relative_to(root).parts)
    return {}


def _fixed_start(path: str) -> Path:
    """Return a path as an absolute one, or of a pattern the folder above its first wildcard."""
    wildcard = re.search(r"[*?[]", path)
    if wildcard and not os.path.exists(path):
        path = os.path.dirname(path[: wildcard.start()])
    return Path(os.path.abspath(path))


def _columns_of(folders: Sequence[str]) -> dict[str, str | None]:
    columns = {}
    for folder in folders:
        name, equals, value = folder.partition("=")
        if name and equals:
            columns[unquote(name)] = None if value == _NULL else unquote(value)
    return columns
