"""One file a format, behind the contract in `base`. Importing this package imports no format's library."""

from streampca.formats.base import Array, Header, allocate
from streampca.formats.catalog import list_arrays, open_path
from streampca.formats.geometry import same_geometry
from streampca.formats.live import wrap
from streampca.formats.paths import expand
from streampca.formats.stacks import is_single_image, names_no_time, stack

__all__ = [
    "Array",
    "Header",
    "allocate",
    "expand",
    "is_single_image",
    "list_arrays",
    "names_no_time",
    "open_path",
    "same_geometry",
    "stack",
    "wrap",
]
