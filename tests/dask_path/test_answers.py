"""A cluster gives the answers that one machine gives."""

import h5py
import numpy as np
import pytest
import zarr
from oracle import assert_exact

import streampca
from dask_path.rig import recording, stored
from streampca import PCA
from streampca.cli import main

SOLVERS = ["covariance", "gram", "krylov", "sketch", "dask-svd"]
SIDES = {"tall": ((1200, 6, 8), (100, 6, 8)), "wide": ((40, 40, 16), (40, 4, 16))}
SMALL_SIDES = {"covariance": ((40, 8, 10), (4, 8, 10)), "gram": ((120, 10, 6), (120, 1, 6))}


def layout(solver, side):
    """Smaller where the solver squares the long side."""
    return SMALL_SIDES[solver] if (solver, side) in (("covariance", "wide"), ("gram", "tall")) else SIDES[side]


def assert_same(pca, local):
    np.testing.assert_allclose(pca.explained_variance_, local.explained_variance_, rtol=2e-6)
    np.testing.assert_allclose(pca.components_, local.components_, atol=2e-5)
    np.testing.assert_allclose(pca.mean_, local.mean_, rtol=1e-12, atol=1e-10)
    np.testing.assert_array_equal(pca.feature_mask_, local.feature_mask_)
    assert pca.n_samples_seen_ == local.n_samples_seen_


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_each_solver_is_exact(rig, client, two_waves, tmp_path, solver, side):
    shape, chunks = layout(solver, side)
    values, before = recording(shape), rig.tasks_run()
    source = streampca.open(stored(tmp_path / "a.zarr", values, chunks), time=0)
    assert_exact(PCA(4, solver=solver, client=client).fit(source), values.reshape(len(values), -1))
    assert sum(rig.tasks_run().values()) > sum(before.values())


@pytest.mark.parametrize("side", SIDES)
@pytest.mark.parametrize("solver", SOLVERS)
def test_steps_masks_and_gaps_are_as_on_one_machine(client, few_tasks, tmp_path, solver, side):
    shape, chunks = layout(solver, side)
    values, mask = recording(shape), np.ones(shape[1:], bool)
    mask[0], values[:, 0, 0], values[:, 2, 3], values[[5, 30], 3, 1] = False, np.inf, np.nan, np.nan
    steps = {"detrend": 1, "normalize": "zscore", "missing": "mean"} if side == "tall" else {"missing": "drop-samples"}
    source = streampca.open(stored(tmp_path / "a.zarr", values, chunks), time=0, mask=mask, **{"detrend": 2, **steps})
    pca = PCA(4, solver=solver, client=client).fit(source)
    assert_same(pca, PCA(4, solver=solver).fit(source))
    assert pca.feature_mask_.sum() == mask.sum() - 1


def test_weights_and_standardizing_are_exact_and_repeat_to_the_bit(client, two_waves, tmp_path):
    values, weights = recording((6000, 30)), np.arange(6000) % 3
    path = stored(tmp_path / "a.zarr", values, (250, 30))
    first, second = (PCA(4, standardize=True, client=client).fit(path, sample_weight=weights) for _ in range(2))
    assert_exact(first, values, weights)
    np.testing.assert_array_equal(first.components_, second.components_)


@pytest.mark.parametrize("suffix", [".zarr", ".h5", ".npy"])
def test_transform_and_reconstruct(client, few_tasks, tmp_path, monkeypatch, suffix):
    monkeypatch.chdir(tmp_path)
    values = recording((6000, 6, 8))
    values[4000, 1, 1] = np.nan
    source = streampca.open(stored("a.zarr", values, (500, 6, 8)), time=0, missing="drop-samples")
    pca = PCA(3).fit(source)
    scores = (values.reshape(6000, -1) - pca.mean_) @ pca.components_.T
    data = (scores @ pca.components_ + pca.mean_).reshape(values.shape)

    def read(path, name):
        if suffix == ".h5":
            with h5py.File(path) as file:
                return file[name][...]
        return np.load(path) if suffix == ".npy" else zarr.open(path, mode="r")[name][...]

    streampca.transform(pca, "a.zarr", f"scores{suffix}", client=client)
    streampca.reconstruct(pca, "a.zarr", f"data{suffix}", client=client)
    np.testing.assert_allclose(read(f"scores{suffix}", "scores"), scores, atol=1e-9)
    np.testing.assert_allclose(read(f"data{suffix}", "data"), data, atol=1e-9)


def test_results_in_memory_come_back_whole(client, few_tasks, tmp_path):
    values = recording((6000, 30))
    pca = PCA(3, client=client)
    scores = pca.fit_transform(stored(tmp_path / "a.zarr", values, (500, 30)))
    np.testing.assert_allclose(scores, (values - pca.mean_) @ pca.components_.T, atol=1e-9)
    back = pca.inverse_transform(zarr.open(stored(tmp_path / "scores.zarr", scores, (500, 3))))
    np.testing.assert_allclose(back, scores @ pca.components_ + pca.mean_, atol=1e-9)


@pytest.mark.parametrize(
    ("solver", "side"), [*zip(SOLVERS, ["tall", "wide", "wide", "tall", "tall"], strict=True), ("dask-svd", "wide")]
)
def test_update_and_merge(client, tmp_path, solver, side):
    shape = (1500, 30) if side == "tall" else (45, 800)
    values, first, second = recording(shape), tmp_path / "first.zarr", tmp_path / "second.zarr"
    paths = [tmp_path / f"{number}.npy" for number in range(3)]
    for path, part in zip(paths, np.split(values, 3), strict=True):
        np.save(path, part)
    streampca.fit(paths[0], first, n_components=4, solver=solver)
    streampca.fit(paths[2], second, n_components=4, solver=solver)
    assert_exact(streampca.update(first, paths[:2], client=client).pca, values[: 2 * len(values) // 3])
    assert_exact(streampca.merge([first, second], tmp_path / "all.zarr", client=client), values)


def test_the_command_line_takes_a_scheduler(rig, client, few_tasks, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values, before = recording((6000, 30)), rig.tasks_run()
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("x", data=values, chunks=(500, 30), compression="gzip")
    assert main(["fit", "a.h5", "-k", "4", "-o", "pca.zarr", "--scheduler", rig.address]) == 0
    assert_exact(streampca.load("pca.zarr"), values)
    assert all(count > before[worker] for worker, count in rig.tasks_run().items())
