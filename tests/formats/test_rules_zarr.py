"""Each rule of Zarr, NCZarr, OME-Zarr and NWB-Zarr that changes a value or an axis, by every way to the array."""

import gzip
import json
import os
import pickle
import struct
import sys

import dask.array as da
import h5py
import hdf5plugin
import netCDF4
import numcodecs
import numpy as np
import obstore.store
import pytest
import servers
import zarr
from array_checks import assert_reads, flip, read, values
from zarr.storage import FsspecStore, LoggingStore, ObjectStore

from streampca import formats
from streampca.errors import DataError, InputNotFoundError, MissingExtraError, UsageError

web = servers.web
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning", "ignore:endian-ness")
DATA = values((30, 12), "i2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a store.nwb"


def opened(path, dataset=None):
    return pickle.loads(pickle.dumps(formats.open_path(str(path), dataset=dataset)))


def edit(file, without=(), **changes):
    document = json.loads(file.read_text()) | changes
    file.write_text(json.dumps({key: value for key, value in document.items() if key not in without}))


def netcdf(path, mode="nczarr", access="r"):
    return netCDF4.Dataset(f"file://{path}#mode={mode},file", access)


@pytest.mark.parametrize("mode", ["nczarr", "zarr", "zarr,noxarray"])
@pytest.mark.parametrize("dtype", ["i1", "u2", ">i4", "f4", "f8"])
@pytest.mark.parametrize(
    "filters",
    [
        {"compression": "zlib"},
        {"compression": "zlib", "shuffle": False},
        {"compression": "zlib", "fletcher32": True},
        {"fletcher32": True},
        {"compression": "zstd"},
        {"compression": "bzip2"},
        {"compression": "blosc_zstd"},
    ],
    ids=str,
)
def test_nczarr_filters(tmp_path, mode, dtype, filters):
    with netcdf(path := tmp_path / "a.zarr", mode, "w") as file:
        file.createDimension("time", 90)
        file.createDimension("x", 12)
        endian = "big" if dtype[0] == ">" else "native"
        variable = file.createVariable("v", dtype, ("time", "x"), chunksizes=(50, 12), endian=endian, **filters)
        variable[:] = np.tile(DATA // 30, (3, 1))
    with netcdf(path, mode) as file:
        assert_reads(opened(path), file["v"][:].data)


@pytest.mark.parametrize(
    "dtype, fill", [("u1", None), ("i2", None), ("f8", None), ("f4", np.nan), ("f4", np.finfo("f4").min), ("i2", -9)]
)
@pytest.mark.parametrize("mode", ["nczarr", "zarr,noxarray"])
def test_nczarr_missing_values(tmp_path, dtype, fill, mode):
    with netcdf(path := tmp_path / "a.zarr", mode, "w") as file:
        file.createDimension("time", 30)
        file.createDimension("x", 12)
        file.createVariable("v", dtype, ("time", "x"), fill_value=fill)[:25] = DATA[:25]
    unwritten = 255 if dtype == "u1" else np.nan  # bytes have no default fill value
    assert_reads(opened(path), np.where(np.arange(30)[:, None] < 25, DATA, unwritten))


def test_nczarr_names_dimensions_inside_groups(tmp_path):
    with netcdf(path := tmp_path / "a.zarr", access="w") as file:
        file.createDimension("when", 12)
        file.createVariable("when", "f8", "when")[:] = np.arange(12) / 4
        file["when"].units = "days since 2020-01-01"
        group = file.createGroup("g")
        group.createDimension("site", 30)
        group.createVariable("v", "f4", ("site", "when"))[:] = DATA
    for array in (opened(path), opened(path / "g/v")):
        assert (array.header.axes, array.header.time) == (("site", "when"), 1)
        np.testing.assert_array_equal(array.coordinate(1).values, np.arange(12) / 4)


def test_nczarr_of_earlier_versions(path):
    zarr.create_group(path, zarr_format=2).create_array("v", data=DATA, chunks=(10, 12), compressors=None)
    os.remove(path / "v/2.0")
    edit(path / "v/.zarray", fill_value=[-7], _NCZARR_ARRAY={"dimrefs": ["/time", "/x"]})
    (path / "v/.zattrs").write_bytes(b'{"units": "\xb5m\ts"}')
    array = opened(path)
    assert array.header.axes == ("time", "x")
    np.testing.assert_array_equal(read(array)[:20], DATA[:20])
    assert array.stored(0).tolist() == [1, 1, 0]


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "codec",
    [
        numcodecs.Delta("f4"),
        numcodecs.FixedScaleOffset(3, 10, "f4", "i2"),
        numcodecs.Quantize(1, "f4", "f2"),
        numcodecs.AsType("f2", "f4"),
        numcodecs.Shuffle(0),
        numcodecs.Shuffle(2),
        numcodecs.Shuffle(8),
        numcodecs.CRC32(),
        numcodecs.CRC32C(location="start"),
    ],
    ids=str,
)
def test_filters_of_version_2(path, codec, order):
    data = (DATA / 7).astype("f4")
    written = zarr.create_array(path, data=data, chunks=(8, 5), zarr_format=2, filters=[codec], order=order)
    assert_reads(opened(path), written[...])


def test_codecs_of_imagecodecs_need_no_registering(path, monkeypatch):
    import imagecodecs

    zarr.create_array(path, shape=DATA.shape, dtype="i2", chunks=DATA.shape, zarr_format=2)
    edit(path / ".zarray", compressor={"id": "imagecodecs_lzw"})
    (path / "0.0").write_bytes(imagecodecs.lzw_encode(DATA.tobytes()))
    assert_reads(opened(path), DATA)


@pytest.mark.parametrize(
    "codec, encode",
    [
        (numcodecs.GZip(), lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:])),
        (numcodecs.GZip(), lambda data: gzip.compress(data) + bytes(8)),
        (numcodecs.Zlib(), lambda data: numcodecs.Zlib().encode(data) + bytes(8)),
        (numcodecs.Blosc(), lambda data: numcodecs.Blosc().encode(data) + bytes(8)),
        (numcodecs.Zstd(), lambda data: struct.pack("<III", 0x184D2A50, 4, 0) + numcodecs.Zstd().encode(data)),
    ],
    ids=["gzip members", "padded gzip", "padded zlib", "padded Blosc", "skippable zstd frame"],
)
def test_chunks_as_other_writers_frame_them(path, codec, encode):
    zarr.create_array(path, shape=DATA.shape, dtype="i2", chunks=DATA.shape, zarr_format=2, compressors=codec)
    (path / "0.0").write_bytes(encode(DATA.tobytes()))
    assert_reads(opened(path), DATA)


def test_the_fletcher32_of_early_hdf5(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        dataset = file.create_dataset("d", data=DATA, chunks=DATA.shape, fletcher32=True)
        _, chunk = dataset.id.read_direct_chunk((0, 0))
        dataset.id.write_direct_chunk((0, 0), chunk[:-4] + np.frombuffer(chunk[-4:], "u2").byteswap().tobytes())
    with h5py.File(path) as file:
        assert_reads(opened(path), file["d"][:])


@pytest.mark.parametrize("shuffle", [0, 1, 2])
def test_blosc_with_snappy(tmp_path, path, shuffle, monkeypatch):
    data = np.tile(DATA // 30, (8, 1))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        options = hdf5plugin.Blosc(cname="snappy", shuffle=shuffle)
        _, chunk = file.create_dataset("d", data=data, chunks=data.shape, **options).id.read_direct_chunk((0, 0))
    assert len(chunk) < data.nbytes
    zarr.create_array(path, shape=data.shape, dtype="i2", chunks=data.shape, zarr_format=2)
    edit(path / ".zarray", compressor={"id": "blosc", "cname": "snappy", "clevel": 5, "shuffle": shuffle})
    (path / "0.0").write_bytes(chunk)
    for place in (tmp_path / "a.h5", path):
        assert_reads(opened(place), data)
    flip(path / "0.0", 19)
    with pytest.raises(DataError, match="damaged"):
        read(opened(path))
    monkeypatch.setitem(sys.modules, "hdf5plugin", None)
    with pytest.raises(MissingExtraError, match=r"snappy.*plugins"):
        read(opened(path))


def test_chunks_in_folders_that_the_metadata_does_not_mention(path, web):
    keys = {"name": "v2", "separator": "/"}
    zarr.create_array(path, data=DATA, chunks=(8, 5), zarr_format=2, chunk_key_encoding=keys, compressors=None)
    edit(path / ".zarray", without=("dimension_separator", "compressor"))
    for place in (path, f"{web.url}/{path.name}"):
        assert_reads(opened(place), DATA)


def test_an_unknown_field_is_refused_unless_it_may_be_ignored(path):
    zarr.create_array(path, data=DATA)
    edit(path / "zarr.json", offset={"must_understand": False})
    assert_reads(opened(path), DATA)
    edit(path / "zarr.json", offset={"by": [1, 0]})
    with pytest.raises(DataError, match=r"extension.*'offset'.*Save it without"):
        opened(path)


AXES = [{"name": "x", "type": "space"}, {"name": "when", "type": "time", "unit": "second"}]
SCALE = {"type": "scale", "scale": [2, 0.5]}


@pytest.mark.parametrize(
    "image",
    [
        {"axes": AXES, "datasets": [{"path": "./0/", "coordinateTransformations": [SCALE]}]},
        {
            "coordinateSystems": [{"name": "other", "axes": AXES[::-1]}, {"name": "own", "axes": AXES}],
            "datasets": [
                {
                    "path": "0",
                    "coordinateTransformations": [
                        {"type": "sequence", "output": {"name": "own"}, "transformations": [SCALE]}
                    ],
                }
            ],
            "coordinateTransformations": [SCALE],
        },
    ],
    ids=["0.5", "0.6"],
)
def test_ome_axes(path, image):
    zarr.create_group(path, attributes={"ome": {"multiscales": [image]}}).create_array("0", data=DATA)
    header = opened(path).header
    assert (header.axes, header.time) == (("x", "when"), 1)
    assert header.geometry == {"spacing": {"x": 2, "when": 0.5}, "units": {"when": "second"}}


@pytest.mark.parametrize("shape, axes", [((30, 12), (None, None)), ((30, 1, 1, 3, 4), tuple("tczyx"))])
def test_a_pyramid_that_names_no_axes(path, shape, axes):
    group = zarr.create_group(path, zarr_format=2, attributes={"multiscales": [{"datasets": [{"path": "0"}]}]})
    group.create_array("0", data=DATA.reshape(shape))
    assert opened(path).header.axes == axes


def write_series(path, version=2):
    """Give the values in units."""
    root = zarr.create_group(path, zarr_format=version, attributes={"neurodata_type": "NWBFile"})
    series = root.create_group("acquisition").create_group("s", attributes={"neurodata_type": "ElectricalSeries"})
    series.create_array("data", data=DATA, chunks=(10, 12), attributes={"conversion": 0.25, "offset": 3.0})
    series.create_array("channel_conversion", data=np.arange(1.0, 13))
    series.create_array("timestamps", data=np.arange(30) / 8)
    return DATA * 0.25 * np.arange(1, 13) + 3


def assert_is_series(array, expected):
    assert_reads(array, expected)
    assert array.header.time == 0
    np.testing.assert_array_equal(array.coordinate(0).values, np.arange(30) / 8)


WAYS_IN = {
    "path": lambda folder, url: folder,
    "URL": lambda folder, url: url,
    "URL with secrets": lambda folder, url: url.replace("://", "://user:word@") + "/?token=1",
    "store": lambda folder, url: zarr.storage.LocalStore(folder),
    "object": lambda folder, url: zarr.open(folder, mode="r"),
    "wrapped": lambda folder, url: zarr.open(LoggingStore(zarr.storage.LocalStore(folder), "ERROR")),
    "fsspec": lambda folder, url: zarr.open(FsspecStore.from_url(f"file://{folder}", read_only=True), mode="r"),
    "obstore": lambda folder, url: zarr.open(ObjectStore(obstore.store.LocalStore(folder), read_only=True), mode="r"),
    "obstore by HTTP": lambda folder, url: zarr.open(
        ObjectStore(obstore.store.HTTPStore(url, client_options={"allow_http": True}), read_only=True), mode="r"
    ),
}


@pytest.mark.parametrize("way", WAYS_IN)
@pytest.mark.parametrize("inside", ["", "/acquisition/s", "/acquisition/s/data"])
@pytest.mark.parametrize("version", [2, 3])
def test_every_way_into_a_store_reads_the_same(path, web, way, inside, version):
    expected = write_series(path, version)
    zarr.consolidate_metadata(path)
    given = WAYS_IN[way](f"{path}{inside}", f"{web.url}/a%20store.nwb{inside}")
    array = opened(given) if isinstance(given, str) else formats.wrap(given)
    assert_is_series(array, expected)
    assert array.stored(0) is None
    if "URL" in way:
        assert array.header.location.rstrip("/") == f"{web.url}/a%20store.nwb{inside}"
        assert_is_series(opened(array.header.location, array.header.dataset), expected)


def test_a_dask_array_that_only_reads_a_store(path):
    expected = write_series(path)
    lazy = da.from_zarr(str(path / "acquisition/s/data"))
    assert_is_series(formats.wrap(lazy), expected)
    assert_reads(formats.wrap(lazy + 1), DATA + 1)


@pytest.mark.parametrize("key", ["zarr_link", "_LINKS"])
def test_the_links_of_nwb(path, key):
    write_series(path)
    links = [{"name": name, "source": ".", "path": f"/acquisition/s/{name}"} for name in ("data", "timestamps")]
    series = zarr.open_group(path).create_group("copy", attributes={"neurodata_type": "TimeSeries", key: links})
    for dataset in ("copy", "copy/data"):
        assert_is_series(opened(path, dataset), DATA * 0.25 + 3)
    series.attrs[key] = [{"name": "data", "source": ".", "path": "/copy/data"}]
    with pytest.raises(UsageError, match="no dataset"):
        opened(path, "copy/data")
    series.attrs[key] = [{"name": "data", "source": "../raw.nwb", "path": "/acquisition/s/data"}]
    with pytest.raises(DataError, match=r"copy/data is a link .* \.\./raw\.nwb"):
        opened(path)


def hide_what_is_absent(web):
    web.fault = lambda name, attempt: None if (web.root / name.lstrip("/")).is_file() else 403


@pytest.mark.parametrize("scheme", ["http", "s3"])
@pytest.mark.parametrize("version", [2, 3])
def test_a_server_that_answers_403_for_what_is_absent(tmp_path, web, scheme, version):
    expected = write_series(tmp_path / "bucket/a.nwb", version)
    url = f"{web.url if scheme == 'http' else 's3:/'}/bucket/a.nwb"
    hide_what_is_absent(web)
    for array in (opened(url, "acquisition/s/data"), opened(f"{url}/acquisition/s/data")):
        assert_is_series(array, expected)
        assert array.stored(0) is None
    os.remove(tmp_path / "bucket/a.nwb/acquisition/s/data" / ("1.0" if version == 2 else "c/1/0"))
    for use in (read, lambda array: array.stored(0)):
        with pytest.raises(DataError, match="403 Forbidden"):
            use(array)
    with pytest.raises(DataError, match="403 Forbidden"):
        opened(f"{url}-mistyped")


@pytest.mark.parametrize("key", ["data/.zattrs", "channel_conversion/.zarray"])
def test_403_is_a_refusal_from_a_server_that_has_404(path, web, key):
    write_series(path)
    web.fault = lambda name, attempt: 403 if name.endswith(key) else None
    with pytest.raises(DataError, match=f"{key} cannot be fetched.*403"):
        opened(f"{web.url}/{path.name}", "acquisition/s/data")


@pytest.mark.parametrize("answer", [400, 401, 403, "page"])
def test_what_lies_above_a_store_may_be_anything(path, web, answer):
    zarr.create_array(path, data=DATA)
    (path.parent / "zarr.json").write_text("<html>Sign in</html>")
    web.fault = lambda name, attempt: None if path.name in name or answer == "page" else answer
    assert_reads(opened(f"{web.url}/{path.name}"), DATA)


def test_a_group_above_that_cannot_be_fetched_is_not_passed_over(path, web):
    write_series(path)
    web.fault = lambda name, attempt: 503 if name.endswith("s/.zgroup") else None
    with pytest.raises(DataError, match="503"):
        opened(f"{web.url}/{path.name}/acquisition/s/data")


def test_an_nwb_file_by_url_must_be_downloaded(path, web):
    h5py.File(path, "w").close()
    with pytest.raises(InputNotFoundError, match="download"):
        opened(f"{web.url}/{path.name}")
