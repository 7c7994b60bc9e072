"""Ids reach a terminal with their control characters spelled out, and anything else exactly."""

import os
import sys
import tty
from pathlib import Path

import pytest

CODES = "\x1b[2J\x9b1m\x07\u202eé"


@pytest.mark.parametrize(
    "command", ["components edges.csv -o -", "components edges.csv -o {}", "build edges.csv -o -"]
)
def test_ids_cannot_steer_a_terminal(kvgraph, monkeypatch, command):
    Path("edges.csv").write_text(f"source,target\na,z{CODES}\n")
    assert CODES in kvgraph(command.format("-")).out
    screen, device = os.openpty()
    tty.setraw(device)
    with (
        open(screen, "rb", buffering=0) as shown,
        open(device, "w") as terminal,
        monkeypatch.context() as patch,
    ):
        patch.setattr(sys, "stdout", terminal)
        assert kvgraph(command.format(os.ttyname(device))).status == 0
        print(end="\0", flush=True)
        text = b"".join(iter(lambda: shown.read(1), b"\0")).decode()
    assert r"z\x1b[2J\x9b1m\x07\u202eé" in text and text.replace("\n", "").isprintable()
