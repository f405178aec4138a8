"""Which axis is time, how often it was sampled, and what its dates are: asked for or read, never guessed."""

import nibabel
import numpy as np
import pytest
import xarray as xr
from oracle import assert_exact

import streampca
from streampca import PCA, DataError, UsageError

PIXELS = np.random.default_rng(0).normal(100, 5, (40, 24))
"""Pixels × seconds."""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dff(series, dark=0):
    """Return ΔF/F along the last axis."""
    means = series.mean(axis=-1, keepdims=True)
    return np.where(means > dark, (series - means) / np.where(means > dark, means - dark, 1), 0)


@pytest.mark.parametrize("axes", [{"samples": 0}, {"samples": 1}, {"features": 0}, {"features": -1}])
@pytest.mark.parametrize(
    "step", [{"normalize": "dff"}, {"detrend": 1}, {"missing": "mean"}, {"confounds": np.ones(40)}, {"bin": 2}]
)
def test_a_table_with_chosen_axes_and_a_step_needs_its_time_axis(axes, step):
    with pytest.raises(UsageError, match="--time 0 if each row is a time point, or --time 1"):
        streampca.open(PIXELS, **axes, **step)


def test_a_table_with_time_as_features_needs_its_time_axis_and_the_model_remembers_it():
    with pytest.raises(UsageError, match="--time 1"):
        streampca.open(PIXELS, features="time")
    pca = PCA(2).fit(streampca.open(PIXELS[:30], features="time", time=1, normalize="dff"))
    assert_exact(pca.partial_fit(PIXELS[30:]), dff(PIXELS))


@pytest.mark.parametrize(
    "options, matrix",
    [
        ({"normalize": "dff"}, dff(PIXELS.T).T),
        ({"samples": "time", "normalize": "dff"}, dff(PIXELS.T).T),
        ({"samples": 1}, PIXELS.T),
        ({"features": 1}, PIXELS),
    ],
)
def test_a_table_that_leaves_no_doubt_needs_none(options, matrix):
    assert_exact(PCA(2).fit(streampca.open(PIXELS, **options)), matrix)


def test_a_table_that_names_its_time_axis_needs_none():
    labelled = xr.DataArray(PIXELS, dims=("pixel", "time"))
    assert_exact(PCA(2).fit(streampca.open(labelled, samples=0, normalize="dff")), dff(PIXELS))
    with pytest.raises(UsageError, match="which axis is time"):
        streampca.open(labelled.rename(time="frame"), samples="pixel", normalize="dff")


def test_the_remedy_for_a_cube_of_spectra_works():
    with pytest.raises(UsageError, match="--features 2"):
        streampca.open(cube := PIXELS.reshape(5, 8, 24))
    assert_exact(PCA(2).fit(streampca.open(cube, features=2)), PIXELS)


@pytest.mark.parametrize("settings", [{}, {"n_components": 2}])
def test_the_remedy_for_a_nifti_with_its_series_on_the_fifth_axis_works(settings):
    nibabel.Nifti1Image(PIXELS.reshape(2, 4, 5, 1, 24), np.eye(4)).to_filename("a.nii")
    with pytest.raises(streampca.StreamPCAError, match="--time 4"):
        streampca.fit("a.nii", "m.zarr", **settings)
    assert_exact(streampca.fit("a.nii", "m.zarr", time=4, **settings), PIXELS.T)


@pytest.mark.parametrize("dark", [0, 100])
@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("features", [None, "time"])
def test_a_series_not_above_the_dark_level_becomes_zero_and_is_placed_in_its_file(dark, solver, features):
    movies = PIXELS.reshape(2, 4, 5, 24) + dark
    movies[1, 2, 3] -= 103
    movies[1, 3, 0] = dark
    for name, movie in zip("ab", movies, strict=True):
        np.save(name, movie)
    source = streampca.open("?.npy", time=2, select="1:", features=features, normalize=f"dff:{dark}")
    pca, expected = PCA(2, solver=solver).fit(source), dff(movies[:, 1:], dark).reshape(2, 15, 24)
    assert_exact(pca, expected.reshape(30, 24) if features else np.hstack(expected).T)
    assert "2 series divided by zero" in pca.summary()
    assert "the first is [2, 3, :] (axis_0, axis_1, time) of b.npy" in pca.summary()


def nifti(name, interval, unit="sec", length=24):
    values = np.random.default_rng(ord(name)).normal(size=(2, 4, 5, length))
    image = nibabel.Nifti1Image(values, np.eye(4))
    image.header.set_zooms((1, 1, 1, interval))
    image.header.set_xyzt_units("mm", unit)
    image.to_filename(f"{name}.nii")
    return f"{name}.nii"


def netcdf(name, times, **attrs):
    values = np.random.default_rng(ord(name)).normal(size=(len(times), 6))
    coords = {"time": ("time", np.asarray(times), attrs)}
    xr.DataArray(values, dims=("time", "x"), coords=coords, name="v").to_netcdf(f"{name}.nc")
    return f"{name}.nc"


@pytest.mark.parametrize("step", [{}, {"period": 6}])
@pytest.mark.parametrize(
    "write, said",
    [
        (lambda: [nifti("a", 2), nifti("b", 0.72)], "every 0.72 s, not every 2 s"),
        (lambda: [nifti("a", 2), nifti("b", 2, "msec")], "every 0.002 s, not every 2 s"),
        (lambda: [netcdf("a", np.arange(24), units="s"), netcdf("b", np.arange(24), units="min")], "every 60 s, not"),
        (lambda: [netcdf("a", np.arange(24), units="s"), netcdf("b", np.arange(24), units="µs")], "every 1e-06 s"),
        (lambda: [netcdf("a", np.arange(24), units="months"), netcdf("b", np.arange(24), units="d")], "every 86400"),
    ],
)
def test_other_sampling_rates_are_refused_where_time_is_the_features(write, said, step):
    first, second = write()
    with pytest.raises(DataError, match=said):
        streampca.open([first, second], features="time", **step)
    for path, out in ((first, "a.zarr"), (second, "b.zarr")):
        streampca.fit(path, out, features="time", **step)
    with pytest.raises(DataError, match=said):
        streampca.update("a.zarr", second)
    with pytest.raises(DataError, match=said):
        streampca.merge(["a.zarr", "b.zarr"], "both.zarr")
    assert PCA(2).fit([first, second]).n_samples_seen_ == 48


def test_rates_are_compared_although_the_first_input_states_none():
    with pytest.raises(DataError, match=r"c\.nii does not match b\.nii: it has a time point every 3 s"):
        streampca.open([nifti("a", 1, "unknown"), nifti("b", 2), nifti("c", 3)], features="time")


MONTHS = np.cumsum([31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31] * 2)


@pytest.mark.parametrize(
    "write",
    [
        lambda: [nifti("a", 2), nifti("b", 2000, "msec")],
        lambda: [nifti("a", 1 / 30.01), nifti("b", 1 / 29.98)],
        lambda: [nifti("a", 2), nifti("b", 1, "unknown")],
        lambda: [netcdf("a", MONTHS[:11], units="days"), netcdf("b", MONTHS[2:13] * 24, units="hours")],
        lambda: [netcdf("a", MONTHS[:3], units="days"), netcdf("b", MONTHS[5:8], units="days")],
        lambda: [netcdf("a", MONTHS, units="days"), netcdf("b", np.arange(24), units="months")],
        lambda: [netcdf("a", np.arange(24), units="s"), netcdf("b", np.r_[:12, 30:42], units="s")],
    ],
)
def test_rates_that_agree_or_are_not_stated_are_taken(write):
    assert PCA(2).fit(streampca.open(write(), features="time")).n_components_ == 2


def test_selecting_every_other_time_point_halves_the_rate():
    pca = PCA(2).fit(streampca.open(nifti("a", 2), features="time"))
    assert pca.transform(streampca.open(nifti("b", 1, length=48), features="time", select="...,::2")).shape[-1] == 2


@pytest.mark.parametrize("out", ["s.zarr", "s.h5"])
@pytest.mark.parametrize(
    "first, second",
    [
        ({"units": "days since 2000-01-01"}, {"units": "hours since 2001-03-01 06:00:00", "long_name": "time"}),
        ({"units": "days since 2000-01-01"}, {"units": "days since 2004-02-27", "calendar": "proleptic_gregorian"}),
        (
            {"units": "days since 2000-01-01", "calendar": "360_day"},
            {"units": "days since 2000-02-30", "calendar": "360_day"},
        ),
        (
            {"units": "days since 2000-01-01", "calendar": "noleap"},
            {"units": "days since 2004-02-27", "calendar": "365_day"},
        ),
    ],
)
def test_dates_of_other_epochs_are_converted(first, second, out):
    paths = [netcdf("a", np.arange(5), **first), netcdf("b", np.arange(5) * 1.5, **second)]
    PCA(2).fit_transform(paths, out=out)
    expected = np.concatenate([xr.load_dataset(path).time.values for path in paths])
    found = xr.load_dataset(out, engine="zarr" if out.endswith("zarr") else "netcdf4").time.values
    assert list(map(str, found)) == list(map(str, expected))


@pytest.mark.parametrize("epoch", ["2000-01-06  12:00", "2000-1-6 12", "2000-01-06T12", "2000-01-06 6:00 -6:00"])
def test_an_epochs_time_of_day_counts_however_it_is_written(epoch):
    paths = [netcdf("a", np.arange(5), units="days since 2000-01-01"), netcdf("b", [0, 1], units=f"days since {epoch}")]
    PCA(2).fit_transform(paths, out="s.zarr")
    assert xr.open_zarr("s.zarr", decode_times=False).time.values[5:].tolist() == [5.5, 6.5]


def test_dates_of_calendars_that_cannot_be_joined_are_left_out_with_a_warning(caplog):
    units = "days since 2000-01-01"
    paths = [netcdf("a", np.arange(5), units=units), netcdf("b", np.arange(5), units=units, calendar="360_day")]
    PCA(2).fit_transform(paths, out="s.zarr")
    assert "time" not in xr.open_zarr("s.zarr").coords and "cannot be joined" in caplog.text
