"""Makes text safe to show. Ids come from other people's data, and a terminal obeys the codes in them."""

from __future__ import annotations

from typing import Any


def printable(value: Any, keep: str = "") -> str:
    r"""Return a value as text, with control characters spelled out, but for those in `keep`.

    >>> printable("\x1b[2J\n", keep="\n")
    '\\x1b[2J\n'
    """
    text = "" if value is None else str(value)
    return "".join(
        letter if letter.isprintable() or letter in keep else repr(letter)[1:-1] for letter in text
    )
