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
from streampca.core import update as core
from streampca.core.fit import check_fitted
from streampca.core.inputs import batches_of, check_options_carry_over, source_for
from streampca.core.refusals import check_update_budget, refusing_whole_job
from streampca.core.solve import solved, with_k_and_solver
from streampca.core.storage import load_model, save_model
from streampca.errors import InputNotFoundError, UsageError
from streampca.execution.engine import Engine, Resources
from streampca.formats import Array
from streampca.formats.read_ahead import opening_on
from streampca.history.watch import Watch, waiting
from streampca.matrix.options import with_options
from streampca.matrix.source import Source, absolute, open_paths
from streampca.model import FittedModel, ReadOptions
from streampca.pca import PCA
from streampca.store.atomic import LockedError, clean_up_leftovers, locked
from streampca.store.disk import AnyPath, resolve
from streampca.store.footprint import Footprint
from streampca.text import counted

_LONGEST_WAIT = 1e9  # seconds; `sleep` overflows not far beyond


@dataclass(frozen=True)
class Update:
    """What `update` or one round of `watch` did. It prints as one line.

    Attributes
    ----------
    pca : PCA
        The model as it is stored now.
    added : tuple of str
        The inputs that had something new.
    new_samples : float
        How many samples were added.
    changed : bool
        Whether the results have changed.
    """

    pca: PCA
    added: tuple[str, ...]
    new_samples: float
    changed: bool

    def __str__(self) -> str:
        if not self.added:
            return "nothing new" + f"; the model has {counted(self.pca.n_components_, 'component')} now" * self.changed
        names = ", ".join(self.added[:3]) + f" and {len(self.added) - 3:,} more" * (len(self.added) > 3)
        return f"added {counted(self.new_samples, 'sample')} from {names}"


def update(
    model: AnyPath, inputs: Any = None, *, n_components: Any = ..., solver: str | None = None, **keywords: Any
) -> Update:
    """Add to a stored model the files that it has not seen, and the time points appended to those that it has.

    Data is known by its values, so a file that was copied, renamed or given twice counts once. After a kill or an
    error, the folder holds the old model or the new one, whole.

    Parameters
    ----------
    model : path
    inputs : path, array, list of either, iterator of batches, or Source, optional
        By default, the model's recorded paths and globs are looked at again.
    n_components : int, float, str or None, optional
        Another k, as in `PCA`. By default it stays.
    solver : str, optional
        Another solver, as in `PCA`. "sketch" lets a wide model go on without its old data.
    **keywords
        `memory`, `threads`, `client` and `progress` as in `PCA`, and reading options that override the model's.

    Returns
    -------
    Update
        With the attributes `pca`, `added`, `new_samples` and `changed`.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> days = np.random.default_rng(0).normal(size=(2, 100, 5))
    >>> np.save("day1.npy", days[0])
    >>> pca = streampca.fit("day*.npy", "pca.zarr", n_components=2)
    >>> np.save("day2.npy", days[1])
    >>> streampca.update("pca.zarr").pca.n_samples_seen_
    200
    >>> print(streampca.update("pca.zarr"))
    nothing new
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
    """Update a stored model again and again, without end, waiting on whatever is still being written.

    Parameters
    ----------
    model, inputs, n_components, solver, **keywords
        As in `update`.
    every : float
        Seconds between updates.

    Yields
    ------
    Update
        One for each round, whether or not it found anything.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("day1.npy", np.random.default_rng(0).normal(size=(100, 5)))
    >>> pca = streampca.fit("day*.npy", "pca.zarr", n_components=2)
    >>> for update in streampca.watch("pca.zarr", every=60):
    ...     print(update)
    ...     break
    nothing new
    """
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
    """Under the model's lock, load it, add what is new, and solve and save it if anything has changed."""
    resources, options = Resources().take_from(keywords)
    footprint = Footprint.of(model)  # before the lock, so that a missing model is reported as missing

    def check_budget() -> None:
        if inputs is None:
            new = [(list(paths), reading) for paths, reading in footprint.patterns]
        else:
            new = [(inputs, footprint.reading)]
        check_update_budget([footprint], new, options, n_components, solver, resources)

    with locked(model), opening_on(resources.threads), refusing_whole_job(resources.memory, check_budget):
        stored = load_model(model, resources.memory)
        with suppress(OSError):  # what a killed update left, even if there is nothing to save this time
            clean_up_leftovers(resolve(model))
        before = fitted = stored.fitted
        settings = with_k_and_solver(before.settings, n_components, solver)
        with resources.engine() as engine:
            for source in _sources(before, model, inputs, options, watch):
                source_engine = _less_other_overlays(engine, fitted, source.reading)
                with waiting(watch):
                    fitted = core.update(fitted, settings, source, None, source_engine, watch) or fitted
            if fitted is not before or settings != before.settings:
                fitted = solved(fitted, settings, _less_other_overlays(engine, fitted, fitted.reading), reread=True)
                if n_components is not ... and not watch:
                    check_fitted(fitted)
                stored = save_model(fitted, model, replaces=stored.token)
    return _describe_change(before, fitted, PCA.from_model(stored, **vars(resources)))


def _describe_change(before: FittedModel, after: FittedModel, pca: PCA) -> Update:
    added = tuple(dict.fromkeys(entry.name for entry in after.inputs[len(before.inputs) :]))
    new_samples = after.moments.weight - before.moments.weight
    added = added or ("the arrays given",) * bool(new_samples)
    return Update(pca, added, new_samples, after.solution is not before.solution)


def _less_other_overlays(engine: Engine, fitted: FittedModel, reading: ReadOptions) -> Engine:
    """Take from the budget the model's overlays that `reading` does not use. A plan counts only those it does."""
    return engine.less(fitted.overlay_bytes(besides=[*fitted.features.overlays, *reading.overlays]))


def _sources(
    fitted: FittedModel, model: AnyPath, inputs: Any, options: Mapping[str, Any], watch: Watch | None
) -> Iterator[Source]:
    """Open `inputs`; or without any, yield a source for each group of paths that the model has recorded."""
    listed = inputs if isinstance(inputs, list | tuple) else () if inputs is None else [inputs]
    if not all(isinstance(item, str | os.PathLike) for item in listed):
        source = source_for(inputs, fitted, options)
        yield from [source] if source.batches is None else map(source.of_batch, batches_of(source))
        return
    groups = [(tuple(map(os.fspath, listed)), fitted.reading)] if listed else fitted.patterns
    found = False
    for patterns, remembered in groups:
        reading, paths = with_options(remembered, options), []
        with waiting(watch):
            # Files that were recorded may have been cleared away, and those that are watched for may be yet to come.
            paths = formats.expand(patterns if listed and not watch else list(filter(_has_matches, patterns)))
        paths = [path for path in paths if os.path.realpath(path) != str(resolve(model))]
        found |= bool(paths)
        if arrays := _open_ready(paths, reading, watch):
            source = Source(reading, arrays, tuple(map(absolute, patterns)), model=fitted.features)
            check_options_carry_over(source, fitted)
            yield source
    if groups and not found:  # a disk that is not mounted must not pass for a quiet day
        tell = watch.tell if watch else logging.getLogger("streampca").warning
        tell(f"no input was found: nothing matches {groups[-1][0][-1]}")


def _has_matches(pattern: str) -> bool:
    try:
        return bool(formats.expand([pattern]))
    except InputNotFoundError:  # a broken link among the matches must not hide the others
        return glob.has_magic(pattern) and bool(glob.glob(os.path.expanduser(pattern), recursive=True))


def _open_ready(paths: Sequence[str], reading: ReadOptions, watch: Watch | None) -> tuple[Array, ...]:
    """Open the files. In a watch, return none if they make one run that cannot grow, and some do not open yet."""
    arrays = open_paths(paths, reading, lambda: waiting(watch))
    opened = {file for array in arrays for file in (array.header.location, *array.header.members)}
    is_one_run = reading.per_run and (reading.stack or any(map(formats.is_acquisition, arrays)))
    return () if watch and is_one_run and not opened.issuperset(map(absolute, paths)) else arrays
