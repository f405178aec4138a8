"""A worker of many threads uses only as many as the budget has room for."""

import threading

import dask.array as da
import numpy as np
import pytest
from oracle import assert_exact

from dask_path.rig import Rig, cutting_into, recording, stored
from streampca import PCA

THREADS = 16


@pytest.fixture(scope="module")
def large_worker(tmp_path_factory):
    rig = Rig(tmp_path_factory.mktemp("large"))
    try:
        rig.start_worker(THREADS)
        rig.client.wait_for_workers(1, timeout=60)
        yield rig.client
    finally:
        rig.close()


def test_the_solver_is_that_of_workers_of_one_thread(client, large_worker):
    data = da.zeros((500_000, 4000), chunks=(500, -1), dtype=np.float32)
    small, large = (PCA(50, memory="2GB", client=each).plan(data) for each in (client, large_worker))
    assert small.solver == large.solver == "covariance"
    assert 1 < large.schedule.threads < THREADS and large.schedule.bytes < 2e9


@pytest.mark.parametrize(("solver", "memory"), [("covariance", "40MB"), ("dask-svd", "185MB")])
def test_a_pass_keeps_to_the_threads_of_its_plan(large_worker, tmp_path, tune, solver, memory):
    def note_thread(block):
        (tmp_path / f"thread-{threading.get_ident()}").touch()
        return block

    tune(scheduler=cutting_into(40))
    values = recording((8000, 200))
    array = da.from_zarr(stored(tmp_path / "a.zarr", values, (200, 200))).map_blocks(note_thread, meta=values[:0])
    pca = PCA(4, solver=solver, memory=memory, client=large_worker)
    planned = pca.plan(array).schedule.threads
    assert_exact(pca.fit(array), values)
    assert 1 < len(list(tmp_path.glob("thread-*"))) <= planned < THREADS
