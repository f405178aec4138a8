"""One file a quarter larger than this machine's RAM, fitted once from a cold cache, then deleted."""

import math

from benchmarks import machine
from benchmarks.cases import Case
from benchmarks.contenders import commands, floors
from benchmarks.data.repeated import BLOCK_ROWS, Repeated
from benchmarks.suites.rows import US, command, floor
from benchmarks.targets import exact

FEATURES = 240


def cases(scale: float) -> list[Case]:
    blocks = math.ceil(1.25 * scale * machine.total_memory() / (BLOCK_ROWS * FEATURES * 4))
    data = Repeated((blocks * BLOCK_ROWS, FEATURES))
    rows = [
        command(US, commands.fit_with_throughput, data, cold=True),
        floor("plain read", floors.plain_read, data, cold=True, warm_up=False),
    ]
    return [Case("cold", f"{data}; k = 50, command line", rows, [exact(US)], once=True, keep_data=False)]
