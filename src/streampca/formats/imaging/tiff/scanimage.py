"""ScanImage, from release 3 on: what its settings say, which files continue one another, and their volumes.

Pages run through the saved channels, then the frames of a slice, then the slices; then come the frames that were taken
while the focus flew back, and then the next volume.
"""

import itertools
import json
import math
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from streampca.errors import DataError, InputNotFoundError
from streampca.formats.chunked.stored_chunks import Indices
from streampca.formats.geometry import spaced
from streampca.formats.imaging.tiff.pages import (
    AssembledArray,
    PageTable,
    TiffArray,
    array_of,
    contradiction,
    empty_table,
)
from streampca.formats.imaging.tiff.series import PAGES, open_tiff, page_series
from streampca.formats.stacks import CONTINUED, NoVolumeError
from streampca.text import counted

_LINE = re.compile(r"(?:^|[\r\n])[ \t]*(?:scanimage\.)?(?:SI[45]?|state)\.([\w.]+)[ \t]*=[ \t]*([^\r\n]*)")
_JSON_ITEM = re.compile(r'"(\w+)"\s*:\s*(\{|\[[^\]]*\]|"[^"]*"|[^,}\s]+)')
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|true|false", re.IGNORECASE)
_MAGIC = b"\x01\x03\x03\x07"
_NUMBERED = re.compile(r"(.*\d{3}_)(\d{3,})(\.\w+)", re.DOTALL)  # the acquisition's number, then the file's
_SURELY_NUMBERED = re.compile(r"_\d{5}_\d{5}\.\w+$")  # otherwise the first number may be part of the user's name
_IN_ACQUISITION, _IN_LOOP, _ACQUISITION = (
    re.compile(rf'\b(?:{names})"?\s*[=:]\s*(\d+)', re.IGNORECASE)
    for names in ("frameNumberAcquisition", "frameNumbers?|Frame Number|Frame Tag", "acquisitionNumbers?")
)
_REGION = "roi"
_MOST_CHANNELS = 64


@dataclass(frozen=True)
class ScanSettings:
    """The order of an acquisition's pages. Counts are of saved frames, each of which may be an average."""

    channels: int
    slices: int
    repeats: int
    """Frames in a row at each slice. 1 where there is neither another slice nor a flyback."""
    flyback: int
    """The frames that follow each volume while the focus flies back. They are left out."""
    averaged: int
    """How many scanned frames make one saved frame."""
    is_fast: bool
    """Whether the focus sweeps through volume after volume, as opposed to taking one slow stack."""
    frames_per_file: float | None
    frame_seconds: float | None

    @property
    def kept(self) -> int:
        """The frames of one volume, without its flyback."""
        return self.slices * self.repeats

    @property
    def cycle(self) -> int:
        """The frames from the start of one volume to the start of the next."""
        return self.kept + self.flyback


class _SettingsText:
    """ScanImage's settings as text, by name without the release's prefix. A lookup tries each name that it is given."""

    def __init__(self, text: str) -> None:
        self.values = dict(_LINE.findall(text))
        if not self.values and '"hChannels"' in text:  # JSON, or nearly: some releases put no commas in lists
            section = ""
            for key, value in _JSON_ITEM.findall(text):
                section = key if value == "{" and re.match("h[A-Z]", key) else section
                self.values.setdefault(f"{section}.{key}", value)

    def numbers(self, *names: str) -> list[float]:
        text = next((self.values[name] for name in names if name in self.values), "")
        return [float({"true": 1, "false": 0}.get(each.lower(), each)) for each in _NUMBER.findall(text)]

    def number(self, *names: str) -> float | None:
        return next(iter(self.numbers(*names)), None)

    def count(self, *names: str) -> int:
        """Return the first value that is finite and positive, or else 0."""
        return next((int(value) for value in map(self.number, names) if value and 1 <= value < math.inf), 0)

    def text(self, name: str) -> str:
        return str(self.values.get(name, "")).strip("'\" ")


def _header_texts(tiff: Any) -> tuple[str, str]:
    """Return the text that may hold ScanImage's settings, and the JSON of its regions of interest."""
    page, file = tiff.pages.first, tiff.filehandle
    file.seek(16)
    if tiff.is_bigtiff and (start := file.read(16))[:4] == _MAGIC:
        sizes = [min(int.from_bytes(start[at : at + 4], "little"), file.size) for at in (8, 12)]
        settings, regions = (file.read(size).decode("latin-1").rstrip("\0") for size in sizes)
        return settings, regions
    return f"{page.software}\n{page.description}", str(page.tags.valueof("Artist", ""))


def _find_scan(name: str, text: str) -> ScanSettings | None:
    """Parse ScanImage's settings. Return None if `text` does not have them."""
    if not (stated := _SettingsText(text)).values:
        return None
    channels = (
        len(stated.numbers("hChannels.channelSave", "channelsSave"))
        or stated.count("acq.numberOfChannelsSave")
        or sum(stated.count(f"acq.savingChannel{number}") for number in range(1, 9))
    )
    if not channels and not any(
        key.startswith(("hStackManager.", "acq.numberOfZ", "stackNum")) for key in stated.values
    ):
        return None
    slices, frames, flyback, is_fast = _volume_settings(name, stated)
    averaged = stated.count("hScan2D.logAverageFactor", "acqNumAveragedFrames", "acq.numAvgFramesSave")
    averaged = averaged or (frames if stated.count("acq.averaging") else 1)
    if slices == 1 and not flyback:
        frames = averaged
    if frames % averaged or flyback % averaged:
        raise contradiction(
            name,
            f"ScanImage averaged every {averaged} frames, but took {frames} at each slice and {flyback} in flying "
            "back, so its pages mix depths",
        )
    rate = stated.number("hRoiManager.scanFrameRate", "scanFrameRate", "acq.frameRate")
    period = stated.number("hRoiManager.scanFramePeriod", "scanFramePeriod") or (1 / rate if rate else None)
    per_file = stated.number("hScan2D.logFramesPerFile", "loggingFramesPerFile", "acq.framesPerFile")
    return ScanSettings(
        *(channels or 1, slices, frames // averaged, flyback // averaged, averaged, is_fast),
        frames_per_file=per_file or None,
        frame_seconds=period and period * averaged,
    )


def _volume_settings(name: str, stated: _SettingsText) -> tuple[int, int, int, bool]:
    """Return the slices, the frames at each and the flyback frames, before averaging, and whether the focus is fast."""
    if stated.number("hStackManager.enable") == 0:  # the other settings are then left over from some earlier stack
        return 1, stated.count("hStackManager.framesPerSlice") or 1, 0, False
    slices = stated.count(
        "hStackManager.actualNumSlices", "hStackManager.numSlices", "stackNumSlices", "acq.numberOfZSlices"
    )
    per_slice = ("hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames")
    frames, depths_listed = stated.count(*per_slice) or 1, len(stated.numbers("hStackManager.zs"))
    slices, mode = slices or depths_listed or 1, stated.text("hStackManager.stackMode")
    is_fast = mode == "fast" if mode else bool(stated.count("hFastZ.enable", "fastZEnable"))
    kept, cycle = (stated.count(f"hStackManager.numFramesPerVolume{ending}") for ending in ("", "WithFlyback"))
    if not is_fast or stated.count("hStackManager.slowStackWithFastZ"):
        if stated.number(*per_slice) == math.inf:  # the focus never moves on
            return 1, 1, 0, False
        return slices, frames, max(0, cycle - kept) if kept else 0, False
    if (kind := stated.text("fastZImageType")) not in ("", "XY-Z"):
        raise contradiction(name, f"its frames are ScanImage's {kind} sections, which streampca cannot arrange")
    discards = stated.number("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames") != 0
    flyback = stated.count("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames") * discards
    if kept:
        flyback = cycle - kept if cycle else flyback
    elif cycle:
        flyback = cycle - slices * frames
    elif cycle := stated.count("hFastZ.numFramesPerVolume"):  # before 2019, this counts the flyback too
        kept = cycle - flyback
    # Where the count of frames in a volume is given, it overrules settings that a fast scan ignores.
    for depths, each in ((slices, frames), (slices, 1), (depths_listed, 1)):
        if kept in (0, depths * each) and flyback >= 0:
            return depths, each, flyback, True
    raise contradiction(name, f"ScanImage's {slices} slices of {frames} frames do not make its volumes of {kept}")


def _region_rows(text: str, height: int) -> list[range]:
    """Return the rows of a page that each region of interest has. Those in between were scanned in flying on.

    Empty unless there are several, and every page has them all.
    """
    try:
        regions = json.loads(text)["RoiGroups"]["imagingRoiGroup"]["rois"]
        regions = [each for each in regions if each.get("enable", True)]
        fields = [each["scanfields"] for each in regions]
        sizes = [{int(one["pixelResolutionXY"][1]) for one in (f if isinstance(f, list) else [f])} for f in fields]
        depths = {str(each["zs"]) if each.get("discretePlaneMode") else "" for each in regions}
    except (ValueError, LookupError, TypeError, AttributeError):  # one region is not in a list
        return []
    if len(sizes) < 2 or len(depths) > 1 or any(len(each) != 1 for each in sizes):
        return []
    heights = [min(each) for each in sizes]
    gap, rest = divmod(height - sum(heights), len(heights) - 1)
    tops = [sum(heights[:number]) + number * gap for number in range(len(heights))]
    return [] if rest or gap < 0 else [range(top, top + size) for top, size in zip(tops, heights, strict=True)]


@dataclass(frozen=True, eq=False)
class AcquisitionFile:
    """One file of an acquisition."""

    pages: TiffArray
    scan: ScanSettings
    frames: Indices
    """The place of each of its saved frames in the acquisition, rising, from 0."""
    acquisition: int | None
    regions: list[range]
    """The rows of each region of interest, if its pages have several."""

    @property
    def location(self) -> str:
        return self.pages.location

    @property
    def datasets(self) -> list[str]:
        return [f"{_REGION}{number}" for number in range(len(self.regions))]


def find_acquisition_file(name: str, tiff: Any) -> AcquisitionFile | None:
    """Describe the open file as part of an acquisition. Return None unless it is as ScanImage wrote it."""
    first = tiff.pages.first
    if tiff.is_imagej or '"axes"' in (first.shaped_description or ""):
        return None
    settings, regions = _header_texts(tiff)
    if (scan := _find_scan(name, settings)) is None:
        return None
    pages = array_of(name, page_series(name, tiff))
    scan = replace(scan, channels=_channels(name, tiff, scan.channels))
    frames = _frame_places(name, tiff, scan)
    is_split = re.search(r'mroiEnable"?\s*[=:]\s*(1|true)', settings)
    rows = _region_rows(regions, first.imagelength) if is_split else []
    return AcquisitionFile(pages, scan, frames, _counter(_ACQUISITION, first.description), rows)


def _counter(pattern: re.Pattern[str], description: str) -> int | None:
    return int(found[1]) if (found := pattern.search(description)) else None


def _channels(name: str, tiff: Any, stated: int) -> int:
    """Count the pages in a row that have one frame number. Real files may have more channels than are `stated`."""
    numbers = (_counter(_IN_ACQUISITION, tiff.pages.get(n).description) for n in range(len(tiff.pages)))
    first = next(numbers)
    others = enumerate(itertools.islice(numbers, _MOST_CHANNELS if first else 0), 1)
    count = next((position for position, number in others if number and number != first), stated)
    if count < stated:
        raise contradiction(name, f"its settings list {stated} saved channels, but its frame numbers show {count}")
    return count


def _frame_places(name: str, tiff: Any, scan: ScanSettings) -> Indices:
    """Return where the file's frames lie in their acquisition, by the counter in each page's description."""
    count, first = len(tiff.pages) // scan.channels, tiff.pages.first.description
    pattern = _IN_ACQUISITION if _IN_ACQUISITION.search(first) else _IN_LOOP

    def counters(frames: Sequence[int], pattern: re.Pattern[str] = pattern) -> Indices:
        return np.array([_counter(pattern, tiff.pages.get(n * scan.channels).description) or 0 for n in frames])

    if not count:
        return np.arange(0)
    start, second, last = counters([0, min(1, count - 1), count - 1]).tolist()
    if not min(start, second, last):  # some writers describe only the first page
        second = last = start
    step, frames = second - start or scan.averaged, np.arange(count)
    acquisition, last_acquisition = counters([0, count - 1], _ACQUISITION).tolist()
    # The same counter throughout was copied from one page. Only an uneven one needs every page read.
    if pattern is _IN_LOOP and start < last and 0 < acquisition < last_acquisition:  # it runs on through a loop
        numbers = counters(range(count))
        _, firsts, own = np.unique(counters(range(count), _ACQUISITION), return_index=True, return_inverse=True)
        frames, step = _uneven_frames(name, numbers - numbers[firsts][own] + 1, scan)
    elif last - start != (second - start) * (count - 1) or step < 0:
        frames, step = _uneven_frames(name, counters(range(count)), scan)
    before = max(0, start - 1) // step
    numbered = _NUMBERED.fullmatch(os.path.basename(name))
    is_first = int(numbered[2]) == 1 if numbered else scan.frames_per_file is None and acquisition > 1
    if pattern is _IN_LOOP and (is_first or scan.frames_per_file == math.inf):
        return frames
    if scan.frames_per_file is None:
        is_placed_by_name = not before and bool(_SURELY_NUMBERED.search(name))
    else:
        is_placed_by_name = scan.frames_per_file < math.inf and (pattern is _IN_LOOP or not before)
    if numbered and is_placed_by_name:
        return frames + max(0, int(numbered[2]) - 1) * _frames_in_each_file(name, scan)
    return frames + before


def _uneven_frames(name: str, counters: Indices, scan: ScanSettings) -> tuple[Indices, int]:
    """Return each frame's place, from 0, and the counter's step, where the counter does not rise evenly.

    It skips dropped frames, and starts again with each repeat of a loop.
    """
    steps = np.diff(counters)
    step = int(steps[steps > 0].min(initial=counters.max()))
    if not steps.all() or (steps[steps > 0] % step).any():
        raise contradiction(name, f"the frame numbers of its pages do not suit {scan.channels} saved channels")
    places, end = [], 0
    before = (counters[0] - 1) // step
    for repeat in np.split((counters - 1) // step, np.flatnonzero(steps < 0) + 1):
        places.append(end + repeat)
        end = -(-(int(places[-1][-1]) + 1) // scan.cycle) * scan.cycle
    return np.concatenate(places) - before, step


def _frames_in_each_file(name: str, scan: ScanSettings) -> int:
    """Count the frames in each file of an acquisition but the last. The setting may count them before averaging."""
    is_in_doubt = scan.averaged > 1 or scan.frames_per_file is None
    if is_in_doubt and (previous := _previous_file(name)) and os.path.exists(previous):
        with open_tiff(previous, previous) as tiff:
            return len(tiff.pages) // scan.channels
    return int(scan.frames_per_file or 0)


def _previous_file(path: str) -> str | None:
    """Return the path that comes before this one in its acquisition, going by the number in its name."""
    folder, name = os.path.split(path)
    if not (numbered := _NUMBERED.fullmatch(name)) or int(numbered[2]) < 2:
        return None
    return os.path.join(folder, f"{numbered[1]}{int(numbered[2]) - 1:0{len(numbered[2])}}{numbered[3]}")


def _continues(part: AcquisitionFile, before: AcquisitionFile) -> bool:
    """Whether `part` is the file that follows `before` in one acquisition."""
    if not (len(part.frames) and len(before.frames)) or part.frames[0] <= before.frames[-1]:
        return False
    if (part.scan, part.acquisition) != (before.scan, before.acquisition):
        return False
    if (previous := _previous_file(part.location)) and _NUMBERED.fullmatch(os.path.basename(before.location)):
        return previous == before.location
    return bool(part.frames[0] == before.frames[-1] + 1)


def acquisitions(parts: Sequence[AcquisitionFile]) -> Iterator[list[AcquisitionFile]]:
    """Group the files that continue one another. Numbered files may be given in any order."""
    by_location = {part.location: part for part in parts}
    following: dict[AcquisitionFile, AcquisitionFile] = {}
    for position, part in enumerate(parts):
        before = by_location.get(_previous_file(part.location) or "", parts[position - 1])
        if before not in following and _continues(part, before):
            following[before] = part
    later = set(following.values())
    for part in (part for part in parts if part not in later):
        group = [part]
        while group[-1] in following:
            group.append(following[group[-1]])
        yield group


def open_acquisition(parts: Sequence[AcquisitionFile], dataset: str | None) -> AssembledArray:
    """Open the whole volumes in consecutive files. With `CONTINUED` in `dataset`, also one that began before them."""
    first, scan, words = parts[0], parts[0].scan, (dataset or "").split()
    region = next((word for word in words if word in first.datasets), None)
    if not region and any(word.startswith(_REGION) for word in words):
        choices = f"choose among {', '.join(first.datasets)}" if first.datasets else "leave out `dataset`"
        raise DataError(f"{first.pages.header.name} has no region {dataset!r}: {choices}")
    name = first.pages.header.name + f" to {parts[-1].pages.header.name}" * (len(parts) > 1)
    name += f":{region}" if region else ""
    start = int(first.frames[0]) if len(first.frames) else 0
    if not scan.is_fast and parts[-1].frames.max(initial=0) < scan.repeats:  # it has only its first slice
        scan = replace(scan, slices=1, repeats=1, flyback=0)
    is_continued = CONTINUED in words and 0 < start % scan.cycle < scan.kept
    earlier = _earlier_files(first, start - start % scan.cycle) if is_continued else []
    table, remarks = _page_table(name, [*parts, *earlier], scan, start - start % scan.cycle if is_continued else start)
    # A lone frame, or a lone slow stack of one frame a slice, is one time point.
    is_split = scan.frames_per_file not in (None, math.inf)
    table = table.squeezed(keep="T" * (is_split or scan.is_fast))
    known = first.pages.header.geometry
    steps = {axis: (step, known["units"].get(axis)) for axis, step in known.get("spacing", {}).items()}
    if scan.frame_seconds and scan.repeats == 1 and (scan.is_fast or scan.slices == 1):
        steps["time"] = (scan.frame_seconds * scan.cycle, "s")
    array = AssembledArray(
        [part.pages for part in (*parts, *earlier)],
        table,
        spaced(steps),
        dataset=" ".join(filter(None, (region, CONTINUED * is_continued))) or None,
        name=name,
        absence="was dropped by ScanImage",
        rows=first.regions[first.datasets.index(region)] if region else None,
    )
    array.parts, array.is_time_point = tuple(part.location for part in parts), "T" not in table.axes
    array.previous_part = _previous_file(first.location) if start else None
    array.remarks = remarks
    return array


def _earlier_files(part: AcquisitionFile, start: int) -> list[AcquisitionFile]:
    """Open the files before `part`, back to the one that has the frame `start`."""
    earlier = [part]
    while earlier[-1].frames[0] > start:
        if (path := _previous_file(earlier[-1].location)) is None:
            raise InputNotFoundError(f"{part.location}: the file before it in its acquisition cannot be found")
        with open_tiff(path, path) as tiff:
            before = find_acquisition_file(path, tiff)
        if before is None or not _continues(earlier[-1], before):
            raise InputNotFoundError(f"{path} is no longer the file before {earlier[-1].location}: restore it")
        earlier.append(before)
    return earlier[1:]


def _page_table(
    name: str, parts: Sequence[AcquisitionFile], scan: ScanSettings, start: int
) -> tuple[PageTable, tuple[str, ...]]:
    """Return the pages of the whole volumes that begin at the frame `start` or later, and remarks on those left out."""
    frames = np.concatenate([part.frames for part in parts])
    end, slices = int(frames.max(initial=-1)) + 1, scan.slices
    first, stop = -(-start // scan.cycle), (end + scan.flyback) // scan.cycle
    if not (scan.is_fast or stop or parts[0].frames[:1].any()) and end >= scan.repeats:  # a slow stack, stopped early
        stop, slices = 1, end // scan.repeats
    if stop <= first:
        raise NoVolumeError(
            f"{name} holds no whole volume of {scan.slices} slices and {scan.channels} channels: "
            "give all the files of its acquisition, or wait until they have been written. "
            f"To read its pages as they are stored, give --dataset {PAGES}"
        )
    table = empty_table(name, "TZC", ((stop - first) * scan.repeats, slices, scan.channels))
    volume, within = np.divmod(frames, scan.cycle)
    depth, repeat = np.divmod(within, scan.repeats)
    kept = (first <= volume) & (volume < stop) & (depth < slices)
    place = (((volume - first) * scan.repeats + repeat)[kept], depth[kept])
    table.files[place] = np.repeat(range(len(parts)), [len(part.frames) for part in parts])[kept, None]
    in_file = np.concatenate([np.arange(len(part.frames)) for part in parts])
    table.pages[place] = in_file[kept, None] * scan.channels + np.arange(scan.channels)
    if scan.repeats > 1 and not scan.is_fast:  # as stored: a movie at each depth in turn
        table = PageTable("ZTC", table.files.swapaxes(0, 1), table.pages.swapaxes(0, 1))
    lost = volume[~kept & (within < scan.kept) & (frames >= start)]
    stray = sum(part.pages.header.shape[0] % scan.channels for part in parts)
    return table, tuple(_remarks(int((lost < first).sum()), int((lost >= first).sum()), stray, slices < scan.slices))


def _remarks(early: int, late: int, stray: int, is_stopped: bool) -> Iterator[str]:
    """Tell the user what was left out: frames before and after the whole volumes, and pages of no whole frame."""
    if early:
        yield (
            f"starts inside a volume: {counted(early, 'frame')} left out. "
            "Merging with a model of the files before does not restore that volume; updating such a model does"
        )
    if late:
        yield f"ends inside a {'slice' if is_stopped else 'volume'}: {counted(late, 'frame')} left out"
    if stray:
        yield f"has a frame that lacks a channel: {counted(stray, 'page')} left out"
