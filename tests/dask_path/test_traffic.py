"""What travels, and what is computed where."""

import collections
import os
import pickle
import threading
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from oracle import assert_exact

from dask_path.rig import cutting_into, recording
from streampca import PCA
from streampca.errors import UsageError
from streampca.execution import cluster


@pytest.fixture
def sent(monkeypatch):
    """The size of each pass as it goes to the cluster."""
    sizes, start = [], cluster._Waves.__init__

    def measure(self, client, packed, *others):
        sizes.append(len(pickle.dumps(packed)))
        start(self, client, packed, *others)

    monkeypatch.setattr(cluster._Waves, "__init__", measure)
    return sizes


def logged(values, chunks, folder):
    """A Dask array whose blocks are read from a file, each leaving a line in `folder`/log when it is computed."""
    np.save(folder / "values.npy", values)

    def block(block_info):
        place = block_info[None]
        with open(folder / "log", "a") as log:
            print(os.getpid(), *place["chunk-location"], file=log)
        return np.load(folder / "values.npy")[tuple(slice(*ends) for ends in place["array-location"])]

    return da.map_blocks(block, chunks=da.core.normalize_chunks(chunks, values.shape), meta=values[:0, :0])


def test_a_pass_over_a_file_holds_none_of_its_values(client, tmp_path, sent):
    # Large enough that this process looks at a block first, to choose the precision.
    values = recording((9000, 512)).astype(np.float32)
    np.save(tmp_path / "a.npy", values)
    pca = PCA(3, solver="covariance", client=client).fit(tmp_path / "a.npy")
    np.testing.assert_allclose(pca.mean_, values.mean(0, dtype=float), rtol=1e-7)
    assert sent and max(sent) < 20_000


@pytest.mark.parametrize("kind", ["numpy", "memmap", "frame", "zarr", "dask"])
def test_values_in_this_process_stay_here(client, tmp_path, sent, kind):
    values = recording((3000, 20))
    np.save(tmp_path / "a.npy", values)
    data = {
        "numpy": lambda: values,
        "memmap": lambda: np.load(tmp_path / "a.npy", mmap_mode="r"),
        "frame": lambda: pd.DataFrame(values),
        "zarr": lambda: zarr.create_array({}, data=values),
        "dask": lambda: da.from_array(values, (500, 20)),
    }[kind]()
    pca = PCA(3, client=client).fit(data)
    assert_exact(pca, values)
    np.testing.assert_allclose(pca.transform(data), (values - pca.mean_) @ pca.components_.T, atol=1e-9)
    assert not sent


@pytest.mark.parametrize(
    ("solver", "shape", "chunks"),
    [
        ("covariance", (3000, 20), (250, 7)),
        ("covariance", (3000, 20), ((700, 100, 900, 1300), 20)),
        ("dask-svd", (3000, 20), (250, 20)),
        ("krylov", (3000, 100), (500, 100)),
        ("gram", (30, 3000), (10, 500)),
        ("gram", (30, 3000), (5, 3000)),
    ],
)
def test_a_dask_array_is_computed_once_a_pass_by_the_workers(client, few_tasks, tmp_path, solver, shape, chunks):
    values = recording(shape)
    array = logged(values, chunks, tmp_path)
    pca = PCA(3, solver=solver, client=client).fit(array)
    assert_exact(pca, values)
    lines = [line.split(" ", 1) for line in (tmp_path / "log").read_text().splitlines()]
    assert list(collections.Counter(block for _, block in lines).values()) == [pca.passes_] * array.npartitions
    assert str(os.getpid()) not in {process for process, _ in lines}


def test_a_persisted_array_is_waited_for_and_not_computed_again(client, few_tasks, tmp_path):
    values = recording((3000, 20))
    array = logged(values, (750, 20), tmp_path)
    # Each block depends on all the others, so the cluster is still at work when the fit starts.
    persisted = client.persist(
        array.map_blocks(lambda block: time.sleep(0.03) or block, meta=values[:0]).rechunk((-1, 5))
    )
    assert_exact(PCA(3, client=client).fit(persisted), values)
    assert len((tmp_path / "log").read_text().splitlines()) == array.npartitions


def test_an_array_that_cannot_be_sent_is_refused(client):
    lock = threading.Lock()
    array = da.ones((100, 4)).map_blocks(lambda block: block * lock.locked(), name="locked")
    with pytest.raises(UsageError, match="the Dask array cannot be sent to the workers"):
        PCA(2, client=client).fit(array)


def test_the_scheduler_holds_two_waves_and_is_left_empty(rig, client, tmp_path, monkeypatch, tune):
    tune(scheduler=cutting_into(40))
    scheduler, held, finish = rig.cluster.scheduler, [], cluster._Waves.finish
    monkeypatch.setattr(cluster._Waves, "finish", lambda *given: held.append(len(scheduler.tasks)) or finish(*given))
    for number in range(40):
        np.save(tmp_path / f"{number}.npy", recording((10, 8), number))
    PCA(3, client=client).fit(tmp_path / "*.npy")
    assert len(held) == 5 and max(held) <= 36
    deadline = time.monotonic() + 30
    while scheduler.tasks and time.monotonic() < deadline:
        time.sleep(0.01)
    assert not scheduler.tasks
