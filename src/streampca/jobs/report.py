"""A model and its scores as one page or one sheet."""

import os
from pathlib import Path
from typing import Any

from streampca.budget import Budget
from streampca.errors import UsageError
from streampca.history.record import protected_files
from streampca.pca import PCA, load
from streampca.store.disk import AnyPath, resolve
from streampca.store.footprint import Footprint
from streampca.store.guard import check_output, replacing

DRAWING_BYTES = 120 * 10**6
"""The memory for matplotlib, a canvas and the reduced maps, whatever the size of the data."""
_FEATURE_BYTES = 32  # the mean, the variances, and the copies made in comparing them


def report(
    model: AnyPath | PCA,
    out: AnyPath,
    *,
    scores: Any = None,
    title: str | None = None,
    overwrite: bool = False,
    memory: int | str | Budget | None = None,
) -> None:
    """Draw a model, and optionally its scores, as one HTML page or one sheet.

    A report has the variances, the mean, the first components and their scores, the settings and the accuracy. It shows
    paths relative to the inputs' common folder, and reads no input. It needs the `plot` extra. For single figures, see
    `streampca.plot`.

    Parameters
    ----------
    model : path or PCA
        A stored or a fitted model.
    out : path
        The file to write. `.html` gives a self-contained page that draws 6 components and lists 20. `.png` or `.pdf`
        gives one sheet that draws 4.
    scores : path or array of shape (*sample_shape, n_components), optional
        What `transform` returned or wrote for this model. A file is read a part at a time, so it may be of any size.
    title : str, optional
        The heading. By default it names the first input.
    overwrite : bool, default False
        Whether to replace an existing `out`. An input is never replaced.
    memory : int or str, optional
        The most memory that the call may add, in bytes or as text such as "2GB". By default, half of what is free.
        Drawing takes about 120 MB beside the model.

    Raises
    ------
    DataError
        If the scores came from another model, or from before an update. An array or a `.npy` file can be checked only
        by its shape.
    OutputExistsError
        If `out` exists and may not be replaced.
    BudgetError
        If the report does not fit in `memory`.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> table = np.random.default_rng(0).normal(size=(200, 4)) * [8, 4, 2, 1]
    >>> pca = streampca.PCA(2).fit(table)
    >>> streampca.report(pca, "report.html", scores=pca.transform(table), title="Four channels")
    """
    resolve(out)  # refuses a URL, whose secrets the message below would show
    kind = Path(out).suffix.lower()[1:]
    if kind not in ("html", "htm", "png", "pdf"):
        raise UsageError(f"cannot tell what to write to {os.fspath(out)}: end its name with .html, .png or .pdf")
    given = [os.fspath(path) for path in (model, scores) if isinstance(path, str | os.PathLike)]
    check_output(out, overwrite=overwrite, inputs=given)

    # Imported here, so that `streampca.report` exists, and has its help, without matplotlib.
    from streampca.figures import layout
    from streampca.figures.contents import report_contents, report_style
    from streampca.figures.fields import open_scores, score_reading_bytes

    is_page = kind.startswith("htm")
    most = layout.PAGE_COMPONENTS if is_page else layout.SHEET_COMPONENTS
    reading = 0 if scores is None else score_reading_bytes(scores, most)
    Budget.of(memory).check("a report", DRAWING_BYTES + _model_bytes(model) + reading)

    pca = model if isinstance(model, PCA) else load(model, memory=memory)
    fitted = pca.fitted_model
    source = None if scores is None else open_scores(scores, fitted)
    with replacing(out, overwrite=overwrite, inputs=[*given, *protected_files(fitted, out)]) as new, report_style():
        contents = report_contents(pca, source, title or _default_title(pca), most)
        if is_page:
            layout.write_page(contents, new)
        else:
            layout.write_sheet(contents, new, kind)


def _model_bytes(model: AnyPath | PCA) -> int:
    """The memory that the model adds to a report: working copies, and the model itself if it must be loaded."""
    if isinstance(model, PCA):
        return _FEATURE_BYTES * model.fitted_model.features.count
    stored = Footprint.of(model)
    return _FEATURE_BYTES * stored.features.count + stored.loading_bytes


def _default_title(pca: PCA) -> str:
    names = list(dict.fromkeys(os.path.basename(each.location or "") for each in pca.fitted_model.inputs))
    if not names or not names[0]:
        return "Principal components"
    return f"Principal components of {names[0]}" + (f" and {len(names) - 1:,} more" if names[1:] else "")
