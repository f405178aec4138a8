"""Every format meets the `Array` contract. A new format is one more case here."""

import gzip
import json
import os
import pickle
from concurrent.futures import ThreadPoolExecutor

import dask.array as da
import h5py
import nibabel as nib
import numpy as np
import pandas as pd
import psutil
import pytest
import tifffile
import xarray as xr
import zarr

from streampca import formats
from streampca.boxes import shape_of, whole
from streampca.errors import DataError
from streampca.formats.base import allocate

MOVIE = np.random.default_rng(0).integers(-3000, 3000, (9, 37, 41)).astype(np.int16)
VOLUMES = np.random.default_rng(1).integers(0, 250, (6, 5, 20, 18)).astype(np.uint16)
REAL = (MOVIE / 7).astype(np.float32)
TABLE = REAL.reshape(-1, 41)
COLOUR = VOLUMES[:, :3].astype(np.uint8)


def npy(values):
    def write(path):
        np.save(path, values)
        return values

    return write


def npz(save):
    def write(path):
        save(path, movie=MOVIE, rate=30.0, names=np.array(["a", "b"]))
        return MOVIE

    return write


def raw(path):
    MOVIE.astype(">i2").tofile(path)
    return MOVIE


def image(kind, values, scale=None, **header):
    def write(path):
        made = kind(
            values, np.diag([2.0, 3, 4, 1]), kind.header_class(**header) if header else None, dtype=values.dtype
        )
        if scale:
            made.header.set_slope_inter(*scale)
        made.to_filename(path)
        return values * scale[0] + scale[1] if scale else values

    return write


def mgh(path):
    nib.MGHImage(VOLUMES.astype(np.float32), np.eye(4)).to_filename(path)
    return VOLUMES


def gzip_in_members(path):
    data = nib.Nifti1Image(VOLUMES, np.eye(4)).to_bytes()
    path.write_bytes(b"".join(gzip.compress(data[start : start + 5000]) for start in range(0, len(data), 5000)))
    return VOLUMES


def cifti(path):
    axes = nib.cifti2.SeriesAxis(0, 0.72, len(TABLE)), nib.cifti2.BrainModelAxis.from_mask(np.ones(41), "cortex_left")
    made = nib.Cifti2Image(TABLE, axes)
    made.nifti_header.set_intent("ConnDenseSeries")
    made.to_filename(path)
    return TABLE


def tiff(values, **options):
    def write(path):
        tifffile.imwrite(path, values, **{"photometric": "minisblack"} | options)
        return values

    return write


def appended_tiff(values, **options):
    def write(path):
        for frame in values:
            tifffile.imwrite(path, frame, append=True, photometric="minisblack", **options)
        return values

    return write


def hdf5(**options):
    def write(path):
        with h5py.File(path, "w", userblock_size=options.get("userblock_size")) as file:
            file.create_dataset("movie", data=MOVIE, **{k: v for k, v in options.items() if k != "userblock_size"})
        return MOVIE

    return write


def zarr_store(**options):
    def write(path):
        zarr.create_array(path, data=MOVIE, chunks=(4, 16, 16), **options)
        return MOVIE

    return write


FILES = {
    "c.npy": npy(MOVIE),
    "fortran.npy": npy(np.asfortranarray(REAL)),
    "big-endian.npy": npy(MOVIE.astype(">f8")),
    "half.npy": npy(REAL.astype(np.float16)),
    "bool.npy": npy(MOVIE > 0),
    "vector.npy": npy(MOVIE.ravel()),
    "stored.npz": npz(np.savez),
    "deflated.npz": npz(np.savez_compressed),
    "probe.bin": raw,
    "one.nii": image(nib.Nifti1Image, VOLUMES),
    "one.nii.gz": image(nib.Nifti1Image, VOLUMES),
    "large-volumes.nii.gz": image(nib.Nifti1Image, np.tile(VOLUMES[..., :2].astype(float), (10, 12, 1, 1))),
    "two.NII.GZ": image(nib.Nifti2Image, REAL),
    "big-endian.nii": image(nib.Nifti1Image, MOVIE, endianness=">"),
    "scaled.nii": image(nib.Nifti1Image, VOLUMES, (0.125, 2.0**30)),
    "scaled.nii.gz": image(nib.Nifti1Image, VOLUMES, (0.125, 2.0**30)),
    "members.nii.gz": gzip_in_members,
    "brain.mgh": mgh,
    "brain.mgz": mgh,
    "rest.dtseries.nii": cifti,
    "shaped.tif": tiff(MOVIE),
    "plain.TIFF": tiff(MOVIE, metadata=None),
    "scanimage.tif": tiff(MOVIE, metadata=None, bigtiff=True, software="SI.LINE_FORMAT_VERSION = 1"),
    "big.tif": tiff(REAL, bigtiff=True, byteorder=">"),
    "trailing-one.tif": tiff(MOVIE[..., None], compression="zlib"),
    "imagej.tif": tiff(VOLUMES, imagej=True, metadata={"axes": "TZYX"}),
    "imagej-one-page.tif": tiff(VOLUMES, imagej=True, truncate=True, metadata={"axes": "TZYX"}),
    "imagej-deflate.tif": tiff(VOLUMES, imagej=True, compression="zlib", metadata={"axes": "TZYX"}),
    "cells.ome.tif": tiff(VOLUMES, metadata={"axes": "TCYX"}),
    "lzw-strips.tif": tiff(MOVIE, compression="lzw", predictor=True, rowsperstrip=5, metadata=None),
    "zstd-tiles.tif": tiff(REAL, compression="zstd", tile=(16, 32), byteorder=">"),
    "bare-tiles.tif": tiff(MOVIE, tile=(16, 16)),
    "volume-tiles.tif": tiff(VOLUMES, tile=(2, 16, 16), volumetric=True, compression="zlib"),
    "rgb.tif": tiff(np.moveaxis(COLOUR, 1, -1), photometric="rgb", compression="packbits", rowsperstrip=7),
    "planar.tif": tiff(COLOUR, photometric="rgb", planarconfig="separate", compression="zlib"),
    "bilevel.tif": tiff(MOVIE > 0),
    "appended.tif": appended_tiff(MOVIE),
    "appended-bare.tif": appended_tiff(MOVIE, metadata=None, byteorder=">"),
    "appended-deflate.tif": appended_tiff(MOVIE, compression="zlib"),
    "appended-volumes.tif": appended_tiff(VOLUMES, metadata={"axes": "ZYX"}),
    "contiguous.h5": hdf5(),
    "gzip.h5": hdf5(chunks=(2, 16, 16), compression="gzip", shuffle=True),
    "hdf5-by-signature.dat": hdf5(chunks=(2, 16, 16), compression="lzf", userblock_size=4096),
    "v3.zarr": zarr_store(),
    "sharded.zarr": zarr_store(shards=(8, 32, 32)),
    "v2-fortran.zarr": zarr_store(zarr_format=2, order="F"),
}
SINGLE_FILES = [name for name in FILES if not name.endswith(".zarr")]


def saved(name, folder):
    FILES[name](folder / name)
    return folder / name


def opened(path):
    return formats.open_path(str(path), raw=">int16:-1,37,41" if path.suffix == ".bin" else None)


def mapped(folder):
    return np.load(saved("c.npy", folder), mmap_mode="r")[::-1, 3:, ::2], MOVIE[::-1, 3:, ::2]


def lazy_xarray(folder):
    xr.DataArray(REAL, dims=("time", "y", "x"), name="v").to_netcdf(folder / "v.nc", engine="netcdf4")
    return xr.open_dataarray(folder / "v.nc", engine="netcdf4"), REAL


def analyze(folder):
    nib.AnalyzeImage(MOVIE, np.eye(4)).to_filename(folder / "old.img")
    return nib.load(folder / "old.img"), MOVIE


def stacked(folder):
    frames = [frame.astype(np.int32 if number == 2 else np.uint16) for number, frame in enumerate(VOLUMES)]
    for number, frame in enumerate(frames):
        nib.Nifti1Image(frame, np.eye(4)).to_filename(folder / f"{number}.nii.gz")
    return formats.stack([formats.open_path(path) for path in formats.expand([f"{folder}/*.gz"])]), VOLUMES


OBJECTS = {
    "ndarray": lambda folder: (MOVIE, MOVIE),
    "transposed": lambda folder: (VOLUMES.transpose(2, 0, 3, 1), VOLUMES.transpose(2, 0, 3, 1)),
    "big-endian": lambda folder: (MOVIE.astype(">i4"), MOVIE),
    "longdouble": lambda folder: (REAL.astype(np.longdouble), REAL),
    "masked": lambda folder: (np.ma.masked_less(MOVIE, 0), np.where(MOVIE < 0, np.nan, MOVIE)),
    "memmap": mapped,
    "lists": lambda folder: (TABLE.tolist(), TABLE),
    "DataFrame": lambda folder: (pd.DataFrame(TABLE).astype({3: "Float64", 4: float}), TABLE),
    "dask": lambda folder: (da.from_array(MOVIE, chunks=((2, 0, 6, 1), 20, (40, 1))) + 1, MOVIE + 1),
    "masked dask": lambda folder: (da.ma.masked_less(da.from_array(MOVIE, 20), 0), np.where(MOVIE < 0, np.nan, MOVIE)),
    "xarray": lambda folder: (xr.DataArray(MOVIE), MOVIE),
    "lazy xarray": lazy_xarray,
    "nibabel": lambda folder: (nib.Nifti1Image(VOLUMES, np.eye(4)), VOLUMES),
    "nibabel on disk": lambda folder: (nib.load(saved("one.nii.gz", folder)), VOLUMES),
    "nibabel CIFTI": lambda folder: (nib.load(saved("rest.dtseries.nii", folder)), TABLE),
    "nibabel Analyze": analyze,
    "h5py": lambda folder: (h5py.File(saved("gzip.h5", folder))["movie"], MOVIE),
    "zarr": lambda folder: (zarr.open_array(saved("v3.zarr", folder), mode="r"), MOVIE),
    "stack": stacked,
}


@pytest.fixture(scope="module", params=[*FILES, *OBJECTS])
def case(request, tmp_path_factory):
    """An array, and the values that it must give."""
    folder = tmp_path_factory.mktemp("case")
    if request.param in OBJECTS:
        data, truth = OBJECTS[request.param](folder)
        return formats.wrap(data), truth
    truth = FILES[request.param](folder / request.param)
    return opened(folder / request.param), truth


def random_boxes(shape, count):
    rng = np.random.default_rng(2)

    def part(size):
        start, stop = sorted(rng.choice(size + 1, 2, replace=False).tolist())
        return slice(0, size) if rng.random() < 0.4 else slice(start, stop)

    return [whole(shape), *(tuple(map(part, shape)) for _ in range(count))]


def read(array, box=None):
    box = box or whole(array.header.shape)
    return array.read(box, allocate(array.header, shape_of(box)))


def test_the_header_describes_the_array(case):
    header, truth = case[0].header, case[1]
    assert header.shape == truth.shape
    assert header.dtype.isnative and header.dtype.kind in "iuf"
    assert sorted(header.order) == list(range(truth.ndim))
    assert len(header.axes) == len(header.chunks) == truth.ndim
    assert all(type(size) is int and size >= 1 for size in header.shape + header.chunks)
    assert json.loads(json.dumps(header.geometry, allow_nan=False)) == header.geometry
    for axis, size in enumerate(header.shape):
        assert (coordinate := case[0].coordinate(axis)) is None or coordinate.values.shape == (size,)


def test_any_box_equals_the_truth(case):
    array, truth = case
    for box in random_boxes(truth.shape, 12):
        values = read(array, box)
        assert values.dtype == array.header.dtype
        np.testing.assert_array_equal(values, truth[box])


def test_a_strided_out_is_filled_and_nothing_around_it(case):
    array, truth = case
    for box in random_boxes(truth.shape, 3):
        around = np.full((*shape_of(box)[::-1], 2), 77, array.header.dtype)
        np.testing.assert_array_equal(array.read(box, around[..., 0].T), truth[box])
        assert (around[..., 1] == 77).all()


def test_a_pickled_copy_reads_the_same(case):
    array, truth = case
    read(array, tuple(slice(0, 1) for _ in truth.shape))
    np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(array))), truth)


def test_threads_read_at_once(case):
    array, truth = case
    boxes = random_boxes(truth.shape, 12)
    with ThreadPoolExecutor(4) as pool:
        for box, values in zip(boxes, pool.map(lambda box: read(array, box), boxes), strict=True):
            np.testing.assert_array_equal(values, truth[box])


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_the_stamp_changes_with_the_file_and_only_then(name, tmp_path):
    array = opened(path := saved(name, tmp_path))
    before = array.stamp()
    read(array)
    assert array.header.location == str(path)
    assert before is not None and array.stamp() == before
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 10**9))
    assert array.stamp() != before


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_truncated_file_is_refused_when_it_is_opened(name, tmp_path, capfd):
    path = saved(name, tmp_path)
    size = path.stat().st_size
    for length in (size * 3 // 4, size // 2, 200, 9, 3, 0):
        os.truncate(path, length)
        with pytest.raises(DataError, match=name):
            opened(path)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_a_file_that_shrinks_after_it_is_opened_is_an_error(name, tmp_path):
    array = opened(path := saved(name, tmp_path))
    os.truncate(path, path.stat().st_size // 3)
    with pytest.raises(DataError, match=name):
        read(array)


@pytest.mark.parametrize("name", [name for name in SINGLE_FILES if not name.endswith((".h5", ".dat"))])
def test_a_file_that_has_been_read_is_not_held_open(name, tmp_path):
    array = opened(path := saved(name, tmp_path))
    read(array)
    assert str(path) not in [file.path for file in psutil.Process().open_files()]
