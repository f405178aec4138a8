"""The default budget and the scratch folder, under the limits that clusters and containers set."""

import os
import re
import subprocess
import sys
import tempfile
import types

import h5py
import numpy as np
import psutil
import pytest
from oracle import assert_exact

import streampca
from streampca import PCA, budget
from streampca.system import resources, scratch

MB = 10**6
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces these limits")


def stat(**megabytes):
    return "\n".join(f"{field} {size * MB}" for field, size in megabytes.items())


@pytest.mark.parametrize(
    ("listing", "files", "expected"),
    [
        ("0::/job", {"job/memory.max": 500 * MB, "job/memory.stat": stat(anon=100, file=300)}, 400),
        ("0::/job", {"job/memory.max": "max", "job/memory.high": 300 * MB, "job/memory.stat": stat(anon=100)}, 200),
        ("0::/job", {"job/memory.max": 250 * MB, "job/memory.high": 300 * MB}, 250),
        (
            "0::/user/job",
            {
                "user/memory.high": 400 * MB,
                "user/memory.stat": stat(anon=250),
                "user/job/memory.high": "max",
                "user/job/memory.max": 500 * MB,
                "user/job/memory.stat": stat(anon=50),
            },
            150,
        ),
        ("0::/", {"memory.max": 500 * MB, "memory.stat": stat(anon=100, file=350, shmem=300)}, 100),
        ("0::/", {"memory.max": 500 * MB, "memory.stat": stat(anon=100, slab_unreclaimable=9, pagetables=1)}, 390),
        (
            "4:memory:/a/b",
            {
                "memory/a/memory.limit_in_bytes": 500 * MB,
                "memory/a/memory.stat": stat(total_rss=100, total_cache=350, total_shmem=300, shmem=1),
                "memory/a/b/memory.limit_in_bytes": 2**63 - 4096,
            },
            100,
        ),
        (
            "4:memory:/",
            {"memory/memory.stat": stat(hierarchical_memory_limit=500, total_rss=100, total_inactive_anon=300)},
            200,
        ),
    ],
    ids=["max", "high", "lower of both", "high above", "tmpfs", "kernel", "v1 tmpfs", "v1 old kernel in a container"],
)
def test_available_memory_is_what_the_control_groups_leave(tmp_path, listing, files, expected):
    for name, text in {"proc/self/cgroup": listing, **{f"sys/fs/cgroup/{k}": v for k, v in files.items()}}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert resources.available_memory(tmp_path) == expected * MB


def test_many_cores_do_not_use_up_the_address_space(monkeypatch):
    limit = resources.AddressSpaceLimit(spare=4000 * MB, thread_bytes=150 * MB)
    monkeypatch.setattr(resources, "address_space_limits", lambda: [limit])
    monkeypatch.setattr(budget, "available_cores", lambda: 128)
    monkeypatch.setattr(budget, "_default_total", budget._default_total.__wrapped__)
    threads = budget.parse_threads(None)
    assert threads > 4 and threads * limit.thread_bytes + budget.Budget().total < limit.spare
    assert 20 * limit.thread_bytes + budget.Budget(threads=20).total < limit.spare
    assert "ulimit" in str(budget.Budget().refusal("this", 5000 * MB))


UNDER_ULIMIT = """
import resource, sys, psutil, streampca.jobs.fit
from streampca.cli import main

kind, field = {"-v": (resource.RLIMIT_AS, "vms"), "-d": (resource.RLIMIT_DATA, "data")}[sys.argv[1]]
resource.setrlimit(kind, (getattr(psutil.Process().memory_info(), field) + 400_000_000,) * 2)
sys.exit(main(sys.argv[2:]))
"""


@on_linux
@pytest.mark.parametrize("flag", ["-v", "-d"])
def test_a_fit_under_ulimit_does_not_hold_what_it_cannot_map(tmp_path, flag):
    with h5py.File(tmp_path / "movie.h5", "w") as file:  # 512 MB, if it were decoded into memory
        movie = file.create_dataset("movie", (1000, 250, 256), "f8", chunks=(1, 250, 256), compression="gzip")
        movie[:3] = np.random.default_rng(0).integers(0, 9, (3, 250, 256))
    words = ["fit", "movie.h5", "--time", "0", "--unwritten", "fill", "-k", "2", "-o", "model.zarr"]
    command = [sys.executable, "-c", UNDER_ULIMIT, flag, *words]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert not process.returncode, process.stderr
    assert budget.parse_size(re.search(r"peak memory +\S+ of (\S+)", process.stdout)[1]) < 400 * MB
    assert streampca.load(tmp_path / "model.zarr").n_samples_seen_ == 1000


@pytest.fixture
def mount(monkeypatch, tmp_path):
    """Makes folders that seem to be mounts of the given kinds. The first is TMPDIR, and the others are tried next."""

    def mount(**kinds):
        folders = [str(tmp_path.resolve() / name) for name in kinds]
        mounts = [types.SimpleNamespace(device="/dev/sda", mountpoint="/", fstype="ext4")]
        for folder, (device, fstype) in zip(folders, kinds.values(), strict=True):
            os.mkdir(folder)
            mounts.append(types.SimpleNamespace(device=device, mountpoint=folder, fstype=fstype))
        monkeypatch.setattr(psutil, "disk_partitions", lambda all: mounts)
        monkeypatch.setattr(tempfile, "tempdir", folders[0])
        monkeypatch.setattr(scratch, "_other_folders", lambda: iter([str(tmp_path / "absent"), *folders[1:]]))
        return folders

    return mount


@pytest.fixture
def movie(tmp_path):
    """Its columns cut across its chunks, and it takes 38 MB."""
    values = np.random.default_rng(0).integers(0, 4, (60, 200, 400)).astype("f8")
    with h5py.File(tmp_path / "movie.h5", "w") as file:
        file.create_dataset("data", data=values, chunks=(1, 200, 400), compression="gzip", compression_opts=1)
    return streampca.open(tmp_path / "movie.h5", time=0), values.reshape(60, -1)


def test_scratch_passes_over_ram_disks_and_the_plan_names_its_folder(mount, movie, monkeypatch):
    *_, disk = mount(tmp=("tmpfs", "tmpfs"), zram=("/dev/zram1", "ext4"), tmp_disk=("/dev/sdb", "xfs"))
    used, create = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda dir: used.append(dir) or create(dir=dir))
    pca = PCA(2, solver="gram", memory="35MB")
    plan = pca.plan(movie[0])
    assert plan.scratch_folder == disk and f"38.4MB in {disk}" in str(plan)
    assert_exact(pca.fit(movie[0]), movie[1])
    assert used == [disk]


def test_a_tmpdir_on_a_disk_is_used(mount):
    own, _ = mount(own=("/dev/sdb", "xfs"), other=("/dev/sdc", "ext4"))
    assert scratch.scratch_folder(10**18) == own


def test_with_only_ram_disks_the_data_counts_against_the_budget(mount, movie):
    mount(tmp=("tmpfs", "tmpfs"), other=("none", "ramfs"))
    with pytest.raises(streampca.BudgetError) as refusal:
        PCA(2, solver="gram", memory="35MB").plan(movie[0])
    plan = PCA(2, solver="gram", memory=re.search(r"--memory (\S+)", str(refusal.value))[1]).plan(movie[0])
    assert not plan.scratch_disk and plan.peak_memory > movie[1].nbytes


@on_linux
def test_the_real_shared_memory_folder_is_seen_as_a_ram_disk(tmp_path):
    if not os.path.ismount("/dev/shm"):
        pytest.skip("there is no /dev/shm")
    (tmp_path / "link").symlink_to("/dev/shm")
    assert scratch.is_ram_disk(str(tmp_path / "link"))
