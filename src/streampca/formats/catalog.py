"""The two tables of formats, one for files and one for objects, and the functions that open an input through them.

A new format is one module, and one line in `FILE_FORMATS` or `OBJECT_FORMATS`. The tables give each module by its
import path, so that neither it nor its library is imported until an input needs it. If the format has been refused
until now, also delete its refusal from `_NOT_READ` and from `signatures`.
"""

import contextlib
import importlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import NamedTuple

import numpy as np

from streampca.errors import DataError
from streampca.formats.base import Array
from streampca.formats.files import COPY_AGAIN, explained, is_hdf5
from streampca.formats.objects import numpy_array
from streampca.formats.read_ahead import read_ahead
from streampca.formats.stacks import Attempt
from streampca.formats.urls import is_url, public


class FileFormat(NamedTuple):
    """A line of `FILE_FORMATS`: how the files of one format are recognised, and which module reads them."""

    title: str
    """What the format is called in the message that lists those that are read."""
    module: str
    """The import path of a module that has `open_file(path, dataset) -> Array`."""
    extensions: tuple[str, ...] = ()
    """In lower case, with the dot."""
    signature: Callable[[str, int | None], bool] | None = None
    """A test that overrules any extension. It is given the path, and how many bytes to search (None for all)."""
    has_datasets: bool = False
    """Whether one file may hold several arrays. The module then also has `list_arrays(path)`."""
    joins_files: bool = False
    """Whether several files may be one array. The module then also has `has_signature`, `open_files`, `list_files`."""
    is_folder: bool = False
    """Whether this is the format of every folder and URL, and of no single file."""
    is_headerless: bool = False
    """Whether this is the format of any other file if `raw` is given. `open_file` then gets `raw` for `dataset`."""

    def load(self) -> ModuleType:
        return importlib.import_module(self.module)


FILE_FORMATS = (
    FileFormat(
        "HDF5, NWB, netCDF-4, MATLAB v7.3",
        "streampca.formats.hdf5.reader",
        (".h5", ".hdf5", ".he5", ".nwb"),
        signature=is_hdf5,
        has_datasets=True,
    ),
    FileFormat("Zarr", "streampca.formats.zarr.reader", (".zarr", ".nwb"), has_datasets=True, is_folder=True),
    FileFormat(".npy", "streampca.formats.binary.npy", (".npy",)),
    FileFormat(".npz", "streampca.formats.binary.npz", (".npz",), has_datasets=True),
    FileFormat("NIfTI, CIFTI", "streampca.formats.imaging.nifti", (".nii", ".nii.gz")),
    FileFormat("MGH", "streampca.formats.imaging.mgh", (".mgh", ".mgz", ".mgh.gz")),
    FileFormat(
        "TIFF",
        "streampca.formats.imaging.tiff.reader",
        (".tif", ".tiff", ".btf", ".tf8"),
        has_datasets=True,
        joins_files=True,
    ),
    FileFormat("headerless binary", "streampca.formats.binary.raw", is_headerless=True),
)

OBJECT_FORMATS = {
    "h5py": "streampca.formats.hdf5.reader",
    "zarr": "streampca.formats.zarr.reader",
    "dask": "streampca.formats.objects.dask_array",
    "xarray": "streampca.formats.objects.xarray_array",
    "nibabel": "streampca.formats.objects.nibabel_image",
    "netCDF4": "streampca.formats.objects.netcdf_variable",
    "h5netcdf": "streampca.formats.objects.netcdf_variable",
    "pandas": "streampca.formats.tables.dataframe",
    "polars": "streampca.formats.tables.arrow",
    "pyarrow": "streampca.formats.tables.arrow",
}
"""For each package that defines a kind of array, the import path of a module that has `wrap(data) -> Array`."""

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
"""The extensions of some formats that are not read, each with what to do instead."""
_SHORT_SEARCH = 1024  # bytes; only a file with no known extension is searched to its end for a signature


def wrap(data: object) -> Array:
    """Return an object of this process as an `Array`, without copying or computing its values."""
    if isinstance(data, np.ndarray):
        return numpy_array.wrap(data)
    if isinstance(data, Array):
        return data
    for kind in type(data).__mro__:
        if module := OBJECT_FORMATS.get(kind.__module__.partition(".")[0]):
            array: Array = importlib.import_module(module).wrap(data)
            return array
    return numpy_array.convert(data)


def open_path(path: str, *, dataset: str | None = None, raw: str | None = None) -> Array:
    """Open the array at a path or a URL.

    A format that has no use for `dataset` or `raw` ignores it, since a model applies its options to every later input.
    """
    return _open_as(_format_of(path, raw), path, dataset, raw)


def _open_as(file_format: FileFormat, path: str, dataset: str | None, raw: str | None) -> Array:
    module = file_format.load()
    with _reporting_wrong_extension(path):
        array: Array = module.open_file(path, raw if file_format.is_headerless else dataset)
    return array


def open_paths(
    paths: Sequence[str],
    *,
    dataset: str | None = None,
    raw: str | None = None,
    apart: bool = False,
    attempt: Attempt = contextlib.nullcontext,
) -> list[Array]:
    """Open the arrays at `paths`, in that order. The files of one image or acquisition give one array between them.

    With `apart`, each file is to be a time point, and so stands for its own pages. Each step is taken inside an
    `attempt()`, which may swallow its error: that array is then left out.
    """

    def open_unless_joined(path: str) -> Array | FileFormat:
        file_format = _format_of(path, raw)
        return file_format if _joins(file_format, path) else _open_as(file_format, path, dataset, raw)

    arrays: dict[str, Array] = {}
    together: dict[FileFormat, list[str]] = defaultdict(list)
    with read_ahead(open_unless_joined, paths) as results:
        for path, result in results:
            with attempt():
                if isinstance(found := result(), FileFormat):
                    together[found].append(path)
                else:
                    arrays[path] = found
    for file_format, own in together.items():
        arrays |= file_format.load().open_files(own, dataset, apart=apart, attempt=attempt)
    return [arrays[path] for path in paths if path in arrays]


def list_arrays(path: str, *, raw: str | None = None) -> list[Array]:
    """Open every numeric array at `path`."""
    file_format = _format_of(path, raw)
    if not file_format.has_datasets:
        return [open_path(path, raw=raw)]
    module = file_format.load()
    with _reporting_wrong_extension(path):
        return list(module.list_arrays(path))


def list_paths(paths: Sequence[str], *, raw: str | None = None) -> list[Array]:
    """Open every numeric array at `paths`. One that lies in several of the files is given once."""
    by_format: dict[FileFormat | None, list[str]] = defaultdict(list)
    for path in paths:
        own_format = _format_of(path, raw)
        by_format[own_format if _joins(own_format, path) else None].append(path)
    arrays: list[Array] = []
    for file_format, own in by_format.items():
        if file_format:
            arrays += file_format.load().list_files(own)
        else:
            arrays += [array for path in own for array in list_arrays(path, raw=raw)]
    return arrays


def _format_of(path: str, raw: str | None) -> FileFormat:
    """Return the format of a file, a folder or a URL, or raise a `DataError` that says what it is instead."""
    folders = next(each for each in FILE_FORMATS if each.is_folder)
    if is_url(path):
        if _by_extension(address := public(path)) and not address.lower().endswith(folders.extensions):
            raise DataError(f"{address}: only Zarr is read by URL; download this file first")
        return folders
    with explained(path):
        status = os.stat(path)
    if stat.S_ISDIR(status.st_mode):
        return folders
    if not stat.S_ISREG(status.st_mode):
        raise DataError(f"{path} is a pipe or a device, which cannot be read twice: save it to a file first")
    if not status.st_size:
        raise DataError(f"{path} is empty (0 bytes): {COPY_AGAIN}")
    named = _by_extension(path)
    if found := _by_signature(path, _SHORT_SEARCH if named else None) or named:
        return found
    _refuse_other_format(path)
    if raw is not None:
        return next(each for each in FILE_FORMATS if each.is_headerless)
    raise DataError(f"{path} is {_why_not_read(path)}")


def _by_extension(path: str) -> FileFormat | None:
    return next((each for each in FILE_FORMATS if not each.is_folder and path.lower().endswith(each.extensions)), None)


def _by_signature(path: str, limit: int | None) -> FileFormat | None:
    with explained(path):
        return next((each for each in FILE_FORMATS if each.signature and each.signature(path, limit)), None)


def _joins(file_format: FileFormat, path: str) -> bool:
    """Whether the file's format opens several files together, and the file is not merely named like one of those."""
    return file_format.joins_files and file_format.load().has_signature(path)


def _why_not_read(path: str) -> str:
    for extensions, reason in _NOT_READ.items():
        if path.lower().endswith(extensions):
            return reason
    titles = ", ".join(each.title for each in FILE_FORMATS if not each.is_headerless)
    return (
        f"not in a format that streampca reads ({titles}). "
        "If it is headerless binary, give its type and shape with `raw`, as in int16:-1,385"
    )


@contextlib.contextmanager
def _reporting_wrong_extension(path: str) -> Iterator[None]:
    """Say what a file really is, where the reader that its extension chose has called it damaged."""
    try:
        yield
    except DataError:
        if os.path.isfile(path) and not _by_signature(path, _SHORT_SEARCH):
            _refuse_other_format(path)
        raise


def _refuse_other_format(path: str) -> None:
    """Raise a `DataError` with a remedy if the file's first bytes show a format that its extension does not."""
    from streampca.formats.signatures import identify

    if (found := identify(path)) and not (_by_extension(path) and path.lower().endswith(found.endings)):
        raise DataError(f"{path} is {found.name}: {found.remedy}") from None
