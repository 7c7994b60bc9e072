import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.long
def test_no_command_compiles_after_compile(start_kvgraph, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "code"))
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    out, err = start_kvgraph("compile").communicate()
    assert str(tmp_path / "code") in out, err
    compiled = set((tmp_path / "code").rglob("*.nbc"))

    shell_blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    in_the_readme = re.findall(r"^kvgraph ([^#\n]*)", "".join(shell_blocks), re.MULTILINE)
    assert in_the_readme
    names = ["pagerank", "leiden", "kcore", "triangles", "scc", "betweenness", "hits", "info"]
    for words in [*in_the_readme, *(f"{name} docs/examples/links.csv" for name in names)]:
        command = start_kvgraph(words)
        _, err = command.communicate()
        assert command.returncode == 0, err
        assert "compiling" not in err, words
    assert set((tmp_path / "code").rglob("*.nbc")) == compiled


def test_compile_with_no_folder_to_write(kvgraph, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", "edges.csv")
    assert "NUMBA_CACHE_DIR" in kvgraph("compile").error
