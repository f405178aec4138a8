"""A description of one input, from which its files and its answer are made on demand and kept in a folder."""

import math
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from benchmarks import machine
from benchmarks.data import answers, synthetic
from benchmarks.data.formats import FORMATS, Shape

SHORTEST_SCALED_AXIS = 64


@dataclass(frozen=True)
class Recording:
    shape: Shape
    """Time first. The values depend on the shape and the dtype alone."""
    dtype: str = "float32"
    format: str = "hdf5"
    chunks: Shape | None = None
    parts: tuple[int, ...] = (1,)
    """The share of the time points that each file holds."""
    by_pixel: bool = False
    """Read with time as the features."""
    masked_dff: bool = False
    """Read through a mask, as ΔF/F."""
    largest_k: int = 50
    """The answer holds at least so many variances."""

    def __str__(self) -> str:
        words = [f"{' × '.join(f'{length:,}' for length in self.shape)} {self.dtype}", self.format]
        words += [f"chunks {self.stored_chunks}"] if self.chunks else []
        words += [f"{len(self.parts)} files"] if len(self.parts) > 1 else []
        words += ["time as features"] if self.by_pixel else []
        return ", ".join(words)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def stored_chunks(self) -> Shape | None:
        return self.chunks and tuple(map(min, self.chunks, self.shape))

    def scaled(self, scale: float) -> Self:
        """About `scale` times the values: the longest axis is halved until that is so."""
        shape = list(self.shape)
        while math.prod(shape) > scale * math.prod(self.shape) and max(shape) >= 2 * SHORTEST_SCALED_AXIS:
            shape[shape.index(max(shape))] //= 2
        return replace(self, shape=tuple(shape))

    def fitting_k(self, k: int) -> int:
        """`k`, or fewer if the data has been scaled down too far for so many components."""
        return min(k, self.shape[0] // 2, math.prod(self.shape[1:]) // 2)

    def tenth(self) -> Self:
        return replace(self, shape=(self.shape[0] // 10, *self.shape[1:]))

    def tiny(self) -> Self:
        """The same kind of input, just large enough to make a contender load all its code."""
        shape = (64, *(min(length, 8) for length in self.shape[1:]))
        return replace(self, shape=shape, chunks=self.chunks and (16, *shape[1:]), parts=(1, 1)[: len(self.parts)])

    def options(self) -> dict[str, Any]:
        """The keywords of `streampca.open`."""
        options = dict(FORMATS[self.format].options)
        if self.format == "raw":
            options["raw"] = f"{self.dtype}:{','.join(map(str, self.shape))}"
        if self.by_pixel:
            options["features"] = "time"
        if self.masked_dff:
            options |= {"mask": synthetic.disc(*self.shape[1:]), "normalize": "dff"}
        return options

    def paths(self, folder: Path) -> list[Path]:
        suffix = FORMATS[self.format].suffix
        return [self._home(folder) / f"part{index}{suffix}" for index in range(len(self.parts))]

    def files(self, folder: Path) -> list[Path]:
        return _files_in(self._home(folder))

    def create(self, folder: Path) -> None:
        _make_once(self._home(folder), lambda draft: self._write(folder, draft))

    def answer(self, folder: Path) -> np.ndarray:
        view = "-by-pixel" * self.by_pixel + "-masked-dff" * self.masked_dff
        view += f"-k{self.largest_k}" * (self.largest_k != Recording.largest_k)
        home = folder / f"{self._stem}-answer{view}"
        _make_once(home, lambda draft: np.save(draft / "variances.npy", self._solve(folder)))
        return np.load(home / "variances.npy")

    def values(self, folder: Path) -> np.ndarray:
        """A map of the plain copy from which every format is written."""

        def generate(draft: Path) -> None:
            out = np.lib.format.open_memmap(draft / "values.npy", "w+", self.dtype, self.shape)
            self._fill(out.reshape(len(out), -1))

        home = folder / f"{self._stem}-values"
        _make_once(home, generate)
        return np.asarray(np.load(home / "values.npy", mmap_mode="r"))

    @property
    def _stem(self) -> str:
        return f"{_joined(self.shape)}-{self.dtype}"

    def _home(self, folder: Path) -> Path:
        chunks = f"-{_joined(self.stored_chunks)}" if self.chunks else ""
        return folder / f"{self._stem}-{self.format}{chunks}-{len(self.parts)}of{sum(self.parts)}"

    def _fill(self, out: np.ndarray) -> None:
        synthetic.fill(out)

    def _write(self, folder: Path, draft: Path) -> None:
        ends = np.cumsum(self.parts) * self.shape[0] // sum(self.parts)
        for path, part in zip(self.paths(folder), np.split(self.values(folder), ends[:-1]), strict=True):
            FORMATS[self.format].write(draft / path.name, part, replace(self, shape=part.shape).stored_chunks)

    def _solve(self, folder: Path) -> np.ndarray:
        matrix = self.values(folder).reshape(self.shape[0], -1)
        if self.masked_dff:
            matrix = matrix[:, synthetic.disc(*self.shape[1:]).ravel()]
            matrix = matrix / matrix.mean(0, dtype=np.float64) - 1
        return answers.variances(matrix.T if self.by_pixel else matrix, self.largest_k)


def _joined(shape: Shape) -> str:
    return "x".join(map(str, shape))


def _files_in(home: Path) -> list[Path]:
    return sorted(path for path in home.rglob("*") if path.is_file())


def _make_once(home: Path, make: Callable[[Path], None]) -> None:
    """An interrupted run leaves nothing that a later one could take for whole."""
    if home.exists():
        return
    draft = home.with_name(f"{home.name}.draft")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir(parents=True)
    make(draft)
    for path in _files_in(draft):
        machine.flush(path)  # or the write-back would run during a timing
    draft.rename(home)
