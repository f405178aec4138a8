"""Opening and saving a model."""

import os
from dataclasses import dataclass

from streampca.budget import Budget, check_loading, spend
from streampca.model import FittedModel
from streampca.store.commit import commit, read
from streampca.store.disk import AnyPath, resolve
from streampca.store.footprint import Footprint
from streampca.store.schema import from_bundle, to_bundle


@dataclass(frozen=True)
class StoredModel:
    """A model, and the folder that held it when it was opened or saved."""

    fitted: FittedModel
    place: str
    """The folder's resolved path."""
    token: str
    """Tells this version of the folder from any that someone else has saved since."""


def load_model(path: AnyPath, memory: object = None) -> StoredModel:
    """The model at `path`, with every byte checked; or a refusal if it cannot fit in `memory`."""
    size = Footprint.of(path).loading_bytes
    check_loading(Budget.of(memory), f"opening {os.fspath(path)}", size)
    bundle, token = read(path)
    fitted = from_bundle(bundle)
    spend(fitted.nbytes + fitted.overlay_bytes())
    return StoredModel(fitted, str(resolve(path)), token)


def save_model(
    fitted: FittedModel, path: AnyPath, *, overwrite: bool = False, replaces: str | None = None
) -> StoredModel:
    """Write a solved model atomically. A folder that still has the token `replaces` needs no `overwrite`."""
    token = commit(path, to_bundle(fitted), overwrite=overwrite, replaces=replaces, inputs=fitted.files)
    return StoredModel(fitted, str(resolve(path)), token)
