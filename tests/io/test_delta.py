"""Delta Lake tables with features that its Python writer does not use, so their logs are made by hand."""

import json
import string
import struct

import deltalake
import pyarrow as pa
import pyarrow.parquet
import pytest

import kvgraph as kg
from tests.io.helpers import load

Z85 = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"


def write_table(folder, stored_names, protocol, configuration, deleted=None):
    """Write the edges 1>2, 2>3 and 3>4, in columns that Parquet knows by `stored_names`."""
    pyarrow.parquet.write_table(pa.table([[1, 2, 3], [2, 3, 4]], stored_names), folder / "0.parquet")
    fields = []
    for number, name in enumerate(["source", "target"]):
        mapping = {
            "delta.columnMapping.id": number + 1,
            "delta.columnMapping.physicalName": stored_names[number],
        }
        metadata = {} if name == stored_names[number] else mapping
        fields.append({"name": name, "type": "long", "nullable": True, "metadata": metadata})
    about = {
        "id": "00000000-0000-0000-0000-000000000000",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": [],
        "configuration": configuration,
    }
    added = {
        "path": "0.parquet",
        "partitionValues": {},
        "size": (folder / "0.parquet").stat().st_size,
        "modificationTime": 0,
        "dataChange": True,
        "stats": '{"numRecords": 3}',
        "deletionVector": deleted,
    }
    actions = [{"protocol": protocol}, {"metaData": about}, {"add": added}]
    (folder / "_delta_log").mkdir()
    (folder / "_delta_log" / f"{0:020}.json").write_text("\n".join(map(json.dumps, actions)))


def deletion_vector(row):
    """Return an inline vector of one row: a magic number and a 64-bit Roaring bitmap, in Z85."""
    bitmap = struct.pack("<IQIIIHHIH", 1681511377, 1, 0, 12346, 1, 0, 0, 16, row)
    words = struct.unpack(">9I", bitmap.ljust(36, b"\0"))
    text = "".join(Z85[word // 85**power % 85] for word in words for power in range(4, -1, -1))
    return {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 1}


def test_deletion_vectors(tmp_path):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= dict.fromkeys(["readerFeatures", "writerFeatures"], ("deletionVectors",))
    write_table(tmp_path, ["source", "target"], protocol, {}, deletion_vector(1))
    assert load(tmp_path).edges == [(1, 2), (3, 4)]


def test_column_mapping(tmp_path, monkeypatch):
    configuration = {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "2"}
    write_table(tmp_path, ["col-1", "col-2"], {"minReaderVersion": 2, "minWriterVersion": 5}, configuration)
    assert load(tmp_path).edges == [(1, 2), (2, 3), (3, 4)]
    monkeypatch.setattr(deltalake, "__version__", "1.0.2")
    with pytest.raises(kg.InputError, match="pip install -U deltalake"):
        load(tmp_path)
