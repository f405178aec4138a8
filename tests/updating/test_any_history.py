"""However the data is split, ordered, merged, saved and pickled, the model is that of one fit over all of it."""

import itertools
import pickle

import numpy as np
import pytest
from oracle import assert_exact, variances
from updating.lab import SOLVERS, assert_within_bound, recording, write

import streampca
from streampca import PCA
from streampca.errors import AccuracyError


def random_history(rng, values, weights, make, *, on_disk):
    """A model of `values`, by a random tree of merges over random batches, with saves and pickles between."""
    names = itertools.count()

    def travelled(pca):
        way = rng.integers(4)
        if way == 0:
            pca.save(path := f"model{next(names)}.zarr")
            return streampca.load(path)
        return pickle.loads(pickle.dumps(pca)) if way == 1 else pca

    def added(pca, rows):
        batch, own = values[rows], None if weights is None else weights[rows]
        as_file = on_disk and own is None and rng.random() < 0.6
        return pca.partial_fit(write(f"part{next(names)}.npy", batch) if as_file else batch, sample_weight=own)

    def model_of(parts):
        if len(parts) > 1 and rng.random() < 0.5:
            cuts = np.sort(rng.choice(np.arange(1, len(parts)), min(2, len(parts) - 1), replace=False))
            first, *others = (model_of(parts[a:b]) for a, b in itertools.pairwise([0, *cuts, len(parts)]))
            return travelled(first.merge(*others))
        return travelled(added(model_of(parts[:-1]) if len(parts) > 1 else make(), parts[-1]))

    parts = np.split(np.arange(len(values)), np.unique([1, *rng.integers(1, len(values), 4)]))
    return model_of([parts[number] for number in rng.permutation(len(parts))])


def random_options(rng):
    flags = {name: bool(rng.random() < odds) for name, odds in (("center", 0.7), ("standardize", 0.4), ("whiten", 0.3))}
    return {**flags, "ddof": int(rng.integers(2)), "threads": int(rng.integers(1, 3))}


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("solver", SOLVERS)
def test_any_history_gives_the_exact_answer(solver, seed):
    rng = np.random.default_rng([seed, SOLVERS.index(solver)])
    shape = [(90, 12), (25, 60), (40, 40)][seed % 3]
    values = recording(*shape, seed, rng.choice(["float64", "float32", "uint16", "int64"]))
    values = values + 10**9 if values.itemsize == 8 and seed % 2 else values
    weights = rng.integers(1, 4, len(values)) if seed == 5 else None
    options = {**random_options(rng), "n_components": [3, None, 0.9, 5][seed % 4], "solver": solver}
    if values.max() > 10**9:
        options["center"] = True
    pca = random_history(rng, values, weights, lambda: PCA(**options), on_disk=True)
    assert pca.n_samples_seen_ == (len(values) if weights is None else weights.sum())
    assert_exact(pca, values, weights)


@pytest.mark.parametrize(("solver", "seed"), [("auto", 0), ("auto", 1), ("auto", 2), ("dask-svd", 3)])
def test_any_history_of_wide_data_gives_the_exact_answer(solver, seed):
    rng, values = np.random.default_rng(seed), recording(30, 2500, seed, np.float32)
    options = random_options(rng)
    assert_exact(random_history(rng, values, None, lambda: PCA(4, solver=solver, **options), on_disk=True), values)


@pytest.mark.parametrize("seed", range(4))
def test_a_sketch_keeps_its_bound_through_any_history(seed):
    rng, values = np.random.default_rng(seed), recording(900, 330, seed)
    values += rng.standard_normal(values.shape) * np.geomspace(0.01, 3, 900)[:, None] * rng.random(330)
    weights = rng.integers(1, 4, len(values)) if seed == 3 else None
    options = {"standardize": seed % 2 == 1, "center": seed != 2}
    pca = random_history(rng, values, weights, lambda: PCA(8, solver="sketch", **options), on_disk=True)
    assert pca.fitted_model.state.lost > 0
    assert_within_bound(pca, values, weights)
    assert pca.explained_variance_error_[0] < 0.05 * pca.explained_variance_[0]


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov", "dask-svd", "held"])
def test_any_model_can_become_a_sketch_without_its_data(tmp_path, solver, standardize):
    values = recording(380, 300)
    values[320:, :150] += 3 * np.random.default_rng(1).standard_normal((60, 1))
    pca = PCA(4, solver=solver.replace("held", "gram"), standardize=standardize)
    pca.partial_fit(values[:320] if solver == "held" else write("first.npy", values[:320])).save("m.zarr")
    (tmp_path / "first.npy").unlink(missing_ok=True)
    assert_within_bound(streampca.update("m.zarr", solver="sketch").pca, values[:320])
    streampca.update("m.zarr", write("second.npy", values[320:350]))
    pca = streampca.load("m.zarr").merge(PCA(4, solver="gram", standardize=standardize).fit(values[350:]))
    assert pca.solver_ == "sketch"
    assert_within_bound(pca, values)


def test_the_memory_of_a_sketch_does_not_grow_with_its_rows():
    pca, sizes = PCA(3, solver="sketch"), []
    for seed in range(8):
        sizes.append(len(pickle.dumps(pca.partial_fit(recording(300, 300, seed)))))
    assert max(sizes) < 8 * 300 * 530


def steep(rows, seed):
    """Four strong directions, which float32 can bear, and weak ones, which it cannot."""
    scales = np.array([1, 0.9, 0.8, 0.7, *[1e-3] * 44])
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((48, 48)))[0]
    return (np.random.default_rng(seed).standard_normal((rows, 48)) * scales @ turn).astype(np.float32)


def rounded_model(path, values, out="m.zarr"):
    pca = streampca.fit(write(path, values), out, n_components=3)
    assert pca.fitted_model.state.products.rounding
    return pca


@pytest.mark.usefixtures("rounding")
class TestRoundedStates:
    def test_a_larger_k_names_the_largest_that_holds_and_update_reads_again(self):
        pca = rounded_model("a.npy", values := steep(20_000, 1))
        pca.n_components = 6
        with pytest.raises(AccuracyError, match="k = 4 at most"):
            _ = pca.components_
        pca.n_components = 4
        assert_exact(pca, values)
        assert_exact(streampca.update("m.zarr", n_components=6).pca, values)

    def test_reading_again_keeps_the_solver_though_samples_are_dropped(self):
        random = np.random.default_rng(0)
        values = random.normal(size=(640, 2)) @ random.normal(size=(2, 1000)) + 1e-3 * random.normal(size=(640, 1000))
        values[5, 7] = np.nan
        path = write("a.npy", values.astype(np.float32))
        pca = streampca.fit(path, "m.zarr", n_components=2, solver="covariance", missing="drop-samples")
        assert pca.fitted_model.state.is_rounded
        assert streampca.update("m.zarr", n_components=10, solver="auto").pca.solver_ == "covariance"

    def test_without_its_files_a_larger_k_is_refused_and_the_model_kept(self, tmp_path):
        rounded_model("a.npy", values := steep(20_000, 1))
        (tmp_path / "a.npy").unlink()
        with pytest.raises(AccuracyError, match="k = 4 at most"):
            streampca.update("m.zarr", n_components=6)
        more = steep(20_000, 2)
        assert_exact(streampca.update("m.zarr", write("b.npy", more)).pca, np.vstack([values, more]))

    def test_a_merge_that_outruns_them_reads_again(self):
        first, second = (
            rounded_model("a.npy", a := steep(20_000, 1)),
            rounded_model("b.npy", b := steep(20_000, 2), "n.zarr"),
        )
        first.n_components = 3
        assert_exact(first.merge(second), np.vstack([a, b]))
        assert_exact(streampca.merge(["m.zarr", "n.zarr"], "both.zarr", n_components=6), np.vstack([a, b]))

    def test_an_outlier_in_a_later_file_is_not_rounded_away(self):
        pca, late = rounded_model("a.npy", values := steep(20_000, 1)), steep(20_000, 2)
        late[-7] = -9999
        assert_exact(pca.partial_fit(write("b.npy", late)), np.vstack([values, late]))

    def test_batches_are_never_rounded(self):
        values = steep(20_000, 1)
        pca = PCA(3).fit(iter(np.split(values, 2)))
        pca.n_components = 10
        assert_exact(pca, values)

    def test_a_rounded_state_becomes_a_sketch_with_a_true_bound(self):
        rounded_model("a.npy", values := steep(20_000, 1))
        pca = streampca.update("m.zarr", solver="sketch", n_components=8).pca
        truth = variances(values)[:8]
        assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_)
