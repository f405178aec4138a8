"""Inputs on which the obvious way, or another tool, gives a wrong answer."""

import numpy as np
import pytest
import zarr
from oracle import assert_exact, variances
from spectra import with_spectrum

import streampca
from streampca import PCA
from streampca.solvers import SOLVERS

solvers = pytest.mark.parametrize("solver", ["auto", *SOLVERS])


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@solvers
def test_float32_with_a_large_offset(solver):
    pca = PCA(1, solver=solver).fit(np.float32([[10001, 10000], [10000, 10001]]))
    np.testing.assert_allclose(pca.components_, [[0.5**0.5, -(0.5**0.5)]])
    np.testing.assert_allclose(pca.explained_variance_, 1)


def test_the_mean_of_many_equal_values_is_that_value():
    pca = PCA(1).fit(np.full((200_000, 3), 241, np.float32))
    assert (pca.mean_ == 241).all() and not pca.var_.any() and not pca.explained_variance_.any()


def test_counts_and_products_of_bytes_do_not_overflow(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (100_000, 6), np.uint8)
    PCA(3).partial_fit(values[:50_000]).save(tmp_path / "model.zarr")
    pca = streampca.load(tmp_path / "model.zarr").partial_fit(values[50_000:])
    assert pca.n_samples_seen_ == 100_000
    assert_exact(pca, values)


def test_batches_with_rising_offsets():
    batches = [normal(100, 8, seed=n) + 100 * n for n in range(5)]
    pca = PCA().fit(iter(batches))
    assert pca.explained_variance_ratio_.sum() <= 1 + 1e-15
    assert_exact(pca, np.vstack(batches))


@solvers
def test_ratios_are_shares_of_all_the_variance(solver):
    pca = PCA(2, solver=solver).fit(np.vstack([np.eye(10), -np.eye(10)]))
    assert pca.explained_variance_ratio_.sum() == pytest.approx(0.2)


@solvers
def test_a_whitened_null_direction_scores_zero(solver):
    values = normal(50, 3)[:, [0, 1, 2, 2]]
    scores = PCA(whiten=True, solver=solver).fit_transform(values)
    np.testing.assert_allclose(scores.var(axis=0, ddof=1), [1, 1, 1, 0], atol=1e-12)


@solvers
def test_standardize_tells_a_constant_from_tiny_data(solver):
    values = np.c_[np.full(700, 14.62), normal(700, 4) * 1e-15]
    pca = PCA(standardize=True, solver=solver).fit(values)
    assert pca.explained_variance_.sum() == pytest.approx(4) and pca.scale_[0] == 1
    assert_exact(pca, values)


@solvers
def test_uniform_noise_and_scores_that_equal_a_second_transform(solver):
    values = np.random.default_rng(0).random((600, 60))
    pca = PCA(5, solver=solver)
    assert np.array_equal(pca.fit_transform(values), PCA(5, solver=solver).fit(values).transform(values))
    assert_exact(pca, values)


@solvers
def test_signal_in_the_last_columns_of_small_chunks(tmp_path, solver):
    values = normal(23, 21) * np.r_[np.full(19, 0.01), 5, 7]
    zarr.create_array(tmp_path / "data.zarr", data=values, chunks=(5, 8))
    assert_exact(PCA(2, solver=solver).fit(tmp_path / "data.zarr"), values)


@pytest.mark.parametrize("strong", [[5, 5, 5], [9, 5, 5], [5], [7, 6, 5, 5, 5]])
@pytest.mark.parametrize("weak", [4, 60])
@pytest.mark.parametrize("blur", [0, 1e-9, 1e-4])
def test_mle_keeps_the_strong_variances_however_they_and_the_weak_are_tied(strong, weak, blur):
    sizes = np.r_[strong, np.ones(weak)] * (1 + blur * np.arange(len(strong) + weak))
    assert PCA("mle").fit(np.r_[np.diag(sizes), -np.diag(sizes)].repeat(30, axis=0)).n_components_ == len(strong)


def test_mle_of_rank_deficient_data():
    assert PCA("mle").fit(normal(1000, 9) @ normal(9, 10)).n_components_ == 9


def test_batches_with_fewer_rows_than_k():
    values = normal(40, 12)
    assert_exact(PCA(8).fit(iter(np.split(values, [2, 38]))), values)


def test_a_read_only_float16_map_is_left_as_it_is(tmp_path):
    np.save(tmp_path / "data.npy", values := normal(3000, 20).astype(np.float16))
    mapped = np.load(tmp_path / "data.npy", mmap_mode="r")
    assert_exact(PCA(4).fit(mapped), values)
    assert np.array_equal(mapped, values)


def test_few_samples_of_many_features_need_little_memory():
    values = normal(20, 70_000)
    assert_exact(PCA(5, memory="50MB").fit(values), values)


def test_an_empty_column_is_masked_and_a_stray_nan_is_located():
    values = normal(30, 6)
    values[:, 2] = np.nan
    pca = PCA(2).fit(values)
    values[17, 4] = np.nan
    with pytest.raises(streampca.DataError, match=r"\[17, 4\]"):
        pca.partial_fit(values)
    assert pca.feature_mask_.tolist() == [True, True, False, True, True, True] and pca.n_samples_seen_ == 30


def test_float32_is_used_where_it_holds_and_its_error_is_covered():
    values = (with_spectrum("1/i", 100_000, 48) + 100).astype(np.float32)
    pca = PCA(5).fit(values)
    assert pca.fitted_model.state.products.rounding and pca.passes_ == 1
    assert np.all(np.abs(pca.explained_variance_ - variances(values)[:5]) <= pca.explained_variance_error_)
    assert not PCA(5, precision="float64").fit(values).fitted_model.state.products.rounding


def test_a_late_outlier_sends_the_pass_back_to_float64():
    values = with_spectrum("1/i", 100_000, 48).astype(np.float32)
    values[-3] = -9999
    pca = PCA(5).fit(values)
    assert pca.passes_ == 2
    assert_exact(pca, values)


def test_small_integers_are_multiplied_exactly():
    values = np.random.default_rng(0).poisson(np.linspace(1000, 30_000, 30), (20_000, 30)).astype(np.uint16)
    np.testing.assert_allclose(PCA().fit(values).explained_variance_, variances(values), rtol=1e-12)


@pytest.mark.parametrize("side", ["rows", "columns"])
def test_krylov_finds_what_only_the_later_recording_has(force, side):
    force(side, lines=100)
    values = np.zeros((600, 400))
    values[:300, :200], values[300:, 200:] = with_spectrum("1/i", 300, 200), 3 * with_spectrum("1/i", 300, 200, seed=1)
    assert_exact(PCA(4, solver="krylov").fit(values), values)


def test_krylov_never_passes_off_an_unconverged_answer(tune):
    tune(most_passes=2)
    with pytest.raises(streampca.AccuracyError, match="did not converge"):
        PCA(5, solver="krylov").fit(normal(400, 400))


@pytest.mark.parametrize("standardize", [False, True])
def test_a_sketch_that_discards_stays_within_its_bound(standardize):
    values = with_spectrum("1/i", 1400, 700) * np.logspace(0, 2, 700)
    pca = PCA(10, solver="sketch", standardize=standardize).fit(values)
    truth = variances(values, standardize=standardize)[:10]
    assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_)
    np.testing.assert_allclose(pca.explained_variance_, truth, rtol=0.02)
    np.testing.assert_allclose(pca.var_, values.var(axis=0), rtol=1e-12)


def test_krylov_sees_no_gap_in_nearly_white_data():
    random = np.random.default_rng(0)
    values = np.linalg.qr(random.normal(size=(600, 110)))[0] * (1 + 3e-6 * random.random(110))
    assert_exact(PCA(3, solver="krylov").fit(values), values)


@pytest.mark.parametrize("steps", [0.25, np.linspace(1e-3, 1.1e-3, 48)])
def test_scaled_counts_need_no_second_pass(steps):
    values = (np.rint(with_spectrum("1/i", 100_000, 48) * 150 + 1000) * steps).astype(np.float32)
    pca = PCA(3).fit(values)
    assert pca.fitted_model.state.products.rounding and pca.passes_ == 1
    assert_exact(pca, values)
