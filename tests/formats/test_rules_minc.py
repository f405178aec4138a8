"""MINC 2, held against nibabel."""

import pickle
from pathlib import Path

import h5py
import nibabel as nib
import numpy as np
import pytest
from array_checks import assert_reads, read, values

from streampca import formats
from streampca.errors import DataError

NAMES = ("time", "zspace", "xspace", "yspace")
SHAPE = (6, 3, 4, 5)
IMAGES = "minc-2.0/image/0"


def write(path, dtype="i2", scaled_axes=2, valid_range=(10, 90)):
    rng = np.random.default_rng(0)
    turned = dict(zip(NAMES[1:], np.linalg.qr(rng.normal(size=(3, 3)))[0], strict=True))
    with h5py.File(path, "w") as file:
        image = file.create_dataset(f"{IMAGES}/image", data=values(SHAPE, dtype), compression="gzip")
        image.attrs["dimorder"] = np.bytes_(",".join(NAMES))
        if valid_range:
            image.attrs["valid_range"] = np.array(valid_range, "f8")
        for which, level in (("image-min", -5), ("image-max", 40)):
            extreme = file.create_dataset(f"{IMAGES}/{which}", data=level + rng.random(SHAPE[:scaled_axes]))
            if scaled_axes:
                extreme.attrs["dimorder"] = np.bytes_(",".join(NAMES[:scaled_axes]))
        for name, step in zip(NAMES, (2.5, 3, -1.5, 2), strict=True):
            attrs = file.create_dataset(f"minc-2.0/dimensions/{name}", data=0).attrs
            attrs.update(start=rng.normal(), step=step, units=np.bytes_("s" if name == "time" else "mm"))
            if name in turned:
                attrs["direction_cosines"] = turned[name]
    return str(path)


def assert_equals_nibabel(path):
    array, image = pickle.loads(pickle.dumps(formats.open_path(path))), nib.load(path)
    np.testing.assert_allclose(read(array), image.get_fdata(), rtol=1e-13, atol=1e-13)
    assert_reads(array, read(array))
    columns = [[axis for axis in array.header.axes if axis != "time"].index(axis) for axis in "xyz"]
    np.testing.assert_allclose(array.header.geometry["affine"], image.affine[:, [*columns, 3]], atol=1e-12)
    return array


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize("scaled_axes", [0, 1, 2])
@pytest.mark.parametrize("valid_range", [None, (10, 90)])
def test_values_and_axes(tmp_path, dtype, scaled_axes, valid_range):
    array = assert_equals_nibabel(write(tmp_path / "a.mnc", dtype, scaled_axes, valid_range))
    assert (array.header.axes, array.header.time) == (("time", "z", "x", "y"), 0)
    assert (array.header.geometry["spacing"]["time"], array.header.geometry["units"]["time"]) == (2.5, "second")


@pytest.mark.parametrize("name", ["small", "minc2_4d", "minc2-4d-d", "minc2_1_scale", "minc2-no-att"])
def test_files_from_the_minc_tools(name):
    path = Path(nib.__file__).parent / "tests" / "data" / f"{name}.mnc"
    if not path.exists():
        pytest.skip("nibabel was installed without its test data")
    assert_equals_nibabel(str(path))


def test_frames_of_uneven_length(tmp_path):
    path, times = write(tmp_path / "a.mnc"), [0.0, 10, 20, 50, 110, 410]
    with h5py.File(path, "r+") as file:
        del file["minc-2.0/dimensions/time"]
        file["minc-2.0/dimensions/time"] = times
        file["minc-2.0/dimensions/time"].attrs.update(spacing=np.bytes_("irregular"), step=1.0)
    array = formats.open_path(path)
    assert array.coordinate(0).values.tolist() == times
    assert "time" not in array.header.geometry["spacing"]


@pytest.mark.parametrize(
    "dataset, key, value",
    [
        ("image", "valid_range", [0, 1e6]),
        ("image", "dimorder", "time,zspace"),
        ("image-max", "dimorder", "time,yspace"),
    ],
)
def test_a_scaling_that_does_not_fit_is_refused(tmp_path, dataset, key, value):
    path = write(tmp_path / "a.mnc")
    with h5py.File(path, "r+") as file:
        file[IMAGES][dataset].attrs[key] = value
    with pytest.raises(DataError, match=key if dataset == "image" else dataset):
        formats.open_path(path)
