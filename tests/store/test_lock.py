import errno
import fcntl
import os
from concurrent.futures import ThreadPoolExecutor

import faults
import pytest
from store.bundles import numbered

from streampca.errors import StoreError
from streampca.store.commit import commit
from streampca.store.lock import locked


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


def test_a_filesystem_without_locks_gets_a_warning(tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOSYS, "not implemented")

    monkeypatch.setattr(fcntl, "flock", unsupported)
    with pytest.warns(RuntimeWarning, match="has no locks"):
        commit(tmp_path / "pca.zarr", numbered(1), overwrite=False)
    assert os.listdir(tmp_path) == ["pca.zarr"]
