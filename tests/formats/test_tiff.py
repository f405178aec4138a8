"""TIFF's axes, spacing and damage, and stacks of files."""

import os

import numpy as np
import pytest
import tifffile

from streampca import formats
from streampca.boxes import whole
from streampca.errors import DataError, UsageError
from streampca.formats.base import allocate

MOVIE = np.random.default_rng(0).integers(0, 4000, (10, 12, 14)).astype(np.uint16)
VOLUMES = MOVIE.reshape(5, 2, 12, 14)


def read(array):
    return array.read(whole(array.header.shape), allocate(array.header, array.header.shape))


def written(path, values, **options):
    tifffile.imwrite(path, values, photometric="minisblack", **options)
    return formats.open_path(str(path))


@pytest.mark.parametrize(
    ("values", "options", "axes", "time", "by_default"),
    [
        (MOVIE, {"metadata": None}, (None, "y", "x"), 0, True),
        (MOVIE, {"imagej": True, "metadata": {"axes": "ZYX"}}, (None, "y", "x"), 0, True),
        (MOVIE, {"imagej": True, "metadata": {"axes": "TYX"}}, ("time", "y", "x"), 0, False),
        (VOLUMES, {"ome": True, "metadata": {"axes": "ZTYX"}}, ("z", "time", "y", "x"), 1, False),
        (VOLUMES, {"imagej": True, "metadata": {"axes": "ZCYX"}}, ("z", "c", "y", "x"), None, True),
        (VOLUMES, {}, (None, None, "y", "x"), None, True),
        (MOVIE[0], {}, ("y", "x"), None, False),
    ],
)
def test_which_axis_is_time(tmp_path, values, options, axes, time, by_default):
    array = written(tmp_path / "a.tif", values, **options)
    assert (array.header.axes, array.header.time, formats.names_no_time(array)) == (axes, time, by_default)
    assert formats.is_single_image(array) == (values.ndim == 2)


@pytest.mark.parametrize(
    "options",
    [
        {
            "imagej": True,
            "resolution": (2, 4),
            "metadata": {"axes": "TZYX", "spacing": 5, "unit": "um", "finterval": 0.1},
        },
        {
            "ome": True,
            "metadata": {
                "axes": "TZYX",
                "PhysicalSizeX": 0.5,
                "PhysicalSizeY": 0.25,
                "PhysicalSizeZ": 5,
                "TimeIncrement": 0.1,
            },
        },
    ],
)
def test_spacing_reaches_the_header(tmp_path, options):
    array = written(tmp_path / "a.tif", VOLUMES, **options)
    assert array.header.geometry == {
        "spacing": {"x": 0.5, "y": 0.25, "z": 5, "time": 0.1},
        "units": {"x": "micrometer", "y": "micrometer", "z": "micrometer", "time": "second"},
    }
    assert array.coordinate(1).values.tolist() == [0, 5]


def test_appended_batches_of_frames_are_one_movie(tmp_path):
    for batch in (MOVIE[:5], MOVIE[5], MOVIE[6:]):
        array = written(tmp_path / "a.tif", batch, append=True)
    np.testing.assert_array_equal(read(array), MOVIE)


def test_unlike_series_are_listed_and_chosen_by_number(tmp_path):
    tifffile.imwrite(path := str(tmp_path / "a.tif"), MOVIE[0, :4])
    tifffile.imwrite(path, MOVIE, append=True)
    with pytest.raises(UsageError, match=r"0 \(4, 14\), 1 \(10, 12, 14\)"):
        formats.open_path(path)
    np.testing.assert_array_equal(read(formats.open_path(path, dataset="1")), MOVIE)


def test_each_stacked_file_of_an_ome_set_gives_only_its_own_pages(tmp_path):
    planes = "".join(
        f'<TiffData FirstT="{t}" IFD="0" PlaneCount="2"><UUID FileName="{t}.ome.tif">urn:uuid:{t}</UUID></TiffData>'
        for t in range(5)
    )
    for t, volume in enumerate(VOLUMES):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{t}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint16" '
            f'SizeX="14" SizeY="12" SizeZ="2" SizeC="1" SizeT="5">{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"{t}.ome.tif", volume, description=xml, metadata=None)
    stack = formats.stack(formats.open_paths(formats.expand([f"{tmp_path}/*.tif"]), apart=True))
    assert stack.header.axes == ("time", "z", "y", "x")
    np.testing.assert_array_equal(read(stack), VOLUMES)


@pytest.mark.parametrize(
    "options",
    [{"imagej": True, "truncate": True}, {"imagej": True}, {"metadata": None, "compression": "zlib"}, {"ome": True}],
)
def test_no_cut_gives_fewer_planes_in_silence(tmp_path, options):
    written(path := tmp_path / "a.tif", MOVIE, **options)
    for length in range(path.stat().st_size - 1, 0, -53):
        os.truncate(path, length)
        try:
            values = read(formats.open_path(str(path)))
        except DataError:
            continue
        np.testing.assert_array_equal(values, MOVIE)  # only padding was cut


def test_a_damaged_page_is_named(tmp_path):
    array = written(path := tmp_path / "a.tif", MOVIE, compression="zlib")
    with tifffile.TiffFile(path) as tiff, open(path, "r+b") as file:
        file.seek(tiff.pages[6].dataoffsets[0] + 20)
        file.write(bytes(20))
    with pytest.raises(DataError, match=r"a\.tif, page 7, is damaged"):
        read(array)


def test_a_stack_lists_its_files_and_refuses_another_shape(tmp_path):
    frames = [written(tmp_path / f"{t}.tif", MOVIE[t]) for t in range(3)]
    stack = formats.stack(frames)
    assert stack.header.members == tuple(str(tmp_path / f"{t}.tif") for t in range(3))
    assert (stack.header.location, stack.header.time) == (str(tmp_path / "0.tif"), 0)
    before = stack.stamp()
    with pytest.raises(DataError, match=r"2\.tif has the shape \(5, 14\)"):
        formats.stack([frames[0], written(tmp_path / "2.tif", MOVIE[2, :5])])
    assert stack.stamp() != before


def test_the_pages_of_a_real_time_point_are_slices(reference):
    paths = formats.expand([f"{reference}/zebrafish-frames/*.tif"])
    frames = [formats.open_path(path) for path in paths]
    stack = formats.stack(frames)
    assert formats.names_no_time(frames[0])
    assert (stack.header.axes, stack.header.geometry) == (("time", "z", "y", "x"), {})
    np.testing.assert_array_equal(read(stack), [tifffile.imread(path) for path in paths])
