"""Stored models as one."""

import itertools
import logging
import os
from collections.abc import Sequence
from typing import Any

from streampca import formats
from streampca.core import intake, solving
from streampca.core import merge as merging
from streampca.errors import UsageError
from streampca.jobs.growing import check_merge
from streampca.jobs.stored import retune
from streampca.jobs.unfinished import check_finished
from streampca.model import FittedModel
from streampca.pca import PCA, adopt, engine_of, fitted_of, load, settings_of
from streampca.store.disk import AnyPath
from streampca.store.guard import check_output
from streampca.store.lock import locked
from streampca.text import counted


def merge(
    models: AnyPath | Sequence[AnyPath],
    out: AnyPath,
    *,
    n_components: Any = ...,
    solver: str | None = None,
    overwrite: bool = False,
    **run: Any,
) -> PCA:
    """Save to `out` the model of all the `models`' data. k and the solver are the first one's, unless given.

    Stops if a model that is named, or that a glob would match, is still being fitted. Logs each model that it merged.
    """
    patterns = [os.fspath(each) for each in ([models] if isinstance(models, str | os.PathLike) else models)]
    check_finished(patterns, out)
    # One pattern at a time, since a model that is named twice is a mistake to point out.
    paths = [path for pattern in patterns for path in formats.expand([pattern])]
    if not paths:
        raise UsageError("no model was given to merge")
    check_output(out, overwrite=overwrite, inputs=paths)
    check_merge(paths, n_components, solver, run)
    listing = []

    def listed(path: str, model: PCA) -> tuple[str, FittedModel]:
        listing.append(f"merged {path}: {counted(fitted_of(model).moments.rows, 'sample')}")
        return path, fitted_of(model)

    with locked(out):
        pca = load(paths[0], **run)
        first = [listed(paths[0], pca)]  # before k changes, which this model alone may not bear
        others = (listed(path, load(path, **run)) for path in paths[1:])
        settings = settings_of(retune(pca, n_components, solver))
        with engine_of(pca) as engine:
            fitted = merging.merged(itertools.chain(first, others), settings, engine)
            fitted = solving.solved(fitted, settings, engine, reread=True)
        if n_components is not ...:
            intake.check_fitted(fitted)
        adopt(pca, fitted).save(out, overwrite)
    for line in listing:
        logging.getLogger("streampca").info(line)
    return pca
