"""Batches, and what may change between them."""

import os
import pickle

import numpy as np
import pytest
from oracle import assert_exact, variances
from updating.lab import SOLVERS, assert_within_bound, recording, write

import streampca
from streampca import PCA
from streampca.errors import AccuracyError, BudgetError, DataError, NotFittedError, OutputExistsError, UsageError

VALUES = recording(40, 8)
ATTRIBUTES = [name for name in vars(PCA) if name.endswith("_") and not name.startswith("_")]


@pytest.mark.parametrize("solver", SOLVERS)
def test_one_row_at_a_time_with_fewer_components_until_enough_have_come(solver):
    pca = PCA(4, solver=solver)
    for count, row in enumerate(VALUES, 1):
        pca.partial_fit(row[None])
        if count in (1, 2, 3, 17):
            assert (pca.n_components_, pca.n_samples_seen_) == (min(count, 4), count)
    assert_exact(pca, VALUES)


def test_a_batch_may_be_reused_by_its_caller_and_may_overflow_the_buffer():
    values, batch, pca = recording(20_000, 4), np.empty((100, 4)), PCA(2)
    for start in range(0, len(values), 100):
        batch[:] = values[start : start + 100]
        pca.partial_fit(batch)
    assert_exact(pca, values)


def test_batches_may_differ_in_type_and_be_weighted():
    whole, pca = recording(30, 5, dtype=np.int16), PCA(3)
    pca.partial_fit(whole[:5]).partial_fit(whole[5:10]).partial_fit(whole[10:15].astype(np.float32))
    pca.partial_fit(whole[15:20].tolist()).partial_fit(whole[20:], sample_weight=np.arange(10))
    pca.partial_fit(whole, sample_weight=np.zeros(30))
    assert_exact(pca, whole, [1] * 20 + list(range(10)))


def test_counts_and_products_of_bytes_do_not_overflow_across_a_save():
    values = np.random.default_rng(0).integers(0, 256, (100_000, 3), np.uint8)
    PCA().partial_fit(values[:50_000]).save("m.zarr")
    assert_exact(streampca.load("m.zarr").partial_fit(values[50_000:]), values)


def test_an_iterator_is_read_once_and_may_have_empty_batches():
    batches = iter([VALUES[:0], VALUES[:1], VALUES[1:30], VALUES[:0], VALUES[30:]])
    pca = PCA(3).fit(batches)
    assert_exact(pca, VALUES)
    with pytest.raises(DataError, match="only once"):
        pca.fit(batches)
    with pytest.raises(UsageError, match="only once"):
        pca.fit_transform(iter([VALUES]))
    assert_exact(pca, VALUES)


def test_an_iterator_is_read_with_its_options():
    movie, mask = recording(30, (3, 4)), np.arange(12).reshape(3, 4) % 3 > 0
    pca = PCA(3).fit(streampca.open(iter(np.split(movie, 3)), time=0, mask=mask))
    assert_exact(pca, movie[:, mask])


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_a_batch_may_be_dropped_whole(solver):
    gaps = VALUES[:1] * [np.nan, *[1] * 7]
    batches = iter([gaps, VALUES[:10], gaps, VALUES[10:]])
    assert_exact(PCA(3, solver=solver).fit(streampca.open(batches, missing="drop-samples")), VALUES)


def test_a_bad_batch_in_an_iterator_keeps_those_before_it():
    pca = PCA(3)
    with pytest.raises(DataError, match="NaN"):
        pca.partial_fit(iter([VALUES[:10], VALUES[10:20], VALUES[20:22] * np.nan]))
    assert_exact(pca, VALUES[:20])


@pytest.mark.parametrize("solver", ["covariance", "gram", "sketch", "dask-svd"])
def test_a_refused_batch_changes_nothing(solver):
    pca = PCA(3, solver=solver).partial_fit(VALUES[:10]).partial_fit(VALUES[10:12])
    for bad in (np.nan, np.inf, 1e200):
        batch = VALUES[:3].copy()
        batch[2, 5] = bad
        with pytest.raises(DataError):
            pca.partial_fit(batch)
    for batch, weights in [(VALUES[:3, :7], None), (VALUES[0], None), (VALUES[:0], None), (VALUES[:2], [1, -1])]:
        with pytest.raises((DataError, UsageError)):
            pca.partial_fit(batch, sample_weight=weights)
    assert_exact(pca.partial_fit(VALUES[12:]), VALUES)


@pytest.mark.parametrize(("name", "value"), [("center", False), ("standardize", True), ("ddof", 0)])
def test_a_setting_that_the_sums_depend_on_is_refused_at_the_next_batch(name, value):
    pca = PCA(3).partial_fit(VALUES[:2]).partial_fit(VALUES[2:4])
    before = getattr(pca, name)
    setattr(pca, name, value)
    with pytest.raises(UsageError, match=f"{name} cannot change"):
        pca.partial_fit(VALUES[4:6])
    setattr(pca, name, before)
    assert_exact(pca, VALUES[:4])


def test_batches_under_a_mask_of_samples_are_not_joined():
    kept = np.array([True, False, True, True])
    pca = PCA(2).partial_fit(streampca.open(VALUES[:4], time=1, features="time", mask=kept))
    for start in (4, 8, 12):
        pca.partial_fit(VALUES[start : start + 4])
    assert_exact(pca, VALUES[:16][np.tile(kept, 4)])


@pytest.mark.parametrize("solver", ["covariance", "sketch", "dask-svd"])
def test_k_changes_without_the_data(solver):
    PCA(2, solver=solver).fit(write("a.npy", VALUES)).save("m.zarr")
    os.remove("a.npy")
    pca = streampca.load("m.zarr")
    for count in (6, 1, 0.99, None, "mle", "gavish-donoho"):
        pca.n_components = count
        assert pca.n_components_ == PCA(count).fit(VALUES).n_components_
        assert_exact(pca, VALUES)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_k_of_a_wide_model_moves_freely_up_to_what_was_found(solver):
    pca = PCA(4, solver=solver).fit(write("a.npy", VALUES))
    for count in (1, 4, 2, 3):
        pca.n_components = count
        assert pca.n_components_ == count
        assert_exact(pca, VALUES)
    pca.n_components = 6
    with pytest.raises(AccuracyError, match="holds k = 4"):
        _ = pca.components_
    assert pca.partial_fit("a.npy").n_components_ == 6
    assert_exact(pca, VALUES)


@pytest.mark.parametrize("after", SOLVERS[1:])
@pytest.mark.parametrize("before", ["covariance", "gram", "dask-svd"])
def test_the_solver_changes_at_the_next_batch(before, after):
    pca = PCA(8, solver=before).fit(write("a.npy", VALUES[:30]))
    pca.solver = after
    assert pca.partial_fit(write("b.npy", VALUES[30:])).solver_ == after
    assert_exact(pca, VALUES)


def test_buffered_rows_are_not_lost_to_a_solver_that_cannot_take_them():
    pca = PCA(3).partial_fit(VALUES[:2]).partial_fit(VALUES[2:4])
    pca.solver = "gram"
    with pytest.raises(DataError, match="solver='sketch'"):
        pca.partial_fit(VALUES[4:6])
    assert_exact(pca, VALUES[:4])
    pca.solver = "sketch"
    assert pca.partial_fit(VALUES[4:6]).solver_ == "sketch"


@pytest.mark.parametrize("solver", SOLVERS)
def test_attributes_saving_and_pickling_read_no_input(solver):
    pca = PCA(3, solver=solver).partial_fit(write("a.npy", VALUES[:20])).partial_fit(write("b.npy", VALUES[20:30]))
    pca.partial_fit(VALUES[30:32]).partial_fit(VALUES[32:34])
    os.remove("a.npy")
    os.remove("b.npy")
    copy = pickle.loads(pickle.dumps(pca))
    pca.save("m.zarr")
    for other in (copy, streampca.load("m.zarr")):
        for name in ATTRIBUTES:
            np.testing.assert_array_equal(getattr(other, name), getattr(pca, name), name)
    assert_exact(pca, VALUES[:34])


def test_a_pickle_does_not_carry_the_array_that_was_fitted():
    values = recording(20_000, 4)
    assert len(pickle.dumps(PCA(2).fit(values))) < values.nbytes / 50


def test_attributes_mean_what_they_do_in_scikit_learn():
    ours, spectrum = PCA(3).fit(iter(np.split(VALUES, 4))), variances(VALUES)
    np.testing.assert_allclose(ours.singular_values_**2, 39 * spectrum[:3])
    np.testing.assert_allclose(ours.noise_variance_, noise := spectrum[3:].mean())
    np.testing.assert_allclose(np.linalg.eigvalsh(ours.get_covariance())[::-1], [*spectrum[:3], *[noise] * 5])
    np.testing.assert_allclose(ours.mean_, VALUES.mean(axis=0))
    np.testing.assert_allclose(ours.var_, VALUES.var(axis=0))
    np.testing.assert_allclose(PCA(standardize=True).fit(VALUES).scale_, VALUES.std(axis=0, ddof=1))
    assert (ours.scale_, ours.n_features_in_, ours.n_samples_seen_) == (None, 8, 40)


def test_an_unfitted_model_has_no_attributes():
    assert not any(hasattr(PCA(), name) for name in ATTRIBUTES)
    with pytest.raises(NotFittedError):
        PCA().save("m.zarr")


def test_changing_an_attribute_in_place_does_not_change_the_state():
    pca = PCA(3).partial_fit(VALUES[:20])
    for name in ("mean_", "var_", "explained_variance_", "singular_values_"):
        getattr(pca, name)[:] = 0
    assert_exact(pca.partial_fit(VALUES[20:]), VALUES)


def test_only_the_same_unchanged_model_is_saved_over_without_overwrite():
    PCA(3).fit(VALUES[:20]).save("m.zarr")
    first, second = streampca.load("m.zarr"), streampca.load("m.zarr")
    first.partial_fit(VALUES[20:30]).save("m.zarr")
    with pytest.raises(OutputExistsError, match="someone has changed"):
        second.partial_fit(VALUES[30:]).save("m.zarr")
    with pytest.raises(OutputExistsError, match="overwrite"):
        first.fit(VALUES[30:]).save("m.zarr")
    assert_exact(streampca.load("m.zarr"), VALUES[:30])


def test_wide_batches_are_kept_in_few_arrays_until_they_outgrow_the_budget():
    values, pca, count = np.random.default_rng(0).random((400, 10_000)), PCA(3, memory="20MB"), 0
    with pytest.raises(BudgetError, match="solver='sketch'"):
        for count in range(0, len(values), 5):
            pca.partial_fit(values[count : count + 5])
    pca.memory = None
    assert pca.n_samples_seen_ == count
    assert len(pca.fitted_model.held) < 10
    pca.solver = "sketch"
    assert_within_bound(pca.partial_fit(values[count : count + 5]), values[: count + 5])


def test_arrays_with_equal_checksums_are_not_confused():
    blanks = [np.zeros((2, 8)), VALUES[:10], np.zeros((5, 8))]
    pca = PCA(3, solver="gram").fit(blanks).partial_fit(VALUES[10:])
    assert_exact(pca, np.vstack([*blanks, VALUES[10:]]))


def test_an_array_that_was_changed_after_a_wide_fit_is_noticed():
    values = VALUES[:20].copy()
    pca = PCA(3, solver="gram").fit(values)
    values[7, 3] += 1
    with pytest.raises(DataError, match="rewritten"):
        pca.partial_fit(VALUES[20:])
    np.testing.assert_allclose(pca.explained_variance_, variances(VALUES[:20])[:3])
