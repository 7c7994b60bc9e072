"""A store as one file, which a store on any backend can restore. docs/formats.md has the layout."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from kvgraph.arrays.ragged import Bytes, Ragged
from kvgraph.errors import InputError
from kvgraph.storage.archive import Archive, ArchiveWriter
from kvgraph.stores.drafts import Draft
from kvgraph.stores.fences import GREATEST_KEY
from kvgraph.stores.ids import EVERY_ID, IdType
from kvgraph.stores.levels import StoreSetting
from kvgraph.stores.rows import Added, Grouped, taken

KIND = "store"
FORMAT_VERSION = 2


def save(
    archive: ArchiveWriter, draft: Draft, partitions: Iterable[int], setting: StoreSetting, id_type: IdType
) -> None:
    """Write some partitions of a draft."""
    kind = setting.messages.kind
    saved = {}
    for partition in partitions:
        stack = draft.mergeable_stack(partition)
        blocks = []
        for rows in stack.read(draft.commit, EVERY_ID, setting.space, compiled=True):
            key = rows.keys if isinstance(rows.keys, int) else None
            blocks.append([key, archive.put([*_id_and_key_arrays(rows), *kind.flatten(rows.messages)])])
        saved[partition] = {"count": stack.size, "blocks": blocks}
    facts = {"ids": id_type.name, "message": str(kind), "combined": _early_combiner(setting)}
    archive.directory.update(facts, partitions=saved)


def restore(
    archive: Archive, draft: Draft, partitions: Iterable[int] | None, setting: StoreSetting, id_type: IdType
) -> None:
    """Replace the file's partitions in a draft, or some of them."""
    saved = archive.directory
    kind = setting.messages.kind
    ids = saved.get("ids", "int64")  # version 1 has no others
    if ids != id_type.name:
        raise InputError(f"{archive.path} holds ids of type {ids}, not {id_type.name}")
    if saved["message"] != str(kind):
        raise InputError(f"{archive.path} holds messages of type {saved['message']}, not {kind}")
    if saved["combined"] not in (None, _early_combiner(setting)):
        raise InputError(f'{archive.path} holds combined messages: it needs combiner="{saved["combined"]}"')
    for partition in saved["partitions"] if partitions is None else partitions:
        draft.clear(partition, None, GREATEST_KEY)
        if partition not in saved["partitions"]:
            continue
        for key, entry in saved["partitions"][partition]["blocks"]:
            arrays = iter(archive.get(entry))
            column = next(arrays) if id_type.are_integers else Bytes(next(arrays), next(arrays))
            keys = next(arrays) if key is None else key
            draft.add(partition, Added(column, keys, kind.unflatten(list(arrays))), copy=False)
        draft.recount(partition, saved["partitions"][partition]["count"])


def _id_and_key_arrays(rows: Grouped) -> Iterator[np.ndarray]:
    """Yield an id for each message, as one array or as two for text; and then the keys, if they differ."""
    ids = taken(rows.ids, np.arange(len(rows.ids)).repeat(np.diff(rows.offsets)), compiled=True)
    yield from (ids.offsets, ids.data) if isinstance(ids, Ragged) else (ids,)
    if not isinstance(rows.keys, int):
        yield rows.keys


def _early_combiner(setting: StoreSetting) -> str | None:
    """Return the name of the combiner, if it is one that may have folded stored messages."""
    return setting.folding.spec if setting.folding and setting.folding.exact else None
