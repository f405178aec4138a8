"""An input of any size whose answer is known without reading it."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.data import answers
from benchmarks.data.recording import Recording

BLOCK_ROWS = 32_768


@dataclass(frozen=True)
class Repeated(Recording):
    """One block again and again in a contiguous HDF5 file, each copy shifted. The rows are whole blocks.

    The block and the shifts are small integers, so their sums are exact in float32.
    """

    @property
    def _stem(self) -> str:
        return f"repeated-{super()._stem}"

    def _block(self, folder: Path) -> np.ndarray:
        return Recording((BLOCK_ROWS, self.shape[1]), "int16").values(folder)

    def _shifts(self) -> np.ndarray:
        return np.random.default_rng(2).integers(-20, 21, (self.shape[0] // BLOCK_ROWS, self.shape[1]))

    def _write(self, folder: Path, draft: Path) -> None:
        import h5py

        if (free := shutil.disk_usage(draft).free) < 1.05 * self.nbytes:
            raise SystemExit(f"{self.nbytes / 1e9:.0f} GB is needed and {free / 1e9:.0f} GB is free: use --data.")
        block = self._block(folder).astype(self.dtype)
        with h5py.File(draft / self.paths(folder)[0].name, "w") as file:
            dataset = file.create_dataset("data", self.shape, self.dtype)
            for index, shift in enumerate(self._shifts().astype(self.dtype)):
                dataset[index * BLOCK_ROWS : (index + 1) * BLOCK_ROWS] = block + shift

    def _solve(self, folder: Path) -> np.ndarray:
        shifts = self._shifts()
        within, between = len(shifts) * answers.scatter(self._block(folder)), BLOCK_ROWS * answers.scatter(shifts)
        return answers.spectrum(within + between, self.shape[0])
