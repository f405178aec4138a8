"""Which axis is time, which are samples and which are features."""

from dataclasses import dataclass

from streampca.boxes import Shape
from streampca.errors import DataError, UsageError
from streampca.formats import Header
from streampca.model import Axis, Features, Reading


@dataclass(frozen=True)
class Axes:
    dims: tuple[str, ...]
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
        return ", ".join(f"{self.dims[axis]} {shape[axis]:,}" for axis in axes)


def ask_for_time(header: Header, why: str) -> UsageError:
    return UsageError(
        f"{header.name} has the shape {header.shape} and does not say which axis is time, which {why}: "
        "give it with --time (time= in Python), as in --time 0"
    )


def resolve_axes(header: Header, reading: Reading, model: Features | None) -> Axes:
    """The axes of an input. One that names none of them is taken to be laid out as the `model`'s first input was."""
    rank = len(header.shape)
    if rank < 2:
        raise DataError(
            f"{header.name} has the shape {header.shape}, and PCA needs at least two axes: "
            "reshape one sample to (1, -1) and one feature to (-1, 1), or give several files with --stack"
        )
    names, time = header.axes, header.time
    if model and len(model.input_dims) == rank:
        names = names if any(names) else model.input_dims
        if time is None and model.time is not None and model.time in names:
            time = names.index(model.time)

    def find(axis: Axis, option: str) -> int:
        if axis == "time" and time is not None:
            return time
        if isinstance(axis, int) and -rank <= axis < rank:
            return axis % rank
        if axis in names:
            return names.index(axis)
        if axis == "time":
            raise ask_for_time(header, f"{option}=time needs")
        listed = ", ".join(f"{number} ({name})" if name else str(number) for number, name in enumerate(names))
        raise UsageError(f"{header.name} has no axis {axis!r} to give to {option}: its axes are {listed}")

    is_meant = time is not None or reading.time is not None or "time" in (reading.features or ())
    if reading.time is not None:
        time = find(reading.time, "time")
    elif time is None:
        time = next((names.index(name) for name in ("time", "t") if name in names), None)
    if time is None and reading.samples and len(reading.samples) == 1 and reading.samples != ("time",):
        time = find(reading.samples[0], "samples")
    if time is None and rank == 2:
        time = 0

    option = "features" if reading.features else "samples"
    if time is None and not (reading.features or reading.samples):
        raise ask_for_time(header, "by default holds the samples")
    given = {find(axis, option) for axis in reading.features or reading.samples or ("time",)}
    if len(given) == rank:
        raise UsageError(f"{header.name} has {rank} axes, and {option} takes them all: leave at least one")
    chosen, rest = tuple(sorted(given)), tuple(axis for axis in range(rank) if axis not in given)
    samples, features = (rest, chosen) if reading.features else (chosen, rest)

    def invent(axis: int) -> str:
        if axis == time and (is_meant or rank > 2):
            return "time"
        return "sample" if (axis,) == samples else "feature" if (axis,) == features else f"axis_{axis}"

    dims: list[str] = []
    for axis, name in enumerate(names):
        wish = name or invent(axis)
        dims.append(f"{wish}_{axis}" if wish in (*dims, "component") or (not name and wish in names) else wish)
    return Axes(tuple(dims), time, samples, features)
