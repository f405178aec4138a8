"""Bad data and bad addresses."""

import itertools
import os
import socket

import dask
import numpy as np
import pytest

import streampca
from dask_path.rig import recording, stored
from streampca import PCA
from streampca.errors import DataError, UsageError


def message(call):
    with pytest.raises(DataError) as caught:
        call()
    return type(caught.value), str(caught.value)


@pytest.mark.parametrize(
    ("solver", "fault"),
    [
        *itertools.product(["covariance", "gram", "transform"], ["NaN", "damage"]),
        ("dask-svd", "NaN"),
        ("krylov", "infinity"),
        ("sketch", "NaN"),
    ],
)
def test_bad_data_gets_the_message_of_one_machine(rig, client, few_tasks, tmp_path, solver, fault):
    values = recording((600, 24))
    model = PCA(2).fit(values)
    values[310, 7] = {"NaN": np.nan, "infinity": np.inf, "damage": 0}[fault]
    path = stored(tmp_path / "a.zarr", values, (150, 12))
    if fault == "damage":
        (tmp_path / "a.zarr/c/2/0").write_bytes(b"not a chunk")
    logged = rig.log.stat().st_size

    def run(**where):
        if solver == "transform":
            streampca.transform(model, path, tmp_path / "out.zarr", **where)
        else:
            streampca.fit(path, tmp_path / "out.zarr", n_components=2, solver=solver, **where)

    here = message(run)
    assert message(lambda: run(client=client)) == here
    assert ("chunk (2, 0)" if fault == "damage" else "[310, 7]") in here[1]
    assert os.listdir(tmp_path) == ["a.zarr"]
    assert b"Traceback" not in rig.log.read_bytes()[logged:]


def test_a_store_that_workers_cannot_see_is_not_read_as_its_fill_value(client, tmp_path):
    # This link leads to the working folder of whichever process follows it.
    if not os.path.exists("/proc/self/cwd"):
        pytest.skip("needs /proc")
    stored(tmp_path / "a.zarr", recording((600, 24)), (50, 24))
    with (
        pytest.MonkeyPatch.context() as patch,
        pytest.raises(DataError, match=r"a\.zarr does not exist for the worker"),
    ):
        patch.chdir(tmp_path)
        PCA(2, client=client).fit("/proc/self/cwd/a.zarr")


def test_a_scheduler_that_is_not_there():
    with socket.socket() as nowhere, dask.config.set({"distributed.comm.timeouts.connect": "100ms"}):
        nowhere.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{nowhere.getsockname()[1]}"
        with pytest.raises(DataError, match=f"cannot reach the scheduler at {address}"):
            PCA(1, client=address).fit(np.eye(3))


@pytest.mark.parametrize("given", [8786, "", "pigeon://me:hush@127.0.0.1:1"])
def test_what_is_no_client_is_refused(given):
    with pytest.raises(UsageError, match="scheduler's address") as caught:
        PCA(1, client=given).fit(np.eye(3))
    assert "hush" not in str(caught.value)


def test_a_closed_client_is_refused(rig):
    closed = type(rig.client)(rig.address, set_as_default=False)
    closed.close()
    with pytest.raises(UsageError, match="the client is closed"):
        PCA(1, client=closed).fit(np.eye(3))
