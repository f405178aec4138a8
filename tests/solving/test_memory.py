"""Promise 2, measured in fresh processes. The benchmark's `memory` suite does the same on gigabytes."""

import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

pytestmark = pytest.mark.skipif(not Path("/proc/self/clear_refs").exists(), reason="needs Linux to reset the peak")

BUDGET = 48_000_000
MEASURE = """
import sys, h5py, numpy, streampca, streampca.store.outputs, streampca.store.schema
from pathlib import Path

def status(field):
    return 1024 * int(Path("/proc/self/status").read_text().split(field + ":")[1].split()[0])

path, solver, budget = sys.argv[1:]
source, pca = streampca.open(path, time=0), streampca.PCA(5, solver=solver, memory=budget)
for name, call in {
    "fit": lambda: pca.fit(source),
    "transform": lambda: pca.transform(source, "scores.zarr"),
    "reconstruct": lambda: streampca.reconstruct(pca, source, "data.npy"),
    "save": lambda: pca.save("model.zarr"),
}.items():
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    call()
    print(name, status("VmHWM") - before)
Path("data.npy").unlink()
"""


@pytest.fixture(scope="module")
def recordings(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("memory"), np.random.default_rng(0)
    for name, shape, step in [("tall", (400_000, 64), 4000), ("wide", (800, 100, 200), 4)]:
        patterns = random.standard_normal((8, np.prod(shape[1:])), np.float32)
        with h5py.File(folder / f"{name}.h5", "w") as file:
            data = file.create_dataset("data", shape, "f4", chunks=(step, *shape[1:]))
            for start in range(0, shape[0], step):
                data[start : start + step] = (random.random((step, 8), np.float32) @ patterns).reshape(-1, *shape[1:])
    yield folder
    for file in folder.iterdir():
        file.unlink()


@pytest.mark.parametrize(
    ("name", "solver"), [("tall", "covariance"), ("wide", "gram"), ("wide", "krylov"), ("wide", "sketch")]
)
def test_each_call_adds_no_more_than_its_budget(recordings, tmp_path, name, solver):
    command = [sys.executable, "-c", MEASURE, recordings / f"{name}.h5", solver, str(BUDGET)]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not process.returncode, process.stderr
    added = {call: int(size) for call, size in map(str.split, process.stdout.splitlines())}
    assert len(added) == 4 and max(added.values()) <= BUDGET, added
