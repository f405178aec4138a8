"""Missing and unwritten values, and series that leave nothing to divide by."""

import numpy as np
import pytest
import xarray
from oracle import assert_exact
from reading.plain import along_time, write

import streampca
from streampca import PCA, DataError, UsageError

SOLVERS = ("covariance", "gram", "krylov", "sketch", "dask-svd")


@pytest.fixture
def movie(rng):
    return rng.normal(size=(12, 3, 4))


def fit(data, solver="auto", **options):
    return PCA(2, solver=solver).fit(streampca.open(data, time=0, **options))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{}, {"normalize": "zscore"}, {"features": "time", "bin": 2}])
def test_a_stray_nan_is_located_in_the_file_past_an_empty_series(movie, cut, solver, options):
    movie[:, 1, 1] = movie[7, 2, 3] = np.nan
    cut()
    with pytest.raises(DataError, match=r"NaN.* at \[7, 2, 3\].*--missing"):
        fit(movie, solver, select="2:,1:,1::2", **options)


@pytest.mark.parametrize("normalize", [None, "dff", "zscore"])
@pytest.mark.parametrize("missing", ["error", "drop-samples", "mean"])
def test_infinity_is_always_an_error_unless_it_is_masked(movie, missing, normalize):
    pca = fit(movie, missing=missing, normalize=normalize)
    movie[5, 1, 2] = -np.inf
    for call in (pca.transform, pca.partial_fit, lambda data: fit(data, missing=missing, normalize=normalize)):
        with pytest.raises(DataError, match=r"infinity at \[5, 1, 2\]"):
            call(movie)
    assert fit(movie, missing=missing, normalize=normalize, mask=[1, 1, 0, 1]).n_samples_seen_ == 12


def test_only_the_first_run_decides_which_series_are_masked(movie):
    holed = movie.copy()
    holed[:, 0, 0] = np.nan
    assert_exact(fit([holed, movie + 1]), np.vstack([movie, movie + 1]).reshape(24, -1)[:, 1:])
    for missing, message in {"error": "holds a NaN", "mean": "no mean"}.items():
        with pytest.raises(DataError, match=message):
            fit([movie, holed], missing=missing)


@pytest.mark.parametrize("features", ["time", "y,x"])
def test_they_stay_masked_in_an_input_that_has_time_elsewhere(movie, features):
    movie[:, 0, 1] = np.nan
    labelled = xarray.DataArray(movie, dims=("time", "y", "x"))
    pca = PCA(2).fit(streampca.open(labelled, features=features))
    np.testing.assert_allclose(pca.transform(labelled.transpose("y", "x", "time")), pca.transform(labelled))


def test_what_missing_values_leave_too_little_of_is_refused(movie):
    with pytest.raises(DataError, match="nothing but NaN"):
        fit(movie * np.nan)
    movie[3:, 0, 0] = np.nan
    with pytest.raises(DataError, match="3 time points, so detrend=2"):
        fit(movie, missing="drop-samples", detrend=2)
    with pytest.raises(UsageError, match="unevenly"):
        fit(movie, missing="drop-samples", samples="0,1", normalize="demean")
    movie[:3, 0, 1] = np.nan
    with pytest.raises(DataError, match="no sample"):
        fit(movie, missing="drop-samples")


@pytest.mark.parametrize("suffix", ["h5", "zarr"])
def test_unwritten_time_points_are_refused_by_default(tmp_path, movie, unread, suffix):
    path = write(tmp_path / f"movie.{suffix}", movie, (1, 3, 4), np.arange(12) < 9)
    assert_exact(fit(path, select=":9"), movie[:9].reshape(9, -1))
    assert_exact(fit(path, unwritten="skip"), movie[:9].reshape(9, -1))
    unread()
    with pytest.raises(DataError, match="3 of 12 time points are unwritten, the first being 9"):
        fit(path)
    with pytest.raises(DataError, match="none of it is stored"):
        fit(path, select="9:", unwritten="skip")
    with pytest.raises(DataError, match="one time point"):
        fit(path, select="8:", unwritten="skip", normalize="zscore")


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(
    ("series", "options"),
    [
        ([14.62] * 12, {"normalize": "zscore"}),
        ([np.nan] + [0.1] * 11, {"normalize": "zscore", "missing": "mean"}),
        (np.linspace(0.1, 7.3, 12), {"normalize": "zscore", "detrend": 1}),
        ([0.1, -0.1, 0.7, -0.7, 0.3, -0.3] * 2, {"normalize": "dff"}),
        ([0.1] * 12, {"normalize": "dff:0.1"}),
    ],
)
def test_rounding_is_not_blown_up_into_a_signal(movie, cut, is_cut, series, options):
    movie += 10
    movie[:, 0, 0] = series
    if is_cut:
        cut()
    pca = fit(movie, **options)
    assert pca.var_[0] == pca.mean_[0] == 0
    assert "note: 1 series divided by zero" in pca.summary()


@pytest.mark.parametrize("is_cut", [False, True])
@pytest.mark.parametrize(("offset", "unit"), [(2**62, 1), (2.0**40, 1.0), (0.0, 2.0**-200)])
def test_the_steps_lose_nothing_to_an_offset_or_a_scale(rng, cut, is_cut, offset, unit):
    counts = rng.integers(0, 50, (12, 5))
    if is_cut:
        cut()
    options = {"detrend": 2, "normalize": "zscore"}
    assert_exact(fit(counts * unit + offset, **options), along_time(counts.T, np.ones(12, bool), **options).T)


def test_values_whose_squares_overflow_are_refused(movie):
    for normalize in (None, "zscore"):
        with pytest.raises(DataError, match="too large"):
            fit(movie * 1e200, normalize=normalize)
