"""Which array of an HDF5 file is chosen, and what its convention makes of it."""

import pickle

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from array_checks import assert_reads, read, values

from streampca.errors import DataError, UsageError
from streampca.formats.hdf5 import reader

COUNTS = values((12, 3), "i2")


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.h5")


def write_nwb(path, channels=None, **attrs):
    with h5py.File(path, "w") as file:
        series = file.create_group("acquisition/probe")
        series.attrs["neurodata_type"] = "ElectricalSeries"
        series.create_dataset("data", data=COUNTS, chunks=(5, 2)).attrs.update(attrs)
        series.create_dataset("starting_time", data=2.0).attrs["rate"] = 4.0
        if channels is not None:
            series.create_dataset("channel_conversion", data=channels).attrs["axis"] = 1
        file["units/waveform_mean"] = np.ones((4, 9))
    return reader.open_file(path, None)


def test_nwb_without_scaling_keeps_its_integers(path):
    array = write_nwb(path, [1, 1, 1], conversion=np.float32(1), offset=0.0)
    assert (array.header.dataset, array.header.dtype, array.header.time) == ("acquisition/probe/data", "i2", 0)
    assert_reads(array, COUNTS)
    np.testing.assert_array_equal(array.coordinate(0).values, 2 + np.arange(12) / 4)


def test_nwb_scaling(path):
    array = pickle.loads(pickle.dumps(write_nwb(path, [1, 2, 4], conversion=0.25, offset=1e9)))
    assert_reads(array, COUNTS * 0.25 * [1, 2, 4] + 1e9)
    assert array.header.fill == 1e9


@pytest.mark.parametrize(
    "options", [{"channels": [1, 2]}, {"channels": [1, np.nan, 1]}, {"conversion": "big"}, {"offset": [1, 2]}]
)
def test_nwb_scaling_that_cannot_be_applied(path, options):
    with pytest.raises(DataError, match="scaling cannot be applied"):
        write_nwb(path, **options)


def write_matlab(path, **variables):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("#refs#/a", data=np.ones((5, 5))).attrs["MATLAB_class"] = np.bytes_("double")
        for name, (kind, data) in variables.items():
            if kind == "sparse":
                file.create_group(name).attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=5)
                file[name].update(data=data, ir=data, jc=data)
            else:
                file.create_dataset(name, data=data.T, compression="gzip", chunks=(*data.T.shape[:-1], 1))
                file[name].attrs["MATLAB_class"] = np.bytes_(kind)


def test_matlab_keeps_its_own_axis_order(path):
    movie, row = values((4, 5, 6)), np.ones((1, 7))
    write_matlab(path, movie=("single", movie), t=("double", row), title=("char", np.ones((2, 9), "u2")))
    array = reader.open_file(path, None)
    assert (array.header.order, array.header.chunks) == ((2, 1, 0), (1, 5, 6))
    assert_reads(array, movie)
    assert [listed.header.shape for listed in reader.list_arrays(path)] == [(4, 5, 6), (1, 7)]


@pytest.mark.parametrize(
    "kind, data, word",
    [
        ("char", np.ones((2, 9), "u2"), "char"),
        ("cell", np.ones((2, 2), "u8"), "cell"),
        ("double", np.ones((2, 2), [("real", "f8"), ("imag", "f8")]), "complex"),
        ("sparse", np.arange(5), "sparse"),
    ],
)
def test_matlab_types_that_are_refused(path, kind, data, word):
    write_matlab(path, x=(kind, data))
    for dataset in ("x", None):
        with pytest.raises(DataError, match=f":x holds .*{word}"):
            reader.open_file(path, dataset)


def test_a_sparse_matrix_is_not_passed_over_for_a_lesser_one(path):
    write_matlab(path, counts=("sparse", np.arange(5)), layout=("double", np.ones((5, 2))))
    with pytest.raises(UsageError, match=r"counts \(sparse\), layout \(5, 2\)"):
        reader.open_file(path, None)


@pytest.mark.filterwarnings("ignore:.*multiple fill values")
@pytest.mark.parametrize(
    "dtype, fill, attrs",
    [
        ("i2", None, {}),
        ("i2", -1, {}),
        ("i4", -1, {"missing_value": np.int32([3, 4])}),
        ("f4", 5, {}),
        ("f8", np.nan, {}),
        ("i1", None, {"_Unsigned": "true"}),
        ("u1", None, {"_Unsigned": "false"}),
        ("i1", -1, {"_Unsigned": "true"}),
        ("u1", 255, {"_Unsigned": "false", "scale_factor": 0.1}),
        ("i2", -1, {"_Unsigned": "true", "scale_factor": np.float32(0.3), "add_offset": np.float32(7.1)}),
        ("i4", None, {"scale_factor": np.float32(0.3), "add_offset": np.float32(7.1)}),
        ("i2", -1, {"scale_factor": np.float32(0.3), "add_offset": 273.15}),
        ("i2", None, {"scale_factor": np.float32(0.3)}),
        ("f4", None, {"add_offset": np.float32(0.3)}),
    ],
)
@pytest.mark.parametrize("fletcher32", [False, True])
def test_netcdf_values_equal_xarrays(path, dtype, fill, attrs, fletcher32):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("row", 10)
        file.createDimension("column", 6)
        variable = file.createVariable(
            "v", dtype, ("row", "column"), zlib=True, fletcher32=fletcher32, chunksizes=(4, 4), fill_value=fill
        )
        variable.set_auto_maskandscale(False)
        variable[:] = np.arange(-30, 30).reshape(10, 6).astype(dtype)
        variable.setncatts(attrs)
    expected = xr.load_dataset(path, engine="netcdf4")["v"].values
    array = reader.open_file(path, None)
    assert (array.header.dtype, array.header.axes, array.coordinate(0)) == (expected.dtype, ("row", "column"), None)
    assert_reads(array, expected)
    assert len(reader.list_arrays(path)) == 1


def test_netcdf_coordinates(path):
    xr.Dataset(
        {"sst": (("site", "day"), COUNTS.T), "day_bounds": (("day", "side"), np.zeros((12, 2)))},
        {
            "day": ("day", np.arange(12) / 2, {"axis": "T", "units": "days", "bounds": "day_bounds", "odd": np.nan}),
            "site": ["a", "bé", "c"],
            "depth": (("site", "day"), np.ones((3, 12))),
        },
    ).to_netcdf(path, engine="netcdf4", encoding={"day": {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1}})
    array = pickle.loads(pickle.dumps(reader.open_file(path, None)))
    assert (array.header.dataset, array.header.axes, array.header.time) == ("sst", ("site", "day"), 1)
    assert array.coordinate(0).values.tolist() == ["a", "bé", "c"]
    assert array.coordinate(1).values.tolist() == list(np.arange(12) / 2)
    assert array.coordinate(1).attrs == {"axis": "T", "units": "days"}


def test_labels_name_axes_but_do_not_declare_time(path):
    with h5py.File(path, "w") as file:
        file["x"] = COUNTS
        file["x"].dims[0].label = "t"
    header = reader.open_file(path, None).header
    assert (header.axes, header.time) == (("t", None), None)


def test_our_own_output(path):
    with h5py.File(path, "w") as file:
        file.attrs["streampca"] = "{}"
        file.update(scores=COUNTS, mask=np.ones((4, 4)))
    assert_reads(reader.open_file(path, None), COUNTS)


def test_reference_netcdf_equals_xarray(reference):
    path = str(reference / "hdf5" / "cloud_top_height.nc")
    expected = xr.load_dataset(path, decode_times=False, engine="netcdf4")
    arrays = {array.header.dataset: array for array in reader.list_arrays(path)}
    assert arrays.keys() == {name for name, variable in expected.variables.items() if variable.ndim}
    for name, array in arrays.items():
        np.testing.assert_array_equal(read(array), expected[name].values, strict=True)
    height = reader.open_file(path, None)
    assert (height.header.dataset, height.header.axes) == ("HT", ("y", "x"))
    np.testing.assert_array_equal(height.coordinate(1).values, expected["x"].values)


def test_reference_nwb(reference):
    array = reader.open_file(str(reference / "hdf5" / "matnwb_ecephys_tutorial.nwb"), None)
    assert (array.header.dataset, array.header.shape, array.header.time) == ("acquisition/ECoG/data", (1000, 10), 0)
    assert np.diff(array.coordinate(0).values) == pytest.approx(1 / 200)
