"""What a report says in words and numbers."""

from dataclasses import asdict, fields

import numpy as np

from streampca.figures.paths import ShownPaths
from streampca.figures.scores import Scores
from streampca.figures.text import percent
from streampca.model import Overlay, ReadOptions
from streampca.pca import PCA, fitted_of
from streampca.store.schema import state_id
from streampca.text import counted
from streampca.version import __version__

Facts = list[tuple[str, str]]
"""Names and their values."""

_FILE_OPTIONS = ("mask", "confounds", "feature_weights")
UNVERIFIED = "The scores do not name the model that made them, so only their shape was checked."


def headline(pca: PCA) -> Facts:
    fitted, kept = fitted_of(pca), float(pca.explained_variance_ratio_.sum())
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


def details(pca: PCA, scores: Scores | None) -> Facts:
    fitted = fitted_of(pca)
    features, moments, paths = fitted.features, fitted.moments, ShownPaths(fitted.inputs)
    axes = " × ".join(f"{size:,} ({name})" for name, size in zip(features.dims, features.shape, strict=True))
    masked = features.size - features.count
    facts = [("Features", (axes or "one") + (f"; {masked:,} masked" if masked else ""))]
    if scores:
        axes = " × ".join(f"{each.size:,} ({each.name})" for each in scores.dimensions)
        facts.append(("Scores", f"{paths.array(scores.array.header)}: {axes}"))
    if moments.weight != moments.rows:
        facts.append(("Weights", f"the samples' weights sum to {moments.weight:,.6g}"))
    notes = [*map(paths.within, fitted.notes), *([UNVERIFIED] if scores and not scores.verified else [])]
    passes = f", {counted(fitted.passes, 'pass', 'passes')} over the data" if fitted.passes else ""
    return [
        *facts,
        ("ReadOptions", _reading(fitted.reading, paths)),
        ("Settings", ", ".join(f"{name}={value}" for name, value in asdict(fitted.settings).items())),
        ("Solver", fitted.solver + (" (approximate)" if fitted.solver == "sketch" else "") + passes),
        ("Accuracy", _accuracy(pca)),
        ("Compression", "values in the data matrix over values in the scores, components and mean"),
        *(("Note", note) for note in notes),
        ("Model state", f"{state_id(fitted)[:16]}; drawn by streampca {__version__}"),
    ]


def inputs(pca: PCA) -> list[str]:
    """One line for each array, in the order of its first part."""
    segments = fitted_of(pca).inputs
    paths = ShownPaths(segments)
    latest = {paths.input(segment): segment for segment in segments}
    return [
        f"{name}: {' × '.join(f'{size:,}' for size in segment.shape)}, {np.dtype(segment.dtype).name}"
        for name, segment in latest.items()
    ] or ["batches given in Python"]


def variances(pca: PCA, most: int) -> list[tuple[str, ...]]:
    """A table, with its headings first."""
    shares = pca.explained_variance_ratio_
    columns = zip(pca.explained_variance_[:most], pca.explained_variance_error_, shares, shares.cumsum(), strict=False)
    return [
        ("Component", "Variance", "Error", "Share", "Cumulative"),
        *(
            (str(number), f"{variance:.6g}", f"{error:.2g}", percent(share), percent(total))
            for number, (variance, error, share, total) in enumerate(columns, 1)
        ),
    ]


def _reading(reading: ReadOptions, paths: ShownPaths) -> str:
    given = {each.name: value for each in fields(reading) if (value := getattr(reading, each.name)) != each.default}
    given |= {name: paths.template(given[name]) for name in _FILE_OPTIONS if isinstance(given.get(name), str)}
    return ", ".join(f"{name}={_option(value)}" for name, value in given.items()) or "the defaults"


def _option(value: object) -> str:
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
