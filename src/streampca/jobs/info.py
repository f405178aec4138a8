"""What is at a path: an input, a model or scores. Reads headers, and no data."""

import math
import os
from pathlib import Path
from typing import Any

from streampca import formats
from streampca.errors import DataError, UsageError
from streampca.formats import Header
from streampca.matrix.options import PLAIN, with_options
from streampca.matrix.source import Source, as_source, open_paths
from streampca.store.disk import AnyPath
from streampca.store.guard import has_manifest, read_output_attrs
from streampca.store.schema import describe_model

Facts = dict[str, Any]


def info(path: AnyPath, **options: Any) -> Facts:
    """Describe an input, a model or scores, from its headers and without reading the data.

    Parameters
    ----------
    path : path
        A model or scores that streampca wrote; or an input, which is a file, a Zarr store or its URL, or a glob.
    **options
        Reading options, as for `streampca.open`, such as `dataset`, `time` or `features`. With any of them, `path` is
        taken for an input.

    Returns
    -------
    dict
        Plain values that can be written as strict JSON. `kind` says what `path` is, and decides the other keys.

        "input"
            `arrays` lists the `name`, `dataset`, `shape`, `dtype`, `axes`, `time` axis and `chunks` of each array.
            `matrix` is what a fit would see: its `dataset`, `n_samples` and `n_features`, and the axes that are its
            `samples` and `features`. If a fit would stop, `problem` has its message in place of `matrix`.
        "model"
            `n_samples`, `n_features`, `n_components`, `solver`, `passes`, `inputs`, `settings`, the `reading` options,
            and `state`, a hash that identifies the model. If samples can be read from the model, `privacy` says so,
            and `held_samples` counts those that it keeps from wide batches.
        "scores"
            The same keys as one of an input's `arrays`, and the `state` of the model that they came from.

    Examples
    --------
    >>> import numpy as np, streampca
    >>> np.save("recording.npy", np.random.default_rng(0).normal(size=(40, 12, 16)))
    >>> streampca.info("recording.npy")["arrays"][0]["shape"]
    [40, 12, 16]
    >>> matrix = streampca.info("recording.npy", time=0)["matrix"]
    >>> matrix["n_samples"], matrix["n_features"]
    (40, 192)
    >>> pca = streampca.fit("recording.npy", "recording-pca.zarr", time=0, n_components=3)
    >>> facts = streampca.info("recording-pca.zarr")
    >>> facts["kind"], facts["n_components"]
    ('model', 3)
    """
    path, options = os.path.expanduser(path), {name: value for name, value in options.items() if value is not None}
    attrs = {} if options else read_output_attrs(path) or {}
    if attrs.get("kind") == "scores":
        header = formats.open_path(path, dataset="scores").header
        return {"kind": "scores", **_array_facts(header), "state": attrs["state"]}
    if attrs.get("kind") == "model" or (not options and not attrs and _is_damaged_model(path)):
        return {"kind": "model", **describe_model(path), "state": attrs.get("state")}
    return {"kind": "input", **_input_facts(path, options)}


def _is_damaged_model(path: str) -> bool:
    """Whether a folder has a model's manifest, so that its damage is reported and it is not taken for an input."""
    return os.access(path, os.R_OK | os.X_OK) and has_manifest(Path(path))


def _input_facts(pattern: str, options: Facts) -> Facts:
    reading, paths = with_options(PLAIN, options), formats.expand([pattern])
    arrays = formats.list_paths(paths, raw=reading.raw) if reading.dataset is None else open_paths(paths, reading)
    facts: Facts = {"arrays": [_array_facts(array.header) for array in arrays]}
    try:
        facts["matrix"] = _matrix_facts(as_source(paths, reading))
    except (UsageError, DataError) as error:
        if not arrays:
            raise
        facts["problem"] = str(error)
    return facts


def _array_facts(header: Header) -> Facts:
    return {
        "name": header.name,
        "dataset": header.dataset,
        "shape": list(header.shape),
        "dtype": str(header.dtype),
        "axes": list(header.axes),
        "time": header.time,
        "chunks": list(header.chunks) if math.prod(header.chunks) > 1 else None,
    }


def _matrix_facts(data: Source) -> Facts:
    matrix, first = data.matrix(), data.runs[0]
    return {
        "dataset": first.header.dataset,
        "n_samples": matrix.rows,
        "n_features": matrix.columns,
        "samples": [first.axes.dims[axis] for axis in first.axes.samples],
        "features": list(matrix.features.dims),
    }
