"""Stored models as one, once none of them is still being fitted."""

import glob
import itertools
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

from streampca import formats
from streampca.budget import Budget
from streampca.core import merge as core
from streampca.core.fit import check_fitted
from streampca.core.refusals import check_merge_budget
from streampca.core.solve import solved, with_k_and_solver
from streampca.core.storage import load_model, save_model
from streampca.errors import DataError, StoreError, UsageError
from streampca.execution.engine import Resources
from streampca.formats.paths import existing, is_glob
from streampca.formats.urls import is_url
from streampca.model import FittedModel
from streampca.pca import PCA
from streampca.store.atomic import LockedError, find_and_recover, locked
from streampca.store.disk import AnyPath, resolve, sibling
from streampca.store.guard import check_output
from streampca.text import counted


def merge(
    models: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    n_components: Any = ...,
    solver: str | None = None,
    overwrite: bool = False,
    memory: int | str | Budget | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> PCA:
    """Join stored models of different samples, as if one had been fitted on all their data, and save the result.

    It stops if a model that is named, or that a glob would match, is still being fitted, or if two have data in
    common. It logs each model that it merged.

    Parameters
    ----------
    models : path or glob, or list of them
    out : path
    n_components, solver : optional
        As in `PCA`. By default they are the first model's.
    overwrite : bool, default False
        Whether `out` may be replaced.
    memory, threads, client, progress
        As in `PCA`.

    Returns
    -------
    PCA
        The saved model.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> for number, share in enumerate(np.random.default_rng(0).normal(size=(3, 100, 5))):
    ...     streampca.PCA(2).fit(share).save(f"part{number}.zarr")
    >>> streampca.merge("part*.zarr", "all.zarr").n_samples_seen_
    300
    """
    resources = Resources(memory, threads, client, progress)
    patterns = [os.fspath(each) for each in ([models] if isinstance(models, str | os.PathLike) else models)]
    check_finished(patterns, out)
    # One pattern at a time, since a model that is named twice is a mistake to point out.
    paths = [path for pattern in patterns for path in formats.expand([pattern])]
    if not paths:
        raise UsageError("no model was given to merge")
    check_output(out, overwrite=overwrite, inputs=paths)
    check_merge_budget(paths, n_components, solver, resources)
    listing = []

    def opened(path: str) -> tuple[str, FittedModel]:
        model = load_model(path, memory).fitted
        listing.append(f"merged {path}: {counted(model.moments.rows, 'sample')}")
        return path, model

    with locked(out):
        first = opened(paths[0])
        settings = with_k_and_solver(first[1].settings, n_components, solver)
        with resources.engine() as engine:
            fitted = core.merge(itertools.chain([first], map(opened, paths[1:])), settings, engine)
            fitted = solved(fitted, settings, engine, reread=True)
        if n_components is not ...:
            check_fitted(fitted)
        stored = save_model(fitted, out, overwrite=overwrite)
    for line in listing:
        logging.getLogger("streampca").info(line)
    return PCA.from_model(stored, **vars(resources))


_CHECKPOINTS = ".partial"
_HIDDEN = (".streampca-lock-", ".streampca-new-????????-")  # all that a fit shows until its first checkpoint
_HIDDEN_PREFIX = re.compile(r"^\.streampca-(lock|new-.{8})-")
_MOST_NAMED = 5


def check_finished(patterns: Sequence[str], out: AnyPath) -> None:
    """Raise if a model that one of `patterns` names, or would match, is unfinished. `out` is the merge's own output."""
    local = [pattern.rstrip("/") or pattern for pattern in patterns if not is_url(pattern)]
    if unfinished := _unfinished(local, out):
        raise DataError(
            f"cannot merge yet: {_listed(unfinished)}. Wait for each fit to end, or run it again if it was stopped; "
            "to merge without a model, name only the others, or delete what its fit left"
        )
    # The shell expands a glob that has no quotes, and we then see only the models that are finished.
    named = [os.path.expanduser(pattern) for pattern in local if not is_glob(pattern)]
    alike = {os.path.join(glob.escape(os.path.dirname(path)), "*" + os.path.splitext(path)[1]) for path in named}
    if beside := _unfinished(sorted(alike), out):
        logging.getLogger("streampca").warning(f"not named, and so left out: {_listed(beside)}")


def _unfinished(patterns: Sequence[str], out: AnyPath) -> dict[str, str]:
    """The unfinished models that `patterns` match or would match, each with what shows that it is."""
    signs = {model: _sign(model, out) for pattern in patterns for model in sorted(_candidates(pattern))}
    return {model: sign for model, sign in signs.items() if sign}


def _candidates(pattern: str) -> set[str]:
    """The models that `pattern` matches, and those that it would match of which a fit has left any trace."""
    if os.path.lexists(path := os.path.expanduser(pattern)):  # spares listing a folder once for each of its models
        return {path.removesuffix(_CHECKPOINTS)}
    folder, name = os.path.split(pattern)
    hidden = [os.path.join(folder, prefix + name + end) for prefix in _HIDDEN for end in ("", _CHECKPOINTS)]
    traces = (os.path.split(path) for each in (pattern, pattern + _CHECKPOINTS, *hidden) for path in existing(each))
    return {os.path.join(place, _HIDDEN_PREFIX.sub("", entry).removesuffix(_CHECKPOINTS)) for place, entry in traces}


def _sign(model: str, out: AnyPath) -> str | None:
    """What shows that `model`, which exists or has left a trace, is unfinished. None if it is finished."""
    if os.path.lexists(model + _CHECKPOINTS):
        return f"its fit has not ended: {model}{_CHECKPOINTS} exists"
    if (target := resolve(model)) == resolve(out):  # the traces of an earlier merge
        return None
    lock = sibling(target, "lock")
    if not find_and_recover(target):
        is_dead_link = os.path.islink(model) and not lock.exists()  # which opening it reports better
        return None if is_dead_link else f"its fit has saved nothing yet but .streampca-*-{target.name}"
    return "another job is writing it" if lock.exists() and _is_held(model) else None


def _is_held(model: str) -> bool:
    """Whether a live process has the model's lock. One that was killed leaves the lock's file, and a whole model."""
    try:
        with locked(model):
            return False
    except StoreError as error:  # on a read-only disk, say, nobody is writing
        return isinstance(error, LockedError)


def _listed(signs: dict[str, str]) -> str:
    named = [f"{model} is unfinished ({sign})" for model, sign in list(signs.items())[:_MOST_NAMED]]
    return "; ".join(named) + f"; and so are {len(signs) - _MOST_NAMED:,} more" * (len(signs) > _MOST_NAMED)
