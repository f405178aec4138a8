"""Masks, feature weights and confounds."""

import h5py
import nibabel
import numpy as np
import pandas
import pytest
import xarray
from oracle import assert_exact
from reading.plain import along_time

import streampca
from streampca import PCA, DataError, UsageError


@pytest.fixture
def movie(rng):
    """A cube in space, so that no wrong order of axes is caught by its shape."""
    return xarray.DataArray(rng.normal(size=(4, 4, 4, 4)), dims=("time", "z", "y", "x"), coords={"y": np.arange(4.0)})


def mask_of(data, **options):
    return PCA(1).fit(streampca.open(data, **options)).feature_mask_


@pytest.mark.parametrize("dims", ["x y z", "z", "x z", "y", "y x"])
def test_overlays_are_laid_by_name(movie, rng, dims):
    weights = xarray.DataArray(rng.uniform(size=[4] * len(dims.split())), dims=dims.split())
    laid = weights.broadcast_like(movie[0]).transpose("z", "y", "x").values
    np.testing.assert_array_equal(mask_of(movie, mask=weights > weights.min()), laid > laid.min())
    assert_exact(PCA(2).fit(streampca.open(movie, feature_weights=weights)), (movie.values * laid).reshape(4, -1))


@pytest.mark.parametrize("shape", [(4,), (4, 1), (4, 1, 1), (4, 1, 4), (1, 4, 4, 4)])
def test_overlays_without_names_broadcast_as_in_numpy(movie, shape):
    mask = np.arange(np.prod(shape)).reshape(shape) % 3
    np.testing.assert_array_equal(mask_of(movie, mask=mask), np.broadcast_to(mask > 0, (1, 4, 4, 4))[0])


@pytest.mark.parametrize("dims", ["time", "plane x y", "time y x"])
@pytest.mark.parametrize("option", ["mask", "feature_weights"])
def test_a_name_is_never_overruled_by_a_position(movie, unread, option, dims):
    unread()
    with pytest.raises(DataError, match="does not fit"):
        streampca.open(movie, **{option: xarray.DataArray(np.ones([4] * len(dims.split())), dims=dims.split())})


def test_a_mask_may_have_the_sizes_before_select_without_the_axis_that_it_drops(rng):
    mask = rng.random((5, 5)) < 0.7
    found = mask_of(rng.normal(size=(5, 5, 5, 6)), select="1:,1:,2", time=2, mask=mask)
    np.testing.assert_array_equal(found, mask[1:, 1:])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask": np.ones((4, 5))}, r"mask has the shape \(4, 5\).*z 4, y 4, x 4"),
        ({"mask": np.ones((4, 4, 4, 4))}, "does not fit"),
        ({"mask": np.zeros(4)}, "keeps nothing"),
        ({"mask": np.full(4, np.nan)}, "keeps nothing"),
        ({"mask": np.eye(4), "samples": "time,x"}, "different features of different samples"),
        ({"mask": xarray.DataArray(np.ones(4), coords={"y": [3.0, 2, 1, 0]})}, "coordinates along y"),
        ({"mask": "nowhere.nii"}, "^mask: nowhere.nii"),
        ({"feature_weights": [1, 1, np.inf, 1]}, "NaN or infinity"),
        ({"confounds": np.ones((5, 2))}, r"\(5, 2\).*4 time points"),
        ({"confounds": np.eye(4)}, "explain all"),
        ({"confounds": [0, 1, np.inf, 2]}, "infinity"),
        ({"detrend": 3}, "leaves nothing"),
        ({"select": "0:1", "normalize": "demean"}, "one time point"),
        ({"features": "time", "period": 3}, "does not divide"),
        ({"select": "4"}, "out of range"),
        ({"select": "2:2"}, "leaves nothing"),
    ],
)
def test_what_does_not_fit_is_refused_unread(movie, unread, options, message):
    unread()
    with pytest.raises(DataError, match=message):
        streampca.open(movie, **options)


def test_a_mask_among_several_arrays_is_not_said_to_be_chosen_by_dataset(tmp_path, movie):
    with h5py.File(tmp_path / "masks.h5", "w") as file:
        file["a"] = file["b"] = np.ones((4, 4, 4))
        file["c"] = np.ones((4, 4, 4))
    with pytest.raises(UsageError, match=r"^mask: .*a file of its own"):
        streampca.open(movie, mask=tmp_path / "masks.h5")


def test_a_nifti_mask_must_lie_where_the_selection_or_the_file_does(tmp_path, rng):
    affine = np.diag([2.0, 2, 2, 1])
    nibabel.Nifti1Image(rng.normal(size=(5, 4, 3, 6)), affine).to_filename(bold := tmp_path / "bold.nii")
    mask = nibabel.Nifti1Image((rng.random((5, 4, 3)) < 0.7).astype(np.uint8), affine)
    for given in (mask, mask.slicer[1:]):
        np.testing.assert_array_equal(mask_of(bold, select="1:", mask=given), mask.get_fdata()[1:] > 0)
    with pytest.raises(DataError, match="elsewhere in space"):
        streampca.open(bold, mask=mask.slicer[::-1])


def test_labelled_weights_are_never_laid_on_other_labels(tmp_path, rng, movie):
    table = pandas.DataFrame(rng.normal(size=(9, 3)), columns=list("abc"))
    PCA(2).fit(streampca.open(table, feature_weights=1 / table.std())).save(tmp_path / "model.zarr")
    assert_exact(streampca.load(tmp_path / "model.zarr").partial_fit(table), pandas.concat([table / table.std()] * 2))
    with pytest.raises(DataError, match="different coordinates"):
        streampca.open(table, feature_weights=1 / table.std()[::-1])

    weights = abs(movie[0])
    pca = PCA(2).fit(streampca.open(movie, features="time"), sample_weight=weights.transpose("x", "z", "y"))
    assert_exact(pca, movie.values.reshape(4, -1).T, weights.values.ravel())


def test_overlays_are_remembered_by_value(tmp_path, movie):
    np.save(path := tmp_path / "mask.npy", [1, 0, 1, 1])
    weights = np.arange(1.0, 5)
    pca = PCA(2).fit(streampca.open(movie, mask=path, feature_weights=weights))
    scores = pca.transform(movie)
    pca.save(tmp_path / "model.zarr")
    path.unlink()
    weights[:] = 0
    for model in (pca, streampca.load(tmp_path / "model.zarr")):
        np.testing.assert_array_equal(model.transform(movie), scores)


def test_templates_follow_each_input_as_it_was_named(tmp_path, rng, monkeypatch):
    """Also where it is a link into a store of objects, as in a DataLad dataset."""
    runs, rows = rng.normal(size=(2, 3, 2, 2, 9)), []
    for number, values in enumerate(runs):
        (folder := tmp_path / f"sub {number} {{stem}}").mkdir()
        nibabel.Nifti1Image(values, np.eye(4)).to_filename(target := tmp_path / f"object{number}.nii.gz")
        (folder / f"task.{number}.nii.gz").symlink_to(target)
        motion = rng.normal(size=9)
        lines = ["x\tdx", f"{motion[0]}\tn/a", *(f"{a}\t{b}" for a, b in zip(motion[1:], np.diff(motion), strict=True))]
        (folder / f"task.{number}.tsv").write_text("\n".join(lines))
        confounds = np.column_stack([motion, [np.diff(motion).mean(), *np.diff(motion)]])
        rows.append(along_time(values, np.ones(9, bool), confounds=confounds).reshape(-1, 9).T)
    monkeypatch.chdir(tmp_path)
    assert_exact(PCA(2).fit(streampca.open("sub*/*.nii.gz", confounds="{dir}/{stem}.tsv")), np.vstack(rows))


def test_each_input_keeps_its_own_mask_of_samples(tmp_path, rng):
    """Also when series that the first one lacks are masked in all."""
    runs = rng.normal(size=(2, 6, 5))
    runs[:, :, 4] = np.nan
    for number, values in enumerate(runs):
        np.save(tmp_path / f"run{number}.npy", values)
        np.save(tmp_path / f"mask-run{number}.npy", np.arange(5) != number)
    source = streampca.open(tmp_path / "run*.npy", time=0, features="time", mask="{dir}/mask-{stem}.npy")
    pca = PCA(2).fit(source)
    assert_exact(pca, np.vstack([runs[0].T[[1, 2, 3]], runs[1].T[[0, 2, 3]]]))
    np.testing.assert_array_equal(np.isnan(pca.transform(source)[..., 0]), [[1, 0, 0, 0, 1], [0, 1, 0, 0, 1]])
    with pytest.raises(DataError, match="another mask"):
        streampca.open(tmp_path / "run*.npy", mask="{dir}/mask-{stem}.npy")


def test_one_table_of_confounds_serves_one_input(rng):
    values, confounds = rng.normal(size=(9, 3)), rng.normal(size=9)
    for several in ([values, values], iter([values, values])):
        with pytest.raises(UsageError, match="serves one input"):
            streampca.open(several, confounds=confounds)
    pca = PCA(2).fit(streampca.open(values, confounds=confounds))
    with pytest.raises(UsageError, match="confounds"):
        pca.transform(values + 1)
    with pytest.raises(UsageError, match="has none"):
        streampca.open(values, confounds="{stem}.tsv")


def test_confounds_that_repeat_or_differ_in_scale_are_harmless(rng):
    values, useful = rng.normal(size=(12, 4)), rng.normal(size=(12, 2))
    given = np.column_stack([useful * [1e-12, 1e12], useful.sum(axis=1), np.full(12, 0.1), np.full(12, np.nan)])
    expected = along_time(values.T, np.ones(12, bool), confounds=useful).T
    assert_exact(PCA(2).fit(streampca.open(values, confounds=given)), expected)
