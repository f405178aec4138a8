"""What transform, reconstruct and inverse_transform make: labels, types and refusals."""

import numpy as np
import pytest
import xarray

import streampca
from streampca import PCA, DataError, StoreError, UsageError


@pytest.fixture
def movie(rng):
    coords = {"y": [10.0, 20, 30], "time": np.arange(6) / 2, "x": list("abcd")}
    return xarray.DataArray(rng.normal(size=(3, 6, 4)), coords, tuple(coords))


def opened(path, name):
    with xarray.open_dataset(path, engine="zarr" if path.suffix == ".zarr" else "netcdf4") as dataset:
        return dataset[name].load().drop_attrs()


@pytest.mark.parametrize("suffix", ["zarr", "h5"])
@pytest.mark.parametrize("features", ["y,x", "time"])
def test_outputs_carry_the_labels_of_the_input_that_they_came_from(tmp_path, movie, features, suffix):
    pca = PCA().fit(streampca.open([movie, 2 * movie + 1, movie**2], features=features))
    later = movie.assign_coords(time=movie.time + 100)
    scores, data, back = (tmp_path / f"{name}.{suffix}" for name in ("scores", "data", "back"))
    pca.transform(later, scores)
    found = opened(scores, "scores")
    assert found.dims == (("y", "x") if features == "time" else ("time",)) + ("component",)
    assert all(found[dim].equals(later[dim]) for dim in found.dims[:-1])
    assert found.component[0] == 1

    streampca.reconstruct(pca, later, data)
    xarray.testing.assert_allclose(opened(data, "data"), later)
    for given in (scores, found.values):
        pca.inverse_transform(given, back, overwrite=True)
        assert opened(back, "data").dims == later.dims
        np.testing.assert_allclose(opened(back, "data"), later, atol=1e-12)


def test_several_inputs_are_labelled_along_time_or_by_name(tmp_path, movie):
    inputs = [movie, movie.assign_coords(time=movie.time + 3)]
    PCA(2).fit_transform(inputs, out=tmp_path / "frames.zarr")
    np.testing.assert_array_equal(opened(tmp_path / "frames.zarr", "scores").time, np.arange(12) / 2)
    for number in (10, 2):
        np.save(tmp_path / f"run{number}.npy", movie.values + number)
    PCA(2).fit_transform(streampca.open(tmp_path / "run*.npy", time=1, features="time"), out=tmp_path / "maps.zarr")
    names = opened(tmp_path / "maps.zarr", "scores").input.values
    assert [name.rpartition("/")[2] for name in names] == ["run2.npy", "run10.npy"]


def test_batches_are_joined_along_time(movie):
    pca = PCA(2).fit(streampca.open(movie, features="x"))
    np.testing.assert_allclose(pca.transform(iter([movie[:, :4], movie[:, 4:]])), pca.transform(movie), atol=1e-12)
    with pytest.raises(DataError, match="cannot be joined"):
        pca.transform(iter([movie, movie[:2]]))


def test_fewer_components_reconstruct_as_a_smaller_model_does(tmp_path, movie):
    pca, smaller = PCA(4).fit(movie), PCA(2).fit(movie)
    streampca.reconstruct(pca, movie, tmp_path / "data.npy", n_components=2)
    np.testing.assert_allclose(np.load(tmp_path / "data.npy"), smaller.inverse_transform(smaller.transform(movie)))
    assert pca.n_components_ == 4
    with pytest.raises(UsageError, match="has 4 components, not 5"):
        streampca.reconstruct(pca, movie, tmp_path / "more.npy", n_components=np.int64(5))


def test_options_given_later_override_the_remembered_ones(tmp_path, movie):
    pca = PCA(2).fit(streampca.open(movie, select=":,:4"))
    streampca.transform(pca, movie, tmp_path / "late.npy", select=":,4:")
    np.testing.assert_allclose(np.load(tmp_path / "late.npy"), pca.transform(streampca.open(movie))[4:], atol=1e-12)


@pytest.mark.parametrize(("offset", "dtype"), [(2**62, np.int64), (2**40, np.float64), (2**20, np.float32)])
def test_scores_lose_nothing_to_an_offset(rng, offset, dtype):
    counts = rng.integers(0, 50, (30, 4))
    pca = PCA(2).fit(values := (counts + offset).astype(dtype))
    scores = pca.transform(values)
    assert scores.dtype == (np.float32 if dtype is np.float32 else np.float64)
    np.testing.assert_allclose(scores, (counts - counts.mean(axis=0)) @ pca.components_.T, atol=1e-4)


def test_a_feature_of_weight_zero_cannot_be_reconstructed(rng):
    pca = PCA(2).fit(streampca.open(values := rng.normal(size=(9, 3)), feature_weights=[2, 0, -1]))
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(values)), values * [1, np.nan, 1])


def test_what_cannot_be_applied_is_refused_and_leaves_nothing(tmp_path, movie):
    pca, out = PCA(2).fit(movie), tmp_path / "out.zarr"
    for call in (
        lambda: pca.transform(movie.where(movie < 1), out),
        lambda: pca.transform(iter([movie]), out),
        lambda: pca.transform(movie, tmp_path / "out.csv"),
        lambda: pca.inverse_transform(np.ones((5, 3)), out),
        lambda: pca.inverse_transform(np.ones(2), out),
        lambda: streampca.reconstruct(pca, iter([movie]), out),
        lambda: streampca.transform(pca, movie, None),
    ):
        with pytest.raises((DataError, UsageError)):
            call()
        assert not list(tmp_path.iterdir())


def test_an_output_never_replaces_the_model_or_an_input(tmp_path, movie):
    np.save(data := tmp_path / "data.npy", movie.values)
    PCA(2).fit(movie).save(model := tmp_path / "model.zarr")
    for given in (model, streampca.load(model)):
        for out in (model, data):
            with pytest.raises((StoreError, UsageError)):
                streampca.transform(given, data, out, overwrite=True)
    assert streampca.load(model).transform(data).shape == (6, 2)
