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

from streampca.core import intake
from streampca.core import transform as applying
from streampca.core.pricing import refusing_whole_job, unloaded_matrix
from streampca.errors import InputNotFoundError, StoreError, UsageError
from streampca.execution.checkpoints import Journal
from streampca.execution.engine import Engine
from streampca.jobs.stored import split_keywords
from streampca.matrix.options import PLAIN
from streampca.matrix.source import Source, absolute
from streampca.model import ReadOptions, Settings
from streampca.model.sharing import parts
from streampca.pca import PCA, adopt, engine_of, fitted_of, load, settings_of
from streampca.planning import planner
from streampca.planning.planner import Plan
from streampca.solvers.base import Problem
from streampca.store.checkpoint import Checkpoints
from streampca.store.commit import read_attrs
from streampca.store.disk import AnyPath, resolve
from streampca.store.guard import check_output
from streampca.store.lock import locked
from streampca.store.schema import state_id
from streampca.store.schema_inputs import encode_reading

_log = logging.getLogger("streampca")
_USUAL_COUNT = 10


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
    """Fit `PCA(**parameters)` and save it to `out`. Without `n_components`, k is 10, or fewer if the data is smaller.

    `parameters` may also hold reading options.
    Progress is saved to `out`.partial every `checkpoint_every` seconds, and the same call resumes from there.
    `overwrite` starts afresh. `on_plan` is shown the plan before any data is read; `dry_run` stops there.
    """
    if not (isinstance(checkpoint_every, int | float) and 0 <= checkpoint_every <= math.inf):
        raise UsageError(f"checkpoint_every must be a number of seconds, not {checkpoint_every!r}")
    options = {
        each.name: parameters.pop(each.name) for each in dataclasses.fields(ReadOptions) if each.name in parameters
    }
    pca, strict = PCA(**{"n_components": _USUAL_COUNT, **parameters}), "n_components" in parameters
    settings = settings_of(pca)

    def for_whole_job(engine: Engine) -> Engine:
        return engine if scores is None else applying.with_scores(engine, in_memory=False)

    def check_unloaded() -> None:
        matrix, overlay_bytes = unloaded_matrix(data, PLAIN, options)
        with engine_of(pca) as engine:
            planner.plan(Problem(matrix, settings), for_whole_job(engine.less(overlay_bytes)))

    with refusing_whole_job(pca.memory, check_unloaded):
        source = intake.source_for(data, None, options)
        if source.batches is not None:
            raise UsageError("an iterator cannot be planned or resumed: use PCA.fit, then save")
        source.matrix()  # loads each input's own overlays

    def show_plan(engine: Engine) -> None:
        plan = intake.plan(source, settings, for_whole_job(engine), strict=strict)  # also refuses what cannot be done
        if on_plan:
            on_plan(plan)

    if dry_run:
        with engine_of(pca) as engine:
            show_plan(engine)
        return pca
    if out is None:
        raise UsageError("give the model's path with -o")

    resolve(out)  # refuses what is no local path
    key = _job_key(source, settings)
    checkpoints = Checkpoints(f"{absolute(os.fspath(out))}.partial", key or "")
    last_step = f"saving, with the scores {scores and resolve(scores)}"
    is_saved = not overwrite and _was_saved(out, checkpoints, last_step)
    _check_outputs(source, out, scores, overwrite or is_saved)
    with engine_of(pca) as engine:
        show_plan(engine)
        with locked(out):
            if overwrite:
                checkpoints.clear()
            elif checkpoints.stale:
                _log.warning("the inputs or the settings have changed since the last checkpoint: starting afresh")
            if is_saved:
                _log.warning("resuming: the model had been saved")
                pca = load(out, **split_keywords(parameters)[0])
            else:
                journal = Journal(checkpoints, checkpoint_every) if key else None
                resumable = dataclasses.replace(for_whole_job(engine), journal=journal)
                adopt(pca, intake.fit(source, settings, None, resumable, strict=strict))
                if key and (scores is not None or checkpoints.exist):  # the job does not end with saving
                    checkpoints.save(last_step, {"state": np.array([state_id(fitted_of(pca))])})
                pca.save(out, overwrite)
            if scores is not None:
                output = applying.Output(scores, overwrite or is_saved, [os.fspath(out)])
                applying.transform(fitted_of(pca), source, engine, output)
            checkpoints.clear()
    return pca


def _was_saved(out: AnyPath, checkpoints: Checkpoints, last_step: str) -> bool:
    """Whether the model at `out` is the one that this job saved before it was killed."""
    with suppress(StoreError, InputNotFoundError):
        if checkpoints.exist and (saved := checkpoints.load(last_step)):
            return bool(read_attrs(out)[0]["state"] == saved["state"][0])
    return False


def _check_outputs(source: Source, out: AnyPath, scores: AnyPath | None, overwrite: bool) -> None:
    check_output(out, overwrite=overwrite, inputs=source.files)
    if scores is not None:
        model, own = resolve(out), resolve(scores)
        if model.is_relative_to(own) or own.is_relative_to(model):
            raise UsageError(f"the scores need a path of their own, apart from the model {os.fspath(out)}")
        applying.check_output(applying.Output(scores, overwrite), source)


def _job_key(source: Source, settings: Settings) -> str | None:
    """All that a checkpoint depends on; None if an input could change without our noticing."""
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
