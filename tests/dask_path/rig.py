"""A real scheduler and worker processes on loopback, and data to give them."""

import dataclasses
import os
import subprocess
import sys

import distributed
import numpy as np
import zarr

from streampca.planning.scheduler import Scheduler, fastest


class Rig:
    """Workers inherit the environment as it is when the rig is made, and all write to `log`."""

    def __init__(self, folder):
        self.folder, self.log, self.processes = folder, folder / "workers.log", []
        self._environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        self.cluster = distributed.LocalCluster(
            n_workers=0, host="127.0.0.1", dashboard_address="127.0.0.1:0", scheduler_kwargs={"dashboard": False}
        )
        self.address = self.cluster.scheduler_address
        self.client = distributed.Client(self.address, set_as_default=False)

    def start_worker(self, threads=1):
        command = [sys.executable, "-m", "distributed.cli.dask_worker", self.address, "--no-nanny", "--no-dashboard"]
        command += [
            "--host=127.0.0.1",
            "--dashboard-address=127.0.0.1:0",
            f"--nthreads={threads}",
            "--memory-limit=2GB",
        ]
        with self.log.open("a") as log:  # in a folder of their own, where relative paths mean something else
            self.processes.append(
                subprocess.Popen(command, cwd=self.folder, env=self._environment, stdout=log, stderr=log)
            )

    def with_two_workers(self):
        for _ in range(2 - sum(process.poll() is None for process in self.processes)):
            self.start_worker()
        self.client.wait_for_workers(2, timeout=60)
        return self.client

    def share_s3_settings(self):
        settings = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        self.client.run(lambda: os.environ.update(settings))

    def tasks_run(self):
        """By each worker so far."""
        return self.client.run(lambda dask_worker: dask_worker.state.executed_count)

    def close(self):
        self.client.close()
        for process in self.processes:
            process.kill()
            process.wait()
        self.cluster.close()


def recording(shape, seed=0):
    """Time first: six components that fall by halves, a little noise, and an offset."""
    random = np.random.default_rng(seed)
    samples, features = shape[0], int(np.prod(shape[1:]))
    signal = (random.standard_normal((samples, 6)) * 0.5 ** np.arange(6)) @ random.standard_normal((6, features))
    return (100 + signal + 1e-3 * random.standard_normal((samples, features))).reshape(shape)


def stored(path, values, chunks):
    zarr.create_array(path, data=values, chunks=chunks)
    return str(path)


def cutting_into(count):
    """A scheduler that makes about `count` tasks of a pass over data that is small enough for one."""

    def small(matrix, cost, engine):
        usual, scheduler = fastest(matrix, cost, engine), Scheduler(matrix, cost, engine)
        lines = max(scheduler.fewest, min(usual.lines, scheduler.all_lines // count))
        schedule = scheduler.price(usual.staging, usual.aligned, usual.threads, usual.shared, lines)
        tiles = max(1, scheduler.all_lines // schedule.tile_lines // count)
        return dataclasses.replace(schedule, task_tiles=(tiles, tiles))

    return small
