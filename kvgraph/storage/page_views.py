"""Views that a kernel indexes like flat arrays, though their items may be in pages."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from kvgraph.compiler.indexing import index_in_kernels
from kvgraph.compiler.kernels import CallbackFailed, NativeFunction, call, inlined, kernel
from kvgraph.storage.page_kernels import cached_address, load_page, page_name


@dataclass
class ArrayView:
    """What a kernel gets for an array, if any of its arrays is in pages."""

    dtype: np.dtype[Any]
    length: int
    #: The array's address if it is in memory, and otherwise 0.
    address: int = 0
    #: Otherwise: the reader's `pages`, the array's entry there, and the address of `LOAD_PAGE`.
    pages: int = 0
    entry: int = 0
    load: int = 0


#: Loading a page takes much code, which kernels share so that they compile quickly.
LOAD_PAGE = NativeFunction(kernel(load_page))


@inlined
def _locate(view: ArrayView, byte: int, changing: bool) -> int:
    if view.address:
        return view.address + byte
    while True:
        found = cached_address(view.pages, view.entry, byte, changing)
        if found:
            return int(found)
        if not call(view.load, view.pages, page_name(view.entry, byte)):
            raise CallbackFailed


index_in_kernels(ArrayView, _locate)
