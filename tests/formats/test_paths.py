"""From what the user typed to an open array, or to one clear message."""

import os
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
import scipy.sparse
from array_checks import assert_reads

from streampca import formats
from streampca.errors import DataError, InputNotFoundError, UsageError
from streampca.formats.binary import raw


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "day [1]").mkdir()
    for name in ("run10", "run2", "run[2]", "day [1]/run1"):
        np.save(name, np.eye(2))
    return tmp_path


def test_globs_are_in_natural_order_and_arguments_in_theirs(runs):
    assert formats.expand(["run?.npy", "day*/*"]) == ["run2.npy", "day [1]/run1.npy"]
    assert formats.expand(["**/run[0-9]*.npy"]) == ["day [1]/run1.npy", "run2.npy", "run10.npy"]


def test_brackets_in_what_exists_are_not_a_pattern(runs):
    assert formats.expand(["run[2].npy", "day [1]/*.npy"]) == ["run[2].npy", "day [1]/run1.npy"]


def test_a_file_counts_once_under_all_its_names(runs, monkeypatch):
    monkeypatch.setenv("HOME", str(runs))
    os.symlink("run2.npy", "soft.npy")
    os.link("run2.npy", "hard.npy")
    assert formats.expand(["~/run2.npy", "soft.npy", "hard.npy", "./run2.npy"]) == [str(runs / "run2.npy")]


def test_urls_are_left_alone():
    assert formats.expand(["s3://bucket/a.zarr?x=[1]"] * 2) == ["s3://bucket/a.zarr?x=[1]"]


@pytest.mark.parametrize("pattern", ["gone.npy", "gone*.npy", "gone/*/x.npy", "run2.npy/x", ""])
def test_what_matches_nothing_is_an_error(runs, pattern):
    with pytest.raises(InputNotFoundError):
        formats.expand(["run2.npy", pattern])


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.CSV", lambda path: path.write_text("1,2\n3,4\n"), "pandas"),
        ("a.nc", lambda path: scipy.io.netcdf_file(path, "w").close(), "netCDF-3.*nccopy"),
        ("a.mat", lambda path: scipy.io.savemat(path, {"x": np.eye(2)}), "-v7.3"),
        ("a.npz", lambda path: scipy.sparse.save_npz(path, scipy.sparse.eye_array(3).tocsr()), "sparse"),
        ("a.npy", lambda path: np.save(path, np.eye(2) * 1j), "complex"),
        ("a.npy", lambda path: np.save(path, [["a"]]), "strings"),
        ("a.npy", lambda path: np.save(path, np.zeros(2, "f4,i4")), "fields"),
        ("a.npy", lambda path: np.save(path, np.array([[None]])), "objects"),
        ("a.npy", lambda path: np.save(path, 3.0), "single number"),
        ("a.npy", lambda path: path.write_text("not an array"), "damaged"),
        ("a.nii", lambda path: path.write_text("not an image" * 50), "not a NIfTI"),
        ("a.tif", lambda path: path.write_text("not an image"), "not a TIFF"),
        ("a.bin", lambda path: path.write_bytes(bytes(64)), "raw"),
        ("a.npy", os.mkfifo, "pipe"),
        ("a.npy", lambda path: None, "no such file"),
    ],
)
def test_what_is_not_read_is_named(tmp_path, name, write, message):
    write(tmp_path / name)
    with pytest.raises(DataError, match=f"{name}.*{message}"):
        formats.open_path(str(tmp_path / name))


def test_a_header_that_claims_petabytes(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6)})
    with pytest.raises(DataError, match="describes 8,000,000,000,000,128 bytes"):
        formats.open_path(str(tmp_path / "a.npy"))


def test_an_archive_of_several_arrays_lists_them(tmp_path):
    np.savez(path := str(tmp_path / "a.npz"), left=np.eye(2), right=np.eye(3), note="x")
    assert [array.header.dataset for array in formats.list_arrays(path)] == ["left", "right"]
    assert formats.open_path(path, dataset="right").header.shape == (3, 3)
    with pytest.raises(UsageError, match=r"left \(2, 2\), right \(3, 3\)"):
        formats.open_path(path)
    with pytest.raises(DataError, match="no array up"):
        formats.open_path(path, dataset="up")


def test_the_reference_archive_equals_numpys(reference):
    path = reference / "course_gaussians.npz"
    arrays = {array.header.dataset: array for array in formats.list_arrays(str(path))}
    with np.load(path) as archive:
        assert arrays.keys() == archive.keys()
        for name, array in arrays.items():
            assert_reads(array, archive[name])


def test_raw_sizes_must_match_the_file(tmp_path):
    np.arange(12, dtype=np.int16).tofile(path := str(tmp_path / "probe.dat"))
    assert formats.open_path(path, raw="int16: 2, -1").header.shape == (2, 6)
    for wrong in ("int16:-1,5", "int16:2,3", "int16:4,6"):
        with pytest.raises(DataError, match="has 24 bytes"):
            formats.open_path(path, raw=wrong)


def test_raw_does_not_override_a_header(runs):
    assert formats.open_path("run2.npy", raw="uint8:-1,2").header.shape == (2, 2)


@pytest.mark.parametrize(
    "text", ["", "int16", "int16:", "float:3", "complex64:3", "i2:-1,-1", "i2:0,3", "i2:-2", "i2:²"]
)
def test_nonsense_in_raw(text):
    with pytest.raises(UsageError, match="TYPE:SHAPE"):
        raw.parse(text)


def test_the_raw_parser_accepts_only_real_types_and_shapes():
    rng, accepted = np.random.default_rng(0), 0
    pieces = ["", *"<>=|:,-0189 .\n\0é٣", "int16", "f4", "O", "9" * 5000]
    for _ in range(3000):
        parts = [">", "int16", ":", "-1", ",", "385"]
        for position in rng.integers(0, 6, 2):
            parts[position] = pieces[rng.integers(len(pieces))]
        try:
            dtype, shape = raw.parse("".join(parts))
        except UsageError:
            continue
        accepted += 1
        assert dtype.kind in "iuf" and shape.count(-1) <= 1 and all(size > 0 or size == -1 for size in shape)
    assert accepted > 50


def test_only_numpy_is_imported_until_a_format_is_used(runs):
    heavy = {"h5py", "zarr", "dask", "nibabel", "tifffile", "pandas", "xarray", "natsort", "isal"}
    code = (
        "import sys; from streampca import formats as f; f.wrap([[1]]); f.open_path(*f.expand(['run2.npy'])); "
        f"print(*sys.modules.keys() & {heavy})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"
