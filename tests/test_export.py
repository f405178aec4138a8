"""From a recording, through a fit, to maps that lie where the recording did."""

import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import tifffile

import streampca
from streampca import BudgetError, DataError, OutputExistsError, UsageError

RNG = np.random.default_rng(0)
SCAN = (RNG.normal(size=(6, 5, 4, 3)) * [9, 4, 2]) @ RNG.normal(size=(3, 20)) + 50
MASK = RNG.random((6, 5, 4)) < 0.7
AFFINE = np.array([[0, -2.0, 0, 90], [3, 0, 0, -126], [0, 0, 4, -72], [0, 0, 0, 1]])


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    nib.Nifti1Image(SCAN, AFFINE).to_filename("bold.nii.gz")


def fit(scores=None, **options):
    data = streampca.open("bold.nii.gz", mask=MASK, **options)
    return streampca.fit(data, "pca.zarr", scores=scores, n_components=2)


def assert_maps(path, inside):
    """`inside` is (voxels in the mask, maps), up to the sign of each map."""
    image = nib.load(path)
    maps = image.get_fdata()
    np.testing.assert_allclose(image.affine, AFFINE)
    assert not maps[~MASK].any()
    np.testing.assert_allclose(maps[MASK] * np.sign((maps[MASK] * inside).sum(0)), inside, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("saved", [True, False])
def test_a_models_components(saved):
    pca, rows = fit(), SCAN[MASK].T
    streampca.export("pca.zarr" if saved else pca, "maps.nii.gz")
    assert_maps("maps.nii.gz", np.linalg.svd(rows - rows.mean(0))[2][:2].T)


@pytest.mark.parametrize("scores", ["scores.zarr", "scores.h5"])
def test_scores(scores):
    fit(scores, features="time")
    streampca.export(scores, "maps.nii")
    left, singular, _ = np.linalg.svd(SCAN[MASK] - SCAN[MASK].mean(0))
    assert_maps("maps.nii", left[:, :2] * singular[:2])


def test_a_selection_keeps_its_place():
    streampca.fit(streampca.open("bold.nii.gz", select="2::2,1:,:"), "pca.zarr", n_components=2)
    streampca.export("pca.zarr", "maps.nii")
    assert nib.load("maps.nii").shape == (2, 4, 4, 2)
    np.testing.assert_allclose(nib.load("maps.nii").affine, nib.load("bold.nii.gz").slicer[2::2, 1:].affine)


def test_a_microscopes_maps_keep_their_spacing():
    movie, metadata = SCAN.T.astype("f4"), {"axes": "TZYX", "spacing": 5, "unit": "um"}
    tifffile.imwrite("movie.tif", movie, imagej=True, resolution=(2, 2), metadata=metadata)
    pca = streampca.fit("movie.tif", "pca.zarr", n_components=2)
    streampca.export("pca.zarr", "maps.tif")
    with tifffile.TiffFile("maps.tif") as file:
        np.testing.assert_allclose(file.asarray(), pca.shaped_components_, atol=1e-7)
        assert (file.imagej_metadata["spacing"], file.pages[0].resolution) == (5, (2, 2))


def test_grayordinates():
    places = nib.cifti2.BrainModelAxis.from_mask(MASK, "thalamus_left", AFFINE)
    nib.Cifti2Image(SCAN[MASK].T, (nib.cifti2.SeriesAxis(0, 0.7, 20), places)).to_filename("rest.dtseries.nii")
    pca = streampca.fit("rest.dtseries.nii", "pca.zarr", n_components=2)
    streampca.export("pca.zarr", "maps.dscalar.nii")
    image = nib.load("maps.dscalar.nii")
    assert image.header.get_axis(1) == places
    np.testing.assert_allclose(image.get_fdata(), pca.components_, atol=1e-7)


@pytest.mark.parametrize(
    "path, out, keywords, error, words",
    [
        ("pca.zarr", "maps.nii", {}, UsageError, "scores where it was the samples"),
        ("scores.zarr", "maps.png", {}, UsageError, r"\.tif"),
        ("scores.zarr", "maps.nii", {"memory": 1000}, BudgetError, "would do"),
        ("scores.npy", "maps.nii", {}, DataError, r"\.zarr or \.h5"),
        ("bold.nii.gz", "maps.nii", {}, DataError, "neither a model nor scores"),
        ("absent.zarr", "maps.nii", {}, FileNotFoundError, "absent.zarr"),
        ("pca.zarr", "bold.nii.gz", {"overwrite": True}, OutputExistsError, "never replaced"),
    ],
)
def test_what_is_refused_leaves_nothing(path, out, keywords, error, words):
    pca = fit("scores.zarr", features="time")
    pca.transform("bold.nii.gz", out="scores.npy")
    before = sorted(os.listdir())
    with pytest.raises(error, match=words):
        streampca.export(path, out, **keywords)
    assert sorted(os.listdir()) == before
    np.testing.assert_array_equal(nib.load("bold.nii.gz").get_fdata(), SCAN)


def test_a_model_in_memory_is_held_to_the_budget():
    with pytest.raises(BudgetError, match="exporting 2 maps"):
        streampca.export(fit(), "maps.nii", memory=1000)


def test_scores_that_lost_a_chunk_are_not_exported_as_zeros():
    fit("scores.zarr", features="time")
    next(Path("scores.zarr/scores").glob("c*")).unlink()
    with pytest.raises(DataError, match="lost"):
        streampca.export("scores.zarr", "maps.nii")


def test_only_overwrite_replaces_maps():
    pca = fit()
    streampca.export(streampca.PCA(1).fit("bold.nii.gz"), "maps.nii")
    with pytest.raises(OutputExistsError):
        streampca.export(pca, "maps.nii")
    assert nib.load("maps.nii").shape[-1] == 1
    streampca.export(pca, "maps.nii", overwrite=True)
    assert nib.load("maps.nii").shape[-1] == 2
