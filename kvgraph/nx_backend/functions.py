"""All the registered functions. Importing this module loads NumPy and PyArrow."""

from kvgraph.nx_backend import centrality, cohesion, communities, components, paths, spectral, trees  # noqa: F401
from kvgraph.nx_backend.registry import FUNCTIONS

__all__ = ["FUNCTIONS"]
