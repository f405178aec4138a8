"""Every option, alone and combined, against plain NumPy: in a fit, and replayed by the model."""

import itertools
import os

import numpy as np
import pytest
from oracle import assert_exact
from reading.plain import LAYOUTS, OPTIONS, along_time, compatible, make_case, random_names, read, write

import streampca

SOLVERS = ("covariance", "gram", "krylov", "sketch", "dask-svd")
STAGINGS = (None, "none", "memory", "scratch")
ALL_LAYOUTS = list(itertools.chain(*LAYOUTS.values()))
SEEDS = int(os.environ.get("STREAMPCA_TEST_SEEDS", 1))
"""Raise it to search for longer."""


def assert_close(found, expected):
    assert found.shape == expected.shape
    tolerance = 1e-5 if found.dtype == np.float32 else 1e-8
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.nanmax(np.abs(expected)))


def maybe_cut(cut, rng):
    if staging := STAGINGS[rng.integers(len(STAGINGS))]:
        cut(staging, int(rng.integers(3, 12)), int(rng.integers(1, 3)))


def check_fit_budget(case, **parameters):
    source = streampca.open(case.inputs, **case.options)
    pca = streampca.PCA(2, threads=2, **parameters).fit(source)
    assert_exact(pca, case.matrix)
    np.testing.assert_array_equal(pca.feature_mask_.ravel(), case.kept_features)
    np.testing.assert_allclose(pca.mean_, case.matrix.mean(axis=0), atol=1e-9)
    assert pca.n_samples_seen_ == len(case.matrix)
    assert_close(pca.transform(source), case.scores(pca))
    return pca


@pytest.mark.parametrize("kind", LAYOUTS)
@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_alone(tmp_path, cut, name, kind):
    rng = np.random.default_rng([OPTIONS.index(name), len(kind)])
    layouts = [layout for layout in LAYOUTS[kind] if compatible([name], layout)]
    if not layouts:
        case = make_case(rng, tmp_path, LAYOUTS[kind][0], [])
        with pytest.raises(streampca.UsageError, match="--features time"):
            streampca.open(case.inputs, **case.options, **{name: 3})
        return
    case = make_case(rng, tmp_path, str(rng.choice(layouts)), [name])
    check_fit_budget(case, solver="covariance")
    cut(STAGINGS[rng.integers(1, 4)])
    for solver in ("covariance", "gram"):  # blocks of rows, and of columns: one of them cuts the series
        check_fit_budget(case, solver=solver)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", ALL_LAYOUTS)
@pytest.mark.parametrize("solver", SOLVERS)
def test_options_combined_on_every_solver(tmp_path, cut, solver, layout, seed):
    rng = np.random.default_rng([seed, SOLVERS.index(solver), ALL_LAYOUTS.index(layout)])
    case = make_case(rng, tmp_path, layout, random_names(rng, layout))
    maybe_cut(cut, rng)
    check_fit_budget(case, solver=solver)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", ALL_LAYOUTS)
def test_a_stored_model_replays_its_options(tmp_path, cut, layout, seed):
    rng = np.random.default_rng([seed, ALL_LAYOUTS.index(layout), 1])
    names = random_names(rng, layout)
    case = make_case(rng, tmp_path, layout, names, kind="h5" if "confounds" in names else None)
    maybe_cut(cut, rng)
    whiten, standardize = rng.random(2) < 0.5
    pca = streampca.PCA(2, whiten=whiten, standardize=standardize, solver=str(rng.choice(SOLVERS[:3])))
    pca.fit(streampca.open(case.inputs, **case.options)).save(model := tmp_path / "model.zarr")
    scores, data = (tmp_path / f"{name}.{rng.choice(['zarr', 'h5', 'npy'])}" for name in ("scores", "data"))

    streampca.transform(model, case.inputs, scores)
    assert_close(read(scores, "scores"), case.scores(pca))
    streampca.reconstruct(model, case.inputs, data)
    assert_close(read(data, "data"), case.reconstruction(pca))
    loaded = streampca.load(model)
    assert_close(loaded.inverse_transform(scores), case.reconstruction(pca))
    assert_close(loaded.inverse_transform(loaded.transform(case.inputs)), case.reconstruction(pca))


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", ALL_LAYOUTS)
def test_an_update_replays_the_options(tmp_path, cut, layout, seed):
    rng = np.random.default_rng([seed, ALL_LAYOUTS.index(layout), 2])
    names = random_names(rng, layout, [name for name in OPTIONS if name != "stack"])
    case = make_case(rng, tmp_path, layout, names, runs=3, kind="h5")
    maybe_cut(cut, rng)
    model, solver = tmp_path / "model.zarr", SOLVERS[(ALL_LAYOUTS.index(layout) + seed) % len(SOLVERS)]
    streampca.PCA(2, solver=solver).fit(streampca.open(case.inputs[0], **case.options)).save(model)
    assert_exact(streampca.update(model, tmp_path / "run*.h5").pca, case.matrix)


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("layout", ALL_LAYOUTS)
def test_sample_weights_count_rows_after_the_steps(tmp_path, cut, layout, seed):
    rng = np.random.default_rng([seed, ALL_LAYOUTS.index(layout), 3])
    case = make_case(rng, tmp_path, layout, random_names(rng, layout))
    maybe_cut(cut, rng)
    weights = rng.integers(0, 6, case.rows.shape[:-1])
    pca = streampca.PCA(2, solver=SOLVERS[(ALL_LAYOUTS.index(layout) + seed) % len(SOLVERS)])
    pca.fit(streampca.open(case.inputs, **case.options), sample_weight=weights.ravel() if seed % 2 else weights)
    assert_exact(pca, case.matrix, weights[~np.isnan(case.rows).any(axis=-1)])


@pytest.mark.parametrize("staging", STAGINGS[1:])
@pytest.mark.parametrize(("layout", "passes"), [("Sff", 4), ("Fss", 1)])
def test_series_that_are_cut_cost_a_pass_for_each_sum(tmp_path, rng, cut, staging, layout, passes):
    case = make_case(rng, tmp_path, layout, ["detrend", "zscore"], runs=1, kind="zarr")
    cut(staging)
    assert check_fit_budget(case, solver="covariance").passes_ == passes


@pytest.mark.parametrize("layout", ["Sff", "fSf", "ssF", "Fss"])
def test_a_flat_table_is_read_as_the_rows_of_a_model_with_more_axes(tmp_path, rng, layout):
    case = make_case(rng, tmp_path, layout, ["mask", "feature_weights", "zscore"], runs=1, kind="C")
    pca = check_fit_budget(case)
    flat = case.inputs[0].transpose(*case.samples, *case.features).reshape(-1, pca.n_features_in_)
    expected = case.scores(pca).reshape(-1, 2)
    kept = ~np.isnan(expected[:, 0])
    assert_close(pca.transform(flat)[kept], expected[kept])

    rebuilt = case.reconstruction(pca).transpose(*case.samples, *case.features).reshape(flat.shape)
    streampca.reconstruct(pca, flat, tmp_path / "data.npy")
    assert_close(np.load(tmp_path / "data.npy")[kept], rebuilt[kept])
    if "F" in layout:
        assert_close(pca.inverse_transform(expected), rebuilt)
    assert_exact(pca.partial_fit(flat[kept]), np.vstack([case.matrix] * 2))


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("layout", ["Sf", "fSf", "ssF", "Ssf"])
def test_each_batch_is_a_run(tmp_path, layout, solver):
    rng = np.random.default_rng([SOLVERS.index(solver), ALL_LAYOUTS.index(layout), 4])
    names = random_names(rng, layout, sorted(set(OPTIONS) - {"stack", "confounds", "skip", "fill"}))
    case = make_case(rng, tmp_path, layout, names, runs=3, kind="C")
    assert_exact(streampca.PCA(2, solver=solver).fit(streampca.open(iter(case.inputs), **case.options)), case.matrix)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_an_update_replays_the_options_on_a_stack_that_has_grown(tmp_path, rng, solver):
    case = make_case(rng, tmp_path, "Sff", ["stack", "mask", "absent", "drop-samples", "feature_weights"], kind="npy")
    streampca.PCA(2, solver=solver).fit(streampca.open(case.inputs[:7], **case.options)).save(tmp_path / "model.zarr")
    assert_exact(streampca.update(tmp_path / "model.zarr", case.inputs).pca, case.matrix)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_an_update_replays_the_options_on_a_file_that_has_grown(tmp_path, rng, solver):
    case = make_case(rng, tmp_path, "fSf", ["select", "mask", "absent", "feature_weights"], runs=1, kind="C")
    (values,), path, model = case.inputs, tmp_path / "growing.npy", tmp_path / "model.zarr"
    np.save(path, values.take(range(8), np.argmax(values.shape)))
    streampca.PCA(2, solver=solver).fit(streampca.open(path, **case.options)).save(model)
    np.save(path, values)
    assert_exact(streampca.update(model).pca, case.matrix)


@pytest.mark.parametrize("features", ["time", "1,2"])
def test_a_real_budget_that_is_smaller_than_the_recording(tmp_path, rng, features):
    movie = rng.integers(100, 900, (40, 256, 256), np.uint16)
    mask, steps = rng.random((256, 256)) < 0.01, {"detrend": 1, "normalize": "zscore"}
    source = streampca.open(
        write(tmp_path / "m.zarr", movie, (1, 256, 256)), time=0, features=features, mask=mask, **steps
    )
    series = along_time(movie[:, mask].T, np.ones(40, bool), **steps)
    assert_exact(streampca.PCA(2, memory="20MB").fit(source), series if features == "time" else series.T)
