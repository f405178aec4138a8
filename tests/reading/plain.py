"""The reading options in plain NumPy, and seeded recordings with options to hold streampca to them."""

from dataclasses import dataclass, field

import h5py
import numpy as np
import zarr


def along_time(values, kept, *, missing=None, detrend=0, confounds=None, normalize=None, period=None, bin=None, **_):
    """Apply the steps along time to `values`, whose last axis is time. Only the `kept` time points count."""
    series = values[..., kept].reshape(-1, kept.sum()).astype(float)
    present = ~np.isnan(series)
    mean = np.where(present, series, 0).sum(axis=1, keepdims=True) / np.maximum(present.sum(axis=1, keepdims=True), 1)
    series = np.where(present, series, mean)  # a series with a gap that is not to be filled is left out afterwards
    if detrend or confounds is not None:
        design = np.vander(np.linspace(-1, 1, len(kept)), detrend + 1)
        design = (design if confounds is None else np.column_stack([design, confounds]))[kept]
        series = series - (design @ np.linalg.lstsq(design, series.T)[0]).T + mean
    if normalize:
        divisor = np.ones_like(mean)
        if normalize == "zscore":
            divisor = series.std(axis=1, keepdims=True)
        elif normalize.startswith("dff"):
            divisor = mean - float(normalize[4:] or 0)
        series = np.divide(series - mean, divisor, out=np.zeros_like(series), where=divisor > 1e-9)
    finished = np.full(values.shape, np.nan)
    finished[..., kept] = series.reshape(*values.shape[:-1], -1)
    if period:
        return finished.reshape(*values.shape[:-1], -1, period).mean(axis=-2)
    return finished.reshape(*values.shape[:-1], -1, bin).mean(axis=-1) if bin else finished


def write(path, values, chunks, written=None, axis=0):
    """Save in the format of the extension. In HDF5 and Zarr, only the `written` positions along `axis` are stored."""
    if path.suffix == ".npy":
        np.save(path, values)
        return path
    parts = [...] if written is None else [(slice(None),) * axis + (point,) for point in np.flatnonzero(written)]
    if path.suffix == ".zarr":
        array = zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=chunks)
        for part in parts:
            array[part] = values[part]
        return path
    with h5py.File(path, "w") as file:
        array = file.create_dataset("movie", values.shape, values.dtype, chunks=chunks, compression="gzip")
        for part in parts:
            array[part] = values[part]
    return path


def read(path, name):
    if path.suffix == ".npy":
        return np.load(path)
    if path.suffix == ".zarr":
        return zarr.open_group(path, mode="r")[name][...]
    with h5py.File(path) as file:
        return file[name][...]


@dataclass
class Case:
    """Inputs with their options, and what they should come to."""

    time: int
    samples: tuple
    features: tuple
    options: dict
    inputs: list = field(default_factory=list)
    finished: list = field(default_factory=list)
    """Each run after all the options, NaN where it is masked or left out."""
    weights: np.ndarray | None = None
    """The feature weights, with all the axes of a run."""

    def join(self, arrays, axis):
        """Join arrays as inputs are joined: along time (`axis`) if that is a sample axis, or else under a new one."""
        if len(arrays) == 1:
            return arrays[0]
        return np.concatenate(arrays, axis) if self.time in self.samples else np.stack(arrays)

    def join_samples(self, arrays):
        return self.join(arrays, self.samples.index(self.time) if self.time in self.samples else None)

    def table(self, run):
        """Return a run as (*sample_shape, all features)."""
        moved = self.finished[run].transpose(*self.samples, *self.features)
        return moved.reshape(*moved.shape[: len(self.samples)], -1)

    @property
    def kept_features(self):
        return ~np.isnan(self.table(0)).all(axis=tuple(range(len(self.samples))))

    @property
    def rows(self):
        """(*sample_shape, kept features) of all the runs, NaN for samples that are left out."""
        return self.join_samples([self.table(run) for run in range(len(self.finished))])[..., self.kept_features]

    @property
    def matrix(self):
        return self.rows[~np.isnan(self.rows).any(axis=-1)]

    def scores(self, pca):
        scores = ((self.rows - pca.mean_) / (1 if pca.scale_ is None else pca.scale_)) @ pca.components_.T
        return scores / np.sqrt(pca.explained_variance_) if pca.whiten else scores

    def reconstruction(self, pca):
        arrays, scale = [], 1 if pca.scale_ is None else pca.scale_
        for run, finished in enumerate(self.finished):
            table, kept = self.table(run).copy(), self.kept_features
            table[..., kept] = (table[..., kept] - pca.mean_) / scale @ pca.components_.T @ pca.components_ * scale
            table[..., kept] += pca.mean_
            order = (*self.samples, *self.features)
            shaped = table.reshape([finished.shape[axis] for axis in order]).transpose(np.argsort(order))
            arrays.append(shaped if self.weights is None else shaped / self.weights)
        return self.join(arrays, self.time)


CHOICES = {
    **dict.fromkeys(("mean", "drop-samples"), "missing"),
    **dict.fromkeys(("skip", "fill"), "unwritten"),
    **dict.fromkeys(("demean", "zscore", "dff", "dff:20"), "normalize"),
}
OPTIONS = (
    *("select", "stack", "mask", "absent", "detrend", "confounds", "period", "bin", "feature_weights"),
    *CHOICES,
)
"""`absent` is no option: it makes some series NaN throughout."""
LAYOUTS = {
    "frames": ("Sff", "fSf", "Sf", "fS", "fffS"),
    "series": ("Fss", "ssF", "sF", "Fs", "sFss"),
    "time among samples": ("Ssf", "sfS", "sSff", "fSsf"),
    "time among features": ("Ffs", "sfF", "fsFs", "sfsF"),
}
"""A letter an axis, for sample or feature; the capital is time."""


def compatible(names, layout):
    """Whether streampca should accept these options together."""
    names, time_is_sample = set(names), "S" in layout
    steps = names & {"detrend", "confounds", "demean", "zscore", "dff", "dff:20"}
    rivals = [{"mean", "drop-samples"}, {"skip", "fill", "stack"}, {"period", "bin", "skip"}, {"absent", "fill"}]
    return not (
        any(len(names & group) > 1 for group in (*rivals, {"demean", "zscore", "dff", "dff:20"}))
        or (time_is_sample and names & {"period", "bin"})
        or (time_is_sample and "s" in layout and steps and "drop-samples" in names)
        or ("stack" in names and not layout[0].isupper())
    )


def make_case(rng, folder, layout, names, *, runs=None, kind=None):
    """A few small recordings with the axes of `layout` and the options that are named."""
    folder.mkdir(exist_ok=True)
    time = next(axis for axis, letter in enumerate(layout) if letter.isupper())
    samples, features = (tuple(a for a, letter in enumerate(layout.lower()) if letter == own) for own in "sf")
    options = {"time": time} | ({"samples": samples} if rng.integers(2) else {"features": features})
    case, rank = Case(time, samples, features, options), len(layout)
    shape = [12 if axis == time else int(rng.integers(5, 7) + 3 * (rank == 2)) for axis in range(rank)]
    runs = 1 if "stack" in names else runs or int(rng.integers(1, 4))
    kind = kind or rng.choice(["C", "F", "npy", "h5", "h5", "h5"])
    if {"skip", "fill"} & set(names):
        kind = "h5"
    elif "confounds" in names and runs > 1 and kind in "CF":
        kind = "npy"
    has_gaps = {"absent", "mean", "drop-samples"} & set(names)
    dtype = rng.choice(["float32", "float64"] + ["uint16", "int64"] * (not has_gaps))
    options |= {CHOICES[name]: name for name in names if name in CHOICES}
    options |= {name: int(rng.integers(3, 5)) for name in names if name in ("period", "bin")}
    options |= {"detrend": int(rng.integers(1, 4))} if "detrend" in names else {}

    # With `select`, the stored arrays are larger, and have an axis more.
    steps = rng.integers(1, 3, rank) if "select" in names else np.ones(rank, int)
    starts = rng.integers(0, 3, rank) * ("select" in names)
    picks = [slice(int(start), None, int(step)) for start, step in zip(starts, steps, strict=True)]
    dropped = int(rng.integers(1, rank + 1)) if "select" in names and rng.random() < 0.5 else None
    index = picks if dropped is None else [*picks[:dropped], 1, *picks[dropped:]]
    if "select" in names:
        options["select"] = ",".join(f"{p.start}::{p.step}" if isinstance(p, slice) else str(p) for p in index)
    stored_time = time + (dropped is not None and dropped <= time)

    def enlarged(values, axes):
        """What `select` turns into `values`, which lie over `axes`."""
        own = tuple(picks[axis] for axis in axes)
        larger = rng.uniform(1, 2, [p.start + p.step * size for p, size in zip(own, values.shape, strict=True)])
        larger = larger.astype(values.dtype)
        larger[own] = values
        return larger

    def sizes_over(axes):
        return [size if axis in axes and axis != time else 1 for axis, size in enumerate(shape)]

    def without_one(position):
        """Keeps all but one sample and one feature, as far as those are whole series."""
        kept = np.ones((1,) * rank, bool)
        for axes in (samples, features):
            if axes != (time,):
                kept = kept & (np.arange(np.prod(sizes_over(axes))) != position).reshape(sizes_over(axes))
        return kept

    kept_series, others = np.ones(sizes_over(range(rank)), bool), [axis for axis in range(rank) if axis != time]
    if "mask" in names:
        kept_series = kept_series & without_one(0)
        mask = kept_series.squeeze(time)
        options["mask"] = enlarged(mask, others) if rng.random() < 0.5 else mask
    if "absent" in names:
        kept_series = kept_series & without_one(2)
    if "feature_weights" in names:
        length = options.get("period") or 12 // options.get("bin", 1)
        sizes = [(length if axis == time else size) if axis in features else 1 for axis, size in enumerate(shape)]
        case.weights = rng.uniform(0.5, 2, sizes)
        options["feature_weights"] = case.weights.squeeze(samples)

    for run in range(runs):
        shape[time] = 12 + 3 * run * (time in samples)
        values = (rng.normal(size=shape) * rng.uniform(5, 30, sizes_over(range(rank))) + 300 + 20 * run).astype(dtype)
        values[tuple(slice(None) if axis == time else -1 for axis in range(rank))] = 20  # constant, and at the DARK
        written = ~np.isin(np.arange(shape[time]), (0, 7) if "unwritten" in options else ())
        kept_times = written | ("skip" not in names)
        if has_gaps:
            values[np.broadcast_to(~kept_series, shape)] = np.nan
        if "missing" in options:
            values[tuple(1 + run if axis == time else 1 for axis in range(rank))] = np.nan
        np.moveaxis(values, time, 0)[~written] = 0
        left_out = np.broadcast_to(~kept_series, shape)
        if "drop-samples" in names:
            gaps = (np.isnan(values) & kept_series).any(axis=features, keepdims=True)
            left_out = left_out | gaps
            kept_times = kept_times & ~(gaps.ravel() if samples == (time,) else np.False_)

        confounds = rng.normal(size=(shape[time], 2)) if "confounds" in names else None
        if confounds is not None:
            table = np.column_stack([enlarged(column, [time]) for column in confounds.T]) if run % 2 else confounds
            np.savetxt(folder / f"run{run}_motion.txt", table)
            options["confounds"] = table if kind in "CF" or "stack" in names else "{dir}/{stem}_motion.txt"
        finished = along_time(np.moveaxis(values, time, -1), kept_times, **{**options, "confounds": confounds})
        finished = np.moveaxis(finished, -1, time)
        finished[left_out.take(range(finished.shape[time]), time)] = np.nan
        case.finished.append(finished if case.weights is None else finished * case.weights)

        stored = enlarged(values, range(rank))
        stored = stored if dropped is None else np.stack([np.ones_like(stored), stored], dropped)
        written = None if written.all() else enlarged(written, [time])
        for number, array in enumerate(stored) if "stack" in names else [(run, stored)]:
            chunks = [min(size, int(rng.integers(3, 8))) for size in array.shape]
            if written is not None:
                chunks[stored_time] = 1
            if kind in "CF":
                case.inputs.append(np.array(array, order=kind))
            else:
                array = np.asfortranarray(array) if run % 2 else array
                case.inputs.append(write(folder / f"run{number}.{kind}", array, tuple(chunks), written, stored_time))
    options |= {"stack": True} if "stack" in names else {}
    return case


def random_names(rng, layout, pool=OPTIONS):
    names = []
    for name in map(str, rng.permutation(pool)[: rng.integers(3, 9)]):
        if compatible([*names, name], layout):
            names.append(name)
    return names
