"""An xarray object, decoded or not, reads as its file does by its path."""

import os
import pickle

import netCDF4
import numpy as np
import pytest
import xarray as xr
from array_checks import assert_reads, read, values

import streampca
from streampca import formats
from streampca.errors import DataError

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore::xarray.SerializationWarning")
DATA = values((6, 20), "i2")
VARIABLES = {
    "default fill": ("f4", {}),
    "default fill of integers": ("i2", {}),
    "wide integers": ("i4", {"valid_max": np.int32(80)}),
    "valid range": ("f8", {"valid_range": [10.0, 80.0], "_FillValue": -1.0}),
    "packed": ("i2", {"scale_factor": np.float32(0.1), "add_offset": np.float32(273.15), "valid_min": np.int16(20)}),
    "falling": ("i2", {"scale_factor": -0.3, "valid_range": np.int16([10, 80]), "_FillValue": np.int16(-5)}),
    "missing value": ("i2", {"missing_value": np.int16(DATA[0, 0]), "valid_max": np.int16(80)}),
    "unsigned": ("i2", {"_Unsigned": "true", "valid_max": np.int16(80)}),
}
OPENINGS = [{}, {"mask_and_scale": False}, {"decode_cf": False}, {"chunks": {"day": 7}}]


def write(path, dtype, attrs, kind="NETCDF4"):
    with netCDF4.Dataset(path, "w", format=kind) as file:
        file.createDimension("site", 6)
        file.createDimension("day", 20)
        file.createVariable("day", "f8", "day")[:] = np.arange(20)
        file["day"].units = "days since 2020-01-01"
        variable = file.createVariable("v", dtype, ("site", "day"), fill_value=attrs.get("_FillValue"))
        variable[:, :18] = DATA[:, :18]
        variable.setncatts({key: value for key, value in attrs.items() if key != "_FillValue"})
    return str(path)


def assert_same(data, path):
    array, expected = pickle.loads(pickle.dumps(formats.wrap(data))), formats.open_path(str(path))
    assert_reads(array, read(expected))
    assert (array.header.axes, array.header.time) == (expected.header.axes, expected.header.time)
    np.testing.assert_array_equal(array.coordinate(1).values, expected.coordinate(1).values)


@pytest.mark.parametrize("name", VARIABLES)
@pytest.mark.parametrize("options", OPENINGS, ids=str)
def test_netcdf(tmp_path, name, options):
    path = write(tmp_path / "a.nc", *VARIABLES[name])
    assert np.isnan(read(formats.open_path(path))).any()
    with xr.open_dataset(path, engine="netcdf4", **options) as dataset:
        assert_same(dataset, path)
        before = dataset.load().copy(deep=True)
        assert_same(dataset["v"], path)
        read(formats.wrap(dataset))
        xr.testing.assert_identical(dataset, before)
    with xr.open_dataset(
        write(tmp_path / "3.nc", *VARIABLES[name], "NETCDF3_CLASSIC"), engine="scipy", **options
    ) as old:
        assert_same(old, path)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("options", [*OPENINGS, {"chunks": None}], ids=str)
def test_zarr(tmp_path, version, options):
    days, path = np.arange("2020-01-01", "2020-01-21", dtype="M8[D]"), tmp_path / "a.zarr"
    data = xr.DataArray(np.where(DATA > 90, np.nan, DATA), {"day": days}, ("site", "day"), "v", {"valid_max": 50})
    encoding = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunks": (3, 1)}
    data.to_zarr(path, zarr_format=version, encoding={"v": encoding})
    assert_same(xr.open_zarr(path, **options), path)
    os.remove(path / "v" / ("1.9" if version == 2 else "c/1/9"))
    with pytest.raises(DataError, match=r"\[3:6, 9:10\] is absent"):
        streampca.open(xr.open_zarr(path, **options))


def test_attributes_that_outlive_arithmetic(tmp_path):
    with xr.open_dataarray(write(tmp_path / "a.nc", *VARIABLES["valid range"]), engine="netcdf4") as data:
        shifted = (data + 100).assign_attrs(data.attrs)
    assert_reads(formats.wrap(shifted), shifted.values)
    scaled = xr.DataArray(DATA / 2, attrs={"scale_factor": 0.5})
    with pytest.raises(DataError, match="drop_attrs"):
        formats.wrap(scaled)
    assert_reads(formats.wrap(scaled.drop_attrs()), DATA / 2)
    assert_reads(formats.wrap(xr.decode_cf(scaled.to_dataset(name="v"))), DATA / 4)


def test_bounds_and_flags_are_not_the_data():
    variables = {"v": (("site", "day"), DATA, {"ancillary_variables": "flag"}), "flag": (("site", "day"), DATA > 5)}
    dataset = xr.Dataset(variables | {"edges": (("day", "side"), np.ones((20, 2)))})
    assert_reads(formats.wrap(dataset.assign_coords(day=("day", range(20), {"bounds": "edges"}))), DATA)
