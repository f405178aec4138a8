"""What is at a path: an input, a model or scores. Reads headers, and no data."""

import math
import os
from pathlib import Path
from typing import Any

from streampca import formats
from streampca.errors import DataError, UsageError
from streampca.formats import Header
from streampca.matrix.options import PLAIN, with_options
from streampca.matrix.source import Source, open_paths, resolve
from streampca.store.disk import AnyPath
from streampca.store.outputs import read_output_attrs
from streampca.store.ownership import has_manifest
from streampca.store.schema import describe_model

Facts = dict[str, Any]


def info(path: AnyPath, **options: Any) -> Facts:
    """Facts about `path`, as strict JSON. Their `kind` is `model`, `scores` or `input`.

    A model has `n_samples`, `n_features`, `n_components`, `solver`, `passes`, `inputs`, `settings`, `reading` and
    `state`. If samples can be read from it, `privacy` says so, and `held_samples` counts those of its wide batches.
    Scores have `shape`, `dtype`, `axes`, and the `state` of the model that they came from. An input, which
    may be a glob, has its `arrays`, and the `matrix` that the reading `options` make of them, or else the `problem`
    that a fit would stop at. With any option, `path` is taken for an input.
    """
    path, options = os.path.expanduser(path), {name: value for name, value in options.items() if value is not None}
    attrs = {} if options else read_output_attrs(path) or {}
    if attrs.get("kind") == "scores":
        header = formats.open_path(path, dataset="scores").header
        return {"kind": "scores", **_array(header), "state": attrs["state"]}
    if attrs.get("kind") == "model" or (not options and not attrs and _is_damaged_model(path)):
        return {"kind": "model", **describe_model(path), "state": attrs.get("state")}
    return {"kind": "input", **_input(path, options)}


def _is_damaged_model(path: str) -> bool:
    return os.access(path, os.R_OK | os.X_OK) and has_manifest(Path(path))


def _input(pattern: str, options: Facts) -> Facts:
    reading, paths = with_options(PLAIN, options), formats.expand([pattern])
    arrays = formats.list_paths(paths, raw=reading.raw) if reading.dataset is None else open_paths(paths, reading)
    facts: Facts = {"arrays": [_array(array.header) for array in arrays]}
    try:
        facts["matrix"] = _matrix(resolve(paths, reading))
    except (UsageError, DataError) as error:
        if not arrays:
            raise
        facts["problem"] = str(error)
    return facts


def _array(header: Header) -> Facts:
    return {
        "name": header.name,
        "dataset": header.dataset,
        "shape": list(header.shape),
        "dtype": str(header.dtype),
        "axes": list(header.axes),
        "time": header.time,
        "chunks": list(header.chunks) if math.prod(header.chunks) > 1 else None,
    }


def _matrix(data: Source) -> Facts:
    matrix, first = data.matrix(), data.runs[0]
    return {
        "dataset": first.header.dataset,
        "n_samples": matrix.rows,
        "n_features": matrix.columns,
        "samples": [first.axes.dims[axis] for axis in first.axes.samples],
        "features": list(matrix.features.dims),
    }
