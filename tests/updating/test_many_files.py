"""Acquisitions and images that span files, through a model's whole life."""

import shutil

import numpy as np
import pytest
from microscopes import by_channel, noise, ome_set, scanimage, split_acquisition
from oracle import variances

import streampca
from streampca.errors import DataError, OutputExistsError

VOLUMES = noise(15, 4, 2)  # in files of 7 frames, most of which end inside a volume
KEPT = VOLUMES[:, :3]
IMAGE = noise(8, 1, 2, dtype=np.uint16)


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.zarr"


def assert_has(model, *parts):
    rows, pca = np.concatenate([part.reshape(len(part), -1) for part in parts]), streampca.load(model)
    assert pca.n_samples_seen_ == len(rows)
    np.testing.assert_allclose(pca.explained_variance_, variances(rows)[:2], rtol=1e-6)


def fit(inputs, model, solver="covariance", **options):
    streampca.PCA(2, solver=solver).fit(streampca.open(inputs, **options)).save(model)


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_an_acquisition_grows_file_by_file_and_another_follows(tmp_path, model, solver):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7, [1, 2])
    fit(folder / "*.tif", model, solver)
    for files, count in (([3], 5), ([4, 5], 9), ([6], 10), ([7, 8, 9], 15)):
        split_acquisition(folder, VOLUMES, 7, files)
        streampca.update(model)
        assert_has(model, KEPT[:count])
    for path in (None, *folder.iterdir()):
        assert not streampca.update(model, path).added
    split_acquisition(folder, other := noise(5, 4, 2, seed=1), 7, acquisition=2)
    streampca.update(model)
    assert_has(model, KEPT, other[:, :3])
    assert streampca.load(model).transform(folder / "*.tif").shape == (20, 2)


def test_files_that_are_given_one_at_a_time_lose_no_volume(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7)
    paths = sorted(folder.iterdir())
    fit(paths[:2], model)
    for number, path in enumerate(paths[2:]):
        paths[number].unlink()  # cleared away once the model has it
        streampca.update(model, path)
        assert not streampca.update(model).added
    assert_has(model, KEPT)


def test_the_last_file_may_grow(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES[:7], 20)
    fit(folder / "*.tif", model)
    split_acquisition(folder, VOLUMES, 20, [2, 3])
    streampca.update(model)
    assert_has(model, KEPT)


def test_a_copied_or_moved_acquisition_is_known(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7, [1, 2])
    fit(folder / "*.tif", model, "gram")
    split_acquisition(folder, VOLUMES, 7, [3, 4, 5])
    streampca.update(model)
    shutil.copytree(folder, tmp_path / "copy")
    assert not streampca.update(model, tmp_path / "copy/*.tif").added
    split_acquisition(folder.rename(tmp_path / "moved"), VOLUMES, 7, [6, 7, 8, 9])
    streampca.update(model, tmp_path / "moved/*.tif")
    assert_has(model, KEPT)


def test_steps_along_time_span_the_acquisition_which_then_cannot_grow(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7, range(1, 6))
    fit(folder / "*.tif", model, normalize="dff")
    assert_has(model, KEPT[:9] / KEPT[:9].mean(axis=0) - 1)
    split_acquisition(folder, VOLUMES, 7, [6])
    with pytest.raises(DataError, match="has grown"):
        streampca.update(model)


def test_a_rewritten_file_of_an_acquisition_is_noticed(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7)
    fit(folder / "*.tif", model)
    split_acquisition(folder, VOLUMES + 1, 7, [4])
    with pytest.raises(DataError, match="rewritten"):
        streampca.update(model)


def test_a_watch_keeps_up_with_an_acquisition_that_never_pauses(tmp_path, model):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 7, [1, 2])
    fit(folder / "*.tif", model)
    looks = streampca.watch(model, every=0.001)
    for number in range(3, 10):
        split_acquisition(folder, VOLUMES, 7, [number])
        (folder / f"m_00001_{number + 1:05}.tif").write_bytes(b"II+\0")  # only just begun
        next(looks)
    assert_has(model, KEPT[:14])


@pytest.mark.parametrize("solver", ["covariance", "gram"])
def test_an_image_is_known_by_any_of_its_files_and_gains_those_that_arrive(tmp_path, model, solver):
    ome_set(folder := tmp_path / "a", [IMAGE], by_channel)
    for path in folder.glob("*[78].ome.tif"):
        path.rename(tmp_path / path.name)
    fit(folder / "*.tif", model, solver, unwritten="skip")
    for pattern in ("*.tif", "m_Ch2_000003.ome.tif", "*[12].ome.tif", "*Ch1*"):
        assert not streampca.update(model, folder / pattern).added
    for path in tmp_path.glob("*.tif"):
        path.rename(folder / path.name)
    streampca.update(model, folder / "*.tif")
    ome_set(tmp_path / "b", [IMAGE[::-1] + 5], by_channel)
    streampca.update(model, tmp_path / "b/m_Ch2_000002.ome.tif")
    assert_has(model, IMAGE, IMAGE + 5)


@pytest.mark.parametrize("per_file", [1, 2])
def test_a_model_of_some_files_of_an_image_gains_the_rest(tmp_path, model, per_file):
    ome_set(folder := tmp_path / "a", [IMAGE], lambda _, t, z, c: f"{t // per_file}.ome.tif")
    fit(folder / "[012].ome.tif", model, "gram")
    assert_has(model, IMAGE[: 3 * per_file])
    streampca.update(model, folder / "*.tif")
    assert_has(model, IMAGE)


def test_no_file_of_an_image_is_written_over(tmp_path, model):
    ome_set(folder := tmp_path / "a", [IMAGE], by_channel)
    fit(first := folder / "m_Ch1_000001.ome.tif", model)
    (tmp_path / "scores.npy").symlink_to(folder / "m_Ch2_000005.ome.tif")
    with pytest.raises(OutputExistsError, match="is the input"):
        streampca.load(model).transform(first, out=tmp_path / "scores.npy", overwrite=True)
    with pytest.raises(OutputExistsError, match="is the input"):
        streampca.export(model, folder / "m_Ch2_000005.ome.tif", overwrite=True)


def test_a_file_that_completes_no_volume_is_said_to_wait(tmp_path, model, caplog):
    split_acquisition(folder := tmp_path / "day", VOLUMES, 2, range(1, 7))
    fit(folder / "*.tif", model)
    split_acquisition(folder, VOLUMES, 2, [7])
    assert not streampca.update(model).added
    assert caplog.text.count("00007.tif completes no volume") == 1


def test_the_first_slice_of_a_slow_stack_is_taken_once_and_no_other_depth_joins_it(tmp_path, model):
    settings = {"hChannels.channelSave": "[1;2]", "hStackManager.numSlices": 3, "hStackManager.framesPerSlice": 12}
    frames = VOLUMES.reshape(-1, 2, *VOLUMES.shape[-2:])
    for number, count in enumerate([5, 10, 10]):
        own = range(5 * number, 5 * number + 5)
        path = tmp_path / f"s_00001_{number + 1:05}.tif"
        scanimage(path, frames[own], settings | {"hScan2D.logFramesPerFile": 5}, numbers=[n + 1 for n in own])
        streampca.update(model) if number else fit(tmp_path / "*.tif", model)
        assert_has(model, frames[:count])
