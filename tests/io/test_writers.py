import datetime
import math

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest

from kvgraph.errors import InputError
from kvgraph.io.export import check_output, write_table


def write(path, table, rows=2):
    write_table(path, table.schema, table.to_batches(rows))


def test_csv(capsys):
    columns = {
        "id": ["Smith, J.", 'a"b', " c", "", "plain text"],
        "rank, damped": [0.1 + 0.2, math.inf, None, 5e-324, -2.5],
        "hops": [2**63 - 1, None, 0, -1, 1],
    }
    write("-", pa.table(columns))
    assert capsys.readouterr().out == (
        'id,"rank, damped",hops\n"Smith, J.",0.30000000000000004,9223372036854775807\n'
        '"a""b",inf,\n" c",,0\n"",5e-324,-1\nplain text,-2.5,1\n'
    )


def test_csv_of_other_types(capsys):
    row = {
        "a": [1.5, 2],
        "b": {"x": "é"},
        "c": b"\x00\xff",
        "d": True,
        "e": datetime.date(2024, 3, 1),
        "f": None,
    }
    write("-", pa.Table.from_pylist([row, {}]))
    assert (
        capsys.readouterr().out == 'a,b,c,d,e,f\n"[1.5,2.0]","{""x"":""é""}",00ff,true,2024-03-01,\n,,,,,\n'
    )


@pytest.mark.parametrize(
    ("name", "read"), [("t.parquet", pa.parquet.read_table), ("t.feather", pa.feather.read_table)]
)
def test_binary_files_do_not_depend_on_batching(tmp_path, name, read):
    table = pa.table({"id": range(300_000), "value": pa.array(range(300_000)).cast("f8")})
    contents = []
    for rows in (7001, 10**6):
        write(tmp_path / name, table, rows)
        assert read(tmp_path / name).equals(table)
        contents.append((tmp_path / name).read_bytes())
    assert contents[0] == contents[1]
    write_table(tmp_path / name, table.schema, [])
    assert read(tmp_path / name).equals(table[:0])


@pytest.mark.parametrize("name", ["t.csv", "t.csv.bz2", "t.parquet", "t.arrow"])
def test_a_failed_write_leaves_the_old_file(tmp_path, name):
    def batches():
        yield pa.record_batch({"id": [1]})
        raise KeyError

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyError):
        write_table(tmp_path / name, pa.schema({"id": "int64"}), batches())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("t.xls", "extension"),
        ("t", "extension"),
        ("t.parquet.gz", "extension"),
        ("no/t.csv", "does not exist"),
        ("", "folder"),
    ],
)
def test_check_output(tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        check_output(tmp_path / name)
