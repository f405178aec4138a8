"""Seeded matrices with a chosen spectrum."""

import numpy as np

SPECTRA = {
    "flat": lambda size: np.ones(size) - 1e-3 * np.arange(size) / size,
    "1/i": lambda size: 1 / np.arange(1, size + 1),
    "spike": lambda size: np.r_[1e6, 1 / np.arange(1, size)],
    "12 decades": lambda size: np.logspace(0, -12, min(size, 12)),
    "clustered": lambda size: np.r_[9, 4 + 1e-7 * np.arange(6), 1 / np.arange(1, size - 6)],
    "repeated": lambda size: np.r_[9, 9, 9, 4, 4, 4, 4, np.full(size - 7, 0.01)],
    "rank 3": lambda size: np.array([5.0, 2, 1]),
}


def with_spectrum(name, samples, features, seed=0):
    """Centred, and with exactly these variances."""
    random = np.random.default_rng(seed)
    variances = SPECTRA[name](min(samples - 1, features))
    left = random.standard_normal((samples, len(variances)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    right = np.linalg.qr(random.standard_normal((features, len(variances))))[0]
    return (left * np.sqrt(variances * (samples - 1))) @ right.T
