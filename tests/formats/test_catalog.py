"""A new format is one module and one line in a table."""

import importlib
import sys

import h5py
import numpy as np
import pytest

import streampca
from streampca import formats
from streampca.errors import DataError
from streampca.formats import catalog

TOY_FILES = '''
"""A .toy file holds its two sizes as int64, and then its values as float32."""

import numpy as np

from streampca.formats.binary.contiguous import ByteLayout, UncompressedArray


def open_file(path, dataset):
    shape = tuple(np.fromfile(path, "<i8", 2).tolist())
    return UncompressedArray(path, ByteLayout(16, shape, np.dtype("<f4")))
'''
TOY_OBJECTS = """
from streampca import formats


def wrap(data):
    return formats.wrap(data.numbers)
"""


class Recording:
    """An object of some library `toybox`, of which NumPy can make nothing."""

    __module__ = "toybox.recordings"

    def __init__(self, numbers):
        self.numbers = numbers


@pytest.fixture
def values():
    return (np.random.default_rng(0).normal(size=(200, 6)) * np.arange(1, 7)).astype("<f4")


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Writes the source of a module `toy_format`, which can then be imported."""
    monkeypatch.syspath_prepend(tmp_path)
    yield (tmp_path / "toy_format.py").write_text
    sys.modules.pop("toy_format", None)


def assert_fits(data, values):
    expected = np.linalg.eigvalsh(np.cov(values.T.astype(float)))[::-1][:3]
    np.testing.assert_allclose(streampca.PCA(3).fit(data).explained_variance_, expected, rtol=1e-6)


def test_a_file_format_is_one_module_and_one_line(tmp_path, monkeypatch, write_module, values):
    path, unknown = tmp_path / "run.toy", tmp_path / "run.unknown"
    for each in (path, unknown):
        each.write_bytes(np.array(values.shape, "<i8").tobytes() + values.tobytes())
    with pytest.raises(DataError, match=r"reads \(HDF5, NWB, netCDF-4, MATLAB v7.3, Zarr, .npy, .npz, .*MGH, TIFF\)"):
        streampca.open(path)

    write_module(TOY_FILES)
    line = catalog.FileFormat("Toy", "toy_format", (".toy",))
    monkeypatch.setattr(catalog, "FILE_FORMATS", (*catalog.FILE_FORMATS, line))

    with pytest.raises(DataError, match=r"TIFF, Toy\)"):
        streampca.open(unknown)
    assert "toy_format" not in sys.modules
    assert_fits(path, values)
    assert [array.header.shape for array in formats.list_paths([str(path)])] == [values.shape]


def test_an_object_format_is_one_module_and_one_line(monkeypatch, write_module, values):
    with pytest.raises(DataError, match="not an array"):
        streampca.open(Recording(values))

    write_module(TOY_OBJECTS)
    monkeypatch.setitem(catalog.OBJECT_FORMATS, "toybox", "toy_format")

    assert_fits(Recording(values), values)


@pytest.mark.parametrize("line", catalog.FILE_FORMATS, ids=lambda line: line.title)
def test_a_line_says_just_what_its_module_can_do(line):
    joining = {"has_signature", "open_files", "list_files"}
    declared = {"open_file", *["list_arrays"] * line.has_datasets, *(joining if line.joins_files else ())}
    assert vars(line.load()).keys() & {"open_file", "list_arrays", *joining} == declared


@pytest.mark.parametrize("module", sorted(set(catalog.OBJECT_FORMATS.values())))
def test_each_module_for_objects_defines_wrap(module):
    assert importlib.import_module(module).wrap.__module__ == module


@pytest.mark.parametrize("user_block", [0, 512, 8192])
def test_hdf5_is_known_behind_any_user_block(tmp_path, user_block):
    h5py.File(path := tmp_path / "a.bin", "w", userblock_size=user_block).close()
    assert formats.is_hdf5(path)
    assert formats.is_hdf5(path, 1024) == (user_block < 1024)


def test_what_is_not_an_hdf5_file(tmp_path):
    (tmp_path / "empty.h5").touch()
    (tmp_path / "misplaced.h5").write_bytes(bytes(100) + b"\x89HDF\r\n\x1a\n" + bytes(2000))
    assert not any(formats.is_hdf5(tmp_path / name) for name in ("empty.h5", "misplaced.h5", "absent.h5", "."))
