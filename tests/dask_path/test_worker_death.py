"""A worker is killed. This file comes last, which saves starting another."""

import os
import signal

import dask.array as da
import numpy as np
import pytest
from oracle import assert_exact

from dask_path.rig import recording, stored
from streampca import PCA


@pytest.mark.parametrize("solver", ["covariance", "dask-svd"])
def test_a_worker_that_is_killed_changes_no_bit(rig, client, two_waves, tmp_path, solver):
    values, trigger = recording((6000, 30)), tmp_path / "trigger"
    workers = {process.pid for process in rig.processes}

    def die_once(block, block_id):
        if block_id[0] == 6 and trigger.exists() and os.getpid() in workers:
            trigger.unlink()
            os.kill(os.getpid(), signal.SIGKILL)
        return block

    array = da.from_zarr(stored(tmp_path / "a.zarr", values, (500, 30))).map_blocks(die_once, meta=values[:0])
    calm = PCA(4, solver=solver, client=client).fit(array)
    trigger.touch()
    pca = PCA(4, solver=solver, client=client).fit(array)
    assert len(client.nthreads()) == 1
    assert_exact(pca, values)
    np.testing.assert_array_equal(pca.components_, calm.components_)
