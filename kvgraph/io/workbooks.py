"""A sheet of an .xlsx workbook as CSV text, so that it is read by the rules of any other table."""

from __future__ import annotations

import csv
import datetime
import io
import warnings
import zipfile
from collections.abc import Iterable, Sequence
from contextlib import closing
from typing import Any

from kvgraph.errors import InputError, KvgraphError
from kvgraph.io.frames import optional_module
from kvgraph.io.parts import extension
from kvgraph.io.settings import ReadContext
from kvgraph.io.text.files import TextFile, too_large

#: Among several sheets, one of these names says which has the edges, and which the vertices.
EDGE_SHEETS, VERTEX_SHEETS = ("edges", "links"), ("vertices", "nodes")
#: A spreadsheet keeps 15 digits of a number.
LEAST_ROUNDED = 10**15
#: A workbook's XML takes so much less memory than a graph's, since its rows are streamed.
_LIGHTER = 8


def open_text(ctx: ReadContext, sheets: Sequence[str], path: str) -> TextFile:
    """Open a text file, or a workbook's sheet as one. `sheets` has the usual names of that sheet."""
    if extension(path)[0] != ".xlsx" and not (ctx.settings.format == "xlsx" and sheets == EDGE_SHEETS):
        return TextFile(path, ctx.settings.encoding)
    openpyxl = optional_module("openpyxl", f"{path} is a workbook, which")
    limit, wanted = ctx.longest_document * _LIGHTER, ctx.settings.sheet if sheets == EDGE_SHEETS else None
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            if sum(entry.file_size for entry in zipfile.ZipFile(file).infolist()) > limit:
                raise too_large(f"{path}, once unpacked,", limit)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                data = _as_csv(_rows(_choose(book, path, wanted, sheets)), path, limit)
    except (KvgraphError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    return TextFile(path, None, data, ",")


def _choose(book: Any, path: str, wanted: str | None, usual: Sequence[str]) -> Any:
    filled = [
        sheet for sheet in book.worksheets if any(any(x is not None for x in row) for row in _rows(sheet))
    ]
    named = [sheet for sheet in filled if sheet.title.lower() in ([wanted.lower()] if wanted else usual)]
    tables = (sheet for sheet in filled if any(len(row) - row.count(None) > 1 for row in _rows(sheet)))
    if len(found := named if named or wanted else list(tables) or filled or book.worksheets[:1]) == 1:
        return found[0]
    advice = "Name one with sheet= (--sheet)" if usual == EDGE_SHEETS else f"Call one of them {usual[0]!r}"
    raise InputError(f"{path} has the sheets {', '.join(repr(sheet.title) for sheet in filled)}. {advice}.")


def _rows(sheet: Any) -> Iterable[Sequence[Any]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    rows: Iterable[Sequence[Any]] = sheet.iter_rows(values_only=True)
    return rows


def _as_csv(rows: Iterable[Sequence[Any]], path: str, limit: int) -> io.BytesIO:
    """Return rows with their text in quotes, which keeps its padding and its comment marks."""
    from openpyxl.utils.escape import unescape

    def written(cell: Any) -> Any:
        if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
            return cell.date().isoformat()
        if isinstance(cell, int | float):  # as a float, a number that has lost digits is refused as an id
            return float(cell) if not abs(cell) < LEAST_ROUNDED or cell % 1 else int(cell)
        return "" if cell is None else unescape(str(cell))

    data = io.BytesIO()
    text = io.TextIOWrapper(data, "utf-8", "backslashreplace", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(map(written, row if any(cell is not None for cell in row) else ()))
        if data.tell() > limit:  # one string may stand in any number of cells
            raise too_large(f"{path}, as text,", limit)
    text.detach().seek(0)
    return data
