"""Kill real commands at random moments. Each time, the old or the new model must open whole, and the same command
must then succeed. scripts/random-kills runs this."""

import argparse
import collections
import contextlib
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from oracle import assert_exact

import streampca
from streampca.errors import InputNotFoundError
from streampca.store.disk import sibling
from streampca.store.schema import describe_model

MODEL, SCORES = "model.zarr", "scores.zarr"


@dataclass(frozen=True)
class Job:
    name: str
    words: str
    old: str | None
    """The command that makes the model that is there beforehand."""
    data: str


JOBS = (
    Job("fit", f"fit tall*.npy -k 5 -o {MODEL} --scores {SCORES} --checkpoint-every 0", None, "tall"),
    Job("fit --force", f"fit tall*.npy -k 5 -o {MODEL} --force", f"fit tall1.npy -k 5 -o {MODEL}", "tall"),
    Job("update, covariance", f"update {MODEL} tall*.npy", f"fit tall1.npy -k 5 -o {MODEL}", "tall"),
    Job("update, gram", f"update {MODEL} wide*.npy", f"fit wide1.npy -k 5 --solver gram -o {MODEL}", "wide"),
)


def command(words):
    return [sys.executable, "-m", "streampca", *words.split(), "--threads", "2", "--memory", "500MB"]


def start(words, folder):
    """The running command, once it has taken its lock: a kill during its imports would prove nothing."""
    process = subprocess.Popen(command(words), cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None and not sibling(folder / MODEL, "lock").exists():
        time.sleep(0.001)
    return process


def results(folder):
    """What tells one model from another, with every byte checked. None if there is no model."""
    with contextlib.suppress(InputNotFoundError):
        pca = streampca.load(folder / MODEL)
        return pca.n_samples_seen_, pca.components_.tobytes(), pca.explained_variance_.tobytes()
    return None


class Trials:
    """One job, in a folder of its own."""

    def __init__(self, job, root, data):
        self.job, self.before, self.folder = job, root / "before", root / "work"
        self.folder.mkdir(parents=True)
        for number, half in enumerate(np.array_split(data, 2), 1):
            np.save(self.folder / f"{job.data}{number}.npy", half)
        self.inputs = set(os.listdir(self.folder))
        if job.old:
            subprocess.run(command(job.old), cwd=self.folder, check=True, capture_output=True)
            shutil.copytree(self.folder / MODEL, self.before)
        self.old = results(self.folder)
        process = start(job.words, self.folder)
        began = time.monotonic()
        assert process.wait() == 0
        self.seconds, self.new, self.files = time.monotonic() - began, results(self.folder), self.listing()
        assert_exact(streampca.load(self.folder / MODEL), data)

    def listing(self):
        return set(os.listdir(self.folder)) - self.inputs

    def reset(self):
        for name in self.listing():
            (shutil.rmtree if (self.folder / name).is_dir() else os.unlink)(self.folder / name)
        if self.job.old:
            shutil.copytree(self.before, self.folder / MODEL)

    def kill_once(self, chance):
        """What the kill left; None if the job had ended before it."""
        self.reset()
        process = start(self.job.words, self.folder)
        time.sleep(chance.uniform(0, self.seconds))
        process.kill()
        if process.wait() != -signal.SIGKILL or self.listing() == self.files:
            return None
        found = results(self.folder)
        assert found in (self.old, self.new), "neither the old model nor the new one"
        is_done = not self.job.old and not (self.folder / f"{MODEL}.partial").exists() and found == self.new
        # A first fit that had done all but exit is refused like any finished one, so it gets --force.
        again = subprocess.run(command(self.job.words + " --force" * is_done), cwd=self.folder, capture_output=True)
        assert again.returncode == 0, again.stderr.decode()
        assert results(self.folder) == self.new, "the second run gave another model"
        assert len(describe_model(self.folder / MODEL)["inputs"]) == 2
        assert self.listing() == self.files, f"left behind: {self.listing() - self.files}"
        return "complete" if is_done else "new" if found == self.new else "old" if found else "none yet"


def main():
    parser = argparse.ArgumentParser(prog="random-kills", description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="how many (200)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--folder", help="where to work, to try another filesystem (the temporary folder)")
    options = parser.parse_args()
    chance, rng = random.Random(options.seed), np.random.default_rng(options.seed)
    data = {
        "tall": rng.standard_normal((60_000, 96), np.float32) / np.arange(1, 97, dtype=np.float32),
        "wide": rng.standard_normal((120, 20_000), np.float32) / np.arange(1, 121, dtype=np.float32)[:, None],
    }
    with tempfile.TemporaryDirectory(dir=options.folder) as root:
        for number, job in enumerate(JOBS):
            trials, left = Trials(job, Path(root).resolve() / str(number), data[job.data]), collections.Counter()
            while left.total() < len(range(number, options.kills, len(JOBS))):
                left.update(filter(None, [trials.kill_once(chance)]))
            print(
                f"{job.name}: {left.total()} kills left",
                ", ".join(f"{n} {what}" for what, n in left.items()),
                flush=True,
            )
    print(f"{options.kills} kills: each time a whole model or none yet, and then the same bits as without a kill")


if __name__ == "__main__":
    main()
