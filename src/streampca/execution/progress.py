"""A bar with throughput and time left."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from streampca.execution.work import Work


def wanted(progress: bool | None) -> bool:
    """By default, only on a terminal or in a notebook."""
    if progress is not None:
        return bool(progress)
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextlib.contextmanager
def bar(work: Work[Any], label: str, first: int, shown: bool) -> Iterator[Callable[[int], None]]:
    """Yields what to call, from any thread, with each block that is done. Those before `first` already are."""
    if not shown:
        yield lambda block: None
        return
    from tqdm import tqdm

    sizes = [work.bytes_in(block) for task in work.tasks for block in task]
    with tqdm(
        desc=label, total=sum(sizes), initial=sum(sizes[:first]), unit="B", unit_scale=True, leave=False
    ) as shape:

        def done(block: int) -> None:
            with shape.get_lock():
                shape.update(sizes[block])

        yield done
