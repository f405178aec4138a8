"""The fast ways of sweeping over a piece, against the plain ones."""

import dataclasses
import gzip
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pytest

import streampca
from streampca.execution import blocks
from streampca.numerics import workspace
from streampca.numerics.moments import column_sums, subtract
from streampca.numerics.products import Precision, Products, Shifted
from streampca.numerics.rounding import loud_and_faint, stack_shape
from streampca.numerics.workspace import Workspace
from streampca.planning.scheduler import Scheduler


@pytest.fixture(params=[1, 3])
def team(request, monkeypatch):
    monkeypatch.setattr(workspace, "_LEAST_SHARE", 50)
    with ThreadPoolExecutor(request.param) as pool:
        yield Workspace(pool, request.param) if request.param > 1 else Workspace()


def draw(seed, dtypes=("f4", "f8", "i2", "u1")):
    rng = np.random.default_rng(seed)
    shape = int(rng.choice([1, 255, 700, 4097, 9001, 13_000])), int(rng.choice([1, 7, 40, 256]))
    values = (rng.normal(size=shape) * 20 + 120).clip(0, 255)
    return np.asarray(values, dtypes[seed % len(dtypes)], order=rng.choice(["C", "F"]))


@pytest.mark.parametrize("seed", range(16))
def test_sums_and_shifts_are_the_plain_ones(seed, team):
    values = draw(seed)
    np.testing.assert_allclose(column_sums(values), values.sum(axis=0, dtype=float), rtol=1e-13)
    assert np.array_equal(subtract(values, values[0] / 2, np.empty(values.shape)), values - values[0] / 2)
    for axis in (0, 1):
        shifted = Shifted.roughly(values, axis)
        exact = values - shifted.shift.astype(float)
        assert np.array_equal(shifted.compute(np.float64, team), exact)
        rows, sums = shifted.rounded(team, len(values) + 3)
        assert np.array_equal(rows[:-3], exact.astype(np.float32)) and not rows[-3:].any()
        np.testing.assert_allclose(sums, exact.sum(axis=0) * (axis == 0), atol=1e-6)


def test_a_stack_wastes_little_and_has_equal_panels():
    for count in [*range(1, 600), *np.random.default_rng(0).integers(600, 10**6, 2000).tolist()]:
        parts, length = stack_shape(count, 4096)
        assert length <= 4096 and count <= parts * length <= 1.005 * count
        assert length % -(-length // 256) == 0


def test_each_matrix_of_a_stack_has_its_own_loud_rows():
    stack = np.random.default_rng(0).normal(size=(2, 500, 8)).astype(np.float32)
    stack[0, 3] *= 1e4
    faint, loud = loud_and_faint(stack)
    assert np.array_equal(faint[0], loud_and_faint(stack[0])[0]) and np.array_equal(loud[1], stack[1])
    assert np.array_equal(faint + loud, stack)


@pytest.mark.parametrize("seed", range(12))
def test_stacked_products_are_within_their_measured_error(seed, team):
    values = draw(seed, ("f4", "f8", "i2"))
    shifted, products = Shifted.roughly(values, axis=0), Products.empty(values.shape[1])
    for _ in range(10):  # enough for the probes to take turns
        products.add(shifted, Precision("rounded", own_squares=seed % 2, probes_in_turn=True), team)
    exact, matrix = values - shifted.shift.astype(float), products.symmetric()
    spectrum, vectors = np.linalg.eigh(matrix)
    spectrum, vectors = spectrum[:-4:-1], vectors.T[:-4:-1]
    stated = products.rounding.errors(spectrum, vectors, matrix.diagonal())
    assert np.all(np.linalg.norm(vectors @ (matrix - 10 * exact.T @ exact), axis=1) <= stated)
    assert stated[0] <= 1e-4 * spectrum[0]


@pytest.mark.parametrize("burst", [1, 8, 300])
@pytest.mark.parametrize("spread", [3, 90, 900])
def test_integers_stay_exact_when_the_sample_misses_a_burst(spread, burst, team):
    values = np.random.default_rng(0).normal(size=(9000, 12)) * spread
    values[4001:4050] *= burst
    values, products = values.astype(np.int32), Products.empty(12)
    sums = products.add(Shifted(values, np.zeros(12)), Precision("exact"), team)
    assert np.array_equal(products.symmetric(), values.T.astype(np.int64) @ values)
    assert np.array_equal(sums, values.sum(axis=0))


@pytest.mark.parametrize("solver", ["covariance", "gram"])
@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
def test_reading_ahead_and_kept_layouts_change_no_bit(solver, suffix, tmp_path, tune, monkeypatch):
    values = np.random.default_rng(0).normal(size=(5, 6, 4, 150)).astype(np.float32)
    stored, path = nibabel.Nifti1Image(values, np.eye(4)).to_bytes(), tmp_path / f"run{suffix}"
    path.write_bytes(gzip.compress(stored) if suffix.endswith("gz") else stored)

    def fitted(threads, prefetch):
        def scheduler(matrix, cost, engine):
            staging = "memory" if cost.side == "columns" and suffix.endswith("gz") else "none"
            schedule = Scheduler(matrix, cost, engine).price(staging, True, threads, True, 10)
            return dataclasses.replace(schedule, prefetch=prefetch)

        tune(scheduler=scheduler, tile_bytes=4096)
        pca = streampca.PCA(3, solver=solver, threads=threads).fit(str(path))
        return pca.components_.tobytes(), [(one.total, one.samples, one.opening) for one in pca.fitted_model.inputs]

    monkeypatch.setattr(workspace, "_LEAST_SHARE", 50)
    plain = fitted(3, 0)
    assert fitted(3, 1) == fitted(3, 4) == plain
    assert fitted(1, 0)[1] == plain[1]
    monkeypatch.setattr(blocks, "_KEPT_SHARE", 0)
    assert fitted(3, 0) == plain
