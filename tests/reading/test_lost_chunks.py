"""Time points that lack only some of their chunks: lost ones are unwritten, and those of sparse data are zeros."""

import os
import tracemalloc

import dask.array
import h5py
import numpy as np
import pytest
import scipy.ndimage
import zarr
from oracle import assert_exact

import streampca
from streampca import PCA, DataError, UsageError
from streampca.boxes import Grid, whole
from streampca.formats.hdf5.array import Hdf5Array

MOVIE = np.random.default_rng(0).normal(1000, 50, (40, 16, 16))
HOLE = np.s_[20:24, 8:, :8]
REST = np.r_[:20, 24:40]
every_kind = pytest.mark.parametrize("kind", ["h5", "lzf", "v2", "v3", "shards"])


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(kind, values, chunks=(4, 8, 8), fill=0, name="a"):
    """Save `values` as a writer does that leaves out each chunk that holds only the fill value."""
    if kind in ("h5", "lzf"):
        with h5py.File(f"{name}.h5", "w") as file:
            compression = "lzf" if kind == "lzf" else None
            data = file.create_dataset("d", values.shape, "f8", chunks=chunks, fillvalue=fill, compression=compression)
            for box in Grid(whole(values.shape), chunks):
                if not (np.isnan(values[box]) if np.isnan(fill) else values[box] == fill).all():
                    data[box] = values[box]
        return f"{name}.h5"
    shards, version = tuple(2 * size for size in chunks) if kind == "shards" else None, 2 if kind == "v2" else 3
    layout = {"chunks": chunks, "shards": shards, "fill_value": fill, "zarr_format": version}
    zarr.create_array(f"{name}.zarr", data=values, overwrite=True, **layout)
    return f"{name}.zarr"


def without(*holes, values=MOVIE, fill=0):
    values = values.copy()
    for hole in holes:
        values[hole] = fill
    return values


def assert_fits(values, data, **options):
    pca = PCA(2).fit(streampca.open(data, **{"time": 0} | options))
    assert pca.n_samples_seen_ == len(values)
    assert_exact(pca, values.reshape(len(values), -1))


@every_kind
@pytest.mark.parametrize("fill", [0, -1, np.nan])
def test_a_lost_chunk_is_refused_or_skipped(kind, fill):
    path = write(kind, without(HOLE, fill=fill), fill=fill)
    message = r"4 of 40 time points are unwritten, the first being 20: the chunk at \[20:24, 8:16, 0:8\].*skip"
    with pytest.raises(DataError, match=message):
        streampca.open(path, time=0)
    assert_fits(MOVIE[REST], path, unwritten="skip")


def test_it_is_read_as_the_fill_value_when_the_user_says_so():
    assert_fits(without(HOLE), write("v3", without(HOLE)), unwritten="fill")


@pytest.mark.parametrize("time", [1, 2])
def test_time_may_be_any_axis_but_must_be_known(time):
    path = write("v3", np.moveaxis(without(HOLE), 0, time), (8, 4, 8) if time == 1 else (8, 8, 4))
    assert_fits(MOVIE[REST], path, time=time, unwritten="skip")
    with pytest.raises(UsageError, match="which axis is time"):
        streampca.open(path, features=(0, 3 - time))


def test_matlab_reverses_the_axes_of_its_chunks_too():
    with h5py.File(write("h5", without(HOLE)), "a") as file:
        file["d"].attrs["MATLAB_class"] = "double"
    assert_fits(MOVIE[REST].transpose(0, 2, 1), "a.h5", time=2, unwritten="skip")


def test_a_scaled_fill_value_is_recognised():
    sparse = without(HOLE, values=MOVIE * (MOVIE > 1050))
    with h5py.File(write("h5", sparse), "a") as file:
        file["d"].attrs.update(scale_factor=0.5, add_offset=3.0)
    assert_fits(sparse * 0.5 + 3, "a.h5")


@pytest.mark.parametrize(
    ("select", "index"),
    [(":,:8", np.s_[:, :8]), (":,:,9", np.s_[:, :, 9]), ("24:", np.s_[24:]), ("1::6", np.s_[1::6])],
)
def test_a_chunk_that_is_not_selected_does_not_count(select, index):
    assert_fits(MOVIE[index], write("v3", without(HOLE)), select=select)


def test_a_selected_chunk_is_judged_by_neighbours_that_are_not():
    path = write("v3", without(HOLE))
    with pytest.raises(DataError, match="4 of 4 time points are unwritten"):
        streampca.open(path, time=0, select="20:24", unwritten="skip")
    assert_fits(MOVIE[[2, 5, 8, 11, 14, 17, 26, 29, 32, 35, 38], 9:], path, select="2::3,9:", unwritten="skip")


@pytest.mark.parametrize("seed", range(5))
def test_skip_leaves_out_exactly_the_time_points_that_lack_a_chunk(seed):
    absent = np.random.default_rng(seed).random((20, 4, 2)) < 0.06
    absent[:, 3] = True  # masked throughout
    values = MOVIE * ~np.kron(absent, np.ones((2, 4, 8), bool))
    kept = ~absent[:, :3].any(axis=(1, 2)).repeat(2)
    assert_fits(values[kept], write("h5", values, (2, 4, 8)), unwritten="skip")


@every_kind
def test_sparse_and_masked_data_needs_no_option(kind):
    for values in (MOVIE * (MOVIE > 1125), without(np.s_[:, 8:, :8])):
        path = write(kind, values)
        assert streampca.open(path, time=0).arrays[0].stored_chunks()
        assert_fits(values, path)


@pytest.mark.parametrize("kept", [0.01, 0.03, 0.1])
@pytest.mark.parametrize(("fill", "widths"), [(0, (0, 4, 4)), (np.nan, (4, 8, 8))])
def test_thresholded_blobs_that_fill_some_chunks_need_no_option(kept, fill, widths):
    field = scipy.ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(60, 64, 64)), widths)
    values = np.where(field > np.quantile(field, 1 - kept), field, fill)
    values[:, 0, 0] = 1  # so that no frame is blank
    assert streampca.open(write("h5", values, (1, 8, 8), fill), time=0).runs[0].kept_times is None


def test_a_chunk_lost_from_the_dense_part_of_a_sparse_array_is_found():
    values = np.random.default_rng(0).normal(size=(40, 64, 64))
    values[:, 4:] *= values[:, 4:] > 1.8  # thousands of gaps, more than are looked at
    values[17, :4, 60:] = 0
    with pytest.raises(DataError, match=r"chunk at \[17:18, 0:4, 60:64\]"):
        streampca.open(write("h5", values, (1, 4, 4)), time=0)


def test_so_is_one_lost_from_a_dense_stretch_of_time():
    values = without(np.s_[30, 8:, :8])
    values[:20] *= values[:20] > 1110
    values[:, 0, 0] = 1
    assert_fits(np.delete(values, 30, axis=0), write("h5", values, (1, 8, 8)), unwritten="skip")


def test_a_cell_that_fills_a_chunk_whenever_it_flashes_needs_no_option():
    values = np.zeros((40, 24, 24))
    values[5::7, 6:18, 6:18], values[:, 0, 0] = MOVIE[5::7, :12, :12], 1
    assert_fits(values, write("v3", values, (1, 8, 8)))


def test_a_complete_array_is_not_read_and_a_sparse_one_only_in_part(monkeypatch):
    reads, read = [], Hdf5Array.read
    monkeypatch.setattr(Hdf5Array, "read", lambda self, box, out: reads.append(box) or read(self, box, out))
    streampca.open(write("h5", MOVIE), time=0)
    streampca.open(write("h5", without(np.s_[:, 8:])), time=0)
    assert not reads
    streampca.open(write("h5", 1.0 * (np.random.default_rng(0).random((100, 64, 64)) < 0.04), (1, 4, 4)), time=0)
    assert 0 < len(reads) < 1500  # of 12,000 stored chunks


def test_memory_does_not_follow_the_claimed_shape():
    with h5py.File("a.h5", "w") as file:
        data = file.create_dataset("d", (10**9, 10**4, 10**4), "f8", chunks=(4, 8, 8))
        data[:36, :16, :16], data[36:40, :8, :16] = MOVIE[:36], MOVIE[36:, :8]
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=r"the first being 36.*--select"):
            streampca.open("a.h5", time=0)
        assert tracemalloc.get_traced_memory()[1] < 10e6
    finally:
        tracemalloc.stop()
    assert_fits(MOVIE[:36], "a.h5", select=":40,:16,:16", unwritten="skip")


def test_the_files_of_a_stack_are_each_others_neighbours():
    values = without(np.s_[3, 8:, :8], 5, values=MOVIE[:8])
    paths = [write("h5", frame, (8, 8) if time % 2 else (4, 16), name=f"t{time}") for time, frame in enumerate(values)]
    with pytest.raises(DataError, match="2 of 8 time points are unwritten, the first being 3"):
        streampca.open(paths, stack=True)
    assert_fits(values[[0, 1, 2, 4, 6, 7]], paths, stack=True, unwritten="skip")
    masked = without(np.s_[:, 8:], values=MOVIE[:4])
    assert_fits(masked, [write("v3", frame, (8, 8), name=f"t{time}") for time, frame in enumerate(masked)], stack=True)


def test_a_virtual_dataset_may_map_a_module_for_a_part_of_the_time_only():
    source, layout = h5py.VirtualSource(write("h5", MOVIE), "d", MOVIE.shape), h5py.VirtualLayout(MOVIE.shape, "f8")
    layout[:, :7], layout[:33, 9:] = source[:, :7], source[:33, 9:]
    with h5py.File("virtual.h5", "w") as file:
        file.create_virtual_dataset("d", layout)
    with pytest.raises(DataError, match="7 of 40 time points are unwritten, the first being 33"):
        streampca.open("virtual.h5", time=0)
    assert_fits(without(np.s_[:, 7:9])[:33], "virtual.h5", unwritten="skip")


def growing(values):
    """A model of the first 16 time points of an array that has since grown to `values`."""
    array = zarr.create_array("a.zarr", data=values[:16], chunks=(4, 8, 8))
    streampca.fit("a.zarr", "m.zarr", time=0, n_components=2)
    array.append(values[16:])
    return array


def assert_model_holds(values):
    pca = streampca.load("m.zarr")
    assert pca.n_samples_seen_ == len(values)
    assert_exact(pca, values.reshape(len(values), -1))


def test_an_update_stops_at_a_lost_chunk_and_a_watch_waits_for_it(caplog):
    array = growing(without(HOLE))
    with pytest.raises(DataError, match=r"chunk at \[20:24"):
        streampca.update("m.zarr")
    looks = streampca.watch("m.zarr", every=1e-6)
    assert not any(next(looks).changed for _ in range(2)) and "waiting: " in caplog.text
    array[HOLE] = MOVIE[HOLE]
    assert sum(next(looks).new_samples for _ in range(2)) == 24
    assert_model_holds(MOVIE)


def test_an_update_may_skip_it():
    growing(without(HOLE))
    streampca.update("m.zarr", unwritten="skip")
    assert_model_holds(MOVIE[REST])


def test_an_end_that_was_skipped_is_added_once_it_is_written():
    array = zarr.open_array(write("v3", without(np.s_[28:, 8:], np.s_[36:, :, 8:])))
    streampca.fit("a.zarr", "m.zarr", time=0, n_components=2, unwritten="skip")
    assert not streampca.update("m.zarr").changed
    array[28:] = MOVIE[28:]
    streampca.update("m.zarr")
    assert_model_holds(MOVIE)


def test_an_update_takes_all_of_sparse_data():
    values = without(np.s_[8:, 8:], np.s_[24:, :, 8:], values=MOVIE * (MOVIE > 1050))
    growing(values)
    streampca.update("m.zarr")
    assert_model_holds(values)


def test_an_update_waits_for_the_latest_chunks_of_a_writer_that_has_left_out_none():
    values = MOVIE * (MOVIE > 1050)
    growing(values)
    os.remove("a.zarr/c/9/1/1")
    assert streampca.update("m.zarr").new_samples == 20


def test_a_half_copied_array_under_a_mask_is_not_taken_for_sparse():
    rng, (y, x) = np.random.default_rng(0), np.ogrid[-16:16, -16:16]
    values = rng.normal(size=(40, 32, 32)) * (np.hypot(y + 0.5, x + 0.5) < 13)
    values *= np.kron(rng.random((40, 4, 4)) < 0.5, np.ones((1, 8, 8)))
    with pytest.raises(DataError, match="is absent"):
        streampca.open(write("h5", values, (1, 8, 8)), time=0)


def test_an_update_is_not_held_up_by_chunks_that_are_not_selected():
    array = zarr.create_array("a.zarr", data=MOVIE[:16], chunks=(4, 8, 8))
    streampca.fit("a.zarr", "m.zarr", time=0, n_components=2, select=":,:8")
    array.append(without(np.s_[28:, 8:])[16:])
    streampca.update("m.zarr")
    assert_model_holds(MOVIE[:, :8])


def test_a_new_file_of_a_stack_is_judged_by_the_earlier_ones():
    for time in range(4):
        write("v3", MOVIE[time], (8, 8), name=f"t{time}")
    streampca.fit("t*.zarr", "m.zarr", stack=True, n_components=2)
    write("v3", without(np.s_[8:, :8], values=MOVIE[4]), (8, 8), name="t4")
    with pytest.raises(DataError, match="is absent"):
        streampca.update("m.zarr")
    write("v3", MOVIE[5], (8, 8), name="t5")
    streampca.update("m.zarr", unwritten="skip")
    assert_model_holds(MOVIE[[0, 1, 2, 3, 5]])


@pytest.mark.parametrize("unwritten", ["error", "skip"])
@pytest.mark.parametrize(("select", "index"), [(None, np.s_[:]), (":,3::2,1:", np.s_[:, 3::2, 1:])])
def test_a_chunk_that_the_mask_leaves_out_is_not_missed(unwritten, select, index):
    path, mask = write("v3", without(HOLE)), without(HOLE, values=np.ones(MOVIE.shape))[HOLE[0].start] > 0
    kept = mask[None][index][0]
    assert_fits(MOVIE[index][:, kept], path, mask=kept, select=select, unwritten=unwritten)
    mask[9, 7] = True
    with pytest.raises(DataError, match="4 of 40 time points are unwritten"):
        streampca.open(path, time=0, mask=mask[None][index][0], select=select)


def test_a_lost_chunk_is_seen_through_a_dask_array_that_only_reads_it():
    with h5py.File(write("h5", without(HOLE))) as file:
        for data in dask.array.from_zarr(write("v3", without(HOLE))), dask.array.from_array(file["d"], chunks=10):
            with pytest.raises(DataError, match="4 of 40 time points are unwritten"):
                streampca.open(data, time=0)
            assert_fits(MOVIE[REST], data, unwritten="skip")
