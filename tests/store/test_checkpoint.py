import os

import numpy as np
import pytest

from streampca.errors import StoreError
from streampca.store.checkpoint import Checkpoints


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pca.zarr.partial"


def test_the_same_job_gets_its_arrays_back(tmp_path, path):
    first = Checkpoints(path, "key")
    assert first.load("pass/1") is None
    assert os.listdir(tmp_path) == []
    arrays = {"count": np.array(7), "moments.cross": np.random.default_rng(0).normal(size=(5, 5))}
    first.save("pass/1", {"replaced": np.ones(1)})
    first.save("pass/1", arrays)
    second = Checkpoints(path, "key")
    assert not second.stale
    assert second.load("pass/2") is None
    np.testing.assert_equal(second.load("pass/1"), arrays)
    second.clear()
    second.clear()
    assert os.listdir(tmp_path) == []


def test_another_jobs_entries_are_discarded(path):
    Checkpoints(path, "old").save("pass", {"sum": np.ones(3)})
    checkpoints = Checkpoints(path, "new")
    assert checkpoints.stale
    assert checkpoints.load("pass") is None
    assert not path.exists()


def test_damage_to_any_file_discards_the_entry(path):
    checkpoints = Checkpoints(path, "key")
    checkpoints.save("pass", {"sum": np.ones(3)})
    for file in [file for file in path.rglob("*") if file.is_file()]:
        checkpoints.save("pass", {"sum": np.ones(3)})
        file.write_bytes(b"\xff" + file.read_bytes()[1:])
        assert Checkpoints(path, "key").load("pass") is None
        assert not file.exists()


def test_a_folder_that_is_not_ours_is_never_touched(path):
    earlier = Checkpoints(path, "key")
    path.mkdir()
    (path / "thesis.tex").write_text("mine")
    for action in (lambda: Checkpoints(path, "key"), earlier.clear, lambda: earlier.save("pass", {})):
        with pytest.raises(StoreError, match="streampca did not write it"):
            action()
    assert os.listdir(path) == ["thesis.tex"]
