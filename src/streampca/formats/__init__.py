"""Files and objects of every format, read as an `Array`. Importing this package imports no format's library.

Start at `base`, which has the contract that every format meets, and `catalog`, which has the tables of formats.
"""

from streampca.formats.base import Array, Header, allocate
from streampca.formats.catalog import list_arrays, list_paths, open_path, open_paths, wrap
from streampca.formats.files import is_hdf5
from streampca.formats.geometry import same_geometry
from streampca.formats.paths import expand
from streampca.formats.stacks import is_acquisition, is_single_image, names_no_time, parts_of, spans_files, stack

__all__ = [
    "Array",
    "Header",
    "allocate",
    "expand",
    "is_acquisition",
    "is_hdf5",
    "is_single_image",
    "list_arrays",
    "list_paths",
    "names_no_time",
    "open_path",
    "open_paths",
    "parts_of",
    "same_geometry",
    "spans_files",
    "stack",
    "wrap",
]
