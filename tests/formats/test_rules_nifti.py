"""NIfTI's rules, against nibabel, or against the standard and its C library where nibabel rejects the header."""

import gzip

import nibabel as nib
import numpy as np
import pytest
from array_checks import assert_alike, opened, values_of

import streampca
from streampca import formats
from streampca.errors import DataError, UsageError

BOLD = np.random.default_rng(0).integers(0, 100, (4, 5, 3, 6)).astype(np.int16)
BOTH = pytest.mark.parametrize("kind", [nib.Nifti1Header, nib.Nifti2Header])


@pytest.fixture
def write(tmp_path):
    """Writes header fields as they are given, which nibabel's own writer would correct."""

    def write(values=BOLD, kind=nib.Nifti1Header, order="<", gap=bytes(4), name="a.nii", **fields):
        header = kind(endianness=order)
        header.set_data_shape(values.shape)
        header.set_data_dtype(values.dtype)
        for field, value in ({"vox_offset": kind.sizeof_hdr + len(gap)} | fields).items():
            header[field] = value
        content = header.binaryblock + gap + values.astype(values.dtype.newbyteorder(order)).tobytes("F")
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith("gz") else content)
        return tmp_path / name

    return write


def assert_as_nibabel(path):
    np.testing.assert_array_equal(values_of(opened(path)), nib.load(path).get_fdata())
    assert_alike(formats.wrap(nib.load(path)), opened(path))


@BOTH
@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f4", "f8"])
def test_every_real_type_in_either_byte_order(write, kind, order, dtype):
    assert_as_nibabel(path := write((BOLD - 50).astype(dtype), kind, order))
    assert opened(path).header.dtype == dtype


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize(("slope", "intercept"), [(0, 7), (np.nan, 7), (np.inf, 7), (1, 7), (-0.1, 0), (1e-30, 1e-28)])
def test_slope_and_intercept(write, dtype, slope, intercept):
    assert_as_nibabel(write(BOLD.astype(dtype), scl_slope=slope, scl_inter=intercept))


@pytest.mark.parametrize("intercept", [np.nan, np.inf])
def test_an_intercept_that_is_not_finite_is_zero(write, intercept):
    np.testing.assert_array_equal(values_of(opened(write(scl_slope=2, scl_inter=intercept))), 2 * BOLD)


@pytest.mark.parametrize(
    "fields",
    [
        {"sizeof_hdr": 0},
        {"magic": b"ni1"},
        {"bitpix": 8},
        {"cal_min": 10, "cal_max": 20},
        {"pixdim": [0, -2, 0, np.nan, -1, 0, 0, 0], "qform_code": 1},
        {"qform_code": 77, "sform_code": -1},
        {"xyzt_units": 0o77},
        {"intent_code": 3002},
        {"gap": b"\1\0\0\0" + np.array([32, 6], "<i4").tobytes() + b"a comment".ljust(24, b"\0")},
        {"gap": bytes(9)},
    ],
    ids=str,
)
def test_headers_that_nibabel_reads(write, fields):
    assert_as_nibabel(write(**fields))


@BOTH
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz"])
@pytest.mark.parametrize("gap", [bytes(4), b""])
@pytest.mark.parametrize("offset", [-1, 0, 348])
def test_an_offset_inside_the_header_means_the_first_byte_after_it(write, kind, name, gap, offset):
    np.testing.assert_array_equal(values_of(opened(write(kind=kind, name=name, gap=gap, vox_offset=offset))), BOLD)


@BOTH
@pytest.mark.parametrize("rounded", [0.70712, 0.7072, 0.71])
def test_a_rounded_quaternion_is_a_half_turn(write, kind, rounded):
    fields = {"quatern_b": rounded, "quatern_c": rounded, "qoffset_y": 9, "pixdim": [-1, 2, 3, 4, 1, 1, 1, 1]}
    expected = [[0, 3, 0, 0], [2, 0, 0, 9], [0, 0, 4, 0], [0, 0, 0, 1]]
    geometry = opened(write(kind=kind, qform_code=1, **fields)).header.geometry
    np.testing.assert_allclose(geometry["affine"], expected, atol=1e-12)
    rows = dict(zip(("srow_x", "srow_y", "srow_z"), expected, strict=False))
    assert_as_nibabel(write(kind=kind, qform_code=1, sform_code=1, **fields, **rows))


def test_an_unset_size_is_one(write):
    array = opened(write(BOLD[:, :, :1], dim=[4, 4, 5, 0, 6, 0, 0, 0]))
    np.testing.assert_array_equal(values_of(array), BOLD[:, :, :1])


@pytest.mark.filterwarnings("ignore:Using large vector")
@pytest.mark.parametrize("vertices", [40_000, 163_842])
def test_freesurfers_long_vectors(write, vertices):
    assert_as_nibabel(path := write(np.resize(BOLD, (vertices, 1, 1, 2))))
    assert opened(path).header.shape == (vertices, 1, 1, 2)


@pytest.mark.parametrize(("code", "unit"), [(8, "second"), (16, "millisecond"), (24, "microsecond"), (0, None)])
def test_times_have_their_unit_and_start(write, code, unit):
    assert_as_nibabel(path := write(xyzt_units=2 + code, toffset=0.3, pixdim=[1, 1, 1, 1, 0.72, 1, 1, 1]))
    array = opened(path)
    assert array.coordinate(3).values[:2].tolist() == [0.3, 0.3 + 0.72]
    assert array.coordinate(3).attrs.get("units") == array.header.geometry["units"].get("time") == unit


@pytest.mark.parametrize(
    ("shape", "fields", "later"),
    [
        ((4, 5, 3, 6), {"xyzt_units": 32}, ("frequency",)),
        ((4, 5, 3, 6), {"xyzt_units": 40}, ("frequency",)),
        ((4, 5, 3, 6), {"xyzt_units": 48}, ("frequency",)),
        ((4, 5, 6, 3), {"intent_code": 1007}, ("vector",)),
        ((4, 5, 6, 3), {"intent_code": 2006, "xyzt_units": 10}, ("vector",)),
        ((4, 5, 3, 1, 6), {"xyzt_units": 10}, (None, None)),
        ((4, 5, 3, 1, 1, 6), {}, (None, None, None)),
    ],
)
def test_a_fourth_axis_that_is_not_time(write, shape, fields, later):
    assert_as_nibabel(path := write(BOLD.reshape(shape), **fields))
    header = opened(path).header
    assert (header.axes[3:], header.time) == (later, None)
    assert "time" not in header.geometry["spacing"]
    with pytest.raises(UsageError, match="time"):
        streampca.open(path)
    assert streampca.PCA(1).fit(streampca.open(path, time=-1)).n_samples_seen_ == shape[-1]


@pytest.mark.parametrize(
    ("shape", "fields"),
    [((4, 5, 3, 3, 2), {"intent_code": 1007}), ((4, 5, 3, 6, 1), {}), (BOLD.shape, {"intent_code": 5})],
)
def test_a_series_of_vectors_or_statistics_is_in_time(write, shape, fields):
    assert opened(write(BOLD.reshape(shape), **fields)).header.time == 3


def test_the_remedies_for_colours_and_complex_numbers_work(write):
    colours = np.zeros(BOLD.shape, [(channel, "u1") for channel in "RGB"])
    colours["R"] = BOLD
    with pytest.raises(DataError, match=r"a\.nii holds colours.*\['R'\]"):
        opened(path := write(colours))
    np.testing.assert_array_equal(values_of(formats.wrap(np.asarray(nib.load(path).dataobj)["R"])), BOLD)
    with pytest.raises(DataError, match=r"a\.nii holds complex.*NIfTI-MRS.*numpy\.abs"):
        opened(path := write((1j * BOLD).astype("c8"), nib.Nifti2Header, intent_name=b"mrs_v0_2"))
    np.testing.assert_array_equal(values_of(formats.wrap(np.abs(nib.load(path).dataobj))), BOLD)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"datatype": 1}, "holds one bit"),
        ({"datatype": 1536}, "holds 128-bit floats"),
        ({"dim": [4, 4, 5, 3, -25536, 1, 1, 1]}, "has the shape .* NIfTI-2"),
        ({"magic": b"ni1", "vox_offset": 0}, "is .*nib-convert"),
        ({"dim": [4, 4, 5, 3, 0, 1, 1, 1]}, "has the shape .* its writer stops"),
        ({"magic": b""}, "is not a NIfTI file"),
    ],
)
def test_what_is_refused_is_not_called_damaged(write, fields, message):
    with pytest.raises(DataError, match=rf"a\.nii {message}"):
        opened(write(**fields))


@pytest.mark.parametrize("fields", [{"datatype": 3}, {"kind": nib.Nifti2Header, "eol_check": [10, 26, 10, 0]}])
def test_nibabel_agrees_about_damage(write, fields):
    with pytest.raises(DataError, match=r"a\.nii is damaged"):
        opened(path := write(**fields))
    with pytest.raises(nib.spatialimages.HeaderDataError):
        nib.load(path)
