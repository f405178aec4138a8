"""Passes over a matrix, on threads or on a Dask cluster, with checkpoints and progress."""
