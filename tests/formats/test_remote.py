import base64
import pickle
import threading
from datetime import timedelta

import numpy as np
import pytest
import servers
import zarr
from array_checks import assert_reads, read, values
from zarr.codecs import GzipCodec

from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.formats import urls
from streampca.formats.zarr.reader import list_arrays, open_file

s3, web = servers.s3, servers.web
pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.ZarrUserWarning")
DATA = values((12, 6))
LAYOUTS = {"plain": {}, "sharded": {"shards": (8, 6)}, "library": {"compressors": [GzipCodec(), GzipCodec()]}}
LAYOUTS["sharded-library"] = LAYOUTS["sharded"] | LAYOUTS["library"]


def write(folder, layout="plain", data=DATA):
    return zarr.create_array(folder / "data.zarr", data=data, chunks=(4, 3), **LAYOUTS[layout])


def is_chunk(path):
    return "/c/" in path


def everything_said(error):
    """The text of an exception and of all that it was raised from or during, shown or not."""
    return "" if error is None else repr(error) + everything_said(error.__cause__) + everything_said(error.__context__)


@pytest.mark.parametrize(
    "url, shown",
    [
        ("https://user:pass@host:8000/a/b.zarr?sig=1#part", "https://host:8000/a/b.zarr"),
        ("https://token@host/a", "https://host/a"),
        ("https://user:p@ss@host/a", "https://host/a"),
        ("s3://key:se/cr+et@bucket/a.zarr", "s3://bucket/a.zarr"),
        ("http://host:80/a@b/c.zarr", "http://host:80/a@b/c.zarr"),
        ("http://[::1]:80/a@b?x=y@z", "http://[::1]:80/a@b"),
        ("gs://bucket/a@b", "gs://bucket/a@b"),
    ],
)
def test_the_public_part_of_a_url(url, shown):
    assert urls.is_url(url)
    assert urls.public(url) == shown


def test_paths_are_not_urls():
    for path in ("data.zarr", "/a/b?c", "run:1/x@y", "folder/s3://x"):
        assert (urls.is_url(path), urls.public(path)) == (False, path)
    with pytest.raises(UsageError, match=r"^ftp://127.0.0.1/a: only s3"):
        open_file("ftp://user:secret@127.0.0.1/a", None)


def test_s3(s3, tmp_path):
    group, holed = zarr.create_group(tmp_path / "data.zarr"), DATA.copy()
    holed[4:8] = 0
    for layout, options in LAYOUTS.items():
        group.create_array(layout, data=holed, chunks=(4, 3), **options)
    url = s3.upload(tmp_path / "data.zarr")
    s3.client.put_object(Bucket=s3.name, Key="data.zarr/")  # as the S3 console marks a folder
    arrays = list_arrays(url)
    assert [array.header.name for array in arrays] == [f"{url}:{layout}" for layout in sorted(LAYOUTS)]
    for array in arrays:
        np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(array))), holed)
        assert list(array.stored(0)) == [2, 0, 2]
    array = open_file(f"{url}/plain/", None)
    stamp = array.stamp()
    assert array.stamp() == stamp
    s3.client.delete_object(Bucket=s3.name, Key="data.zarr/plain/c/0/0")
    assert array.stamp() != stamp
    assert list(array.stored(0)) == [1, 0, 2]
    with pytest.raises(InputNotFoundError):
        open_file(f"{url}-mistyped", None)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_a_404_is_a_missing_chunk(web, tmp_path, layout):
    written = write(tmp_path, layout)
    written[8:] = 0
    array = open_file(f"{web.url}/data.zarr", None)
    assert_reads(array, written[...])
    assert (list(array.stored(0)), array.stamp()) == ([2, 2, 0], None)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("fault", [500, 503, 429, "drop"])
def test_passing_faults_are_retried(web, tmp_path, layout, fault):
    write(tmp_path, layout)
    web.fault = lambda path, attempt: fault if attempt < 2 else None
    np.testing.assert_array_equal(read(open_file(f"{web.url}/data.zarr", None)), DATA)


def test_a_body_that_is_cut_short_is_fetched_again(web, tmp_path):
    write(tmp_path)
    web.fault = lambda path, attempt: "short" if attempt == 0 else None
    np.testing.assert_array_equal(read(open_file(f"{web.url}/data.zarr", None)), DATA)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(
    "fault, cause", [(500, "500"), (403, "403"), (401, "401"), ("drop", "connection"), ("short", "cut short")]
)
def test_lasting_faults_are_errors_that_hold_no_secret(web, tmp_path, layout, fault, cause):
    write(tmp_path, layout)
    array = open_file(web.url.replace("://", "://alice:hunter2@") + "/data.zarr?signature=sesame", None)
    assert array.header.name == array.header.location == f"{web.url}/data.zarr"
    web.fault = lambda path, attempt: fault if path.endswith("c/1/0") else None
    with pytest.raises(DataError, match=f"cannot be fetched: .*{cause}") as caught:
        read(array)
    basic = base64.b64encode(b"alice:hunter2").decode()
    said = everything_said(caught.value) + repr(array.header)
    assert not [secret for secret in ("alice", "hunter2", "sesame", basic) if secret in said]
    assert {(query, headers["Authorization"]) for _, query, headers in web.requests} == {
        ("signature=sesame", f"Basic {basic}")
    }


def test_a_failure_within_a_shard_that_the_library_reads_holds_no_secret(web, tmp_path):
    write(tmp_path, "sharded-library")
    array = open_file(f"{web.url}/data.zarr?signature=sesame", None)
    web.fault = lambda path, attempt: 401 if is_chunk(path) and attempt else None  # the index comes first
    with pytest.raises(DataError, match=r"cannot be fetched: .*401") as caught:
        read(array, np.s_[0:4, 0:3])
    assert "sesame" not in everything_said(caught.value)


def test_a_refusal_by_s3_holds_no_credential(web):
    web.fault = lambda path, attempt: 403
    for url, key in [
        ("s3://bucket/a.zarr", servers.ACCESS_KEY),
        ("s3://dummy-id:dummy/word@bucket/a.zarr", "dummy-id"),
    ]:
        with pytest.raises(DataError, match=r"^s3://bucket/a\.zarr: .*403 Forbidden") as caught:
            open_file(url, None)
        assert key in web.requests[-1][2]["Authorization"]
        assert "dummy" not in everything_said(caught.value)


def test_a_failed_probe_is_not_an_unwritten_chunk(web, tmp_path):
    write(tmp_path)
    web.fault = lambda path, attempt: 403 if is_chunk(path) else None
    with pytest.raises(DataError, match="403"):
        open_file(f"{web.url}/data.zarr", None).stored(0)


def test_a_timeout_is_an_error(web, tmp_path, monkeypatch):
    write(tmp_path)
    array, released = open_file(f"{web.url}/data.zarr", None), threading.Event()
    monkeypatch.setattr(urls, "TIMEOUT", timedelta(milliseconds=50))
    web.fault = lambda path, attempt: released.wait() and "drop"
    try:
        with pytest.raises(DataError, match="timed out"):
            read(pickle.loads(pickle.dumps(array)))  # a copy makes its own client
    finally:
        released.set()


def test_several_requests_are_in_flight(web, tmp_path):
    write(tmp_path)
    array, all_six = open_file(f"{web.url}/data.zarr", None), threading.Barrier(6, timeout=10)

    def wait_for_the_others(path, attempt):
        all_six.wait()

    web.fault = wait_for_the_others
    np.testing.assert_array_equal(read(array), DATA)


def test_neighbours_in_a_shard_share_a_request(web, tmp_path):
    zarr.create_array(tmp_path / "data.zarr", data=DATA, chunks=(1, 1), shards=(12, 6))
    np.testing.assert_array_equal(read(open_file(f"{web.url}/data.zarr", None)), DATA)
    assert sum(is_chunk(path) for path, _, _ in web.requests) == 2


@pytest.mark.parametrize("version", [2, 3])
def test_a_group_on_a_server_that_cannot_list(web, tmp_path, version):
    zarr.create_group(tmp_path / "data.zarr", zarr_format=version).create_array("g/x", data=DATA)
    url = f"{web.url}/data.zarr"
    with pytest.raises(UsageError, match=r"cannot be listed.*--dataset"):
        open_file(url, None)
    np.testing.assert_array_equal(read(open_file(url, "g/x")), DATA)
    zarr.consolidate_metadata(tmp_path / "data.zarr")
    assert open_file(url, None).header.dataset == "g/x"
