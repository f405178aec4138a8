"""Run any callable with a fault at each of its file operations in turn.

    for outcome in faults.sweep(lambda: main(["update", model, data]), "kill", setup=restore_old_model):
        assert load(model) in (old, new), outcome

Each run is in a forked child, so nothing is imported again. The operations are the calls of the `os` functions below,
from any thread. Writes made in C (by HDF5, or through `open`) are not counted, but faults fall on both sides of them.
"""

import errno
import itertools
import os
import pickle
import signal
import tempfile
import threading
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

Fault = Literal["kill", "full", "interrupt"]
"""SIGKILL; a disk that is full from then on; one Ctrl-C."""

_WRITES = ("write", "pwrite")
_NEED_ROOM = (*_WRITES, "open", "fsync", "mkdir", "rename", "replace", "link", "truncate", "ftruncate")
_FREE_ROOM = ("unlink", "remove", "rmdir")


@dataclass(frozen=True)
class Outcome:
    operation: str | None = None
    """Where the fault struck, if it did."""
    killed: bool = False
    result: Any = None
    error: BaseException | None = None


def sweep(
    action: Callable[[], Any], fault: Fault, *, setup: Callable[[], Any] = lambda: None, every: int = 1
) -> Iterator[Outcome]:
    """Call `setup`, then `action` with a fault at its first operation, and yield; then the next, until none is left."""
    for position in itertools.count(0, every):
        setup()
        outcome = run(action, fault, position)
        if outcome.operation is None:
            assert position, f"the action made no file operation: {outcome}"
            assert outcome.error is None and not outcome.killed, f"the action fails without a fault: {outcome}"
            return
        yield outcome


def run(action: Callable[[], Any], fault: Fault = "kill", position: int | None = None) -> Outcome:
    """Call `action` in a child process, with `fault` at the operation numbered `position`, if one is given."""
    with tempfile.TemporaryFile() as report:

        def tell(**facts: Any) -> None:
            report.write(pickle.dumps(facts))
            report.flush()

        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about forking with threads
            child = os.fork()
        if not child:
            try:
                if position is not None:
                    _inject(fault, position, tell)
                tell(result=action())
            except BaseException as error:
                tell(error=error)
            finally:
                os._exit(0)
        facts = {"killed": os.WIFSIGNALED(os.waitpid(child, 0)[1])}
        report.seek(0)
        while report.peek():
            facts |= pickle.load(report)
        return Outcome(**facts)


def _inject(fault: Fault, position: int, tell: Callable[..., None]) -> None:
    counter, lock = itertools.count(), threading.Lock()

    def wrap(name: str, real: Callable[..., Any]) -> Callable[..., Any]:
        def faulty(*args: Any, **kwargs: Any) -> Any:
            if name == "open" and not args[1] & os.O_CREAT:
                return real(*args, **kwargs)
            with lock:
                index = next(counter)
            if index == position:
                tell(operation=f"{index}: {name}({args[0]})")
                if name in _WRITES:
                    real(args[0], args[1][: len(args[1]) // 2], *args[2:])  # a torn write
                if fault == "kill":
                    os.kill(os.getpid(), signal.SIGKILL)
                if fault == "interrupt":
                    raise KeyboardInterrupt
            if fault == "full" and index >= position:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            return real(*args, **kwargs)

        return faulty

    for name in _NEED_ROOM + (_FREE_ROOM if fault != "full" else ()):
        setattr(os, name, wrap(name, getattr(os, name)))
