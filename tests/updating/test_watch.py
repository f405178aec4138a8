"""`watch` waits on whatever is still being written. Each `next` is one look at the files."""

import os
import subprocess
import sys
from pathlib import Path

import faults
import pytest
import zarr
from updating.lab import append, assert_holds, fit, recording, write, write_frames

import streampca
from streampca.errors import DataError, UsageError
from streampca.jobs import update
from streampca.store.atomic import locked

VALUES = recording(100)


def watching(*inputs, **options):
    """Start a watch. Return a function that takes some looks, and returns how many samples they added."""
    looks = streampca.watch("m.zarr", *inputs, every=1e-6, **options)
    return lambda times=2: sum(next(looks).new_samples for _ in range(times))


@pytest.mark.parametrize("kind", ["h5", "npy"])
def test_a_half_copied_file_is_waited_for_and_holds_up_no_other(kind, caplog):
    fit(write(f"day1.{kind}", VALUES[:30]))
    look, whole = watching(f"day*.{kind}"), Path(write(f"day2.{kind}", VALUES[30:80])).read_bytes()
    write(f"day3.{kind}", VALUES[80:])
    for size in (0, 5, len(whole) // 2):
        Path(f"day2.{kind}").write_bytes(whole[:size])
        look()
    assert streampca.load("m.zarr").n_samples_seen_ == 50
    said = caplog.text
    assert look() == 0 and caplog.text == said and f"waiting: day2.{kind}" in said
    Path(f"day2.{kind}").write_bytes(whole)
    look()
    assert_holds(VALUES)


def test_a_file_is_left_alone_while_it_changes_even_if_two_patterns_match_it():
    write("day1.bin", VALUES[:20])
    fit("day*.bin", raw="float64:-1,6", normalize="demean")
    streampca.update("m.zarr", "*.bin")
    look = watching()
    write("day2.bin", VALUES[20:50])
    assert look(1) == 0
    append("day2.bin", VALUES[50:])
    assert (look(1), look(1)) == (0, 80)


def test_a_known_file_may_be_copied_over_itself():
    fit(write("a.bin", VALUES[:50]), raw="float64:-1,6")
    look = watching()
    write("a.bin", VALUES[:20])
    look(1)
    append("a.bin", VALUES[20:])
    look()
    assert_holds(VALUES)


def test_a_file_that_stays_rewritten_ends_the_watch():
    fit(write("a.npy", VALUES[:50]))
    write("a.npy", VALUES[50:])
    with pytest.raises(DataError, match="rewritten"):
        watching()()


def test_a_zarr_array_that_is_resized_before_its_chunks_gives_no_zeros():
    array = zarr.create_array("a.zarr", data=VALUES[:25], chunks=(10, 3))
    fit("a.zarr")
    look = watching()
    array.resize((100, 6))
    assert look() == 0
    array[25:40, :3] = VALUES[25:40, :3]
    assert look(1) == 0
    array[25:63] = VALUES[25:63]
    assert look() == 38
    array[80:90] = VALUES[80:90]
    assert look() == 0
    array[63:] = VALUES[63:]
    look()
    assert_holds(VALUES)


WRITER = """
import sys, h5py, numpy
values = numpy.load("values.npy")
with h5py.File("a.h5", "w", libver="latest") as file:
    data = file.create_dataset("data", data=values[:25], chunks=(10, 6), maxshape=(None, 6))
    file.swmr_mode = True
    print(flush=True)
    for line in sys.stdin:
        length, written = map(int, line.split())
        data.resize(length, axis=0)
        data[:written] = values[:written]
        data.flush()
        print(flush=True)
"""


def test_hdf5_is_followed_under_swmr():
    write("values.npy", VALUES)
    with subprocess.Popen([sys.executable, "-c", WRITER], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:

        def grow(length, written):
            os.write(writer.stdin.fileno(), f"{length} {written}\n".encode())
            writer.stdout.readline()

        writer.stdout.readline()
        fit("a.h5")
        look = watching()
        grow(60, 25)
        assert look() == 0
        grow(60, 47)
        assert look() == 22
        grow(100, 100)
        look(1)
    look()
    assert_holds(VALUES)


def test_frames_are_added_once_they_are_whole():
    movie = recording(10, (5, 6), dtype="uint16")
    write_frames("a", movie[:4])
    fit("a/*.tif")
    look = watching()
    write_frames("a", movie[4:], 4)
    whole = Path("a/frame9.tif").read_bytes()
    Path("a/frame9.tif").write_bytes(whole[:-20])
    assert look() == 5
    Path("a/frame9.tif").write_bytes(whole)
    look()
    assert_holds(movie)


def test_files_may_be_yet_to_come_and_a_copy_is_reported_once(caplog):
    fit(write("a.npy", VALUES[:50]))
    look = watching("later/*.npy")
    assert look() == 0
    write("later/b.npy", VALUES[50:])
    write("later/c.npy", VALUES[:50])
    look(4)
    assert_holds(VALUES)
    assert caplog.text.count("copy") == 1


def test_a_watch_waits_for_another_writer(monkeypatch):
    fit(write("a.npy", VALUES))

    def first_pause():
        monkeypatch.setattr(update.time, "sleep", lambda seconds: seconds == 7 and sys.exit("waited"))
        next(streampca.watch("m.zarr", every=7))

    with locked("m.zarr"):
        assert repr(faults.run(first_pause).error) == "SystemExit('waited')"


@pytest.mark.parametrize("every", [0, -1, float("nan"), "5"])
def test_the_time_between_looks_is_checked(every):
    with pytest.raises(UsageError, match="seconds"):
        next(streampca.watch("m.zarr", every=every))
