"""What merges, and what is refused."""

import os
import pickle
import shutil

import numpy as np
import pytest
from oracle import assert_exact
from updating.lab import append, assert_holds, fit, recording, write, write_frames

import streampca
from streampca import PCA
from streampca.errors import DataError, OutputExistsError, UsageError

VALUES = recording(90)


def test_shares_merge_without_their_data_and_keep_their_record():
    for number, share in enumerate(np.split(VALUES[:60], 3)):
        fit(write(f"data/{number}.npy", share), f"share{number}.zarr")
    os.rename("data", "moved")
    assert streampca.merge("share*.zarr", "m.zarr", n_components=5).n_components_ == 5
    write("moved/3.npy", VALUES[60:])
    assert streampca.update("m.zarr", "moved/*.npy").new_samples == 30
    assert_holds(VALUES)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_shares_of_one_file_merge_and_the_file_may_grow(solver):
    write("a.h5", VALUES[:60])
    fit("a.h5", "1.zarr", solver=solver, select="30:60")
    fit("a.h5", "2.zarr", solver=solver, select=":30")
    streampca.merge(["1.zarr", "2.zarr"], "m.zarr")
    append("a.h5", VALUES[60:])
    streampca.update("m.zarr", "a.h5")
    assert_holds(VALUES)


def test_shares_across_space_together_are_the_whole_file():
    movie = recording(8, (4, 5))
    write("a.npy", movie)
    for number, select in enumerate([":,:1", ":,1:"]):
        fit("a.npy", f"{number}.zarr", time=0, features="time", select=select)
    streampca.merge(["0.zarr", "1.zarr"], "m.zarr")
    assert not streampca.update("m.zarr", "a.npy").changed
    assert_holds(movie.reshape(8, -1).T)


@pytest.mark.parametrize("solver", ["gram", "krylov", "dask-svd"])
@pytest.mark.parametrize("order", [1, -1])
def test_only_a_model_that_has_no_state_to_add_is_read_again(solver, order):
    batches = PCA(3).partial_fit(VALUES[:50])
    other = PCA(3, solver=solver).partial_fit(write("a.npy", VALUES[50:80]))
    held = PCA(3, solver="gram").partial_fit(VALUES[80:])
    first, *others = [batches, other, held][::order]
    first.solver = "covariance"
    assert_exact(first.merge(*others), VALUES)


@pytest.mark.parametrize("solver", ["covariance", "gram", "sketch", "dask-svd"])
def test_a_merge_changes_neither_model_even_as_it_goes_on(solver):
    first, second = (PCA(3, solver=solver).partial_fit(share) for share in (VALUES[:30], VALUES[30:60]))
    assert_exact(first.merge(second).partial_fit(VALUES[60:]), VALUES)
    assert_exact(first.merge().partial_fit(VALUES[30:]), VALUES)
    assert_exact(first, VALUES[:30])
    assert_exact(second, VALUES[30:60])


def refused(message, first, second):
    with pytest.raises(DataError, match=message):
        first.merge(second)


@pytest.mark.parametrize("setting", [{"center": False}, {"standardize": True}, {"whiten": True}, {"ddof": 0}])
def test_other_settings_are_refused(setting):
    refused(f"differ in {next(iter(setting))}", PCA().fit(VALUES[:40]), PCA(**setting).fit(VALUES[40:]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"select": ":,1:"}, "shape"),
        ({"mask": np.arange(6) > 0}, "mask"),
        ({"feature_weights": np.arange(6.0)}, "weights"),
        ({"normalize": "zscore"}, "normalize"),
        ({"detrend": 1}, "detrend"),
        ({"confounds": np.sin(np.arange(50))}, "confounds"),
    ],
)
def test_other_features_or_steps_are_refused(options, message):
    refused(message, PCA().fit(VALUES[:40]), PCA().fit(streampca.open(VALUES[40:], **options)))


def test_an_exact_model_does_not_become_a_sketch_unasked():
    refused("only one is a sketch", PCA().fit(VALUES[:40]), PCA(solver="sketch").fit(VALUES[40:]))


def test_shared_files_are_refused_under_any_name():
    write("a.npy", VALUES[:60])
    shutil.copy("a.npy", "copy.npy")
    os.symlink("a.npy", "link.npy")
    first = PCA().fit(["a.npy", write("b.npy", VALUES[60:])])
    for other in ("a.npy", "copy.npy", streampca.open("link.npy", select="50:55"), VALUES[:60]):
        refused("would count twice", first, PCA().fit(other))


def test_an_earlier_snapshot_of_a_file_is_refused():
    values = recording(3000)
    refused("shares", PCA().fit(write("a.npy", values)), PCA().fit(write("snapshot.npy", values[:2000])))


def test_stacks_that_share_a_frame_are_refused():
    write_frames("a", recording(6, (5, 6), dtype=np.uint16))
    refused("shares", PCA().fit("a/frame[0-3].tif"), PCA().fit("a/frame[3-5].tif"))


@pytest.mark.parametrize("solver", ["covariance", "gram", "sketch"])
def test_models_that_descend_from_the_same_batches_are_refused(solver):
    first = PCA(3, solver=solver).partial_fit(VALUES[:30])
    refused("shares", first, first)
    refused("shares", first.merge(PCA(3, solver=solver).partial_fit(VALUES[30:60])), first)
    first.save("m.zarr")
    second = pickle.loads(pickle.dumps(first)).partial_fit(VALUES[30:60])
    refused("shares", streampca.load("m.zarr").partial_fit(VALUES[60:]), second)


def test_equal_means_and_variances_are_not_shared_data():
    rising, falling = np.array([[0, 0], [1, 1]] * 40), np.array([[0, 1], [1, 0]] * 40)
    for make in (PCA.fit, PCA.partial_fit):
        assert_exact(make(PCA(), rising).merge(make(PCA(), falling)), np.vstack([rising, falling]))


def test_the_command_refuses_mistakes_and_writes_nothing():
    fit(write("a.npy", VALUES[:40]), "1.zarr")
    fit(write("b.npy", VALUES[40:]), "2.zarr")
    with pytest.raises(DataError, match="twice"):
        streampca.merge(["1.zarr", "2.zarr", "1.zarr"], "m.zarr")
    with pytest.raises(UsageError, match="6 or fewer"):
        streampca.merge(["1.zarr", "2.zarr"], "m.zarr", n_components=7)
    with pytest.raises(OutputExistsError, match="is the input"):
        streampca.merge(["1.zarr", "2.zarr"], "1.zarr", overwrite=True)
    assert sorted(os.listdir()) == ["1.zarr", "2.zarr", "a.npy", "b.npy"]
