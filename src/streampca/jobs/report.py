"""A model and its scores as one page or one sheet."""

import os
from pathlib import Path
from typing import Any

from streampca.engine.budget import Budget
from streampca.errors import UsageError
from streampca.pca import PCA, fitted_of, load
from streampca.store.disk import AnyPath, resolve
from streampca.store.guard import check_output, replacing
from streampca.store.schema import loading_bytes

DRAWING_BYTES = 110 * 10**6
"""Matplotlib, a canvas, and the reduced maps, whatever the size of the data."""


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
    budget = Budget.of(memory)
    budget.check("a report", DRAWING_BYTES + (0 if isinstance(model, PCA) else loading_bytes(model)))

    from streampca.figures import page, sheet
    from streampca.figures.contents import gather, report_style
    from streampca.figures.scores import open_scores

    pca = model if isinstance(model, PCA) else load(model, memory=budget)
    fitted = fitted_of(pca)
    source = None if scores is None else open_scores(scores, fitted)
    is_page = kind.startswith("htm")
    most = page.COMPONENTS if is_page else sheet.COMPONENTS
    reading = source.memory(min(most, pca.n_components_)) if source else 0
    budget.check("a report", DRAWING_BYTES + reading + (0 if pca is model else fitted.nbytes))

    with replacing(out, overwrite=overwrite, inputs=[*given, *fitted.files]) as new, report_style():
        contents = gather(pca, source, title or _title(pca), most)
        if is_page:
            page.write_page(contents, new)
        else:
            sheet.write_sheet(contents, new, kind)


def _title(pca: PCA) -> str:
    names = list(dict.fromkeys(os.path.basename(each.location or "") for each in fitted_of(pca).inputs))
    if not names or not names[0]:
        return "Principal components"
    return f"Principal components of {names[0]}" + (f" and {len(names) - 1:,} more" if names[1:] else "")
