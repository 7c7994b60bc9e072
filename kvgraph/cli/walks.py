"""Writes walks: as text with a line of ids for each, which is what word2vec reads, or else as a table."""

from __future__ import annotations

from typing import Any

import kvgraph as kg
from kvgraph.errors import InputError

#: No characters, or one at which Python's `split` would cut.
_NO_WORD = r"(?s:.*[\s\pZ\x0b\x1c-\x1f\x85].*)?"


def check_ids(graph: kg.Graph, path: str | None) -> None:
    """Refuse ids that would not come back as one word each."""
    from kvgraph.arrays.strings import first, matches, quoted

    if not _is_text(path) or not graph.contents.has_text_ids:
        return
    for rows in graph.vertices():
        if (row := first(matches(rows[0], _NO_WORD))) is not None:
            raise InputError(
                f"spaces divide a walk's ids in text, and the id {quoted(rows[0][row].as_py())} is not one "
                "word: write a .parquet or .csv file instead"
            )


def write(walks: kg.Table, path: str) -> None:
    import pyarrow as pa

    from kvgraph.arrays.strings import byte_lengths, compute, scalar
    from kvgraph.io.writers import write_text

    def lines(rows: Any) -> Any:
        words = compute("cast", rows["walk"], pa.list_(pa.string()))
        joined = compute("binary_join", words, scalar(" "))
        ended = compute("binary_join_element_wise", joined, scalar(""), scalar("\n"))
        return ended.buffers()[2][: byte_lengths(ended).sum()]

    if _is_text(path):
        write_text(path, walks.batches(), lines)
    else:
        walks.write(path)


def _is_text(path: str | None) -> bool:
    from kvgraph.io.parts import STANDARD, extension

    return path is not None and (path == STANDARD or extension(path)[0] == ".txt")
