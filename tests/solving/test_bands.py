"""Scores of wide rows, which are summed over bands of columns."""

import numpy as np
import pytest

from streampca import PCA
from streampca.core import projection
from streampca.errors import DataError


@pytest.fixture(autouse=True)
def narrow_bands(monkeypatch):
    monkeypatch.setattr(projection, "_BAND_VALUES", 1)
    monkeypatch.setattr(projection, "_FEWEST_COLUMNS", 7)


@pytest.mark.parametrize("seed", range(8))
def test_the_scores_are_those_of_one_product(seed):
    rng = np.random.default_rng(seed)
    dtype, order = ["f4", "f8", "i2", "u1"][seed % 4], "CF"[seed // 4]
    values = rng.integers(50, 200, rng.integers(10, 60, 2)).astype(dtype, order)
    pca = PCA(4, standardize=seed % 3 == 0).fit(values)
    wanted = (values - pca.mean_) / (1 if pca.scale_ is None else pca.scale_) @ pca.components_.T
    np.testing.assert_allclose(pca.transform(values), wanted, atol=1e-3 if dtype == "f4" else 1e-10)


def test_a_nan_in_the_last_band_is_found():
    values = np.random.default_rng(0).normal(size=(20, 30))
    pca = PCA(2).fit(values)
    values[3, -1] = np.nan
    with pytest.raises(DataError, match=r"\[3, 29\]"):
        pca.transform(values)
