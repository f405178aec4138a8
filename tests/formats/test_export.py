"""Exported maps land where the input's voxels were."""

import json

import nibabel as nib
import numpy as np
import pytest
import tifffile

from streampca import formats
from streampca.errors import UsageError
from streampca.formats.geometry import select_geometry
from streampca.formats.imaging.export import write_maps

VOLUMES = np.random.default_rng(0).normal(size=(8, 7, 6, 3)).astype(np.float32)
MAPS = np.moveaxis(VOLUMES, -1, 0)
SFORM = np.array([[0.5, -2.0, 0, 90], [3, 0, 0, -126], [0, 0, 4, -72], [0, 0, 0, 1]])
QFORM = np.array([[-2.0, 0, 0, 10], [0, 3, 0, 20], [0, 0, 4, 30], [0, 0, 0, 1]])
MICROSCOPE = {
    "spacing": {"z": 5000, "y": 0.25, "x": 0.5},
    "units": {"z": "nanometer", "y": "micrometer", "x": "micrometer"},
}


def geometry_of(path):
    return json.loads(json.dumps(formats.open_path(str(path)).header.geometry))


@pytest.fixture
def scan(tmp_path):
    image = nib.Nifti1Image(VOLUMES, None)
    image.set_qform(QFORM, "scanner")
    image.set_sform(SFORM, "mni")
    image.header.set_xyzt_units("mm", "sec")
    image.to_filename(tmp_path / "in.nii")
    return geometry_of(tmp_path / "in.nii")


def test_nifti_keeps_both_affines_their_codes_and_the_unit(tmp_path, scan):
    write_maps(path := str(tmp_path / "out.nii.gz"), np.where(MAPS > 1, np.nan, MAPS).astype(float), "xyz", scan)
    image = nib.load(path)
    np.testing.assert_array_equal(image.dataobj, np.where(VOLUMES > 1, 0, VOLUMES))
    np.testing.assert_allclose([image.get_qform(), image.get_sform()], [QFORM, SFORM], atol=1e-6)
    assert (image.header["qform_code"], image.header["sform_code"], image.get_data_dtype()) == (1, 4, np.float32)
    assert image.header.get_xyzt_units()[0] == "mm"


def test_a_selection_lands_in_the_same_place(tmp_path, scan):
    selected = select_geometry(scan, [range(7, 0, -2), 3, range(2, 6), range(3)], ["x", "y", "z", "time"])
    write_maps(path := str(tmp_path / "out.nii"), MAPS[:, 7:0:-2, 3, 2:6], ["x", "z"], selected)
    image = nib.load(path)
    assert image.shape == (4, 1, 4, 3) and image.dataobj[2, 0, 1, 1] == VOLUMES[3, 3, 3, 1]
    for ours, theirs in ((image.get_sform(), SFORM), (image.get_qform(), QFORM)):
        np.testing.assert_allclose(ours @ [2, 0, 1, 1], theirs @ [3, 3, 3, 1], atol=1e-5)


def test_nifti_without_an_affine_takes_the_spacing_or_the_identity(tmp_path):
    write_maps(path := str(tmp_path / "out.nii.gz"), MAPS, "zyx", MICROSCOPE)
    np.testing.assert_array_equal(nib.load(path).dataobj, MAPS.T)
    np.testing.assert_array_equal(nib.load(path).affine, np.diag([0.5, 0.25, 5, 1]))
    write_maps(path, np.ones((2, 40_000)), ["dim_1"], {})
    assert nib.load(path).shape == (40_000, 1, 1, 2)
    np.testing.assert_array_equal(nib.load(path).affine, np.eye(4))


def test_tiff_is_a_hyperstack_with_spacing(tmp_path):
    geometry = select_geometry(MICROSCOPE, [range(8), range(7), range(0, 12, 2)], "zyx")
    write_maps(path := str(tmp_path / "out.tif"), MAPS, "zyx", geometry)
    with tifffile.TiffFile(path) as tiff:
        assert tiff.is_imagej and tiff.series[0].axes == "TZYX"
        np.testing.assert_array_equal(tiff.asarray(), MAPS)
    assert geometry_of(path)["spacing"] == {"x": 1, "y": 0.25, "z": 5}


@pytest.mark.parametrize("maps", [MAPS, MAPS[:, 0]])
def test_unnamed_axes_go_to_tiff_as_they_are(tmp_path, maps):
    write_maps(path := str(tmp_path / "out.tiff"), maps, ["a", "b", "d"][: maps.ndim - 1], {})
    np.testing.assert_array_equal(tifffile.imread(path), maps)


@pytest.mark.parametrize("ending", [".dscalar.nii", ".pscalar.nii"])
def test_cifti_keeps_the_places_that_were_selected(tmp_path, ending):
    places = nib.cifti2.BrainModelAxis.from_surface(np.array([0, 3, 4, 9]), 10, "cortex_left")
    places += nib.cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 2)), "thalamus_left", QFORM)
    if ending == ".pscalar.nii":
        places = nib.cifti2.ParcelsAxis.from_brain_models([(f"area {i}", places[i : i + 1]) for i in range(8)])
    nib.Cifti2Image(VOLUMES[:, :, 0, 0].T, (nib.cifti2.SeriesAxis(0, 1, 7), places)).to_filename(tmp_path / "in.nii")
    axes = formats.open_path(str(tmp_path / "in.nii")).header.axes
    geometry = select_geometry(geometry_of(tmp_path / "in.nii"), [range(7), range(1, 8, 2)], axes)
    write_maps(path := str(tmp_path / f"out{ending}"), MAPS[:, 1::2, 0, 0], axes[1:], geometry)
    assert nib.load(path).header.get_axis(1) == places[1::2]
    np.testing.assert_array_equal(nib.load(path).dataobj, MAPS[:, 1::2, 0, 0])
    with pytest.raises(UsageError, match="not on a grid"):
        write_maps(str(tmp_path / "out.tif"), MAPS[:, 1::2, 0, 0], axes[1:], geometry)


def test_the_hcp_grayordinates_survive_export(tmp_path, reference):
    geometry = geometry_of(template := reference / "91282_Greyordinates.dscalar.nii")
    write_maps(path := str(tmp_path / "out.dscalar.nii"), np.ones((2, 91282)), ["grayordinate"], geometry)
    image = nib.load(path)
    assert image.header.get_axis(1) == nib.load(template).header.get_axis(1)
    assert image.nifti_header["intent_code"] == 3006
    assert formats.same_geometry(geometry, geometry_of(path))


@pytest.mark.parametrize(
    ("name", "axes", "message"),
    [
        ("out.dscalar.nii", "xyz", "not CIFTI"),
        ("out.png", "xyz", r"\.nii\.gz"),
        ("out.nii", ["time", "y", "x"], "time 8"),
        ("out.nii", "cyx", "one channel"),
    ],
)
def test_what_a_format_cannot_hold_is_refused(tmp_path, name, axes, message):
    with pytest.raises(UsageError, match=message):
        write_maps(str(tmp_path / name), MAPS, axes, {})
    assert not list(tmp_path.iterdir())
