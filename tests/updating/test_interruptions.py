"""Kills, full disks, signals and second writers; and the checkpoints from which a fit resumes."""

import copy
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import faults
import numpy as np
import pytest
from oracle import assert_exact
from updating.lab import assert_holds, fit, recording, touch, write

import streampca
from streampca import PCA
from streampca.cli import main
from streampca.errors import InputNotFoundError, OutputExistsError, StoreError
from streampca.execution.blocks import Blocks
from streampca.planning.scheduler import fastest
from streampca.store.atomic import locked
from streampca.store.checkpoint import Checkpoints

VALUES = recording(40, 4)


def samples_in(model="m.zarr"):
    try:
        pca = streampca.load(model)
    except InputNotFoundError:
        return None
    assert_exact(pca, VALUES[: pca.n_samples_seen_])
    return pca.n_samples_seen_


@pytest.mark.parametrize("fault", ["kill", "full"])
class TestAFaultAtEachFileOperation:
    def test_of_a_first_save(self, fault):
        """Only every seventh: the update below strikes at every operation of the same save."""
        pca, left = PCA(2, solver="gram").fit(VALUES), set()
        for outcome in faults.sweep(
            lambda: pca.save("m.zarr"), fault, setup=lambda: shutil.rmtree("m.zarr", True), every=7
        ):
            assert outcome.killed or isinstance(outcome.error, StoreError), outcome
            left.add(count := samples_in())
            copy.copy(pca).save("m.zarr", overwrite=count is not None)
            assert os.listdir() == ["m.zarr"], outcome
        assert None in left

    def test_of_an_update(self, fault):
        fit(write("a.npy", VALUES[:25]), "old.zarr", k=2, solver="gram")
        write("b.npy", VALUES[25:])
        left = set()

        def restore():
            shutil.rmtree("m.zarr", ignore_errors=True)
            shutil.copytree("old.zarr", "m.zarr", copy_function=os.link)

        def command():
            return streampca.update("m.zarr", "*.npy", threads=1).pca.n_samples_seen_

        restore()
        command()  # so that no child has to import anything
        for outcome in faults.sweep(command, fault, setup=restore):
            assert outcome.killed or isinstance(outcome.error, StoreError), outcome
            left.add(samples_in())
            assert command() == 40, outcome
            assert sorted(os.listdir()) == ["a.npy", "b.npy", "m.zarr", "old.zarr"], outcome
        assert left == ({25, 40} if fault == "kill" else {25})


def test_a_second_writer_is_refused_while_readers_go_on():
    fit(write("a.npy", VALUES[:25]))
    fit(write("b.npy", VALUES[25:]), "other.zarr")
    writers = [
        lambda: streampca.update("m.zarr", "b.npy"),
        lambda: streampca.fit("b.npy", "m.zarr", overwrite=True),
        lambda: streampca.merge(["other.zarr"], "m.zarr", overwrite=True),
        lambda: streampca.load("other.zarr").save("m.zarr", overwrite=True),
    ]
    with locked("m.zarr"):
        assert all("is locked" in str(faults.run(writer).error) for writer in writers)
        assert faults.run(samples_in).result == 25


class Stopped(BaseException):
    pass


class Job:
    """A fit of many blocks that counts them, and can be stopped at a checkpoint."""

    def __init__(self, monkeypatch, solver="covariance", shape=(240, 12)):
        self.values, self.solver, self.monkeypatch, self.blocks = recording(*shape), solver, monkeypatch, []
        self.paths = [write(f"{number}.npy", part) for number, part in enumerate(np.split(self.values, 8))]
        real = Blocks.pieces
        monkeypatch.setattr(Blocks, "pieces", lambda *args: self.blocks.append(args[1]) or real(*args))

    def run(self, out="m.zarr", options=None, **given):
        self.blocks.clear()
        parameters = {"n_components": 3, "solver": self.solver, "threads": 2, "checkpoint_every": 0, **given}
        return streampca.fit(streampca.open(self.paths, **options or {}), out, **parameters)

    def stop_after(self, checkpoints, **given):
        real, saved = Checkpoints.save, []

        def save(*args):
            saved.append(real(*args))
            if len(saved) == checkpoints:
                raise Stopped

        with self.monkeypatch.context() as patch, pytest.raises(Stopped):
            patch.setattr(Checkpoints, "save", save)
            self.run(**given)
        assert os.path.isdir("m.zarr.partial") and not os.path.exists("m.zarr")


@pytest.mark.parametrize(
    ("solver", "shape", "memory"),
    [
        ("covariance", (240, 12), None),
        ("sketch", (640, 300), None),
        ("krylov", (800, 150), None),
        ("dask-svd", (240, 12), None),
        ("gram", (64, 40_000), "30MB"),
        ("krylov", (160, 20_000), "30MB"),
    ],
)
def test_a_resumed_fit_skips_work_and_gives_the_same_bits(monkeypatch, caplog, solver, shape, memory):
    job = Job(monkeypatch, solver, shape)
    whole, work = job.run("whole.zarr", checkpoint_every=60, memory=memory), len(job.blocks)
    job.stop_after(2, memory=memory)
    resumed = job.run(checkpoint_every=60, memory=memory)
    assert len(job.blocks) < work and "resuming" in caplog.text
    assert resumed.components_.tobytes() == whole.components_.tobytes()
    assert resumed.explained_variance_.tobytes() == whole.explained_variance_.tobytes()
    assert not os.path.exists("m.zarr.partial")
    touch("0.npy")  # the record's checksums were resumed too
    assert not streampca.update("m.zarr").changed


@pytest.mark.parametrize("checkpoints", [1, 2, 3])
def test_a_fit_resumes_in_the_passes_that_steps_along_time_make_first(monkeypatch, tune, checkpoints):
    job, options = Job(monkeypatch), {"normalize": "zscore", "detrend": 1}
    tune(scheduler=lambda *given: replace(fastest(*given), lines=7, tile_lines=7), tile_bytes=1000)
    whole = job.run("whole.zarr", options)
    job.stop_after(checkpoints, options=options)
    assert whole.passes_ > 1 and job.run(options=options).components_.tobytes() == whole.components_.tobytes()


@pytest.mark.parametrize("change", ["input", "setting", "reading", "force"])
def test_a_fit_starts_afresh_after_a_change(monkeypatch, caplog, change):
    job = Job(monkeypatch)
    job.stop_after(2)
    if change == "input":
        job.values[:30] *= 2
        write("0.npy", job.values[:30])
    given = {
        "setting": {"ddof": 0},
        "reading": {"options": {"feature_weights": np.full(12, 2)}},
        "force": {"overwrite": True},
    }
    assert_exact(job.run(**given.get(change, {})), job.values * (2 if change == "reading" else 1))
    assert "resuming" not in caplog.text and ("starting afresh" in caplog.text) == (change != "force")
    assert not os.path.exists("m.zarr.partial")


def test_a_quick_fit_writes_no_checkpoint(monkeypatch):
    monkeypatch.setattr(Checkpoints, "save", lambda *_: pytest.fail("a checkpoint"))
    job = Job(monkeypatch)
    assert_exact(job.run(checkpoint_every=60), job.values)


@pytest.mark.parametrize("stopped_in", ["streampca.core.transform.transform", "streampca.store.checkpoint.remove"])
def test_a_fit_that_is_stopped_after_saving_its_model_goes_on_to_its_scores(monkeypatch, stopped_in):
    def stop(*args):
        raise Stopped

    def command():
        return streampca.fit("a.npy", "m.zarr", scores="s.npy")

    write("a.npy", VALUES)
    with monkeypatch.context() as patch, pytest.raises(Stopped):
        patch.setattr(stopped_in, stop)
        command()
    np.testing.assert_array_equal(command().transform(VALUES), np.load("s.npy"))
    assert sorted(os.listdir()) == ["a.npy", "m.zarr", "s.npy"]
    with pytest.raises(OutputExistsError):
        command()


ENDLESS_FIT = """
import sys, time
from streampca.cli import main
from streampca.store.checkpoint import Checkpoints

def save(*args, real=Checkpoints.save):
    real(*args)
    print("saved", file=sys.stderr, flush=True)
    time.sleep(600)

Checkpoints.save = save
main(sys.argv[1:])
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_a_fit_cleanly_and_the_same_command_resumes(monkeypatch, capsys, number):
    job = Job(monkeypatch)
    words = ["fit", *job.paths, "-o", "m.zarr", "--checkpoint-every", "0", "--memory", "2GB"]
    with subprocess.Popen(
        [sys.executable, "-c", ENDLESS_FIT, *words],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # a background job inherits an ignored SIGINT
    ) as process:
        assert process.stderr.readline() == "saved\n"
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == f"streampca: stopped by {number.name}\n"
    assert process.returncode == -number
    assert [path.name for path in Path().iterdir() if path.suffix != ".npy"] == ["m.zarr.partial"]
    assert main(words) == 0 and "resuming" in capsys.readouterr().err
    assert_holds(job.values)
