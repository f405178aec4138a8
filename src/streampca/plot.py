"""The report's figures, one at a time. They need matplotlib, which the `plot` extra installs.

Each function draws on `ax`, or on a new pyplot figure, and returns the axes. Components are numbered from 1.

Large data is reduced, and the axis label says so: images to 512 pixels a side, volumes to 16 planes, and traces to
2,000 points with their range. Colour scales saturate at the most extreme 0.5% of points, and masked points are grey.

Examples
--------
>>> import numpy as np, streampca
>>> from matplotlib.figure import Figure
>>> movie = np.random.default_rng(0).normal(size=(40, 12, 16))  # time, y, x
>>> pca = streampca.PCA(3).fit(streampca.open(movie, time=0))
>>> figure = Figure(figsize=(9, 3), layout="constrained")
>>> left, right = figure.subplots(1, 2)
>>> ax = streampca.plot.scree(pca, ax=left)
>>> ax = streampca.plot.component(pca, 1, ax=right)
>>> figure.savefig("overview.png")
"""

from typing import TYPE_CHECKING, Any

from streampca.errors import UsageError
from streampca.figures import panels
from streampca.figures.fields import open_scores
from streampca.model import is_whole
from streampca.pca import PCA

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["component", "cumulative_variance", "density", "mean", "polar_map", "score", "scree"]


def scree(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """Draw each component's share of the total variance.

    The scale is logarithmic if the shares span more than two decades.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> table = np.random.default_rng(0).normal(size=(200, 4)) * [8, 4, 2, 1]
    >>> pca = streampca.PCA(3).fit(table)
    >>> ax = streampca.plot.scree(pca)
    >>> ax.figure.savefig("scree.png")
    """
    return _draw(panels.scree(pca), ax)


def cumulative_variance(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the share of the total variance that the first 1, 2, 3, … components hold together.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> table = np.random.default_rng(0).normal(size=(200, 4)) * [8, 4, 2, 1]
    >>> streampca.plot.cumulative_variance(streampca.PCA(4).fit(table)).get_title()
    'Cumulative variance: 100%'
    """
    return _draw(panels.cumulative(pca), ax)


def mean(pca: PCA, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the mean of each feature, in the features' shape: as bars, a trace, an image or a montage of planes.

    It is the mean after the reading options, as `PCA.mean_` is.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> movie = np.random.default_rng(0).normal(size=(40, 12, 16))  # time, y, x
    >>> pca = streampca.PCA(3).fit(streampca.open(movie, time=0))
    >>> streampca.plot.mean(pca).images[0].get_array().shape
    (12, 16)
    """
    return _draw(panels.mean(pca), ax)


def component(pca: PCA, number: int = 1, *, ax: "Axes | None" = None) -> "Axes":
    """Draw one component in the features' shape.

    A few unordered features are bars, one axis (CIFTI's too) is a trace, two are an image, and more are a montage.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    number : int, default 1
        Which component, counted from 1.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> movie = np.random.default_rng(0).normal(size=(40, 12, 16))  # time, y, x
    >>> pca = streampca.PCA(3).fit(streampca.open(movie, time=0))
    >>> ax = streampca.plot.component(pca, 2)
    >>> ax.figure.savefig("component-2.png")
    """
    index = _index(pca, number)
    return _draw(panels.components(pca, range(index, index + 1)).panels[0], ax)


def score(pca: PCA, scores: Any, number: int = 1, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the scores on one component in the samples' shape.

    That is a trace if the samples are time points, and an image or a montage if they are pixels or voxels.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    scores : path or array of shape (*sample_shape, n_components)
        What `transform` returned or wrote for this model. A file is read a part at a time, so it may be of any size.
    number : int, default 1
        Which component, counted from 1.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> movie = np.random.default_rng(0).normal(size=(40, 12, 16))  # time, y, x
    >>> pca = streampca.PCA(3)
    >>> scores = pca.fit_transform(streampca.open(movie, time=0))
    >>> streampca.plot.score(pca, scores, 2).get_title()
    'Score 2'
    """
    index = _index(pca, number)
    return _draw(panels.scores(open_scores(scores, pca.fitted_model), range(index, index + 1)).panels[0], ax)


def density(pca: PCA, scores: Any, x: int = 1, y: int | None = 2, *, ax: "Axes | None" = None) -> "Axes":
    """Draw where the samples lie on two components.

    Up to 3,000 samples are points, coloured by time if they have it. More are counted in bins, without far outliers.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    scores : path or array of shape (*sample_shape, n_components)
        What `transform` returned or wrote for this model. A file is read a part at a time, so it may be of any size.
    x : int, default 1
        The component on the horizontal axis, counted from 1.
    y : int or None, default 2
        The component on the vertical axis. None gives a histogram of `x` alone.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> table = np.random.default_rng(0).normal(size=(200, 4)) * [8, 4, 2, 1]
    >>> pca = streampca.PCA(3).fit(table)
    >>> streampca.plot.density(pca, pca.transform(table), x=1, y=3).get_title()
    'Scores of 200 samples'
    """
    indices = [_index(pca, number) for number in ((x,) if y is None else (x, y))]
    return _draw(panels.density(pca, open_scores(scores, pca.fitted_model), indices), ax)


def polar_map(pca: PCA, scores: Any = None, *, ax: "Axes | None" = None) -> "Axes":
    """Draw the first two maps as one picture, with a colour wheel as its key.

    At each point, the angle of the two values is the hue and their length the brightness, so points of one hue behave
    alike. The maps are the scores if those are given and the samples are points in space. Black is then a flat series
    with `normalize` or `center=False`, and otherwise the average sample. Failing that, the maps are the components,
    each scaled by the deviation of its scores.

    Parameters
    ----------
    pca : PCA
        A fitted model.
    scores : path or array of shape (*sample_shape, n_components), optional
        What `transform` returned or wrote for this model. A file is read a part at a time, so it may be of any size.
    ax : matplotlib.axes.Axes, optional
        Where to draw. By default, on a new pyplot figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Raises
    ------
    UsageError
        If the model has only one component, or neither the features nor the scores have two axes of space.

    Examples
    --------
    A wave that travels from left to right, with pixels as the samples:

    >>> import numpy as np, streampca
    >>> time, y, x = np.indices((40, 12, 16))
    >>> wave = streampca.open(np.sin(0.5 * time - 0.4 * x), time=0, features="time")
    >>> pca = streampca.PCA(2)
    >>> scores = pca.fit_transform(wave)
    >>> streampca.plot.polar_map(pca, scores).get_title()
    'Polar map of score 1 and score 2'
    """
    both = range(_index(pca, 2) + 1)
    of_scores = None if scores is None else panels.scores(open_scores(scores, pca.fitted_model), both)
    panel = panels.polar(pca, panels.components(pca, both), of_scores)
    if panel is None:
        raise UsageError(
            "a polar map needs two axes of space: among the features, or among the samples if `scores` is given"
        )
    return _draw(panel, ax)


def _index(pca: PCA, number: int) -> int:
    """Check a component's number, which counts from 1, and return its index."""
    if not is_whole(number, 1) or number > pca.n_components_:
        raise UsageError(f"there is no component {number!r}: this model's are numbered from 1 to {pca.n_components_}")
    return int(number) - 1


def _draw(panel: panels.Panel, ax: "Axes | None") -> "Axes":
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    panel.draw(ax)
    return ax
