"""Workbooks. A sheet is read as the CSV text that `workbooks` makes of it, and written with text ids."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from kvgraph.arrays.cutting import python_items
from kvgraph.errors import InputError
from kvgraph.io.formats import delimited, matrix
from kvgraph.io.formats.base import COLUMN_SETTINGS, GENERAL_SETTINGS, Format
from kvgraph.io.frames import optional_module
from kvgraph.io.parts import PathLike
from kvgraph.io.settings import Batches, ReadContext
from kvgraph.io.text.files import InputFiles
from kvgraph.io.workbooks import LEAST_ROUNDED
from kvgraph.io.writers import as_strings
from kvgraph.storage.atomic import atomic_file
from kvgraph.storage.scratch import Scratch

#: The rows that a sheet holds below its header.
_MOST_ROWS = (1 << 20) - 1
#: The columns of a sheet.
_MOST_COLUMNS = 1 << 14
#: The characters of a cell.
_MOST_CHARACTERS = (1 << 15) - 1
#: The columns that are written as text whatever their type.
_ID_COLUMNS = ("id", "source", "target", "predecessor")


def read_xlsx(files: InputFiles, ctx: ReadContext) -> Batches:
    text = next(files.texts)
    format = matrix.FORMAT if matrix.FORMAT.sniff(text.peek(100)) else delimited.FORMAT
    if format is matrix.FORMAT:
        ctx.settings.allow_only(f"{GENERAL_SETTINGS} sheet {format.settings}", "a matrix")
    yield from format.read(files._replace(texts=iter([text])), ctx)
    del ctx.source.details["separator"]


def check_xlsx(path: PathLike, rows: int) -> None:
    optional_module("xlsxwriter", f"writing {path}")
    if rows > _MOST_ROWS:
        raise InputError(
            f"cannot write {path}: a sheet holds {_MOST_ROWS:,} rows. Write CSV or Parquet instead."
        )


def write_xlsx(path: PathLike, schema: Any, batches: Iterable[Any]) -> None:
    """Write one sheet. Ids are text cells, and so is any other value that a spreadsheet would change."""
    import xlsxwriter

    target = Path(path).expanduser()
    if len(schema) > _MOST_COLUMNS:
        raise InputError(f"cannot write {path}: a sheet holds {_MOST_COLUMNS:,} columns")
    rows = (row for batch in batches for row in zip(*map(_cells, batch.columns, schema.names), strict=True))
    with atomic_file(target) as file, closing(Scratch()) as scratch:
        book = xlsxwriter.Workbook(file, {"constant_memory": True, "tmpdir": scratch.path, "use_zip64": True})
        with book:
            sheet = book.add_worksheet()
            as_text = book.add_format({"num_format": "@"})
            for number, row in enumerate(itertools.chain([schema.names], rows)):
                if number > _MOST_ROWS:
                    check_xlsx(path, number)
                for column, cell in enumerate(row):
                    if isinstance(cell, str):
                        if len(cell) > _MOST_CHARACTERS:
                            raise InputError(
                                f"cannot write {path}: a cell holds {_MOST_CHARACTERS:,} characters"
                            )
                        _write_text(sheet, number, column, cell, as_text)
                    elif cell is not None:
                        sheet.write(number, column, cell)


def _write_text(sheet: Any, row: int, column: int, text: str, style: Any) -> None:
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would copy it into the sheet as markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:], style)
    else:
        sheet.write_string(row, column, text, style)


def _cells(column: Any, name: str) -> Iterator[Any]:
    kind = column.type
    is_numeric = pa.types.is_integer(kind) or pa.types.is_floating(kind) or kind == pa.bool_()
    if name in _ID_COLUMNS or not is_numeric:
        return python_items(as_strings(column))
    limit = math.inf if pa.types.is_floating(kind) else LEAST_ROUNDED
    return (x if x is None or abs(x) < limit else str(x) for x in python_items(column))


FORMAT = Format(
    "xlsx",
    read_xlsx,
    f"{COLUMN_SETTINGS} header decimal skip_lines sheet",
    one_file=True,
    extensions=(".xlsx",),
    writes=(".xlsx",),
    write_table=write_xlsx,
    check_write=check_xlsx,
)
