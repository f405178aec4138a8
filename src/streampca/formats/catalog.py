"""Which format a path is in. A new format is one module with `open_file(path, dataset)`, and one line here."""

import importlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.files import COPY_AGAIN, explained, is_hdf5
from streampca.formats.urls import is_url, public

_FORMATS = {
    "binary.npy": (".npy",),
    "binary.npz": (".npz",),
    "imaging.nifti": (".nii", ".nii.gz"),
    "imaging.mgh": (".mgh", ".mgz", ".mgh.gz"),
    "imaging.tiff": (".tif", ".tiff", ".btf", ".tf8"),
    "hdf5.reader": (".h5", ".hdf5", ".he5", ".nwb"),
}
"""Each module's extensions. Folders and URLs are Zarr, and HDF5 is also known by its signature."""

_NOT_READ = {
    (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xls", ".xlsx", ".parquet", ".feather"): (
        "a table, which streampca does not read from a file: load it with pandas and pass the DataFrame, "
        "or save its numbers with numpy.save"
    ),
    (".nc", ".cdf"): "not netCDF-4, and streampca does not read netCDF-3: convert it with `nccopy -k nc4 IN OUT`",
    (".mat",): "not a MATLAB v7.3 file, and streampca reads no older kind: save it again with save(..., '-v7.3')",
    (".dcm", ".ima"): "a DICOM file: convert its series with `dcm2niix FOLDER`",
    (".mtx",): "a sparse matrix, and streampca reads dense arrays: use scikit-learn's PCA, which takes sparse ones",
    (".hdr", ".img"): "half of an Analyze or NIfTI pair: join the two with `nib-convert IN.img OUT.nii`",
}
_UNKNOWN = (
    "not in a format that streampca reads (HDF5, NWB, netCDF-4, MATLAB v7.3, Zarr, .npy, .npz, NIfTI, CIFTI, MGH, "
    "TIFF). If it is headerless binary, give its type and shape with `raw`, as in int16:-1,385"
)


def open_path(path: str, *, dataset: str | None = None, raw: str | None = None) -> Array:
    """The array at `path`. Formats that have no use for `dataset` or `raw` ignore them, as a model may replay both."""
    module = format_module(path, raw)
    with _unless_misnamed(path):
        array: Array = module.open_file(path, raw if module.__name__.endswith(".raw") else dataset)
    return array


def list_arrays(path: str, *, raw: str | None = None) -> list[Array]:
    """Every numeric array at `path`."""
    module = format_module(path, raw)
    with _unless_misnamed(path):
        return list(module.list_arrays(path)) if hasattr(module, "list_arrays") else [open_path(path, raw=raw)]


@contextmanager
def _unless_misnamed(path: str) -> Iterator[None]:
    """A sound file with another format's extension is not damaged, whatever that format's reader makes of it."""
    try:
        yield
    except DataError:
        if os.path.isfile(path) and not _is_hdf5(path, 1024):
            _refuse_by_signature(path)
        raise


def _refuse_by_signature(path: str) -> None:
    from streampca.formats.signatures import identify

    if (kind := identify(path)) and not (_by_extension(path) and path.lower().endswith(kind.endings)):
        raise DataError(f"{path} is {kind.name}: {kind.remedy}") from None


def format_module(path: str, raw: str | None) -> ModuleType:
    return importlib.import_module(f"streampca.formats.{_format(path, raw)}")


def _format(path: str, raw: str | None) -> str:
    if is_url(path):
        if _by_extension(public(path)) and not public(path).lower().endswith(".nwb"):  # NWB is also kept as Zarr
            raise DataError(f"{public(path)}: only Zarr is read by URL; download this file first")
        return "zarr.reader"
    with explained(path):
        status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return "zarr.reader"
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice: save it to a file first")
    if not status.st_size:
        raise DataError(f"{path} is empty (0 bytes): {COPY_AGAIN}")
    known = _by_extension(path)
    # Only a file with no other claim is searched to its end for a long user block.
    if _is_hdf5(path, status.st_size if known is None else 1024):
        return "hdf5.reader"
    if known:
        return known
    _refuse_by_signature(path)
    if raw is not None:
        return "binary.raw"
    reason = next((reason for endings, reason in _NOT_READ.items() if path.lower().endswith(endings)), _UNKNOWN)
    raise DataError(f"{path} is {reason}")


def _by_extension(path: str) -> str | None:
    return next((module for module, endings in _FORMATS.items() if path.lower().endswith(endings)), None)


def _is_hdf5(path: str, limit: int) -> bool:
    with explained(path):
        return is_hdf5(path, limit)
