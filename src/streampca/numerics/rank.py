"""Choosing k from the spectrum."""

import math

import numpy as np

from streampca.numerics.arrays import Floats

NULL = 1e-13
"""Eigenvalues below this share of the largest are rounding noise."""


def for_fraction(values: Floats, total: float, fraction: float) -> int | None:
    """The fewest of these leading values that hold more than `fraction` of `total`; None if they all do not."""
    if not total:
        return 1
    count = int(np.searchsorted(np.cumsum(values), fraction * total, side="right")) + 1
    return count if count <= len(values) else None


def minka(spectrum: Floats, samples: float) -> int:
    """The rank with the greatest evidence under probabilistic PCA, by Laplace's approximation (Minka, 2000)."""
    size = len(spectrum)
    if size < 2 or not spectrum[0]:
        return 1
    values = spectrum / spectrum[0]
    if (rank := int((values >= NULL).sum())) < size:
        return rank  # no noise is left beyond it, so its evidence is infinite
    noise = np.cumsum(values[::-1])[::-1] / np.arange(size, 0, -1)
    evidence = np.full(size, -np.inf)
    # For each kept component: the log of the share of all its directions that fit the data about as well.
    shares, logs = np.zeros(size), 0.0
    tied = 0.1 / math.sqrt(samples)  # far below the sampling error, and keeps the logarithms finite
    for k in range(1, size):
        last, others = values[k - 1], size - k
        logs += math.log(last)
        # The Hessian has a factor for each pair of a kept value and a later one; these do not depend on k.
        shares[k - 1] = math.lgamma((others + 1) / 2) - (others + 1) / 2 * math.log(math.pi) - math.log(2)
        shares[k - 1] += others / 2 * math.log(2 * math.pi / samples)
        shares[k - 1] -= np.log(np.maximum(last - values[k:], tied * last)).sum() / 2
        shares[: k - 1] -= np.log(np.maximum(1 / last - 1 / values[: k - 1], tied / last)) / 2
        against_noise = others / 2 * np.log(np.maximum(1 / noise[k] - 1 / values[:k], tied / noise[k]))
        # Among tied values Laplace's approximation gives a share above 1, which no share can be.
        directions = np.minimum(shares[:k] - against_noise, 0).sum()
        likelihood = -samples / 2 * (logs + others * math.log(noise[k]))
        evidence[k] = likelihood + directions + k / 2 * math.log(2 * math.pi / samples)
    return int(evidence.argmax())


def gavish_donoho(spectrum: Floats, samples: float, features: int) -> int:
    """How many singular values pass the optimal hard threshold for unknown white noise (Gavish and Donoho, 2014)."""
    aspect = min(samples, features) / max(samples, features)
    known_noise = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + math.sqrt(aspect**2 + 14 * aspect + 1))
    threshold = known_noise / _marchenko_pastur_median(aspect) * float(np.median(np.sqrt(spectrum))) ** 2
    return max(1, int((spectrum > max(threshold, NULL * spectrum[0])).sum()))


def _marchenko_pastur_median(aspect: float) -> float:
    angles = (np.arange(20_000) + 0.5) * (np.pi / 20_000)
    points = 1 + aspect - 2 * math.sqrt(aspect) * np.cos(angles)
    density = np.sin(angles) ** 2 / points
    return float(np.interp(0.5, (np.cumsum(density) - density / 2) / density.sum(), points))
