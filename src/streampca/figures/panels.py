"""Each figure of a model, ready to be drawn on any axes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from matplotlib.axes import Axes

from streampca.figures.charts import draw_cumulative, draw_density, draw_scree, draw_trace
from streampca.figures.fields import Planes, Scores, Trace, feature_field, thumbnail
from streampca.figures.images import Montage, draw_map, draw_polar
from streampca.figures.style import percent
from streampca.numerics.arrays import Floats
from streampca.pca import PCA


@dataclass(frozen=True)
class Panel:
    """One figure: a function that draws it on given axes, and a description for those who cannot see it."""

    description: str
    draw: Callable[[Axes], None]
    proportion: float = 0.6
    """The height over the width that suits its axes."""
    caption: str = ""


@dataclass(frozen=True)
class ComponentPanels:
    """A panel for each of some components, or for their scores, and the thumbnail that they all draw from."""

    reduced: Trace | Planes
    panels: list[Panel]


def scree(pca: PCA) -> Panel:
    return Panel("Variance of each component", partial(draw_scree, shares=pca.explained_variance_ratio_))


def cumulative(pca: PCA) -> Panel:
    return Panel("Cumulative variance", partial(draw_cumulative, shares=pca.explained_variance_ratio_))


def mean(pca: PCA) -> Panel:
    fitted = pca.fitted_model
    values, title = fitted.moments.mean, "Mean of each feature"
    if fitted.reading.normalize and (np.abs(values) <= 1e-6 * np.sqrt(pca.var_)).all():
        # What is left is rounding, which a colour scale would blow up into a pattern.
        values, title = np.zeros_like(values), "Mean: zero, as the data is normalized"
    return _panel(thumbnail(feature_field(fitted, values[None])), 0, title, "mean", signed=False)


def components(pca: PCA, which: range) -> ComponentPanels:
    """Panels of the components `which`, counted from 0."""
    reduced = thumbnail(feature_field(pca.fitted_model, pca.components_[which.start : which.stop]))
    shares = pca.explained_variance_ratio_
    titles = [f"Component {each + 1} ({percent(shares[each])})" for each in which]
    return ComponentPanels(reduced, [_panel(reduced, layer, title, "loading") for layer, title in enumerate(titles)])


def scores(source: Scores, which: range) -> ComponentPanels:
    reduced = thumbnail(source.field(which))
    return ComponentPanels(
        reduced, [_panel(reduced, layer, f"Score {each + 1}", "score") for layer, each in enumerate(which)]
    )


def density(pca: PCA, source: Scores, which: Sequence[int]) -> Panel:
    names = [f"score {each + 1} ({percent(pca.explained_variance_ratio_[each])})" for each in which]
    return Panel(
        "The samples on " + " and ".join(names), partial(draw_density, field=source.field(which), names=names), 0.7
    )


def polar(pca: PCA, of_components: ComponentPanels, of_scores: ComponentPanels | None) -> Panel | None:
    """The polar map of the first two scores if they are images of space, else of the components, else None."""
    if pca.n_components_ < 2:
        return None
    if of_scores and isinstance(reduced := of_scores.reduced, Planes) and reduced.is_spatial:
        names, shift, stretch = ("score 1", "score 2"), -_black_scores(pca), np.ones(2)
        black = (
            "a flat series"
            if pca.fitted_model.reading.normalize or not pca.fitted_model.settings.center
            else "the average sample"
        )
    elif isinstance(reduced := of_components.reduced, Planes) and reduced.is_spatial:
        names, shift, stretch = ("component 1", "component 2"), np.zeros(2), np.sqrt(pca.explained_variance_[:2])
        black = "a point that takes part in neither. Each is scaled by the deviation of its scores"
    else:
        return None
    montage = Montage.of(reduced)

    def draw(ax: Axes) -> None:
        first, second = (montage.layer(layer) * stretch[layer] + shift[layer] for layer in (0, 1))
        draw_polar(ax, montage, first, second, names)

    caption = (
        f"The hue is the angle of ({names[0]}, {names[1]}) and the brightness its length, so points of one colour "
        f"behave alike. Black is {black}."
    )
    if pca.explained_variance_[0] > 40 * pca.explained_variance_[1] and not pca.fitted_model.reading.normalize:
        caption += " The first component dominates, so few hues appear: if it is only brightness, try --normalize dff."
    return Panel(f"Polar map of {names[0]} and {names[1]}", draw, montage.proportion, caption)


def _black_scores(pca: PCA) -> Floats:
    """The two scores that are drawn black: those of a flat series if each was normalized, else of the mean."""
    fitted = pca.fitted_model
    if not (fitted.reading.normalize and fitted.settings.center):
        return np.zeros(2)
    scale = fitted.scale
    origin: Floats = -pca.components_[:2] @ (fitted.moments.mean * (1 if scale is None else scale))
    if fitted.settings.whiten:
        deviations = np.sqrt(pca.explained_variance_[:2])
        return np.divide(origin, deviations, out=np.zeros(2), where=deviations > 0)
    return origin


def _panel(reduced: Trace | Planes, layer: int, title: str, quantity: str, *, signed: bool = True) -> Panel:
    """One layer as a trace or as a map, whichever the field was reduced to."""
    if isinstance(reduced, Trace):
        return Panel(title, partial(draw_trace, trace=reduced, layer=layer, title=title, quantity=quantity))
    montage = Montage.of(reduced)
    draw = partial(draw_map, montage=montage, layer=layer, title=title, quantity=quantity, signed=signed)
    return Panel(title, draw, montage.proportion)
