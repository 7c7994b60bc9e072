import pytest


@pytest.fixture(params=["scratch", "file", "lmdb", "rocksdb"])
def place(request, tmp_path):
    """The arguments that open a scratch store, or one with a path on each backend."""
    if request.param == "scratch":
        return {}
    if request.param == "rocksdb":
        pytest.importorskip("rocksdict")
    return {"backend": request.param, "path": tmp_path / "store"}
