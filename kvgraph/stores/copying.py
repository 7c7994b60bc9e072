"""`copy_to`: a store's messages as the first commit of a new folder."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from kvgraph.errors import InputError
from kvgraph.storage import folder
from kvgraph.storage.backends import backend_class
from kvgraph.stores.commit_log import CommitLog
from kvgraph.stores.drafts import Draft
from kvgraph.stores.ids import IdType
from kvgraph.stores.levels import StoreSetting
from kvgraph.stores.settings import asked_settings, new_settings


def copy_store(
    draft: Draft, setting: StoreSetting, id_type: IdType, path: Path, backend: Any, compression: str | None
) -> None:
    """Make a store with one run for each partition of a draft. It appears whole or not at all."""
    path = path.expanduser().absolute()
    combiner = setting.folding.spec if setting.folding else None
    settings = new_settings(
        asked_settings(backend, id_type.name, setting.messages.kind, combiner, compression)
    )
    _refuse_a_store(path)
    stacks = {partition: draft.mergeable_stack(partition) for partition in draft.partitions()}
    with folder.as_writer(path):
        _refuse_a_store(path)  # another writer may have made one meanwhile
        first_commit = partial(CommitLog.first, setting=setting, stacks=stacks, view=draft.commit)
        folder.create(path, backend_class(backend), settings, first_commit)


def _refuse_a_store(path: Path) -> None:
    if folder.read_settings(path):
        raise InputError(f"{path} holds a store already, so it is left alone. Name a new or empty folder.")
