"""Promise 1: the in-memory answer, from every solver."""

import h5py
import numpy as np
import pytest
import zarr
from oracle import assert_exact, deviations
from spectra import SPECTRA, with_spectrum

import streampca
from streampca import PCA

WAYS = [
    ("covariance", "rows"),
    ("gram", "columns"),
    ("krylov", "rows"),
    ("krylov", "columns"),
    ("sketch", "rows"),  # exact, since the data fits its rank
    ("dask-svd", None),
]
SHAPES = {"tall": (620, 130), "wide": (130, 620)}
OPTIONS = [{}, {"center": False}, {"standardize": True}, {"ddof": 0, "precision": "float64"}, {"weighted": True}]
ways = pytest.mark.parametrize(("solver", "side"), WAYS)


@ways
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_every_solver_orientation_and_option(force, solver, side, shape, spectrum):
    force(side, lines=600)
    values = with_spectrum(spectrum, *SHAPES[shape]) + 3
    for options in map(dict, OPTIONS):
        weights = np.random.default_rng(1).integers(0, 4, len(values)) if options.pop("weighted", 0) else None
        pca = PCA(5, solver=solver, threads=1, **options).fit(values, sample_weight=weights)
        assert_exact(pca, values, weights)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spectrum", ["1/i", "repeated"])
def test_solvers_agree_on_signs_where_variances_are_apart_and_on_the_subspace_where_not(force, shape, spectrum):
    values, found = with_spectrum(spectrum, *SHAPES[shape]), []
    for solver, side in WAYS:
        force(side)
        components = PCA(7, solver=solver).fit(values).components_
        found.append(components if spectrum == "1/i" else components.T @ components)
    for other in found[1:]:
        np.testing.assert_allclose(other, found[0], atol=2e-5)


def random_case(random):
    samples, features = random.permutation([random.integers(60, 180), random.integers(520, 900)])
    values = with_spectrum(random.choice(list(SPECTRA)), samples, features, seed=random.integers(1 << 30))
    dtype = np.dtype(random.choice(["f2", "f4", "f4", ">f4", "f8", "f8", "u1", "i1", "i2", ">u2", "i4", "i8", "u8"]))
    if random.random() < 0.3:
        values += np.linspace(0, random.choice([1, 100]), samples)[:, None] * values.std()
    if dtype.kind == "f":
        values += random.choice([0, 10, 10.0 ** {2: 2, 4: 4, 8: 10}[dtype.itemsize]])
        if random.random() < 0.3:
            values[-random.integers(1, 5)] = -9999
        return values.astype(dtype)
    limits = np.iinfo(dtype)
    spread = min(random.choice([20, 3000, 1e9]), limits.max // 4)
    steps = np.rint((values - values.min()) / np.ptp(values) * spread).astype(dtype.newbyteorder("="))
    return (limits.max - steps if random.random() < 0.5 else limits.min + steps).astype(dtype)


@pytest.mark.parametrize("seed", range(90))
def test_any_dtype_offset_drift_outlier_chunking_and_threads(force, tmp_path, seed):
    random = np.random.default_rng(seed)
    values, (solver, side) = random_case(random), WAYS[seed % len(WAYS)]
    if solver in ("covariance", "gram") and (values.shape[0] < values.shape[1]) == (solver == "covariance"):
        values = values.T
    transposed = bool(random.random() < 0.3)
    stored = values.T if transposed else values
    chunks = tuple(int(random.choice([size // 8 + 1, size // 3, size])) for size in stored.shape)
    if seed % 5:
        with h5py.File(path := tmp_path / "data.h5", "w") as file:
            file.create_dataset("data", data=stored, **{"chunks": chunks, "compression": "gzip"} if seed % 4 else {})
    else:
        zarr.create_array(path := tmp_path / "data.zarr", data=stored, chunks=(stored.shape[0] // 2, chunks[1]))
    staging, shared = str(random.choice(["none", "memory", "scratch"])), bool(random.random() < 0.5)
    force(side, lines=int(random.choice([170, 600])), staging=staging, shared=shared)
    source = streampca.open(path, samples=int(transposed), unwritten="fill")
    settings = {"solver": solver, "threads": int(random.integers(1, 4)), "standardize": bool(random.random() < 0.2)}
    pca = PCA(int(random.integers(1, 9)), **settings).fit(source)
    assert_exact(pca, values)
    assert np.array_equal(PCA(pca.n_components, **settings).fit(source).components_, pca.components_)


@ways
@pytest.mark.parametrize("shape", [(2, 1), (2, 5), (7, 1), (12, 30), (30, 12)])
def test_all_components_of_small_data(force, solver, side, shape):
    force(side)
    values = np.random.default_rng(0).standard_normal(shape)
    pca = PCA(solver=solver).fit(values)
    assert pca.n_components_ == min(shape)
    assert_exact(pca, values)
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(values)), values, atol=1e-10)


@ways
@pytest.mark.parametrize("standardize", [False, True])
def test_constant_data_has_no_variance(force, solver, side, standardize):
    force(side)
    values = np.full((600, 110), 14.62, np.float32)
    pca = PCA(3, solver=solver, standardize=standardize, whiten=True).fit(values)
    assert not pca.explained_variance_.any() and not pca.transform(values).any()
    assert_exact(pca, values)


@ways
@pytest.mark.parametrize(("dtype", "scale"), [("f4", 1e-30), ("f4", 1e30), ("f8", 1e-100), ("f8", 1e100)])
def test_values_near_the_limits_of_their_type(force, solver, side, dtype, scale):
    force(side)
    values = (with_spectrum("1/i", 600, 110) * scale).astype(dtype)
    pca = PCA(4, solver=solver).fit(values)
    assert_exact(pca, values)
    np.testing.assert_allclose(pca.transform(values).astype(float).var(axis=0, ddof=1), pca.explained_variance_, 1e-5)


@ways
@pytest.mark.parametrize(("scale", "word"), [(1e-200, "too small"), (1e200, "too large")])
def test_squares_beyond_float64_are_refused(force, solver, side, scale, word):
    force(side)
    with pytest.raises(streampca.DataError, match=word):
        PCA(2, solver=solver).fit(with_spectrum("1/i", 600, 110) * scale)


@ways
@pytest.mark.parametrize("fraction", [0.3, 0.9])
def test_a_fraction_keeps_the_fewest_components_that_exceed_it(force, solver, side, fraction):
    force(side)
    values = with_spectrum("1/i", 200, 620)
    spectrum = np.linalg.svd(deviations(values), compute_uv=False) ** 2
    pca = PCA(fraction, solver=solver).fit(values)
    assert pca.n_components_ == np.searchsorted(spectrum.cumsum() / spectrum.sum(), fraction) + 1
    assert_exact(pca, values)


@pytest.mark.parametrize("solver", ["auto", "covariance", "gram", "dask-svd"])
@pytest.mark.parametrize("scale", [1, 1e-9])
def test_rules_find_the_rank_of_a_signal_in_noise(solver, scale):
    random = np.random.default_rng(0)
    values = random.standard_normal((400, 6)) @ random.standard_normal((6, 40)) + random.standard_normal((400, 40))
    for rule, data in [("mle", values), ("gavish-donoho", values), ("gavish-donoho", values.T)]:
        assert PCA(rule, solver=solver).fit(data * scale).n_components_ == 6


@pytest.mark.parametrize("seed", range(4))
def test_mle_is_scikit_learns(seed):
    from sklearn.decomposition import PCA as Theirs

    random = np.random.default_rng(seed)
    values = random.standard_normal((60, 25)) * np.linspace(1, 3, 25) ** 2
    assert PCA("mle").fit(values).n_components_ == Theirs("mle", svd_solver="full").fit(values).n_components_


@pytest.mark.parametrize("solver", ["krylov", "sketch"])
@pytest.mark.parametrize("rule", ["mle", "gavish-donoho"])
def test_solvers_that_see_only_the_top_say_why_they_have_no_rule(solver, rule):
    with pytest.raises(streampca.UsageError, match="whole spectrum"):
        PCA(rule, solver=solver).fit(np.eye(400))
