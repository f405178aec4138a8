"""A model applied to data, from files to a file."""

import copy
import numbers
import os
from typing import Any

from streampca.core import intake
from streampca.core import transform as applying
from streampca.core.pricing import refusing_whole_job, unloaded_matrix
from streampca.errors import UsageError
from streampca.jobs.stored import split_keywords
from streampca.model import Count
from streampca.pca import PCA, engine_of, fitted_of, load
from streampca.store.disk import AnyPath
from streampca.store.footprint import Footprint


def transform(model: AnyPath | PCA, inputs: Any, out: AnyPath, *, overwrite: bool = False, **keywords: Any) -> None:
    """Write the scores to `out`. `keywords` are `memory`, `threads`, `client`, `progress` and the reading options."""
    _apply(applying.transform, model, inputs, out, overwrite, None, keywords)


def reconstruct(
    model: AnyPath | PCA,
    inputs: Any,
    out: AnyPath,
    *,
    n_components: Count = None,
    overwrite: bool = False,
    **keywords: Any,
) -> None:
    """Write the data as the first `n_components` components (by default all) describe it."""
    _apply(applying.reconstruct, model, inputs, out, overwrite, n_components, keywords)


def _apply(
    job: Any, model: AnyPath | PCA, inputs: Any, out: AnyPath, overwrite: bool, count: Count, keywords: dict[str, Any]
) -> None:
    run, options = split_keywords(keywords)

    def check_unloaded() -> None:
        if not isinstance(model, PCA):
            stored = Footprint.of(model)
            matrix, overlay_bytes = unloaded_matrix(inputs, stored.reading, options, stored.features)
            with engine_of(PCA(**run)) as engine:
                held, back = stored.working_bytes + overlay_bytes, job is applying.reconstruct
                size = applying.job_bytes(matrix, stored.components, held, engine, back=back)
                engine.budget.check(f"applying {os.fspath(model)}", size)

    with refusing_whole_job(run.get("memory", getattr(model, "memory", None)), check_unloaded):
        pca = _tuned(model, count, run)
        fitted = fitted_of(pca)
        output = applying.Output(out, overwrite, tuple(pca._tokens))
        source = intake.source_for(inputs, fitted, options)
        with engine_of(pca) as engine:
            job(fitted, source, engine, output)


def _tuned(model: AnyPath | PCA, count: Count, run: dict[str, Any]) -> PCA:
    """The model with these parameters, leaving a `PCA` that was given as it is."""
    pca = copy.copy(model) if isinstance(model, PCA) else load(model, memory=run.get("memory"))
    if isinstance(model, PCA):
        pca.client = model.client  # which a copy drops, as a pickle does
    vars(pca).update(run)
    if count is not None:
        if isinstance(count, numbers.Integral) and count > pca.n_components_:
            raise UsageError(
                f"the model has {pca.n_components_} components, not {count}: lower k, or raise it with update -k"
            )
        pca.n_components = count
    return pca
