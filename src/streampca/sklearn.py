"""`streampca.PCA` as a true scikit-learn estimator. Nothing else imports scikit-learn."""

import os
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from streampca import pca, solvers
from streampca.errors import UsageError, require
from streampca.matrix.source import Source
from streampca.model import Count, FittedModel
from streampca.numerics.arrays import Floats
from streampca.numerics.basis import complete, fix_signs

try:
    from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
    from sklearn.utils.validation import check_array, check_is_fitted, validate_data
except ImportError:
    require("sklearn", "sklearn")
    raise

_RESULTS = (
    "components_",
    "explained_variance_",
    "explained_variance_ratio_",
    "explained_variance_error_",
    "singular_values_",
    "noise_variance_",
    "mean_",
    "var_",
    "scale_",
    "n_components_",
    "n_samples_seen_",
    "n_features_in_",
    "solver_",
)
_STREAMED_LIBRARIES = ("h5py", "zarr", "dask", "xarray", "nibabel")


class PCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """`streampca.PCA` for scikit-learn's pipelines and searches. It solves at every call.

    Arrays in memory are checked by scikit-learn's rules. Paths, sources, iterators, and h5py, Zarr, Dask and xarray
    arrays are streamed.

    Parameters
    ----------
    n_components, center, standardize, whiten, ddof, solver, precision, memory, threads, client, progress
        As in `streampca.PCA`.

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
    explained_variance_, explained_variance_ratio_, explained_variance_error_, singular_values_ : ndarray of shape (k,)
    mean_, var_, scale_ : ndarray of shape (d,)
    noise_variance_, n_components_, n_samples_, n_samples_seen_, n_features_in_, solver_
        All as in `streampca.PCA`.
    pca_ : streampca.PCA
        The fitted model, for saving, plots and shaped components.

    Examples
    --------
    >>> import numpy as np
    >>> from sklearn.cluster import KMeans
    >>> from sklearn.pipeline import make_pipeline
    >>> from streampca.sklearn import PCA
    >>> data = np.random.default_rng(0).normal(size=(100, 20))
    >>> make_pipeline(PCA(3), KMeans(2, random_state=0)).fit_predict(data).shape
    (100,)
    """

    def __init__(
        self,
        n_components: Count = None,
        *,
        center: bool = True,
        standardize: bool = False,
        whiten: bool = False,
        ddof: int = 1,
        solver: str = "auto",
        precision: str = "auto",
        memory: int | str | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components, self.center, self.standardize, self.whiten = n_components, center, standardize, whiten
        self.ddof, self.solver, self.precision = ddof, solver, precision
        self.memory, self.threads, self.client, self.progress = memory, threads, client, progress

    def fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the components of `X`, (n, d) or any input of `streampca.PCA.fit`, and return this estimator."""
        weights = _as_array(sample_weight)
        if weights is not None and not weights.any():
            raise UsageError("every sample_weight is zero, which leaves nothing to fit")
        fresh = pca.PCA(**self.get_params(deep=False))
        return self._adopt(fresh.fit(self._checked(X, reset=True), sample_weight=weights))

    def partial_fit(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add the samples in `X` to the model, solve it, and return this estimator."""
        first = not self.__sklearn_is_fitted__()
        model = pca.PCA() if first else self.pca_
        for name, value in self.get_params(deep=False).items():
            setattr(model, name, value)
        return self._adopt(model.partial_fit(self._checked(X, reset=first), sample_weight=_as_array(sample_weight)))

    def fit_transform(self, X: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Any:
        """Fit `X`, and return its scores, (n, k)."""
        if isinstance(X, Iterator):
            raise UsageError(
                "an iterator can be read only once, and scores need the data twice: call fit, then transform"
            )
        return self.fit(X, sample_weight=sample_weight).transform(X)

    def transform(self, X: Any) -> Any:
        """The scores, (samples, k). Several sample axes become one, in C order."""
        check_is_fitted(self)
        return self.pca_.transform(self._checked(X, reset=False)).reshape(-1, self.n_components_)

    def inverse_transform(self, X: Any) -> Any:
        """The data, (n, d), that the scores `X`, (n, k), stand for."""
        check_is_fitted(self)
        return self.pca_.inverse_transform(X if _is_streamed(X) else check_array(X, dtype="numeric"))

    def get_covariance(self) -> Floats:
        """The covariance under probabilistic PCA, (d, d)."""
        check_is_fitted(self)
        return self.pca_.get_covariance()

    def get_precision(self) -> Floats:
        """The inverse of `get_covariance`, (d, d)."""
        return np.linalg.inv(self.get_covariance())

    def score_samples(self, X: Any) -> Floats:
        """The log-likelihood of each row of an array under probabilistic PCA; -inf where that has no density."""
        check_is_fitted(self)
        fitted, components, noise = self.pca_.fitted_model, self.pca_.components_, self.pca_.noise_variance_
        if (
            _is_streamed(X)
            or fitted.reading.per_run
            or fitted.features.mask is not None
            or fitted.reading.feature_weights
        ):
            raise UsageError("score takes rows in memory, and a model without a mask, weights or steps along time")
        scale = np.ones(fitted.features.size) if fitted.deviations is None else fitted.deviations
        rows = (self._checked(X, reset=False) - fitted.moments.mean * fitted.settings.center) / scale
        variances, others = np.maximum(fitted.variances, noise), components.shape[1] - len(components)
        if not variances.all() or (others and not noise):
            return np.full(len(rows), -np.inf)
        scores = rows @ components.T
        deviance = (scores**2 / variances + np.log(2 * np.pi * variances)).sum(1)
        if others:
            deviance += ((rows - scores @ components) ** 2).sum(1) / noise + others * np.log(2 * np.pi * noise)
        likelihoods: Floats = -deviance / 2 - np.log(scale).sum()
        return likelihoods

    def score(self, X: Any, y: object = None) -> float:
        """The mean of `score_samples`, by which a grid search can choose `n_components`."""
        return float(self.score_samples(X).mean())

    def _checked(self, X: Any, *, reset: bool) -> Any:
        if not _is_streamed(X):
            return validate_data(self, X, dtype="numeric", reset=reset)  # integers stay so, and thus exact
        if reset:
            self.__dict__.pop("feature_names_in_", None)
        return X

    def _adopt(self, model: pca.PCA) -> Self:
        _fix_null_components(model.fitted_model)
        self.__dict__.update({name: getattr(model, name) for name in _RESULTS})
        self.pca_, self.n_samples_, self._n_features_out = model, model.n_samples_seen_, model.n_components_
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "pca_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _is_streamed(data: object) -> bool:
    first = data[0] if isinstance(data, list | tuple) and data else data
    library = type(first).__module__.partition(".")[0]
    return isinstance(first, str | os.PathLike | Source | Iterator) or library in _STREAMED_LIBRARIES


def _as_array(weights: ArrayLike | None) -> Floats | None:
    return None if weights is None else np.asarray(weights)


def _fix_null_components(fitted: FittedModel) -> None:
    """Along no variance, rounding picks the components. Make them follow from the others alone, in place.

    scikit-learn requires that the order of the rows, or a weight in place of a repeat, change no score of new data.
    """
    components, values = fitted.results.components, fitted.results.values
    rank = np.count_nonzero(values > solvers.find(fitted.solver).resolution * values[0])
    if len(null := components[rank:]):
        null[:] = np.random.default_rng(0).standard_normal(null.shape)
        fix_signs(complete(null, components[:rank]))
