"""Servers on loopback. To use the fixtures in a test module: `s3, web = servers.s3, servers.web`."""

import http.server
import logging
import os
import threading
import uuid
from datetime import timedelta
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

from streampca.formats import urls

ACCESS_KEY, SECRET_KEY = "dummy-access-key", "dummy-secret-key"


def isolate(monkeypatch, endpoint):
    """Dummy credentials and one endpoint, so that no client asks a metadata service, a proxy or any other host."""
    for name in list(os.environ):
        if name.upper().startswith(("AWS_", "GOOGLE_")) or name.upper().endswith("_PROXY"):
            monkeypatch.delenv(name)
    settings = {
        "AWS_ACCESS_KEY_ID": ACCESS_KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(urls, "FIRST_WAIT", timedelta(milliseconds=1))


class Bucket:
    def __init__(self, endpoint):
        import boto3

        self.name = f"bucket-{uuid.uuid4().hex}"
        self.client = boto3.Session().client("s3", endpoint_url=endpoint)
        self.client.create_bucket(Bucket=self.name)

    def upload(self, folder):
        """Copy a folder into the bucket, and give its URL."""
        folder = Path(folder)
        for file in filter(Path.is_file, folder.rglob("*")):
            key = file.relative_to(folder.parent).as_posix()
            self.client.put_object(Bucket=self.name, Key=key, Body=file.read_bytes())
        return f"s3://{self.name}/{folder.name}"


@pytest.fixture
def s3(monkeypatch):
    """An empty `Bucket` on moto's server. Processes started afterwards inherit the way to it."""
    from moto.server import ThreadedMotoServer

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        isolate(monkeypatch, endpoint)
        yield Bucket(endpoint)
    finally:
        server.stop()


class FlakyServer(http.server.ThreadingHTTPServer):
    """Serves a folder at `url`, with ranges.

    `fault(path, attempt)` is asked before each answer. It returns None to answer properly, a status, "drop" to close
    the connection, or "short" to send half of the body. `attempt` counts the earlier requests for that path.
    """

    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root = Path(root)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda path, attempt: None
        self.requests = []
        """The path, query and headers of each."""

    def handle_error(self, request, client_address):
        """A client that has given up is no error here."""


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        path = unquote(url.path)
        attempt = sum(seen == path for seen, _, _ in self.server.requests)
        self.server.requests.append((path, url.query, self.headers))
        fault, file = self.server.fault(path, attempt), self.server.root / path.lstrip("/")
        if isinstance(fault, int):  # real servers echo requests too
            self._answer(fault, f"{self.path} {self.headers}".encode())
        elif fault == "drop":
            return
        elif not file.is_file():
            self._answer(404, b"")
        elif wanted := self.headers["Range"]:
            data, (first, last) = file.read_bytes(), wanted.removeprefix("bytes=").split("-")
            part = range(len(data))[
                slice(int(first), int(last) + 1 if last else None) if first else slice(-int(last), None)
            ]
            span = f"bytes {part.start}-{part.stop - 1}/{len(data)}"
            self._answer(206, data[part.start : part.stop], fault, span)
        else:
            self._answer(200, file.read_bytes(), fault)

    do_HEAD = do_GET

    def _answer(self, status, body, fault=None, span=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"constant"')  # without one, a client cannot resume a body
        if span:
            self.send_header("Content-Range", span)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2] if fault == "short" else body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A `FlakyServer` for `tmp_path`. It is also the S3 endpoint (`s3://a/b` is the file `a/b`), with no listing."""
    with FlakyServer(tmp_path) as server:
        isolate(monkeypatch, server.url)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
