"""netCDF's rules for missing values, held against the netCDF4 library."""

import os
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor

import h5py
import netCDF4
import numpy as np
import pytest
import xarray as xr
from array_checks import assert_reads, read, values

import streampca
from streampca import formats
from streampca.errors import DataError
from streampca.formats.conventions import decoded

SHAPE = (12, 4, 5)
TYPES = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.nc")


def create(file, dtype, shape=SHAPE, unlimited=False, **options):
    for name, size in zip(("time", "y", "x"), shape, strict=True):
        file.createDimension(name, None if unlimited and name == "time" else size)
    return file.createVariable("v", dtype, ("time", "y", "x"), **options)


def write(path, stored, attrs=None, format="NETCDF4", **options):
    with netCDF4.Dataset(path, "w", format=format) as file:
        variable = create(file, stored.dtype, stored.shape, **options)
        variable.set_auto_maskandscale(False)
        variable[:] = stored
        variable.setncatts(attrs or {})


def library(path):
    with netCDF4.Dataset(path) as file, warnings.catch_warnings(action="ignore"):
        return file["v"][:].astype("f8").filled(np.nan)


def with_default_fill(dtype):
    stored = values(SHAPE, dtype)
    stored[3:6, 0, 0] = netCDF4.default_fillvals[dtype]
    return stored


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("fill_value", [None, False, 7])
def test_default_fill(path, dtype, fill_value):
    write(path, with_default_fill(dtype), fill_value=fill_value, zlib=True)
    expected = library(path)
    assert np.isnan(expected[4, 0, 0]) == (fill_value != 7 and dtype[1] != "1")
    assert_reads(pickle.loads(pickle.dumps(formats.open_path(path))), expected)


@pytest.mark.parametrize(
    "dtype, attrs",
    [
        ("i2", {"missing_value": np.int16(5)}),
        ("i2", {"scale_factor": 0.5, "add_offset": 3.0}),
        ("i2", {"_Unsigned": "true"}),
        ("i2", {"valid_min": np.int16(20)}),
        ("i2", {"valid_max": np.int16(20)}),
        ("u1", {"valid_range": np.uint8([20, 80]), "valid_max": np.uint8(30)}),
        ("i2", {"valid_range": np.int16([20, 80]), "scale_factor": -0.5, "add_offset": 100.0}),
        ("i1", {"valid_range": np.int8([20, -100]), "_Unsigned": "true"}),
        ("i2", {"valid_range": np.int16([20, -6]), "_Unsigned": "true", "scale_factor": np.float32(0.25)}),
        ("i2", {"valid_range": np.float32([20.5, 80.5])}),
        ("i2", {"valid_range": np.float32([20, 80])}),
        ("i2", {"valid_range": np.float32([20, 80]), "scale_factor": 0.5}),  # not the scale's type
        ("i2", {"valid_range": np.float32([20.5, 80]), "scale_factor": 0.5}),
        ("i2", {"valid_range": [20.0, 80.0], "scale_factor": 2.0**-12}),  # beyond all that can be unpacked
        ("f4", {"valid_range": np.float32([20, 80]), "scale_factor": np.float32(0.5)}),  # no wider than the data
        ("i1", {"valid_max": np.int32(1000)}),
        ("i2", {"valid_range": np.int16([20, 50, 80])}),
        ("f4", {"valid_range": np.float32([20.5, 80.5])}),
        ("f4", {"valid_min": 20.1}),
        ("f8", {"valid_min": np.int32(20), "valid_max": np.nan}),
        ("f8", {"valid_range": "20 to 80"}),
    ],
)
def test_valid_range_and_packing(path, dtype, attrs):
    write(path, with_default_fill(dtype), attrs)
    if isinstance(attrs.get("valid_range"), str):
        expected = np.where(with_default_fill(dtype) > 100, np.nan, with_default_fill(dtype))
    else:
        expected = library(path)
    assert_reads(formats.open_path(path), expected)


@pytest.mark.parametrize("dtype, attrs", [("i4", {"scale_factor": np.float32(2)}), ("i8", {}), ("u8", {})])
def test_the_neighbours_of_a_fill_value_are_data(path, dtype, attrs):
    stored = with_default_fill(dtype)
    stored[0, 0, 0] = netCDF4.default_fillvals[dtype] + 1
    write(path, stored, attrs)
    np.testing.assert_array_equal(np.isnan(read(formats.open_path(path))), np.isnan(library(path)))


@pytest.mark.parametrize("scale", [0.5, -0.5])
@pytest.mark.parametrize("dtype, unpacked", [("i2", "f4"), ("i2", "f8"), ("i4", "f4"), ("f4", "f8")])
@pytest.mark.parametrize("keys", [["valid_range"], ["valid_min", "valid_max"], ["valid_min"], ["valid_max"]])
def test_a_range_of_the_scales_type_is_in_unpacked_units(path, tmp_path, scale, dtype, unpacked, keys):
    """netCDF-Java's rule. netCDF4 would compare these limits with the packed values, and mask them all."""
    stored = values(SHAPE, dtype)
    real = stored * scale + 250
    low, high = np.sort(real.ravel())[[30, -30]]
    limits = {"valid_range": [low, high], "valid_min": low, "valid_max": high}
    attrs = {"scale_factor": scale, "add_offset": 250} | {key: limits[key] for key in keys}
    attrs = {key: np.array(value, unpacked) for key, value in attrs.items()}
    expected = np.where((real < low) & (keys != ["valid_max"]) | (real > high) & (keys != ["valid_min"]), np.nan, real)
    write(path, stored, attrs)
    write(f"file://{tmp_path}/data.zarr#mode=nczarr,file", stored, attrs)
    with xr.open_dataset(path) as dataset:
        for array in (formats.open_path(path), formats.open_path(str(tmp_path / "data.zarr")), formats.wrap(dataset)):
            np.testing.assert_array_equal(read(array), expected)


def test_values_that_were_packed_from_the_limits_are_valid(path):
    attrs = {"scale_factor": np.float32(0.01), "add_offset": np.float32(302.66), "valid_range": np.float32([-25, 125])}
    write(path, np.int16([-32766, -17766, -17765]).reshape(3, 1, 1), attrs)
    np.testing.assert_allclose(read(formats.open_path(path)).ravel(), [-25, 125, np.nan], rtol=1e-5)


@pytest.mark.parametrize("dtype", TYPES)
def test_a_variable_without_gaps_keeps_its_type(path, dtype):
    write(path, values(SHAPE, dtype), {"valid_range": np.array([1, 100], dtype)})
    array = formats.open_path(path)
    assert array.header.dtype == dtype
    assert_reads(pickle.loads(pickle.dumps(array)), values(SHAPE, dtype))


def test_a_gap_deep_in_large_integers_is_met_when_it_is_read(path):
    stored = values((40, 200, 200), "i2")
    write(path, stored)
    assert formats.open_path(path).with_gaps().header.dtype == "i2"
    stored[17, 3, 4] = netCDF4.default_fillvals["i2"]
    write(path, stored)
    array = formats.open_path(path)
    with pytest.raises(DataError, match=r"fill value.* at \[17, 3, 4\]: give --missing"):
        read(array)
    assert_reads(array.with_gaps(), library(path))
    for data in (path, streampca.open(path)):
        pca = streampca.PCA(2).fit(streampca.open(data, missing="drop-samples"))
        np.testing.assert_allclose(pca.mean_, np.delete(stored, 17, axis=0).mean(axis=0).ravel(), rtol=1e-6)
    pca.save(f"{path}.zarr")
    os.utime(path, (0, 0))
    streampca.update(f"{path}.zarr", path)  # known by its values, which takes the same type
    assert streampca.load(f"{path}.zarr").n_samples_seen_ == 39


def test_series_that_are_missing_throughout_large_integers_are_masked(path):
    stored = values((40, 200, 200), "i2")
    stored[:, 150, 150] = netCDF4.default_fillvals["i2"]
    write(path, stored)
    assert streampca.PCA(2).fit(path).components_.shape == (2, 200 * 200 - 1)


@pytest.mark.parametrize("missing", ["drop-samples", "mean"])
@pytest.mark.parametrize("gap", [np.s_[:, 55, 40], np.s_[5, 3, 4]])
def test_each_remedy_for_a_gap_that_opening_does_not_see(path, monkeypatch, gap, missing):
    monkeypatch.setattr(decoded, "_TILE_BYTES", 2000)
    monkeypatch.setattr(decoded, "_LOOK_BYTES", 2000)
    stored = values((12, 60, 50), "i2")
    stored[gap] = netCDF4.default_fillvals["i2"]
    write(path, stored, chunksizes=(1, 10, 50))
    expected = streampca.PCA(2).fit(streampca.open(library(path), time=0, missing=missing))
    with xr.open_dataset(path) as dataset:
        for data in (path, dataset):
            with pytest.raises(DataError, match=f"--missing {missing}"):
                streampca.PCA(2).fit(data)
            pca = streampca.PCA(2).fit(streampca.open(data, missing=missing))
            np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-5)
            assert len(pca.transform(data)) == 12


@pytest.mark.parametrize("dtype", ["f4", "i2", "i1"])
@pytest.mark.parametrize("other", ["time", "count"])
def test_records_that_one_variable_lacks(path, dtype, other):
    with netCDF4.Dataset(path, "w") as file:
        create(file, dtype, unlimited=True)[:9] = values(SHAPE, dtype)[:9]
        file.createVariable(other, "f8", ("time",))[:12] = np.arange(12)
    expected = library(path)
    expected[9:] = np.nan  # also for bytes, where the library gives the number -127
    array = formats.open_path(path)
    assert_reads(array, expected)
    assert (array.stored_chunks(), array.coordinate(0) is not None) == (None, other == "time")
    pca = streampca.PCA(2).fit(streampca.open(path, missing="drop-samples"))
    np.testing.assert_allclose(pca.mean_, expected[:9].mean(axis=0).ravel(), rtol=1e-6)


def test_records_that_were_skipped_are_unwritten(path):
    with netCDF4.Dataset(path, "w") as file:
        variable = create(file, "i2", unlimited=True)
        variable[:3], variable[5:7] = 1, 2
        file.createVariable("time", "f8", ("time",))[:9] = np.arange(9)
    array = formats.open_path(path)
    assert_reads(array, library(path))
    with pytest.raises(DataError, match="2 of 9 time points are unwritten, the first being 3"):
        streampca.open(path)


def test_a_file_from_before_netcdf_signed_them(path):
    write(path, with_default_fill("i2"))
    expected = library(path)
    with h5py.File(path, "r+") as file:
        for node, key in ((file, "_NCProperties"), (file["v"], "_Netcdf4Coordinates"), (file["v"], "_Netcdf4Dimid")):
            node.attrs.pop(key, None)
    assert_reads(formats.open_path(path), expected)


def test_plain_hdf5_has_no_default_fill(path):
    with h5py.File(path, "w") as file:
        file["v"] = with_default_fill("u2")
    assert_reads(formats.open_path(path), with_default_fill("u2"))


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_nczarr_has_the_rules_of_netcdf(tmp_path, dtype):
    url = f"file://{tmp_path}/data.zarr#mode=nczarr,file"
    write(url, with_default_fill(dtype), {"valid_min": np.array(20.25).astype(dtype)})
    assert_reads(formats.open_path(str(tmp_path / "data.zarr")), library(url))


@pytest.mark.filterwarnings("ignore:Consolidated")
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarrays_store_reads_as_xarray_reads_it(tmp_path, zarr_format):
    store = str(tmp_path / "data.zarr")
    data = xr.DataArray(with_default_fill("i2"), dims=("time", "y", "x"), name="v", attrs={"valid_min": 20})
    data.to_zarr(store, zarr_format=zarr_format)
    np.testing.assert_array_equal(read(formats.open_path(store)), xr.open_zarr(store)["v"].values, strict=True)


@pytest.mark.parametrize("how", ["reading", "writing", "in memory", "netCDF-3", "replaced"])
def test_the_librarys_objects_read_as_the_path_does(path, tmp_path, how):
    attrs = {"scale_factor": np.float32(0.5), "valid_max": np.int16(90)}
    write(path, with_default_fill("i2"), attrs)
    by_path = formats.open_path(path)
    expected = read(by_path)
    if how == "netCDF-3":
        write(path, with_default_fill("i2"), attrs, format="NETCDF3_CLASSIC")
    memory = (tmp_path / "data.nc").read_bytes() if how == "in memory" else None
    with netCDF4.Dataset(path, "r+" if how == "writing" else "r", memory=memory) as file:
        if how == "replaced":
            write(str(tmp_path / "new.nc"), values(SHAPE, "i2"))
            (tmp_path / "new.nc").replace(path)
        for data in (file["v"], file):
            array = formats.wrap(data)
            assert (array.header.dtype, array.header.axes) == (by_path.header.dtype, by_path.header.axes)
            assert array.header.location == (path if how == "reading" else None)
            assert_reads(pickle.loads(pickle.dumps(array)), expected)
            with ThreadPoolExecutor(3) as pool:
                np.testing.assert_array_equal(list(pool.map(read, [array] * 6)), [expected] * 6)
        variable = file["v"]
        assert variable.mask and variable.scale
    with pytest.raises(DataError, match="closed"):
        formats.wrap(variable)


def test_a_variable_with_the_name_of_a_dimension(path):
    with netCDF4.Dataset(path, "w") as file:
        create(file, "f4")
        file.createVariable("x", "f4", ("time", "y"))[:] = values(SHAPE[:2])
    with netCDF4.Dataset(path) as file:
        assert_reads(formats.wrap(file["x"]), values(SHAPE[:2]))


def test_h5netcdfs_objects_read_as_the_path_does(path):
    h5netcdf = pytest.importorskip("h5netcdf")
    write(path, with_default_fill("i2"), {"scale_factor": 0.5})
    expected = library(path)
    with h5netcdf.File(path) as file:
        for data in (file["v"], file):
            assert_reads(formats.wrap(data), expected)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("fill_value", [None, -1])
def test_a_double_missing_value_of_singles_is_missing_through_xarray_too(path, fill_value):
    stored = values(SHAPE, "f4")
    stored[2, 1] = 1e20
    write(path, stored, {"missing_value": 1e20}, fill_value=fill_value)
    for array in (formats.open_path(path), formats.wrap(xr.load_dataset(path))):
        assert_reads(array, np.where(stored > 1e19, np.nan, stored))


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("missing", ["error", "drop-samples"])
@pytest.mark.parametrize("look_bytes", [100, 1 << 20])
def test_integers_that_gain_their_first_gap_as_they_grow(path, tmp_path, monkeypatch, solver, missing, look_bytes):
    monkeypatch.setattr(decoded, "_TILE_BYTES", look_bytes)
    stored, model = values((16, 4, 5), "i2"), tmp_path / "model.zarr"
    stored[9, 1, 1] = netCDF4.default_fillvals["i2"]
    write(path, stored[:8], unlimited=True)
    streampca.fit(path, model, n_components=2, solver=solver, missing=missing)
    for length, options in ((12, {"missing": "drop-samples"}), (16, {}), (16, {})):
        write(path, stored[:length], unlimited=True)
        pca = streampca.update(model, path, **options).pca
        expected = streampca.PCA(2).fit(np.delete(stored[:length], 9, axis=0).reshape(-1, 20).astype("f8"))
        np.testing.assert_allclose(pca.explained_variance_, expected.explained_variance_, rtol=1e-5)
    stored[2, 0, 0] += 1
    write(path, stored, unlimited=True)
    with pytest.raises(DataError, match="rewritten"):
        streampca.update(model, path)
