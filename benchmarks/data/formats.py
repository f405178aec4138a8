"""How each format is written, and opened, by its own library. Values come with time as axis 0."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

Shape = tuple[int, ...]
NWB_SERIES = "acquisition/TwoPhotonSeries/data"


@dataclass(frozen=True)
class Format:
    suffix: str
    write: Callable[[Path, np.ndarray, Shape | None], None]
    open: Callable[[Path], Any]
    """Something to slice. Lazy where the library is; otherwise the values, read whole."""
    options: Mapping[str, Any] = field(default_factory=lambda: {"time": 0})
    """What streampca must be told."""
    pattern: str = ""
    """Where the path is a folder of files, the glob that names them."""


def _copy(values: np.ndarray, target: Any, chunks: Shape | None) -> None:
    """In slabs of whole chunks, so that no chunk is encoded twice."""
    rows = chunks[0] if chunks else 1
    step = rows * max(1, 2**26 // values[:rows].nbytes)
    for start in range(0, len(values), step):
        target[start : start + step] = values[start : start + step]


def _write_hdf5(path: Path, values: np.ndarray, chunks: Shape | None, name: str = "data", **filters: Any) -> None:
    import h5py

    with h5py.File(path, "a") as file:
        _copy(values, file.create_dataset(name, values.shape, values.dtype, chunks=chunks, **filters), chunks)


_write_gzip = partial(_write_hdf5, shuffle=True, compression="gzip", compression_opts=1)


def _open_hdf5(path: Path, name: str = "data") -> Any:
    import h5py

    return h5py.File(path)[name]


def _write_plugin(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import hdf5plugin

    _write_hdf5(path, values, chunks, **hdf5plugin.Blosc())


def _open_plugin(path: Path) -> Any:
    import hdf5plugin  # noqa: F401 (registers the filters)

    return _open_hdf5(path)


def _write_virtual(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import h5py

    layout = h5py.VirtualLayout(values.shape, values.dtype)
    for index, half in enumerate([np.s_[: len(values) // 2], np.s_[len(values) // 2 :]]):
        source = path.with_name(f"source{index}.h5")
        _write_hdf5(source, values[half], None)
        layout[half] = h5py.VirtualSource(source.name, "data", values[half].shape)
    with h5py.File(path, "w") as file:
        file.create_virtual_dataset("data", layout)


def _write_nwb(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import h5py

    _write_gzip(path, values, chunks, NWB_SERIES)
    with h5py.File(path, "a") as file:
        file.attrs.update(neurodata_type="NWBFile", nwb_version="2.7.0")
        file[NWB_SERIES].parent.attrs["neurodata_type"] = "TwoPhotonSeries"
        file[NWB_SERIES].attrs.update(conversion=1.0, offset=0.0)


def _write_matlab(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import h5py

    h5py.File(path, "w", userblock_size=512).close()
    _write_gzip(path, values, chunks, shuffle=False)
    with h5py.File(path, "a") as file:
        file["data"].attrs["MATLAB_class"] = np.bytes_(values.dtype.name)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM")


def _write_netcdf(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import netCDF4

    axes = ("time", "y", "x")
    with netCDF4.Dataset(path, "w") as file:
        for axis, length in zip(axes, values.shape, strict=True):
            file.createDimension(axis, length)
        file.createVariable("data", values.dtype, axes, "zlib", complevel=1, chunksizes=chunks, fill_value=-9999)
        _copy(values, file["data"], chunks)


def _open_netcdf(path: Path) -> Any:
    import netCDF4

    return netCDF4.Dataset(path)["data"]


def _write_zarr(path: Path, values: np.ndarray, chunks: Shape | None, **settings: Any) -> None:
    import zarr

    array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=chunks, **settings)
    _copy(values, array, array.shards or chunks)


def _write_sharded(path: Path, values: np.ndarray, chunks: Shape) -> None:
    _write_zarr(path, values, chunks, shards=(8 * chunks[0], *chunks[1:]))


def _write_ome(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    import zarr

    axes = [{"name": "t", "type": "time"}, {"name": "y", "type": "space"}, {"name": "x", "type": "space"}]
    level = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1]}]}
    zarr.create_group(path, zarr_format=2).attrs["multiscales"] = [
        {"version": "0.4", "axes": axes, "datasets": [level]}
    ]
    _write_zarr(path / "0", values, chunks, zarr_format=2, compressors={"id": "blosc", "cname": "lz4"})


def _open_zarr(path: Path, name: str = "") -> Any:
    import zarr

    return zarr.open_array(path / name, mode="r")


def _write_volumes(path: Path, values: np.ndarray, chunks: Shape | None, kind: str = "Nifti1Image") -> None:
    import nibabel

    getattr(nibabel, kind)(values[:, None].T, np.eye(4)).to_filename(path)


def _write_cifti(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    from nibabel import cifti2

    series = values.reshape(len(values), -1)
    cortex = cifti2.BrainModelAxis.from_mask(np.ones(series.shape[1], bool), name="cortex_left")
    cifti2.Cifti2Image(series, (cifti2.SeriesAxis(0, 1, len(series)), cortex)).to_filename(path)


def _open_nibabel(path: Path) -> Any:
    import nibabel

    return nibabel.load(path, mmap=False).dataobj


def _write_tiff(path: Path, values: np.ndarray, chunks: Shape | None, **settings: Any) -> None:
    import tifffile

    tifffile.imwrite(path, values, photometric="minisblack", **settings)


def _write_frames(path: Path, values: np.ndarray, chunks: Shape | None) -> None:
    path.mkdir()
    for index, frame in enumerate(values):
        _write_tiff(path / f"frame{index:05}.tif", frame, None)


def _open_tiff(path: Path) -> np.ndarray:
    import tifffile

    return tifffile.imread(sorted(path.iterdir()) if path.is_dir() else path)


FORMATS = {
    "npy": Format(".npy", lambda path, values, chunks: np.save(path, values), np.load),
    "raw": Format(".bin", lambda path, values, chunks: values.tofile(path), partial(np.fromfile, dtype=np.uint8)),
    "hdf5": Format(".h5", _write_hdf5, _open_hdf5),
    "hdf5-gzip": Format(".h5", _write_gzip, _open_hdf5),
    "hdf5-blosc": Format(".h5", _write_plugin, _open_plugin),
    "hdf5-virtual": Format(".h5", _write_virtual, _open_hdf5),
    "nwb": Format(".nwb", _write_nwb, partial(_open_hdf5, name=NWB_SERIES), {}),
    "matlab": Format(".mat", _write_matlab, _open_hdf5, {"time": 2}),
    "netcdf": Format(".nc", _write_netcdf, _open_netcdf, {}),
    "zarr-zstd": Format(".zarr", _write_zarr, _open_zarr),
    "zarr-sharded": Format(".zarr", _write_sharded, _open_zarr),
    "ome-zarr": Format(".ome.zarr", _write_ome, partial(_open_zarr, name="0"), {}),
    "nifti": Format(".nii", _write_volumes, _open_nibabel, {}),
    "nifti-gzip": Format(".nii.gz", _write_volumes, _open_nibabel, {}),
    "cifti": Format(".dtseries.nii", _write_cifti, _open_nibabel, {}),
    "mgh": Format(".mgh", partial(_write_volumes, kind="MGHImage"), _open_nibabel, {}),
    "tiff": Format(".tif", partial(_write_tiff, bigtiff=True), _open_tiff, {}),
    "tiff-imagej": Format(".tif", partial(_write_tiff, imagej=True, metadata={"axes": "TYX"}), _open_tiff, {}),
    "tiff-frames": Format("", _write_frames, _open_tiff, {}, "*.tif"),
}
