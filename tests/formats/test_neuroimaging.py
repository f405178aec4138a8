"""NIfTI, CIFTI and MGH."""

import gzip
import json

import nibabel as nib
import numpy as np
import psutil
import pytest

from streampca import formats
from streampca.boxes import shape_of, whole
from streampca.errors import DataError
from streampca.formats.base import allocate
from streampca.formats.binary import compressed
from streampca.formats.imaging.volumes import GzipArray

BOLD = np.random.default_rng(0).integers(0, 4000, (8, 7, 6, 10)).astype(np.int16)
AFFINE = np.array([[0, -2.0, 0, 90], [3, 0, 0, -126], [0, 0, 4, -72], [0, 0, 0, 1]])


def read(array, box=None):
    box = box or whole(array.header.shape)
    return array.read(box, allocate(array.header, shape_of(box)))


def volumes(start, stop):
    return (*whole(BOLD.shape[:3]), slice(start, stop))


def bold(path, affine=AFFINE, seconds=0.72, scale=(1, 0)):
    image = nib.Nifti1Image(BOLD, affine)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = seconds
    image.header.set_slope_inter(*scale)
    image.to_filename(path)
    return formats.open_path(str(path))


def cifti(path, vertices, points=5):
    places = nib.cifti2.BrainModelAxis.from_surface(np.array(vertices), 10, "cortex_left")
    image = nib.Cifti2Image(
        np.ones((points, len(vertices)), np.float32), (nib.cifti2.SeriesAxis(2, 0.5, points), places)
    )
    image.to_filename(path)
    return formats.open_path(str(path))


def test_nifti_is_fortran_ordered_with_time_last(tmp_path):
    array = bold(tmp_path / "a.nii")
    header = array.header
    assert (header.axes, header.time, header.order) == (("x", "y", "z", "time"), 3, (3, 2, 1, 0))
    assert (header.dtype, header.sequential) == (np.int16, False)
    assert header.geometry["affine"] == AFFINE.tolist()
    assert array.coordinate(3).values[:3].tolist() == [0, 0.72, 1.44]
    assert array.coordinate(3).attrs == {"units": "second"}


def test_slope_and_intercept_are_applied_in_float64(tmp_path):
    array = bold(tmp_path / "a.nii", scale=(0.1, 1e9))
    assert array.header.dtype == np.float64
    np.testing.assert_array_equal(read(array), nib.load(tmp_path / "a.nii").get_fdata())


def test_rising_reads_inflate_the_file_once(tmp_path, monkeypatch):
    array, starts, start = bold(tmp_path / "a.nii.gz"), [], GzipArray.open
    monkeypatch.setattr(GzipArray, "open", lambda self: starts.append(1) or start(self))
    for first in (0, 2, 6, 8):
        np.testing.assert_array_equal(read(array, volumes(first, first + 2)), BOLD[..., first : first + 2])
    assert array.header.sequential and len(starts) == 1


@pytest.mark.parametrize("box", [volumes(9, 10), (slice(0, 1), slice(0, 1), slice(0, 1), slice(0, 10))])
def test_the_checksum_is_verified_with_the_last_volume(tmp_path, box):
    data = nib.Nifti1Image(BOLD, AFFINE).to_bytes() + bytes(700_000)
    damaged = bytearray(gzip.compress(data, compresslevel=0))
    damaged[1000] ^= 1
    (tmp_path / "a.nii.gz").write_bytes(damaged)
    with pytest.raises(DataError, match=r"a\.nii\.gz is damaged.*CRC"):
        read(formats.open_path(str(tmp_path / "a.nii.gz")), box)


def test_streams_left_half_read_hold_few_descriptors(tmp_path, monkeypatch):
    monkeypatch.setattr(compressed, "_MOST_PAUSED", 3)
    arrays = [bold(tmp_path / f"{number}.nii.gz") for number in range(10)]
    for start in (0, 1):
        for array in arrays:
            np.testing.assert_array_equal(read(array, volumes(start, start + 1))[..., 0], BOLD[..., start])
    assert sum(file.path.startswith(str(tmp_path)) for file in psutil.Process().open_files()) == 3


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
def test_a_header_that_claims_petabytes(tmp_path, name):
    header = nib.Nifti1Header()
    header.set_data_shape((2**14,) * 4)
    data = header.binaryblock + bytes(100)
    (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith("gz") else data)
    with pytest.raises(DataError, match="truncated"):
        formats.open_path(str(tmp_path / name))


def test_geometries_agree_to_float32_whatever_the_repetition_time(tmp_path):
    first = bold(tmp_path / "a.nii").header.geometry
    moved = AFFINE.copy()
    moved[0, 3] += 0.1
    assert formats.same_geometry(first, bold(tmp_path / "b.nii", AFFINE * (1 + 3e-7), seconds=2).header.geometry)
    assert formats.same_geometry(first, {})
    assert not formats.same_geometry(first, bold(tmp_path / "c.nii", moved).header.geometry)
    with pytest.raises(DataError, match=r"c\.nii lies elsewhere"):
        formats.stack([formats.open_path(str(tmp_path / name)) for name in ("a.nii", "c.nii")])


def test_mgh_has_its_affine(tmp_path):
    nib.MGHImage(BOLD, AFFINE).to_filename(tmp_path / "a.mgz")
    header = formats.open_path(str(tmp_path / "a.mgz")).header
    assert (header.time, header.geometry["affine"]) == (3, AFFINE.tolist())


def test_in_cifti_each_series_is_contiguous(tmp_path):
    array = cifti(tmp_path / "a.dtseries.nii", [1, 2, 5])
    assert (array.header.axes, array.header.time, array.header.order) == (("time", "grayordinate"), 0, (1, 0))
    assert array.coordinate(0).values.tolist() == [2, 2.5, 3, 3.5, 4]


def test_cifti_geometries_are_their_brain_models(tmp_path):
    first = cifti(tmp_path / "a.dtseries.nii", [1, 2, 5]).header.geometry
    assert formats.same_geometry(first, cifti(tmp_path / "b.dtseries.nii", [1, 2, 5], points=9).header.geometry)
    assert not formats.same_geometry(first, cifti(tmp_path / "c.dtseries.nii", [1, 2, 6]).header.geometry)


def test_real_files_read_as_nibabel_reads_them(reference):
    for path in [*reference.glob("haxby/*.nii.gz"), reference / "91282_Greyordinates.dscalar.nii"]:
        array = formats.open_path(str(path))
        np.testing.assert_array_equal(read(array), nib.load(path).get_fdata())
        assert len(json.dumps(array.header.geometry)) < 20_000
