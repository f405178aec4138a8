"""The plain answer, a dense float64 SVD, and promise 1 as an assertion."""

import numpy as np


def deviations(values, *, center=True, standardize=False, ddof=1, weights=None, feature_weights=1):
    """Rows whose cross-products are the covariance."""
    values = np.asarray(values)
    weights = np.ones(len(values)) if weights is None else np.asarray(weights, float)
    values, weights = values[weights > 0], weights[weights > 0]
    exact = values.astype(object if values.dtype.kind in "iu" and values.itemsize == 8 else float)
    centred = (exact - exact[0]).astype(float)  # `values - values.mean(0)` is itself wrong under a large offset
    centred -= np.average(centred, axis=0, weights=weights)
    roots = np.sqrt(weights / (weights.sum() - ddof))[:, None]
    rows = (centred if center else values.astype(float)) * roots
    if standardize:
        spread = np.linalg.norm(centred * roots, axis=0)
        rows = np.divide(rows, spread, out=np.zeros_like(rows), where=spread > 0)
    return rows * feature_weights


def variances(values, **settings):
    return np.linalg.svd(deviations(values, **settings), compute_uv=False) ** 2


def assert_exact(pca, values, weights=None, feature_weights=1):
    """Promise 1, for the matrix `values` of kept samples and kept features."""
    settings = {"center": pca.center, "standardize": pca.standardize, "ddof": pca.ddof}
    rows = deviations(values, weights=weights, feature_weights=feature_weights, **settings)
    found, components = pca.explained_variance_, pca.components_
    unit = np.abs(rows).max() or 1.0  # so that the check itself neither overflows nor underflows
    rows, found = rows / unit, found / unit / unit
    spectrum = np.linalg.svd(rows, compute_uv=False) ** 2
    truth = np.pad(spectrum, (0, len(found)))[: len(found)]
    assert np.all(np.abs(found - truth) <= 1e-6 * truth + 1e-13 * truth[0]), (found, truth)
    residuals = np.linalg.norm(components @ rows.T @ rows - found[:, None] * components, axis=1)
    assert np.all(residuals <= 1e-5 * truth + 1e-12 * truth[0]), (residuals, truth)
    np.testing.assert_allclose(components @ components.T, np.eye(len(found)), atol=1e-9)
    np.testing.assert_allclose(pca.explained_variance_ratio_, truth / (spectrum.sum() or 1), rtol=3e-6, atol=1e-12)
    for component in components:
        assert component[(np.abs(component) >= 0.999 * np.abs(component).max()).argmax()] > 0
