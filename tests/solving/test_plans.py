"""The planner, staging, and the eigensolvers that it chooses among."""

import collections
import dataclasses
import re
import shutil
import sys
import tempfile
import types

import h5py
import numpy as np
import pytest
from oracle import assert_exact
from spectra import SPECTRA, with_spectrum

import streampca
from streampca import PCA, budget, solvers
from streampca.cli import main
from streampca.formats.chunked import chunks
from streampca.numerics import eigen
from streampca.planning.scheduler import fastest
from streampca.solvers import covariance
from streampca.solvers.base import Solver


def claimed(folder, shape, chunk):
    """A source of any size that takes no disk."""
    with h5py.File(folder / "claimed.h5", "w") as file:
        file.create_dataset("data", shape, "u2", chunks=chunk, compression="gzip")
    return streampca.open(folder / "claimed.h5", time=0, unwritten="fill")


@pytest.mark.parametrize(
    ("shape", "chunk", "solver"),
    [
        ((2_000_000, 240), (4096, 240), "covariance"),
        ((1500, 256, 256), (1, 256, 256), "gram"),
        ((40_000, 32_492), (64, 32_492), "krylov"),
    ],
)
def test_auto_suits_the_shape(tmp_path, shape, chunk, solver):
    plan = PCA(50, memory="1GB").plan(claimed(tmp_path, shape, chunk))
    assert plan.solver == solver and plan.update_rereads == (solver != "covariance")
    assert plan.peak_memory <= 1e9 and solver in str(plan) and solver in plan._repr_html_()


@pytest.mark.parametrize("memory", ["1GB", "2GB", "8GB"])
@pytest.mark.parametrize("shape", [(500_000, 8000), (100_000, 3000), (6000, 100_000), (20_000, 20_000)])
def test_the_solver_does_not_follow_from_the_threads(tmp_path, shape, memory):
    source = claimed(tmp_path, shape, (64, shape[1]))
    plans = [PCA(50, memory=memory, threads=threads).plan(source) for threads in (1, 2, 16, 128)]
    assert len({plan.solver for plan in plans}) == 1
    assert all(plan.schedule.bytes <= budget.parse_size(memory) for plan in plans)


def test_the_plan_that_is_shown_is_the_one_that_runs(tmp_path, tune):
    scheduled, shown = [], []
    tune(scheduler=lambda *job: scheduled.append(job) or fastest(*job))
    values = with_spectrum("1/i", 300, 20)
    streampca.fit(values, tmp_path / "m.zarr", on_plan=lambda plan: shown.append(len(scheduled)))
    assert shown == [len(scheduled)]


def test_a_solver_is_one_module_and_one_line(monkeypatch, tmp_path):
    def summarize(reader, problem):
        return covariance.SOLVER.summarize(reader, dataclasses.replace(problem, rounding=False))

    module = types.SimpleNamespace(SOLVER=Solver(covariance.SOLVER.costs, summarize, sums_batches="always"))
    monkeypatch.setitem(sys.modules, "toy_solver", module)
    monkeypatch.setitem(solvers.SOLVERS, "toy", "toy_solver")
    values = with_spectrum("1/i", 300, 20)
    for number, half in enumerate(np.split(values, 2)):
        np.save(tmp_path / f"{number}.npy", half)
    assert not main(["fit", str(tmp_path / "0.npy"), "-k", "3", "--solver", "toy", "-o", str(tmp_path / "m.zarr")])
    pca = streampca.update(tmp_path / "m.zarr", tmp_path / "1.npy").pca
    assert pca.solver_ == "toy"
    assert_exact(pca, values)


def test_a_refusal_names_a_budget_and_a_k_that_do(tmp_path):
    source = claimed(tmp_path, (40_000, 91_282), (8, 91_282))
    with pytest.raises(streampca.BudgetError) as refusal:
        PCA(500, memory="300MB").plan(source)
    memory, count = re.search(r"--memory (\S+) would do, or k = (\d+)", str(refusal.value)).groups()
    assert PCA(500, memory=memory).plan(source).peak_memory <= budget.parse_size(memory)
    assert PCA(int(count), memory="300MB").plan(source).peak_memory <= 300e6


def test_features_that_no_budget_holds_are_refused(tmp_path):
    with pytest.raises(streampca.BudgetError):
        PCA(5, memory="8GB").fit(claimed(tmp_path, (40, 10**5, 10**5), (1, 1000, 1000)))


@pytest.fixture
def movie(tmp_path):
    values = np.random.default_rng(0).poisson(50, (60, 30, 40)).astype("u2")
    with h5py.File(tmp_path / "movie.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1, 30, 40), compression="gzip")
    return streampca.open(tmp_path / "movie.h5", time=0), values.reshape(60, -1)


@pytest.mark.parametrize("staging", ["memory", "scratch"])
def test_columns_across_frames_decode_each_chunk_once(force, monkeypatch, tmp_path, movie, staging):
    force(lines=100, staging=staging)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    loads, load = collections.Counter(), chunks.load
    monkeypatch.setattr(chunks, "load", lambda stored: loads.update([stored[1:]]) or load(stored))
    assert_exact(PCA(3, solver="gram").fit(movie[0]), movie[1])
    assert list(loads.values()) == [1] * 60 and not list(scratch.iterdir())


def test_scratch_is_checked_against_the_free_disk_first(force, monkeypatch, movie):
    force(staging="scratch")
    usage = shutil.disk_usage(".")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(streampca.StoreError, match="TMPDIR"):
        PCA(3, solver="gram").plan(movie[0])


@pytest.mark.parametrize(("method", "width"), [("all", 0), ("subset", 0), ("lanczos", 7), ("lanczos", 15)])
@pytest.mark.parametrize("spectrum", SPECTRA)
def test_each_eigensolver_keeps_the_promise(monkeypatch, method, width, spectrum):
    monkeypatch.setattr(
        eigen, "_methods", lambda *_: [eigen.Method(method, 0, 0, width), eigen.Method("lanczos", 1, 0, 15)]
    )
    values = with_spectrum(spectrum, 300, 150)
    assert_exact(PCA(5, solver="covariance").fit(values), values)


def test_auto_leaves_krylov_once_it_sees_a_flat_spectrum(tune):
    def priced(matrix, cost, engine):
        seconds = 50.0 if cost.keeps_state else 15.0 if cost.passes == 2 else 10.0  # covariance, gram, krylov
        return dataclasses.replace(fastest(matrix, cost, engine), seconds=seconds)

    tune(scheduler=priced)
    for values, solver in [(with_spectrum("1/i", 500, 700), "krylov"), (with_spectrum("flat", 500, 700), "gram")]:
        pca = PCA(5)
        assert pca.plan(values).solver == "krylov" and pca.fit(values).solver_ == solver
        assert pca.passes_ <= pca.plan(values).passes + 2
        assert_exact(pca, values)


def test_the_regressors_of_a_long_run_count_against_the_budget(tmp_path):
    source = streampca.open(claimed(tmp_path, (20_000_000, 2), (100_000, 2)), detrend=2)
    with pytest.raises(streampca.BudgetError):
        PCA(1, memory="300MB").fit(source)


def test_the_budget_that_made_a_sketch_also_updates_and_merges_it(tmp_path):
    for seed in (0, 1):
        np.save(tmp_path / f"{seed}.npy", np.random.default_rng(seed).standard_normal((150, 20_000), np.float32))
        streampca.fit(tmp_path / f"{seed}.npy", tmp_path / f"{seed}.zarr", n_components=3, solver="sketch", memory=4e7)
    merged = streampca.merge([tmp_path / "0.zarr", tmp_path / "1.zarr"], tmp_path / "both.zarr", memory=4e7)
    updated = streampca.update(tmp_path / "0.zarr", tmp_path / "1.npy", memory=4e7).pca
    assert merged.n_samples_seen_ == updated.n_samples_seen_ == 300 and merged.explained_variance_error_.min() > 1
