"""All that the command line prints goes through here. Names come from users' files, and URLs can hold secrets."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TextIO

from streampca.errors import StoreError
from streampca.text import printable

_URL_IN_A_WORD = re.compile(r"[a-z][a-z0-9+.-]+://.*", re.IGNORECASE | re.DOTALL)


class Terminal:
    """Prints to stdout and stderr, with control characters escaped and the secret parts of URLs removed."""

    def __init__(self, words: Sequence[str]) -> None:
        """`words` are the program's arguments, in which the URLs are looked for."""
        urls = (found[0] for found in map(_URL_IN_A_WORD.search, words) if found)
        self._urls = sorted(urls, key=len, reverse=True)  # one may be the start of another

    def result(self, text: str) -> None:
        """Print to stdout. If its reader has gone, as `head` does, the job goes on, since its output is on disk."""
        try:
            _write(sys.stdout, self._safe_lines(text))
        except BrokenPipeError:
            pass
        except OSError as error:
            raise StoreError(f"cannot write to standard output: {error.strerror}; send it elsewhere") from error

    def message(self, text: str) -> None:
        """Print one line to stderr."""
        with suppress(OSError):
            _write(sys.stderr, f"streampca: {printable(self._without_secrets(text))}")

    def traceback(self) -> None:
        """Show the exception being handled, which is a fault of ours."""
        import traceback

        with suppress(OSError):
            _write(sys.stderr, self._safe_lines(traceback.format_exc()))

    @contextmanager
    def showing_logs(self) -> Iterator[None]:
        """Within the block, print our log and the libraries' warnings as messages."""
        root, ours, handler = logging.getLogger(), logging.getLogger("streampca"), _MessageHandler(self.message)
        level = ours.level
        root.addHandler(handler)
        ours.setLevel(logging.INFO)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *place, **more: ours.warning("warning: %s", message)
                yield
        finally:
            ours.setLevel(level)
            root.removeHandler(handler)

    def _safe_lines(self, text: str) -> str:
        return "\n".join(map(printable, self._without_secrets(text).rstrip("\n").split("\n")))

    def _without_secrets(self, text: str) -> str:
        """Remove passwords and queries from the arguments' URLs, which any message may quote, as argparse's do."""
        for url in self._urls:
            for spelling in filter(text.__contains__, (url, repr(url)[1:-1])):
                from streampca.formats.urls import public

                text = text.replace(spelling, public(url))
        return text


class _MessageHandler(logging.Handler):
    """A logging handler that passes the text of each record to `show`."""

    def __init__(self, show: Callable[[str], None]) -> None:
        super().__init__()
        self._show = show

    def emit(self, record: logging.LogRecord) -> None:
        self._show(record.getMessage().strip())


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:  # closed before we started
        return
    encoding = stream.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)
    except OSError:
        # What is still buffered would fail again, loudly, when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
