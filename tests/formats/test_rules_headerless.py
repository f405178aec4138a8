"""`raw` is for files without a header: never suggested for or applied to one that has, and never denied to the rest."""

import bz2
import gzip
import pickle
import struct
import tarfile
import zipfile

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
import scipy.io
import tifffile
from array_checks import assert_reads, values
from PIL import Image

from streampca import formats
from streampca.errors import DataError

DATA = values((40, 30), "u1")
NIFTI = nib.Nifti1Image(DATA, np.eye(4)).to_bytes()


def holding(content):
    return lambda file: file.write(content)


def starting(head):
    return holding(head + DATA.tobytes())


def netcdf_3(kind, **attrs):
    def write(file):
        import netCDF4

        made = netCDF4.Dataset("in memory", "w", format=kind, memory=1)
        made.createDimension("x", 30)
        made.setncatts(attrs)
        file.write(made.close())

    return write


def zipped(file):
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("a.bin", DATA.tobytes())


def tarred(file):
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a"))


HEADERS = [
    (r"NumPy array.*\.npy", lambda file: np.save(file, DATA)),
    (r"NumPy archive.*\.npz", lambda file: np.savez(file, DATA)),
    (r"NIfTI.*\.nii$", holding(NIFTI)),
    (r"NIfTI.*\.nii$", holding(nib.Nifti2Image(DATA, np.eye(4)).to_bytes())),
    (r"NIfTI.*\.nii\.gz", holding(gzip.compress(NIFTI))),
    (r"FreeSurfer.*\.mgh", holding(nib.MGHImage(DATA, np.eye(4)).to_bytes())),
    ("Analyze", holding(nib.AnalyzeHeader().binaryblock)),
    (r"TIFF.*\.tif", lambda file: tifffile.imwrite(file, DATA)),
    (r"TIFF.*\.tif", lambda file: tifffile.imwrite(file, DATA, bigtiff=True, byteorder=">")),
    (r"TIFF.*\.tif", lambda file: Image.fromarray(DATA).save(file, "TIFF", compression="tiff_lzw")),
    *((kind, lambda file, kind=kind: Image.fromarray(DATA).save(file, kind)) for kind in ("PNG", "JPEG", "GIF", "BMP")),
    *(("netCDF-3.*nccopy", netcdf_3(f"NETCDF3_{kind}")) for kind in ("CLASSIC", "64BIT_OFFSET", "64BIT_DATA")),
    ("MINC 1", netcdf_3("NETCDF3_CLASSIC", version="MINC Version    1.0")),
    ("MATLAB.*-v7.3", lambda file: scipy.io.savemat(file, {"x": DATA})),
    ("WAV", lambda file: scipy.io.wavfile.write(file, 8000, DATA)),
    ("Parquet", pd.DataFrame(DATA).to_parquet),
    ("Arrow", pd.DataFrame(DATA).to_feather),
    ("text file.*pandas", lambda file: np.savetxt(file, DATA)),
    ("text file.*pandas", pd.DataFrame(DATA).add_prefix("cell ").to_csv),
    ("zip", zipped),
    ("tar", tarred),
    ("gzip", holding(gzip.compress(DATA.tobytes()))),
    ("bzip2", holding(bz2.compress(DATA.tobytes()))),
    *(("pickle", holding(pickle.dumps(np.tile(DATA, 100), protocol))) for protocol in (2, 3, 4, 5)),
    # The rest are as their specifications describe them.
    ("DICOM", starting(bytes(128) + b"DICM\2\0\0\0UL")),
    ("CZI", starting(b"ZISRAWFILE" + bytes(6))),
    ("ND2", starting(struct.pack("<IIQ", 0x0ABECEDA, 32, 64) + b"ND2 FILE SIGNATURE CHUNK NAME01!")),
    ("LIF", starting(struct.pack("<IIBI", 0x70, 105, 0x2A, 50) + "<LMSDataContainerHeader".encode("utf-16-le"))),
    ("NRRD", starting(b"NRRD0004\ntype: uint8\n")),
    ("MRC", starting(bytes(208) + b"MAP \x44\x44\0\0")),
    ("FITS", starting(b"SIMPLE  =" + b"T".rjust(21))),
    ("EDF", starting(b"0".ljust(168) + b"01.02.0304.05.06")),
    ("AVI", starting(b"RIFF\0\1\0\0AVI LIST")),
    ("MP4", starting(b"\0\0\0\x20ftypisom")),
]


@pytest.mark.parametrize(("kind", "write"), HEADERS)
@pytest.mark.parametrize("raw", [None, "uint8:-1,1"])
def test_a_file_with_a_header_is_named(tmp_path, kind, write, raw):
    with open(path := tmp_path / "a.dat", "wb") as file:
        write(file)
    with pytest.raises(DataError, match=rf"a\.dat is .*{kind}") as caught:
        formats.open_path(str(path), raw=raw)
    assert "`raw`" not in str(caught.value)


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.tif", "a.h5", "a.mgh"])
def test_a_misnamed_file_is_not_called_damaged(tmp_path, name):
    (tmp_path / name).write_bytes(NIFTI)
    for use in (formats.open_path, formats.list_arrays):
        with pytest.raises(DataError, match=r"NIfTI image with the wrong extension: rename it to end in \.nii$"):
            use(str(tmp_path / name))
    assert_reads(formats.open_path(str((tmp_path / name).rename(tmp_path / "a.nii"))), DATA)


SHORT = [b"\x1f\x8b", b"\x1f\x8b\x08\0", b"PK\3\4", b"II*\0", b"MM\0*", b"II+\0", b"\xff\xd8\xff\xe0", b"\x80\4", b"BM"]
SHORT += [b"CDF\1", b"RIFF", b"NRRD", b"GRIB", b"PAR1", b"\x5c\1\0\0", b"\0\0\0\1", b"\x70\0\0\0", b"0   ", b"1 2\n"]


@pytest.mark.parametrize("start", SHORT)
@pytest.mark.parametrize("high", [1, 4, 256])
def test_headerless_data_may_start_like_a_signature(tmp_path, start, high):
    data = np.random.default_rng(0).integers(0, high, (100, 40), np.uint8)
    data[0, : len(start)] = list(start)
    data.tofile(path := str(tmp_path / "a.dat"))
    assert_reads(formats.open_path(path, raw="uint8:-1,40"), data)
    with pytest.raises(DataError, match="`raw`"):
        formats.open_path(path)
