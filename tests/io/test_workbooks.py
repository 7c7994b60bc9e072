"""What spreadsheets put in cells: escapes, booleans, formulas and errors."""

import openpyxl
import pytest
import xlsxwriter

import kvgraph as kg
from tests.io.helpers import load

HEADER = ["source", "target", "ok"]


def with_openpyxl(path, rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(path)
    return path


def with_xlsxwriter(path, rows, **options):
    with xlsxwriter.Workbook(path, options) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate(rows):
            sheet.write_row(number, 0, row)
    return path


def with_inline_strings(path, rows):
    return with_xlsxwriter(path, rows, constant_memory=True)


@pytest.mark.parametrize("write", [with_openpyxl, with_xlsxwriter, with_inline_strings])
def test_an_id_that_looks_like_an_escape(tmp_path, write):
    ids = ("tile_x1024_y0", "tile_x0010_y0")
    assert load(write(tmp_path / "g.xlsx", [HEADER[:2], ids])).edges == [ids]


@pytest.mark.parametrize("where", [("ok", "=", True), "ok=TRUE", "ok=true", "ok!=False"])
def test_a_boolean_is_as_in_csv(tmp_path, file, where):
    book = with_openpyxl(tmp_path / "g.xlsx", [HEADER, [1, 2, True], [2, 3, False]])
    text = file("source,target,ok\n1,2,TRUE\n2,3,FALSE\n", "g.csv")
    assert load(book, where=where).edges == load(text, where=where).edges == [(1, 2)]


@pytest.mark.parametrize("write", [with_openpyxl, with_xlsxwriter])
def test_a_formula_that_was_never_calculated(tmp_path, write):
    path = write(tmp_path / "g.xlsx", [HEADER[:2], [1, 2], [2, "=A3+1"]])
    with pytest.raises(kg.InputError, match=r"B3 .*never calculated\. Open .* save it"):
        load(path)


def test_a_formula_gives_its_value(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "g.xlsx") as book:
        book.calc_on_load = False
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, HEADER[:2])
        sheet.write_formula(1, 0, "=1-1", value=0)
        sheet.write_formula(1, 1, "=A2+1", value=1)
    assert load(tmp_path / "g.xlsx").edges == [(0, 1)]


@pytest.mark.parametrize("row", [["#N/A", "c"], ["b", "#REF!"], ["#REF!", "#N/A"]])
def test_an_error_is_a_missing_id(tmp_path, row):
    path = with_openpyxl(tmp_path / "g.xlsx", [HEADER[:2], ["a", "b"], row])
    with pytest.raises(kg.InputError, match=r"line 3: .*an id .*is missing.*--drop-missing"):
        load(path)
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 row"):
        assert load(path, drop_missing=True).edges == [("a", "b")]


@pytest.mark.parametrize("row", ["#N/A\t2\n", "#REF!\t2\n", "#N/A\t#N/A\n"])
@pytest.mark.parametrize("line", [1, 2])
def test_an_exported_error_is_no_comment(file, row, line):
    lines = ["1\t2\n", "2\t3\n", "#Nothing here\n"]
    lines.insert(line - 1, row)
    path = file("".join(lines))
    with pytest.raises(kg.InputError, match=f"line {line}: an id is missing"):
        load(path)
    with pytest.warns(kg.KvgraphWarning, match="skipped 1 row"):
        assert load(path, drop_missing=True).edges == [(1, 2), (2, 3)]
