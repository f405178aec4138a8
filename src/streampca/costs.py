"""What each kind of work costs, in rough seconds on one core, and what a job asks of its passes.

Plans are made from these constants and never from a clock, so that a run can be repeated bit for bit. A wrong cost can
only lose time: no result depends on one for its accuracy.
"""

from dataclasses import dataclass
from typing import Literal

# Reading, for each decoded byte.
READ = 0.2e-9  # from the page cache
MASK = 0.1e-9  # turning fill values into NaN
CONVERT = 0.3e-9  # a cast, a scale, a shuffle or a checksum
CALIBRATE = 0.4e-9  # looking each value up in a table
READ_COLUMNS = 0.5e-9  # of a table in memory
READ_LAZY = 2e-9  # slicing another library's lazy array
READ_BY_LIBRARY = 4e-9  # chunks that h5py, netCDF4 or zarr decodes
INFLATE_STREAM = 2.5e-9  # a gzipped file
INFLATE_ZIP = 5e-9
DOWNLOAD = 5e-9
DECOMPRESS = {"zlib": 1.5e-9, "gzip": 1.5e-9, "zstd": 0.9e-9, "blosc": 0.3e-9, "lz4": 0.3e-9, "hdf5-lz4": 0.4e-9}
READ_TIFF = {"NONE": 0.3e-9, "PACKBITS": 0.7e-9, "ZSTD": 1.5e-9, "LZW": 9e-9, "LZMA": 30e-9}
READ_OTHER_TIFF = 3e-9

# Reading, for each call.
TIFF_SEGMENT = 1e-5
FILE_CALL = 2e-5
DASK_TASK = 1e-4
LIBRARY_CALL = 2e-4
WEB_REQUEST = 5e-3

# Staging, for each byte.
COPY = 0.6e-9  # into memory that has yet to be touched
SPILL = 1e-9
DISK = 1e-9  # for what the page cache cannot hold, however many threads wait for it

# Computing, for each value.
PREPARE = 0.45e-9  # masking, centring and packing, which threads that share a block cannot share
HASH = 0.35e-9  # in the first pass
JOIN = 0.4e-9  # the same columns of several runs
TIME_STEP = 2e-9  # detrending and normalising
CENTRE_EXACTLY = 2e-9
STORE_RESULT = 2e-9
MISS_CACHE = 0.6e-9  # where the vectors that a piece is multiplied with are too long to stay in the cache
FLOP32, FLOP64 = 1e-11, 2e-11
MERGE = 3e-9  # an entry of a summary

# Eigensolvers, for each of the n³ of a matrix of n × n.
EIGENVALUES = 1e-10
EIGENVECTORS = 2e-10
TRIDIAGONALIZE = 8e-11
BACK_TRANSFORM = 4e-10  # for each n², and each vector that is wanted

# Once.
START_MERGE = 1e-4
START_THREADS = 1e-3
START_KRYLOV_STEP = 1e-3
IMPORT_SCIPY = 0.1

Side = Literal["rows", "columns"]


@dataclass(frozen=True)
class Cost:
    """What a job asks of its passes. A line is a row or a column, whichever the blocks are made of."""

    side: Side
    lines: int
    """In one piece, ideally."""
    seconds: float
    """Of one core, for each value in each pass."""
    overhead: float = 0
    """What each piece costs besides, in lines."""
    passes: int = 1
    value_bytes: int = 8
    """What the kernel needs for each value of a piece."""
    line_bytes: int = 0
    summary_bytes: int = 0
    thread_bytes: int = 0
    fixed_bytes: int = 0
    """Held throughout the passes."""
    finish_bytes: int = 0
    """Needed between or after the passes, when no block is held."""
    finish_seconds: float = 0
    merge_seconds: float = 0
    shareable: bool = True
    """Whether the kernel can use several threads on one piece."""
    width: int = 0
    """How many vectors an iterative solver multiplies in each pass."""
    keeps_state: bool = False
    """Whether the summary stays in the model, so that an update needs only the new data."""
