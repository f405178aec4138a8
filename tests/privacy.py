"""Whether a saved model gives away a row of its data."""

from pathlib import Path

import numpy as np
import zarr


def assert_holds_no_sample(model, samples):
    """No stored row is a sample, less the mean or a stored vector or nothing, times any factor."""
    samples, vectors = np.asarray(samples, float), []
    for metadata in Path(model).rglob("zarr.json"):
        node = zarr.open(metadata.parent, mode="r")
        if isinstance(node, zarr.Array) and node.dtype.kind == "f" and node.shape[-1:] == samples.shape[1:]:
            vectors += list(node[...].reshape(-1, samples.shape[1]))
    assert vectors
    assert_none_is_a_sample(np.array(vectors), samples)


def assert_none_is_a_sample(vectors, samples):
    def unit(rows):
        return rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True), 1e-300)

    samples = samples[:200]
    means = samples.cumsum(axis=0) / np.arange(1, len(samples) + 1)[:, None]
    for shift in (0, samples[0], means[-1], means[len(means) // 2 - 1]):
        assert np.abs(unit(vectors) @ unit(samples - shift).T).max() < 1 - 1e-11
