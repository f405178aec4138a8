"""What HDF5 and Zarr share: a grid of chunks, their codecs, and chunks that are absent."""
