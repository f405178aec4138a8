"""From what a user gives to a model: `fit` starts afresh, and `extend` adds only what is new."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from streampca.core import growth, solving
from streampca.core.summary import NothingLeftError, check_size, without_unwritten_ends
from streampca.errors import DataError, UsageError
from streampca.execution.engine import Engine
from streampca.history import new_data, new_frames, record
from streampca.history.ledger import Ledger
from streampca.history.watch import Watch
from streampca.matrix.options import PLAIN, with_options
from streampca.matrix.source import Source, locations, resolve
from streampca.matrix.steps import differing_step
from streampca.model import FittedModel, Overlay, Settings
from streampca.planning import planner
from streampca.planning.planner import Plan
from streampca.solvers.base import Problem


def source_for(data: Any, fitted: FittedModel | None, options: Mapping[str, Any] | None = None) -> Source:
    """`data`, read as the model's first input was, but for the options given."""
    if isinstance(data, Source):
        return data.with_options(options) if options else data
    if fitted is None:
        return resolve(data, with_options(PLAIN, options or {}))
    source = resolve(data, with_options(fitted.reading, options or {}), fitted.features)
    check_replay(source, fitted)
    return source


def batches_of(source: Source) -> Iterator[Any]:
    """Less the empty ones, which a filter may well yield."""
    return (batch for batch in source.batches or () if not _has_no_rows(batch))


def _has_no_rows(batch: object) -> bool:
    shape = getattr(batch, "shape", None)
    return isinstance(shape, tuple) and any(isinstance(size, int) and not size for size in shape[:1])  # Dask's is lazy


def check_replay(source: Source, fitted: FittedModel) -> None:
    """Refuse options that cannot mean for this source what they meant for the model."""
    for name in ("select", "mask", "feature_weights"):
        given = getattr(source.reading, name)
        if given not in (None, getattr(fitted.reading, name)) and source.batches is None and source.are_flat():
            raise UsageError(f"a flat table is read as the model's rows, so {name} does not apply: leave it out")
    if isinstance(source.reading.confounds, Overlay) and source.reading.confounds is fitted.reading.confounds:
        own = fitted.inputs[0] if fitted.inputs else None
        if not own or not own.location or locations(source.arrays) != own.files:
            raise UsageError(
                "the model's confounds belong to the one input that it was fitted on: give this input's own with "
                "--confounds (in Python, streampca.open(data, confounds=...))"
            )


def _problem(source: Source, settings: Settings, weights: ArrayLike | None, *, strict: bool) -> Problem:
    matrix = without_unwritten_ends(source.matrix().with_weights(weights))
    if matrix.rows:
        check_size(settings, matrix.rows, matrix.weight, matrix.columns, strict=strict)
    return Problem(matrix, settings)


def plan(source: Source, settings: Settings, engine: Engine, *, strict: bool = True) -> Plan:
    if source.batches is not None:
        raise UsageError("an iterator has no plan, since its size is unknown until it has been read")
    return planner.plan(_problem(source, settings, None, strict=strict), engine)


def fit(
    source: Source, settings: Settings, weights: ArrayLike | None, engine: Engine, *, strict: bool = True
) -> FittedModel:
    """Without `strict`, a count of components is a limit."""
    fitted = _remembering(solving.fit_problem(_problem(source, settings, weights, strict=strict), engine), source)
    check_fitted(fitted, strict=strict)
    return fitted


def check_fitted(fitted: FittedModel, *, strict: bool = True) -> None:
    check_size(fitted.settings, fitted.moments.rows, fitted.moments.weight, fitted.features.count, strict=strict)


def _remembering(fitted: FittedModel, source: Source) -> FittedModel:
    """With the paths and globs that it has not been given before, for the same part of the same array."""
    part = (source.reading.dataset, source.reading.select)
    known = {pattern for group, old in fitted.patterns if (old.dataset, old.select) == part for pattern in group}
    new = tuple(pattern for pattern in source.patterns if pattern not in known)
    if not new or differing_step(source.reading, fitted.reading):
        return fitted
    return fitted.having(patterns=(*fitted.patterns, (new, replace(source.reading, stack=source.stacked))))


def extend(
    fitted: FittedModel | None,
    settings: Settings,
    source: Source,
    weights: ArrayLike | None,
    engine: Engine,
    watch: Watch | None = None,
) -> FittedModel | None:
    """The model with what is new in `source`. The same object if there is nothing to add or to note."""
    features = fitted.features if fitted else None
    if not locations(source.arrays):
        matrix = source.matrix(features).with_weights(weights)
        with suppress(NothingLeftError):
            return growth.with_batch(fitted, settings, matrix, engine) if matrix.rows else fitted
        return fitted

    if features and source.are_flat():
        source = source.as_flat()
    ledger = Ledger(fitted, engine, watch)
    runs = (new_frames if source.stacked else new_data).new_runs(source, ledger)
    fitted = fitted and ledger.noted_in(fitted)
    if fitted and (runs or settings != fitted.settings):
        fitted = record.with_urls(fitted, source.arrays)
    if runs:
        if weights is not None and [run.shape for run in runs] != [run.shape for run in source.runs]:
            raise DataError("the model has a part of these inputs already, so sample_weight does not fit what is new")
        source.check_confounds()
        try:
            fitted = growth.with_files(fitted, settings, source.matrix_of(runs, features).with_weights(weights), engine)
        except NothingLeftError as error:
            ledger.tell(str(error))
    return fitted and _remembering(fitted, source)
