"""What ScanImage's settings, of release 3 to the present, say about the order of its pages.

Pages run through the saved channels, then the frames of a slice, then the slices; then come the frames that were taken
while the focus flew back, and then the next volume.
"""

import json
import math
import re
from dataclasses import dataclass
from typing import Any

from streampca.formats.imaging.tiff.assembled import contradiction

_LINE = re.compile(r"(?:^|[\r\n])[ \t]*(?:scanimage\.)?(?:SI[45]?|state)\.([\w.]+)[ \t]*=[ \t]*([^\r\n]*)")
_JSON_ITEM = re.compile(r'"(\w+)"\s*:\s*(\{|\[[^\]]*\]|"[^"]*"|[^,}\s]+)')
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf|true|false", re.IGNORECASE)
_MAGIC = b"\x01\x03\x03\x07"


@dataclass(frozen=True)
class Scan:
    """Counts are of saved frames, each of which may be an average."""

    channels: int
    slices: int
    repeats: int
    """Frames in a row at each slice. 1 where there is neither another slice nor a flyback."""
    flyback: int
    averaged: int
    is_fast: bool
    frames_per_file: float | None
    frame_seconds: float | None

    @property
    def kept(self) -> int:
        return self.slices * self.repeats

    @property
    def cycle(self) -> int:
        """The frames from the start of one volume to the start of the next."""
        return self.kept + self.flyback


class _Settings:
    """Values as text, by their names less the release's prefix. A value is looked for under each name given."""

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
        """The first value that is finite and positive, or else 0."""
        return next((int(value) for value in map(self.number, names) if value and 1 <= value < math.inf), 0)

    def text(self, name: str) -> str:
        return str(self.values.get(name, "")).strip("'\" ")


def header_texts(tiff: Any) -> tuple[str, str]:
    """The text that may hold ScanImage's settings, and the JSON of its regions of interest."""
    page, file = tiff.pages.first, tiff.filehandle
    file.seek(16)
    if tiff.is_bigtiff and (start := file.read(16))[:4] == _MAGIC:
        sizes = [min(int.from_bytes(start[at : at + 4], "little"), file.size) for at in (8, 12)]
        settings, regions = (file.read(size).decode("latin-1").rstrip("\0") for size in sizes)
        return settings, regions
    return f"{page.software}\n{page.description}", str(page.tags.valueof("Artist", ""))


def find_scan(name: str, text: str) -> Scan | None:
    """None unless `text` has ScanImage's settings."""
    if not (said := _Settings(text)).values:
        return None
    channels = (
        len(said.numbers("hChannels.channelSave", "channelsSave"))
        or said.count("acq.numberOfChannelsSave")
        or sum(said.count(f"acq.savingChannel{number}") for number in range(1, 9))
    )
    if not channels and not any(key.startswith(("hStackManager.", "acq.numberOfZ", "stackNum")) for key in said.values):
        return None
    slices, frames, flyback, is_fast = _volume(name, said)
    averaged = said.count("hScan2D.logAverageFactor", "acqNumAveragedFrames", "acq.numAvgFramesSave")
    averaged = averaged or (frames if said.count("acq.averaging") else 1)
    if slices == 1 and not flyback:
        frames = averaged
    if frames % averaged or flyback % averaged:
        raise contradiction(
            name,
            f"ScanImage averaged every {averaged} frames, but took {frames} at each slice and {flyback} in flying "
            "back, so its pages mix depths",
        )
    rate = said.number("hRoiManager.scanFrameRate", "scanFrameRate", "acq.frameRate")
    period = said.number("hRoiManager.scanFramePeriod", "scanFramePeriod") or (1 / rate if rate else None)
    per_file = said.number("hScan2D.logFramesPerFile", "loggingFramesPerFile", "acq.framesPerFile")
    return Scan(
        *(channels or 1, slices, frames // averaged, flyback // averaged, averaged, is_fast),
        frames_per_file=per_file or None,
        frame_seconds=period and period * averaged,
    )


def _volume(name: str, said: _Settings) -> tuple[int, int, int, bool]:
    """The slices, the frames at each and the flyback frames, before averaging; and whether the focus moves fast."""
    if said.number("hStackManager.enable") == 0:  # the other settings are then left over from some earlier stack
        return 1, said.count("hStackManager.framesPerSlice") or 1, 0, False
    slices = said.count(
        "hStackManager.actualNumSlices", "hStackManager.numSlices", "stackNumSlices", "acq.numberOfZSlices"
    )
    per_slice = ("hStackManager.framesPerSlice", "acqNumFrames", "acq.numberOfFrames")
    frames, depths_listed = said.count(*per_slice) or 1, len(said.numbers("hStackManager.zs"))
    slices, mode = slices or depths_listed or 1, said.text("hStackManager.stackMode")
    is_fast = mode == "fast" if mode else bool(said.count("hFastZ.enable", "fastZEnable"))
    kept, cycle = (said.count(f"hStackManager.numFramesPerVolume{ending}") for ending in ("", "WithFlyback"))
    if not is_fast or said.count("hStackManager.slowStackWithFastZ"):
        if said.number(*per_slice) == math.inf:  # the focus never moves on
            return 1, 1, 0, False
        return slices, frames, max(0, cycle - kept) if kept else 0, False
    if (kind := said.text("fastZImageType")) not in ("", "XY-Z"):
        raise contradiction(name, f"its frames are ScanImage's {kind} sections, which streampca cannot arrange")
    discards = said.number("hFastZ.discardFlybackFrames", "fastZDiscardFlybackFrames") != 0
    flyback = said.count("hFastZ.numDiscardFlybackFrames", "fastZNumDiscardFrames") * discards
    if kept:
        flyback = cycle - kept if cycle else flyback
    elif cycle:
        flyback = cycle - slices * frames
    elif cycle := said.count("hFastZ.numFramesPerVolume"):  # before 2019, this counts the flyback too
        kept = cycle - flyback
    # Where the count of frames in a volume is given, it overrules settings that a fast scan ignores.
    for depths, each in ((slices, frames), (slices, 1), (depths_listed, 1)):
        if kept in (0, depths * each) and flyback >= 0:
            return depths, each, flyback, True
    raise contradiction(name, f"ScanImage's {slices} slices of {frames} frames do not make its volumes of {kept}")


def region_rows(text: str, height: int) -> list[range]:
    """The rows of each region of interest in a page, between which lie those scanned in flying from one to the next.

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
