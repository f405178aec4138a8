"""Adding what is new to a stored model, once or for as long as data arrives."""

import itertools
import math
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from streampca import formats
from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.fitting import growth, intake
from streampca.fitting.readiness import Watch
from streampca.fitting.record import RecordError
from streampca.formats import Array
from streampca.jobs.stored import retune
from streampca.model import Fitted, Reading
from streampca.pca import PCA, AnyPath, adopt, engine_of, fitted_of, load, settings_of
from streampca.source.inputs import Source, absolute, open_paths
from streampca.source.matrix import MismatchError
from streampca.source.options import with_options
from streampca.store.lock import locked
from streampca.store.schema import loading_bytes
from streampca.text import counted

_RUN = ("memory", "threads", "client", "progress")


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
    if not (isinstance(every, int | float) and 0 < every < math.inf):
        raise UsageError(f"the time between updates must be a positive number of seconds, not {every!r}")
    memory = Watch()
    for look in itertools.count():
        time.sleep(every * bool(look))
        yield _update(model, inputs, n_components, solver, keywords, memory)


def _update(
    model: AnyPath, inputs: Any, n_components: Any, solver: str | None, keywords: Mapping[str, Any], watch: Watch | None
) -> Update:
    options = {name: value for name, value in keywords.items() if name not in _RUN}
    loading_bytes(model)  # a missing model is not a lock that cannot be taken
    with locked(model):
        pca = load(model, **{name: keywords.get(name) for name in _RUN})
        before = fitted = fitted_of(pca)
        settings = settings_of(retune(pca, n_components, solver))
        with engine_of(pca) as engine:
            for source in _sources(before, model, inputs, options, watch):
                try:
                    fitted = intake.extend(fitted, settings, source, None, engine, watch) or fitted
                except DataError as error:
                    if not watch or isinstance(error, RecordError | MismatchError):
                        raise
                    watch.wait(str(error))
            if fitted is not before or settings != before.settings:
                fitted = growth.solved(fitted, settings, engine, reread=True)
                adopt(pca, fitted).save(model)
    added = tuple(dict.fromkeys(segment.name for segment in fitted.inputs[len(before.inputs) :]))
    new_samples = fitted.moments.weight - before.moments.weight
    added = added or ("the arrays given",) * bool(new_samples)
    return Update(pca, added, new_samples, fitted.solution is not before.solution)


def _sources(
    fitted: Fitted, model: AnyPath, inputs: Any, options: Mapping[str, Any], watch: Watch | None
) -> Iterator[Source]:
    listed = inputs if isinstance(inputs, list | tuple) else () if inputs is None else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        source = intake.source_for(inputs, fitted, options)
        yield from [source] if source.batches is None else map(source.of_batch, source.batches)
        return
    groups = [(tuple(map(os.fspath, listed)), fitted.reading)] if listed else fitted.patterns
    for patterns, remembered in groups:
        reading = with_options(remembered, options)
        paths = [path for path in _expand(patterns, lenient=not listed or bool(watch)) if not _is_same(path, model)]
        if arrays := _open(paths, reading, watch):
            source = Source(reading, arrays, tuple(map(absolute, patterns)), model=fitted.features)
            intake.check_confounds(source, fitted)
            yield source


def _expand(patterns: Sequence[str], *, lenient: bool) -> list[str]:
    """When `lenient`, files may have been cleared away, or be yet to come."""

    def exists(pattern: str) -> bool:
        try:
            return bool(formats.expand([pattern]))
        except InputNotFoundError:
            return False

    return formats.expand(list(filter(exists, patterns)) if lenient else patterns)


def _is_same(path: str, model: AnyPath) -> bool:
    return os.path.realpath(path) == os.path.realpath(model)


def _open(paths: Sequence[str], reading: Reading, watch: Watch | None) -> tuple[Array, ...]:
    arrays: list[Array] = []
    for path in paths:
        try:
            arrays += open_paths([path], reading)
        except DataError as error:
            if not watch:
                raise
            watch.wait(str(error))
            if reading.stack and reading.per_run:
                return ()
    return tuple(arrays)
