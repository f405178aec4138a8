"""People share models, so no state may hold a sample. Only the wide batches that exact updates need are kept."""

import pickle

import numpy as np
import pytest
from oracle import assert_exact
from privacy import assert_holds_no_sample, assert_none_is_a_sample
from updating.lab import recording, write

import streampca
from streampca import PCA
from streampca.store.checkpoint import Checkpoints

SOLVERS = ("covariance", "gram", "krylov", "sketch", "dask-svd")


def samples(rows, features):
    values = recording(rows, features) - 99
    values[:, :2] = 7  # for each leading constant feature, QR passes one row on as it is
    return values


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("shape", [(80, 30), (12, 30), (40, 700)])
@pytest.mark.parametrize("settings", [{}, {"center": False}, {"standardize": True}])
def test_after_a_fit_an_update_of_one_row_and_a_merge(solver, shape, settings):
    values, half = samples(*shape), shape[0] // 2
    settings = {"n_components": 3, "solver": solver, **settings}
    streampca.fit(write("a.npy", values[:half]), "a.zarr", **settings)
    assert_holds_no_sample("a.zarr", values[:half])
    streampca.update("a.zarr", write("one.npy", values[half : half + 1]))
    assert_holds_no_sample("a.zarr", values[: half + 1])
    streampca.fit(write("b.npy", values[half + 1 :]), "b.zarr", **settings)
    assert_exact(streampca.merge(["a.zarr", "b.zarr"], "both.zarr"), values)
    assert_holds_no_sample("both.zarr", values)


@pytest.mark.parametrize("solver", ["covariance", "sketch", "dask-svd"])
def test_after_rows_that_came_one_by_one_in_a_pickle_too(solver):
    values, pca = samples(30, 20), PCA(3, solver=solver)
    for row in values:
        pca.partial_fit(row[None])
    pickled = pickle.dumps(pca)
    assert not any(row[2:].tobytes() in pickled for row in values)
    pca.save("m.zarr")
    assert_holds_no_sample("m.zarr", values)


def test_after_a_switch_to_a_sketch_that_has_room_for_more_rows():
    values = samples(40, 700)
    streampca.fit(write("a.npy", values[:20]), "m.zarr", n_components=3, solver="gram")
    streampca.update("m.zarr", write("b.npy", values[20:]), solver="sketch")
    assert_holds_no_sample("m.zarr", values[20:])


@pytest.mark.parametrize("solver", SOLVERS)
def test_the_mean_keeps_its_second_part(solver):
    values = np.rint(recording(60, 5) * 8) / 8 + 1e13
    streampca.fit(write("a.npy", values[:31]), "m.zarr", n_components=3, solver=solver)
    assert_exact(streampca.update("m.zarr", write("b.npy", values[31:])).pca, values)


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_in_a_checkpoint(monkeypatch, solver):
    values, saved = samples(4000, 300), []
    monkeypatch.setattr(Checkpoints, "save", lambda self, name, arrays: saved.extend(arrays.values()))
    streampca.fit(write("a.npy", values), "m.zarr", n_components=3, solver=solver, checkpoint_every=0, memory="16MB")
    vectors = [array.reshape(-1, 300) for array in saved if array.shape[-1:] == (300,)]
    assert_none_is_a_sample(np.vstack(vectors), values)


@pytest.mark.parametrize("solver", SOLVERS)
def test_values_too_small_to_square_are_still_refused_when_their_mean_is_zero(solver):
    with pytest.raises(streampca.DataError, match="too small"):
        PCA(1, solver=solver).fit(np.array([[1, 2], [-1, -2]] * 4) * 1e-200)
