import json
import os
import pickle
import shutil
import subprocess
import sys

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from array_checks import DTYPES, assert_reads, flip, random_box, random_layout, read, values
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.storage import MemoryStore, ZipStore

from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.formats.zarr.reader import list_arrays, open_file, wrap

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:.*does not have a Zarr V3")
DATA = values((12, 6))
V3 = [[], [ZstdCodec()], [ZstdCodec(checksum=True), Crc32cCodec()], [GzipCodec()], [BloscCodec()], [Crc32cCodec()]]
V2 = [None, numcodecs.Zstd(), numcodecs.Zlib(), numcodecs.GZip(), numcodecs.Blosc(), numcodecs.LZ4()]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "data.zarr")


def edit(path, name="zarr.json", **changes):
    with open(f"{path}/{name}") as file:
        document = json.load(file)
    with open(f"{path}/{name}", "w") as file:
        json.dump(document | changes, file)


def assert_equals_library(written, rng, seed, direct):
    box = random_box(rng, written.shape) if rng.random() < 0.4 else ...
    written[box] = values(written.shape, written.dtype, seed)[box]
    array = pickle.loads(pickle.dumps(wrap(written)))
    assert (array.raw.layout.codecs is not None) == direct
    assert_reads(array, written[...], rng)


@pytest.mark.parametrize("seed", range(42))
def test_version_3_equals_the_library(path, seed):
    rng = np.random.default_rng(seed)
    (shape, chunks), dtype = random_layout(rng), np.dtype(rng.choice(DTYPES)).newbyteorder("=")
    transpose = [TransposeCodec(order=rng.permutation(len(shape)).tolist())][: rng.integers(2)]
    serializer = BytesCodec(endian=str(rng.choice(["little", "big"])))
    compressors = [*V3, [GzipCodec(), ZstdCodec()]][seed % 7]
    options = {"chunks": chunks, "filters": transpose, "serializer": serializer, "compressors": compressors}
    if seed % 2:
        shards = tuple(step * int(rng.integers(1, 4)) for step in chunks)
        options["shards"] = {"shape": shards, "index_location": str(rng.choice(["start", "end"]))}
    keys = {"name": str(rng.choice(["default", "v2"])), "separator": str(rng.choice([".", "/"]))}
    written = zarr.create_array(
        path, shape=shape, dtype=dtype, fill_value=dtype.type(1), chunk_key_encoding=keys, **options
    )
    assert_equals_library(written, rng, seed, direct=compressors in V3)


@pytest.mark.parametrize("seed", range(21))
def test_version_2_equals_the_library(path, seed):
    rng = np.random.default_rng(seed)
    (shape, chunks), dtype = random_layout(rng), np.dtype(rng.choice(DTYPES))
    compressor = [*V2, numcodecs.BZ2(1)][seed % 7]
    written = zarr.create_array(
        path,
        shape=shape,
        dtype=dtype,
        chunks=chunks,
        zarr_format=2,
        order=str(rng.choice(["C", "F"])),
        fill_value=None if seed % 2 else dtype.type(1),
        filters=[numcodecs.Shuffle(dtype.itemsize)] if seed % 3 == 0 else None,
        compressors=compressor,
        chunk_key_encoding={"name": "v2", "separator": str(rng.choice([".", "/"]))},
    )
    assert_equals_library(written, rng, seed, direct=compressor in V2)


def test_nested_shards(path):
    inner = ShardingCodec(chunk_shape=(2, 3))
    zarr.create_array(path, data=DATA, chunks=(4, 6), shards=(8, 6), serializer=inner, compressors=None)
    assert_reads(open_file(path, None), DATA)


def test_the_common_case_imports_neither_h5py_nor_obstore(path):
    zarr.create_array(path, data=DATA, chunks=(2, 3), shards=(4, 6))
    script = f"""
import sys
from streampca.formats import allocate
from streampca.formats.zarr import reader as zarr
array = zarr.open_file({path!r}, None)
print(array.read((slice(0, 12), slice(0, 6)), allocate(array.header, (12, 6))).sum(), array.stored(0))
print({{"h5py", "obstore"}} & set(sys.modules))
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.splitlines() == [f"{DATA.sum()} None", "set()"]


@pytest.mark.parametrize("shards", [None, (8, 6)])
@pytest.mark.parametrize("in_memory", [False, True])
def test_missing_chunks_are_filled_and_counted(path, shards, in_memory):
    written = zarr.create_array(
        MemoryStore() if in_memory else path, shape=(20, 6), dtype="f4", chunks=(4, 3), shards=shards, fill_value=np.nan
    )
    written[:4], written[8:12, :3] = 1, 2
    array = wrap(written)
    assert_reads(array, written[...])
    assert np.isnan(array.header.fill)
    assert (array.header.chunks, list(array.stored(0)), list(array.stored(1))) == ((4, 3), [2, 0, 1, 0, 0], [2, 1])
    written[:] = 3
    assert array.stored(0) is None


@pytest.mark.parametrize("compressors", [[Crc32cCodec()], [ZstdCodec(checksum=True)], [GzipCodec(), GzipCodec()]])
def test_a_corrupt_chunk_is_named(path, compressors):
    zarr.create_array(path, data=DATA, chunks=(4, 3), compressors=compressors)
    flip(f"{path}/c/2/1", 30)
    with pytest.raises(DataError, match=r"data\.zarr: chunk \(2, 1\) is damaged: \w+"):
        read(open_file(path, None))


@pytest.mark.parametrize("compressors", [[], [ZstdCodec()], [BloscCodec()]])
@pytest.mark.parametrize("length", [0, 20])
def test_a_truncated_chunk_is_not_a_missing_one(path, compressors, length):
    zarr.create_array(path, data=DATA, chunks=(4, 3), compressors=compressors)
    os.truncate(f"{path}/c/1/0", length)
    with pytest.raises(DataError, match=r"chunk \(1, 0\) is damaged"):
        read(open_file(path, None))


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize("length", [0, 100])
def test_a_truncated_shard(path, location, length):
    zarr.create_array(path, data=DATA, chunks=(2, 3), shards={"shape": (4, 6), "index_location": location})
    os.truncate(f"{path}/c/1/0", length)
    with pytest.raises(DataError, match=r"(shard c/1/0|chunk \([23], [01]\)) is damaged"):
        read(open_file(path, None))


@pytest.mark.parametrize("shards", [None, (4, 6)])
@pytest.mark.parametrize("compressors", [[ZstdCodec()], [GzipCodec(), GzipCodec()]], ids=["direct", "library"])
def test_a_chunk_or_a_store_that_is_gone_is_not_fill(path, compressors, shards):
    zarr.create_array(path, data=DATA, chunks=(4, 3), shards=shards, compressors=compressors)
    array = open_file(path, None)
    os.remove(f"{path}/c/1/0")
    os.symlink("not-fetched", f"{path}/c/1/0")
    with pytest.raises(DataError, match="c/1/0 is a link"):
        read(array)
    shutil.rmtree(path)
    with pytest.raises(DataError, match="vanished"):
        read(array)


def test_a_chunk_that_is_gone_from_a_store_of_ours_is_damage(path):
    group = zarr.create_group(path, attributes={"streampca": {"kind": "scores"}})
    group.create_array("scores", data=DATA, chunks=(4, 3))
    assert_reads(open_file(path, None), DATA)
    os.remove(f"{path}/scores/c/1/0")
    for given in (path, f"{path}/scores"):
        with pytest.raises(DataError, match="has lost some of its chunks"):
            open_file(given, None)


def test_the_stamp_follows_the_chunks(path):
    written = zarr.create_array(path, data=DATA, chunks=(4, 3))
    array = open_file(path, None)
    stamps = [array.stamp()]
    assert open_file(path, None).stamp() == stamps[0]
    for change in (
        lambda: os.utime(f"{path}/c/1/1", (0, 0)),
        lambda: os.remove(f"{path}/c/0/0"),
        lambda: written.resize((16, 6)),
    ):
        change()
        stamps.append(array.stamp())
    assert len(set(stamps)) == 4


def test_a_mistyped_path_creates_nothing(path, tmp_path):
    with pytest.raises(InputNotFoundError):
        open_file(path, None)
    with pytest.raises(DataError, match="not a Zarr store"):
        open_file(str(tmp_path), None)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"shape": [12, -1]}, "not valid Zarr metadata"),
        ({"shape": [12]}, "not valid Zarr metadata"),
        ({"chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [0, 6]}}}, "not valid Zarr metadata"),
        ({"chunk_grid": {"name": "rectilinear", "configuration": {}}}, "rectilinear grid"),
        ({"codecs": []}, "not valid Zarr metadata"),
        ({"fill_value": "much"}, "not valid Zarr metadata"),
        ({"shape": [10**15, 10**15]}, "impossible shape"),
        ({"data_type": "complex64"}, "complex"),
        ({"data_type": "bfloat16"}, "bfloat16"),
        ({"storage_transformers": [{"name": "x"}]}, "extension"),
        ({"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "novel"}]}, "novel"),
        ({"attributes": {"scale_factor": [1, 2]}}, "scaling cannot be applied"),
    ],
)
def test_metadata_that_is_refused(path, changes, cause):
    zarr.create_array(path, data=DATA)
    edit(path, **changes)
    with pytest.raises(DataError, match=cause):
        read(open_file(path, None))


def test_names_may_be_bare_or_objects(path):
    zarr.create_array(path, data=DATA.astype("u1"), chunks=(4, 3), compressors=[Crc32cCodec()])
    edit(path, data_type={"name": "uint8"}, chunk_key_encoding="default", codecs=["bytes", "crc32c"])
    assert_reads(open_file(path, None), DATA.astype("u1"))


def test_version_2_metadata_as_other_writers_leave_it(path):
    zarr.create_array(path, data=DATA.astype("u1"), chunks=(4, 3), zarr_format=2, compressors=numcodecs.Zlib())
    edit(path, ".zarray", dtype="<u1", filters=[], dimension_separator=None, compressor={"id": "zlib", "extra": 1})
    assert_reads(open_file(path, None), DATA.astype("u1"))


def test_an_array_that_cannot_be_decoded_does_not_hide_the_others(path):
    group = zarr.create_group(path)
    for name in "abc":
        group.create_array(name, data=DATA)
    edit(f"{path}/a", codecs=["novel"])
    edit(f"{path}/b", data_type="bfloat16")
    undecodable, plain = list_arrays(path)
    assert_reads(plain, DATA)
    with pytest.raises(DataError, match=r"data\.zarr:a cannot be decoded.*novel"):
        read(undecodable)


def test_half_written_metadata(path):
    zarr.create_array(path, data=DATA)
    os.truncate(f"{path}/zarr.json", 40)
    with pytest.raises(DataError, match=r"zarr\.json is damaged: it is not JSON"):
        open_file(path, None)


def test_pickled_chunks_are_never_loaded(path):
    zarr.create_array(path, shape=(4, 4), dtype="f4", zarr_format=2)
    edit(path, ".zarray", compressor={"id": "pickle"})
    with pytest.raises(DataError, match="pickle"):
        read(open_file(path, None))


def test_a_header_that_claims_petabytes(path):
    zarr.create_array(path, data=DATA, chunks=(4, 3))
    edit(path, shape=[10**15, 6], fill_value="0x3f800000")
    array = open_file(path, None)
    assert read(array, np.s_[11:13, 0:1]).tolist() == [[DATA[11, 0]], [1]]
    with pytest.raises(DataError, match="claims the shape"):
        array.stored(0)


@pytest.mark.parametrize("compressors", [[ZstdCodec()], [GzipCodec(), GzipCodec()]])
def test_a_live_group_in_a_zip_file(tmp_path, compressors):
    with ZipStore(tmp_path / "data.zip", mode="w") as store:
        zarr.create_group(store).create_array("g/x", data=DATA, chunks=(2, 3), shards=(4, 6), compressors=compressors)
    with ZipStore(tmp_path / "data.zip", mode="r") as store:
        array = wrap(zarr.open_group(store, mode="r"))
        assert_reads(array, DATA)
        assert (array.header.location, array.header.dataset, array.stamp(), array.stored(0)) == (
            None,
            "g/x",
            None,
            None,
        )


def test_which_array_is_meant(path):
    group = zarr.create_group(path)
    group.create_array("a/x", data=DATA)
    group.create_array("labels", data=np.arange(12))
    header = open_file(path, None).header
    assert (header.name, header.location, header.dataset) == (f"{path}:a/x", path, "a/x")
    group.create_array("scores", data=DATA.T)
    with pytest.raises(UsageError, match=r"a/x \(12, 6\), scores \(6, 12\).*--dataset"):
        open_file(path, None)
    with pytest.raises(UsageError, match="no dataset 'y'"):
        open_file(path, "y")
    assert [array.header.dataset for array in list_arrays(path)] == ["a/x", "labels", "scores"]
    inner = open_file(f"{path}/a", None).header
    assert (inner.location, inner.dataset) == (f"{path}/a", "x")
    group.attrs["streampca"] = {"format": 1}
    assert_reads(open_file(path, None), DATA.T)


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(
    "encoding", [{}, {"_FillValue": -9.5}, {"dtype": "i2", "scale_factor": 0.1, "add_offset": 3.0, "_FillValue": -1}]
)
def test_what_xarray_wrote(path, version, encoding):
    days = np.arange("2020-01-01", "2020-01-13", dtype="M8[D]")
    coordinates = {"day": days, "site": list("abcdeé"), "depth": (("day", "site"), DATA)}
    dataset = xr.Dataset({"sst": (("day", "site"), np.where(DATA > 80, np.nan, DATA))}, coordinates)
    dataset.to_zarr(path, zarr_format=version, encoding={"sst": encoding})
    expected = xr.open_zarr(path, decode_times=False, chunks=None)
    for array in (open_file(path, None), open_file(f"{path}/sst", None)):
        array = pickle.loads(pickle.dumps(array))
        assert (array.header.axes, array.header.time) == (("day", "site"), 0)
        assert_reads(array, expected["sst"].values)
        assert array.coordinate(0).values.tolist() == list(range(12))
        assert array.coordinate(0).attrs == expected["day"].attrs
        assert array.coordinate(1).values.tolist() == list("abcdeé")


def test_dates_as_labels(path):
    days, group = np.arange("2020-01-01", "2020-01-13", dtype="M8[D]"), zarr.create_group(path)
    group.create_array("x", data=DATA, dimension_names=["day", None])
    group.create_array("day", data=days, dimension_names=["day"])
    np.testing.assert_array_equal(open_file(path, None).coordinate(0).values, days)


@pytest.mark.parametrize("version", [2, 3])
def test_ome_image(path, version):
    axes = [{"name": "when", "type": "time", "unit": "second"}, {"name": "x", "type": "space"}]
    levels = [{"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 2**n]}]} for n in (0, 1)]
    image = {"axes": axes, "datasets": levels, "coordinateTransformations": [{"type": "scale", "scale": [0.5, 3]}]}
    attrs = {"multiscales": [image]} if version == 2 else {"ome": {"multiscales": [image]}}
    root = zarr.create_group(path, zarr_format=version)
    for name in ("well", "well/labels/cells"):
        group = root.create_group(name, attributes=attrs)
        # Under xarray's rules for version 2, these names would turn the zeros into NaN.
        group.create_array("s0", data=DATA // 50, fill_value=0, attributes={"_ARRAY_DIMENSIONS": ["when", "x"]})
        group.create_array("s1", data=DATA[:, ::2])
    for array in (open_file(path, None), open_file(path, "well"), open_file(f"{path}/well/s0", None)):
        assert (array.header.axes, array.header.time) == (("when", "x"), 0)
        assert array.header.geometry == {"spacing": {"when": 0.5, "x": 3.0}, "units": {"when": "second"}}
        assert_reads(array, DATA // 50)
    assert open_file(path, "well/s1").header.geometry["spacing"]["x"] == 6


@pytest.mark.filterwarnings("ignore:Both zarr.json")
def test_reference_stores_equal_zarr(reference):
    for path in (reference / "zarr").iterdir():
        documents = [*path.rglob(".zarray"), *(f for f in path.rglob("zarr.json") if "chunk_grid" in f.read_text())]
        arrays = {path / (array.header.dataset or ""): array for array in list_arrays(str(path))}
        assert arrays.keys() == {document.parent for document in documents}
        for folder, array in arrays.items():
            assert_reads(array, zarr.open_array(folder, mode="r")[...])
        header = open_file(str(path), None).header
        if "ome" in path.name:
            assert (header.dataset, header.axes, header.time) == ("0", tuple("tczyx"), 0)
            assert (header.geometry["spacing"]["x"], header.geometry["units"]["x"]) == (0.5, "micrometer")
