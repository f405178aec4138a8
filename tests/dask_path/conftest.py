import socket

import pytest
import servers

from dask_path.rig import Rig, cutting_into

s3, web = servers.s3, servers.web


@pytest.fixture(scope="package")
def rig(tmp_path_factory):
    # Until a test names a server, the workers' S3 endpoint is a port of ours that takes no connection.
    with socket.socket() as nowhere, pytest.MonkeyPatch.context() as patch:
        nowhere.bind(("127.0.0.1", 0))
        servers.isolate(patch, f"http://127.0.0.1:{nowhere.getsockname()[1]}")
        rig = Rig(tmp_path_factory.mktemp("workers"))
        try:
            yield rig
        finally:
            rig.close()


@pytest.fixture
def client(rig):
    return rig.with_two_workers()


@pytest.fixture
def few_tasks(tune):
    tune(scheduler=cutting_into(3))


@pytest.fixture
def two_waves(tune):
    tune(scheduler=cutting_into(10))
