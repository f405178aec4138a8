"""All that a report holds, whichever way it is laid out."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import matplotlib.style

from streampca.figures import facts, panels
from streampca.figures.facts import Facts
from streampca.figures.panels import Panel
from streampca.figures.scores import Scores
from streampca.figures.style import PLAIN_POWERS
from streampca.figures.thumbnail import Planes
from streampca.pca import PCA

_TABLE_ROWS = 20
_STYLE: dict[str, Any] = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.linewidth": 0.6,
    "axes.formatter.limits": PLAIN_POWERS,
    "pdf.fonttype": 42,  # text that can be searched and edited
}


@dataclass(frozen=True)
class Contents:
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
    """Of the components and the scores."""


def gather(pca: PCA, scores: Scores | None, title: str, most: int) -> Contents:
    """With figures for at most `most` components."""
    count = pca.n_components_
    shown = range(min(most, count))
    of_components = panels.components(pca, shown)
    of_scores = panels.scores(scores, shown) if scores else None
    polar = panels.polar(pca, of_components, of_scores)
    caption = [f"The first {len(shown)} of {count:,} components."] if len(shown) < count else []
    if any(isinstance(each.view, Planes) for each in (of_components, of_scores) if each):
        caption.append("Colour scales saturate at the most extreme 0.5% of points; grey is masked or missing.")
    if not scores:
        caption.append("No scores were given: add --scores to see the samples too.")
    return Contents(
        title=title,
        headline=facts.headline(pca),
        details=facts.details(pca, scores),
        inputs=facts.inputs(pca),
        variances=facts.variances(pca, _TABLE_ROWS),
        overview=[panels.scree(pca), panels.cumulative(pca), panels.mean(pca)],
        polar=polar,
        density=panels.density(pca, scores, shown[:2]) if scores and count else None,
        components=of_components.panels,
        scores=of_scores.panels if of_scores else [],
        caption=" ".join(caption),
    )


@contextmanager
def report_style() -> Iterator[None]:
    """The same look whatever the user's settings, which are put back afterwards."""
    with matplotlib.style.context(["default", _STYLE]):
        yield
