"""What users give as data, opened as a `Source`."""

import contextlib
import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from streampca import formats
from streampca.errors import DataError, UsageError
from streampca.formats import Array, Header
from streampca.formats.read_ahead import opening_on
from streampca.formats.stacks import Attempt
from streampca.formats.urls import is_url, public
from streampca.matrix.axes import named_time
from streampca.matrix.matrix import Matrix, with_model_features
from streampca.matrix.options import OPTIONS, PLAIN, with_options
from streampca.matrix.overlays import check_path
from streampca.matrix.run import Run, open_run
from streampca.matrix.selection import View, picks_of
from streampca.model import Axis, Features, Overlay, ReadOptions

if TYPE_CHECKING:
    import dask.array


@dataclass(frozen=True, eq=False, repr=False)
class Source:
    """Inputs, and how they are to be read. `streampca.open` makes one, and it prints its sample and feature axes.

    Give it to any method or function that takes data. It holds no open file. Apart from `to_dask`, its attributes and
    methods are for streampca's own use.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> streampca.open(np.ones((16, 24, 200)), time=2)
    <streampca.Source the array: samples time 200; features axis_0 16, axis_1 24>
    """

    reading: ReadOptions
    arrays: tuple[Array, ...] = ()
    patterns: tuple[str, ...] = ()
    batches: Iterator[Any] | None = None
    model: Features | None = None
    """The features of the model whose options `reading` repeats."""
    flat: bool = False
    """Whether its columns are a model's features laid flat, to which the model's mask and weights apply."""

    def to_dask(self) -> "dask.array.Array":
        """The matrix that would be fitted, after every option, as a lazy Dask array. It is not centred.

        Returns
        -------
        dask.array.Array of shape (kept samples, kept features)
            The rows are in the order of the scores of `PCA.transform` laid flat, less those that are masked, and the
            columns are in the order of `PCA.components_`. The dtype is float64 if an option computes the values, and
            else that of the decoded inputs, which may be an integer. The chunks follow the file's, and have about
            Dask's ``array.chunk-size``.

        Raises
        ------
        UsageError
            If the source is an iterator.

        Notes
        -----
        Missing values can decide the shape, so this call reads the first time point of the first input, if that
        holds floats. It reads all of that input if it finds a NaN there, and all inputs of floats under
        ``missing="drop-samples"``. Computing the array raises a `DataError` at any other NaN that a fit would refuse,
        and if a file has changed since this call.

        Examples
        --------
        >>> import numpy as np, streampca
        >>> np.save("movie.npy", np.random.default_rng(0).poisson(50, (200, 16, 24)))
        >>> matrix = streampca.open("movie.npy", time=0, mask=np.eye(16, 24), normalize="zscore").to_dask()
        >>> matrix.shape
        (200, 16)
        >>> matrix.std(axis=0)[:3].compute().round(6)
        array([1., 1., 1.])
        """
        if self.batches is not None:
            raise UsageError("an iterator has no known size and is read only once: give to_dask files or arrays")
        from streampca.core.to_dask import to_dask

        return to_dask(self.matrix())

    @cached_property
    def stacked(self) -> bool:
        """Whether each array is one time point."""
        if self.reading.stack and self.model and self._are_whole_recordings(self.model):
            return False
        if self.reading.stack or all(map(formats.is_single_image, self.arrays)):
            # One image alone is a table, unless a model says that it is a time point.
            return self.reading.stack or len(self.arrays) > 1
        several = len(self.arrays) > 1 and self.reading.time is None and self.model is None
        if several and any(map(formats.names_no_time, self.arrays)):
            raise UsageError(
                f"{self.arrays[0].header.name} and the other TIFFs have several pages and do not say what those are: "
                "give --stack if each file is one time point, or --time 0 if each page is"
            )
        return False

    def _are_whole_recordings(self, model: Features) -> bool:
        """Whether the arrays have the axis already that stacking would add."""
        ranks = {len(array.header.shape) for array in self.arrays}
        return self.reading.select is None and ranks == {len(model.input_dims)}

    @cached_property
    def runs(self) -> tuple[Run, ...]:
        self.check_confounds()
        if self.stacked:
            return (self.run(formats.stack(self.arrays), frames=self.arrays),)
        return tuple(map(self.run, self.arrays))

    def check_confounds(self) -> None:
        several = self.batches is not None or (len(self.arrays) > 1 and not self.stacked)
        if several and isinstance(self.reading.confounds, Overlay):
            raise UsageError("one table of confounds serves one input: name each input's with {dir} and {stem}")

    @property
    def files(self) -> list[str]:
        return [
            file for array in self.arrays for file in self.reading.files(array.header.location, array.header.members)
        ]

    def with_options(self, options: Mapping[str, Any]) -> "Source":
        reading = with_options(self.reading, options)
        if self.patterns and (reading.dataset, reading.raw) != (self.reading.dataset, self.reading.raw):
            raise UsageError("dataset and raw choose what is opened, and this Source is open: give its paths instead")
        if reading.stack and not self.reading.stack and any(map(formats.parts_of, self.arrays)):
            raise UsageError(
                "this Source has joined the files of an acquisition: to stack them, give its paths instead"
            )
        return replace(self, reading=reading, arrays=for_reading(self.arrays, reading))

    def run(self, array: Array, frames: Sequence[Array] = ()) -> Run:
        reading = self.reading if self.reading.stack == bool(frames) else replace(self.reading, stack=bool(frames))
        view = View(array, picks_of(array.header, reading.select))
        return open_run(view, reading, self.model, locations(frames))

    def matrix(self, features: Features | None = None) -> Matrix:
        """All the runs, checked against one another and against a model's `features`."""
        source = self.as_flat() if self.are_flat() else self
        return source.matrix_of(source.runs, features)

    def matrix_of(self, runs: Sequence[Run], features: Features | None) -> Matrix:
        if self.flat and features:
            return Matrix(
                tuple(with_model_features(run, features, weighted=True) for run in runs), features, settled=True
            )
        return Matrix.of(runs, features)

    def are_flat(self) -> bool:
        """Whether the arrays are plain (samples, features) tables, for a model of inputs with more axes."""
        model, reading = self.model, self.reading
        if not model or len(model.input_dims) == 2 or reading.period or reading.bin:
            return False

        def is_table(header: Header) -> bool:
            may_be_a_frame = header.location or header.shape == model.shape or model.time in model.dims
            if header.shape[1:] != (model.size,) or (reading.stack and may_be_a_frame):
                return False
            return named_time(header.axes, header.time) in (None, _flat_time(model))

        return all(is_table(array.header) for array in self.arrays)

    def as_flat(self) -> "Source":
        assert self.model
        time = _flat_time(self.model)
        if time is None and self.reading.per_run:
            raise DataError("the model's steps along time need inputs with all their axes, not a flat table")
        shapeless = replace(self.reading, stack=False, select=None, mask=None, feature_weights=None)
        reading = replace(shapeless, time=time, samples=(0,), features=None)
        return Source(reading, self.arrays, self.patterns, flat=True)

    def of_batch(self, batch: Any) -> "Source":
        source = as_source(batch, self.reading, self.model)
        if source.batches is not None:
            raise DataError("a batch is itself an iterator: make it a list of rows, or join them with itertools.chain")
        return source

    def __repr__(self) -> str:
        if self.batches is not None:
            return "<streampca.Source of batches, read once>"
        first = self.runs[0]
        more = f" and {len(self.runs) - 1} more" if len(self.runs) > 1 else ""
        samples, features = (
            first.axes.describe(a, first.final_shape) for a in (first.axes.samples, first.axes.features)
        )
        return f"<streampca.Source {first.header.name}{more}: samples {samples}; features {features}>"


def _flat_time(model: Features) -> int | None:
    """The axis of a flat table that is time and nothing else."""
    if model.dims == (model.time,):
        return 1
    return 0 if [dim for dim in model.input_dims if dim not in model.dims] == [model.time] else None


def open(
    inputs: Any,
    *,
    dataset: str | None = None,
    raw: str | None = None,
    stack: bool | None = None,
    select: str | None = None,
    time: Axis | None = None,
    samples: Axis | Sequence[Axis] | None = None,
    features: Axis | Sequence[Axis] | None = None,
    mask: Any = None,
    missing: str | None = None,
    unwritten: str | None = None,
    detrend: int | None = None,
    confounds: Any = None,
    normalize: str | None = None,
    period: int | None = None,
    bin: int | None = None,
    feature_weights: Any = None,
    **unknown: object,
) -> Source:
    """Say how N-d arrays are to be read as a matrix of samples × features.

    This reads headers, masks, weights and confounds, and makes no pass over the data. The options apply in the order
    below, after the format's own scale, offset and fill value. A model remembers them for its later inputs.

    A *series* is one position on all axes but time, such as a voxel. A *run* is one file or array, or one whole stack.

    Parameters
    ----------
    inputs : path, URL, glob or array, or a list of them; iterator of batches; or Source
        Files may be HDF5, NWB, netCDF-4, MINC 2, MATLAB v7.3, Zarr, NIfTI, CIFTI, MGH, TIFF, ``.npy`` or ``.npz``.
        Arrays may be those of NumPy, h5py, netCDF4, Zarr, Dask, xarray or nibabel, or tables of pandas, polars or
        pyarrow. Several inputs are joined along time if that is a sample axis, and else along a new axis, ``input``.
    dataset : str, optional
        The array inside a file or a group, or a TIFF's series. Needed only if several are plausible.
    raw : str, optional
        The type and shape of headerless binary, such as ``"int16:-1,385"``.
    stack : bool, optional
        Whether each file is one time point. Implied for several TIFFs that are each one image.
    select : str, optional
        NumPy-style numbers and slices, such as ``":,0,8:-8,8:-8"``. A number drops its axis.
    time : int or str, optional
        The axis that is time, by number or name. By default the one that the file names, or a 2-D array's first.
        An array of three or more axes that names none needs this, or `samples` or `features`.
    samples, features : int or str, or a sequence of them, optional
        The axes of one kind, by number or name, or ``"time"``; the rest are of the other kind. By default the samples
        are time, so that components are maps. With ``features="time"`` they are time courses, and scores are maps.
    mask : array or path, optional
        Over the axes that are not time. What is neither 0 nor NaN is kept.
    missing : {"error", "drop-samples", "mean"}, default "error"
        What to do with NaN and fill values. Series that are missing throughout are always masked.
    unwritten : {"error", "fill", "skip"}, default "error"
        What to do with time points whose chunks are not stored.
    detrend : int, optional
        The order, up to 50, of a polynomial to regress out of each series in each run. The mean stays.
    confounds : array of shape (time points, columns) or path, optional
        Columns to regress out in the same way, together with the polynomial.
    normalize : {"demean", "zscore", "dff", "dff:DARK"}, optional
        For each series in each run. "dff" is (value - mean) / mean, and "dff:DARK" divides by (mean - DARK).
    period, bin : int, optional
        Where time is a feature axis: the mean cycle of `period` time points, or the means of every `bin` of them.
    feature_weights : array or path, optional
        Multiplies the features, such as 1/noise. With `standardize`, it multiplies the standardised features.
    **unknown
        Any other keyword is a `UsageError` that lists these.

    Returns
    -------
    Source
        For any method or function that takes data.

    Notes
    -----
    In the paths of `mask`, `confounds` and `feature_weights`, ``{dir}`` stands for each input's folder and ``{stem}``
    for its name without the extension.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("movie.npy", np.random.default_rng(0).poisson(50, (200, 16, 24)))
    >>> streampca.open("movie.npy", time=0, select=":,2:-2,2:-2")
    <streampca.Source movie.npy: samples time 200; features axis_1 12, axis_2 20>

    With the pixels as samples, each score is a map:

    >>> pixels = streampca.open("movie.npy", time=0, features="time", normalize="dff", period=20)
    >>> streampca.PCA(2).fit_transform(pixels).shape
    (16, 24, 2)
    """
    options = {name: value for name, value in locals().items() if name in OPTIONS} | unknown
    if isinstance(inputs, Source):
        source = inputs.with_options(options)
    else:
        with opening_on(None):
            source = as_source(inputs, with_options(PLAIN, options))
    source.check_confounds()
    if source.batches is None:
        source.matrix()
    return source


def as_source(data: Any, reading: ReadOptions, model: Features | None = None) -> Source:
    """`data` as a source that is read by `reading`. A `Source` stays as it is."""
    if isinstance(data, Source):
        return data
    if isinstance(data, Iterator) and not isinstance(data, io.IOBase):  # a file iterates over its lines
        return Source(reading, batches=data, model=model)
    if isinstance(data, list | tuple) and data and isinstance(data[0], Source):
        raise UsageError("Sources cannot be joined: open all the inputs in one call, or give each to partial_fit")
    items = data if isinstance(data, list | tuple) and (not data or _is_input(data[0], reading)) else [data]
    if not items:
        raise UsageError("no input was given")
    paths = [os.fsdecode(item) for item in items if isinstance(item, str | os.PathLike)]
    if not paths:
        return Source(reading, for_reading(map(formats.wrap, items), reading), model=model)
    if len(paths) < len(items):
        raise UsageError("give paths or arrays, not a list of both")
    for path in paths:
        check_path("an input", path)
    return Source(reading, open_paths(formats.expand(paths), reading), tuple(map(absolute, paths)), model=model)


def _is_input(item: Any, reading: ReadOptions) -> bool:
    """Whether an item of a list is a whole input, rather than a row."""
    shape = getattr(item, "shape", None)
    return isinstance(item, str | os.PathLike) or (
        isinstance(shape, Sequence) and len(shape) > (0 if reading.stack else 1)
    )


def open_paths(
    paths: Sequence[str], reading: ReadOptions, attempt: Attempt = contextlib.nullcontext
) -> tuple[Array, ...]:
    arrays = formats.open_paths(paths, dataset=reading.dataset, raw=reading.raw, apart=reading.stack, attempt=attempt)
    return for_reading(arrays, reading)


def for_reading(arrays: Iterable[Array], reading: ReadOptions) -> tuple[Array, ...]:
    """`arrays`, with every missing value as NaN if the options provide for them."""
    return tuple(arrays if reading.missing == "error" else (array.with_gaps() for array in arrays))


def absolute(pattern: str) -> str:
    """What means the same from any folder, and holds no secret."""
    return public(pattern) if is_url(pattern) else os.path.abspath(os.path.expanduser(pattern))


def locations(arrays: Sequence[Array]) -> tuple[str, ...]:
    """The files by which the record knows `arrays`."""
    return tuple(file for array in arrays for file in formats.parts_of(array) or (array.header.location,) if file)
