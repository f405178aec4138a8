"""HDF5's layouts, filters, locks and damage."""

import io
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import h5py
import hdf5plugin
import numpy as np
import psutil
import pytest
from array_checks import DTYPES, assert_reads, flip, random_box, random_layout, read, values

from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.formats.hdf5 import reader

DIRECT = [
    {},
    {"compression": "gzip"},
    {"compression": "gzip", "shuffle": True},
    {"compression": "gzip", "shuffle": True, "fletcher32": True},
    {"fletcher32": True},
    {**hdf5plugin.Zstd(), "shuffle": True},
    {**hdf5plugin.Blosc()},
    {**hdf5plugin.LZ4(nbytes=4096)},
]
THROUGH_LIBRARY = [{"compression": "lzf"}, {"shuffle": True}, {**hdf5plugin.Bitshuffle()}]
DATA = values((12, 6))


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.h5")


def write(path, data=DATA, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, **options)
    return reader.open_file(path, None)


@pytest.mark.parametrize("seed", range(88))
def test_reads_equal_the_librarys(path, seed):
    rng = np.random.default_rng(seed)
    (shape, chunks), dtype = random_layout(rng), rng.choice(DTYPES)
    options = (DIRECT + THROUGH_LIBRARY)[seed % 11]
    # Which axes are unlimited decides which of HDF5's chunk indexes is used.
    maxshape = tuple(None if rng.random() < 0.4 else size for size in shape)
    with h5py.File(path, "w", libver=rng.choice(["earliest", "latest"]), userblock_size=rng.choice([0, 512])) as file:
        dataset = file.create_dataset("x", shape, dtype, chunks=chunks, maxshape=maxshape, fillvalue=1, **options)
        box = random_box(rng, shape) if seed % 3 == 0 else ...
        dataset[box] = values(shape, dtype, seed)[box]
        expected = dataset[...]
    array = reader.open_file(path, None)
    assert (array.raw.layout.codecs is not None) == (options in DIRECT)
    assert array.header.dtype.isnative
    assert_reads(pickle.loads(pickle.dumps(array)), expected, rng)


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize(
    "maxshape", [(None, 5, 6), (4, None, 6), (4, 5, None), (9, 9, None), (None, None, 6), (9, 9, 9)]
)
def test_every_kind_of_chunk_index(path, libver, maxshape):
    data, rng = values((4, 5, 6)), np.random.default_rng(0)
    for box in [..., np.s_[:2], np.s_[:2, :2], np.s_[:2, :2, 4:], *(random_box(rng, data.shape) for _ in range(4))]:
        with h5py.File(path, "w", libver=libver) as file:
            dataset = file.create_dataset("x", data.shape, "f4", chunks=(2, 2, 2), maxshape=maxshape)
            dataset[box] = data[box]
            expected = dataset[...]
        np.testing.assert_array_equal(read(reader.open_file(path, None)), expected)


@pytest.mark.parametrize("dtype", [*DTYPES, np.longdouble])
def test_contiguous(path, dtype):
    data = values((90, 40, 30), dtype)
    with h5py.File(path, "w", userblock_size=1024) as file:
        file["x"] = data
    array = reader.open_file(path, None)
    assert (array.header.chunks, array.header.fill, array.stored(0)) == ((1, 1, 1), None, None)
    assert_reads(array, data)


def test_compact(path):
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_layout(h5py.h5d.COMPACT)
    assert_reads(write(path, dcpl=properties), DATA)


def test_padding_bits_are_not_values(path):
    twelve_bits = h5py.h5t.STD_I16LE.copy()
    twelve_bits.set_precision(12)
    twelve_bits.set_offset(4)
    with h5py.File(path, "w") as file:
        h5py.h5d.create(file.id, b"x", twelve_bits, h5py.h5s.create_simple(DATA.shape))
        file["x"][...] = -DATA
    assert_reads(reader.open_file(path, None), -DATA)


def test_a_chunk_may_have_skipped_a_filter(path):
    write(path, chunks=(6, 6), compression="gzip", shuffle=True)
    with h5py.File(path, "r+") as file:
        file["x"].id.write_direct_chunk((0, 0), DATA[:6].view("u1").reshape(-1, 4).T.tobytes(), filter_mask=0b10)
        file["x"].id.write_direct_chunk((6, 0), DATA[6:].tobytes(), filter_mask=0b11)
    assert_reads(reader.open_file(path, None), DATA)


@pytest.mark.parametrize(
    "options", [{"compression": "gzip"}, {"fletcher32": True}, {"compression": "lzf", "fletcher32": True}]
)
def test_a_corrupt_chunk_is_named(path, options):
    write(path, chunks=(4, 3), **options)
    with h5py.File(path) as file:
        chunk = file["x"].id.get_chunk_info_by_coord((8, 3))
    flip(path, chunk.byte_offset + chunk.size // 2)
    array = reader.open_file(path, None)
    np.testing.assert_array_equal(read(array, np.s_[0:8, 0:6]), DATA[:8])
    with pytest.raises(DataError, match=r"data\.h5:x: chunk \(2, 1\) is damaged: \w+"):
        read(array)


@pytest.mark.parametrize("compression", ["gzip", "lzf"])
def test_missing_chunks_are_filled_and_counted(path, compression):
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("x", (12, 6), "f4", chunks=(4, 3), fillvalue=-1, compression=compression)
        dataset[:4], dataset[8:, :3] = 1, 2
        expected = dataset[...]
    array = reader.open_file(path, None)
    assert_reads(array, expected)
    assert (array.header.fill, list(array.stored(0)), list(array.stored(1))) == (-1, [2, 0, 1], [2, 1])


def test_large_plain_chunks_are_read_in_part_and_counted_by_value(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (5, 1 << 19), "f4", chunks=(2, 1 << 19))[:2] = 3
    array = reader.open_file(path, None)
    assert (array.header.chunks, list(array.stored(0))) == ((1, 1), [1, 1, 0, 0, 0])
    assert read(array, np.s_[1:3, 7:8]).tolist() == [[3], [0]]


@pytest.mark.parametrize("options", [{}, *({"chunks": (4, 3), **options} for options in DIRECT)])
def test_common_filters_are_decoded_outside_h5pys_lock(path, options):
    array = write(path, **options)
    read(array)  # the index of chunks does come from h5py, once
    with ThreadPoolExecutor(1) as pool, h5py._objects.phil:
        np.testing.assert_array_equal(pool.submit(read, array).result(timeout=60), DATA)


def test_unallocated_storage_behind_a_user_block(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", (3, 2), "i2", fillvalue=7)
    array = reader.open_file(path, None)
    assert (read(array).tolist(), list(array.stored(0)), array.header.fill) == ([[7, 7]] * 3, [0, 0, 0], 7)


@pytest.mark.parametrize("chunks", [None, (10, 1000)])
def test_a_header_that_claims_petabytes(path, chunks):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", (10**12, 1000), "f8", chunks=chunks)
    array = reader.open_file(path, None)
    assert not read(array, np.s_[10**11 : 10**11 + 2, 0:5]).any()
    with pytest.raises(DataError, match="claims the shape"):
        array.stored(0)


def test_an_empty_array_opens(path):
    array = write(path, np.empty((0, 4)), chunks=(2, 4), maxshape=(None, 4))
    assert (read(array).shape, array.stored(0)) == ((0, 4), None)


def test_files_that_are_not_whole(path):
    with pytest.raises(InputNotFoundError, match=r"data\.h5"):
        reader.open_file(path, None)
    array = write(path, values((200, 200)))
    size = os.path.getsize(path)
    os.truncate(path, size // 2)
    for call in (lambda: reader.open_file(path, None), lambda: read(array)):
        with pytest.raises(DataError, match=r"data\.h5.*truncated"):
            call()
    os.truncate(path, 200)
    os.truncate(path, size)  # as a copy that reserves its space first
    with pytest.raises(DataError, match=r"data\.h5 is damaged"):
        reader.open_file(path, None)
    flip(path, 1)
    with pytest.raises(DataError, match="not an HDF5 file"):
        reader.open_file(path, None)


def test_changes_after_opening_are_followed_or_refused(path):
    array = write(path, chunks=(4, 6), compression="gzip", maxshape=(None, 6))
    stamp, changed = array.stamp(), np.random.default_rng(0).random(DATA.shape, "f4")
    assert_reads(array, DATA)
    assert array.stamp() == stamp
    with h5py.File(path, "r+") as file:  # which a handle kept open would block
        file["x"].resize(20, axis=0)
        file["x"][:12] = changed  # these compress less, so they move
    assert array.stamp() != stamp
    assert_reads(array, changed)
    write(path, chunks=(3, 6))
    with pytest.raises(DataError, match="rewritten"):
        read(array)


def test_no_descriptor_is_kept_and_no_index_is_pickled(path):
    before = psutil.Process().num_fds()
    array = write(path, values((2000, 2)), chunks=(1, 2))
    read(array)
    assert psutil.Process().num_fds() <= before
    assert len(pickle.dumps(array)) < 3000


@contextmanager
def writer(path, swmr):
    """Another process, which appends four rows for each line that it is sent."""
    script = f"""
import sys, h5py
with h5py.File({path!r}, "w", libver="latest") as file:
    x = file.create_dataset("x", (0, 2), "i4", maxshape=(None, 2), chunks=(3, 2), compression="gzip")
    {"file.swmr_mode = True" if swmr else "file.flush()"}
    for line in sys.stdin:
        x.resize(len(x) + 4, axis=0)
        x[-4:] = len(x)
        x.flush()
        print(flush=True)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def append():
            process.stdin.write(b"\n")
            process.stdin.flush()
            assert process.stdout.readline()

        append()
        yield append


def test_a_file_locked_by_its_writer(path):
    with writer(path, swmr=False), pytest.raises(DataError, match="locked by a program that is writing"):
        reader.open_file(path, None)


def test_a_file_being_written_under_swmr(path):
    with writer(path, swmr=True) as append:
        first = reader.open_file(path, None)
        append()
        second = reader.open_file(path, None)
        assert read(first)[:, 0].tolist() == [4] * 4
        assert read(second)[:, 0].tolist() == [4] * 4 + [8] * 4
        assert (first.stored(0), second.stored(0)) == (None, None)
    assert read(second)[-1, 0] == 8


def test_plugins_are_imported_only_when_needed_and_named_when_missing(path):
    with h5py.File(path, "w") as file:
        file.create_dataset("zstd", data=DATA, **hdf5plugin.Zstd())
        file.create_dataset("bitshuffle", data=DATA, **hdf5plugin.Bitshuffle())
    script = f"""
import sys
from streampca.errors import MissingExtraError
from streampca.formats import allocate
from streampca.formats.hdf5 import reader as hdf5
def total(name):
    array = hdf5.open_file({path!r}, name)
    return array.read((slice(0, 12), slice(0, 6)), allocate(array.header, (12, 6))).sum()
sys.modules["hdf5plugin"] = None
print(total("zstd"))
try:
    total("bitshuffle")
except MissingExtraError as error:
    print(error)
del sys.modules["hdf5plugin"]
print(total("bitshuffle"))
"""
    environment = {name: value for name, value in os.environ.items() if name != "HDF5_PLUGIN_PATH"}
    first, message, last = subprocess.check_output(
        [sys.executable, "-c", script], text=True, env=environment
    ).splitlines()
    assert float(first) == float(last) == DATA.sum()
    assert "filter 32008" in message and "[plugins]" in message


@pytest.mark.parametrize("chunks", [None, (5, 4)])
@pytest.mark.parametrize("place", ["disk", "core", "object"])
def test_a_live_dataset_that_is_open_for_writing(path, place, chunks):
    options = {"driver": "core", "backing_store": False} if place == "core" else {}
    with h5py.File(io.BytesIO() if place == "object" else path, "w", **options) as file:
        dataset = file.create_dataset("g/x", data=DATA, chunks=chunks)
        array = reader.wrap(dataset)
        dataset[3] = 500  # not flushed
        expected = dataset[...]
        assert_reads(array, expected)
        assert (array.stored(0), array.stamp()) == (None, None)
        assert array.header.location == (path if place == "disk" else None)
        assert_reads(pickle.loads(pickle.dumps(array)), expected)
        assert file["g/x"][3, 0] == 500
    if place == "disk":
        assert_reads(array, expected)
    else:
        with pytest.raises(DataError, match="closed"):
            read(array)


def test_a_path_that_this_process_is_writing(path):
    write(path)
    with h5py.File(path, "r+") as file:
        dataset = file["x"]
        dataset[3] = 500  # not flushed
        assert_reads(reader.open_file(path, None), dataset[...])


def test_a_live_dataset_whose_path_has_lost_its_meaning(path, tmp_path, monkeypatch):
    write(path, chunks=(4, 3))
    monkeypatch.chdir(tmp_path)
    with h5py.File("data.h5") as file:
        assert reader.wrap(file["x"]).raw.layout.codecs is not None
        (tmp_path / "other").mkdir()
        monkeypatch.chdir(tmp_path / "other")
        write("data.h5", DATA + 1)
        assert_reads(reader.wrap(file["x"]), DATA)


def test_which_dataset_is_meant(path):
    with h5py.File(path, "w") as file:
        file.update({"a/movie": DATA, "rate": 30.0, "labels": np.arange(12), "note": "text"})
        file["alias"], file["soft"] = file["a/movie"], h5py.SoftLink("/a/movie")
        file["a/loop"] = file["/"]
    assert reader.open_file(path, None).header.dataset == "a/movie"
    assert [array.header.dataset for array in reader.list_arrays(path)] == ["a/movie", "labels"]
    with h5py.File(path, "r+") as file:
        del file["a/loop"]
        file["b/other"] = DATA.T
    with pytest.raises(UsageError, match=r"a/movie \(12, 6\), b/other \(6, 12\).*--dataset"):
        reader.open_file(path, None)
    with pytest.raises(UsageError, match=r"no dataset 'a/moive'.*a/movie \(12, 6\)"):
        reader.open_file(path, "a/moive")
    assert_reads(reader.open_file(path, "/b/"), DATA.T)
    assert_reads(reader.open_file(path, "soft"), DATA)
    for name, cause in [("note", "text"), ("rate", "single number")]:
        with pytest.raises(DataError, match=cause):
            reader.open_file(path, name)


def test_reference_files_equal_h5py(reference):
    count = 0
    for path in [*reference.glob("*.h5"), *reference.glob("hdf5/*.h5"), *reference.glob("hdf5/*.nwb")]:
        with h5py.File(path) as file:
            names = []
            file.visit(names.append)
            datasets = {name: file[name] for name in names if isinstance(file[name], h5py.Dataset)}
            numeric = {name for name, dataset in datasets.items() if dataset.shape and dataset.dtype.kind in "biuf"}
            arrays = {array.header.dataset: array for array in reader.list_arrays(str(path))}
            assert arrays.keys() == numeric
            for name in numeric:
                assert_reads(arrays[name], datasets[name][...])
            count += len(numeric)
    assert count > 25
