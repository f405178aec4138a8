"""Adding what is new to a stored model, once or for as long as data arrives."""

import glob
import logging
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from streampca import formats
from streampca.core import intake, solving
from streampca.core.pricing import overlay_bytes, refusing_whole_job
from streampca.errors import InputNotFoundError, UsageError
from streampca.execution.engine import Engine
from streampca.formats import Array
from streampca.history.watch import Watch, waiting
from streampca.jobs.growing import check_growth
from streampca.jobs.stored import retune, split_keywords
from streampca.matrix.options import with_options
from streampca.matrix.source import Source, absolute, open_paths
from streampca.model import FittedModel, ReadOptions
from streampca.pca import PCA, adopt, engine_of, fitted_of, load, settings_of
from streampca.store.disk import AnyPath, resolve
from streampca.store.footprint import Footprint
from streampca.store.lock import LockedError, locked
from streampca.store.swap import tidy
from streampca.text import counted

_LONGEST_WAIT = 1e9  # seconds; `sleep` overflows not far beyond


@dataclass(frozen=True)
class Update:
    pca: PCA
    added: tuple[str, ...]
    """The inputs that had something new."""
    new_samples: float
    changed: bool
    """Whether the results have."""

    def __str__(self) -> str:
        if not self.added:
            return "nothing new" + f"; the model has {counted(self.pca.n_components_, 'component')} now" * self.changed
        names = ", ".join(self.added[:3]) + f" and {len(self.added) - 3:,} more" * (len(self.added) > 3)
        return f"added {counted(self.new_samples, 'sample')} from {names}"


def update(
    model: AnyPath, inputs: Any = None, *, n_components: Any = ..., solver: str | None = None, **keywords: Any
) -> Update:
    """Add the files that the model has not seen, and the time points appended to those that it has.

    Without `inputs`, the recorded paths and globs are looked at again. `keywords` are `memory`, `threads`, `client`,
    `progress` and the reading options.
    """
    return _update(model, inputs, n_components, solver, keywords, None)


def watch(
    model: AnyPath,
    inputs: Any = None,
    *,
    every: float,
    n_components: Any = ...,
    solver: str | None = None,
    **keywords: Any,
) -> Iterator[Update]:
    """`update` every so many seconds, without end, waiting on whatever is still being written."""
    if not (isinstance(every, int | float) and 0 < every < _LONGEST_WAIT):
        raise UsageError(f"the time between updates must be a positive number of seconds, below 10⁹, not {every!r}")
    state = Watch()
    while True:
        try:
            yield _update(model, inputs, n_components, solver, keywords, state)
        except LockedError as error:
            state.tell(f"waiting: {error}")
        time.sleep(every)
        state.look_again()


def _update(
    model: AnyPath, inputs: Any, n_components: Any, solver: str | None, keywords: Mapping[str, Any], watch: Watch | None
) -> Update:
    run, options = split_keywords(keywords)
    stored = Footprint.of(model)  # a missing model is not a lock that cannot be taken

    def check_unloaded() -> None:
        new = (
            [(inputs, stored.reading)] if inputs is not None else [(list(paths), own) for paths, own in stored.patterns]
        )
        check_growth([stored], new, options, n_components, solver, run)

    with locked(model), refusing_whole_job(run.get("memory"), check_unloaded):
        pca = load(model, **run)
        with suppress(OSError):  # what a killed update left, even if there is nothing to save this time
            tidy(resolve(model))
        before = fitted = fitted_of(pca)
        settings = settings_of(retune(pca, n_components, solver))
        with engine_of(pca) as engine:
            for source in _sources(before, model, inputs, options, watch):
                own = _less_other_overlays(engine, fitted, source.reading)
                with waiting(watch):
                    fitted = intake.extend(fitted, settings, source, None, own, watch) or fitted
            if fitted is not before or settings != before.settings:
                fitted = solving.solved(
                    fitted, settings, _less_other_overlays(engine, fitted, fitted.reading), reread=True
                )
                if n_components is not ... and not watch:
                    intake.check_fitted(fitted)
                adopt(pca, fitted).save(model)
    added = tuple(dict.fromkeys(segment.name for segment in fitted.inputs[len(before.inputs) :]))
    new_samples = fitted.moments.weight - before.moments.weight
    added = added or ("the arrays given",) * bool(new_samples)
    return Update(pca, added, new_samples, fitted.solution is not before.solution)


def _less_other_overlays(engine: Engine, fitted: FittedModel, reading: ReadOptions) -> Engine:
    """A plan counts the overlays of the inputs that it reads, and the model may hold those of others."""
    return engine.less(overlay_bytes(fitted, besides=[*fitted.features.overlays, *reading.overlays]))


def _sources(
    fitted: FittedModel, model: AnyPath, inputs: Any, options: Mapping[str, Any], watch: Watch | None
) -> Iterator[Source]:
    listed = inputs if isinstance(inputs, list | tuple) else () if inputs is None else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        source = intake.source_for(inputs, fitted, options)
        yield from [source] if source.batches is None else map(source.of_batch, intake.batches_of(source))
        return
    groups = [(tuple(map(os.fspath, listed)), fitted.reading)] if listed else fitted.patterns
    found = False
    for patterns, remembered in groups:
        reading, paths = with_options(remembered, options), []
        with waiting(watch):
            # Files that were recorded may have been cleared away, and those that are watched for may be yet to come.
            paths = formats.expand(patterns if listed and not watch else list(filter(_matches, patterns)))
        paths = [path for path in paths if os.path.realpath(path) != str(resolve(model))]
        found |= bool(paths)
        if arrays := _open(paths, reading, watch):
            source = Source(reading, arrays, tuple(map(absolute, patterns)), model=fitted.features)
            intake.check_replay(source, fitted)
            yield source
    if groups and not found:  # a disk that is not mounted must not pass for a quiet day
        tell = watch.tell if watch else logging.getLogger("streampca").warning
        tell(f"no input was found: nothing matches {groups[-1][0][-1]}")


def _matches(pattern: str) -> bool:
    try:
        return bool(formats.expand([pattern]))
    except InputNotFoundError:  # a broken link among the matches must not hide the others
        return glob.has_magic(pattern) and bool(glob.glob(os.path.expanduser(pattern), recursive=True))


def _open(paths: Sequence[str], reading: ReadOptions, watch: Watch | None) -> tuple[Array, ...]:
    arrays = open_paths(paths, reading, lambda: waiting(watch))
    opened = {file for array in arrays for file in (array.header.location, *array.header.members)}
    is_one_run = reading.per_run and (reading.stack or any(map(formats.is_acquisition, arrays)))
    return () if watch and is_one_run and not opened.issuperset(map(absolute, paths)) else arrays
