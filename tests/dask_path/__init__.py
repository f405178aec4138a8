"""Dask's SVD, clusters and remote stores."""
