"""Jobs that each stage their own share at one path, and the same file fitted twice, which looks much like it."""

import os
import shutil

import numpy as np
import pytest
from updating.lab import append, assert_holds, fit, recording, touch, write, write_frames

import streampca
from streampca import update
from streampca.errors import DataError
from streampca.history.record import can_reread
from streampca.matrix.selection import parse_select

MORE = recording(20, seed=9)
MERGED = ("[0-9].zarr", "m.zarr")


def staged(lengths, selects=(None,) * 3, blank=0):
    """Fit each share in turn at one path. Return the shares, and those of their rows that were fitted."""
    shares, rows = [recording(length, seed=seed) for seed, length in enumerate(lengths)], []
    for number, (share, select) in enumerate(zip(shares, selects, strict=True)):
        share[:blank] = 0
        fit(write("share.npy", share), f"{number}.zarr", select=select)
        rows.append(share[parse_select(select or ":")[0]])
    return shares, np.vstack(rows)


@pytest.mark.parametrize(("blank", "is_gone"), [(0, False), (1, True), (20, True)])
@pytest.mark.parametrize("selects", [(None,) * 3, (":50", "30:", "10:60:2")])
@pytest.mark.parametrize("lengths", [(70, 70, 70), (90, 70, 80), (2000, 3000, 1000)])
def test_different_shares_merge_and_the_model_updates(lengths, selects, blank, is_gone):
    _, rows = staged(lengths, selects, blank)
    if is_gone:
        os.remove("share.npy")
    assert not can_reread(streampca.merge(*MERGED).fitted_model)
    update("m.zarr", write("more.npy", MORE), select=":")
    assert_holds(np.vstack([rows, MORE]))


@pytest.mark.parametrize("lengths", [(70, 70, 70), (90, 70, 80)])
def test_any_of_the_shares_is_skipped_at_that_path_or_another(lengths):
    shares, rows = staged(lengths)
    streampca.merge(*MERGED)
    assert not update("m.zarr").changed
    for number, share in enumerate(shares):
        assert not update("m.zarr", write("share.npy", share)).changed
        assert not update("m.zarr", write(f"kept{number}.npy", share)).changed
    assert_holds(rows)


def test_the_share_that_is_there_may_grow_or_give_way_to_a_new_one_but_not_be_edited():
    shares, rows = staged((70, 70, 70))
    streampca.merge(*MERGED)
    write("share.npy", np.vstack([shares[2][:-1], MORE[:1]]))
    with pytest.raises(DataError, match="rewritten"):
        update("m.zarr")
    for now in (np.vstack([shares[2], MORE[:5]]), MORE[5:]):
        write("share.npy", now)
        assert update("m.zarr").changed and not update("m.zarr").changed
    assert_holds(np.vstack([rows, MORE]))


def test_shares_with_equal_sizes_and_times_of_change_merge():
    shares = [recording(70, seed=seed) for seed in range(2)]
    for number, share in enumerate(shares):
        os.utime(write("share.npy", share), (0, 0))
        fit("share.npy", f"{number}.zarr")
    streampca.merge(*MERGED)
    assert not update("m.zarr").changed
    assert_holds(np.vstack(shares))


@pytest.mark.parametrize("is_gone", [False, True])
@pytest.mark.parametrize("blank", [0, 40])
@pytest.mark.parametrize(
    ("selects", "happen"),
    [
        ((":50", "40:"), None),
        ((":50", "40:"), touch),
        ((None, None), touch),
        ((None, None), append),
        ((None, "59:"), append),
    ],
)
def test_one_file_in_two_fits_is_refused(selects, happen, blank, is_gone):
    values = recording(60)
    values[:blank] = 0
    fit(write("a.h5", values), "1.zarr", select=selects[0])
    if happen:
        happen("a.h5", *[MORE] * (happen is append))
    fit("a.h5", "2.zarr", select=selects[1])
    if is_gone:
        os.remove("a.h5")
    for models in (["1.zarr", "2.zarr"], ["2.zarr", "1.zarr"]):
        with pytest.raises(DataError, match="twice"):
            streampca.merge(models, "m.zarr")


def test_overlapping_selections_of_a_file_and_its_copy_are_refused_and_others_merge():
    shutil.copy(write("a.npy", values := recording(90)), "b.npy")
    for name, select, out in [("a.npy", ":50", "1.zarr"), ("b.npy", "40:", "2.zarr"), ("b.npy", "50:", "3.zarr")]:
        fit(name, out, select=select)
    with pytest.raises(DataError, match="twice"):
        streampca.merge(["1.zarr", "2.zarr"], "m.zarr")
    streampca.merge(["1.zarr", "3.zarr"], "m.zarr")
    assert_holds(values)


@pytest.mark.parametrize("frame", [(5, 6), (70, 70)])
@pytest.mark.parametrize("cleared", [False, True])
@pytest.mark.parametrize("lengths", [(5, 5, 5), (7, 6, 4), (4, 7, 5)])
def test_stacks_at_one_path_merge_and_the_model_updates(lengths, cleared, frame):
    rng = np.random.default_rng(0)
    movies = [rng.integers(1, 999, (length, *frame), np.uint16) for length in (*lengths, 2)]
    for number, movie in enumerate(movies[:-1]):
        if cleared:
            shutil.rmtree("a", ignore_errors=True)
        write_frames("a", movie)
        frames = [f"a/frame{each}.tif" for each in range(len(movie))]
        fit("a/*.tif" if cleared else frames, f"{number}.zarr", solver="sketch")
    streampca.merge(*MERGED)
    assert not update("m.zarr", "a/*.tif").changed
    write_frames("a", movies[-1], len(os.listdir("a")))
    assert update("m.zarr", "a/*.tif").new_samples == 2
    assert not update("m.zarr", "a/*.tif").changed
    mean = np.vstack(movies).mean(axis=0).ravel()
    np.testing.assert_allclose(streampca.load("m.zarr").mean_, mean)


def test_a_stack_that_grew_between_two_fits_is_refused():
    movie = recording(9, (5, 6), dtype=np.uint16)
    for number, count in enumerate((6, 9)):
        write_frames("a", movie[:count])
        fit("a/*.tif", f"{number}.zarr")
    with pytest.raises(DataError, match="twice"):
        streampca.merge(*MERGED)


def test_wide_shares_that_cannot_be_read_again_are_told_which_solvers_merge(tmp_path):
    path, models = tmp_path / "share.npy", [tmp_path / "a.zarr", tmp_path / "b.zarr"]

    def merged(solver):
        for seed, model in enumerate(models):
            np.save(path, np.random.default_rng(seed).normal(size=(10, 50)))
            streampca.fit(path, model, n_components=2, solver=solver, overwrite=True)
        return streampca.merge(models, tmp_path / "all.zarr")

    with pytest.raises(DataError, match=r"take turns at one path.*--solver covariance"):
        merged("gram")
    assert merged("covariance").n_samples_seen_ == 20
