"""nibabel's images, also of formats that are not read by path. The samples are those that nibabel installs."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from array_checks import assert_alike, opened, values_of

from streampca import formats
from streampca.boxes import shape_of, whole
from streampca.errors import DataError
from streampca.formats.base import allocate

SAMPLES = Path(nib.__file__).parent / "tests" / "data"
BOLD = np.random.default_rng(0).normal(size=(4, 5, 3, 6)).astype(np.float32)


def assert_as_nibabel(image):
    array, truth = formats.wrap(image), image.get_fdata()
    np.testing.assert_array_equal(values_of(array), truth)
    boxes = [(slice(1, truth.shape[0]), *whole(truth.shape[1:-1]), slice(i, i + 1)) for i in range(truth.shape[-1])]
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda box: array.read(box, allocate(array.header, shape_of(box))), boxes)
        np.testing.assert_array_equal(np.concatenate(list(parts), -1), truth[1:])
    return array


@pytest.mark.parametrize(
    "name",
    ["functional.nii", "example4d.nii.gz", "example_nifti2.nii.gz", "row_major.dconn.nii", "test.mgz", "minc2_4d.mnc"],
)
def test_an_image_reads_as_its_path(name):
    assert_alike(assert_as_nibabel(nib.load(SAMPLES / name)), opened(SAMPLES / name))


def test_an_image_in_memory_reads_as_it_will_when_saved(tmp_path):
    image = nib.Nifti1Image(BOLD, np.eye(4))
    image.header.set_xyzt_units("mm", "msec")
    image.affine[0, 3] = 8
    array = formats.wrap(image)
    image.to_filename(tmp_path / "a.nii")
    assert_alike(array, opened(tmp_path / "a.nii"))


@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.MGHImage, nib.AnalyzeImage])
def test_an_image_without_an_affine(kind):
    assert assert_as_nibabel(kind(BOLD, None)).header.time == 3


@pytest.mark.parametrize("kind", [nib.Nifti1Pair, nib.Nifti2Pair, nib.Spm99AnalyzeImage, nib.Spm2AnalyzeImage])
def test_a_scaled_pair(tmp_path, kind):
    kind(BOLD, np.eye(4), dtype=np.int16).to_filename(tmp_path / "a.img")
    assert (image := nib.load(tmp_path / "a.img")).dataobj.slope != 1
    assert assert_as_nibabel(image).header.time == 3


@pytest.mark.parametrize("name", ["minc1_4d.mnc", "minc2_4d.mnc", "minc1_1_scale.mnc", "minc2-no-att.mnc", "small.mnc"])
def test_minc_is_scaled_and_has_its_own_order_of_axes(name):
    header = assert_as_nibabel(image := nib.load(SAMPLES / name)).header
    assert (header.axes, header.time) == ((("time", "z", "y", "x"), 0) if "4d" in name else (("z", "y", "x"), None))
    np.testing.assert_allclose(np.array(header.geometry["affine"]) @ [1, 2, 3, 1], image.affine @ [3, 2, 1, 1])


def test_both_versions_of_minc_give_the_same_times():
    first, second = (formats.wrap(nib.load(SAMPLES / f"minc{version}_4d.mnc")).coordinate(0) for version in (1, 2))
    assert (first.values.tolist(), first.attrs) == (second.values.tolist(), second.attrs)


def test_afni_has_a_factor_for_each_volume_and_says_whether_they_are_in_time():
    assert_as_nibabel(nib.load(SAMPLES / "scaled+tlrc.HEAD"))
    array = assert_as_nibabel(image := nib.load(SAMPLES / "example4d+orig.HEAD"))
    assert array.coordinate(3).values[1] == image.header.get_zooms()[3]
    assert (array.header.time, array.header.geometry["units"]["time"]) == (3, "second")
    del image.header.info["TAXIS_NUMS"]
    assert formats.wrap(image).header.time is None


@pytest.mark.parametrize("scaling", ["dv", "fp"])
def test_parrec_has_a_scale_for_each_slice(scaling):
    array = assert_as_nibabel(nib.load(SAMPLES / "phantom_varscale.PAR", scaling=scaling))
    assert array.coordinate(3).values.tolist() == [0, 2, 4] and array.coordinate(3).attrs == {"units": "second"}


def test_parrec_echoes_are_not_time(tmp_path):
    with open(shutil.copy(SAMPLES / "T1_dual_echo.PAR", tmp_path / "a.PAR")) as file:
        shape = nib.parrec.PARRECHeader.from_fileobj(file).get_rec_shape()
    np.random.default_rng(0).integers(0, 4000, shape, np.uint16).tofile(tmp_path / "a.REC")
    assert assert_as_nibabel(nib.load(tmp_path / "a.PAR")).header.time is None


def test_what_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"EcatImage cannot be read in parts: pass nibabel\.Nifti1Image"):
        formats.wrap(image := nib.ecat.load(SAMPLES / "tinypet.v"))
    assert_as_nibabel(nib.Nifti1Image(image.get_fdata(), image.affine))
    with pytest.raises(DataError, match="GiftiImage is not an image with one array"):
        formats.wrap(nib.GiftiImage())
    nib.Nifti1Pair(np.zeros((2, 2, 2), [(channel, "u1") for channel in "RGB"]), None).to_filename(tmp_path / "a.img")
    with pytest.raises(DataError, match=r"a\.img holds records"):
        formats.wrap(nib.load(tmp_path / "a.img"))
