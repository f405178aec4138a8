"""Writers of TIFFs as ScanImage and OME's microscopes lay them out."""

import json
import struct
import uuid

import numpy as np
import tifffile

from streampca import formats

PLANE = (6, 7)


def noise(*shape, dtype=np.int16, seed=0):
    return np.random.default_rng(seed).integers(100, 900, (*shape, *PLANE)).astype(dtype)


def open_all(*patterns, **options):
    return formats.open_paths(formats.expand(list(map(str, patterns))), **options)


def big_scanimage(path, pages, descriptions, text, regions=None):
    """Write a BigTIFF with the settings and the regions in a block of their own, as from release 2016 on."""
    text, regions = text.encode() + b"\0", json.dumps(regions or {}).encode() + b"\0"
    out = bytearray(struct.pack("<2sHHHQ4I", b"II", 43, 8, 0, 0, 117637889, 4, len(text), len(regions)))
    out, link = out + text + regions, 8
    for page, description in zip(pages, descriptions, strict=True):
        note, (height, width) = description.encode().ljust(200) + b"\0\0", page.shape
        out += bytes(len(out) % 2)
        struct.pack_into("<Q", out, link, len(out))
        end = len(out) + 16 + 11 * 20
        tags = {256: width, 257: height, 258: 16, 259: 1, 262: 1, 273: end + len(note), 277: 1, 278: height, 339: 2}
        rows = [(code, 4, 1, value) for code, value in tags.items()]
        rows += [(270, 2, len(note), end), (279, 16, 1, page.nbytes)]
        out += struct.pack("<Q", len(rows)) + b"".join(struct.pack("<HHQQ", *row) for row in sorted(rows))
        link = len(out)
        out += bytes(8) + note + page.astype("<i2").tobytes()
    path.write_bytes(out)
    return path


def lines(settings, prefix="SI."):
    return "".join(f"{prefix}{key} = {value}\n" for key, value in settings.items())


def scanimage(path, frames, settings, *, numbers=None, acquisition=1, regions=None):
    """`frames` is (frames, channels, y, x), and `numbers` counts them from the start of their acquisition."""
    numbers = range(1, len(frames) + 1) if numbers is None else numbers
    descriptions = [
        f"frameNumbers = {n + 1000 * (acquisition - 1)}\nacquisitionNumbers = {acquisition}\n"
        f"frameNumberAcquisition = {n}\n"
        for n in numbers
        for _ in range(frames.shape[1])
    ]
    return big_scanimage(path, frames.reshape(-1, *frames.shape[2:]), descriptions, lines(settings), regions)


def fast_z(slices=3, flyback=1, repeats=1, per_file="Inf"):
    """Return the settings of a fast volume scan of two channels, as from release 2019 on."""
    return {
        "hChannels.channelSave": "[1;3]",
        "hFastZ.enable": "true",
        "hRoiManager.scanFramePeriod": 0.025,
        "hScan2D.logFramesPerFile": per_file,
        "hStackManager.actualNumSlices": slices,
        "hStackManager.enable": "true",
        "hStackManager.framesPerSlice": repeats,
        "hStackManager.numFramesPerVolume": slices * repeats,
        "hStackManager.numFramesPerVolumeWithFlyback": slices * repeats + flyback,
        "hStackManager.numSlices": 11,
        "hStackManager.stackMode": "'fast'",
    }


def split_acquisition(folder, volumes, per_file, files=None, acquisition=1):
    """Write `volumes`, (time, 3 slices and a flyback, 2 channels, y, x), or only the `files` with these numbers."""
    frames = volumes.reshape(-1, 2, *PLANE)
    folder.mkdir(exist_ok=True)
    for number in files or range(1, -(-len(frames) // per_file) + 1):
        part = range(len(frames))[(number - 1) * per_file : number * per_file]
        path, numbers = folder / f"m_{acquisition:05}_{number:05}.tif", [n + 1 for n in part]
        scanimage(path, frames[part], fast_z(per_file=per_file), numbers=numbers, acquisition=acquisition)


def ome_set(folder, images, file_of, *, master=None, **options):
    """Write `images`, each (time, z, c, y, x), with each plane in the file `file_of(image, t, z, c)` or nowhere.

    The XML is in every file, or else in `master`, to which the others point.
    """
    folder.mkdir(exist_ok=True)
    pages, elements = {}, ""

    def urn(name):
        return uuid.uuid5(uuid.NAMESPACE_URL, name).urn

    for number, image in enumerate(images):
        entries = ""
        for t, z, c in np.ndindex(image.shape[:3]):
            if name := file_of(number, t, z, c):
                own = pages.setdefault(name, [])
                entries += f'<TiffData FirstT="{t}" FirstZ="{z}" FirstC="{c}" IFD="{len(own)}" PlaneCount="1">'
                entries += f'<UUID FileName="{name}">{urn(name)}</UUID></TiffData>'
                own.append(image[t, z, c])
        sizes = " ".join(f'Size{letter}="{size}"' for letter, size in zip("TZCYX", image.shape, strict=True))
        elements += f'<Image ID="Image:{number}" Name="Pos{number}"><Pixels ID="Pixels:{number}" {sizes} '
        elements += f'DimensionOrder="XYCZT" Type="{image.dtype}" TimeIncrement="2">{entries}</Pixels></Image>'

    def xml(name):
        pointer = f'<BinaryOnly MetadataFile="{master}" UUID="{urn(str(master))}"/>'
        body = elements if master in (None, name) else pointer
        return f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="{urn(name)}">{body}</OME>'

    for name, own in pages.items():
        tifffile.imwrite(
            folder / name, np.array(own), description=xml(name), metadata=None, photometric="minisblack", **options
        )
    if master and master not in pages:
        (folder / master).write_text(xml(master))


def by_channel(_, t, z, c):
    """Name the file of each channel and time point, as Bruker does."""
    return f"m_Ch{c + 1}_{t + 1:06}.ome.tif"
