"""A model as named arrays and JSON. docs/model-format.md describes it.

Every key is written out, here, in `schema_inputs` and in each state, so that renaming a field leaves the format alone.
"""

import os
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.errors import DataError
from streampca.model import Coordinate, Features, FittedModel, ReadOptions, Settings, Solution
from streampca.model.inputs import OVERLAYS
from streampca.model.sharing import shared
from streampca.numerics.arrays import named, under
from streampca.solvers.states import STATES
from streampca.store.bundle import MASK, Bundle, PublicArray
from streampca.store.commit import outline
from streampca.store.disk import AnyPath
from streampca.store.guard import read_output_attrs
from streampca.store.migration import from_format_1
from streampca.store.schema_inputs import Arrays, decode_inputs, digest_of, encode_inputs, encode_reading
from streampca.store.zarr_arrays import Json
from streampca.text import counted


def model_digest(fitted: FittedModel) -> str:
    """Return a digest of all that scores depend on, by which stored scores are matched with their model.

    It is stored as the attribute "state", but is no digest of the `State`.
    """
    solution = fitted.results
    sample = solution.components[:, :: max(1, fitted.features.count // 4096)]
    return digest_of(solution.values, sample, fitted.moments.mean, np.array([fitted.settings.whiten]))


def check_scores(path: AnyPath, fitted: FittedModel) -> None:
    """Refuse stored scores that say that they came from another model."""
    attrs = read_output_attrs(path) if os.path.exists(path) else None
    if attrs and attrs.get("state") != model_digest(fitted):
        raise DataError(
            f"{os.fspath(path)} came from another model, or from this one before an update: transform again"
        )


def _public_arrays(fitted: FittedModel) -> dict[str, PublicArray]:
    """Return the arrays that users open with xarray."""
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
    mask = features.mask
    shape = features.shape if mask is None else (features.count,)
    return {
        **{dim: PublicArray((dim,), coord.values, coord.attrs) for dim, coord in features.coords.items()},
        "components": PublicArray(("component", *features.dims), solution.components.reshape(-1, *shape), mask=mask),
        **{name: PublicArray(("component",), values) for name, values in by_component.items()},
        **{
            name: PublicArray(features.dims, v.reshape(shape), mask=mask)
            for name, v in by_feature.items()
            if v is not None
        },
    }


def _encode_settings(settings: Settings) -> Json:
    return {
        "n_components": settings.n_components,
        "center": settings.center,
        "standardize": settings.standardize,
        "whiten": settings.whiten,
        "ddof": settings.ddof,
        "solver": settings.solver,
        "precision": settings.precision,
    }


def decode_settings(stored: Json) -> Settings:
    return Settings(
        n_components=stored["n_components"],
        center=stored["center"],
        standardize=stored["standardize"],
        whiten=stored["whiten"],
        ddof=stored["ddof"],
        solver=stored["solver"],
        precision=stored["precision"],
    )


def _encode_features(features: Features, arrays: Arrays) -> Json:
    """The features as JSON. Their mask and labels go into `arrays`; their weights are among the public arrays."""
    flags = {MASK: features.mask, "absent": features.absent}
    arrays |= {name: values for name, values in flags.items() if values is not None}
    arrays |= {f"coordinate.{number}": coord.values for number, coord in enumerate(features.coords.values())}
    return {
        "dims": features.dims,
        "shape": features.shape,
        "input_dims": features.input_dims,
        "time": features.time,
        "named": features.named,
        "geometry": dict(features.geometry),
        "coords": [[dim, dict(coord.attrs)] for dim, coord in features.coords.items()],
    }


def decode_features(bundle: Bundle) -> Features:
    """The model's features, less their weights, which are among the public arrays."""
    stored, arrays = bundle.record["features"], bundle.private
    return Features(
        dims=tuple(stored["dims"]),
        shape=tuple(stored["shape"]),
        input_dims=tuple(stored["input_dims"]),
        time=stored["time"],
        named=tuple(stored["named"]),
        geometry=stored["geometry"],
        coords={dim: Coordinate(arrays[f"coordinate.{n}"], own) for n, (dim, own) in enumerate(stored["coords"])},
        mask=arrays.get(MASK),
        absent=arrays.get("absent"),
    )


def to_bundle(fitted: FittedModel) -> Bundle:
    features, solution = fitted.features, fitted.results
    assert fitted.state is not None
    arrays = named({"values": solution.values, "errors": solution.errors, "scale": solution.scale})
    arrays |= named(fitted.state.to_arrays(), "state.")
    for number, (rows, weights) in enumerate(fitted.held):
        arrays |= {f"held.{number}": rows} | ({} if weights is None else {f"held_weights.{number}": weights})
    record = {
        "state": fitted.state.kind,
        "features": _encode_features(features, arrays),
        **encode_inputs(fitted, arrays),
        "held": len(fitted.held),
        "notes": fitted.notes,
    }
    attrs = {
        "settings": _encode_settings(fitted.settings),
        "n_samples": fitted.sample_count,
        "n_features": features.count,
        "n_components": len(solution.values),
        "solver": fitted.solver,
        "passes": fitted.passes,
        "state": model_digest(fitted),
    }
    return Bundle(_public_arrays(fitted), attrs, arrays, record)


def is_overlay(name: str) -> bool:
    """Whether the private array of this name is a mask, weights or confounds."""
    return name.partition(".")[0] in (*OVERLAYS, "absent")


def from_bundle(bundle: Bundle) -> FittedModel:
    return from_format_1(bundle, _decode) if bundle.attrs["format"] == 1 else _decode(bundle)


def _decode(bundle: Bundle) -> FittedModel:
    arrays = {name: shared(values) if is_overlay(name) else values for name, values in bundle.private.items()}
    bundle = replace(bundle, private=arrays)
    features = decode_features(bundle)
    if weights := bundle.public.get("feature_weights"):
        features = replace(features, weights=shared(features.shaped(weights.values.reshape(-1))))
    attrs, record = bundle.attrs, bundle.record
    components = bundle.public["components"].values.reshape(-1, features.count)
    return FittedModel(
        settings=decode_settings(attrs["settings"]),
        features=features,
        solver=attrs["solver"],
        state=STATES[record["state"]].from_arrays(under("state.", arrays)),
        solution=Solution(components, arrays["values"], arrays["errors"], arrays.get("scale")),
        held=tuple((rows, arrays.get(f"held_weights.{n}")) for n, rows in enumerate(held_rows(bundle))),
        passes=attrs["passes"],
        notes=tuple(record["notes"]),
        **decode_inputs(record, arrays),
    )


def describe_model(path: AnyPath) -> Json:
    """What `info` says of a model. It reads no array."""
    bundle = outline(path)
    attrs, record = bundle.attrs, bundle.record
    facts = {name: attrs[name] for name in ("n_samples", "n_features", "n_components", "solver", "passes")}
    plain = encode_reading(ReadOptions(), {})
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
    return {**facts, "inputs": inputs, "settings": attrs["settings"], "reading": reading, **_privacy_facts(bundle)}


def held_rows(bundle: Bundle) -> list[NDArray[Any]]:
    return [bundle.private[f"held.{number}"] for number in range(bundle.record["held"])]


def _privacy_facts(bundle: Bundle) -> Json:
    """Return warnings for somebody who shares the model, if samples of the data can be read from it."""
    rows = sum(map(len, held_rows(bundle)))
    warnings = []
    if rows:
        warnings.append(f"holds {counted(rows, 'sample')} from wide batches, value for value, for exact updates")
    if bundle.attrs["format"] == 1:
        latest = ", and its factor has the latest rows" * (bundle.record["state"] == "factor")
        warnings.append(
            f"in format 1, it holds a sample (the first row anchors the mean{latest}) until this version saves it again"
        )
    return {name: fact for name, fact in {"held_samples": rows, "privacy": "; ".join(warnings)}.items() if fact}
