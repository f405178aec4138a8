import gzip
import tracemalloc
import zlib
from concurrent.futures import ThreadPoolExecutor

import h5py
import numcodecs
import numpy as np
import pytest
import zarr
from array_checks import random_box, read, values

from streampca.boxes import whole
from streampca.formats.base import allocate
from streampca.formats.chunked.codecs import DAMAGE, Codecs
from streampca.formats.hdf5 import reader
from streampca.formats.zarr import reader as zarr_format

COMPRESSORS = {
    "zlib": zlib.compress,
    "gzip": gzip.compress,
    "zstd": numcodecs.Zstd().encode,
    "blosc": numcodecs.Blosc().encode,
    "lz4": numcodecs.LZ4().encode,
}


def decode(codecs, data, size):
    return bytes(codecs.decode(data, np.zeros(size, np.uint8)))


@pytest.mark.parametrize("name", COMPRESSORS)
@pytest.mark.parametrize("size", [8, 255, 256, 4096, 70_000])  # each width of zstd's size field
def test_only_a_chunk_of_the_right_size_decodes(name, size):
    data = values(size, "u1").tobytes()
    codecs, stored = Codecs(compressor=name), COMPRESSORS[name](data)
    assert decode(codecs, stored, size) == data
    for wrong_data, wrong_size in [(stored, size + 1), (stored, size - 1), (stored[:-3], size), (b"", size)]:
        with pytest.raises(DAMAGE):
            decode(codecs, wrong_data, wrong_size)


def test_zstd_in_several_frames():
    data = values(1000, "u1").tobytes()
    stored = COMPRESSORS["zstd"](data[:300]) + COMPRESSORS["zstd"](data[300:])
    assert decode(Codecs(compressor="zstd"), stored, 1000) == data


@pytest.mark.parametrize("itemsize", [2, 4, 8])
def test_unshuffle_undoes_numcodecs(itemsize):
    data = np.random.default_rng(0).bytes(8 * 123)
    assert decode(Codecs(itemsize), numcodecs.Shuffle(itemsize).encode(data), len(data)) == data


@pytest.mark.parametrize("name, codec", [("crc32c", numcodecs.CRC32C()), ("fletcher32", numcodecs.Fletcher32())])
def test_checksums_are_verified(name, codec):
    stored = bytearray(codec.encode(b"0123456789a"))
    assert decode(Codecs(checksum=name), stored, 11) == b"0123456789a"
    stored[3] ^= 1
    with pytest.raises(DAMAGE, match=name):
        decode(Codecs(checksum=name), stored, 11)


def test_unusual_chains_are_left_to_the_library():
    assert Codecs.parse(["shuffle", "zlib", "fletcher32"], 4) == Codecs(4, "zlib", "fletcher32")
    for chain in (["zlib", "shuffle"], ["fletcher32", "zlib"], ["zlib", "zstd"], ["delta"]):
        assert Codecs.parse(chain, 4) is None


def write(kind, folder, data, chunks):
    if kind.startswith("hdf5"):
        options = {
            "hdf5-gzip": {"compression": "gzip", "compression_opts": 1, "shuffle": True},
            "hdf5-lzf": {"compression": "lzf"},
        }
        with h5py.File(folder / "x.h5", "w") as file:
            file.create_dataset("x", data=data, chunks=chunks, **options.get(kind, {}))
            if kind == "hdf5-scaled":
                file["x"].attrs.update(scale_factor=1.0, _FillValue=-1)
        return reader.open_file(str(folder / "x.h5"), None)
    shards = (2 * chunks[0], chunks[1]) if kind == "zarr-sharded" else None
    zarr.create_array(folder / "x.zarr", data=data, chunks=chunks, shards=shards)
    return zarr_format.open_file(str(folder / "x.zarr"), None)


KINDS = ["hdf5-plain", "hdf5-gzip", "hdf5-lzf", "hdf5-scaled", "zarr", "zarr-sharded"]


def peak_while_reading(array):
    """In a new thread, whose buffers do not exist yet."""
    box = whole(array.header.shape)
    out = allocate(array.header, array.header.shape)
    read(array, (slice(0, 1),) * len(box))
    tracemalloc.start()
    try:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(array.read, box, out).result()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("kind", KINDS)
def test_a_read_holds_no_more_than_it_says(tmp_path, kind):
    array = write(kind, tmp_path, values((2000, 1100)), (1000, 500))
    assert peak_while_reading(array) <= array.header.read_memory


def test_memory_is_flat_in_the_number_of_chunks(tmp_path):
    array = write("hdf5-plain", tmp_path, values((15_000, 2)), (1, 2))
    assert peak_while_reading(array) <= min(array.header.read_memory, 1 << 20)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_read_at_once(tmp_path, kind):
    data, rng = values((600, 400)), np.random.default_rng(0)
    array = write(kind, tmp_path, data, (150, 200))
    boxes = [random_box(rng, data.shape) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        for box, found in zip(boxes, pool.map(lambda box: read(array, box), boxes), strict=True):
            np.testing.assert_array_equal(found, data[box])
