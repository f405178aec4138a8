"""Buffered rows that are added without a pass."""

import copy

import numpy as np
import pytest
from oracle import assert_exact
from updating.lab import recording

from streampca import PCA
from streampca.errors import DataError
from streampca.solvers import small_batches


def fed(values, size, **settings):
    pca = PCA(3, **settings)
    for start in range(0, len(values), size):
        pca.partial_fit(values[start : start + size])
    return pca


@pytest.mark.parametrize("seed", range(12))
def test_the_results_are_those_of_a_pass(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    dtype = ["f4", "f8", "i2", "u1", "i8", ">f4"][seed % 6]
    values = (rng.normal(size=(rng.integers(600, 10_000), 130)) * rng.uniform(1, 20, 130) + 120).astype(dtype)
    values = np.asfortranarray(values) if seed % 4 == 0 else values
    size = int(rng.choice([1, 3, 32, 700]))
    settings = {"threads": int(rng.integers(1, 5)), "center": seed % 5 > 0, "standardize": seed % 5 == 2}
    calls, with_rows = [], small_batches.with_rows
    monkeypatch.setattr(small_batches, "with_rows", lambda *given: calls.append(1) or with_rows(*given))
    direct, again = fed(values, size, **settings), fed(values, size, **settings)
    assert np.array_equal(direct.components_, again.components_)
    assert calls or (settings["standardize"] and dtype == "f8") or size >= len(values)

    monkeypatch.setattr(small_batches, "thread_bytes", lambda state: None)
    plain = fed(values, size, **settings)
    assert (direct.n_samples_seen_, direct.passes_) == (plain.n_samples_seen_, plain.passes_)
    for name in ("explained_variance_", "mean_", "var_"):
        np.testing.assert_allclose(getattr(direct, name), getattr(plain, name), rtol=1e-11)
    np.testing.assert_allclose(direct.components_, plain.components_, atol=1e-9)


@pytest.mark.parametrize("bad", [np.nan, -np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("column", [0, 5])
def test_a_float32_row_that_is_not_finite_is_refused_at_once(bad, column):
    values = recording(20, 6, dtype=np.float32)
    pca, row = fed(values, 1), values[:1].copy()
    row[0, column] = bad
    with pytest.raises(DataError):
        pca.partial_fit(row)
    assert_exact(pca, values)


@pytest.mark.parametrize("scale", [1e-42, 1e30, 3e38])
def test_any_finite_float32_is_taken(scale):
    values = (np.random.default_rng(0).uniform(-1, 1, (30, 6)) * scale).astype(np.float32)
    assert_exact(fed(values, 1), values)


def test_a_copy_of_the_model_does_not_get_later_rows():
    values = recording(60, 6)
    pca = fed(values[:30], 2)
    earlier = copy.copy(pca)
    for start in range(30, 60, 2):
        pca.partial_fit(values[start : start + 2])
    assert_exact(pca, values)
    assert_exact(earlier, values[:30])
