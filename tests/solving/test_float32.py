"""float32 products keep promise 1, and their stated error covers the true one."""

import numpy as np
import pytest
from oracle import assert_exact, variances
from solving import float32_search
from spectra import with_spectrum

from streampca import PCA
from streampca.numerics.block_product import Probe
from streampca.numerics.products import Precision, Products, Shifted
from streampca.numerics.workspace import Workspace


@pytest.fixture
def always_rounding(tune):
    tune(float32_margin=100)


def assert_exact_and_covered(pca, values):
    assert_exact(pca, values)
    truth = variances(values, standardize=pca.standardize)[: pca.n_components_]
    assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def copies(rows):
    return (10 * normal(rows, 1) + normal(rows, 4, seed=1)).repeat(64, axis=1)


def trigger(rows):
    values, on = (
        normal(rows, 8) @ normal(8, 96) / 2 + normal(rows, 96),
        np.arange(rows) // 8 % 2 * (np.arange(rows) > 3000),
    )
    return np.c_[32768 * on, values + 12 * on[:, None]]


def square_wave(rows):
    return np.c_[np.arange(rows) // 5 % 3 // 2 * 1234.567, normal(rows, 200)]


def spike(rows):
    """Under it, the squares of the next few hundred rows are dropped from a float32 sum."""
    values = normal(rows, 64) * 0.01
    values[:, 0] = np.sign(values[:, 0])
    values[rows // 2 + 1, 0] = 6000
    return values


@pytest.mark.parametrize("make, count", [(copies, 3), (trigger, 5), (square_wave, 1), (spike, 1)])
@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("standardize", [False, True])
def test_data_that_rounds_one_way(always_rounding, make, count, solver, standardize):
    values = make(8000).astype(np.float32)
    values = values.T if solver == "gram" else values
    assert_exact_and_covered(PCA(count, solver=solver, standardize=standardize).fit(values), values)


@pytest.mark.parametrize("make", [copies, trigger, square_wave, spike, lambda rows: normal(rows, 64)])
@pytest.mark.parametrize("in_turn", [False, True])
def test_the_probes_find_the_error_along_each_eigenvector(make, in_turn):
    values = make(24_000).astype(np.float32)
    products, shift = Products.empty(values.shape[1]), np.zeros(values.shape[1], np.float32)
    for part in np.split(values, 24):
        products.add(Shifted(part, shift), Precision("rounded", probes_in_turn=in_turn), Workspace())
    matrix = products.symmetric()
    spectrum, vectors = np.linalg.eigh(matrix)
    spectrum, vectors = spectrum[:-4:-1], vectors.T[:-4:-1]
    truth = np.linalg.norm(vectors @ (matrix - values.T.astype(float) @ values), axis=1)
    stated = products.rounding.errors(spectrum, vectors, matrix.diagonal())
    assert np.all(truth <= stated) and stated[0] < 1e-4 * spectrum[0]


@pytest.mark.parametrize("turn", range(8))
def test_a_late_event_on_two_channels_gets_every_probe(turn):
    values = normal((16 + turn) * 600, 64).astype(np.float32)
    values[-600:, :2] = np.resize([31.7, -31.7, 0.3], 600)[:, None]
    products, precision = Products.empty(64), Precision("rounded", probes_in_turn=True)
    for part in np.split(values, 16 + turn):
        before = products.rounding and products.rounding.image.copy()
        products.add(Shifted(part, np.zeros(64, np.float32)), precision, Workspace())
        probes_used = np.count_nonzero((products.rounding.image - (0 if before is None else before)).any(axis=0))
        assert probes_used == 8 or np.abs(part).max() < 30


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_means_are_not_rounded_so_that_distant_runs_can_be_joined(dtype, solver):
    values = (np.sign(with_spectrum("1/i", 20_000, 200)) * 0.1 + normal(200) / 30).astype(dtype)
    np.testing.assert_allclose(PCA(1, solver=solver).fit(values).mean_, values.mean(axis=0, dtype=float), atol=1e-13)


@pytest.mark.parametrize("size", [1e-25, 1e25])
def test_a_late_column_beyond_the_range_of_float32_keeps_its_variance(always_rounding, size):
    values = with_spectrum("1/i", 60_000, 48)
    values[:, 5] = size * np.resize([1, -1], 60_000) * (np.arange(60_000) >= 50_000)
    assert_exact(PCA(2, standardize=True).fit(values), values)


@pytest.mark.parametrize("standardize", [False, True])
def test_ordinary_data_takes_one_pass_in_float32_whatever_its_units(standardize):
    values = with_spectrum("1/i", 100_000, 64) * (np.logspace(-6, 6, 64) if standardize else 1e9)
    pca = PCA(8, standardize=standardize).fit(values := values.astype(np.float32))
    assert pca.fitted_model.state.products.rounding and pca.passes_ == 1
    assert_exact_and_covered(pca, values)


def test_krylov_makes_no_pass_in_float64_over_ordinary_data(monkeypatch, force):
    force("rows")
    precisions, probe = [], Probe.of
    monkeypatch.setattr(Probe, "of", lambda rows, rounded: precisions.append(rounded) or probe(rows, rounded=rounded))
    values = normal(6000, 100) / np.sqrt(np.arange(1, 101)) @ normal(100, 1500, seed=1) + normal(6000, 1500, seed=2)
    PCA(40, solver="krylov").fit(values.astype(np.float32))
    assert all(precisions)


def test_a_gram_matrix_whose_vectors_are_good_enough_is_not_made_again(always_rounding):
    values = np.rint(with_spectrum("1/i", 200, 20_000) * 9000 + normal(200, 20_000) * 300).astype(np.int16)
    pca = PCA(100, solver="gram").fit(values)
    assert pca.passes_ == 2
    assert_exact_and_covered(pca, values)


@pytest.mark.parametrize("seed", range(12))
def test_a_slice_of_the_search(tune, seed):
    tune(as_if_large=False)  # its matrices are large enough by themselves
    assert not (outcome := float32_search.run(seed)).failed, outcome
