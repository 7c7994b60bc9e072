"""The first pass of loading: ids become small codes, on every thread.

One hash table serves the whole input, and grows as far as the budget allows. Once it is full it still gives
the codes of the ids that it has. A batch's other ids are its *overflow*, which is stored beside it.
`kvgraph.graph.build.ranking` then turns the codes into indexes.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa

from kvgraph.arrays.arrow import ARROW_MEMORY, is_text, ragged_to_text, serialize
from kvgraph.arrays.items import Column, ItemType
from kvgraph.arrays.ragged import Ragged
from kvgraph.errors import InputError
from kvgraph.graph.build.id_table import NO_CODE, IdTable
from kvgraph.graph.build.source import EdgeBatch, Ids, VertexBatch
from kvgraph.graph.build.survey import Survey
from kvgraph.runtime.context import ExecutionContext
from kvgraph.runtime.threads import ordered_map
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
#: The most rows that are encoded at a time, and stored in one block.
_ROWS = 1 << 16
#: The table's shards for each thread, so that a thread seldom waits for one.
_SHARDS_PER_THREAD = 4


@dataclass
class Chunk:
    """Some ids to rank, and a sample of them: a part of the table, or a batch's overflow."""

    #: None for text.
    dtype: np.dtype[Any] | None
    ids: Block
    count: int
    sample: Column
    #: How many samples each one stands for. Samples stay in memory, so long ids give fewer.
    sample_weight: int
    #: For a part of the table, the codes of its ids.
    codes: slice | None


@dataclass
class Coded:
    """A batch of edges (codes of sources, codes of targets, attributes) or vertices (codes, a table)."""

    block: Block
    #: The type of the ids, None for text. Each type has a table of its own.
    dtype: np.dtype[Any] | None
    #: The number of the chunk that is its overflow, if any. The code `~n` stands for that chunk's id `n`.
    overflow: int | None = None
    part: int = 0
    #: The edge attributes that are stored as serialized Arrow arrays.
    serialized: tuple[str, ...] = ()


@dataclass
class CodedInput:
    chunks: list[Chunk] = field(default_factory=list)
    #: By the type of the ids, a number above all the codes in their table.
    code_limits: dict[np.dtype[Any] | None, int] = field(default_factory=dict)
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
        self._ctx = ctx
        self._coded = CodedInput()
        self._tables: dict[np.dtype[Any] | None, IdTable] = {}
        #: The tables' memory: its reservation, its bytes, and the most that they may be.
        self._room = ctx.budget.reserve(Use.ENCODE)
        self._room.hold(0)
        self._table_bytes = 0
        self._most_table_bytes = self._room.size * ctx.options.workers
        if ctx.allocator.spill.on_disk:  # the blocks can make way
            self._most_table_bytes += ctx.budget.spare
        #: Guards whatever the threads share, apart from the contents of the tables.
        self._lock = threading.Lock()

    def add(self, batch: EdgeBatch | VertexBatch) -> None:
        """Store a batch, on this thread."""
        self._keep(map(self._encode, self._pieces([batch])))

    def add_all(self, batches: Iterable[EdgeBatch | VertexBatch]) -> None:
        """Store batches on all threads, while further ones are read."""
        self._keep(ordered_map(self._encode, self._pieces(batches), self._ctx.options.workers))

    def finish(self) -> CodedInput:
        """Return all that was added, and give the working memory back."""
        for dtype in list(self._tables):
            self._store_table(dtype)
        self._room.hold(0)
        return self._coded

    def _store_table(self, dtype: np.dtype[Any] | None) -> None:
        """Turn a table into chunks."""
        table = self._tables.pop(dtype)
        self._coded.code_limits[dtype] = table.code_limit

        def store(shard: int) -> None:
            for codes, ids in table.drain(shard):
                self._add_chunk(dtype, ids, codes)

        self._ctx.threads.each(range(table.shards), store)

    def _pieces(self, batches: Iterable[EdgeBatch | VertexBatch]) -> Iterator[tuple[Any, slice]]:
        """Note each batch's types, and yield it with each slice of its rows."""
        for given in batches:
            ends = _ends(given)
            batch = self._note_types(given, ends)
            for start in range(0, len(ends[0]), _ROWS):
                yield batch, slice(start, min(start + _ROWS, len(ends[0])))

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

    def _encode(self, piece: tuple[EdgeBatch | VertexBatch, slice]) -> tuple[list[Coded] | None, Coded]:
        """Return the list in which to keep some rows of a batch, and the rows. Any thread may call this."""
        batch, rows = piece
        ends = [end[rows] for end in _ends(batch)]
        dtype = common_dtype({end.dtype if isinstance(end, np.ndarray) else None for end in ends})
        if dtype is not None:
            ends = [as_integers(end, dtype) for end in ends]
        if isinstance(batch, EdgeBatch):
            columns = {name: column[rows] for name, column in batch.attributes.items()}
            arrow = tuple(name for name, column in columns.items() if not isinstance(column, np.ndarray))
            arrays = [
                serialize(pa.table([x], [""])) if n in arrow else np.array(x) for n, x in columns.items()
            ]
            coded = self._store(ends, dtype, arrays)
            coded.part = batch.part
            coded.serialized = arrow
            return self._coded.edges, coded
        if batch.attributes:
            table = serialize(pa.table(batch.attributes)[rows])
            return self._coded.vertices, self._store(ends, dtype, [table])
        return None, self._store(ends, dtype, [])

    def _keep(self, encoded: Iterable[tuple[list[Coded] | None, Coded]]) -> None:
        for kept, coded in encoded:
            if kept is not None:  # vertices without attributes leave only their ids
                kept.append(coded)

    def _store(self, ends: list[Ids], dtype: np.dtype[Any] | None, arrays: list[np.ndarray]) -> Coded:
        """Return a block of the codes of some columns of ids, followed by `arrays`."""
        columns = [_as_bytes(end, dtype) for end in ends]
        table = self._table(dtype)
        codes = [table.codes(ids) for ids in columns]
        overflow = None
        if any(each.min() == NO_CODE for each in codes):
            overflow = self._add_overflow(dtype, columns, codes)
        return Coded(self._ctx.allocator.put(*codes, *arrays), dtype, overflow)

    def _table(self, dtype: np.dtype[Any] | None) -> IdTable:
        with self._lock:
            if dtype not in self._tables:
                self._tables[dtype] = IdTable(_SHARDS_PER_THREAD * self._ctx.options.workers, self._take_room)
            return self._tables[dtype]

    def _take_room(self, size: int) -> bool:
        """Reserve `size` more bytes for the tables, and return whether the budget had them."""
        with self._lock:
            if self._table_bytes + size > self._most_table_bytes:
                return False
            self._table_bytes += size
            self._room.hold(self._table_bytes)
            return True

    def _add_overflow(
        self, dtype: np.dtype[Any] | None, columns: list[Ragged], codes: list[np.ndarray]
    ) -> int:
        """Make a chunk of the distinct ids that have NO_CODE, fill in their codes, and return its number."""
        lacking = [np.flatnonzero(each == NO_CODE) for each in codes]
        distinct = IdTable(expected=sum(map(len, lacking)))
        for ids, column_codes, rows in zip(columns, codes, lacking, strict=True):
            column_codes[rows] = ~distinct.codes(ids[rows])
        return self._add_chunk(dtype, Ragged.concatenate([ids for _, ids in distinct.drain(0)]), None)

    def _add_chunk(self, dtype: np.dtype[Any] | None, as_bytes: Ragged, codes: slice | None) -> int:
        """Store some ids as a chunk, and return its number."""
        ids = as_bytes if dtype is None else as_bytes.data.view(np.int64)
        block = self._ctx.allocator.put(*(TEXT if dtype is None else INTEGER).flatten(ids))
        weight = min(ids.nbytes // len(ids) // _SHORT_ID + 1, _MOST_WEIGHT)
        chunk = Chunk(dtype, block, len(ids), _sample(ids, self._room.size * weight), weight, codes)
        with self._lock:
            self._coded.chunks.append(chunk)
            return len(self._coded.chunks) - 1


def _ends(batch: EdgeBatch | VertexBatch) -> list[Ids]:
    return [batch.sources, batch.targets] if isinstance(batch, EdgeBatch) else [batch.ids]


def _as_bytes(ids: Ids, dtype: np.dtype[Any] | None) -> Ragged:
    """Return the bytes of each of some int64s, or without a `dtype` of each id's text, without a copy."""
    if dtype is not None:
        return Ragged(np.arange(0, 8 * len(ids) + 1, 8), ids.view(np.uint8))
    text = ids if isinstance(ids, pa.Array) and is_text(ids.type) else as_text(ids)
    _, offsets, data = text.buffers()
    offset_type = np.dtype(np.int32 if pa.types.is_string(text.type) else np.int64)
    bounds = np.frombuffer(offsets, offset_type, len(text) + 1, text.offset * offset_type.itemsize)
    return Ragged(bounds.astype(np.int64), np.frombuffer(data or b"", np.uint8))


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
