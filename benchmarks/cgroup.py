"""A limit on one process's memory, page cache included, through a Linux control group of its own."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.trial import UnavailableError

MOUNT = Path("/sys/fs/cgroup")


@contextmanager
def memory_limit(size: int) -> Iterator[Callable[[], None]]:
    """Make a group of `size` bytes below this process's own, and yield a function by which a child joins it.

    No other group is changed, so with version 2 of cgroups the memory controller must have been delegated already.
    """
    with ExitStack() as stack:
        try:
            parent, setting = _own_group()
            group = Path(tempfile.mkdtemp(prefix="streampca-benchmark-", dir=parent))
            stack.callback(group.rmdir)
            _write(group / setting, size)
        except OSError as error:
            raise UnavailableError(f"cannot make a cgroup with a memory limit: {error.strerror}") from error
        yield lambda: _write(group / "cgroup.procs", os.getpid())


def _own_group() -> tuple[Path, str]:
    """The folder of this process's memory group, and the name of the file that sets a limit."""
    entries = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    paths = {name: path.lstrip("/") for _, names, path in entries for name in names.split(",")}
    if "memory" in paths:
        return MOUNT / "memory" / paths["memory"], "memory.limit_in_bytes"
    return MOUNT / paths.get("", ""), "memory.max"


def _write(path: Path, number: int) -> None:
    with path.open("r+") as file:  # never created: a file that the kernel did not make would limit nothing
        file.write(str(number))
