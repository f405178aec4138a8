"""The stored form of a model's reading options and of its record of inputs."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streampca.model import FittedModel, InputRecord, Overlay, ReadOptions
from streampca.store.zarr_arrays import Json

Arrays = dict[str, NDArray[Any]]


def digest_of(*arrays: NDArray[Any]) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(f"{array.dtype} {array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def encode_reading(reading: ReadOptions, arrays: Arrays) -> Json:
    """Reading options as JSON. Masks, weights and confounds go into `arrays`, once each."""

    def overlay(option: str, value: Overlay | str | None) -> Json | str | None:
        if not isinstance(value, Overlay):
            return value
        arrays[name := f"{option}.{digest_of(value.values)}"] = value.values
        return {"array": name, "dims": list(value.dims), "location": value.location}

    return {
        "dataset": reading.dataset,
        "raw": reading.raw,
        "stack": reading.stack,
        "select": reading.select,
        "time": reading.time,
        "samples": reading.samples,
        "features": reading.features,
        "mask": overlay("mask", reading.mask),
        "missing": reading.missing,
        "unwritten": reading.unwritten,
        "detrend": reading.detrend,
        "confounds": overlay("confounds", reading.confounds),
        "normalize": reading.normalize,
        "period": reading.period,
        "bin": reading.bin,
        "feature_weights": overlay("feature_weights", reading.feature_weights),
    }


def _decode_reading(stored: Json, arrays: Mapping[str, NDArray[Any]], shared: dict[str, Overlay]) -> ReadOptions:
    """Readings that stored the same overlay get the same object, which `shared` keeps."""

    def overlay(value: Json | str | None) -> Overlay | str | None:
        if not isinstance(value, dict):
            return value
        named = Overlay(arrays[value["array"]], tuple(value["dims"]), location=value["location"])
        return shared.setdefault(json.dumps(value), named)

    return ReadOptions(
        dataset=stored["dataset"],
        raw=stored["raw"],
        stack=stored["stack"],
        select=stored["select"],
        time=stored["time"],
        samples=stored["samples"] and tuple(stored["samples"]),
        features=stored["features"] and tuple(stored["features"]),
        mask=overlay(stored["mask"]),
        missing=stored["missing"],
        unwritten=stored["unwritten"],
        detrend=stored["detrend"],
        confounds=overlay(stored["confounds"]),
        normalize=stored["normalize"],
        period=stored["period"],
        bin=stored["bin"],
        feature_weights=overlay(stored["feature_weights"]),
    )


def _encode_entry(entry: InputRecord, reading: int) -> Json:
    return {
        "name": entry.name,
        "location": entry.location,
        "dataset": entry.dataset,
        "frames": entry.frames,
        "shape": entry.shape,
        "dtype": entry.dtype,
        "picks": [[pick.start, pick.stop, pick.step] if isinstance(pick, range) else pick for pick in entry.picks],
        "time": entry.time,
        "samples": [f"{sample:x}" for sample in entry.samples],
        "total": f"{entry.total:x}",
        "opening": [f"{each:x}" for each in entry.opening],
        "hash_version": entry.hash_version,
        "stamp": entry.stamp,
        "reading": reading,
        "weighted": entry.weighted,
    }


def _decode_entry(stored: Json, readings: Sequence[ReadOptions]) -> InputRecord:
    return InputRecord(
        name=stored["name"],
        location=stored["location"],
        dataset=stored["dataset"],
        frames=tuple(stored["frames"]),
        shape=tuple(stored["shape"]),
        dtype=stored["dtype"],
        picks=tuple(range(*pick) if isinstance(pick, list) else pick for pick in stored["picks"]),
        time=stored["time"],
        samples=tuple(int(sample, 16) for sample in stored["samples"]),
        total=int(stored["total"], 16),
        opening=tuple(int(each, 16) for each in stored.get("opening", ())),
        hash_version=stored["hash_version"],
        stamp=stored["stamp"],
        reading=readings[stored["reading"]],
        weighted=stored["weighted"],
    )


def encode_inputs(fitted: FittedModel, arrays: Arrays) -> Json:
    """What a model has read, and how. Equal reading options are stored once, and referred to by number."""
    numbers: dict[ReadOptions, int] = {}
    texts: dict[str, int] = {}

    def number(reading: ReadOptions) -> int:
        if reading not in numbers:
            numbers[reading] = texts.setdefault(json.dumps(encode_reading(reading, arrays)), len(texts))
        return numbers[reading]

    return {
        "reading": number(fitted.reading),
        "inputs": [_encode_entry(entry, number(entry.reading)) for entry in fitted.inputs],
        "patterns": [[patterns, number(reading)] for patterns, reading in fitted.patterns],
        "readings": [json.loads(text) for text in texts],
        "copies": dict(fitted.copies),
        "unrecorded": fitted.unrecorded,
        "marks": fitted.marks,
    }


def decode_inputs(record: Mapping[str, Any], arrays: Mapping[str, NDArray[Any]]) -> dict[str, Any]:
    """The inverse of `encode_inputs`, as keywords of `FittedModel`."""
    shared: dict[str, Overlay] = {}
    readings = [_decode_reading(stored, arrays, shared) for stored in record["readings"]]
    return {
        "reading": readings[record["reading"]],
        "inputs": tuple(_decode_entry(stored, readings) for stored in record["inputs"]),
        "patterns": tuple((tuple(patterns), readings[number]) for patterns, number in record["patterns"]),
        "copies": {key: (state, original) for key, (state, original) in record["copies"].items()},
        "unrecorded": record["unrecorded"],
        "marks": tuple(record["marks"]),
    }
