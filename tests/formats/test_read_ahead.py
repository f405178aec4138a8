"""Opening many files where each open waits, as on a network file system."""

import contextlib
import itertools
import threading
import types

import h5py
import numpy as np
import pytest
import tifffile
import zarr

import streampca
from streampca import formats
from streampca.boxes import whole
from streampca.errors import DataError
from streampca.formats import catalog, read_ahead
from streampca.formats.read_ahead import opening_on

VALUES = np.random.default_rng(0).integers(0, 100, (12, 5, 6, 7)).astype(np.int16)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["movie"] = values


WRITERS = {
    ".npy": np.save,
    ".h5": write_hdf5,
    ".zarr": zarr.save_array,
    ".tif": lambda path, values: tifffile.imwrite(path, values, photometric="minisblack"),
}


def write_all(suffix):
    paths = [f"part{number}{suffix}" for number in range(len(VALUES))]
    for path, values in zip(paths, VALUES, strict=True):
        WRITERS[suffix](path, values)
    return paths


def set_wait(monkeypatch, seconds):
    """Give each call a clock by which it has waited for this long."""
    clock = types.SimpleNamespace(perf_counter=itertools.count(0, seconds).__next__, thread_time=lambda: 0)
    monkeypatch.setattr(read_ahead, "time", clock)


@pytest.fixture
def openers(monkeypatch):
    """The threads, other than this one, that have opened a file. Every open seems slow."""
    seen, format_of, here = set(), catalog._format_of, threading.current_thread()
    monkeypatch.setattr(
        catalog, "_format_of", lambda *given: seen.update({threading.current_thread()} - {here}) or format_of(*given)
    )
    set_wait(monkeypatch, 0.005)
    return seen


@pytest.mark.parametrize("suffix", WRITERS)
def test_the_arrays_are_those_that_one_thread_opens(suffix, openers):
    paths = write_all(suffix)
    plain = formats.open_paths(paths)
    assert not openers
    with opening_on(3):
        assert formats.expand([f"part*{suffix}", *paths[::-1], *["part1*"] * 3]) == paths
        arrays = formats.open_paths(paths)
    assert 1 <= len(openers) <= 3
    assert not any(thread.is_alive() for thread in openers)
    assert [(a.header.name, a.header.shape) for a in arrays] == [(a.header.name, a.header.shape) for a in plain]
    for array, values in zip(arrays, VALUES, strict=True):
        assert np.array_equal(array.read(whole(values.shape), np.empty_like(values)), values)


@pytest.mark.parametrize("suffix", [".npy", ".h5", ".tif"])
@pytest.mark.parametrize("seed", range(3))
def test_errors_come_in_the_same_order(suffix, seed, openers):
    paths, rng = write_all(suffix), np.random.default_rng(seed)
    for number in rng.choice(range(3, len(paths)), 3, replace=False):
        with open(paths[number], "r+b") as file:
            file.truncate(rng.choice([0, 20]))

    def outcome(threads):
        errors = []

        @contextlib.contextmanager
        def attempt():
            try:
                yield
            except DataError as error:
                errors.append(str(error))

        with opening_on(threads):
            with pytest.raises(DataError) as first:
                formats.open_paths(paths)
            return str(first.value), [a.header.name for a in formats.open_paths(paths, attempt=attempt)], errors

    assert outcome(4) == outcome(1)


@pytest.mark.parametrize("threads", [1, 2])
def test_each_job_keeps_to_its_threads(threads, openers):
    paths = write_all(".npy")
    jobs = [
        lambda: streampca.fit(paths[:6], "pca.zarr", n_components=2, time=0, threads=threads),
        lambda: streampca.update("pca.zarr", paths, threads=threads),
        lambda: streampca.transform("pca.zarr", paths, "scores.npy", threads=threads),
        lambda: streampca.load("pca.zarr", threads=threads).transform(paths),
    ]
    for job in jobs:
        openers.clear()
        job()
        assert bool(openers) == (threads > 1)
        assert len(openers) <= threads


def test_files_that_open_at_once_start_no_thread(openers, monkeypatch):
    set_wait(monkeypatch, 0)
    with opening_on(4):
        formats.open_paths(write_all(".npy"))
    assert not openers
