"""A sheet of an .xlsx workbook as CSV text, so that it is read by the rules of any other table."""

from __future__ import annotations

import csv
import datetime
import io
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Any

from kvgraph.errors import InputError, KvgraphError
from kvgraph.io.checks import RowCounts
from kvgraph.io.frames import optional_module
from kvgraph.io.ids import DROP_ADVICE
from kvgraph.io.parts import extension
from kvgraph.io.settings import ReadContext
from kvgraph.io.text.files import TextFile, too_large

#: Among several sheets, one of these names says which has the edges, and which the vertices.
EDGE_SHEETS = ("edges", "links")
VERTEX_SHEETS = ("vertices", "nodes")
#: A spreadsheet keeps 15 digits of a number.
LEAST_ROUNDED = 10**15
#: A workbook's XML may be this many times as long as a graph's, since its rows are streamed.
_LIGHTER = 8
#: The escapes that are undone. Others, as in tile_x1024_y0, are more often text that a writer left as it
#: was, or that openpyxl has already undone once.
_ESCAPE = re.compile("_x(005F|000D)_")
_FORMULA = re.compile(rb"<(\w+:)?f[ />]")
#: A program that cannot calculate sets this, and may write 0 for the value of each formula.
_CALCULATE_ON_LOAD = re.compile(rb"fullCalcOnLoad=.(1|true)")


def open_text(ctx: ReadContext, sheets: Sequence[str], path: str) -> TextFile:
    """Open a text file, or a workbook's sheet as one. `sheets` has the usual names of that sheet."""
    of_edges = sheets == EDGE_SHEETS
    if extension(path)[0] != ".xlsx" and not (ctx.settings.format == "xlsx" and of_edges):
        return TextFile(path, ctx.settings.encoding)
    openpyxl = optional_module("openpyxl", f"{path} is a workbook, which")
    limit = ctx.longest_document * _LIGHTER
    wanted = ctx.settings.sheet if of_edges else None
    try:
        with open(path, "rb") as file, warnings.catch_warnings(action="ignore"):
            archive = zipfile.ZipFile(file)
            if sum(entry.file_size for entry in archive.infolist()) > limit:
                raise too_large(f"{path}, once unpacked,", limit)
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                # Formulas count as content when the sheet is chosen, whether or not they have values.
                if _holds(archive, "worksheets/", _FORMULA):
                    with closing(openpyxl.load_workbook(file, read_only=True)) as formulas:
                        chosen = _choose(formulas, path, wanted, sheets)
                        sheet = book[chosen.title]
                        stale = _holds(archive, "workbook.xml", _CALCULATE_ON_LOAD)
                        _refuse_uncalculated(chosen, sheet, path, stale)
                else:
                    sheet = _choose(book, path, wanted, sheets)
                data = _as_csv(_without_errors(sheet, path, ctx, droppable=of_edges), path, limit)
    except (KvgraphError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}") from None
    return TextFile(path, None, data, ",")


def _holds(archive: zipfile.ZipFile, part: str, pattern: re.Pattern[bytes]) -> bool:
    """Whether a pattern occurs in any file of a workbook that has `part` in its name."""
    return any(pattern.search(archive.read(name)) for name in archive.namelist() if part in name)


def _refuse_uncalculated(formulas: Any, values: Any, path: str, stale: bool) -> None:
    """Refuse a formula without a value, given a sheet opened in both ways. If `stale`, 0 is no value."""
    for written_row, value_row in zip(_cells(formulas), _cells(values), strict=True):
        for written, cell in zip(written_row, value_row, strict=True):
            # A formula that gave empty text has no value either, but it has the type of text.
            lacking = cell.data_type == "n" and (cell.value is None or (stale and cell.value == 0))
            if written.data_type == "f" and lacking:
                raise InputError(
                    f"{path}: the formula in {written.coordinate} of the sheet {formulas.title!r} was never "
                    "calculated. Open the workbook in a spreadsheet program, recalculate it and save it."
                )


def _without_errors(sheet: Any, path: str, ctx: ReadContext, droppable: bool) -> Iterator[list[Any]]:
    """Yield each row's values, with None for an error such as #N/A."""
    for number, row in enumerate(_cells(sheet), 1):
        errors = [cell.value for cell in row if cell.data_type == "e" and cell.value]
        values = [None if cell.data_type == "e" else cell.value for cell in row]
        if errors and all(value is None for value in values):  # as text, it would pass for a blank row
            if not (droppable and ctx.settings.drop_missing):
                advice = DROP_ADVICE if droppable else "Remove the row."
                raise InputError(f"{path}, line {number}: an id is missing: it is {errors[0]}. {advice}")
            ctx.findings.counts.append(RowCounts(edges=0, unwanted=0, dropped=1))
        yield values


def _choose(book: Any, path: str, wanted: str | None, usual: Sequence[str]) -> Any:
    """Return the sheet that is `wanted`, or else the one with a `usual` name, or else the only table."""
    filled = [sheet for sheet in book.worksheets if _has_row_of(sheet, cells=1)]
    names = [wanted.lower()] if wanted else usual
    found = [sheet for sheet in filled if sheet.title.lower() in names]
    if not found and not wanted:
        tables = [sheet for sheet in filled if _has_row_of(sheet, cells=2)]
        found = tables or filled or book.worksheets[:1]
    if len(found) == 1:
        return found[0]
    advice = "Name one with sheet= (--sheet)" if usual == EDGE_SHEETS else f"Call one of them {usual[0]!r}"
    raise InputError(f"{path} has the sheets {', '.join(repr(sheet.title) for sheet in filled)}. {advice}.")


def _cells(sheet: Any) -> Iterable[Sequence[Any]]:
    sheet.reset_dimensions()  # some writers state them wrongly
    rows: Iterable[Sequence[Any]] = sheet.iter_rows()
    return rows


def _has_row_of(sheet: Any, cells: int) -> bool:
    """Whether some row has at least this number of cells that are not empty."""
    return any(sum(cell.value is not None for cell in row) >= cells for row in _cells(sheet))


def _as_csv(rows: Iterable[Sequence[Any]], path: str, limit: int) -> io.BytesIO:
    """Return rows with their text in quotes, which keeps its padding and its comment marks."""

    def written(cell: Any) -> Any:
        if isinstance(cell, datetime.datetime) and cell.time() == datetime.time():
            return cell.date().isoformat()
        if isinstance(cell, bool):
            return "TRUE" if cell else "FALSE"
        if isinstance(cell, int | float):  # as a float, a number that has lost digits is refused as an id
            return float(cell) if not abs(cell) < LEAST_ROUNDED or cell % 1 else int(cell)
        return "" if cell is None else _ESCAPE.sub(lambda escape: chr(int(escape[1], 16)), str(cell))

    data = io.BytesIO()
    text = io.TextIOWrapper(data, "utf-8", "backslashreplace", newline="")
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(map(written, row if any(cell is not None for cell in row) else ()))
        if data.tell() > limit:  # one string may stand in any number of cells
            raise too_large(f"{path}, as text,", limit)
    text.detach().seek(0)
    return data
