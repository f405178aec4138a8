"""Many files that start alike: the work is linear in their number, and copies among them are still found."""

import os
from collections import Counter

import numpy as np
import pytest
from updating.lab import assert_holds, fit, write, write_frames

import streampca
from streampca import PCA, update
from streampca.errors import DataError
from streampca.history.recognition import Recognizer
from streampca.matrix.fingerprint import sample_boxes
from streampca.matrix.selection import View


def blank_samples(values):
    for box in sample_boxes(values.shape):
        values[box] = 0


STARTS = {
    "first frame": (12, lambda values: values[:1].fill(0)),
    "margin": (12, lambda values: values[:, :-1].fill(0)),
    "first and last frames": (600, lambda values: (values[:280].fill(0), values[-280:].fill(0))),
    "same first half": (600, lambda values: np.copyto(values[:300], np.arange(16))),
    "all samples": (2000, blank_samples),
}
ALIKE = pytest.mark.parametrize("start", STARTS)
LENGTHS = pytest.mark.parametrize("step", [0, 1], ids=["equal lengths", "different lengths"])


def recordings(count, start, step):
    rng, (length, blank) = np.random.default_rng(count), STARTS[start]
    arrays = [rng.standard_normal((length + step * extra, 16)) for extra in rng.permutation(count)]
    for values in arrays:
        blank(values)
    return arrays


@pytest.fixture
def work(monkeypatch):
    """Counts reads, and comparisons even if they are answered from memory."""
    counts = Counter()

    def counting(real):
        return lambda *args: counts.update([real]) or real(*args)

    for owner, name in [(View, "read"), (Recognizer, "block_hash"), (Recognizer, "checksum"), (Recognizer, "holds")]:
        monkeypatch.setattr(owner, name, counting(getattr(owner, name)))
    return counts


def assert_linear(cost):
    """Three times the files cost three times as much, or nine if they are compared in pairs."""
    assert cost(48) < 5 * cost(16)


@ALIKE
@LENGTHS
@pytest.mark.parametrize("recorded", ["one", "half", "half, and gone"])
def test_an_update_is_linear(start, step, recorded, work):
    def cost(count):
        arrays = recordings(count, start, step)
        paths = [write(f"{count}/{number}.npy", values) for number, values in enumerate(arrays)]
        known = 1 if recorded == "one" else count // 2
        pca = PCA(2).fit(paths[:known])
        for path in paths[:known] if "gone" in recorded else ():
            os.remove(path)
        work.clear()
        assert pca.partial_fit(f"{count}/*.npy").n_samples_seen_ == sum(map(len, arrays))
        return work.total()

    assert_linear(cost)


@ALIKE
@LENGTHS
@pytest.mark.parametrize("paths", ["{count}/{number}.npy", "scratch.npy"])
def test_a_merge_reads_each_file_a_few_times_at_most(start, step, paths, work):
    if paths == "scratch.npy" and step and STARTS[start][0] > 128:
        start = "first frame"  # with so long a start in common, they could be one file that grew

    def cost(count):
        arrays = recordings(count, start, step)
        first, *others = (PCA(2).fit(write(paths.format(count=count, number=n), v)) for n, v in enumerate(arrays))
        work.clear()
        assert first.merge(*others).n_samples_seen_ == sum(map(len, arrays))
        return work.total() + count

    assert_linear(cost)


@ALIKE
@LENGTHS
def test_copies_among_them_count_once(start, step):
    arrays = recordings(24, start, step)
    paths = [write(f"{number:02}.npy", values) for number, values in enumerate(arrays)]
    fit(paths[:12])
    more = np.random.default_rng(0).standard_normal((2, 5, 16))
    for number, tail in zip((5, 17), more, strict=True):  # one that is recorded, and one that is new
        write(f"copy{number}.npy", arrays[number])
        write(f"short{number}.npy", arrays[number + 1][:-2])
        write(f"long{number}.npy", np.vstack([arrays[number + 2], tail]))
    os.rename("03.npy", "moved.npy")
    update("m.zarr", "*.npy")
    assert not update("m.zarr", "*.npy").changed
    assert_holds(np.vstack([*arrays, *more]))


@ALIKE
@pytest.mark.parametrize("order", [1, -1])
def test_a_snapshot_among_them_stops_a_merge(start, order):
    arrays = recordings(16, start, 1)
    arrays.append(max(arrays, key=len)[:-3])
    first, *others = [PCA(2).fit(write(f"{number}.npy", values)) for number, values in enumerate(arrays)][::order]
    with pytest.raises(DataError, match="twice"):
        first.merge(*others)


@LENGTHS
@pytest.mark.parametrize("first_frame", [0, 7])
def test_folders_of_frames_are_linear_and_keep_the_frames_that_they_have_in_common(step, first_frame, work):
    def cost(count):
        rng = np.random.default_rng(count)
        movies = [rng.integers(1, 999, (3 + step * (n % 3), 5, 6), np.uint16) for n in range(count)]
        for number, movie in enumerate(movies):
            movie[0] = first_frame
            write_frames(f"{count}-{number:02}", movie)
        pca = PCA(2)
        for number in range(count // 2):
            pca.partial_fit(f"{count}-{number:02}/*.tif")
        write_frames(f"{count}-copy", movies[1])
        write_frames(f"{count}-mirror", movies[-1])
        work.clear()
        assert pca.partial_fit(f"{count}-*/*.tif").n_samples_seen_ == sum(map(len, movies))
        return work.total()

    assert_linear(cost)


def test_long_recordings_that_start_blank_are_told_apart_without_an_extra_pass(monkeypatch):
    movies = np.random.default_rng(0).integers(1, 999, (6, 50, 128, 128), np.uint16)
    movies[:, 0] = 0
    paths = [write(f"{number}.npy", movie[: 50 - number]) for number, movie in enumerate(movies)]
    pca = PCA(2, solver="sketch").fit(streampca.open(paths[:3], time=0))
    sizes, real = [], View.read
    monkeypatch.setattr(View, "read", lambda view, box, out: sizes.append(out.size) or real(view, box, out))
    pca.partial_fit(paths)
    assert sum(sizes) < 1.3 * movies[3:].size
