"""Sending from a kernel."""

from __future__ import annotations

from typing import Any

import numpy as np

from kvgraph.compiler.kernels import inlined
from kvgraph.engine.runners.part import KernelOutbox
from kvgraph.runtime.buffers import append, append_list


def send(outbox: KernelOutbox, index: int, message: Any) -> None:
    """In a kernel, send a number or a record to a vertex. The index is not checked."""
    local = index & ((1 << outbox.bits) - 1)
    append(outbox.address, index >> outbox.bits, local, np.uint16, outbox.message)[0] = message


def send_list(outbox: KernelOutbox, index: int, length: int) -> np.ndarray:
    """In a kernel, send a list to a vertex. Return its items, which must be filled before the next send."""
    local = index & ((1 << outbox.bits) - 1)
    return append_list(outbox.address, index >> outbox.bits, local, length, outbox.list_item)


inlined(send)  # not as decorators, which would hide the signatures from editors
inlined(send_list)
