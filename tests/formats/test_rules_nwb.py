"""NWB, held against its schema, and against pynwb where that is installed."""

import datetime

import h5py
import numpy as np
import pytest
from array_checks import assert_reads, values

import streampca
from streampca import formats
from streampca.errors import DataError, UsageError

COUNTS = values((12, 3), "i2")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.nwb")


def add_series(path, name, kind="TimeSeries", **members):
    with h5py.File(path, "a") as file:
        series = file.create_group(f"acquisition/{name}")
        series.attrs["neurodata_type"] = kind
        series.update(members)
        if "timestamps" not in members:
            series.create_dataset("starting_time", data=0.0).attrs["rate"] = 4.0


@pytest.mark.parametrize(
    "other",
    [
        {"data": np.arange(12.0)},
        {"data": h5py.SoftLink("/acquisition/position/data")},
        {"data": np.empty((0, 0, 0)), "external_file": ["movie.tif"]},
        {"external_file": ["movie.tif"]},
    ],
)
def test_several_series_are_a_question(path, other):
    add_series(path, "position", data=COUNTS)
    add_series(path, "cell", **other)
    with pytest.raises(UsageError, match=r"several arrays(?=.*cell/data)(?=.*position/data)"):
        formats.open_path(path)
    assert_reads(formats.open_path(path, dataset="acquisition/position"), COUNTS)


def test_annotations_are_no_candidate(path):
    add_series(path, "probe", data=COUNTS)
    add_series(path, "notes", "AnnotationSeries", data=["start", "stop"])
    assert_reads(formats.open_path(path), COUNTS)


@pytest.mark.parametrize("data", [{}, {"data": np.empty((0, 0, 0))}, {"data": np.zeros((1, 1, 1))}])
def test_frames_in_other_files_are_named(path, data):
    add_series(path, "movie", "ImageSeries", external_file=["a.tif", "b.tif"], **data)
    for dataset in (None, "acquisition/movie", "acquisition/movie/data"):
        with pytest.raises(DataError, match=r"in other files \(a\.tif, b\.tif\)"):
            formats.open_path(path, dataset=dataset)


@pytest.mark.parametrize("stamps", [np.arange(12.0), np.arange(12.0)[None]])
def test_timestamps_say_which_axis_is_time(path, stamps):
    add_series(path, "traces", data=COUNTS.T, timestamps=stamps)
    array = formats.open_path(path)
    assert (array.header.time, array.coordinate(1).values.tolist()) == (1, list(range(12)))
    np.testing.assert_allclose(streampca.PCA(2).fit(path).mean_, COUNTS.mean(axis=0))


@pytest.mark.parametrize("data, time", [(COUNTS, 0), (COUNTS.T, 1), (COUNTS[:3], 0)])
def test_so_does_the_list_of_cells(path, data, time):
    add_series(path, "traces", "RoiResponseSeries", data=data, rois=np.arange(3))
    assert formats.open_path(path).header.time == time


@pytest.mark.parametrize("data, count", [(COUNTS, 11), (COUNTS, 13), (values((2, 5, 5)), 5)])
def test_timestamps_that_match_no_one_axis_are_refused(path, data, count):
    add_series(path, "traces", data=data, timestamps=np.arange(float(count)))
    with pytest.raises(DataError, match=f"but {count} timestamps.*delete acquisition/traces/timestamps"):
        formats.open_path(path)
    assert len(formats.list_arrays(path)) == 2
    with h5py.File(path, "r+") as file:
        del file["acquisition/traces/timestamps"]
    assert_reads(formats.open_path(path), data)


@pytest.mark.parametrize("conversion, factor", [(0.25, 0.25), (np.nan, 1)])
def test_nwb_1(path, conversion, factor):
    add_series(path, "timeseries/probe", np.bytes_("TimeSeries"), data=COUNTS, num_samples=12)
    with h5py.File(path, "r+") as file:
        file["acquisition/timeseries/probe/data"].attrs["conversion"] = np.float32(conversion)
        file["acquisition/timeseries/probe"].attrs["ancestry"] = ["TimeSeries"]
        file["acquisition/images/cortex"] = np.ones((8, 8))
    assert_reads(formats.open_path(path), COUNTS * factor)


def test_data_in_a_linked_file_is_scaled_however_it_is_reached(path, tmp_path):
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("counts", data=COUNTS).attrs.update(conversion=0.5, resolution=-1.0, unit="volts")
    add_series(path, "probe", data=h5py.ExternalLink("raw.h5", "counts"))
    assert_reads(formats.open_path(path), COUNTS * 0.5)
    with h5py.File(path) as file:
        assert_reads(formats.wrap(file["acquisition/probe/data"]), COUNTS * 0.5)


def test_what_pynwb_writes(path):
    pynwb = pytest.importorskip("pynwb")
    file = pynwb.NWBFile("session", "id", datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC))
    times = np.arange(12.0) ** 2
    first = pynwb.TimeSeries(name="first", data=COUNTS, unit="V", conversion=0.5, offset=3.0, timestamps=times)
    file.add_acquisition(first)
    file.add_acquisition(pynwb.TimeSeries(name="linked", data=first, unit="V", timestamps=first))
    with pynwb.NWBHDF5IO(path, "w") as io:
        io.write(file)
    with pytest.raises(UsageError, match=r"first.*linked"):
        formats.open_path(path)
    with pynwb.NWBHDF5IO(path) as io:
        for name, series in io.read().acquisition.items():
            for array in (formats.open_path(path, dataset=f"acquisition/{name}"), formats.wrap(series.data)):
                assert_reads(array, series.get_data_in_units())
                np.testing.assert_array_equal(array.coordinate(0).values, times)
