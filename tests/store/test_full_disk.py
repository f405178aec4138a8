"""Running out of room, at any byte of any output, gives one line and exit 1, and changes nothing."""

import contextlib
import gc
import io
import os
import resource
from pathlib import Path

import faults
import h5py
import nibabel
import numpy as np
import pytest

import streampca
from streampca.cli import main
from streampca.errors import StoreError
from streampca.model import Coordinate
from streampca.store.outputs import DeferredErrorFile, create_output


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


def with_files_up_to(size, action):
    """The outcome of `action` in a child process, in which a crash of HDF5 is seen as a kill."""

    def limited():
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, usual[1]))
        try:
            return action()
        finally:
            gc.collect()
            resource.setrlimit(resource.RLIMIT_FSIZE, usual)

    return faults.run(limited)


@pytest.mark.parametrize(
    "command",
    [
        *(f"{job} m.zarr a.nii -o out.{kind}" for job in ("transform", "reconstruct") for kind in ("h5", "npy")),
        "reconstruct m.zarr a.nii -o out.zarr",
        *(f"export m.zarr -o out.{kind}" for kind in ("nii", "nii.gz", "tif")),
        "report m.zarr -o out.pdf",
    ],
)
def test_every_output(command):
    def run():
        with contextlib.redirect_stderr(io.StringIO()) as told:
            return main([*command.split(), "--force"]), told.getvalue()

    nibabel.Nifti1Image(np.random.default_rng(0).normal(size=(9, 10, 11, 30)), np.eye(4)).to_filename("a.nii")
    streampca.fit("a.nii", "m.zarr", n_components=2)
    assert run()[0] == 0
    before, out = contents(), command.split()[-1]
    size = max(len(content or "") for path, content in before.items() if path.parts[0] == out)
    for limit in [0] if out.endswith("pdf") else [0, size // 2, size - 1]:
        message = f"cannot write {out}: file too large; raise the limit on file size or choose another disk"
        assert with_files_up_to(limit, run) == faults.Outcome(result=(1, f"streampca: error: {message}\n"))
        assert contents() == before


def write_labelled():
    coords = {
        "time": Coordinate(np.arange(3000.0), {"units": "s", "note": "long " * 2000}),
        "cell": Coordinate(np.array([f"cell {number}" * 200 for number in range(20)])),
    }
    layout = {"shape": (3000, 20), "dtype": "u1", "dims": ("time", "cell"), "chunks": (3000, 20)}
    with create_output("out.h5", "scores", **layout, coords=coords, attrs={}, overwrite=True, inputs=[]) as writer:
        writer.write(np.s_[0:3000, 0:20], np.ones((3000, 20)))


def test_hdf5_at_any_byte_of_its_header_coordinates_and_attributes():
    write_labelled()
    before = contents()
    for limit in np.linspace(0, os.path.getsize("out.h5") - 1, 12, dtype=int).tolist():
        outcome = with_files_up_to(limit, write_labelled)
        assert isinstance(outcome.error, StoreError) and "file too large" in str(outcome.error), outcome
        assert contents() == before


@pytest.mark.parametrize(("fault", "error"), [("full", StoreError), ("interrupt", KeyboardInterrupt)])
def test_hdf5_at_any_of_its_writes(fault, error):
    write_labelled()
    before = contents()
    for outcome in faults.sweep(write_labelled, fault, every=2):
        assert isinstance(outcome.error, error), outcome
        assert contents()[Path("out.h5")] == before[Path("out.h5")]


def test_hdf5_reads_back_what_could_not_be_written():
    Path("a.h5").touch()
    with open("a.h5", "rb") as read_only:
        target = DeferredErrorFile(read_only.fileno())
        with h5py.File(target, "w") as file:
            file["x"] = np.arange(10_000)
        with h5py.File(target) as file:
            np.testing.assert_array_equal(file["x"], np.arange(10_000))
    assert isinstance(target.error, OSError)
