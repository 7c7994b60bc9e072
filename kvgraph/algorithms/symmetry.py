"""Whether a graph's edges all go both ways, as in a file that lists each undirected edge twice."""

from __future__ import annotations

from functools import partial

import numpy as np

import kvgraph as kg


def is_symmetric(job: kg.Job, weighted: bool) -> bool:
    """Return whether reversing every edge gives the same edges, with the same weights if `weighted`.

    It compares sums of the edges' 64-bit hashes, which takes no sort and no messages.
    """
    if not job.graph.directed:
        return True
    # This sum costs far less than the hashes, and tells nearly every graph that is not symmetric.
    if sum(job.collect(_targets_less_sources, job.indexes, job.graph)):
        return False
    differences = job.collect(partial(_forward_less_backward, weighted), job.indexes, job.graph)
    return sum(differences) % 2**64 == 0


def _targets_less_sources(indexes: np.ndarray, edges: kg.EdgePartition) -> int:
    if not edges.count:
        return 0
    targets = sum(int(block.sum(dtype=np.int64)) for block in edges.column("target"))
    sources = int((indexes * np.diff(edges.offsets)).sum())
    return targets - sources


def _forward_less_backward(weighted: bool, indexes: np.ndarray, edges: kg.EdgePartition) -> int:
    """Return the sum of the edges' hashes less that of their reversals, modulo 2^64."""
    difference = 0
    for local, columns in edges.batches(["target", "weight"] if weighted else ["target"]):
        sources = indexes[local].astype(np.uint64)
        targets = columns["target"].astype(np.uint64)
        salts = _mixed(columns["weight"].view(np.uint64)) if weighted else np.uint64(0)
        difference += int(_mixed((sources << 32 | targets) ^ salts).sum())
        difference -= int(_mixed((targets << 32 | sources) ^ salts).sum())
    return difference % 2**64


def _mixed(bits: np.ndarray) -> np.ndarray:
    """Return a hash of each uint64, by the last step of SplitMix64."""
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)
