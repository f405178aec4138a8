"""Does `auto` pick the fastest solver, and does the chunk layout matter?"""

from dataclasses import replace

from benchmarks.cases import Case, Results, Row, Target
from benchmarks.contenders import ours
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import our
from benchmarks.targets import all_exact, read

# `sketch` is approximate, and `dask-svd` does several times the work of `covariance` or `gram` on any shape.
SOLVERS = ("covariance", "gram", "krylov")

GRID = [  # shape, k, budget
    ((200_000, 256), 10, "1GB"),
    ((20_000, 2000), 5, "1GB"),
    ((20_000, 2000), 100, "256MB"),
    ((5000, 6000), 5, "256MB"),
    ((5000, 6000), 50, "2GB"),
    ((2000, 20_000), 5, "1GB"),
    ((500, 100_000), 50, "256MB"),
]

MOVIE = Recording((2254, 140, 140), "uint16", "hdf5-gzip")
LAYOUTS = {
    "by frame": (1, 140, 140),
    "pixel tiles": (2254, 14, 14),
    "by column": (2254, 1, 1),
    "one chunk": (2254, 140, 140),
    "tiny chunks": (16, 10, 10),
}
VIEWS = {  # time as features, k, budget
    "frames-as-samples": (False, 10, "1GB"),
    "pixels-as-samples": (True, 50, "600MB"),  # the one 88 MB chunk must fit several times over
}


def cases(scale: float) -> list[Case]:
    grid = [_shape_case(shape, k, memory, scale) for shape, k, memory in GRID]
    return grid + [_layout_case(name, *view, scale) for name, view in VIEWS.items()]


def _shape_case(shape: tuple[int, int], k: int, memory: str, scale: float) -> Case:
    data = Recording(shape).scaled(scale)
    rows, target = _race("", data, min(k, min(data.shape) // 2), memory)
    title = f"{data}; k = {rows[0].k}, memory {memory}"
    return Case(f"{shape[0]}x{shape[1]}-k{k}", title, rows, [target, all_exact(rows)])


def _layout_case(name: str, by_pixel: bool, k: int, memory: str, scale: float) -> Case:
    movie = replace(MOVIE.scaled(scale), by_pixel=by_pixel)
    races = [_race(f"{layout}, ", replace(movie, chunks=chunks), k, memory) for layout, chunks in LAYOUTS.items()]
    rows = [row for race, _ in races for row in race]

    def spread(results: Results) -> float:
        times = [read(results, race[0].label) for race, _ in races]
        return max(times) / min(times)

    targets = [target for _, target in races]
    targets += [Target("Time of the worst layout over the best", spread, "≤", 2), all_exact(rows)]
    return Case(name, f"{movie}; k = {k}, memory {memory}", rows, targets)


def _race(prefix: str, data: Recording, k: int, memory: str) -> tuple[list[Row], Target]:
    auto = f"{prefix}auto"
    rows = [our(auto, ours.fit, data, k=k, memory=memory)]
    rows += [our(prefix + name, ours.fit, data, k=k, memory=memory, solver=name, races=auto) for name in SOLVERS]

    def regret(results: Results) -> float:
        # The solver that `auto` chose is the same work again: any gap between the two is noise.
        others = [results[prefix + name].seconds for name in SOLVERS if name != results[auto].solver]
        return read(results, auto) / min([read(results, auto), *filter(None, others)])

    def allowed(results: Results) -> float:
        return 3 if results[auto].solver == "covariance" else 1.3  # preferred, for its exact updates

    return rows, Target(f"Time of {auto} over the best solver", regret, "≤", allowed)
