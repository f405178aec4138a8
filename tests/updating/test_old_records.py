"""Records with the hashes of format 1 still know their inputs, and get the present hashes when they can."""

import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from updating.lab import append, assert_holds, fit, recording, touch, write, write_frames

import streampca
from streampca import update
from streampca.boxes import whole
from streampca.errors import DataError
from streampca.history.recognition import open_entry
from streampca.matrix.fingerprint import (
    legacy_block_hash,
    legacy_checksum,
    read_box,
    sample_boxes,
)
from streampca.matrix.selection import View

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"
VALUES = recording(30_000, 4)
FLIPPED = VALUES * np.where(np.arange(30_000)[:, None] // 1000 == 3, -1, 1)
"""Has the same old hashes as `VALUES`."""


def old_hashes(view):
    everything = whole(view.header.shape)
    samples = tuple(legacy_block_hash(read_box(view, box), box) for box in sample_boxes(view.header.shape))
    return {"samples": samples, "total": legacy_checksum(read_box(view, everything), everything)}


def fit_old(inputs, out="m.zarr", copies=None, **options):
    """Fit a model, and give it the record that format 1 would have had."""
    fitted = fit(inputs, out, **options).fitted_model
    old = [replace(s, hash_version=1, opening=(), **old_hashes(View(open_entry(s), s.picks))) for s in fitted.inputs]
    streampca.PCA.from_model(fitted.having(inputs=tuple(old), copies=copies or {})).save(out, True)


def versions(model="m.zarr"):
    return [entry.hash_version for entry in streampca.load(model).fitted_model.inputs]


def test_these_records_are_like_one_that_the_old_release_wrote():
    shutil.unpack_archive(FIXTURES / "covariance.zip")
    fit_old(write("day1.npy", np.load(FIXTURES / "movie.npy")[:10]), time=0)
    theirs, ours = (streampca.load(name).fitted_model.inputs[0] for name in ("model.zarr", "m.zarr"))
    assert (theirs.samples, theirs.total, theirs.hash_version) == (ours.samples, ours.total, 1)
    update("model.zarr", "day1.npy")
    assert versions("model.zarr") == [2, 1]


@pytest.mark.parametrize(
    ("happen", "version"),
    [(lambda a, b: None, 1), (lambda a, b: touch(a), 2), (shutil.copy, 2), (os.rename, 2)],
    ids=["untouched", "touched", "copied", "moved"],
)
def test_an_input_is_known_and_upgraded_once_it_has_been_read(happen, version):
    fit_old(write("a.npy", VALUES))
    happen("a.npy", "b.npy")
    write("short.npy", VALUES[:9000])
    for _ in range(2):
        assert not update("m.zarr", "*.npy").changed
    assert versions() == [version]


def test_an_upgraded_entry_sees_what_the_old_one_could_not():
    fit_old(write("a.npy", VALUES))
    touch("a.npy")
    update("m.zarr")
    write("a.npy", FLIPPED)
    with pytest.raises(DataError, match="rewritten"):
        update("m.zarr")


@pytest.mark.parametrize("solver", ["covariance", "krylov"])
def test_an_input_may_grow_and_is_read_again(solver):
    fit_old(write("a.h5", VALUES[:20_000], 5000), solver=solver)
    append("a.h5", VALUES[20_000:])
    update("m.zarr")
    assert_holds(VALUES)


@pytest.mark.parametrize("solver", ["gram", "krylov"])
def test_a_wide_model_notices_a_change_as_it_reads_again(solver):
    fit_old(write("a.npy", VALUES[:50]), solver=solver)
    update("m.zarr", write("b.npy", VALUES[50:80]))
    assert_holds(VALUES[:80])
    fit_old(write("c.npy", VALUES[:50]), "n.zarr", solver=solver)
    write("c.npy", VALUES[1:51])
    with pytest.raises(DataError, match="rewritten"):
        update("n.zarr", "b.npy")


def test_a_stack_may_move():
    movie = recording(9, (5, 6), dtype=np.uint16)
    write_frames("a", movie[:6])
    fit_old("a/*.tif")
    os.rename("a", "b")
    write_frames("b", movie[6:], 6)
    update("m.zarr", "b/*.tif")
    assert_holds(movie)
    assert versions() == [2, 2]


def noted_as_copy(name, original):
    array = streampca.open(name).arrays[0]
    return {f"{array.header.location} None None": (f"{array.stamp()} {array.header.shape}", os.path.abspath(original))}


@pytest.mark.parametrize("noted", [False, True])
def test_the_original_overrules_the_weak_checksum(noted):
    write("a.npy", VALUES)
    write("b.npy", FLIPPED)
    assert legacy_checksum(VALUES, whole(VALUES.shape)) == legacy_checksum(FLIPPED, whole(VALUES.shape))
    fit_old("a.npy", copies=noted_as_copy("b.npy", "a.npy") if noted else None)
    update("m.zarr", "b.npy")
    assert_holds(np.vstack([VALUES, FLIPPED]))


def test_a_noted_copy_stays_one_when_there_is_nothing_to_compare_it_with():
    write("b.npy", VALUES[:9000])
    fit_old(write("a.npy", VALUES), copies=noted_as_copy("b.npy", "a.npy"))
    os.remove("a.npy")
    assert not update("m.zarr", "b.npy").changed


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("fit_other", [fit, fit_old])
@pytest.mark.parametrize("other", ["same", "selection", "grown", "copy", "snapshot", "moved"])
def test_merges_that_share_data_are_refused(order, fit_other, other):
    fit_old(write("a.npy", VALUES[:20_000]), "1.zarr")
    name = "a.npy" if other in ("same", "selection", "grown") else "b.npy"
    if other not in ("same", "selection"):
        write(name, VALUES[: {"grown": None, "snapshot": 9000}.get(other, 20_000)])
    if other == "moved":
        os.remove("a.npy")
    fit_other(name, "2.zarr", select="50:90" if other == "selection" else None)
    with pytest.raises(DataError, match="twice"):
        streampca.merge(["1.zarr", "2.zarr"][::order], "m.zarr")


@pytest.mark.parametrize("fit_other", [fit, fit_old])
@pytest.mark.parametrize(("name", "values"), [("b.npy", FLIPPED), ("a.npy", VALUES + 1), ("a.npy", VALUES[9:] + 1)])
def test_merges_of_different_data_go_ahead(fit_other, name, values):
    fit_old(write("a.npy", VALUES), "1.zarr")
    fit_other(write(name, values), "2.zarr")
    streampca.merge(["1.zarr", "2.zarr"], "m.zarr")
    assert not update("m.zarr").changed
    assert_holds(np.vstack([VALUES, values]))
