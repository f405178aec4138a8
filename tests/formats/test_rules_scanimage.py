"""ScanImage's pages, against the order that its own `opentif` gives: channel, frame, slice, flyback, volume."""

import pickle

import numpy as np
import pytest
import tifffile
from array_checks import read
from microscopes import PLANE, big_scanimage, fast_z, lines, noise, open_all, scanimage, split_acquisition

import streampca
from streampca.errors import DataError

VOLUMES = noise(9, 4, 2)  # three slices and a flyback
FRAMES = VOLUMES.reshape(-1, 2, *PLANE)
AXES = ("time", "z", "c", "y", "x")
SLOW = {"hChannels.channelSave": "[1;2]", "hStackManager.numSlices": 4, "hStackManager.framesPerSlice": 9}


def assert_is(arrays, values, axes=AXES):
    (array,) = arrays
    assert array.header.axes == axes
    np.testing.assert_array_equal(read(pickle.loads(pickle.dumps(array))), values, strict=True)


def classic(path, frames, text):
    with tifffile.TiffWriter(path) as tiff:
        for page in frames.reshape(-1, *PLANE):
            tiff.write(page, description=text, metadata=None)
    return path


OLD_FAST = {"channelsSave": "[1;2]", "stackNumSlices": 3, "acqNumFrames": 1, "fastZEnable": 1}
OLD_FAST |= {"fastZDiscardFlybackFrames": "true", "fastZNumDiscardFrames": 1}
FAST_2016 = {"hChannels.channelSave": "[1 2]", "hStackManager.numSlices": 3, "hStackManager.framesPerSlice": 50}
FAST_2016 |= {"hFastZ.enable": "true", "hFastZ.numDiscardFlybackFrames": 1, "hFastZ.numFramesPerVolume": 4}
JSON = """{"SI": {"hChannels": {"channelSave": [1 2]}, "hFastZ": {"enable": 1, "numDiscardFlybackFrames": 1},
"hStackManager": {"framesPerSlice": 1, "numSlices": 3}}}"""


@pytest.mark.parametrize(
    "text",
    [
        "Frame Tag = 00000001\n" + lines(OLD_FAST, "scanimage.SI4."),
        lines(OLD_FAST, "scanimage.SI5."),
        lines(FAST_2016, "scanimage.SI."),
        lines(fast_z()),
        JSON,
    ],
)
@pytest.mark.parametrize("is_big", [False, True])
def test_every_release_gives_volumes_without_their_flyback(tmp_path, text, is_big):
    path, pages = tmp_path / "a.tif", FRAMES.reshape(-1, *PLANE)
    big_scanimage(path, pages, [""] * len(pages), text) if is_big else classic(path, pages, text)
    assert_is(open_all(path), VOLUMES[:, :3])


@pytest.mark.parametrize(
    ("slices", "frames", "averaged", "shape", "axes"),
    [
        (1, 36, 1, (36, 2), ("time", "c")),
        (1, 72, 2, (36, 2), ("time", "c")),
        (4, 9, 1, (4, 9, 2), ("z", "time", "c")),
        (4, 18, 2, (4, 9, 2), ("z", "time", "c")),
        (5, 9, 1, (4, 9, 2), ("z", "time", "c")),  # stopped early
        (36, 5, 5, (36, 2), ("z", "c")),
    ],
)
def test_release_3_movies_and_slow_stacks(tmp_path, slices, frames, averaged, shape, axes):
    settings = {"savingChannel1": 1, "savingChannel2": 0, "savingChannel3": 1, "averaging": 1}
    settings |= {"numberOfZSlices": slices, "numberOfFrames": frames, "numAvgFramesSave": averaged}
    text = "".join(f"state.acq.{key}={value}\r" for key, value in settings.items())
    assert_is(open_all(classic(tmp_path / "a.tif", FRAMES, text)), FRAMES.reshape(*shape, *PLANE), (*axes, "y", "x"))


def test_a_stack_that_is_switched_off_leaves_a_movie(tmp_path):
    path = scanimage(tmp_path / "a.tif", FRAMES, fast_z() | {"hStackManager.enable": "false"})
    assert_is(open_all(path), FRAMES, ("time", "c", "y", "x"))
    assert open_all(path)[0].header.geometry["spacing"] == {"time": 0.025}


@pytest.mark.parametrize(("frames", "volumes"), [(36, 9), (35, 9), (34, 8), (33, 8)])
def test_a_last_volume_counts_only_with_all_its_slices(tmp_path, frames, volumes):
    arrays = open_all(scanimage(tmp_path / "a.tif", FRAMES[:frames], fast_z()))
    assert_is(arrays, VOLUMES[:volumes, :3])
    assert arrays[0].header.geometry["spacing"] == {"time": 0.1}


def test_frame_numbers_show_channels_that_the_settings_leave_out(tmp_path):
    path = scanimage(tmp_path / "a.tif", FRAMES, fast_z() | {"hChannels.channelSave": 1})
    assert_is(open_all(path), VOLUMES[:, :3])
    with pytest.raises(DataError, match="2 saved channels, but its frame numbers show 1"):
        open_all(scanimage(path, FRAMES[:, :1], fast_z()))


def test_the_frames_of_a_slice_are_time_points(tmp_path):
    stored = noise(4, 7, 2)
    path = scanimage(tmp_path / "a.tif", stored.reshape(-1, 2, *PLANE), fast_z(repeats=2))
    assert_is(open_all(path), stored[:, :6].reshape(4, 3, 2, 2, *PLANE).swapaxes(1, 2).reshape(8, 3, 2, *PLANE))


def test_averaged_frames_are_counted_as_saved(tmp_path):
    settings = fast_z(repeats=2, flyback=2) | {"hScan2D.logAverageFactor": 2}
    assert_is(open_all(scanimage(tmp_path / "a.tif", FRAMES[2:], settings, numbers=range(6, 73, 2))), VOLUMES[1:, :3])


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"hScan2D.logAverageFactor": 2}, "mix depths"), ({"hStackManager.actualNumSlices": 2}, "do not make")],
)
def test_what_cannot_be_arranged_is_refused_but_has_pages(tmp_path, change, cause):
    path = scanimage(tmp_path / "a.tif", FRAMES, fast_z() | change)
    with pytest.raises(DataError, match=rf"a\.tif: .*{cause}.*--dataset pages"):
        open_all(path)
    assert_is(open_all(path, dataset="pages"), FRAMES.reshape(-1, *PLANE), (None, "y", "x"))


@pytest.mark.parametrize("per_file", [1, 7, 8, 35])
def test_the_files_of_an_acquisition_are_one_array(tmp_path, per_file):
    split_acquisition(tmp_path, VOLUMES, per_file)
    assert_is(open_all(tmp_path / "*.tif"), VOLUMES[:, :3])
    assert_is(open_all(*sorted(tmp_path.iterdir(), reverse=True)), VOLUMES[:, :3])


def test_some_files_of_an_acquisition_give_their_whole_volumes(tmp_path):
    split_acquisition(tmp_path, VOLUMES, 10)
    assert_is(open_all(tmp_path / "*_00002.tif"), VOLUMES[3:5, :3])
    assert [len(read(array)) for array in open_all(tmp_path / "*[134].tif")] == [2, 4]
    with pytest.raises(DataError, match="no whole volume"):
        open_all(scanimage(tmp_path / "short.tif", FRAMES[:2], fast_z()))


def test_files_are_placed_by_their_names_without_counters_and_by_counters_without_names(tmp_path):
    for number, start in enumerate(range(0, 36, 10)):
        part, text = FRAMES[start : start + 10], lines(OLD_FAST | {"loggingFramesPerFile": 10}, "scanimage.SI4.")
        classic(tmp_path / f"old_001_{number + 1:03}.tif", part, text)
        numbers = range(start + 1, start + len(part) + 1)
        scanimage(tmp_path / f"renamed{'abcd'[number]}.tif", part, fast_z(per_file=10), numbers=numbers)
    assert_is(open_all(tmp_path / "old*"), VOLUMES[:, :3])
    assert_is(open_all(tmp_path / "renamed*"), VOLUMES[:, :3])


def test_each_acquisition_of_a_loop_is_a_run(tmp_path):
    for number in (1, 2):
        split_acquisition(tmp_path, VOLUMES[: 3 + number], 7, acquisition=number)
        scanimage(tmp_path / f"x_7_{number:05}.tif", FRAMES[:14], fast_z(), acquisition=number)
    assert [run.shape[0] for run in streampca.open(tmp_path / "*.tif").runs] == [4, 5, 3, 3]


def test_a_loop_of_slow_stacks_is_a_movie(tmp_path):
    settings = fast_z(slices=4, flyback=0) | {"hStackManager.stackMode": "'slow'"}
    for number, volume in enumerate(VOLUMES, 1):
        scanimage(tmp_path / f"s_{number:05}.tif", volume, settings, acquisition=number)
    (run,) = streampca.open(tmp_path / "*.tif").runs
    assert_is([run.view], VOLUMES)


def test_a_loop_within_a_file_starts_each_repeat_at_the_first_slice(tmp_path):
    frames, numbers = np.concatenate([FRAMES[:15], FRAMES[16:]]), [*range(1, 16), *range(1, 21)]
    assert_is(open_all(scanimage(tmp_path / "a.tif", frames, fast_z(), numbers=numbers)), VOLUMES[:, :3])


def test_a_dropped_frame_is_unwritten_and_shifts_nothing(tmp_path):
    numbers = np.delete(np.arange(36), 9)
    path = scanimage(tmp_path / "a.tif", FRAMES[numbers], fast_z(), numbers=numbers + 1)
    with pytest.raises(DataError, match=r"1 of 9 time points .* dropped by ScanImage"):
        streampca.open(path)
    pca = streampca.PCA(2).fit(streampca.open(path, unwritten="skip"))
    np.testing.assert_allclose(pca.mean_, np.delete(VOLUMES[:, :3], 2, 0).mean(axis=0).ravel())


def test_regions_of_interest_are_datasets_without_the_lines_between(tmp_path):
    rois = [{"scanfields": {"pixelResolutionXY": [7, height]}} for height in (2, 3)]
    settings, regions = fast_z() | {"hRoiManager.mroiEnable": 1}, {"RoiGroups": {"imagingRoiGroup": {"rois": rois}}}
    path = scanimage(tmp_path / "a.tif", FRAMES, settings, regions=regions)
    assert [array["dataset"] for array in streampca.info(path)["arrays"]] == [None, "roi0", "roi1"]
    for dataset, rows in ((None, slice(None)), ("roi0", slice(2)), ("roi1", slice(3, 6))):
        assert_is(open_all(path, dataset=dataset), VOLUMES[:, :3, :, rows])
    with pytest.raises(DataError, match="roi0, roi1"):
        open_all(path, dataset="roi2")


def notes(inputs):
    return [line for line in streampca.PCA(1).fit(inputs).summary().splitlines() if "left out" in line]


@pytest.mark.parametrize(("frames", "told"), [(36, ""), (35, ""), (34, "2 frames"), (33, "1 frame")])
def test_the_frames_of_a_volume_that_was_cut_short_are_counted_in_a_note(tmp_path, frames, told):
    found = notes(scanimage(tmp_path / "a.tif", FRAMES[:frames], fast_z()))
    assert [f"a.tif ends inside a volume: {told} left out" in note for note in found] == [True] * bool(told)


def test_so_are_those_of_a_slice_and_the_pages_of_a_frame(tmp_path):
    pages, settings = FRAMES.reshape(-1, *PLANE)[:41], lines(SLOW)
    in_slice, in_frame = notes(big_scanimage(tmp_path / "a.tif", pages, [""] * 41, settings))
    assert "ends inside a slice: 2 frames left out" in in_slice
    assert "lacks a channel: 1 page left out" in in_frame


def test_a_share_that_starts_or_ends_inside_a_volume_says_so(tmp_path):
    split_acquisition(tmp_path, VOLUMES, 13)
    start, end = notes(tmp_path / "*_00002.tif")
    assert "starts inside a volume: 2 frames left out. Merging" in start
    assert "ends inside a volume: 2 frames left out" in end
    assert not notes(tmp_path / "*.tif")


@pytest.mark.parametrize("per_slice", [100, "Inf"])
def test_a_slow_stack_that_never_left_its_first_slice_is_a_movie(tmp_path, per_slice):
    path = scanimage(tmp_path / "a.tif", FRAMES, SLOW | {"hStackManager.framesPerSlice": per_slice})
    assert_is(open_all(path), FRAMES, ("time", "c", "y", "x"))


@pytest.mark.parametrize("slices", [{"hStackManager.numSlices": 3}, {"hStackManager.zs": "[0 10 20]"}])
def test_few_settings_on_the_first_page_alone_are_enough(tmp_path, slices):
    settings = {"hChannels.channelSave": "[1;2]", "hFastZ.enable": 1, "hStackManager.numFramesPerVolumeWithFlyback": 4}
    text = "frameNumbers = 1\n" + lines(settings | slices)
    tifffile.imwrite(tmp_path / "a.tif", FRAMES.reshape(-1, *PLANE), description=text, metadata=None)
    assert_is(open_all(tmp_path / "a.tif"), VOLUMES[:, :3])


def test_files_whose_counters_start_again_are_placed_by_the_length_of_the_file_before(tmp_path):
    for number, start in enumerate(range(0, 36, 10), 1):
        scanimage(tmp_path / f"m_00001_{number:05}.tif", FRAMES[start : start + 10], fast_z(per_file="[]"))
    assert_is(open_all(tmp_path / "*.tif"), VOLUMES[:, :3])


@pytest.mark.parametrize("files", [1, 3])
def test_each_acquisition_starts_at_the_first_slice_though_the_counter_runs_on(tmp_path, files):
    pages = FRAMES.reshape(3, 12, 2, *PLANE)[:, :11].reshape(files, -1, *PLANE)  # each ends before its last flyback
    texts = np.reshape(
        [f"frameNumbers = {n // 2 + 1}\nacquisitionNumbers = {n // 22 + 1}" for n in range(66)], (files, -1)
    )
    for number in range(files):
        big_scanimage(tmp_path / f"m_{number + 1:05}.tif", pages[number], texts[number], lines(fast_z(per_file="[]")))
    np.testing.assert_array_equal(np.concatenate(list(map(read, open_all(tmp_path / "*.tif")))), VOLUMES[:, :3])
