"""What the arrays in an HDF5 file or a Zarr store mean, by the conventions of NWB, netCDF, OME and others."""

from streampca.formats.conventions.reader import list_arrays, open_array

__all__ = ["list_arrays", "open_array"]
