"""Options that could undo each other: weights under `standardize`, and steps along time that change between inputs."""

import numpy as np
import pytest
from oracle import assert_exact, deviations, variances
from updating.lab import SOLVERS, assert_holds, contents, fit, recording, write

import streampca
from streampca import PCA
from streampca.errors import DataError

RUNS = recording(60), recording(60, seed=1)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(90, 8), (20, 600)])
@pytest.mark.parametrize("center", [True, False])
def test_weights_weigh_the_standardised_features_through_fits_updates_and_merges(solver, shape, center):
    values, weights = recording(*shape), np.resize([1, 0.1, -2, 0, 0.5], shape[1])
    mask, settings = np.arange(shape[1]) != 1, {"solver": solver, "standardize": True, "center": center}
    paths = [write(f"{number}.npy", part) for number, part in enumerate(np.array_split(values, 3))]
    for path, out in ((paths[0], "a.zarr"), (paths[2], "b.zarr")):
        streampca.fit(path, out, n_components=3, feature_weights=weights, mask=mask, **settings)
    streampca.update("a.zarr", paths[1])
    streampca.merge(["a.zarr", "b.zarr"], "m.zarr")
    assert_exact(pca := streampca.load("m.zarr"), values[:, mask], feature_weights=weights[mask])
    rows = deviations(values[:, mask], center=center, standardize=True, feature_weights=weights[mask])
    np.testing.assert_allclose(pca.transform(values), rows @ pca.components_.T * (len(rows) - 1) ** 0.5, atol=1e-7)


def test_all_components_give_the_data_back_and_the_scale_is_the_unweighted_deviation():
    values, weights = recording(40), np.linspace(0.1, 3, 6)
    pca = PCA(standardize=True).fit(streampca.open(values, feature_weights=weights))
    np.testing.assert_allclose(pca.inverse_transform(pca.transform(values)), values)
    np.testing.assert_allclose(pca.scale_, values.std(axis=0, ddof=1))
    assert pca.explained_variance_.sum() == pytest.approx(np.square(weights).sum())


@pytest.mark.parametrize("first", ["sketch", "gram", "covariance"])
def test_a_weighted_sketch_that_discards_has_a_true_bound(first):
    values, weights = np.random.default_rng(0).standard_normal((900, 400)), 30 / np.arange(1, 401)
    options = {"n_components": 4, "standardize": True, "feature_weights": weights}
    streampca.fit(write("a.npy", values[:600]), "m.zarr", solver=first, **options)
    pca = streampca.update("m.zarr", write("b.npy", values[600:]), solver="sketch").pca
    truth = variances(values, standardize=True, feature_weights=weights)[:4]
    assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_)
    assert first == "gram" or np.allclose(pca.explained_variance_, truth, rtol=1e-4)


@pytest.mark.parametrize("solver", ["covariance", "gram", "sketch"])
@pytest.mark.parametrize(
    "first, later",
    [
        ({"normalize": "zscore"}, {"normalize": "dff"}),
        ({"normalize": "dff"}, {"normalize": "dff:20"}),
        ({}, {"normalize": "demean"}),
        ({"detrend": 1}, {"detrend": 0}),
        ({}, {"confounds": np.sin(np.arange(60))}),
        ({"features": "time", "period": 6}, {"features": "time", "bin": 10}),
    ],
)
def test_other_steps_along_time_are_refused_and_change_nothing(solver, first, later):
    pca = fit(write("a.npy", RUNS[0]), solver=solver, time=0, **first)
    before, step = contents("m.zarr"), "|".join([*first, *later])
    with pytest.raises(DataError, match=rf"b\.npy and the model differ in ({step})"):
        streampca.update("m.zarr", write("b.npy", RUNS[1]), **later)
    for data in ("b.npy", RUNS[1]):
        with pytest.raises(DataError, match="and the model differ"):
            pca.partial_fit(streampca.open(data, time=0, **later))
    assert contents("m.zarr") == before and pca.n_samples_seen_ == streampca.load("m.zarr").n_samples_seen_


@pytest.mark.parametrize("data", [RUNS[1], iter(RUNS)])
def test_a_source_without_the_models_steps_is_refused(data):
    with pytest.raises(DataError, match=r"normalize \(None and zscore\)"):
        PCA(2).fit(streampca.open(RUNS[0], normalize="zscore")).partial_fit(streampca.open(data))


def test_the_same_steps_spelled_otherwise_are_taken():
    fit(write("a.npy", RUNS[0]), normalize="dff")
    streampca.update("m.zarr", write("b.npy", RUNS[1]), normalize="dff:0.0", detrend=0)
    assert_holds(np.vstack([run / run.mean(axis=0) - 1 for run in RUNS]))


def test_a_glob_that_was_given_with_other_steps_is_not_remembered():
    fit(write("a1.npy", RUNS[0]))
    assert not streampca.update("m.zarr", "a*.npy", normalize="zscore").added
    write("a2.npy", RUNS[1])
    assert not streampca.update("m.zarr").added


def test_the_same_step_along_another_axis_is_refused():
    fit(write("a.npy", RUNS[0]), normalize="zscore")
    with pytest.raises(DataError, match="the axis that is time"):
        streampca.update("m.zarr", write("b.npy", RUNS[1]), time=1, samples=0)
    fit("b.npy", "n.zarr", normalize="zscore", time=1, samples=0)
    with pytest.raises(DataError, match="the axis that is time"):
        streampca.merge(["m.zarr", "n.zarr"], "both.zarr")
