"""A made-up recording of a larval fish's brain, seen from above, as stripes drift past it in 12 directions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streampca.numerics.arrays import Floats

DIRECTIONS = 12
SECONDS = 20
"""How long each direction is shown, at one frame a second."""
HEIGHT, WIDTH = 144, 256
SHAPE = (DIRECTIONS * SECONDS, HEIGHT, WIDTH)

_DARK, _TISSUE = 1500.0, 3000.0  # camera counts
_CELLS = 1500


@dataclass(frozen=True)
class Region:
    """A part of the brain: an ellipse and its mirror image.

    Lengths are in units of the image's height, with `x` measured from the nose and `y` from the midline.
    """

    x: float
    y: float
    length: float
    width: float
    tilt: float
    """In degrees, as `preferred` and `sweep` are."""
    preferred: float
    """The direction that its middle responds to most."""
    sweep: float
    """How much the preferred direction changes from its middle to its tail end."""
    tuning: float
    """Zero where it responds to all directions alike."""


_REGIONS = (
    Region(1.50, 0.028, 0.30, 0.032, -2, 165, 0, 0.6),  # spinal cord
    Region(1.18, 0.085, 0.27, 0.092, -11, 120, 25, 0.9),  # hindbrain
    Region(0.24, 0.062, 0.16, 0.066, 8, 95, 0, 0.35),  # forebrain
    Region(0.66, 0.040, 0.24, 0.055, 0, 20, 0, 0.5),  # midbrain floor
    Region(0.93, 0.135, 0.065, 0.145, -12, 160, 0, 0.9),  # cerebellum
    Region(0.66, 0.205, 0.20, 0.130, 24, 65, 50, 1.0),  # optic tectum
    Region(0.42, 0.070, 0.045, 0.050, 0, 10, 0, 1.0),  # habenula
)
_EYE = Region(0.31, 0.30, 0.15, 0.10, 25, 0, 0, 0)


@dataclass(frozen=True)
class Fish:
    """How bright each pixel is, and how it responds to the stripes. Each array has the shape (HEIGHT, WIDTH)."""

    brightness: Floats
    response: Floats
    """The relative change in brightness that any direction brings."""
    tuning: Floats
    """How much of that depends on the direction."""
    preferred: Floats
    """The direction of the greatest response, in radians. The two sides are mirror images."""


def make_fish(seed: int = 0) -> Fish:
    rows, columns = np.indices((HEIGHT, WIDTH))
    x, y = columns / HEIGHT, (rows - (HEIGHT - 1) / 2) / HEIGHT
    tissue, tuning, preferred = np.zeros((3, HEIGHT, WIDTH))
    for region in _REGIONS:
        along, distance = _ellipse_coordinates(region, x, y)
        inside = distance < 1
        tissue[inside] = np.minimum(1, 0.25 + 2 * np.sqrt(1 - distance[inside]))
        tuning[inside] = region.tuning
        preferred[inside] = (np.sign(y) * np.radians(region.preferred + region.sweep * along))[inside]
    cells = _cell_bodies(np.random.default_rng(seed))
    eyes = np.exp(-(((_ellipse_coordinates(_EYE, x, y)[1] - 0.85) / 0.2) ** 2))
    brightness = _DARK + _TISSUE * (tissue * (0.55 + 0.45 * cells) + 0.25 * eyes)
    return Fish(brightness, 0.6 * tissue * (0.5 + 0.5 * cells), tuning, preferred)


def frames(fish: Fish, seed: int = 0) -> Iterator[NDArray[np.uint16]]:
    """Yield the frames for each direction in turn, of shape (SECONDS, HEIGHT, WIDTH), with shot noise."""
    random = np.random.default_rng([seed, 1])
    seconds = np.arange(SECONDS)
    # The stripes move for the first half; calcium rises quickly and falls slowly.
    calcium: Floats = np.convolve(seconds < SECONDS // 2, np.exp(-seconds / 2.5))[:SECONDS]
    calcium /= calcium.max()
    for direction in np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS:
        tuned = np.exp(1.2 * (np.cos(direction - fish.preferred) - 1))
        drive = fish.response * (0.3 * (1 - fish.tuning) + fish.tuning * tuned)
        expected = fish.brightness * (1 + calcium[:, None, None] * drive)
        yield np.rint(expected + np.sqrt(expected) * random.standard_normal(expected.shape)).astype(np.uint16)


def _ellipse_coordinates(region: Region, x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The position along the ellipse from -1 to 1, and the squared distance from its centre, which is 1 at its edge."""
    turned = (x - region.x + 1j * (np.abs(y) - region.y)) * np.exp(-1j * np.radians(region.tilt))
    along, across = turned.real / region.length, turned.imag / region.width
    return along, along**2 + across**2


def _cell_bodies(random: np.random.Generator) -> Floats:
    """An image of small round spots in random places, with values from 0 to 1."""
    rows, columns = (
        np.exp(-(((np.arange(size) - random.uniform(0, size, (_CELLS, 1))) / 1.7) ** 2)) for size in (HEIGHT, WIDTH)
    )
    return np.asarray(np.minimum(rows.T @ columns, 1))
