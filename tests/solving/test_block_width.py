"""Krylov's block is as narrow as its passes are cheap, and a narrow one misses nothing."""

import numpy as np
import pytest
from oracle import assert_exact, variances
from spectra import SPECTRA, with_spectrum

from streampca import PCA
from streampca.numerics.lanczos import CrowdedError, basis_rows, lanczos, wide_width

sides = pytest.mark.parametrize("side", ["rows", "columns"])


def with_variances(variances, samples, features, seed=0):
    random = np.random.default_rng(seed)
    left = random.standard_normal((samples, len(variances)))
    left = np.linalg.qr(left - left.mean(axis=0))[0]
    return (left * np.sqrt(variances)) @ np.linalg.qr(random.standard_normal((features, len(variances))))[0].T


@sides
@pytest.mark.parametrize("width", [7, 15, 63])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_every_width_keeps_the_promise(force, side, width, spectrum):
    force(side, width=width)
    values, pca = with_spectrum(spectrum, 400, 420) + 3, PCA(20, solver="krylov")
    assert pca.plan(values).cost.width == width
    assert_exact(pca.fit(values), values)


@sides
@pytest.mark.parametrize("copies", [6, 15])
@pytest.mark.parametrize("spread", [0, 1e-8, 1e-6, 1e-5, 1e-4, 1e-3])
def test_a_variance_that_is_repeated_more_often_than_the_block_is_wide(force, side, copies, spread):
    force(side, width=7)
    values = with_variances(np.r_[9, 4 * (1 + spread * np.arange(copies)), 1 / np.arange(1, 200)], 300, 320)
    assert_exact(PCA(20, solver="krylov").fit(values), values)


@pytest.mark.parametrize("seed", range(80))
def test_lanczos_finds_every_value_of_a_clustered_spectrum_or_says_that_it_is_crowded(seed):
    random = np.random.default_rng(seed)
    centres = np.sort(10 ** random.uniform(0, 2, random.integers(2, 8)))
    clusters = [
        centre * (1 + 10 ** random.uniform(-7, -2) * random.integers(0, 4, random.integers(1, 12)))
        for centre in centres
    ]
    truth = np.sort(np.r_[*clusters, random.uniform(0, 0.9, 400)])[::-1]
    count, start = int(random.integers(9, 30)), random.standard_normal((7, len(truth)))
    try:
        found = lanczos(
            lambda rows: (rows * truth, 0), start, count, rows=basis_rows(count, 7)[1], steps=999, step_seconds=1
        )
    except CrowdedError:
        assert (truth[:count] < 1.001 * truth[3 : count + 3]).any()
    else:
        np.testing.assert_allclose(found.values, truth[:count], rtol=1e-6)


@pytest.mark.parametrize("count", [6, 12, 18])
def test_an_update_finds_a_direction_that_only_the_new_data_has(force, tmp_path, count):
    force("rows")
    old = np.random.default_rng(0).standard_normal((1200, 300)) * np.r_[1e3, np.arange(2, 300) ** -0.5, 0]
    old -= old.mean(axis=0)
    new = np.zeros((2, 300))
    new[:, -1] = np.array([1, -1]) * np.sqrt(600 * 1.01 * variances(old)[count - 1])
    np.save(tmp_path / "old.npy", old)
    np.save(tmp_path / "new.npy", new)
    pca = PCA(count, solver="krylov").fit(tmp_path / "old.npy").partial_fit(tmp_path / "new.npy")
    assert_exact(pca, np.vstack([old, new]))


@sides
def test_a_fraction_that_needs_ever_more_components_of_a_steep_spectrum(force, side):
    force(side, width=15)
    values = with_variances(np.exp(-0.32 * np.arange(100)), 700, 720)
    assert_exact(PCA(1 - 1e-8, solver="krylov").fit(values), values)


def test_a_few_equal_variances_fit_in_a_budget_that_a_wide_block_does_not():
    values = with_variances(1 / np.r_[1:6, 6, 6, 6, 6, 10:100], 2000, 4000)
    assert_exact(PCA(40, memory="19MB", threads=1).fit(values), values)


def test_a_basis_of_the_fewest_rows_still_converges():
    truth = 1 / np.arange(1, 501)
    start = np.random.default_rng(0).standard_normal((7, 500))
    found = lanczos(lambda rows: (rows * truth, 0), start, 30, rows=basis_rows(30, 7)[0], steps=999, step_seconds=1e-9)
    np.testing.assert_allclose(found.values, truth[:30], rtol=1e-6)


def test_the_block_is_wide_only_where_each_pass_reads_the_disk(tmp_path, tune):
    np.lib.format.open_memmap(tmp_path / "sparse.npy", "w+", "f4", (40_000, 32_492))
    source, pca = tmp_path / "sparse.npy", PCA(50, memory="1GB")
    tune(page_cache=1e11)
    cached = pca.plan(source)
    tune(page_cache=1.5e9)
    uncached = pca.plan(source)
    assert cached.solver == uncached.solver == "krylov" and uncached.passes < cached.passes
    assert cached.cost.width < wide_width(50) <= uncached.cost.width
