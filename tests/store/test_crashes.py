"""After a kill, a full disk or Ctrl-C at any file operation, the old or the new one is there, whole."""

import os
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import faults
import h5py
import numpy as np
import pytest
import xarray as xr
import zarr
from store.bundles import number_of, numbered

from streampca.errors import InputNotFoundError, StoreError
from streampca.store import atomic
from streampca.store.bundle import Bundle
from streampca.store.checkpoint import Checkpoints
from streampca.store.commit import commit, read
from streampca.store.guard import read_output_attrs
from streampca.store.outputs import create_output

every_fault = pytest.mark.parametrize("fault", ["kill", "full", "interrupt"])


@pytest.fixture
def tmp_path():
    """In memory where there is such a filesystem: these tests sync thousands of files."""
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else None) as folder:
        yield Path(folder).resolve()


def sweep(action, fault, **options):
    """Ctrl-C unwinds as a full disk does, so a sample of its places is enough."""
    return faults.sweep(action, fault, every=5 if fault == "interrupt" else 1, **options)


def empty(folder):
    shutil.rmtree(folder)
    folder.mkdir()


def assert_reported(outcome, fault, name):
    if fault == "full":
        assert isinstance(outcome.error, StoreError), outcome
        assert name in str(outcome.error)
        assert "no space left on device; free some space" in str(outcome.error)
    else:
        assert outcome.killed if fault == "kill" else isinstance(outcome.error, KeyboardInterrupt), outcome


@every_fault
def test_a_first_save_leaves_nothing_or_the_whole_model(tmp_path, fault):
    path = tmp_path / "pca.zarr"

    def save():
        commit(path, numbered(1), overwrite=False)

    for outcome in sweep(save, fault, setup=lambda: empty(tmp_path)):
        assert_reported(outcome, fault, "pca.zarr")
        if fault == "full":
            assert os.listdir(tmp_path) in ([], ["pca.zarr"]), outcome
        if not path.exists():
            with pytest.raises(InputNotFoundError):
                read(path)
            save()
            assert os.listdir(tmp_path) == ["pca.zarr"], outcome
        assert number_of(read(path)[0]) == 1


@every_fault
@pytest.mark.usefixtures("any_filesystem")
def test_a_commit_leaves_the_old_model_or_the_new(tmp_path, fault):
    path, seen = tmp_path / "pca.zarr", set()

    def update():
        commit(path, numbered(2), overwrite=False, replaces=read(path)[1])

    for outcome in sweep(update, fault, setup=lambda: commit(path, numbered(1), overwrite=True)):
        assert_reported(outcome, fault, "pca.zarr")
        was_aside = not path.exists()
        number = number_of(read(path)[0])
        if was_aside or number not in seen:  # xarray is slow, and `read` has checked every byte
            dataset = xr.open_zarr(path, chunks=None)
            assert dataset.attrs["streampca"]["number"] == dataset.components.values.min() == number
        seen.add(number)
        update()
        assert number_of(read(path)[0]) == 2
        assert os.listdir(tmp_path) == ["pca.zarr"], outcome
    assert 1 in seen
    assert 2 in seen or fault == "full"


@pytest.mark.parametrize("fault", ["kill", "full"])
@pytest.mark.parametrize("name", ["out.zarr", "nfs.zarr", "out.h5", "out.npy"])
def test_an_output_is_the_old_one_or_the_new(tmp_path, monkeypatch, fault, name):
    path = tmp_path / name
    if name == "nfs.zarr":
        monkeypatch.setattr(atomic, "exchange", lambda a, b: False)

    def write(number):
        layout = {"shape": (4,), "dtype": "f8", "dims": ["t"], "coords": {}, "chunks": (2,)}
        with create_output(path, "scores", **layout, attrs={"n": number}, overwrite=True, inputs=[]) as writer:
            for start in (0, 2):
                writer.write((slice(start, start + 2),), np.full(2, number))

    def values():
        if name.endswith(".h5"):
            with h5py.File(path) as file:
                return file["scores"][:].tolist()
        return (np.load(path) if name.endswith(".npy") else zarr.open_array(path / "scores", mode="r")[:]).tolist()

    for outcome in sweep(lambda: write(2), fault, setup=lambda: write(1)):
        assert_reported(outcome, fault, name)
        attrs = read_output_attrs(path)
        assert values() in ([[attrs["n"]] * 4] if attrs else [[1] * 4, [2] * 4]), outcome
        write(2)
        assert values() == [2] * 4
        assert os.listdir(tmp_path) == [name], outcome


@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_checkpoint_is_whole_or_absent(tmp_path, fault):
    path = tmp_path / "pca.zarr.partial"

    def job():
        checkpoints = Checkpoints(path, "key")
        for number in (1, 2):
            checkpoints.save("pass", {"sum": np.full(3, number)})
        checkpoints.clear()

    for outcome in sweep(job, fault):
        assert_reported(outcome, fault, "pca.zarr.partial")
        checkpoints = Checkpoints(path, "key")
        found = checkpoints.load("pass")
        assert found is None or found["sum"].tolist() in ([1] * 3, [2] * 3)
        checkpoints.clear()
        assert os.listdir(tmp_path) == [], outcome


def test_a_model_left_aside_opens_in_a_read_only_folder(public_folder, unprivileged, monkeypatch):
    path = public_folder / "pca.zarr"
    commit(path, numbered(1), overwrite=False)
    monkeypatch.setattr(atomic, "exchange", lambda a, b: False)

    def die_between_the_renames():
        os.replace = lambda *paths: os._exit(1)
        commit(path, numbered(2), overwrite=True)

    faults.run(die_between_the_renames)
    public_folder.chmod(0o555)
    assert unprivileged(lambda: number_of(read(path)[0])).result == 1
    assert not path.exists()
    public_folder.chmod(0o755)
    with pytest.raises(StoreError, match="exists"):
        commit(path, numbered(3), overwrite=False)


@pytest.mark.usefixtures("any_filesystem")
def test_a_reader_never_sees_a_mix_during_commits(tmp_path):
    path, done = tmp_path / "pca.zarr", threading.Event()
    commit(path, numbered(0), overwrite=False)

    def keep_reading():
        numbers = []
        while not done.is_set():
            numbers.append(number_of(read(path)[0]))
        return [*numbers, number_of(read(path)[0])]

    with ThreadPoolExecutor() as pool:
        reader = pool.submit(keep_reading)
        try:
            for number in range(1, 41):
                commit(path, numbered(number), overwrite=True)
        finally:
            done.set()
    assert reader.result() == sorted(reader.result())
    assert reader.result()[-1] == 40


@pytest.mark.parametrize("arrays", [1, 40])
def test_everything_is_synced_before_it_appears(tmp_path, monkeypatch, arrays):
    path, synced = tmp_path / "pca.zarr", {}
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.update({os.fstat(descriptor).st_ino: path.exists()}))
    commit(path, Bundle({}, {}, {str(index): np.ones(1) for index in range(arrays)}, {}), overwrite=False)
    assert synced == {file.stat().st_ino: False for file in (path, *path.rglob("*"))} | {tmp_path.stat().st_ino: True}
