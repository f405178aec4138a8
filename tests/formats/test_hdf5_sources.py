"""Virtual and external datasets, whose values lie in other files."""

import os

import h5py
import numpy as np
import pytest
from array_checks import assert_reads, read, values

from streampca.errors import DataError
from streampca.formats.hdf5 import reader

DATA = values((12, 6))


def write_source(path, data):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=data, chunks=(2, 6), compression="gzip")


def write_virtual(folder, parts=(0, 1, 2), sliced=False):
    layout = h5py.VirtualLayout(DATA.shape, DATA.dtype)
    for part in parts:
        write_source(folder / f"part{part}.h5", DATA[4 * part : 4 * part + 4])
        source = h5py.VirtualSource(f"part{part}.h5", "x", (4, 6))
        layout[4 * part : 4 * part + 4] = source[0:4] if sliced else source
    with h5py.File(folder / "virtual.h5", "w") as file:
        file.create_virtual_dataset("x", layout, fillvalue=-1)
    return str(folder / "virtual.h5")


def test_a_virtual_dataset_knows_its_sources(tmp_path):
    array = reader.open_file(write_virtual(tmp_path), None)
    assert_reads(array, DATA)
    assert array.header.members == tuple(str(tmp_path / f"part{part}.h5") for part in range(3))
    assert (array.header.chunks, array.stored(0)) == ((2, 6), None)
    stamp = array.stamp()
    os.utime(tmp_path / "part1.h5", (0, 0))
    assert array.stamp() != stamp


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize(
    "harm, cause",
    [
        (os.remove, "is missing"),
        (lambda path: os.truncate(path, 1000), "truncated"),
        (lambda path: h5py.File(path, "w").close(), "has no dataset"),
        (lambda path: write_source(path, DATA[:2]), "less than is mapped"),
    ],
)
def test_a_bad_source_is_never_read_as_fill(tmp_path, harm, cause, sliced):
    path = write_virtual(tmp_path, sliced=sliced)
    array = reader.open_file(path, None)
    harm(tmp_path / "part1.h5")
    for call in (lambda: read(array), lambda: reader.open_file(path, None)):
        with pytest.raises(DataError, match=rf"part1\.h5.*{cause}"):
            call()


def test_what_no_source_covers_is_not_stored(tmp_path):
    array = reader.open_file(write_virtual(tmp_path, parts=(0, 2)), None)
    assert (list(array.stored(0)), array.header.fill, read(array)[5, 0]) == ([1, 1, 0, 0, 1, 1], -1, -1)


def test_numbered_sources(tmp_path):
    space = h5py.h5s.create_simple((0, 6), (h5py.h5s.UNLIMITED, 6))
    space.select_hyperslab((0, 0), (h5py.h5s.UNLIMITED, 1), (4, 1), (4, 6))
    properties = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_virtual(space, b"part%b.h5", b"x", h5py.h5s.create_simple((4, 6)))
    with h5py.File(tmp_path / "virtual.h5", "w") as file:
        h5py.h5d.create(file.id, b"x", h5py.h5t.IEEE_F32LE, space, dcpl=properties)
    for part in range(3):
        write_source(tmp_path / f"part{part}.h5", DATA[4 * part : 4 * part + 4])
    array = reader.open_file(str(tmp_path / "virtual.h5"), None)
    assert len(array.header.members) == 3
    assert_reads(array, DATA)


def test_external_storage(tmp_path):
    path, first, second = (str(tmp_path / name) for name in ("data.h5", "first.bin", "second.bin"))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=DATA, external=[(first, 10, 100), (second, 0, h5py.h5f.UNLIMITED)])
    array = reader.open_file(path, None)
    assert_reads(array, DATA)
    assert (array.header.members, array.stored(0)) == ((first, second), None)
    os.truncate(second, 187)
    with pytest.raises(DataError, match=r"second\.bin has 187 bytes of 188"):
        read(array)
    os.remove(first)
    with pytest.raises(DataError, match=r"first\.bin is missing"):
        reader.open_file(path, None)


def test_a_link_to_another_file(tmp_path):
    write_source(tmp_path / "frames.h5", DATA)
    with h5py.File(tmp_path / "master.h5", "w") as file:
        file["entry/data"] = h5py.ExternalLink("frames.h5", "x")
    array = reader.open_file(str(tmp_path / "master.h5"), None)
    np.testing.assert_array_equal(read(array), DATA)
    assert array.header.members == (str(tmp_path / "frames.h5"),)
    os.remove(tmp_path / "frames.h5")
    with pytest.raises(DataError, match=r"link to frames\.h5"):
        reader.open_file(str(tmp_path / "master.h5"), None)
