"""Data that keeps arriving."""

from dataclasses import replace

from benchmarks.cases import Case, Results, Target
from benchmarks.contenders import commands, ours, peers
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import INCREMENTAL, US, command, our, peer
from benchmarks.suites.workloads import TALL_HDF5
from benchmarks.targets import all_exact, exact, faster, read, within

FIRST, UPDATE, START_UP = "first fit", "update", "start-up (a fit of 64 rows)"


def cases(scale: float) -> list[Case]:
    grown = replace(TALL_HDF5.scaled(scale), parts=(100, 1))
    return [
        _one_percent(grown),
        _batches(Recording((4000, 256), format="npy").scaled(scale), batch=1, lead=100, k=50),
        _batches(Recording((40_000, 256), format="npy").scaled(scale), batch=32, lead=20, k=50),
        _batches(Recording((4000, 224), format="npy").scaled(scale), batch=1, lead=100, k=10),
        _batches(Recording((40_000, 224), format="npy").scaled(scale), batch=32, lead=20, k=10),
        _checkpoints("covariance", grown),
        _checkpoints("krylov", Recording((4000, 30_000)).scaled(scale)),
    ]


def _one_percent(data: Recording) -> Case:
    rows = [
        command(FIRST, commands.first_fit, data),
        command(UPDATE, commands.update, data),
        command(START_UP, commands.fit, data.tiny(), k=2),
        our(f"{FIRST}, Python", ours.fit_and_save, data),
        our(f"{UPDATE}, Python", ours.update, data),
    ]

    def share(results: Results) -> float:
        return 100 * (read(results, UPDATE) - read(results, START_UP)) / read(results, FIRST)

    targets = [Target("Time of the update, less start-up, over the first fit", share, "≤", 5, "%"), all_exact(rows)]
    return Case("one-percent", f"{data}; the second adds 1%", rows, targets)


def _batches(data: Recording, batch: int, lead: float, k: int) -> Case:
    rows = [
        our(US, ours.partial_fit, data, k=k, batch=batch),
        peer(INCREMENTAL, peers.sklearn_partial_fit, data, k=k, batch=batch),
    ]
    title = f"{data}; partial_fit from memory, k = {k}, final solve included"
    return Case(f"batch-{batch}-k{k}", title, rows, [faster(US, INCREMENTAL, lead), exact(US)])


def _checkpoints(solver: str, data: Recording) -> Case:
    """Every second, not the default minute, so that a short run writes some."""
    rows = [
        command(label, commands.fit, data, solver=solver, flags=("--checkpoint-every", seconds))
        for label, seconds in [("no checkpoint", 1_000_000), ("a checkpoint a second", 1)]
    ]
    return Case(f"checkpoints-{solver}", f"{data}; k = 50", rows, [within(rows[1].label, rows[0].label, 1.05)])
