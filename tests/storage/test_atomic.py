"""A name for an open descriptor is written through, and the file behind it is never replaced."""

import os
from pathlib import Path

import pytest

from kvgraph.errors import StorageError
from kvgraph.storage.atomic import atomic_file


@pytest.mark.parametrize("mode", ["ab", "wb"])
@pytest.mark.parametrize(
    "folder",
    ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd", pytest.param(f"/proc/{os.getpid()}/fd", id="pid")],
)
def test_a_descriptor_is_written_at_its_own_offset(tmp_path, folder, mode):
    if not Path(folder).exists():
        pytest.skip(f"there is no {folder}")
    with open(tmp_path / "log", mode, buffering=0) as log:
        name = Path(folder, str(log.fileno()))
        (tmp_path / "link").symlink_to(name)
        log.write(b"before ")
        for path in (name, tmp_path / "link"):
            with atomic_file(path) as file:
                file.write(b"ours ")
        log.write(b"after")
    assert (tmp_path / "log").read_text() == "before ours ours after"


def test_a_descriptor_that_is_open_for_reading_is_refused(tmp_path):
    (tmp_path / "input").write_text("kept")
    with (
        open(tmp_path / "input") as given,
        pytest.raises(StorageError, match="cannot write /dev/fd/"),
        atomic_file(f"/dev/fd/{given.fileno()}") as file,
    ):
        file.write(b"ours")
    assert (tmp_path / "input").read_text() == "kept"
