"""Recognising a file by its first bytes, so that a refusal can say what it is and how to convert it.

Headerless data can start with any few bytes, so a short signature counts only with the structure that must follow it.
"""

import os
import pickletools
import re
import struct
import zipfile
import zlib
from collections.abc import Callable
from typing import IO, NamedTuple

from streampca.formats.files import explained

_HEAD_BYTES = 64 << 10

_PANDAS = "load it with pandas and pass the DataFrame, or save its numbers with numpy.save"
_BIOFORMATS = "convert it with Bio-Formats' `bfconvert IN OUT.ome.tif`"
_TO_TIFF = "convert it to TIFF, for example in Fiji"
_FRAMES = "write its frames with `ffmpeg -i IN %06d.tif`, and give those with `stack`"
_MNE = "pass mne.io.read_raw(path).get_data().T"
_NEO = "load it with the Python package neo, and pass the array"
_UNPACK = "unpack it, and give what it holds"
_LINE = rb"[^\0-\x08\n-\x1f]++[\r\n]++"


class Signature(NamedTuple):
    """How to recognise one kind of file, and what to tell the user who gives one."""

    name: str
    pattern: bytes
    """A regular expression for the start of the file."""
    remedy: str
    confirm: Callable[[IO[bytes]], bool] = lambda file: True
    """A further test of the file's structure, which is given the file at its start."""
    endings: tuple[str, ...] = ()
    """The extensions under which we do read such a file."""


def _ours(name: str, pattern: bytes, *endings: str) -> Signature:
    """Build the signature of a format that streampca reads, but only under one of the extensions `endings`."""
    return Signature(f"{name} with the wrong extension", pattern, f"rename it to end in {endings[0]}", endings=endings)


def _has_tiff_directory(file: IO[bytes]) -> bool:
    """Whether the header points at two tags, of the first few numbers and of integer types."""
    head = file.read(16)
    order = "<" if head.startswith(b"II") else ">"
    start, tags = ("8xQ", "8xHH16xHH") if b"+" in head[:4] else ("4xI", "2xHH8xHH")
    file.seek(*struct.unpack_from(order + start, head))
    entries = struct.unpack_from(order + tags, file.read(32))
    return all(254 <= tag <= 340 for tag in entries[::2]) and all(kind in (3, 4, 16) for kind in entries[1::2])


def _has_jpeg_segments(file: IO[bytes]) -> bool:
    file.seek(2)
    for _ in range(3):
        marker, length = struct.unpack(">HH", file.read(4))
        if not 0xFFC0 <= marker < 0xFFFF:
            return False
        file.seek(length - 2, os.SEEK_CUR)
    return True


def _inflated(file: IO[bytes]) -> bytes:
    return zlib.decompressobj(wbits=31).decompress(file.read(_HEAD_BYTES), 16 * _HEAD_BYTES)


def _is_pickle(file: IO[bytes]) -> bool:
    """Whether it starts with opcodes and ends as a pickle does. Nothing is loaded."""
    operations = pickletools.genops(file.read(_HEAD_BYTES))
    file.seek(-1, os.SEEK_END)
    return file.read(1) == b"." and all(next(operations, None) for _ in range(4))


def _ends_with(mark: bytes) -> Callable[[IO[bytes]], bool]:
    return lambda file: file.seek(-len(mark), os.SEEK_END) > 0 and file.read() == mark


_HEADER_348 = rb"(\x5c\x01\0\0|\0\0\x01\x5c).{340}"
_NIFTI = _HEADER_348 + rb"n\+1\0|.{4}n\+2\0\r\n\x1a\n"
_GZIP = rb"\x1f\x8b\x08[\0-\x1f].{4}[\0\x02\x04][\0-\x0d\x13\xff]"
_NETCDF_3 = rb"CDF([\x01\x02].{4}\0\0\0\x0a\0\0|\x05.{8}\0\0\0\x0a\0{6})"

_SIGNATURES = (
    _ours("a NumPy array", rb"\x93NUMPY[\x01-\x03]\0", ".npy"),
    _ours("a NumPy archive", rb"PK\x03\x04.{26}[ -~]+\.npy", ".npz"),
    _ours("a NIfTI image", _NIFTI, ".nii"),
    _ours("a compressed NIfTI image", _GZIP, ".nii.gz")._replace(confirm=lambda f: _starts(_inflated(f), _NIFTI)),
    _ours("a FreeSurfer image", rb"\0\0\0\x01(\0...){4}\0\0\0[\0\x01\x03\x04].{4}\0\x01.{60}\0{194}", ".mgh"),
    _ours("a TIFF", rb"II[*+]\0|MM\0[*+]", ".tif", ".tiff", ".btf", ".tf8")._replace(confirm=_has_tiff_directory),
    Signature("half of an Analyze or NIfTI pair", _HEADER_348 + rb"(ni1\0|.{4}\Z)", "run `nib-convert IN.img OUT.nii`"),
    Signature("a DICOM file", rb".{128}DICM\x02\0", "convert its series with `dcm2niix FOLDER`"),
    Signature("a MINC 1 image", _NETCDF_3 + rb".*MINC Version", "convert it with `mnc2nii IN OUT.nii`"),
    Signature("a netCDF-3 file", _NETCDF_3, "convert it with `nccopy -k nc4 IN OUT`"),
    Signature("an HDF4 file", rb"\x0e\x03\x13\x01.{6}\0\x1e\0\x01", "convert it with `h4toh5 IN OUT.h5`"),
    Signature(
        "a GRIB file", rb"GRIB...[\x01\x02]", "open it in xarray with cfgrib, and pass a variable", _ends_with(b"7777")
    ),
    Signature("a MATLAB file older than v7.3", rb"MATLAB 5\.0 MAT-file", "save it again with save(..., '-v7.3')"),
    Signature("a Zeiss CZI file", rb"ZISRAWFILE", _BIOFORMATS),
    Signature("a Nikon ND2 file", rb"\xda\xce\xbe\x0a.{12}ND2 FILE", _BIOFORMATS),
    Signature("a Leica LIF file", rb"\x70\0\0\0.{4}\x2a.{4}<\0", _BIOFORMATS),
    Signature("an Olympus OIR file", rb"OLYMPUSRAWFORMAT", _BIOFORMATS),
    Signature("a Hamamatsu DCIMG file", rb"DCIMG\0\0\0", _BIOFORMATS),
    Signature("an NRRD file", rb"NRRD000\d\r?\n", "pass nrrd.read(path)[0], from pynrrd"),
    Signature("a MetaImage file", rb"ObjectType ?= ?Image", "convert it to NIfTI with SimpleITK"),
    Signature("an MRC file", rb".{208}MAP [\x44\x11][\x44\x41\x11]\0\0", "pass mrcfile.mmap(path).data"),
    Signature("a FITS file", rb"SIMPLE  = {20,}[TF]", "pass astropy.io.fits.getdata(path)"),
    Signature("an EDF or BDF recording", rb"(0 {7}|\xffBIOSEMI).{160}[ \d]\d\D[ \d]\d\D", _MNE),
    Signature("a FIF recording", rb"\0\0\0\x64\0\0\0\x1f\0\0\0\x14", _MNE),
    Signature("an Axon ABF recording", rb"ABF2\0\0.\x02|ABF ...\x3f", _NEO),
    Signature(
        "a Blackrock, Neuralynx or Intan recording", rb"NEURAL(CD|SG|EV)|#{8} Neuralynx|\x02\x27\x91\xc6.\0.\0", _NEO
    ),
    Signature("a PNG image", rb"\x89PNG\r\n\x1a\n", _TO_TIFF),
    Signature("a JPEG image", rb"\xff\xd8\xff", _TO_TIFF, _has_jpeg_segments),
    Signature("a GIF image", rb"GIF8[79]a", _TO_TIFF, _ends_with(b";")),
    Signature("a BMP image", rb"BM.{4}\0{4}..\0\0[\x28\x6c\x7c]\0\0\0", _TO_TIFF),
    Signature("an AVI video", rb"RIFF.{4}AVI ", _FRAMES),
    Signature("an MP4 or QuickTime video", rb"\0\0..ftyp[ -~]{4}", _FRAMES),
    Signature("a Matroska video", rb"\x1a\x45\xdf\xa3.{,40}(matroska|webm)", _FRAMES),
    Signature("a WAV recording", rb"RIFF.{4}WAVE", "pass scipy.io.wavfile.read(path)[1]"),
    Signature("a Parquet table", rb"PAR1", _PANDAS, _ends_with(b"PAR1")),
    Signature("an Arrow table", rb"ARROW1\0\0", _PANDAS),
    Signature("an Excel workbook", rb"PK\x03\x04.*xl/w", _PANDAS),
    Signature("a PyTorch file", rb"PK\x03\x04.{26}[ -~]+data\.pkl", "load it with torch.load, and pass the tensor"),
    Signature("a zip archive", rb"PK\x03\x04", _UNPACK, zipfile.is_zipfile, (".npz",)),
    Signature("a gzip file", _GZIP, _UNPACK, lambda file: bool(_inflated(file)), (".gz", ".mgz")),
    Signature("a bzip2, xz or tar archive", rb"BZh\d1AY&SY|\xfd7zXZ\0|.{257}ustar[\0 ][0 ]", _UNPACK),
    Signature(
        "a Python pickle", rb"\x80[\x02-\x05]", "if you trust it, load it with pickle and pass the array", _is_pickle
    ),
    Signature("an XML file, such as GIFTI", rb"<\?xml version", "load it with its own library, and pass the array"),
    Signature("a text file", rb"(" + _LINE + rb"){2}[^\0-\x08\v\f\x0e-\x1f]*+\Z", f"if it is a table, {_PANDAS}"),
)


def identify(path: str) -> Signature | None:
    """Return the signature that the file clearly matches, or None if the file may be headerless."""
    with explained(path), open(path, "rb") as file:
        head = file.read(_HEAD_BYTES)
        return next(
            (signature for signature in _SIGNATURES if _starts(head, signature.pattern) and _confirms(signature, file)),
            None,
        )


def _starts(head: bytes, pattern: bytes) -> bool:
    return re.match(pattern, head, re.DOTALL) is not None


def _confirms(signature: Signature, file: IO[bytes]) -> bool:
    file.seek(0)
    try:
        return signature.confirm(file)
    except (ValueError, OverflowError, OSError, struct.error, zlib.error):  # the structure is not there
        return False
