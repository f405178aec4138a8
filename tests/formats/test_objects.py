"""Arrays that are objects in the process."""

import threading

import dask.array as da
import dask.dataframe as dd
import distributed
import numpy as np
import pandas as pd
import psutil
import pytest
import scipy.sparse
import xarray as xr

from streampca import formats
from streampca.boxes import Grid, shape_of, whole
from streampca.errors import DataError, UsageError
from streampca.formats.base import allocate

VALUES = np.arange(24.0).reshape(6, 4)


def read(array, box=None):
    box = box or whole(array.header.shape)
    return array.read(box, allocate(array.header, shape_of(box)))


@pytest.mark.parametrize("values", [VALUES, VALUES.T, VALUES > 3])
def test_native_arrays_are_not_copied(values):
    assert np.shares_memory(read(formats.wrap(values)), values)


@pytest.mark.parametrize("tile", [(64, 8192), (4096, 512)])
def test_a_memmap_does_not_stay_resident(tmp_path, tile):
    np.save(tmp_path / "a.npy", np.ones((4096, 8192), np.float16))
    array = formats.wrap(np.asarray(np.load(tmp_path / "a.npy", mmap_mode="r")))
    before = psutil.Process().memory_info().rss
    assert all(read(array, box).all() for box in Grid(whole(array.header.shape), tile))
    assert psutil.Process().memory_info().rss - before < 32 << 20


@pytest.mark.parametrize("mode", ["r+", "c"])
def test_changes_to_a_memmap_are_read_and_kept(tmp_path, mode):
    np.save(tmp_path / "a.npy", VALUES)
    mapped = np.load(tmp_path / "a.npy", mmap_mode=mode)
    mapped[2, 1] = -5
    assert read(formats.wrap(mapped))[2, 1] == mapped[2, 1] == -5


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([[1, 2], [3]], "equal length"),
        ([[1, None]], "objects"),
        ({"a": 1}, "dict"),
        (scipy.sparse.eye_array(3), "sparse"),
        (VALUES * 1j, "complex"),
        (pd.DataFrame({"a": [1], "site": ["x"]}), "column 'site'"),
        (pd.DataFrame({"a": [1], "kind": pd.Categorical([2])}), "column 'kind'"),
        (da.ones((4, 2))[da.arange(4) > 1], "compute_chunk_sizes"),
    ],
)
def test_what_is_not_a_dense_real_array_is_named(data, message):
    with pytest.raises(DataError, match=message):
        formats.wrap(data)


def test_a_dataframe_keeps_its_column_names_and_gives_nan_for_na():
    array = formats.wrap(pd.DataFrame({"n": pd.array([1, None]), "ok": pd.array([None, True]), "x": [0.5, 2]}))
    np.testing.assert_array_equal(read(array), [[1, np.nan, 0.5], [np.nan, 1, 2]])
    assert array.coordinate(1).values.tolist() == ["n", "ok", "x"]


def test_xarray_names_and_coordinates_reach_the_header():
    coords = {"site": list("abcdef"), "time": pd.date_range("2020-01-01", periods=4, freq="2D")}
    array = formats.wrap(xr.Dataset({"v": (("site", "time"), VALUES), "area": ("site", np.ones(6))}, coords))
    assert (array.header.axes, array.header.time) == (("site", "time"), 1)
    assert array.coordinate(0).values.tolist() == list("abcdef")
    assert array.coordinate(1).values.tolist() == [0, 2, 4, 6]
    assert array.coordinate(1).attrs["units"].startswith("days since 2020-01-01")


def test_a_dataset_with_two_candidates_lists_them():
    with pytest.raises(UsageError, match=r"u \(6, 4\), v \(6, 4\)"):
        formats.wrap(xr.Dataset({"u": (("a", "b"), VALUES), "v": (("a", "b"), VALUES)}))


def test_a_lazy_dataarray_stays_lazy(tmp_path):
    xr.DataArray(VALUES, name="v").to_netcdf(tmp_path / "v.nc", engine="netcdf4")
    with xr.open_dataarray(tmp_path / "v.nc", engine="netcdf4") as lazy:
        np.testing.assert_array_equal(read(formats.wrap(lazy)), VALUES)
        assert not lazy.variable._in_memory


def test_dask_computes_only_the_blocks_read_in_the_reading_thread():
    calls = []

    def note(block, block_id):
        calls.append((block_id, threading.get_ident()))
        return block

    array = formats.wrap(xr.DataArray(da.from_array(VALUES, 2).map_blocks(note, meta=VALUES[:0, :0])))
    assert array.header.chunks == (2, 2)
    np.testing.assert_array_equal(read(array, (slice(2, 5), slice(0, 2))), VALUES[2:5, :2])
    assert calls == [((1, 0), threading.get_ident()), ((2, 0), threading.get_ident())]


def test_a_dask_array_that_misdeclares_its_blocks_is_refused():
    with pytest.raises(DataError, match="declares"):
        read(formats.wrap(da.ones((4, 2), chunks=2).map_blocks(lambda block: block / 3, dtype=int)))


def test_a_dask_array_persisted_on_a_cluster():
    loopback = {"protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(processes=False, n_workers=1, **loopback) as client:
        persisted = (da.from_array(VALUES, 3) + 1).persist()
        np.testing.assert_array_equal(read(formats.wrap(persisted)), VALUES + 1)
        np.testing.assert_array_equal(read(formats.wrap(2 * persisted[1:])), 2 * VALUES[1:] + 2)
        table = dd.from_pandas(pd.DataFrame(VALUES).rename(columns=str).assign(k=range(6, 0, -1)), npartitions=2)
        np.testing.assert_array_equal(read(formats.wrap((table + 1).persist()))[:, :4], VALUES + 1)
        np.testing.assert_array_equal(read(formats.wrap(table.set_index("k"))), VALUES[::-1])
        array, box = formats.wrap(persisted), whole(VALUES.shape)
        on_worker = client.submit(array.read, box, np.empty_like(VALUES))
        np.testing.assert_array_equal(on_worker.result(timeout=10), VALUES + 1)
