"""Zarr, in a folder, at a URL or in any store."""
