"""A fit from files to a stored model, which resumes after it has been killed."""

import dataclasses
import hashlib
import json
import logging
import math
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from streampca.core import fit as core
from streampca.core import transform
from streampca.core.inputs import source_for
from streampca.core.refusals import check_fit_budget, refusing_whole_job
from streampca.core.storage import StoredModel, load_model, save_model
from streampca.errors import InputNotFoundError, StoreError, UsageError
from streampca.execution.engine import Engine
from streampca.execution.passes import Journal
from streampca.formats.read_ahead import opening_on
from streampca.matrix.source import Source, absolute
from streampca.model import ReadOptions, Settings
from streampca.model.sharing import parts
from streampca.pca import PCA
from streampca.planning.planner import Plan
from streampca.store.atomic import locked
from streampca.store.checkpoint import Checkpoints
from streampca.store.commit import read_attrs
from streampca.store.disk import AnyPath, resolve
from streampca.store.guard import check_output
from streampca.store.schema import model_digest
from streampca.store.schema_inputs import encode_reading

_log = logging.getLogger("streampca")
_DEFAULT_COMPONENTS = 10


def fit(
    data: Any,
    out: AnyPath | None,
    *,
    scores: AnyPath | None = None,
    overwrite: bool = False,
    checkpoint_every: float = 60.0,
    dry_run: bool = False,
    on_plan: Callable[[Plan], None] | None = None,
    **parameters: Any,
) -> PCA:
    """Fit a model and save it, as ``streampca fit`` does. If the call is killed, the same call resumes.

    Parameters
    ----------
    data : path, array, list of either, or Source
        As in `PCA.fit`, but not an iterator.
    out : path
        The model's folder. Checkpoints go to ``OUT.partial``. It may be None for a `dry_run`.
    scores : path, optional
        A ``.zarr``, ``.h5`` or ``.npy`` path for the scores, (*sample_shape, k).
    overwrite : bool, default False
        Whether to replace existing outputs, and to start afresh instead of resuming.
    checkpoint_every : float, default 60
        Seconds between checkpoints.
    dry_run : bool, default False
        Whether to stop once the plan is made.
    on_plan : callable, optional
        Is given the plan before any data is read, such as `print`.
    **parameters
        Those of `PCA`, and the reading options of `streampca.open`. Without `n_components`, k is 10, or fewer if the
        data is smaller.

    Returns
    -------
    PCA
        The saved model; after a `dry_run`, one that is not fitted.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("movie.npy", np.random.default_rng(0).poisson(50, (200, 16, 24)))
    >>> pca = streampca.fit("movie.npy", "pca.zarr", scores="scores.zarr", n_components=3, time=0, normalize="dff")
    >>> pca.shaped_components_.shape
    (3, 16, 24)
    """
    if not (isinstance(checkpoint_every, int | float) and 0 <= checkpoint_every <= math.inf):
        raise UsageError(f"checkpoint_every must be a number of seconds, not {checkpoint_every!r}")
    options = {
        each.name: parameters.pop(each.name) for each in dataclasses.fields(ReadOptions) if each.name in parameters
    }
    pca = PCA(**{"n_components": _DEFAULT_COMPONENTS, **parameters})
    strict = "n_components" in parameters  # only a k that the user chose is refused for being too large
    settings, resources = pca.settings, pca.resources
    # The check runs only if the masks, weights or confounds are too large to load, to name a budget that would do.
    with refusing_whole_job(
        pca.memory, lambda: check_fit_budget(data, options, settings, resources, scores=bool(scores))
    ):
        with opening_on(pca.threads):
            source = source_for(data, None, options)
        if source.batches is not None:
            raise UsageError("an iterator cannot be planned or resumed: use PCA.fit, then save")
        source.matrix()  # loads each input's own overlays
    job = None if dry_run else _ResumableFit(source, settings, out, scores, overwrite)
    with resources.engine() as engine:
        plan = core.plan_fit(source, settings, engine, scores=None if scores is None else "file", strict=strict)
        if on_plan:
            on_plan(plan)
        if job is None:
            return pca
        return PCA.from_model(job.run(plan, engine, checkpoint_every, strict), **vars(resources))


class _ResumableFit:
    """A fit's outputs and checkpoints. Making one refuses outputs that may not be written."""

    def __init__(
        self, source: Source, settings: Settings, out: AnyPath | None, scores: AnyPath | None, overwrite: bool
    ) -> None:
        if out is None:
            raise UsageError("give the model's path with -o")
        resolve(out)  # refuses what is no local path
        self.source, self.out, self.scores, self.overwrite = source, out, scores, overwrite
        self.key = _job_key(source, settings)
        self.checkpoints = Checkpoints(f"{absolute(os.fspath(out))}.partial", self.key or "")
        self.final_checkpoint = f"saving, with the scores {scores and resolve(scores)}"
        """The name of the checkpoint that holds the finished model's digest."""
        self.is_saved = not overwrite and _was_saved(out, self.checkpoints, self.final_checkpoint)
        _check_outputs(source, out, scores, overwrite or self.is_saved)

    def run(self, plan: Plan, engine: Engine, checkpoint_every: float, strict: bool) -> StoredModel:
        """Fit, save the model and write the scores, skipping what a killed run of the same job had done."""
        with locked(self.out):
            if self.overwrite:
                self.checkpoints.clear()
            elif self.checkpoints.stale:
                _log.warning("the inputs or the settings have changed since the last checkpoint: starting afresh")
            if self.is_saved:
                _log.warning("resuming: the model had been saved")
                stored = load_model(self.out, engine.budget)
            else:
                journal = Journal(self.checkpoints, checkpoint_every) if self.key else None
                fitted = core.fit(self.source, plan, dataclasses.replace(engine, journal=journal), strict=strict)
                # If the job is killed between saving and its end, the next run must know the model as its own.
                if self.key and (self.scores is not None or self.checkpoints.exist):
                    self.checkpoints.save(self.final_checkpoint, {"state": np.array([model_digest(fitted)])})
                stored = save_model(fitted, self.out, overwrite=self.overwrite)
            if self.scores is not None:
                output = transform.Output(self.scores, self.overwrite or self.is_saved, [os.fspath(self.out)])
                transform.transform(stored.fitted, self.source, engine, output)
            self.checkpoints.clear()
        return stored


def _was_saved(out: AnyPath, checkpoints: Checkpoints, final_checkpoint: str) -> bool:
    """Whether the model at `out` is the one that this job saved before it was killed."""
    with suppress(StoreError, InputNotFoundError):
        if checkpoints.exist and (saved := checkpoints.load(final_checkpoint)):
            return bool(read_attrs(out)[0]["state"] == saved["state"][0])
    return False


def _check_outputs(source: Source, out: AnyPath, scores: AnyPath | None, overwrite: bool) -> None:
    check_output(out, overwrite=overwrite, inputs=source.files)
    if scores is not None:
        model, own = resolve(out), resolve(scores)
        if model.is_relative_to(own) or own.is_relative_to(model):
            raise UsageError(f"the scores need a path of their own, apart from the model {os.fspath(out)}")
        transform.check_output(transform.Output(scores, overwrite), source)


def _job_key(source: Source, settings: Settings) -> str | None:
    """Describe all that a checkpoint depends on, or return None if an input could change without our noticing."""
    if any(run.stamp is None for run in source.runs):
        return None
    overlays = hashlib.sha256()
    for run in source.runs:  # masks and confounds may be files of their own
        for values in (run.kept_samples, run.kept_features, run.feature_weights, run.confounds):
            if values is not None:
                for box in parts(values.shape):
                    overlays.update(values[box].tobytes())
    inputs = [(run.header.location, run.header.dataset, run.shape, run.stamp) for run in source.runs]
    return json.dumps([inputs, vars(settings), encode_reading(source.reading, {}), overlays.hexdigest()])
