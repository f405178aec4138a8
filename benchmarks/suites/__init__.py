"""Each suite is a function from a scale to its cases."""

from benchmarks.suites import (
    cluster,
    cores,
    everyday,
    inputs,
    larger_than_ram,
    memory,
    planner,
    recordings,
    tall,
    updates,
    wide,
)

SUITES = {
    "tall": tall.cases,
    "wide": wide.cases,
    "recordings": recordings.cases,
    "cores": cores.cases,
    "planner": planner.cases,
    "memory": memory.cases,
    "updates": updates.cases,
    "inputs": inputs.cases,
    "cluster": cluster.cases,
    "everyday": everyday.cases,
    "larger-than-ram": larger_than_ram.cases,
}
DEFAULT_SUITES = [name for name in SUITES if name != "larger-than-ram"]
