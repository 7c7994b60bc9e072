"""The first pass of loading: ids become small codes, a chunk of the input at a time.

A chunk is as much of the input as has a dictionary that fits in a workspace. A graph that fits is the
case with one chunk. `kvgraph.graph.build.ranking` then turns the chunks' codes into indexes.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, ragged_to_text, serialize, text_to_ragged, to_numpy
from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.ragged import Ragged
from kvgraph.compiler.kernels import inlined, kernel, prefetch
from kvgraph.errors import InputError
from kvgraph.graph.build.source import EdgeBatch, Ids, VertexBatch
from kvgraph.graph.build.survey import Survey
from kvgraph.runtime.context import ExecutionContext
from kvgraph.storage.allocator import Block
from kvgraph.storage.workspace import Use

TEXT = ItemType(np.dtype(np.uint8), varying=True)
INTEGER = ItemType(np.dtype(np.int64))
#: The working memory that one id takes while it is sorted, beside its text.
SORT_BYTES = 64
#: How many samples stand for a workspace's worth of ids.
SAMPLES_PER_WORKSPACE = 128
#: The bytes of the longest ids that are sampled at that rate.
_SHORT_ID = 128
#: The most by which the rate is divided for longer ids.
_MOST_WEIGHT = 8
#: How many lookups ahead the hash table is prefetched.
_AHEAD = 24
#: How many lookups are grouped by region of the hash table at a time.
_GROUPED = 1 << 18
#: The number of those regions.
_REGIONS = 128


@dataclass
class Chunk:
    """A chunk's distinct ids, by code, and a sample of them. `dtype` is None for text."""

    dtype: np.dtype[Any] | None
    ids: Block
    sample: Column
    #: How many samples each one stands for. Samples stay in memory, so long ids give fewer.
    sample_weight: int


@dataclass
class Coded:
    """A batch of edges (codes of sources, codes of targets, attributes) or vertices (codes, a table)."""

    chunk: int
    block: Block
    part: int = 0
    #: The edge attributes that are stored as serialized Arrow arrays.
    serialized: tuple[str, ...] = ()


@dataclass
class CodedInput:
    chunks: list[Chunk] = field(default_factory=list)
    edges: list[Coded] = field(default_factory=list)
    vertices: list[Coded] = field(default_factory=list)
    num_edges: int = 0
    edge_attributes: dict[str, Survey] | None = None
    vertex_schema: Any = None
    #: The types that the ids came in: NumPy's for integers, Arrow's for text.
    id_types: set[Any] = field(default_factory=set)
    id_parts: dict[str, set[Any]] = field(default_factory=dict)


class Encoder:
    """Takes batches in order, and stores them as codes."""

    def __init__(self, ctx: ExecutionContext) -> None:
        self._allocator = ctx.allocator
        self._room = ctx.budget.reserve(Use.ENCODE)
        self._coded = CodedInput()
        self._dtype: np.dtype[Any] | None = None
        #: An open-addressing hash table from int64 ids to codes. Its rows are (id, code + 1), or zeros.
        self._table = np.empty((0, 2), np.int64)
        self._count = 0
        self._waiting: list[tuple[list[Any], EdgeBatch | VertexBatch]] = []  # text, coded a chunk at once
        self._waiting_bytes = 0

    def add(self, batch: EdgeBatch | VertexBatch) -> None:
        ends = [batch.sources, batch.targets] if isinstance(batch, EdgeBatch) else [batch.ids]
        batch = self._note_types(batch, ends)
        if not len(ends[0]):
            return
        dtype = common_dtype({end.dtype if isinstance(end, np.ndarray) else None for end in ends})
        if dtype is not self._dtype:
            self._close_chunk()
            self._dtype = dtype
        if dtype is None:
            self._add_text([as_text(end) for end in ends], batch)
        else:
            self._add_integers([as_integers(end, dtype) for end in ends], batch)

    def finish(self) -> CodedInput:
        """Return all that was added, and give the working memory back."""
        self._close_chunk()
        self._table = np.empty((0, 2), np.int64)
        self._room.hold(0)
        return self._coded

    def _note_types(self, batch: EdgeBatch | VertexBatch, ends: list[Ids]) -> EdgeBatch | VertexBatch:
        """Return the batch with arrays for all its attributes."""
        coded = self._coded
        coded.id_types |= {end.dtype if isinstance(end, np.ndarray) else end.type for end in ends}
        for name, types in batch.id_parts.items():
            coded.id_parts.setdefault(name, set()).update(types)
        if isinstance(batch, EdgeBatch):
            if taken := batch.attributes.keys() & {"source", "target"}:
                raise InputError(f"an edge attribute cannot be named {taken.pop()!r}")
            if coded.edge_attributes is None:
                coded.edge_attributes = {name: Survey(name) for name in batch.attributes}
            surveys = coded.edge_attributes
            if surveys.keys() != batch.attributes.keys():
                found = list(batch.attributes)
                raise InputError(f"some edges have the attributes {list(surveys)}, and others {found}")
            coded.num_edges += len(batch.sources)
            return replace(
                batch, attributes={n: each.see(batch.attributes[n]) for n, each in surveys.items()}
            )
        if batch.attributes:
            schema = pa.schema([(name, array.type) for name, array in batch.attributes.items()])
            coded.vertex_schema = unified([coded.vertex_schema, schema])
        return batch

    def _add_integers(self, ends: list[np.ndarray], batch: EdgeBatch | VertexBatch) -> None:
        start = 0
        total = len(ends[0])
        while start < total:
            room = self._free_codes // len(ends)
            if room < min(total - start, max(len(self._table) // 32, 1)):
                self._make_room()
                continue
            stop = min(start + room, total)
            self._store([self._codes(end[start:stop]) for end in ends], batch, start, stop)
            start = stop

    @property
    def _free_codes(self) -> int:
        """How many more ids the table takes. It is kept at most five eighths full."""
        return len(self._table) * 5 // 8 - self._count

    def _codes(self, ids: np.ndarray) -> np.ndarray:
        codes = np.empty(len(ids), np.int32)
        self._count = _encode(ids, self._table, self._count, codes)
        return codes

    def _make_room(self) -> None:
        """Double the table if the workspace allows that, and otherwise start a new chunk."""
        if self._table.nbytes * 3 > self._room.size * 2:  # the table and its successor
            return self._close_chunk()
        old = self._table
        self._table = np.zeros((max(len(self._table) * 2, 1 << 12), 2), np.int64)
        _rehash(old, self._table)

    def _add_text(self, ends: list[Any], batch: EdgeBatch | VertexBatch) -> None:
        self._waiting.append((ends, batch))
        self._waiting_bytes += sum(end.nbytes + SORT_BYTES * len(end) for end in ends)
        self._waiting_bytes += sum(column.nbytes for column in batch.attributes.values())
        if self._waiting_bytes * 2 > self._room.size:  # the text and its dictionary
            self._close_chunk()

    def _close_chunk(self) -> None:
        ids: Column
        if self._waiting:
            import pyarrow.compute as pc

            text = pa.chunked_array([end for ends, _ in self._waiting for end in ends])
            encoded = pc.dictionary_encode(text, memory_pool=ARROW_MEMORY)
            codes = iter(encoded.chunks)
            for ends, batch in self._waiting:
                self._store([to_numpy(next(codes).indices) for _ in ends], batch, 0, len(ends[0]))
            ids = text_to_ragged(encoded.chunk(0).dictionary)
            self._waiting = []
            self._waiting_bytes = 0
        elif self._count:
            by_code = np.empty(self._count + 1, np.int64)
            _collect(self._table, by_code)
            ids = by_code[1:]
            self._count = 0
            self._table[:] = 0
        else:
            return
        block = self._allocator.put(*(INTEGER if self._dtype else TEXT).flatten(ids))
        weight = min(ids.nbytes // len(ids) // _SHORT_ID + 1, _MOST_WEIGHT)
        self._coded.chunks.append(Chunk(self._dtype, block, _sample(ids, self._room.size * weight), weight))

    def _store(self, codes: list[np.ndarray], batch: EdgeBatch | VertexBatch, start: int, stop: int) -> None:
        chunk = len(self._coded.chunks)
        if isinstance(batch, EdgeBatch):
            columns = {name: column[start:stop] for name, column in batch.attributes.items()}
            arrow = tuple(name for name, column in columns.items() if not isinstance(column, np.ndarray))
            arrays = (
                serialize(pa.table([x], [""])) if n in arrow else np.array(x) for n, x in columns.items()
            )
            self._coded.edges.append(Coded(chunk, self._allocator.put(*codes, *arrays), batch.part, arrow))
        elif batch.attributes:
            table = serialize(pa.table(batch.attributes).slice(start, stop - start))
            self._coded.vertices.append(Coded(chunk, self._allocator.put(*codes, table)))


def unified(schemas: list[Any]) -> Any:
    """Return one schema for vertex attributes, or None if none is given."""
    given = [schema for schema in schemas if schema is not None]
    try:
        return pa.unify_schemas(given, promote_options="permissive") if given else None
    except pa.ArrowException as error:
        raise InputError(f"a vertex attribute changes its type: {error}") from error


def common_dtype(dtypes: set[Any]) -> np.dtype[Any] | None:
    """Return int64 or uint64, whichever holds these integer types, or None if any is not NumPy's."""
    if not all(isinstance(dtype, np.dtype) for dtype in dtypes):
        return None
    return np.dtype(np.uint64 if np.dtype(np.uint64) in dtypes else np.int64)


def as_integers(ids: np.ndarray, dtype: np.dtype[Any]) -> np.ndarray:
    """Return ids as writable int64 bits."""
    if dtype == np.uint64 and ids.dtype.kind == "i" and len(ids) and ids.min() < 0:
        raise InputError(f"some ids are uint64, so the id {ids.min()} cannot be among them")
    return np.require(ids, dtype, ["C", "W"]).view(np.int64)


def as_text(ids: Any) -> Any:
    """Return ids as a large_string array. An integer takes its plain decimal form."""
    import pyarrow.compute as pc

    if isinstance(ids, Ragged):
        return ragged_to_text(ids)
    array = pa.array(ids) if isinstance(ids, np.ndarray) else ids
    array = array.combine_chunks(ARROW_MEMORY) if isinstance(array, pa.ChunkedArray) else array
    return pc.cast(array, pa.large_string(), memory_pool=ARROW_MEMORY)


def _sample(ids: Column, workspace: int) -> Column:
    """Return a random sample of ids, weighted by the memory that sorting each one takes."""
    costs = np.arange(1, len(ids) + 1) * SORT_BYTES  # of all ids up to each
    if isinstance(ids, Ragged):
        costs += ids.offsets[1:] * 3
    random = np.random.default_rng(int(costs[-1]))
    picks = random.integers(0, costs[-1], -(-costs[-1] * SAMPLES_PER_WORKSPACE // workspace))
    return ids[np.searchsorted(costs, picks)]


@inlined
def _hash(vertex: int) -> Any:
    bits = np.uint64(vertex)
    bits = (bits ^ (bits >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(29))) * np.uint64(0xBF58476D1CE4E5B9)
    return bits >> np.uint64(32)


@kernel
def _rehash(old: np.ndarray, table: np.ndarray) -> None:
    mask = np.uint64(len(table) - 1)
    for entry in range(len(old)):
        if old[entry, 1]:
            bucket = _hash(old[entry, 0]) & mask
            while table[bucket, 1]:
                bucket = (bucket + np.uint64(1)) & mask
            table[bucket, 0] = old[entry, 0]
            table[bucket, 1] = old[entry, 1]


@kernel
def _encode(ids: np.ndarray, table: np.ndarray, count: int, codes: np.ndarray) -> int:
    """Look each id up, giving new ones the next codes. The table must have room for all of them.

    Lookups are first grouped by region of the table, since a random one also misses the page tables' cache.
    """
    mask = np.uint64(len(table) - 1)
    shift = np.uint64(0)
    while mask >> shift >= _REGIONS:
        shift += np.uint64(1)
    lookups = np.empty((min(len(ids), _GROUPED), 2), np.int64)  # the id; the bucket and the position
    for first in range(0, len(ids), _GROUPED):
        size = min(_GROUPED, len(ids) - first)
        starts = np.empty(_REGIONS + 1, np.int64)
        starts[:] = 0
        for position in range(first, first + size):
            codes[np.uint64(position)] = bucket = _hash(ids[np.uint64(position)]) & mask
            starts[(bucket >> shift) + np.uint64(1)] += 1
        for region in range(_REGIONS):
            starts[region + 1] += starts[region]
        for position in range(first, first + size):
            bucket = np.uint64(codes[np.uint64(position)])
            place = np.uint64(starts[bucket >> shift])
            starts[bucket >> shift] += 1
            lookups[place, 0] = ids[np.uint64(position)]
            lookups[place, 1] = np.int64(bucket) << 32 | position
        for turn in range(size):
            if turn + _AHEAD < size:
                prefetch(np.int64(table.ctypes.data) + (lookups[np.uint64(turn + _AHEAD), 1] >> 32) * 16)
            vertex = lookups[turn, 0]
            bucket = np.uint64(lookups[turn, 1] >> 32)
            while table[bucket, 0] != vertex and table[bucket, 1]:
                bucket = (bucket + np.uint64(1)) & mask
            if not table[bucket, 1]:
                count += 1
                table[bucket, 0] = vertex
                table[bucket, 1] = count
            codes[np.uint32(lookups[turn, 1])] = table[bucket, 1] - 1
    return count


@kernel
def _collect(table: np.ndarray, ids: np.ndarray) -> None:
    """Put each id at its code + 1."""
    for bucket in range(len(table)):
        ids[table[bucket, 1]] = table[bucket, 0]
