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
_NULL = "__HIVE_DEFAULT_PARTITION__"


def table_kind(folder: Any) -> str | None:
    """Return the name of the format, if this is the path of a table that keeps a log."""
    if not isinstance(folder, str | os.PathLike) or not os.path.isdir(path := Path(folder).expanduser()):
        return None
    return next((kind for kind, log in _LOGS.items() if any(path.glob(log))), None)


def refuse_logged_tables(parts: Sequence[str]) -> None:
    """Refuse files that a folder or a pattern has led to, if they lie in a table that keeps a log."""
    for folder in sorted(
        {above for own in {Path(p).absolute().parent for p in parts} for above in (own, *own.parents)}
    ):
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
        fixed = (
            path
            if os.path.exists(path) or not re.search(r"[*?[]", path)
            else os.path.dirname(re.split(r"[*?[]", path)[0])
        )
        if (root := Path(os.path.abspath(fixed))) in file.parents:
            named = (name.partition("=") for name in file.parent.relative_to(root).parts)
            return {unquote(key): None if x == _NULL else unquote(x) for key, is_, x in named if key and is_}
    return {}
