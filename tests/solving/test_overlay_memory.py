"""Masks, weights, confounds and scores count against the budget, and a refusal names one that does.

tracemalloc sees every array that NumPy allocates, whether or not its pages are touched, and gives the same on each run.
"""

import re
import shutil
import tracemalloc

import nibabel
import numpy as np
import pytest
import xarray
from oracle import assert_exact

import streampca
from streampca import PCA, BudgetError
from streampca.budget import parse_size
from streampca.execution import reader
from streampca.model import Features, sharing
from streampca.store import zarr_arrays

SHAPE = (128, 128, 128)
SIZE = 128**3
MASK = np.zeros(SHAPE, bool)
MASK[50:60, 50:70, 40:60] = True


def peak_of(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def named_budget(job, too_little=10_000):
    with pytest.raises(BudgetError) as refusal:
        job(too_little)
    return parse_size(re.search(r"--memory (\S+) would do", str(refusal.value))[1])


def assert_named_budget_holds(job, at_most):
    """`job` takes a budget. The first refusal must name one that is enough, and that is not absurd."""
    budget = named_budget(job)
    assert peak_of(lambda: job(budget)) <= budget <= at_most


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("study"), np.random.default_rng(0)
    for name in ("a", "b"):
        np.save(folder / f"{name}.npy", random.integers(0, 1000, (5, *SHAPE), "i2"))
        np.save(folder / f"{name}_confounds.npy", random.standard_normal((5, 1)))
        np.save(folder / f"{name}_mask.npy", MASK)
    np.save(folder / "weights.npy", random.random(SHAPE, "f4"))
    np.save(folder / "plane.npy", MASK[55])
    streampca.fit(folder / "a.npy", folder / "model.zarr", n_components=3, time=0, mask=MASK)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def in_a_folder_that_is_emptied(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    for store in tmp_path.glob("*.zarr"):
        shutil.rmtree(store)


def test_a_masked_model_is_saved_and_opened_without_laying_it_out(study):
    pca = streampca.load(study / "model.zarr")
    assert peak_of(lambda: pca.save("copy.zarr")) < 2 * SIZE  # one component in the input's shape takes 8 × SIZE
    assert peak_of(lambda: streampca.load("copy.zarr")) < 3 * SIZE
    assert_exact(streampca.load("copy.zarr"), np.load(study / "a.npy")[:, MASK])
    assert_named_budget_holds(lambda memory: streampca.load("copy.zarr", memory=memory), 5 * SIZE)


@pytest.mark.parametrize("chunk_bytes", [208, 900, 3000, 1 << 20])
def test_masked_arrays_are_whole_for_other_readers_however_they_are_cut(monkeypatch, chunk_bytes):
    monkeypatch.setattr(zarr_arrays, "CHUNK_BYTES", chunk_bytes)
    monkeypatch.setattr(sharing, "PART_VALUES", 20)
    random = np.random.default_rng(0)
    values, mask, weights = random.random((9, 3, 51)), random.random((3, 51)) < 0.3, random.random(51) + 1
    pca = PCA(3, standardize=True).fit(streampca.open(values, time=0, mask=mask, feature_weights=weights))
    pca.save("model.zarr")
    model = xarray.open_zarr("model.zarr")
    np.testing.assert_array_equal(model.components, pca.shaped_components_)
    np.testing.assert_array_equal(model.feature_weights, np.where(mask, weights, np.nan))
    np.testing.assert_array_equal(model.feature_mean.values[mask], pca.mean_)
    np.testing.assert_array_equal(streampca.load("model.zarr").transform(values), pca.transform(values))


def test_damage_outside_the_mask_is_still_noticed(study):
    shutil.copytree(study / "model.zarr", "model.zarr")
    with open("model.zarr/components/c.1.0.0.0", "r+b") as file:
        file.write(b"\1")
    with pytest.raises(streampca.StoreError, match="checksum"):
        streampca.load("model.zarr")


@pytest.mark.parametrize(
    ("options", "at_most"),
    [
        ({"mask": "a_mask.npy"}, 20),
        ({"mask": "a_mask.npy", "scores": "scores.zarr"}, 30),
        ({"mask": "{stem}_mask.npy", "confounds": "{stem}_confounds.npy"}, 30),
        ({"mask": "a_mask.npy", "feature_weights": "weights.npy", "scores": "scores.npy"}, 50),
        ({"mask": "plane.npy"}, 30),
        ({"mask": "{stem}_mask.npy", "features": "time", "scores": "scores.zarr"}, 30),
    ],
    ids=["mask", "scores", "for each input", "weights", "broadcast mask", "masked samples"],
)
def test_a_refused_fit_names_a_budget_for_its_overlays_and_its_scores(study, options, at_most):
    given = {name: value if name in ("scores", "features") else study / value for name, value in options.items()}
    inputs = [study / "a.npy", study / "b.npy"]

    def fit(memory):
        streampca.fit(inputs, "model.zarr", n_components=2, time=0, memory=memory, **given)

    assert_named_budget_holds(fit, at_most * SIZE)


def test_the_jobs_on_a_masked_model_keep_to_the_budget_that_they_name(study):
    shutil.copytree(study / "model.zarr", model := "model.zarr")
    new = study / "b.npy"
    assert_named_budget_holds(lambda memory: streampca.transform(model, new, "s.zarr", memory=memory), 25 * SIZE)
    assert_named_budget_holds(lambda memory: streampca.reconstruct(model, new, "r.zarr", memory=memory), 70 * SIZE)
    assert_named_budget_holds(lambda memory: streampca.export(model, "maps.nii.gz", memory=memory), 70 * SIZE)
    assert_named_budget_holds(lambda memory: streampca.update(model, new, memory=memory), 25 * SIZE)
    assert streampca.info(model)["n_samples"] == 10


def test_a_mask_that_cannot_fit_is_not_loaded(study):
    def refused():
        with pytest.raises(BudgetError):
            streampca.fit(study / "a.npy", "model.zarr", time=0, feature_weights=study / "weights.npy", memory=4 * SIZE)

    assert peak_of(refused) < SIZE


def test_a_mask_of_floats_is_loaded_as_booleans_a_part_at_a_time():
    nibabel.Nifti1Image(np.where(MASK, 1.0, np.nan), np.eye(4)).to_filename("mask.nii.gz")
    values, opened = np.broadcast_to(np.int16(0), (2, *SHAPE)), []
    assert peak_of(lambda: opened.append(streampca.open(values, time=0, mask="mask.nii.gz"))) < 4 * SIZE
    np.testing.assert_array_equal(opened[0].matrix().features.mask, MASK)


def test_equal_masks_of_many_inputs_are_held_once(study, tmp_path):
    for number in range(20):
        np.lib.format.open_memmap(f"run{number}.npy", "w+", "u1", (2, *SHAPE))  # takes no disk
        (tmp_path / f"mask_run{number}.npy").symlink_to(study / "a_mask.npy")
    source = streampca.open("run*.npy", time=0, mask="mask_{stem}.npy")
    assert len(source.runs) == 20 and source.matrix().overlay_bytes == SIZE


def test_arrays_with_the_same_checksum_are_shared_only_if_equal(monkeypatch):
    monkeypatch.setattr(sharing.google_crc32c, "value", lambda content: 0)
    first, second = sharing.shared(np.zeros(5000)), sharing.shared(np.ones(5000))
    assert not first.any() and second.all() and np.shares_memory(second, sharing.shared(np.ones((50, 100))))


def test_held_batches_are_solved_without_laying_them_out(study):
    values = np.load(study / "a.npy")
    pca = PCA(2, memory=12 * SIZE)

    def learn():
        for _ in range(4):
            pca.partial_fit(streampca.open(values, time=0, mask=MASK))
        assert pca.n_samples_seen_ == 20

    assert peak_of(learn) <= pca.memory
    assert_exact(pca, np.tile(values[:, MASK], (4, 1)))


def test_columns_are_numbered_among_the_kept_features():
    mask = np.random.default_rng(0).random((4, 5, 6)) < 0.5
    box, numbers = (slice(1, 3), slice(0, 5), slice(2, 5)), mask.cumsum().reshape(mask.shape) - 1
    features = Features(("z", "y", "x"), mask.shape, (), mask=mask)
    np.testing.assert_array_equal(features.columns_in(box), numbers[box][mask[box]])


def test_a_plan_covers_the_scores(study):
    plans = []
    for scores in (None, "scores.zarr"):
        options = {"time": 0, "mask": MASK, "n_components": 2, "memory": 15 * SIZE, "threads": 1}
        streampca.fit(study / "a.npy", None, scores=scores, dry_run=True, on_plan=plans.append, **options)
    assert plans[0].peak_memory < plans[1].peak_memory
    assert peak_of(lambda: streampca.fit(study / "a.npy", "m.zarr", scores=scores, **options)) <= plans[1].peak_memory


def test_fit_transform_is_refused_before_it_reads_if_the_scores_do_not_fit(monkeypatch):
    values = np.random.default_rng(0).standard_normal((400_000, 8))
    assert PCA(memory="20MB").fit(values).n_components_ == 8
    with monkeypatch.context() as patch:
        patch.setattr(reader.Reader, "fold", lambda *arguments: pytest.fail("the data was read"))
        budget = named_budget(lambda memory: PCA(memory=memory).fit_transform(values), "20MB")
    assert values.nbytes < peak_of(lambda: PCA(memory=budget).fit_transform(values)) <= budget


def test_sample_weights_count():
    values = np.broadcast_to(np.arange(2_000_000, dtype="f4")[:, None], (2_000_000, 2))
    weights = np.random.default_rng(0).integers(0, 3, len(values), "u1")
    assert_named_budget_holds(lambda memory: PCA(1, memory=memory).fit(values, sample_weight=weights), 40e6)


@pytest.mark.parametrize("solver", ["covariance", "sketch", "gram"])
def test_a_model_that_cannot_be_opened_names_a_budget_for_its_update(solver):
    for seed in (0, 1):
        np.save(f"{seed}.npy", np.random.default_rng(seed).standard_normal((300, 1000)))
    streampca.fit("0.npy", "model.zarr", n_components=3, solver=solver)
    assert_named_budget_holds(lambda memory: streampca.update("model.zarr", "1.npy", memory=memory), 60e6)


def test_opening_a_long_run_holds_its_confounds_once():
    data, confounds = np.random.default_rng(0).normal(size=(2, 1_000_000, 2))
    assert peak_of(lambda: streampca.open(data, confounds=confounds)) < 2 * confounds.nbytes
