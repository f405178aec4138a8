"""Start-up, small data, untuned shapes and dtypes, and everything that follows a fit."""

from dataclasses import replace

from benchmarks.cases import Case, Target
from benchmarks.contenders import commands, floors, ours, peers, plain
from benchmarks.data.recording import Recording
from benchmarks.suites.rows import FLOOR, NUMPY_LOOP, US, command, floor, our, peer
from benchmarks.targets import all_exact, exact, faster, read, within

SHELL = "streampca, command line"
SKLEARN = "scikit-learn PCA"
TABLE = Recording((400_000, 200))
FITS = {  # data, k
    "d3": (Recording((20_000_000, 3)), 3),
    "d16": (Recording((5_000_000, 16)), 4),
    "d385": (Recording((200_000, 385), "int16"), 10),
    "d4000": (Recording((8000, 4000)), 10),
    "float16": (replace(TABLE, dtype="float16"), 10),
    "float64": (replace(TABLE, dtype="float64"), 10),
    "int8": (replace(TABLE, dtype="int8"), 10),
}


def cases(scale: float) -> list[Case]:
    table = TABLE.scaled(scale)
    return [
        _start_up(),
        _in_memory("memory-100x5", Recording((100, 5), "float64", "npy"), k=2, repeat=50, allowed=2),
        _in_memory("memory-2000x50", Recording((2000, 50), "float64", "npy"), k=10, repeat=20, allowed=2),
        _in_memory("memory-million", Recording((1_000_000, 100), format="npy").scaled(scale), 10, 3, allowed=1),
        *(_fit(name, data.scaled(scale), k) for name, (data, k) in FITS.items()),
        _every_k(Recording((50_000, 1000)).scaled(scale)),
        *_after_a_fit(table),
        _cold(table),
    ]


def _start_up() -> Case:
    rows = [
        command("--help", commands.python, None, code=commands.STREAMPCA, words=["--help"]),
        command("import streampca", commands.python, None, code="import streampca"),
        floor("import numpy", commands.python, None, code="import numpy", warm_up=False),
        floor("Python alone", commands.python, None, code="pass", warm_up=False),
    ]
    targets = [
        Target("Time of --help", lambda results: read(results, "--help"), "≤", 0.15, " s"),
        within("import streampca", "import numpy", 2),
    ]
    return Case("start-up", "whole processes", rows, targets)


def _in_memory(name: str, data: Recording, k: int, repeat: int, allowed: float) -> Case:
    rows = [
        our(US, ours.fit_in_memory, data, k=k, repeat=repeat),
        peer(SKLEARN, peers.sklearn_in_memory, data, k=k, repeat=repeat),
    ]
    return Case(name, f"{data}, already in memory; k = {k}", rows, [within(US, SKLEARN, allowed), exact(US)])


def _fit(name: str, data: Recording, k: int) -> Case:
    rows = [
        our(US, ours.fit, data, k=k),
        command(SHELL, commands.fit, data, k=k),
        floor(FLOOR, floors.covariance, data),
        peer(NUMPY_LOOP, peers.numpy_loop, data, k=k),
    ]
    return Case(name, f"{data}; k = {k}", rows, [all_exact(rows)])


def _every_k(data: Recording) -> Case:
    rows = [floor(FLOOR, floors.covariance, data)]
    for name, k in {"1": 1, "a tenth": data.shape[1] // 10, "all": min(data.shape[0] - 1, data.shape[1])}.items():
        rows += [
            our(f"{US}, k = {name}", ours.fit, data, k=k),
            peer(f"{NUMPY_LOOP}, k = {name}", peers.numpy_loop, data, k=k),
        ]
    rows.append(command(f"{SHELL}, k = all", commands.fit, data, k=rows[-1].k))
    return Case("k", str(data), rows, [all_exact(rows)])


def _after_a_fit(table: Recording) -> list[Case]:
    halves, loop, k = replace(table, parts=(1, 1)), "NumPy loop", 10
    steps = {
        "transform": [
            our(US, ours.transform, table, suffix=".npy"),
            our(f"{US}, to Zarr", ours.transform, table, suffix=".zarr"),
            command(SHELL, commands.transform, table, suffix=".npy"),
            peer(loop, plain.project, table),
        ],
        "reconstruct": [
            our(US, ours.reconstruct, table),
            command(SHELL, commands.reconstruct, table, suffix=".npy"),
            peer(loop, plain.project, table, back=True),
        ],
        "save": [our(US, ours.save, table), floor("numpy.savez and fsync", plain.save, table)],
        "load": [our(US, ours.load, table), floor("numpy.load", plain.load, table)],
        "merge": [
            our(US, ours.merge, halves),
            command(SHELL, commands.merge, halves),
            floor("a sum and an eigensolve", plain.merge, halves),
        ],
        "report": [
            our(US, ours.report, table),
            command(SHELL, commands.report, table),
            floor("three matplotlib panels", plain.sheet, table),
        ],
    }
    targets = {"transform": [faster(US, loop, 2)]}
    return [
        Case(name, f"{rows[0].data}; k = {k}", [replace(row, k=k) for row in rows], targets.get(name, ()))
        for name, rows in steps.items()
    ]


def _cold(data: Recording) -> Case:
    rows = [
        our(US, ours.fit, data, cold=True),
        command(SHELL, commands.fit, data, cold=True),
        floor("plain read", floors.plain_read, data, cold=True),
        peer(NUMPY_LOOP, peers.numpy_loop, data, cold=True),
    ]
    return Case("cold", f"{data}; k = 50, dropped from the page cache", rows, [all_exact(rows)])
