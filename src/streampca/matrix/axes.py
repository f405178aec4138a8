"""Which axis is time, which are samples and which are features."""

from dataclasses import dataclass

from streampca.boxes import Shape
from streampca.errors import DataError, UsageError
from streampca.formats import Header
from streampca.formats.geometry import BRAIN_AXES
from streampca.model import Axis, Features, ReadOptions

Names = tuple[str | None, ...]


@dataclass(frozen=True)
class Axes:
    """The role of each axis of a run. `samples` and `features` list axis numbers, and time is in one of them."""

    dims: tuple[str, ...]
    """A distinct name for each axis."""
    time: int | None
    samples: Shape
    features: Shape

    @property
    def time_is_sample(self) -> bool:
        return self.time in self.samples

    @property
    def time_is_alone(self) -> bool:
        """Whether time is the only axis of its kind, so that a series is a whole row or column of the matrix."""
        return (self.time,) in (self.samples, self.features)

    def describe(self, axes: Shape, shape: Shape) -> str:
        """Name some axes with their sizes for a message, as in `y 512, x 512`."""
        return ", ".join(f"{self.dims[axis]} {shape[axis]:,}" for axis in axes)


def ask_for_time(header: Header, why: str, alternative: str = "") -> UsageError:
    """Return the error that asks which axis is time. `why` completes "which …", and `alternative` is appended."""
    # Where the format names some axes, as NIfTI does the first three, time is likely to be one of the others.
    unnamed = [axis for axis, size in enumerate(header.shape) if size > 1 and not header.axes[axis]]
    how = f"as in --time {unnamed[0] if unnamed else 0}, or give --stack if each file is one time point"
    if len(header.shape) == 2:
        how = "as --time 0 if each row is a time point, or --time 1 if each row is a series"
    return UsageError(
        f"{header.name} has the shape {header.shape} and does not say which axis is time, which {why}: "
        f"give it with --time (time= in Python), {how}{alternative}"
    )


def resolve_axes(header: Header, reading: ReadOptions, model: Features | None) -> Axes:
    """Decide the role of each axis of an input, from its header and the options.

    An input that names none of its axes is taken to be laid out as the `model`'s first input was.
    """
    rank = len(header.shape)
    if rank < 2:
        raise DataError(
            f"{header.name} has the shape {header.shape}{' after select' * bool(reading.select)}, and PCA needs at "
            "least two axes: reshape one sample to (1, -1) and one feature to (-1, 1), or join files with --stack"
        )
    names, time = _as_labelled(header, reading, model)
    if reading.time is not None:
        time = _find(header, names, time, reading.time, "time")
    is_meant = time is not None or "time" in (reading.features or ())
    if time is None and rank == 2 and (reading.features or reading.samples not in (None, ("time",))):
        # Axes are chosen for a table that is not laid out as usual, so its rows may well not be time.
        if "time" in (reading.features or ()):
            raise ask_for_time(header, "features=time needs")
        if reading.per_run or reading.period or reading.bin:
            raise ask_for_time(header, "the steps along time need once samples or features are chosen")
    if time is None and reading.samples and len(reading.samples) == 1 and reading.samples != ("time",):
        time = _find(header, names, time, reading.samples[0], "samples")
    # CIFTI's maps or spectra may be stored with the brain first, and its places are not time points.
    if time is None and rank == 2 and not (names[0] in BRAIN_AXES and names[1] not in BRAIN_AXES):
        time = 0
    if time is None and not (reading.features or reading.samples):
        spectra = f". If none is time, as in a cube of spectra, name the features: --features {rank - 1}"
        raise ask_for_time(header, "by default holds the samples", spectra)

    option = "features" if reading.features else "samples"
    given = {_find(header, names, time, axis, option) for axis in reading.features or reading.samples or ("time",)}
    if len(given) == rank:
        raise UsageError(f"{header.name} has {rank} axes, and {option} takes them all: leave at least one")
    chosen, rest = tuple(sorted(given)), tuple(axis for axis in range(rank) if axis not in given)
    samples, features = (rest, chosen) if reading.features else (chosen, rest)
    # The rows of a plain table serve as time, but are not called so.
    return Axes(_dims(names, time if is_meant or rank > 2 else None, samples, features), time, samples, features)


def named_time(names: Names, declared: int | None) -> int | None:
    """Return the axis that a format declares to be time, or else the one that is named `time` or `t`."""
    if declared is not None:
        return declared
    return next((names.index(name) for name in ("time", "t") if name in names), None)


def _as_labelled(header: Header, reading: ReadOptions, model: Features | None) -> tuple[Names, int | None]:
    """Return the names of the axes and the number of the time axis, as far as the input or the model says."""
    names, time = header.axes, header.time
    if model and len(model.input_dims) == len(names):
        names = names if any(names) else model.input_dims
        if time is None and model.time is not None and model.time in names:
            time = names.index(model.time)
    elif model and (reading.period or reading.bin) and named_time(names, time) is None:
        # Averaging the wrong axis could leave the right number of features, and go unnoticed.
        raise DataError(
            f"{header.name} has the shape {header.shape}, but the model averages time points of inputs with the axes "
            f"{', '.join(model.input_dims)}: give it those axes"
        )
    return names, named_time(names, time)


def _find(header: Header, names: Names, time: int | None, axis: Axis, option: str) -> int:
    """Return the number of the axis that the user gave to `option`, by name or by number."""
    if axis == "time" and time is not None:
        return time
    if isinstance(axis, int) and -len(names) <= axis < len(names):
        return axis % len(names)
    if axis in names:
        return names.index(axis)
    if axis == "time":
        raise ask_for_time(header, f"{option}=time needs")
    listed = ", ".join(f"{number} ({name})" if name else str(number) for number, name in enumerate(names))
    raise UsageError(f"{header.name} has no axis {axis!r} to give to {option}: its axes are {listed}")


def _dims(names: Names, time: int | None, samples: Shape, features: Shape) -> tuple[str, ...]:
    """Give each axis a distinct name: its own if it has one, or else one for its role."""
    roles = {samples: "sample", features: "feature", (time,): "time"}
    dims: list[str] = []
    for axis, name in enumerate(names):
        wish = name or roles.get((axis,), f"axis_{axis}")
        is_taken = wish in (*dims, "component") or (not name and wish in names)
        dims.append(f"{wish}_{axis}" if is_taken else wish)
    return tuple(dims)
