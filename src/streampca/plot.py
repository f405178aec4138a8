"""The report's figures, one at a time.

Each function draws on `ax`, or on new pyplot axes, and returns the axes. Components are numbered from 1. `scores` is
what `transform` gave: an array, or the path that it wrote, which is read a part at a time.
"""

from typing import TYPE_CHECKING, Any

from streampca.errors import UsageError
from streampca.figures import panels
from streampca.figures.scores import open_scores
from streampca.model import is_whole
from streampca.pca import PCA, fitted_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["component", "cumulative_variance", "density", "mean", "polar_map", "score", "scree"]


def scree(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """Each component's share of the variance, on a log scale where they span more than two decades."""
    return _draw(panels.scree(pca), ax)


def cumulative_variance(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """The share of the variance that the first components hold together."""
    return _draw(panels.cumulative(pca), ax)


def mean(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """The mean of each feature, in the features' shape."""
    return _draw(panels.mean(pca), ax)


def component(pca: PCA, number: int = 1, *, ax: "Axes | None" = None) -> "Axes":
    """One component in the features' shape: bars, a trace, an image, or a montage of a volume."""
    index = _index(pca, number)
    return _draw(panels.components(pca, range(index, index + 1)).panels[0], ax)


def score(pca: PCA, scores: Any, number: int = 1, *, ax: "Axes | None" = None) -> "Axes":
    """The scores on one component in the samples' shape: a trace, an image, or a montage of a volume."""
    index = _index(pca, number)
    return _draw(panels.scores(open_scores(scores, fitted_of(pca)), range(index, index + 1)).panels[0], ax)


def density(pca: PCA, scores: Any, x: int = 1, y: int | None = 2, *, ax: "Axes | None" = None) -> "Axes":
    """The samples on components `x` and `y`: points if they are few, else counts in bins. `y=None` is a histogram."""
    indices = [_index(pca, number) for number in ((x,) if y is None else (x, y))]
    return _draw(panels.density(pca, open_scores(scores, fitted_of(pca)), indices), ax)


def polar_map(pca: PCA, scores: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """The first two maps as one picture, with its colour wheel: their angle is the hue, their length the brightness.

    The maps are the scores where the samples are points in space, else the components.
    """
    both = range(_index(pca, 2) + 1)
    of_scores = None if scores is None else panels.scores(open_scores(scores, fitted_of(pca)), both)
    panel = panels.polar(pca, panels.components(pca, both), of_scores)
    if panel is None:
        raise UsageError(
            "a polar map needs two axes of space: among the features, or among the samples if `scores` is given"
        )
    return _draw(panel, ax)


def _index(pca: PCA, number: int) -> int:
    if not is_whole(number, 1) or number > pca.n_components_:
        raise UsageError(f"there is no component {number!r}: this model's are numbered from 1 to {pca.n_components_}")
    return int(number) - 1


def _draw(panel: panels.Panel, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    panel.draw(ax)
    return ax
