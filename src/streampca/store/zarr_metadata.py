"""Merged into `zarr_chunks`. This file goes once its importers have followed."""

from streampca.store.zarr_chunks import Json

__all__ = ["Json"]
