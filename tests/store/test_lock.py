import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import faults
import pytest
from store.bundles import numbered

from streampca.errors import StoreError
from streampca.store.atomic import LockedError, locked
from streampca.store.commit import commit


def test_the_holder_may_write_and_nobody_else(tmp_path):
    path, link = tmp_path / "pca.zarr", tmp_path / "link"
    link.symlink_to(path)

    def save():
        return commit(link, numbered(1), overwrite=True)

    with locked(path), ThreadPoolExecutor() as pool:
        save()
        for error in (pool.submit(save).exception(), faults.run(save).error):
            assert isinstance(error, StoreError)
            assert "another streampca job is writing it" in str(error)
    assert faults.run(save).error is None
    assert sorted(os.listdir(tmp_path)) == ["link", "pca.zarr"]


def test_neither_a_dead_process_nor_its_orphan_holds_the_lock(tmp_path):
    path = tmp_path / "pca.zarr"
    wait, release = os.pipe()
    hear, announce = os.pipe()

    def die_leaving_a_worker():
        with locked(path):
            if not os.fork():
                os.write(announce, b".")
                os.read(wait, 1)
            os._exit(1)

    faults.run(die_leaving_a_worker)
    os.read(hear, 1)
    try:
        assert len(os.listdir(tmp_path)) == 1
        with locked(path):
            pass
        assert os.listdir(tmp_path) == []
    finally:
        os.write(release, b".")
        for descriptor in (wait, release, hear, announce):
            os.close(descriptor)


def test_a_plain_flock_as_earlier_releases_take_and_ours_exclude_each_other(tmp_path):
    path, file = tmp_path / "pca.zarr", tmp_path / ".streampca-lock-pca.zarr"
    with file.open("w") as theirs:
        fcntl.flock(theirs, fcntl.LOCK_EX)
        with pytest.raises(LockedError), locked(path):
            pass
    with locked(path), file.open() as theirs, pytest.raises(BlockingIOError):
        fcntl.flock(theirs, fcntl.LOCK_EX | fcntl.LOCK_NB)


def test_a_lock_file_that_another_user_left_is_taken_over(public_folder, unprivileged):
    public_folder.chmod(0o777)
    (public_folder / ".streampca-lock-pca.zarr").touch(0o444)
    assert unprivileged(lambda: commit(public_folder / "pca.zarr", numbered(1), overwrite=False)).error is None
    assert os.listdir(public_folder) == ["pca.zarr"]


def failing_with(code):
    def call(*arguments, **options):
        raise OSError(code, os.strerror(code))

    return call


@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP, errno.EINVAL, errno.EPERM, 524])
def test_a_filesystem_without_locks_gets_a_warning(tmp_path, monkeypatch, code):
    monkeypatch.setattr(fcntl, "flock", failing_with(code))
    with pytest.warns(RuntimeWarning, match="has no locks"):
        commit(tmp_path / "pca.zarr", numbered(1), overwrite=False)
    assert os.listdir(tmp_path) == ["pca.zarr"]


@pytest.mark.parametrize("call", ["fsync", "chmod"])
@pytest.mark.parametrize("code", [errno.ENOSYS, errno.ENOTSUP, 524])
def test_a_model_is_replaced_on_a_filesystem_that_lacks_other_calls(tmp_path, monkeypatch, call, code):
    commit(path := tmp_path / "pca.zarr", numbered(1), overwrite=False)
    before = (path / "zarr.json").read_bytes()
    monkeypatch.setattr(os, call, failing_with(code))
    commit(path, numbered(2), overwrite=True)
    assert os.listdir(tmp_path) == ["pca.zarr"] and (path / "zarr.json").read_bytes() != before


@pytest.mark.parametrize(("module", "call"), [(fcntl, "flock"), (os, "fsync")])
def test_a_failing_disk_is_not_taken_for_a_missing_call(tmp_path, monkeypatch, module, call):
    monkeypatch.setattr(module, call, failing_with(errno.EIO))
    with pytest.raises(StoreError, match="input/output error"):
        commit(tmp_path / "pca.zarr", numbered(1), overwrite=False)
