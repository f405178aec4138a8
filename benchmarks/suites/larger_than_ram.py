"""Data that the page cache cannot hold, fitted once from a cold cache."""

import math

from benchmarks import machine
from benchmarks.cases import Case
from benchmarks.contenders import commands, floors, ours
from benchmarks.data.repeated import BLOCK_ROWS, Repeated
from benchmarks.suites.rows import US, command, floor, our
from benchmarks.suites.workloads import GROUP
from benchmarks.targets import all_exact, exact

FEATURES = 240
LIMIT = 700_000_000


def cases(scale: float) -> list[Case]:
    return [_tall(scale), _wide(scale)]


def _tall(scale: float) -> Case:
    """One file a quarter larger than this machine's RAM, which is deleted afterwards."""
    blocks = math.ceil(1.25 * scale * machine.total_memory() / (BLOCK_ROWS * FEATURES * 4))
    data = Repeated((blocks * BLOCK_ROWS, FEATURES))
    rows = [
        command(US, commands.fit_with_throughput, data, cold=True),
        floor("plain read", floors.plain_read, data, cold=True, warm_up=False),
    ]
    return Case("cold", f"{data}; k = 50, command line", rows, [exact(US)], once=True, keep_data=False)


def _wide(scale: float) -> Case:
    """Under a limit several times smaller than the data, so that every pass reads the disk.

    The default budget is half of the limit. The second row has what `--memory 600MB` leaves for the job.
    """
    data = GROUP.scaled(scale)
    rows = [
        our(US, ours.fit_from_disk, data, cold=True, memory_limit=LIMIT),
        our(f"{US} in 600 MB", ours.fit_from_disk, data, cold=True, memory_limit=LIMIT, memory="510MB"),
        floor("plain read", floors.plain_read, data, cold=True, warm_up=False, memory_limit=LIMIT),
    ]
    title = f"{data}; k = 50, {data.nbytes / LIMIT:.2g} times a cgroup's limit of {LIMIT / 1e6:.0f} MB"
    return Case("wide", title, rows, [all_exact(rows[:2])], once=True)
