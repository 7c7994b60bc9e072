"""What NetworkX's dispatcher calls: its hooks, and each registered function as an attribute.

With kvgraph in `backend_priority`, the dispatcher asks the hooks before every call of those functions, and
most such calls stay with NetworkX. So the hooks do little, and the functions are imported when one is called.
"""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import kvgraph as kg
from kvgraph.nx_backend import NAMES
from kvgraph.nx_backend.gains import why_no_gain
from kvgraph.nx_backend.signatures import RELEASE

if TYPE_CHECKING:
    from kvgraph.nx_backend.inputs import Converted

#: Earlier releases scale some results differently, and return other types.
_OLDEST = (3, 6)


def _call(name: str, /, *args: Any, **kwargs: Any) -> Any:
    from kvgraph.nx_backend.functions import FUNCTIONS

    return FUNCTIONS[name](*args, **kwargs)


globals().update({name: functools.partial(_call, name) for name in NAMES})


def can_run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | str:
    """Return True, or why kvgraph answers nothing. A function declines a single call when it gets it."""
    if RELEASE < _OLDEST:
        return "kvgraph follows the definitions of NetworkX 3.6 and later"
    return True


def should_run(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool | str:
    """Return True, or why a NetworkX graph is not worth converting unless the call names the backend."""
    return why_no_gain(name, args, kwargs) or True


def convert_from_nx(graph: Any, *_: Any, **__: Any) -> Converted:
    """Wrap a NetworkX graph. Its edges are copied by the first call that needs them, under its options."""
    from kvgraph.nx_backend.inputs import Converted

    return Converted(graph)


def convert_to_nx(found: Any, **_: Any) -> Any:
    """Return a graph as NetworkX's own, and anything else as it is."""
    from kvgraph.nx_backend.inputs import Converted

    if isinstance(found, Converted):
        return found.source
    return kg.to_networkx(found) if isinstance(found, kg.Graph) else found
