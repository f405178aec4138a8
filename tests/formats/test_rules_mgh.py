"""MGH's rules, against nibabel, or against FreeSurfer's own layout where nibabel rejects the header."""

import os

import nibabel as nib
import numpy as np
import pytest
from array_checks import assert_alike, opened, values_of

from streampca import formats
from streampca.errors import DataError
from streampca.formats.imaging import mgh

BOLD = np.random.default_rng(0).integers(-50, 50, (4, 5, 3, 6))


def write(path, code=3, dtype=">f4", version=1):
    header = np.array([version, *BOLD.shape, code], ">i4").tobytes()
    path.write_bytes(header.ljust(284, b"\0") + BOLD.astype(dtype).tobytes("F"))
    return path


@pytest.mark.parametrize("name", ["a.mgh", "a.mgz"])
@pytest.mark.parametrize("dtype", ["u1", "i2", "i4", "f4"])
def test_types_and_the_repetition_time(tmp_path, name, dtype):
    image = nib.MGHImage(BOLD.astype(dtype), np.diag([2.0, 3, 4, 1]))
    image.header["tr"] = 720.1
    image.to_filename(path := tmp_path / name)
    array = opened(path)
    np.testing.assert_array_equal(values_of(array), nib.load(path).get_fdata())
    assert array.coordinate(3).values[:2].tolist() == [0, 720.1]
    assert array.coordinate(3).attrs == {"units": "millisecond"}
    for each in (image, nib.load(path)):
        assert_alike(formats.wrap(each), array)


def test_opening_does_not_inflate_for_the_repetition_time(tmp_path, monkeypatch):
    nib.MGHImage(BOLD.astype("f4"), np.eye(4)).to_filename(path := tmp_path / "a.mgz")
    calls, inflated = [], mgh.inflated
    monkeypatch.setattr(mgh, "inflated", lambda *arguments: calls.append(1) or inflated(*arguments))
    array = opened(path)
    assert len(calls) == 1
    assert array.coordinate(3) is array.coordinate(3) is None and len(calls) == 2


def test_the_footer_and_the_affine_are_optional(tmp_path):
    array = opened(path := write(tmp_path / "a.mgh"))
    assert os.path.getsize(path) == 284 + 4 * BOLD.size and array.coordinate(3) is None
    assert array.header.geometry["affine"] == nib.load(path).affine.tolist()


@pytest.mark.parametrize(("code", "dtype"), [(2, ">i8"), (10, ">u2")])
def test_types_that_freesurfer_added(tmp_path, code, dtype):
    np.testing.assert_array_equal(values_of(opened(write(tmp_path / "a.mgh", code, dtype))), BOLD.astype(dtype))


@pytest.mark.parametrize(("intent", "fourth"), [(-1, "time"), (0xFFFF, "time"), (1, "time"), (3, "vector")])
def test_an_intent_beside_the_version(tmp_path, intent, fourth):
    array = opened(write(tmp_path / "a.mgh", version=intent << 8 | 1))
    np.testing.assert_array_equal(values_of(array), BOLD)
    assert array.header.axes[3] == fourth


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"code": 6}, "holds tensors"),
        ({"code": 7, "dtype": ">c8"}, "holds complex numbers"),
        ({"code": 99}, "is damaged"),
        ({"version": 2}, "is damaged"),
    ],
)
def test_what_is_refused(tmp_path, fields, message):
    with pytest.raises(DataError, match=rf"a\.mgh {message}"):
        opened(write(tmp_path / "a.mgh", **fields))
