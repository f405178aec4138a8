"""A model and its scores as one page or one sheet."""

import os
from pathlib import Path
from typing import Any

from streampca.budget import Budget
from streampca.errors import UsageError
from streampca.history.record import protected_files
from streampca.pca import PCA, fitted_of, load
from streampca.store.disk import AnyPath, resolve
from streampca.store.footprint import Footprint
from streampca.store.guard import check_output, replacing

DRAWING_BYTES = 120 * 10**6
"""Matplotlib, a canvas, and the reduced maps, whatever the size of the data."""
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
    """Write `out`: a self-contained `.html` page, or one sheet as `.png` or `.pdf`.

    `scores` is what `transform` gave for this model: an array, or a path, which is read a part at a time.
    """
    resolve(out)  # refuses a URL, whose secrets the message below would show
    kind = Path(out).suffix.lower()[1:]
    if kind not in ("html", "htm", "png", "pdf"):
        raise UsageError(f"cannot tell what to write to {os.fspath(out)}: end its name with .html, .png or .pdf")
    given = [os.fspath(path) for path in (model, scores) if isinstance(path, str | os.PathLike)]
    check_output(out, overwrite=overwrite, inputs=given)

    from streampca.figures import page, sheet
    from streampca.figures.contents import gather, report_style
    from streampca.figures.scores import open_scores, reading_bytes

    is_page = kind.startswith("htm")
    most = page.COMPONENTS if is_page else sheet.COMPONENTS
    reading = 0 if scores is None else reading_bytes(scores, most)
    Budget.of(memory).check("a report", DRAWING_BYTES + _model_bytes(model) + reading)

    pca = model if isinstance(model, PCA) else load(model, memory=memory)
    fitted = fitted_of(pca)
    source = None if scores is None else open_scores(scores, fitted)
    with replacing(out, overwrite=overwrite, inputs=[*given, *protected_files(fitted, out)]) as new, report_style():
        contents = gather(pca, source, title or _title(pca), most)
        if is_page:
            page.write_page(contents, new)
        else:
            sheet.write_sheet(contents, new, kind)


def _model_bytes(model: AnyPath | PCA) -> int:
    if isinstance(model, PCA):
        return _FEATURE_BYTES * fitted_of(model).features.count
    stored = Footprint.of(model)
    return _FEATURE_BYTES * stored.features.count + stored.loading_bytes


def _title(pca: PCA) -> str:
    names = list(dict.fromkeys(os.path.basename(each.location or "") for each in fitted_of(pca).inputs))
    if not names or not names[0]:
        return "Principal components"
    return f"Principal components of {names[0]}" + (f" and {len(names) - 1:,} more" if names[1:] else "")
