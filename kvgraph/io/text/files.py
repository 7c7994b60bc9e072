"""A text file as a few lines to look at, then as chunks of whole lines in UTF-8."""

from __future__ import annotations

import codecs
import io
import re
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from kvgraph.errors import InputError
from kvgraph.io.parts import STANDARD, extension
from kvgraph.options import KIB, MIB

#: The longest line, or row with quoted line breaks, in most formats.
MAX_LINE_BYTES = MIB
LF, CR = b"\n\r"
#: About what the Python objects for a byte of text take.
PYTHON_BYTES_PER_BYTE = 32

_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)")
#: The bytes that are buffered to look at a file's first lines.
_PEEK_BYTES = 256 * KIB


class TextChunk(NamedTuple):
    """Lines that end in a line break: how many, and the number of the first."""

    data: bytearray
    line: int
    lines: int


def long_line(longest: int = MAX_LINE_BYTES) -> str:
    advice = "" if longest == MAX_LINE_BYTES else ", which grows with memory= (--memory)"
    return f"the line is longer than the limit of {longest // MIB} MiB{advice}"


def too_large(name: str, limit: int) -> InputError:
    return InputError(
        f"{name} is larger than {limit // MIB:,} MiB, the limit for a format that is read whole. It grows "
        "with memory= (--memory). CSV and Parquet have none."
    )


def count_lines(data: bytearray, end: int) -> int:
    """Count the line breaks in `data[:end]`. LF, CRLF and a bare CR each count once."""
    view = np.frombuffer(data, np.uint8, end)
    feeds = view == LF
    if data.find(CR, 0, end) < 0:
        return int(np.count_nonzero(feeds))
    breaks = view == CR
    breaks[:-1] &= ~feeds[1:]
    return int(np.count_nonzero(feeds) + np.count_nonzero(breaks))


def end_of_lines(data: bytearray, end: int) -> int:
    """Return where the last whole line in `data[:end]` ends. A CR at `end` might be half of a CRLF."""
    feed = data.rfind(LF, 0, end)
    return max(feed, data.rfind(CR, feed + 1, end - 1)) + 1


def open_binary(path: str, stack: ExitStack) -> Any:
    """Open a file or standard input, decompressed as its extension says. `stack` closes it."""
    if path == STANDARD:
        return sys.stdin.buffer
    try:
        file = stack.enter_context(open(path, "rb"))  # noqa: SIM115
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    codec = extension(path)[1]
    return stack.enter_context(pa.CompressedInputStream(file, codec)) if codec else file


class TextFile:
    """One pass over a text file. `line` is the number of the first line not yet consumed.

    Text that was made from the file comes as a `stream`, whose `separator` is known.
    """

    def __init__(
        self, path: str, encoding: str | None, stream: Any = None, separator: str | None = None
    ) -> None:
        self.path = path
        self.separator = separator
        self.name = "standard input" if path == STANDARD else path
        self.line = 1
        self._encoding = encoding
        self._stack = ExitStack()
        self._stream = stream or open_binary(path, self._stack)
        if encoding is not None and codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig"):
            self._stream = io.TextIOWrapper(self._stream, encoding, newline="")
            self._stack.callback(self._stream.detach)
        self._buffer = bytearray()
        self._ended = False
        self._break_added = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def error(self, line: int, cause: str) -> InputError:
        return InputError(f"{self.name}, line {line}: {cause}")

    def start(self, skip_lines: int) -> bool:
        """Move to the first line that is not blank, and tell whether there is one."""
        self._fill(_PEEK_BYTES)
        self._buffer = self._buffer.removeprefix(codecs.BOM_UTF8)
        while skip_lines:
            count = len(self.peek(skip_lines))
            if not count:
                break
            self.skip(count)
            skip_lines -= count
        # Nothing is refused as text yet, since XML may declare an encoding of its own.
        while self._fill(_PEEK_BYTES):
            line = _LINE.match(self._buffer, 0, _PEEK_BYTES)
            if not line or line[0].decode(errors="replace").strip():
                break
            self.skip(1)
        return bool(self._buffer)

    def peek(self, most: int) -> list[str]:
        """Return up to `most` lines, left unconsumed. If the first is very long, its start alone."""
        self._fill(_PEEK_BYTES)
        if len(self._buffer) >= _PEEK_BYTES and not end_of_lines(self._buffer, _PEEK_BYTES):
            self._fill(MAX_LINE_BYTES + 2)
        end = end_of_lines(self._buffer, len(self._buffer))
        lines: list[str] = []
        at = 0
        while at < end and len(lines) < most and (match := _LINE.match(self._buffer, at)):
            lines.append(self.decode(bytearray(match[0]), self.line + len(lines)))
            at = match.end()
        if self._buffer and not lines:
            return [self.decode(self._buffer[:_PEEK_BYTES], self.line, whole=False)]
        return lines

    def skip(self, count: int) -> None:
        """Consume lines that `peek` has returned."""
        for _ in range(count):
            if not (match := _LINE.match(self._buffer)):
                raise self.error(self.line, long_line())
            del self._buffer[: match.end()]
            self.line += 1

    def take_while(self, wanted: Callable[[str], object]) -> Iterator[str]:
        """Consume and yield lines up to the first that is not wanted."""
        while (lines := self.peek(1)) and wanted(lines[0]):
            self.skip(1)
            yield lines[0]

    def chunks(
        self, size: int, most_lines: int, cut: Callable[[bytearray, int], int], longest: int = MAX_LINE_BYTES
    ) -> Iterator[TextChunk]:
        """Consume the rest, about `size` bytes and at most `most_lines` lines at a time.

        `cut(data, end)` says where the last whole record in `data[:end]` ends, or 0. Reading stops at
        a record that is longer than `longest` bytes.
        """
        wanted = size
        while self._fill(wanted):
            data = self._buffer
            reach = min(wanted, len(data))
            enlarged = wanted > size
            end = cut(data, reach)
            if not end:
                if reach > longest + 1:
                    raise self._too_long(longest)
                if not self._ended or reach < len(data):
                    wanted *= 2
                    continue
                end = reach  # the parser will say what is wrong with it
            lines = count_lines(data, end)
            if lines > max(most_lines, 2) and not enlarged:
                # The lines are short. Aim at seven eighths of the limit, from here on.
                wanted = size = max(end * most_lines // lines * 7 // 8, 2)
                continue
            self._buffer = data[end:]
            del data[end:]
            if data[-1] not in (LF, CR):
                data.append(LF)
            self.line += lines
            yield TextChunk(data, self.line - lines, lines + 1)
            wanted = size

    def whole(self, limit: int) -> bytearray:
        """Consume the rest, unless it is more than `limit` bytes."""
        self._fill(limit + 1)
        if len(self._buffer) > limit:
            raise too_large(self.name, limit)
        data = self._buffer
        self._buffer = bytearray()
        if self._break_added:  # in UTF-16 it would be half a character
            del data[-1:]
        return data

    def check(self, chunk: TextChunk) -> None:
        """Refuse a chunk that is not text. Any thread may call this."""
        if not chunk.data.isascii() or 0 in chunk.data:
            self.decode(chunk.data, chunk.line)

    def decode(self, data: bytearray, line: int, whole: bool = True) -> str:
        """Decode the lines that start at `line`. Unless `whole`, they may stop inside a character."""
        try:
            stop = len(data)
            text = codecs.utf_8_decode(data, "strict", whole)[0]
        except UnicodeDecodeError as error:
            stop = error.start
        if 0 in data:
            stop = min(stop, data.index(0))
        if stop < len(data):
            raise self._not_text(line + count_lines(data, stop), f"it holds the byte {data[stop]:#04x}")
        return text

    def _too_long(self, longest: int) -> InputError:
        if end_of_lines(self._buffer, longest):
            return self.error(self.line, f"a quote is not closed within the limit of {longest // MIB} MiB")
        return self.error(self.line, long_line(longest))

    def _not_text(self, line: int, cause: str) -> InputError:
        return self.error(
            line,
            f"this is not {self._encoding or 'UTF-8'} text ({cause}). Name the file's encoding with "
            "encoding= (--encoding), such as cp1252 or utf-16. A compressed file needs its extension.",
        )

    def _fill(self, size: int) -> bool:
        """Buffer `size` bytes, or the rest with a line break after it. Tell whether there are any."""
        while len(self._buffer) < size and not self._ended:
            try:
                block = self._stream.read(max(size - len(self._buffer), _PEEK_BYTES // 4))
                self._buffer += block.encode() if isinstance(block, str) else block
            except (OSError, UnicodeError) as error:
                line = self.line + count_lines(self._buffer, len(self._buffer))
                if isinstance(error, UnicodeError):
                    raise self._not_text(line, f"at or after this line: {error}") from None
                raise self.error(line, f"the file is cut short or damaged from here on: {error}") from None
            if not block:
                self._ended = True
                if self._buffer and self._buffer[-1] != LF:
                    self._buffer.append(LF)
                    self._break_added = True
        return bool(self._buffer)


def python_lines(
    text: TextFile, batch_bytes: int, longest: int = MAX_LINE_BYTES
) -> Iterator[list[tuple[int, str]]]:
    """Consume the rest as lists of numbered lines. The Python objects for one list fit in a batch."""
    for chunk in text.chunks(batch_bytes // PYTHON_BYTES_PER_BYTE * 2, MAX_LINE_BYTES, end_of_lines, longest):
        text.check(chunk)
        lines = list(enumerate(chunk.data.splitlines(), chunk.line))
        for number, line in lines:
            if len(line) > longest:
                raise text.error(number, long_line(longest))
        yield [(number, line.decode()) for number, line in lines]


def open_texts(
    parts: Sequence[str], open_text: Callable[[str], TextFile], skip_lines: int, *, needed: bool = True
) -> Generator[TextFile, None, None]:
    """Yield each part that is not empty, open at its first line. If `needed`, there must be one."""
    empty = True
    for part in parts:
        with open_text(part) as text:
            if text.start(skip_lines):
                empty = False
                yield text
    if empty and needed:
        others = len(parts) - 1
        which = f"{parts[0]} and the {others} files after it are" if others else f"{text.name} is"
        raise InputError(f"{which} empty" + (f" below line {skip_lines}" if skip_lines else ""))


class InputFiles(NamedTuple):
    """The parts of one input, in order."""

    paths: list[str]
    #: For text formats: each part that is not empty, open at its first line until the next is asked for.
    texts: Iterator[TextFile]
