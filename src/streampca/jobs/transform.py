"""A model applied to data, from files to a file."""

import numbers
from typing import Any

from streampca.core import transform as core
from streampca.core.inputs import source_for
from streampca.core.refusals import check_transform_budget, refusing_whole_job
from streampca.core.solve import solved, with_k_and_solver
from streampca.errors import UsageError
from streampca.execution.engine import Resources
from streampca.formats.read_ahead import opening_on
from streampca.model import Count
from streampca.pca import PCA, load
from streampca.store.disk import AnyPath


def transform(model: AnyPath | PCA, inputs: Any, out: AnyPath, *, overwrite: bool = False, **keywords: Any) -> None:
    """Stream the scores of `inputs`, (*sample_shape, k), to a file, as ``streampca transform`` does.

    Parameters
    ----------
    model : path or PCA
    inputs : path, array, list of either, or Source
        With the model's features. They are read by the options of the model's first input.
    out : path
        A ``.zarr``, ``.h5`` or ``.npy`` path. In the first two, the array is called ``scores``.
    overwrite : bool, default False
        Whether `out` may be replaced.
    **keywords
        `memory`, `threads`, `client` and `progress` as in `PCA`, and reading options that override the model's.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("data.npy", np.random.default_rng(0).normal(size=(100, 5)))
    >>> pca = streampca.fit("data.npy", "pca.zarr", n_components=2)
    >>> streampca.transform("pca.zarr", "data.npy", "scores.npy")
    >>> np.load("scores.npy").shape
    (100, 2)
    """
    _apply(model, inputs, out, overwrite, None, keywords, reconstructing=False)


def reconstruct(
    model: AnyPath | PCA,
    inputs: Any,
    out: AnyPath,
    *,
    n_components: Count = None,
    overwrite: bool = False,
    **keywords: Any,
) -> None:
    """Stream to a file the data as the components describe it, which denoises it. It has the input's shape.

    This undoes `whiten`, `standardize` and feature weights, but not the steps along time such as `normalize`.

    Parameters
    ----------
    model, inputs, overwrite, **keywords
        As in `transform`.
    out : path
        A ``.zarr``, ``.h5`` or ``.npy`` path. In the first two, the array is called ``data``.
    n_components : int or float, optional
        How many of the model's components to use, or what fraction of the variance. By default, all.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("movie.npy", np.random.default_rng(0).poisson(50, (200, 16, 24)))
    >>> pca = streampca.fit("movie.npy", "pca.zarr", time=0)
    >>> streampca.reconstruct("pca.zarr", "movie.npy", "denoised.npy", n_components=3)
    >>> np.load("denoised.npy").shape
    (200, 16, 24)
    """
    _apply(model, inputs, out, overwrite, n_components, keywords, reconstructing=True)


def _apply(
    model: AnyPath | PCA,
    inputs: Any,
    out: AnyPath,
    overwrite: bool,
    count: Count,
    keywords: dict[str, Any],
    *,
    reconstructing: bool,
) -> None:
    resources, options = (model.resources if isinstance(model, PCA) else Resources()).take_from(keywords)

    def check_budget() -> None:
        if not isinstance(model, PCA):
            check_transform_budget(model, inputs, options, resources, reconstructing=reconstructing)

    with opening_on(resources.threads), refusing_whole_job(resources.memory, check_budget):
        pca = model if isinstance(model, PCA) else load(model, memory=resources.memory)
        fitted = pca.fitted_model
        if isinstance(count, numbers.Integral) and count > pca.n_components_:
            raise UsageError(
                f"the model has {pca.n_components_} components, not {count}: lower k, or raise it with update -k"
            )
        if count is not None:
            with resources.local().engine() as engine:
                fitted = solved(fitted, with_k_and_solver(fitted.settings, count), engine, reread=False)
        output, source = core.Output(out, overwrite, pca.stored_paths), source_for(inputs, fitted, options)
        with resources.engine() as engine:
            (core.reconstruct if reconstructing else core.transform)(fitted, source, engine, output)
