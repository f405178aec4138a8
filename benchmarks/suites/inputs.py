"""What masks, steps along time, formats and many small files cost."""

from dataclasses import replace

from benchmarks.cases import Case, Results, Target
from benchmarks.contenders import floors, ours
from benchmarks.data.formats import FORMATS
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import floor, our
from benchmarks.targets import all_exact, peak_under, read, within

K = 10
MOVIE = Recording((300, 512, 640), "int16")
LONG = Recording((400_000, 16, 16), "int16")
FRAMES = (1, 512, 640)
UNCHUNKED = ("hdf5",)
COMPUTE = "compute floor"
BUDGET = 256
INTERPRETER = 100
"""Megabytes that Python and the libraries hold before a call, which `memory=` does not count."""


def cases(scale: float) -> list[Case]:
    movie, long = MOVIE.scaled(scale), LONG.scaled(scale)
    return [
        _steps("dff-pixels-as-samples", replace(movie, by_pixel=True), 1.5),
        _steps("dff-frames-as-samples", movie, 1.5),
        _steps("dff-with-a-pass-for-means", long, 2.2),
        _formats(replace(movie, by_pixel=True)),
        _many_files(long),
    ]


def _steps(name: str, data: Recording, allowed: float) -> Case:
    settings = {"k": K, "memory": f"{BUDGET}MB"}
    rows = [
        our("plain", ours.fit, data, **settings),
        our("mask and dff", ours.fit, replace(data, masked_dff=True), **settings),
    ]
    targets = [within("mask and dff", "plain", allowed), peak_under("mask and dff", BUDGET + INTERPRETER)]
    return Case(name, f"{data}; k = {K}, memory {BUDGET}MB", rows, [*targets, all_exact(rows)])


def _formats(movie: Recording) -> Case:
    rows = [floor(COMPUTE, floors.products_only, movie)]
    stored = {name: replace(movie, format=name, chunks=None if name in UNCHUNKED else FRAMES) for name in FORMATS}
    stored["tiff-imagej"] = replace(stored["tiff-imagej"], dtype="uint16")  # ImageJ has no signed integers
    for name, data in stored.items():
        rows += [our(name, ours.fit, data, k=K), floor(_reading(name), floors.library_read, data)]
    lazy = {"dask array": False, "xarray": True}
    for name, labelled in lazy.items():
        rows += [
            our(name, ours.fit_lazy, stored["zarr-zstd"], k=K, labelled=labelled),
            floor(_reading(name), floors.lazy_read, stored["zarr-zstd"], labelled=labelled),
        ]
    targets = [_keeps_up(name) for name in [*stored, *lazy]]
    title = f"{movie} and the same in every format, chunked by frame where it has chunks; k = {K}"
    return Case("formats", title, rows, [*targets, all_exact(rows)])


def _reading(name: str) -> str:
    return f"{name}, read by its library"


def _keeps_up(name: str) -> Target:
    def share(results: Results) -> float:
        return 100 * max(read(results, _reading(name)), read(results, COMPUTE)) / read(results, name)

    return Target(f"Speed on {name} over the slower of its library and the compute floor", share, "≥", 80, "%")


def _many_files(data: Recording) -> Case:
    rows = [our("one file", ours.fit, data, k=K), our("200 files", ours.fit, replace(data, parts=(1,) * 200), k=K)]
    return Case("many-files", f"{data}; k = {K}", rows, [within("200 files", "one file", 1.3), all_exact(rows)])
