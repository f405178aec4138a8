"""The rules of .npy, .npz and headerless binary, against NumPy."""

import zipfile

import numpy as np
import pytest
import scipy.sparse
from array_checks import opened, values_of

from streampca.errors import DataError, UsageError

VALUES = np.random.default_rng(0).integers(0, 100, (5, 4, 3))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", ["?", "i1", ">u2", "<i8", ">f2", ">f8", "g"])
def test_versions_orders_and_types(tmp_path, version, order, dtype):
    with open(path := tmp_path / "a.npy", "wb") as file:
        np.lib.format.write_array(file, VALUES.astype(dtype, order), version)
    np.testing.assert_array_equal(values_of(opened(path)), np.load(path))


def test_arrays_saved_one_after_another_are_not_cut_to_the_first(tmp_path):
    with open(tmp_path / "a.npy", "wb") as file:
        np.save(file, VALUES)
        np.save(file, VALUES)
    with pytest.raises(DataError, match=r"a\.npy holds several arrays"):
        opened(tmp_path / "a.npy")


def test_a_long_header_is_not_damage(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros(3, ",".join(["f4"] * 1000)))
    with pytest.raises(DataError, match=r"a\.npy holds records"):
        opened(tmp_path / "a.npy")


@pytest.mark.parametrize("kind", ["csr", "csc", "coo", "bsr", "dia"])
def test_no_part_of_a_sparse_matrix_is_taken_for_the_matrix(tmp_path, kind):
    scipy.sparse.save_npz(tmp_path / "a.npz", scipy.sparse.coo_array(VALUES[0]).asformat(kind))
    with pytest.raises(DataError, match=r"a\.npz is a sparse matrix"):
        opened(tmp_path / "a.npz")


def test_an_array_called_format_is_not_a_sparse_matrix(tmp_path):
    np.savez(tmp_path / "a.npz", left=VALUES, right=VALUES, format="v2")
    with pytest.raises(UsageError, match="choose one"):
        opened(tmp_path / "a.npz")


def test_members_that_are_not_arrays_are_passed_over(tmp_path):
    np.savez(path := tmp_path / "a.npz", movie=VALUES, notes=np.array({"rate": 30}))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("__MACOSX/._movie.npy", b"\0\5\26\7" + bytes(100))
    np.testing.assert_array_equal(values_of(opened(path)), np.load(path)["movie"])


def test_a_member_with_a_damaged_signature_is_not_passed_over(tmp_path):
    np.savez(path := tmp_path / "a.npz", left=np.tile(VALUES, 100), right=VALUES)
    path.write_bytes(path.read_bytes().replace(b"NUMPY", b"NUMPI", 1))
    with pytest.raises(DataError, match=r"a\.npz is damaged"):
        opened(path)


def test_a_method_of_compression_that_python_lacks(tmp_path):
    np.savez(path := tmp_path / "a.npz", VALUES)
    content = bytearray(path.read_bytes())
    content[content.rindex(b"PK\1\2") + 10] = 9  # Deflate64, which Windows uses for large files
    path.write_bytes(content)
    with pytest.raises(DataError, match=r"a\.npz is encrypted, or compressed.*unzip it"):
        opened(path)


@pytest.mark.parametrize("dtype", ["uint8", "<int16", ">int16", ">u4", "float16", ">f8"])
def test_headerless_binary_is_in_c_order(tmp_path, dtype):
    (tmp_path / "a.bin").write_bytes(np.arange(96, dtype=np.uint8).tobytes())
    kind = np.dtype(dtype.lstrip("<>")).newbyteorder(dtype[0] if dtype[0] in "<>" else "=")
    expected = np.fromfile(tmp_path / "a.bin", kind).reshape(2, -1, 3)
    np.testing.assert_array_equal(values_of(opened(tmp_path / "a.bin", raw=f"{dtype}:2,-1,3")), expected)
