"""Wherever a container has a checksum, a flipped bit stops the run with one message."""

import gzip
import io
import zipfile
from pathlib import Path

import dask.array
import h5py
import nibabel as nib
import numcodecs
import numpy as np
import pytest
import tifffile
import xarray
import zarr
from zarr.codecs import Crc32cCodec, GzipCodec, ZstdCodec

import streampca
from streampca import PCA, DataError, formats
from streampca.boxes import Grid, shape_of, whole

NOISE = np.random.default_rng(0).integers(0, 2**16, (12, 32, 32), np.uint16)  # is stored as it is by any compressor
VOLUMES = np.random.default_rng(0).integers(0, 2**31, (32, 32, 8, 12), np.int32)


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def flip(path, share=0.5):
    content = bytearray(Path(path).read_bytes())
    content[int(share * len(content))] ^= 4
    Path(path).write_bytes(content)


def assert_noticed(path, data=None, message="damaged", share=0.5, **options):
    """The sound file is fitted, and the same with one bit flipped is refused."""

    def fit():
        return PCA(2).fit(streampca.open(data() if callable(data) else data or path, **options))

    assert fit().n_components_ == 2
    flip(path, share)
    with pytest.raises(DataError, match=message):
        fit()


@pytest.mark.parametrize(
    "filters", [{"compression": "gzip"}, {"fletcher32": True}, {"compression": "lzf", "fletcher32": True}]
)
@pytest.mark.parametrize("is_object", [False, True])
def test_hdf5(filters, is_object):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("d", data=NOISE, chunks=(4, 32, 32), **filters)
    data = (lambda: h5py.File(io.BytesIO(Path("a.h5").read_bytes()))["d"]) if is_object else None
    assert_noticed("a.h5", data, r"chunk \(1, 0, 0\) is damaged", time=0)


@pytest.mark.parametrize(
    "codec",
    [
        *(numcodecs.Zlib(), numcodecs.GZip(), numcodecs.Zstd(checksum=True), numcodecs.BZ2(), numcodecs.LZMA()),
        *(numcodecs.CRC32(), numcodecs.CRC32C(), numcodecs.Adler32(), numcodecs.Fletcher32()),
        numcodecs.JenkinsLookup3(),
    ],
    ids=lambda codec: codec.codec_id,
)
def test_zarr_2(codec):
    zarr.create_array("a.zarr", data=NOISE, chunks=(4, 32, 32), zarr_format=2, compressors=codec)
    assert_noticed("a.zarr/1.0.0", "a.zarr", r"chunk \(1, 0, 0\) is damaged", time=0, select=":,:3")


@pytest.mark.parametrize("shards", [None, (12, 32, 32)])
@pytest.mark.parametrize(
    "codecs", [[Crc32cCodec()], [Crc32cCodec(), ZstdCodec()], [ZstdCodec(checksum=True)], [GzipCodec()]]
)
def test_zarr_3(codecs, shards):
    zarr.create_array("a.zarr", data=NOISE, chunks=(4, 32, 32), shards=shards, compressors=codecs)
    assert_noticed("a.zarr/c/0/0/0", "a.zarr", "chunk .* is damaged", time=0, select=":,:3")


def test_the_index_of_a_shard():
    zarr.create_array("a.zarr", data=NOISE, chunks=(1, 32, 32), shards=(12, 32, 32))
    assert_noticed("a.zarr/c/0/0/0", "a.zarr", "the index of shard c/0/0/0 is damaged", 0.999, time=0)


@pytest.mark.parametrize("shards", [None, (12, 32, 32)])
def test_a_zipped_store(shards):
    with zarr.storage.ZipStore("a.zip", mode="w") as store:
        zarr.create_array(store, data=NOISE, chunks=(4, 32, 32), shards=shards, compressors=None)
    assert_noticed("a.zip", lambda: zarr.open(zarr.storage.ZipStore("a.zip"), mode="r"), "damaged: Bad CRC", time=0)


@pytest.mark.parametrize("lazy", [lambda: dask.array.from_zarr("a.zarr/v") + 0, lambda: xarray.open_zarr("a.zarr")])
@pytest.mark.filterwarnings("ignore:Failed to open Zarr store with consolidated")
def test_another_librarys_checksum_gives_our_message(lazy):
    layout = {"chunks": (4, 32, 32), "compressors": Crc32cCodec(), "dimension_names": ["t", "y", "x"]}
    zarr.create_array("a.zarr", name="v", data=NOISE, **layout)
    assert_noticed("a.zarr/v/c/1/0/0", lazy, r"cannot be read at \[4:8, 0:32, 0:32\].*checksum.*restore", time=0)


@pytest.mark.parametrize("compression", ["zlib", "lzma", "png"])
@pytest.mark.parametrize("values", [NOISE, NOISE % 4], ids=["noise", "compressible"])
def test_tiff(compression, values):
    tifffile.imwrite("a.tif", values, compression=compression, photometric="minisblack")
    with tifffile.TiffFile("a.tif") as tiff:
        middle = (tiff.pages[5].dataoffsets[0] + tiff.pages[5].databytecounts[0] / 2) / tiff.filehandle.size
    assert_noticed("a.tif", None, "page 6, is damaged", middle, select=":,:3")


def test_tiff_with_a_zstd_checksum():
    pages = (numcodecs.Zstd(checksum=True).encode(page) for page in NOISE)
    tifffile.imwrite("a.tif", pages, shape=NOISE.shape, dtype="u2", compression="zstd", photometric="minisblack")
    assert_noticed("a.tif", None, "is damaged")


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("options", [{"time": 3}, {"time": 3, "features": "time"}])
def test_npz(method, order, options):
    with zipfile.ZipFile("a.npz", "w", method) as archive, archive.open("x.npy", "w") as member:
        np.save(member, np.asarray(VOLUMES, order=order))
    assert_noticed("a.npz", None, r"a\.npz.* is damaged", **options)


@pytest.mark.parametrize("tile", [(5, 32, 8, 12), (32, 32, 8, 5), (7, 9, 3, 5)])
def test_a_stored_member_is_checked_once_however_it_is_cut(tile, monkeypatch):
    def read_all(array):
        for box in reversed(Grid(whole(VOLUMES.shape), tile)):
            np.testing.assert_array_equal(array.read(box, formats.allocate(array.header, shape_of(box))), VOLUMES[box])

    np.savez("a.npz", small=[1], x=np.asfortranarray(VOLUMES))
    monkeypatch.setattr("streampca.formats.binary.box_io.STAGING_BYTES", 10_000)
    read_all(array := formats.open_path("a.npz"))
    with monkeypatch.context() as patch:
        patch.delattr("deflate.crc32")
        read_all(array)
    flip("a.npz")
    with pytest.raises(DataError, match=r"a\.npz:x is damaged \(its CRC-32"):
        read_all(formats.open_path("a.npz"))


def image(name, values=VOLUMES):
    kind = nib.MGHImage if name.endswith("mgz") else nib.Nifti1Pair if ".img" in name else nib.Nifti1Image
    kind(values, np.eye(4)).to_filename(name)
    return name


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mgz"])
def test_gzip(name):
    assert_noticed(image(name), None, "damaged.*CRC")


@pytest.mark.parametrize("share", [0.2, 0.8])
def test_each_member_of_a_gzip_file(share):
    content = nib.Nifti1Image(VOLUMES, np.eye(4)).to_bytes()
    Path("a.nii.gz").write_bytes(gzip.compress(content[:200_000]) + gzip.compress(content[200_000:]))
    assert_noticed("a.nii.gz", None, "damaged.*CRC", share)


def test_the_length_at_the_end_of_a_gzip_file():
    assert_noticed(image("a.nii.gz"), None, "damaged", 1 - 3.5 / Path("a.nii.gz").stat().st_size)


@pytest.mark.parametrize("name", ["a.img.gz", "a.nii.bz2"])
def test_an_image_that_only_nibabel_reads(name):
    assert_noticed(image(name, np.tile(VOLUMES, 3) if "gz" in name else VOLUMES), lambda: nib.load(name), share=0.99)


def test_a_mask():
    np.savez("mask.npz", VOLUMES[..., 0])
    for mask in (image("mask.nii.gz", VOLUMES[..., 0]), "mask.npz"):
        assert_noticed(mask, image("a.nii"), f"mask: {mask}.* is damaged", mask=mask)


@pytest.mark.parametrize("suffix", ["nii.gz", "npz"])
def test_a_frame_of_a_stack_that_is_read_in_part(suffix):
    for time in range(4):
        image(f"{time}.nii.gz", VOLUMES[..., time])
        np.savez(f"{time}.npz", VOLUMES[..., time])
    assert_noticed(f"2.{suffix}", f"?.{suffix}", rf"2\.{suffix}.* is damaged", 0.2, stack=True, select="...,:3")


def test_a_stream_is_verified_from_where_a_read_left_it(monkeypatch):
    array, opened = formats.open_path(image("a.nii.gz")), []
    monkeypatch.setattr(array, "open", lambda real=array.open: opened.append(1) or real())
    array.read(whole((32, 32, 8, 3)), formats.allocate(array.header, (32, 32, 8, 3)))
    array.verify()
    array.verify()
    assert len(opened) == 1
    flip("a.nii.gz", 0.1)
    with pytest.raises(DataError, match="CRC"):
        formats.open_path("a.nii.gz").verify()


@pytest.mark.parametrize("name", ["a.nii.gz", "a.mgz", "stored.npz", "deflated.npz"])
@pytest.mark.parametrize("select", ["...,:8", "2:-2,:,0,1:9:3"])
@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_a_selection_that_stops_short_of_the_checksum(name, select, solver):
    if name.endswith("npz"):
        (np.savez if name == "stored.npz" else np.savez_compressed)(name, np.asfortranarray(VOLUMES))
    else:
        image(name)
    options = {"select": select, "time": -1, **({"features": "time"} if solver == "covariance" else {})}
    PCA(2, solver=solver, threads=2).fit(streampca.open(name, **options))
    flip(name, 0.1)
    with pytest.raises(DataError, match=r"is damaged.*CRC"):
        PCA(2, solver=solver, threads=2).fit(streampca.open(name, **options))
