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
    def __init__(self, words: Sequence[str]) -> None:
        """`words` are the program's arguments."""
        urls = (found[0] for found in map(_URL_IN_A_WORD.search, words) if found)
        self._urls = sorted(urls, key=len, reverse=True)  # one may be the start of another

    def result(self, text: str) -> None:
        """To stdout. If its reader has gone, as `head` does, the job goes on: what it is for is on disk."""
        try:
            _write(sys.stdout, self._lines(text))
        except BrokenPipeError:
            pass
        except OSError as error:
            raise StoreError(f"cannot write to standard output: {error.strerror}; send it elsewhere") from error

    def message(self, text: str) -> None:
        """To stderr, as one line."""
        with suppress(OSError):
            _write(sys.stderr, f"streampca: {printable(self._without_secrets(text))}")

    def traceback(self) -> None:
        """Show the exception being handled, which is a fault of ours."""
        import traceback

        with suppress(OSError):
            _write(sys.stderr, self._lines(traceback.format_exc()))

    @contextmanager
    def showing_logs(self) -> Iterator[None]:
        """Our notes, and libraries' warnings, become messages."""
        root, ours, handler = logging.getLogger(), logging.getLogger("streampca"), _Messages(self.message)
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

    def _lines(self, text: str) -> str:
        return "\n".join(map(printable, self._without_secrets(text).rstrip("\n").split("\n")))

    def _without_secrets(self, text: str) -> str:
        """Any message may quote an argument that it did not expect to be a URL; argparse's do."""
        for url in self._urls:
            for spelling in filter(text.__contains__, (url, repr(url)[1:-1])):
                from streampca.formats.urls import public

                text = text.replace(spelling, public(url))
        return text


class _Messages(logging.Handler):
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
