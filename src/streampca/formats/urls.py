"""Zarr stores by URL, through obstore.

obstore's exceptions quote the request and the server's answer, and either can hold a secret. So none is chained or
quoted: errors are raised outside the `except` block, with a cause in our own words.
"""

import base64
import collections
import functools
import http
import itertools
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from datetime import timedelta
from typing import Any, TypeVar
from urllib.parse import unquote

from streampca import costs
from streampca.errors import DataError, UsageError, require
from streampca.formats.chunked.codecs import Bytes
from streampca.formats.zarr.stores import ForbiddenError, RejectedError, Request, Span, Store, Tag

RETRIES = 6
FIRST_WAIT = timedelta(milliseconds=200)
TIMEOUT = timedelta(seconds=120)

_Answer = TypeVar("_Answer")
# Not urlsplit: it raises on odd brackets, and the secret key in s3://key:secret@bucket can hold a slash.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?:(?P<user>[^/?#]*|[^/?#:\[]*:(?!\d+/)[^?#@]*)@)?"
    r"(?P<place>[^?#]*)(?P<query>\?[^#]*)?",
    re.IGNORECASE,
)
_CAUSES = {
    r"timed ?out|kind: Timeout": "the request timed out",
    r"credential|token|/latest/": "no credentials were found",
    r"range": "the server did not send the range of bytes asked for",
    r"connect|dns|sending request": "the connection failed",
    r"body": "the answer was cut short",
}


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def public(url: str) -> str:
    """`url` less its user info, query and fragment. A path is returned as it is."""
    parts = _URL.match(url)
    return f"{parts['scheme']}://{parts['place']}" if parts else url


def describe_failure(error: Exception) -> str:
    """Why a request failed, with nothing copied from the exception's text."""
    message = f"status {getattr(error, 'status', '')}, {error}"  # aiohttp has it as an attribute
    if status := re.search(r"status(?: code)?:? ([45]\d\d)\b", message):
        phrases = {known.value: known.phrase for known in http.HTTPStatus}
        return f"the server answered {status[1]} {phrases.get(int(status[1]), '')}".strip()
    known = (cause for sign, cause in _CAUSES.items() if re.search(sign, message, re.IGNORECASE))
    return next(known, f"the request failed ({type(error).__name__})")


def failed_request(error: Exception, message: str, remedy: str) -> DataError:
    """`message`, the cause and `remedy` as an error to raise outside the `except` block."""
    cause = describe_failure(error)
    if cause == _CAUSES["range"]:
        remedy = "Shards are read in parts, so download the store, or use a server that sends ranges"
    if "403" in cause or isinstance(error, PermissionError):
        return ForbiddenError(
            f"{message}: {cause}. {remedy}. Some servers answer so for a file that is absent, unless you may list them"
        )
    return (RejectedError if re.search(r"answered 4(?!08|29)", cause) else DataError)(f"{message}: {cause}. {remedy}")


def split_url(url: str) -> tuple[str, str] | None:
    """The URL of the folder above, with the same secret parts, and the last name. None at the host or bucket."""
    parts = _URL.match(url)
    assert parts
    above, slash, name = parts["place"].rstrip("/").rpartition("/")
    return (url[: parts.start("place")] + above + (parts["query"] or ""), unquote(name)) if slash else None


def in_flight(
    get: Callable[[str, Span], _Answer], requests: Iterable[Request[Tag]], count: int
) -> Iterator[tuple[Tag, _Answer | None]]:
    """The answers in order, with `count` requests under way at once."""
    pool = ThreadPoolExecutor(count)
    waiting: collections.deque[tuple[Tag, Future[_Answer | None]]] = collections.deque()
    try:
        for tag, key, span in requests:
            waiting.append((tag, pool.submit(get, key, span) if key else pool.submit(lambda: None)))
            if len(waiting) == count:
                yield waiting[0][0], waiting.popleft()[1].result()
        while waiting:
            yield waiting[0][0], waiting.popleft()[1].result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


class Remote(Store):
    """Its pickle holds the whole URL, since a cluster's workers need it."""

    in_flight = 8
    request_cost = costs.WEB_REQUEST
    byte_cost = costs.DOWNLOAD

    def __init__(self, url: str, name: str | None = None) -> None:
        self._url = url
        self.name = self.location = name or public(url)
        self._is_web = url.lower().startswith(("http://", "https://"))
        if not self._is_web and not url.lower().startswith(("s3://", "gs://")):
            remedy = "Give its path instead" if url.lower().startswith("file:") else "Copy it here first"
            raise UsageError(f"{self.name}: only s3://, gs://, https:// and http:// are read. {remedy}")
        require("obstore", "remote")

    def __reduce__(self) -> tuple[Any, ...]:
        return Remote, (self._url, self.name)

    def parent(self) -> tuple[Store, str] | None:
        split = split_url(self._url)
        return split and (Remote(split[0], self.name), split[1])

    @functools.cached_property
    def _client(self) -> Any:
        stores = require("obstore.store", "remote")
        parts = _URL.match(self._url)
        assert parts
        scheme = parts["scheme"].lower()
        url = f"{scheme}://{parts['place'].rstrip('/')}"
        user, _, password = map(unquote, (parts["user"] or "").partition(":"))
        options: dict[str, Any] = {"timeout": TIMEOUT}
        backoff = {"init_backoff": FIRST_WAIT, "max_backoff": 25 * FIRST_WAIT, "base": 2}
        retry = {"max_retries": RETRIES, "backoff": backoff, "retry_timeout": 2 * TIMEOUT}
        settings = {"client_options": options, "retry_config": retry}
        if self._is_web:
            options["allow_http"] = scheme == "http"
            if user:
                basic = base64.b64encode(f"{user}:{password}".encode()).decode()
                options["default_headers"] = {"Authorization": f"Basic {basic}"}
            return stores.HTTPStore.from_url(url + (parts["query"] or ""), **settings)
        if scheme == "gs":
            return stores.GCSStore.from_url(url, **settings)
        config = {"access_key_id": user, "secret_access_key": password} if user else {}
        names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
        if endpoint := next(filter(None, map(os.environ.get, names)), None):
            config["endpoint"] = endpoint
            options["allow_http"] = endpoint.startswith("http://")
        return stores.S3Store.from_url(url, config=config, **settings)

    def _ask(self, key: str, call: Callable[[], _Answer]) -> _Answer | None:
        try:
            return call()
        except FileNotFoundError:  # how obstore reports a 404, and nothing else
            return None
        except Exception as error:
            failure = self._failed(error, key)
        raise failure

    def _failed(self, error: Exception, key: str) -> DataError:
        remedy = "Check the URL, the network and the credentials, then run again"
        return failed_request(error, f"{self.name}: {key or 'it'} cannot be fetched", remedy)

    def failure(self, error: Exception, key: str) -> DataError | None:
        ours = isinstance(error, require("obstore.exceptions", "remote").BaseError | OSError)
        return self._failed(error, key) if ours else None

    def _get(self, key: str, span: Span) -> Bytes | None:
        part = span and ({"suffix": span[1]} if span[0] < 0 else (span[0], sum(span)))
        options = {"range": part} if part else {}
        return self._ask(key, lambda: memoryview(self._client.get(key, options=options).bytes()))

    def fetch(self, requests: Iterable[Request[Tag]]) -> Iterator[tuple[Tag, Bytes | None]]:
        return in_flight(self._get, requests, self.in_flight)

    def present(self, requests: Iterable[tuple[Tag, str]]) -> Iterator[Tag]:
        heads = in_flight(self._head, ((tag, key, None) for tag, key in requests), 4 * self.in_flight)
        return (tag for tag, head in heads if head is not None)

    def _head(self, key: str, _: Span) -> Any:
        return self._ask(key, lambda: self._client.head(key))

    def folders(self, path: str) -> list[str] | None:
        if self._is_web:
            return None
        try:
            listing = self._ask(path, lambda: self._client.list_with_delimiter(path or None))
        except ForbiddenError:  # listing a bucket is a permission of its own
            return None
        return sorted(map(posixpath.basename, listing["common_prefixes"])) if listing else []

    def files(self, path: str, versions: bool = False) -> Iterator[tuple[str, str]] | None:
        if self._is_web:
            return None
        objects = self._objects(path)
        try:
            return itertools.chain(list(itertools.islice(objects, 1)), objects)
        except ForbiddenError:
            return None

    def _objects(self, path: str) -> Iterator[tuple[str, str]]:
        pages = self._ask(path, lambda: iter(self._client.list(path or None, chunk_size=1000))) or iter(())
        while page := self._ask(path, lambda: next(pages, None)):
            for entry in page:
                version = f"{entry['size']}:{entry['last_modified']}:{entry['e_tag']}"
                yield entry["path"].removeprefix(posixpath.join(path, "")), version

    def for_library(self) -> Any:
        from zarr.storage import ObjectStore

        return ObjectStore(self._client, read_only=True)
