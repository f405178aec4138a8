"""Inputs with the spectra of real recordings: a few strong components, a long slow tail, and then noise."""

import math
from dataclasses import dataclass

import numpy as np

from benchmarks.data import synthetic
from benchmarks.data.recording import Recording

PIXELS_A_CELL = 256
NEUROPIL_FIELDS = 12
SHARED_NETWORKS, OWN_NETWORKS = 400, 60


@dataclass(frozen=True)
class _Seeded(Recording):
    seed: int = 0

    @property
    def _stem(self) -> str:
        return f"{type(self).__name__.lower()}{self.seed}-{super()._stem}"

    def _random(self, *stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *stream])


@dataclass(frozen=True)
class TwoPhoton(_Seeded):
    """A calcium movie (time, y, x): cells that fire, a neuropil that drifts, and the shot noise of both."""

    def _fill(self, out: np.ndarray) -> None:
        from scipy.sparse import csr_array

        footprints, transients = self._cells()
        fields, drifts = self._neuropil()
        resting, footprints = 8 + 4 * footprints.sum(0), csr_array(footprints)

        def frames(start: int, stop: int) -> np.ndarray:
            expected = (resting + drifts[start:stop] @ fields + transients[start:stop] @ footprints).clip(min=0.1)
            counted = expected + np.sqrt(expected) * self._random(2, start).standard_normal(expected.shape, np.float32)
            return (30 * counted + 200).clip(max=np.iinfo(out.dtype).max)  # the detector's gain, offset and range

        synthetic.fill_blocks(out, frames)

    def _cells(self) -> tuple[np.ndarray, np.ndarray]:
        """Gaussian footprints (cells, pixels), and the photons that spikes add at their centres (time, cells)."""
        random, (n, height, width) = self._random(0), self.shape
        count = math.ceil(height * width / PIXELS_A_CELL)
        radii = random.uniform(2, 4, (count, 1))
        down, across = (
            np.exp(-0.5 * ((np.arange(length) - length * random.random((count, 1))) / radii) ** 2).astype(np.float32)
            for length in (height, width)
        )
        footprints = (down[:, :, None] * across[:, None, :]).reshape(count, -1)
        footprints[footprints < 0.02] = 0
        rates, brightness = random.lognormal([-4.3, 1.6], [0.8, 0.7], (count, 2)).T
        return footprints, _decaying(brightness * random.poisson(rates, (n, count)), 0.93)

    def _neuropil(self) -> tuple[np.ndarray, np.ndarray]:
        """Smooth fields of unit variance (fields, pixels), and slow amplitudes that fall as 1/i (time, fields)."""
        from scipy.ndimage import fourier_gaussian

        random, (n, *frame) = self._random(1), self.shape
        white = np.fft.fft2(random.standard_normal((NEUROPIL_FIELDS, *frame)))
        blur = 25 / 320 * min(frame)
        fields = np.fft.ifft2(fourier_gaussian(white, (0, blur, blur))).real.reshape(NEUROPIL_FIELDS, -1)
        kicks = random.normal(0, 0.12 / np.arange(1, NEUROPIL_FIELDS + 1), (n, NEUROPIL_FIELDS))
        return (fields / fields.std(1, keepdims=True)).astype(np.float32), _decaying(kicks, 0.98)


@dataclass(frozen=True)
class GroupFmri(_Seeded):
    """Runs of equal length (time, points), one a file: networks that all share, others of each run, and white noise."""

    def _fill(self, out: np.ndarray) -> None:
        shared = self._networks(self._random(0), SHARED_NETWORKS, strength=0.25, decay=0.6)
        for number, run in enumerate(np.array_split(out, len(self.parts))):
            own = self._networks(self._random(1, number), OWN_NETWORKS, strength=0.15, decay=0.5)
            self._fill_run(run, number, np.vstack([shared, own]))

    def _fill_run(self, run: np.ndarray, number: int, networks: np.ndarray) -> None:
        def volumes(start: int, stop: int) -> np.ndarray:
            random = self._random(2, number, start)
            activity = random.standard_normal((stop - start, len(networks)), np.float32)
            noise = random.standard_normal((stop - start, self.shape[1]), np.float32)
            return 9000 + 60 * (activity @ networks + noise)  # a scanner's units

        synthetic.fill_blocks(run, volumes)

    def _networks(self, random: np.random.Generator, count: int, strength: float, decay: float) -> np.ndarray:
        """Random maps (count, points) whose amplitudes fall as a power of their rank."""
        amplitudes = strength / np.arange(1, count + 1) ** decay
        return random.normal(0, amplitudes[:, None], (count, self.shape[1])).astype(np.float32)


def _decaying(impulses: np.ndarray, kept: float) -> np.ndarray:
    """Series (time, count) that add each impulse to the share `kept` of their last value."""
    series = impulses.astype(np.float32)
    for time in range(1, len(series)):
        series[time] += kept * series[time - 1]
    return series
