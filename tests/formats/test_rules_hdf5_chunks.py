"""Chunks that only the HDF5 library knows how to decode."""

import ctypes
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pytest
from array_checks import assert_reads, values

from streampca import formats

DONT_FILTER_PARTIAL_CHUNKS = 2


def test_edge_chunks_that_were_left_unfiltered(tmp_path):
    data, properties = values((40, 4), "f8"), h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    properties.set_chunk((16, 4))
    properties.set_deflate(4)
    library = ctypes.CDLL(h5py.h5p.__file__)  # h5py does not wrap this call
    library.H5Pset_chunk_opts(ctypes.c_int64(properties.id), DONT_FILTER_PARTIAL_CHUNKS)
    with h5py.File(path := tmp_path / "a.h5", "w", libver="latest") as file:
        space = h5py.h5s.create_simple(data.shape)
        dataset = h5py.Dataset(h5py.h5d.create(file.id, b"d", h5py.h5t.NATIVE_DOUBLE, space, dcpl=properties))
        dataset[:] = data
        np.testing.assert_array_equal(np.frombuffer(dataset.id.read_direct_chunk((32, 0))[1])[:4], data[32])
    assert_reads(formats.open_path(str(path)), data)


@pytest.mark.parametrize("dataset", ["plain", "virtual"])
def test_blosc_with_snappy_after_netcdf4_has_offered_its_filters(tmp_path, dataset):
    data = np.tile(values((4, 6), "i2"), (100, 1))
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        layout = h5py.VirtualLayout(data.shape, data.dtype)
        layout[:] = h5py.VirtualSource(file.create_dataset("plain", data=data, **hdf5plugin.Blosc("snappy")))
        file.create_virtual_dataset("virtual", layout)
    script = f"""
import netCDF4, streampca
print(*streampca.PCA(1).fit(streampca.open({str(path)!r}, dataset={dataset!r})).mean_)
"""
    means = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    np.testing.assert_allclose(np.array(means, float), data.mean(axis=0), rtol=1e-6)
