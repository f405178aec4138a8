"""The estimator `PCA`, and `load`. The work is done in `core`."""

from __future__ import annotations  # so that `help` shows `ArrayLike`, and not the long union behind it

import dataclasses
import operator
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streampca import solvers
from streampca.budget import Budget
from streampca.core.batches import Buffer
from streampca.core.fit import check_fitted, fit, plan_fit
from streampca.core.inputs import batches_of, source_for
from streampca.core.merge import merge
from streampca.core.solve import check_solver, solved
from streampca.core.transform import Output, check_output, inverse_transform, transform
from streampca.core.update import add_buffered, update
from streampca.errors import DataError, NotFittedError, UsageError
from streampca.execution.engine import Resources
from streampca.formats.read_ahead import opening_on
from streampca.matrix.source import Source
from streampca.model import Count, FittedModel, Settings, most_components
from streampca.numerics.arrays import Floats
from streampca.planning.planner import Plan
from streampca.store.disk import AnyPath, resolve
from streampca.text import counted, html_table, text_table

if TYPE_CHECKING:  # the store is imported only when a model is saved or opened
    from streampca.core.storage import StoredModel

_SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
_setting_values = operator.attrgetter(*_SETTINGS)
_SUMMARY_ROWS = 20


class PCA:
    """Principal component analysis of data of any size, within a memory budget.

    The results are those of a float64 SVD of all the data in memory: each variance is within 1e-6 of its size, plus
    1e-13 of the largest. Only ``solver="sketch"`` is approximate.

    The data can be a path, a URL or a glob, or a list of them (HDF5, NWB, netCDF, MATLAB, Zarr, NIfTI, CIFTI, TIFF,
    ``.npy`` and more); a NumPy, h5py, Zarr, Dask or xarray array, or a list of them; a DataFrame; or an iterator of
    batches.

    A 2-D array is samples × features. With three or more axes, the time points are the samples and the other axes are
    the features. NIfTI says which axis is time, but a NumPy array or a plain HDF5 dataset does not, so pass
    ``streampca.open(data, time=0)`` in its place. `streampca.open` also takes other axes, a mask and a normalisation.

    Below, n is the number of samples, d the number of features that a mask keeps, in C order, and k the number of
    components. `sample_shape` and `feature_shape` are the sizes of the sample and feature axes, before any mask.

    Parameters
    ----------
    n_components : int, float, "mle", "gavish-donoho" or None, default None
        How many components to keep: a count; or the fewest that hold more than this fraction of the variance; or as
        many as Minka's estimate or Gavish and Donoho's threshold finds; or all min(n, d) of them.
    center : bool, default True
        Whether to subtract each feature's mean. False gives the plain truncated SVD, whose ratios are shares of the
        total sum of squares.
    standardize : bool, default False
        Whether to scale each feature to unit variance, which is PCA of the correlation matrix. A constant feature
        contributes 0.
    whiten : bool, default False
        Whether `transform` scales each score to unit variance.
    ddof : int, default 1
        Variances are divided by n - `ddof`.
    solver : {"auto", "covariance", "gram", "krylov", "sketch", "dask-svd"}, default "auto"
        "covariance" holds a d × d matrix, reads the data once, and is updated from new data alone. "gram" holds an
        n × n matrix, and "krylov" a few times k vectors; both read all the data again for an update, so their inputs
        must still exist. "auto" picks among these three, from the data's shape and the budget. "sketch" reads wide
        data once, bounds its own error, and is updated from new data alone. "dask-svd" is Dask's SVD, for variances
        below 1e-13 of the largest.
    precision : {"auto", "float64"}, default "auto"
        "auto" multiplies in float32 where the stated accuracy still holds; "float64" never does.
    memory : int or str, optional
        The most memory that a call may add, in bytes or as text such as "2GB" or "512MiB". By default it is half of
        what is available. A job that cannot fit is refused with `BudgetError`, which names a budget that would do.
    threads : int, optional
        By default, one for each core that the process may use.
    client : dask.distributed.Client or str, optional
        A client or a scheduler's address, to make the passes on a cluster.
    progress : bool, optional
        Whether to show a progress bar. By default, only on a terminal or in a notebook.

    Attributes
    ----------
    components_ : ndarray of shape (k, d)
        The principal axes, one in each row, in order of decreasing variance. They are always float64.
    shaped_components_ : ndarray of shape (k, *feature_shape)
        The same in the features' own shape, NaN where masked.
    explained_variance_, explained_variance_ratio_, singular_values_ : ndarray of shape (k,)
        Each component's variance, its share of the total, and its singular value.
    explained_variance_error_ : ndarray of shape (k,)
        How far each variance may be off.
    noise_variance_ : float
        The mean variance of the components that were not kept.
    mean_, var_ : ndarray of shape (d,)
        Each feature's mean, and its variance with the divisor n.
    scale_ : ndarray of shape (d,) or None
        With `standardize`, what each feature is divided by.
    feature_mask_ : ndarray of bool, of shape feature_shape
        True where a feature is kept.
    n_components_, n_samples_seen_, n_features_in_ : int
        k, n, and the number of features before masking.
    solver_ : str
        The solver that ran.
    passes_ : int
        How many times the last fit or update read the data.

    See Also
    --------
    streampca.open : Say how the data is to be read.
    streampca.load : Open a saved model.
    streampca.fit : Fit and save in one call, which resumes if it is killed.
    streampca.update : Add new files to a saved model.
    streampca.reconstruct : Write the data, denoised by the components, to a file.
    streampca.export : Write maps as NIfTI, CIFTI or TIFF.
    streampca.sklearn.PCA : The same for scikit-learn's pipelines.

    Notes
    -----
    The parameters are plain attributes. After a change of `n_components` or `whiten`, the results follow without a new
    fit. `center`, `standardize` and `ddof` are fixed once the model has data.

    Reading an attribute, saving and pickling never read the inputs. They raise `AccuracyError` if a larger k would
    need that, as it does after "gram" or "krylov".

    Examples
    --------
    A movie on disk, of 200 frames of 16 × 24 pixels:

    >>> import numpy as np, streampca
    >>> np.save("movie.npy", np.random.default_rng(0).poisson(50, (200, 16, 24)))
    >>> movie = streampca.open("movie.npy", time=0)
    >>> pca = streampca.PCA(3, memory="200MB").fit(movie)
    >>> pca.components_.shape, pca.shaped_components_.shape
    ((3, 384), (3, 16, 24))
    >>> pca.transform(movie).shape
    (200, 3)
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
        memory: int | str | Budget | None = None,
        threads: int | None = None,
        client: Any = None,
        progress: bool | None = None,
    ) -> None:
        self.n_components, self.center, self.standardize, self.whiten = n_components, center, standardize, whiten
        self.ddof, self.solver, self.precision = ddof, solver, precision
        self.memory, self.threads, self.client, self.progress = memory, threads, client, progress
        self._fitted: FittedModel | None = None
        self._buffer: Buffer | None = None
        self._tokens: dict[str, str] = {}
        """For each path that this model was loaded from or saved to, the `StoredModel.token` that it had then."""
        _ = self.settings, self.resources  # these refuse nonsense early

    def fit(self, data: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Find the components of `data`, forgetting any earlier data.

        Parameters
        ----------
        data : path, array, list of either, iterator of batches, or Source
            See `PCA`. Reading options such as `time` and `mask` go to `streampca.open`, which makes a Source.
        y : ignored
        sample_weight : array-like of shape (n,) or sample_shape, optional
            Frequencies: a weight of 2 means that sample twice.

        Returns
        -------
        PCA
            This model.

        Examples
        --------
        >>> import streampca
        >>> streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).components_.round(3)
        array([[0.6, 0.8]])
        """
        source = self._open(data, None)
        if source.batches is None:
            with self.resources.engine() as engine:
                plan = plan_fit(source, self.settings, engine, weights=sample_weight)
                return self._reset_to(fit(source, plan, engine))
        fresh = self._clone(None).partial_fit(source, sample_weight=sample_weight)
        if fresh._fitted is None:
            raise DataError("the iterator gave no samples: it can be read only once, so make a new one")
        check_fitted(fresh.fitted_model)
        return self._reset_to(fresh.fitted_model)

    def _open(self, data: Any, fitted: FittedModel | None) -> Source:
        with opening_on(self.threads):
            return source_for(data, fitted)

    def _reset_to(self, fitted: FittedModel) -> Self:
        """Replace the model. Its saved paths are forgotten, so that saving over them needs `overwrite` again."""
        self._fitted, self._buffer, self._tokens = fitted, None, {}
        return self

    def fit_transform(
        self,
        data: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        out: AnyPath | None = None,
        *,
        overwrite: bool = False,
    ) -> Any:
        """`fit`, then `transform`. A job whose scores cannot fit in the budget is refused before the fit.

        Parameters
        ----------
        data, y, sample_weight
            As in `fit`, but `data` cannot be an iterator.
        out, overwrite
            As in `transform`.

        Returns
        -------
        ndarray of shape (*sample_shape, k), or None if `out` is given

        Examples
        --------
        >>> import streampca
        >>> streampca.PCA(1).fit_transform([[0, 0], [3, 4], [9, 12]]).round(2).ravel()
        array([-6.67, -1.67,  8.33])
        """
        source = self._open(data, None)
        if source.batches is not None:
            raise UsageError(
                "an iterator can be read only once, and scores need the data twice: call fit, then transform"
            )
        if out is not None:
            check_output(Output(out, overwrite), source)
        with self.resources.engine() as engine:
            plan = plan_fit(
                source, self.settings, engine, weights=sample_weight, scores="memory" if out is None else "file"
            )
            self._reset_to(fit(source, plan, engine))
            return transform(self.fitted_model, source, engine, self._output(out, overwrite))

    def partial_fit(self, data: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add data to the model, from one row up. The result is that of one fit of all the data so far.

        Of files, only what the model lacks is added: new files, and new time points of files that have grown. An array
        in memory is added each time that it is given. A file or a batch that is refused changes nothing.

        To update a saved model, call `streampca.load`, this and `save`; or `streampca.update`, which does all three.
        A "gram" or "krylov" model reads its old data again, and saving it does not save an array given to `fit`.

        Parameters
        ----------
        data, y, sample_weight
            As in `fit`. Paths and arrays are read by the options of the model's first input.

        Returns
        -------
        PCA
            This model.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> pca = streampca.PCA(2)
        >>> for batch in np.random.default_rng(0).normal(size=(10, 32, 5)):
        ...     pca = pca.partial_fit(batch)
        >>> pca.n_samples_seen_
        320
        """
        if sample_weight is None and self._try_to_buffer(data):
            return self
        self._flush()
        if sample_weight is None and self._try_to_buffer(data):  # the buffer may only have been full
            return self
        source = self._open(data, self._fitted)
        if source.batches is not None:
            return self._add_batches(source, sample_weight)
        settings = self.settings
        with self.resources.engine() as engine:
            fitted = update(self._fitted, settings, source, sample_weight, engine)
            if fitted and source.patterns and fitted.solution:  # a larger k may need the files, which are at hand now
                fitted = solved(fitted, settings, engine, reread=True)
            buffer = Buffer.after(data, fitted, engine.budget.room) if fitted else None
            self._fitted, self._buffer = fitted, buffer
        return self

    def _try_to_buffer(self, data: object) -> bool:
        """Put `data` in the buffer of small batches if it can wait there, and return whether it could."""
        buffer = self._buffer
        return buffer is not None and buffer.parameters == _setting_values(self) and buffer.take(data)

    def _add_batches(self, source: Source, sample_weight: ArrayLike | None) -> Self:
        if sample_weight is not None:
            raise UsageError("an iterator takes no sample_weight: give each batch and its weights to partial_fit")
        for batch in batches_of(source):
            # Only a bare array can wait in the buffer, so pass one where the model's own options read it alike.
            has_model_options = self._fitted is not None and self._fitted.reading is source.reading
            self.partial_fit(batch if has_model_options and not source.reading.per_run else source.of_batch(batch))
        return self

    def _flush(self) -> None:
        """Add the buffered rows to the model."""
        buffer = self._buffer
        if self._fitted and buffer and len(buffer.rows):
            with self.resources.local().engine() as engine:
                self._fitted = add_buffered(self._fitted, buffer, engine)
            buffer.clear()
            if self._fitted and self._fitted.held:  # there is less room for rows now
                self._buffer = None

    def merge(self, *others: PCA) -> PCA:
        """Join models of different samples, as if one had been fitted on all their data.

        Parameters
        ----------
        *others : PCA
            Fitted models with the same features, `center`, `standardize`, `whiten` and `ddof`. The data of a "gram"
            or "krylov" model is read again.

        Returns
        -------
        PCA
            A new model, with this one's parameters.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> monday, tuesday = np.random.default_rng(0).normal(size=(2, 100, 5))
        >>> streampca.PCA(2).fit(monday).merge(streampca.PCA(2).fit(tuesday)).n_samples_seen_
        200
        """
        if not all(isinstance(other, PCA) for other in others):
            raise UsageError("merge takes fitted PCA models: open stored ones with streampca.load")
        models = ((f"model {number}", pca._flushed_model()) for number, pca in enumerate((self, *others), 1))
        with self.resources.engine() as engine:
            return self._clone(merge(models, self.settings, engine))

    def transform(self, data: Any, out: AnyPath | None = None, *, overwrite: bool = False) -> Any:
        """Compute the scores: each sample's coordinates along the components.

        Parameters
        ----------
        data : path, array, list of either, iterator of batches, or Source
            With the model's features. Paths and arrays are read by the options of the model's first input.
        out : path, optional
            A ``.zarr``, ``.h5`` or ``.npy`` path to stream the scores to, instead of holding them in memory. In the
            first two, the array is called ``scores``.
        overwrite : bool, default False
            Whether `out` may be replaced.

        Returns
        -------
        ndarray of shape (*sample_shape, k), or None if `out` is given
            NaN for masked samples. float32 for float32 and float16 data, and otherwise float64.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> data = np.random.default_rng(0).normal(size=(100, 5))
        >>> pca = streampca.PCA(2).fit(data)
        >>> pca.transform(data, out="scores.npy")
        >>> np.load("scores.npy").shape
        (100, 2)
        """
        fitted = self.fitted_model
        with self.resources.engine() as engine:
            return transform(fitted, self._open(data, fitted), engine, self._output(out, overwrite))

    def inverse_transform(self, scores: Any, out: AnyPath | None = None, *, overwrite: bool = False) -> Any:
        """Compute the data that `scores` stand for.

        This undoes `whiten`, `standardize` and feature weights, but not the steps along time such as `normalize`.
        Applied to the result of `transform`, it denoises the data.

        Parameters
        ----------
        scores : array of shape (*sample_shape, k), or path
            As `transform` gives them.
        out, overwrite
            As in `transform`, but the array is called ``data``.

        Returns
        -------
        ndarray, or None if `out` is given
            With the axes of the model's input, in their order. NaN where masked.

        Examples
        --------
        >>> import streampca
        >>> streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).inverse_transform([[10.0]])
        array([[ 9., 12.]])
        """
        fitted = self.fitted_model
        with self.resources.engine() as engine:
            return inverse_transform(fitted, scores, engine, self._output(out, overwrite))

    def _output(self, out: AnyPath | None, overwrite: bool) -> Output | None:
        return None if out is None else Output(out, overwrite, self.stored_paths)

    def plan(self, data: Any) -> Plan:
        """Say what `fit` would do, from the headers alone.

        Parameters
        ----------
        data : path, array, list of either, or Source

        Returns
        -------
        Plan
            It prints as a table, and has `solver`, `passes`, `peak_memory`, `scratch_disk`, `scratch_folder` and
            `update_rereads`.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> streampca.PCA(5, memory="500MB").plan(np.zeros((300, 20_000), "f4")).solver
        'gram'
        """
        with self.resources.engine() as engine:
            return plan_fit(self._open(data, None), self.settings, engine)

    def save(self, path: AnyPath, overwrite: bool = False) -> None:
        """Write the model as a Zarr folder, which `streampca.load` and xarray open.

        After a kill or a full disk, `path` holds the old model or the new one, whole.

        Parameters
        ----------
        path : path
        overwrite : bool, default False
            Whether another model at `path` may be replaced. The model's own path needs no `overwrite`, unless
            someone has changed it since.

        Examples
        --------
        >>> import streampca
        >>> streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).save("pca.zarr")
        >>> streampca.load("pca.zarr").explained_variance_
        array([25.])
        """
        from streampca.core.storage import save_model

        fitted = self.fitted_model
        stored = save_model(fitted, path, overwrite=overwrite, replaces=self._tokens.get(str(resolve(path))))
        self._tokens[stored.place] = stored.token

    @classmethod
    def from_model(cls, model: FittedModel | StoredModel, **resources: Any) -> Self:
        """For streampca's own use: a `PCA` of a `fitted_model`, given `memory`, `threads`, `client` and `progress`."""
        fitted = model if isinstance(model, FittedModel) else model.fitted
        pca = cls(**vars(fitted.settings), **resources)._reset_to(fitted)
        if not isinstance(model, FittedModel):
            pca._tokens[model.place] = model.token
        return pca

    @property
    def fitted_model(self) -> FittedModel:
        """For streampca's own use: all that the model knows, solved. Its fields may change in any release."""
        fitted, settings = self._flushed_model(), self.settings
        if fitted.solution is None or settings != fitted.settings:
            with self.resources.local().engine() as engine:
                self._fitted = fitted = solved(fitted, settings, engine, reread=False)
        return fitted

    @property
    def settings(self) -> Settings:
        """The parameters that decide the results, and that are saved: `n_components` to `precision`."""
        check_solver(self.solver)
        return Settings(*_setting_values(self))

    @property
    def resources(self) -> Resources:
        """The parameters that say how a job runs, and that are not saved: `memory` to `progress`."""
        return Resources(self.memory, self.threads, self.client, self.progress)

    @property
    def stored_paths(self) -> tuple[str, ...]:
        """The folders that this model was loaded from or saved to, which no output may replace."""
        return tuple(self._tokens)

    def _clone(self, fitted: FittedModel | None) -> PCA:
        """Return a new `PCA` with the same parameters, and `fitted` as its model."""
        other = PCA(**vars(self.settings), **vars(self.resources))
        other._fitted = fitted
        return other

    def _flushed_model(self) -> FittedModel:
        """Return the model with the buffered rows added, without solving it."""
        self._flush()
        if self._fitted is None:
            raise NotFittedError("this PCA has seen no data yet: call fit or partial_fit first")
        return self._fitted

    def _with_moments(self) -> FittedModel:
        """Return the model with its moments. One that only holds batches must be solved to get them."""
        fitted = self._flushed_model()
        return self.fitted_model if fitted.state is None else fitted

    @property
    def components_(self) -> Floats:
        """The principal axes, (k, d). In each, the first entry within 0.1% of the largest in size is positive."""
        return self.fitted_model.results.components

    @property
    def shaped_components_(self) -> Floats:
        """The principal axes in the features' own shape, (k, *feature_shape), NaN where masked."""
        features, components = self.fitted_model.features, self.components_
        if features.mask is not None:
            size = 8 * len(components) * features.size
            Budget.of(self.memory).check("laying out the components with their mask", size, ", or use components_")
        return features.shaped(components)

    @property
    def explained_variance_(self) -> Floats:
        """The variance of the data along each component, (k,)."""
        return self.fitted_model.variances

    @property
    def explained_variance_ratio_(self) -> Floats:
        """Each component's share of the total variance, (k,)."""
        return self.fitted_model.ratios

    @property
    def explained_variance_error_(self) -> Floats:
        """How far each variance may be off, (k,): a true bound for "sketch", and otherwise a cautious estimate."""
        return self.fitted_model.variance_errors

    @property
    def singular_values_(self) -> Floats:
        """The singular values of the centred data, (k,)."""
        return np.sqrt(self.fitted_model.results.values)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were not kept."""
        fitted = self.fitted_model
        moments, values = fitted.moments, fitted.results.values
        left = max(0.0, fitted.total - float(values.sum())) / fitted.settings.divisor(moments.weight)
        return left / others if (others := most_components(moments) - len(values)) > 0 else 0.0

    @property
    def mean_(self) -> Floats:
        """Each feature's mean after the reading options, (d,)."""
        return self._with_moments().moments.mean

    @property
    def var_(self) -> Floats:
        """Each feature's variance after the reading options, with the divisor n, (d,)."""
        moments = self._with_moments().moments
        return moments.squares / moments.weight

    @property
    def scale_(self) -> Floats | None:
        """With `standardize`, each feature's deviation before any weights, or 1 if it is constant, (d,); else None."""
        return self._with_moments().deviations

    @property
    def n_components_(self) -> int:
        """The number of components that were kept, k."""
        return len(self.fitted_model.results.values)

    @property
    def n_samples_seen_(self) -> int | float:
        """The number of samples, n; with `sample_weight`, the sum of their weights."""
        return self._with_moments().sample_count

    @property
    def n_features_in_(self) -> int:
        """The number of features before masking."""
        return (self._fitted or self._flushed_model()).features.size

    @property
    def feature_mask_(self) -> NDArray[np.bool_]:
        """True where a feature is kept, in the features' own shape."""
        features = (self._fitted or self._flushed_model()).features
        return np.ones(features.shape, bool) if features.mask is None else features.mask.copy()

    @property
    def solver_(self) -> str:
        """The name of the solver that ran."""
        return self._with_moments().solver

    @property
    def passes_(self) -> int:
        """How many times the last fit or update read the data."""
        return self._with_moments().passes

    def get_covariance(self) -> Floats:
        """The covariance under probabilistic PCA: the kept components, and equal noise in every other direction.

        Returns
        -------
        ndarray of shape (d, d)

        Examples
        --------
        >>> import streampca
        >>> streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).get_covariance().round(6)
        array([[ 9., 12.],
               [12., 16.]])
        """
        components, noise = self.components_, self.noise_variance_
        Budget.of(self.memory).check("the covariance", 8 * components.shape[1] ** 2 + components.nbytes)
        covariance: Floats = (components.T * np.maximum(self.explained_variance_ - noise, 0)) @ components
        covariance.flat[:: len(covariance) + 1] += noise
        return covariance

    def _variance_table(self) -> list[tuple[str, ...]]:
        ratios, variances = self.explained_variance_ratio_, self.explained_variance_
        rows = [
            (str(n + 1), f"{variances[n]:.8g}", f"{ratios[n]:.2%}", f"{total:.2%}")
            for n, total in enumerate(ratios.cumsum())
        ]
        rows = rows if len(rows) <= _SUMMARY_ROWS + 2 else [*rows[:_SUMMARY_ROWS], ("…", "", "", ""), rows[-1]]
        return [("component", "variance", "share", "cumulative"), *rows]

    def _headline(self) -> str:
        fitted = self.fitted_model
        size = f"{counted(fitted.sample_count, 'sample')} × {counted(fitted.features.count, 'feature')}"
        is_exact = solvers.find(fitted.solver).is_exact
        bound = "" if is_exact else f"; each variance is at most {fitted.variance_errors.max():.3g} too low"
        return f"{counted(self.n_components_, 'component')} of {size}, by {fitted.solver}{bound}"

    def summary(self) -> str:
        """The table of variances, with notes on what is worth knowing about the data.

        Returns
        -------
        str

        Examples
        --------
        >>> import streampca
        >>> print(streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).summary())
        1 component of 3 samples × 2 features, by covariance
        component  variance    share  cumulative
                1        25  100.00%     100.00%
        """
        notes = [f"note: {note}" for note in self.fitted_model.notes]
        return "\n".join([self._headline(), text_table(self._variance_table(), right=True), *notes])

    def __repr__(self) -> str:
        changed = [
            f"{name}={value!r}" for name in _SETTINGS if (value := getattr(self, name)) != getattr(Settings, name)
        ]
        return f"PCA({', '.join(changed)})"

    def _repr_html_(self) -> str:
        if self._fitted is None:
            return html_table([(repr(self),), ("not fitted yet",)])
        notes = [(f"note: {note}",) for note in self.fitted_model.notes]
        return html_table([(repr(self),), (self._headline(),), *notes]) + html_table(self._variance_table())

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        fitted = self._fitted and self._fitted.without_borrowed()
        client = self.client if isinstance(self.client, str) else None
        return {**vars(self), "_fitted": fitted, "_buffer": None, "client": client, "_tokens": dict(self._tokens)}


def load(
    path: AnyPath,
    *,
    memory: int | str | Budget | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> PCA:
    """Open a stored model, with every byte checked.

    Parameters
    ----------
    path : path
        A folder that `PCA.save`, `streampca.fit` or the command line wrote, in this release or an earlier one.
    memory, threads, client, progress
        As in `PCA`. A model does not store these.

    Returns
    -------
    PCA

    Examples
    --------
    >>> import streampca
    >>> streampca.PCA(1).fit([[0, 0], [3, 4], [6, 8]]).save("pca.zarr")
    >>> streampca.load("pca.zarr", memory="1GB")
    PCA(n_components=1)
    """
    from streampca.core.storage import load_model

    return PCA.from_model(load_model(path, memory), memory=memory, threads=threads, client=client, progress=progress)
