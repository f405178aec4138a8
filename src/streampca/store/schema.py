"""Format 1: a model as named arrays and JSON. docs/model-format.md describes it."""

import dataclasses
import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.engine.work import flatten, unflatten
from streampca.errors import DataError
from streampca.model import Coordinate, Features, Fitted, Named, Reading, Segment, Settings, Solution
from streampca.numerics.factor import Factor
from streampca.numerics.moments import Moments
from streampca.numerics.scatter import Scatter
from streampca.store.bundle import Bundle, Variable
from streampca.store.commit import read_attrs
from streampca.store.disk import AnyPath
from streampca.store.ownership import read_output_attrs
from streampca.store.zarr_metadata import Json

Arrays = dict[str, NDArray[Any]]
_STATES: dict[str, type[Scatter | Factor | Moments]] = {"scatter": Scatter, "factor": Factor, "moments": Moments}


def _digest(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def state_id(fitted: Fitted) -> str:
    """Names what scores depend on."""
    solution = fitted.results
    sample = solution.components[:, :: max(1, fitted.features.count // 4096)]
    return _digest(solution.values, sample, fitted.moments.mean, np.array([fitted.settings.whiten]))


def check_scores(path: AnyPath, fitted: Fitted) -> None:
    attrs = read_output_attrs(path) if os.path.exists(path) else None
    if attrs and attrs.get("state") != state_id(fitted):
        raise DataError(
            f"{os.fspath(path)} came from another model, or from this one before an update: transform again"
        )


def encode_reading(reading: Reading, arrays: Arrays) -> Json:
    """Masks, weights and confounds go into `arrays`, once each."""
    fields = {field.name: getattr(reading, field.name) for field in dataclasses.fields(reading)}
    for option, value in fields.items():
        if isinstance(value, Named):
            arrays[name := f"{option}.{_digest(value.values)}"] = value.values
            fields[option] = {"array": name, "dims": list(value.dims), "location": value.location}
    return fields


def _decode_reading(fields: Json, arrays: Mapping[str, NDArray[Any]], named: dict[str, Named]) -> Reading:
    def decode(value: Any) -> Any:
        if isinstance(value, dict):
            overlay = Named(arrays[value["array"]], tuple(value["dims"]), location=value["location"])
            return named.setdefault(json.dumps(value), overlay)
        return tuple(value) if isinstance(value, list) else value

    return Reading(**{option: decode(value) for option, value in fields.items()})


def _public(fitted: Fitted) -> dict[str, Variable]:
    features, moments, solution = fitted.features, fitted.moments, fitted.results
    by_component = {
        "explained_variance": fitted.variances,
        "explained_variance_ratio": fitted.ratios,
        "explained_variance_error": fitted.variance_errors,
        "singular_values": np.sqrt(solution.values),
        "component": np.arange(1, len(solution.values) + 1),
    }
    by_feature = {
        "feature_mean": moments.mean,
        "feature_variance": moments.squares / moments.weight,
        "feature_scale": fitted.deviations,
        "feature_weights": None if features.weights is None else features.kept(features.weights),
    }
    return {
        **{dim: Variable((dim,), coord.values, coord.attrs) for dim, coord in features.coords.items()},
        "components": Variable(("component", *features.dims), features.shaped(solution.components)),
        **{name: Variable(("component",), values) for name, values in by_component.items()},
        **{name: Variable(features.dims, features.shaped(v)) for name, v in by_feature.items() if v is not None},
    }


def to_bundle(fitted: Fitted) -> Bundle:
    features, solution = fitted.features, fitted.results
    arrays = flatten(fitted.state, "state.") | {"values": solution.values, "errors": solution.errors}
    arrays |= {name: flags for name in ("mask", "absent") if (flags := getattr(features, name)) is not None}
    arrays |= {f"coordinate.{number}": coord.values for number, coord in enumerate(features.coords.values())}
    for number, (rows, weights) in enumerate(fitted.held):
        arrays |= {f"held.{number}": rows} | ({} if weights is None else {f"held_weights.{number}": weights})

    places: dict[Reading, int] = {}
    readings: dict[str, int] = {}

    def place(reading: Reading) -> int:
        if reading not in places:
            places[reading] = readings.setdefault(json.dumps(encode_reading(reading, arrays)), len(readings))
        return places[reading]

    def entry(segment: Segment) -> Json:
        picks = [[pick.start, pick.stop, pick.step] if isinstance(pick, range) else pick for pick in segment.picks]
        hashes = {"total": f"{segment.total:x}", "samples": [f"{sample:x}" for sample in segment.samples]}
        saved = {name: value for name, value in vars(segment).items() if name != "borrowed"}
        return {**saved, **hashes, "picks": picks, "reading": place(segment.reading)}

    record = {
        "state": next(name for name, kind in _STATES.items() if isinstance(fitted.state, kind)),
        "features": {
            **{name: getattr(features, name) for name in ("dims", "shape", "input_dims", "time", "named")},
            "geometry": dict(features.geometry),
            "coords": [[dim, dict(coord.attrs)] for dim, coord in features.coords.items()],
        },
        "reading": place(fitted.reading),
        "inputs": [entry(segment) for segment in fitted.inputs],
        "patterns": [[patterns, place(reading)] for patterns, reading in fitted.patterns],
        "readings": [json.loads(text) for text in readings],
        "copies": dict(fitted.copies),
        "held": len(fitted.held),
        "unrecorded": fitted.unrecorded,
        "marks": fitted.marks,
        "notes": fitted.notes,
        "bytes": fitted.nbytes + (features.mask is not None) * 8 * len(solution.values) * features.size,
    }
    attrs = {
        "settings": dataclasses.asdict(fitted.settings),
        "n_samples": fitted.sample_count,
        "n_features": features.count,
        "n_components": len(solution.values),
        "solver": fitted.solver,
        "passes": fitted.passes,
        "state": state_id(fitted),
    }
    return Bundle(_public(fitted), attrs, arrays, record)


def from_bundle(bundle: Bundle) -> Fitted:
    attrs, record, arrays, public = bundle.attrs, bundle.record, bundle.private, bundle.public
    described, named = record["features"], dict[str, Named]()
    features = Features(
        **{name: tuple(described[name]) for name in ("dims", "shape", "input_dims", "named")},
        time=described["time"],
        geometry=described["geometry"],
        coords={dim: Coordinate(arrays[f"coordinate.{n}"], own) for n, (dim, own) in enumerate(described["coords"])},
        mask=arrays.get("mask"),
        weights=public["feature_weights"].values if "feature_weights" in public else None,
        absent=arrays.get("absent"),
    )
    readings = [_decode_reading(fields, arrays, named) for fields in record["readings"]]
    return Fitted(
        Settings(**attrs["settings"]),
        readings[record["reading"]],
        features,
        attrs["solver"],
        unflatten(_STATES[record["state"]], arrays, "state."),
        Solution(features.kept(public["components"].values), arrays["values"], arrays["errors"]),
        tuple(_segment(entry, readings) for entry in record["inputs"]),
        tuple((tuple(patterns), readings[place]) for patterns, place in record["patterns"]),
        {key: (state, original) for key, (state, original) in record["copies"].items()},
        tuple((arrays[f"held.{number}"], arrays.get(f"held_weights.{number}")) for number in range(record["held"])),
        unrecorded=record["unrecorded"],
        marks=tuple(record["marks"]),
        passes=attrs["passes"],
        notes=tuple(record["notes"]),
    )


def _segment(entry: Json, readings: Sequence[Reading]) -> Segment:
    decoded: Json = {
        "frames": tuple(entry["frames"]),
        "shape": tuple(entry["shape"]),
        "picks": tuple(range(*pick) if isinstance(pick, list) else pick for pick in entry["picks"]),
        "samples": tuple(int(sample, 16) for sample in entry["samples"]),
        "total": int(entry["total"], 16),
        "reading": readings[entry["reading"]],
    }
    return Segment(**(entry | decoded))


def loading_bytes(path: AnyPath) -> int:
    return int(read_attrs(path)[1]["bytes"])


def describe_model(path: AnyPath) -> Json:
    """Reads no array."""
    attrs, record = read_attrs(path)
    facts = {name: attrs[name] for name in ("n_samples", "n_features", "n_components", "solver", "passes")}
    plain = vars(Reading())
    reading = {
        option: "an array" if isinstance(value, dict) else value
        for option, value in record["readings"][record["reading"]].items()
        if value != plain[option]
    }
    inputs = list(
        dict.fromkeys(
            entry["name"] if entry["frames"] else entry["location"] or entry["name"] for entry in record["inputs"]
        )
    )
    return {**facts, "inputs": inputs, "settings": attrs["settings"], "reading": reading}
