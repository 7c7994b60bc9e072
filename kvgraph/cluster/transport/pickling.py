"""Pickles a call for the workers, and an error for the client.

Code that is not part of an installed package goes by value, with its source lines for error messages.
So a program from a script, a notebook or a module beside them needs no copy on the workers.
"""

from __future__ import annotations

import io
import linecache
import marshal
import pickle
import sys
import sysconfig
import threading
import traceback
import types
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import cloudpickle

from kvgraph.errors import ClusterError, InputError, KvgraphError

# This lock is process-wide because what it guards is: cloudpickle's list of modules that go by value.
_registry = threading.RLock()


class _CallPickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, stand_in: Callable[[Any], Any], undo: ExitStack) -> None:
        super().__init__(file, 5)
        self.persistent_id = stand_in
        self.sources: dict[str, list[str]] = {}
        self._undo = undo

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            return marshal.loads, (marshal.dumps(value),)  # cloudpickle would drop the file's name
        if isinstance(value, types.FunctionType | type | types.ModuleType):
            module = value if isinstance(value, types.ModuleType) else sys.modules.get(value.__module__)
            if module and _is_uninstalled(module):
                cloudpickle.register_pickle_by_value(module)
                self._undo.callback(cloudpickle.unregister_pickle_by_value, module)
        return super().reducer_override(value)


def _is_uninstalled(module: types.ModuleType) -> bool:
    """Is this Python source outside every installed package, and not yet marked to go by value?"""
    name = module.__name__
    file = Path(getattr(module, "__file__", None) or "")
    return (
        file.suffix == ".py"
        and sys.modules.get(name) is module
        and name.partition(".")[0] != "kvgraph"
        and name not in cloudpickle.list_registry_pickle_by_value()
        and not {"site-packages", "dist-packages"} & set(file.parts)
        and not file.is_relative_to(sysconfig.get_path("stdlib"))
    )


def pack(value: Any, stand_in: Callable[[Any], Any] = lambda value: None) -> bytes:
    """Pickle a value. Where `stand_in` returns something for an object in it, that goes in its place."""
    file = io.BytesIO()
    with _registry, ExitStack() as undo:
        pickler = _CallPickler(file, stand_in, undo)
        try:
            pickler.dump(value)
        except KvgraphError:
            raise
        except (pickle.PicklingError, TypeError, AttributeError, ValueError) as error:
            raise InputError(f"this call cannot be sent to a cluster's workers: {error}") from error
    pickle.dump(pickler.sources, file)
    return file.getvalue()


def unpack(data: bytes, resolve: Callable[[Any], Any] | None = None, *, sources: bool = False) -> Any:
    """Unpickle a value. With `sources`, tracebacks in this process will quote the sender's code."""
    file = io.BytesIO(data)
    unpickler = pickle.Unpickler(file)
    if resolve:
        unpickler.persistent_load = resolve  # type: ignore[method-assign]
    try:
        value = unpickler.load()
    except ImportError as error:
        raise ClusterError(f"the call needs a package that a worker lacks: {error}") from error
    for name, lines in pickle.load(file).items() if sources else ():
        linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    return value


def pack_error(error: BaseException, address: str) -> bytes:
    """Pickle an error with its cause. One that is not kvgraph's gets the worker's traceback as a note."""
    text = "".join(traceback.format_exception(error))
    if not isinstance(error, KvgraphError):
        error.add_note(f"On the worker at {address}:\n{text}")
    if isinstance(error, Exception):
        for cause in (error.__cause__, None):
            with suppress(Exception):  # not every exception survives pickling
                data = pack((error, cause))
                unpack(data)
                return data
    return pack((ClusterError(f"the worker at {address} failed:\n{text}"), None))


def unpack_error(data: bytes) -> BaseException:
    error: BaseException
    error, cause = unpack(data)
    error.__cause__ = cause
    return error
