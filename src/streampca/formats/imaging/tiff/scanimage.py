"""ScanImage's acquisitions: which files continue one another, and which volumes they hold."""

import itertools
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
from streampca.formats.imaging.tiff.assembled import Assembled, PageTable, contradiction, empty_table
from streampca.formats.imaging.tiff.pages import Tiff, array_of
from streampca.formats.imaging.tiff.scanimage_settings import Scan, find_scan, header_texts, region_rows
from streampca.formats.imaging.tiff.series import PAGES, page_series, parsed
from streampca.formats.stacks import CONTINUED, NoVolumeError
from streampca.text import counted

_NUMBERED = re.compile(r"(.*\d{3}_)(\d{3,})(\.\w+)", re.DOTALL)  # the acquisition's number, then the file's
_SURELY_NUMBERED = re.compile(r"_\d{5}_\d{5}\.\w+$")  # otherwise the first number may be part of the user's name
_IN_ACQUISITION, _IN_LOOP, _ACQUISITION = (
    re.compile(rf'\b(?:{names})"?\s*[=:]\s*(\d+)', re.IGNORECASE)
    for names in ("frameNumberAcquisition", "frameNumbers?|Frame Number|Frame Tag", "acquisitionNumbers?")
)
_REGION = "roi"
_MOST_CHANNELS = 64


@dataclass(frozen=True, eq=False)
class Part:
    """One file of an acquisition."""

    pages: Tiff
    scan: Scan
    frames: Indices
    """The place of each of its saved frames in the acquisition, rising, from 0."""
    acquisition: int | None
    regions: list[range]

    @property
    def location(self) -> str:
        return self.pages.location

    @property
    def datasets(self) -> list[str]:
        return [f"{_REGION}{number}" for number in range(len(self.regions))]


def find_part(name: str, tiff: Any) -> Part | None:
    """None unless the open file is as ScanImage wrote it."""
    first = tiff.pages.first
    if tiff.is_imagej or '"axes"' in (first.shaped_description or ""):
        return None
    settings, regions = header_texts(tiff)
    if (scan := find_scan(name, settings)) is None:
        return None
    pages = array_of(name, page_series(name, tiff))
    scan = replace(scan, channels=_channels(name, tiff, scan.channels))
    frames = _frames(name, tiff, scan)
    is_split = re.search(r'mroiEnable"?\s*[=:]\s*(1|true)', settings)
    rows = region_rows(regions, first.imagelength) if is_split else []
    return Part(pages, scan, frames, _counter(_ACQUISITION, first.description), rows)


def _counter(pattern: re.Pattern[str], description: str) -> int | None:
    return int(found[1]) if (found := pattern.search(description)) else None


def _channels(name: str, tiff: Any, said: int) -> int:
    """How many pages in a row have one frame number. Real files may have more than their settings say."""
    numbers = (_counter(_IN_ACQUISITION, tiff.pages.get(n).description) for n in range(len(tiff.pages)))
    first = next(numbers)
    others = enumerate(itertools.islice(numbers, _MOST_CHANNELS if first else 0), 1)
    count = next((position for position, number in others if number and number != first), said)
    if count < said:
        raise contradiction(name, f"its settings list {said} saved channels, but its frame numbers show {count}")
    return count


def _frames(name: str, tiff: Any, scan: Scan) -> Indices:
    """Where the file's frames lie in their acquisition, by the counter in each page's description."""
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


def _uneven_frames(name: str, counters: Indices, scan: Scan) -> tuple[Indices, int]:
    """Places from 0, and the counter's step. It skips dropped frames, and starts again with each repeat of a loop."""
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


def _frames_in_each_file(name: str, scan: Scan) -> int:
    """Of all but the last file of an acquisition. The setting may count frames before they are averaged."""
    is_in_doubt = scan.averaged > 1 or scan.frames_per_file is None
    if is_in_doubt and (previous := previous_file(name)) and os.path.exists(previous):
        with parsed(previous, previous) as tiff:
            return len(tiff.pages) // scan.channels
    return int(scan.frames_per_file or 0)


def previous_file(path: str) -> str | None:
    """The file that comes before this one in its acquisition, by their names."""
    folder, name = os.path.split(path)
    if not (numbered := _NUMBERED.fullmatch(name)) or int(numbered[2]) < 2:
        return None
    return os.path.join(folder, f"{numbered[1]}{int(numbered[2]) - 1:0{len(numbered[2])}}{numbered[3]}")


def _continues(part: Part, before: Part) -> bool:
    if not (len(part.frames) and len(before.frames)) or part.frames[0] <= before.frames[-1]:
        return False
    if (part.scan, part.acquisition) != (before.scan, before.acquisition):
        return False
    if (previous := previous_file(part.location)) and _NUMBERED.fullmatch(os.path.basename(before.location)):
        return previous == before.location
    return bool(part.frames[0] == before.frames[-1] + 1)


def acquisitions(parts: Sequence[Part]) -> Iterator[list[Part]]:
    """The parts in groups of files that continue one another, whatever the order of those that are numbered."""
    by_location = {part.location: part for part in parts}
    following: dict[Part, Part] = {}
    for position, part in enumerate(parts):
        before = by_location.get(previous_file(part.location) or "", parts[position - 1])
        if before not in following and _continues(part, before):
            following[before] = part
    later = set(following.values())
    for part in (part for part in parts if part not in later):
        group = [part]
        while group[-1] in following:
            group.append(following[group[-1]])
        yield group


def open_acquisition(parts: Sequence[Part], dataset: str | None) -> Assembled:
    """The whole volumes in consecutive files. If they are `CONTINUED`, also one that began in the files before."""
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
    lead = _lead(first, start - start % scan.cycle) if is_continued else []
    table, remarks = _table(name, [*parts, *lead], scan, start - start % scan.cycle if is_continued else start)
    # A lone frame, or a lone slow stack of one frame a slice, is one time point.
    is_split = scan.frames_per_file not in (None, math.inf)
    table = table.squeezed(keep="T" * (is_split or scan.is_fast))
    known = first.pages.header.geometry
    steps = {axis: (step, known["units"].get(axis)) for axis, step in known.get("spacing", {}).items()}
    if scan.frame_seconds and scan.repeats == 1 and (scan.is_fast or scan.slices == 1):
        steps["time"] = (scan.frame_seconds * scan.cycle, "s")
    array = Assembled(
        [part.pages for part in (*parts, *lead)],
        table,
        spaced(steps),
        dataset=" ".join(filter(None, (region, CONTINUED * is_continued))) or None,
        name=name,
        absence="was dropped by ScanImage",
        rows=first.regions[first.datasets.index(region)] if region else None,
    )
    array.parts, array.is_time_point = tuple(part.location for part in parts), "T" not in table.axes
    array.previous_part = previous_file(first.location) if start else None
    array.remarks = remarks
    return array


def _lead(part: Part, start: int) -> list[Part]:
    """The files before `part`, back to the one that has the frame `start`."""
    lead = [part]
    while lead[-1].frames[0] > start:
        if (path := previous_file(lead[-1].location)) is None:
            raise InputNotFoundError(f"{part.location}: the file before it in its acquisition cannot be found")
        with parsed(path, path) as tiff:
            before = find_part(path, tiff)
        if before is None or not _continues(lead[-1], before):
            raise InputNotFoundError(f"{path} is no longer the file before {lead[-1].location}: restore it")
        lead.append(before)
    return lead[1:]


def _table(name: str, parts: Sequence[Part], scan: Scan, start: int) -> tuple[PageTable, tuple[str, ...]]:
    """The pages of the whole volumes that begin at the frame `start` or later, and remarks on those left out."""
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
    """From the frames before the first whole volume and after the last, and the pages that make no whole frame."""
    if early:
        yield (
            f"starts inside a volume: {counted(early, 'frame')} left out. "
            "Merging with a model of the files before does not restore that volume; updating such a model does"
        )
    if late:
        yield f"ends inside a {'slice' if is_stopped else 'volume'}: {counted(late, 'frame')} left out"
    if stray:
        yield f"has a frame that lacks a channel: {counted(stray, 'page')} left out"
