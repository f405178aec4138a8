"""`update` from cron: every value is counted once, whatever has happened to the files."""

import os
import shutil

import h5py
import numpy as np
import pytest
import zarr
from oracle import assert_exact
from updating.lab import append, assert_holds, contents, fit, recording, touch, write, write_frames

from streampca import PCA, update
from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.execution.reader import Reader
from streampca.history import recognition, record
from streampca.matrix import selection
from streampca.store.schema import describe_model

VALUES = recording(100)
LONG = recording(30_000, 4)
"""Long enough that most of it lies between the sampled blocks."""
MOVIE = recording(12, (5, 6), dtype=np.uint16)
GROWING = pytest.mark.parametrize(("kind", "options"), [("h5", {}), ("zarr", {}), ("bin", {"raw": "float64:-1,6"})])
BOTH_KINDS = pytest.mark.parametrize("solver", ["covariance", "gram"])


def refused(message, *inputs, **options):
    before = contents("m.zarr")
    with pytest.raises(DataError, match=message):
        update("m.zarr", *inputs, **options)
    assert contents("m.zarr") == before


def changed_between_samples(values):
    changed = values.copy()
    changed[3000, 1] += 1
    return changed


@pytest.fixture
def rows_read(monkeypatch):
    """The rows of each matrix that is summed."""
    counts, real = [], record.entries_of
    monkeypatch.setattr(record, "entries_of", lambda matrix, *rest: counts.append(matrix.rows) or real(matrix, *rest))
    return counts


@BOTH_KINDS
def test_the_same_glob_adds_each_day_once(solver, rows_read):
    write("day1.h5", VALUES[:30])
    fit("day*.h5", solver=solver)
    write("day2.h5", VALUES[30:60])
    write("day10.h5", VALUES[60:])
    outcome = update("m.zarr", "day*.h5")
    assert (outcome.changed, outcome.new_samples, len(outcome.added)) == (True, 70, 2)
    saved = contents("m.zarr")
    assert str(again := update("m.zarr", "day*.h5")) == "nothing new" and not again.changed
    assert contents("m.zarr") == saved
    assert rows_read == [30, 70 if solver == "covariance" else 100]
    assert_holds(VALUES)


@GROWING
@BOTH_KINDS
def test_only_appended_time_points_are_added(kind, options, solver, rows_read):
    fit(path := write(f"a.{kind}", VALUES[:33]), solver=solver, **options)
    for start, stop in [(33, 34), (34, 100)]:
        append(path, VALUES[start:stop])
        assert update("m.zarr").new_samples == stop - start
    assert rows_read == ([33, 1, 66] if solver == "covariance" else [33, 34, 100])
    assert_holds(VALUES)


def test_without_input_the_recorded_patterns_are_expanded_from_any_folder(tmp_path, monkeypatch, caplog):
    write("a/day1.npy", VALUES[:20])
    fit("a/day*.npy")
    write("b/day1.npy", VALUES[20:40])
    update("m.zarr", "b/*.npy")
    write("a/day2.npy", VALUES[40:70])
    write("b/day2.npy", VALUES[70:])
    os.remove("a/day1.npy")
    monkeypatch.chdir("b")
    update(tmp_path / "m.zarr")
    monkeypatch.chdir(tmp_path)
    assert_holds(VALUES)
    shutil.rmtree("a")
    shutil.rmtree("b")
    assert not update("m.zarr").changed and "no input was found" in caplog.text
    with pytest.raises(InputNotFoundError):
        update("m.zarr", "a/day*.npy")


def test_a_broken_link_does_not_hide_the_other_matches():
    write("day1.npy", VALUES[:50])
    fit("day*.npy")
    write("day2.npy", VALUES[50:])
    os.symlink("nowhere", "day3.npy")
    refused("day3.npy")


def test_a_glob_may_match_the_model_itself():
    write("a.zarr", VALUES[:50])
    fit("*.zarr")
    write("z.zarr", VALUES[50:])
    update("m.zarr")
    assert_holds(VALUES)


def test_each_dataset_of_a_file_is_an_input_and_is_looked_at_again():
    with h5py.File("a.h5", "w") as file:
        file["first"] = VALUES[:30]
        file.create_dataset("data", data=VALUES[30:60], maxshape=(None, 6))
    fit("a.h5", dataset="first")
    update("m.zarr", "a.h5", dataset="data")
    append("a.h5", VALUES[60:])
    update("m.zarr")
    assert_holds(VALUES)


@pytest.mark.parametrize("duplicate", [shutil.copy, os.link, os.symlink, lambda a, b: write(b, VALUES[:50], chunk=7)])
def test_a_copy_or_a_link_is_skipped_and_reported(duplicate, caplog):
    fit(write("a.h5", VALUES[:50]))
    duplicate("a.h5", "b.h5")
    for _ in range(2):
        caplog.clear()
        assert not update("m.zarr", "b.h5").changed
        assert "b.h5" in caplog.text and "copy" in caplog.text
    assert_holds(VALUES[:50])


def test_a_copy_is_read_in_full_only_once(monkeypatch):
    fit(write("a.npy", VALUES))
    update("m.zarr", write("b.zarr", VALUES))
    monkeypatch.setattr(recognition, "totals_of", lambda *_: pytest.fail("read again"))
    assert not update("m.zarr").changed


def test_a_near_copy_is_new_data():
    fit(write("a.npy", LONG))
    update("m.zarr", [write("b.npy", near := changed_between_samples(LONG)), write("c.npy", near[:20_000] * 1)])
    assert_holds(np.vstack([LONG, near]))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("place", "factor"), [(np.s_[2000:4000, 3], -1), (np.s_[2048:4096], 2), (np.s_[2048:4096], 1024)]
)
def test_a_change_of_signs_or_exponents_is_seen(dtype, place, factor):
    fit(write("a.npy", values := LONG.astype(dtype)))
    values[place] *= factor
    assert update("m.zarr", write("b.npy", values)).new_samples == len(values)
    refused("rewritten", write("a.npy", values))


@pytest.mark.parametrize("lengths", [(80, 80), (60, 80), (80, 60), (60, 70, 80, 65)])
def test_copies_that_arrive_together_count_once(lengths):
    fit(write("a.npy", VALUES[:20]))
    update("m.zarr", [write(f"b{n}.npy", VALUES[20:][:length]) for n, length in enumerate(lengths)])
    assert_holds(VALUES)
    assert not update("m.zarr").changed


@pytest.mark.parametrize("length", [20, 50, 70, 100])
def test_a_snapshot_of_a_growing_file_counts_once(length):
    fit(write("a.h5", VALUES[:50]))
    append("a.h5", VALUES[50:80])
    update("m.zarr")
    append("a.h5", VALUES[80:])
    write("snapshot.h5", VALUES[:length])
    update("m.zarr", "*.h5")
    assert_holds(VALUES)


def test_a_snapshot_that_was_skipped_stays_so_when_its_original_is_cleared_away():
    fit(write("a.npy", VALUES[:50]))
    write("b.npy", VALUES[50:])
    write("snapshot_a.npy", VALUES[:30])
    write("snapshot_b.npy", VALUES[50:70])
    update("m.zarr", "*.npy")
    os.remove("a.npy")
    os.remove("b.npy")
    assert not update("m.zarr", "*.npy").changed
    assert_holds(VALUES)


def test_a_snapshot_is_compared_with_an_original_that_has_just_moved():
    fit(write("m.npy", VALUES))
    os.rename("m.npy", "z.npy")
    write("a.npy", VALUES[:30])
    assert not update("m.zarr", "*.npy").changed


def test_a_half_copied_zarr_of_a_known_file_is_not_new_data():
    fit(write("a.zarr", VALUES))
    zarr.create_array("b.zarr", shape=VALUES.shape, dtype=float, chunks=(10, 6))[:40] = VALUES[:40]
    assert not update("m.zarr", "b.zarr").changed


def test_a_frame_that_two_recordings_share_is_no_copy():
    fit(write("a.h5", VALUES[:30]))
    append("a.h5", VALUES[30:31])
    update("m.zarr")
    other = VALUES[40:].copy()
    other[30] = VALUES[30]
    update("m.zarr", write("b.h5", other))
    assert_holds(np.vstack([VALUES[:31], other]))


@BOTH_KINDS
@pytest.mark.parametrize("copied_first", [False, True])
def test_the_record_follows_a_file_that_moves_and_grows(solver, copied_first):
    fit(write("old/a.h5", VALUES[:50]), solver=solver)
    shutil.copytree("old", "new")
    if copied_first:
        update("m.zarr", "new/*.h5")
    shutil.rmtree("old")
    write("new/b.h5", VALUES[80:])
    update("m.zarr", "new/*.h5")
    append("new/a.h5", VALUES[50:80])
    update("m.zarr")
    assert_holds(VALUES)
    assert describe_model("m.zarr")["inputs"] == [os.path.abspath(f"new/{name}.h5") for name in "ab"]


def test_a_wide_model_whose_data_is_gone_names_the_sketch():
    fit(write("a.npy", VALUES[:50]), solver="gram")
    os.remove("a.npy")
    refused(r"a\.npy is gone.*--solver sketch", write("b.npy", VALUES[50:]))


def test_a_wide_model_notices_a_change_in_a_file_that_it_was_not_given():
    fit(write("a.npy", LONG), solver="krylov")
    write("a.npy", changed_between_samples(LONG))
    refused(r"a\.npy has been rewritten", write("b.npy", LONG[:9] + 1))


@pytest.mark.parametrize(
    "now",
    [LONG + 1, LONG[:-1], LONG.astype(np.float32), changed_between_samples(LONG), np.vstack([LONG[1:], LONG[:9]])],
    ids=["values", "shorter", "type", "one value", "longer"],
)
def test_a_rewritten_file_is_refused_and_so_is_all_that_came_with_it(now):
    fit(write("a.npy", LONG))
    write("a.npy", now)
    write("b.npy", LONG[:9] + 2)
    refused(r"a\.npy has been rewritten", "*.npy")


@pytest.mark.parametrize("solver", ["covariance", "gram", "krylov"])
@pytest.mark.parametrize("options", [{}, {"features": "time"}, {"select": "1::2,1:"}, {"normalize": "zscore"}])
def test_a_file_that_was_only_touched_is_known_however_it_was_read(solver, options):
    mask = None if "select" in options else np.arange(30).reshape(5, 6) > 11
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("data", data=MOVIE, chunks=(5, 2, 3))
    fit("a.h5", solver=solver, time=0, mask=mask, **options)
    touch("a.h5")
    shutil.copy("a.h5", "b.h5")
    assert not update("m.zarr", "*.h5").changed


@pytest.mark.parametrize("options", [{"normalize": "dff"}, {"detrend": 1}, {"missing": "mean"}, {"features": "time"}])
def test_a_file_may_not_grow_where_its_old_rows_would_change(options):
    fit(write("a.h5", VALUES[:50]), time=0, **options)
    append("a.h5", VALUES[50:])
    refused(r"a\.h5:data has grown")


def test_a_file_that_was_read_with_steps_may_not_grow_without_them():
    fit(write("a.h5", VALUES[:30]))
    update("m.zarr", write("b.h5", VALUES[30:60]), missing="mean")
    append("b.h5", VALUES[60:])
    refused(r"b\.h5:data has grown", "*.h5")


@BOTH_KINDS
def test_the_model_reads_new_files_as_it_read_the_first(solver):
    mask, weights = np.arange(30).reshape(5, 6) % 4 > 0, np.linspace(1, 2, 6)
    fit(write("a.npy", MOVIE[:7]), solver=solver, time=0, mask=mask, feature_weights=weights, normalize="demean")
    update("m.zarr", write("b.npy", MOVIE[7:]))
    assert_holds(np.vstack([((run - run.mean(axis=0)) * weights)[:, mask] for run in (MOVIE[:7], MOVIE[7:])]))


def test_a_file_with_other_features_or_a_nan_is_refused():
    fit(write("a.npy", VALUES[:50]))
    refused("does not match the model", write("b.npy", VALUES[50:, :5]))
    refused(r"c\.npy holds a NaN", write("c.npy", np.where(VALUES[70, 2] == VALUES, np.nan, VALUES)[50:]))


def test_a_k_beyond_the_data_is_refused():
    fit(write("a.npy", VALUES))
    with pytest.raises(UsageError, match="choose 6 or fewer"):
        update("m.zarr", n_components=7)


def test_a_wider_selection_adds_what_the_model_lacks():
    fit(write("a.npy", VALUES), select="20:40:2")
    refused("a part of this selection", "a.npy", select=":")
    assert update("m.zarr", "a.npy", select="::2").new_samples == 40
    assert_holds(VALUES[::2])


def test_a_selection_with_a_step_keeps_its_step_as_the_file_grows():
    fit(write("a.h5", VALUES[:50]), select="1::3")
    append("a.h5", VALUES[50:])
    update("m.zarr")
    assert_holds(VALUES[1::3])


def test_what_selections_cover_agrees_with_sets():
    rng = np.random.default_rng(0)
    for _ in range(500):
        a, b = (range(start := rng.integers(20), start + rng.integers(1, 30), rng.integers(1, 5)) for _ in "ab")
        assert selection.shared_count((a, 3), (b, range(5))) == len({*a} & {*b})
        if (left := selection.uncovered((a,), [(b,)], 0)) is not None:
            assert [point for (part,) in left for point in part] == sorted({*a} - {*b})


@pytest.mark.parametrize("unwritten", ["error", "skip"])
def test_time_points_that_are_not_written_yet_wait_for_a_later_update(unwritten, caplog):
    array = zarr.create_array("a.zarr", shape=(100 if unwritten == "skip" else 30, 6), dtype=float, chunks=(10, 3))
    array[:30] = VALUES[:30]
    fit("a.zarr", unwritten=unwritten)
    array.resize((100, 6))
    array[30:45] = VALUES[30:45]
    array[50:60, :3] = VALUES[50:60, :3]
    assert update("m.zarr").new_samples == 15 and "look unwritten" in caplog.text
    array[45:] = VALUES[45:]
    update("m.zarr")
    assert_holds(VALUES)


def test_zeros_at_the_end_are_data_when_the_user_says_so():
    fit(write("a.h5", VALUES[:50]))
    append("a.h5", np.zeros((5, 6)))
    assert not update("m.zarr").changed
    update("m.zarr", unwritten="fill")
    assert_holds(np.vstack([VALUES[:50], np.zeros((5, 6))]))


def test_a_finished_file_may_end_in_zeros():
    fit(write("a.h5", VALUES[:50]))
    update("m.zarr", write("b.h5", rest := np.vstack([VALUES[50:], np.zeros((2, 6))])))
    assert_holds(np.vstack([VALUES[:50], rest]))


def test_appended_time_points_that_are_all_dropped_are_nothing_new():
    fit(write("a.h5", VALUES[:50]), missing="drop-samples")
    append("a.h5", VALUES[:2] * [1, np.nan, 1, 1, 1, 1])
    assert not update("m.zarr").changed
    append("a.h5", VALUES[50:])
    update("m.zarr")
    assert_holds(VALUES)


def during_the_pass(monkeypatch, happen):
    real = Reader.fold

    def fold(*args):
        monkeypatch.setattr(Reader, "fold", real)
        result = real(*args)
        happen()
        return result

    monkeypatch.setattr(Reader, "fold", fold)


@BOTH_KINDS
@pytest.mark.parametrize("happen", [lambda: write("b.npy", VALUES[50:] + 1), lambda: os.remove("b.npy")])
def test_a_file_that_changes_or_vanishes_during_a_pass_is_refused(monkeypatch, solver, happen):
    fit(write("a.npy", VALUES[:50]), solver=solver)
    during_the_pass(monkeypatch, happen)
    refused(r"b\.npy", write("b.npy", VALUES[50:]))


def test_a_file_may_grow_during_a_pass(monkeypatch):
    during_the_pass(monkeypatch, lambda: append("a.h5", VALUES[50:]))
    assert fit(write("a.h5", VALUES[:50])).n_samples_seen_ == 50
    update("m.zarr")
    assert_holds(VALUES)


def test_partial_fit_follows_the_same_rules_for_files_and_open_datasets():
    pca = PCA(3).partial_fit(write("a.h5", VALUES[:50])).partial_fit("a.h5")
    append("a.h5", VALUES[50:])
    with h5py.File("a.h5") as file:
        assert_exact(pca.partial_fit(file["data"]).partial_fit(file["data"]), VALUES)


class TestStacks:
    @pytest.fixture(autouse=True)
    def first_frames(self):
        write_frames("a", MOVIE[:6])

    @BOTH_KINDS
    def test_new_frames_are_added(self, solver):
        fit("a/*.tif", solver=solver)
        write_frames("a", MOVIE[6:7], 6)
        assert update("m.zarr").new_samples == 1
        write_frames("a", MOVIE[7:], 7)
        update("m.zarr", [f"a/frame{number}.tif" for number in range(12)])
        assert not update("m.zarr").changed
        assert_holds(MOVIE)

    @BOTH_KINDS
    def test_a_folder_may_move(self, solver):
        fit("a/*.tif", solver=solver)
        write_frames("a", MOVIE[6:9], 6)
        update("m.zarr")
        os.rename("a", "b")
        write_frames("b", MOVIE[9:], 9)
        update("m.zarr", "b/*.tif")
        assert_holds(MOVIE)

    @pytest.mark.parametrize("copied", [6, 4])
    def test_a_copied_folder_is_skipped_wherever_it_sorts(self, copied):
        fit("*/*.tif")
        write_frames("b", MOVIE[6:])
        write_frames("c", MOVIE[:copied])
        update("m.zarr")
        assert_holds(MOVIE)

    def test_a_folder_and_its_copy_may_arrive_together(self):
        fit("*/*.tif")
        write_frames("b", MOVIE[6:])
        write_frames("c", MOVIE[6:])
        for _ in range(2):
            update("m.zarr")
            assert_holds(MOVIE)

    def test_a_mirror_may_keep_up_with_a_growing_folder(self):
        fit("*/*.tif")
        write_frames("a", MOVIE[6:], 6)
        write_frames("mirror", MOVIE)
        update("m.zarr")
        assert_holds(MOVIE)

    def test_a_stack_of_several_folders_may_move_or_outlive_its_original(self):
        write_frames("b", MOVIE[6:])
        fit("[ab]/*.tif", solver="gram")
        for folder in "ab":
            shutil.copytree(folder, f"copy/{folder}")
        assert not update("m.zarr", "copy/*/*.tif").changed
        shutil.rmtree("a")
        assert update("m.zarr", n_components=5).changed
        assert_holds(MOVIE)

    def test_a_rewritten_frame_is_refused(self):
        fit("a/*.tif")
        write("a/frame3.tif", MOVIE[11])
        refused("has been rewritten")

    @pytest.mark.parametrize("options", [{"normalize": "dff"}, {"features": "time"}, {"select": "::2"}])
    def test_a_stack_may_not_grow_where_its_old_rows_would_change(self, options):
        fit("a/*.tif", **options)
        write_frames("a", MOVIE[6:], 6)
        refused("fit again with --force")
