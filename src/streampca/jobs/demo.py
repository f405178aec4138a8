"""The demo: make a synthetic recording, fit it and draw it."""

import logging
from pathlib import Path
from typing import Any

import numpy as np

from streampca.boxes import whole
from streampca.budget import Budget
from streampca.errors import OutputExistsError, require
from streampca.jobs import synthetic_fish
from streampca.jobs.fit import fit
from streampca.jobs.report import DRAWING_BYTES, report
from streampca.jobs.synthetic_fish import DIRECTIONS, SECONDS, SHAPE
from streampca.matrix.source import open as open_source
from streampca.model import Coordinate
from streampca.store.disk import AnyPath, explained, resolve
from streampca.store.guard import check_output
from streampca.store.outputs import create_output

TITLE = f"Demo: a synthetic fish brain, {DIRECTIONS} directions × {SECONDS} s"
_COMPONENTS = 4
_SCORES_BYTES = 20 * 10**6  # more than the report needs to read them, so that a refusal comes before any work

log = logging.getLogger("streampca")


def demo(folder: AnyPath = "streampca-demo", *, overwrite: bool = False, **run: Any) -> Path:
    """Make a synthetic recording of a fish's brain, fit it, and write its report.

    The recording has 240 frames of 144 × 256 pixels, as stripes drift in 12 directions. Pixels are the samples,
    and their mean ΔF/F for each direction the features. This takes a few seconds and needs the `plot` extra.

    Parameters
    ----------
    folder : path, default "streampca-demo"
        Where to write `synthetic-fish.h5`, `pca.zarr`, `scores.zarr` and `report.html`. It is made if need be.
    overwrite : bool, default False
        Whether to replace those four if they exist. Nothing else in the folder is touched.
    **run
        `memory`, `threads`, `client` and `progress`, as for `PCA`.

    Returns
    -------
    pathlib.Path
        The report, to be opened in a browser.

    Examples
    --------
    >>> import streampca
    >>> streampca.demo("fish").name
    'report.html'
    >>> streampca.load("fish/pca.zarr").components_.shape
    (4, 12)
    """
    require("matplotlib", "plot")
    Budget.of(run.get("memory")).check("the demo", DRAWING_BYTES + _SCORES_BYTES)
    if resolve(folder).is_file():
        raise OutputExistsError(f"{folder} is a file, and the demo writes a folder: choose another name")
    with explained("create", folder):
        resolve(folder).mkdir(parents=True, exist_ok=True)
    paths = [Path(folder, name) for name in ("synthetic-fish.h5", "pca.zarr", "scores.zarr", "report.html")]
    for path in paths:
        check_output(path, overwrite=overwrite, inputs=())
    recording, model, scores, page = paths

    log.info("writing %s: a synthetic recording, not real data", recording)
    _write_recording(recording, overwrite)
    by_direction = open_source(recording, features="time", normalize="dff", bin=SECONDS)
    log.info("fitting %s: --features time --normalize dff --bin %d -k %d", model, SECONDS, _COMPONENTS)
    pca = fit(by_direction, model, scores=scores, overwrite=overwrite, n_components=_COMPONENTS, **run)
    report(pca, page, scores=scores, title=TITLE, overwrite=overwrite, memory=run.get("memory"))
    return page


def _write_recording(path: Path, overwrite: bool) -> None:
    with create_output(
        path,
        "recording",
        shape=SHAPE,
        dtype=np.uint16,
        dims=("time", "y", "x"),
        coords={"time": Coordinate(np.arange(SHAPE[0], dtype=np.float64), {"units": "s"})},
        chunks=(SECONDS, *SHAPE[1:]),
        attrs={"description": "synthetic: made by `streampca demo`, not recorded from an animal"},
        overwrite=overwrite,
        inputs=(),
    ) as writer:
        for turn, frames in enumerate(synthetic_fish.frames(synthetic_fish.make_fish())):
            writer.write((slice(turn * SECONDS, (turn + 1) * SECONDS), *whole(SHAPE[1:])), frames)
