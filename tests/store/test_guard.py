import errno
import os
from pathlib import Path

import h5py
import pytest
import zarr
from store.bundles import numbered

from streampca.errors import OutputExistsError, StoreError, UsageError
from streampca.store.commit import commit
from streampca.store.guard import check_output, replacing


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """A working folder with one of everything."""
    monkeypatch.chdir(tmp_path)
    for folder in ("raw", "empty", "links"):
        os.mkdir(folder)
    Path("raw/day1.npy").write_text("data")
    os.symlink("raw/day1.npy", "soft.npy")
    os.symlink("../raw/day1.npy", "links/day1.npy")
    os.symlink("raw", "shortcut")
    os.link("raw/day1.npy", "hard.npy")
    os.mkfifo("pipe")
    zarr.open_group("data.zarr").create_array("movie", shape=(1,), dtype="f4")
    h5py.File("matlab.npy", "w", userblock_size=1024).close()
    for name in ("pca.zarr", "annotated.zarr"):
        commit(name, numbered(1), overwrite=False)
    Path("annotated.zarr/notes.txt").write_text("mine")
    Path("pca.zarr/.DS_Store").touch()


@pytest.mark.usefixtures("lab")
def test_overwrite_has_limits():
    for output, given, message in [
        ("raw/day1.npy", "raw/day1.npy", "is the input"),
        ("soft.npy", "raw/day1.npy", "is the input"),
        ("hard.npy", "soft.npy", "is the input"),
        ("pca.zarr/", f"file://{os.getcwd()}/pca.zarr", "is the input"),
        ("shortcut", "soft.npy", "holds the input"),
        ("links", "links/day1.npy", "holds the input"),
        (".", "raw/day1.npy", "holds the input"),
        ("pca.zarr", "pca.zarr/components", "holds the input"),
        ("data.zarr/pca.zarr", "data.zarr", "inside the store of the input"),
        ("data.zarr/pca.zarr", "data.zarr/movie", "inside the store of the input"),
        ("pca.zarr/report.html", "soft.npy", "replaced as a whole"),
        ("raw", "gone.npy", "a folder that streampca did not write"),
        ("data.zarr", "soft.npy", "a folder that streampca did not write"),
        ("annotated.zarr", "soft.npy", "holds notes.txt"),
        ("matlab.npy", "soft.npy", "an HDF5 file that streampca did not write"),
        ("pipe", "soft.npy", "a pipe"),
        ("nowhere/pca.zarr", "soft.npy", "nowhere does not exist"),
    ]:
        with pytest.raises(StoreError, match=message):
            check_output(output, overwrite=True, inputs=[given])


@pytest.mark.usefixtures("lab")
def test_what_may_be_replaced_still_needs_overwrite():
    inputs = ["data.zarr/movie", "s3://bucket/data.zarr"]
    check_output("raw/new.zarr", overwrite=False, inputs=[*inputs, "raw/day1.npy"])
    for output in ("pca.zarr", "hard.npy", "empty"):
        check_output(output, overwrite=True, inputs=inputs)
        with pytest.raises(OutputExistsError, match=r"--force \(overwrite=True"):
            check_output(output, overwrite=False, inputs=inputs)


def test_a_url_is_refused_without_being_repeated():
    with pytest.raises(UsageError, match="must be local paths") as caught:
        check_output("s3://key:secret@bucket/pca.zarr", overwrite=True, inputs=[])
    assert "secret" not in str(caught.value)


def test_what_is_read_only_is_refused(public_folder, unprivileged):
    (public_folder / "kept.npy").touch(0o444)
    for mode, name in [(0o777, "kept.npy"), (0o555, "new.npy")]:
        public_folder.chmod(mode)
        outcome = unprivileged(lambda name=name: check_output(public_folder / name, overwrite=True, inputs=[]))
        assert isinstance(outcome.error, StoreError)
        assert "is read-only" in str(outcome.error)


@pytest.mark.parametrize("name", ["maps.nii.gz", "m" * 248 + ".nii.gz"], ids=["short", "longest"])
def test_a_file_is_replaced_only_on_success(tmp_path, name):
    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(StoreError, match="no space left"), replacing(path, overwrite=True, inputs=[]) as temporary:
        temporary.write_text("ne")
        raise OSError(errno.ENOSPC, "full")
    assert (os.listdir(tmp_path), path.read_text()) == ([name], "old")
    with replacing(path, overwrite=True, inputs=[]) as temporary:
        assert temporary.parent == tmp_path
        assert temporary.name.endswith(".nii.gz")
        temporary.write_text("new")
    assert (os.listdir(tmp_path), path.read_text()) == ([name], "new")


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    path = tmp_path / "report.html"
    with pytest.raises(OutputExistsError), replacing(path, overwrite=False, inputs=[]) as temporary:
        temporary.write_text("ours")
        path.write_text("theirs")
    assert path.read_text() == "theirs"
