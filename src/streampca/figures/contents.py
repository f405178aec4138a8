"""What a report says and shows, whether it is laid out as a page or as a sheet."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, fields
from typing import Any

import matplotlib.style
import numpy as np

from streampca import solvers
from streampca.figures import panels
from streampca.figures.fields import Planes, Scores
from streampca.figures.panels import Panel
from streampca.figures.paths import ShownPaths
from streampca.figures.style import PLAIN_POWERS, percent
from streampca.model import Overlay, ReadOptions
from streampca.pca import PCA
from streampca.store.schema import model_digest
from streampca.text import counted
from streampca.version import __version__

_TABLE_ROWS = 20
_STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.linewidth": 0.6,
    "axes.formatter.limits": PLAIN_POWERS,
    "pdf.fonttype": 42,  # text that can be searched and edited
}

Facts = list[tuple[str, str]]
"""Pairs of a name and its value."""

_FILE_OPTIONS = ("mask", "confounds", "feature_weights")
_UNVERIFIED = "The scores do not name the model that made them, so only their shape was checked."


@dataclass(frozen=True)
class ReportContents:
    """The text and the panels of one report."""

    title: str
    headline: Facts
    details: Facts
    inputs: list[str]
    variances: list[tuple[str, ...]]
    overview: list[Panel]
    polar: Panel | None
    density: Panel | None
    components: list[Panel]
    scores: list[Panel]
    caption: str
    """The caption of the components and the scores."""


def report_contents(pca: PCA, scores: Scores | None, title: str, most: int) -> ReportContents:
    """Gather a report, with figures of at most `most` components."""
    count = pca.n_components_
    shown = range(min(most, count))
    of_components = panels.components(pca, shown)
    of_scores = panels.scores(scores, shown) if scores else None
    polar = panels.polar(pca, of_components, of_scores)
    caption = [f"The first {len(shown)} of {count:,} components."] if len(shown) < count else []
    if any(isinstance(each.reduced, Planes) for each in (of_components, of_scores) if each):
        caption.append("Colour scales saturate at the most extreme 0.5% of points; grey is masked or missing.")
    if not scores:
        caption.append("No scores were given: add --scores to see the samples too.")
    return ReportContents(
        title=title,
        headline=_headline(pca),
        details=_details(pca, scores),
        inputs=input_lines(pca),
        variances=_variance_table(pca, _TABLE_ROWS),
        overview=[panels.scree(pca), panels.cumulative(pca), panels.mean(pca)],
        polar=polar,
        density=panels.density(pca, scores, shown[:2]) if scores and count else None,
        components=of_components.panels,
        scores=of_scores.panels if of_scores else [],
        caption=" ".join(caption),
    )


@contextmanager
def report_style() -> Iterator[None]:
    """Give reports one look whatever the user's matplotlib settings, which are put back afterwards."""
    with matplotlib.style.context(["default", _STYLE]):
        yield


def _headline(pca: PCA) -> Facts:
    """The six numbers at the top of a report."""
    fitted, kept = pca.fitted_model, float(pca.explained_variance_ratio_.sum())
    samples, features, count = fitted.moments.rows, fitted.features.count, pca.n_components_
    varies = fitted.total > 0
    lost = 1 - kept if varies and kept < 1 - 1e-12 else 0.0
    stored = count * (samples + features) + (features if fitted.settings.center else 0)
    ratio = samples * features / stored if stored else 1.0
    return [
        ("samples", f"{samples:,}"),
        ("features", f"{features:,}"),
        ("components", f"{count:,}"),
        ("variance kept", percent(1 - lost) if varies else "no variance"),
        ("variance lost", percent(lost)),
        ("compression", f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"),
    ]


def _details(pca: PCA, scores: Scores | None) -> Facts:
    """How the data was read and fitted, and how accurate the answer is."""
    fitted = pca.fitted_model
    features, moments, paths = fitted.features, fitted.moments, ShownPaths(fitted.inputs)
    axes = " × ".join(f"{size:,} ({name})" for name, size in zip(features.dims, features.shape, strict=True))
    masked = features.size - features.count
    facts = [("Features", (axes or "one") + (f"; {masked:,} masked" if masked else ""))]
    if scores:
        axes = " × ".join(f"{each.size:,} ({each.name})" for each in scores.dimensions)
        facts.append(("Scores", f"{paths.array(scores.array.header)}: {axes}"))
    if moments.weight != moments.rows:
        facts.append(("Weights", f"the samples' weights sum to {moments.weight:,.6g}"))
    notes = [*map(paths.note, fitted.notes), *([_UNVERIFIED] if scores and not scores.verified else [])]
    passes = f", {counted(fitted.passes, 'pass', 'passes')} over the data" if fitted.passes else ""
    return [
        *facts,
        ("Reading", _read_options(fitted.reading, paths)),
        ("Settings", ", ".join(f"{name}={value}" for name, value in asdict(fitted.settings).items())),
        ("Solver", fitted.solver + " (approximate)" * (not solvers.find(fitted.solver).is_exact) + passes),
        ("Accuracy", _accuracy(pca)),
        ("Compression", "values in the data matrix over values in the scores, components and mean"),
        *(("Note", note) for note in notes),
        ("Model state", f"{model_digest(fitted)[:16]}; drawn by streampca {__version__}"),
    ]


def input_lines(pca: PCA) -> list[str]:
    """One line for each input. One that grew between updates is listed once, with its latest shape."""
    records = pca.fitted_model.inputs
    paths = ShownPaths(records)
    latest = {paths.input(record): record for record in records}
    return [
        f"{name}: {' × '.join(f'{size:,}' for size in record.shape)}, {np.dtype(record.dtype).name}"
        for name, record in latest.items()
    ] or ["batches given in Python"]


def _variance_table(pca: PCA, most: int) -> list[tuple[str, ...]]:
    """The rows of a table of the first `most` variances, headings first."""
    shares = pca.explained_variance_ratio_
    columns = zip(pca.explained_variance_[:most], pca.explained_variance_error_, shares, shares.cumsum(), strict=False)
    return [
        ("Component", "Variance", "Error", "Share", "Cumulative"),
        *(
            (str(number), f"{variance:.6g}", f"{error:.2g}", percent(share), percent(total))
            for number, (variance, error, share, total) in enumerate(columns, 1)
        ),
    ]


def _read_options(reading: ReadOptions, paths: ShownPaths) -> str:
    """List the reading options that differ from their defaults."""
    given = {each.name: value for each in fields(reading) if (value := getattr(reading, each.name)) != each.default}
    given |= {name: paths.template(given[name]) for name in _FILE_OPTIONS if isinstance(given.get(name), str)}
    return ", ".join(f"{name}={_option_text(value)}" for name, value in given.items()) or "the defaults"


def _option_text(value: object) -> str:
    if isinstance(value, Overlay):
        return f"an array of {' × '.join(map(str, value.values.shape)) or 1}"
    return ",".join(map(str, value)) if isinstance(value, tuple) else str(value)


def _accuracy(pca: PCA) -> str:
    variances, errors = pca.explained_variance_, pca.explained_variance_error_
    resolved = variances > errors
    parts = []
    if resolved.any():
        worst = (errors[resolved] / variances[resolved]).max()
        parts.append(f"{counted(int(resolved.sum()), 'variance')} with a relative error of at most {worst:.1e}")
    if (unresolved := ~resolved).any():
        largest = errors[unresolved].max()
        parts.append(f"{counted(int(unresolved.sum()), 'variance')} not told from zero (± {largest:.2g})")
    return "; ".join(parts)
