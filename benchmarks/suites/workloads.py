"""The headline inputs, which several suites share."""

from benchmarks.data.realistic import GroupFmri, TwoPhoton
from benchmarks.data.recording import Recording

TALL_ZARR = Recording((2_000_000, 240), "float32", "zarr-zstd", (4096, 240))
TALL_HDF5 = Recording((2_000_000, 240), "float32", "hdf5")
TALL_GZIP = Recording((2_000_000, 240), "uint16", "hdf5-gzip", (4096, 240))
EMBEDDINGS = Recording((300_000, 1024), "float32", "hdf5")
MOVIE = Recording((3000, 256, 256), "uint16", "hdf5-gzip", (1, 256, 256))
CORTEX = Recording((16_000, 32_492), "float32", "zarr-zstd", (64, 32_492))
# The seed gives λ20, λ100 and λ500 of about 4.4%, 1% and 0.55% of λ1.
TWO_PHOTON = TwoPhoton((6000, 320, 320), "int16", "hdf5", (1, 320, 320), largest_k=500, seed=47)
GROUP = GroupFmri((19_200, 32_492), "float32", "npy", parts=(1,) * 16, largest_k=100)
