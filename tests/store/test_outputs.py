import math
import os
import pickle
import resource
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import faults
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

from streampca.boxes import Grid, whole
from streampca.errors import StoreError, UsageError
from streampca.model import Coordinate
from streampca.store import outputs
from streampca.store.commit import read
from streampca.store.guard import read_output_attrs
from streampca.store.outputs import check_output_kind, create_output

every_kind = pytest.mark.parametrize("name", ["out.zarr", "out.h5", "out.npy"])


def output(path, shape, **changes):
    dims = [f"axis{axis}" for axis in range(len(shape))]
    defaults = {"dtype": "f4", "dims": dims, "coords": {}, "chunks": shape, "attrs": {"state": "abc"}}
    return create_output(path, "scores", shape=shape, **defaults | changes, overwrite=True, inputs=[])


def load(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return file["scores"][...]
    return np.load(path) if path.suffix == ".npy" else zarr.open_group(path, mode="r")["scores"][...]


@every_kind
@pytest.mark.parametrize("seed", range(6))
def test_threads_may_write_any_boxes_in_any_order_and_twice(tmp_path, monkeypatch, name, seed):
    monkeypatch.setattr(outputs, "_SMALL_CHUNK", 16)
    monkeypatch.setattr(outputs, "_TINY_CHUNK", 8)
    rng = np.random.default_rng(seed)
    shape = tuple(rng.integers(4, 10, 1 + seed % 3).tolist())
    hint, phase = tuple(rng.integers(2, 6, len(shape)).tolist()), (seed % 2,) * len(shape)
    values, boxes = np.asfortranarray(rng.normal(size=shape)), list(Grid(whole(shape), hint, phase)) * 2
    with output(tmp_path / name, shape, chunks=hint) as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: writer.write(boxes[i], values[boxes[i]]), rng.permutation(len(boxes))))
        assert not (tmp_path / name).exists()
    np.testing.assert_array_equal(load(tmp_path / name), values.astype("f4"), strict=True)
    assert os.listdir(tmp_path) == [name]


@every_kind
def test_other_processes_may_write(tmp_path, name):
    with output(tmp_path / name, (2, 3)) as writer:
        for row in range(2):
            write = pickle.loads(pickle.dumps(writer)).write
            assert not faults.run(partial(write, (slice(row, row + 1), slice(0, 3)), np.full((1, 3), row + 1))).error
    assert load(tmp_path / name).tolist() == [[1, 1, 1], [2, 2, 2]]


@every_kind
def test_an_empty_array_is_written(tmp_path, name):
    with output(tmp_path / name, (0, 3)):
        pass
    assert load(tmp_path / name).shape == (0, 3)


@pytest.mark.filterwarnings("error", "ignore:numpy.ndarray size changed")
@pytest.mark.parametrize(("name", "engine"), [("out.zarr", "zarr"), ("out.H5", "netcdf4")])
def test_xarray_sees_dimensions_and_coordinates(tmp_path, name, engine):
    times = np.array(["2020-01-01T00:00:01", "2021-06-01"], "M8[ns]")
    coords = {
        "time": Coordinate(times),
        "../x": Coordinate(np.array(["left", "é"])),
        "component": Coordinate(np.array([1, 2, 3]), {"long_name": "number", "nested": {"a": [1]}}),
    }
    shape, dims = (2, 2, 1, 3), ("time", "../x", "scores", "component")
    with output(tmp_path / name, shape, dims=dims, coords=coords) as writer:
        writer.write(whole(shape), np.ones(shape))
    with xr.open_dataset(tmp_path / name, engine=engine) as dataset:
        assert list(dataset.data_vars) == ["scores"]
        assert dataset.scores.dims == ("time", "_x", "scores_2", "component")
        assert dataset.scores.values.sum() == 12
        np.testing.assert_array_equal(dataset.time, times)
        assert dataset["_x"].values.tolist() == ["left", "é"]
        assert dataset.component.attrs["long_name"] == "number"
    assert read_output_attrs(tmp_path / name).items() >= {"state": "abc", "kind": "scores"}.items()


@every_kind
@pytest.mark.parametrize("error", [KeyboardInterrupt, FileNotFoundError])
def test_the_callers_error_passes_unchanged_and_leaves_nothing(tmp_path, name, error):
    with pytest.raises(error), output(tmp_path / name, (4,)) as writer:
        writer.write((slice(0, 2),), np.ones(2))
        raise error
    assert os.listdir(tmp_path) == []


@every_kind
def test_a_worker_of_a_failed_run_cannot_write_into_the_next(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), output(tmp_path / name, (2,)) as orphan:
        raise KeyboardInterrupt
    with output(tmp_path / name, (2,)) as writer:
        writer.write(whole((2,)), np.ones(2))
        with pytest.raises(StoreError):
            orphan.write(whole((2,)), np.zeros(2))
    assert load(tmp_path / name).tolist() == [1, 1]


@every_kind
@pytest.mark.parametrize("limit", [100, 3000, 30_000])
def test_a_write_that_the_system_refuses_gives_one_message(tmp_path, name, limit):
    def write():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        message = f"cannot write .*{name}: file too large"
        with pytest.raises(StoreError, match=message), output(tmp_path / name, (10_000,)) as writer:
            writer.write(whole((10_000,)), np.ones(10_000))
        return os.listdir(tmp_path)

    assert faults.run(write).result == []


def test_mistakes_are_refused_and_leave_nothing(tmp_path):
    with pytest.raises(UsageError, match=r"\.zarr, \.h5, \.hdf5, \.npy"):
        check_output_kind("scores.csv")
    with pytest.raises(StoreError, match="MB of disk space"), output(tmp_path / "out.npy", (10**9, 10**9)):
        pytest.fail("the work began")
    with pytest.raises(StoreError, match="never written"), output(tmp_path / "out.zarr", (4,)):
        pass
    with pytest.raises(ValueError, match="do not fit"), output(tmp_path / "out.npy", (4,)) as writer:
        writer.write((slice(3, 5),), np.ones(2))
    assert os.listdir(tmp_path) == []


def test_only_our_stores_have_attributes(tmp_path):
    np.save(tmp_path / "a.npy", [1])
    zarr.open_group(tmp_path / "a.zarr", attributes={"streampca": "a note"})
    h5py.File(tmp_path / "a.h5", "w").close()
    for path in (*tmp_path.iterdir(), tmp_path / "missing", "s3://bucket/a.zarr"):
        assert read_output_attrs(path) is None
    with output(tmp_path / "out.zarr", (0,)):
        pass
    with pytest.raises(StoreError, match="holds scores, not a model"):
        read(tmp_path / "out.zarr")


@pytest.mark.parametrize(
    ("shape", "hint"),
    [
        ((10**8, 50), (1, 50)),
        ((10**8, 50), (10**8, 50)),
        ((10**8, 50), (10**4, 50)),
        ((3000, 512, 512), (3000, 1, 1)),
        ((3000, 512, 512), (100, 14, 14)),
        ((2, 10**5, 10**4), (1, 10**5, 10**4)),
    ],
)
def test_chunks_are_of_a_sensible_size(shape, hint):
    assert 1 << 16 <= 4 * math.prod(outputs._chunks_for(shape, hint, 4)) <= 1 << 26


@every_kind
def test_writing_copies_only_small_pieces(tmp_path, name):
    values = np.broadcast_to(np.arange(1000.0), (3000, 1000))
    tracemalloc.start()
    try:
        with output(tmp_path / name, values.shape) as writer:
            writer.write(whole(values.shape), values)
        assert tracemalloc.get_traced_memory()[1] < 4e6
    finally:
        tracemalloc.stop()
    np.testing.assert_array_equal(load(tmp_path / name), values)
