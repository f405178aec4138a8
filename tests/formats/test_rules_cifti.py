"""CIFTI-2's rules, against nibabel, or against the standard where nibabel cannot load the file."""

import itertools
import re

import nibabel as nib
import numpy as np
import pytest
from array_checks import assert_alike, opened, values_of
from nibabel import cifti2

import streampca
from streampca import formats
from streampca.errors import DataError

DENSE = cifti2.BrainModelAxis.from_surface(np.array([0, 3, 4]), 10, "cortex_left")
DENSE += cifti2.BrainModelAxis.from_mask(np.ones((2, 1, 2)), "thalamus_left", np.diag([2.0, 2, 2, 1]))
AXES = {
    "time": cifti2.SeriesAxis(2, 0.5, 6),
    "frequency": cifti2.SeriesAxis(0, 0.1, 5, "hertz"),
    "distance": cifti2.SeriesAxis(0, 0.1, 5, "meter"),
    "angle": cifti2.SeriesAxis(0, 0.1, 5, "radian"),
    "map": cifti2.ScalarAxis(["thickness", "myelin"]),
    "grayordinate": DENSE,
    "parcel": cifti2.ParcelsAxis.from_brain_models([("a", DENSE[:2]), ("b", DENSE[2:5]), ("c", DENSE[5:])]),
}


def write(path, *axes, dtype=np.float32):
    values = np.random.default_rng(0).normal(size=[len(axis) for axis in axes])
    nib.Cifti2Image(values, axes, dtype=dtype).to_filename(path)
    return path


def edit(path, pattern, replacement):
    """Change the XML, but not its length."""
    content, count = re.subn(pattern, lambda match: match.expand(replacement).ljust(len(match[0])), path.read_bytes())
    assert count
    path.write_bytes(content)
    return path


@pytest.mark.parametrize(
    "names",
    [
        *itertools.chain(*(itertools.permutations((name, "grayordinate")) for name in AXES if name != "grayordinate")),
        ("parcel", "map", "time"),
    ],
    ids="-".join,
)
def test_each_kind_of_axis_in_either_order(tmp_path, names):
    array = opened(path := write(tmp_path / "a.nii", *map(AXES.get, names)))
    np.testing.assert_array_equal(values_of(array), nib.load(path).get_fdata())
    assert_alike(formats.wrap(nib.load(path)), array)
    assert (array.header.axes, array.header.time) == (names, names.index("time") if "time" in names else None)
    assert "cifti" in array.header.geometry
    for axis, theirs in enumerate(map(AXES.get, names)):
        if isinstance(theirs, cifti2.SeriesAxis):
            assert array.coordinate(axis).values.tolist() == theirs.time.tolist()
            assert array.coordinate(axis).attrs == {"units": theirs.unit.lower()}
        elif theirs is not DENSE:
            assert array.coordinate(axis).values.tolist() == theirs.name.tolist()


def test_labels_are_their_keys_and_integers_are_scaled(tmp_path):
    labels = cifti2.LabelAxis(["atlas"], {0: ("none", (0, 0, 0, 0))})
    array = opened(path := write(tmp_path / "a.dlabel.nii", labels, DENSE, dtype=np.int16))
    assert nib.load(path).dataobj.slope != 1 and array.header.axes == ("map", "grayordinate")
    np.testing.assert_array_equal(values_of(array), nib.load(path).get_fdata())


def test_the_exponent_of_a_series(tmp_path):
    path = edit(write(tmp_path / "a.nii", AXES["time"], DENSE), b'SeriesExponent="0"', b'SeriesExponent="3"')
    assert opened(path).coordinate(0).values.tolist() == nib.load(path).header.get_axis(0).time.tolist()
    assert opened(edit(path, b'SeriesExponent="3"', b"")).coordinate(0).values.tolist() == AXES["time"].time.tolist()


def test_brain_models_on_the_first_axis_are_selected_exported_and_compared(tmp_path):
    path = write(tmp_path / "a.nii", DENSE, AXES["time"])
    streampca.PCA(2).fit(streampca.open(path, select="1::2,:4")).save(tmp_path / "pca.zarr")
    streampca.export(tmp_path / "pca.zarr", tmp_path / "maps.dscalar.nii")
    assert nib.load(tmp_path / "maps.dscalar.nii").header.get_axis(1) == DENSE[1::2]
    with pytest.raises(DataError, match="brain models differ"):
        streampca.PCA(2).fit([path, write(tmp_path / "b.nii", DENSE[::-1], AXES["time"])])


def test_brain_models_lie_at_their_offsets_whatever_their_order(tmp_path):
    first, second = (write(tmp_path / name, AXES["time"], DENSE) for name in ("a.nii", "b.nii"))
    edit(second, rb"(?s)(<BrainModel .*?</BrainModel>)(<Volume .*</BrainModel>)", rb"\2\1")
    assert formats.same_geometry(opened(first).header.geometry, opened(second).header.geometry)
    edit(edit(first, b'IndexOffset="0"', b'IndexOffset="4"'), b'IndexOffset="3"', b'IndexOffset="0"')
    assert not formats.same_geometry(opened(first).header.geometry, opened(second).header.geometry)


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (b'IndexCount="3"', b'IndexCount="2"', "has 7 values along an axis of 6 grayordinates"),
        (b'CIFTI Version="2', b'CIFTI Version="1', "is CIFTI-1"),
        (b'AppliesToMatrixDimension="0"', b'AppliesToMatrixDimension="2"', "does not say what its axis 0 is"),
    ],
)
def test_what_is_refused(tmp_path, pattern, replacement, message):
    with pytest.raises(DataError, match=rf"a\.nii {message}"):
        opened(edit(write(tmp_path / "a.nii", AXES["time"], DENSE), pattern, replacement))


@pytest.mark.parametrize("second", ["map", "frequency"])
def test_grayordinates_on_the_first_axis_are_not_taken_for_time(tmp_path, second):
    with pytest.raises(streampca.UsageError, match="which axis is time"):
        streampca.open(path := write(tmp_path / "a.nii", DENSE, AXES[second]))
    assert streampca.PCA(1).fit(streampca.open(path, time=1)).n_features_in_ == len(DENSE)
