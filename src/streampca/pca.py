"""The estimator."""

import contextlib
import dataclasses
import operator
import os
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streampca import budget
from streampca.budget import Budget, parse_threads
from streampca.core import intake, solving
from streampca.core import merge as merging
from streampca.core import transform as applying
from streampca.core.batches import Buffer
from streampca.core.pricing import overlay_bytes
from streampca.core.transform import Output
from streampca.errors import DataError, NotFittedError, UsageError
from streampca.execution.engine import Engine, running
from streampca.matrix.source import Source
from streampca.model import Count, FittedModel, Settings, check_choice, most_components
from streampca.numerics.workspace import Floats
from streampca.planning.planner import Plan
from streampca.store.disk import AnyPath, resolve
from streampca.text import counted, html_table, text_table

P = TypeVar("P", bound="PCA")
_SETTINGS = tuple(field.name for field in dataclasses.fields(Settings))
_parameters = operator.attrgetter(*_SETTINGS)
RUN = ("memory", "threads", "client", "progress")
"""The parameters that say how a job runs, and are not saved."""
_SHOWN = 20


class PCA:
    """Principal component analysis of data of any size, within a memory budget. See docs/reference.md.

    The parameters are plain attributes. `center`, `standardize` and `ddof` are fixed once the model has data.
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
        """For each path that this model was loaded from or saved to, what it held then."""
        settings_of(self)  # these refuse nonsense early
        Budget.of(memory)
        parse_threads(threads)
        if progress is not None:
            check_choice("progress", progress, (True, False))

    def fit(self, data: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Start afresh. Weights are frequencies: 2 means the row twice."""
        source = intake.source_for(data, None)
        if source.batches is None:
            with engine_of(self) as engine:
                return self._afresh(intake.fit(source, settings_of(self), sample_weight, engine))
        fresh = self._sibling(None).partial_fit(source, sample_weight=sample_weight)
        if fresh._fitted is None:
            raise DataError("the iterator gave no samples: it can be read only once, so make a new one")
        intake.check_fitted(fitted := fitted_of(fresh))
        return self._afresh(fitted)

    def _afresh(self, fitted: FittedModel) -> Self:
        self._tokens = {}  # this is no longer the model that those paths hold
        return adopt(self, fitted)

    def fit_transform(
        self,
        data: Any,
        y: object = None,
        sample_weight: ArrayLike | None = None,
        out: AnyPath | None = None,
        *,
        overwrite: bool = False,
    ) -> Any:
        source = intake.source_for(data, None)
        if source.batches is not None:
            raise UsageError(
                "an iterator can be read only once, and scores need the data twice: call fit, then transform"
            )
        if out is not None:
            applying.check_output(Output(out, overwrite), source)
        with engine_of(self) as engine:
            planned = applying.with_scores(engine, in_memory=out is None)
            fitted = fitted_of(self._afresh(intake.fit(source, settings_of(self), sample_weight, planned)))
            return applying.transform(fitted, source, engine, self._output(out, overwrite))

    def partial_fit(self, data: Any, y: object = None, sample_weight: ArrayLike | None = None) -> Self:
        """Add data, from one row up. Of files, only what the model lacks is added. A refused batch changes nothing."""
        if sample_weight is None and self._buffered(data):
            return self
        self._flush()
        if sample_weight is None and self._buffered(data):
            return self
        source = intake.source_for(data, self._fitted)
        if source.batches is not None:
            return self._add_batches(source, sample_weight)
        settings = settings_of(self)
        with engine_of(self) as engine:
            fitted = intake.extend(self._fitted, settings, source, sample_weight, engine)
            if fitted and source.patterns and fitted.solution:  # a larger k may need the files, which are at hand now
                fitted = solving.solved(fitted, settings, engine, reread=True)
            self._fitted, self._buffer = fitted, Buffer.after(data, fitted, engine.budget.room) if fitted else None
        return self

    def _buffered(self, data: object) -> bool:
        buffer = self._buffer
        return buffer is not None and buffer.parameters == _parameters(self) and buffer.take(data)

    def _add_batches(self, source: Source, sample_weight: ArrayLike | None) -> Self:
        if sample_weight is not None:
            raise UsageError("an iterator takes no sample_weight: give each batch and its weights to partial_fit")
        for batch in intake.batches_of(source):
            as_remembered = self._fitted is not None and self._fitted.reading is source.reading
            self.partial_fit(batch if as_remembered and not source.reading.per_run else source.of_batch(batch))
        return self

    def _flush(self) -> None:
        buffer = self._buffer
        if buffer and len(buffer.rows):
            with engine_of(self, here=True) as engine:
                source = intake.source_for(buffer.rows, self._fitted)
                self._fitted = intake.extend(self._fitted, buffer.settings, source, None, engine)
            buffer.clear()
            if self._fitted and self._fitted.held:  # there is less room for rows now
                self._buffer = None

    def merge(self, *others: "PCA") -> "PCA":
        """A new model, as if fitted on all their data, with this one's parameters."""
        if not all(isinstance(other, PCA) for other in others):
            raise UsageError("merge takes fitted PCA models: open stored ones with streampca.load")
        models = ((f"model {number}", pca._unsolved()) for number, pca in enumerate((self, *others), 1))
        with engine_of(self) as engine:
            return self._sibling(merging.merged(models, settings_of(self), engine))

    def transform(self, data: Any, out: AnyPath | None = None, *, overwrite: bool = False) -> Any:
        """The scores, (*sample_shape, k); or None, if they are streamed to `out` (.zarr, .h5 or .npy)."""
        fitted = fitted_of(self)
        with engine_of(self) as engine:
            return applying.transform(fitted, intake.source_for(data, fitted), engine, self._output(out, overwrite))

    def inverse_transform(self, scores: Any, out: AnyPath | None = None, *, overwrite: bool = False) -> Any:
        """The data that `scores` stand for, in the input's shape and NaN where masked; or None, given `out`."""
        fitted = fitted_of(self)
        with engine_of(self) as engine:
            return applying.inverse_transform(fitted, scores, engine, self._output(out, overwrite))

    def _output(self, out: AnyPath | None, overwrite: bool) -> Output | None:
        return None if out is None else Output(out, overwrite, tuple(self._tokens))

    def plan(self, data: Any) -> Plan:
        """What `fit` would do. Reads only headers."""
        with engine_of(self) as engine:
            return intake.plan(intake.source_for(data, None), settings_of(self), engine)

    def save(self, path: AnyPath, overwrite: bool = False) -> None:
        """Write the model as Zarr. Its own path needs no `overwrite`, unless someone has changed it since."""
        from streampca.store.commit import commit
        from streampca.store.schema import to_bundle

        fitted, place = fitted_of(self), str(resolve(path))
        token = commit(
            path, to_bundle(fitted), overwrite=overwrite, replaces=self._tokens.get(place), inputs=fitted.files
        )
        self._tokens[place] = token

    def _sibling(self, fitted: FittedModel | None) -> "PCA":
        other = PCA(**{name: getattr(self, name) for name in (*_SETTINGS, *RUN)})
        other._fitted = fitted
        return other

    def _unsolved(self) -> FittedModel:
        self._flush()
        if self._fitted is None:
            raise NotFittedError("this PCA has seen no data yet: call fit or partial_fit first")
        return self._fitted

    def _summed(self) -> FittedModel:
        """With moments, and solved only if those need it."""
        fitted = self._unsolved()
        return fitted_of(self) if fitted.state is None else fitted

    @property
    def components_(self) -> Floats:
        """(k, kept features)"""
        return fitted_of(self).results.components

    @property
    def shaped_components_(self) -> Floats:
        """(k, *feature_shape), NaN where masked."""
        features, components = fitted_of(self).features, self.components_
        if features.mask is not None:
            size = 8 * len(components) * features.size
            Budget.of(self.memory).check("laying out the components with their mask", size, ", or use components_")
        return features.shaped(components)

    @property
    def explained_variance_(self) -> Floats:
        return fitted_of(self).variances

    @property
    def explained_variance_ratio_(self) -> Floats:
        return fitted_of(self).ratios

    @property
    def explained_variance_error_(self) -> Floats:
        """How far each variance may be off."""
        return fitted_of(self).variance_errors

    @property
    def singular_values_(self) -> Floats:
        return np.sqrt(fitted_of(self).results.values)

    @property
    def noise_variance_(self) -> float:
        """The mean variance of the components that were not kept."""
        fitted = fitted_of(self)
        moments, values = fitted.moments, fitted.results.values
        left = max(0.0, fitted.total - float(values.sum())) / fitted.settings.divisor(moments.weight)
        return left / others if (others := most_components(moments) - len(values)) > 0 else 0.0

    @property
    def mean_(self) -> Floats:
        return self._summed().moments.mean

    @property
    def var_(self) -> Floats:
        """With the divisor n."""
        moments = self._summed().moments
        return moments.squares / moments.weight

    @property
    def scale_(self) -> Floats | None:
        """With `standardize`, what each feature is divided by."""
        return self._summed().deviations

    @property
    def n_components_(self) -> int:
        return len(fitted_of(self).results.values)

    @property
    def n_samples_seen_(self) -> int | float:
        return self._summed().sample_count

    @property
    def n_features_in_(self) -> int:
        """Before masking."""
        return (self._fitted or self._unsolved()).features.size

    @property
    def feature_mask_(self) -> NDArray[np.bool_]:
        """In the features' shape; true where kept."""
        features = (self._fitted or self._unsolved()).features
        return np.ones(features.shape, bool) if features.mask is None else features.mask.copy()

    @property
    def solver_(self) -> str:
        return self._summed().solver

    @property
    def passes_(self) -> int:
        """Over the data, in the last fit or update."""
        return self._summed().passes

    def get_covariance(self) -> Floats:
        """Under probabilistic PCA: the kept components, and equal noise in every other direction."""
        components, noise = self.components_, self.noise_variance_
        Budget.of(self.memory).check("the covariance", 8 * components.shape[1] ** 2 + components.nbytes)
        covariance: Floats = (components.T * np.maximum(self.explained_variance_ - noise, 0)) @ components
        covariance.flat[:: len(covariance) + 1] += noise
        return covariance

    def _table(self) -> list[tuple[str, ...]]:
        ratios, variances = self.explained_variance_ratio_, self.explained_variance_
        rows = [
            (str(n + 1), f"{variances[n]:.8g}", f"{ratios[n]:.2%}", f"{total:.2%}")
            for n, total in enumerate(ratios.cumsum())
        ]
        rows = rows if len(rows) <= _SHOWN + 2 else [*rows[:_SHOWN], ("…", "", "", ""), rows[-1]]
        return [("component", "variance", "share", "cumulative"), *rows]

    def _headline(self) -> str:
        fitted = fitted_of(self)
        size = f"{counted(fitted.sample_count, 'sample')} × {counted(fitted.features.count, 'feature')}"
        bound = f"; each variance is at most {fitted.variance_errors.max():.3g} too low" * (fitted.solver == "sketch")
        return f"{counted(self.n_components_, 'component')} of {size}, by {fitted.solver}{bound}"

    def summary(self) -> str:
        """The variances, and what is worth knowing about the data."""
        notes = [f"note: {note}" for note in fitted_of(self).notes]
        return "\n".join([self._headline(), text_table(self._table(), right=True), *notes])

    def __repr__(self) -> str:
        changed = [
            f"{name}={value!r}" for name in _SETTINGS if (value := getattr(self, name)) != getattr(Settings, name)
        ]
        return f"PCA({', '.join(changed)})"

    def _repr_html_(self) -> str:
        if self._fitted is None:
            return html_table([(repr(self),), ("not fitted yet",)])
        notes = [(f"note: {note}",) for note in fitted_of(self).notes]
        return html_table([(repr(self),), (self._headline(),), *notes]) + html_table(self._table())

    def __getstate__(self) -> dict[str, Any]:
        self._flush()
        fitted = self._fitted and self._fitted.without_borrowed()
        client = self.client if isinstance(self.client, str) else None
        return {**vars(self), "_fitted": fitted, "_buffer": None, "client": client, "_tokens": dict(self._tokens)}


def settings_of(pca: PCA) -> Settings:
    return Settings(*_parameters(pca))


def engine_of(pca: PCA, *, here: bool = False) -> contextlib.AbstractContextManager[Engine]:
    """With `here`, for work that is too small to send anywhere or to show."""
    return running(pca.memory, pca.threads, None if here else pca.client, False if here else pca.progress)


def fitted_of(pca: PCA) -> FittedModel:
    """All that the model knows, solved. Reads no input."""
    fitted, settings = pca._unsolved(), settings_of(pca)
    if fitted.solution is None or settings != fitted.settings:
        with engine_of(pca, here=True) as engine:
            pca._fitted = fitted = solving.solved(fitted, settings, engine, reread=False)
    return fitted


def adopt(pca: P, fitted: FittedModel) -> P:
    pca._fitted, pca._buffer = fitted, None
    return pca


def load(
    path: AnyPath,
    *,
    memory: int | str | Budget | None = None,
    threads: int | None = None,
    client: Any = None,
    progress: bool | None = None,
) -> PCA:
    """Open a stored model, with every byte checked."""
    from streampca.store.commit import read
    from streampca.store.footprint import Footprint
    from streampca.store.schema import from_bundle

    size = Footprint.of(path).loading_bytes
    budget.check_loading(Budget.of(memory), f"opening {os.fspath(path)}", size)
    bundle, token = read(path)
    fitted = from_bundle(bundle)
    budget.spend(fitted.nbytes + overlay_bytes(fitted))
    pca = PCA(**dataclasses.asdict(fitted.settings), memory=memory, threads=threads, client=client, progress=progress)
    pca._tokens[str(resolve(path))] = token
    return adopt(pca, fitted)
