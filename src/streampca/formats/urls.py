"""URLs: telling them from paths, leaving their secrets out of messages, and connecting to them.

Most commands import this module, so obstore is imported only when a connection is made.
"""

import base64
import http
import os
import re
from datetime import timedelta
from typing import Any
from urllib.parse import unquote

from streampca.errors import require

RETRIES = 6
FIRST_WAIT = timedelta(milliseconds=200)
TIMEOUT = timedelta(seconds=120)
NO_RANGES = "the server did not send the range of bytes asked for"

# Not urlsplit: it raises on odd brackets, and the secret key in s3://key:secret@bucket can hold a slash.
_URL = re.compile(
    r"(?P<scheme>[a-z][a-z0-9+.-]+)://(?:(?P<user>[^/?#]*|[^/?#:\[]*:(?!\d+/)[^?#@]*)@)?"
    r"(?P<place>[^?#]*)(?P<query>\?[^#]*)?",
    re.IGNORECASE,
)
_CAUSES = {
    r"timed ?out|kind: Timeout": "the request timed out",
    r"credential|token|/latest/": "no credentials were found",
    r"range": NO_RANGES,
    r"connect|dns|sending request": "the connection failed",
    r"body": "the answer was cut short",
}


def is_url(text: str) -> bool:
    return _URL.match(text) is not None


def public(url: str) -> str:
    """Return `url` without its user info, query and fragment, which may be secret. A path is returned as it is."""
    parts = _URL.match(url)
    return f"{parts['scheme']}://{parts['place']}" if parts else url


def describe_failure(error: Exception) -> str:
    """Say why a request failed in our own words: the exception quotes the request, which may hold a secret."""
    message = f"status {getattr(error, 'status', '')}, {error}"  # aiohttp has it as an attribute
    if status := re.search(r"status(?: code)?:? ([45]\d\d)\b", message):
        phrases = {known.value: known.phrase for known in http.HTTPStatus}
        return f"the server answered {status[1]} {phrases.get(int(status[1]), '')}".strip()
    known = (cause for sign, cause in _CAUSES.items() if re.search(sign, message, re.IGNORECASE))
    return next(known, f"the request failed ({type(error).__name__})")


def split_url(url: str) -> tuple[str, str] | None:
    """Split `url` into the URL of the folder above, with the same secrets, and the last name. None at the top."""
    parts = _URL.match(url)
    assert parts
    above, slash, name = parts["place"].rstrip("/").rpartition("/")
    return (url[: parts.start("place")] + above + (parts["query"] or ""), unquote(name)) if slash else None


def connect(url: str) -> Any:
    """Make obstore's client for `url`, with our retries and with the credentials in the URL or the environment."""
    stores = require("obstore.store", "remote")
    parts = _URL.match(url)
    assert parts
    scheme = parts["scheme"].lower()
    address = f"{scheme}://{parts['place'].rstrip('/')}"
    user, _, password = map(unquote, (parts["user"] or "").partition(":"))
    options: dict[str, Any] = {"timeout": TIMEOUT}
    backoff = {"init_backoff": FIRST_WAIT, "max_backoff": 25 * FIRST_WAIT, "base": 2}
    retry = {"max_retries": RETRIES, "backoff": backoff, "retry_timeout": 2 * TIMEOUT}
    settings = {"client_options": options, "retry_config": retry}
    if scheme in ("http", "https"):
        options["allow_http"] = scheme == "http"
        if user:
            basic = base64.b64encode(f"{user}:{password}".encode()).decode()
            options["default_headers"] = {"Authorization": f"Basic {basic}"}
        return stores.HTTPStore.from_url(address + (parts["query"] or ""), **settings)
    if scheme == "gs":
        return stores.GCSStore.from_url(address, **settings)
    config = {"access_key_id": user, "secret_access_key": password} if user else {}
    names = ("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "AWS_ENDPOINT")
    if endpoint := next(filter(None, map(os.environ.get, names)), None):
        config["endpoint"] = endpoint
        options["allow_http"] = endpoint.startswith("http://")
    return stores.S3Store.from_url(address, config=config, **settings)
