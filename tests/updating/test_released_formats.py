"""Models that earlier releases wrote open whole, give the same scores, know their inputs, and update."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from fixtures.make import DATA, WEIGHTS, long_table, wide_table
from oracle import assert_exact, variances
from privacy import assert_holds_no_sample
from updating.lab import assert_holds, write

import streampca
from streampca.errors import AccuracyError
from streampca.store.bundle import FORMAT

TABLE, MOVIE, MASK = (np.load(DATA / f"{name}.npy") for name in ("table", "movie", "mask"))
SOLVERS = ("covariance", "gram", "krylov", "sketch")
INPUTS = {
    **dict.fromkeys(("sketch", "dask-svd", "held", *(f"weighted-{solver}" for solver in SOLVERS)), TABLE),
    "covariance": MOVIE,
    "rounded": long_table(),
    "lossy-sketch": wide_table(),
}


@pytest.fixture(params=range(1, FORMAT + 1), ids="format {}".format)
def unpacked(request):
    def load(name):
        shutil.unpack_archive(DATA.with_name(f"format-{request.param}") / f"{name}.zip")
        return streampca.load("model.zarr")

    return load


@pytest.mark.parametrize("name", INPUTS)
def test_the_results_and_scores_are_those_that_were_saved_and_stay_so_in_the_present_format(unpacked, name):
    pca, saved = unpacked(name), xr.open_zarr("model.zarr").load()
    pca.save("again.zarr")
    again = xr.open_zarr("again.zarr").load()
    assert (again.attrs["streampca"]["format"], again.streampca["state"]) == (FORMAT, saved.streampca["state"])
    xr.testing.assert_equal(again, saved)
    if Path("scores.npy").exists():
        for model in (pca, streampca.load("again.zarr")):
            scores = model.transform(INPUTS[name][-10:])
            np.testing.assert_allclose(scores, np.load("scores.npy"), atol=200 * np.finfo(scores.dtype).eps)


@pytest.mark.parametrize("name", sorted(set(INPUTS) - {"held", "covariance"}))
def test_saved_again_it_holds_no_sample(unpacked, name):
    pca = unpacked(name)
    pca.save("model.zarr")
    weights = pca.fitted_model.features.weights
    assert_holds_no_sample("model.zarr", INPUTS[name][: pca.n_samples_seen_] * (1 if weights is None else weights))


@pytest.mark.parametrize("name", ["sketch", "dask-svd", "held"])
def test_a_model_of_batches_updates(unpacked, name):
    weights = np.repeat([1, 1 + (name == "held"), 1], 10)
    assert_exact(pca := unpacked(name), TABLE[:20], weights[:20])
    assert pca.solver_ == name.replace("held", "gram")
    streampca.update("model.zarr", write("more.npy", TABLE[20:]), n_components=5)
    assert_exact(streampca.load("model.zarr"), TABLE, weights)


def test_a_model_knows_its_files_its_mask_and_its_weights(unpacked):
    matrix = (MOVIE * np.arange(1, 5))[:, MASK]
    assert_exact(unpacked("covariance"), matrix[:20])
    write("day1.npy", MOVIE[:10])
    write("day2.npy", MOVIE[10:])
    assert streampca.update("model.zarr", "day*.npy").new_samples == 10
    assert_holds(matrix, "model.zarr")


@pytest.mark.parametrize("solver", SOLVERS)
def test_an_update_weighs_the_standardised_features(unpacked, solver):
    is_old = "cancelled" in unpacked(f"weighted-{solver}").summary()
    assert is_old == (xr.open_zarr("model.zarr").streampca["format"] == 1)
    update = streampca.update("model.zarr", [write("moved.npy", TABLE[:20]), write("more.npy", TABLE[20:])])
    assert update.new_samples == 10
    assert_exact(update.pca, TABLE, feature_weights=WEIGHTS)


def test_a_sketch_that_has_discarded_keeps_a_true_bound(unpacked):
    assert unpacked("lossy-sketch").fitted_model.state.lost
    pca = streampca.update("model.zarr", write("more.npy", wide_table()[60:])).pca
    truth = variances(wide_table(), standardize=True, feature_weights=np.resize(WEIGHTS, 60))[:2]
    assert np.all(np.abs(pca.explained_variance_ - truth) <= pca.explained_variance_error_)


def test_rounded_products_update_alone_and_need_their_data_for_more_than_they_bear(unpacked):
    table = long_table()
    assert unpacked("rounded").fitted_model.state.products.rounding
    pca = streampca.update("model.zarr", write("more.npy", table[8000:])).pca
    assert_exact(pca, table)
    assert abs(pca.explained_variance_ - variances(table)[0]) <= pca.explained_variance_error_
    with pytest.raises(AccuracyError, match="at most"):
        streampca.update("model.zarr", n_components=6)
    assert_exact(streampca.update("model.zarr", write("moved.npy", table[:8000]), n_components=6).pca, table)
