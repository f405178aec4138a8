"""Which axis is what, and how inputs join."""

import nibabel
import numpy as np
import pytest
import tifffile
import xarray
from oracle import assert_exact

import streampca
from streampca import PCA, DataError, UsageError


def labelled(values, dims, **coords):
    return xarray.DataArray(values, dims=dims.split(), coords=coords)


@pytest.mark.parametrize(
    ("dims", "shape", "options", "read_as"),
    [
        (None, (6, 4), {}, "samples sample 6; features feature 4"),
        (None, (6, 4), {"time": 0, "features": "time"}, "samples sample 4; features time 6"),
        (None, (6, 4), {"samples": 1}, "samples sample 4; features feature 6"),
        (None, (6, 4, 3), {"time": -1}, "samples time 3; features axis_0 6, axis_1 4"),
        (None, (6, 4, 3), {"samples": "1"}, "samples time 4; features axis_0 6, axis_2 3"),
        (None, (6, 4, 3), {"samples": "1, 0"}, "samples axis_0 6, axis_1 4; features feature 3"),
        (None, (6, 4, 3), {"samples": np.array([0, 1])}, "samples axis_0 6, axis_1 4; features feature 3"),
        (None, (6, 4, 3), {"select": "0", "time": 1}, "samples time 3; features feature 4"),
        ("y t x", (6, 4, 3), {}, "samples t 4; features y 6, x 3"),
        ("y t x", (6, 4, 3), {"features": "time"}, "samples y 6, x 3; features t 4"),
        ("y t x", (6, 4, 3), {"samples": ["time", "x"]}, "samples t 4, x 3; features y 6"),
        ("y t x", (6, 4, 3), {"time": "x"}, "samples x 3; features y 6, t 4"),
        ("y t x", (6, 4, 3), {"select": "...,1:"}, "samples t 4; features y 6, x 2"),
        ("component time", (6, 4), {}, "samples time 4; features component_0 6"),
    ],
)
def test_axes_are_read_as_documented(dims, shape, options, read_as):
    values = np.zeros(shape)
    assert repr(streampca.open(labelled(values, dims) if dims else values, **options)).endswith(f": {read_as}>")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"features": "time"},
        {"samples": "0,1", "normalize": "dff"},
        {"samples": "0,1", "missing": "mean"},
        {"samples": "0,1", "bin": 3},
        {"samples": "0,1", "mask": np.ones((6, 4))},
    ],
)
def test_time_is_asked_for_where_the_result_depends_on_it(options):
    with pytest.raises(UsageError, match=r"\(6, 4, 3\).*--time"):
        streampca.open(np.zeros((6, 4, 3)), **options)


def test_volumes_in_files_of_their_own_are_pointed_to_stack(tmp_path, rng):
    volumes = rng.normal(size=(11, 3, 4, 2))
    for number, volume in enumerate(volumes):
        nibabel.Nifti1Image(volume, np.eye(4)).to_filename(tmp_path / f"f{number}.nii")
    with pytest.raises(UsageError, match="--stack"):
        streampca.open(tmp_path / "f*.nii")
    pca = PCA(2).fit(streampca.open(tmp_path / "f*.nii", stack=True))
    expected = (volumes.reshape(11, -1) - pca.mean_) @ pca.components_.T
    for again in (tmp_path / "f*.nii", list(volumes), volumes, volumes.reshape(11, -1)):  # f2 comes before f10
        np.testing.assert_allclose(pca.transform(again), expected, atol=1e-12)


def test_tiffs_are_stacked_if_single_and_asked_about_if_not(tmp_path, rng):
    movie = rng.integers(0, 200, (3, 5, 6, 7), np.uint8)
    for number, pages in enumerate(movie):
        tifffile.imwrite(tmp_path / f"pages{number}.tif", pages)
        tifffile.imwrite(tmp_path / f"single{number}.tif", pages[0])
    assert_exact(PCA(2).fit(tmp_path / "single*.tif"), movie[:, 0].reshape(3, -1))
    with pytest.raises(UsageError, match=r"--stack.*--time"):
        streampca.open(tmp_path / "pages*.tif")
    assert_exact(PCA(2).fit(streampca.open(tmp_path / "pages*.tif", stack=True)), movie.reshape(3, -1))
    assert_exact(PCA(2).fit(streampca.open(tmp_path / "pages*.tif", time=0)), movie.reshape(15, -1))


def test_a_table_is_not_averaged_along_a_guessed_axis(rng):
    movie = rng.normal(size=(8, 4, 6))
    pca = PCA(2).fit(streampca.open(movie, time=0, features="time", period=4))
    with pytest.raises(DataError, match="averages time points"):
        pca.transform(movie.reshape(8, -1).T)


def test_a_square_table_that_names_time_is_not_taken_for_flat_rows(rng):
    movie = labelled(rng.normal(size=(6, 2, 3)), "time y x")
    pca = PCA(2).fit(streampca.open(movie, features="time"))
    found = pca.transform(labelled(movie.values.reshape(6, 6), "time pixel"))
    np.testing.assert_allclose(found, pca.transform(movie).reshape(6, 2), atol=1e-12)


def test_a_flat_table_takes_no_option_that_it_would_ignore(tmp_path, rng):
    pca = PCA(2).fit(streampca.open(rng.normal(size=(6, 2, 3)), time=0))
    with pytest.raises(UsageError, match="select does not apply"):
        streampca.transform(pca, rng.normal(size=(9, 6)), tmp_path / "s.npy", select="3:")


def test_a_source_takes_further_options_but_not_another_dataset(tmp_path, rng):
    np.savez(path := tmp_path / "two.npz", a=(a := rng.normal(size=(9, 3))), b=-a)
    source = streampca.open(path, dataset="a")
    assert_exact(PCA(2).fit(streampca.open(source, select="2:")), a[2:])
    with pytest.raises(UsageError, match="give its paths"):
        streampca.open(source, dataset="b")
    with pytest.raises(UsageError, match="in one call"):
        PCA(2).fit([source, source])


SQUARE = np.arange(54.0).reshape(6, 3, 3)
FIRST = labelled(SQUARE, "time y x", y=[0.0, 1, 2])


@pytest.mark.parametrize("options", [{}, {"features": "time"}])
@pytest.mark.parametrize(
    ("other", "cause"),
    [
        (FIRST[:, :2], "shape"),
        (FIRST.transpose("time", "x", "y"), "axes"),
        (FIRST[:, ::-1], "other labels along y"),
    ],
)
def test_inputs_that_disagree_are_refused_unread(unread, other, cause, options):
    unread()
    with pytest.raises(DataError, match=cause):
        streampca.open([FIRST, other], **options)


@pytest.mark.parametrize("options", [{}, {"features": "time"}, {"stack": True}])
def test_files_elsewhere_in_space_are_refused_unread(tmp_path, unread, options):
    for number, affine in enumerate([np.eye(4), np.eye(4), np.diag([-1.0, 1, 1, 1])]):
        nibabel.Nifti1Image(np.zeros((3, 3, 2, 5)), affine).to_filename(tmp_path / f"run{number}.nii.gz")
    unread()
    with pytest.raises(DataError, match=r"run2.nii.gz.*elsewhere in space"):
        streampca.open(tmp_path / "run*.nii.gz", **options)


def test_a_model_refuses_other_features_unread(tmp_path, unread):
    pca = PCA(1).fit(FIRST)
    unread()
    for other in (
        FIRST[:, :2],
        FIRST.transpose("time", "x", "y"),
        FIRST[:, ::-1],
        streampca.open(FIRST, mask=[1, 1, 0]),
    ):
        for call in (pca.transform, pca.partial_fit):
            with pytest.raises(DataError, match="does not match the model"):
                call(other)
