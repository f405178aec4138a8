"""Seeded matrices that are hard on float32 products, fitted and held to promise 1. scripts/float32-search runs this.

The matrices are large enough for the product to choose float32 by itself. In every other case its first guess is
overruled and float32 is used regardless, so that only the measurement of the error stands in the way of a wrong answer.
"""

import argparse
import collections
import contextlib
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from unittest import mock

import numpy as np
from oracle import deviations
from threadpoolctl import threadpool_limits

import streampca
from streampca import PCA
from streampca.execution.engine import tuned
from streampca.numerics.products import Products
from streampca.planning.scheduler import fastest
from streampca.solvers.base import WORTH_ROUNDING

MULTIPLICATIONS = 1.05 * WORTH_ROUNDING


def log_uniform(random, low, high, size=None):
    return 10 ** random.uniform(np.log10(low), np.log10(high), size)


def some(random, length):
    """One index, a few, or most."""
    return random.choice(length, int(log_uniform(random, 1, length)), replace=False)


def stretch(random, length):
    """Anywhere after the first tenth, so that a look at the start misses it."""
    start = random.integers(length // 10, length)
    return slice(start, start + int(log_uniform(random, 1, length)))


def repeated_columns(random, values):
    groups = int(log_uniform(random, 2, min(64, values.shape[1])))
    picks = random.integers(groups, size=values.shape[1])
    return values[:, np.sort(picks) if random.random() < 0.5 else picks]


def repeated_rows(random, values):
    return repeated_columns(random, values.T).T


def nearly(repeat):
    def change(random, values):
        return repeat(random, values) + log_uniform(random, 1e-7, 0.3) * values

    change.__name__ = f"nearly_{repeat.__name__}"
    return change


def quantised(random, values):
    step = values.std() * log_uniform(random, 1e-3, 3) or 1
    step = 2 ** np.rint(np.log2(step)) if random.random() < 0.5 else step
    return np.rint(values / step) * step


def two_valued(random, values):
    columns = some(random, values.shape[1])
    high = random.choice([1, 0.1, 5, 255, 32768, log_uniform(random, 0.01, 1e5)])
    values[:, columns] = high * (values[:, columns] > np.quantile(values[:999], random.uniform(0.1, 0.99)))
    return values


def trigger(random, values):
    """A channel that switches on late, and moves the others when it does."""
    time = np.arange(len(values))
    on = (time > random.uniform(0, 0.9) * len(values)) & (time // 2 ** random.integers(8) % 2 == 0)
    values[on] += log_uniform(random, 0.1, 100)
    values[:, random.integers(values.shape[1])] = on * random.choice([5, 255, 4096, 32768, 65535])
    return values


def steps(random, values):
    for _ in range(random.integers(1, 5)):
        jump = log_uniform(random, 0.1, 1e5) * (random.standard_normal(values.shape[1]) if random.random() < 0.7 else 1)
        values[random.integers(len(values)) :] += jump
    return values


def late_event(random, values):
    rows, columns = stretch(random, len(values)), some(random, values.shape[1])
    if random.random() < 0.5:
        values[rows, columns] *= log_uniform(random, 1e-4, 1e4)
    else:
        values[rows, columns] = log_uniform(random, 3, 1e5) * random.choice([-1, 1], len(columns))
    return values


def spikes(random, values):
    """Each swamps the sums that it is in."""
    rows = np.arange(random.integers(len(values)), len(values), int(log_uniform(random, 200, len(values) + 200)))
    columns = some(random, values.shape[1])
    values[np.ix_(rows, columns)] = log_uniform(random, 100, 3e4) * random.choice([-1, 1], (len(rows), 1))
    return values


def crosstalk(random, values):
    """For a while, every column carries the same square wave, no louder than the rest."""
    rows = stretch(random, len(values))
    wave = np.sign(np.sin(np.arange(len(values))[rows] / log_uniform(random, 1, 100) + 0.1))
    values[rows] = wave[:, None] * values.std() * log_uniform(random, 0.3, 3)
    return values


def scales(random, values):
    return values * log_uniform(random, 10 ** -random.uniform(0.5, 8), 1, values.shape[1])


def offsets(random, values):
    return values + log_uniform(random, 1, 1e5) * random.random(values.shape[1])


def units(random, values):
    return values * log_uniform(random, 1e-22, 1e20)


CHANGES = [
    *(repeated_columns, repeated_rows, nearly(repeated_columns), nearly(repeated_rows)),
    *(quantised, two_valued, trigger, steps, late_event, spikes, crosstalk, scales, offsets, units),
]


@dataclass(frozen=True)
class Case:
    seed: int
    values: np.ndarray
    changes: list
    settings: dict
    sample_weights: np.ndarray | None
    feature_weights: np.ndarray | None
    history: str
    forced: bool

    def __str__(self):
        weights = [name for name in ("sample_weights", "feature_weights") if getattr(self, name) is not None]
        words = [*self.changes, *weights, self.history, *["forced"] * self.forced]
        return f"case {self.seed}: {self.values.shape} {self.values.dtype} {self.settings} {', '.join(words)}"


def make(seed):
    random = np.random.default_rng(seed)
    solver = str(random.choice(["covariance", "gram", "krylov"], p=[0.6, 0.3, 0.1]))
    history = str(random.choice(["fit", "larger k", "update", "merge"], p=[0.6, 0.1, 0.15, 0.15]))
    history = history if solver == "covariance" else "fit"
    short = int(log_uniform(random, 128, 560))
    cost = 600 if solver == "krylov" else short + 32
    long = int(MULTIPLICATIONS / short / cost * (2 if history in ("update", "merge") else 1))
    rows, columns = (short, long) if solver == "gram" or (solver == "krylov" and seed % 4 > 1) else (long, short)
    rank = int(log_uniform(random, 1, 40))
    loadings = random.standard_normal((rank, columns)) * np.arange(1, rank + 1)[:, None] ** -random.uniform(0, 1)
    values = random.standard_normal((rows, rank)) @ loadings
    values += log_uniform(random, 0.03, 3) * random.standard_normal((rows, columns), np.float32)
    values += (random.random() < 0.3) * log_uniform(random, 1, 20) * random.standard_normal((rows, 1))
    changes = [CHANGES[number] for number in random.choice(len(CHANGES), random.integers(1, 4), replace=False)]
    for change in changes:
        values = change(random, values)
    dtype = random.choice(["f4", "f8", "i2", "i4"], p=[0.65, 0.15, 0.15, 0.05])
    if dtype[0] == "i":
        values = np.rint(values * (log_uniform(random, 300, 32_000) / (np.abs(values).max() or 1)))
    settings = {
        "n_components": int(log_uniform(random, 1, 2 + 1.5 * rank)),
        "solver": solver,
        "standardize": bool(random.random() < 0.25),
        "center": bool(random.random() < 0.9),
        "threads": int(random.choice([1, 2])),
        "memory": str(random.choice(["60MB", "1GB"])) if solver == "covariance" else "1GB",
    }
    sample_weights = log_uniform(random, 1, 100, rows) if history == "fit" and random.random() < 0.08 else None
    feature_weights = log_uniform(random, 0.03, 1, columns) if random.random() < 0.15 else None
    values = np.asarray(values, dtype, order=random.choice(["C", "F"], p=[0.8, 0.2]))
    names = [change.__name__ for change in changes]
    return Case(seed, values, names, settings, sample_weights, feature_weights, history, forced=bool(seed % 2))


def fit(case, folder):
    """The model, by way of the case's history."""
    options = {"feature_weights": case.feature_weights}
    if case.history == "fit":
        return PCA(**case.settings).fit(streampca.open(case.values, **options), sample_weight=case.sample_weights)
    parts = [case.values] if case.history == "larger k" else np.array_split(case.values, 2)
    paths = [f"{folder}/{number}.npy" for number in range(len(parts))]
    for path, part in zip(paths, parts, strict=True):
        np.save(path, part)
    first = {**case.settings, "n_components": 1}
    pca = PCA(**first).fit(streampca.open(paths[0], **options))
    pca.n_components = case.settings["n_components"]
    if case.history == "merge":
        with contextlib.suppress(streampca.DataError):  # halves that came out equal are refused as copies
            return pca.merge(PCA(**first).fit(streampca.open(paths[1], **options)))
        return None
    pca.partial_fit(paths[-1])
    return pca if pca.n_samples_seen_ == len(case.values) else None


def misses(pca, case):
    """The worst variance and residual as multiples of the promise, and the worst error as one of the stated error."""
    weights = 1 if case.feature_weights is None else case.feature_weights
    settings = {"center": pca.center, "standardize": pca.standardize}
    rows = deviations(case.values, weights=case.sample_weights, feature_weights=weights, **settings)
    if not (unit := np.abs(rows).max()):
        return (np.inf if pca.explained_variance_.any() else 0.0, 0.0, 0.0)
    rows /= unit
    found, stated, vectors = pca.explained_variance_ / unit**2, pca.explained_variance_error_ / unit**2, pca.components_
    truth = np.linalg.svd(rows if len(rows) > rows.shape[1] else rows.T, compute_uv=False)[: len(found)] ** 2
    residuals = np.linalg.norm(vectors @ rows.T @ rows - found[:, None] * vectors, axis=1)
    errors = np.abs(found - truth)
    return (
        (errors / (1e-6 * truth + 1e-13 * truth[0])).max(),
        (residuals / (1e-5 * truth + 1e-12 * truth[0])).max(),
        (errors / stated).max(),
    )


@dataclass(frozen=True)
class Outcome:
    case: str
    solver: str
    precision: str
    misses: tuple

    @property
    def failed(self):
        return not max(self.misses) <= 1


def narrowest(matrix, cost, engine):
    """A scheduler under which krylov takes its narrowest block."""
    schedule = fastest(matrix, cost, engine)
    return replace(schedule, seconds=schedule.seconds + 1000 * cost.width)


def run(seed):
    case = make(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as patches:
        if case.forced:
            patches.enter_context(tuned(float32_margin=(2, 100)[seed // 2 % 2]))
        if case.settings["solver"] == "krylov" and seed // 4 % 4:
            patches.enter_context(tuned(scheduler=narrowest))
        rounded, add = [], Products._add_rounded
        patches.enter_context(
            mock.patch.object(
                Products, "_add_rounded", lambda *given, **named: rounded.append(1) or add(*given, **named)
            )
        )
        try:
            pca = fit(case, folder)
        except streampca.AccuracyError:  # krylov may give up on tied variances, which is no wrong answer
            if case.settings["solver"] != "krylov":
                raise
            pca = None
    outcome = Outcome(str(case), case.settings["solver"], "no answer", (0, 0, 0))
    if pca is None:
        return outcome
    if pca.solver_ == "krylov":
        kept = pca.explained_variance_error_[0] > 1e-7 * pca.explained_variance_[0]
    else:
        kept = rounded and (pca.passes_ == 2 if pca.solver_ == "gram" else pca.fitted_model.state.products.rounding)
    precision = "float32 kept" if kept else "float32, then float64" if rounded else "float64 or exact"
    return replace(outcome, precision=precision, misses=misses(pca, case))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=5000)
    parser.add_argument("--first", type=int, default=0, help="the first case's seed")
    parser.add_argument("--processes", type=int, help="by default, one a core")
    arguments = parser.parse_args()
    counts, worst, failures = collections.Counter(), np.zeros(3), 0
    with ProcessPoolExecutor(arguments.processes, initializer=threadpool_limits, initargs=(1,)) as pool:
        for outcome in pool.map(run, range(arguments.first, arguments.first + arguments.cases)):
            counts[outcome.solver, outcome.precision] += 1
            worst, failures = np.maximum(worst, outcome.misses), failures + outcome.failed
            if outcome.failed:
                print(f"{outcome.case}: {outcome.precision}, misses by {np.round(outcome.misses, 2)}", flush=True)
    for (solver, precision), count in sorted(counts.items()):
        print(f"{solver:12}{precision:24}{count:6,}")
    print("worst: variance {:.2g} and residual {:.2g} of the promise; error {:.2g} of the stated one".format(*worst))
    print(f"{arguments.cases - failures} passed, {failures} failed")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
