"""Reading and writing: a module for each format in `formats/`, and the bridges to other Python libraries."""

from kvgraph.io.export import write
from kvgraph.io.networks import to_networkx
from kvgraph.io.reading import read
from kvgraph.io.sparse import to_scipy

__all__ = ["read", "to_networkx", "to_scipy", "write"]
