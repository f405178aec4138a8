"""Zarr by URL, read by the workers; and secrets, which reach nothing that is kept or shown."""

import base64
import logging
import traceback

import numpy as np
import pytest
import servers
from oracle import assert_exact

import streampca
from dask_path.rig import recording, stored
from streampca import PCA
from streampca.cli import main
from streampca.errors import DataError

PASSWORD, TOKEN = "dummy-password", "dummy-token"
SECRETS = [
    PASSWORD,
    TOKEN,
    servers.SECRET_KEY,
    servers.ACCESS_KEY,
    base64.b64encode(f"me:{PASSWORD}".encode()).decode(),
]


@pytest.fixture
def quick_retries(client):
    def hurry():
        from streampca.formats import urls as remote

        remote.FIRST_WAIT = type(remote.FIRST_WAIT)(milliseconds=1)

    client.run(hurry)


def test_each_solver_reads_s3(rig, client, s3, tmp_path):
    rig.share_s3_settings()
    values = recording((200, 40))
    url = s3.upload(stored(tmp_path / "a.zarr", values, (100, 40)))
    for solver in ("covariance", "gram", "krylov", "sketch", "dask-svd"):
        pca = PCA(3, solver=solver, client=client).fit(url)
        assert_exact(pca, values)
    np.testing.assert_allclose(pca.transform(url), (values - pca.mean_) @ pca.components_.T, atol=1e-9)


def test_requests_that_fail_are_tried_again(client, few_tasks, web, quick_retries, tmp_path):
    values, faults = recording((3000, 20)), [500, 503, "drop", "short", 429]
    stored(tmp_path / "a.zarr", values, (250, 20))
    source = streampca.open(f"{web.url}/a.zarr")
    web.requests.clear()
    web.fault = lambda path, attempt: faults[int(path.split("/")[-2]) % 5] if "/c/" in path and attempt < 2 else None
    assert_exact(PCA(3, client=client).fit(source), values)
    assert len(web.requests) >= 3 * 12


@pytest.mark.parametrize("status", [403, 500])
def test_a_request_that_keeps_failing_is_an_error(client, few_tasks, web, quick_retries, tmp_path, status):
    stored(tmp_path / "a.zarr", recording((3000, 20)), (250, 20))
    source = streampca.open(f"{web.url}/a.zarr")
    web.fault = lambda path, attempt: status if path.endswith("/c/7/0") else None
    with pytest.raises(DataError, match=f"a.zarr: c/7/0 cannot be fetched: the server answered {status}"):
        PCA(3, client=client).fit(source)


@pytest.mark.parametrize("scheme", ["http", "s3"])
def test_no_secret_is_kept_or_shown(rig, client, request, quick_retries, tmp_path, capsys, caplog, scheme):
    caplog.set_level(logging.DEBUG, "streampca")
    values, out = recording((60, 600)), tmp_path / "out"
    out.mkdir()
    parts = [stored(tmp_path / f"{n}.zarr", part, (30, 300)) for n, part in enumerate(np.split(values, 2))]
    if scheme == "http":
        web = request.getfixturevalue("web")
        urls = [f"{web.url.replace('//', f'//me:{PASSWORD}@')}/{n}.zarr?token={TOKEN}" for n in range(2)]
    else:
        bucket = request.getfixturevalue("s3")
        urls = [bucket.upload(part).replace("//", f"//{servers.ACCESS_KEY}:{PASSWORD}@") for part in parts]
    rig.share_s3_settings()
    model, there = str(out / "pca.zarr"), ["--scheduler", rig.address]
    assert (
        main(["fit", urls[0], "-k", "3", "--solver", "gram", "-o", model, "--scores", str(out / "scores.zarr"), *there])
        == 0
    )
    assert main(["update", model, *urls, *there]) == 0
    assert_exact(streampca.load(model), values)
    assert main(["reconstruct", model, urls[1], "-o", str(out / "data.h5"), *there]) == 0
    for path in (model, urls[0]):
        assert main(["info", path]) == main(["info", path, "--json"]) == 0
    assert main(["info", urls[0].replace("0.zarr", "absent.zarr")]) == 1
    if scheme == "http":  # reading the first input again, too
        assert all(TOKEN in query and headers["Authorization"] for _, query, headers in web.requests)
    source = streampca.open(urls[0])
    shown = [repr(source), repr(PCA(2).plan(source)), *capsys.readouterr(), caplog.text, rig.log.read_text()]
    kept = [file.read_bytes().decode("latin-1") for file in out.rglob("*") if file.is_file()]
    assert not [secret for secret in SECRETS for text in shown + kept if secret in text]


def test_no_secret_is_in_an_error_or_the_checkpoint_that_it_leaves(rig, client, two_waves, s3, tmp_path):
    rig.share_s3_settings()
    values, model = recording((6000, 20)), tmp_path / "pca.zarr"
    url = s3.upload(stored(tmp_path / "a.zarr", values, (600, 20)))
    s3.client.put_object(Bucket=s3.name, Key="a.zarr/c/9/0", Body=b"not a chunk")
    url = url.replace("//", f"//{servers.ACCESS_KEY}:{PASSWORD}@")
    with pytest.raises(DataError, match=r"chunk \(9, 0\)") as caught:
        streampca.fit(url, model, client=client, checkpoint_every=0)
    kept = [file.read_bytes().decode("latin-1") for file in tmp_path.glob("pca.zarr.partial/**/*") if file.is_file()]
    texts = [*kept, *traceback.format_exception(caught.value), rig.log.read_text()]
    assert kept and not [secret for secret in SECRETS for text in texts if secret in text]


def test_no_secret_is_in_the_error_of_a_server_that_echoes_it(rig, client, web, quick_retries, tmp_path):
    stored(tmp_path / "a.zarr", recording((600, 20)), (250, 20))
    source = streampca.open(f"{web.url.replace('//', f'//me:{PASSWORD}@')}/a.zarr?token={TOKEN}")
    web.fault = lambda path, attempt: 401
    with pytest.raises(DataError, match="401") as caught:
        PCA(3, client=client).fit(source)
    texts = [*traceback.format_exception(caught.value), rig.log.read_text()]
    assert TOKEN in web.requests[-1][1] and not [secret for secret in SECRETS for text in texts if secret in text]
