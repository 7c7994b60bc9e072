"""The errors and warnings that kvgraph raises. Each message names the cause and the place."""

import sys
import warnings

from kvgraph.terminal import printable


class KvgraphError(Exception):
    """The base of every error that kvgraph raises on purpose."""

    def __str__(self) -> str:
        """A message may quote the input, and a traceback takes it to a terminal."""
        return printable(super().__str__(), keep="\n\t")


class InputError(KvgraphError, ValueError):
    """A file, table, id or argument that cannot be used as given."""


class UnknownIdError(InputError, KeyError):
    """An id that no vertex has."""

    def __str__(self) -> str:
        """A `KeyError` would put the message in quotes."""
        return printable(Exception.__str__(self), keep="\n\t")


class BudgetError(KvgraphError, MemoryError):
    """Something that has to be in memory at once is larger than the budget allows."""


class SumError(KvgraphError, OverflowError):
    """The total of some integers does not fit their type."""


class StorageError(KvgraphError, OSError):
    """A backend or a folder failed: a full disk, a missing permission."""


class CorruptionError(StorageError):
    """Stored data is cut, missing or altered."""


class CompileError(KvgraphError, TypeError):
    """A user's function cannot be compiled."""


class ProgramError(KvgraphError, RuntimeError):
    """A user's function raised an exception while it ran."""


class CheckpointError(KvgraphError):
    """A checkpoint folder belongs to another job, or is in use."""


class ClusterError(KvgraphError, RuntimeError):
    """A cluster cannot be used, or has lost a worker that the call cannot do without."""


class KvgraphWarning(UserWarning):
    """The base of kvgraph's warnings."""


class ConvergenceWarning(KvgraphWarning):
    """A run stopped at its cap on supersteps, with work left to do."""


def warn_caller(text: str, category: type[Warning]) -> None:
    """Warn at the line that called into kvgraph, however deep inside it this is."""
    frame = sys._getframe()
    depth = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "kvgraph":
        frame = frame.f_back
        depth += 1
    warnings.warn(printable(text, keep="\n\t"), category, stacklevel=depth)
